// Plots errors and budgets on a log scale. Zero and infinity have no place on one, so each gets a band.

const PLOT = { left: 56, infinite: 14, top: 40, bottom: 212, zero: 238, axis: 266, height: 292 };
const KINDS = { identical: "identical", rounding: "within rounding", other: "excused, inherited or undecided", wrong: "wrong" };
const TICK_SPACING = 64;

// Drawn at the width that it has on the screen, so that its text keeps its size.
function drawPlot(errors, deepest, onPick) {
  const compared = errors.filter((each) => each.status !== "unstable").sort((a, b) => a.depth - b.depth);
  byId("errors").hidden = !compared.length;
  byId("no-errors").hidden = compared.length > 0;
  if (!compared.length) return;

  const plot = byId("plot"), width = byId("errors").clientWidth, right = width - 8;
  const powers = compared.flatMap((each) => [each.error, each.budget]).filter(Boolean).map(Math.log10);
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), -7));
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), -4));
  const x = (depth) => depthAt(depth, deepest, right);
  const level = (power) => PLOT.bottom - ((power - low) / (high - low)) * (PLOT.bottom - PLOT.top);
  const y = (value) => (value === null ? PLOT.infinite : value === 0 ? PLOT.zero : level(Math.log10(value)));

  const parts = [...band("infinite", PLOT.infinite, right), ...band("0", PLOT.zero, right)];
  for (let power = high; power >= low; power -= Math.ceil((high - low) / 9)) {
    parts.push(...rule(`1e${power}`, level(power), right));
  }
  parts.push(...depthAxis(deepest, right));

  const kindOf = ({ status }) => (status in KINDS ? status : "other");
  const budgeted = compared.filter((each) => each.budget !== 0);
  parts.push(
    marks("marks budget", budgeted, (each) => `M${x(each.depth) - 5} ${y(each.budget)}h10`),
    marks("excess", budgeted.filter((each) => each.status === "wrong"), (each) => `M${x(each.depth)} ${y(each.budget)}V${y(each.error)}`),
  );
  const legend = [];
  for (const [kind, words] of Object.entries(KINDS)) {
    const points = compared.filter((each) => kindOf(each) === kind);
    parts.push(marks(`marks ${kind}`, points, (each) => `M${x(each.depth)} ${y(each.error)}h0`));
    if (points.length) legend.push(html("span", { class: kind }, words));
  }
  if (budgeted.length) legend.push(html("span", { class: "budget" }, "what rounding explains"));
  byId("legend").replaceChildren(...legend);

  const describe = (each) => (each ? describeError(each) : "Point at a tensor, or step through them with the arrow keys.");
  const points = compared.map((each) => ({ each, x: x(each.depth), ys: [y(each.error)], isFirst: each.status === "wrong" }));
  showPlot(plot, width, parts, points, (each) => (byId("reading").textContent = describe(each)), onPick);
}

const depthAt = (depth, deepest, right) => PLOT.left + 14 + (depth / Math.max(deepest, 1)) * (right - PLOT.left - 28);
const axisLabel = (text, at) => svg("text", { x: PLOT.left - 8, y: at + 4, "text-anchor": "end" }, text);
const band = (text, at, right) => [svg("rect", { class: "band", x: PLOT.left, y: at - 10, width: right - PLOT.left, height: 20 }), axisLabel(text, at)];
const rule = (text, at, right) => [svg("path", { class: "rule", d: `M${PLOT.left} ${at}H${right}` }), axisLabel(text, at)];
// One path for each kind of mark stays quick however many tensors there are.
const marks = (style, points, piece) => svg("path", { class: style, d: points.map(piece).join("") });

function depthAxis(deepest, right) {
  const parts = [];
  const ticks = Math.max(2, Math.floor((right - PLOT.left) / TICK_SPACING));
  const unit = 10 ** Math.floor(Math.log10(Math.max(deepest / ticks, 1)));
  const step = unit * [1, 2, 5, 10].find((factor) => deepest / (unit * factor) <= ticks);
  const under = (text, at, top) => svg("text", { x: at, y: top, "text-anchor": "middle" }, text);
  for (let depth = 0; depth <= deepest; depth += step) parts.push(under(String(depth), depthAt(depth, deepest, right), PLOT.axis));
  parts.push(under("depth, in operators from the inputs", (PLOT.left + right) / 2, PLOT.axis + 19));
  return parts;
}

// Lets the mouse and the keys choose among the points. Each has one x, and may have marks at several heights.
function showPlot(plot, width, parts, points, onPoint, onPick) {
  const cursor = svg("circle", { class: "cursor", r: 0 });
  plot.setAttribute("viewBox", `0 0 ${width} ${PLOT.height}`);
  plot.replaceChildren(...parts, cursor);
  let current;
  function pointAt(point) {
    current = point;
    filled(cursor, point ? { cx: point.x, cy: point.ys[0], r: 8 } : { r: 0 }, []);
    plot.style.cursor = point ? "pointer" : "";
    onPoint(point?.each);
  }
  function nearest(event) {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    const distance = ({ x, ys }) => Math.min(...ys.map((y) => Math.hypot(x - at.x, y - at.y)));
    const best = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return distance(best) < 24 ? best : null;
  }
  pointAt(null);
  plot.onmousemove = (event) => pointAt(nearest(event));
  plot.onclick = (event) => {
    pointAt(nearest(event));
    if (current) onPick(current.each);
  };
  plot.onfocus = () => pointAt(current ?? points.find((point) => point.isFirst) ?? points[0]);
  plot.onkeydown = (event) => {
    const at = points.indexOf(current), last = points.length - 1;
    const next = { ArrowLeft: Math.max(at - 1, 0), ArrowRight: Math.min(at + 1, last), Home: 0, End: last }[event.key];
    if (event.altKey || event.metaKey) return;
    if (next !== undefined) (event.preventDefault(), pointAt(points[next]));
    else if (event.key === "Enter" && current) onPick(current.each);
  };
}
