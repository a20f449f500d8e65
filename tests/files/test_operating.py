"""`retry`, `rebuild`, `maintain` and `erase` as an operator types them, read back by others."""

import hashlib
import io
import json
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from local_lake import assert_same, contract, cycled, parquet
from test_writers import TYPES, VALUES, WRITERS
from writers import by_duckdb

NAME = "Zebedee Quux"
ERASE = ("erase", "--table", "people", "--key", "id=7")


def has(content, text):
    if text.encode() in content:
        return True
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return any(has(archive.read(name), text) for name in archive.namelist())
    return content.startswith(b"PAR1") and text in str(
        pq.read_table(io.BytesIO(content)).to_pydict()
    )


def traces(lake, text=NAME):
    files = (path for path in lake.folder.rglob("*") if path.is_file())
    return [str(path) for path in files if has(path.read_bytes(), text)]


def people(*ids):
    return {"id": list(ids), "name": [NAME if key == 7 else f"Person {key}" for key in ids]}


def test_erase_shows_first_then_leaves_no_trace_and_tables_that_others_read(lake):
    gold = {"table_name": "g", "sources": [{"origem": "a", "sql": "select * from silver.people"}]}
    lake.deploy({**contract("people"), "gold/g.yml": gold})
    content = parquet(people(1, 7, 2))
    listed = {"path": ".\\People.parquet", "rows": 3, "sha256": hashlib.sha256(content).hexdigest()}
    manifest = {"mode": "full", "agent": "1.2", "files": [listed]}
    entries = {"people.parquet": content, "notes.txt": b"nothing"}
    first = lake.pack(entries, manifest, zipfile.ZIP_DEFLATED)
    lake.cli("run", first)
    before = traces(lake)

    shown = lake.cli(*ERASE, code=1)
    assert "would remove 1 row from bronze.people" in shown.stdout
    assert "notes.txt" in shown.stdout
    assert traces(lake) == before != []
    lake.cli(*ERASE, "--yes", "--discard-unreadable", "--reason", "ticket 88")
    assert traces(lake) == []

    lake.cli("run", first, lake.pack({"people.parquet": people(7, 3)}))
    lake.cli("rebuild", "--from", "zips")
    assert traces(lake) == []
    for table in ("bronze/people", "silver/people", "gold/g"):
        assert lake.read(table)["id"].to_pylist() == [1, 2, 3]
    (entry,) = json.loads(lake.cli("erase", "--list", "--json").stdout)
    assert (entry["reason"], entry["columns"], entry["bronze_rows"]) == ("ticket 88", ["id"], 1)
    with zipfile.ZipFile(lake.path("incoming") / first.name) as kept:
        assert json.loads(kept.read("_manifest.json"))["agent"] == "1.2"


def test_an_erased_value_leaves_the_dictionaries_of_files_that_have_no_such_row(lake):
    def categories():
        for path in lake.folder.rglob("*.zip"):
            with zipfile.ZipFile(path) as archive:
                yield from pq.read_table(archive.open("people.parquet"))["name"].chunks
        for path in lake.folder.rglob("part-*.parquet"):
            if "name" in pq.read_schema(path).names:
                yield from pq.read_table(path, read_dictionary=["name"])["name"].chunks

    def is_in_a_dictionary():
        return any(NAME in chunk.dictionary.to_pylist() for chunk in categories())

    # Enough rows for bronze and silver to copy the column as it is.
    names = pa.array([NAME] + ["Ann"] * 5000).dictionary_encode()
    filtered = pa.table({"id": range(7, 5008), "name": names}).slice(1)
    lake.deploy(contract("people"))
    lake.load({"people.parquet": parquet(filtered)})
    assert is_in_a_dictionary()
    lake.cli(*ERASE, "--yes")
    lake.load({"people.parquet": parquet(filtered)})
    assert not is_in_a_dictionary()
    assert lake.read("bronze/people").num_rows == 10_000


def test_the_other_rows_of_any_writers_file_load_as_before_an_erasure(lake):
    nested = """select range as id, uuid() as token, interval (range) day as span,
        [[range, null], []] as lists, {'a': range, 'b': map {'k': [range]}} as nest
        from range(20)"""
    lake.deploy(contract("t", key=(), types=TYPES))
    files = {f"t/{name}.parquet": write(cycled(VALUES, 20)) for name, write in WRITERS.items()}
    files["t/groups.parquet"] = parquet(cycled(VALUES, 20), row_group_size=1)
    lake.load({**files, "n.parquet": by_duckdb(nested)})
    order = ("_metadata_source_file", "id")
    before = {table: lake.read(f"bronze/{table}", order) for table in "tn"}
    for table in before:
        done = lake.cli("erase", "--table", table, "--key", "id=3", "--yes", "--json")
        assert json.loads(done.stdout)["unread"] == []
    lake.cli("rebuild", "--from", "zips")
    for table, rows in before.items():
        rest = rows.filter(pc.field("id") != 3)
        rest = rest.drop_columns(["_metadata_source_row", "_metadata_bronze_loaded_at"])
        assert_same(lake.read(f"bronze/{table}", order), rest)


