"""No statistic, in the Delta log or in a file, hides a row from a reader that filters."""

import datetime as dt
import struct
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import QueryBuilder

from local_lake import COPIED_ROWS, INSTANT, assert_same, contract, cycled, parquet

INF, NAN = float("inf"), float("nan")
NOON = dt.datetime(2024, 7, 1, 12, tzinfo=dt.UTC)


def micros(count):
    return NOON + dt.timedelta(microseconds=count)


def numbers(precision, scale, *texts):
    return pa.array(map(Decimal, texts), pa.decimal128(precision, scale))


# Each value is alone in a file at first, so it is both of that file's bounds.
EDGES = {
    "double": pa.array([NAN, INF, -INF, -0.0, 5e-324]),
    "float": pa.array([0.1, NAN, 3.4e38, 0.0, -0.1], pa.float32()),
    "long": pa.array([2**63 - 1, -(2**63), 2**53 + 1, 2**53, None]),
    "text": pa.array(["z" * 95 + "é", "z" * 96, "\U0010ffff", '"\\\n\0', ""]),
    "huge": numbers(38, 0, "9" * 38, "-" + "9" * 38, "1" + "0" * 37, "1", "0"),
    "price": numbers(18, 2, "9999999999999999.99", "9999999999999.99", "-0.01", "0", "0.1"),
    "tiny": numbers(18, 18, "1e-18", "-1e-18", "0.000999999999999999", "0", "0.3"),
    "at": pa.array([micros(1), micros(999), micros(-1), micros(1000), None], INSTANT),
    "far": pa.array([dt.datetime.min, dt.datetime.max, dt.datetime(1500, 1, 1), -1, 0], INSTANT),
    "day": pa.array([dt.date.min, dt.date.max, dt.date(1582, 10, 10), -1, None], pa.date32()),
    "flag": pa.array([True, False, None, True, False]),
    "bytes": pa.array([b"\xff", b"", b"\x80", None, b"a"]),
}


def literal(value, kind):
    """For DataFusion."""
    if pa.types.is_string(kind):
        return f"'{value}'"
    if pa.types.is_binary(kind):
        return f"X'{value.hex()}'"
    if pa.types.is_decimal(kind):
        return f"cast('{value:f}' as decimal({kind.precision}, {kind.scale}))"
    if pa.types.is_timestamp(kind):
        count = pa.scalar(value, kind).value
        return f"""arrow_cast({count}, 'Timestamp(Microsecond, Some("UTC"))')"""
    name = {"date32[day]": "date", "int64": "bigint"}
    return f"cast('{value}' as {name.get(str(kind), kind)})"


def assert_filters_find_every_row(lake, name, columns):
    """Four readers look for each value, and must find what a scan without a filter finds."""
    table = lake.delta(name)
    dataset, sql = table.to_pyarrow_dataset(), QueryBuilder().register("t", table)
    rows, frame = dataset.to_table(), pl.scan_delta(table)
    files = duckdb.connect().read_parquet(table.file_uris(), union_by_name=True)
    for column in columns:
        counts = pc.value_counts(rows[column])
        for scalar, count in zip(counts.field(0), counts.field(1).to_pylist(), strict=True):
            value, field = scalar.as_py(), pc.field(column)
            ours, theirs = pl.col(column), duckdb.ColumnExpression(column)
            if value is None:
                tests = field.is_null(), ours.is_null(), theirs.isnull(), "is null"
            else:
                tests = (
                    field.is_nan() if value != value else field == scalar,
                    ours == pl.lit(pl.Series(pa.array([scalar]))).first(),
                    theirs == duckdb.ConstantExpression(value).cast(files[column].types[0]),
                    f"= {literal(value, scalar.type)}",
                )
            found = [
                dataset.count_rows(filter=tests[0]),
                len(frame.filter(tests[1]).select("id").collect()),
                len(files.filter(tests[2]).select("id").fetchall()),
                len(pa.table(sql.execute(f'select id from t where "{column}" {tests[3]}'))),
            ]
            assert found == [count] * 4, (name, column, value)
    return rows


def test_edge_values_are_found_in_their_own_files_after_a_checkpoint_and_once_merged(lake):
    edges = cycled(EDGES, 5)
    lake.deploy(contract("t", key=()))
    lake.load({f"t/{row}.parquet": edges.slice(row, 1) for row in range(5)})

    # `late` has no value, and so no type, until the last of these ticks; `added` begins there.
    for tick in range(9):
        lake.cli(
            "run", lake.pack({"t.parquet": {"id": [5 + tick], "late": [None]}}), "--until=bronze"
        )
    last = {"id": [14], "late": [micros(1)], "added": [Decimal("1.5")]}
    lake.load({"t.parquet": last})
    columns = [*EDGES, "late", "added"]
    assert list(lake.path("bronze/t/_delta_log").glob("*10.checkpoint.parquet"))
    assert len(lake.delta("bronze/t").file_uris()) == 15
    rows = assert_filters_find_every_row(lake, "bronze/t", columns)
    assert rows["late"].drop_null().to_pylist() == last["late"]

    lake.load({"t.parquet": {"id": [15]}})
    assert [len(lake.delta(f"{layer}/t").file_uris()) for layer in ("bronze", "silver")] == [1, 1]
    assert_same(assert_filters_find_every_row(lake, "bronze/t", columns).sort_by("id")[:5], edges)
    assert_same(lake.read("silver/t"), lake.read("bronze/t").select(["id", *columns]))


def test_edge_values_are_found_in_copied_chunks(lake):
    lake.deploy(contract("t", key=()))
    lake.load({"t.parquet": parquet(cycled(EDGES, COPIED_ROWS), store_decimal_as_integer=True)})
    assert len(assert_filters_find_every_row(lake, "silver/t", EDGES)) == COPIED_ROWS


@pytest.mark.parametrize("rows", [2, COPIED_ROWS])
def test_a_sources_false_statistics_are_not_passed_on(lake, rows):
    true = parquet(cycled({"n": [1000, 2**40], "s": ["a", "zebra"]}, rows), store_schema=False)
    start = len(true) - 8 - struct.unpack("<I", true[-8:-4])[0]
    footer = true[start:].replace(struct.pack("<q", 2**40), struct.pack("<q", 1001))
    false = true[:start] + footer.replace(b"zebra", b"aaaaa")
    assert false != true
    lake.deploy(contract("t", key=()))
    lake.load({"t.parquet": false})
    for layer in ("bronze", "silver"):
        found = assert_filters_find_every_row(lake, f"{layer}/t", ["n", "s"])
        assert set(found["n"].to_pylist()) == {1000, 2**40}
    assert lake.query("select count(*) as n from silver.t where s = 'zebra'") == [{"n": rows // 2}]


@pytest.mark.parametrize("rows", [2, COPIED_ROWS])
def test_a_decimal_with_more_digits_than_its_type_is_set_aside(lake, rows):
    overfull = numbers(9, 2, "1.50", "123456.78").view(pa.decimal128(5, 2))
    lake.deploy(contract("t"))
    lake.load({"t.parquet": parquet(cycled({"v": overfull}, rows), store_decimal_as_integer=True)})
    assert_filters_find_every_row(lake, "bronze/t", ["v"])
    assert lake.read("silver/t")["v"].to_pylist() == [Decimal("1.50")] * (rows // 2)
    rescued = lake.read("quarantine/t")["_metadata_rescued"].to_pylist()
    assert rescued == ['{"v":"123456.78"}'] * (rows // 2)
