"""An org's page, but for its graph: health, tables, empty states and narrow screens."""

from datetime import datetime

import pytest
from pages import PHONE, cut_off, node, rows
from playwright.sync_api import expect
from reported_lakes import GUESTS, LONG_NAME, REFUSED

MARKUP = "</script><img/src='x'/onerror='alert`1`'><!--"


def row_with(page, section, text):
    return next(row for row in rows(page, section) if text in " ".join(row.values()))


def test_the_tables_agree_with_the_lake(page, hotel):
    page.goto(hotel.address)
    for tick in hotel.ask("status"):
        shown = row_with(page, "ticks", tick["tick_id"])
        assert shown["Status"] == "done"
        assert shown["Rows"] == f"{sum(t['rows'] for t in tick['tables'].values()):,}"
    rule = "_metadata_failed_rules like '%datas_logicas%'"
    [failed] = hotel.ask("query", f"select count(*) as n from quarantine.reservas where {rule}")
    assert failed["n"] > 0
    assert row_with(page, "quality", "data_checkout >= data_checkin")["Rows"] == f"{failed['n']:,}"
    tables = hotel.ask("status", "--tables")["tables"]
    [unmatched] = tables["fato_receita"]["unmatched"]
    [value], size = unmatched["values"][0]
    assert row_with(page, "unmatched", value)["Rows"] == f"{size:,}"
    reservas = row_with(page, "tables", "reservas")
    assert reservas["Silver"] == f"{tables['reservas']['silver']:,}"
    assert reservas["Last load"].endswith(" ago")


def test_each_time_runs_from_the_ticks_arrival(page, hotel):
    page.goto(hotel.address)
    ticks = page.evaluate("JSON.parse(document.getElementById('data').textContent).ticks")
    assert len(ticks) == 3
    for tick in ticks:
        shown = row_with(page, "ticks", tick["tick_id"])
        for layer, reached in zip(["bronze", "silver", "gold"], tick["reached"], strict=True):
            took = datetime.fromisoformat(reached) - datetime.fromisoformat(tick["queued_at"])
            number, unit = shown[f"To {layer}"].split()
            seconds = float(number) * {"ms": 0.001, "s": 1}[unit]
            assert seconds == pytest.approx(took.total_seconds(), abs=0.052)


def test_trouble_is_at_the_top_with_its_command(page, fleet):
    page.set_viewport_size(PHONE)
    [rejected] = fleet.ask("status", "--org", "rejected")
    for org, cause in [("stale", "guests"), ("rejected", rejected["tick_id"])]:
        page.goto(fleet.report("--org", org, to=f"{org}.html"))
        health = page.locator("main > section").first
        expect(health).to_contain_text("in trouble")
        trouble = health.locator("li", has_text=cause).first
        expect(trouble).to_be_in_viewport()
        expect(trouble.locator("code")).to_contain_text("ticklake ")
        assert cut_off(page) == []


def test_a_stale_table_is_marked_and_a_backlog_is_told(page, fleet):
    page.goto(fleet.report("--org", "stale"))
    assert "stale" in row_with(page, "tables", "guests")["Last load"]
    page.goto(fleet.report("--org", "behind"))
    expect(page.locator("#health")).to_contain_text("1 tick waiting for")
    [tick] = rows(page, "ticks")
    assert tick["To bronze"]
    assert tick["To gold"] == ""
    page.goto(fleet.report("--org", "acme"))
    expect(page.locator("#health")).to_have_text("healthyNo backlog")


def test_nothing_is_cut_off_on_a_phone(page, hotel):
    page.set_viewport_size(PHONE)
    page.goto(f"{hotel.address}#gold.fato_receita.receita")
    expect(node(page, "gold.fato_receita.receita")).to_be_in_viewport()
    assert cut_off(page) == []
    for section in ["values", "tables", "ticks", "quality", "unmatched"]:
        expect(page.locator(f"#{section} td").first).to_be_visible()


def test_a_long_name_is_whole_on_any_screen(page, fleet):
    page.goto(f"{fleet.report('--org', 'acme')}#gold.visits.{LONG_NAME}")
    expect(node(page, f"gold.visits.{LONG_NAME}")).to_have_text(LONG_NAME)
    assert cut_off(page) == []
    page.set_viewport_size(PHONE)
    assert cut_off(page) == []


def test_markup_in_names_sql_and_values_stays_text(page, lake):
    quoted = MARKUP.replace("'", "''")
    sql = f"select id, v, concat(v, '{quoted}') as \"{MARKUP}\" from silver.t"
    files = {
        "t.csv": f"id,v\n1,{MARKUP}{{data}}{{script}}\n",
        "definition/mappings/m.csv": "v|w\na|b\n",
        "definition/contracts/t.yml": {
            "table_name": "t",
            "quality": [{"name": "odd", "check": f"v = '{quoted}'", "on_fail": "warn"}],
        },
        "definition/gold/g.yml": {
            "table_name": "g",
            "sources": [{"origem": "a", "sql": sql}],
            "mappings": [{"file": "m.csv", "match": {"v": "v"}, "add": {"w": None}}],
        },
    }
    lake.deploy(files)
    lake.run("pack", "t.csv", "--mode", "full", "-o", "t.zip")
    lake.run("run", "t.zip")
    page.goto(lake.report())
    page.locator(".gold .column", has_text="<img").click()
    page.reload()
    assert MARKUP.replace("=", "_") in page.inner_text("#detail h3")
    assert quoted in page.inner_text("#quality")
    assert f"{MARKUP}{{data}}{{script}}" in page.inner_text("#unmatched")
    page.fill("#find", f"no {MARKUP}")
    assert MARKUP in page.inner_text("#matches")
    assert page.locator("img").count() == 0


def test_an_empty_lake_has_a_page_too(page, lake):
    page.goto(lake.report(to="new/report.html"))
    assert "run a tick first" in page.inner_text("#lineage")
    assert "No table has been written" in page.inner_text("#tables")
    assert "No tick has arrived" in page.inner_text("#ticks")


def test_what_is_not_known_yet_is_not_called_none(page, lake):
    contract = "definition/contracts/guests.yml"
    lake.deploy({contract: GUESTS[contract]})
    lake.send_guest("local", nights=0, exits=[REFUSED])
    page.goto(lake.report())
    assert "no tick has been loaded yet" in page.inner_text("#lineage")
    assert "No table has reached silver yet" in page.inner_text("#quality")
    assert "No gold table has been built yet" in page.inner_text("#unmatched")
    [tick] = rows(page, "ticks")
    assert tick["Status"].startswith("rejected")
    assert tick["Rows"] == ""


def test_ticks_that_are_left_out_are_not_called_none(page, hotel):
    page.goto(hotel.report("--limit", "0", to="short.html"))
    assert "Ticks have arrived" in page.inner_text("#ticks")
