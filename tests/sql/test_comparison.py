"""The comparison allows what the manual allows, and nothing else."""

import sys
from decimal import Decimal
from pathlib import Path

import pytest

from answers import Column, Error, Kind, Rows, Stage
from comparison import Outcome, judge
from generator import Precision
from oracle import new_database
from sql_driver import Driver, read_reply

DECIMAL = "Decimal128(38, 20)"
INTERVAL = "Interval(MonthDayNano)"
INSTANT = 'Timestamp(µs, "UTC")'
FIXED = Precision.FIXED
QUOTIENT = Precision.QUOTIENT
NESTED = Precision.NESTED_QUOTIENT


@pytest.fixture(scope="module")
def oracle(port):
    with new_database(port) as oracle:
        yield oracle


def numbers(*values):
    return Rows([Column(Kind.EXACT)], [(Decimal(value),) for value in values])


@pytest.mark.parametrize(
    ("sql", "arrow_type", "text", "precision", "agrees"),
    [
        ("2", DECIMAL, "2.00", FIXED, True),
        ("2", "Float64", "2", FIXED, False),
        ("2", "Utf8", "2", FIXED, False),
        ("2", "Int64", None, FIXED, False),
        ("1e30 + 1", "Decimal128(38, 0)", "1" + "0" * 30, FIXED, False),
        ("0.000000000000000000025", DECIMAL, "0.00000000000000000003", QUOTIENT, True),
        ("0.000000000000000000025", DECIMAL, "0.00000000000000000002", QUOTIENT, False),
        ("0.000000000000000000025", DECIMAL, "0.00000000000000000003", FIXED, False),
        ("10 / 3.0", DECIMAL, "3.33333333333333333333", QUOTIENT, False),
        ("10 / 3.0", DECIMAL, "3.33333333333333333333", NESTED, True),
        ("10 / 3.0", DECIMAL, "3.3333333333333", NESTED, False),
        ("sqrt(2.0)", "Float64", "1.4142135623730951", Precision.DOUBLE, True),
        ("1::float8", "Float64", "1.0000000001", FIXED, True),
        ("1::float8", "Float32", "1.000001", FIXED, False),
        ("1::float4", "Float32", "1.000001", FIXED, True),
        ("0::float8", "Float64", "-0", FIXED, True),
        ("'NaN'::float8", "Float64", "NaN", FIXED, True),
        ("'Infinity'::float8", "Float64", "-inf", FIXED, False),
        ("timestamptz '2024-01-01 03:00+03'", INSTANT, "2024-01-01T00:00:00Z", FIXED, True),
        ("timestamp '2024-01-01'", INSTANT, "2024-01-01T00:00:00Z", FIXED, False),
        ("interval '14 mons -1:00:00.5'", INTERVAL, "14 mons -1 hours -0.5 secs", FIXED, True),
        ("interval '1 day'", INTERVAL, "24 hours", FIXED, False),
        ("interval '1 day 1 second'", "Duration(µs)", "86401000000", FIXED, True),
        ("interval '1 month'", "Duration(µs)", "0", FIXED, False),
        ("array['a,\"b', '', null]", "List(Utf8)", '["a,\\"b", "", null]', FIXED, True),
        ("array[1, 2]", "List(Int64)", "[2, 1]", FIXED, False),
    ],
)
def test_values_are_compared_by_kind_and_value(oracle, sql, arrow_type, text, precision, agrees):
    found = read_reply({"types": [arrow_type], "rows": [[text]]})
    verdict = judge(oracle.answer(f"select {sql}"), found, [precision])
    assert verdict.outcome is (Outcome.AGREED if agrees else Outcome.DIFFERENCE)


def test_rows_are_a_multiset_unless_the_query_sorts_them():
    assert judge(numbers(1, 2, 2), numbers(2, 1, 2)).outcome is Outcome.AGREED
    assert judge(numbers(1, 2, 2), numbers(2, 1, 1)).reason == "other rows"
    assert judge(numbers(1, 2), numbers(1)).reason == "other rows"
    assert judge(numbers(1, 2), numbers(2, 1), is_sorted=True).reason == "another order"


@pytest.mark.parametrize(
    ("sql", "found", "outcome"),
    [
        ("1 / 0", Error(Stage.FAILED, "division by zero"), Outcome.BOTH_RAISE),
        ("1 / 0", numbers(1), Outcome.LENIENT),
        ("date '9999-12-31' + 1", numbers(1), Outcome.LENIENT),
        ("no_such_column", numbers(1), Outcome.INVALID),
        ("1", Error(Stage.REFUSED, "write it as a join"), Outcome.REFUSED),
        ("1", Error(Stage.FAILED, "it needs more than 38 digits"), Outcome.PAST_LIMIT),
        ("1", Error(Stage.FAILED, "overflow"), Outcome.DIFFERENCE),
        ("1", Error(Stage.REFUSED, "cannot plan Exists { negated: false }"), Outcome.DIFFERENCE),
        ("1 / 0", Error(Stage.CRASHED, "index out of bounds"), Outcome.DIFFERENCE),
    ],
)
def test_errors_have_their_outcomes(oracle, sql, found, outcome):
    assert judge(oracle.answer(f"select {sql}"), found).outcome is outcome


@pytest.mark.parametrize("fault", ["die", "hang"])
def test_a_driver_that_dies_or_hangs_is_started_again(fault):
    stand_in = """
import json, sys, time
for line in sys.stdin:
    sql = json.loads(line)["sql"]
    if sql == "die":
        sys.exit(1)
    time.sleep(600 if sql == "hang" else 0)
    print(json.dumps({"types": ["Int64"], "rows": [["1"]]}), flush=True)
"""
    with Driver(timeout_seconds=1) as driver:
        driver.command = [sys.executable, "-c", stand_in]
        assert driver.answer(Path(), fault).stage is Stage.CRASHED
        driver.timeout_seconds = 60
        assert driver.answer(Path(), "select 1") == numbers(1)
