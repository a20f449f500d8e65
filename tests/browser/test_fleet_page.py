"""The page of `ticklake report --all-orgs`, on a directory and on S3."""

import json
import re

from pages import PHONE, cut_off, node, rows
from playwright.sync_api import expect
from reported_lakes import GUESTS


def names(page):
    return [row["Org"] for row in rows(page, "orgs")]


def test_every_org_is_listed_worst_first_as_status_has_it(page, fleet):
    page.goto(fleet.address)
    assert set(names(page)[:2]) == {"rejected", "stale"}
    shown = {row["Org"]: row for row in rows(page, "orgs")}
    statuses = fleet.ask("status", "--all-orgs")
    assert set(shown) == {status["org_id"] for status in statuses}
    for status in statuses:
        row = shown[status["org_id"]]
        assert row["Health"] == ("healthy" if status["healthy"] else "in trouble")
        assert ("ticklake " in row["Trouble"]) != status["healthy"]
        assert row["Last tick"] == status["last_tick"]
    assert shown["rejected"]["Last load"] == "never"
    assert "stale: guests" in shown["stale"]["Last load"]
    assert shown["acme"]["Last load"].endswith(" ago")
    assert shown["acme"]["Backlog"] == "none"
    assert shown["behind"]["Backlog"].startswith("1 tick waiting for")


def test_a_name_leads_to_that_orgs_report_and_back(page, fleet):
    page.goto(fleet.address)
    page.fill("#find", "stale")
    page.get_by_role("link", name="stale").click()
    expect(page.locator("h1")).to_have_text("stale / default")
    expect(page.locator("#health")).to_contain_text("in trouble")
    node(page, "gold.visits.guest").click()
    assert "source.unknown.guests.name" in page.inner_text("#values")
    page.go_back()
    page.go_back()
    expect(page.locator("h1")).to_have_text("all orgs / default")
    expect(page.locator("#find")).to_have_value("stale")
    expect(page.locator("#orgs tbody tr:visible")).to_have_count(1)


def test_filters_narrow_the_list(page, fleet):
    page.goto(fleet.address)
    page.check("#troubled")
    assert set(names(page)) == {"rejected", "stale"}
    page.fill("#find", "ACME")
    assert names(page) == []
    expect(page.locator("#shown")).to_have_text("No match.")
    page.uncheck("#troubled")
    assert names(page) == ["acme"]


def test_nothing_is_cut_off_on_a_phone(page, fleet):
    page.set_viewport_size(PHONE)
    page.goto(fleet.address)
    assert len(names(page)) == 4
    assert cut_off(page) == []


def test_a_thousand_orgs_can_be_searched(page, fleet):
    """The orgs are copies in the page's data, since a thousand real ones take minutes to load."""
    text = (fleet.folder / "our fleet.html").read_text()
    [written] = re.findall(r'<script id="data"[^>]*>(.*?)</script>', text, re.DOTALL)
    data = json.loads(written)
    data["orgs"] = [{**data["orgs"][at % 4], "org": f"org{at:04}"} for at in range(1000)]
    fleet.write({"large.html": text.replace(written, json.dumps(data))})
    page.goto((fleet.folder / "large.html").as_uri())
    expect(page.locator("#shown")).to_contain_text("1,000 of 1,000")
    page.fill("#find", "org0999")
    expect(page.get_by_role("link", name="org0999")).to_be_in_viewport()


def test_an_org_that_cannot_be_read_says_why_and_has_no_link(page, lake):
    lake.deploy(GUESTS)
    for org in ["acme", "broken"]:
        lake.send_guest(org)
    entries = list((lake.folder / "lake/broken").glob("**/journal/*/*.json"))
    assert entries
    for entry in entries:
        entry.write_text("not JSON")
    lake.run("report", "--all-orgs", "-o", "fleet.html", exits=[0, 1])
    page.goto((lake.folder / "fleet.html").as_uri())
    broken, acme = rows(page, "orgs")
    assert (broken["Org"], broken["Health"], broken["Backlog"]) == ("broken", "unreadable", "")
    assert broken["Trouble"]
    assert acme["Health"] == "healthy"
    assert page.locator("#orgs a").all_inner_texts() == ["acme"]


def test_a_pipeline_without_orgs_has_a_page_too(page, lake):
    page.goto(lake.report("--all-orgs"))
    expect(page.locator("#orgs")).to_contain_text("No org has this pipeline yet")
