// Plots errors and budgets on a log scale. Zero and infinity have no place on one, so each gets a band.

const PLOT = { left: 70, right: 1085, infinite: 14, top: 40, bottom: 212, zero: 238, axis: 266 };

const figure = (value) => (value === null ? "∞" : value.toExponential(1));

function describeError({ status, error, budget }) {
  if (status === "identical") return "bit-identical";
  if (status === "unstable") return "unstable, and not compared";
  return `${status}: error ${figure(error)}${budget === 0 ? "" : `, budget ${figure(budget)}`}`;
}

function drawPlot(errors, deepest, nodes, onNode) {
  const compared = errors.filter((each) => each.status !== "unstable");
  byId("errors").hidden = !compared.length;
  byId("no-errors").hidden = compared.length > 0;

  const powers = compared.flatMap((each) => [each.error, each.budget]).filter(Boolean).map(Math.log10);
  const low = Math.floor(powers.reduce((a, b) => Math.min(a, b), -7));
  const high = Math.ceil(powers.reduce((a, b) => Math.max(a, b), -4));
  const x = (depth) => PLOT.left + 14 + (depth / Math.max(deepest, 1)) * (PLOT.right - PLOT.left - 28);
  const level = (power) => PLOT.bottom - ((power - low) / (high - low)) * (PLOT.bottom - PLOT.top);
  const y = (value) => (value === null ? PLOT.infinite : value === 0 ? PLOT.zero : level(Math.log10(value)));

  const label = (text, at) => svg("text", { x: PLOT.left - 8, y: at + 4, "text-anchor": "end" }, text);
  const parts = [["infinite", PLOT.infinite], ["no error", PLOT.zero]].flatMap(([text, at]) => [
    svg("rect", { class: "band", x: PLOT.left, y: at - 10, width: PLOT.right - PLOT.left, height: 20 }),
    label(text, at),
  ]);
  for (let power = high; power >= low; power -= Math.ceil((high - low) / 9)) {
    parts.push(svg("path", { class: "rule", d: `M${PLOT.left} ${level(power)}H${PLOT.right}` }), label(`1e${power}`, level(power)));
  }
  const unit = 10 ** Math.floor(Math.log10(Math.max(deepest / 12, 1)));
  const step = unit * [1, 2, 5, 10].find((factor) => deepest / (unit * factor) <= 12);
  const under = (text, at, top) => svg("text", { x: at, y: top, "text-anchor": "middle" }, text);
  for (let depth = 0; depth <= deepest; depth += step) parts.push(under(String(depth), x(depth), PLOT.axis));
  parts.push(under("depth, in operators from the inputs", (PLOT.left + PLOT.right) / 2, PLOT.axis + 19));

  // One path for each kind of mark stays quick however many tensors there are.
  const path = (style, points, piece) => svg("path", { class: style, d: points.map(piece).join("") });
  const kindOf = ({ status }) => (["identical", "rounding", "wrong"].includes(status) ? status : "other");
  const budgeted = compared.filter((each) => each.budget !== 0);
  parts.push(
    path("marks budget", budgeted, (each) => `M${x(each.depth) - 5} ${y(each.budget)}h10`),
    path("excess", budgeted.filter((each) => each.status === "wrong"), (each) => `M${x(each.depth)} ${y(each.budget)}V${y(each.error)}`),
  );
  for (const kind of ["identical", "rounding", "other", "wrong"]) {
    const points = compared.filter((each) => kindOf(each) === kind);
    parts.push(path(`marks ${kind}`, points, (each) => `M${x(each.depth)} ${y(each.error)}h0`));
  }

  const plot = byId("plot"), cursor = svg("circle", { class: "cursor", r: 0 });
  plot.replaceChildren(...parts, cursor);
  byId("reading").textContent = "";
  function nearest(event) {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    const distance = (each) => Math.hypot(x(each.depth) - at.x, y(each.error) - at.y);
    const best = compared.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    return distance(best) < 24 ? best : null;
  }
  plot.onmousemove = (event) => {
    const each = nearest(event);
    filled(cursor, each ? { cx: x(each.depth), cy: y(each.error), r: 8 } : { r: 0 }, []);
    plot.style.cursor = each ? "pointer" : "";
    byId("reading").textContent = each ? `${nodes[each.node].name}${each.output ? `[${each.output}]` : ""} · ${describeError(each)}` : "";
  };
  plot.onclick = (event) => {
    const each = nearest(event);
    if (each) onNode(each.node);
  };
}
