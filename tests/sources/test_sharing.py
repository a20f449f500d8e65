"""Each customer reads their own gold by Delta Sharing, and nothing else."""

import io
import json
import subprocess
import time
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

import tools
from desk import contract

NAME = "Ana Planted"
SCHEMA = [{"name": "id", "type": "long"}, {"name": "name", "type": "string", "personal": True}]
VIEW = {"table_name": "v", "view": True, "sql": "select id, upper(name) as loud from silver.t"}
FILES = {
    "contracts/t.yml": contract("t", schema=SCHEMA),
    "gold/v.yml": VIEW,
    "gold/guests.yml": {"table_name": "guests", "sql": "select *, array[id] as ids from gold.v"},
    "gold/names.yml": {"table_name": "names", "sql": "select max(loud) as last from gold.guests"},
    "gold/total.yml": {"table_name": "total", "sql": "select sum(id) as n from silver.t"},
}
READ_ALL = """
import json, sys, delta_sharing
profile = sys.argv[1]
tables = delta_sharing.SharingClient(profile).list_all_tables()
urls = {table.name: f"{profile}#{table.share}.{table.schema}.{table.name}" for table in tables}
rows = {name: delta_sharing.load_as_pandas(url) for name, url in urls.items()}
print(json.dumps({name: json.loads(it.to_json(orient="records")) for name, it in rows.items()}))
"""


def fill(desk):
    desk.deploy_files(FILES)
    desk.load("a", t={"id": [1, 2], "name": [NAME, None]})
    desk.load("b", t={"id": [7], "name": ["Bob"]})


@pytest.fixture
def url(desk):
    fill(desk)
    with desk.serving_alone() as server:
        yield server["url"]


class Profile:
    def __init__(self, desk, url, org, *options):
        self.path = desk.folder / f"{org}.share"
        self.id = desk.run("share", "--org", org, "--url", url, "-o", self.path, *options)["id"]
        written = json.loads(self.path.read_text())
        self.org, self.endpoint, self.token = org, written["endpoint"], written["bearerToken"]

    def read_all(self):
        command = [tools.sharing_client(), "-c", READ_ALL, self.path]
        return json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE, env={}).stdout
        )

    def query(self, table, share=None, schema="gold", **body):
        path = f"shares/{share or self.org}/schemas/{schema}/tables/{table}/query"
        bearer = {"Authorization": f"Bearer {self.token}"}
        return fetch(f"{self.endpoint}/{path}", json.dumps(body).encode(), bearer)

    def link(self, table):
        return json.loads(self.query(table)[1].splitlines()[2])["file"]["url"]


def fetch(url, body=None, headers=None):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, headers or {})) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


@pytest.mark.parametrize("lake", ["desk", "s3_desk"])
def test_the_python_client_reads_gold_without_its_personal_columns(request, lake):
    desk = request.getfixturevalue(lake)
    fill(desk)
    with desk.serving_alone() as server:
        guests = [{"id": 1, "ids": [1]}, {"id": 2, "ids": [2]}]
        assert Profile(desk, server["url"], "a").read_all() == {
            "guests": guests,
            "total": [{"n": 3}],
        }
        assert Profile(desk, server["url"], "b", "--personal").read_all()["names"] == [
            {"last": "BOB"}
        ]


@pytest.mark.parametrize(
    ("changed", "column"),
    [
        ({"schema": [SCHEMA[0], SCHEMA[1] | {"name": "who", "previous_names": ["name"]}]}, "who"),
        ({"schema": [SCHEMA[0], {"name": "name", "protect": "drop"}]}, "id"),
        ({"schema": SCHEMA, "table_name": "u", "previous_names": ["t"]}, "name"),
    ],
)
def test_a_table_that_has_failed_since_its_input_changed_still_hides_it(desk, changed, column):
    gold = {"table_name": "g", "sql": "select id, name from silver.t"}
    desk.deploy_files({"contracts/t.yml": FILES["contracts/t.yml"], "gold/g.yml": gold})
    desk.load("a", t={"id": [1], "name": [NAME]})
    table = changed.get("table_name", "t")
    failing = f"select id, {column} as who, 1 / (id - 1) as n from silver.{table}"
    files = {"contracts/t.yml": contract("t") | changed, "gold/g.yml": gold | {"sql": failing}}
    desk.deploy_files(files, "--yes")
    assert desk.query("select name from gold.g", "--org", "a") == [(NAME,)]
    with desk.serving_alone() as server:
        assert NAME not in str(Profile(desk, server["url"], "a").read_all())


