"""PostgreSQL, whose answers are the specification."""

import re
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from psycopg.pq.abc import PGresult

import local_postgres
from answers import Answer, Column, Error, Kind, Rows, Stage, Value, parse
from generator import DataSet
from local_aws import LOOPBACK

# Text is ordered by its bytes, and letter case follows Unicode's full rules.
LOCALE = "template template0 locale_provider builtin builtin_locale 'PG_UNICODE_FAST'"
SETTINGS = "set jit = off; set statement_timeout = '20s'; set time zone 'UTC'"
# The classes of SQLSTATE that depend on the rows: too many of them, a bad value, a limit.
DATA_ERRORS = ("21", "22", "54")

_KINDS = {
    "bool": Kind.BOOLEAN,
    **dict.fromkeys(("int2", "int4", "int8", "numeric"), Kind.EXACT),
    **dict.fromkeys(("float4", "float8"), Kind.FLOAT),
    **dict.fromkeys(("text", "varchar", "bpchar", "json", "jsonb"), Kind.TEXT),
    "date": Kind.DATE,
    "timestamptz": Kind.INSTANT,
    "timestamp": Kind.LOCAL_TIME,
    "interval": Kind.INTERVAL,
}
_ARRAY_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)')


def new_server() -> AbstractContextManager[local_postgres.Server]:
    """Answers differ between versions, and LOCALE came with 18."""
    return local_postgres.server(oldest=18)


class Oracle:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def load(self, data: DataSet) -> None:
        """Replaces all tables."""
        self.connection.execute("drop schema silver cascade; create schema silver")
        for statement in data.statements():
            self.connection.execute(statement.encode())
        # Without statistics, PostgreSQL plans for thousands of rows.
        for table in data.tables:
            self.connection.execute(f"analyze silver.{table.name}".encode())

    def answer(self, sql: str) -> Answer:
        try:
            result = self.connection.execute(sql.encode()).pgresult
        except psycopg.Error as error:
            if error.sqlstate is None:
                raise
            stage = Stage.FAILED if error.sqlstate.startswith(DATA_ERRORS) else Stage.REFUSED
            return Error(stage, error.diag.message_primary or "")
        assert result is not None
        try:
            return _read(result)
        except (ValueError, OverflowError):
            return Error(Stage.FAILED, "a time is before the year 1 or after 9999")


@contextmanager
def new_database(port: int) -> Iterator[Oracle]:
    """An empty schema `silver`, in a database that ends with the block."""
    name = f"oracle_{uuid.uuid4().hex}"
    with _connect(port, "postgres") as admin:
        admin.execute(f"create database {name} {LOCALE}".encode())
        try:
            with _connect(port, name) as connection:
                connection.execute(f"{SETTINGS}; create schema silver".encode())
                yield Oracle(connection)
        finally:
            admin.execute(f"drop database {name} with (force)".encode())


def _connect(port: int, database: str) -> psycopg.Connection[Any]:
    return psycopg.connect(
        host=LOOPBACK,
        port=port,
        user="postgres",
        dbname=database,
        client_encoding="UTF8",
        autocommit=True,
        prepare_threshold=None,
    )


def _read(result: PGresult) -> Rows:
    """Reads the server's text, since psycopg's own types lose an interval's months."""
    columns = [_column(result.ftype(place)) for place in range(result.nfields)]
    rows = []
    for row in range(result.ntuples):
        cells = [_value(result.get_value(row, place), one) for place, one in enumerate(columns)]
        rows.append(tuple(cells))
    return Rows(columns, rows)


def _column(oid: int) -> Column:
    type_ = psycopg.postgres.types.get(oid)
    if type_ is None:
        return Column(Kind.OTHER)
    kind = _KINDS.get(type_.name, Kind.OTHER)
    return Column(kind, is_array=oid == type_.array_oid, is_float4=type_.name == "float4")


def _value(cell: bytes | None, column: Column) -> Value:
    if cell is None:
        return None
    if not column.is_array:
        return parse(cell.decode(), column.kind)
    items = []
    for quoted, bare in _ARRAY_ITEM.findall(cell.decode()[1:-1]):
        text = bare or re.sub(r"\\(.)", r"\1", quoted)
        items.append(None if bare == "NULL" else parse(text, column.kind))
    return tuple(items)
