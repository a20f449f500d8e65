
// The lineage graph: a card for each table, in lanes from source to consumer. A node is a column,
// or a card's head, which stands for the whole table. The address says which node is chosen.

// The model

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

// Cards and lanes

// Gold that reads gold goes one lane further. Tables written under different definitions can read
// each other, so a card has a lane before its inputs are looked at.
function laneOf(card) {
  if (card.lane !== undefined) return card.lane;
  card.lane = ZONE_LANES[card.zone] ?? ZONE_LANES.mappings;
  if (card.zone === "gold") {
    const afterInputs = card.up.map((edge) => laneOf(edge.from.card) + 1);
    card.lane = Math.max(ZONE_LANES.gold, ...afterInputs);
  }
  return card.lane;
}

// A name that is too long for its line breaks after a dot or an underscore, if it can.
function breakable(name) {
  const parts = name.split(/(?<=[._])/);
  return element("span", "", ...parts.flatMap((part) => [part, element("wbr")]));
}

function personalMark(sources) {
  if (!sources.length) return null;
  const mark = element("span", "personal", "personal");
  mark.title = `From ${[...new Set(sources)].join(", ")}`;
  return mark;
}

function nodeButton(node, className, onclick, ...children) {
  node.element = element("button", className, ...children);
  Object.assign(node.element, { type: "button", title: node.name, onclick });
  return node.element;
}

function cardHeading(card) {
  if (card.zone === "source") {
    // A source's name starts with its system, which is the part that its neighbours share.
    const [system, ...rest] = card.short.split(".");
    return { label: rest.join("."), note: system };
  }
  const sharesSilversLane = card.lane === ZONE_LANES.silver && card.zone !== "silver";
  const rows = data.overview.tables[card.short]?.[card.zone];
  return {
    label: sharesSilversLane ? card.name : card.short,
    note: typeof rows === "number" ? count(rows) : null,
  };
}

function cardElement(card) {
  const { label, note } = cardHeading(card);
  const mark = personalMark([card.head, ...card.columns].flatMap((node) => node.personal));
  const onHeadClick = () => {
    if (!card.columns.length) return toggleChosen(card.head);
    card.open = !card.open;
    draw();
  };
  const heading = [element("b", "", breakable(label)), mark, note && element("small", "", note)];
  const head = nodeButton(card.head, "head", onHeadClick, ...heading);
  const columns = card.columns.map((node) =>
    nodeButton(node, "column", () => toggleChosen(node), breakable(node.label), personalMark(node.personal)),
  );
  card.element = element("div", `card ${card.zone}`, head, ...columns);
  return card.element;
}

// A source and its columns are in the order of what they feed, so that their wires do not cross.
function cardsInOrder() {
  const placeInBronze = (node) => {
    const fed = node.down.find(isDirect)?.to;
    return fed ? fed.card.columns.indexOf(fed) : 0;
  };
  for (const card of cards.filter((card) => card.zone === "source")) {
    card.columns.sort((a, b) => placeInBronze(a) - placeInBronze(b));
  }
  const fedTable = (card) => card.down[0]?.to.card ?? card;
  const sortName = (card) => (card.zone === "source" ? fedTable(card) : card).short;
  const zoneRank = (card) => Object.keys(ZONE_LANES).indexOf(card.zone);
  return [...cards].sort((a, b) => zoneRank(a) - zoneRank(b) || sortName(a).localeCompare(sortName(b)));
}

function showLanes() {
  const lanes = [...groupBy(cardsInOrder(), laneOf)].sort(([a], [b]) => a - b);
  for (const [position, [, own]] of lanes.entries()) {
    for (const card of own) card.lanePosition = position;
    const title = { source: "sources", external: "consumers" }[own[0].zone] ?? own[0].zone;
    byId("lanes").append(element("div", "lane", element("h3", "", title), ...own.map(cardElement)));
  }
}

