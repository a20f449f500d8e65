"""Runs TPC-DS's 99 queries as gold tables, and checks that each has DuckDB's answer.

Needs the packages duckdb and deltalake. Prints a line for each query that fails or differs, then a
total, and exits with 1 if there was any. The data and queries are made on first use, and kept under
the temporary folder.
"""

import argparse
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from decimal import Decimal
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from measure import measure
from workload import CONTRACT_TYPES

# This release has the tpcds extension built in, whereas current ones download it. It only makes the
# data and queries: the answers come from the DuckDB that is imported above.
GENERATOR = "duckdb==1.1.3"
GENERATE = """
import pathlib, sys
packages, scale, out = sys.argv[1:]
sys.path.insert(0, packages)
import duckdb
db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.execute(f"call dsdgen(sf = {scale})")
for (table,) in db.sql("show tables").fetchall():
    db.table(table).write_parquet(f"{out}/{table}.parquet")
for number, sql in db.sql("from tpcds_queries()").fetchall():
    pathlib.Path(out, f"q{number:02}.sql").write_text(sql)
"""
POSTGRESQL_RULES = {
    "integer_division": True,
    "default_null_order": "nulls_last_on_asc_first_on_desc",
}
# DuckDB divides decimals as doubles, and so would round 66.00 / 80 to 0.82, not PostgreSQL's 0.83.
ROUND_AS_DECIMAL = """
create macro round(x, digits := 0) as system.main.round(x::decimal(38, 12), digits)
"""

Row = tuple[object, ...]


class QueryError(Exception):
    """ticklake refused a query, failed on it or gave another answer."""


def generate(scale: float) -> Path:
    """The folder with a Parquet file for each table and an SQL file for each query."""
    data = Path(tempfile.gettempdir()) / f"ticklake-tpcds-{scale:g}"
    if not (data / "complete").exists():
        data.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory() as packages:
            pip = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
            measure(*pip, "--only-binary=:all:", f"--target={packages}", GENERATOR)
            measure(sys.executable, "-c", GENERATE, packages, str(scale), data)
        (data / "complete").touch()
    return data


def load_silver(binary: Path, files: list[Path], folder: Path) -> None:
    """Makes `definition` and `lake` in the folder: a contract for each file, and one tick."""
    contracts = folder / "definition" / "contracts"
    contracts.mkdir(parents=True)
    with zipfile.ZipFile(folder / "tick.zip", "w") as tick:
        manifest = {"tick_id": "20260501T000000__load", "mode": "full"}
        tick.writestr("_manifest.json", json.dumps(manifest))
        for file in files:
            tick.write(file, file.name)
            schema = [
                {"name": name, "type": CONTRACT_TYPES.get(kind, kind.lower())}
                for name, kind, *_ in duckdb.sql(f"describe from '{file}'").fetchall()
            ]
            contract = {"table_name": file.stem, "schema": schema}
            (contracts / f"{file.stem}.yml").write_text(json.dumps(contract))
    measure(binary, "deploy", folder / "definition", "--lake", folder / "lake")
    measure(binary, "run", folder / "tick.zip", "--lake", folder / "lake")
    (folder / "tick.zip").unlink()


def without_limit(sql: str) -> str:
    """A final LIMIT may cut through ties, of which each engine is free to keep any."""
    return re.sub(r"(\blimit\s+\d+)?\s*;?\s*\Z", "", sql, flags=re.I)


def as_gold_sql(sql: str, columns: list[str], tables: list[str]) -> str:
    """The same query, with result columns that can be stored and a CTE for each silver table."""
    distinct_names = {column.lower() for column in columns if column.isidentifier()}
    if len(distinct_names) < len(columns):
        names = ", ".join(f"column_{number}" for number in range(len(columns)))
        sql = f"select * from ({sql}\n) as result ({names})"
    used = [table for table in tables if re.search(rf"\b{table}\b", sql, flags=re.I)]
    ctes = ", ".join(f"{table} as (select * from silver.{table})" for table in used)
    rest = re.sub(r"^\s*with\b", ",", sql, flags=re.I)
    return f"with {ctes} {rest}"


