//! Bronze: schema changes, counts, copying, compaction and damaged files.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::*;
use arrow::datatypes::DataType;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ticklake_context::FileSizes;
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::model::message::Message;
use ticklake_engine::Outcome;
use ticklake_tables::StoredFile;

use crate::support::faults::Process;
use crate::support::{Tick, World, batch, for_each_seed, id, longs, parquet, rows, texts};

fn ids(number: usize, ids: impl IntoIterator<Item = i64>) -> Tick {
    Tick::delta(number).with("t", [("id", longs(ids))])
}

/// A column of each flat type that can be copied, and of two that cannot.
fn random_columns(rng: &mut StdRng, count: usize) -> RecordBatch {
    let range = [3, 1000, 1 << 40][rng.random_range(0..3)];
    let mut numbers = || {
        longs(
            (0..count)
                .map(|_| rng.random_bool(0.9).then(|| rng.random_range(-range..range)))
                .collect::<Vec<_>>(),
        )
    };
    let mut column = |kind: DataType| arrow::compute::cast(&numbers(), &kind).unwrap();
    batch([
        ("long", column(DataType::Int64)),
        ("Short one", column(DataType::Int16)),
        ("double", column(DataType::Float64)),
        ("text", column(DataType::Utf8)),
        ("small", column(DataType::Decimal128(9, 2))),
        ("wide", column(DataType::Decimal128(30, 4))),
        ("time", column(ticklake_values::timestamp())),
        ("flag", column(DataType::Boolean)),
        ("unsigned", column(DataType::UInt16)),
    ])
}