function lightCards(paths) {
  const classes = new Map();
  for (const { way, lit, flowing } of paths) {
    for (const node of lit.nodes.keys()) classes.set(node, flowing.nodes.has(node) ? `${way} flows` : way);
  }
  const isLit = (node) => classes.has(node) || node === chosen;
  byId("canvas").classList.toggle("tracing", chosen !== null);
  for (const card of cards) {
    card.element.classList.toggle("lit", [card.head, ...card.columns].some(isLit));
    if (card.columns.length) card.head.element.setAttribute("aria-expanded", card.open);
    for (const node of card.columns) {
      node.element.className = `column ${classes.get(node) ?? ""}`;
      node.element.hidden = !card.open && !isLit(node);
    }
  }
  for (const node of nodes) node.element.setAttribute("aria-current", node === chosen);
}

// Wires

// The wires that pass under a lane take turns at this many heights, this far apart.
const TRACKS = 10;
const TRACK_GAP = 6;
const CLEARANCE = 16;

// One wire joins two tables, and one more each pair of lit nodes, drawn last so that it is on top.
function wiresToDraw(paths) {
  const tableEdges = cards.flatMap((card) => card.up);
  const shown = tableEdges.filter((edge) => isDirect(edge) || byId("indirect").checked);
  const wires = shown.map(({ from, to, kind }) => ({ from, to, className: `table ${kind}` }));
  for (const { way, lit, flowing } of paths) {
    const byEnds = groupBy(lit.edges.keys(), (edge) => JSON.stringify([edge.from.name, edge.to.name]));
    for (const between of byEnds.values()) {
      const flows = between.some((edge) => flowing.edges.has(edge));
      const { from, to } = between[0];
      wires.push({ from, to, className: flows ? way : `${way} indirect` });
    }
  }
  return wires;
}

function boxOnCanvas(part) {
  const origin = byId("canvas").getBoundingClientRect();
  const { left, right, top, bottom } = part.getBoundingClientRect();
  return {
    left: left - origin.left,
    right: right - origin.left,
    bottom: bottom - origin.top,
    middle: (top + bottom) / 2 - origin.top,
  };
}

// An SVG curve that leaves `start` and reaches `end` level.
function curve(start, end) {
  const half = (start.x + end.x) / 2;
  return `C${half} ${start.y} ${half} ${end.y} ${end.x} ${end.y}`;
}

// A wire within one lane bulges out on its right.
function loop(start, end) {
  const bulge = start.x + Math.min(36, 16 + Math.abs(end.y - start.y) / 6);
  return `C${bulge} ${start.y} ${bulge} ${end.y} ${end.x} ${end.y}`;
}

// A wire's SVG path, and how low it goes. It passes under the last card of each lane on its way,
// since a wire that went behind a card would seem to end in it and to start from it.
function route({ from, to }, lanes, trackOf) {
  const [fromBox, toBox] = [boxOnCanvas(from.element), boxOnCanvas(to.element)];
  const [first, last] = [from.card.lanePosition, to.card.lanePosition];
  const start = { x: fromBox.right + 1, y: fromBox.middle };
  const end = { x: first < last ? toBox.left - 3 : toBox.right + 1, y: toBox.middle };
  const move = `M${start.x} ${start.y}`;
  if (first === last) return { shape: move + loop(start, end), lowest: 0 };
  if (first + 1 === last) return { shape: move + curve(start, end), lowest: 0 };

  const passed = first < last ? lanes.slice(first + 1, last) : lanes.slice(last + 1, first + 1);
  const underCards = Math.max(...passed.map((lane) => lane.bottom)) + CLEARANCE;
  const y = Math.max(start.y, underCards + trackOf(from) * TRACK_GAP);
  const left = { x: passed[0].left, y };
  const right = { x: passed.at(-1).right, y };
  const shape = first < last
    ? `${curve(start, left)}H${right.x}${curve(right, end)}`
    : `${loop(start, right)}H${left.x}${curve(left, end)}`;
  return { shape: move + shape, lowest: y };
}

function drawWires(paths) {
  const lanes = [...byId("lanes").children].map(boxOnCanvas);
  const tracks = new Map();
  const trackOf = (node) => {
    if (!tracks.has(node)) tracks.set(node, tracks.size % TRACKS);
    return tracks.get(node);
  };
  const drawn = document.createDocumentFragment();
  let height = 0;
  for (const wire of wiresToDraw(paths)) {
    const { shape, lowest } = route(wire, lanes, trackOf);
    const path = document.createElementNS(byId("wires").namespaceURI, "path");
    path.setAttribute("d", shape);
    path.setAttribute("class", wire.className);
    drawn.append(path);
    height = Math.max(height, lowest + CLEARANCE);
  }
  byId("wires").replaceChildren(drawn);
  byId("canvas").style.setProperty("--height-of-wires", `${height}px`);
}

