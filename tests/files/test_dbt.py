"""`init --dbt` on dbt_project/, which dbt builds from the same rows as the lake is given."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tools
from local_lake import assert_same

# Each with the column to order it by.
TABLES = {"daily_rides": "ride_date", "ride_facts": "ride_id", "station_totals": "station_id"}
VIEWS = {"stg_repairs": "repair_id", "stg_repair_keys": "repair_id", "stg_rides": "ride_id"}

REPAIRS = [(1, 1, "12.50"), (2, 1, "0.99"), (3, 4, "140.00")]
# Both are on the last day or after it, where dbt's incremental run finds them.
LATER_RIDES = """\
7,3,cargo,2025-04-02 18:00:00,1500,8.5,
8,5,classic,2025-04-03 07:15:00,12,1.5,1
"""
BAD_RIDES = """\
8,1,classic,2025-04-04 10:00:00,5,1.0,3
9,99,classic,2025-04-04 11:00:00,5,1.0,3
10,,classic,2025-04-04 12:00:00,5,1.0,3
11,1,tandem,2025-04-04 13:00:00,5,1.0,
12,3,classic,2024-02-28 14:00:00,5,1.0,3
"""


def as_json(value):
    """A decimal or a date, as `query --json` writes it."""
    return float(value) if isinstance(value, Decimal) else str(value)


@dataclass
class Round:
    """What dbt and ticklake made of the same rows."""

    theirs: dict
    ours: dict
    dbt_results: dict
    status: dict

    def dbt_tests(self, outcome):
        return {name for name, status in self.dbt_results.items() if status == outcome}

    def failing_rules(self):
        return set(re.findall(r"failures\.\w+\.(\w+)", " ".join(self.status["failures"])))


class Project:
    def __init__(self, lake):
        self.lake, self.folder = lake, lake.scratch / "bikes"
        self.definition = lake.scratch / "definition"
        shutil.copytree(Path(__file__).with_name("dbt_project"), self.folder)
        # All that `dbt deps` does for a local package, without the seconds that dbt takes to start.
        (self.folder / "dbt_packages").mkdir()
        (self.folder / "dbt_packages" / "fares").symlink_to("../fares")

    def dbt(self, *arguments, code=0):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DBT")}
        env = {**inherited, "DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
        done = subprocess.run(
            [tools.dbt(), *arguments],
            cwd=self.folder,
            env=env,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]

    def warehouse(self):
        return duckdb.connect(self.folder / "bikes.duckdb")

    def set_repairs(self, rows):
        """The source, as a table for dbt and as a file for the tick."""
        ids, stations, costs = zip(*rows, strict=True)
        costs = pa.array(map(Decimal, costs), pa.decimal128(8, 2))
        repairs = pa.table({"repair_id": ids, "station_id": stations, "cost": costs})
        pq.write_table(repairs, self.folder / "repairs.parquet")
        with self.warehouse() as db:
            db.register("given", repairs)
            db.execute("create schema if not exists uploads")
            db.execute("create or replace table uploads.repairs as select * from given")

    def edit_seed(self, name, edit):
        path = self.folder / "seeds" / f"{name}.csv"
        path.write_text(edit(path.read_text(encoding="utf-8")), encoding="utf-8")

    def tick(self, code=0):
        """Gives the lake the rows that dbt has just had."""
        tick, inputs = self.lake.next_path(), ["seeds", "repairs.parquet"]
        self.lake.cli("pack", *(self.folder / i for i in inputs), "--mode", "full", "-o", tick)
        self.lake.cli("run", tick, code=code)

        ours = {name: self.lake.read(f"gold/{name}", [key]) for name, key in TABLES.items()}
        theirs = {}
        with self.warehouse() as db:
            for name, key in TABLES.items():
                theirs[name] = db.sql(f"from {name} order by {key}").to_arrow_table()
            for name, key in VIEWS.items() if code == 0 else ():
                rows = db.sql(f"from {name} order by {key}").to_arrow_table().to_pylist()
                theirs[name] = json.loads(json.dumps(rows, default=as_json))
                ours[name] = self.lake.query(f"select * from gold.{name} order by {key}")
        results = json.loads((self.folder / "target" / "run_results.json").read_text())["results"]
        tests = [result for result in results if result["unique_id"].startswith("test.")]
        outcomes = {test["unique_id"].split(".")[2]: test["status"] for test in tests}
        status = json.loads(self.lake.cli("status", "--tables", "--json").stdout)
        return Round(theirs, ours, outcomes, status)


@pytest.fixture(scope="module")
def project(shared_lake):
    return Project(shared_lake)


@pytest.fixture(scope="module")
def imported(project):
    project.set_repairs(REPAIRS)
    project.dbt("build", "--full-refresh")
    # Compiling again would give the incremental model its other branch.
    project.dbt("docs", "generate", "--no-compile")
    manifest = project.folder / "target" / "manifest.json"
    done = project.lake.cli("init", project.definition, "--dbt", manifest, "--json")
    project.lake.cli("deploy", project.definition)
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def first(project, imported):
    return project.tick()


@pytest.fixture(scope="module")
def second(project, first):
    """Rows are added, changed and removed, and one trips the test that only warns."""
    project.edit_seed(
        "stations", lambda text: text.replace("4,Orchard,6,,", "5,Weir,9,2025-01-01,")
    )
    project.edit_seed("rides", lambda text: text.replace(",0.5,4", ",10.5,1") + LATER_RIDES)
    project.set_repairs([(1, 1, "13.01"), (4, 5, "7.77")])
    project.dbt("build")
    return project.tick()


@pytest.fixture(scope="module")
def spoiled(project, second):
    project.edit_seed("rides", lambda text: text + BAD_RIDES)
    project.set_repairs([(1, 1, "13.01"), (1, 2, "5.00")])
    project.dbt("build", code=1)
    return project.tick(code=1)


def test_everything_else_is_carried_over(imported):
    kinds = ("contracts", "tables", "views", "rules", "unit_tests", "consumers")
    # The views are the three of dbt's, its ephemeral model, and one that has the source's test.
    assert [imported[kind] for kind in kinds] == [3, len(TABLES), 5, 9, 1, 1]


def test_what_is_left_out_is_listed_with_its_reason(project, imported):
    expected = {
        "station_history": "when dbt ran",
        "hooked": "a hook",
        "stamped": "run_started_at",
        "last_stamp": "it reads stamped",
        "appended": "adds all of its rows again",
        "guarded": "get_relation",
        "dated": "the time of the run",
        "spelled": "a boolean to concat",
        "halved": "the median of decimals",
        "rounded": "cast of an average",
        "tried": "try_cast",
        "nameless": "has no name",
    }
    reasons = {skipped["name"]: skipped["reason"] for skipped in imported["skipped"]}
    assert reasons.keys() == expected.keys()
    for name, words in expected.items():
        assert words in reasons[name]
        assert not list(project.definition.rglob(f"{name}.*"))


def test_a_key_from_a_source_of_unknown_types_is_left_out(project, imported, tmp_path):
    (tmp_path / "target").mkdir()
    manifest = shutil.copy(project.folder / "target" / "manifest.json", tmp_path / "target")
    done = project.lake.cli("init", tmp_path / "definition", "--dbt", manifest, "--json")
    reasons = {skipped["name"]: skipped["reason"] for skipped in json.loads(done.stdout)["skipped"]}
    assert "dbt docs generate" in reasons["stg_repair_keys"]
    assert "stg_repairs" not in reasons


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("contracts/repairs.yml", "What each repair cost."),
        ("contracts/repairs.yml", "decimal(8,2)"),
        ("gold/station_totals.yml", "One row a station: its rides and its repairs."),
        ("gold/station_totals.yml", "The length of a ride, on average."),
        ("pipeline.yml", "station_board"),
        ("pipeline.yml", "planning@example.com"),
        ("pipeline.yml", "gold.station_totals"),
    ],
)
def test_descriptions_types_and_exposures_are_kept(project, imported, file, words):
    assert words in (project.definition / file).read_text(encoding="utf-8")


def test_the_unit_test_passes_until_its_model_changes(project, imported, tmp_path):
    assert "the_first_minutes_are_free" in project.lake.cli("test", project.definition).stdout
    changed = shutil.copytree(project.definition, tmp_path / "definition")
    model = changed / "gold" / "priced_rides.sql"
    model.write_text(model.read_text().replace("15 *", "16 *"))
    project.lake.cli("test", changed, code=1)


@pytest.mark.parametrize("name", [*TABLES, *VIEWS])
@pytest.mark.parametrize("tick", ["first", "second"])
def test_a_model_has_the_rows_that_dbt_built(request, tick, name):
    built = request.getfixturevalue(tick)
    ours, theirs = built.ours[name], built.theirs[name]
    assert len(theirs) > 0
    if name in VIEWS:
        assert ours == theirs
    else:
        assert [c for c in ours.column_names if not c.startswith("_")] == theirs.column_names
        assert_same(ours, theirs, exact_types=False)


def test_the_rows_tell_duckdbs_answers_from_postgresqls(first):
    ride = first.ours["ride_facts"].to_pylist()[1]
    # 325 / 100, round(2.5), and no rating. PostgreSQL gives 3, 2 and the first place.
    assert (ride["fare"], ride["whole_km"], ride["place"]) == (3.25, 3, 3)


def test_a_warning_or_a_count_under_its_threshold_stops_nothing(project, first, second):
    assert first.dbt_tests("warn") == set()
    assert second.dbt_tests("warn") == {"back_within_a_day"}
    assert sum(ride["rating"] is None for ride in second.ours["stg_rides"]) == 3
    assert second.dbt_tests("fail") == second.failing_rules() == set()
    rows = project.lake.query("select ride_id from failures.stg_rides.back_within_a_day")
    assert rows == [{"ride_id": 7}]


def test_bad_rows_fail_the_tests_that_they_fail_in_dbt(spoiled):
    assert spoiled.failing_rules() == spoiled.dbt_tests("fail")
    assert spoiled.failing_rules() == {
        "known_bike",
        "known_station",
        "mostly_rated",
        "not_null_stg_rides_station_id",
        "rides_follow_opening",
        "source_unique_docks_repairs_repair_id",
        "unique_stg_rides_ride_id",
    }


@pytest.mark.parametrize(
    ("rule", "rides"),
    [
        ("unique_stg_rides_ride_id", [8, 8]),
        ("known_station", [9]),
        ("not_null_stg_rides_station_id", [10]),
        ("known_bike", [11]),
        ("rides_follow_opening", [12]),
        ("not_null_stg_rides_ride_id", []),
    ],
)
def test_a_rule_shows_the_rows_that_fail_it(project, spoiled, rule, rides):
    rows = project.lake.query(f"select ride_id from failures.stg_rides.{rule}")
    assert [row["ride_id"] for row in rows] == rides


@pytest.mark.parametrize("name", TABLES)
def test_a_table_behind_a_failing_test_keeps_its_rows_as_in_dbt(second, spoiled, name):
    assert spoiled.theirs[name] == second.theirs[name]
    assert spoiled.ours[name] == second.ours[name]
