// Draws the DAG, with rows and rates on its edges.

// A wide graph shrinks to this share of its size, and then scrolls.
const SMALLEST_SCALE = 0.72;
const ARROW = 7;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

function drawGraph(svg, status) {
  const parts = [...status.vertices, ...status.outputs.map((output) => ({ ...output, role: "output" }))];
  const find = (name, isOutput) => parts.findIndex((part) => part.name === name && (part.role === "output") === isOutput);
  const ends = (edge) => [find(edge.from, false), find(edge.to, edge.to_role === "output")];
  const edges = status.edges.filter((edge) => !ends(edge).includes(-1));
  const { nodes, paths, width, height } = layOut(parts.map((part) => part.role === "output"), edges.map(ends));

  svg.setAttribute("viewBox", `-2 -4 ${width + 4} ${height + 8}`);
  svg.style.width = `clamp(${width * SMALLEST_SCALE}px, 100%, ${width + 4}px)`;
  svg.replaceChildren(
    ...edges.map((edge, index) => drawEdge(edge, paths[index])),
    ...edges.map((edge, index) => framed(paths[index][1], edgeLabel(edge))),
    ...parts.map((part, index) => framed(nodes[index], nodeCard(part))),
  );
}

function framed({ x, y, width, height }, content) {
  return shape("foreignObject", { x, y: y - height / 2, width, height }, content);
}

function drawEdge(edge, path) {
  const [first, last] = [path[0], path.at(-1)];
  const arrival = attachment(last, last.before, path.at(-2));
  let [x, y] = [first.x + first.width, attachment(first, first.after, path[1])];
  let line = `M${x} ${y}`;
  for (const box of path.slice(1)) {
    const [toX, toY] = box === last ? [box.x - ARROW, arrival] : [box.x, box.y];
    line += `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
    [x, y] = [box.x + box.width, box.y];
    if (box !== last) line += `H${x}`;
  }
  const classes = ["edge", edge.rows_per_second > 0 ? "flowing" : "", edge.port === "rejected" ? "rejects" : ""];
  const head = `M${last.x} ${arrival}l${-ARROW} -4v8z`;
  return shape("g", { class: classes.join(" ") }, shape("path", { class: "line", d: line }), shape("path", { class: "head", d: head }));
}

// Spreads a node's edges down its side, in the order of their other ends.
function attachment(node, neighbours, neighbour) {
  const above = neighbours.filter((other) => other.y < neighbour.y).length;
  return node.y + (above - (neighbours.length - 1) / 2) * Math.min(12, (node.height - 16) / neighbours.length);
}

function edgeLabel(edge) {
  const label = element("div", "label");
  if (edge.port !== null) label.append(element("div", edge.port === "rejected" ? "warn" : "quiet", edge.port));
  label.append(element("div", "rows", number(edge.rows)), element("div", "rate quiet", rate(edge.rows_per_second)));
  label.title = `${edge.from}${edge.port === null ? "" : `.${edge.port}`} to ${edge.to}`;
  return label;
}

function nodeCard(part) {
  const detail = part.backlog
    ? element("div", "warn", `${backlog(part)} waiting`)
    : element("div", "quiet", `${number(part.rows)} ${part.role === "output" ? "committed" : "passed on"}`);
  const role = element("div", "role", `${part.type} ${part.role}`);
  const card = element("div", `node ${part.role}`, role, element("div", "name", part.name), detail);
  card.title = part.name;
  return card;
}
