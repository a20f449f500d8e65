
// The graph's cards, and the lanes that they stand in.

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
