"""The emulator's Glue follows a lake on its S3; the relay counts, refuses and holds the calls."""

import io
import json
import subprocess
import threading
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import local_aws
import tools
from relay import relay_to
from stack import client

BUCKET = "lakes"
DEFINITION = {
    "contracts/sales.yml": "{table_name: sales, primary_key: [id]}",
    "gold/r.yml": "table_name: report\nsources: [{origem: a, sql: select * from silver.sales}]",
}


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with local_aws.ministack(tmp_path_factory.mktemp("glue")) as emulator:
        client(emulator, "s3").create_bucket(Bucket=BUCKET)
        with relay_to(emulator) as relay:
            yield emulator, relay


class Lake:
    def __init__(self, aws, folder, name):
        (self.emulator, self.relay), self.folder, self.name, self.ticks = aws, folder, name, 0
        self.glue, self.url = client(self.emulator, "glue"), f"s3://{BUCKET}/{name}"
        self.variables = {"TICKLAKE_DEPLOYMENT": name, "TICKLAKE_GLUE_LAYERS": "gold"}
        self.deploy(DEFINITION)

    def cli(self, *arguments, code=0):
        environment = self.emulator.environment(
            TICKLAKE_LAKE=self.url, AWS_ENDPOINT_URL_GLUE=self.relay.endpoint.url, **self.variables
        )
        command = [tools.target_dir() / "debug" / "ticklake", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        return done

    def deploy(self, files):
        for path, text in files.items():
            (self.folder / "definition" / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "definition" / path).write_text(text)
        self.cli("deploy", self.folder / "definition")

    def load(self, org="acme", code=0, **columns):
        """Returns what was said on standard error."""
        self.ticks += 1
        path, content = self.folder / f"20260101T000000__{self.ticks}.zip", io.BytesIO()
        pq.write_table(pa.table({"id": [self.ticks], **columns}), content)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("_manifest.json", '{"mode": "delta"}')
            archive.writestr("sales.parquet", content.getvalue())
        done = self.cli("run", path, "--org", org, "--json", code=code)
        assert code or json.loads(done.stdout)[-1]["status"] == "done"
        return done.stderr

    def databases(self):
        names = [found["Name"] for found in self.glue.get_databases()["DatabaseList"]]
        return [name for name in names if name.startswith(f"{self.name}__")]

    def tables(self):
        found = self.glue.get_tables(DatabaseName=f"{self.name}__acme__default")["TableList"]
        return {table["Name"]: table for table in found}

    def columns(self, table):
        return {c["Name"]: c["Type"] for c in self.tables()[table]["StorageDescriptor"]["Columns"]}


@pytest.fixture
def lake(aws, tmp_path, request):
    return Lake(aws, tmp_path, request.node.name[5:25].strip("_"))


def test_tables_are_registered_and_follow_their_schemas_and_other_ticks_cost_no_call(lake):
    lake.load(Total=[1.5])
    assert list(lake.tables()) == ["gold_report"]
    table, location = lake.tables()["gold_report"], f"{lake.url}/acme/default/gold/report"
    assert table["Parameters"]["spark.sql.sources.provider"] == "delta"
    assert table["StorageDescriptor"]["Location"] == location
    assert table["StorageDescriptor"]["SerdeInfo"]["Parameters"]["path"] == location

    lake.variables["TICKLAKE_GLUE_LAYERS"] = "gold,silver,bronze"
    lake.cli("run", "--org", "acme")
    assert set(lake.tables()) == {"bronze_sales", "silver_sales", "gold_report"}

    calls = []
    with lake.relay.watching(calls.append):
        lake.load(Total=[2.5])
        assert calls == []
        pairs = pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int32()))
        lake.load(Total=[3.5], extra=[[{"Size": 1}]], pairs=pairs)
        assert calls
    for name in lake.tables():
        added = {
            "total": "double",
            "extra": "array<struct<size:bigint>>",
            "pairs": "map<string,int>",
        }
        assert added.items() <= lake.columns(name).items(), name


def test_an_outage_or_a_hang_fails_no_tick_and_is_caught_up(lake):
    with lake.relay.watching(lambda _: True):
        assert "Glue is behind" in lake.load()
    assert lake.databases() == []
    lake.load()
    assert "id" in lake.columns("gold_report")

    released = threading.Event()
    with lake.relay.watching(lambda _: released.wait()):
        try:
            assert "no answer" in lake.load(later=["x"])
        finally:
            released.set()
    assert "later" not in lake.columns("gold_report")
    lake.cli("run", "--org", "acme")
    assert lake.columns("gold_report")["later"] == "string"


def test_orgs_that_look_alike_and_other_lakes_never_share_a_database(lake):
    for org in ("acme", "Acme", "acme-"):
        lake.load(org)
    assert len(lake.databases()) == 3
    before = lake.tables()
    lake.url += "-copy"
    lake.deploy({})
    assert "TICKLAKE_DEPLOYMENT" in lake.load(other=[1])
    assert lake.tables() == before


def test_nothing_is_registered_unless_asked_for(lake):
    lake.variables["TICKLAKE_GLUE_LAYERS"] = ""
    lake.load()
    assert lake.databases() == []
    lake.variables["TICKLAKE_GLUE_LAYERS"] = "platinum"
    assert "TICKLAKE_GLUE_LAYERS" in lake.load(code=2)


def test_the_export_is_replaced_on_s3_but_another_programs_file_is_not(lake):
    lake.variables = {"TICKLAKE_DUCKDB": str(tools.find("duckdb"))}
    lake.deploy({"pipeline.yml": "duckdb_export: true"})
    s3 = client(lake.emulator, "s3")
    where = {"Bucket": BUCKET, "Key": f"{lake.name}/acme/default/bronze.duckdb.zip"}
    lake.load()
    first = s3.get_object(**where)["Body"].read()
    lake.load()
    assert s3.get_object(**where)["Body"].read() != first
    s3.put_object(**where, Body=b"theirs")
    assert "never overwritten" in lake.load(code=1)
    assert s3.get_object(**where)["Body"].read() == b"theirs"


def test_maintain_mends_the_catalogue_and_offboarding_drops_the_database(lake):
    lake.load()
    (database,) = lake.databases()
    lake.glue.delete_table(DatabaseName=database, Name="gold_report")
    lake.cli("maintain", "--org", "acme")
    assert list(lake.tables()) == ["gold_report"]
    lake.cli("erase", "--org", "acme", "--yes")
    assert lake.databases() == []
