"""Drives the binary on a lake in a folder, and reads its tables with other programs."""

import io
import json
import os
import subprocess
import zipfile

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

import tools

BINARY = os.environ.get("TICKLAKE") or tools.target_dir() / "debug" / "ticklake"
INSTANT = pa.timestamp("us", "UTC")
MANIFEST = {"mode": "delta"}

# A row group of this size is copied into bronze, and one of the next, in key order, into silver.
COPIED_ROWS = 4096
ADOPTED_ROWS = 16384


def shell(script):
    """A prefix for a command, which runs it after `script`."""
    return ["sh", "-c", f'{script} && exec "$@"', "sh"]


# A process that passes either cap is killed by a signal, which no test takes for a refusal.
# The memory cap, 3 GiB, also counts the untouched stack of every thread.
CAPPED = shell(f"ulimit -c 0 && ulimit -d {3 * 1024 * 1024} && ulimit -t 60")


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def cycled(columns, rows):
    """The columns' values over and over, beside an ascending `id`."""
    arrays = {name: c if isinstance(c, pa.Array) else pa.array(c) for name, c in columns.items()}
    repeated = {
        name: pa.concat_arrays([array] * -(-rows // len(array))).slice(0, rows)
        for name, array in arrays.items()
    }
    return pa.table({"id": pa.array(range(rows), pa.int64()), **repeated})


def assert_same(found, expected, *, exact_types=True):
    """Every column of `expected`; NaN equals NaN, and the two zeros differ."""
    for field in expected.schema:
        ours, theirs = found[field.name].combine_chunks(), expected[field.name].combine_chunks()
        assert not exact_types or ours.type == field.type, field.name
        ours = ours.cast(field.type)
        if pa.types.is_floating(field.type):
            ours, theirs = pc.cast(ours, pa.string()), pc.cast(theirs, pa.string())
        if not ours.equals(theirs):
            raise AssertionError(f"{field.name}: {ours.diff(theirs)[:500]}")


class Lake:
    def __init__(self, scratch, folder="lake"):
        self.scratch, self.folder, self.ticks = scratch, scratch / folder, 0

    def cli(self, *arguments, code=0, prefix=()):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TICKLAKE", "AWS"))}
        command = [*prefix, BINARY, *arguments, "--lake", self.folder]
        done = subprocess.run(
            command, capture_output=True, text=True, env=inherited, timeout=600, check=False
        )
        assert "panicked" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, (done.returncode, done.stderr[-3000:])
        return done

    def define(self, files):
        """Adds to the definition's folder. What is not text is written as JSON, which is YAML."""
        folder = self.scratch / "definition"
        for path, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        return folder

    def deploy(self, files):
        self.cli("deploy", self.define(files))

    def next_path(self):
        self.ticks += 1
        return self.scratch / f"20260101T000000__{self.ticks:05}.zip"

    def pack(self, entries, manifest=MANIFEST, method=zipfile.ZIP_STORED):
        """An entry is bytes, or columns to write as Parquet."""
        path = self.next_path()
        with zipfile.ZipFile(path, "w", method) as archive:
            text = manifest if isinstance(manifest, str) else json.dumps(manifest)
            archive.writestr("_manifest.json", text)
            for name, content in entries.items():
                archive.writestr(name, content if isinstance(content, bytes) else parquet(content))
        return path

    def load(self, entries):
        self.cli("run", self.pack(entries))

    def outcomes(self, ticks, *options):
        """Runs the ticks under the caps, and gives each one's status and the reason for it."""
        done = self.cli("run", *ticks, *options, "--json", code=None, prefix=CAPPED)
        assert done.returncode in (0, 1), (done.returncode, done.stderr[-1000:])
        admitted = {row["tick_id"]: row for row in json.loads(done.stdout)}

        def outcome(tick):
            if row := admitted.get(tick.stem):
                return row["status"], row.get("reason")
            return "refused", next(line for line in done.stderr.splitlines() if tick.name in line)

        return [outcome(tick) for tick in ticks]

    def query(self, sql):
        return json.loads(self.cli("query", sql, "--json").stdout)

    def path(self, table):
        return self.folder / "local" / "default" / table

    def delta(self, table):
        return DeltaTable(self.path(table))

    def read(self, table, order=("id",)):
        rows = self.delta(table).to_pyarrow_dataset().to_table()
        return rows.sort_by([(name, "ascending") for name in order])

    def read_with_duckdb(self, table, order=("id",)):
        files = self.delta(table).file_uris()
        with duckdb.connect() as db:
            rows = db.read_parquet(files, union_by_name=True).to_arrow_table()
        return rows.sort_by([(name, "ascending") for name in order])

    def assert_holds(self, table, expected, order=("id",)):
        """In bronze and in silver, for two readers."""
        for layer in ("bronze", "silver"):
            assert_same(self.read(f"{layer}/{table}", order), expected)
            found = self.read_with_duckdb(f"{layer}/{table}", order)
            assert_same(found, expected, exact_types=False)
        assert self.read(f"bronze/{table}")["_metadata_rescued"].null_count == len(expected)


def contract(table, key=("id",), types=None, **more):
    keys = {"primary_key": list(key)} if key else {}
    schema = {"schema": [{"name": n, "type": t} for n, t in types.items()]} if types else {}
    return {f"contracts/{table}.yml": {"table_name": table, **keys, **schema, **more}}
