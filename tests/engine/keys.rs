//! Silver with keys in any order: its rows, its change sets, and what a tick reads and rewrites.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use ticklake_context::FileSizes;
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_journal::JournalHead;
use ticklake_state::{ChangeSet, SilverState};

use crate::support::faults::Process;
use crate::support::operator::CLEAN_UP;
use crate::support::{Tick, World, batch, for_each_seed, longs, parquet, rows, texts, traces};

const CONTRACT: &str = "table_name: t
primary_key: [id]
schema: [{name: id, type: string}, {name: v, type: long}]
limits: {max_shrink: 100%}
silver: {history: true, deleted_when: v < 0}";
const GOLD: &str = "table_name: g\nsources: [{origem: t, sql: select count(*) as n from silver.t}]";
const TABLES: [(&str, &str); 2] =
    [("t", "id v"), ("t_history", "id v valid_from valid_to is_current")];
/// Files of 2,000 rows, so that a table of ten has few enough rows for a quick test.
const SIZES: FileSizes =
    FileSizes { file_rows: 2000, copy_rows: 100, merge_files: 16, incremental_bytes: 0 };

/// The key of the row that was made as this number.
type Key = fn(i64) -> String;

fn ascending(number: i64) -> String {
    format!("{number:08}")
}

fn uuid(number: i64) -> String {
    uuid::Uuid::from_u128(StdRng::seed_from_u64(number as u64).random()).to_string()
}

/// As a composite key of a shop and a running number compares.
fn by_shop(number: i64) -> String {
    format!("{}/{number:08}", number % 5)
}

async fn world(sizes: FileSizes) -> World {
    let world = World::over(Arc::new(InMemory::new()), sizes);
    world.deploy(&[("contracts/t.yml", CONTRACT), ("gold/g.yml", GOLD)]).await.unwrap();
    world
}

fn with_rows(mut tick: Tick, number: usize, rows: &[(String, i64)], group_rows: usize) -> Tick {
    tick.id = format!("20260508T{:02}{:02}00__t", number / 60, number % 60).parse().unwrap();
    let ids = texts(rows.iter().map(|(id, _)| id.as_str()));
    let rows = batch([("id", ids), ("v", longs(rows.iter().map(|(_, value)| *value)))]);
    tick.with_file("t.parquet", parquet(&rows, group_rows))
}

fn delta(number: usize, rows: &[(String, i64)]) -> Tick {
    with_rows(Tick::delta(number), number, rows, SIZES.file_rows)
}

fn made(key: Key, numbers: Range<i64>, value: i64) -> Vec<(String, i64)> {
    numbers.map(|number| (key(number), value)).collect()
}

pub async fn silver_head(world: &World) -> JournalHead<SilverState> {
    JournalHead::newest(&world.engine().context(&world.scope)).await.unwrap()
}

/// `before`, with what the change set adds and without what it removes.
pub async fn changed(
    world: &World,
    table: &str,
    columns: &str,
    before: &[String],
    set: &ChangeSet,
) -> Vec<String> {
    let id = TableId::parse(&format!("silver.{table}")).unwrap();
    let folder = layout::table(&world.scope, &id);
    let state_folder = layout::table_state(&world.scope, &id);
    let signed_columns = format!("{columns} {}", ChangeSet::SIGN);
    let signed = world.rows_in(&state_folder, &set.signed_rows, &signed_columns).await;
    let with_sign =
        |sign| signed.iter().filter_map(move |row| row.strip_suffix(sign)).map(str::to_owned);

    let mut after = [before, &world.rows_in(&folder, &set.added_files, columns).await].concat();
    after.extend(with_sign("|1"));
    for removed in world
        .rows_in(&folder, &set.removed_files, columns)
        .await
        .into_iter()
        .chain(with_sign("|-1"))
    {
        let at = after.iter().position(|row| *row == removed);
        after.swap_remove(at.unwrap_or_else(|| panic!("{table} never had {removed}")));
    }
    rows(after)
}