def gold_rows(binary: Path, loaded: Path, name: str, sql: str, timeout: float) -> list[Row]:
    """Builds one gold table in a copy of the lake, so that its failure affects no other query."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(loaded, scratch, dirs_exist_ok=True)
        gold = {"table_name": name, "sources": [{"origem": "tpcds", "sql": sql}]}
        Path(scratch, "definition/gold").mkdir()
        Path(scratch, f"definition/gold/{name}.yml").write_text(json.dumps(gold))
        for step in (["deploy", "definition"], ["run"]):
            command = [str(binary), *step, "--lake", "lake"]
            try:
                done = subprocess.run(
                    command,
                    cwd=scratch,
                    capture_output=True,
                    text=True,
                    timeout=timeout,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise QueryError(f"{step[0]} takes over {timeout:g} seconds") from None
            if done.returncode:
                message = " ".join((done.stdout + done.stderr).split())
                raise QueryError(f"{step[0]} exits with {done.returncode}: {message}")
        files = DeltaTable(Path(scratch, "lake/local/default/gold", name)).file_uris()
        if not files:
            return []
        return list(duckdb.read_parquet(files).select("* exclude (origem)").fetchall())


def same_value(ours: object, theirs: object) -> bool:
    """A quotient has another type, and so other last digits, in each engine."""
    if isinstance(ours, int | float | Decimal) and isinstance(theirs, int | float | Decimal):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=2e-6)
    return ours == theirs


def sort_key(row: Row) -> list[tuple[bool, object]]:
    return [(value is None, value) for value in row]


def compare(ours: list[Row], theirs: list[Row]) -> None:
    """Raises unless both have the same rows, in any order."""
    if len(ours) != len(theirs):
        raise QueryError(f"has {len(ours)} rows, and DuckDB {len(theirs)}")
    # Sorting puts a row's match at or near the front. Last digits may move it, hence the search.
    unmatched = sorted(theirs, key=sort_key)
    for row in sorted(ours, key=sort_key):
        for position, other in enumerate(unmatched):
            if len(row) == len(other) and all(map(same_value, row, other)):
                del unmatched[position]
                break
        else:
            raise QueryError(f"has {row}, and DuckDB {unmatched[0]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ticklake", type=Path, help="the binary")
    parser.add_argument("--scale", type=float, default=0.01, help="of TPC-DS")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each query")
    parser.add_argument("queries", nargs="*", metavar="QUERY", help="q01 to q99; by default, all")
    options = parser.parse_intermixed_args()

    binary = options.ticklake.resolve()
    data = generate(options.scale)
    queries = {file.stem: without_limit(file.read_text()) for file in data.glob("*.sql")}
    # This alias is a reserved word in DuckDB.
    queries["q90"] = re.sub(r"\bAT\b", '"at"', queries["q90"])
    names = options.queries or sorted(queries)
    if unknown := [name for name in names if name not in queries]:
        parser.error(f"no query is named {unknown[0]}: choose from q01 to q99")
    files = sorted(data.glob("*.parquet"))
    tables = [file.stem for file in files]
    db = duckdb.connect(config={"autoinstall_known_extensions": False, **POSTGRESQL_RULES})
    db.execute(ROUND_AS_DECIMAL)
    for file in files:
        db.execute(f"create table {file.stem} as from '{file}'")

    agreeing = with_rows = 0
    with tempfile.TemporaryDirectory() as loaded:
        load_silver(binary, files, Path(loaded))
        for name in names:
            answer = db.sql(queries[name])
            sql = as_gold_sql(queries[name], answer.columns, tables)
            try:
                rows = gold_rows(binary, Path(loaded), name, sql, options.timeout)
                compare(rows, answer.fetchall())
            except QueryError as error:
                print(name, error, flush=True)
                continue
            agreeing += 1
            with_rows += bool(rows)
    print(f"{agreeing} of {len(names)} agree with DuckDB; {with_rows} of those have rows")
    sys.exit(agreeing < len(names))


if __name__ == "__main__":
    main()
