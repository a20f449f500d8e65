"""Personal data stays out of the lake, or leaves it without changing the books."""

import json

import pyarrow as pa
import pytest

from local_lake import Lake, contract, parquet
from test_operating import NAME, traces

CARD = "4111 1111 1111 1111"
ID = {"name": "id", "type": "long"}
PERSONAL = {"name": "name", "type": "string", "personal": True, "nullable": False}
GUEST_7 = ("erase", "--table", "guests", "--key", "id=7")


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def cards(*more, **card):
    schema = [ID, {"name": "card", **card}, {"name": "at", "type": "timestamp"}, *more]
    return contract("t", schema=schema, silver={"history": True})


def test_a_dropped_column_is_in_no_tick_that_is_done_or_rejected(lake):
    rule = {"quality": [{"name": "small", "check": "id < 100", "on_fail": "reject"}]}
    files = cards(protect="drop", previous_names=["cc"])
    files["contracts/t.yml"] |= rule
    lake.deploy(files)
    at = pa.array([0, 1], pa.timestamp("ms", "Asia/Tokyo"))
    good = lake.pack({"t.parquet": {"id": [1, 2], "CARD": [[CARD], []], "at": at}})
    bad = lake.pack({"t.parquet": {"cc": [CARD], "id": [100]}})
    assert [status for status, _ in lake.outcomes([good, bad])] == ["done", "rejected"]
    assert json.loads(lake.cli("run", good, "--json").stdout)[0]["replay"]
    assert traces(lake, CARD) == []
    assert "card" not in map(str.lower, lake.read("bronze/t").column_names)
    assert lake.read("silver/t")["at"].cast(at.type).to_pylist() == at.to_pylist()


def test_the_other_columns_of_a_csv_file_keep_their_notations(lake):
    lake.deploy(cards({"name": "price", "type": "double"}, protect="drop"))
    (lake.scratch / "t.csv").write_text(f"card;id;price\n{CARD};1;1.250,5\n")
    lake.cli("pack", lake.scratch / "t.csv", "-o", tick := lake.next_path())
    lake.cli("run", tick)
    assert (lake.query("select price from silver.t"), traces(lake, CARD)) == (
        [{"price": 1250.5}],
        [],
    )


def test_dropping_a_column_later_purges_it_once_that_is_confirmed(lake):
    lake.deploy(
        cards(type="long") | {"gold/g.yml": {"table_name": "g", "sql": "select id from silver.t"}}
    )
    lake.load({"t.parquet": {"id": [1, 2, 3], "card": [CARD, "5", "6"]}})
    lake.cli("pin", "march")
    folder = lake.define(cards(protect="drop"))
    assert "t.card would be removed" in lake.cli("deploy", folder, code=1).stdout
    assert traces(lake, CARD) != []
    lake.cli("deploy", folder, "--yes")
    assert traces(lake, CARD) == []
    purged = lake.read("bronze/t").drop_columns("_metadata_bronze_loaded_at")
    assert lake.query("select count(*) as n from gold.g") == [{"n": 3}]
    lake.cli("rebuild", "--from", "zips")
    assert (
        lake.read("bronze/t").drop_columns("_metadata_bronze_loaded_at").to_pylist()
        == purged.to_pylist()
    )


@pytest.mark.parametrize(
    ("column", "said"),
    [
        ({"name": "id", "protect": "drop"}, "cannot be dropped"),
        ({"name": "id", "protect": "hide"}, "drop"),
        ({"name": "id", "protect": "hash", "type": "double"}, "text or a whole number"),
        ({"name": "id", "references": "guests"}, "table.column"),
        ({"name": "id", "references": "guest.id"}, "has no contract"),
        ({"name": "id", "references": "t.key"}, "is not declared"),
    ],
)
def test_a_mistake_in_a_contract_is_named(lake, column, said):
    assert said in lake.cli("check", lake.define(contract("t", schema=[column])), code=1).stderr


