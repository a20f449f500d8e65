"""Judges ticklake's answer by PostgreSQL's.

Columns must be of the same kind, and rows must be equal by value: as multisets, or in order where
the query sorts them. `_same_value` has the only allowances that are made.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum

from answers import (
    DAY,
    WIDE,
    Answer,
    Column,
    Duration,
    Error,
    Interval,
    Kind,
    Row,
    Rows,
    Stage,
    Value,
    round_quotient,
)
from generator import Precision

DOUBLE_TOLERANCE = 1e-9
FLOAT4_TOLERANCE = 1e-5
NESTED_QUOTIENT_TOLERANCE = Decimal("1e-15")
CRASH = "a panic or a hang"
ANOTHER_ORDER = "another order"
FAILURE = "a failure on the rows"
STATED_LIMITS = ("38 digits", "out of range for ticklake")
# The last choice finds a struct as Rust prints it for debugging: `Column { name: ...`.
PLAN_DUMP = re.compile(r"Internal error|Expr::|LogicalPlan|TableScan:|\w+Exec\b|\{ ")
# The errors that PostgreSQL too raises on a bad value.
BAD_VALUE = re.compile(
    r"in `.*`: (division by zero|a result does not fit|a number is too|a text is not"
    r"|a negative number has no|only a positive number|zero has no|there is no such)"
)
# What lets a plan leave some rows or columns out.
LEAVES_OUT = re.compile(
    r"\b(where|join|limit|having|over|intersect|except|distinct on)\b|\(select "
)


class Outcome(Enum):
    AGREED = "agreed"
    BOTH_RAISE = "both raise"
    # SQL leaves the order of evaluation open, so ticklake may never meet the bad value.
    LENIENT = "only PostgreSQL raises"
    # The generator's fault, and to be kept rare.
    INVALID = "not valid in PostgreSQL"
    REFUSED = "refused"
    PAST_LIMIT = "past a stated limit"
    # The other side of LENIENT: PostgreSQL's plan never came to the bad value, and ticklake's did.
    EAGER = "only ticklake raises"
    DIFFERENCE = "DIFFERENCE"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    # For a difference, which sort it is. Otherwise the error's message, if there was one.
    reason: str = ""


def judge(
    expected: Answer, found: Answer, precisions: Sequence[Precision] = (), is_sorted: bool = False
) -> Verdict:
    """`precisions` has an entry for each column, or none if all are exact."""
    if isinstance(found, Error):
        return _judge_error(expected, found)
    if isinstance(expected, Error):
        is_invalid = expected.stage is Stage.REFUSED
        return Verdict(Outcome.INVALID if is_invalid else Outcome.LENIENT, expected.message)
    precisions = precisions or [Precision.FIXED] * len(expected.columns)
    if difference := _difference(expected, found, precisions, is_sorted):
        return Verdict(Outcome.DIFFERENCE, difference)
    return Verdict(Outcome.AGREED)


def allowing_for_order(verdict: Verdict, found: Answer, sql: str) -> Verdict:
    """Only in a query that computes everything for every row must both engines raise alike."""
    if verdict.reason != FAILURE or not isinstance(found, Error):
        return verdict
    if BAD_VALUE.search(found.message) and LEAVES_OUT.search(sql):
        return Verdict(Outcome.EAGER, found.message)
    return verdict


def _judge_error(expected: Answer, found: Error) -> Verdict:
    if found.stage is Stage.CRASHED:
        return Verdict(Outcome.DIFFERENCE, CRASH)
    if PLAN_DUMP.search(found.message):
        return Verdict(Outcome.DIFFERENCE, "an error that dumps a plan")
    if isinstance(expected, Error):
        is_invalid = expected.stage is Stage.REFUSED
        return Verdict(Outcome.INVALID if is_invalid else Outcome.BOTH_RAISE, expected.message)
    if found.stage is Stage.REFUSED:
        return Verdict(Outcome.REFUSED, found.message)
    if any(limit in found.message for limit in STATED_LIMITS):
        return Verdict(Outcome.PAST_LIMIT, found.message)
    return Verdict(Outcome.DIFFERENCE, FAILURE)


def _difference(
    expected: Rows, found: Rows, precisions: Sequence[Precision], is_sorted: bool
) -> str | None:
    if found.columns:
        if len(found.columns) != len(expected.columns):
            return "another number of columns"
        if not all(map(_same_kind, expected.columns, found.columns, precisions)):
            return "a column of another kind"
    if len(found.rows) != len(expected.rows):
        return "other rows"

    def same_row(one: Row, other: Row) -> bool:
        return all(map(_same_value, one, other, expected.columns, precisions))

    if all(map(same_row, expected.rows, found.rows)):
        return None
    # Identical rows are paired off first, which leaves few to be searched for.
    unmatched = list((Counter(found.rows) - Counter(expected.rows)).elements())
    for row in (Counter(expected.rows) - Counter(found.rows)).elements():
        places = (place for place, other in enumerate(unmatched) if same_row(row, other))
        place = next(places, None)
        if place is None:
            return "other rows"
        del unmatched[place]
    return ANOTHER_ORDER if is_sorted else None


def _same_kind(expected: Column, found: Column, precision: Precision) -> bool:
    if precision is Precision.DOUBLE and expected.kind is Kind.EXACT:
        return found.kind is Kind.FLOAT
    return expected.kind is found.kind and expected.is_array == found.is_array


def _same_value(expected: Value, found: Value, column: Column, precision: Precision) -> bool:
    match expected, found:
        case tuple(), tuple():
            pairs = zip(expected, found, strict=False)
            are_same = (_same_value(one, other, column, precision) for one, other in pairs)
            return len(expected) == len(found) and all(are_same)
        case float() | Decimal(), float():
            if math.isnan(expected):
                return math.isnan(found)
            tolerance = FLOAT4_TOLERANCE if column.is_float4 else DOUBLE_TOLERANCE
            return math.isclose(expected, found, rel_tol=tolerance)
        case Decimal(), Decimal():
            return _same_exact_number(expected, found, precision)
        case Interval(), Duration():
            total = expected.days * DAY + expected.microseconds
            return expected.months == 0 and total == found.microseconds
    return expected == found


def _same_exact_number(expected: Decimal, found: Decimal, precision: Precision) -> bool:
    if expected == found or (expected.is_nan() and found.is_nan()):
        return True
    if precision < Precision.QUOTIENT or not expected.is_finite():
        return False
    rounded = round_quotient(expected)
    if precision is Precision.QUOTIENT:
        return rounded == found
    return abs(WIDE.subtract(rounded, found)) <= abs(rounded) * NESTED_QUOTIENT_TOLERANCE
