"""Each logical type reaches bronze and silver as the nearest Delta type, with nothing lost."""

import base64
import datetime as dt
import io
import json
import struct
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import handmade as hm
from local_lake import ADOPTED_ROWS, INSTANT, contract, cycled, parquet
from writers import by_duckdb, by_fastparquet, by_polars

UUID = uuid.UUID("3f2b8c1e-5a47-4d09-9c1b-7e6a2d4f8b30")
FIRST, LAST = dt.datetime.min, dt.datetime.max
NOON = dt.datetime(2024, 7, 1, 12)


def of(kind, *values):
    return pa.array([*values, None], kind)


def same(kind, *values):
    return of(kind, *values), of(kind, *values)


def widened(kind, wider, *values):
    return of(kind, *values), of(wider, *values)


def decimals(precision, scale):
    most = Decimal(f"{10**precision - 1}e-{scale}")
    return same(pa.decimal128(precision, scale), most, most.copy_negate(), Decimal(0))


TEXT, LONGS = pa.string(), pa.list_(pa.int64())
# By column: what is sent, and what the tables hold.
FLAT = {
    "int8": same(pa.int8(), -128, 127),
    "int16": same(pa.int16(), -(2**15), 2**15 - 1),
    "int32": same(pa.int32(), -(2**31), 2**31 - 1),
    "int64": same(pa.int64(), -(2**63), 2**63 - 1),
    "uint8": widened(pa.uint8(), pa.int16(), 255),
    "uint16": widened(pa.uint16(), pa.int32(), 2**16 - 1),
    "uint32": widened(pa.uint32(), pa.int64(), 2**32 - 1),
    "uint64": widened(pa.uint64(), pa.decimal128(20, 0), 2**64 - 1),
    "half": (of(pa.float32(), 1.5, 65504).cast(pa.float16()), of(pa.float32(), 1.5, 65504)),
    "float": same(pa.float32(), float("nan"), -0.0, float("-inf"), 0.1),
    "decimal_1": decimals(1, 0),
    "decimal_18": decimals(18, 18),
    "decimal_38": decimals(38, 10),
    "decimal_50": (of(pa.decimal256(50, 1), Decimal(10**48)), of(TEXT, f"{10**48}.0")),
    "large_text": widened(pa.large_string(), TEXT, "a\0b", " "),
    "text_view": widened(pa.string_view(), TEXT, "longer than twelve bytes"),
    "category": (of(TEXT, "b", "a").dictionary_encode(), of(TEXT, "b", "a")),
    "fixed": widened(pa.binary(2), pa.binary(), b"\xff\0"),
    "uuid": (of(pa.binary(16), UUID.bytes).cast(pa.uuid()), of(TEXT, str(UUID))),
    "json": (of(TEXT, '{"a":  1.0}').cast(pa.json_()), of(TEXT, '{"a":  1.0}')),
    "date": same(pa.date32(), FIRST.date(), dt.date(1582, 10, 10), LAST.date()),
    "date64": widened(pa.date64(), pa.date32(), LAST.date()),
    "seconds": widened(pa.timestamp("s"), INSTANT, FIRST, NOON),
    "micros": same(INSTANT, FIRST, LAST),
    "zoneless": widened(pa.timestamp("us"), INSTANT, FIRST, LAST),
    "nanos": (of(pa.timestamp("ns", "Asia/Tokyo"), -1, 1999), of(INSTANT, -1, 1)),
    "time_ms": (of(pa.time32("ms"), 86_399_999), of(TEXT, "23:59:59.999000")),
    "time_ns": (of(pa.time64("ns"), 0, 1), of(TEXT, "00:00:00", "00:00:00.000000001")),
    "duration": (of(pa.duration("s"), -90), of(pa.int64(), -90_000_000)),
}
RECORD = pa.struct({"n": pa.int64(), "tags": pa.list_(TEXT)})
NESTED = {
    "list": same(LONGS, [1, None], []),
    "lists": same(pa.list_(LONGS), [[1], [], None]),
    "large_list": widened(pa.large_list(pa.uint8()), pa.list_(pa.int16()), [255]),
    "list_view": (of(pa.list_view(pa.duration("s")), [5]), of(LONGS, [5_000_000])),
    "vector": (pa.array([[1, 2]], pa.list_(pa.int64(), 2)), pa.array([[1, 2]], LONGS)),
    "records": same(pa.list_(RECORD), [{"n": 1, "tags": ["é"]}, None, {}]),
    "map": same(pa.map_(TEXT, LONGS), [("b", [1]), ("a", None)], []),
    "times": (
        of(pa.struct({"at": pa.timestamp("ms"), "for how long": pa.duration("ms")}), (LAST, 5)),
        of(
            pa.struct({"at": INSTANT, "for_how_long": pa.int64()}),
            (LAST.replace(microsecond=999000), 5000),
        ),
    ),
}
SPARK = {
    "int96": same(INSTANT, FIRST, LAST, NOON),
    "int96s": same(pa.list_(INSTANT), [LAST, None]),
    "decimal_9": decimals(9, 2),
    "decimal_18": decimals(18, 0),
    "list": NESTED["list"],
}
DUCKDB = {
    "uuid": (f"'{UUID}'::uuid", pa.array([str(UUID)])),
    "uuids": (f"{{'all': ['{UUID}'::uuid, null]}}", pa.array([{"all": [str(UUID), None]}])),
    "interval": ("interval '14 months 3 days 4.005 seconds'", pa.array(["P14M3DT4.005S"])),
    "intervals": ("[interval 1 month]", pa.array([["P1M0DT0.000S"]])),
    "enum": ("'b'::enum('a', 'b')", pa.array(["b"])),
    "midnight": ("time '24:00:00'", pa.array(["24:00:00"])),
    "unsigned": ("18446744073709551615::ubigint", pa.array([2**64 - 1], pa.decimal128(20, 0))),
    "no_end": ("'infinity'::timestamptz", pa.array([2**63 - 1], INSTANT)),
    "no_start": ("'-infinity'::date", pa.array([1 - 2**31], pa.date32())),
    "decimal_4": ("-1.5::decimal(4, 1)", pa.array([Decimal("-1.5")], pa.decimal128(4, 1))),
    "map": ("map {1: 'a'}", pa.array([[(1, "a")]], pa.map_(pa.int32(), TEXT))),
}


