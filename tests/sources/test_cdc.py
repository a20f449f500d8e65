"""With `method: cdc`, a slot tells which rows changed, and the database comes to no harm."""

import pyarrow.parquet as pq
import pytest

from desk import CDC, contract, nth, sent

TABLE = """
    create table t (id int primary key, v int, long text,
        twice int generated always as (v * 2) stored);
    alter table t alter long set storage external;
    insert into t select n, 0, case when n = 1 then repeat('x', 9000) end
    from generate_series(1, 5000) n;
    analyze t
"""
SLOTS = "select * from pg_replication_slots where database = current_database()"


@pytest.fixture
def db(db):
    db.reader_url, db.url = db.url, db.owner_url
    return db


@pytest.fixture
def captured(desk, db):
    db.run(TABLE)
    desk.deploy(contract("t", incremental=CDC, limits={"max_shrink": "100%"}))
    assert sent(desk.extract(db)) == ("whole", 5000, 0)


def scans(db):
    """Once the extract's sessions have ended, and so have reported theirs."""
    others = "datname = current_database() and pid <> pg_backend_pid()"
    while db.rows(f"select 1 from pg_stat_activity where {others}"):
        pass
    db.run("select pg_stat_force_next_flush()")
    return db.rows("select seq_scan from pg_stat_user_tables where relname = 't'")[0]["seq_scan"]


def test_changed_rows_are_read_by_their_keys_and_without_a_scan(desk, db, captured):
    db.run("""
        set synchronous_commit = off;
        update t set v = 1 where id = 1; update t set v = 2 where id = 1;
        update t set id = -2 where id = 2; delete from t where id = 3;
        insert into t values (0, 0); delete from t where id = 0; update t set v = v where id = 4
    """)
    before = scans(db)
    report = desk.extract(db)
    assert (sent(report), scans(db)) == (("cdc", 2, 2), before)
    assert report["slot"]["name"] == db.rows(SLOTS)[0]["slot_name"]
    assert report["slot"]["wal_bytes"] >= 0
    desk.assert_mirrors(db, "t")
    assert sent(desk.extract(db)) == ("cdc", 0, 0)


@pytest.mark.parametrize(
    "change",
    [
        "truncate t; insert into t values (1, 5)",
        "alter table t add w int default 3",
        "alter table t alter long type text using 'short'",
        "update t set v = 1; select pg_drop_replication_slot(slot_name) from pg_replication_slots",
        "do $$ begin execute 'drop publication ' || (select pubname from pg_publication); end $$;"
        " delete from t where id = 1",
    ],
    ids=["truncate", "default", "rewrite", "lost slot", "lost publication"],
)
def test_what_the_slot_cannot_tell_is_found_by_one_check(desk, db, captured, change):
    db.run(change)
    assert sent(desk.extract(db))[0] == "check"
    desk.assert_mirrors(db, "t")
    db.run("update t set v = 9 where id = (select min(id) from t)")
    assert sent(desk.extract(db)) == ("cdc", 1, 0)


def test_a_transaction_that_is_open_during_an_extract_comes_with_the_next(desk, db, captured):
    with db.transaction() as late:
        late.execute("delete from t where id = 1")
        db.run("update t set v = 1 where id = 2")
        assert sent(desk.extract(db)) == ("cdc", 1, 0)
    assert sent(desk.extract(db)) == ("cdc", 0, 1)


def test_a_commit_that_is_in_the_wal_and_not_yet_visible_is_not_passed(desk, db, captured):
    """It waits for a synchronous standby that does not exist."""
    db.run("set synchronous_commit = local")
    with db.transaction() as waiting:
        waiting.execute("delete from t where id = 1")
        db.run("alter system set synchronous_standby_names = 'nobody'")
        try:
            db.run("select pg_reload_conf(), pg_sleep(0.5)")
            waiting.pgconn.send_query(b"commit")
            while not db.rows("select 1 from pg_stat_activity where wait_event = 'SyncRep'"):
                pass
            assert sent(desk.extract(db)) == ("cdc", 0, 0)
        finally:
            db.run("alter system reset synchronous_standby_names")
            db.run("select pg_reload_conf()")
            while waiting.pgconn.get_result():
                pass
    assert sent(desk.extract(db)) == ("cdc", 0, 1)


