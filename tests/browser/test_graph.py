"""The lineage graph of an org's page: paths, the address, finding, hops and personal data."""

import os

import pytest
from pages import DESKTOP, PHONE, cut_off, lit, node, rows, titles
from playwright.sync_api import expect
from reported_lakes import LONG_NAME

RECEITA = "gold.fato_receita.receita"
REGIAO = "gold.fato_receita.regiao"

WIRES_BEHIND_CARDS = """() => {
  const origin = document.getElementById("wires").getBoundingClientRect();
  const cards = [...document.querySelectorAll(".card")].map((card) => card.getBoundingClientRect());
  const isInACard = ({ x, y }) => cards.some((card) =>
    card.left + 2 < origin.left + x && origin.left + x < card.right - 2
    && card.top < origin.top + y && origin.top + y < card.bottom);
  const goesBehind = (wire) => {
    const length = wire.getTotalLength();
    for (let along = 0; along < length; along += 10) {
      if (isInACard(wire.getPointAtLength(along))) return true;
    }
    return false;
  };
  return [...document.querySelectorAll("#wires path")].filter(goesBehind).length;
}"""


def expect_chosen(page, name):
    expect(page.locator("[aria-current=true]")).to_have_attribute("title", name)
    expect(page.locator("#detail h3")).to_contain_text(name)


def expect_nothing_chosen(page):
    expect(page.locator("[aria-current=true]")).to_have_count(0)
    assert lit(page, ".up") == lit(page, ".down") == set()


def test_a_click_lights_what_the_lineage_command_finds_both_ways(page, hotel):
    page.goto(hotel.address)
    node(page, "silver.reservas").click()
    column = "silver.reservas.valor_total"
    node(page, column).click()
    for way, options, end in [("up", [], "from"), ("down", ["--downstream"], "to")]:
        found = hotel.ask("lineage", column, *options)
        columns = {edge[end] for edge in found["edges"] if not edge[end].startswith("external.")}
        assert columns
        assert lit(page, f".{way}") == columns
        assert page.locator(f"#wires .{way}").count() >= len(columns)
    page.keyboard.press("Escape")
    expect_nothing_chosen(page)


def test_a_chosen_column_shows_its_expressions_and_outlasts_a_reload(page, hotel):
    page.goto(hotel.address)
    node(page, RECEITA).click()
    page.reload()
    assert "valor_bruto" in page.inner_text("#detail")
    assert "silver.reservas.status" in lit(page, ".up") - lit(page, ".flows")
    page.uncheck("#indirect")
    assert "silver.reservas.status" not in lit(page, ".up")
    assert "silver.reservas.valor_total" in lit(page, ".up")
    if picture := os.environ.get("PICTURE"):
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=picture)


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_back_and_forward_light_the_path_in_the_address(page, hotel, screen):
    page.set_viewport_size(screen)
    page.goto(hotel.address)
    node(page, RECEITA).click()
    first_path = lit(page, ".up")
    node(page, REGIAO).click()
    assert lit(page, ".up") != first_path
    page.locator("#unmatched").scroll_into_view_if_needed()
    page.go_back()
    expect_chosen(page, RECEITA)
    expect(node(page, RECEITA)).to_be_in_viewport()
    assert lit(page, ".up") == first_path
    page.go_back()
    expect_nothing_chosen(page)
    page.go_forward()
    expect_chosen(page, RECEITA)


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_changed_address_is_lit_and_scrolled_to(page, hotel, screen):
    page.set_viewport_size(screen)
    page.goto(f"{hotel.address}#{RECEITA}")
    for name in ["quarantine.reservas_ota.valor_bruto", "external.painel_receita", "silver.hoteis"]:
        page.goto(f"{hotel.address}#{name}")
        expect_chosen(page, name)
        expect(node(page, name)).to_be_in_viewport()
    page.goto(f"{hotel.address}#{REGIAO.upper()}")
    expect_chosen(page, REGIAO)
    page.get_by_role("link", name="Quality").click()
    expect_nothing_chosen(page)
    expect(page.locator("#quality h2")).to_be_in_viewport()


