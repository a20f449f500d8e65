//! Silver's shortcuts: files that it takes from bronze as they are, and files that it only patches.

use std::collections::BTreeSet;
use std::sync::Arc;

use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use ticklake_context::FileSizes;
use ticklake_tables::StoredFile;

use crate::keys::{changed, silver_head};
use crate::support::{Tick, World, batch, for_each_seed, longs, parquet, rows, texts};

const SIZES: FileSizes =
    FileSizes { file_rows: 9000, copy_rows: 100, merge_files: 16, incremental_bytes: 0 };
const ALL: &str = "{name: id, type: long}, {name: n, type: long}, {name: state, type: string},
  {name: note, type: string}";
const COLUMNS: &str = "id n state note";

#[derive(Clone)]
struct Row {
    id: i64,
    n: Option<i64>,
    state: String,
    note: Option<String>,
}

async fn deploy(world: &World, columns: &str, more: &str) {
    let contract = format!("table_name: t\nprimary_key: [id]\nschema: [{columns}]\n{more}");
    world.deploy(&[("contracts/t.yml", &contract)]).await.unwrap();
}

async fn loaded(columns: &str, more: &str, table: &[Row]) -> World {
    let world = World::over(Arc::new(InMemory::new()), SIZES);
    deploy(&world, columns, more).await;
    world.load(tick(0, table)).await;
    world
}

/// Its states come in runs and by turns, which Parquet encodes in two ways.
fn table(count: i64, states: i64) -> Vec<Row> {
    let row = |id| Row {
        id,
        n: Some(id),
        state: format!("s{}", if id % 1000 < 700 { id % states } else { 0 }),
        note: Some(format!("note {id}")),
    };
    (0..count).map(row).collect()
}

fn tick(number: usize, sent: &[Row]) -> Tick {
    let columns = batch([
        ("id", longs(sent.iter().map(|row| row.id))),
        ("n", longs(sent.iter().map(|row| row.n))),
        ("state", texts(sent.iter().map(|row| row.state.as_str()))),
        ("note", texts(sent.iter().map(|row| row.note.as_deref()))),
    ]);
    Tick::delta(number).with_file("t.parquet", parquet(&columns, SIZES.file_rows))
}

fn shown(row: &Row) -> String {
    let n = row.n.map_or("-".into(), |n| n.to_string());
    format!("{}|{n}|{}|{}", row.id, row.state, row.note.as_deref().unwrap_or("-"))
}

