// Ties the parts together: which run is shown, and which fault or node is in the side panel.

const drawing = JSON.parse(byId("drawing").textContent);
const { nodes, faults } = drawing;
const MOST_LINKS = 40;
const graph = new GraphView(drawing, { onNode: (place) => pickNode(place, false), onFault: pickFault });
let currentRun;

const goToGraph = () => byId("graph-section").scrollIntoView({ block: "nearest" });
const faultsHere = () => [...faults.entries()].filter(([, fault]) => fault.runs.includes(currentRun));

function showRun(number) {
  currentRun = number;
  const run = drawing.runs[number];
  if (byId("run")) byId("run").selectedIndex = number;
  for (const part of document.querySelectorAll("[data-run]")) part.hidden = Number(part.dataset.run) !== number;
  if (drawing.runs.length > 1) {
    document.querySelectorAll(".runs tbody tr").forEach((row, at) => row.classList.toggle("current", at === number));
  }
  graph.show(drawing.partitions[run.partition], faultsHere().map(([at, fault]) => [at, fault.nodes]));
  drawPlot(run.errors, drawing.depth, nodes, (place) => (pickNode(place, true), goToGraph()));
  const hint = "Coloured boxes are regions: click one to see its nodes, and a node for its details. Weights are hidden unless a fault names them.";
  showDetail(null, html("p", { class: "hint" }, hint));
}

function showDetail(faultNumber, ...parts) {
  [...byId("fault-list").children].forEach((button, at) => button.classList.toggle("current", at === faultNumber));
  byId("detail").replaceChildren(...parts);
}

function links(places) {
  const link = (place) =>
    graph.isDrawn(place)
      ? html("button", { class: "link", onclick: () => pickNode(place, true) }, nodes[place].name)
      : html("div", {}, nodes[place].name);
  const more = places.length > MOST_LINKS ? [`and ${places.length - MOST_LINKS} more`] : [];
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
  graph.highlight(fault.nodes);
  const heading = fault.nodes.length ? html("h3", {}, "Nodes") : html("p", { class: "hint" }, "This fault names no node.");
  showDetail(number, ...faultDetail(number), heading, ...links(fault.nodes));
}

function pickNode(place, scroll) {
  const node = nodes[place];
  const results = drawing.runs[currentRun].errors.filter((each) => each.node === place);
  const rows = [
    ["op", node.op], ["gives", node.spec], ["region", graph.regionOf(place)?.name ?? ""], ["attributes", node.attrs],
    ["values", results.map(describeError).join("; ")], ["reads", links(node.inputs)],
  ].filter(([, value]) => value.length);
  const list = html("dl", {}, rows.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
  const [number] = faultsHere().find(([, fault]) => fault.nodes.includes(place)) ?? [null];
  graph.highlight([place], scroll);
  showDetail(number, html("h3", {}, node.name), list, ...(number === null ? [] : faultDetail(number)));
}

// Each Enter moves on to the next match.
function findNext(text) {
  const matches = [...nodes.keys()].filter((place) => nodes[place].name.toLowerCase().includes(text.toLowerCase()));
  const [last = -1] = graph.found;
  const isDrawn = (place) => graph.isDrawn(place);
  const next = matches.filter((place) => place > last).find(isDrawn) ?? matches.find(isDrawn);
  byId("find").classList.toggle("missing", next === undefined);
  if (next !== undefined) pickNode(next, true);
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
  if (event.key === "Enter" && event.target.value) findNext(event.target.value);
};
byId("open-all").onclick = () => graph.openAll(true);
byId("close-all").onclick = () => graph.openAll(false);
byId("zoom-in").onclick = () => graph.zoom(1.25);
byId("zoom-out").onclick = () => graph.zoom(0.8);

// On a costly model only some runs get forward passes, and those have the most to show.
showRun(faults[0]?.runs[0] ?? Math.max(0, drawing.runs.findIndex((run) => run.errors.length)));
