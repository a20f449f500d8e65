
// The lineage graph: a card for each table, in lanes from source to consumer. A node is a column,
// or a card's head, which stands for the whole table. The address says which node is chosen.

// In the order of their cards. Gold takes as many lanes as it needs, and consumers the last.
const ZONE_LANES = {
  source: 0,
  bronze: 1,
  silver: 2,
  mappings: 2,
  reference: 2,
  quarantine: 2,
  gold: 3,
  external: Infinity,
};
const ORIGINS = {
  source: "It comes from the source system, where lineage begins.",
  mappings: "It comes from a mapping file, where lineage begins.",
  reference: "It is reference data, which another org holds. This org's lineage begins here.",
};

const isHead = (node) => node === node.card.head;
const isDirect = (edge) => edge.kind === "direct";
const farEnd = (edge, way) => (way === "up" ? edge.from : edge.to);
const isTable = (node) => isHead(node) && node.card.zone !== "external";

function makeNode(card, name, fields) {
  const personal = data.personal[name] ?? [];
  return { card, name, personal, constants: [], up: [], down: [], ...fields };
}

function makeCard({ name, description, columns, constants, descriptions }) {
  const zone = name.slice(0, name.indexOf("."));
  const card = { name, zone, short: name.slice(zone.length + 1), open: zone === "gold", up: [], down: [] };
  card.head = makeNode(card, name, { label: card.short, description });
  card.columns = columns.map((label, at) =>
    makeNode(card, `${name}.${label}`, { label, constants: constants[at], description: descriptions[at] }),
  );
  return card;
}

function addEdge(stored) {
  const nodeAt = ([card, column]) => (column === null ? cards[card].head : cards[card].columns[column]);
  const edge = { ...stored, from: nodeAt(stored.from), to: nodeAt(stored.to) };
  edge.to.up.push(edge);
  edge.from.down.push(edge);
}

// One edge for each pair of tables, which is direct if any value flows. The cards hold these.
function joinTables() {
  for (const card of cards) {
    const incoming = [card.head, ...card.columns].flatMap((node) => node.up);
    for (const [input, between] of groupBy(incoming, (edge) => edge.from.card)) {
      if (input === card) continue;
      const kind = between.some(isDirect) ? "direct" : "indirect";
      const edge = { from: input.head, to: card.head, kind, role: "table" };
      card.up.push(edge);
      input.down.push(edge);
    }
  }
}

// The data names what personal columns feed, from bronze on. The same values are also in the
// source's column and in quarantine.
function markCopiesOfPersonalData() {
  for (const node of nodes.filter((node) => node.card.zone === "bronze")) {
    const own = `${node.card.short}.${node.label}`.toLowerCase();
    if (!node.personal.some((name) => name.toLowerCase() === own)) continue;
    const sources = node.up.filter(isDirect).map((edge) => edge.from);
    const readers = node.down.filter(isDirect).map((edge) => edge.to);
    const setAside = readers.filter((reader) => reader.card.zone === "quarantine" && reader.label === node.label);
    for (const copy of [...sources, ...setAside]) {
      if (!copy.personal.length) copy.personal = node.personal;
    }
  }
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const cards = data.graph.tables.map(makeCard);
const nodes = cards.flatMap((card) => [card.head, ...card.columns]);
let chosen = null;

function nodeNamed(name) {
  const exact = nodes.find((node) => node.name === name);
  return exact ?? nodes.find((node) => node.name.toLowerCase() === name.toLowerCase());
}

// Paths

// As in `ticklake lineage`: from a table the path goes by tables, and from a column or a consumer by
// columns. A column that counts rows leads up to a whole table, and goes on by tables from there.
function edgesLeaving(node, way) {
  return isTable(node) ? node.card[way] : node[way];
}

// The nodes and edges on every path from `start`, each with its hop. `way` is "up" or "down".
function walk(start, way, withIndirect) {
  const path = { nodes: new Map([[start, 0]]), edges: new Map() };
  for (const [node, hop] of path.nodes) {
    for (const edge of edgesLeaving(node, way)) {
      if (!withIndirect && !isDirect(edge)) continue;
      path.edges.set(edge, hop + 1);
      if (!path.nodes.has(farEnd(edge, way))) path.nodes.set(farEnd(edge, way), hop + 1);
    }
  }
  path.nodes.delete(start);
  return path;
}

// For each way, the path that is lit, and the part of it along which values flow.
function pathsOfChosen() {
  if (!chosen) return [];
  return ["up", "down"].map((way) => ({
    way,
    lit: walk(chosen, way, byId("indirect").checked),
    flowing: walk(chosen, way, false),
  }));
}
