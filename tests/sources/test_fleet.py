"""Many orgs with no script around ticklake: their databases, their troubles, and one query."""

import http.server
import json
import threading
import time
import urllib.error
import urllib.request

import pytest

from desk import PASSWORD, contract
from local_aws import LOOPBACK, free_port

T = {"contracts/t.yml": contract("t")}
NOTIFY = {"pipeline.yml": {"notify": [{"webhook": {"env": "HOOK"}}]}}
SMALL = [{"name": "small", "check": "id < 100", "on_fail": "reject"}]


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_up:
            self.server.posts.append(body)
        self.send_response(204 if self.server.is_up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(desk):
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), Receiver) as server:
        server.posts, server.is_up = [], True
        desk.variables["HOOK"] = f"http://{LOOPBACK}:{server.server_port}/a-secret-path"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def told(hook):
    return [(post["org"], post["healthy"]) for post in hook.posts]


def registered(org, *databases):
    usual = {"password": {"env": "PGPASSWORD"}, "every_minutes": 15}
    return {f"orgs/{org}/pipeline.yml": {"databases": [usual | one for one in databases]}}


def closed():
    return {"url": f"postgres://reader@{LOOPBACK}:{free_port()}/x"}


def health(desk):
    return {org["org_id"]: org["healthy"] for org in desk.run("status", "--all-orgs")}


