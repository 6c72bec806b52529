// The heat map: one cell is selected, and the panel beside it shows that op and type on every path.

function describeCell(cell) {
  const tone = { ok: "better", unsupported: "" }[cell.status] ?? "new";
  const linked = cell.finding && document.getElementById(`finding-${cell.finding}`);
  const link = linked && html("a", { href: `#finding-${encodeURIComponent(cell.finding)}` }, "finding");
  const allowed = cell.allowed ? `, where ${cell.allowed} is allowed` : "";
  return html(
    "div",
    { class: "on-path" },
    html("p", {}, html("b", {}, cell.path), " ", html("span", { class: `tag ${tone}` }, cell.status), " ", link),
    cell.lowering && html("p", {}, html("code", {}, cell.lowering)),
    cell.error && html("p", { class: "small muted" }, `Largest error ${cell.error} ULP${allowed}`),
    errorPlot(cell),
  );
}

function setUpMatrix(table) {
  const rows = [...table.tBodies[0].rows];
  const filters = $("#matrix-filters");
  const words = rows.map((row, index) =>
    [row.cells[0].textContent, ...data.cells[index].flat().map((cell) => cell.lowering)].join(" ").toLowerCase(),
  );
  let selected;

  function select(square) {
    if (!square) return;
    selected?.removeAttribute("aria-selected");
    selected?.setAttribute("tabindex", -1);
    selected = fill(square, { "aria-selected": true, tabindex: 0 }, []);
    const row = square.parentElement;
    const type = table.rows[0].cells[square.cellIndex].title;
    const cells = data.cells[rows.indexOf(row)][square.cellIndex - 1];
    const key = "Plots: error in ULP against the first operand. Dashed: the bound where the error is largest.";
    $("#cell").replaceChildren(html("h3", {}, `${row.cells[0].textContent} ${type}`), ...cells.map(describeCell));
    if ($("#cell svg")) $("#cell").append(html("p", { class: "small muted" }, key));
  }

  function neighbour(down, right) {
    const shown = rows.filter((row) => !row.hidden);
    let [row, column] = [shown.indexOf(selected.parentElement), selected.cellIndex];
    let square;
    do square = shown[(row += down)]?.cells[(column += right)];
    while (square && !square.hasAttribute("tabindex"));
    return square;
  }

  const selectFirst = () =>
    select($("tr:not([hidden]) .fault", table)?.parentElement ?? $("tr:not([hidden]) td[tabindex]", table));

  const arrows = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  table.addEventListener("keydown", (event) => {
    if (!arrows[event.key]) return;
    event.preventDefault();
    neighbour(...arrows[event.key])?.focus();
  });
  table.addEventListener("focusin", (event) => select(event.target));
  filters.addEventListener("input", () => {
    const { text, faults } = filters.elements;
    rows.forEach((row, index) => {
      row.hidden = !hasAllWords(words[index], text.value) || (faults.checked && !$(".fault", row));
    });
    if (selected.parentElement.hidden) selectFirst();
  });
  selectFirst();
}

if ($("#heat")) setUpMatrix($("#heat"));