#[tokio::test(flavor = "multi_thread")]
async fn copied_and_encoded_chunks_give_the_same_rows_hashes_and_statistics() {
    for_each_seed(12, |seed| async move {
        let mut rng = StdRng::seed_from_u64(seed);
        let count = rng.random_range(1..600);
        let tick = Tick::delta(1).with_file("t.parquet", parquet(&random_columns(&mut rng, count), 1000));
        let mut results = Vec::new();
        for copy_rows in [1, usize::MAX >> 1] {
            let world = World::over(Arc::new(InMemory::new()), FileSizes { copy_rows, ..FileSizes::default() });
            world.load(tick.clone()).await;
            let stats = world.snapshot("bronze.t").await.unwrap().files[0].stats.clone().unwrap();
            let mut stats: serde_json::Value = serde_json::from_str(&stats).unwrap();
            ["minValues", "maxValues"].into_iter().for_each(|side| drop(stats[side]["_metadata_bronze_loaded_at"].take()));
            let columns = "long Short_one double text small wide time flag unsigned _metadata_row_hash _metadata_source_row";
            results.push((world.rows("bronze.t", columns).await, stats));
        }
        assert_eq!(results[0], results[1]);
        assert_eq!(results[0].0.len(), count);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_row_group_is_copied_byte_for_byte_into_bronze_and_silver() {
    let world = World::defined(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await;
    let source = parquet(&batch([("id", longs(0..20_000))]), 20_000);
    world.load(Tick::full(1).with_file("t.parquet", source.clone())).await;
    for table in ["bronze.t", "silver.t"] {
        let file = world.snapshot(table).await.unwrap().files.remove(0);
        let stored =
            world.lake().get_bytes(&file.key(&world.folder(table))).await.unwrap().unwrap();
        assert_eq!(stored[..50_000], source[..50_000], "{table}");
        assert_eq!(StoredFile::new(stored).unwrap().rows(), 20_000);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_file_rejects_its_tick_and_never_the_worker() {
    for_each_seed(8, |seed| async move {
        let mut rng = StdRng::seed_from_u64(seed);
        let sound = parquet(&random_columns(&mut rng, 40), 25);
        let world = World::over(
            Arc::new(InMemory::new()),
            FileSizes { copy_rows: 1 + 30 * (seed as usize % 2), ..FileSizes::default() },
        );
        let mut loaded = 0;
        let mut rejected = 0;
        for number in 0..25 {
            let mut bytes = sound.clone();
            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(0..bytes.len());
                bytes[at] = [0, 0xff, 0x7f, rng.random()][rng.random_range(0..4)];
            }
            let status = world.load(Tick::delta(number).with_file("t.parquet", bytes)).await;
            match status.status {
                Status::Done => {
                    loaded +=
                        status.tables.values().map(|counts| counts.rows as usize).sum::<usize>()
                }
                Status::Rejected if status.reason.as_ref().unwrap().contains("t.parquet") => {
                    rejected += 1
                }
                _ => panic!("{status:?}"),
            }
        }
        assert!(rejected > 0);
        assert_eq!(
            world.query("select * from bronze.t").await.map_or(0, |rows| rows.len()),
            loaded
        );
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejected_tick_leaves_no_row_no_column_and_no_file() {
    let world = World::defined(&[(
        "contracts/u.yml",
        "table_name: u\nquality: [{name: small, check: id < 9, on_fail: reject}]",
    )])
    .await;
    world.load(ids(1, [1])).await;
    let objects = async || world.lake().list(&"01/p/bronze".into()).await.unwrap().len();
    let before = objects().await;
    let bad = Tick::delta(2)
        .with("t", [("id", longs([2])), ("extra", longs([2]))])
        .with("u", [("id", longs([1, 9]))]);
    let reason = world.load(bad).await.reason.unwrap();
    assert!(reason.contains("u.parquet: row 1") && reason.contains("small"), "{reason}");
    assert_eq!(objects().await, before);
    assert!(world.query("select extra from bronze.t").await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_zip_that_was_replaced_or_deleted_after_admission_is_rejected() {
    let world = World::new();
    for number in [1, 2] {
        world.admit(&ids(number, [1])).await.unwrap();
    }
    let key = async |number| world.status(&id(number)).await.zip_key.into();
    world.lake().store().put(&key(1).await, ids(1, [2]).zip().into()).await.unwrap();
    world.lake().delete(&key(2).await).await.unwrap();
    world.run(&Stage::ALL).await;
    assert!(world.status(&id(1)).await.reason.unwrap().contains("replaced"));
    assert!(world.status(&id(2)).await.reason.unwrap().contains("deleted"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_takes_its_type_from_its_first_value() {
    let world = World::defined(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await;
    let tick = |number, column: ArrayRef| {
        Tick::delta(number).with("t", [("id", longs([number as i64])), ("v", column)])
    };
    world.load(tick(1, Arc::new(NullArray::new(1)))).await;
    world.load(tick(2, Arc::new(Float64Array::from(vec![None])))).await;
    assert_eq!(world.rows("bronze.t", "id v").await, rows(["1|-", "2|-"]));
    world.load(tick(3, Arc::new(Date32Array::from(vec![1])))).await;
    for table in ["bronze.t", "silver.t"] {
        assert_eq!(
            world.query(&format!("select id, v + 1 from {table}")).await.unwrap(),
            rows(["1|-", "2|-", "3|1970-01-03"])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_struct_gains_fields() {
    let world = World::defined(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await;
    let members = [
        batch([("Cidade", texts(["Rio"]))]),
        batch([("uf", texts(["SP"])), ("cidade", texts(["Santos"]))]),
    ];
    for (number, members) in members.into_iter().enumerate() {
        let address = Arc::new(StructArray::from(members)) as ArrayRef;
        world
            .load(
                Tick::delta(number)
                    .with("t", [("id", longs([number as i64])), ("address", address)]),
            )
            .await;
    }
    for table in ["bronze.t", "silver.t"] {
        let found =
            world.query(&format!("select address.cidade, address.UF from {table}")).await.unwrap();
        assert_eq!(found, rows(["Rio|-", "Santos|SP"]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_tick_counts_the_rows_that_it_supersedes_even_when_late() {
    let world = World::new();
    let full = |number, count| Tick::full(number).with("t", [("id", longs(0..count))]);
    for tick in [ids(1, 0..3), ids(5, 0..7), full(3, 2), full(2, 50), full(6, 1)] {
        world.load(tick).await;
    }
    let counts = world.queue.take().into_iter().filter_map(|message| match message {
        Message::BronzeCompleted(message) => Some((message.rows_inserted, message.rows_replaced)),
        _ => None,
    });
    assert_eq!(counts.collect::<Vec<_>>(), [(3, 0), (7, 0), (2, 3), (50, 0), (1, 9)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_takes_one_commit_a_table_and_one_to_merge_its_files() {
    let world = World::defined(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await;
    for number in 0..200 {
        world.admit(&ids(number, [number as i64])).await.unwrap();
    }
    world.run(&Stage::ALL).await;
    assert_eq!(
        (world.commits("bronze.t").await.len(), world.commits("silver.t").await.len()),
        (2, 1)
    );
    assert_eq!(world.files("bronze.t").await.len(), 1);
    assert!(!world.commits("bronze.t").await[1].contains(r#""dataChange":true"#));
    for table in ["bronze.t", "silver.t"] {
        assert_eq!(world.rows(table, "id").await, rows(0..200));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_requests_of_a_tick_and_the_number_of_files_do_not_grow_with_history() {
    let world = World::over(
        Arc::new(InMemory::new()),
        FileSizes { file_rows: 64, merge_files: 4, ..FileSizes::default() },
    );
    world.deploy(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await.unwrap();
    let mut requests = Vec::new();
    for number in 0..100 {
        let process = Process::new(None, None);
        process.view(&world).load(ids(number, number as i64 * 2..number as i64 * 2 + 3)).await;
        requests.push(process.calls.load(SeqCst));
    }
    let early: usize = requests[10..30].iter().sum();
    let late: usize = requests[80..].iter().sum();
    assert!(late * 10 <= early * 12, "{requests:?}");
    assert!(world.files("bronze.t").await.len() < 30 && world.files("silver.t").await.len() < 12);
    assert_eq!(world.rows("silver.t", "id").await, rows(0..201));
}

#[tokio::test(flavor = "multi_thread")]
async fn work_over_the_size_limit_is_left_untouched() {
    let mut world = World::new();
    world.admit(&ids(1, [1])).await.unwrap();
    world.settings.max_input_bytes = Some(10);
    assert_eq!(world.engine().run(&world.scope, Stage::Bronze).await.unwrap(), Outcome::TooLarge);
    assert_eq!(world.status(&id(1)).await.status, Status::Queued);
}
