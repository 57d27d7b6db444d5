// Draws the graph. Only what is near the viewport gets elements, so the size of the graph hardly matters.

// No reds: red is for faults.
const HUES = [212, 158, 268, 44, 188, 96, 238];
const OVERSCAN = 600, SMALLEST_LEGIBLE = 0.65, SMALLEST_LABELLED = 0.2, SHORTEST_DRAG = 4, NEAR = 12;

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;

// Names in one model mostly differ at the end.
function shortened(text, room) {
  let short = text;
  for (let kept = Math.min(text.length - 2, 60); kept > 3 && ruler.measureText(short).width > room; kept--) {
    const start = Math.floor(kept / 3);
    short = `${text.slice(0, start)}…${text.slice(start - kept)}`;
  }
  return short;
}

// A finger scrolls by itself. Capturing the mouse keeps the end of a drag from being a click on a node.
function scrollByDragging(viewport, canvas) {
  let start = null;
  viewport.onpointerdown = (event) => {
    const onScrollbar = !canvas.contains(event.target) && (event.offsetX >= viewport.clientWidth || event.offsetY >= viewport.clientHeight);
    const drags = event.pointerType === "mouse" && event.button === 0 && !onScrollbar;
    start = drags ? { x: event.clientX, y: event.clientY, left: viewport.scrollLeft, top: viewport.scrollTop } : null;
  };
  viewport.onpointermove = (event) => {
    if (!event.buttons) start = null;
    if (!start) return;
    const across = event.clientX - start.x, down = event.clientY - start.y;
    if (Math.hypot(across, down) >= SHORTEST_DRAG) viewport.setPointerCapture(event.pointerId);
    if (viewport.hasPointerCapture(event.pointerId)) viewport.scrollTo(start.left - across, start.top - down);
  };
}

class GraphView {
  constructor({ nodes, heads }, { onNode, onFault, onRegion, onNothing }) {
    Object.assign(this, { nodes, heads: new Set(heads), onNode, onFault, onRegion, onNothing, scale: 1 });
    this.viewport = byId("viewport");
    this.canvas = byId("graph");
    this.viewport.onscroll = () => this.follow();
    scrollByDragging(this.viewport, this.canvas);
    this.canvas.onclick = (event) => this.clickBeside(event);
    const onWheel = (event) => event.ctrlKey && (event.preventDefault(), this.zoom(event.deltaY < 0 ? 1.25 : 0.8));
    this.viewport.addEventListener("wheel", onWheel, { passive: false });
  }

  // The overview has no element for each box, so a click there goes to a fault nearby.
  clickBeside(event) {
    if (event.target.closest(".node, .region")) return;
    const { left, top } = this.canvas.getBoundingClientRect();
    const point = { x: (event.clientX - left) / this.scale, y: (event.clientY - top) / this.scale };
    const fault = nearest(this.scene.boxes.filter((box) => this.marks.has(box.item)), point);
    const isHit = this.scale < SMALLEST_LABELLED && fault && distance(fault, point) * this.scale < NEAR;
    if (isHit) this.onFault(this.marks.get(fault.item));
    else this.onNothing();
  }

  // `faults` pairs each fault's number with its nodes.
  show(partition, faults) {
    Object.assign(this, { partition, opened: new Set(), found: new Set(), owners: new Map(), marks: new Map() });
    this.outer = new Set(partition.cells.map(([item]) => item));
    for (const [item, region] of Object.entries(partition.regions)) {
      for (const [member] of region.cells) this.owners.set(member, Number(item));
    }
    for (const [number, places] of faults) {
      for (const item of places.flatMap((place) => [place, this.owners.get(place)])) {
        if (!this.marks.has(item)) this.marks.set(item, number);
      }
    }
    const { height } = arrange(partition, new Set(Object.keys(partition.regions).map(Number)));
    this.viewport.parentNode.style.setProperty("--needed", `${height + MARGIN}px`);
    this.update();
    this.centre(this.scene.boxes.find((box) => this.marks.has(box.item)) ?? this.scene.boxes[0]);
  }

  regionOf(place) {
    return this.partition.regions[this.owners.get(place)];
  }

  isDrawn(place) {
    return this.owners.has(place) || this.outer.has(place);
  }

  highlight(places, scroll = true, smallest = SMALLEST_LEGIBLE) {
    this.found = new Set(places);
    for (const place of places) if (this.owners.has(place)) this.opened.add(this.owners.get(place));
    this.update();
    const boxes = this.scene.boxes.filter((box) => this.found.has(box.item)).sort((a, b) => a.y - b.y);
    if (!scroll || !boxes.length) return;
    if (boxes[0].inner) boxes[0] = { ...boxes[0], width: BOX.width, height: BOX.height };
    // As many as fit, from the top one on, zooming out no further than `smallest`.
    let span = boxes[0];
    for (const box of boxes) {
      const x = Math.min(span.x, box.x), width = Math.max(span.x + span.width, box.x + box.width) - x;
      const height = box.y + box.height - span.y;
      if (this.fitting({ width, height }) >= smallest) span = { x, y: span.y, width, height };
    }
    this.scale = Math.min(Math.max(this.scale, 1), this.fitting(span));
    this.update();
    this.centre(span);
  }

  fitting({ width, height }) {
    return Math.min(this.viewport.clientWidth / (width + 2 * MARGIN), this.viewport.clientHeight / (height + 2 * MARGIN));
  }

  // The first highlighted box, or the closed region that holds it.
  selected() {
    const owners = new Set([...this.found].map((place) => this.owners.get(place)));
    const box = this.scene.boxes.find(({ item, inner }) => this.found.has(item) || (!inner && owners.has(item)));
    return box && { ...box, height: BOX.height };
  }

