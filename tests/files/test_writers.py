"""The same rows are the same values, with the same hashes, whoever encodes them and however."""

import datetime as dt
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from local_lake import COPIED_ROWS, INSTANT, assert_same, contract, cycled, parquet
from writers import by_duckdb, by_fastparquet, by_polars

WHEN = dt.datetime(2024, 2, 29, 23, 59, 59, 999999)
VALUES = {
    "small": pa.array([-(2**29), 2**29, None, 0, 7], pa.int32()),
    "ratio": pa.array([0.1, -0.0, float("inf"), None, 5e-324]),
    "flag": pa.array([True, False, None, True, True]),
    "text": pa.array(["", "ação 😀", "NA", "01", None]),
    "bytes": pa.array([b"\xff\x00", None, b"", b"a", b"ab"]),
    "day": pa.array([dt.date(1700, 1, 1), None, dt.date(1969, 12, 31), WHEN.date(), WHEN.date()]),
    "at": pa.array([WHEN, dt.datetime(1969, 12, 31, 23, 59, 59, 1), None, WHEN, WHEN], INSTANT),
    "price": pa.array(
        [Decimal("-0.01"), Decimal("19.99"), Decimal("9999999999.99"), Decimal(0), None],
        pa.decimal128(12, 2),
    ),
}
TYPES = {
    "id": "long",
    "small": "integer",
    "ratio": "double",
    "flag": "boolean",
    "text": "string",
    "bytes": "binary",
    "day": "date",
    "at": "timestamp",
    "price": "decimal(12,2)",
}


def encoded(**encodings):
    return partial(parquet, use_dictionary=False, column_encoding=encodings)


def through_fastparquet(table, **options):
    """It has no date or decimal type, so those arrive as timestamps and floats."""
    frame = table.to_pandas(date_as_object=False).astype({"price": float, "flag": "boolean"})
    frame["day"] = frame["day"].astype("datetime64[ns]")
    frame["at"] = frame["at"].astype("datetime64[ns, UTC]")
    return by_fastparquet(frame, object_encoding={"text": "utf8", "bytes": "bytes"}, **options)


WRITERS = {
    **{
        f"pyarrow-{codec}-v{version}": partial(
            parquet, compression=codec, data_page_version=f"{version}.0", data_page_size=2000
        )
        for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")
        for version in (1, 2)
    },
    "pyarrow-plain": partial(parquet, use_dictionary=False, write_statistics=False),
    "pyarrow-dictionary-overflow": partial(parquet, dictionary_pagesize_limit=8),
    "pyarrow-indexed": partial(parquet, write_page_index=True, write_page_checksum=True),
    "pyarrow-delta": encoded(
        id="DELTA_BINARY_PACKED",
        small="DELTA_BINARY_PACKED",
        text="DELTA_BYTE_ARRAY",
        bytes="DELTA_LENGTH_BYTE_ARRAY",
        price="DELTA_BYTE_ARRAY",
        flag="RLE",
    ),
    "pyarrow-split": encoded(**dict.fromkeys(("id", "ratio", "price"), "BYTE_STREAM_SPLIT")),
    "spark-legacy": partial(parquet, flavor="spark", version="1.0", store_schema=False),
    "spark-standard": partial(parquet, store_decimal_as_integer=True, store_schema=False),
    "pandas": lambda table: table.to_pandas().to_parquet(),
    **{
        f"polars-{codec}": partial(by_polars, compression=codec)
        for codec in ("zstd", "lz4", "gzip")
    },
    "duckdb-v1": partial(by_duckdb, "from source"),
    "duckdb-v2": partial(by_duckdb, "from source", options=", parquet_version v2, codec zstd"),
    "fastparquet": partial(through_fastparquet, compression="snappy"),
    "fastparquet-int96": partial(through_fastparquet, compression="lz4", times="int96"),
}
SIZES = {"encoded": 5, "copied": COPIED_ROWS}


@pytest.fixture(scope="module")
def layers(shared_lake):
    shared_lake.deploy(contract("t", key=(), types=TYPES))
    shared_lake.load(
        {
            f"t/{writer}-{size}.parquet": write(cycled(VALUES, rows))
            for writer, write in WRITERS.items()
            for size, rows in SIZES.items()
        }
    )
    readers = (shared_lake.read, shared_lake.read_with_duckdb)
    return [read(f"{layer}/t") for layer in ("bronze", "silver") for read in readers]


def rows_of(table, writer, size):
    return table.filter(pc.field("_metadata_source_file") == f"t/{writer}-{size}.parquet")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("writer", WRITERS)
def test_values_and_hashes_do_not_depend_on_the_writer(layers, writer, size):
    hashes = rows_of(layers[0], "pyarrow-none-v1", "copied")["_metadata_row_hash"]
    assert len(hashes.unique()) == COPIED_ROWS
    expected = cycled(VALUES, SIZES[size])
    expected = expected.append_column("_metadata_row_hash", hashes[: SIZES[size]])
    for table in layers:
        assert_same(rows_of(table, writer, size), expected, exact_types=False)


def test_any_writers_empty_table_is_a_snapshot(lake):
    one = pa.table({"id": [1]})
    empty = {
        "pyarrow": parquet(one[:0]),
        "polars": by_polars(one[:0]),
        "duckdb": by_duckdb("from source", one[:0]),
        "fastparquet": by_fastparquet(one[:0].to_pandas()),
    }
    lake.deploy({path: c for table in empty for path, c in contract(table).items()})
    lake.load({f"{table}.parquet": one for table in empty})
    lake.cli(
        "run", lake.pack({f"{t}.parquet": file for t, file in empty.items()}, {"mode": "full"})
    )
    for table in empty:
        assert (len(lake.read(f"bronze/{table}")), len(lake.read(f"silver/{table}"))) == (1, 0)
