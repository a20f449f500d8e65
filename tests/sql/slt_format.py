"""Reads and writes sqllogictest files. cases/README.md describes the format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from answers import Kind, Row, Rows, Value, round_quotient, spell_row

ENGINES = ("postgres", "ticklake")
DIVIDER = "----"


@dataclass(frozen=True)
class Record:
    """The lines between two empty ones. A record that has only comments has no `header`."""

    line: int
    # The comments, and the lines that start with `onlyif` or `skipif`.
    preamble: tuple[str, ...] = ()
    header: str = ""
    sql: str = ""
    expected: tuple[str, ...] = ()

    def applies_to(self, engine: str) -> bool:
        for line in self.preamble:
            match line.split():
                case ["onlyif", name, *_] if name != engine:
                    return False
                case ["skipif", name, *_] if name == engine:
                    return False
        return bool(self.header)

    @property
    def is_statement(self) -> bool:
        return self.header == "statement ok"

    @property
    def error_pattern(self) -> str | None:
        words = self.header.split(maxsplit=2)
        return "".join(words[2:]) if words[1:2] == ["error"] else None

    @property
    def sorts_rows(self) -> bool:
        return "rowsort" in self.header.split()

    @property
    def letters(self) -> str:
        """One for each column; none in a record that is still to be completed."""
        return "".join(word for word in self.header.split()[1:] if word != "rowsort")

    def text(self) -> str:
        lines = [*self.preamble]
        if self.header:
            lines += [self.header, self.sql]
        if self.header.startswith("query") and self.error_pattern is None:
            lines += [DIVIDER, *self.expected]
        return "\n".join(lines) + "\n"

    def completed(self, answer: Rows) -> "Record":
        """With PostgreSQL's rows, and its columns' kinds unless the record states them."""
        letters = self.letters
        if len(letters) != len(answer.columns):
            letters = letters_of(answer)
        header = f"query {letters}" + (" rowsort" if self.sorts_rows else "")
        lines = postgres_lines(answer, letters)
        expected = sorted(lines) if self.sorts_rows else lines
        return replace(self, header=header, expected=tuple(expected))


def read(text: str) -> list[Record]:
    records = []
    block: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if line:
            block.append(line)
        elif block:
            records.append(_record(number - len(block), block))
            block = []
    return records


def write(records: Sequence[Record]) -> str:
    return "\n".join(record.text() for record in records)


def letters_of(answer: Rows) -> str:
    return "".join("A" if column.is_array else column.kind.value for column in answer.columns)


def postgres_lines(answer: Rows, letters: str) -> list[str]:
    """PostgreSQL's rows as ticklake is to give them: see `_as_documented`."""
    rows: list[Row] = [tuple(map(_as_documented, row, letters)) for row in answer.rows]
    return [spell_row(row) for row in rows]


def _as_documented(value: Value, letter: str) -> Value:
    """A numeric is a double in a column that is marked so, and otherwise has up to 20 places."""
    if not isinstance(value, Decimal):
        return value
    return float(value) if letter == Kind.FLOAT.value else round_quotient(value)


def _record(first_line: int, lines: list[str]) -> Record:
    preamble = []
    for line in lines:
        if not line.startswith(("#", "onlyif ", "skipif ")):
            break
        if not line.startswith("#") and line.split()[1] not in ENGINES:
            raise ValueError(f"line {first_line}: `{line}` names neither of {ENGINES}")
        preamble.append(line)
    if len(preamble) == len(lines):
        return Record(first_line, tuple(preamble))

    header, *body = lines[len(preamble) :]
    line_number = first_line + len(preamble)
    if header != "statement ok" and header.split()[:1] != ["query"]:
        raise ValueError(f"line {line_number}: expected `statement ok` or `query`, not `{header}`")
    end = body.index(DIVIDER) if DIVIDER in body else len(body)
    sql = "\n".join(body[:end])
    return Record(line_number, tuple(preamble), header, sql, tuple(body[end + 1 :]))
