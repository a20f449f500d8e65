"""TPC-H's tables and queries, as DuckDB's tpch extension gives them.

They belong to the Transaction Processing Performance Council, so this project keeps no copy.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import sqlglot
from sqlglot import exp

import tools

TYPES = {"BIGINT": "long", "INTEGER": "integer", "VARCHAR": "string"}

# These run in a process of their own, because other tests import a newer release of DuckDB.
PRINT_AS_JSON = """
import json
import duckdb

db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.execute("call dbgen(sf = 0)")
tables = {}
for (table,) in db.sql("show tables").fetchall():
    columns = db.sql(f"select column_name, column_type from (describe {table})").fetchall()
    tables[table] = dict(columns)
queries = db.sql("select query_nr, query from tpch_queries()").fetchall()
print(json.dumps({"tables": tables, "queries": queries}))
"""
WRITE_PARQUET = """
import sys
import duckdb

db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.execute(f"call dbgen(sf = {float(sys.argv[1])})")
for (table,) in db.sql("show tables").fetchall():
    db.table(table).write_parquet(f"{sys.argv[2]}/{table}.parquet", row_group_size=20_000)
"""


@dataclass(frozen=True)
class Suite:
    # For each table, its columns' SQL types by name.
    tables: dict[str, dict[str, str]]
    # Each query's text by its number, from 1 to 22.
    queries: dict[int, str]


def _run(script: str, *arguments: str) -> bytes:
    """Installs the package that has them, if this is its first use."""
    environment = {**os.environ, "PYTHONPATH": str(tools.duckdb_with_tpch())}
    return subprocess.check_output([sys.executable, "-c", script, *arguments], env=environment)


def load() -> Suite:
    found = json.loads(_run(PRINT_AS_JSON))
    return Suite(tables=found["tables"], queries=dict(found["queries"]))


def write_tables(folder: Path, scale: float) -> list[Path]:
    _run(WRITE_PARQUET, str(scale), str(folder))
    return sorted(folder.glob("*.parquet"))


def definition(suite: Suite) -> dict[str, dict]:
    """By path: a contract for each table, and a gold table for each query."""
    files = {}
    for table, columns in suite.tables.items():
        schema = [{"name": n, "type": TYPES.get(kind, kind.lower())} for n, kind in columns.items()]
        files[f"contracts/{table}.yml"] = {"table_name": table, "schema": schema}
    for number, text in suite.queries.items():
        query = sqlglot.parse_one(text)
        for table in query.find_all(exp.Table):
            if table.name in suite.tables:
                table.set("db", exp.to_identifier("silver"))
        for select in query.selects:
            if not select.output_name:
                select.replace(select.as_("unnamed"))
        sources = [{"origem": f"q{number}", "sql": query.sql(comments=False)}]
        files[f"gold/q{number}.yml"] = {"table_name": f"q{number}", "sources": sources}
    return files
