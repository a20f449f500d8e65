"""Long select lists are planned in another way than short ones, and give the same answers."""

import pytest

import slt

NAMES = [f"c{at}" for at in range(70)]
COLUMNS = ", ".join(NAMES)
OF_T = ", ".join(f"t.{name}" for name in NAMES)


def table(name, ids):
    columns = ", ".join(f"{name} bigint" for name in ["id", *NAMES])
    rows = ", ".join(str((n, *(100 * n + at for at in range(len(NAMES))))) for n in ids)
    return [
        f"statement ok\ncreate table silver.{name} ({columns})",
        f"statement ok\ninsert into silver.{name} values {rows}",
    ]


QUERIES = [
    "select * from silver.t",
    f"select {', '.join(reversed(NAMES))} from silver.t where id > 1",
    f"select id + 1, {COLUMNS}, 'x' as c, id as again, c3 from silver.t",
    "select *, * from silver.t",
    "select t.*, u.c1 + 1 as c1, u.* from silver.t left join silver.u on t.id = u.id",
    "select * from silver.t full join silver.u using (id)",
    "select b.*, a.* from silver.t as a join silver.t as b on a.id + 1 = b.id",
    "select *, sum(c1) over (order by id) as total from silver.t",
    "select *, (select max(c1) from silver.u where u.id <= t.id) as most from silver.t",
    "select * from silver.t where not exists (select * from silver.u where u.id = t.id)",
    f"select {COLUMNS}, unnest(array[1, 2]) as n from silver.t",
    "select * from silver.t, generate_series(1, 2) as g(n)",
    f"select id % 2 as odd, {COLUMNS} from silver.t order by 1, 2 desc limit 2",
    f"select {COLUMNS}, count(*) as n from silver.t group by {COLUMNS}",
    f"select distinct {OF_T} from silver.t, silver.u",
    "select * from silver.t union all select * from silver.u",
    "with a as (select *, c1 - id as d from silver.t), b as (select * from a) select * from b",
    "select * from (select * from (select * from silver.t) as a where c1 > 101) as b where id < 3",
    """select count(*)
       from (select *, r as s from (select *, random() as r from silver.t) as a) as b
       where r = s""",
]
MISTAKES = [
    ("c70", f"select {COLUMNS}, c70 from silver.t"),
    ("[Aa]mbiguous", f"select {COLUMNS} from silver.t join silver.u on t.id = u.id"),
    ("GROUP BY", f"select {COLUMNS}, count(*) from silver.t"),
    (r"t\.c0|table .t.", f"select {OF_T} from silver.u"),
]
TABLES = [*table("t", [1, 2, 3]), *table("u", [2, 4])]


def test_answers(port, tmp_path):
    path = tmp_path / "wide.slt"
    path.write_text("\n\n".join([*TABLES, *(f"query rowsort\n{sql}" for sql in QUERIES)]))
    slt.complete(path, port)
    assert not slt.failures(path, "ticklake", port)


@pytest.mark.parametrize("engine", ["postgres", "ticklake"])
def test_mistakes(port, tmp_path, engine):
    path = tmp_path / "wide.slt"
    records = (f"query error {words}\n{sql}" for words, sql in MISTAKES)
    path.write_text("\n\n".join([*TABLES, *records]))
    assert not slt.failures(path, engine, port)
