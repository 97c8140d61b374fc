// A flame graph, callers on top, as a bar chart. Only the boxes wide enough to see are drawn, so
// a tree of any size is quick and zooming in brings out the rest.

const ROW_HEIGHT = 22;
const CHARACTER_WIDTH = 7;
const MOST_BOXES = 1500;
const FLAME_COLOURS = 6;

function drawFlame(block) {
  const show = formatter(block.format);
  // One more node, the last, stands for the whole.
  const root = block.parent.length;
  const parent = block.parent.map((node) => (node < 0 ? root : node));
  const children = Array.from({ length: root + 1 }, () => []);
  parent.forEach((above, node) => children[above].push(node));
  const total = [...block.total, children[root].reduce((sum, node) => sum + block.total[node], 0)];
  for (const nodes of children) nodes.sort((a, b) => total[b] - total[a]);
  const name = (node) => (node === root ? "all" : block.names[block.name[node]]);
  const label = (node) => block.short[block.name[node]] ?? name(node);
  let focus = root;
  let boxes;

  function layOut(narrowest) {
    const path = [];
    for (let node = focus; node !== root; node = parent[node]) path.unshift(parent[node]);
    const found = path.map((node, depth) => ({ node, depth, left: 0, width: 1, above: true }));
    const place = (node, depth, left) => {
      found.push({ node, depth, left, width: total[node] / total[focus] });
      for (const child of children[node]) {
        if (total[child] / total[focus] < narrowest) break;
        place(child, depth + 1, left);
        left += total[child] / total[focus];
      }
    };
    place(focus, path.length, 0);
    return found.length > MOST_BOXES ? layOut(narrowest * 1.5) : found;
  }

  function figure(pixels) {
    boxes = layOut(1.5 / Math.max(pixels, 100));
    const depths = Math.max(...boxes.map((box) => box.depth)) + 1;
    const palette = Array.from({ length: FLAME_COLOURS }, (_, n) => colour(`flame-${n}`));
    const [dim, found] = [colour("idle"), colour("found")];
    const term = search.value.toLowerCase();
    const fill = ({ node, above }) => {
      if (term) return name(node).toLowerCase().includes(term) ? found : dim;
      if (above || node === root) return dim;
      // By name, so that a function has one colour wherever it appears.
      const hash = [...name(node)].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 9973, 0);
      return palette[hash % FLAME_COLOURS];
    };
    const caption = ({ node, width }) => {
      const room = Math.floor((width * pixels - 8) / CHARACTER_WIDTH);
      const full = `${label(node)}  ${show(total[node])}`;
      if (room < 3) return "";
      if (full.length <= room) return plain(full);
      // A path says most at its end.
      const inFile = label(node).replace(/^[^<]*\//, "").replace(/^[^<]*\.py\(\d+\): /, "");
      return plain(clip(label(node).length > room ? inFile : label(node), room));
    };
    const facts = ({ node }) =>
      hover(
        name(node),
        `${show(total[node])}, ${formats.share(total[node] / total[root])} of all`,
        `self ${show(block.own[node] ?? 0)}`,
      );
    const trace = {
      type: "bar",
      orientation: "h",
      y: boxes.map((box) => box.depth),
      base: boxes.map((box) => box.left),
      x: boxes.map((box) => box.width),
      width: 1,
      marker: { color: boxes.map(fill), line: { color: colour("card"), width: 1 } },
      text: boxes.map(caption),
      textposition: "inside",
      insidetextanchor: "start",
      textangle: 0,
      textfont: { color: colour("text"), size: 11 },
      hoverinfo: "text",
      hovertext: boxes.map(facts),
    };
    const layout = {
      height: ROW_HEIGHT * Math.max(depths, 4),
      margin: { l: 0, r: 0, t: 0, b: 0 },
      barmode: "overlay",
      xaxis: { range: [0, 1], visible: false, fixedrange: true },
      yaxis: { range: [Math.max(depths, 4) - 0.5, -0.5], visible: false, fixedrange: true },
    };
    return [[trace], layout];
  }

  function zoom(node) {
    focus = node;
    reset.hidden = node === root;
    plot.redraw();
  }

  const plot = chart(8 * ROW_HEIGHT, figure, {
    plotly_click: ({ points }) => zoom(boxes[points[0].pointIndex].node),
  });
  const search = element("input", { type: "search", placeholder: "Find", ariaLabel: "Find" });
  search.oninput = plot.redraw;
  const reset = element("button", { hidden: true, onclick: () => zoom(root) }, "Reset zoom");
  const pruned = block.pruned ? " The smallest and deepest boxes are left in their callers." : "";
  const hint = element("span", { className: "note" }, `Click a box to zoom.${pruned}`);
  const controls = element("div", { className: "controls" }, search, hint, reset);
  return element("div", { className: "flame" }, controls, element("div", { className: "tall" }, plot));
}
