//! Keys that serve an older version. `history` holds them to a model as well.

use crate::support::{Tick, World, id, longs, texts};

const CONTRACT: &str =
    "table_name: t\nprimary_key: [id]\nquality: [{name: fine, check: v <> 'bad'}]";

fn values<const N: usize>(tick: Tick, ids: [i64; N], values: [&str; N]) -> Tick {
    tick.with("t", [("id", longs(ids)), ("v", texts(values))])
}

async fn stale(world: &World) -> Vec<String> {
    let listed = world.query("select id, _metadata_tick_id from stale.t").await.unwrap();
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
    assert_eq!(
        overview.tables.values().map(|table| table.stale_keys).sum::<u64>(),
        listed.len() as u64
    );
    listed
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_stale_until_a_good_row_follows_even_one_that_silver_had() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    assert_eq!(stale(&world).await, [""; 0]);
    world.load(values(Tick::delta(1), [1, 2], ["a", "a"])).await;
    world.load(values(Tick::delta(2), [1, 2, 3], ["bad"; 3])).await;
    assert_eq!(stale(&world).await, [format!("1|{}", id(2)), format!("2|{}", id(2))]);
    world.load(values(Tick::delta(3), [1], ["a"])).await;
    assert_eq!(stale(&world).await, [format!("2|{}", id(2))]);
    let reasons = "select s.id, q._metadata_failed_rules from stale.t s
        join quarantine.t q using (_metadata_tick_id, _metadata_source_file, _metadata_source_row)";
    assert_eq!(world.query(reasons).await.unwrap(), ["2|fine"]);

    let state = world.scope.to_string() + "/control/state/silver/t";
    let files = async || world.lake().list(&state.as_str().into()).await.unwrap().len();
    let before = files().await;
    world.load(values(Tick::delta(4), [1], ["a"])).await;
    assert!(before > 0 && files().await == before, "a tick that touches none writes no list");

    world.load(values(Tick::full(5), [1], ["a"])).await;
    assert_eq!(stale(&world).await, [""; 0]);
    let error = world.query("select * from stale.other").await.unwrap_err();
    assert!(error.to_string().contains("no table stale.other"), "{error}");
}
