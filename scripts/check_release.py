"""Builds what `make deploy` would deploy, and tries it on this machine, with no AWS account.

The programs answer the samples in events/. Then the two that read a tick's files, the worker and
the express lane's function, each get a file that panics the Parquet reader, and must reject it and
go on. The logs are left in build/check-release.
"""

import argparse
import io
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import deploy
import invoke
import local_aws
import local_lambda
import tools
from invoke import Story
from local_lambda import BUCKET, EVENTS, ORG, Stack

ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "arm64"}
LAMBDA_MAX_BYTES = 250 << 20
PIPELINE = "damaged"
DAMAGED, WHOLE = "20260508T120000__damaged", "20260508T130000__whole"
# How a reason tells a panic that was caught from an error that the reader returned.
CAUGHT = "the data could not be processed"
# In numbers.parquet, the byte that gives its one page's encoding, and RLE_DICTIONARY in Thrift.
ENCODING_AT, BY_DICTIONARY = 18, 0x10


def build(directory: Path) -> Path:
    """Returns a folder of the programs, taken out of the zips that would be deployed."""
    architecture = ARCHITECTURES.get(platform.machine())
    if sys.platform != "linux" or architecture is None:
        raise tools.ToolError("the deployed programs run only on Linux, on x86_64 or arm64")
    target = deploy.Target(architecture, directory / "zips")
    # The last is not deployed: it writes the samples' ticks.
    names = [*deploy.PROGRAMS, "hotel-ticks"]
    deploy.build_zips(target, names)
    for name in names:
        program = target.program(name)
        if name in deploy.FUNCTIONS and len(program) > LAMBDA_MAX_BYTES:
            raise tools.ToolError(f"{name} has {len(program) >> 20} MiB, and Lambda takes 250")
        deploy.write_program(directory / "bin" / name, program)
    return directory / "bin"


def ticks() -> dict[str, bytes]:
    """The damaged page says that it uses a dictionary, and there is none.

    The reader panics on that in every profile, as it would not on an overflow.
    """
    whole = (EVENTS / "numbers.parquet").read_bytes()
    damaged = bytearray(whole)
    damaged[ENCODING_AT] = BY_DICTIONARY
    return {DAMAGED: zipped(bytes(damaged)), WHOLE: zipped(whole)}


def zipped(parquet: bytes) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("_manifest.json", json.dumps({"mode": "delta"}))
        archive.writestr("numbers.parquet", parquet)
    return content.getvalue()


def upload_ticks(stack: Stack) -> Path:
    """Returns a file with the bronze-ingest event that announces them."""
    contract = stack.directory / "definition" / "contracts" / "numbers.yml"
    contract.parent.mkdir(parents=True)
    contract.write_text("table_name: numbers\n")
    stack.ticklake("deploy", str(contract.parent.parent), TICKLAKE_PIPELINE=PIPELINE)
    sample = json.loads((EVENTS / "bronze-trigger" / "good.json").read_text())["Records"][-1]
    records = []
    for tick, content in ticks().items():
        key = f"{ORG}/{PIPELINE}/incoming/{tick}.zip"
        stack.client("s3").put_object(Bucket=BUCKET, Key=key, Body=content)
        body = json.loads(sample["body"]) | {"pipeline": PIPELINE, "tick": tick, "zip_key": key}
        records.append(sample | {"messageId": tick, "body": json.dumps(body)})
    event = stack.directory / "bronze-ingest.json"
    event.write_text(json.dumps({"Records": records}))
    return event


def survive(story: Story, function: str, tasks: list[str]) -> None:
    """`function` gets the ticks' messages, and is expected to launch `tasks`."""
    answer = story.stack.invoke(function, upload_ticks(story.stack))
    found = answer.error or answer.value
    story.check(f"{function}, with a file that panics the reader", found, invoke.failing())
    story.run_tasks(tasks)
    statuses = json.loads(story.stack.ticklake("status", "--json", TICKLAKE_PIPELINE=PIPELINE))
    story.check(
        "its tick is rejected, and the next one loaded",
        {tick["tick_id"]: [tick["status"], tick.get("reason")] for tick in statuses},
        {DAMAGED: ["rejected", lambda reason: CAUGHT in reason], WHOLE: ["bronze", None]},
    )


@contextmanager
def running(directory: Path, **variables: str) -> Iterator[Story]:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    with (
        mock.patch.dict(os.environ, variables),
        local_lambda.start(directory, local_aws.free_port()) as stack,
    ):
        yield Story(stack)


def check(binaries: Path, directory: Path) -> list[str]:
    """Returns what was not as expected."""
    local_lambda.BINARIES = binaries
    deploy.step("The sample events")
    with running(directory / "fargate") as fargate:
        invoke.tell(fargate)
        deploy.step("A panic in the worker")
        survive(fargate, "bronze-trigger", tasks=["bronze"])
    deploy.step("A panic in the express lane")
    with running(directory / "express", EXPRESS_MAX_BYTES=str(1 << 20)) as express:
        survive(express, "gold-refresh", tasks=[])
    return fargate.surprises + express.surprises


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--binaries",
        type=Path,
        metavar="DIR",
        help="build nothing, and try the functions, ticklake and hotel-ticks in this folder",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=tools.ROOT / "build" / "check-release",
        metavar="DIR",
        help="where to leave the build and the logs",
    )
    given = parser.parse_args()
    directory = given.out.resolve()
    # As an exception, so that the emulators and functions are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        binaries = given.binaries.resolve() if given.binaries else build(directory)
        surprises = check(binaries, directory)
    except (tools.ToolError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}\nThe logs are in {directory}.")
    except KeyboardInterrupt:
        sys.exit(130)
    if surprises:
        sys.exit(f"\nerror: not as expected: {'; '.join(surprises)}\nThe logs are in {directory}.")
    print(f"\nThe programs in {binaries} answer the samples, and outlive a reader's panic.")


if __name__ == "__main__":
    main()
