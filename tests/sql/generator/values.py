"""The types of columns and expressions, the values that they take, and how SQL spells those."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from random import Random

Value = bool | int | Decimal | float | str | date | datetime | None


class Kind(Enum):
    """As much of a type as decides where an expression may stand. Forms name it by its value."""

    BOOLEAN = "boolean"
    INTEGER = "integer"  # Of 16 or 32 bits.
    LONG = "long"
    DECIMAL = "decimal"
    FLOAT = "float"
    DOUBLE = "double"
    TEXT = "text"
    DATE = "date"
    TIMESTAMP = "timestamp"  # An instant.
    LOCAL = "local"  # A timestamp without a zone. No column has this kind, or the next.
    INTERVAL = "interval"
    # Text that can be parsed. Random text would make nearly every cast of it fail.
    NUMERAL = "numeral"
    JSON = "json"
    ZONE = "zone"


@dataclass(frozen=True)
class Type:
    kind: Kind
    sql: str
    in_contract: str
    ordinary: tuple[Value, ...] = ()
    edges: tuple[Value, ...] = ()

    def pick(self, random: Random, edge_share: float) -> Value:
        if self.edges and random.random() < edge_share:
            return random.choice(self.edges)
        return random.choice(self.ordinary)


def decimal_type(precision: int, scale: int) -> Type:
    spellings = ["0", "1", "2", "-1", "3", "10", "100", "0.5", "1.5", "2.5", "-0.5", "-2.5", "0.1"]
    spellings += ["1.15", "4.35", "19.99", "-7.25", "0.125", "2.675", "0.0005", "3.1415926536"]
    numbers = [Decimal(spelling) for spelling in spellings]
    fitting = [n for n in numbers if n == round(n, scale) and abs(n) < 10 ** (precision - scale)]
    ordinary = tuple(round(number, scale) for number in fitting)
    greatest = Decimal((0, (9,) * precision, -scale))
    smallest_step = Decimal((0, (1,), -scale))
    edges = (greatest, greatest.copy_negate(), smallest_step, -smallest_step)
    name = f"decimal({precision},{scale})"
    return Type(Kind.DECIMAL, name, name, ordinary, edges)


def _integer_type(kind: Kind, sql: str, in_contract: str, bits: int) -> Type:
    greatest = 2 ** (bits - 1) - 1
    ordinary = (0, 1, 1, 2, 2, 3, 4, 5, 7, 10, 12, 25, 100, -1, -2, -7)
    edges = (greatest, -greatest - 1, greatest - 1, greatest // 2 + 1, 2 ** (bits - 11) + 1)
    return Type(kind, sql, in_contract, ordinary, edges)


def _dates(*spellings: str) -> tuple[date, ...]:
    return tuple(date.fromisoformat(spelling) for spelling in spellings)


def _instants(*spellings: str) -> tuple[datetime, ...]:
    return tuple(datetime.fromisoformat(spelling).replace(tzinfo=UTC) for spelling in spellings)


_FLOATS = (0.0, 1.0, 2.0, -1.0, 3.0, 100.0, 0.5, 1.5, 2.5, -0.5, -2.5, 0.1, 0.29, 19.99, -7.25)
_SPECIAL_FLOATS = (-0.0, -0.0, math.nan, math.inf, -math.inf)
_WORDS = ("", "a", "b", "A", "ab", "abc", "ABC", "a b", " a ", "a,b,c", "SP-01", "São Paulo")
_SIGNS = ("100%", "a_b", "é", "o'neil", "aab12")
_ODD_WORDS = (
    " ",
    "%",
    "_",
    "a\\b",
    "a.c",
    "Straße",
    "Łódź",
    "ΟΔΟΣ",
    "日本語",
    "काम",
    "🙂x",
    "e\u0301",
)
_DAYS = _dates(
    *("2024-01-01", "2024-01-31", "2024-02-29", "2024-03-01", "2024-03-31", "2024-06-15"),
    *("2023-02-28", "2023-12-31", "2024-10-27", "2024-12-30", "2021-01-03"),
)
# São Paulo had no midnight on 2018-11-04, and two hours from 23:00 on 2019-02-16.
_ODD_DAYS = _dates(
    *("0001-01-01", "9999-12-31", "1969-12-31", "1970-01-01", "1900-02-28", "2000-02-29"),
    *("2018-11-04", "2019-02-16"),
)
_TIMES = _instants(
    *("2024-01-01 00:00", "2024-01-01 08:00", "2024-01-03 11:00", "2024-01-31 23:59:59.999999"),
    *("2024-02-29 12:30:45.5", "2024-03-01 01:30", "2024-06-15 18:45:10", "2023-12-31 22:30"),
    *("2024-03-30 01:30", "2024-03-31 01:00", "2024-10-27 00:30", "2024-10-27 01:30"),
)
_ODD_TIMES = _instants(
    *("0001-01-02 00:00", "9999-12-31 00:00", "1969-12-31 23:59:59.5", "1970-01-01 00:00"),
    *("2018-11-04 03:00", "2018-11-04 00:30", "2019-02-17 01:30", "2019-02-17 02:30"),
    *("2024-03-31 02:30", "2024-10-27 02:30", "2024-03-10 02:30", "2024-11-03 06:30"),
)
_DOCUMENTS = (
    '{"a": 1, "b": "x"}',
    '{"a": {"b": 2.50}, "c": null}',
    '{"a": [1, "two", null], "b": true}',
    '{"a": "S\\u00e3o \\"P\\"", "b": ""}',
    '[10, {"a": 1}, "z"]',
    "{}",
)
ZONES = ("UTC", "America/Sao_Paulo", "Europe/Berlin", "Asia/Kolkata", "America/New_York")

BOOLEAN = Type(Kind.BOOLEAN, "boolean", "boolean", (True, False))
SHORT = _integer_type(Kind.INTEGER, "smallint", "short", 16)
INTEGER = _integer_type(Kind.INTEGER, "integer", "integer", 32)
LONG = _integer_type(Kind.LONG, "bigint", "long", 64)
MONEY = decimal_type(18, 2)
FLOAT = Type(Kind.FLOAT, "real", "float", _FLOATS, (*_SPECIAL_FLOATS, 3e38, 1e-30, 2.0**24))
DOUBLE = Type(
    Kind.DOUBLE, "double precision", "double", _FLOATS, (*_SPECIAL_FLOATS, 1e300, 1e-7, 2.0**53)
)
TEXT = Type(Kind.TEXT, "text", "string", _WORDS + _SIGNS, _ODD_WORDS)
DATE = Type(Kind.DATE, "date", "date", _DAYS, _ODD_DAYS)
TIMESTAMP = Type(Kind.TIMESTAMP, "timestamptz", "timestamp", _TIMES, _ODD_TIMES)
NUMERAL = Type(
    Kind.NUMERAL, "text", "string", ("0", "12", "-3", "007", " 5 ", "+8"), ("2.5", "1e2", "", "x")
)
JSON = Type(Kind.JSON, "text", "string", _DOCUMENTS, ("null", '"a"', '{"a": 1, "a": 2}', "{"))
ZONE = Type(Kind.ZONE, "text", "string", ZONES, ("Australia/Lord_Howe", "Asia/Kathmandu"))

_INTERVALS = ("1 day", "3 days", "1 month", "1 year", "-1 month", "2 hours", "24 hours", "1 week")
_MIXED_INTERVALS = ("90 minutes", "1 month 2 days 03:04:05", "1.5 seconds", "-1 day +2 hours")
_LOCAL_TIMES = tuple(time.replace(tzinfo=None) for time in _TIMES)
_ODD_LOCAL_TIMES = tuple(time.replace(tzinfo=None) for time in _ODD_TIMES)
_LOCAL = Type(Kind.LOCAL, "timestamp", "", _LOCAL_TIMES, _ODD_LOCAL_TIMES)
_INTERVAL = Type(Kind.INTERVAL, "interval", "", _INTERVALS + _MIXED_INTERVALS)

# The types that a column can have, beside decimals.
PLAIN_TYPES = (BOOLEAN, SHORT, INTEGER, LONG, FLOAT, DOUBLE, TEXT, DATE, TIMESTAMP)
# The type of a literal of each kind.
TYPE_OF = {
    type_.kind: type_ for type_ in (*PLAIN_TYPES, MONEY, NUMERAL, JSON, ZONE, _LOCAL, _INTERVAL)
}


def quoted(value: Value) -> str:
    """A literal with no type of its own, such as `'2024-01-31'`."""
    if value is None:
        return "null"
    text = str(value)
    if isinstance(value, bool):
        text = text.lower()
    elif isinstance(value, Decimal):
        text = f"{value:f}"
    elif isinstance(value, float):
        text = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(text, text)
    return "'" + text.replace("'", "''") + "'"


def typed_literal(value: Value, kind: Kind) -> str:
    """A literal of this kind, which is safe to put beside any operator."""
    type_name = TYPE_OF[kind].sql
    if value is None or kind in (Kind.FLOAT, Kind.DOUBLE):
        return f"cast({quoted(value)} as {type_name})"
    if kind in (Kind.DATE, Kind.TIMESTAMP, Kind.LOCAL, Kind.INTERVAL):
        return f"{type_name} {quoted(value)}"
    if isinstance(value, str):
        return quoted(value)
    bare = quoted(value).strip("'")
    return f"({bare})" if bare.startswith("-") else bare