// The list of hops

const addressOf = (node) => `#${encodeURIComponent(node.name)}`;

function nodeLink(node) {
  return element("span", "", link(addressOf(node), "name", breakable(node.name)), personalMark(node.personal));
}

// A row for each expression of each node, nearest first. `hops` has pairs of an edge and its hop.
function hopRows(hops) {
  const keyOf = ([edge, hop]) => JSON.stringify([hop, edge.to.name, edge.role, edge.step, edge.expression]);
  return [...groupBy(hops, keyOf).values()].map((group) => {
    const [edge, hop] = group[0];
    const inputs = new Set(group.map(([each]) => each.from));
    const role = pill(edge.role.replace("_", " "), isDirect(edge) ? "good" : "");
    const expression = edge.expression && code(edge.expression);
    return [hop, nodeLink(edge.to), lines([...inputs].map(nodeLink)), role, expression, edge.step];
  });
}

function constantRows(flowing) {
  const rows = [];
  for (const [node, hop] of [[chosen, 0], ...flowing.nodes]) {
    for (const text of node.constants) {
      rows.push([hop + 1, nodeLink(node), "", pill("constant", "good"), code(text), ""]);
    }
  }
  return rows;
}

function hopTable(id, title, rows, open) {
  if (!rows.length) return null;
  rows.sort(([a], [b]) => a - b);
  const summary = element("summary", "", title);
  const whole = table(["#Hop", "Into", "From", "Role", "Expression", "Step"], rows);
  return Object.assign(element("details", "", summary, whole), { id, open });
}

function whyNoValueFlowsIn() {
  if (chosen.card.zone in ORIGINS) return ORIGINS[chosen.card.zone];
  if (!edgesLeaving(chosen, "up").length) return "No input is recorded for it.";
  const hint = byId("indirect").checked ? "" : ' Tick "filters, joins, groups, orders" to see them.';
  return `No value flows into it: its inputs only decide its rows.${hint}`;
}

function showHops([up, down]) {
  const values = [...hopRows(up.flowing.edges), ...constantRows(up.flowing)];
  const deciding = hopRows([...up.lit.edges].filter(([edge]) => !up.flowing.edges.has(edge)));
  const personal = `Personal data that feeds it: ${chosen.personal.join(", ")}`;
  const parts = [
    chosen.description && element("p", "", chosen.description),
    chosen.personal.length && element("p", "", personal),
    hopTable("values", "Where its values come from", values, true) ?? none(whyNoValueFlowsIn()),
    hopTable("deciding", "What filters, joins, groups or orders its rows", deciding, !values.length),
    hopTable("fed", "What it feeds", hopRows(down.lit.edges), !values.length),
  ];
  byId("hops").replaceChildren(...parts.filter(Boolean));
}

function showDetail(paths) {
  byId("detail").hidden = !chosen;
  if (!chosen) {
    byId("reach").replaceChildren();
    byId("hops").replaceChildren();
    return;
  }
  const [up, down] = paths.map(({ lit }) => count(lit.nodes.size));
  const upstream = chosen.card.zone in ORIGINS ? "an origin" : `${up} upstream`;
  const reach = `${upstream}, ${down} downstream`;
  byId("reach").replaceChildren(chosen.name, " ", soft(isTable(chosen) ? `table: ${reach}` : reach));
  showHops(paths);
}

function draw() {
  const paths = pathsOfChosen();
  lightCards(paths);
  drawWires(paths);
  showDetail(paths);
}

// Choosing, and the address

// Each choice is an entry in the browser's history, so that Back leads to the one before.
function choose(node) {
  if (node === chosen) return;
  history.pushState(null, "", node ? addressOf(node) : "#lineage");
  light(node);
}

function light(node) {
  chosen = node;
  if (node && isHead(node)) node.card.open = true;
  draw();
}

// The cards above may grow or shrink, so the page moves to keep the node under the pointer.
function toggleChosen(node) {
  const before = node.element.getBoundingClientRect().top;
  clearSearch();
  choose(node === chosen ? null : node);
  if (!node.element.hidden) scrollBy(0, node.element.getBoundingClientRect().top - before);
}