  openAll(open) {
    this.opened = new Set(open ? Object.keys(this.partition.regions).map(Number) : []);
    this.update();
    this.centre(this.selected() ?? this.view(0));
  }

  toggle(item) {
    if (!this.opened.delete(item)) this.opened.add(item);
    this.update();
    const box = this.scene.boxes.find((each) => each.item === item);
    const first = box.inner ? this.scene.boxes[this.scene.boxes.indexOf(box) + 1] : box;
    const view = this.view(0);
    if (!overlaps({ ...first, height: 1 }, view)) this.centre(first);
  }

  zoom(factor) {
    const view = this.view(0), { width, height } = this.scene;
    // The middle of what is shown may be empty, and zooming in on that would end on a blank canvas.
    const middle = { x: view.x + Math.min(view.width, width) / 2, y: view.y + Math.min(view.height, height) / 2 };
    const anchor = nearest(this.scene.boxes.filter((box) => !box.inner), middle);
    const smallest = Math.min(SMALLEST_LABELLED, this.fitting(this.scene));
    this.scale = Math.min(1.6, Math.max(smallest, this.scale * factor));
    this.update();
    this.centre(this.selected() ?? anchor);
  }

  fit() {
    this.scale = Math.min(1, this.fitting(this.scene));
    this.update();
  }

  centre({ x, y, width, height }) {
    const { viewport, scale } = this;
    viewport.scrollTo((x + width / 2) * scale - viewport.clientWidth / 2, (y + height / 2) * scale - viewport.clientHeight / 2);
    this.draw();
  }

  update() {
    const { width, height } = (this.scene = arrange(this.partition, this.opened));
    filled(this.canvas, { viewBox: `0 0 ${width} ${height}`, width: Math.max(width * this.scale, 8), height: height * this.scale }, []);
    this.draw();
  }

  view(margin) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.viewport;
    const [x, y, width, height] = [scrollLeft - margin, scrollTop - margin, clientWidth + 2 * margin, clientHeight + 2 * margin]
      .map((length) => length / this.scale);
    return { x, y, width, height };
  }

  follow() {
    const view = this.view(OVERSCAN), slack = OVERSCAN / 2 / this.scale;
    if (Object.keys(view).some((key) => Math.abs(view[key] - this.drawn[key]) > slack)) this.draw();
  }

  draw() {
    const view = (this.drawn = this.view(OVERSCAN));
    const boxes = this.scene.boxes.filter((box) => overlaps(box, view));
    const edges = this.scene.edges.filter((edge) => overlaps(edge, view));
    // Edges share the gaps between rows, so those of the highlighted nodes are traced over the rest.
    const traced = edges.filter((edge) => edge.ends.some((item) => this.found.has(item)));
    const lines = (style, some) => svg("path", { class: style, d: some.map((edge) => edge.path).join("") });
    if (this.scale < SMALLEST_LABELLED) {
      // Too small to read, and perhaps very many: outlines, with one path for each kind.
      const outlines = (style, some) => lines(`outlines ${style}`, some.map(({ x, y, width, height }) => ({ path: `M${x} ${y}h${width}v${height}h${-width}z` })));
      const among = (items) => boxes.filter((box) => items.has(box.item));
      this.canvas.replaceChildren(lines("edges", edges), outlines("", boxes), outlines("blamed", among(this.marks)), outlines("picked", among(this.found)));
      return;
    }
    const elements = (open) => boxes.filter((box) => Boolean(box.inner) === open).map((box) => this.element(box));
    this.canvas.replaceChildren(svg("g", {}, elements(true), lines("edges", edges), lines("edges traced", traced), elements(false)));
  }

  element({ item, x, y, width, height, inner }) {
    if (item < 0) return svg("circle", { class: "port", cx: x + width / 2, cy: y + height / 2, r: width / 2 });
    const region = this.partition.regions[item], node = this.nodes[item], mark = this.marks.get(item);
    const { name } = region ?? node;
    const kind = region
      ? `${inner ? "▾" : "▸"} ${region.size.toLocaleString("en")} node${region.size === 1 ? "" : "s"}`
      : (node.op || "input") + (this.heads.has(item) ? " · output" : "");
    const classes = [
      region ? "region" : "node", inner && "open", node && !node.op && "variable",
      mark !== undefined && "faulty", this.found.has(item) && "found",
    ];
    const line = (text, top, style = "") => svg("text", { x: width / 2, y: top, class: style }, shortened(text, width - 28));
    const group = svg(
      "g",
      {
        class: classes.filter(Boolean).join(" "),
        transform: `translate(${x} ${y})`,
        onclick: () => (region ? (this.toggle(item), this.onRegion(item)) : this.onNode(item)),
      },
      svg("title", {}, name),
      svg("rect", { width, height, rx: node && !node.op ? height / 2 : 6 }),
      inner ? line(`▾ ${name}`, 17) : [line(name, 16), line(kind, 30, "sub")],
    );
    if (region) group.style.setProperty("--hue", HUES[(item - this.nodes.length) % HUES.length]);
    if (mark !== undefined) {
      const onclick = (event) => (event.stopPropagation(), this.onFault(mark));
      const badge = { class: "badge", transform: `translate(${width - 3} 2)`, onclick };
      group.append(svg("g", badge, svg("circle", { r: 9 }), svg("text", { y: 4 }, String(mark + 1))));
    }
    return group;
  }
}

function distance({ x, y, width, height }, point) {
  return Math.hypot(Math.max(x - point.x, point.x - x - width, 0), Math.max(y - point.y, point.y - y - height, 0));
}

function nearest(boxes, point) {
  return boxes.reduce((best, box) => (best && distance(best, point) <= distance(box, point) ? best : box), null);
}

function overlaps(a, b) {
  return a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height;
}