@pytest.fixture
def hotel(lake):
    """Guest 8 was referred by guest 7, and each has a stay with a payment."""
    guests = [ID, PERSONAL, {"name": "by", "type": "long", "references": "guests.id"}]
    stays = [ID, PERSONAL, {"name": "guest", "type": "integer", "references": "guests.id"}]
    payments = [ID, PERSONAL, {"name": "stay", "references": "stays.id"}, {"name": "total"}]
    sql = """select sum(total) as n, max(g.shout) as loudest from silver.payments p
        join silver.stays s on s.id = stay join silver.guests g on g.id = guest"""
    lake.deploy(
        contract(
            "guests", schema=guests, silver={"history": True, "columns": {"shout": "name || '!'"}}
        )
        | contract("stays", schema=stays)
        | contract("payments", schema=payments)
        | {"gold/g.yml": {"table_name": "g", "sql": sql}}
    )
    required = pa.schema(
        [("id", pa.int64()), pa.field("name", pa.string(), False), ("by", pa.int64())]
    )
    names = [NAME, "Bob"]
    lake.load(
        {
            "guests.parquet": parquet(pa.table([[7, 8], names, [None, 7]], schema=required)),
            "stays.parquet": {"id": [1, 2], "name": names, "guest": [7, 8]},
            "payments.parquet": {"id": [5, 6], "name": names, "stay": [1, 2], "total": [10, 5]},
        }
    )
    return lake


def test_anonymising_follows_references_and_keeps_every_total(hotel):
    hotel.cli("pin", "march")
    shown = hotel.cli(*GUEST_7, "--anonymise", code=1).stdout
    assert "1 row from bronze.stays, by its guest" in shown
    assert "1 row from bronze.payments, by its stay" in shown
    hotel.cli(*GUEST_7, "--anonymise", "--yes")
    assert traces(hotel) == []
    for moment in ((), ("--at", "march")):
        found = json.loads(hotel.cli("query", "select * from gold.g", "--json", *moment).stdout)
        assert found == [{"n": 15, "loudest": "Bob!"}]
    hashes = hotel.read("bronze/guests")["_metadata_row_hash"]
    hotel.cli("rebuild", "--from", "zips")
    assert hotel.read("bronze/guests")["_metadata_row_hash"].to_pylist() == hashes.to_pylist()

    hotel.load({"stays.parquet": {"id": [3], "name": [NAME], "guest": [7]}})
    assert hotel.read("silver/stays")["name"].to_pylist() == [None, "Bob", None]
    assert traces(hotel) == []


def test_anonymising_empties_a_required_column_that_bronze_copied_as_it_came(lake):
    lake.deploy(contract("guests", schema=[ID, PERSONAL]))
    required = pa.schema([("id", pa.int64()), pa.field("name", pa.string(), False)])
    names = [NAME if guest == 7 else "Bob" for guest in range(40_000)]
    lake.load({"guests.parquet": parquet(pa.table([range(40_000), names], schema=required))})
    lake.cli(*GUEST_7, "--anonymise", "--yes")
    assert lake.query("select id from silver.guests where name is null") == [{"id": 7}]
    assert traces(lake) == []


def test_erasing_follows_references_is_counted_and_can_be_lifted(hotel):
    hotel.cli(*GUEST_7, "--yes")
    assert traces(hotel) == []
    assert hotel.query("select n from gold.g") == [{"n": 5}]
    assert hotel.query("select id from silver.guests") == [{"id": 8}]
    stay = {"stays.parquet": {"id": [3], "name": ["Again"], "guest": [7]}}
    assert "an erasure took 1 row from stays" in hotel.cli("run", hotel.pack(stay)).stderr
    ticks = json.loads(hotel.cli("status", "--json").stdout)
    assert [tick["tables"]["stays"]["erased"] for tick in ticks] == [1, 1]

    hotel.cli(*GUEST_7, "--lift", code=1)
    hotel.cli(*GUEST_7, "--lift", "--yes")
    hotel.load(stay)
    assert hotel.read("silver/stays")["id"].to_pylist() == [2, 3]
    assert all(row["lifted"] for row in json.loads(hotel.cli("erase", "--list", "--json").stdout))
    assert "no erasure" in hotel.cli(*GUEST_7, "--lift", "--yes", code=1).stderr


