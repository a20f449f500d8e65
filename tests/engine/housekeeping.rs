//! `maintain`.

use std::sync::Arc;

use chrono::TimeDelta;
use object_store::ObjectStoreExt;
use ticklake_core::Stage;
use ticklake_core::model::layout;
use ticklake_engine::{MaintainOptions, Maintained};
use ticklake_inspect::why::Question;
use ticklake_tables::Table;

use crate::support::faults::{Fault, Process, SkippingClock};
use crate::support::{Tick, World, id, longs, rows, texts};

const KEYED: (&str, &str) =
    ("contracts/t.yml", "table_name: t\nprimary_key: [id]\nsilver: {deleted_when: \"v = 'gone'\"}");
const GOLD: (&str, &str) = (
    "gold/g.yml",
    "table_name: g\nsources: [{origem: a, sql: \"select id, cast(v as int) as v from silver.t\"}]",
);

async fn with_clock(files: &[(&str, &str)]) -> (World, Arc<SkippingClock>) {
    let mut world = World::defined(files).await;
    let clock = Arc::new(SkippingClock::default());
    world.services.clock = clock.clone();
    (world, clock)
}

fn tick(number: usize, key: i64, value: &str) -> Tick {
    Tick::delta(number).with("t", [("id", longs([key])), ("v", texts([value]))])
}

async fn maintain(world: &World, days: i64, delete: bool) -> Maintained {
    let upkeep = MaintainOptions { keep: TimeDelta::days(days), delete };
    world.engine().maintain(&world.scope, upkeep).await.unwrap()
}

/// The data files in a table's folder, of any version or of none.
async fn stored(world: &World, table: &str) -> Vec<String> {
    let objects = world.lake().store().list_with_delimiter(Some(&world.folder(table))).await;
    rows(objects.unwrap().objects.iter().filter_map(|object| object.location.filename()))
}