def test_a_write_from_before_its_table_was_published_is_not_missed(desk, db, captured):
    db.run("create table u (id int primary key, v int); insert into u values (1, 0)")
    desk.deploy(contract("u", incremental=CDC))
    with db.transaction() as early:
        early.execute("update u set v = 1")
        desk.extract(db)
        assert sent(desk.extract(db), "u")[0] == "check"
    desk.extract(db)
    desk.assert_mirrors(db, "u")
    assert sent(desk.extract(db), "u")[0] == "cdc"


def test_an_extract_of_some_tables_leaves_the_others_changes_in_the_slot(desk, db):
    db.run("""
        create table t (shop text, id int, at date, primary key (shop, id))
        partition by list (shop);
        create table north partition of t for values in ('it''s');
        create table rest partition of t default;
        create table u (id int primary key);
        insert into t values ('it''s', 1, '2024-01-01'), ('b', 2, '2024-01-01')
    """)
    desk.deploy(
        contract("t", "at", key=["shop", "id"], incremental=CDC), contract("u", incremental=CDC)
    )
    desk.extract(db)
    db.run("update t set shop = 'c' where id = 1; update t set at = '2020-01-01' where id = 2")
    desk.extract(db, "--tables", "u")
    assert sent(desk.extract(db)) == ("cdc", 2, 1)
    desk.assert_mirrors(db, "t")


@pytest.mark.parametrize("part", ["/digests/", "/sources/extract/", "/incoming/", "/_pending/"])
def test_a_killed_extract_delivers_each_change_once(s3_desk, db, part):
    db.run(TABLE)
    s3_desk.deploy(contract("t", incremental=CDC))
    s3_desk.extract(db)
    db.run("update t set v = 1 where id = 1; delete from t where id = 2")
    s3_desk.kill_at_put(nth(1, part), "extract", "--source", db.url)
    s3_desk.extract(db)
    s3_desk.assert_mirrors(db, "t")
    assert len(s3_desk.table("bronze/t")) == 5002


def test_no_table_without_a_key_stays_published(desk, db, captured):
    db.run("""
        create table plain as select 1 id, 0 v;
        create table deferred (id int primary key deferrable, v int);
        alter table t drop constraint t_pkey
    """)
    desk.deploy(contract("plain", incremental=CDC), contract("deferred", incremental=CDC))
    desk.extract(db)
    assert "plain: not published" in desk.said
    assert db.rows("select * from pg_publication_tables") == []
    db.run("update plain set v = 1; update deferred set v = 1; update t set v = 1 where id = 1")
    desk.extract(db)
    for table in ("t", "plain"):
        desk.assert_mirrors(db, table)


def test_the_slot_goes_on_request_or_with_the_last_contract_that_reads_it(desk, db, captured):
    assert desk.extract(db, "--drop-slot")["dropped"]["name"].startswith("ticklake_local_default_")
    assert db.rows(SLOTS) == db.rows("select * from pg_publication") == []
    assert desk.extract(db, "--drop-slot") == {"dropped": None}
    desk.extract(db)
    assert len(db.rows(SLOTS)) == 1
    desk.deploy(contract("t"))
    desk.extract(db)
    assert db.rows(SLOTS) == []


def test_a_role_that_may_not_publish_is_told_what_to_have_run(desk, db):
    db.run(TABLE)
    desk.deploy(contract("t", incremental=CDC))
    desk.run("extract", "--source", db.reader_url, code=1)
    assert "create publication" in desk.said
    assert db.rows(SLOTS) == []


def test_keys_of_several_columns_are_told_apart(desk, db):
    db.run("""create table t (a int, b int, v int, primary key (a, b));
        insert into t select a, b, 0 from generate_series(1, 40) a, generate_series(1, 10) b""")
    desk.deploy(contract("t", key=("a", "b"), incremental=CDC))
    desk.extract(db)
    db.run("update t set v = 1 where a = 1; delete from t where (a, b) = (2, 3)")
    assert sent(desk.extract(db)) == ("cdc", 10, 1)
    desk.assert_mirrors(db, "t")


