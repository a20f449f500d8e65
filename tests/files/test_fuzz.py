"""Damaged Parquet rejects its tick or loads whole, and never takes the worker down.

FUZZ_SEED and FUZZ_TICKS choose other damage, and more of it.
"""

import datetime as dt
import os
import random
import struct
from collections import Counter
from decimal import Decimal

import pyarrow as pa

from local_lake import COPIED_ROWS, contract, cycled, parquet
from writers import by_duckdb, by_polars

SEED = int(os.environ.get("FUZZ_SEED", "1"))
TICKS = int(os.environ.get("FUZZ_TICKS", "240"))
FLAT = {
    "text": ["prefix a", "prefix b", None],
    "price": [Decimal("1.5"), None],
    "at": [dt.datetime(2024, 1, 1)],
}
NESTED = FLAT | {
    "records": [[{"n": 1, "tags": ["a", None]}], [], None],
    "map": pa.array([[("k", 1.5)], None], pa.map_(pa.string(), pa.float64())),
}
DELTAS = {"id": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY"}
# Large numbers as Thrift and as plain encodings write them.
HUGE = [b"\xfe\xff\xff\xff\x0f", b"\xff\xff\xff\xff\x7f", b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\1"]


def originals():
    table, large = cycled(NESTED, 12), cycled(FLAT, COPIED_ROWS).drop_columns("id")
    for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd"):
        yield parquet(table, compression=codec, store_schema=False)
    yield parquet(table, compression="none", data_page_version="2.0", row_group_size=5)
    yield parquet(table, compression="none", use_dictionary=False, column_encoding=DELTAS)
    yield parquet(table, compression="none", use_deprecated_int96_timestamps=True)
    yield parquet(large, store_schema=False, store_decimal_as_integer=True)
    yield by_polars(table.drop_columns("map"))
    yield by_duckdb("from source", table, ", parquet_version v2, codec uncompressed")


def damage(original, rng):
    """Half of the changes fall in the pages, and half in the footer."""
    data = bytearray(original)
    footer = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = rng.randrange(*rng.choice([(4, footer), (footer, len(data) - 8)]))
        patch = rng.choice(
            [bytes([data[at] ^ 1 << rng.randrange(8)]), rng.randbytes(1), b"\0", rng.choice(HUGE)]
        )
        data[at : at + len(patch)] = patch
    return bytes(data)


def test_no_damage_ends_the_run_or_leaves_a_table_unreadable(lake):
    rng, files = random.Random(SEED), list(originals())
    tables = [f"t{number}" for number in range(len(files))]
    lake.deploy({path: c for table in tables for path, c in contract(table, key=()).items()})
    whole = [lake.pack({f"{t}.parquet": file}) for t, file in zip(tables, files, strict=True)]
    damaged = [
        lake.pack({f"{tables[n % len(files)]}.parquet": damage(files[n % len(files)], rng)})
        for n in range(TICKS)
    ]
    outcomes = lake.outcomes(whole + damaged)

    assert outcomes[: len(whole)] == [("done", None)] * len(whole)
    statuses = Counter(status for status, _ in outcomes[len(whole) :])
    assert statuses.keys() == {"done", "rejected"}, f"seed {SEED}: {statuses}"
    assert all(".parquet" in reason for status, reason in outcomes if status == "rejected")
    done = {
        t.stem for t, (status, _) in zip(whole + damaged, outcomes, strict=True) if status == "done"
    }
    for layer in ("bronze", "silver"):
        found = [lake.read(f"{layer}/{table}", ["_metadata_tick_id"]) for table in tables]
        assert {tick for rows in found for tick in rows["_metadata_tick_id"].to_pylist()} == done