#[tokio::test(flavor = "multi_thread")]
async fn old_versions_go_once_they_are_older_than_is_kept_and_the_tables_work_on() {
    let (world, clock) = with_clock(&[KEYED, GOLD]).await;
    world.load(tick(1, 9, "gone")).await;
    for number in 2..6 {
        world.load(tick(number, 1, &number.to_string())).await;
    }
    let foreign = world.folder("silver.t").join("notes.parquet");
    world.lake().store().put(&foreign, "not ours".into()).await.unwrap();
    let first = maintain(&world, 7, true).await;
    assert!(first.merged_files >= 5 && first.checkpoints > 0, "{first:?}");
    assert_eq!((first.data_files.files, first.log_files.files), (0, 0));
    assert_eq!(world.files("bronze.t").await.len(), 1);
    Table::new(world.lake().store(), world.folder("silver.t")).snapshot(1).await.unwrap();

    clock.skip(TimeDelta::days(8));
    let before = stored(&world, "silver.t").await;
    let shown = maintain(&world, 7, false).await;
    assert_eq!(stored(&world, "silver.t").await, before);
    let done = maintain(&world, 7, true).await;
    assert!(done.log_files.files > 0 && done.data_files == shown.data_files, "{done:?}");
    assert!(world.lake().head(&foreign).await.unwrap().is_some());
    world.lake().delete(&foreign).await.unwrap();
    for table in ["bronze.t", "silver.t", "gold.g", "control.processed_files"] {
        assert_eq!(stored(&world, table).await, world.files(table).await, "{table}");
        assert_eq!(world.commits(table).await.len(), 1, "{table}");
    }
    assert_eq!(maintain(&world, 30, true).await, Maintained::default());

    // The tombstone of key 9 is still there to hold off an older row.
    world.load(tick(0, 9, "0")).await;
    world.load(tick(6, 2, "6")).await;
    assert_eq!(world.rows("gold.g", "id v").await, ["1|5", "2|6"]);
    assert_eq!(
        ticklake_inspect::coverage(&world.engine().context(&world.scope))
            .await
            .unwrap()
            .foreign_commits,
        []
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_silver_version_that_a_failing_gold_table_read_stays() {
    let (world, _) = with_clock(&[KEYED, GOLD]).await;
    world.load(tick(1, 1, "1")).await;
    let read = world.snapshot("silver.t").await.unwrap();
    world.load(tick(2, 1, "not a number")).await;
    world.load(tick(3, 1, "nor this")).await;
    maintain(&world, 0, true).await;
    let mut needed = world.files("silver.t").await;
    needed.extend(read.files.into_iter().map(|file| file.path));
    assert_eq!(stored(&world, "silver.t").await, rows(needed));
    Table::new(world.lake().store(), world.folder("silver.t"))
        .snapshot(read.version)
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_workers_files_go_and_its_tick_is_still_loaded() {
    let (world, _) = with_clock(&[KEYED]).await;
    world.load(tick(1, 1, "1")).await;
    world.admit(&tick(2, 2, "2")).await.unwrap();
    world.admit(&tick(3, 3, "3")).await.unwrap();
    for at in 10.. {
        let dying = Process::new(Some((at, Fault::Die)), None).view(&world);
        dying.engine().run(&world.scope, Stage::Bronze).await.unwrap_err();
        if stored(&world, "bronze.t").await.len() > 1 {
            break;
        }
    }
    assert_eq!(maintain(&world, 7, true).await.data_files.files, 0);
    assert!(maintain(&world, 0, true).await.data_files.files > 0);
    assert_eq!(stored(&world, "bronze.t").await, world.files("bronze.t").await);
    world.run(&Stage::ALL).await;
    assert_eq!(world.rows("silver.t", "id").await, rows([1, 2, 3]));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_done_zips_expire_after_the_longest_retention_of_their_tables() {
    let kept = |table, days| {
        format!("table_name: {table}\nprimary_key: [id]\nlanding: {{retention_days: {days}}}")
    };
    let a = kept("a", 2);
    let b = kept("b", 5);
    let (world, clock) = with_clock(&[("contracts/a.yml", &a), ("contracts/b.yml", &b)]).await;
    let of = |number, tables: &[&str]| {
        tables
            .iter()
            .fold(Tick::delta(number), |tick, table| tick.with(table, [("id", longs([1]))]))
    };
    world.load(of(1, &["a"])).await;
    world.load(of(2, &["a", "b"])).await;
    world.load(of(3, &["a", "unset"])).await;
    world.load(Tick::delta(4).with("a", [("no_key", longs([1]))])).await;
    world.admit(&of(5, &["a"])).await.unwrap();
    for (days, left) in [(1, vec![1, 2, 3, 4, 5]), (2, vec![2, 3, 4, 5]), (400, vec![3, 4, 5])] {
        clock.skip(TimeDelta::days(days));
        maintain(&world, 7, true).await;
        let zips = world.lake().list(&layout::incoming_zips(&world.scope)).await.unwrap();
        let ticks = zips.iter().filter_map(|zip| layout::parse_zip(&zip.location));
        assert_eq!(ticks.collect::<Vec<_>>(), Vec::from_iter(left.into_iter().map(id)));
    }
    assert!(world.admit(&of(1, &["a"])).await.unwrap().replay);
}

#[tokio::test(flavor = "multi_thread")]
async fn why_still_answers_for_tables_that_have_been_failing() {
    let gold =
        |name, sql| format!("table_name: {name}\nsources: [{{origem: {name}, sql: \"{sql}\"}}]");
    let first = gold("first", "select id, v from silver.t");
    let second = gold("second", "select id, cast(v as int) as v from gold.first");
    let kept = ("contracts/h.yml", "table_name: h\nprimary_key: [id]\nsilver: {history: true}");
    let files = [KEYED, kept, ("gold/first.yml", &first), ("gold/second.yml", &second)];
    let (world, _) = with_clock(&files).await;
    world.load(tick(1, 1, "1").with("h", [("id", longs([1]))])).await;
    for number in 2..4 {
        let clashing = [("id", longs([2])), ("valid_to", longs([1]))];
        world.load(tick(number, 1, &format!("not {number}")).with("h", clashing)).await;
    }
    assert_eq!(
        ticklake_inspect::overview(&world.engine().context(&world.scope))
            .await
            .unwrap()
            .failures
            .len(),
        2
    );
    maintain(&world, 0, true).await;
    for table in ["gold.second", "silver.h"] {
        let question = Question { table: table.into(), condition: "id = 1".into(), column: None };
        let why = ticklake_inspect::why::why(&world.engine().context(&world.scope), &question)
            .await
            .unwrap();
        assert_eq!(why.sources.len(), 1, "{table}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_that_a_tick_has_overtaken_keeps_its_files() {
    let (world, _) = with_clock(&[KEYED]).await;
    world.load(tick(1, 1, "1")).await;
    for at in 10.. {
        let process = Process::new(Some((at, Fault::Stall)), None);
        let view = process.view(&world);
        let mut stalls = process.stalled.subscribe();
        let before = stored(&world, "bronze.t").await;
        let reload = tokio::spawn(async move { view.engine().reload(&view.scope).await });
        stalls.wait_for(|stalled| *stalled).await.unwrap();
        if stored(&world, "bronze.t").await == before {
            reload.abort();
            continue;
        }
        world.load(tick(2, 2, "2")).await;
        maintain(&world, 7, true).await;
        process.stalled.send_replace(false);
        return assert_eq!(reload.await.unwrap().unwrap().ticks, 2);
    }
}

/// A stalled worker can set a hint back, and the next one then finishes the newest entry again.
#[tokio::test(flavor = "multi_thread")]
async fn an_entry_that_changed_a_schema_can_be_finished_again_after_a_cleanup() {
    let world = World::defined(&[KEYED, GOLD]).await;
    world.load(tick(1, 1, "1")).await;
    let wider = GOLD.1.replace("select id,", "select id, 1 as one,");
    world.deploy(&[KEYED, (GOLD.0, &wider)]).await.unwrap();
    world.run(&Stage::ALL).await;
    maintain(&world, 0, true).await;
    assert_eq!(world.commits("gold.g").await.len(), 1);

    world.lake().delete(&layout::journal_hint(&world.scope, Stage::Gold)).await.unwrap();
    world.load(tick(2, 2, "2")).await;
    assert_eq!(world.rows("gold.g", "id one").await, ["1|1", "2|1"]);
}