/// New rows, updates, unchanged re-sends and deletes, of which a tick may have only some kinds.
fn random_rows(
    rng: &mut StdRng,
    key: Key,
    next: &mut i64,
    table: &BTreeMap<String, i64>,
) -> Vec<(String, i64)> {
    let count = *[0, 1, 3, 20, 90].choose(rng).unwrap();
    let mut rows = made(key, *next..*next + count, 0);
    *next += count;
    let known = Vec::from_iter(table.iter());
    let kinds: [fn(i64) -> i64; 3] = [|value| value + 1, |value| value, |_| -1];
    for kind in kinds {
        let count = *[0, 0, 1, 5, 40].choose(rng).unwrap();
        rows.extend(
            known.choose_multiple(rng, count).map(|(id, value)| ((*id).clone(), kind(**value))),
        );
    }
    rows
}

#[tokio::test(flavor = "multi_thread")]
async fn any_order_of_keys_gives_the_same_rows_and_exact_change_sets() {
    for_each_seed(9, |seed| async move {
        let mut rng = StdRng::seed_from_u64(seed);
        let key = [ascending, uuid, by_shop][seed as usize % 3];
        let sizes = FileSizes {
            file_rows: *[16, 64].choose(&mut rng).unwrap(),
            copy_rows: 4,
            merge_files: 3,
            ..SIZES
        };
        let world = world(sizes).await;
        let mut expected = BTreeMap::new();
        let mut before = [Vec::new(), Vec::new()];
        let mut next = 0;
        for number in 0..14 {
            let mut sent = random_rows(&mut rng, key, &mut next, &expected);
            let mut tick = Tick::delta(number);
            if rng.random_bool(0.15) {
                let kept =
                    std::mem::take(&mut expected).into_iter().filter(|_| rng.random_bool(0.9));
                sent = kept.chain(sent).collect();
                tick = Tick::full(number);
            }
            match rng.random_range(0..4) {
                0 => sent.sort_by(|a, b| a.0.cmp(&b.0)),
                1 => sent.shuffle(&mut rng),
                _ => {}
            }
            expected.extend(sent.iter().cloned());
            expected.retain(|_, value| *value >= 0);
            world.admit(&with_rows(tick, number, &sent, sizes.file_rows)).await.unwrap();
            world.run(&[Stage::Bronze, Stage::Silver]).await;

            let head = silver_head(&world).await;
            for ((table, columns), before) in TABLES.into_iter().zip(&mut before) {
                let after = world.rows(&format!("silver.{table}"), columns).await;
                let set = head.state().changes.get(&table.parse().unwrap()).cloned();
                if number > 0 {
                    let set = set.unwrap_or_default();
                    assert_eq!(
                        changed(&world, table, columns, before, &set).await,
                        after,
                        "{table} {number}"
                    );
                }
                *before = after;
            }
            assert_eq!(before[0], rows(expected.iter().map(|(id, value)| format!("{id}|{value}"))));
            let current = before[1].iter().filter_map(|row| row.strip_suffix("|-|true"));
            assert_eq!(rows(current.filter_map(|row| Some(row.rsplit_once('|')?.0))), before[0]);
            if rng.random_bool(0.15) {
                world.engine().maintain(&world.scope, CLEAN_UP).await.unwrap();
            }
        }
    })
    .await;
}

/// How many of each table's files of over 1,000 rows a tick reads, and how many it replaces.
async fn large_files_touched(world: &World, tick: Tick) -> [(usize, usize); 2] {
    let mut large = Vec::new();
    for (table, _) in TABLES {
        let files = world.snapshot(&format!("silver.{table}")).await.unwrap().files.into_iter();
        large
            .push(BTreeSet::from_iter(files.filter(|file| file.rows > 1000).map(|file| file.path)));
    }
    let process = Process::new(None, None);
    world.admit(&tick).await.unwrap();
    process.view(world).run(&[Stage::Bronze, Stage::Silver]).await;
    let fetched = process.fetched.take();
    let mut touched = [(0, 0); 2];
    for (((table, _), large), touched) in TABLES.into_iter().zip(large).zip(&mut touched) {
        let read = fetched.iter().filter(|key| large.contains(key.filename().unwrap())).count();
        let after = world.files(&format!("silver.{table}")).await;
        *touched = (read, large.iter().filter(|path| !after.contains(path)).count());
    }
    touched
}

