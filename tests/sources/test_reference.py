"""One org's tables are read by every org's gold, and nothing flows the other way."""

import pytest

from desk import contract

RATES = [{"name": "id", "type": "string"}, {"name": "rate", "type": "long"}]
SALES = [{"name": "id", "type": "long"}, {"name": "currency", "type": "string"}]
SQL = "select sum(rate) as total from silver.sales s join reference.rates r on r.id = s.currency"
FILES = {
    "pipeline.yml": {"reference_org": "shared"},
    "orgs/shared/contracts/rates.yml": contract("rates", schema=RATES),
    "orgs/shared/contracts/unread.yml": contract("unread"),
    "contracts/sales.yml": contract("sales", schema=SALES, freshness={"max_age_minutes": 600}),
    "gold/g.yml": {"table_name": "g", "sql": SQL},
}
QUESTION = ("why", "gold.g", "--where", "true", "--org", "a")


def set_rates(desk, **rates):
    return desk.load("shared", rates={"id": [*rates], "rate": [*rates.values()]})


def totals(desk):
    return dict(desk.query("select org_id, total from gold.g", "--all-orgs"))


def start(desk):
    desk.deploy_files(FILES)
    desk.load("a", sales={"id": [1, 2], "currency": ["eur", "usd"]})
    set_rates(desk, eur=6, usd=5)
    return desk.load("b", sales={"id": [1], "currency": ["eur"]})


@pytest.mark.parametrize("lake", ["desk", "s3_desk"])
def test_a_change_refreshes_the_readers_without_a_deploy(request, lake):
    desk = request.getfixturevalue(lake)
    start(desk)
    assert totals(desk) == {"a": 11, "b": 6}
    tick = set_rates(desk, eur=7)
    assert totals(desk) == {"a": 12, "b": 7}
    desk.run("undo", tick, "--org", "shared", "--yes")
    assert totals(desk) == {"a": 11, "b": 6}
    assert all(org["healthy"] for org in desk.run("status", "--all-orgs"))


def test_a_number_is_traced_to_its_rate_after_cleanup_and_from_a_pin(desk):
    start(desk)
    desk.run("pin", "may", "--org", "a")
    tick = set_rates(desk, eur=7)
    desk.run("maintain", "--all-orgs", "--yes", "--keep-days", "0")
    why = desk.run(*QUESTION)
    used = [(row["table"], row["key"], row["tick_id"]) for row in why["sources"]]
    assert why["exact"]
    assert ("reference.rates", {"id": "eur"}, tick) in used
    [change] = desk.run(*QUESTION, "--since", "may")["changes"]
    assert (change["table"], change["new"]["rate"]) == ("reference.rates", 7)
    then = "select rate from reference.rates where id = 'eur'"
    assert desk.query(then, "--org", "a", "--at", "may") == [(6,)]
    desk.run("rebuild", "--org", "a")
    desk.run("gold", "--verify", "--org", "a")
    assert totals(desk) == {"a": 12, "b": 7}


def test_a_table_that_no_gold_reads_wakes_nobody_and_can_be_queried(desk):
    start(desk)
    journal = desk.folder / "lake/a/default/control/journal"
    before = set(journal.rglob("*"))
    desk.load("shared", unread={"id": [4]})
    assert set(journal.rglob("*")) == before
    assert desk.query("select id from reference.unread", "--org", "a") == [(4,)]

    desk.deploy_files({"gold/h.yml": {"table_name": "h", "sql": "select id from reference.unread"}})
    assert desk.query("select id from gold.h", "--org", "b") == [(4,)]


def test_a_dry_run_has_the_reference_tables_rows(desk):
    start(desk)
    doubled = {"table_name": "g", "sql": SQL.replace("sum(rate)", "sum(2 * rate)")}
    tried = desk.deploy_files({"gold/g.yml": doubled}, "--dry-run")
    changed = {org["org_id"]: [table["table"] for table in org["tables"]] for org in tried["orgs"]}
    assert changed == {"a": ["gold.g"], "b": ["gold.g"]}


def test_no_sql_reaches_another_org_or_a_table_without_a_contract_there(desk):
    start(desk)
    desk.run("query", "select * from silver.sales", "--org", "shared", code=1)
    desk.run("query", "select * from reference.sales", "--org", "b", code=1)
    assert "there is no table reference.sales" in desk.said
    wrong = {"table_name": "h", "sql": "select no_such from reference.rates"}
    desk.deploy_files({"gold/h.yml": wrong}, code=1)
    assert "no_such" in desk.said


def test_a_large_reader_follows_the_change_and_equals_a_whole_run(desk):
    desk.deploy_files(FILES)
    ids = [f"c{number}" for number in range(1000)]
    desk.load("shared", rates={"id": ids, "rate": [1] * 1000})
    desk.load("a", sales={"id": range(100_000), "currency": ids * 100})
    set_rates(desk, c1=3)
    assert totals(desk) == {"a": 100_200}
    desk.run("gold", "--verify", "--org", "a")
