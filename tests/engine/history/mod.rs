//! History tables: their rows in any order of arrival, their cost, and their place in the lake.

mod model;

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, TimestampSecondArray};
use chrono::DateTime;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use ticklake_context::FileSizes;
use ticklake_core::Mode::{self, Delta, Full};
use ticklake_core::control::status::Status;
use ticklake_core::{Stage, TickId};
use ticklake_definition::Bundle;
use ticklake_inspect::why::Question;

use crate::support::{self, Tick, World, for_each_seed, longs, rows, texts};

/// Times are given in seconds from here, which is a midnight.
const START: i64 = 20_000 * 86_400;

fn at(mode: Mode, second: i64, number: usize) -> Tick {
    let time = DateTime::from_timestamp(START + second, 0).unwrap();
    Tick { id: TickId::at(time, &format!("t{number:03}")).unwrap(), mode, ..Tick::delta(0) }
}

/// Rows of `t`: id, watermark and value.
fn tick(mode: Mode, second: i64, rows: &[(i64, i64, &'static str)]) -> Tick {
    let times = TimestampSecondArray::from_iter_values(rows.iter().map(|row| START + row.1));
    let ids = longs(rows.iter().map(|row| row.0));
    let values = texts(rows.iter().map(|row| row.2));
    at(mode, second, 0).with("t", [("id", ids), ("w", Arc::new(times) as ArrayRef), ("v", values)])
}

const CONTRACT: &str = "table_name: t
primary_key: [id]
incremental: {watermark_column: w}
schema: [{name: id, type: long}, {name: w, type: timestamp}, {name: v, type: string}]
quality: [{name: fine, check: v <> 'bad'}]
silver: {history: true, deleted_when: v = 'gone'}";

async fn with_history() -> World {
    World::defined(&[("contracts/t.yml", CONTRACT)]).await
}

/// `columns`, with the two times in seconds from the start.
async fn dated(world: &World, table: &str, columns: &str) -> Vec<String> {
    let seconds = |text: &str| match DateTime::parse_from_rfc3339(text) {
        Ok(time) => (time.timestamp() - START).to_string(),
        Err(_) => text.to_owned(),
    };
    let found = world.rows(&format!("silver.{table}_history"), columns).await;
    rows(found.iter().map(|row| row.split('|').map(seconds).collect::<Vec<_>>().join("|")))
}

async fn versions(world: &World) -> Vec<String> {
    dated(world, "t", "id v valid_from valid_to is_current").await
}

async fn deploy_model(world: &World, history: bool) {
    let files = model::TABLES.map(|t| (format!("contracts/{t}.yml"), model::contract(t, history)));
    world
        .deploy(&files.each_ref().map(|(path, text)| (path.as_str(), text.as_str())))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn history_and_stale_keys_equal_a_recomputation_in_any_order_and_batching() {
    for_each_seed(6, |seed| async move {
        let mut rng = StdRng::seed_from_u64(seed);
        let world = World::over(Arc::new(InMemory::new()), support::model::sizes(&mut rng));
        let mut samples = model::samples(&mut rng, 12);
let turned_on = [0, 0, 0, 7][seed as usize % 4];
        samples.chunks_mut([1, 3, 12][seed as usize % 3]).for_each(|few| few.shuffle(&mut rng));
        for (at, sample) in samples.iter().enumerate() {
            deploy_model(&world, at >= turned_on).await;
            world.admit(&sample.tick).await.unwrap();
            let is_last = at + 1 == samples.len();
            let stages = if is_last { 2 } else { [0, 1, 2, 2, 2][rng.random_range(0..5)] };
            world.run(&Stage::ALL[..stages]).await;
            if at == 8 {
                // The ticks that follow need the indexes, tombstones and stale keys that it leaves.
                world.engine().maintain(&world.scope, support::operator::CLEAN_UP).await.unwrap();
            }
            if stages < 2 {
                continue;
            }
            let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
            assert_eq!(overview.failures, [""; 0]);
            for table in model::TABLES {
                let (history, stale) = model::expected(&samples[..=at], table);
                let counted = overview.tables[&table.parse().unwrap()].stale_keys;
                assert_eq!(counted, stale.len() as u64, "stale keys of {table} after {at}");
                if at >= turned_on {
                    let columns = "id w v valid_from valid_to is_current _metadata_tick_id _metadata_source_row";
                    assert_eq!(dated(&world, table, columns).await, rows(history), "{table} after {at}");
                }
                if is_last {
                    let listed = format!("select id, _metadata_tick_id, _metadata_source_row from stale.{table}");
                    assert_eq!(world.query(&listed).await.unwrap(), rows(stale), "{table}");
                    let current = format!("select id, w, v, _metadata_row_hash from silver.{table}_history where is_current");
                    let silver = world.rows(&format!("silver.{table}"), "id w v _metadata_row_hash").await;
                    assert_eq!(world.query(&current).await.unwrap(), silver, "{table}");
                }
            }
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_are_closed_by_changes_deletes_and_snapshots_and_late_ones_find_their_place() {
    let world = with_history().await;
    world.load(tick(Full, 10, &[(1, 1, "a"), (2, 2, "a"), (3, 3, "a")])).await;
    world.load(tick(Delta, 30, &[(1, 25, "a"), (2, 26, "gone"), (3, 27, "bad")])).await;
    world.load(tick(Full, 40, &[(1, 25, "a")])).await;
    world.load(tick(Delta, 50, &[(3, 3, "a"), (1, 1, "a")])).await;
    world.load(tick(Delta, 20, &[(1, 15, "b")])).await;
    let expected = [
        "1|a|1|15|false",
        "1|b|15|25|false",
        "1|a|25|-|true",
        "2|a|2|26|false",
        "3|a|3|40|false",
        "3|a|50|-|true",
    ];
    assert_eq!(versions(&world).await, rows(expected));
    world.load(tick(Full, 60, &[])).await;
    let open = world.query("select count(*) from silver.t_history where valid_to is null").await;
    assert_eq!(open.unwrap(), ["0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resend_commits_nothing_and_a_change_rewrites_one_file() {
    let sizes = FileSizes { file_rows: 16, ..FileSizes::default() };
    let world = World::over(Arc::new(InMemory::new()), sizes);
    world.deploy(&[("contracts/t.yml", CONTRACT)]).await.unwrap();
    let all: Vec<_> = (0..100).map(|id| (id, 1, if id == 7 { "gone" } else { "a" })).collect();
    world.load(tick(Full, 10, &all)).await;
    let files = world.files("silver.t_history").await;
    world.load(tick(Delta, 20, &[&all[..50], &all[..50]].concat())).await;
    world.load(tick(Full, 30, &all)).await;
    world.load(tick(Delta, 15, &all[30..60])).await;
    assert_eq!(world.commits("silver.t_history").await.len(), 1);
    world.load(tick(Delta, 40, &[(50, 35, "b")])).await;
    let now = world.files("silver.t_history").await;
    assert!(files.len() > 5);
    assert_eq!(files.iter().filter(|file| !now.contains(file)).count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_in_a_later_part_of_a_split_snapshot_was_never_missing() {
    let world = with_history().await;
    world.load(tick(Full, 10, &[(1, 1, "a"), (2, 1, "a"), (3, 1, "a")])).await;
    let total_rows = serde_json::json!({"T": 2});
    world.load(Tick { total_rows, ..tick(Full, 20, &[(1, 1, "a")]) }).await;
    world.load(Tick { id: at(Delta, 20, 1).id, ..tick(Delta, 20, &[(2, 1, "a")]) }).await;
    assert_eq!(versions(&world).await, ["1|a|1|-|true", "2|a|1|-|true", "3|a|1|20|false"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_date_watermark_is_midnight_and_a_new_column_makes_no_version_by_itself() {
    let contract = "table_name: t\nprimary_key: [id, day]\nincremental: {watermark_column: day}\nsilver: {history: true}";
    let world = World::defined(&[("contracts/t.yml", contract)]).await;
    let keys = || {
        [("id", longs([1, 2])), ("day", Arc::new(Date32Array::from(vec![20_000; 2])) as ArrayRef)]
    };
    world.load(at(Delta, 10, 0).with("t", keys())).await;
    let wider = keys().into_iter().chain([("v", texts([None, Some("new")]))]);
    world.load(at(Delta, 20, 0).with("t", wider)).await;
    assert_eq!(versions(&world).await, ["1|-|0|-|true", "2|-|0|20|false", "2|new|20|-|true"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn history_is_retired_when_turned_off_and_filled_again_under_a_new_name() {
    let world = with_history().await;
    world.load(tick(Delta, 10, &[(1, 1, "a")])).await;
    world.load(tick(Full, 20, &[])).await;
    world.load(tick(Delta, 30, &[(2, 25, "b")])).await;
    let before = versions(&world).await;
    assert_eq!(before, ["1|a|1|20|false", "2|b|25|-|true"]);
    let redeploy = async |contract: String| {
        world.deploy(&[("contracts/t.yml", &contract)]).await.unwrap();
        world.run(&Stage::ALL).await;
    };
    redeploy(CONTRACT.replace("history: true", "history: false")).await;
    assert!(world.snapshot("silver.t_history").await.is_none());
    redeploy(CONTRACT.into()).await;
    assert_eq!(versions(&world).await, before);
    redeploy(CONTRACT.replace("table_name: t", "table_name: u\nprevious_names: [t]")).await;
    assert_eq!(dated(&world, "u", "id v valid_from valid_to is_current").await, before);
    world.load(tick(Delta, 40, &[(2, 35, "c")])).await;
    assert_eq!(world.query("select v from silver.t_history").await.unwrap(), ["a", "b", "c"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn gold_reads_history_which_has_lineage_and_a_count() {
    let gold = |column: &str| {
        format!(
            "table_name: g\nsources: [{{origem: o, sql: 'select id, {column} from silver.t_history where not is_current'}}]"
        )
    };
    let problems = async |gold: &str| {
        let bundle = Bundle::from_files([("contracts/t.yml", CONTRACT), ("gold/g.yml", gold)]);
        let checked = ticklake_inspect::check(&bundle.definition(None).unwrap()).await.unwrap();
        [checked.problems, checked.notes].concat()
    };
    assert_eq!(problems(&gold("v, valid_to")).await, [""; 0]);
    assert!(problems(&gold("valid_until")).await[0].contains("valid_until"));
    let world =
        World::defined(&[("contracts/t.yml", CONTRACT), ("gold/g.yml", &gold("v, valid_to"))])
            .await;
    assert_eq!(world.query("select valid_from from silver.t_history").await.unwrap(), [""; 0]);
    world.load(tick(Delta, 10, &[(1, 1, "a")])).await;
    world.load(tick(Delta, 20, &[(1, 2, "b")])).await;
    assert_eq!(world.rows("gold.g", "id v").await, ["1|a"]);
    let why = async |table: &str| {
        let question = Question { table: table.into(), condition: "id = 1".into(), column: None };
        ticklake_inspect::why::why(&world.engine().context(&world.scope), &question).await
    };
    let cited = why("gold.g").await.unwrap().sources.remove(0);
    assert_eq!((cited.tick_id, &cited.key["id"]), (at(Delta, 10, 0).id.to_string(), &1.into()));
    assert!(why("silver.t_history").await.unwrap_err().to_string().contains("ask about silver.t,"));
    let edges = "select from_node, to_node from lineage.column_lineage where is_current and kind = 'direct' and to_column = 'valid_to'";
    let expected = [
        "bronze.t._metadata_tick_id|silver.t_history.valid_to",
        "bronze.t.w|silver.t_history.valid_to",
        "silver.t_history.valid_to|gold.g.valid_to",
    ];
    assert_eq!(world.query(edges).await.unwrap(), expected);
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
    let history = &overview.tables[&"t_history".parse().unwrap()];
    assert_eq!((history.silver, history.quarantine), (Some(2), None));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_undeclared_column_that_clashes_fails_the_table_until_it_is_renamed() {
    let contract = "table_name: t\nprimary_key: [id]\nsilver: {history: true}";
    let world = World::defined(&[("contracts/t.yml", contract)]).await;
    let tick = at(Delta, 10, 0).with("t", [("id", longs([1])), ("Valid_To", texts(["x"]))]);
    let status = world.load(tick.clone()).await;
    assert_eq!(status.status, Status::Failed);
    assert!(status.reason.unwrap().contains("adds a column \"Valid_To\""));
    let renamed =
        format!("{contract}\nschema: [{{name: id}}, {{name: v, previous_names: [valid_to]}}]");
    world.deploy(&[("contracts/t.yml", &renamed)]).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(versions(&world).await, ["1|x|10|-|true"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erased_key_leaves_history_whether_it_is_kept_turned_off_or_without_a_contract() {
    let off = CONTRACT.replace("history: true", "history: false");
    for (contract, left) in [(CONTRACT, Some(1)), (&off, None), ("table_name: other", None)] {
        let world = with_history().await;
        world.load(tick(Delta, 10, &[(1, 1, "Zebedee"), (2, 1, "a")])).await;
        world.load(tick(Delta, 20, &[(1, 2, "b")])).await;
        world.deploy(&[("contracts/t.yml", contract)]).await.unwrap();
        world.run(&Stage::ALL).await;
        let traces = async || support::traces(world.lake(), "Zebedee").await;
        assert!(traces().await.iter().any(|key| key.contains("t_history")));
        let request = crate::erasure::request("t", &[("id", "1")]);
        world.engine().erase(&world.scope, &request).await.unwrap();
        assert_eq!(traces().await, [""; 0], "{contract}");
        let versions = world.rows_if_exists("silver.t_history", "id").await;
        assert_eq!(versions.map(|rows| rows.len()), left, "{contract}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rename_that_is_undone_forgets_no_snapshot() {
    let world = with_history().await;
    world.load(tick(Full, 10, &[(1, 1, "a"), (2, 1, "a")])).await;
    world.load(tick(Full, 20, &[(1, 1, "a")])).await;
    let before = versions(&world).await;
    let renamed = CONTRACT.replace("table_name: t", "table_name: u\nprevious_names: [t]");
    for contract in [&renamed, CONTRACT] {
        world.deploy(&[("contracts/t.yml", contract)]).await.unwrap();
        world.run(&Stage::ALL).await;
    }
    assert_eq!(versions(&world).await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_superseded_snapshot_is_still_held_to_the_limit_on_shrinking() {
    let contract = format!("{CONTRACT}\nlimits: {{max_shrink: 0.5}}");
    let world = World::defined(&[("contracts/t.yml", &contract)]).await;
    let all = [(1, 1, "a"), (2, 1, "a"), (3, 1, "a")];
    world.load(tick(Full, 10, &all)).await;
    world.load(tick(Full, 30, &all)).await;
    assert_eq!(world.load(tick(Full, 20, &all[..1])).await.status, Status::Rejected);
    assert_eq!(world.load(tick(Full, 21, &all[..2])).await.status, Status::Done);
}
