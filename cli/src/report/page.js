// The org's page, all but its graph: health, totals and a table for each section.

const LAYERS = ["bronze", "silver", "gold"];
const overviews = Object.values(data.overview.tables);
const hasReached = (layer) => overviews.some((overview) => overview[layer] !== null);

function showHealth() {
  const { healthy, troubles } = data.health;
  // A table's failure is always told in full, but only once.
  const isTold = (reason) => troubles.some(({ cause }) => cause.includes(reason));
  const untold = data.overview.failures.filter((reason) => !isTold(reason));
  const all = [...troubles, ...untold.map((cause) => ({ cause }))];
  const verdict = healthy ? pill("healthy", "good") : pill("in trouble", "bad");
  byId("health").classList.toggle("bad", !healthy);
  byId("health").append(element("p", "", verdict, backlogText(data.health) || soft("No backlog")));
  if (all.length) byId("health").append(troubleList(all));
}

function showTotals() {
  const done = data.ticks.filter((tick) => tick.status === "done");
  showTotal(`${count(done.length)} of ${count(data.ticks.length)}`, "recent ticks done");
  for (const layer of [...LAYERS, "quarantine"]) {
    showTotal(count(sum(overviews.map((overview) => overview[layer]))), `rows in ${layer}`);
  }
  const unmatched = overviews.flatMap((overview) => overview.unmatched);
  showTotal(count(sum(unmatched.map((found) => found.distinct))), "unmatched mapping values");
}

// Tables

function arrivalCell(freshness) {
  if (!freshness) return "";
  const when = freshness.loaded_at ? ago(freshness.loaded_at) : soft("never");
  return freshness.stale ? element("span", "", when, " ", pill("stale", "bad")) : when;
}

// What is amiss with a table, and that no rule's result shows.
function tableNotes(overview) {
  const notes = [];
  const noteKeys = (keys, what) => {
    if (keys) notes.push(`${counted(keys, "key")} ${what}`);
  };
  const noteColumns = (what, names) => {
    if (names.length) notes.push(`${what}: ${names.join(", ")}`);
  };
  noteKeys(overview.stale_keys, "in an older version, the newest being in quarantine");
  noteKeys(overview.lost_keys, "lost to quarantine");
  noteKeys(overview.duplicate_keys, "with differing rows in the newest snapshot");
  noteColumns("new columns", overview.new_columns);
  noteColumns("missing columns", overview.missing_columns);
  if (overview.mostly_quarantined) {
    notes.push(`most rows of ${overview.mostly_quarantined.tick} are in quarantine`);
  }
  return notes.length ? lines(notes) : "";
}

function showTables() {
  if (!overviews.length) return byId("tables").append(none("No table has been written yet."));
  const rows = Object.entries(data.overview.tables).map(([name, overview]) => {
    const sizes = [overview.bronze, overview.silver, overview.quarantine, overview.gold];
    const cells = sizes.map((size) => (size === null ? "" : count(size)));
    return [name, arrivalCell(overview.freshness), ...cells, tableNotes(overview)];
  });
  const headers = ["Table", "Last load", "#Bronze", "#Silver", "#Quarantine", "#Gold", "Notes"];
  byId("tables").append(table(headers, rows));
}

// Ticks

// The milliseconds from a tick's arrival to each layer that it has reached. Workers' clocks may
// differ a little, so no layer is shown as reached before the one that feeds it.
function timesSinceArrival(tick) {
  let latest = 0;
  return tick.reached.map((time) => {
    latest = Math.max(latest, Date.parse(time) - Date.parse(tick.queued_at));
    return latest;
  });
}

function timeBar(times, longest) {
  const pieces = times.map((time, at) => {
    const piece = element("i", LAYERS[at]);
    const step = time - (times[at - 1] ?? 0);
    piece.style.width = `${(100 * step) / longest}%`;
    piece.title = `${duration(step)} for ${LAYERS[at]}`;
    return piece;
  });
  return pieces.length ? element("div", "bar", ...pieces) : "";
}

function statusCell(tick) {
  const tone = { done: "good", rejected: "bad", failed: "bad" }[tick.status] ?? "warn";
  const label = tick.stage ? `${tick.status} at ${tick.stage}` : tick.status;
  const status = tick.undone ? pill("undone") : pill(label, tone);
  return element("div", "", status, tick.reason && element("div", "reason", tick.reason));
}

