// Plots what each layer of a quantised model keeps of the float one, and lists those that lose most.

const MOST_LAYERS = 5;
// The report has null for an infinite ratio: a tensor that is exact, or whose float counterpart is all zeros.
const inDecibels = (level) => (level === null ? "no finite ratio" : `${level.toFixed(1)} dB`);

function describeLayer({ name, own, total }) {
  return `${name}: ${inDecibels(own)} on the same inputs, ${inDecibels(total)} against the float model`;
}

// `blamed` has the nodes of the faults.
function drawPrecision(layers, deepest, onPick, blamed) {
  const isWrong = (each) => each.nodes.some((place) => blamed.has(place));
  const section = byId("precision"), reading = byId("layer-reading");
  section.hidden = !layers.length;
  if (!layers.length) return;

  const width = reading.clientWidth, right = width - 8;
  const levels = layers.flatMap((each) => [each.own, each.total]).filter((level) => level !== null);
  const low = 10 * Math.floor(levels.reduce((a, b) => Math.min(a, b), 0) / 10);
  const high = 10 * Math.ceil(levels.reduce((a, b) => Math.max(a, b), 50) / 10);
  const x = (each) => depthAt(each.depth, deepest, right);
  const y = (level) => (level === null ? PLOT.infinite : PLOT.zero - ((level - low) / (high - low)) * (PLOT.zero - PLOT.top));

  const parts = [...band("infinite", PLOT.infinite, right), ...depthAxis(deepest, right)];
  for (let level = low; level <= high; level += 10 * Math.ceil((high - low) / 90)) {
    parts.push(...rule(`${level} dB`, y(level), right));
  }
  parts.push(
    marks("gap", layers, (each) => `M${x(each)} ${y(each.own)}V${y(each.total)}`),
    marks("marks alone", layers, (each) => `M${x(each)} ${y(each.own)}h0`),
    marks("marks wrong", layers.filter(isWrong), (each) => `M${x(each)} ${y(each.own)}h0`),
    marks("marks total", layers, (each) => `M${x(each)} ${y(each.total)}h0`),
  );
  const costliest = layers.filter((each) => each.own !== null).sort((a, b) => a.own - b.own).slice(0, MOST_LAYERS);
  const points = layers.map((each) => ({ each, x: x(each), ys: [y(each.own), y(each.total)], isFirst: each === costliest[0] }));
  const describe = (each) => (each ? describeLayer(each) : "Point at a layer, or step through them with the arrow keys.");
  showPlot(byId("decibels"), width, parts, points, (each) => (reading.textContent = describe(each)), onPick);

  const row = (each) => {
    const cells = [html("button", { class: "link", onclick: () => onPick(each) }, each.name), inDecibels(each.own), inDecibels(each.total)];
    if (isWrong(each)) cells[1] += ", a wrong kernel";
    return cardRow(section, isWrong(each) ? { class: "wrong" } : {}, cells);
  };
  section.querySelector("tbody").replaceChildren(...costliest.map(row));
}
