// The fleet's page: a row for each org, in the order of the data, which is worst first.

const isUnreadable = (org) => org.report === null;

function showFleetTotals() {
  const troubled = data.orgs.filter((org) => !org.healthy).length;
  const stale = data.orgs.filter((org) => org.stale_tables.length).length;
  showTotal(count(data.orgs.length), data.orgs.length === 1 ? "org" : "orgs");
  showTotal(count(troubled), "in trouble", troubled ? "bad" : "");
  showTotal(count(stale), "with stale tables", stale ? "bad" : "");
  showTotal(count(sum(data.orgs.map((org) => org.backlog))), "ticks waiting");
  showTotal(count(sum(data.orgs.map((org) => org.quarantined))), "rows in quarantine");
}

function freshnessCell(org) {
  const parts = [org.loaded_at ? ago(org.loaded_at) : soft("never")];
  if (org.stale_tables.length) {
    parts.push(element("span", "reason", `stale: ${org.stale_tables.join(", ")}`));
  }
  return lines(parts);
}

const ORG_HEADERS = ["Org", "Health", "Trouble", "Last load", "Backlog", "#Quarantined", "Last tick"];

function orgRow(org) {
  const troubles = org.troubles.length ? troubleList(org.troubles) : "";
  // Its figures are unknown, so it shows no zeros.
  if (isUnreadable(org)) return [org.org, pill("unreadable", "bad"), troubles, "", "", "", ""];
  return [
    link(org.report, "", org.org),
    org.healthy ? pill("healthy", "good") : pill("in trouble", "bad"),
    troubles,
    freshnessCell(org),
    backlogText(org) || soft("none"),
    count(org.quarantined),
    org.last_tick ? tickId(org.last_tick) : "",
  ];
}

function passesFilters(org) {
  if (byId("troubled").checked && org.healthy) return false;
  const wanted = byId("find").value.trim().toLowerCase();
  const texts = [org.org, ...org.troubles.map((trouble) => trouble.cause)];
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

function applyFilters() {
  const rows = byId("orgs").querySelectorAll("tbody tr");
  let shown = 0;
  for (const [at, org] of data.orgs.entries()) {
    rows[at].hidden = !passesFilters(org);
    if (!rows[at].hidden) shown += 1;
  }
  byId("shown").textContent = shown
    ? `${count(shown)} of ${count(data.orgs.length)}, worst first. A name leads to the org's report.`
    : "No match.";
}

function showOrgs() {
  if (!data.orgs.length) {
    byId("filters").hidden = true;
    byId("orgs").append(none("No org has this pipeline yet. An org appears with its first tick."));
    return;
  }
  byId("orgs").append(table(ORG_HEADERS, data.orgs.map(orgRow)));
  byId("filters").addEventListener("input", applyFilters);
  // After Back, the browser fills the filters in again without an input event.
  addEventListener("pageshow", () => setTimeout(applyFilters));
  applyFilters();
}

showHeader(`all orgs / ${data.pipeline}`);
showFleetTotals();
showOrgs();