def test_what_a_mapping_gives_for_a_personal_column_is_hidden_too(desk):
    (desk.folder / "definition/mappings").mkdir(parents=True)
    (desk.folder / "definition/mappings/m.csv").write_text(f"who,mail\n{NAME},ana@example.org\n")
    mapping = {"file": "m.csv", "match": {"name": "who"}, "add": {"mail": "none"}}
    gold = {"table_name": "g", "sql": "select id, name from silver.t", "mappings": [mapping]}
    desk.deploy_files({"contracts/t.yml": FILES["contracts/t.yml"], "gold/g.yml": gold})
    desk.load("a", t={"id": [1], "name": [NAME]})
    with desk.serving_alone() as server:
        assert Profile(desk, server["url"], "a").read_all() == {"g": [{"id": 1}]}


def test_a_file_has_no_byte_of_a_personal_column_and_its_copy_is_erased(desk, url):
    profile = Profile(desk, url, "a")
    link = profile.link("guests")
    content = fetch(link)[1]
    assert pq.read_table(io.BytesIO(content)).column_names == ["id", "ids"]
    assert NAME.upper().encode() not in content + profile.query("guests")[1]
    assert fetch(link, headers={"Range": "bytes=-4"}) == (206, b"PAR1")
    assert fetch(link, headers={"Range": f"bytes={len(content)}-"})[0] == 416
    *start, _, file = link.split("/")
    assert fetch("/".join([*start, "all", file]))[0] == 403
    assert profile.query("names")[0] == 404

    desk.run("erase", "--org", "a", "--table", "t", "--key", "id=1", "--yes")
    assert fetch(link)[0] == 404
    assert profile.read_all()["total"] == [{"n": 2}]


def test_a_token_and_its_links_reach_only_that_orgs_gold(desk, url):
    own, other = Profile(desk, url, "a"), Profile(desk, url, "b")
    assert own.path.stat().st_mode & 0o777 == 0o600
    secret = own.token.rpartition(".")[2].encode()
    assert not any(secret in file.read_bytes() for file in (desk.folder / "lake").rglob("*.json"))
    assert own.query("total", share="b")[0] == 404
    assert own.query("t", schema="silver")[0] == own.query("..%2Fsilver%2Ft")[0] == 404
    assert own.query("total", version=99)[0] == own.query("total", timestamp="2020-01-01")[0] == 400

    ours, theirs = own.link("total").split("/"), other.link("total").split("/")
    assert fetch("/".join(ours))[0] == 200
    for at in (-6, -4, -1):
        mixed = [*ours]
        mixed[at] = theirs[at]
        assert fetch("/".join(mixed))[0] == 403
    ours[-5] = str(int(ours[-5]) + 1)
    assert fetch("/".join(ours))[0] == 403
    for token in ("", own.token[:-1], f"{other.token.rpartition('.')[0]}.{secret.decode()}"):
        own.token = token
        assert own.query("total")[0] == own.query("total", share="b")[0] == 401


@pytest.mark.parametrize("end", ["revoked", "expired", "offboarded"])
def test_a_share_that_has_ended_gives_nothing_by_token_or_by_link(desk, url, end):
    until = datetime.now(UTC) + timedelta(seconds=10 if end == "expired" else 600)
    profile = Profile(desk, url, "a", "--expires-at", until.isoformat())
    link = profile.link("total")
    assert fetch(link)[0] == 200
    if end == "revoked":
        desk.run("share", "--org", "a", "--revoke", profile.id)
        assert desk.run("share", "--org", "a", "--list") == []
    elif end == "offboarded":
        desk.run("erase", "--org", "a", "--yes")
    else:
        time.sleep(max(0, (until - datetime.now(UTC)).total_seconds()))
    assert (profile.query("total")[0], fetch(link)[0]) == (401, 403)
