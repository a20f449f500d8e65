// What the org's page and the fleet's page share: their data, formats and elements.
// Text from the lake only ever becomes a text node or an attribute's value.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const TROUBLES_UNFOLDED = 3;

const byId = (id) => document.getElementById(id);
const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);

const count = new Intl.NumberFormat("en-US").format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)}`;

function duration(milliseconds) {
  const seconds = milliseconds / 1000;
  const hours = seconds / 3600;
  if (seconds < 1) return `${Math.round(milliseconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  if (hours < 2) return `${Math.round(seconds / 60)} min`;
  if (hours < 48) return `${hours.toFixed(1)} h`;
  return `${count(Math.round(hours / 24))} days`;
}

// How long before the page was made, which may be long before it is read.
function age(time) {
  return duration(Math.max(0, Date.parse(data.made_at) - Date.parse(time)));
}

// A child that is null or undefined is left out.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children) {
    if (child != null) made.append(child);
  }
  return made;
}

const code = (text) => element("code", "", text);
const tickId = (text) => element("code", "id", text);
const soft = (text) => element("span", "soft", text);
const pill = (text, tone = "") => element("span", `pill ${tone}`, text);
const none = (text) => element("p", "none", text);
const lines = (items) => element("div", "", ...items.map((item) => element("div", "", item)));

function link(address, className, ...children) {
  const made = element("a", className, ...children);
  made.href = address;
  return made;
}

function ago(time) {
  const made = element("time", "", `${age(time)} ago`);
  made.dateTime = time;
  made.title = `${moment(time)} UTC`;
  return made;
}

// A header that starts with # is of a column of numbers. Each cell carries its header, which a
// narrow screen shows beside it.
function table(headers, rows) {
  const labels = headers.map((header) => header.replace(/^#/, ""));
  const classes = headers.map((header) => (header.startsWith("#") ? "number" : ""));
  const head = element("tr", "", ...labels.map((label, at) => element("th", classes[at], label)));
  const body = element("tbody");
  for (const cells of rows) {
    const row = element("tr");
    for (const [at, content] of cells.entries()) {
      const cell = element("td", classes[at], content === "" ? null : content);
      cell.dataset.label = labels[at];
      row.append(cell);
    }
    body.append(row);
  }
  return element("div", "scroll", element("table", "", element("thead", "", head), body));
}

// Each cause with the command to run. A long list is folded, so that it hides nothing under it.
function troubleList(troubles) {
  const item = ({ cause, command }) => element("li", "", cause, command ? code(command) : null);
  const list = (some) => element("ul", "troubles", ...some.map(item));
  if (troubles.length <= TROUBLES_UNFOLDED + 1) return list(troubles);
  const rest = troubles.slice(TROUBLES_UNFOLDED);
  const folded = element("details", "", element("summary", "", `${count(rest.length)} more`), list(rest));
  return element("div", "", list(troubles.slice(0, TROUBLES_UNFOLDED)), folded);
}

// Empty if nothing waits. Work that is no tick, such as a deploy's, waits with a backlog of 0.
function backlogText({ backlog, waiting_since }) {
  if (!waiting_since) return backlog ? `${counted(backlog, "tick")} waiting` : "";
  const what = backlog ? counted(backlog, "tick") : "Work";
  return `${what} waiting for ${age(waiting_since)}`;
}

function showHeader(scope) {
  document.title = `${scope}: ticklake report`;
  byId("scope").append(scope);
  byId("made").append(`As of ${moment(data.made_at)} UTC`);
}

function showTotal(value, label, tone = "") {
  byId("totals").append(element("div", tone, element("b", "", value), label));
}

