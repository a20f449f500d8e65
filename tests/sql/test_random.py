"""Random queries have one right answer, and ticklake gives it."""

from dataclasses import replace

import pytest

import soak
import trials
from answers import Error, Rows, Stage
from comparison import CRASH, Outcome, judge
from generator import random_data_set, random_query
from oracle import new_database

# The first queries of several data sets, which between them have more zones and edge values.
BATCHES = [range(start, start + 125) for start in range(0, 2000, trials.QUERIES_PER_DATA_SET)]


def test_ticklake_agrees_with_postgres(port):
    run = trials.Run(port, seed=1)
    tally = soak.Tally()
    differences = []
    for numbers in BATCHES:
        for trial in trials.run_batch(run, numbers):
            tally.add(trial)
            if trial.verdict.outcome is Outcome.DIFFERENCE:
                differences.append(trial)
    tally.print_groups(soak.LISTS["refused"])
    tally.print_outcomes()
    if differences:
        case = trials.as_slt(trials.with_smaller_query(run, differences[0]))
        numbers = [trial.number for trial in differences]
        pytest.fail(f"queries {numbers} of seed 1 differ. The first:\n\n{case}", pytrace=False)
    assert tally.passes()


def test_a_correction_that_is_switched_off_is_missed(port):
    """The other test shows that these queries agree while it is on."""
    run = trials.Run(port, seed=1, without_correction="arithmetic")
    verdicts = (trial.verdict for numbers in BATCHES for trial in trials.run_batch(run, numbers))
    reasons = (verdict.reason for verdict in verdicts if verdict.outcome is Outcome.DIFFERENCE)
    # A driver that did not start would crash on every query, which shows nothing.
    assert any(reason != CRASH for reason in reasons)


def test_a_seed_decides_the_data_and_the_query():
    def sql(seed):
        data = random_data_set(seed)
        return data.statements(), random_query(seed, data.tables).sql()

    assert sql("a") == sql("a")
    assert sql("a") != sql("b")


def test_queries_are_valid_and_do_not_depend_on_the_order_of_rows(port):
    answers = []
    with new_database(port) as forwards, new_database(port) as backwards:
        for seed in "abcd":
            data = random_data_set(seed)
            files = tuple(replace(file, rows=file.rows[::-1]) for file in data.files[::-1])
            forwards.load(data)
            backwards.load(replace(data, files=files))
            for number in range(250):
                query = random_query(f"{seed}/{number}", data.tables)
                one = forwards.answer(query.sql())
                other = backwards.answer(query.sql())
                answers.append(one)
                if isinstance(one, Rows) and isinstance(other, Rows):
                    verdict = judge(one, other, is_sorted=query.is_sorted)
                    assert verdict.outcome is Outcome.AGREED, query.sql()
    stages = [answer.stage for answer in answers if isinstance(answer, Error)]
    assert len(stages) <= 0.15 * len(answers)
    assert stages.count(Stage.REFUSED) <= 0.01 * len(answers)
