"""Runs .slt files against PostgreSQL and ticklake, or fills in their rows from PostgreSQL.

python tests/sql/slt.py FILE...
python tests/sql/slt.py --complete FILE...
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Run as a program, this has only its own folder to import from.
sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))


import slt_format
from answers import Answer, Error, Kind, Rows, Stage, spell_row
from comparison import PLAN_DUMP
from lakes import Lake
from oracle import new_database, new_server
from slt_format import ENGINES, Record
from slt_sessions import PostgresSession, TicklakeSession
from sql_driver import Driver


def failures(path: Path, engine: str, port: int) -> list[str]:
    """A report on each record of the file that the engine does not pass."""
    reports = []
    with _session(engine, port) as session:
        for record in slt_format.read(path.read_text(encoding="utf-8")):
            if not record.applies_to(engine):
                continue
            if record.is_statement:
                session.execute(record.sql)
            elif problem := problem_with(record, session.answer(record.sql), engine):
                reports.append(f"{path}:{record.line}: on {engine}\n{record.sql}\n{problem}\n")
    return reports


def problem_with(record: Record, answer: Answer, engine: str) -> str | None:
    if isinstance(answer, Error):
        return _problem_with_error(record, answer)
    if record.error_pattern is not None:
        return "expected an error, but found rows:\n" + "\n".join(map(spell_row, answer.rows))

    letters = slt_format.letters_of(answer)
    if answer.columns and not _letters_fit(record.letters, letters, engine):
        return f"expected columns {record.letters}, but found {letters}"
    if engine == "postgres":
        found = slt_format.postgres_lines(answer, record.letters)
    else:
        found = [spell_row(row) for row in answer.rows]
    expected = list(record.expected)
    if record.sorts_rows:
        found.sort()
        expected.sort()
    if found == expected:
        return None
    return "\n".join(["expected:", *expected, "found:", *found])


def complete(path: Path, port: int) -> None:
    """Rewrites the rows of every query that PostgreSQL runs."""
    records = slt_format.read(path.read_text(encoding="utf-8"))
    with _session("postgres", port) as session:
        for place, record in enumerate(records):
            if not record.applies_to("postgres") or record.error_pattern is not None:
                continue
            if record.is_statement:
                session.execute(record.sql)
                continue
            answer = session.answer(record.sql)
            if isinstance(answer, Rows):
                records[place] = record.completed(answer)
            else:
                print(f"{path}:{record.line}: left as it is: {answer.message}", file=sys.stderr)
    path.write_text(slt_format.write(records), encoding="utf-8")


def _problem_with_error(record: Record, error: Error) -> str | None:
    report = f"{error.stage.value}: {error.message}"
    if record.error_pattern is None or error.stage is Stage.CRASHED:
        return report
    if PLAN_DUMP.search(error.message):
        return f"the error dumps a plan; {report}"
    if not re.search(record.error_pattern, error.message):
        return f"expected an error like `{record.error_pattern}`; {report}"
    return None


def _letters_fit(stated: str, found: str, engine: str) -> bool:
    """Where ticklake has a double, as for `sqrt`, PostgreSQL may have a numeric."""
    allowed = {(Kind.FLOAT.value, Kind.EXACT.value)} if engine == "postgres" else set()
    pairs = zip(stated, found, strict=False)
    return len(stated) == len(found) and all(a == b or (a, b) in allowed for a, b in pairs)


@contextmanager
def _session(engine: str, port: int) -> Iterator[PostgresSession | TicklakeSession]:
    with new_database(port) as oracle:
        if engine == "postgres":
            yield PostgresSession(oracle)
            return
        with tempfile.TemporaryDirectory(prefix="ticklake-slt-") as scratch, Driver() as driver:
            yield TicklakeSession(oracle, Lake(Path(scratch)), driver)


def main() -> int:
    parser = argparse.ArgumentParser(description="Runs .slt files on PostgreSQL and ticklake.")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--complete", action="store_true", help="write PostgreSQL's rows in")
    parser.add_argument("--engine", choices=ENGINES, help="run on this one only")
    options = parser.parse_args()
    reports = []
    with new_server() as server:
        for path in options.files:
            if options.complete:
                complete(path, server.port)
                continue
            for engine in [options.engine] if options.engine else ENGINES:
                reports += failures(path, engine, server.port)
    if not options.complete:
        print(*reports, f"{len(reports)} records failed", sep="\n")
    return 1 if reports else 0


if __name__ == "__main__":
    sys.exit(main())