def eventually(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_an_org_whose_extract_fails_is_in_trouble_and_stops_no_other(desk, db, hook):
    db.run("create table t as select 1 id")
    desk.deploy_files(T | NOTIFY | registered("a", closed()) | registered("b", {"url": db.url}))
    first, second = desk.run("extract", "--all-orgs", code=75)
    assert ("error" in first, second["tables"][0]["rows"]) == (True, 1)
    assert (health(desk), told(hook)) == ({"a": False, "b": True}, [("a", False)])
    assert "ticklake extract --org a" in hook.posts[0]["text"]
    assert desk.run("extract", "--all-orgs", "--due") == []

    desk.deploy_files(registered("a", {"url": db.url}))
    desk.run("extract", "--org", "a")
    assert (health(desk), told(hook)[1:]) == ({"a": True, "b": True}, [("a", True)])


def test_a_password_goes_only_to_the_database_that_names_it(desk, db):
    db.run("create table t as select 1 id")
    unnamed = registered("a", {"url": db.url, "password": None})
    desk.deploy_files(T | unnamed | registered("b", {"url": db.url, "password": {"env": "B"}}))
    rows = desk.run("extract", "--all-orgs", code=1)
    assert ["password" in row["error"] for row in rows] == [True, True]
    assert "the variable B has no value" in rows[1]["error"]
    desk.run("extract", "--org", "b", B=PASSWORD)


def test_each_of_an_orgs_databases_has_its_own_systems_tables(desk, db):
    db.run("create table t as select 1 id; create table u as select 2 id")
    files = {
        f"contracts/{name}.yml": contract(name) | {"source": {"table": name, "system": system}}
        for name, system in (("t", "pms"), ("u", "crm"))
    }
    databases = closed() | {"system": "pms"}, {"url": db.url, "system": "crm"}
    desk.deploy_files(files | registered("local", *databases))
    assert [table["table"] for table in desk.run("extract", code=75)["tables"]] == ["u"]
    assert list(desk.run("status", "--tables")["failed_extracts"]) == ["pms"]


@pytest.mark.parametrize(
    ("path", "settings", "said"),
    [
        ("orgs/a/", {"databases": [{"url": "postgres://me:hunter2@db/x"}]}, "has a password"),
        ("orgs/a/", {"databases": [{"url": "postgres://me:hun/ter2@db/x"}]}, "has a password"),
        ("orgs/a/", {"databases": [{"url": "postgres://db/x?password=hunter2"}]}, "has a password"),
        ("orgs/a/", {"databases": [{"url": "postgres://db/x", "password": "hunter2"}]}, "{env: "),
        ("orgs/a/", {"databases": ["postgres://me:hunter2@db/x"]}, "as a list"),
        ("orgs/a/", {"databases": [{"url": "postgres://db/x"}] * 2}, "needs a `system`"),
        ("", {"databases": [{"url": "postgres://db/x"}]}, "one org's own"),
        ("", {"notify": [{"webhook": "https://example.com/hunter2"}]}, "{env: "),
        ("orgs/a/", {"reference_org": "b"}, "the top pipeline.yml"),
    ],
)
def test_a_secret_or_a_misplaced_setting_is_refused_and_not_repeated(desk, path, settings, said):
    desk.deploy_files(T | {f"{path}pipeline.yml": settings}, code=1)
    assert said in desk.said
    assert "ter2" not in desk.said


def test_serve_keeps_the_schedule_and_has_metrics_on_a_port_of_their_own(desk, db, hook):
    db.run("create table t as select 1 id")
    desk.deploy_files(T | NOTIFY | registered("a", closed()) | registered("b", {"url": db.url}))
    with desk.serving_alone("--metrics-listen", f"{LOOPBACK}:0") as server:

        def metrics():
            with urllib.request.urlopen(server["metrics_url"]) as answer:
                return answer.read().decode()

        eventually(lambda: hook.posts and 'timestamp_seconds{org="b"' in metrics())
        assert 'ticklake_healthy{org="a",pipeline="default"} 0' in metrics()
        assert 'ticklake_healthy{org="b",pipeline="default"} 1' in metrics()
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{server['url']}/metrics")
        eventually(lambda: desk.query("select count(*) from bronze.t", "--org", "b") == [(1,)])
    assert told(hook) == [("a", False)]


def test_each_orgs_trouble_is_told_once_and_in_order_when_the_receiver_is_back(desk, hook):
    desk.deploy_files({"contracts/t.yml": contract("t", quality=SMALL)} | NOTIFY)
    tick = desk.load("a", code=1, t={"id": [918273]})
    desk.load("a", code=1, t={"id": [918274]})
    desk.load("b", code=1, t={"id": [918273]})
    assert told(hook) == [("a", False), ("b", False)]
    assert f"ticklake status {tick} --org a" in hook.posts[0]["text"]
    assert "918273" not in json.dumps(hook.posts)

    hook.is_up = False
    tick = desk.load("c", code=1, t={"id": [100]})
    assert "answered 503" in desk.said
    assert "a-secret-path" not in desk.said
    desk.run("retry", tick, "--dismiss", "--org", "c")
    desk.load("c", t={"id": [1]})
    hook.is_up = True
    for _ in range(2):
        desk.run("run", "--org", "c")
    assert told(hook)[2:] == [("c", False), ("c", True)]


@pytest.fixture
def three(desk):
    """Org b has a column and a view of its own, and c's ids are narrower."""
    typed = [{"name": "id", "type": "long"}, {"name": "n", "type": "long"}]
    desk.deploy_files(
        {
            "contracts/t.yml": contract("t", schema=typed),
            "gold/g.yml": {"table_name": "g", "sql": "select sum(n) as n from silver.t"},
            "orgs/b/contracts/t.yml": {"schema": [{"name": "org_id", "type": "string"}]},
            "orgs/b/gold/v.yml": {"table_name": "v", "view": True, "sql": "select n from gold.g"},
            "orgs/c/contracts/t.yml": {"schema": [{"name": "id", "type": "integer"}]},
        }
    )
    desk.load("a", t={"id": [1, 2], "n": [1, 2]})
    desk.load("b", t={"id": [1], "n": [10], "org_id": ["theirs"]})
    desk.load("c", t={"id": [1], "n": [100]})
    return desk


def test_one_query_reads_every_org_whatever_its_overlay(three):
    def ask(sql):
        return three.query(sql, "--all-orgs")

    assert ask("select * from gold.g order by 1") == [("a", 3), ("b", 10), ("c", 100)]
    by_org = "select org_id, max(own_org_id), count(*) from silver.t group by 1 order by 1"
    assert ask(by_org) == [("a", None, 2), ("b", "theirs", 1), ("c", None, 1)]
    assert ask("select * from gold.v") == [("b", 10)]
    joined = "select sum(t.n * g.n) from silver.t join gold.g using (org_id) where org_id < 'c'"
    assert ask(joined) == [(109,)]
    assert ask("select count(*) from silver.t where org_id = 'nobody'") == [(0,)]
    assert ask("select count(*) from silver.t where org_id = 'a' or n = 100") == [(3,)]
    share = "select n * 113 / (select sum(n) from gold.g) from gold.g where org_id = 'b'"
    assert ask(share) == [(10,)]
    three.run("query", "select * from gold.typo", "--all-orgs", code=1)
    assert "there is no table gold.typo" in three.said


def test_an_org_that_a_filter_rules_out_is_not_read(three):
    for file in (three.folder / "lake/c/default/gold/g").glob("*.parquet"):
        file.unlink()
    both = "select count(x.n) from gold.g x join gold.g y using (org_id) where org_id <> 'c'"
    assert three.query(both, "--all-orgs") == [(2,)]

    for record in (three.folder / "lake/c/default/control/journal").glob("*/*.json"):
        record.write_text("damaged")
    kept = "select sum(n) from gold.g g where g.org_id in ('a', 'b') and n > 0"
    assert three.query(kept, "--all-orgs") == [(13,)]
    three.run("query", "select sum(n) from gold.g", "--all-orgs", code=1)
    assert "c/default/control/journal" in three.said


def test_an_org_of_whose_journals_nothing_can_be_read_is_not_healthy(three):
    for record in (three.folder / "lake/c/default/control/journal").rglob("*.json"):
        record.write_text("damaged")
    orgs = three.run("status", "--all-orgs", code=1)
    assert [org["healthy"] for org in orgs] == [True, True, False]
