"""A time without a zone is read in the source's, as the system's own zone rules read it."""

import datetime as dt
import json
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from local_lake import COPIED_ROWS, INSTANT, assert_same, contract, cycled, parquet
from writers import by_duckdb, by_polars

# By zone: times that exist, those that happen twice among them, and one that the clocks skip.
ZONES = {
    "America/Sao_Paulo": (
        ["2018-11-03 23:59:59", "2018-11-04 01:00", "2019-02-16 23:30", "2019-02-17", "0001-01-02"],
        "2018-11-04T00:30:00",
    ),
    "America/New_York": (
        ["2024-11-03 01:30", "2024-11-03 02:00", "2150-07-01", "2150-01-01", "9999-12-31"],
        "2400-03-12T02:30:00",
    ),
    "Australia/Lord_Howe": (
        ["2024-04-07 01:45", "2024-10-06 02:30", "2100-02-28", "2104-02-29", "3000-07-01"],
        "2024-10-06T02:15:00",
    ),
}
WRITERS = {
    "pyarrow": parquet,
    "int96": lambda table: parquet(table, use_deprecated_int96_timestamps=True),
    "text": lambda table: parquet(table.cast(pa.schema({"id": pa.int64(), "at": pa.string()}))),
    "polars": by_polars,
    "duckdb": lambda table: by_duckdb("from source", table),
}


@pytest.mark.parametrize("zone", ZONES)
def test_a_repeated_time_is_the_first_and_a_skipped_one_is_set_aside(lake, zone):
    texts, skipped = ZONES[zone]
    times = [dt.datetime.fromisoformat(text) for text in texts]
    instants = [time.replace(tzinfo=ZoneInfo(zone)).astimezone(dt.UTC) for time in times]
    sent = cycled({"at": [*times, dt.datetime.fromisoformat(skipped)]}, 6)
    files = {f"t/{name}.parquet": write(sent) for name, write in WRITERS.items()}
    types = {"id": "long", "at": "timestamp"}
    lake.deploy(contract("t", key=(), types=types, source={"timezone": zone}))
    lake.load(files)

    kept = lake.read("silver/t", ("_metadata_source_file", "id"))
    assert_same(kept, pa.table({"at": pa.array(instants * len(files), INSTANT)}))
    assert len(kept["_metadata_row_hash"].unique()) == len(times)
    rescued = lake.read("quarantine/t")["_metadata_rescued"].to_pylist()
    found = [dt.datetime.fromisoformat(json.loads(text)["at"]) for text in rescued]
    assert found == [dt.datetime.fromisoformat(skipped)] * len(files)


def test_the_zone_moves_local_times_in_a_copied_row_group_and_no_instant(lake):
    noon = dt.datetime(2024, 7, 1, 12)
    instant, later = pa.array([noon], INSTANT), pa.array([noon.replace(hour=15)], INSTANT)
    sent = cycled({"local": [noon], "instant": instant}, COPIED_ROWS)
    spark = parquet(sent, use_deprecated_int96_timestamps=True, store_schema=False)
    source = {"timezone": "America/Sao_Paulo"}
    lake.deploy(contract("t", source=source) | contract("spark", source=source))
    lake.load({"t.parquet": sent, "spark.parquet": spark})
    lake.assert_holds("t", cycled({"local": later, "instant": instant}, COPIED_ROWS))
    lake.assert_holds("spark", cycled({"local": instant, "instant": instant}, COPIED_ROWS))


def test_sql_works_on_dates_that_nanoseconds_cannot_hold(lake):
    first, last = dt.datetime(1, 1, 1, tzinfo=dt.UTC), dt.datetime(9999, 12, 31, tzinfo=dt.UTC)
    sent = {
        "at": [first, last],
        "day": [first.date(), last.date()],
        "text": ["0001-01-01", "9999-12-31"],
    }
    columns = {
        "is_open": ("at = timestamp '9999-12-31'", [False, True]),
        "is_past": ("at < '9999-12-31' and day < now()", [True, False]),
        "listed": ("at in ('0001-01-01', '2024-01-01')", [True, False]),
        "same_day": ("at >= day", [True, True]),
        "parsed": ("cast(text as timestamp)", [first, last]),
        "filled": ("coalesce(at, now())", [first, last]),
        "chosen": ("case when id = 0 then day else at end", [first, last]),
        "recent": ("date_trunc('year', now()) > to_timestamp(0)", [True, True]),
    }
    selected = ", ".join(f"{sql} as {name}" for name, (sql, _) in columns.items())
    sql = f"""select id, {selected} from silver.t
        where at <= (select max(cast(day as timestamp)) from silver.t)
        and at between day and '9999-12-31'"""
    silver = {"columns": {name: sql for name, (sql, _) in columns.items()}}
    gold = {"table_name": "g", "sources": [{"origem": "o", "sql": sql}]}
    lake.deploy(contract("t", silver=silver) | {"gold/g.yml": gold})
    lake.load({"t.parquet": cycled(sent, 2)})
    expected = {name: values for name, (_, values) in columns.items()}
    for table in ("silver/t", "gold/g"):
        assert lake.read(table).select(list(columns)).to_pydict() == expected
