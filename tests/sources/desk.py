"""A user's working folder, with the `ticklake` binary and a database to point it at."""

import json
import os
import subprocess
import threading
import time
import zipfile
from contextlib import contextmanager

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from psycopg.rows import dict_row

import tools
from local_aws import LOOPBACK, Endpoint
from relay import relay_to

BINARY = os.environ.get("TICKLAKE") or tools.target_dir() / "debug" / "ticklake"
BUCKET = "lakes"
PASSWORD = "pa55 w@rd/ç"
SECRET = "the-api-secret"
CDC = {"method": "cdc"}
RARELY = {"check_every_minutes": 600}


def connect(port, name="postgres", autocommit=True):
    return psycopg.connect(
        host=LOOPBACK,
        port=port,
        user="postgres",
        dbname=name,
        sslmode="disable",
        autocommit=autocommit,
        row_factory=dict_row,
    )


class Database:
    """`reader` may select from whatever is created in it, and do nothing else."""

    def __init__(self, port, name):
        with connect(port) as admin:
            admin.execute(f"create database {name}")
        self.port, self.name, self.admin = port, name, connect(port, name)
        self.url = f"postgres://reader@{LOOPBACK}:{port}/{name}"
        self.owner_url = f"postgres://postgres@{LOOPBACK}:{port}/{name}"
        self.run("alter default privileges grant select on tables to reader")
        self.run("alter default privileges grant usage on schemas to reader")

    def run(self, sql):
        self.admin.execute(sql)

    def rows(self, sql):
        return self.admin.execute(sql).fetchall()

    def transaction(self):
        return connect(self.port, self.name, autocommit=False)


