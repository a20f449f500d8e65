"""What only the command line or another reader shows of models; see also tests/engine/models."""

import csv
import io
import json
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest

from local_lake import Lake, contract

HOTEL = Path(__file__).parents[2] / "examples" / "hotel" / "definition"
SHEET = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"

TYPES = {"id": "long", "shop": "string", "amount": "long"}
TOTALS = "select shop, sum(amount) as total from gold.paid group by shop"
NOT_NEGATIVE = {"name": "not_negative", "check": "total >= 0"}
PUBLISHED = [{"shop": "north", "total": 30}, {"shop": "south", "total": 40}]

FORMULAS = ["=1+1", "+1", "-1", "@sum(a1)", " =1+1", "\t=1+1"]
BIG = 9007199254740993
FAILS_ON_A_ROW = "select 1 / (id - 3) as quotient from silver.sales"


def model(name, sql, **more):
    return {f"gold/{name}.yml": {"table_name": name, "sql": sql, **more}}


def paid(condition="amount > 0"):
    return model("paid", f"select * from silver.sales where {condition}", view=True)


def sell(lake, *sales):
    lake.load({"sales.parquet": dict(zip(TYPES, zip(*sales, strict=True), strict=True))})


def revenue(lake, *options):
    done = lake.cli("query", "select * from gold.revenue order by shop", "--json", *options)
    return json.loads(done.stdout)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def shops(tmp_path):
    """Four sales, a view that leaves out the refund, and each shop's total of the rest."""
    lake = Lake(tmp_path)
    totals = model("revenue", TOTALS, primary_key=["shop"], quality=[NOT_NEGATIVE])
    lake.deploy(contract("sales", types=TYPES) | paid() | totals)
    sell(lake, (1, "north", 10), (2, "north", 20), (3, "south", 40), (4, "south", -90))
    return lake


@pytest.fixture
def undeployed(tmp_path):
    lake = Lake(tmp_path)
    lake.define(contract("sales", types=TYPES) | paid() | model("revenue", TOTALS))
    return lake


# Descriptions


def described(layer, table=None, column=None, *, wider=False):
    """The file of `sales` or of `revenue`, with these descriptions, and perhaps one more column."""
    said = {"description": table} if table else {}
    of_column = {"description": column} if column else {}
    if layer == "gold":
        sql = TOTALS.replace(" from", ", count(*) as sales from") if wider else TOTALS
        schema = [{"name": "shop", "type": "string", **of_column}]
        return model("revenue", sql, schema=schema, **said)
    types = TYPES | ({"note": "string"} if wider else {})
    schema = [{"name": name, "type": kind} for name, kind in types.items()]
    schema[1] |= of_column
    return contract("sales", schema=schema, **said)


def descriptions(lake, table):
    """The table's and its columns', as `deltalake` reads them."""
    delta = lake.delta(table)
    fields = [field for field in delta.schema().fields if "comment" in field.metadata]
    return delta.metadata().description or None, {f.name: f.metadata["comment"] for f in fields}


@pytest.mark.parametrize("table", ["silver/sales", "gold/revenue"])
def test_descriptions_are_set_changed_and_removed_by_one_commit_without_rows(shops, table):
    layer = table.split("/")[0]
    shops.deploy(described(layer))
    assert descriptions(shops, table) == (None, {})
    files = sorted(shops.delta(table).file_uris())

    for of_table, of_column in [("Sales.", "Its name."), ("Vendas, só.", 'A "b".'), (None, None)]:
        version = shops.delta(table).version()
        shops.deploy(described(layer, of_table, of_column))
        assert descriptions(shops, table) == (of_table, {"shop": of_column} if of_column else {})
        assert shops.delta(table).version() == version + 1
        assert sorted(shops.delta(table).file_uris()) == files


@pytest.mark.parametrize("table", ["silver/sales", "gold/revenue"])
def test_descriptions_outlive_a_tick_a_new_column_and_cleanup(shops, table):
    layer = table.split("/")[0]
    expected = ("Sales.", {"shop": "Its name."})
    shops.deploy(described(layer, "Sales.", "Its name."))
    columns = len(shops.delta(table).schema().fields)

    sell(shops, (5, "west", 9))
    assert descriptions(shops, table) == expected
    shops.deploy(described(layer, "Sales.", "Its name.", wider=True))
    assert len(shops.delta(table).schema().fields) == columns + 1
    assert descriptions(shops, table) == expected
    shops.cli("maintain", "--yes", "--keep-days", "0")
    assert descriptions(shops, table) == expected


