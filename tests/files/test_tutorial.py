"""Follows docs/tutorial.md as a reader would, and fails where the page and the binary disagree.

Each `sh` block of the page runs in a shell of its own, in order, all in one temporary folder. It
must succeed, and print the `text` block that comes right after it, standard error included. A block
with no `text` block after it must print nothing.

Three things differ from run to run, so they are masked in the page and in the output alike:

    20260508T120000__018348-d6c64fde   <tick 1>     a tick id, which holds the time of packing
    3 s ago                            <age>        the time since a table was loaded
    2561 bytes                         <size>       a ZIP's size, which depends on the compressor

Tick ids are numbered as they first appear, so a row traced to the wrong tick is still a difference.
Every other character is compared, the dates and times in the data among them.
"""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from local_lake import BINARY

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"

FENCED_BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
TICK_ID = re.compile(r"\d{8}T\d{6}__[\w-]+")
# The spaces after an age are masked with it, since a longer age takes them from its table cell.
AGE = re.compile(r"\d+ (s|min) ago *")
SIZE = re.compile(r"\d+ bytes")


class Step(NamedTuple):
    line: int
    script: str
    output: str = ""


def read_steps(page):
    """Refuses a block that is neither a script nor its output, since nothing would check it."""
    steps = []
    previous_language = None
    for block in FENCED_BLOCK.finditer(page):
        line = page.count("\n", 0, block.start()) + 1
        language = block["language"]
        if language == "sh":
            steps.append(Step(line, block["body"]))
        else:
            is_output = language == "text" and previous_language == "sh"
            assert is_output, f"{PAGE.name}:{line}: expected an sh block, or a text block after one"
            steps[-1] = steps[-1]._replace(output=block["body"])
        previous_language = language
    return steps


class Masker:
    """Masks the outputs of one run, remembering which number each tick id was given."""

    def __init__(self):
        self.tick_numbers = {}

    def mask(self, output):
        output = TICK_ID.sub(self.name_tick, output)
        output = AGE.sub("<age> ", output)
        return SIZE.sub("<size>", output)

    def name_tick(self, match):
        number = self.tick_numbers.setdefault(match[0], len(self.tick_numbers) + 1)
        return f"<tick {number}>"


def environment_with_binary(folder):
    """Links the binary into `folder` as `ticklake`, and drops the developer's own settings."""
    folder.mkdir()
    (folder / "ticklake").symlink_to(Path(BINARY).resolve(strict=True))
    settings = ("TICKLAKE", "AWS", "OPENLINEAGE", "SQS", "RUST_LOG")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    return {**inherited, "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def test_the_tutorial_prints_what_the_page_shows(tmp_path):
    steps = read_steps(PAGE.read_text(encoding="utf-8"))
    assert steps, f"{PAGE.name} has no sh block"
    environment = environment_with_binary(tmp_path / "bin")
    folder = tmp_path / "tutorial"
    folder.mkdir()
    printed = Masker()
    shown = Masker()

    for step in steps:
        done = subprocess.run(
            ["sh", "-e", "-c", step.script],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
            check=False,
        )
        place = f"{PAGE.name}:{step.line}"
        assert done.returncode == 0, f"{place} exited {done.returncode}:\n{done.stdout}"
        assert printed.mask(done.stdout) == shown.mask(step.output), f"{place} prints other text"
