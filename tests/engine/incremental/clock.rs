//! Tables that read the clock are refreshed although no tick comes.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use chrono::{DateTime, Utc};
use ticklake_core::Stage;
use ticklake_core::control::watchdog::{self, Policy};
use ticklake_core::ports::{Clock, Mailbox, Task};
use ticklake_core::store::pending;

use super::{deploy, row, send, source, world_of};
use crate::support::{Tick, World, longs};

#[derive(Debug, Default)]
struct StoppedClock(AtomicI64);

impl StoppedClock {
    fn set(&self, time: &str) {
        self.0.store(time.parse::<DateTime<Utc>>().unwrap().timestamp(), Ordering::SeqCst);
    }
}

impl Clock for StoppedClock {
    fn now(&self) -> DateTime<Utc> {
        DateTime::from_timestamp(self.0.load(Ordering::SeqCst), 0).unwrap()
    }
}

/// Runs the stages that the watchdog wakes, and returns them.
async fn sweep(world: &World) -> Vec<Stage> {
    let launcher = Mailbox::<Task>::default();
    let report = watchdog::sweep(&world.services, &launcher, &Policy::default()).await.unwrap();
    let stages: Vec<_> = report.woken.iter().map(|task| task.stage).collect();
    world.run(&stages).await;
    stages
}

#[tokio::test(flavor = "multi_thread")]
async fn the_watchdog_refreshes_a_table_when_its_day_turns_in_the_sessions_zone() {
    let mut world =
        world_of(100, &[("g", source("select id, current_date as today from silver.a"))]).await;
    let clock = Arc::new(StoppedClock::default());
    world.services.clock = clock.clone();
    clock.set("2030-01-01T10:00:00Z");
    send(&world, 1, "a", &[row(1, 1, 1, "x")]).await;

    clock.set("2030-01-01T18:29:00Z");
    assert_eq!(sweep(&world).await, []);
    assert!(world.health().await.healthy);
    for (time, today) in
        [("2030-01-01T18:30:00Z", "2030-01-02"), ("2030-01-05T00:00:00Z", "2030-01-05")]
    {
        clock.set(time);
        assert_eq!(sweep(&world).await, [Stage::Gold]);
        assert_eq!(world.rows("gold.g", "today").await, [today]);
        assert_eq!(sweep(&world).await, []);
    }

    // The alarm that is left rings once more, for nothing.
    deploy(&world, &[("g", source("select id from silver.a"))]).await;
    world.load(Tick::delta(2).with("other", [("id", longs([1]))])).await;
    clock.set("2030-01-07T00:00:00Z");
    sweep(&world).await;
    sweep(&world).await;
    assert_eq!(pending::list_all(world.lake()).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_refreshes_an_enrichment_that_reads_the_time_every_hour_and_what_reads_it() {
    let enriched = format!(
        "{}\nenrichments: [{{step: e, sql: \"select *, to_char(now(), 'HH24:MI') as seen from this\"}}]",
        source("select id from silver.a")
    );
    let mut world =
        world_of(100, &[("g", enriched), ("h", source("select seen from gold.g"))]).await;
    let clock = Arc::new(StoppedClock::default());
    world.services.clock = clock.clone();
    clock.set("2030-01-01T10:10:00Z");
    send(&world, 1, "a", &[row(1, 1, 1, "x")]).await;
    for (time, seen) in [("2030-01-01T10:59:00Z", "15:40"), ("2030-01-01T11:01:00Z", "16:31")] {
        clock.set(time);
        world.run(&Stage::ALL).await;
        assert_eq!(world.rows("gold.h", "seen").await, [seen]);
    }
}