def test_an_erasure_that_matches_nothing_keeps_old_versions(hotel):
    hotel.load({"payments.parquet": {"id": [7], "stay": [2], "total": [1]}})
    said = hotel.cli("erase", "--table", "guests", "--key", "id=999", "--yes").stdout
    assert "no row has this key" in said
    table = hotel.delta("gold/g")
    table.load_as_version(table.version() - 1)
    assert table.to_pyarrow_table()["n"].to_pylist() == [15]


def test_an_erasure_that_matches_nothing_removes_what_a_killed_worker_half_wrote(hotel):
    [folder] = hotel.folder.glob("*/*/incoming")
    (folder / "half.zip#0").write_text("Zacarias")
    hotel.cli("erase", "--table", "guests", "--key", "id=404", "--yes")
    assert list(folder.glob("half*")) == []


def test_rows_that_were_hashed_again_without_a_column_hide_no_update_of_it(lake):
    schema = [ID, {"name": "name", "personal": True}, {"name": "a"}, {"name": "c"}]
    lake.deploy(contract("t", schema=schema))
    lake.load({"t.parquet": {"id": [1], "name": ["Ana"], "a": ["old"], "c": ["old"]}})
    lake.cli("deploy", lake.define(contract("t", schema=schema[:-1])), "--yes")
    lake.cli("erase", "--table", "t", "--key", "id=1", "--anonymise", "--yes")
    lake.deploy(contract("t", schema=schema))
    lake.load({"t.parquet": {"id": [1], "name": ["Ana"], "a": ["new"], "c": [None]}})
    assert lake.query("select a, c from silver.t") == [{"a": "new", "c": None}]


def test_anonymising_is_refused_where_it_would_do_nothing_or_quarantine_the_row(lake):
    lake.deploy(contract("guests", schema=[ID, {"name": "name"}]))
    lake.load({"guests.parquet": {"id": [7], "name": [NAME]}})
    assert "no column to empty" in lake.cli(*GUEST_7, "--anonymise", "--yes", code=1).stderr
    rule = {"name": "named", "check": "name is not null"}
    lake.deploy(contract("guests", schema=[ID, PERSONAL], quality=[rule]))
    assert "the rule named" in lake.cli(*GUEST_7, "--anonymise", "--yes", code=1).stderr


def test_lineage_lists_what_personal_columns_feed(hotel):
    fed = json.loads(hotel.cli("lineage", "--personal", "--json").stdout)
    assert fed == [{"node": "gold.g.loudest", "personal": ["guests.name"]}]


def test_a_draft_drops_secrets_and_marks_what_is_personal(lake):
    names = "id,name,email,email_type,password_hash,token_type,cardNumber"
    (lake.scratch / "t.csv").write_text(f"{names}\n1,a,b,c,d,e,f\n2,a,b,c,d,e,f\n")
    said = lake.cli("init", lake.scratch / "drafted", lake.scratch / "t.csv").stdout
    assert "left out by `protect: drop`: password_hash, cardNumber" in said
    lines = (lake.scratch / "drafted/contracts/t.yml").read_text().splitlines()
    personal = [line.split("name: ")[1].split(",")[0] for line in lines if "personal: true" in line]
    assert personal == ["name", "email"]


@pytest.mark.parametrize(
    ("guest", "silver", "sent"),
    [
        ({"type": "decimal(10,2)"}, {}, [7, 8]),
        ({"type": "string"}, {"columns": {"guest": "substr(guest, 2)"}}, ["#7", "#8"]),
    ],
)
def test_a_reference_of_another_type_or_a_computed_one_is_followed(lake, guest, silver, sent):
    stays = [ID, PERSONAL, {"name": "guest", "references": "guests.id", **guest}]
    lake.deploy(contract("guests", schema=[ID]) | contract("stays", schema=stays, silver=silver))
    stay = {"id": [1, 2], "name": [NAME, "Bob"], "guest": sent}
    lake.load({"guests.parquet": {"id": [7, 8]}, "stays.parquet": stay})
    lake.cli(*GUEST_7, "--yes")
    assert (lake.query("select id from silver.stays"), traces(lake)) == ([{"id": 2}], [])
    lake.cli("erase", "--table", "stays", "--key", "guest=7", "--lift", "--yes", code=1)