#[tokio::test(flavor = "multi_thread")]
async fn new_keys_and_resends_touch_no_large_file_and_an_update_touches_one() {
    let world = world(SIZES).await;
    world.load(delta(0, &made(uuid, 0..20_000, 0))).await;
    let scattered = Vec::from_iter((0..100).map(|at| (uuid(at * 200), 0)));
    assert_eq!(
        large_files_touched(&world, delta(1, &made(uuid, 20_000..20_100, 0))).await,
        [(0, 0); 2]
    );
    assert_eq!(large_files_touched(&world, delta(2, &scattered)).await, [(0, 0); 2]);
    assert_eq!(
        large_files_touched(&world, delta(3, &made(uuid, 5000..5050, 1))).await,
        [(1, 1); 2]
    );
    assert_eq!(world.rows("silver.t", "id").await.len(), 20_100);
}

/// The first release laid every table out like this.
#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_sorted_by_key_is_read_once_more_and_not_rewritten() {
    let world = world(SIZES).await;
    let mut load = made(uuid, 0..20_000, 0);
    load.sort();
    world.load(delta(0, &load)).await;
    let first = large_files_touched(&world, delta(1, &made(uuid, 20_000..20_200, 0))).await;
    // Only the history's files can be of another size than the tick's row groups.
    assert_eq!((first[0], first[1].1), ((10, 0), 0));
    assert_eq!(
        large_files_touched(&world, delta(2, &made(uuid, 20_200..20_400, 0))).await,
        [(0, 0); 2]
    );
    world.load(delta(3, &made(uuid, 19_900..20_300, 1))).await;
    let counted = world.query("select count(*), sum(v) from silver.t").await.unwrap();
    assert_eq!(counted, ["20400|400"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_small_ticks_leave_few_files_and_maintain_leaves_fewer() {
    for key in [ascending, uuid] {
        let world = world(SIZES).await;
        for number in 0..30 {
            let first = number as i64 * 100;
            world.admit(&delta(number, &made(key, first..first + 100, 0))).await.unwrap();
            world.run(&[Stage::Bronze, Stage::Silver]).await;
        }
        assert!(world.files("silver.t").await.len() <= 8);
        world.engine().maintain(&world.scope, CLEAN_UP).await.unwrap();
        assert!(world.files("silver.t").await.len() <= 5);
        world.load(delta(30, &made(key, 0..3000, 1))).await;
        assert_eq!(
            world.query("select count(*), sum(v) from silver.t").await.unwrap(),
            ["3000|3000"]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_key_index_stops_its_table_until_a_rebuild() {
    let world = world(SIZES).await;
    world.load(delta(0, &made(uuid, 0..3000, 0))).await;
    for object in world.lake().list(&Default::default()).await.unwrap() {
        if object.location.extension() == Some("keys") {
            let zeros = vec![0; object.size as usize];
            world.lake().store().put(&object.location, zeros.into()).await.unwrap();
        }
    }
    let update = delta(1, &made(uuid, 0..10, 1));
    let status = world.load(update.clone()).await;
    assert_eq!(status.status, Status::Failed);
    assert!(status.reason.unwrap().contains(".keys is damaged"));
    assert_eq!(world.rows("silver.t", "id").await.len(), 3000);

    world.engine().request_rebuild(&world.scope).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(world.status(&update.id).await.status, Status::Done);
    assert_eq!(world.query("select count(*), sum(v) from silver.t").await.unwrap(), ["3000|10"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_set_stays_while_its_entry_does_and_an_erasure_reaches_it() {
    let world = world(SIZES).await;
    world.load(delta(0, &made(uuid, 0..3000, 0))).await;
    world.load(delta(1, &made(uuid, 7..8, 1))).await;
    let set = silver_head(&world).await.state().changes[&"t".parse().unwrap()].clone();
    let old = [format!("{}|0", uuid(7))];
    world.load(delta(2, &made(uuid, 8..9, 1))).await;
    let keep = ticklake_engine::MaintainOptions { keep: chrono::TimeDelta::days(1), delete: true };
    world.engine().maintain(&world.scope, keep).await.unwrap();
    assert_eq!(changed(&world, "t", "id v", &old, &set).await, [format!("{}|1", uuid(7))]);

    let request = crate::erasure::request("t", &[("id", &uuid(7))]);
    world.engine().erase(&world.scope, &request).await.unwrap();
    assert_eq!(traces(world.lake(), &uuid(7)).await, [""; 0]);
}