@pytest.mark.parametrize("name", ["gold.fato_receita.gone", "100%"])
def test_an_address_that_names_nothing_says_so(page, hotel, name):
    page.goto(f"{hotel.address}#{RECEITA}")
    page.goto(f"{hotel.address}#{name}")
    expect(page.locator("#matches")).to_contain_text(f'No match for "{name}"')
    expect_nothing_chosen(page)


def test_finding_a_table_lights_the_tables_that_the_lineage_command_finds(page, hotel):
    page.goto(hotel.address)
    page.fill("#find", "Fato_Receita")
    expect_chosen(page, "gold.fato_receita")
    upstream = {edge["from"] for edge in hotel.ask("lineage", "gold.fato_receita")["edges"]}
    upstream.discard("gold.fato_receita")
    expect(page.locator("#detail h3")).to_contain_text(f" {len(upstream)} upstream, 1 downstream")
    others = {"gold.fato_receita", "external.painel_receita"}
    assert titles(page, ".lit .head") == upstream | others


def test_a_name_that_several_have_lists_them(page, hotel):
    page.goto(hotel.address)
    page.fill("#find", "hoteis")
    page.press("#find", "Enter")
    expect_chosen(page, "silver.hoteis")
    page.locator("#matches").get_by_role("link", name="bronze.hoteis", exact=True).click()
    expect_chosen(page, "bronze.hoteis")
    expect(node(page, "bronze.hoteis.hotel_id")).to_be_visible()


def test_a_typo_is_no_match(page, hotel):
    page.goto(f"{hotel.address}#{RECEITA}")
    page.fill("#find", "silver.resrevas")
    page.press("#find", "Enter")
    expect(page.locator("#matches")).to_have_text('No match for "silver.resrevas".')
    expect_nothing_chosen(page)
    expect(page.locator("#detail")).to_be_hidden()


def test_every_hop_to_the_sources_is_listed_with_whole_names(page, hotel):
    page.goto(f"{hotel.address}#{RECEITA}")
    edges = hotel.ask("lineage", RECEITA, "--direct")["edges"]
    assert any(edge["from"].startswith("source.") for edge in edges)
    listed = {
        (int(row["Hop"]), name, row["Into"])
        for row in rows(page, "values")
        for name in row["From"].split()
    }
    assert listed == {(edge["hop"], edge["from"], edge["to"]) for edge in edges}
    assert cut_off(page) == []
    page.locator("#values").get_by_role("link", name="silver.consumos.valor").first.click()
    expect_chosen(page, "silver.consumos.valor")


def test_no_wire_goes_behind_a_card(page, hotel):
    for name in ["lineage", RECEITA, "gold.fato_receita"]:
        page.goto("about:blank")
        page.goto(f"{hotel.address}#{name}")
        assert page.locator("#wires path[d*=H]").count() > 0, "no wire passes a lane"
        assert page.evaluate(WIRES_BEHIND_CARDS) == 0


def test_personal_data_is_marked_in_words_from_source_to_consumer(page, fleet):
    page.goto(fleet.report("--org", "acme"))
    expect(page.locator("#legends")).to_contain_text("is personal data", use_inner_text=True)
    marked = titles(page, ".card button:has(.personal)")
    assert marked >= {
        "source.unknown.guests.name",
        "bronze.guests.name",
        "silver.guests",
        "silver.guests.name",
        "quarantine.guests.name",
        "gold.visits.guest",
        "external.mailing",
    }
    assert not marked & {"silver.guests.nights", f"gold.visits.{LONG_NAME}", "external.occupancy"}
    expect(node(page, "gold.visits.guest")).to_contain_text("personal")
    node(page, "external.mailing").click()
    expect(page.locator("#hops")).to_contain_text("Personal data that feeds it: guests.name")