def test_a_purge_reaches_a_name_that_the_contract_no_longer_lists(lake):
    lake.load({"old.parquet": {"id": [1], "card": [CARD]}})
    lake.deploy(contract("t", previous_names=["old"]))
    lake.deploy(contract("t"))
    lake.cli("deploy", lake.define(cards(protect="drop")), "--yes")
    assert traces(lake, CARD) == []


def test_a_rollback_that_would_purge_waits_too(lake):
    lake.deploy(cards(protect="drop"))
    lake.deploy(cards())
    lake.load({"t.parquet": {"id": [1], "card": [CARD]}})
    assert "t.card would be removed" in lake.cli("deploy", "--rollback", code=1).stdout
    assert lake.query("select card from silver.t") == [{"card": CARD}]


MAIL = "ana@example.org"


def hashed(**column):
    """Guests are known by a hashed column, and their stays reference it."""
    key = {"name": "who", "protect": "hash", **column}
    stays = [ID, key | {"references": "guests.who"}, {"name": "total", "type": "long"}]
    sql = (
        "select g.n, sum(total) as total from silver.guests g "
        "join silver.stays using (who) group by 1"
    )
    return (
        contract("guests", schema=[key, {"name": "n"}], primary_key="who", silver={"history": True})
        | contract("stays", schema=stays)
        | {"gold/g.yml": {"table_name": "g", "sql": sql}}
    )


def unprotected(files):
    return json.loads(json.dumps(files).replace('"protect": "hash", ', ""))


def totals(lake, *more):
    said = lake.cli("query", "select n, total from gold.g order by n", "--json", *more).stdout
    return [tuple(row.values()) for row in json.loads(said)]


def load_guests(lake, first, second):
    lake.load(
        {
            "guests.parquet": {"who": [first, second], "n": [1, 2]},
            "stays.parquet": {"id": [1, 2, 3], "who": [first, second, None], "total": [10, 5, 1]},
        }
    )


@pytest.mark.parametrize(
    ("kind", "first", "second", "again"),
    [("string", MAIL, "bob", MAIL), ("long", 90817263544, 8, "090817263544")],
)
def test_a_hashed_key_joins_is_updated_survives_a_rebuild_and_is_erased_by_its_value(
    lake, kind, first, second, again
):
    lake.deploy(hashed(type=kind))
    load_guests(lake, first, second)
    lake.load({"guests.parquet": {"who": [again], "n": [3]}})
    assert (totals(lake), traces(lake, str(first))) == ([(2, 5), (3, 10)], [])
    keys = "select who from silver.guests order by n"
    before = lake.query(keys)
    lake.cli("rebuild", "--from", "zips")
    assert lake.query(keys) == before

    erase = ("erase", "--table", "guests", "--key", f"who={first}")
    assert "1 row from bronze.stays" in lake.cli(*erase, code=1).stdout
    lake.cli(*erase, "--yes")
    load_guests(lake, first, second)
    assert totals(lake) == [(2, 5)]
    lake.cli(*erase, "--lift", "--yes")
    load_guests(lake, first, second)
    assert totals(lake) == [(1, 10), (2, 5)]


@pytest.mark.parametrize(("kind", "first", "second"), [("string", MAIL, "b"), ("long", 9081726, 8)])
def test_hashing_later_purges_every_layer_and_pin_and_keeps_the_joins(lake, kind, first, second):
    lake.deploy(unprotected(hashed(type=kind)))
    load_guests(lake, first, second)
    lake.cli("pin", "march")
    lake.cli("erase", "--table", "guests", "--key", f"who={second}", "--yes")
    folder = lake.define(hashed(type=kind))
    assert "guests.who, stays.who would be removed" in lake.cli("deploy", folder, code=1).stdout
    lake.cli("deploy", folder, "--yes")
    assert traces(lake, str(first)) == []
    assert totals(lake) == totals(lake, "--at", "march") == [(1, 10)]
    load_guests(lake, first, second)
    assert totals(lake) == [(1, 10)]
    assert len(lake.query("select distinct _metadata_row_hash from bronze.guests")) == 1
    lake.cli("erase", "--table", "guests", "--key", f"who={second}", "--lift", "--yes")


