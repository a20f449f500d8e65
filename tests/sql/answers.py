"""What an engine replies to a query, in a form that is the same for both engines.

Both send values as text. `parse` reads either engine's spelling, so that they can be compared.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from enum import Enum

# Python's default of 28 digits would round what is to be compared.
WIDE = Context(prec=2000, rounding=ROUND_HALF_UP)
QUOTIENT_PLACES = 20
SECOND = 1_000_000
DAY = 86_400 * SECOND


class Kind(Enum):
    """What two columns must share to be alike. The value is its letter in a .slt file."""

    BOOLEAN = "B"
    EXACT = "I"
    FLOAT = "R"
    TEXT = "T"
    DATE = "D"
    INSTANT = "P"
    LOCAL_TIME = "L"
    INTERVAL = "V"
    OTHER = "?"


@dataclass(frozen=True)
class Column:
    kind: Kind
    is_array: bool = False
    is_float4: bool = False

    def __str__(self) -> str:
        return self.kind.name.lower() + ("[]" if self.is_array else "")


@dataclass(frozen=True)
class Interval:
    months: int
    days: int
    microseconds: int


@dataclass(frozen=True)
class Duration:
    """ticklake's difference of two timestamps, in which a day is 24 hours."""

    microseconds: int


Scalar = bool | Decimal | float | str | date | datetime | Interval | Duration | None
Value = Scalar | tuple[Scalar, ...]
Row = tuple[Value, ...]


@dataclass(frozen=True)
class Rows:
    """`columns` may be empty where there are no rows."""

    columns: list[Column]
    rows: list[Row]


class Stage(Enum):
    REFUSED = "refused"  # In planning.
    FAILED = "failed"  # On the rows.
    CRASHED = "crashed"  # A panic, a dead process or no reply.


@dataclass(frozen=True)
class Error:
    stage: Stage
    message: str


Answer = Rows | Error

_INTERVAL_PART = re.compile(r"([+-]?[\d.]+) (year|mon|day|hour|min|sec)")
_INTERVAL_CLOCK = re.compile(r"(-?)(\d+):(\d+):([\d.]+)")


def parse(text: str | None, kind: Kind) -> Scalar:
    """Raises ValueError or OverflowError for a time before the year 1 or after 9999."""
    if text is None:
        return None
    match kind:
        case Kind.BOOLEAN:
            return text in ("t", "true")
        case Kind.EXACT:
            return Decimal(text)
        case Kind.FLOAT:
            return float(text)
        case Kind.DATE:
            return date.fromisoformat(text)
        case Kind.INSTANT:
            return datetime.fromisoformat(text).astimezone(UTC)
        case Kind.LOCAL_TIME:
            return datetime.fromisoformat(text)
        case Kind.INTERVAL:
            return _parse_interval(text)
    return text


def _parse_interval(text: str) -> Interval | Duration:
    """Reads `1 year 2 mons -04:05:06`, `14 mons -4 hours -5 mins`, or a count of microseconds."""
    if re.fullmatch(r"-?\d+", text):
        return Duration(int(text))
    parts = dict.fromkeys(("year", "mon", "day", "hour", "min", "sec"), Decimal(0))
    for number, unit in _INTERVAL_PART.findall(text):
        parts[unit] = Decimal(number)
    if clock := _INTERVAL_CLOCK.search(text):
        sign, *numbers = clock.groups()
        for unit, number in zip(("hour", "min", "sec"), numbers, strict=True):
            parts[unit] = Decimal(sign + number)
    microseconds = (parts["hour"] * 3600 + parts["min"] * 60 + parts["sec"]) * SECOND
    if microseconds != int(microseconds):
        raise ValueError(f"{text} is not a whole number of microseconds")
    return Interval(int(parts["year"] * 12 + parts["mon"]), int(parts["day"]), int(microseconds))


def round_quotient(number: Decimal) -> Decimal:
    """To the places that ticklake gives a quotient, with ties away from zero."""
    if not number.is_finite():
        return number
    return number.quantize(Decimal(1).scaleb(-QUOTIENT_PLACES), context=WIDE)


def spell(value: Value) -> str:
    """A value as a .slt file has it. Equal values have one spelling, so 1.50 is `1.5`."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case Decimal():
            return "0" if value.is_zero() else f"{value.normalize(WIDE):f}"
        case float() if not math.isfinite(value):
            return str(Decimal(value))
        case float():
            return "0" if value == 0 else f"{value:.12g}"
        case str():
            return value.replace("\n", "\\n") or "(empty)"
        case date():
            return value.isoformat().replace("+00:00", "Z")
        case Duration(microseconds):
            days = abs(microseconds) // DAY * (-1 if microseconds < 0 else 1)
            return spell(Interval(0, days, microseconds - days * DAY))
        case Interval(months, days, microseconds):
            return f"P{months}M{days}DT{spell(Decimal(microseconds) / SECOND)}S"
        case tuple():
            return "[" + ", ".join(map(spell, value)) + "]"


def spell_row(row: Row) -> str:
    return " ".join(map(spell, row))
