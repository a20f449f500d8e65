
// The lineage graph: a card for each table, in lanes from source to consumer. A node is a column,
// or a card's head, which stands for the whole table.

const ZONE_LANES = { source: 0, bronze: 1, mappings: 2, silver: 2, quarantine: 2, gold: 3 };
const ZONE_ORDER = ["source", "bronze", "silver", "mappings", "quarantine", "gold", "external"];

const cards = data.graph.tables.map(({ name, description, columns, constants, descriptions }) => {
  const zone = name.slice(0, name.indexOf("."));
  const card = { name, zone, short: name.slice(zone.length + 1), inputs: new Set() };
  const node = (label, name, constants, description) => ({ card, label, name, constants, description, up: [], down: [] });
  card.open = zone === "gold";
  card.head = node(card.short, name, [], description);
  card.columns = columns.map((column, at) => node(column, `${name}.${column}`, constants[at], descriptions[at]));
  return card;
});
const nodes = cards.flatMap((card) => [card.head, ...card.columns]);
const edges = data.graph.edges.map((stored) => {
  const end = ([card, column]) => (column === null ? cards[card].head : cards[card].columns[column]);
  const edge = { ...stored, from: end(stored.from), to: end(stored.to) };
  edge.to.up.push(edge);
  edge.from.down.push(edge);
  if (edge.from.card !== edge.to.card) edge.to.card.inputs.add(edge.from.card);
  return edge;
});
let chosen = null;

// Gold that reads gold goes one lane further. Tables written under different definitions can read
// each other, so a card has a lane before its inputs are looked at.
function laneOf(card) {
  if (card.lane !== undefined) return card.lane;
  card.lane = ZONE_LANES[card.zone] ?? Infinity;
  if (card.zone === "gold") card.lane = Math.max(3, ...[...card.inputs].map((input) => laneOf(input) + 1));
  return card.lane;
}

// The edges and nodes on every path from `start`, `way` being "up" or "down". A column that counts
// rows leads up to a whole table, and from there the path goes on by tables.
function walk(start, way, indirect) {
  const found = { nodes: new Set([start]), edges: new Set() };
  for (const node of found.nodes) {
    for (const edge of node[way].filter((edge) => indirect || edge.kind === "direct")) {
      found.edges.add(edge);
      found.nodes.add(way === "up" ? edge.from : edge.to);
    }
    if (way === "up" && node === node.card.head && node !== start) {
      for (const input of node.card.inputs) {
        found.edges.add({ from: input.head, to: node, kind: "direct" });
        found.nodes.add(input.head);
      }
    }
  }
  found.nodes.delete(start);
  return found;
}

function button(node, className, act, ...children) {
  node.element = element("button", className, ...children);
  Object.assign(node.element, { type: "button", title: node.name, onclick: act });
  return node.element;
}

function cardElement(card) {
  const rows = data.overview.tables[card.short]?.[card.zone];
  const sameLane = card.zone === "mappings" || card.zone === "quarantine";
  // A source's name starts with its system, which is the part that its neighbours share.
  const [system, ...rest] = card.short.split(".");
  const label = card.zone === "source" ? rest.join(".") : sameLane ? card.name : card.short;
  const note = card.zone === "source" ? system : typeof rows === "number" ? count(rows) : "";
  const toggle = () => {
    if (!card.columns.length) return choose(card.head);
    card.open = !card.open;
    draw();
  };
  const head = button(card.head, "head", toggle, element("b", "", label), element("small", "", note));
  const columns = card.columns.map((node) => button(node, "column", () => choose(node), node.label));
  card.element = element("div", `card ${card.zone}`, head, ...columns);
  return card.element;
}

// A source is put level with the bronze table that it feeds, so that their wires do not cross.
function showLanes() {
  const fed = (card) => cards.find((other) => other.inputs.has(card))?.short ?? card.short;
  const key = (card) => (card.zone === "source" ? fed(card) : card.short);
  const zone = (card) => ZONE_ORDER.indexOf(card.zone);
  const sorted = [...cards].sort((a, b) => zone(a) - zone(b) || key(a).localeCompare(key(b)));
  for (const card of cards.filter((card) => card.zone === "source")) {
    const level = (node) => {
      const next = node.down.find((edge) => edge.kind === "direct")?.to;
      return next ? next.card.columns.indexOf(next) : 0;
    };
    card.columns.sort((a, b) => level(a) - level(b));
  }
  for (const lane of [...new Set(cards.map(laneOf))].sort((a, b) => a - b)) {
    const own = sorted.filter((card) => card.lane === lane);
    const title = { source: "sources", external: "consumers" }[own[0].zone] ?? own[0].zone;
    byId("lanes").append(element("div", "lane", element("h3", "", title), ...own.map(cardElement)));
  }
  for (const node of nodes.filter((node) => node !== node.card.head)) {
    byId("names").append(Object.assign(element("option"), { value: node.name }));
  }
}

