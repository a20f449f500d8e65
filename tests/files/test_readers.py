"""ClickHouse, which reads Delta without delta-rs, finds the same rows in every layer."""

import subprocess
from collections import Counter

import chdb
import pytest

import tools
from local_lake import contract


@pytest.fixture(autouse=True)
def _beside_the_lake(lake, monkeypatch):
    """chDB reads only under its working folder."""
    monkeypatch.chdir(lake.scratch)


def assert_read_alike(lake):
    rows = Counter()
    for log in lake.path("").glob("*/*/_delta_log"):
        layer, name = log.parent.parts[-2:]
        expected = lake.delta(f"{layer}/{name}").to_pyarrow_dataset().to_table()
        found = chdb.query(f"select * from deltaLakeLocal('{log.parent}')", "ArrowTable")
        assert found.column_names == expected.column_names
        assert unordered(found.cast(expected.schema)) == unordered(expected), (layer, name)
        rows[layer] += len(found)
    assert set(+rows) == {"bronze", "silver", "quarantine", "gold", "control"}


def unordered(table):
    return Counter(repr(row) for row in table.to_pylist())


def test_every_table_of_the_hotel_example(lake):
    options = ["--out", "ticks", "--bookings", "200"]
    subprocess.run([tools.target_dir() / "debug" / "hotel-ticks", *options], check=True)
    lake.cli("deploy", tools.ROOT / "examples" / "hotel" / "definition")
    lake.cli("run", *lake.scratch.glob("ticks/*.zip"))
    assert_read_alike(lake)


def test_tables_with_a_checkpoint_replaced_files_and_a_column_added_later(lake):
    gold = {"table_name": "g", "sources": [{"origem": "a", "sql": "select * from silver.t"}]}
    lake.deploy(contract("t") | {"gold/g.yml": gold})
    for number in range(12):
        later = {"later": ["x", "y"]} if number > 5 else {}
        lake.load({"t.parquet": {"id": [number % 7, None], "n": [number, number], **later}})
    assert list(lake.path("silver/t/_delta_log").glob("*.checkpoint.parquet"))
    assert_read_alike(lake)