async fn contents(world: &World, table: &str) -> BTreeSet<bytes::Bytes> {
    let mut contents = BTreeSet::new();
    for name in world.files(table).await {
        let key = world.folder(table).join(name);
        contents.insert(world.lake().get_bytes(&key).await.unwrap().unwrap());
    }
    contents
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_bronze_file_that_needs_no_change_is_silvers_too() {
    let world = loaded(ALL, "", &table(2000, 3)).await;
    assert_eq!(contents(&world, "silver.t").await, contents(&world, "bronze.t").await);
    let snapshot = world.snapshot("silver.t").await.unwrap();
    assert_eq!(snapshot.files[0].statistic("maxValues", "n"), Some(1999.into()));
    assert_eq!(snapshot.files[0].statistic("nullCount", "_metadata_rescued"), None);
    assert_eq!(
        world.query("select * from silver.t where id = 4").await.unwrap(),
        ["4|4|s1|note 4"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn no_silver_file_has_a_column_or_a_value_that_its_table_lacks() {
    let without_note = ALL.replace("{name: note, type: string}", "");
    let cases =
        [(without_note.as_str(), "", None), (ALL, "silver: {columns: {note: \"'x'\"}}", Some("x"))];
    for (columns, more, note) in cases {
        let world = loaded(columns, more, &table(2000, 3)).await;
        let files = world.snapshot("silver.t").await.unwrap().files;
        let notes = world.rows_in(&world.folder("silver.t"), &files, "note").await;
        assert_eq!(notes, vec![note.unwrap_or("-"); 2000]);
    }
}

/// Later files compare first what changed in earlier ones, so ticks change different columns in each.
#[tokio::test(flavor = "multi_thread")]
async fn updates_of_any_columns_reach_the_table_and_its_change_set() {
    for_each_seed(4, |seed| async move {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut table = table(20_000, [1, 2, 7, 300][seed as usize % 4]);
        let world = loaded(ALL, "silver: {columns: {twice: n * 2}}", &table).await;
        for number in 1..4 {
            let before = rows(table.iter().map(shown));
            let share = *[0.001, 0.01, 0.2].choose(&mut rng).unwrap();
            let mut sent = Vec::new();
            for part in table.chunks_mut(SIZES.file_rows) {
                let changing = rng.random_range(1..8);
                for row in part {
                    if !rng.random_bool(share) {
                        continue;
                    }
                    let value = rng.random_range(0..20);
                    if changing & 1 != 0 {
                        row.n = (value > 0).then_some(-value);
                    }
                    if changing & 2 != 0 {
                        row.state = format!("new {value}");
                    }
                    if changing & 4 != 0 {
                        row.note = (value > 0).then(|| "x".repeat(value as usize));
                    }
                    sent.push(row.clone());
                }
            }
            world.load(tick(number, &sent)).await;

            let after = rows(table.iter().map(shown));
            assert!(world.rows("silver.t", COLUMNS).await == after, "tick {number}");
            let set = silver_head(&world).await.state().changes[&"t".parse().unwrap()].clone();
            assert!(changed(&world, "t", COLUMNS, &before, &set).await == after, "tick {number}");
        }
        let sound = "select count(*) from silver.t s join bronze.t b
            using (id, _metadata_row_hash, _metadata_tick_id, _metadata_source_row)
            where (twice is not distinct from b.n * 2) and s.state = b.state";
        assert_eq!(world.query(sound).await.unwrap(), ["20000"]);
    })
    .await;
}

/// The old row's hash lacks the note, so `n` alone would seem to account for the new one's.
#[tokio::test(flavor = "multi_thread")]
async fn a_hash_from_before_a_column_was_declared_hides_no_update() {
    let mut table = table(2000, 3);
    let world = loaded(&ALL.replace("{name: note, type: string}", ""), "", &table).await;
    deploy(&world, ALL, "").await;
    world.run(&ticklake_core::Stage::ALL).await;
    (table[5].n, table[5].note) = (Some(-1), None);
    world.load(tick(1, &table[5..6])).await;
    assert_eq!(world.query("select n, note from silver.t where id = 5").await.unwrap(), ["-1|-"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_text_leaves_the_dictionary_and_the_statistics() {
    let mut table = table(2000, 3);
    table[5].state = "zebra".into();
    let world = loaded(ALL, "", &table).await;
    table[5].state = "ant".into();
    world.load(tick(1, &table[5..6])).await;
    let [file] = &world.snapshot("silver.t").await.unwrap().files[..] else { panic!("one file") };
    let bounds = ["minValues", "maxValues"].map(|kind| file.statistic(kind, "state").unwrap());
    assert_eq!(bounds, ["ant", "s2"]);
    let stored = StoredFile::fetch(world.lake().store(), &world.folder("silver.t"), file).await;
    assert!(!stored.unwrap().has_unused_entries().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_is_declared_later_has_its_newest_values_without_another_tick() {
    let mut table = table(2000, 3);
    let world = loaded(&ALL.replace("{name: note, type: string}", ""), "", &table).await;
    (table[5].n, table[5].note) = (Some(-1), Some("with n".into()));
    table[6].note = Some("alone".into());
    world.load(tick(1, &table[5..7])).await;
    deploy(&world, ALL, "").await;
    world.run(&ticklake_core::Stage::ALL).await;
    let notes = world.query("select note from silver.t where id in (5, 6)").await.unwrap();
    assert_eq!(notes, ["alone", "with n"]);
}
