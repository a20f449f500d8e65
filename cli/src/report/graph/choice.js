
// Choosing a node of the graph: by a click, by the address, or by finding its name.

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
