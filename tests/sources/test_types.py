"""Each of PostgreSQL's values arrives as it is, or is set aside with its text."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from math import inf

import pyarrow as pa

from desk import contract, read

UUID = "3f2b8c1e-5a47-4d09-9c1b-7e6a2d4f8b30"
AWKWARD = ["a,b", 'q"\\', "NULL", None, "", "{ }", "ç"]

# A column's type, a value in SQL, and the value in silver.
VALUES = [
    ("boolean", "false", False),
    ("smallint", "-32768", -32768),
    ("bigint", "9223372036854775807", 2**63 - 1),
    ("real", "0.15625", 0.15625),
    ("float8", "0.30000000000000004", 0.1 + 0.2),
    ("float8", "'-infinity'", -inf),
    ("numeric(38,10)", f"-{'9' * 28}.{'9' * 10}", Decimal(f"-{'9' * 28}.{'9' * 10}")),
    ("numeric(5)", "12345", Decimal(12345)),
    ("numeric", f"0.{'3' * 50}", f"0.{'3' * 50}"),
    ("numeric", "'NaN'", "NaN"),
    ("numeric(60,1)", "1e50", f"1{'0' * 50}.0"),
    ("char(4)", "'ab'", "ab  "),
    ("text", r"E'tab\t\\N 😀\n'", "tab\t\\N 😀\n"),
    ("text", "''", ""),
    ("bytea", r"'\x00ff5c'", b"\x00\xff\\"),
    ("date", "'0001-01-01'", date(1, 1, 1)),
    ("timestamp", "'9999-12-31 23:59:59.999999'", datetime.max.replace(tzinfo=UTC)),
    ("timestamptz", "'1969-12-31 21:00:00.5-03'", datetime(1970, 1, 1, 0, 0, 0, 500000, UTC)),
    ("time", "'24:00'", "24:00:00"),
    ("timetz", "'12:30:00.25-03'", "12:30:00.25-03"),
    ("interval", "'1 year 2 days -3 seconds'", "P1Y2DT-3S"),
    ("uuid", f"'{UUID}'", UUID),
    ("json", """'{"b": 1.10,  "a": null}'""", '{"b": 1.10,  "a": null}'),
    ("jsonb", "'null'", "null"),
    ("mood", "'not sure'", "not sure"),
    ("inet", "'192.0.2.1'", "192.0.2.1"),
    ("int4range", "'[1,5]'", "[1,6)"),
    ("pair", "row(null, null)", "(,)"),
    ("box[]", "array[box '(1,1),(0,0)', box '(2,2),(0,0)']", "{(1,1),(0,0);(2,2),(0,0)}"),
    ("price", "1.5", Decimal("1.50")),
    ("price[]", "'{1.5}'", [Decimal("1.50")]),
    ("prices", "'{2.5,null}'", [Decimal("2.50"), None]),
    ("mood[]", """'{"not sure",fine}'""", ["not sure", "fine"]),
    ("int[]", "'{}'", []),
    ("int[][]", "'{{1,null},{3,4}}'", [[1, None], [3, 4]]),
    ("text[]", r"""array['a,b', 'q"\', 'NULL', null, '', '{ }', 'ç']""", AWKWARD),
    ("bytea[]", r"array['\x01'::bytea]", [b"\x01"]),
    ("timestamptz[]", "array[timestamptz '2024-01-01Z']", [datetime(2024, 1, 1, tzinfo=UTC)]),
]

MISFITS = """
    create table t (id int, n numeric(5,2), at timestamp, day date, list int[]);
    insert into t (id, n, at, day, list) values
        (1, 1.5, '2024-01-01', '0044-03-15 BC', '{1}'),
        (2, 'NaN', '2024-01-01', null, '{2}'),
        (3, 2.5, 'infinity', '-infinity', null),
        (4, null, null, null, '{{1,2},{3,4}}'),
        (5, null, null, null, '[0:1]={1,2}')
"""


