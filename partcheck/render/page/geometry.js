// Turns a partition's grid into pixels. An open region is a grid of its own, and widens its row and column.

const BOX = { width: 204, height: 38 }, PORT = { width: 6, height: 6 };
const GAP = { x: 18, y: 22 }, PADDING = 14, TITLE = 26, MARGIN = 24;

function offsets(lengths, gap) {
  const starts = [0];
  for (const length of lengths) starts.push(starts.at(-1) + (length ?? 0) + gap);
  return starts;
}

function measure(grid, sizeOf) {
  const widths = [], heights = [];
  const cells = grid.cells.map(([item, row, column]) => {
    const size = sizeOf(item);
    widths[column] = Math.max(widths[column] ?? 0, size.width);
    heights[row] = Math.max(heights[row] ?? 0, size.height);
    return { item, row, column, ...size };
  });
  const lefts = offsets(widths, GAP.x), tops = offsets(heights, GAP.y);
  for (const cell of cells) {
    cell.x = lefts[cell.column] + (widths[cell.column] - cell.width) / 2;
    cell.y = tops[cell.row];
  }
  return { cells, edges: grid.edges, width: lefts.at(-1) - GAP.x, height: tops.at(-1) - GAP.y };
}

// Down the source's column, which the layout keeps free, and across in the gap above the reader.
function route(source, reader) {
  const from = source.x + source.width / 2, to = reader.x + reader.width / 2;
  const start = source.y + source.height, end = reader.y, turn = end - GAP.y / 2;
  const bend = Math.sign(to - from) * 7;
  const across = `V${turn - 7}q0 7 ${bend} 7H${to - bend}q${bend} 0 ${bend} 7`;
  const arrow = reader.item < 0 ? "" : "m-3-4l3 4l3-4";
  return {
    ends: [source.item, reader.item],
    path: `M${from} ${start}${Math.abs(to - from) < 1 ? "" : across}V${end}${arrow}`,
    x: Math.min(from, to), y: Math.min(start, end), width: Math.abs(to - from), height: Math.abs(end - start),
  };
}

function arrange(partition, opened) {
  const outer = measure(partition, (item) => {
    if (!opened.has(item)) return BOX;
    const inner = measure(partition.regions[item], (member) => (member < 0 ? PORT : BOX));
    return { inner, width: inner.width + 2 * PADDING, height: inner.height + TITLE + PADDING };
  });
  const boxes = [], edges = [];
  function settle(grid, x, y) {
    const placed = new Map(grid.cells.map((cell) => [cell.item, { ...cell, x: cell.x + x, y: cell.y + y }]));
    for (const box of placed.values()) {
      boxes.push(box);
      if (box.inner) settle(box.inner, box.x + PADDING, box.y + TITLE);
    }
    for (const [source, reader] of grid.edges) edges.push(route(placed.get(source), placed.get(reader)));
  }
  settle(outer, MARGIN, MARGIN);
  return { boxes, edges, width: outer.width + 2 * MARGIN, height: outer.height + 2 * MARGIN };
}
