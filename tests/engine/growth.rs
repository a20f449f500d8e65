//! What a small tick costs beside many tables, and after many ticks.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use ticklake_core::model::layout;
use ticklake_core::store::pending;
use ticklake_core::ticks::admission::{self, Headers, Upload};
use ticklake_core::{Lake, Stage};
use ticklake_engine::Chain;
use ticklake_journal::{read_done, read_entry};
use ticklake_state::BronzeState;

use crate::erasure::request;
use crate::support::faults::Process;
use crate::support::{Tick, World, longs, texts, traces};

const COUNT: &str =
    "table_name: g\nsources: [{origem: t, sql: select count(*) as n from silver.t0}]";

async fn with_tables(count: usize) -> World {
    let contract =
        |at| (format!("contracts/t{at}.yml"), format!("table_name: t{at}\nprimary_key: [id]"));
    let contracts = Vec::from_iter((0..count).map(contract));
    let mut files =
        Vec::from_iter(contracts.iter().map(|(path, text)| (path.as_str(), text.as_str())));
    files.push(("gold/g.yml", COUNT));
    let world = World::defined(&files).await;
    let add_table = |tick: Tick, at| {
        tick.with(&format!("t{at}"), [("id", longs([0])), ("v", texts(["first"]))])
    };
    world.load((0..count).fold(Tick::delta(0), add_table)).await;
    world
}

fn new_rows(number: usize, count: i64) -> Tick {
    let first = number as i64 * count;
    let values = texts((0..count).map(|_| "later"));
    Tick::delta(number).with("t0", [("id", longs(first..first + count)), ("v", values)])
}

async fn lake_bytes(world: &World) -> u64 {
    world.lake().list(&Default::default()).await.unwrap().iter().map(|object| object.size).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_adds_as_many_bytes_beside_ten_times_the_tables() {
    let mut growth = Vec::new();
    for tables in [6, 60] {
        let world = with_tables(tables).await;
        let before = lake_bytes(&world).await;
        for number in 1..4 {
            world.load(new_rows(number, 1)).await;
        }
        growth.push(lake_bytes(&world).await - before);
    }
    assert!(growth[1] < growth[0] + growth[0] / 10, "{growth:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abridged_entry_reads_as_a_whole_one_even_after_an_erasure_and_without_hints() {
    let world = with_tables(12).await;
    let secret = [("id", longs([77])), ("v", texts(["zz-secret"]))];
    world.load(Tick::delta(1).with("t0", secret)).await;
    world.load(new_rows(2, 1)).await;
    let stored =
        world.lake().get_bytes(&layout::journal_entry(&world.scope, Stage::Bronze, 3)).await;
    assert!(!String::from_utf8_lossy(&stored.unwrap().unwrap()).contains("t11"));

    world.engine().erase(&world.scope, &request("t0", &[("id", "77")])).await.unwrap();
    assert_eq!(traces(world.lake(), "zz-secret").await, [""; 0]);
    for stage in Stage::ALL {
        world.lake().delete(&layout::journal_hint(&world.scope, stage)).await.unwrap();
    }
    let cx = world.engine().context(&world.scope);
    let tables = read_entry::<BronzeState>(&cx, 3).await.unwrap().state.tables;
    assert_eq!(
        Vec::from_iter(tables.values().map(|table| table.rows)),
        [&[3][..], &[1; 11]].concat()
    );
    assert_eq!(read_done(&cx, Stage::Bronze, 3).await.unwrap().versions.len(), 13);
    world.load(new_rows(3, 1)).await;
    assert_eq!(world.rows("gold.g", "n").await, ["3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_tick_takes_at_most_sixty_requests_from_admission_to_gold() {
    let world = with_tables(1).await;
    let process = Process::new(None, None);
    let bucket = Arc::clone(process.view(&world).lake().store());
    let chain =
        Chain::new(Lake::with_prefix(bucket, Default::default()), world.settings.clone(), None)
            .unwrap();
    let pass = chain.pass(&world.scope);
    let zip = Upload::Bytes(new_rows(1, 100).zip()).inspect(pass.lake()).await.unwrap();
    admission::admit(&pass.services, &world.scope, &Headers::default(), zip).await.unwrap();
    chain.drain_in(&pass, Stage::Gold).await.unwrap();

    assert_eq!(world.rows("gold.g", "n").await, ["101"]);
    assert_eq!(pending::list_all(world.lake()).await.unwrap(), []);
    let requests = process.calls.load(SeqCst);
    assert!(requests <= 60, "{requests}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_comment_or_white_space_in_sql_wakes_nobody_and_rebuilds_nothing() {
    let deploy = async |world: &World, check: &str, sql: &str| {
        let contract =
            format!("table_name: t0\nprimary_key: [id]\nquality: [{{name: r, check: {check:?}}}]");
        let gold = "table_name: g\nsources: [{origem: t, sql_file: g.sql}]";
        world
            .deploy(&[("contracts/t0.yml", &contract), ("gold/g.yml", gold), ("gold/g.sql", sql)])
            .await
            .unwrap();
        pending::list_all(world.lake()).await.unwrap().len()
    };
    let world = World::new();
    deploy(&world, "v <> 'a b'", "select count(*) as n from silver.t0").await;
    world.load(new_rows(1, 1)).await;
    let files = (world.files("silver.t0").await, world.files("gold.g").await);

    let commented = "-- how many\nselect count( * ) as n /* all */\n  from silver.t0\n";
    assert_eq!(deploy(&world, "v<>'a b' -- not that", commented).await, 0);
    world.run(&Stage::ALL).await;
    assert_eq!((world.files("silver.t0").await, world.files("gold.g").await), files);
    // Within quotes, white space counts.
    assert_eq!(deploy(&world, "v <> 'a  b'", commented).await, 1);
}
