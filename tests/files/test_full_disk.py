"""A disk that fills is a reason to retry: no tick is rejected, lost or doubled for it."""

import json
import random
import shlex
import subprocess
import zipfile

import pytest

from local_lake import contract, shell

ROWS = 200
PAGE = 4096
# Mounts are private to the command, and any user may make them where user namespaces are on.
UNSHARED = ["unshare", "--user", "--map-root-user", "--mount"]


def may_mount(folder):
    try:
        probe = subprocess.run([*UNSHARED, "mount", "-t", "tmpfs", "none", folder], check=False)
    except FileNotFoundError:
        return False
    return probe.returncode == 0


def limited_files(_lake, pages):
    """No file may grow past the limit. With its signal ignored, that is an error to write."""
    return shell(f"trap '' XFSZ && ulimit -f {pages * PAGE // 512}")


def small_disk(lake, pages):
    """The lake and the temporary folder on a disk with so many free pages, and then copied back."""
    disk, kept = shlex.quote(str(lake.folder)), shlex.quote(str(lake.scratch / "kept"))
    script = f"""
        set -e
        mkdir -p {kept} && mount --bind {disk} {kept}
        mount -t tmpfs none {disk} && cp -a {kept}/. {disk}
        used=$(du -sk {disk} | cut -f1)
        mount -o remount,size=$((used + {pages * PAGE // 1024}))k {disk}
        TMPDIR={disk} "$@" && code=0 || code=$?
        rm -r {kept}/* && cp -a {disk}/. {kept}
        exit $code"""
    return [*UNSHARED, "sh", "-c", script, "sh"]


def deploy(lake):
    sql = "select id, n, text from silver.t"
    gold = {"table_name": "g", "sources": [{"origem": "t", "sql": sql}]}
    wider = {"columns": {"digest": "sha512(text)"}}
    lake.deploy(contract("t", silver=wider) | {"gold/g.yml": gold})


def tick(lake, number):
    rng = random.Random(number)
    rows = {"id": range(ROWS), "n": [number] * ROWS}
    rows["text"] = [rng.randbytes(30).hex() for _ in range(ROWS)]
    return lake.pack({"t.parquet": rows}, method=zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize("full", ["disk", "file size"])
def test_a_run_on_a_full_disk_asks_for_a_retry_which_completes_it_once(lake, full):
    limit = small_disk if full == "disk" and may_mount(lake.scratch) else limited_files
    deploy(lake)
    seen = set()
    for number in (1, 2):
        sent = tick(lake, number)
        # Each run gets a little more room than the last, and goes on from what that one left.
        for pages in range(100):
            done = lake.cli("run", sent, code=None, prefix=limit(lake, pages))
            if done.returncode == 0:
                break
            assert done.returncode == 75, (pages, done.stderr)
            assert "No space left" in done.stderr or "too large" in done.stderr, done.stderr
            states = json.loads(lake.cli("status", sent.stem, "--json", code=None).stdout or "{}")
            seen.add(states.get("status"))
        assert json.loads(lake.cli("status", sent.stem, "--json").stdout)["status"] == "done"

    # A limit on each file's size cannot stop gold, whose files are no larger than silver's.
    stops = {None, "queued", "bronze"} | ({"silver"} if limit is small_disk else set())
    # The disk may also fill just after gold's commit.
    assert seen - {"done"} == stops
    once = [{"id": row, "n": number} for number in (1, 2) for row in range(ROWS)]
    assert lake.read("bronze/t", ("n", "id")).select(["id", "n"]).to_pylist() == once
    for table in ("silver/t", "gold/g"):
        assert lake.read(table).select(["id", "n"]).to_pylist() == once[ROWS:]
    assert len(lake.read("control/processed_files", ["ingestion_id"])) == 2
