//! Tables that do not need each other are built side by side, unless one needs the machine.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use ticklake_context::Observer;
use ticklake_core::Stage;

use super::{assert_all_equal, row, source, with_rows, world_of};
use crate::support::{Tick, World};

const FILE: &str = "a file";

/// Notes each step that starts, and each file that is written.
#[derive(Debug, Default)]
struct Events {
    seen: Mutex<Vec<String>>,
    grown: Condvar,
    /// No file is noted before so many steps have started, unless they never do.
    awaited_steps: usize,
}

impl Observer for Events {
    fn expect(&self, table: &str, _: u64) {
        self.seen.lock().unwrap().push(table.to_owned());
        self.grown.notify_all();
    }

    fn advance(&self, _: u64) {
        let (seen, patience) = (self.seen.lock().unwrap(), Duration::from_secs(60));
        let too_few = |seen: &mut Vec<String>| seen.len() < self.awaited_steps;
        let (mut seen, _) = self.grown.wait_timeout_while(seen, patience, too_few).unwrap();
        seen.push(FILE.to_owned());
    }
}

/// With `rows` in silver, which gold has yet to read.
async fn world_with(rows: i64, gold: &[(&str, &str)]) -> World {
    let gold: Vec<_> = gold.iter().map(|(name, sql)| (*name, source(sql))).collect();
    let world = world_of(100_000, &gold).await;
    let rows: Vec<_> = (0..rows).map(|id| row(id, id, id, "x")).collect();
    world.admit(&with_rows(Tick::delta(1), "a", &rows)).await.unwrap();
    world.run(&[Stage::Bronze, Stage::Silver]).await;
    world
}

async fn run_gold(world: &World, memory_bytes: usize, awaited_steps: usize) -> Vec<String> {
    let events = Arc::new(Events { awaited_steps, ..Events::default() });
    let mut watched = world.clone();
    watched.settings.observer = events.clone();
    watched.settings.memory_bytes = memory_bytes;
    watched.run(&[Stage::Gold]).await;
    assert_all_equal(world).await;
    events.seen.lock().unwrap().clone()
}

const IDS: &str = "select id from silver.a";

#[tokio::test(flavor = "multi_thread")]
async fn two_tables_are_built_at_once_and_their_reader_after_both() {
    let both = "select id from gold.g join gold.h using (id)";
    let world = world_with(3, &[("both", both), ("g", IDS), ("h", IDS)]).await;
    let events = run_gold(&world, 64 << 20, 2).await;
    assert_eq!(events, ["gold.g", "gold.h", FILE, FILE, "gold.both", FILE]);
    assert_eq!(world.rows("gold.both", "id").await, ["0", "1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_whole_run_that_is_large_for_the_memory_is_done_alone() {
    let world = world_with(10_000, &[("g", IDS), ("h", IDS)]).await;
    let events = run_gold(&world, 128 << 10, 0).await;
    assert_eq!(events, ["gold.g", "gold.h", "gold.g", FILE, "gold.h", FILE]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_runs_out_of_memory_beside_another_is_done_again_alone() {
    let keys = "(select n * 1000 as key from generate_series(1, 250000) as numbers (n))";
    let join = format!("select count(*) as matches from {keys} l join {keys} r using (key)");
    let world = world_with(1, &[("g", &join), ("h", IDS)]).await;
    let events = run_gold(&world, 4 << 20, 0).await;
    let starts: Vec<_> = events.iter().filter(|event| *event != FILE).collect();
    assert_eq!(starts, ["gold.g", "gold.h", "gold.g"]);
    assert_eq!(world.rows("gold.g", "matches").await, ["250000"]);
}