def test_descriptions_are_in_a_first_commit_and_in_the_report(undeployed, tmp_path):
    in_silver = described("silver", "Each sale", "Where it was sold")
    undeployed.deploy(in_silver | described("gold", "Takings by shop", "Who took it"))
    sell(undeployed, (1, "north", 10))
    assert descriptions(undeployed, "silver/sales") == ("Each sale", {"shop": "Where it was sold"})
    assert descriptions(undeployed, "gold/revenue") == ("Takings by shop", {"shop": "Who took it"})

    undeployed.cli("report", "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in ("Each sale", "Where it was sold", "Takings by shop", "Who took it"):
        assert text in page


def test_show_tables_and_describe_give_kinds_types_and_descriptions(shops):
    shops.deploy(described("gold", "Takings.", "Its name."))
    tables = {row["name"]: (row["kind"], row["description"]) for row in shops.query("show tables")}
    assert tables["gold.revenue"] == ("table", "Takings.")
    assert tables["gold.paid"] == ("view", None)
    assert tables["silver.sales"] == ("table", None)
    assert not shops.path("gold/paid").exists()

    first = shops.query("describe gold.revenue")[0]
    assert first == {"name": "shop", "type": "string", "description": "Its name."}
    assert {row["name"]: row["type"] for row in shops.query("describe gold.paid")} == TYPES
    assert "gold.revenue" in shops.cli("query", "describe gold.revenu", code=1).stderr


# Results in files


def written(lake, sql, extension):
    path = lake.scratch / f"result.{extension}"
    assert lake.cli("query", sql, "-o", path).stdout == ""
    return path


def csv_rows(path):
    return list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))


def sheet_rows(path):
    """Each cell is a text, or a float where Excel would take it for a number."""
    with zipfile.ZipFile(path) as workbook:
        sheet = ElementTree.fromstring(workbook.read("xl/worksheets/sheet1.xml"))
    assert not list(sheet.iter(f"{SHEET}f")), "a cell has a formula"

    def value(cell):
        text = "".join(cell.itertext())
        return text if cell.get("t") == "inlineStr" else float(text)

    return [[value(cell) for cell in row] for row in sheet.iter(f"{SHEET}row")]


def test_text_never_becomes_a_formula(shops):
    sell(shops, *[(10 + at, text, -5) for at, text in enumerate(FORMULAS)])
    sql = 'select shop as "=shop", amount from silver.sales where id >= 10 order by id'

    marked = [[f"'{text}", "-5"] for text in FORMULAS]
    assert csv_rows(written(shops, sql, "csv")) == [["'=shop", "amount"], *marked]
    as_they_are = [[text, -5.0] for text in FORMULAS]
    assert sheet_rows(written(shops, sql, "xlsx")) == [["=shop", "amount"], *as_they_are]
    assert pq.read_table(written(shops, sql, "parquet"))["=shop"].to_pylist() == FORMULAS


def test_big_integers_keep_their_digits_and_other_values_their_types(shops):
    sql = f"select {BIG} as big, 12.50::decimal(10,2) as price, date '2026-05-01' as day"
    assert csv_rows(written(shops, sql, "csv"))[1] == [str(BIG), "12.50", "2026-05-01"]
    excels_day = (date(2026, 5, 1) - date(1899, 12, 30)).days
    assert sheet_rows(written(shops, sql, "xlsx"))[1] == [str(BIG), 12.5, excels_day]
    row = {"big": BIG, "price": Decimal("12.50"), "day": date(2026, 5, 1)}
    assert pq.read_table(written(shops, sql, "parquet")).to_pylist() == [row]


def test_an_empty_result_still_has_its_columns(shops):
    sql = "select id, shop from silver.sales where id < 0"
    assert csv_rows(written(shops, sql, "csv")) == [["id", "shop"]]
    assert sheet_rows(written(shops, sql, "xlsx")) == [["id", "shop"]]
    rows = pq.read_table(written(shops, sql, "parquet"))
    assert (rows.column_names, rows.num_rows) == (["id", "shop"], 0)


@pytest.mark.parametrize("extension", ["csv", "parquet", "xlsx"])
def test_a_failing_query_leaves_no_file_and_spoils_none(shops, tmp_path, extension):
    folder = tmp_path / "results"
    folder.mkdir()
    path = folder / f"result.{extension}"
    for sql in ("select nothing from silver.sales", FAILS_ON_A_ROW):
        shops.cli("query", sql, "-o", path, code=1)
        assert files_of(folder) == {}

    path.write_bytes(b"last month's")
    shops.cli("query", FAILS_ON_A_ROW, "-o", path, code=1)
    assert files_of(folder) == {path: b"last month's"}


