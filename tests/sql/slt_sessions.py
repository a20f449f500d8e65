"""Each engine as a .slt file sees it: something that executes statements and answers queries."""

import re
from typing import cast

from answers import Answer, Error
from generator import values
from generator.tables import Column, File, Table
from lakes import Lake
from oracle import Oracle
from sql_driver import Driver

_CREATE = re.compile(r"create\s+table\s+silver\.(\w+)", re.IGNORECASE)
_INSERT = re.compile(r"insert\s+into\s+silver\.(\w+)\s*(?:\(([\w\s,]+)\))?", re.IGNORECASE)
_SET_ZONE = re.compile(r"set\s+time\s+zone\s+'(.+)'", re.IGNORECASE)
_COLUMNS = """
    select attname, format_type(atttypid, atttypmod), coalesce(attnum = any (conkey), false)
    from pg_attribute left join pg_constraint on conrelid = attrelid and contype = 'p'
    where attrelid = %s::regclass and attnum > 0 order by attnum
"""


class StatementError(Exception):
    """A statement failed, or means nothing for a lake."""


class PostgresSession:
    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle

    def execute(self, sql: str) -> None:
        self.oracle.connection.execute(sql.encode())

    def answer(self, sql: str) -> Answer:
        return self.oracle.answer(sql)


class TicklakeSession:
    """A lake takes no statements. PostgreSQL runs them, and what it stored goes into the lake."""

    def __init__(self, oracle: Oracle, lake: Lake, driver: Driver) -> None:
        self.oracle = oracle
        self.lake = lake
        self.driver = driver
        self.tables: dict[str, Table] = {}
        self.zone = "UTC"
        self.is_deployed = False

    def execute(self, sql: str) -> None:
        # The driver may remember a lake that is about to change.
        self.driver.stop()
        if insert := _INSERT.match(sql):
            self._insert(sql, self.tables[insert[1].lower()], insert[2])
            return
        self.oracle.connection.execute(sql.encode())
        self.is_deployed = False
        if create := _CREATE.match(sql):
            name = create[1].lower()
            self.tables[name] = self._describe(name)
        elif zone := _SET_ZONE.match(sql):
            self.zone = zone[1]
        else:
            raise StatementError(f"not `create table`, `insert into` or `set time zone`: {sql}")

    def answer(self, sql: str) -> Answer:
        self._deploy()
        return self.driver.answer(self.lake.folder, sql)

    def _deploy(self) -> None:
        if not self.is_deployed:
            self.lake.deploy(list(self.tables.values()), self.zone)
            self.is_deployed = True

    def _insert(self, sql: str, table: Table, column_list: str | None) -> None:
        """Loads one tick, whose file has only the columns that the statement names."""
        columns = table.columns
        if column_list:
            named = re.findall(r"\w+", column_list.lower())
            columns = tuple(column for column in columns if column.name in named)
        names = ", ".join(column.name for column in columns)
        stored = self.oracle.answer(f"{sql.rstrip(';')} returning {names}")
        if isinstance(stored, Error):
            raise StatementError(f"{stored.message}: {sql}")
        # No column of a table is an interval or an array.
        cells = cast(list[tuple[values.Value, ...]], stored.rows)
        rows = tuple(tuple(map(_for_parquet, row, columns)) for row in cells)
        self._deploy()
        self.lake.load_tick([File(self.lake.ticks, table.name, columns, rows)])

    def _describe(self, name: str) -> Table:
        described = self.oracle.connection.execute(_COLUMNS, [f"silver.{name}"]).fetchall()
        columns = tuple(Column(column, _type(type_name)) for column, type_name, _ in described)
        key = tuple(column for column, _, is_in_key in described if is_in_key)
        return Table(name, columns, key)


def _type(name: str) -> values.Type:
    if numeric := re.fullmatch(r"numeric\((\d+),(\d+)\)", name):
        return values.decimal_type(int(numeric[1]), int(numeric[2]))
    by_name = {type_.sql: type_ for type_ in values.PLAIN_TYPES}
    by_name["timestamp with time zone"] = values.TIMESTAMP
    if name not in by_name:
        raise StatementError(f"a lake has no {name}: use decimal(p,s) or one of {list(by_name)}")
    return by_name[name]


def _for_parquet(value: values.Value, column: Column) -> values.Value:
    """Answers hold every exact number as a Decimal."""
    is_whole = column.type.kind in (values.Kind.INTEGER, values.Kind.LONG)
    return int(str(value)) if is_whole and value is not None else value