def sides(cases, rows):
    return [cycled({name: case[side] for name, case in cases.items()}, rows) for side in (0, 1)]


def with_pyarrow(cases, rows, **options):
    sent, expected = sides(cases, rows)
    return parquet(sent, **options), expected


def with_duckdb(rows):
    columns = ", ".join(f'{sql} as "{name}"' for name, (sql, _) in DUCKDB.items())
    written = by_duckdb(f"select range as id, {columns} from range({rows})")
    return written, cycled({name: value for name, (_, value) in DUCKDB.items()}, rows)


def with_polars(rows):
    cases = {name: FLAT[name] for name in ("uint64", "decimal_38", "nanos", "time_ns", "category")}
    sent, expected = sides(cases | {name: NESTED[name] for name in ("vector", "records")}, rows)
    frame = pl.DataFrame(sent).with_columns(
        pl.col("category").cast(pl.Enum(["a", "b"])), wait=pl.duration(milliseconds="id")
    )
    return by_polars(frame), expected.append_column("wait", [np.arange(rows) * 1000])


def with_pandas(rows, write):
    frame = pd.DataFrame(
        {
            "count": pd.array([2**62 + 1, None], "Int64"),
            "category": pd.Categorical(["b", None]),
            "at": pd.to_datetime([NOON, None]).as_unit("ns").tz_localize("America/Sao_Paulo"),
        }
    )
    frame = frame.iloc[np.arange(rows) % 2].set_index(pd.Index(np.arange(rows), name="id"))
    expected = {
        "count": of(pa.int64(), 2**62 + 1),
        "category": of(TEXT, "b"),
        "at": of(INSTANT, NOON.replace(hour=15)),
    }
    return write(frame), cycled(expected, rows)


