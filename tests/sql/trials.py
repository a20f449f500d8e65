"""Runs random queries on both engines, and turns a difference into a small .slt case.

Queries are numbered from 0. A query's number and the seed decide both it and its data set, so any
one can be run again alone.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import slt_format
from answers import Answer, Error, Kind, Rows, spell_row
from comparison import ANOTHER_ORDER, Outcome, Verdict, allowing_for_order, judge
from generator import DataSet, Precision, Query, random_data_set, random_query
from generator.shrink import only_named, shrink_data, shrink_query
from lakes import lake_of
from oracle import Oracle, new_database
from slt_format import Record
from sql_driver import Driver

QUERIES_PER_DATA_SET = 500
_ORDER_BY_NAMES = re.compile(r" order by (c\d+( desc| asc| nulls first| nulls last)*(, )?)+$")


@dataclass(frozen=True)
class Run:
    """What all the queries of a run share."""

    port: int
    seed: int
    without_correction: str | None = None


@dataclass(frozen=True)
class Trial:
    number: int
    data: DataSet
    query: Query
    expected: Answer
    found: Answer
    verdict: Verdict


@dataclass(frozen=True)
class _Engines:
    """Both engines, holding the same data set."""

    data: DataSet
    oracle: Oracle
    driver: Driver
    lake: Path

    def trial(self, number: int, query: Query) -> Trial:
        sql = query.sql()
        expected = self.oracle.answer(sql)
        found = self.driver.answer(self.lake, sql)
        verdict = judge(expected, found, query.precisions(), query.is_sorted)
        if verdict.reason == ANOTHER_ORDER and (order := _ORDER_BY_NAMES.search(sql)):
            # Above grouping sets, PostgreSQL drops a sort key that it can simplify to an earlier
            # one. It does not where the rows come from a subquery.
            expected = self.oracle.answer(f"select * from ({sql} offset 0) unsorted{order[0]}")
            verdict = judge(expected, found, query.precisions(), query.is_sorted)
        verdict = allowing_for_order(verdict, found, sql)
        return Trial(number, self.data, query, expected, found, verdict)


def batches(numbers: range) -> Iterator[range]:
    """Splits the numbers where the data set changes."""
    start = numbers.start
    while start < numbers.stop:
        next_data_set = (start // QUERIES_PER_DATA_SET + 1) * QUERIES_PER_DATA_SET
        yield range(start, min(next_data_set, numbers.stop))
        start = next_data_set


def run_batch(run: Run, numbers: range) -> Iterator[Trial]:
    """The numbers must be of one data set."""
    data = random_data_set(f"{run.seed}/{numbers.start // QUERIES_PER_DATA_SET}")
    with _engines(run, data) as engines:
        for number in numbers:
            yield engines.trial(number, random_query(f"{run.seed}/{number}", data.tables))


def with_smaller_query(run: Run, trial: Trial) -> Trial:
    with _engines(run, trial.data) as engines:

        def still_fails(query: Query) -> bool:
            # Asking PostgreSQL first is cheap, and most candidates are not valid.
            if not _is_alike(engines.oracle.answer(query.sql()), trial.expected):
                return False
            return _fails_alike(engines.trial(trial.number, query), trial)

        return engines.trial(trial.number, shrink_query(trial.query, still_fails))


def with_fewer_rows(run: Run, trial: Trial) -> Trial:
    """Each attempt builds a lake, so this is slow."""
    smallest = trial

    def still_fails(data: DataSet) -> bool:
        nonlocal smallest
        with _engines(run, data) as engines:
            attempt = engines.trial(trial.number, trial.query)
        if not _fails_alike(attempt, trial):
            return False
        smallest = attempt
        return True

    shrink_data(trial.data, trial.query, still_fails)
    return smallest


def as_slt(trial: Trial) -> str:
    """A case that expects PostgreSQL's answer, and has ticklake's in a comment."""
    statements = only_named(trial.data, trial.query).statements()
    records = [Record(0, header="statement ok", sql=statement) for statement in statements]
    comments = tuple(f"# {line}".rstrip() for line in _describe(trial.found))
    sql = trial.query.sql()
    if isinstance(trial.expected, Error):
        preamble = (*comments, f"# PostgreSQL: {trial.expected.message}")
        return slt_format.write([*records, Record(0, preamble, "query error", sql)])

    letters = list(slt_format.letters_of(trial.expected))
    for place, precision in enumerate(trial.query.precisions()):
        if precision is Precision.DOUBLE:
            letters[place] = Kind.FLOAT.value
    header = f"query {''.join(letters)}" + ("" if trial.query.is_sorted else " rowsort")
    query = Record(0, comments, header, sql).completed(trial.expected)
    return slt_format.write([*records, query])


def message_pattern(message: str) -> str:
    """A message's first line without its names, values and numbers, by which to group it."""
    first_line = message.partition("\n")[0]
    return re.sub(r"""`[^`]*`|"[^"]*"|\B'[^']*'|\d+""", "_", first_line)[:160]


def _describe(found: Answer) -> list[str]:
    if isinstance(found, Error):
        return f"ticklake {found.stage.value}: {found.message[:1500]}".split("\n")
    kinds = ", ".join(map(str, found.columns))
    return [f"ticklake gave {len(found.rows)} rows of ({kinds}):", *map(spell_row, found.rows[:40])]


def _is_alike(one: Answer, other: Answer) -> bool:
    """Whether both are rows, or both are errors of one stage."""
    if isinstance(one, Error) and isinstance(other, Error):
        return one.stage is other.stage
    return isinstance(one, Rows) and isinstance(other, Rows)


def _fails_alike(attempt: Trial, original: Trial) -> bool:
    """Keeps shrinking from drifting to another fault."""
    is_same_sort = attempt.verdict == original.verdict
    is_difference = attempt.verdict.outcome is Outcome.DIFFERENCE
    return is_difference and is_same_sort and _is_alike(attempt.expected, original.expected)


@contextmanager
def _engines(run: Run, data: DataSet) -> Iterator[_Engines]:
    with (
        new_database(run.port) as oracle,
        lake_of(data) as lake,
        Driver(run.without_correction) as driver,
    ):
        oracle.load(data)
        yield _Engines(data, oracle, driver, lake.folder)
