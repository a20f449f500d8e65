"""TPC-H's tables and queries, as DuckDB's tpch extension gives them.

They belong to the Transaction Processing Performance Council, so this project keeps no copy.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import tools

# Runs in a process of its own, because other tests import a newer release of DuckDB.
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


@dataclass(frozen=True)
class Suite:
    # For each table, its columns' SQL types by name.
    tables: dict[str, dict[str, str]]
    # Each query's text by its number, from 1 to 22.
    queries: dict[int, str]


def load() -> Suite:
    """Installs the package that has them, if this is its first use."""
    environment = {**os.environ, "PYTHONPATH": str(tools.duckdb_with_tpch())}
    printed = subprocess.check_output([sys.executable, "-c", PRINT_AS_JSON], env=environment)
    found = json.loads(printed)
    return Suite(tables=found["tables"], queries=dict(found["queries"]))
