"""The DuckDB export as DuckDB reads it, what stops it, and the way back into a tick."""

import json
import os
import zipfile
from contextlib import contextmanager
from decimal import Decimal

import duckdb
import pytest

import tools
from local_lake import Lake, contract

ON = {"pipeline.yml": "duckdb_export: true"}
FULL = {"mode": "full"}


@pytest.fixture(autouse=True)
def _duckdb_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{tools.find('duckdb').parent}{os.pathsep}{os.environ['PATH']}")


@contextmanager
def export_of(lake):
    with zipfile.ZipFile(lake.path("bronze.duckdb.zip")) as archive:
        assert archive.namelist() == ["bronze.duckdb"]
        path = archive.extract("bronze.duckdb", lake.scratch)
    with duckdb.connect(path, read_only=True) as db:
        yield lambda sql: db.sql(f"{sql} order by all").fetchall()


def status(lake, tick):
    return json.loads(lake.cli("status", tick.stem, "--json", code=None).stdout)


def test_it_has_each_keys_latest_row_from_the_newest_full_tick_onward(lake):
    lake.deploy(
        ON
        | contract("guests", incremental={"watermark_column": "seen"})
        | contract("not-yet", types={"id": "long"})
    )
    ticks = [
        lake.pack({"guests.parquet": {"id": [9], "seen": [9], "v": ["superseded"]}}),
        lake.pack(
            {"guests.parquet": {"id": [1, 2, 3], "seen": [5, 5, 5], "v": ["a", "b", "c"]}}, FULL
        ),
        lake.pack(
            {
                "guests.parquet": {
                    "id": [1, 2, 3, None, None],
                    "seen": [4, 5, None, 1, 1],
                    "v": ["stale", "tie", "undated", "x", "y"],
                    'it\'s "new"': [1, 2, 3, 4, 5],
                },
                "log.parquet": {"line": ["same", "same"], "tags": [[{"k": 1}], None]},
            }
        ),
    ]
    lake.cli("run", ticks[2], ticks[1])
    lake.cli("run", ticks[0], "--until", "bronze")
    with export_of(lake) as rows:
        assert rows('select id, v, "it\'s_""new""" from bronze_guests') == [
            (1, "a", None),
            (2, "tie", 2),
            (3, "c", None),
            (None, "x", 4),
            (None, "y", 5),
        ]
        assert rows("select line, tags from bronze_log") == [("same", [{"k": 1}]), ("same", None)]
        assert rows('select count(id) from "bronze_not-yet"') == [(0,)]
        names = rows("select column_name from duckdb_columns() where table_name = 'bronze_guests'")
        assert {name for (name,) in names} == set(lake.read("bronze/guests").column_names)


def test_a_deploy_redoes_it_with_keys_as_silver_reads_them(lake):
    lake.load({"t.parquet": {"code": ["1", "01"], "version": ["10", "9"]}})
    assert not lake.path("bronze.duckdb.zip").exists()
    schema = [
        {"name": "id", "type": "long", "previous_names": ["code"]},
        {"name": "version", "type": "long"},
    ]
    lake.deploy(ON | contract("t", schema=schema, incremental={"watermark_column": "version"}))
    lake.cli("run")
    with export_of(lake) as rows:
        assert rows("select code, version from bronze_t") == [("1", "10")]


@pytest.mark.parametrize("origin", ["another program", "changed by hand"])
def test_a_file_that_ticklake_did_not_write_holds_ticks_back_until_it_is_moved(lake, origin):
    lake.deploy(ON)
    lake.load({"t.parquet": {"id": [1]}})
    export = lake.path("bronze.duckdb.zip")
    with zipfile.ZipFile(export, "w" if origin == "another program" else "a") as archive:
        archive.writestr("theirs.duckdb", "precious" * 20)
    theirs, tick = export.read_bytes(), lake.pack({"t.parquet": {"id": [2]}})
    assert "never overwritten" in lake.cli("run", tick, code=1).stderr
    assert export.read_bytes() == theirs
    assert status(lake, tick)["status"] == "failed"
    assert "bronze.duckdb.zip" in status(lake, tick)["reason"]

    export.rename(lake.scratch / "theirs.zip")
    lake.cli("run")
    assert status(lake, tick)["status"] == "done"
    with export_of(lake) as rows:
        assert rows("select id from bronze_t") == [(1,), (2,)]


def test_without_duckdb_ticks_wait_and_say_why(lake):
    lake.deploy(ON)
    tick = lake.pack({"t.parquet": {"id": [1]}})
    missing = ["env", f"TICKLAKE_DUCKDB={lake.scratch}/nothing"]
    assert "TICKLAKE_DUCKDB" in lake.cli("run", tick, code=1, prefix=missing).stderr
    assert not lake.path("bronze").exists()
    lake.cli("run")
    assert status(lake, tick)["status"] == "done"


