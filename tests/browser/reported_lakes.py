"""The lakes that the tests report on, made with the real program."""

import json
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import tools

PROGRAMS = tools.target_dir() / "debug"
BINARY = os.environ.get("TICKLAKE") or PROGRAMS / "ticklake"
HOTEL = Path(__file__).parents[2] / "examples/hotel/definition"
BUCKET = "lakes"
REFUSED = 1
LONG_NAME = "nights_that_were_booked_and_paid_for_before_the_guest_arrived"

GUESTS = {
    "definition/contracts/guests.yml": {
        "table_name": "guests",
        "primary_key": ["id"],
        "schema": [
            {"name": "id", "type": "long"},
            {"name": "name", "type": "string", "personal": True},
            {"name": "nights", "type": "long"},
            {"name": "seen_at", "type": "timestamp"},
        ],
        "incremental": {"watermark_column": "seen_at"},
        "freshness": {"max_watermark_age_minutes": 24 * 60},
        "quality": [{"name": "stays", "check": "nights > 0", "on_fail": "reject"}],
    },
    "definition/gold/visits.yml": {
        "table_name": "visits",
        "sources": [
            {
                "origem": "desk",
                "sql": f"select upper(name) as guest, nights as {LONG_NAME} from silver.guests",
            }
        ],
    },
    "definition/pipeline.yml": {
        "consumers": [
            {"name": "mailing", "owner": "a@example.com", "reads": ["gold.visits.guest"]},
            {"name": "occupancy", "owner": "b@example.com", "reads": [f"gold.visits.{LONG_NAME}"]},
        ]
    },
}


class Lake:
    """A lake under `folder`, or in the bucket at `endpoint`. Files and pages go in `folder`."""

    def __init__(self, folder, endpoint=None):
        self.folder = folder
        self.address = None
        self.environment = {}
        if endpoint:
            location = f"s3://{BUCKET}/{folder.name}"
            self.environment = {**endpoint.variables(), "TICKLAKE_LAKE": location}

    def run(self, *arguments, exits=(0,)):
        done = subprocess.run(
            [BINARY, *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode in exits, done.stderr
        return done.stdout

    def ask(self, *arguments, exits=(0,)):
        return json.loads(self.run(*arguments, "--json", exits=exits))

    def write(self, files):
        """Content that is not text is written as JSON, which is also YAML."""
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))

    def deploy(self, files):
        self.write(files)
        self.run("deploy", "definition")

    def send_guest(self, org, *options, nights=2, seen_at=None, exits=(0,)):
        seen_at = seen_at or datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
        self.write({"guests.csv": f"id,name,nights,seen_at\n1,Ana,{nights},{seen_at}\n"})
        self.run("pack", "guests.csv", "--mode", "full", "-o", f"{org}.zip")
        self.run("run", f"{org}.zip", "--org", org, *options, exits=exits)

    def report(self, *options, to="report.html"):
        """Writes a page, and returns its address."""
        self.run("report", "-o", to, *options)
        return (self.folder / to).as_uri()


def load_hotel(lake):
    make_ticks = [PROGRAMS / "hotel-ticks", "--out", lake.folder / "ticks", "--deltas", "2"]
    subprocess.run(make_ticks, env={}, capture_output=True, check=True)
    lake.run("deploy", HOTEL)
    for tick in sorted((lake.folder / "ticks").iterdir()):
        lake.run("run", tick)
    lake.address = lake.report()
    return lake


def load_fleet(lake):
    """By name the healthy orgs come first, so a page that is worst first differs from that."""
    lake.deploy(GUESTS)
    lake.send_guest("acme")
    lake.send_guest("stale", seen_at="2020-01-01 00:00:00")
    lake.send_guest("rejected", nights=0, exits=[REFUSED])
    lake.send_guest("behind", "--until", "bronze")
    # The space has to survive in the links to the orgs' pages.
    lake.address = lake.report("--all-orgs", to="our fleet.html")
    return lake
