// Draws the DAG, with rows and rates on its edges.

// A wide graph shrinks to this share of its size, and then becomes a list.
const SMALLEST_SCALE = 0.72;
const ARROW = 7;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

const ruler = document.createElement("canvas").getContext("2d");

function widest(texts, font, padding) {
  ruler.font = `${font} system-ui, sans-serif`;
  return Math.ceil(Math.max(0, ...texts.map((text) => ruler.measureText(text).width))) + padding;
}

function drawGraph(frame, status) {
  const parts = [...status.vertices, ...status.outputs.map((output) => ({ ...output, role: "output" }))];
  const find = (name, isOutput) => parts.findIndex((part) => part.name === name && (part.role === "output") === isOutput);
  const ends = (edge) => [find(edge.from, false), find(edge.to, edge.to_role === "output")];
  const edges = status.edges.filter((edge) => !ends(edge).includes(-1));
  const isOutput = parts.map((part) => part.role === "output");
  const nodeWidth = Math.max(NODE.width, widest(parts.map((part) => part.name), "600 15px", 28));
  const labelWidth = Math.max(LABEL.width, widest(edges.map((edge) => edge.port ?? ""), "12px", 16));
  const { nodes, paths, width, height } = layOut(isOutput, edges.map(ends), nodeWidth, labelWidth);

  if (width * SMALLEST_SCALE > frame.clientWidth) {
    const order = [...parts.keys()].sort((one, other) => nodes[one].x - nodes[other].x);
    const card = (index) => nodeCard(parts[index], ...edges.filter((edge) => ends(edge)[1] === index).map(inputLine));
    return patch(frame, [element("div", "cards", ...order.map(card))]);
  }
  const svg = shape(
    "svg",
    { viewBox: `-2 -4 ${width + 4} ${height + 8}` },
    ...edges.map((edge, index) => drawEdge(edge, paths[index])),
    ...edges.map((edge, index) => framed(paths[index][1], edgeLabel(edge))),
    ...parts.map((part, index) => framed(nodes[index], nodeCard(part))),
  );
  svg.style.maxWidth = `${width + 4}px`;
  patch(frame, [svg]);
}

const outlet = (edge) => `${edge.from}${edge.port === null ? "" : `.${edge.port}`}`;

function inputLine(edge) {
  const from = element("span", edge.port === "rejected" ? "warn" : "quiet", `from ${outlet(edge)}`);
  const line = element("div", "input", from, element("span", "rows", number(edge.rows)), element("span", "rate quiet", rate(edge.rows_per_second)));
  line.title = `${outlet(edge)} to ${edge.to}`;
  return line;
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
  label.title = `${outlet(edge)} to ${edge.to}`;
  return label;
}

function nodeCard(part, ...inputs) {
  const detail = part.backlog
    ? element("div", "warn", `${backlog(part)} waiting`)
    : element("div", "quiet", `${number(part.rows)} ${part.role === "output" ? "committed" : "passed on"}`);
  const role = element("div", "role", `${part.type} ${part.lookup ? "lookup" : part.role}`);
  const card = element("div", `node ${part.role}`, role, element("div", "name", part.name), detail, ...inputs);
  card.title = part.name;
  return card;
}