def test_an_export_that_keeps_failing_is_got_round_by_turning_it_off(lake):
    program = lake.scratch / "failing"
    program.write_text('#!/bin/sh\n[ "$1" = -version ] || { echo "IO Error: full" >&2; exit 1; }\n')
    program.chmod(0o755)
    failing = ["env", f"TICKLAKE_DUCKDB={program}"]
    lake.deploy(ON)
    tick = lake.pack({"t.parquet": {"id": [1]}})
    assert "IO Error: full" in lake.cli("run", tick, code=1, prefix=failing).stderr
    assert status(lake, tick)["status"] == "failed"
    lake.deploy({"pipeline.yml": "duckdb_export: false"})
    lake.cli("run", prefix=failing)
    assert status(lake, tick)["status"] == "done"
    assert lake.query("select id from bronze.t") == [{"id": 1}]


def test_the_next_export_removes_the_rows_that_a_killed_one_left_in_tmpdir(lake):
    program, scratch = lake.scratch / "killing", lake.scratch / "tmp"
    program.write_text('#!/bin/sh\n[ "$1" = -version ] || kill -9 $PPID\n')
    program.chmod(0o755)
    scratch.mkdir()
    lake.deploy(ON)
    prefix = ["env", f"TMPDIR={scratch}"]
    tick = lake.pack({"t.parquet": {"id": [1]}})
    lake.cli("run", tick, code=-9, prefix=[*prefix, f"TICKLAKE_DUCKDB={program}"])
    assert list(scratch.rglob("*.parquet"))
    lake.cli("run", prefix=prefix)
    assert not list(scratch.rglob("*.parquet"))
    with export_of(lake) as rows:
        assert rows("select id from bronze_t") == [(1,)]


def test_an_erasure_reaches_it_and_turning_it_off_deletes_it(lake):
    lake.deploy(ON | contract("t"))
    lake.load({"t.parquet": {"id": [1, 2, 3]}})
    lake.cli("erase", "--table", "t", "--key", "id=1", "--yes")
    with export_of(lake) as rows:
        assert rows("select id from bronze_t") == [(2,), (3,)]
    lake.deploy({"pipeline.yml": "duckdb_export: false"})
    lake.cli("run")
    assert not lake.path("bronze.duckdb.zip").exists()


def test_a_packed_export_gives_another_lake_the_same_silver(lake, tmp_path):
    definition = contract("a__b") | contract("empty", types={"id": "long"})
    lake.deploy(ON | definition)
    lake.load({"a__b/1.parquet": {"id": [1, 2, 1], "Preço": [Decimal("1.50"), None, Decimal(3)]}})
    other, tick = Lake(tmp_path, "other"), tmp_path / "first.zip"
    packed = other.cli("pack", lake.path("bronze.duckdb.zip"), "-o", tick, "--json")
    assert json.loads(packed.stdout)["mode"] == "full"
    other.deploy({})
    other.cli("run", tick)
    sql = "select id, preço, _metadata_row_hash from silver.a__b order by id"
    assert len(lake.query(sql)) == 2
    assert other.query(sql) == lake.query(sql)


def test_another_programs_database_is_packed_without_loss(lake):
    path, tick = lake.scratch / "it's old.duckdb", lake.scratch / "first.zip"
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    with duckdb.connect(path) as db:
        db.sql(f"""
            create table bronze_Sales as select 12345678901234567890123::hugeint as "the ""sum",
                '{uuid}'::uuid as u, to_microseconds(-1) as i, [1::hugeint] as l,
                'a'::enum('a') as e, {{'UUID': 1}} as named, {{'a': 1::hugeint}} as typed;
            create table _state as select 1 as n;
            create view bronze_view as select 1 as n""")
    before = path.read_bytes()
    assert "_state is left out" in lake.cli("pack", path, "-o", tick).stderr
    assert path.read_bytes() == before
    lake.cli("run", tick)
    (row,) = lake.read("bronze/sales", ["u"]).select(range(7)).to_pylist()
    plain = [12345678901234567890123, uuid, "-00:00:00.000001", [1], "a"]
    assert list(row.values()) == [*plain, {"UUID": 1}, "{'a': 1}"]


def test_what_is_no_database_is_refused_by_name(lake):
    garbage, empty = lake.scratch / "garbage.duckdb", lake.scratch / "empty.duckdb"
    garbage.write_text("not a database")
    duckdb.connect(empty).close()
    tick = lake.pack({"t.parquet": {"id": [1]}})
    for path, cause in [(garbage, "DuckDB"), (empty, "no table"), (tick, "0 DuckDB databases")]:
        said = lake.cli("pack", path, "-o", lake.scratch / "out.zip", code=1).stderr
        assert path.name in said
        assert cause in said
    assert "the output too" in lake.cli("pack", tick, "-o", tick, code=1).stderr


def test_it_follows_text_watermarks_deletes_without_one_and_an_undo(lake):
    keys = {"incremental": {"watermark_column": "w"}, "silver": {"deleted_when": "v = 'gone'"}}
    lake.deploy(ON | contract("t", **keys))
    lake.load({"t.parquet": {"id": [1, 1, 2], "w": ["10", "9", "9"], "v": ["a", "b", "c"]}})
    later = lake.pack({"t.parquet": {"id": [2, 2], "w": [None, "1"], "v": ["gone", "d"]}})
    lake.cli("run", later)
    with export_of(lake) as rows:
        assert rows("select v from bronze_t") == [("a",), ("d",)]
    lake.cli("undo", later.stem, "--yes")
    with export_of(lake) as rows:
        assert rows("select v from bronze_t") == [("a",), ("c",)]