// The rows and the rescued rows. Those of a tick that bronze has not loaded are unknown, not 0.
function rowCountCells(tick) {
  const tables = Object.entries(tick.tables);
  if (!tables.length) return tick.reached.length ? ["0", "0"] : ["", ""];
  const total = (part) => count(sum(tables.map(([, counts]) => counts[part])));
  const each = tables.map(([name, { rows }]) => soft(`${name} ${count(rows)}`));
  return [element("details", "", element("summary", "", total("rows")), lines(each)), total("rescued")];
}

function tickRow(tick, longest) {
  const times = timesSinceArrival(tick);
  return [
    tickId(tick.tick_id),
    tick.mode,
    statusCell(tick),
    element("time", "", moment(tick.queued_at)),
    ...rowCountCells(tick),
    ...LAYERS.map((_, at) => (at < times.length ? duration(times[at]) : "")),
    timeBar(times, longest),
  ];
}

function showTicks() {
  if (!data.ticks.length) {
    const hasHadTicks = hasReached("bronze") || data.health.backlog > 0;
    const text = hasHadTicks ? "Ticks have arrived, but this report lists none." : "No tick has arrived.";
    return byId("ticks").append(none(text));
  }
  const longest = data.ticks.flatMap(timesSinceArrival).reduce((a, b) => Math.max(a, b), 1);
  const rows = data.ticks.map((tick) => tickRow(tick, longest)).reverse();
  const headers = ["Tick", "Mode", "Status", "Arrived (UTC)", "#Rows", "#Rescued"];
  const timings = ["#To bronze", "#To silver", "#To gold", ""];
  byId("ticks").append(table([...headers, ...timings], rows));
}

// Quality

function resultCell({ failed, on_fail, isGold }) {
  if (failed === null) return pill(isGold ? "not run" : "see rejected ticks");
  if (failed === 0) return pill("passes", "good");
  if (on_fail === "Warn") return pill("warned", "warn");
  return pill(isGold ? "held back" : "quarantined", "bad");
}

function showQuality() {
  const inGold = data.gold_quality.map((rule) => ({ ...rule, table: `gold.${rule.table}`, isGold: true }));
  const rules = [...data.quality, ...inGold];
  if (!rules.length) {
    const text = hasReached("silver")
      ? "The tables that are in silver were built without rules, and no row is in quarantine."
      : "No table has reached silver yet, so no rule has a result.";
    return byId("quality").append(none(text));
  }
  rules.sort((a, b) => (b.failed ?? 0) - (a.failed ?? 0));
  const rows = rules.map((rule) => [
    rule.table,
    code(rule.rule),
    rule.check === null ? soft("built in") : code(rule.check),
    rule.on_fail.toLowerCase(),
    resultCell(rule),
    rule.failed === null ? "" : count(rule.failed),
  ]);
  byId("quality").append(table(["Table", "Rule", "Check", "On failure", "Result", "#Rows"], rows));
}

// Unmatched values

// A row for each of the most frequent values, and one for all the others.
function unmatchedRows(name, found) {
  const place = () => [`gold.${name}`, code(found.mapping), code(found.columns.join(", "))];
  const rows = found.values.map(([parts, size]) => {
    const value = parts.map((part) => JSON.stringify(part)).join(", ");
    return [...place(), code(value), count(size)];
  });
  const others = found.distinct - found.values.length;
  const otherRows = found.rows - sum(found.values.map(([, size]) => size));
  if (others) rows.push([...place(), soft(`${counted(others, "value")} not listed`), count(otherRows)]);
  return rows;
}

function whyNothingIsUnmatched() {
  if (!hasReached("gold")) return "No gold table has been built yet, so no value has been looked up.";
  if (data.overview.failures.length) {
    return "None in gold as it was last built. A table is failing, so newer values may not have been looked up.";
  }
  return "No row in gold took a mapping's default.";
}

function showUnmatched() {
  const rows = [];
  for (const [name, { unmatched }] of Object.entries(data.overview.tables)) {
    for (const found of unmatched) rows.push(...unmatchedRows(name, found));
  }
  const headers = ["Table", "Mapping", "Matched on", "Value", "#Rows"];
  byId("unmatched").append(rows.length ? table(headers, rows) : none(whyNothingIsUnmatched()));
}

showHeader(`${data.org} / ${data.pipeline}`);
showHealth();
showTotals();
showTables();
showTicks();
showQuality();
showUnmatched();
