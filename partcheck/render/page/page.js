// Ties the parts together: which run is shown, and which fault or node is in the side panel.

const drawing = JSON.parse(byId("drawing").textContent);
const { nodes, faults } = drawing;
const MOST_LINKS = 40;
const graph = new GraphView(drawing, { onNode: (place) => pickNode(place, false), onFault: pickFault, onRegion: describeRegion, onNothing: deselect });
const readers = nodes.map(() => []);
nodes.forEach((node, place) => new Set(node.inputs).forEach((source) => readers[source].push(place)));
let currentRun, lastFound;

const faultsHere = () => [...faults.entries()].filter(([, fault]) => fault.runs.includes(currentRun));

function goToGraph() {
  byId("graph-section").scrollIntoView({ block: "nearest" });
  byId("viewport").focus({ preventScroll: true });
}

function showRun(number) {
  currentRun = number;
  lastFound = null;
  history.replaceState({ run: number }, "");
  const run = drawing.runs[number];
  if (byId("run")) byId("run").selectedIndex = number;
  for (const part of document.querySelectorAll("[data-run]")) part.hidden = Number(part.dataset.run) !== number;
  if (drawing.runs.length > 1) {
    document.querySelectorAll(".runs tbody tr").forEach((row, at) => row.classList.toggle("current", at === number));
  }
  graph.show(drawing.partitions[run.partition], faultsHere().map(([at, fault]) => [at, fault.nodes]));
  byId("cautions").replaceChildren(...run.cautions.map((text) => html("p", { class: "caution" }, text)));
  drawPlots();
  listLargest(run.errors, pickError);
  showHint();
}

function deselect() {
  graph.highlight([], false);
  showHint();
}

function showHint() {
  const hint = "Coloured boxes are regions: click one to see its nodes, and a node for its details. Drag to move, and use Ctrl and the wheel to zoom. Weights are hidden unless a fault names them.";
  showDetail(null, html("p", { class: "hint" }, hint));
}

function drawPlots() {
  drawPlot(drawing.runs[currentRun].errors, drawing.depth, pickError);
  drawPrecision(drawing.runs[currentRun].layers, drawing.depth, pickError, new Set(faultsHere().flatMap(([, fault]) => fault.nodes)));
}

function showDetail(faultNumber, ...parts) {
  [...byId("fault-list").children].forEach((button, at) => button.classList.toggle("current", at === faultNumber));
  byId("detail").replaceChildren(...parts);
}

function links(places) {
  const link = (place) => html("button", { class: "link", onclick: () => pickNode(place, true) }, nodes[place].name);
  const rest = places.slice(MOST_LINKS), open = (event) => event.target.replaceWith(...rest.map(link));
  const more = rest.length ? [html("button", { class: "link", onclick: open }, `and ${rest.length} more`)] : [];
  return [...places.slice(0, MOST_LINKS).map(link), ...more];
}

function faultDetail(number) {
  const card = byId(`fault-${number}`);
  return [
    card.querySelector(".message").cloneNode(true),
    html("p", {}, html("button", { class: "link", onclick: () => card.scrollIntoView() }, `Fault ${number + 1} in full ↑`)),
  ];
}

function pickFault(number) {
  const fault = faults[number];
  if (!fault.runs.includes(currentRun)) showRun(fault.runs[0]);
  graph.highlight(fault.nodes, true, 0);
  const heading = fault.nodes.length ? html("h3", {}, "Nodes") : html("p", { class: "hint" }, "This fault names no node.");
  showDetail(number, ...faultDetail(number), heading, ...links(fault.nodes));
}

function pickError(each) {
  pickNode(each.nodes.at(-1), true);
  goToGraph();
}

