"""Ticks that insert, update and delete rows, and end with a data set's."""

from dataclasses import dataclass
from random import Random

from generator.tables import DataSet, File, Table
from generator.values import Value

TICKS = 4
# In a table with a key, the value of the column `s` that marks a delete.
GONE = "gone"

_Row = tuple[Value, ...]


@dataclass(frozen=True)
class History:
    """`tables` are the data set's, of which most have been given a key."""

    tables: tuple[Table, ...]
    files: tuple[File, ...]
    # The ticks' numbers, in the order in which they come.
    arrivals: tuple[int, ...]


def random_history(seed: str, data: DataSet) -> History:
    random = Random(f"history {seed}")
    tables = []
    files = []
    for table in data.tables:
        rows = _final_rows(data, table)
        if table.primary_key or random.random() < 0.8:
            tables.append(Table(table.name, table.columns, (table.columns[0].name,)))
            by_tick = _versions(random, rows)
        else:
            tables.append(table)
            by_tick = [[] for _ in range(TICKS)]
            for row in rows:
                by_tick[random.choice([0, *range(TICKS)])].append(row)
        for tick, its_rows in enumerate(by_tick):
            if its_rows or tick == 0:
                files.append(File(tick, table.name, table.columns, tuple(its_rows)))
    later = random.sample(range(1, TICKS), TICKS - 1)
    arrivals = (0, *(later if random.random() < 0.3 else sorted(later)))
    return History(tuple(tables), tuple(files), arrivals)


def _final_rows(data: DataSet, table: Table) -> list[_Row]:
    rows = []
    for file in (file for file in data.files if file.table == table.name):
        for row in file.rows:
            cells = dict(zip(file.columns, row, strict=True))
            rows.append(tuple(cells.get(column) for column in table.columns))
    return rows


def _versions(random: Random, rows: list[_Row]) -> list[list[_Row]]:
    """Each row may first come with other rows' values. A few more rows come, and are deleted."""

    def mixed(row: _Row) -> _Row:
        cells = [random.choice([row, random.choice(rows)])[at] for at in range(1, len(row))]
        return (row[0], *cells)

    def marked(row: _Row, is_gone: bool) -> _Row:
        identity, k, s, *others = row
        return (identity, k, GONE if is_gone else s, *others)

    extra = [(100 + number, *random.choice(rows)[1:]) for number in range(3 if rows else 0)]
    by_tick: list[list[_Row]] = [[] for _ in range(TICKS)]
    for row, is_gone in [*((row, False) for row in rows), *((row, True) for row in extra)]:
        last = random.randrange(1, TICKS) if is_gone or random.random() < 0.5 else 0
        by_tick[last].append(marked(row, is_gone))
        for tick in range(last):
            if random.random() < 0.6:
                by_tick[tick].append(marked(mixed(row), random.random() < 0.1))
    return by_tick
