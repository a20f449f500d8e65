"""Shrinking keeps what makes a case fail, and little else."""

from generator import random_data_set, random_query
from generator.shrink import shrink_data, shrink_query
from generator.tree import Expression, Item, Select, Source
from generator.values import Kind

NUMBER = Expression("n1", kind=Kind.INTEGER)
TABLE = Source("silver.t1")


def test_a_query_shrinks_to_the_expression_at_fault():
    doubled = Expression("({0} * {0})", (NUMBER,), Kind.INTEGER)
    at_fault = Expression("abs({0})", (doubled,), Kind.INTEGER)
    items = (Item(NUMBER, "c1"), Item(Expression("({0} > 1)", (at_fault,)), "c2"))
    source = Source("{0} cross join {1}", (TABLE, Source("silver.t2")))
    query = Select(items, source, Expression("flag1"), is_sorted=True, limit="limit 3")

    def still_fails(candidate):
        sql = candidate.sql()
        return "abs(" in sql and "n1" in sql.partition("abs(")[2] and "silver.t1" in sql

    assert shrink_query(query, still_fails).sql() == "select abs(n1) as c1 from silver.t1"


def test_a_limit_never_loses_its_order():
    tables = random_data_set("a").tables
    tried = []
    for number in range(200):
        shrink_query(random_query(str(number), tables), lambda query: tried.append(query.sql()))
    assert any(" limit " in sql for sql in tried)
    assert all(sql.count(" limit ") <= sql.count(" order by ") for sql in tried)


def test_data_shrinks_to_the_rows_and_columns_at_fault():
    def ids(data):
        return {row[0] for file in data.files if file.table == "t1" for row in file.rows}

    query = Select((Item(NUMBER, "c1"),), TABLE)
    data = shrink_data(random_data_set("a"), query, lambda data: {2, 5} <= ids(data))
    assert ids(data) == {2, 5}
    assert [[column.name for column in table.columns] for table in data.tables] == [["id1", "n1"]]


def test_the_number_of_lakes_that_are_built_is_bounded():
    built = []
    shrink_data(random_data_set("a"), Select((), TABLE), built.append, attempts=3)
    assert len(built) <= 4
