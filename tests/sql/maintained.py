"""Follows random queries, as gold tables, through random ticks, and compares them with PostgreSQL.

    python tests/sql/maintained.py --queries 20000 --seed 7 --jobs 2

Each table is refreshed from its changes wherever its SQL allows, however small it is. PostgreSQL
answers over the final rows. This prints each difference, how often each outcome came, and the share
of the queries that took each way. It exits with 1 if there was a difference.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Run as a program, this has only its own folder to import from.
sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))

import lakes
from answers import Answer, Column, Error, Kind, Rows, Stage
from comparison import Outcome, Verdict, allowing_for_order, judge
from generator import DataSet, Query, random_data_set, random_query
from generator.history import GONE, History, random_history
from oracle import Oracle, new_database, new_server
from sql_driver import Driver, OnCluster

# They share a data set, its ticks and a lake.
QUERIES_PER_BATCH = 25
TOO_LARGE_TO_STORE = "does not hold"
# The best way that a query's table took after its first tick, best first.
WAYS = ("incremental", "mixed", "whole", "failed or never refreshed")


@dataclass(frozen=True)
class Case:
    number: int
    query: Query
    # The query, with only such columns as a Delta table can have.
    sql: str
    expected: Rows

    @property
    def table(self) -> str:
        return f"q{self.number}"


@dataclass(frozen=True)
class Result:
    case: Case
    verdict: Verdict
    found: Answer
    way: str


def run_batch(
    port: int, seed: int, batch: int, only: int | None = None, cluster: OnCluster | None = None
) -> list[Result]:
    """Leaves out the queries that PostgreSQL cannot answer."""
    data = random_data_set(f"{seed}/{batch}")
    numbers = range(batch * QUERIES_PER_BATCH, (batch + 1) * QUERIES_PER_BATCH)
    with new_database(port) as oracle, Driver(timeout_seconds=300) as driver:
        oracle.load(data)
        cases = [_case(oracle, seed, number, data) for number in numbers if only in (None, number)]
        history = random_history(f"{seed}/{batch}", data)
        return list(_follow(driver, data.zone, history, [case for case in cases if case], cluster))


def _case(oracle: Oracle, seed: int, number: int, data: DataSet) -> Case | None:
    query = random_query(f"{seed}/{number}", data.tables)
    written = oracle.answer(query.sql())
    if isinstance(written, Error):
        return None
    names = [f"c{place}" for place in range(len(written.columns))]
    stored = map(_storable, names, written.columns)
    sql = f"select {', '.join(stored)} from ({query.sql()}) as q ({', '.join(names)})"
    expected = oracle.answer(sql)
    return Case(number, query, sql, expected) if isinstance(expected, Rows) else None


def _storable(name: str, column: Column) -> str:
    if column.kind is Kind.FLOAT and not (column.is_array or column.is_float4):
        # A table would have a whole `date_part` as an integer.
        return f"cast({name} as double precision) as {name}"
    if column.kind not in (Kind.INTERVAL, Kind.LOCAL_TIME, Kind.OTHER):
        return name
    if column.is_array or column.kind is Kind.OTHER:
        return f"{name} is null as {name}"
    return f"extract(epoch from {name}) as {name}"


def _follow(
    driver: Driver, zone: str, history: History, cases: list[Case], cluster: OnCluster | None
) -> Iterator[Result]:
    with tempfile.TemporaryDirectory(prefix="ticklake-gold-") as scratch:
        folder = Path(scratch)
        _write_definition(folder / "definition", zone, history, cases)
        ticks = [
            lakes.write_tick(folder, tick, [file for file in history.files if file.tick == tick])
            for tick in history.arrivals
            if any(file.tick == tick for file in history.files)
        ]
        reply = driver.follow(folder / "definition", ticks, cluster)
    for case in cases:
        if not isinstance(reply, Error):
            yield _result(driver, case, reply)
        elif len(cases) > 1:
            yield from _follow(driver, zone, history, [case], cluster)
        else:
            yield Result(case, judge(case.expected, reply), reply, WAYS[-1])


def _write_definition(folder: Path, zone: str, history: History, cases: list[Case]) -> None:
    contracts = [lakes.contract_of(table) for table in history.tables]
    for contract in contracts:
        if "primary_key" in contract:
            contract["silver"] = {"deleted_when": f"s = '{GONE}'"}
    lakes.write_definition(folder, zone, contracts)
    (folder / "gold").mkdir()
    for case in cases:
        table = {"table_name": case.table, "sources": [{"origem": "o", "sql": case.sql}]}
        text = json.dumps(table, ensure_ascii=False)
        (folder / "gold" / f"{case.table}.yml").write_text(text, encoding="utf-8")


def _result(driver: Driver, case: Case, reply: dict[str, Any]) -> Result:
    failure = reply["failures"].get(case.table)
    if failure:
        # `query` tells a refusal from a failure on the rows.
        found = driver.answer(None, case.sql)
        if not isinstance(found, Error):
            found = Error(Stage.FAILED, failure["reason"])
    else:
        found = driver.answer(None, f"select * except (origem) from gold.{case.table}")
    verdict = judge(case.expected, found, case.query.precisions())
    if isinstance(found, Error) and TOO_LARGE_TO_STORE in found.message:
        verdict = Verdict(Outcome.PAST_LIMIT, found.message)
    taken = {refresh["way"] for refresh in reply["refreshes"].get(case.table, [])}
    way = next((way for way in WAYS if way in taken and not failure), WAYS[-1])
    return Result(case, allowing_for_order(verdict, found, case.sql), found, way)


def describe(result: Result) -> str:
    found = result.found.message if isinstance(result.found, Error) else result.found.rows
    return (
        f"query {result.case.number}, {result.way}: {result.verdict.reason}\n{result.case.sql}\n"
        f"PostgreSQL: {str(result.case.expected.rows)[:600]}\nticklake: {str(found)[:600]}\n"
    )


def print_shares(title: str, counts: Counter[str]) -> None:
    print(title)
    for name, count in counts.most_common():
        print(f"{count:>9}  {count / counts.total():>7.2%}  {name}")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description="Compares maintained gold with PostgreSQL.")
    parser.add_argument("--queries", type=int, default=20_000, help="how many to compare, at least")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, metavar="NUMBER", help="run this one query of the seed")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args(arguments)

    outcomes: Counter[str] = Counter()
    ways: Counter[str] = Counter()
    batch = (options.only or 0) // QUERIES_PER_BATCH
    with new_server() as server, ThreadPoolExecutor(options.jobs) as pool:
        while outcomes.total() < options.queries:
            missing = options.queries - outcomes.total()
            batches = range(batch, batch + (missing // QUERIES_PER_BATCH + 1))
            if options.only is not None:
                batches, options.queries = batches[:1], 0
            runs = [
                pool.submit(run_batch, server.port, options.seed, b, options.only) for b in batches
            ]
            for result in (result for run in runs for result in run.result()):
                outcomes[result.verdict.outcome.value] += 1
                ways[result.way] += 1
                if result.verdict.outcome is Outcome.DIFFERENCE or options.only is not None:
                    print(describe(result), flush=True)
                if outcomes.total() % 1000 == 0:
                    print(f"{outcomes.total()} of {options.queries} queries", file=sys.stderr)
            batch = batches.stop
    print_shares("Outcomes", outcomes)
    print_shares("The best way that each table took", ways)
    return 1 if outcomes[Outcome.DIFFERENCE.value] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