function pickNode(place, scroll) {
  const node = nodes[place];
  const results = drawing.runs[currentRun].errors.filter((each) => each.nodes.includes(place));
  const layers = drawing.runs[currentRun].layers.filter((each) => each.nodes.includes(place));
  const rows = [
    ["op", node.op], ["gives", node.spec], ["region", graph.regionOf(place)?.name ?? ""], ["attributes", node.attrs],
    ["values", results.map((each) => html("p", {}, describeError(each)))],
    ["precision", layers.map((each) => html("p", {}, describeLayer(each)))], ["reads", links(node.inputs)], ["read by", links(readers[place])],
  ].filter(([, value]) => value.length);
  const list = html("dl", {}, rows.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  const [number] = faultsHere().find(([, fault]) => fault.nodes.includes(place)) ?? [null];
  // A hidden weight is shown by its readers.
  graph.highlight(graph.isDrawn(place) ? [place] : readers[place], scroll);
  showDetail(number, html("h3", {}, node.name), list, ...(number === null ? [] : faultDetail(number)));
}

function pickRegion(item) {
  graph.highlight([item]);
  describeRegion(item);
}

function describeRegion(item) {
  const region = graph.partition.regions[item];
  const members = region.cells.map(([member]) => member).filter((member) => member >= 0);
  showDetail(null, html("h3", {}, region.name), html("p", { class: "hint" }, "A region, with these nodes:"), ...links(members));
}

// An exact match comes first, and each Enter moves on to the next.
function findNext(text) {
  const { regions } = graph.partition, lower = text.toLowerCase();
  const nameOf = (item) => (nodes[item] ?? regions[item]).name;
  const rank = (item) => (nameOf(item) === text ? 0 : nameOf(item).toLowerCase() === lower ? 1 : graph.isDrawn(item) ? 2 : 3);
  const matches = [...nodes.keys(), ...Object.keys(regions).map(Number)]
    .filter((item) => nameOf(item).toLowerCase().includes(lower))
    .map((item) => [rank(item), item])
    .sort(([a], [b]) => a - b);
  const at = lastFound?.text === text && matches.length ? (lastFound.at + 1) % matches.length : 0;
  lastFound = { text, at };
  byId("find").classList.toggle("missing", !matches.length);
  byId("matches").textContent = matches.length ? `${at + 1} of ${matches.length}` : "no match";
  if (!matches.length) return;
  const [, item] = matches[at];
  if (item in regions) pickRegion(item);
  else pickNode(item, true);
}

faults.forEach((fault, number) => {
  const kind = byId(`fault-${number}`).dataset.kind;
  const text = [kind, ...fault.nodes.slice(0, 3).map((place) => nodes[place].name)].join(" · ");
  const parts = [html("span", { class: "number" }, String(number + 1)), html("span", {}, text)];
  byId("fault-list").append(html("button", { onclick: () => pickFault(number) }, parts));
});
for (const button of document.querySelectorAll("[data-fault]")) {
  button.onclick = () => (pickFault(Number(button.dataset.fault)), goToGraph());
}
if (byId("run")) byId("run").onchange = (event) => showRun(event.target.selectedIndex);
byId("find").onkeydown = (event) => {
  if (event.key === "Enter" && event.target.value.trim()) findNext(event.target.value.trim());
};
byId("viewport").onkeydown = (event) => event.key === "Escape" && deselect();
byId("open-all").onclick = () => graph.openAll(true);
byId("close-all").onclick = () => graph.openAll(false);
byId("fit").onclick = () => graph.fit();
byId("zoom-in").onclick = () => graph.zoom(1.25);
byId("zoom-out").onclick = () => graph.zoom(0.8);
window.onresize = () => (graph.follow(), drawPlots());

// On a costly model only some runs get forward passes, and those have the most to show.
const firstRun = faults[0]?.runs[0] ?? Math.max(0, drawing.runs.findIndex((run) => run.errors.length));
// Back returns to the run that was shown. A reload may bring another report.
const isBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
showRun(isBack && history.state?.run in drawing.runs ? history.state.run : firstRun);
