// Small SVG charts: error against input, and counts against time.

const FRAME = { left: 42, right: 22, top: 10, bottom: 20 };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

function short(value) {
  const size = Math.abs(value);
  return size && (size < 0.01 || size >= 1e4) ? value.toExponential(0).replace("+", "") : `${+value.toPrecision(3)}`;
}

// An axis has ticks, of which the first and last are its ends, a label for each, and a warp that spaces them.
function chart(label, width, height, xAxis, yAxis) {
  const scale = ({ ticks, warp = Number }, from, to) => (value) =>
    from + ((to - from) * (warp(value) - warp(ticks[0]))) / (warp(ticks.at(-1)) - warp(ticks[0]) || 1);
  const x = scale(xAxis, FRAME.left, width - FRAME.right);
  const y = scale(yAxis, height - FRAME.bottom, FRAME.top);
  const level = (value, style) =>
    svg("line", { class: style, x1: FRAME.left, x2: width - FRAME.right, y1: y(value), y2: y(value) });
  const node = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
  for (const tick of yAxis.ticks) {
    const text = svg("text", { x: FRAME.left - 6, y: y(tick) + 3, "text-anchor": "end" }, yAxis.label(tick));
    node.append(level(tick, "grid"), text);
  }
  let free = 0; // labels that would collide are left out
  for (const tick of xAxis.ticks) {
    if (x(tick) < free) continue;
    node.append(svg("text", { x: x(tick), y: height - 5, "text-anchor": "middle" }, xAxis.label(tick)));
    free = x(tick) + 36;
  }
  return { node, x, y, level };
}

// Inputs run from subnormals to the largest floats, but most are near ±1, so the axis compresses the exponent.
function inputAxis(inputs) {
  const [low, high] = [Math.min(...inputs), Math.max(...inputs)];
  const level = (size) => Math.asinh(Math.log10(size));
  const floor = level(Math.min(...inputs.filter(Boolean).map(Math.abs), 1)) - 1;
  const warp = (value) => (value ? Math.sign(value) * (level(Math.abs(value)) - floor) : 0);
  return { ticks: [low, ...[-1, 0, 1].filter((tick) => low < tick && tick < high), high], warp, label: short };
}

// An infinite error, such as NaN in place of a number, sits on the top edge.
function errorPlot(cell) {
  const points = cell.curve.split(" ").map((point) => point.split(",").map(parseFloat));
  const placed = points.filter(([input]) => Number.isFinite(input));
  if (!placed.length) return null;
  const allowed = parseFloat(cell.allowed);
  const top = Math.max(1, ...[allowed, ...placed.map(([, error]) => error)].filter(Number.isFinite));
  const errors = { ticks: [0, Math.expm1(Math.log1p(top) / 2), top], warp: Math.log1p, label: short };
  const label = `Error in ULP against the first operand, on ${cell.path}`;
  const { node, x, y, level } = chart(label, 320, 110, inputAxis(placed.map(([input]) => input)), errors);
  if (Number.isFinite(allowed)) node.append(level(allowed, "limit"));
  for (const [input, error] of placed) {
    const finite = Number.isFinite(error);
    const tip = svg("title", {}, `${input}: ${finite ? error : "∞"} ULP`);
    node.append(svg("circle", { cx: x(input), cy: y(finite ? error : top), r: 1.8, class: finite ? "" : "off" }, tip));
  }
  return node;
}

function timePlot(series) {
  const end = data.timeline.at(-1).seconds;
  const [unit, seconds] = end > 7200 ? ["h", 3600] : end > 180 ? ["min", 60] : ["s", 1];
  const top = Math.max(2, ...data.timeline.map((moment) => moment[series]));
  const time = { ticks: [0, end / 2, end], label: (tick) => `${+(tick / seconds).toPrecision(2)} ${unit}` };
  const counts = { ticks: [0, Math.round(top / 2), top], label: compact };
  const { node, x, y } = chart(`${series} over time`, 400, 140, time, counts);
  const joint = series === "findings" ? (moment) => `H${x(moment.seconds)}V` : (moment) => `L${x(moment.seconds)} `;
  const line = data.timeline.map((moment) => joint(moment) + y(moment[series])).join("");
  node.append(svg("path", { d: `M${x(0)} ${y(0)}${line}` }));
  return node;
}

for (const figure of $$("[data-series]")) figure.append(timePlot(figure.dataset.series));
