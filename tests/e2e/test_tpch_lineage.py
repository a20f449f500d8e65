"""Column lineage on the 22 TPC-H queries, beside sqlglot's, which reads the SQL and not a plan."""

import json
import subprocess

import pytest
import sqlglot
from sqlglot import exp
from sqlglot.lineage import lineage
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

import tools
import tpch

# sqlglot has one kind of edge, so it lists a column that only a CASE's condition reads. Here that
# column picks a value and is not one: its edge is indirect, with the role `conditional`.
CONDITIONS = {
    (8, "mkt_share"): {"nation.n_name"},
    (12, "high_line_count"): {"orders.o_orderpriority"},
    (12, "low_line_count"): {"orders.o_orderpriority"},
    (14, "promo_revenue"): {"part.p_type"},
}

# count(*) reads no column, so sqlglot gives it no source. Here it comes from the tables' rows.
COUNTS = {
    (1, "count_order"): {"lineitem"},
    (4, "order_count"): {"orders"},
    (13, "custdist"): {"customer", "orders"},
    (21, "numwait"): {"supplier", "lineitem", "orders", "nation"},
    (22, "numcust"): {"customer"},
}


@pytest.fixture(scope="module")
def suite():
    return tpch.load()


@pytest.fixture(scope="module")
def ticklake(suite, tmp_path_factory):
    """Runs commands on a lake in which each query has been built as a gold table."""
    folder = tmp_path_factory.mktemp("tpch")

    def run(*args):
        command = [tools.target_dir() / "debug" / "ticklake", "--lake", folder / "lake", *args]
        return subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE).stdout

    for path, content in tpch.definition(suite).items():
        (folder / "definition" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "definition" / path).write_text(json.dumps(content))
    run("deploy", folder / "definition")
    run("gold")
    return run


@pytest.fixture(scope="module")
def edges(ticklake):
    return json.loads(ticklake("query", "select * from lineage.column_lineage"))


def sources(edges, number, keep):
    found = (edge for edge in edges if edge["to_table"] == f"gold.q{number}" and keep(edge))
    return {edge["from_node"].removeprefix("silver.") for edge in found}


@pytest.mark.parametrize("number", range(1, 23))
def test_each_column_has_the_sources_that_sqlglot_finds(suite, edges, number):
    query = qualify(sqlglot.parse_one(suite.queries[number]), schema=suite.tables)
    for name in query.named_selects:
        nodes = lineage(name, query, suite.tables).walk()
        leaves = (node for node in nodes if isinstance(node.source, exp.Table))
        theirs = {f"{leaf.source.name}.{exp.to_column(leaf.name).name}" for leaf in leaves}
        column = "unnamed" if name.startswith("_col_") else name
        own = [edge for edge in edges if edge["to_column"] == column]
        direct = sources(own, number, lambda edge: edge["kind"] == "direct")
        conditions = sources(own, number, lambda edge: edge["role"] == "conditional")
        counted = COUNTS.get((number, name), set())

        assert conditions == CONDITIONS.get((number, name), set()), name
        assert direct == (theirs - conditions) | counted, name
        assert direct | conditions, name


@pytest.mark.parametrize("number", range(1, 23))
def test_the_edges_of_both_kinds_name_exactly_the_columns_that_the_query_reads(
    suite, edges, number
):
    parsed = sqlglot.parse_one(suite.queries[number])
    query = qualify(parsed, schema=suite.tables, expand_stars=False)
    columns = (column.name for scope in traverse_scope(query) for column in scope.columns)
    # Each TPC-H column's name is in one table only.
    owners = {column: table for table, columns in suite.tables.items() for column in columns}
    read = {f"{owners[column]}.{column}" for column in columns if column in owners}

    assert sources(edges, number, lambda edge: edge["from_column"]) == read
