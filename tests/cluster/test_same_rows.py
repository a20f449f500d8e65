"""A cluster gives the rows that one machine gives."""

import hashlib
import json
import subprocess

import pyarrow as pa
import pytest

import tools
import tpch
from local_lake import contract
from twins import CLUSTER, on

HOTEL = tools.ROOT / "examples" / "hotel" / "definition"


def gold(name, sql):
    return {f"gold/{name}.yml": {"table_name": name, "sources": [{"origem": "o", "sql": sql}]}}


def test_the_demo(tmp_path):
    script = tools.ROOT / "scripts" / "demo_cluster.sh"
    command = [script, CLUSTER.parent, tmp_path]
    done = subprocess.run(command, cwd=tools.ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "gold.fato_receita: the same" in done.stdout


def test_tpch(twins, tmp_path):
    twins.deploy(tpch.definition(tpch.load()))
    files = tpch.write_tables(tmp_path, scale=0.05)
    twins.cli("run", twins.here.pack({file.name: file.read_bytes() for file in files}))
    counts = twins.assert_same()
    assert all(counts[f"gold/q{number}"] > 0 for number in range(1, 23)), counts


def test_mappings_enrichments_and_rules_and_the_ticks_after_a_rebuild(twins, tmp_path):
    generator = CLUSTER.with_name("hotel-ticks")
    subprocess.run([generator, "--out", tmp_path, "--deltas", "4"], check=True)
    *first, last = sorted(tmp_path.glob("*.zip"))
    for lake in (twins.here, twins.there):
        lake.cli("deploy", HOTEL)
        lake.cli("run", *first)
    twins.cli("rebuild")
    assert twins.assert_same()["quarantine/reservas"] > 0

    for lake in (twins.here, twins.there):
        lake.cli("run", last)
    twins.assert_same()
    twins.there.cli("gold", "--verify")
    twins.there.cli("lineage", "--check")


def test_a_table_of_several_ranges_of_keys_with_its_history(twins):
    """Keys in no order, some of which come again, are deleted or fail a rule."""

    def rows(numbers, version):
        keys = [hashlib.md5(str(number).encode()).hexdigest()[:12] for number in numbers]
        amounts = pa.array((number * version) % 1000 - 1 for number in numbers)
        return {"t.parquet": {"id": keys, "amount": amounts, "v": [version] * len(keys)}}

    rules = [{"name": "positive", "check": "amount >= 0", "on_fail": "quarantine"}]
    silver = {"history": True, "deleted_when": "amount = 7"}
    twins.deploy(contract("t", quality=rules, silver=silver))
    ticks = [rows(range(1_000_000), 1), rows(range(0, 1_100_000, 11), 3), rows(range(500), 7)]
    *first, last = map(twins.here.pack, ticks)
    twins.cli("run", *first)
    for lake in (twins.here, twins.there):
        lake.cli("run", last)
    counts = twins.assert_same()
    assert counts["silver/t_history"] > counts["silver/t"] > 1_000_000
    assert counts["quarantine/t"] > 1000


def test_rows_are_shuffled_by_our_functions_and_not_by_those_of_the_same_name(twins):
    """PostgreSQL rounds a double's half to the even number, and DataFusion away from zero."""
    sql = """select a.id, b.id as other, count(*) over (partition by round(a.half)) as peers
        from silver.t as a left join silver.t as b on round(a.half) = round(b.half)"""
    twins.deploy(contract("t", types={"id": "long", "half": "double"}) | gold("g", sql))
    columns = {"id": range(200), "half": [number / 2 for number in range(200)]}
    twins.cli("run", twins.here.pack({"t.parquet": columns}))
    assert twins.assert_same()["gold/g"] > 200


@pytest.mark.parametrize(
    "sql",
    [
        "select id, count(*) filter (where id < 3) over () as few from silver.t",
        """select id, lag(id) over (order by id) as before,
            lag(id) over (order by id desc) as after,
            nth_value(id, 2) over (order by id desc) as second from silver.t""",
        "select 1 as one from (select id from silver.t where id > 2) as t order by one offset 2",
        "select id from silver.t order by a + b, id limit 3",
        "select id, count(*) as copies from silver.t cross join generate_series(1, 3) group by id",
        """select id from silver.t
            where a not in (select nullif(b, 0) + 5 from silver.t where id > 0)""",
        """select id, a from silver.t where a > 2 union all select b, row_number() over (order by a)
            from silver.t union all select t.id, u.a from silver.t join silver.t as u using (b)""",
        "select x.id, y.id as other from silver.t as x full join silver.t as y on x.a = y.b + 6",
    ],
)
def test_plans_of_which_a_part_is_easily_lost_on_the_way(twins, cluster, sql):
    """Some of these run on the coordinator for that reason."""
    twins.deploy(contract("t", types=dict.fromkeys(["id", "a", "b"], "long")) | gold("g", sql))
    tick = twins.here.pack({"t.parquet": {"id": range(9), "a": range(9), "b": range(9)}})
    twins.here.cli("run", tick)
    twins.there.cli("run", tick, *on(cluster))
    assert twins.assert_same()["gold/g"] > 1


def test_a_table_without_a_key(twins):
    rules = [{"name": "small", "check": "id < 90", "on_fail": "quarantine"}]
    twins.deploy(contract("t", key=(), quality=rules))
    twins.cli("run", *(twins.here.pack({"t.parquet": {"id": range(100)}}) for _ in range(3)))
    twins.cli("rebuild")
    assert twins.assert_same() == {"quarantine/t": 30, "silver/t": 270}


def test_a_fault_in_the_rows_has_the_same_words_and_its_value_is_in_no_log(twins, cluster):
    sql = "select cast(name as integer) as n from silver.t"
    twins.deploy(contract("t", types={"id": "long", "name": "string"}) | gold("g", sql))
    tick = twins.here.pack({"t.parquet": {"id": [1, 2], "name": ["1", "Ana Souza"]}})
    here, there = twins.cli("run", tick, "--json", code=1)
    (here,), (there,) = json.loads(here.stdout), json.loads(there.stdout)
    assert "gold/g.yml" in there["reason"]
    assert there["reason"] == here["reason"]
    logs = "".join(map(cluster.log, cluster.processes))
    assert "Ana Souza" not in logs
    assert b"Ana Souza".hex() not in logs


def test_a_recursive_query_runs_on_the_coordinator_and_says_so(twins, cluster):
    sql = """with recursive down (n) as (
        select id from silver.t union all select n - 1 from down where n > 1) select n from down"""
    twins.there.deploy(contract("t", types={"id": "long"}) | gold("g", sql))
    done = twins.there.cli("run", twins.there.pack({"t.parquet": {"id": [3]}}), *on(cluster))
    assert "runs on this machine, since a cluster runs no recursive query" in done.stderr
    assert twins.there.read("gold/g", ["n"])["n"].to_pylist() == [1, 2, 3]


def test_small_work_stays_on_the_coordinator(twins, cluster):
    twins.there.deploy(contract("t", types={"id": "long"}) | gold("g", "select id from silver.t"))
    before = twins.jobs("started")
    tick = twins.there.pack({"t.parquet": {"id": [1]}})
    twins.there.cli("run", tick, "--cluster", cluster.url)
    twins.there.cli("rebuild", "--cluster", cluster.url)
    assert twins.jobs("started") == before
    assert twins.there.read("gold/g")["id"].to_pylist() == [1]
