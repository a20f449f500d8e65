"""Drives `ticklake report` in headless Chromium."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import tools

HOTEL = Path(__file__).parents[2] / "examples/hotel/definition"
RECEITA = "gold.fato_receita.receita"
MARKUP = "</script><img/src='x'/onerror='alert`1`'><!--"


def run(folder, program, *arguments):
    command = [tools.target_dir() / "debug" / program, *arguments]
    done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def report(folder, definition, ticks):
    run(folder, "ticklake", "deploy", definition)
    for tick in ticks:
        run(folder, "ticklake", "run", tick)
    run(folder, "ticklake", "report", "-o", "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "install Chromium, and put it on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """Fails the test if the page logs an error, opens a dialog or asks for anything else."""
    page, trouble = browser.new_page(viewport={"width": 1440, "height": 1080}), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))
    yield page
    page.close()
    assert trouble == []


@pytest.fixture(scope="module")
def hotel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hotel")
    run(folder, "hotel-ticks", "--out", "ticks", "--deltas", "2")
    return report(folder, HOTEL, sorted((folder / "ticks").iterdir()))


def node(page, name):
    return page.get_by_title(name, exact=True)


def lit(page, selector):
    return {found.get_attribute("title") for found in page.locator(f".column{selector}").all()}


def test_a_click_lights_what_the_lineage_command_finds_both_ways(page, hotel):
    page.goto(hotel.as_uri())
    node(page, "silver.reservas").click()
    column = "silver.reservas.valor_total"
    node(page, column).click()
    for way, options, end in [("up", [], "from"), ("down", ["--downstream"], "to")]:
        found = json.loads(run(hotel.parent, "ticklake", "lineage", column, "--json", *options))
        columns = {edge[end] for edge in found["edges"] if not edge[end].startswith("external.")}
        assert columns
        assert lit(page, f".{way}") == columns
        assert page.locator(f"#wires .{way}").count() >= len(columns)
    page.keyboard.press("Escape")
    assert lit(page, ".up") == lit(page, ".down") == set()


def test_a_chosen_column_shows_its_expressions_and_outlasts_a_reload(page, hotel):
    page.goto(hotel.as_uri())
    node(page, RECEITA).click()
    page.reload()
    assert "valor_bruto" in page.inner_text("#detail")
    assert "silver.reservas.status" in lit(page, ".up") - lit(page, ".flows")
    page.uncheck("#indirect")
    assert "silver.reservas.status" not in lit(page, ".up")
    assert "silver.reservas.valor_total" in lit(page, ".up")
    if picture := os.environ.get("PICTURE"):
        page.screenshot(path=picture)


def test_the_tables_agree_with_the_lake(page, hotel):
    page.goto(hotel.as_uri())

    def ask(*arguments):
        return json.loads(run(hotel.parent, "ticklake", *arguments, "--json"))

    def cells(section, text):
        row = page.locator(f"#{section} tbody tr", has_text=text).first
        return row.locator("td").all_inner_texts()

    for tick in ask("status"):
        shown = cells("ticks", tick["tick_id"])
        assert shown[2] == "done"
        assert shown[4].strip() == f"{sum(t['rows'] for t in tick['tables'].values()):,}"
        assert all(time.endswith("s") for time in shown[6:9])
    rule = "_metadata_failed_rules like '%datas_logicas%'"
    [failed] = ask("query", f"select count(*) as n from quarantine.reservas where {rule}")
    assert failed["n"] > 0
    assert cells("quality", "data_checkout >= data_checkin")[-1] == f"{failed['n']:,}"
    [unmatched] = ask("status", "--tables")["tables"]["fato_receita"]["unmatched"]
    [value], rows = unmatched["values"][0]
    assert cells("unmatched", value)[-1] == f"{rows:,}"


def test_markup_in_names_sql_and_values_stays_text(page, tmp_path):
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
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    run(tmp_path, "ticklake", "pack", "t.csv", "--mode", "full", "-o", "t.zip")
    page.goto(report(tmp_path, "definition", ["t.zip"]).as_uri())
    page.locator(".gold .column", has_text="<img").click()
    assert MARKUP.replace("=", "_") in page.inner_text("#detail h3")
    assert quoted in page.inner_text("#quality")
    assert f"{MARKUP}{{data}}{{script}}" in page.inner_text("#unmatched")
    assert page.locator("img").count() == 0


def test_an_empty_lake_has_a_page_too(page, tmp_path):
    run(tmp_path, "ticklake", "report", "-o", "new/report.html")
    page.goto((tmp_path / "new/report.html").as_uri())
    assert "run a tick first" in page.inner_text("#lineage")
    assert "No tick has arrived" in page.inner_text("#ticks")
