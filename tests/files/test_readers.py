"""ClickHouse, which reads Delta without delta-rs, finds the same rows in every layer."""

import subprocess
from collections import Counter

import chdb

import tools

HOTEL = tools.ROOT / "examples" / "hotel" / "definition"


def test_clickhouse_reads_every_table_of_the_hotel_example(lake):
    ticks = lake.scratch / "ticks"
    options = ["--out", ticks, "--bookings", "200", "--deltas", "11"]
    subprocess.run([tools.target_dir() / "debug" / "hotel-ticks", *options], check=True)
    lake.cli("deploy", HOTEL)
    # One at a time, so that tables have replaced files and a checkpoint.
    for tick in sorted(ticks.glob("*.zip")):
        lake.cli("run", tick)
    assert list(lake.path("silver").glob("*/_delta_log/*.checkpoint.parquet"))

    rows = Counter()
    for log in lake.path("").glob("*/*/_delta_log"):
        layer, name = log.parent.parts[-2:]
        expected = lake.delta(f"{layer}/{name}").to_pyarrow_dataset().to_table()
        found = chdb.query(f"select * from deltaLakeLocal('{log.parent}')", "ArrowTable")
        assert found.column_names == expected.column_names
        assert unordered(found.cast(expected.schema)) == unordered(expected), (layer, name)
        assert lake.query(f"select count(*) as n from {layer}.{name}") == [{"n": len(found)}]
        rows[layer] += len(found)
    assert set(+rows) == {"bronze", "silver", "quarantine", "gold", "control"}


def unordered(table):
    return Counter(repr(row) for row in table.to_pylist())
