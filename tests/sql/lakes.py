"""Makes a lake in a folder with the `ticklake` binary, which TICKLAKE may name."""

import io
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import tools
from generator.tables import DataSet, File, Table

ORG = "local"
PIPELINE = "default"

_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}


class LakeError(Exception):
    """The binary did not deploy a definition, or did not load a tick."""


class Lake:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.folder = scratch / "lake"
        self.ticks = 0

    def deploy(self, tables: Sequence[Table], zone: str) -> None:
        definition = self.scratch / "definition"
        shutil.rmtree(definition, ignore_errors=True)
        # A definition needs a contract, even for queries that read no table.
        contracts = [contract_of(table) for table in tables] or [{"table_name": "unused"}]
        write_definition(definition, zone, contracts)
        self._run("deploy", definition)

    def load_tick(self, files: Sequence[File]) -> None:
        """Each tick has a run of its own, so that it leaves files of its own in silver."""
        self.ticks += 1
        self._run("run", write_tick(self.scratch, self.ticks, files))

    def _run(self, command: str, path: Path) -> None:
        binary = os.environ.get("TICKLAKE") or tools.target_dir() / "debug" / "ticklake"
        done = subprocess.run(
            [binary, command, path, "--lake", self.folder],
            capture_output=True,
            text=True,
            env=environment(),
            timeout=600,
            check=False,
        )
        if done.returncode != 0:
            raise LakeError(f"ticklake {command} failed:\n{done.stdout}{done.stderr}")


@contextmanager
def lake_of(data: DataSet) -> Iterator[Lake]:
    """A lake that holds the data set, and ends with the block."""
    with tempfile.TemporaryDirectory(prefix="ticklake-sql-") as scratch:
        lake = Lake(Path(scratch))
        lake.deploy(data.tables, data.zone)
        for _, files in itertools.groupby(data.files, key=lambda file: file.tick):
            lake.load_tick(list(files))
        yield lake


def environment() -> dict[str, str]:
    """The caller's variables, without those that could point ticklake at another lake."""
    prefixes = ("TICKLAKE", "AWS")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def write_definition(folder: Path, zone: str, contracts: Sequence[dict[str, Any]]) -> None:
    (folder / "contracts").mkdir(parents=True)
    (folder / "pipeline.yml").write_text(f"timezone: {zone}\n")
    for contract in contracts:
        (folder / "contracts" / f"{contract['table_name']}.yml").write_text(json.dumps(contract))


def write_tick(folder: Path, number: int, files: Sequence[File]) -> Path:
    path = folder / f"20260101T000000__{number:05}.zip"
    with zipfile.ZipFile(path, "w") as archive:
        manifest = {"mode": "delta", "tick_id": path.stem}
        archive.writestr("_manifest.json", json.dumps(manifest))
        for place, file in enumerate(files):
            archive.writestr(f"{file.table}__{place}.parquet", _parquet(file))
    return path


def contract_of(table: Table) -> dict[str, Any]:
    schema = [{"name": column.name, "type": column.type.in_contract} for column in table.columns]
    contract: dict[str, Any] = {"table_name": table.name, "schema": schema}
    if table.primary_key:
        contract["primary_key"] = table.primary_key
    return contract


def _parquet(file: File) -> bytes:
    arrays = {}
    for place, column in enumerate(file.columns):
        cells = [row[place] for row in file.rows]
        arrays[column.name] = pa.array(cells, _arrow_type(column.type.in_contract))
    sink = io.BytesIO()
    pq.write_table(pa.table(arrays), sink)
    return sink.getvalue()


def _arrow_type(name: str) -> Any:
    if name in _ARROW_TYPES:
        return _ARROW_TYPES[name]
    precision, scale = name.removeprefix("decimal(").removesuffix(")").split(",")
    return pa.decimal128(int(precision), int(scale))
