// The list of findings: opening, filtering, sorting, links and keys.

function drawWrongMap(canvas) {
  const rows = canvas.dataset.rows.split(" ");
  const columns = rows[0].length;
  const size = Math.max(1, Math.min(16, Math.floor(Math.min(320 / columns, 192 / rows.length))));
  const side = size > 3 ? size - 1 : size;
  Object.assign(canvas, { width: columns * size, height: rows.length * size });
  const context = canvas.getContext("2d");
  rows.forEach((row, y) =>
    [...row].forEach((mark, x) => {
      context.fillStyle = mark === "x" ? "#e0483e" : "#88888833"; // legible in both themes
      context.fillRect(x * size, y * size, side, side);
    }),
  );
}

async function buildBody(finding) {
  const body = $(".body", finding);
  const bytes = Uint8Array.from(atob(body.dataset.packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const markup = await new Response(stream).text();
  if (body.hasChildNodes()) return;
  body.innerHTML = markup; // escaped by the template, like the rest of the page
  $$("canvas", finding).forEach(drawWrongMap);
}

function setUpFindings(list) {
  const findings = [...list.children];
  const words = new Map(findings.map((finding) => [finding, Object.values(finding.dataset).join(" ").toLowerCase()]));
  const filters = $("#filters");

  function filter() {
    const { text, ...choices } = Object.fromEntries(new FormData(filters));
    for (const finding of findings) {
      const chosen = Object.entries(choices).every(([key, value]) => !value || finding.dataset[key] === value);
      finding.hidden = !(chosen && hasAllWords(words.get(finding), text));
    }
    const shown = findings.filter((finding) => !finding.hidden).length;
    $("#shown").value = shown === findings.length ? shown : `${shown} of ${findings.length}`;
  }

  function sort(button) {
    const key = button.dataset.key;
    const first = key === "count" || key === "standing" ? -1 : 1; // most kernels first, new before known
    const order = button.dataset.order ? -button.dataset.order : first;
    for (const other of $$("#sorters button")) delete other.dataset.order;
    button.dataset.order = order;
    const { compare } = new Intl.Collator("en", { numeric: true });
    list.append(...findings.toSorted((a, b) => order * compare(a.dataset[key], b.dataset[key])));
  }

  async function followLink() {
    const finding = $("#list > :target");
    if (!finding) return;
    if (finding.hidden) {
      filters.reset();
      filter();
    }
    await buildBody(finding);
    finding.open = true;
    finding.scrollIntoView();
    $("summary", finding).focus({ preventScroll: true });
  }

  function step(by) {
    const shown = $$("#list > :not([hidden])");
    const next = shown[shown.indexOf(document.activeElement.closest("details")) + by];
    next?.firstElementChild.focus();
  }

  const keys = { "/": () => filters.elements.text.focus(), j: () => step(1), k: () => step(-1) };
  document.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target === filters.elements.text) step(1);
    else if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
    else if (keys[event.key]) keys[event.key]();
    else return;
    event.preventDefault();
  });
  list.addEventListener("toggle", (event) => buildBody(event.target), true);
  filters.addEventListener("input", filter);
  for (const button of $$("#sorters button")) button.addEventListener("click", () => sort(button));
  // A link to the finding that the address already names changes no hash, yet must open it again.
  document.addEventListener("click", ({ target }) => target.hash === location.hash && followLink());
  window.addEventListener("hashchange", followLink);
  window.addEventListener("load", followLink);
  filter();
}

if ($("#list")) setUpFindings($("#list"));