def with_arrow_rs(rows):
    """It writes a type that Parquet lacks as a bare integer, and names it in its Arrow schema."""
    kinds = {"time": pa.time32("s"), "at": pa.timestamp("s"), "day": pa.date64()}
    bare = cycled({"time": of(pa.int32(), 3661), "at": [60], "day": [86_400_000]}, rows)
    hint, sink = pa.schema({"id": pa.int64(), **kinds}).serialize(), io.BytesIO()
    with pq.ParquetWriter(sink, bare.schema, store_schema=False) as writer:
        writer.write_table(bare)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(hint)})
    expected = {
        "time": of(TEXT, "01:01:01"),
        "at": pa.array([60_000_000], INSTANT),
        "day": [dt.date(1970, 1, 2)],
    }
    return sink.getvalue(), cycled(expected, rows)


def with_parquet_mr(rows):
    """The forms of Avro, Protobuf and Spark's legacy mode."""
    schema = [
        hm.leaf("id", hm.INT64),
        hm.leaf("enum", hm.BYTE_ARRAY, converted=hm.ENUM),
        hm.leaf("price", hm.BYTE_ARRAY, converted=hm.DECIMAL, decimal=(20, 2)),
        hm.leaf("bare", hm.INT64, hm.REPEATED),
        hm.group("two_levels", 1, hm.REQUIRED, hm.LIST),
        hm.leaf("array", hm.INT64, hm.REPEATED),
    ]
    ids = struct.pack(f"<{rows}q", *range(rows))
    one_each = hm.levels((0, rows)) + hm.levels((1, rows)) + ids
    data = [ids, hm.byte_arrays(b"RED") * rows, hm.byte_arrays(b"\xff") * rows, one_each, one_each]
    lists = pa.array([[row] for row in range(rows)])
    price = pa.array([Decimal("-0.01")], pa.decimal128(20, 2))
    expected = cycled({"enum": ["RED"], "price": price, "bare": lists, "two_levels": lists}, rows)
    return hm.file(schema, [hm.Page(page, rows) for page in data], rows, columns=5), expected


SOURCES = {
    "flat": lambda rows: with_pyarrow(FLAT, rows),
    "nested": lambda rows: with_pyarrow(NESTED, rows, data_page_version="2.0"),
    "spark": lambda rows: with_pyarrow(
        SPARK,
        rows,
        use_deprecated_int96_timestamps=True,
        use_compliant_nested_type=False,
        store_decimal_as_integer=True,
        store_schema=False,
    ),
    "duckdb": with_duckdb,
    "polars": with_polars,
    "pandas": lambda rows: with_pandas(rows, lambda frame: frame.to_parquet(index=True)),
    "fastparquet": lambda rows: with_pandas(
        rows, lambda frame: by_fastparquet(frame, compression="gzip", write_index=True)
    ),
    "arrow_rs": with_arrow_rs,
    "parquet_mr": with_parquet_mr,
}
TABLES = {f"{source}_{rows}": (source, rows) for source in SOURCES for rows in (6, ADOPTED_ROWS)}


@pytest.fixture(scope="module")
def expected(shared_lake):
    made = {table: SOURCES[source](rows) for table, (source, rows) in TABLES.items()}
    shared_lake.deploy({path: c for table in made for path, c in contract(table).items()})
    shared_lake.load({f"{table}.parquet": written for table, (written, _) in made.items()})
    return {table: rows for table, (_, rows) in made.items()}


@pytest.mark.parametrize("table", TABLES)
def test_a_type_keeps_its_values(shared_lake, expected, table):
    shared_lake.assert_holds(table, expected[table])


def test_json_text_becomes_a_nested_value_only_where_nothing_is_lost(lake):
    types = {"id": "long", "v": "struct<n: decimal(30,0), s: string>"}
    lake.deploy(contract("t", types=types))
    texts = [
        f'{{"n": {10**29 + 1}, "s": "\\"1\\\\"}}',
        '{"n": 1, "n": 2}',
        '{"n": 1.5}',
        '{"x": 1}',
    ]
    lake.load({"t.parquet": cycled({"v": texts}, 4)})
    assert lake.read("silver/t")["v"].to_pylist() == [{"n": 10**29 + 1, "s": '"1\\'}]
    rescued = lake.read("quarantine/t")["_metadata_rescued"].to_pylist()
    assert [json.loads(text)["v"] for text in rescued] == texts[1:]
