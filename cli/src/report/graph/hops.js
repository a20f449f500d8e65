
// The list of hops under the graph, for the node that is chosen.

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
