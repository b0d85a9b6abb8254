// Draws the DAG when its shape changes, and otherwise only updates its figures.

const ARROW = 7;
let drawn = { shape: null };

function showDag(status) {
  const parts = [...status.vertices, ...status.outputs];
  const find = (name, isOutput) => parts.findIndex((part) => part.name === name && (part.kind === "output") === isOutput);
  const edges = status.edges
    .map((edge) => ({ ...edge, from: find(edge.from, false), to: find(edge.to, edge.to_kind === "output") }))
    .filter(({ from, to }) => from >= 0 && to >= 0);
  const shape = JSON.stringify([
    parts.map(({ name, kind, type }) => [name, kind, type]),
    edges.map(({ from, port, to }) => [from, port, to]),
  ]);
  if (shape !== drawn.shape) drawn = { shape, ...drawDag(parts, edges) };

  const failed = status.failure ?? {};
  parts.forEach((part, index) => {
    const node = drawn.parts[index];
    node.classList.toggle("bad", failed.part === part.kind && failed.name === part.name);
    node.querySelector("title").textContent = [part.name, part.mode, part.location].filter(Boolean).join("\n");
    const rows = part.rows < 1e7 ? exact(part.rows) : rough(part.rows);
    node.querySelector(".count").textContent = `${rows} ${part.kind === "output" ? "committed" : "passed on"}`;
  });
  edges.forEach((edge, index) => {
    const node = drawn.edges[index];
    node.classList.toggle("empty", edge.rows === 0);
    node.classList.toggle("moving", edge.rows_per_second > 0 && status.state !== "ended");
    node.querySelector(".rows").textContent = counted(edge.rows, "row");
    node.querySelector(".rate").textContent = `${rough(edge.rows_per_second)}/s`;
  });
}

function drawDag(parts, edges) {
  const picture = document.getElementById("dag");
  const { slots, routes, width, height } = parts.length ? layOut(parts, edges) : { width: 0, height: 0 };
  const nodes = {
    parts: parts.map((part, index) => drawPart(part, slots[index])),
    edges: edges.map((edge, index) => drawEdge(edge, routes[index], parts)),
  };
  picture.setAttribute("viewBox", `-2 -2 ${width + 4} ${height + 4}`);
  // A wide job shrinks only while it can still be read, and then scrolls.
  Object.assign(picture.style, { maxWidth: `${width * 1.1}px`, minWidth: `${width * 0.7}px` });
  picture.replaceChildren(...nodes.edges, ...nodes.parts);
  return nodes;
}

function drawPart({ name, kind, type }, slot) {
  const corner = `translate(${columnLeft(slot.column)} ${slot.y - PART.height / 2})`;
  return svg("g", { class: `part ${kind}`, transform: corner },
    svg("title", {}),
    svg("rect", { ...PART, rx: 8 }),
    svg("text", { class: "type", x: 12, y: 19 }, kind === "transform" ? type : `${type} ${kind}`),
    svg("text", { class: "name", x: 12, y: 37 }, shortened(name, 15)),
    svg("text", { class: "count", x: 12, y: 55 }),
  );
}

function drawEdge({ from, port, to }, route, parts) {
  const [first, label = first] = route;
  const last = route.at(-1);
  // Edges meet a part side by side, in the order of where they go.
  const meeting = (part, side, neighbour) => {
    const place = [...part[side]].sort((one, other) => one.y - other.y).indexOf(neighbour);
    return part.y + (place - (part[side].length - 1) / 2) * Math.min(12, (PART.height - 16) / part[side].length);
  };
  let [x, y] = [columnRight(first.column), meeting(first, "after", label)];
  let path = `M${x} ${y}`;
  route.slice(1).forEach((slot, index) => {
    const left = columnLeft(slot.column) - (slot === last ? ARROW : 0);
    const level = slot === last ? meeting(last, "before", route[index]) : slot.y;
    path += `C${(x + left) / 2} ${y} ${(x + left) / 2} ${level} ${left} ${level}`;
    [x, y] = [slot === last ? left : columnRight(slot.column), level];
    path += `H${x}`;
  });

  const middle = columnLeft(label.column) + LABEL.width / 2;
  const portName = port === null ? [] : [svg("tspan", { class: "port" }, `${shortened(port, 10)} `)];
  return svg("g", { class: port === "rejected" || port === "late" ? "edge warn" : "edge" },
    svg("title", {}, `${parts[from].name}${port === null ? "" : `.${port}`} → ${parts[to].name}`),
    svg("path", { class: "wire", d: path }),
    svg("path", { class: "head", d: `M${x} ${y - 4}l${ARROW} 4l${-ARROW} 4z` }),
    svg("text", { class: "rows", x: middle, y: label.y - 7 }),
    svg("text", { x: middle, y: label.y + 16 }, ...portName, svg("tspan", { class: "rate" })),
  );
}
