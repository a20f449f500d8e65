"""Asks ticklake, through the program that is built from driver.rs, which SQL_DRIVER may name."""

import json
import os
import re
import select
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tools
from answers import Answer, Column, Error, Kind, Rows, Scalar, Stage, Value, parse
from lakes import ORG, PIPELINE, environment

# Patterns for the start of an Arrow type's name. The first that matches counts.
_KINDS = {
    r"Boolean": Kind.BOOLEAN,
    r"U?Int\d|Decimal": Kind.EXACT,
    r"Float": Kind.FLOAT,
    # PostgreSQL, too, takes a null of no type for text.
    r"(Large)?Utf8|Null": Kind.TEXT,
    r"Date32": Kind.DATE,
    r'Timestamp\([^)]*"': Kind.INSTANT,
    r"Timestamp": Kind.LOCAL_TIME,
    r"Interval|Duration": Kind.INTERVAL,
}
_LIST = re.compile(r"(?:Large)?List\((?:non-null |nullable )?(.*)")
_DICTIONARY = re.compile(r"^Dictionary\(\w+, ")


@dataclass(frozen=True)
class OnCluster:
    url: str
    # The folder of the lakes that it works on.
    root: Path
    uncut: bool


class Driver:
    """One process, which is started when it is needed, and again after it dies or hangs."""

    def __init__(self, without_correction: str | None = None, timeout_seconds: float = 60) -> None:
        default = tools.target_dir() / "debug" / "examples" / "sql-driver"
        self.command = [os.environ.get("SQL_DRIVER") or str(default)]
        if without_correction:
            self.command.append(without_correction)
        self.timeout_seconds = timeout_seconds
        self.process: subprocess.Popen[bytes] | None = None
        # The folder of the lake that `follow` has made; empty for one in memory.
        self.followed = ""

    def __enter__(self) -> Self:
        self.log = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.log.close()

    def answer(self, lake: Path | None, sql: str) -> Answer:
        """Without a lake, of the one that `follow` has made."""
        reply = self._ask({"lake": str(lake or self.followed), "sql": sql})
        return reply if isinstance(reply, Error) else read_reply(reply)

    def follow(
        self, definition: Path, ticks: list[Path], cluster: OnCluster | None = None
    ) -> dict[str, Any] | Error:
        """Takes the ticks to gold in a new lake. See driver.rs for the reply."""
        request: dict[str, Any] = {"definition": str(definition), "ticks": list(map(str, ticks))}
        self.followed = tempfile.mkdtemp(dir=cluster.root) if cluster else ""
        if cluster:
            request |= {"lake": self.followed, "cluster": cluster.url, "uncut": cluster.uncut}
        reply = self._ask(request)
        if isinstance(reply, Error) or "refreshes" in reply:
            return reply
        return Error(Stage.CRASHED, str(reply))

    def _ask(self, request: dict[str, Any]) -> dict[str, Any] | Error:
        request = {**request, "org": ORG, "pipeline": PIPELINE}
        process = self.process or self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            os.write(process.stdin.fileno(), json.dumps(request).encode() + b"\n")
        except BrokenPipeError:
            return self._crash("the driver ended")
        has_replied, _, _ = select.select([process.stdout], [], [], self.timeout_seconds)
        if not has_replied:
            return self._crash(f"no reply in {self.timeout_seconds} seconds")
        line = process.stdout.readline()
        if not line:
            return self._crash("the driver ended")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _start(self) -> subprocess.Popen[bytes]:
        self.log.seek(0)
        self.log.truncate()
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=self.log, env=environment()
        )
        return self.process

    def _crash(self, what: str) -> Error:
        self.stop()
        self.log.seek(0)
        last_output = self.log.read()[-500:].decode(errors="replace")
        return Error(Stage.CRASHED, f"{what}\n{last_output}".strip())


def read_reply(reply: dict[str, Any]) -> Answer:
    stages = {"refused": Stage.REFUSED, "failed": Stage.FAILED, "panicked": Stage.CRASHED}
    for key, stage in stages.items():
        if key in reply:
            return Error(stage, reply[key])
    columns = [_column(name) for name in reply["types"]]
    return Rows(columns, [tuple(map(_value, row, columns)) for row in reply["rows"]])


def _column(arrow_type: str) -> Column:
    as_list = _LIST.match(arrow_type)
    name = _DICTIONARY.sub("", as_list[1] if as_list else arrow_type)
    kinds = (kind for pattern, kind in _KINDS.items() if re.match(pattern, name))
    return Column(next(kinds, Kind.OTHER), bool(as_list), name.startswith("Float32"))


def _value(text: str | None, column: Column) -> Value:
    if text is None or not column.is_array:
        return _scalar(text, column.kind)
    items = json.loads(text, parse_int=str, parse_float=str)
    texts = [item if isinstance(item, str | None) else json.dumps(item) for item in items]
    return tuple(_scalar(item, column.kind) for item in texts)


def _scalar(text: str | None, kind: Kind) -> Scalar:
    """What cannot be read stays text, and so equals no value of its kind."""
    try:
        return parse(text, kind)
    except (ValueError, OverflowError):
        return text