@pytest.mark.parametrize("options", [[], ["--all-orgs"]])
@pytest.mark.parametrize("rows", ["(select distinct * from t) d", "t a join t b using (text)"])
def test_a_query_that_outgrows_memory_spills_and_leaves_no_file(shops, tmp_path, rows, options):
    spills = tmp_path / "spills"
    spills.mkdir()
    small = ["env", f"TICKLAKE_MEMORY_BYTES={16 << 20}", f"TMPDIR={spills}"]
    texts = "select repeat('x', 100) || n as text from generate_series(1, 300000) as g (n)"
    sql = f"with t as ({texts}) select count(*) as n from {rows}"
    done = shops.cli("query", sql, "--json", *options, prefix=small)
    assert json.loads(done.stdout) == [{"n": 300_000}]
    assert list(spills.iterdir()) == []


# Preview


def test_a_preview_shows_rows_and_differences_and_writes_nothing(shops):
    before = files_of(shops.folder)
    same = shops.cli("preview", shops.define({}), "revenue").stdout
    assert "the same as the published rows" in same

    folder = shops.define(paid("amount > 10"))
    preview = json.loads(shops.cli("preview", folder, "revenue", "--json").stdout)
    rows = sorted(preview["rows"], key=lambda row: row["shop"])
    assert rows == [{"shop": "north", "total": 20}, {"shop": "south", "total": 40}]
    assert preview["added"] == [{"shop": "north", "total": 20}]
    assert preview["removed"] == [{"shop": "north", "total": 30}]
    text = shops.cli("preview", folder, "revenue").stdout
    for line in ("Only in the preview", "Only in the published table", "rule not_negative passes"):
        assert line in text
    of_view = json.loads(shops.cli("preview", folder, "paid", "--json").stdout)
    assert sorted(row["id"] for row in of_view["rows"]) == [2, 3]
    assert files_of(shops.folder) == before


def test_a_preview_shows_the_rows_that_a_rule_would_reject_and_exits_1(shops):
    before = files_of(shops.folder)
    done = shops.cli("preview", shops.define(paid("true")), "revenue", code=1)
    assert "-50" in done.stdout
    assert "rule not_negative fails on 1 row" in done.stdout
    assert "would not be published" in done.stderr
    assert files_of(shops.folder) == before


def test_a_preview_and_a_dry_run_show_a_table_that_waits_for_a_failing_view(shops):
    sql = "select * from silver.sales where amount > 0"
    small = {"name": "small", "check": "amount < 30"}
    folder = shops.define(model("paid", sql, view=True, quality=[small]))
    done = shops.cli("preview", folder, "revenue", code=1)
    assert "rule small of gold.paid fails on 1 row" in done.stdout
    dry_run = shops.cli("deploy", folder, "--dry-run")
    assert "gold.revenue: 2 -> 2 rows" in dry_run.stdout


# Unit tests


def run_unit_test(lake, given, expect, code):
    case = {"name": "refunds", "table": "revenue", "given": {"silver.sales": given}}
    folder = lake.define({"tests/revenue.yml": [case | {"expect": expect}]})
    done = lake.cli("test", folder, code=code)
    assert not lake.folder.exists()
    return done.stdout + done.stderr


def test_a_unit_test_passes_or_shows_the_rows_that_differ(undeployed):
    given = [{"shop": "north", "amount": 10}, {"shop": "north", "amount": -5}]
    assert "1 test passed" in run_unit_test(undeployed, given, [{"total": 10}], code=0)

    said = run_unit_test(undeployed, given, [{"total": 5}], code=1)
    assert "FAILED  refunds (tests/revenue.yml:1)" in said
    assert 'missing    {"total":5}' in said
    assert 'unexpected {"total":10}' in said


@pytest.mark.parametrize(
    ("given", "expect", "message"),
    [
        ([{"amont": 10}], [], "silver.sales has no column amont"),
        ([{"amount": 10}], [{"totl": 10}], "revenue has no column totl"),
        ([{"amount": "ten"}], [], "the value of amount is no long"),
        ([{"amount": 10}], [{"total": "ten"}], "the value of total is no"),
    ],
)
def test_a_unit_test_names_a_wrong_column_or_type(undeployed, given, expect, message):
    assert message in run_unit_test(undeployed, given, expect, code=1)


def test_the_hotel_example_passes_its_unit_tests(tmp_path):
    lake = Lake(tmp_path)
    assert "2 tests passed" in lake.cli("test", HOTEL).stdout
    assert "1 test passed" in lake.cli("test", HOTEL, "cancelled").stdout


