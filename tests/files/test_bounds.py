"""Whatever an org sends or writes, its step ends, and no other org is the worse for it."""

import json
import os
import signal
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pytest

from local_lake import BINARY, CAPPED, Lake, contract, parquet
from test_full_disk import limited_files, may_mount, small_disk

ROWS = "(select v as x, v::text as s from generate_series(1, 3) g(v)) t"
ENDLESS = """with recursive r(n) as (select id from silver.t union all select n + 1 from r)
    select max(n) as n from r"""
KEYS = ", ".join(f"x + {n}" for n in range(26))
PATIENCE_SECONDS = 300


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def nested(form, times, core):
    for _ in range(times):
        core = form.format(core)
    return core


def chained(step, times, last):
    steps = ", ".join(f"a{n + 1} as ({step.format(f'a{n}')})" for n in range(times))
    return f"with a0 as (select x, s from {ROWS}), {steps} {last.format(f'a{times}')}"


def gold(sql, name="g", folder=""):
    return {f"{folder}gold/{name}.yml": {"table_name": name, "sql": sql}}


VAST = {
    "reads of tables": chained(
        "select * from {0} union all select * from {0}", 30, "select * from {}"
    ),
    "grouping sets": f"select 1 from {ROWS} group by cube ({KEYS})",
    "tables in one FROM": "select 1 from "
    + ", ".join(f"generate_series(1, 2) g{n}" for n in range(300)),
    "brackets": f"select cast(null as {nested('nullable({})', 400, 'int')})",
    "terms; put": f"select {nested('coalesce({}, 1)', 22, 'nullif(x, 2)')} from {ROWS}",
    "terms; put the": f"select {nested('({} between true and true)', 20, '(x > 1)')} from {ROWS}",
    "terms; make": chained("select (x + x) % 7 as x from {}", 30, "select x from {} where x > 0"),
    "256 MiB": f"select repeat(s, 2000000000) from {ROWS}",
    "256 MiB for": f"select replace(lpad(s, 100000, 'a'), 'a', repeat(s, 100000)) from {ROWS}",
    "256 MiB for one": chained("select s || s as s from {}", 33, "select max(length(s)) from {}"),
    "batch of rows": "select md5(repeat('a', 1000000) || v) from generate_series(1, 8000) g(v)",
    "one batch": "select max(length(repeat(v::text, 9000000))) from generate_series(1, 8000) g(v)",
}


@pytest.mark.parametrize("limit", VAST)
def test_short_sql_that_asks_for_too_much_is_refused_with_the_limit(lake, limit):
    said = lake.cli("query", VAST[limit], code=1, prefix=CAPPED).stderr
    assert "past the limit of" in said
    assert limit in said


def test_sql_within_those_limits_runs(lake):
    doubled = chained(
        "select * from {0} union all select * from {0}", 5, "select count(*) as n from {}"
    )
    assert lake.query(doubled) == [{"n": 96}]
    assert lake.query(
        f"select sum({nested('coalesce({}, 1)', 6, 'nullif(x, 2)')}) as n from {ROWS}"
    ) == [{"n": 5}]


@pytest.mark.parametrize(
    ("sql", "setting"),
    [
        (ENDLESS, "TICKLAKE_STEP_SECONDS=2"),
        (
            "select count(*) as n from silver.t, "
            + ", ".join(f"generate_series(1, 100) g{n}(v{n})" for n in range(7))
            + " where id + "
            + " + ".join(f"v{n}" for n in range(7))
            + " > 0",
            "TICKLAKE_STEP_SECONDS=2",
        ),
        (
            "select id, v from silver.t, generate_series(1, 100000) g(v)",
            "TICKLAKE_STEP_BYTES=10000",
        ),
    ],
    ids=["recursion", "join", "bytes"],
)
def test_a_step_past_a_limit_fails_alone_and_names_it(lake, sql, setting):
    lake.deploy(
        contract("t", types={"id": "long"}) | gold(sql) | gold("select id from silver.t", "h")
    )
    tick = lake.pack({"t.parquet": {"id": [1, 2]}})
    said = lake.cli("run", tick, code=1, prefix=["env", setting, *CAPPED]).stderr
    assert f"raise {setting.partition('=')[0]}" in said
    assert lake.query("select count(*) as n from gold.h") == [{"n": 2}]