function scrollToChosen() {
  chosen.element.scrollIntoView({ block: "center", inline: "center" });
}

function nameInAddress() {
  const written = location.hash.slice(1);
  try {
    return decodeURIComponent(written);
  } catch {
    return written; // Someone typed a % that starts no escape.
  }
}

function followAddress() {
  const name = nameInAddress();
  clearSearch();
  light(nodeNamed(name) ?? null);
  if (chosen) return scrollToChosen();
  if (!name) return;
  if (byId(name)) return byId(name).scrollIntoView();
  byId("matches").append(`No match for "${name}", which the address names.`);
  byId("lineage").scrollIntoView();
}

// Finding

const MATCHES_LISTED = 12;

function clearSearch() {
  byId("find").value = "";
  byId("matches").replaceChildren();
}

// Those whose whole name, or whole last part, is the text come first; then tables before columns.
function matching(text) {
  const wanted = text.toLowerCase();
  const rank = (node) => {
    const name = node.name.toLowerCase();
    if (name === wanted) return 0;
    return (name.endsWith(`.${wanted}`) ? 1 : 3) + (isHead(node) ? 0 : 1);
  };
  const found = nodes.filter((node) => node.name.toLowerCase().includes(wanted));
  // People mostly look for gold or silver, so the zones nearest the consumer come first.
  const zoneRank = (node) => ["bronze", "silver", "gold"].indexOf(node.card.zone);
  return found.sort((a, b) => rank(a) - rank(b) || zoneRank(b) - zoneRank(a));
}

// The one node that the text names, in whole or without its zone, if there is just one.
function onlyOneNamed(text, found) {
  const named = found.filter((node) => node.name.toLowerCase().endsWith(`.${text.toLowerCase()}`));
  return nodeNamed(text) ?? (named.length === 1 ? named[0] : null);
}

function showMatches() {
  const text = byId("find").value.trim();
  if (!text) return byId("matches").replaceChildren();
  const found = matching(text);
  if (!found.length) {
    byId("matches").replaceChildren(`No match for "${text}".`);
    return choose(null);
  }
  const listed = found.slice(0, MATCHES_LISTED).map(nodeLink);
  if (found.length > listed.length) listed.push(soft(`and ${count(found.length - listed.length)} more`));
  byId("matches").replaceChildren(...listed);
  choose(onlyOneNamed(text, found) ?? chosen);
}

function goToBestMatch() {
  const text = byId("find").value.trim();
  const [best] = text ? matching(text) : [];
  if (!best) return;
  choose(best);
  scrollToChosen();
}

function clearAll() {
  clearSearch();
  choose(null);
}

function listen() {
  byId("indirect").onchange = draw;
  byId("clear").onclick = clearAll;
  byId("find").oninput = showMatches;
  byId("find").onkeydown = ({ key }) => {
    if (key === "Enter") goToBestMatch();
  };
  byId("to-hops").onclick = () => byId("hops").scrollIntoView();
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape") clearAll();
  });
  // A link to the node that is already chosen changes no address.
  byId("lineage").addEventListener("click", ({ target }) => {
    if (chosen && target.closest("a")?.hash === location.hash) scrollToChosen();
  });
  addEventListener("resize", () => drawWires(pathsOfChosen()));
  addEventListener("hashchange", followAddress);
  // Or else the browser would scroll back to where the page was, and not to the path.
  history.scrollRestoration = "manual";
}

function showEmptyGraph() {
  const hasHadTicks = data.ticks.length > 0 || data.health.backlog > 0;
  const reason = hasHadTicks ? ", and no tick has been loaded yet." : ": run a tick first.";
  for (const control of [byId("find"), byId("clear"), byId("legends")]) control.hidden = true;
  byId("viewport").replaceChildren(none(`Lineage is captured as tables are written${reason}`));
}

function showGraph() {
  if (!cards.length) return showEmptyGraph();
  data.graph.edges.forEach(addEdge);
  joinTables();
  markCopiesOfPersonalData();
  byId("personal").hidden = !nodes.some((node) => node.personal.length);
  showLanes();
  listen();
  followAddress();
}

showGraph();
