//! Totals by a whole-number key are right when keys share a slot, and when memory is short.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Tick, World, batch, longs, rows};

const ROWS: i64 = 60_000;
const SQL: &str = "select k, count(*), sum(id), min(id), count(*) filter (where id % 2 = 0)
    from silver.t group by k";

async fn assert_totals_by(key_of: fn(i64) -> Option<i64>, memory_bytes: usize) {
    let mut world =
        World::defined(&[("contracts/t.yml", "table_name: t\nprimary_key: [id]")]).await;
    // With more than one file, each core adds up its own rows first.
    for (number, ids) in [(1, 0..ROWS / 2), (2, ROWS / 2..ROWS)] {
        let columns = [("id", longs(ids.clone())), ("k", longs(ids.map(key_of)))];
        world.load(Tick::delta(number).with("t", columns)).await;
    }
    assert!(world.files("silver.t").await.len() > 1);

    let mut groups = BTreeMap::<_, Vec<i64>>::new();
    (0..ROWS).for_each(|id| groups.entry(key_of(id)).or_default().push(id));
    let expected = rows(groups.iter().map(|(key, ids)| {
        let key = key.map_or("-".to_owned(), |key| key.to_string());
        let even = ids.iter().filter(|id| *id % 2 == 0).count();
        format!("{key}|{}|{}|{}|{even}", ids.len(), ids.iter().sum::<i64>(), ids[0])
    }));
    world.settings.memory_bytes = memory_bytes;
    assert_eq!(world.query(SQL).await.unwrap(), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_are_spread_over_all_numbers() {
    assert_totals_by(|id| Some((id % 9000).pow(4).wrapping_mul(i64::MAX / 7)), 64 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn null_beside_zero_and_the_ends_of_the_range() {
    const KEYS: [Option<i64>; 5] = [None, Some(0), Some(-1), Some(i64::MIN), Some(i64::MAX)];
    // The other keys make the slots grow, after which each group is placed again.
    let key_of = |id: i64| if id % 2 == 0 { KEYS[id as usize % 5] } else { Some(id) };
    assert_totals_by(key_of, 64 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_differ_in_their_high_bits_only_after_many_rows() {
    let key_of = |id: i64| Some(if id % 30_000 < 20_000 { id % 100 } else { (id % 5000) << 20 });
    assert_totals_by(key_of, 64 << 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn little_memory() {
    assert_totals_by(|id| Some(id % 20_000), 6 << 20).await;
}

/// How many totals two cores pass on, which each see the keys 0 to 4,999 three times.
async fn partial_totals(memory_bytes: usize) -> usize {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(memory_bytes, 1.0);
    let config = SessionConfig::new().with_target_partitions(2);
    let session = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    let keys = batch([("k", longs(0..5000))]);
    let table = MemTable::try_new(keys.schema(), vec![vec![keys; 3]; 2]).unwrap();
    session.register_table("t", Arc::new(table)).unwrap();
    let query = session.sql("select k, count(*) from t group by k").await.unwrap();
    let plan = query.create_physical_plan().await.unwrap();
    let mut operator = ticklake_sql::with_own_operators(plan).unwrap();
    while operator.name() != "PartialTotals" {
        operator = Arc::clone(operator.children().first().expect("no operator is ours"));
    }
    let totals = collect(operator, session.task_ctx()).await.unwrap();
    totals.iter().map(|totals| totals.num_rows()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn totals_are_passed_on_early_only_for_lack_of_memory() {
    assert_eq!(partial_totals(64 << 20).await, 10_000);
    assert_eq!(partial_totals(1 << 10).await, 30_000);
}
