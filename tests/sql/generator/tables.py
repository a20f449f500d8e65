"""Three small tables, and the ticks and files that their rows arrive in."""

from dataclasses import dataclass
from random import Random

from generator import values
from generator.values import Type, Value

SCHEMA = "silver"
NULL_SHARE = 0.18


@dataclass(frozen=True)
class Column:
    name: str
    type: Type


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()

    def create_statement(self) -> str:
        parts = [f"{column.name} {column.type.sql}" for column in self.columns]
        if self.primary_key:
            parts.append(f"primary key ({', '.join(self.primary_key)})")
        return f"create table {SCHEMA}.{self.name} ({', '.join(parts)})"


@dataclass(frozen=True)
class File:
    """Some rows of a table. A column that the file lacks is null in them."""

    tick: int
    table: str
    columns: tuple[Column, ...]
    rows: tuple[tuple[Value, ...], ...]

    def insert_statement(self) -> str:
        names = ", ".join(column.name for column in self.columns)
        rows = [f"({', '.join(map(values.quoted, row))})" for row in self.rows]
        return f"insert into {SCHEMA}.{self.table} ({names}) values {', '.join(rows)}"


@dataclass(frozen=True)
class DataSet:
    zone: str
    tables: tuple[Table, ...]
    files: tuple[File, ...]

    def statements(self) -> list[str]:
        """SQL that makes the same tables."""
        creates = [table.create_statement() for table in self.tables]
        inserts = [file.insert_statement() for file in self.files if file.rows]
        return [f"set time zone '{self.zone}'", *creates, *inserts]


def random_data_set(seed: str) -> DataSet:
    random = Random(f"data {seed}")
    # One edge value in a column makes most arithmetic on it fail, so some data sets have few.
    edge_share = random.choice([0.0, 0.1, 0.2, 0.4])
    ticks = random.randint(2, 6)
    tables = tuple(_random_table(random, number) for number in (1, 2, 3))
    sizes = [random.randint(6, 12), random.randint(4, 10), random.choice([0, 1, 3, 5, 6, 8])]
    files: list[File] = []
    for table, size in zip(tables, sizes, strict=True):
        rows = _random_rows(random, table, size, edge_share)
        files += _spread(random, table, rows, ticks)
    files.sort(key=lambda file: file.tick)
    return DataSet(random.choice(values.ZONES), tables, tuple(files))


def _random_table(random: Random, number: int) -> Table:
    """The first column is unique and never null. Only `k` and `s` are named alike in all tables."""
    other_decimal = random.choice([(38, 10), (38, 10), (9, 4), (5, 1), (12, 0)])
    own_types = {
        "flag": values.BOOLEAN,
        "small": values.SHORT,
        "n": values.INTEGER,
        "big": values.LONG,
        "price": values.MONEY,
        "rate": values.decimal_type(*other_decimal),
        "f": values.FLOAT,
        "x": values.DOUBLE,
        "word": values.TEXT,
        "d": values.DATE,
        "ts": values.TIMESTAMP,
        "numeral": values.NUMERAL,
        "doc": values.JSON,
        "tz": values.ZONE,
    }
    columns = (
        Column(f"id{number}", values.INTEGER),
        Column("k", random.choice([values.SHORT, values.INTEGER, values.INTEGER, values.LONG])),
        Column("s", values.TEXT),
        *(Column(f"{name}{number}", type_) for name, type_ in own_types.items()),
    )
    primary_key = (columns[0].name,) if random.random() < 0.3 else ()
    return Table(f"t{number}", columns, primary_key)


def _random_rows(
    random: Random, table: Table, size: int, edge_share: float
) -> list[dict[str, Value]]:
    """Each column draws from a few values, so that joins match and groups have several rows."""
    identity, *others = table.columns
    rows: list[dict[str, Value]] = [{identity.name: number + 1} for number in range(size)]
    shared_pools: dict[str, list[Value]] = {"k": [0, 1, 2, 3], "s": ["a", "b", "A", ""]}
    for column in others:
        own_pool = [column.type.pick(random, edge_share) for _ in range(random.randint(2, 7))]
        pool = shared_pools.get(column.name, own_pool)
        null_share = random.choices([NULL_SHARE, 0.0, 1.0], [80, 18, 2])[0]
        for row in rows:
            row[column.name] = None if random.random() < null_share else random.choice(pool)
    random.shuffle(rows)
    return rows


def _spread(random: Random, table: Table, rows: list[dict[str, Value]], ticks: int) -> list[File]:
    """Up to two files a tick. A table without rows has an empty file, or never arrives."""
    late_columns = random.sample(table.columns[1:], random.choice([0, 2, 4]))
    early_columns = tuple(column for column in table.columns if column not in late_columns)
    first_complete_tick = random.randint(1, max(1, ticks // 2))

    rows_by_file: dict[tuple[int, int], list[dict[str, Value]]] = {}
    for row in rows:
        place = (random.randrange(ticks), random.randrange(2))
        rows_by_file.setdefault(place, []).append(row)
    if random.random() < 0.5:
        rows_by_file.setdefault((random.randrange(ticks), 0), [])

    files = []
    for (tick, _), its_rows in sorted(rows_by_file.items()):
        columns = early_columns if tick < first_complete_tick else table.columns
        cells = tuple(tuple(row[column.name] for column in columns) for row in its_rows)
        files.append(File(tick, table.name, columns, cells))
    return files