def test_a_small_tick_that_decodes_to_a_gigabyte_is_loaded(lake):
    long = pa.DictionaryArray.from_arrays(pa.array([0] * 10_000, pa.int32()), ["x" * 100_000])
    file = parquet({"id": range(10_000, 0, -1), "v": long}, compression="zstd", store_schema=False)
    lake.deploy(contract("t"))
    capped = ["sh", "-c", f'ulimit -d {2 * 1024 * 1024} && exec "$@"', "sh"]
    lake.cli("run", lake.pack({"t.parquet": file}), prefix=capped)
    assert lake.query("select count(*) as n from silver.t") == [{"n": 10_000}]


def test_a_manifest_or_a_mapping_of_too_many_values_is_refused(lake):
    tick = lake.pack({"t.parquet": {"id": [1]}}, {"mode": "delta", "x": [0] * 600_000})
    assert "past the limit of 500000 values" in lake.outcomes([tick])[0][1]
    wide = ",".join(f"c{n}" for n in range(5000)) + "\n" + "a,b\n" * 200_000
    folder = lake.define(contract("t") | {"mappings/m.csv": wide})
    assert "limit of 5000000 cells" in lake.cli("check", folder, code=1, prefix=CAPPED).stderr


def test_why_follows_a_chain_of_200_tables(lake):
    files = contract("t", types={"id": "long"}) | gold("select id from silver.t", "g0")
    for number in range(1, 200):
        files |= gold(f"select id + 1 as id from gold.g{number - 1}", f"g{number}")
    lake.deploy(files)
    lake.load({"t.parquet": {"id": [1]}})
    assert "t.parquet" in lake.cli("why", "gold.g199", "--where", "id = 200").stdout


def test_no_file_of_a_definition_links_out_of_it(lake):
    (lake.scratch / "private.csv").write_text("a,b\n1,2\n")
    folder = lake.define(contract("t") | {"mappings/own.csv": "a,b\n1,2\n"})
    (folder / "mappings/inside.csv").symlink_to("own.csv")
    lake.cli("check", folder)
    (folder / "mappings/m.csv").symlink_to(lake.scratch / "private.csv")
    assert "m.csv: this links to a file outside" in lake.cli("check", folder, code=1).stderr


@pytest.mark.parametrize("by", ["path", "link"])
def test_a_landing_path_does_not_lead_into_another_org(lake, by):
    theirs = lake.folder / "other/default/landing/t"
    theirs.mkdir(parents=True)
    (theirs / "a.parquet").write_bytes(parquet({"id": [1]}))
    (lake.scratch / "t").symlink_to(theirs)
    path = theirs if by == "path" else lake.scratch / "t"
    lake.deploy(contract("t", landing={"path": str(path)}))
    assert "leads into the folder of org other" in lake.cli("land", code=1).stderr
    assert not lake.path("bronze/t").exists()


def test_a_senders_control_characters_are_printed_as_text(lake):
    tick = lake.pack(
        {"t.parquet": {"id": [1]}}, {"mode": "delta", "files": [{"path": "\x1b[2Jx.parquet"}]}
    )
    lake.deploy(contract("t"))
    runs = [lake.cli("run", tick, code=1), lake.cli("status", code=None)]
    assert "\x1b" not in "".join(done.stdout + done.stderr for done in runs)
    assert "[2J" in runs[0].stderr