def test_an_org_is_offboarded_only_by_name_and_with_yes(lake):
    for org in ("a", "b"):
        lake.cli("run", "--org", org, lake.pack({"people.parquet": people(7 if org == "a" else 1)}))
    lake.cli("erase", "--yes", code=2, prefix=["env", "TICKLAKE_ORG=a"])
    lake.cli("erase", "--org", "a", "--pipeline", "another", "--yes", code=2)
    lake.cli("erase", "--org", "a", "--table", "people", "--key", "name=", "--yes", code=2)
    assert "would delete" in lake.cli("erase", "--org", "a", code=1).stdout
    assert traces(lake) != []
    lake.cli("erase", "--org", "a", "--pipeline", "default", "--yes")
    tick = lake.pack({"people.parquet": people(7)})
    assert "offboarded" in lake.cli("run", "--org", "a", tick, code=1).stderr
    assert traces(lake) == []
    assert not (lake.folder / "a").exists()
    assert (lake.folder / "b" / "default" / "bronze").exists()


def test_the_whole_fleet_is_retried_rebuilt_and_maintained(lake):
    rule = {"name": "small", "check": "id < 5", "on_fail": "reject"}
    lake.deploy(contract("people", quality=[rule]))
    for org, key in (("local", 1), ("local", 2), ("local", 9), ("other", 9)):
        tick = lake.pack({"people.parquet": people(key)})
        lake.cli("run", "--org", org, tick, code=int(key == 9))
    assert "2 of 2 orgs" in lake.cli("retry", "--all-orgs", code=1).stderr
    corrected = lake.scratch / "corrected.zip"
    lake.pack({"people.parquet": people(4)}).rename(corrected)
    lake.cli("retry", tick.stem, "--org", "other", "--zip", corrected)
    lake.deploy(contract("people", landing={"retention_days": 0}))
    retried = json.loads(lake.cli("retry", "--all-orgs", "--json").stdout)
    assert [[tick["status"] for tick in org["ticks"]] for org in retried] == [["done"], []]
    lake.cli("rebuild", "--all-orgs", "--from", "zips")

    assert "would delete" in lake.cli("maintain", "--all-orgs", "--keep-days", "0").stdout
    assert len(list(lake.folder.rglob("*.zip"))) == 5
    lake.cli("maintain", "--all-orgs", "--keep-days", "0", "--yes")
    assert [kept.name for kept in lake.folder.rglob("*.zip")] == [tick.name]
    for table in ("bronze/people", "silver/people"):
        assert len(list(lake.path(table).glob("*.parquet"))) == 1
        assert_same(lake.read(table), pa.table(people(1, 2, 9)))
    assert "has expired" in lake.cli("rebuild", "--from", "zips", code=1).stderr
    assert "nothing of typo" in lake.cli("rebuild", "--org", "typo", code=1).stderr
    assert "no definition" in lake.cli("gold", "--pipeline", "typo", code=1).stderr


def test_a_dismissed_tick_troubles_nobody_until_it_is_named(lake):
    def troubles():
        return json.loads(lake.cli("status", "--tables", "--json").stdout)["rejected_or_failed"]

    rule = {"name": "small", "check": "id < 5", "on_fail": "reject"}
    lake.deploy(contract("people", quality=[rule]))
    good, bad = (lake.pack({"people.parquet": people(key)}) for key in (1, 9))
    lake.cli("run", good, bad, code=1)
    assert troubles() == [bad.stem]
    assert good.stem in lake.cli("retry", good.stem, bad.stem, "--dismiss", code=1).stderr
    assert troubles() == []
    lake.cli("retry", bad.stem, code=1)
    assert troubles() == [bad.stem]

    lake.cli("retry", bad.stem, "--dismiss")
    lake.deploy(contract("people"))
    lake.cli("retry")
    assert lake.read("silver/people")["id"].to_pylist() == [1]
    lake.cli("retry", bad.stem)
    assert lake.read("silver/people")["id"].to_pylist() == [1, 9]


@contextmanager
def sqs():
    """Settings that lead to a stand-in for SQS, and the calls that it gets."""
    asked = []

    class Sqs(BaseHTTPRequestHandler):
        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.headers["X-Amz-Target"], call))
            taken = [{"Id": entry["Id"]} for entry in call.get("Entries", [])]
            body = json.dumps({"Successful": taken, "Failed": []}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Sqs) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        settings = [
            *(f"AWS_ENDPOINT_URL={url}", "AWS_EC2_METADATA_DISABLED=true"),
            *("AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_REGION=us-east-1"),
            *(f"SQS_{name}_COMPLETED_URL={url}/{name}" for name in ("BRONZE", "SILVER")),
        ]
        try:
            yield ["env", *settings], asked
        finally:
            server.shutdown()


def test_retry_asks_sqs_to_move_dead_letters_back(lake):
    lake.load({"people.parquet": people(1)})
    with sqs() as (settings, asked):
        lake.cli("retry", "--dead-letters", "arn:one,arn:two", prefix=settings)
    move = "AmazonSQS.StartMessageMoveTask"
    assert asked == [(move, {"SourceArn": "arn:one"}), (move, {"SourceArn": "arn:two"})]


def test_run_sends_the_completion_messages_of_the_ticks_that_it_finishes(lake):
    lake.deploy(contract("people"))
    tick = lake.pack({"people.parquet": people(1)})
    with sqs() as (settings, asked):
        lake.cli("run", tick, prefix=settings)
    sent = [
        (call["QueueUrl"].rpartition("/")[2], json.loads(entry["MessageBody"])["tick"])
        for _, call in asked
        for entry in call["Entries"]
    ]
    assert sent == [("BRONZE", tick.stem), ("SILVER", tick.stem)]