def test_every_type_arrives_unchanged_with_a_drafted_contract_or_a_bare_one(desk, db):
    columns = ", ".join(f"c{at} {kind}" for at, (kind, _, _) in enumerate(VALUES))
    db.run(f"""
        create type mood as enum ('fine', 'not sure');
        create type pair as (a int, b text);
        create domain amount as numeric(6,2);
        create domain price as amount check (value > 0);
        create domain prices as numeric(6,2)[];
        create table t (id int primary key, {columns});
        insert into t values (1, {", ".join(sql for _, sql, _ in VALUES)});
        insert into t values (2)
    """)
    desk.run("init", "definition", "--source", db.url)
    desk.deploy(contract("bare", source="t"))
    desk.extract(db)
    for table in ("t", "bare"):
        full, empty = desk.table(f"silver/{table}").sort_by("id").to_pylist()
        for at, (kind, _, expected) in enumerate(VALUES):
            found = full[f"c{at}"]
            assert (type(found), found, empty[f"c{at}"]) == (type(expected), expected, None), kind


def test_a_value_that_its_type_cannot_hold_is_rescued_or_kept_as_declared_text(desk, db):
    db.run(MISFITS)
    as_text = [{"name": name, "type": "string"} for name in ("id", "n", "at", "day", "list")]
    desk.deploy(contract("t"), contract("texts", source="t", schema=as_text))
    desk.extract(db)
    silver = desk.table("silver/t")
    assert silver["day"].cast(pa.int32()).to_pylist() == [-735160]
    rescued = desk.table("quarantine/t").sort_by("id").to_pylist()
    assert [json.loads(row["_metadata_rescued"]) for row in rescued] == [
        {"n": "NaN"},
        {"at": "infinity", "day": "-infinity"},
        {"list": "{{1,2},{3,4}}"},
        {"list": "[0:1]={1,2}"},
    ]
    assert (rescued[0]["at"], rescued[0]["list"]) == (datetime(2024, 1, 1, tzinfo=UTC), [2])
    assert rescued[1]["n"] == Decimal("2.50")
    sql = "select id::text, n::text, at::text, day::text, list::text from t"
    desk.assert_mirrors(db, "texts", sql)


def test_init_drafts_what_the_role_can_read_and_the_drafts_load(desk, db):
    db.run('''
        create schema "Vendas 2024";
        create table "Vendas 2024"."Preço.""final""" (
            "Nº linha" int, "select" text, price_changed_at timestamptz,
            "updatedAt" timestamptz not null, primary key ("select", "Nº linha"));
        insert into "Vendas 2024"."Preço.""final""" values (1, 'a', null, '2024-01-01Z');
        create table parts (id int primary key, v text) partition by range (id);
        create table low partition of parts for values from (0) to (10);
        create table high partition of parts default;
        insert into parts values (1, 'low'), (11, 'high');
        create view "Vendas 2024".parts as select * from parts where id > 10;
        create materialized view frozen as table parts;
        create table people as select 1 id, 'Ana' name, 'hunter2' password;
        create table hidden (id int);
        create table clash ("a b" int, a_b int);
        revoke all on people, hidden from reader;
        grant select (id, name) on people to reader
    ''')
    drafted = desk.run("init", "definition", "--source", db.url)
    guesses = {c["table"]: (c["primary_key"], c["watermark_column"]) for c in drafted["contracts"]}
    assert guesses == {
        "frozen": (None, None),
        "parts": ("id", None),
        "people": (None, None),
        "preco__final_": ("select,Nº linha", "updatedAt"),
        "vendas_2024_parts": (None, None),
    }
    assert "public.clash has no draft" in desk.said
    again = desk.run("init", "definition", "--source", db.url)
    assert not any(draft["written"] for draft in again["contracts"])

    desk.deploy()
    rows = {table: rows for table, (_, rows) in read(desk.extract(db)).items()}
    assert rows == dict.fromkeys(guesses, 1) | {"frozen": 2, "parts": 2}
    assert "password" not in desk.table("bronze/people").column_names
    desk.assert_mirrors(db, "parts")
    assert read(desk.extract(db))["preco__final_"] == ("delta", 1)