@pytest.mark.parametrize("kind", ["char(5)", "numeric(5,2)", "timestamptz", "positive"])
def test_a_deleted_key_is_found_whatever_its_type(desk, db, kind):
    keys = ("'2024-01-01Z'", "'2024-01-02Z'") if kind == "timestamptz" else ("'1'", "'200'")
    db.run(f"""create domain positive as int; create table t (id {kind} primary key);
        insert into t values ({keys[0]}), ({keys[1]})""")
    desk.deploy(contract("t", incremental=CDC))
    desk.extract(db)
    db.run(f"delete from t where id = {keys[0]}; alter domain positive add check (value > 100)")
    db.run("""do $$ begin
        execute format('alter database %I set timezone = ''Asia/Tokyo''', current_database());
        end $$""")
    assert sent(desk.extract(db)) == ("cdc", 0, 1)
    assert sent(desk.extract(db)) == ("cdc", 0, 0)
    assert len(desk.query("select id from silver.t")) == 1


def test_a_table_that_has_left_the_publication_does_not_hold_the_slot(desk, db):
    db.run("create table t (id int primary key); create table o (id int primary key)")
    desk.deploy(contract("t", incremental=CDC), contract("o", incremental=CDC))
    desk.extract(db)
    before = db.rows(SLOTS)[0]["confirmed_flush_lsn"]
    db.run("alter table o rename to gone; insert into t values (1)")
    desk.extract(db, "--tables", "t")
    assert db.rows(SLOTS)[0]["confirmed_flush_lsn"] != before


def test_a_composite_types_new_field_is_seen_and_another_tables_enum_is_not(desk, db, captured):
    db.run("create type mood as enum ('glad')")
    assert sent(desk.extract(db)) == ("cdc", 0, 0)
    db.run("create type pair as (a int); alter table t add p pair")
    db.run("update t set p = row(1) where id = 1")
    desk.extract(db)
    db.run("alter type pair add attribute b int")
    assert sent(desk.extract(db)) == ("check", 1, 0)


def published(db):
    return db.rows("select attnames::text[] as names from pg_publication_tables")[0]["names"]


def test_a_table_with_a_protected_column_is_published_by_its_key_alone(desk, db, captured):
    schema = {"schema": [{"name": "id"}, {"name": "v"}, {"name": "long", "protect": "drop"}]}
    desk.deploy(contract("t", incremental=CDC, **schema))
    desk.extract(db)
    assert published(db) == ["id"]
    db.run("alter table t drop twice, alter long type varchar")
    desk.extract(db)
    db.run("update t set v = 1 where id = 1; delete from t where id = 2")
    assert sent(desk.extract(db)) == ("cdc", 1, 1)
    desk.assert_mirrors(db, "t", "select id, v from t")


@pytest.mark.parametrize("incremental", [CDC, {}], ids=["cdc", "check"])
@pytest.mark.parametrize(("kind", "key"), [("text", "'planted' || n"), ("bigint", "918273000 + n")])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_hashed_key_is_in_no_digest_and_its_deletions_arrive(
    desk, db, incremental, kind, key, is_late
):
    db.run(f"""create table t (id {kind} primary key, v int);
        insert into t select {key}, n from generate_series(1, 9) n""")
    if is_late:
        desk.deploy(contract("t", incremental=incremental))
        desk.extract(db)
    schema = [{"name": "id", "protect": "hash"}, {"name": "v"}]
    desk.deploy(contract("t", incremental=incremental, schema=schema))
    digests = desk.folder / "lake/local/default/control/digests"

    def stored_keys():
        files = digests.rglob("*.parquet")
        return {key[:4] for file in files for key in pq.read_table(file)["id"].to_pylist()}

    assert stored_keys() == ({"tlh_"} if is_late else set())
    desk.extract(db)
    db.run("delete from t where v = 1; update t set v = 0 where v = 2")
    assert sent(desk.extract(db))[1:] == (1, 1)
    assert desk.query("select count(*), sum(v) from silver.t") == [(8, 42)]
    assert stored_keys() == {"tlh_"}