def test_a_rescued_value_is_hashed_too(lake):
    lake.deploy(cards(type="long"))
    lake.load({"t.parquet": {"id": [1, 2], "card": [CARD, "5"]}})
    lake.cli("deploy", lake.define(cards(protect="hash")), "--yes")
    lake.load({"t.parquet": {"id": [3], "card": [CARD]}})
    counts = lake.query("select count(card) as n, count(distinct card) as kinds from silver.t")
    assert (counts, traces(lake, CARD)) == ([{"n": 3, "kinds": 2}], [])


@pytest.mark.parametrize("kind", ["string", "long"])
@pytest.mark.parametrize("stored", [pa.binary(), pa.large_binary(), pa.binary(2)], ids=str)
def test_text_that_is_stored_as_bytes_has_the_hash_of_that_text(lake, kind, stored):
    lake.deploy(cards(type=kind, protect="hash"))
    lake.load({"t.parquet": {"id": [1], "card": pa.array([b"42"], stored)}})
    lake.load({"t.parquet": {"id": [2], "card": ["42"]}})
    counts = lake.query("select count(card) as n, count(distinct card) as kinds from silver.t")
    assert counts == [{"n": 2, "kinds": 1}]


def test_ending_a_hash_waits_and_an_erasure_then_finds_both_spellings(lake):
    lake.deploy(hashed(type="string"))
    load_guests(lake, MAIL, "bob")
    folder = lake.define(unprotected(hashed(type="string")))
    assert "would get plain values" in lake.cli("deploy", folder, code=1).stdout
    lake.cli("deploy", folder, "--yes")
    load_guests(lake, MAIL, "bob")
    lake.cli("erase", "--table", "guests", "--key", f"who={MAIL}", "--yes")
    assert lake.query("select n from bronze.guests") == [{"n": 2}, {"n": 2}]


def test_a_dictionary_of_a_hashed_column_without_values_goes(lake):
    lake.deploy(cards(protect="hash"))
    unused = pa.DictionaryArray.from_arrays(pa.array([None], pa.int8()), [CARD])
    lake.load({"t.parquet": {"id": [1], "card": unused}})
    assert traces(lake, CARD) == []


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_lake_that_has_lost_its_secret_stops_and_makes_no_other(lake, fate):
    lake.deploy(hashed(type="string"))
    load_guests(lake, MAIL, "bob")
    secret = lake.folder / "_secrets/lake.key"
    assert secret.stat().st_mode & 0o777 == 0o600
    own = secret.read_text()
    secret.unlink() if fate == "deleted" else secret.write_text("another")
    tick = lake.pack({"guests.parquet": {"who": [MAIL], "n": [3]}})
    assert "lake.key from a backup" in lake.cli("run", tick, code=1).stderr
    assert "from a backup" in lake.cli("run", tick, "--org", "new", code=1).stderr
    assert secret.exists() == (fate == "replaced")
    secret.write_text(own)
    lake.cli("run")
    assert totals(lake) == [(2, 5), (3, 10)]


@pytest.mark.parametrize("lost", ["_secrets/lake.key", "*/*/control/erasures/secret.json"])
def test_the_erasure_secret_is_of_no_use_alone_and_is_never_made_again(hotel, lost):
    hotel.cli(*GUEST_7, "--yes")
    [path] = hotel.folder.glob(lost)
    path.unlink()
    for command in (("run", hotel.pack({"guests.parquet": {"id": [7]}})), (*GUEST_7, "--yes")):
        assert "from a backup" in hotel.cli(*command, code=1).stderr
    assert not path.exists()
