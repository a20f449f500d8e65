"""Sends each sample in events/ through `cargo lambda invoke`, with no AWS account.

The samples tell one story, in which three ticks go from ZIP to gold. Exits 1 if a response, or
the lake after it, is not as expected. Each function's log is left in build/invoke.
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import local_aws
import local_lambda
import tools
from local_lambda import EVENTS, Stack

DIRECTORY = tools.ROOT / "build" / "invoke"
POSTED = "20260508T120000__posted"
SNAPSHOT = "20260508T120000__hotel000"
DELTA = "20260508T130000__hotel001"
NOT_A_ZIP = "20260508T150000__notazip"
TICKS = {POSTED, SNAPSHOT, DELTA}


def matches(found: Any, expected: Any) -> bool:
    """An object may have more keys than expected, and a function is a test of its value."""
    if callable(expected):
        return bool(expected(found))
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(
            key in found and matches(found[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        same_length = isinstance(found, list) and len(found) == len(expected)
        return same_length and all(map(matches, found, expected))
    return bool(found == expected)


def failing(*message_ids: str) -> dict[str, Any]:
    return {"batchItemFailures": [{"itemIdentifier": name} for name in message_ids]}


def error_with(text: str) -> dict[str, Callable[[str], bool]]:
    return {"error": lambda message: text in message}


def positive(count: Any) -> bool:
    return isinstance(count, int) and count > 0


@dataclass
class Story:
    stack: Stack
    sent: set[Path] = field(default_factory=set)
    surprises: list[str] = field(default_factory=list)

    def check(self, what: str, found: Any, expected: Any) -> None:
        as_expected = matches(found, expected)
        shown = json.dumps(found, ensure_ascii=False, default=sorted)
        print(f"{'ok  ' if as_expected else 'FAIL'} {what}\n     {shown}")
        if not as_expected:
            print(f"     expected {expected}")
            self.surprises.append(what)

    def send(self, sample: str, expected: Any) -> Any:
        event = EVENTS / f"{sample}.json"
        self.sent.add(event)
        answer = self.stack.invoke(event.parent.name, event)
        found = answer.value if answer.error is None else {"error": answer.error}
        self.check(f"events/{sample}.json", found, expected)
        return found

    def run_tasks(self, expected: list[str]) -> None:
        self.check("tasks launched, and now run", self.stack.run_tasks(), expected)

    def announced(self, queue: str, expected: set[str]) -> None:
        self.check(f"ticks on the {queue} queue", self.stack.ticks_announced(queue), expected)

    def reached(self, status: str) -> None:
        ticks = json.loads(self.stack.ticklake("status", "--json"))
        found = {tick["tick_id"]: tick["status"] for tick in ticks}
        self.check("status", found, dict.fromkeys(TICKS, status) | {NOT_A_ZIP: "rejected"})


def tell(story: Story) -> None:
    story.send("intake-api/good", {"statusCode": 202})
    story.send("intake-api/duplicate", {"statusCode": 409})
    story.send("intake-api/malformed", {"statusCode": 422})

    story.send("intake-validation/good", failing())
    story.send("intake-validation/duplicate", {"results": [{"status": "replay"}]})
    story.send("intake-validation/malformed", failing("not-json", "not-from-s3"))
    story.send("intake-validation/rejected", {"results": [{"status": "rejected"}]})
    story.announced("bronze-ingest", {POSTED, SNAPSHOT})

    # The delta is announced by this message alone, as another publisher's would be.
    story.send("bronze-trigger/good", failing())
    story.send("bronze-trigger/duplicate", failing())
    story.send("bronze-trigger/malformed", failing("not-json", "newer-version", "other-org"))
    story.reached("queued")

    replacement = story.send("watchdog/good", {"woken": [{"stage": "bronze"}], "stalled": []})
    story.send("watchdog/duplicate", replacement)
    story.send("watchdog/malformed", error_with("lastStatus"))
    # The trigger's task has yet to start, so its claim stands for the watchdog's too.
    story.run_tasks(["bronze"])
    story.announced("bronze-completed", TICKS)
    story.reached("bronze")

    story.send("silver-trigger/good", failing())
    story.send("silver-trigger/duplicate", failing())
    story.send("silver-trigger/malformed", failing("not-json", "newer-version", "other-org"))
    story.run_tasks(["silver"])
    story.announced("silver-completed", TICKS)
    story.reached("silver")

    story.send("gold-refresh/good", failing())
    story.reached("done")
    story.send("gold-refresh/duplicate", failing())
    story.send("gold-refresh/malformed", failing("not-json", "newer-version", "bad-org"))
    sql = "select origem as step, count(*) as rows from gold.fato_receita group by 1 order by 1"
    in_gold = json.loads(story.stack.ticklake("query", "--json", sql))
    story.check("gold", in_gold, [{"step": step, "rows": positive} for step in ("direto", "ota")])
    story.send("gold-refresh/direct", {"status": "OK", "results": in_gold})
    story.send("gold-refresh/direct-unknown-step", {"status": "ERROR"})
    # The hotel example names no webhook.
    story.send("gold-refresh/notify", {"posted": 0, "waiting": 0})

    story.send("sharing-api/no-token", {"statusCode": 401})

    story.send("watchdog/schedule", {"woken": [], "stalled": []})
    story.run_tasks([])
    unsent = sorted(str(path) for path in set(EVENTS.glob("*/*.json")) - story.sent)
    story.check("samples not sent", unsent, [])


def serve(stack: Stack) -> None:
    example = stack.invoke_command("intake-validation", Path("events/intake-validation/good.json"))
    print(f"The functions are running, with their logs in {DIRECTORY}. In another terminal:\n")
    print(f"  {' '.join(example)}\n\nPress Ctrl-C to stop.", flush=True)
    signal.pause()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--serve",
        type=int,
        nargs="?",
        const=9000,
        metavar="PORT",
        help="send nothing, and keep the functions running on this port (default 9000)",
    )
    port = parser.parse_args().serve
    # As an exception, so that the emulators and functions are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    DIRECTORY.mkdir(parents=True)
    try:
        with local_lambda.start(DIRECTORY, port or local_aws.free_port()) as stack:
            story = Story(stack)
            if port:
                serve(stack)
            else:
                tell(story)
    except (tools.ToolError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}\nThe logs are in {DIRECTORY}.")
    except KeyboardInterrupt:
        return 0 if port else 130
    if story.surprises:
        sys.exit(f"\nerror: not as expected: {', '.join(story.surprises)}; logs are in {DIRECTORY}")
    print(f"\nAll {len(story.sent)} samples were answered as expected, and the ticks are in gold.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
