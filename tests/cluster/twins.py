"""Two lakes that get the same definition and ticks: one on this machine, and one on a cluster."""

import time
from pathlib import Path

import pyarrow as pa

from local_lake import BINARY, Lake, assert_same

CLUSTER = Path(BINARY).with_name("ticklake-cluster")
DEADLINE_SECONDS = 120


def on(cluster):
    """The options that send it all work, however small."""
    return ["--cluster", cluster.url, "--cluster-bytes", "0"]


def eventually(probe, what):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not probe():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)


def rows_of(lake, table):
    """As another reader sees them, in order, and without the time of their loading."""
    rows = lake.delta(table).to_pyarrow_dataset().to_table()
    rows = rows.select([name for name in rows.column_names if not name.endswith("_loaded_at")])
    sortable = [field.name for field in rows.schema if not pa.types.is_nested(field.type)]
    return rows.sort_by([(name, "ascending") for name in sortable])


class Twins:
    def __init__(self, scratch, cluster):
        self.here, self.there = Lake(scratch, "here"), Lake(scratch, "there")
        self.cluster = cluster

    def deploy(self, files):
        self.here.deploy(files)
        self.there.deploy(files)

    def cli(self, *arguments, code=0):
        """Returns what each printed. Fails unless the cluster has taken all that it was sent."""
        before = self.jobs("started"), self.jobs("declined")
        here = self.here.cli(*arguments, code=code)
        there = self.there.cli(*arguments, *on(self.cluster), code=code)
        assert self.jobs("started") > before[0]
        assert self.jobs("declined") == before[1], there.stderr
        return here, there

    def jobs(self, outcome):
        return len(self.cluster.events(f"job {outcome}"))

    def tables(self):
        logs = self.here.path("").glob("*/*/_delta_log")
        tables = [f"{log.parent.parent.name}/{log.parent.name}" for log in logs]
        return sorted(
            table for table in tables if table.startswith(("silver", "quarantine", "gold"))
        )

    def assert_same(self):
        """Returns each table's number of rows."""
        counts = {}
        for table in self.tables():
            here, there = rows_of(self.here, table), rows_of(self.there, table)
            assert (table, there.schema, len(there)) == (table, here.schema, len(here))
            assert_same(there, here)
            counts[table] = len(here)
        return counts