@pytest.mark.parametrize("full", ["disk", "file size"])
def test_maintain_makes_room_on_a_full_disk(lake, full):
    def size():
        return sum(path.stat().st_size for path in lake.folder.rglob("*.parquet"))

    lake.deploy(contract("t"))
    for _ in range(4):
        rows = {"id": range(5000), "v": [os.urandom(20).hex() for _ in range(5000)]}
        lake.load({"t.parquet": rows})
    before = size()
    tidy = ("maintain", "--yes", "--keep-days", "0", "--json")
    if full == "disk" and may_mount(lake.scratch):
        [report] = json.loads(lake.cli(*tidy, prefix=small_disk(lake, 0)).stdout)
        assert report["data_files"]["bytes"] > 500_000
    else:
        # Deleting does not lift this limit, so the merge that follows asks for a retry.
        lake.cli(*tidy, code=75, prefix=limited_files(lake, 0))
    assert before - size() > 500_000
    assert lake.read("silver/t")["v"].to_pylist() == rows["v"]


@contextmanager
def serving(lake, prefix=()):
    credentials = lake.scratch / "credentials.json"
    credentials.write_text(json.dumps([{"org_id": "good", "api_secret": "secret"}]))
    options = ["--listen", "127.0.0.1:0", "--credentials", credentials, "--lake", lake.folder]
    with subprocess.Popen(
        [*prefix, BINARY, "serve", *options], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.terminate()


def turns(server, org):
    """The ids of the server's processes that work for an org."""
    found = []
    for listing in Path(f"/proc/{server.pid}/task").glob("*/children"):
        try:
            pids = listing.read_text().split()
            found += [
                int(pid)
                for pid in pids
                if f"--org={org}" in Path(f"/proc/{pid}/cmdline").read_text()
            ]
        except OSError:
            continue
    return found


def eventually(ask):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (answer := ask()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return answer


def test_serve_outlives_an_orgs_crashes_and_serves_others_beside_endless_work(lake):
    stuck = [f"bad{number}" for number in range(5)]
    files = contract("t", types={"id": "long"}) | gold("select id from silver.t")
    for org in stuck:
        files |= gold(ENDLESS, "endless", f"orgs/{org}/")
    lake.deploy(files)
    tick = lake.pack({"t.parquet": {"id": [1]}})
    for org in stuck:
        lake.cli("run", tick, "--until", "silver", "--org", org)

    def status(org):
        return json.loads(lake.cli("status", tick.stem, "--org", org, "--json", code=None).stdout)

    with serving(lake) as (server, url):
        eventually(lambda: all(turns(server, org) for org in stuck))
        send = ("send", tick, "--url", url, "--org", "good")
        lake.cli(*send, prefix=["env", "TICKLAKE_API_SECRET=secret"])
        eventually(lambda: status("good")["status"] == "done")
        [endless] = turns(server, "bad1")
        eventually(lambda: os.sched_getscheduler(endless) == os.SCHED_IDLE)
        assert os.sched_getscheduler(server.pid) == os.SCHED_OTHER
        killed = set()
        for _ in range(3):
            [pid] = eventually(lambda: set(turns(server, "bad0")) - killed)
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        assert "has ended its process 3 times" in eventually(lambda: status("bad0").get("reason"))
        assert (status("bad1")["status"], server.poll()) == ("silver", None)
        working = turns(server, "bad1")
    assert server.returncode == 0
    eventually(lambda: not Path(f"/proc/{working[0]}/exe").exists())


def test_readyz_fails_on_a_full_disk(lake):
    lake.deploy(contract("t"))
    no_room = ["sh", "-c", "trap '' XFSZ && ulimit -f 8 && exec \"$@\" 2>/dev/null", "sh"]
    with serving(lake, no_room) as (_, url):
        assert urllib.request.urlopen(f"{url}/healthz").status == 200
        with pytest.raises(urllib.error.HTTPError, match="503"):
            urllib.request.urlopen(f"{url}/readyz")
    with serving(lake) as (_, url):
        assert urllib.request.urlopen(f"{url}/readyz").status == 200