class Desk:
    """Its lake is a folder, or on `s3` where that is given."""

    def __init__(self, folder, s3=None):
        self.folder, self.s3, self.ticks = folder, s3, 0
        self.lake = f"s3://{BUCKET}/{folder.name}" if s3 else str(folder / "lake")
        (folder / "tmp").mkdir(parents=True)
        self.variables = {
            "HOME": str(folder),
            "TMPDIR": str(folder / "tmp"),
            "PGPASSWORD": PASSWORD,
            "TICKLAKE_LAKE": self.lake,
            "TICKLAKE_API_SECRET": SECRET,
            **(s3.variables() if s3 else {}),
        }

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [BINARY, *map(str, arguments), "--json"],
            cwd=self.folder,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, code=0):
        """The result, if one was printed. `self.said` is then what went to standard error."""
        try:
            printed, self.said = process.communicate(timeout=600)
        finally:
            process.kill()
        assert "panicked" not in self.said
        assert PASSWORD not in printed + self.said
        assert process.returncode == code, self.said
        return json.loads(printed) if printed else None

    def run(self, *arguments, code=0, **variables):
        return self.finish(self.start(*arguments, **variables), code)

    def extract(self, db, *options, **more):
        return self.run("extract", "--source", db.url, *options, **more)

    def backfill(self, table, text, *options):
        """Loads CSV text, as a tick that sorts after every one so far."""
        time.sleep(1)
        (self.folder / f"{table}.csv").write_text(text)
        self.run("pack", f"{table}.csv", "--mode", "delta", "-o", "backfill.zip", *options)
        self.run("run", "backfill.zip")
        (self.folder / "backfill.zip").unlink()
        time.sleep(1)

    def ids(self, table="t"):
        return sorted(self.table(f"silver/{table}")["id"].to_pylist())

    def kill_at(self, is_fatal, upstream, start):
        """Kills `start(endpoint)` as it sends the first request that `is_fatal`, which is lost."""
        started = threading.Event()

        def watch(request):
            if fatal := is_fatal(request):
                started.wait()
                process.kill()
            return fatal

        with relay_to(upstream) as relay, relay.watching(watch):
            process = start(relay.endpoint)
            started.set()
            self.finish(process, code=-9)

    def kill_at_put(self, is_fatal, *arguments):
        """`is_fatal` is asked of the key of each write to the lake."""
        self.kill_at(
            lambda request: request.method == "PUT" and is_fatal(request.path),
            self.s3,
            lambda endpoint: self.start(*arguments, **endpoint.variables()),
        )

    def define(self, *contracts):
        folder = self.folder / "definition" / "contracts"
        folder.mkdir(parents=True, exist_ok=True)
        for contract in contracts:
            (folder / f"{contract['table_name']}.yml").write_text(json.dumps(contract))
        return folder.parent

    def deploy_files(self, files, *options, code=0):
        """Adds to the definition's folder. Each is written as JSON, which is YAML."""
        for path, content in files.items():
            (self.folder / "definition" / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "definition" / path).write_text(json.dumps(content))
        return self.run("deploy", "definition", *options, code=code)

    def load(self, org, code=0, **tables):
        """One delta tick, of columns by table."""
        self.ticks += 1
        tick = self.folder / f"20260101T000000__{self.ticks:05}.zip"
        with zipfile.ZipFile(tick, "w") as archive:
            archive.writestr("_manifest.json", '{"mode": "delta"}')
            for name, columns in tables.items():
                with archive.open(f"{name}.parquet", "w") as file:
                    pq.write_table(pa.table(columns), file)
        self.run("run", tick, "--org", org, code=code)
        return tick.stem

    def deploy(self, *contracts):
        self.run("deploy", self.define(*contracts), "--yes")

    def query(self, sql, *options):
        return [tuple(row.values()) for row in self.run("query", sql, *options)]

    def watermarks(self):
        sql = "select source_table, watermark_value from control.ingestion_watermark"
        return dict(self.query(sql))

    def table(self, name, org="local"):
        """Read by delta-rs, and not by ticklake."""
        options = self.s3.variables() if self.s3 else None
        table = DeltaTable(f"{self.lake}/{org}/default/{name}", storage_options=options)
        return table.to_pyarrow_dataset().to_table()

    def assert_mirrors(self, db, table, sql=None):
        """Silver has the rows that `sql` gives, in the columns that it gives."""
        expected = db.rows(sql or f"select * from {table}")
        found = self.table(f"silver/{table}")
        assert len(found) == len(expected), table
        if expected:
            columns = list(expected[0])
            ordered = [
                sorted(rows, key=lambda row: (str(row[columns[0]]), str(row[columns[1]])))
                for rows in (found.select(columns).to_pylist(), expected)
            ]
            assert ordered[0] == ordered[1], table

    @contextmanager
    def serving(self):
        credentials = self.folder / "credentials.json"
        credentials.write_text(json.dumps([{"org_id": "local", "api_secret": SECRET}]))
        listen = ["--listen", f"{LOOPBACK}:0", "--credentials", credentials]
        with self.start("serve", *listen, RUST_LOG="off") as server:
            try:
                yield Endpoint(json.loads(server.stdout.readline())["url"])
            finally:
                server.terminate()

    @contextmanager
    def serving_alone(self, *options):
        """Without anyone who may upload. Yields what the server prints of its addresses."""
        listen = ["--listen", f"{LOOPBACK}:0", *options]
        with self.start("serve", *listen, LOG_LEVEL="error") as server:
            try:
                yield json.loads(server.stdout.readline())
            finally:
                server.terminate()


def contract(table, watermark=None, lookback=0, key=("id",), source=None, incremental=None, **more):
    by_watermark = {"watermark_column": watermark, "lookback_minutes": lookback}
    incremental = (by_watermark if watermark else {}) | (incremental or {})
    return {
        "table_name": table,
        "source": {"table": source or table},
        **({"primary_key": list(key)} if key else {}),
        **({"incremental": incremental} if incremental else {}),
        **more,
    }


def sent(report, table="t"):
    """How a table was read, and the rows and deletions that were sent."""
    found = next(one for one in report["tables"] if one["table"] == table)
    return found["read"], found["rows"], found["deleted"]


def read(report):
    """An extract's mode and rows, by table."""
    return {table["table"]: (table["mode"], table["rows"]) for table in report["tables"]}


def nth(number, part):
    """Is true of the `number`th key that has `part`, and of every later one."""
    seen = set()

    def is_fatal(key):
        if part in key:
            seen.add(key)
        return len(seen) >= number

    return is_fatal
