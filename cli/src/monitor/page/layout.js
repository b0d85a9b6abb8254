// Lays a DAG out from left to right. Nodes take the even columns. An edge takes a slot in every column that it
// crosses, and has its label in the first, so that nothing is drawn over anything else.

const NODE = { width: 164, height: 68 };
const LABEL = { width: 104, height: 48 };
const CROSSING = { height: 4 };
const GAP = { x: 38, y: 14 };

// `links` are pairs of indices into `isOutput`. Gives a box for each node, and the boxes along each link.
function layOut(isOutput, links, nodeWidth, labelWidth) {
  const ranks = rank(isOutput, links);
  const columns = Array.from({ length: 2 * Math.max(0, ...ranks) + 1 }, () => []);
  const place = (column, { height }) => {
    const x = Math.ceil(column / 2) * (nodeWidth + GAP.x) + Math.floor(column / 2) * (labelWidth + GAP.x);
    const box = { x, y: 0, width: column % 2 ? labelWidth : nodeWidth, height, before: [], after: [] };
    columns[column].push(box);
    return box;
  };
  const nodes = ranks.map((own) => place(2 * own, NODE));
  const paths = links.map(([from, to]) => {
    const path = [nodes[from]];
    for (let column = 2 * ranks[from] + 1; column < 2 * ranks[to]; column++) {
      path.push(place(column, path.length === 1 ? LABEL : CROSSING));
    }
    path.push(nodes[to]);
    path.slice(1).forEach((box, index) => {
      box.before.push(path[index]);
      path[index].after.push(box);
    });
    return path;
  });

  for (let sweep = 0; sweep < 4; sweep++) {
    columns.forEach((column) => settle(column, (box) => box.before));
    [...columns].reverse().forEach((column) => settle(column, (box) => box.after));
  }
  columns.forEach((column) => settle(column, (box) => [...box.before, ...box.after]));
  columns.forEach(straighten);

  const boxes = columns.flat();
  const top = Math.min(...boxes.map((box) => box.y - box.height / 2));
  boxes.forEach((box) => (box.y -= top));
  const extent = (edge) => Math.max(1, ...boxes.map(edge));
  return { nodes, paths, width: extent((box) => box.x + box.width), height: extent((box) => box.y + box.height / 2) };
}

// A node comes after all that it reads, and the outputs come last. The bound ends a cycle, which the run will refuse.
function rank(isOutput, links) {
  const ranks = isOutput.map(() => 0);
  for (let pass = 0; pass < ranks.length; pass++) {
    links.forEach(([from, to]) => (ranks[to] = Math.min(Math.max(ranks[to], ranks[from] + 1), ranks.length)));
  }
  const last = Math.max(...ranks);
  return ranks.map((own, index) => (isOutput[index] ? last : own));
}

// Keeps an edge level from one column to the next, wherever there is room.
function straighten(column) {
  for (const box of column.filter(({ height }) => height === CROSSING.height)) {
    const { y } = box.before[0];
    const isClear = (other) => other === box || Math.abs(other.y - y) >= (other.height + box.height + GAP.y) / 2;
    if (column.every(isClear)) box.y = y;
  }
}

// Moves each box level with its neighbours. Boxes that would overlap are stacked, and centred on their wishes.
function settle(column, neighbours) {
  const wishes = new Map(column.map((box) => {
    const others = neighbours(box);
    return [box, others.length ? sum(others, (other) => other.y) / others.length : box.y];
  }));
  column.sort((one, other) => wishes.get(one) - wishes.get(other));
  const stacks = [];
  for (const box of column) {
    const height = box.height + GAP.y;
    let stack = { boxes: [box], height, top: wishes.get(box) - height / 2 };
    while (stacks.length && stacks.at(-1).top + stacks.at(-1).height > stack.top) {
      const above = stacks.pop();
      const boxes = [...above.boxes, ...stack.boxes];
      const top = (above.top * above.boxes.length + (stack.top - above.height) * stack.boxes.length) / boxes.length;
      stack = { boxes, height: above.height + stack.height, top };
    }
    stacks.push(stack);
  }
  for (let { boxes, top } of stacks) {
    for (const box of boxes) {
      box.y = top + (box.height + GAP.y) / 2;
      top += box.height + GAP.y;
    }
  }
}