# Pins


def test_a_pin_is_listed_and_read_through_cleanup_until_it_is_released(shops):
    assert "pinned 2 tables as april" in shops.cli("pin", "april").stdout
    assert "already" in shops.cli("pin", "april", code=1).stderr
    assert "april" in shops.cli("pin").stdout

    sell(shops, (1, "north", 15))
    shops.cli("maintain", "--yes", "--keep-days", "0")
    assert revenue(shops) != PUBLISHED
    assert revenue(shops, "--at", "april") == PUBLISHED
    why = shops.cli("why", "gold.revenue", "--where", "shop = 'north'", "--since", "april")
    assert "amount: 10 -> 15" in why.stdout

    shops.cli("pin", "april", "--release")
    assert "april" not in shops.cli("pin").stdout
    assert "no pin" in shops.cli("query", "select 1", "--at", "april", code=1).stderr


def test_a_view_that_reads_the_clock_stands_still_in_a_pin(shops):
    shops.deploy(model("clock", "select now() as time", view=True))
    shops.cli("pin", "april")

    def time(*options):
        return shops.cli("query", "select * from gold.clock", "--json", *options).stdout

    assert time() != time()
    assert time("--at", "april") == time("--at", "april")


def test_a_moment_that_has_later_ticks_too_says_so(shops, tmp_path):
    rows = tmp_path / "sales.csv"
    rows.write_text("id,shop,amount\n9,west,1\n")
    ticks = [f"2026060{day}T120000__a" for day in (1, 2)]
    for tick in ticks:
        shops.cli("pack", rows, "--tick-id", tick, "-o", tmp_path / f"{tick}.zip")
    shops.cli("run", *[tmp_path / f"{tick}.zip" for tick in ticks])
    assert ticks[1] in shops.cli("query", "select 1", "--at", ticks[0]).stderr
    assert shops.cli("query", "select 1", "--at", ticks[1]).stderr == ""


def test_an_erasure_names_the_pin_that_it_changes(shops):
    shops.cli("pin", "april")
    erase = ("erase", "--table", "sales", "--key", "id=1")
    assert "april" in shops.cli(*erase, code=1).stdout
    assert revenue(shops, "--at", "april") == PUBLISHED
    assert "april" in shops.cli(*erase, "--yes").stdout
    assert revenue(shops, "--at", "april")[0] == {"shop": "north", "total": 20}


# Faults in a definition


def test_a_mapping_value_that_does_not_fit_its_type_is_refused_with_its_line(undeployed):
    typed = {"file": "shops.csv", "schema": [{"name": "target", "type": "integer"}]}
    mapping = "shop,target\nnorth,100\nsouth,plenty\n"
    folder = undeployed.define(
        {"pipeline.yml": {"mappings": [typed]}, "mappings/shops.csv": mapping}
    )
    for command in ("check", "deploy"):
        said = undeployed.cli(command, folder, code=1).stderr
        assert "mappings/shops.csv:3" in said
        assert "target" in said


def with_rule(**keys):
    return model("revenue", TOTALS, quality=[{"name": "odd", **keys}])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            model("paid", "select 1 as a", view=True, enrichments=[{"step": "s", "sql": "x"}]),
            "a view cannot have `enrichments`",
        ),
        (model("paid", "select * from gold.revenue", view=True), "a cycle among gold.paid"),
        (model("unread", "select nothing from silver.sales", view=True), "nothing"),
        (
            model("revenue", TOTALS, sources=[{"origem": "a", "sql": TOTALS}]),
            "both its own SQL and `sources`",
        ),
        (model("revenue", TOTALS, primary_key=["nothing"]), "nothing"),
        (with_rule(), "a rule needs exactly one of"),
        (with_rule(check="total > 0", unique="shop"), "a rule needs exactly one of"),
        (with_rule(check="nothing > 0"), "nothing"),
        (with_rule(check="total > 0", on_fail="quarantine"), "on_fail"),
        (with_rule(check="total > 0", column="shop"), "`column` goes only with `references`"),
        (with_rule(column="shop", references="sales.shop"), "as in gold.shops.id"),
        (with_rule(column="shop", references="gold.nothing.shop"), "gold.nothing"),
    ],
)
def test_a_faulty_view_or_rule_is_refused_with_its_file(undeployed, files, message):
    said = undeployed.cli("check", undeployed.define(files), code=1).stderr
    assert message in said
    assert next(iter(files)) in said
