// The page's tables. Text from the lake only ever becomes a text node or an attribute's value.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const LAYERS = ["bronze", "silver", "gold"];

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);
const moment = (text) => `${text.slice(0, 10)} ${text.slice(11, 19)}`;
const code = (text) => element("code", "", text);
const id = (text) => element("code", "id", text);
const pill = (text, tone) => element("span", `pill ${tone}`, text);
const none = (text) => element("p", "none", text);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) if (child != null) made.append(child);
  return made;
}

// A header that starts with # is of a column of numbers.
function table(headers, rows) {
  const align = (at) => (headers[at].startsWith("#") ? "number" : "");
  const head = headers.map((text, at) => element("th", align(at), text.replace("#", "")));
  const body = element("tbody");
  for (const cells of rows) {
    body.append(element("tr", "", ...cells.map((cell, at) => element("td", align(at), cell))));
  }
  const whole = element("table", "", element("thead", "", element("tr", "", ...head)), body);
  return element("div", "scroll", whole);
}

function duration(milliseconds) {
  if (milliseconds === undefined) return "";
  const seconds = milliseconds / 1000;
  if (seconds < 1) return `${Math.round(milliseconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function showTotals() {
  document.title = `${data.org}/${data.pipeline}: ticklake report`;
  byId("scope").append(`${data.org} / ${data.pipeline}`);
  byId("made").append(`${moment(data.made_at)} UTC`);
  const tables = Object.values(data.overview.tables);
  const rows = (layer) => count(sum(tables.map((table) => table[layer])));
  const done = data.ticks.filter((tick) => tick.status === "done").length;
  const unmatched = sum(tables.flatMap((table) => table.unmatched).map((found) => found.distinct));
  const totals = [
    [`${done} of ${data.ticks.length}`, "recent ticks done"],
    ...LAYERS.map((layer) => [rows(layer), `rows in ${layer}`]),
    [rows("quarantine"), "rows in quarantine"],
    [count(unmatched), "unmatched mapping values"],
  ];
  for (const [value, label] of totals) {
    byId("totals").append(element("div", "", element("b", "", value), label));
  }
  for (const reason of data.overview.failures) byId("failures").append(element("p", "", reason));
}

// Workers' clocks may differ a little, so a step is never shown as negative.
function steps(tick) {
  const times = [tick.queued_at, ...tick.reached].map(Date.parse);
  return times.slice(1).map((time, at) => Math.max(0, time - times[at]));
}

function showTicks() {
  if (!data.ticks.length) return byId("ticks").append(none("No tick has arrived."));
  const longest = data.ticks.reduce((most, tick) => Math.max(most, sum(steps(tick))), 1);
  const row = (tick) => {
    const tables = Object.entries(tick.tables);
    const total = (part) => count(sum(tables.map(([, counts]) => counts[part])));
    const each = tables.map(([name, { rows }]) => element("div", "soft", `${name} ${count(rows)}`));
    const tone = { done: "good", rejected: "bad", failed: "bad" }[tick.status] ?? "warn";
    const label = tick.stage ? `${tick.status} at ${tick.stage}` : tick.status;
    const times = steps(tick);
    const bar = times.map((time, at) => {
      const piece = element("i", LAYERS[at]);
      piece.style.width = `${(100 * time) / longest}%`;
      return piece;
    });
    return [
      id(tick.tick_id),
      tick.mode,
      element("div", "", pill(label, tone), tick.reason && element("div", "reason", tick.reason)),
      moment(tick.queued_at),
      tables.length ? element("details", "", element("summary", "", total("rows")), ...each) : "0",
      total("rescued"),
      ...LAYERS.map((_, at) => duration(times[at])),
      element("div", "bar", ...bar),
    ];
  };
  const headers = ["Tick", "Mode", "Status", "Queued (UTC)", "#Rows", "#Rescued"];
  const timings = ["#To bronze", "#To silver", "#To gold", ""];
  byId("ticks").append(table([...headers, ...timings], data.ticks.map(row).reverse()));
}

function showQuality() {
  const inGold = data.gold_quality.map((rule) => ({ ...rule, table: `gold.${rule.table}`, isGold: true }));
  const rules = [...data.quality, ...inGold];
  if (!rules.length) return byId("quality").append(none("No rule is declared, and no row is in quarantine."));
  const result = ({ failed, on_fail, isGold }) => {
    if (failed === null) return pill(isGold ? "not run" : "see rejected ticks", "");
    if (failed === 0) return pill("passes", "good");
    return on_fail === "Warn" ? pill("warned", "warn") : pill(isGold ? "held back" : "quarantined", "bad");
  };
  const rows = rules.sort((a, b) => (b.failed ?? 0) - (a.failed ?? 0)).map((rule) => [
    rule.table,
    code(rule.rule),
    rule.check === null ? element("span", "soft", "built in") : code(rule.check),
    rule.on_fail.toLowerCase(),
    result(rule),
    rule.failed === null ? "" : count(rule.failed),
  ]);
  byId("quality").append(table(["Table", "Rule", "Check", "On failure", "Result", "#Rows"], rows));
}

function showUnmatched() {
  const rows = [];
  for (const [name, { unmatched }] of Object.entries(data.overview.tables)) {
    for (const found of unmatched) {
      const place = () => [`gold.${name}`, code(found.mapping), code(found.columns.join(", "))];
      for (const [value, size] of found.values) {
        rows.push([...place(), code(value.map((part) => JSON.stringify(part)).join(", ")), count(size)]);
      }
      const others = found.distinct - found.values.length;
      const rest = found.rows - sum(found.values.map(([, size]) => size));
      if (others) rows.push([...place(), element("span", "soft", `${count(others)} more`), count(rest)]);
    }
  }
  const headers = ["Table", "Mapping", "Matched on", "Value", "#Rows"];
  byId("unmatched").append(rows.length ? table(headers, rows) : none("No value lacks a line."));
}

showTotals();
showTicks();
showQuality();
showUnmatched();
