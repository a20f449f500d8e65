"""Compares ticklake with PostgreSQL on random queries.

    python tests/sql/soak.py --queries 100000 --seed 7 --jobs 2
    python tests/sql/soak.py --seed 7 --only 4711

It prints each difference as a .slt case, and then how often each outcome came. It exits with 1 if
there was a difference, or if ticklake declined more than 2% of the queries.
"""

import argparse
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Run as a program, this has only its own folder to import from.
sys.path.append(str(Path(__file__).resolve().parents[2] / "scripts"))


import trials
from comparison import Outcome
from oracle import new_server
from trials import Run, Trial

MAX_DECLINED_SHARE = 0.02
LISTS = {
    "refused": (Outcome.REFUSED, Outcome.PAST_LIMIT, Outcome.EAGER),
    "lenient": (Outcome.LENIENT,),
    "raised": (Outcome.BOTH_RAISE,),
    "invalid": (Outcome.INVALID,),
}


class Tally:
    """How often each outcome and each message came, and the shortest query that gave it."""

    def __init__(self) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.messages: Counter[tuple[Outcome, str]] = Counter()
        self.examples: dict[tuple[Outcome, str], Trial] = {}

    def add(self, trial: Trial) -> None:
        self.outcomes[trial.verdict.outcome] += 1
        if not trial.verdict.reason:
            return
        group = (trial.verdict.outcome, trials.message_pattern(trial.verdict.reason))
        self.messages[group] += 1
        known = self.examples.get(group, trial)
        self.examples[group] = min(known, trial, key=lambda one: (len(one.query.sql()), one.number))

    def share(self, *outcomes: Outcome) -> float:
        return sum(self.outcomes[outcome] for outcome in outcomes) / max(self.outcomes.total(), 1)

    def passes(self) -> bool:
        declined = self.share(*LISTS["refused"])
        return self.outcomes[Outcome.DIFFERENCE] == 0 and declined <= MAX_DECLINED_SHARE

    def print_groups(self, outcomes: tuple[Outcome, ...]) -> None:
        for group, count in self.messages.most_common():
            if group[0] in outcomes:
                example = self.examples[group]
                print(f"{count} x {group[0].value}: {example.verdict.reason[:400]}")
                print(f"    query {example.number}: {example.query.sql()}\n")

    def print_outcomes(self) -> None:
        for outcome in Outcome:
            print(f"{self.outcomes[outcome]:>9}  {self.share(outcome):>7.2%}  {outcome.value}")


class Soak:
    """Threads are enough for several jobs, since each mostly waits for the two engines."""

    def __init__(self, run: Run, options: argparse.Namespace) -> None:
        self.run = run
        self.options = options
        self.tally = Tally()
        self.lock = threading.Lock()
        self.stopping = threading.Event()

    def run_all(self, numbers: range) -> None:
        with ThreadPoolExecutor(self.options.jobs) as pool:
            try:
                for _ in pool.map(self._run_batch, trials.batches(numbers)):
                    done = self.tally.outcomes.total()
                    if not self.stopping.is_set():
                        print(f"{done} of {len(numbers)} queries", file=sys.stderr)
            finally:
                self.stopping.set()

    def _run_batch(self, numbers: range) -> None:
        if self.stopping.is_set():
            return
        for trial in trials.run_batch(self.run, numbers):
            with self.lock:
                if self.stopping.is_set():
                    return
                self.tally.add(trial)
                differences = self.tally.outcomes[Outcome.DIFFERENCE]
                is_difference = trial.verdict.outcome is Outcome.DIFFERENCE
                if is_difference and not self.options.keep_going:
                    self.stopping.set()
            if is_difference and differences <= self.options.max_reports:
                self._report(trial)
            elif self.options.only is not None:
                print(trials.as_slt(trial))

    def _report(self, trial: Trial) -> None:
        heading = f"# DIFFERENCE: {trial.verdict.reason}"
        heading += f" (--seed {self.run.seed} --only {trial.number})"
        if self.options.shrink != "none":
            trial = trials.with_smaller_query(self.run, trial)
        if self.options.shrink == "rows":
            trial = trials.with_fewer_rows(self.run, trial)
        with self.lock:
            print(f"{heading}\n\n{trials.as_slt(trial)}", flush=True)


def parse_options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Compares ticklake with PostgreSQL.")
    add = parser.add_argument
    add("--queries", type=int, default=10_000, metavar="N")
    add("--seed", type=int, default=1)
    add("--only", type=int, metavar="NUMBER", help="run and print this one query of the seed")
    add("--jobs", type=int, default=1, help="how many data sets to work on at once")
    add("--without", metavar="CORRECTION", help="switch off one of ticklake's corrections")
    add("--keep-going", action="store_true", help="do not stop at the first difference")
    add("--max-reports", type=int, default=20, metavar="N", help="print at most N differences")
    add("--shrink", choices=["none", "query", "rows"], default="rows", help="how far to shrink")
    add("--no-shrink", dest="shrink", action="store_const", const="none")
    add("--show", choices=LISTS, action="append", default=[], help="list these, by message")
    return parser.parse_args(arguments)


def main(arguments: list[str]) -> int:
    options = parse_options(arguments)
    numbers = range(options.queries)
    if options.only is not None:
        numbers = range(options.only, options.only + 1)
    with new_server() as server:
        soak = Soak(Run(server.port, options.seed, options.without), options)
        soak.run_all(numbers)
    for name in options.show:
        soak.tally.print_groups(LISTS[name])
    soak.tally.print_outcomes()
    return 0 if soak.tally.passes() else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