function choose(node) {
  chosen = node === chosen ? null : node;
  history.replaceState(null, "", chosen ? `#${encodeURIComponent(chosen.name)}` : "#lineage");
  draw();
}

function draw() {
  const lit = new Map();
  const paths = {};
  for (const way of chosen ? ["up", "down"] : []) {
    paths[way] = walk(chosen, way, byId("indirect").checked);
    const direct = walk(chosen, way, false);
    for (const node of paths[way].nodes) lit.set(node, direct.nodes.has(node) ? `${way} flows` : way);
    for (const edge of paths[way].edges) {
      const flows = edge.kind === "direct" && (direct.nodes.has(edge.from) || edge.from === chosen) &&
        (direct.nodes.has(edge.to) || edge.to === chosen);
      lit.set(edge, flows ? way : `${way} indirect`);
    }
  }
  byId("canvas").classList.toggle("tracing", chosen !== null);
  for (const card of cards) {
    const isLit = (node) => lit.has(node) || node === chosen;
    card.element.classList.toggle("lit", [card.head, ...card.columns].some(isLit));
    card.head.element.setAttribute("aria-expanded", card.open);
    for (const node of card.columns) {
      node.element.className = `column ${lit.get(node) ?? ""}`;
      node.element.hidden = !card.open && !isLit(node);
      node.element.setAttribute("aria-pressed", node === chosen);
    }
  }
  drawWires(lit);
  showDetail(paths);
}

// One wire joins two tables, and one more each pair of lit nodes, drawn last so that it is on top.
function drawWires(lit) {
  const origin = byId("canvas").getBoundingClientRect();
  const wires = new Map();
  const add = (from, to, className) => {
    const key = JSON.stringify([from.name, to.name, className.split(" ")[0] === "table"]);
    if (!wires.has(key) || !className.includes("indirect")) wires.set(key, { from, to, className });
  };
  for (const { from, to, kind } of edges) {
    const shown = kind === "direct" || byId("indirect").checked;
    if (shown && from.card !== to.card) add(from.card.head, to.card.head, `table ${kind}`);
  }
  for (const [item, className] of lit) if (item.from) add(item.from, item.to, className);
  const drawn = document.createDocumentFragment();
  for (const { from, to, className } of wires.values()) {
    const [a, b] = [from, to].map((node) => node.element.getBoundingClientRect());
    const [y1, y2] = [a, b].map((box) => box.top + box.height / 2 - origin.top);
    const loops = from.card.lane === to.card.lane;
    const [x1, x2] = [a.right + 1, loops ? b.right + 1 : b.left - 3].map((x) => x - origin.left);
    const bend = loops ? Math.min(48, 16 + Math.abs(y2 - y1) / 6) : (x2 - x1) / 2;
    const wire = document.createElementNS(byId("wires").namespaceURI, "path");
    wire.setAttribute("d", `M${x1} ${y1}C${x1 + bend} ${y1} ${loops ? x2 + bend : x2 - bend} ${y2} ${x2} ${y2}`);
    wire.setAttribute("class", className);
    drawn.append(wire);
  }
  byId("wires").replaceChildren(drawn);
}

function showDetail(paths) {
  if (!chosen) return byId("detail").replaceChildren();
  const inputs = new Map();
  for (const edge of chosen.up.filter((edge) => paths.up.edges.has(edge))) {
    const key = JSON.stringify([edge.kind, edge.role, edge.step, edge.expression]);
    if (!inputs.has(key)) inputs.set(key, { edge, from: [] });
    inputs.get(key).from.push(edge.from.name);
  }
  const rows = [...inputs.values()].map(({ edge, from }) => [
    pill(edge.role.replace("_", " "), edge.kind === "direct" ? "good" : ""),
    code(edge.expression),
    code(from.join("\n")),
    edge.step,
  ]);
  rows.unshift(...chosen.constants.map((text) => [pill("constant", "good"), code(text), "", ""]));
  const reach = `${paths.up.nodes.size} upstream, ${paths.down.nodes.size} downstream`;
  byId("detail").replaceChildren(
    element("h3", "", chosen.name, element("span", "soft", reach)),
    ...(chosen.description ? [element("p", "", chosen.description)] : []),
    rows.length ? table(["Role", "Expression", "Reads", "Step"], rows) : none("Nothing in the lake leads here."),
  );
}

function showGraph() {
  if (!cards.length) return byId("viewport").replaceChildren(none("Lineage is captured as tables are written: run a tick first."));
  showLanes();
  byId("indirect").onchange = draw;
  byId("clear").onclick = () => choose(null);
  byId("find").oninput = ({ target }) => {
    const found = nodes.find((node) => node.name.toLowerCase() === target.value.trim().toLowerCase());
    if (found && found !== chosen) choose(found);
  };
  addEventListener("keydown", ({ key }) => key === "Escape" && choose(null));
  addEventListener("resize", draw);
  chosen = nodes.find((node) => `#${encodeURIComponent(node.name)}` === location.hash) ?? null;
  draw();
}

showGraph();
