"""Gold of many columns is planned in another way, and refreshed and traced as any other."""

import json
import random

from local_lake import contract

NAMES = [f"c{at}" for at in range(80)]
# Enough that a refresh from the changed rows pays.
ROWS = 4000


def rows(ids):
    draw = random.Random(len(ids))
    return {"id": list(ids)} | {name: [draw.getrandbits(60) for _ in ids] for name in NAMES}


def test_wide_tables_follow_a_change_and_say_where_a_row_is_from(lake):
    queries = {
        "g": "select *, id % 10 as digit from silver.t where id <> 2",
        "h": "with a as (select * from gold.g) select a.*, t.c0 as next_c0 from a"
        " join silver.t on t.id = a.id + 1",
    }
    gold = {f"gold/{name}.yml": {"table_name": name, "sql": sql} for name, sql in queries.items()}
    lake.deploy(contract("t", types=dict.fromkeys(["id", *NAMES], "long")) | gold)
    lake.load({"t.parquet": rows(range(ROWS))})
    changed = rows([7, 8, ROWS])
    lake.load({"t.parquet": changed})

    assert lake.cli("status").stdout.count("incremental") >= 2
    lake.cli("gold", "--verify")
    assert lake.read("gold/h").num_rows == ROWS - 1
    why = json.loads(lake.cli("why", "gold.h", "--where", "id = 7", "--json").stdout)
    expected = {name: values[0] for name, values in changed.items()}
    assert why["rows"] == [expected | {"digit": 7, "next_c0": changed["c0"][1]}]
    assert sorted(source["key"]["id"] for source in why["sources"]) == [7, 8]
