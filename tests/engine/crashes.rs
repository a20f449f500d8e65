//! Deaths: at every call in turn, and again and again on one tick.

use ticklake_core::control::status::Status;
use ticklake_core::store::pending::{self, RunningWorker};
use ticklake_core::{Stage, TickId};

use crate::simulation::Simulation;
use crate::support::faults::{Fault, Process};
use crate::support::{Tick, World, id, longs, model, rows};

/// Kills the chain at each call in turn while it takes the tick after `earlier` others.
async fn crash_at_every_call(earlier: usize) {
    for at in 0.. {
        let mut simulation =
            Simulation::new(0, None).await.with_samples(model::two_ticks()[..=earlier].to_vec());
        for _ in 0..earlier {
            assert!(simulation.crash(usize::MAX).await);
        }
        let survived = simulation.crash(at).await;
        println!("after a death at call {at}");
        simulation.settle().await;
        simulation.check_guarantees().await.unwrap();
        if survived {
            assert!(at > 40, "the chain made only {at} calls");
            return;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_at_any_call_of_the_tick_that_creates_the_tables_loses_nothing() {
    crash_at_every_call(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crash_at_any_call_of_a_later_tick_loses_nothing() {
    crash_at_every_call(1).await;
}

/// Runs a bronze worker that dies, as the watchdog then learns, if it takes up `poison`.
async fn run_worker(world: &World, poison: &TickId) -> bool {
    let process = Process::dying_on(format!("incoming/{poison}"));
    let view = process.view(world);
    let _ = view.engine().run(&world.scope, Stage::Bronze).await;
    pending::record_worker_crashes(world.lake(), &world.scope, |_| true).await.unwrap() > 0
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_that_kills_its_worker_ends_failed_and_others_pass_it() {
    let world = World::new();
    for number in 1..=3 {
        world
            .admit(&Tick::delta(number).with("t", [("id", longs([number as i64]))]))
            .await
            .unwrap();
    }
    let mut deaths = 0;
    while run_worker(&world, &id(2)).await {
        deaths += 1;
        if deaths == 3 {
            assert_eq!(world.rows("bronze.t", "id").await, rows([1, 3]));
        }
    }
    // One beside the others, which counts against none of them, then five alone.
    assert_eq!(deaths, 6);
    let status = world.status(&id(2)).await;
    assert_eq!((status.status, status.stage), (Status::Failed, Some(Stage::Bronze)));
    assert_eq!(
        world.load(Tick::delta(4).with("t", [("id", longs([4]))])).await.status,
        Status::Done
    );
    assert_eq!(world.rows("bronze.t", "id").await, rows([1, 3, 4]));
    assert!(world.lake().head(&status.zip_key.as_str().into()).await.unwrap().is_some());
    assert_eq!(pending::list_all(world.lake()).await.unwrap(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_workers_and_failed_calls_are_no_deaths() {
    let world = World::new();
    let tick = Tick::delta(1).with("t", [("id", longs([1]))]);
    world.admit(&tick).await.unwrap();
    for racer in 0..10 {
        let attempt = RunningWorker {
            worker: racer.to_string(),
            ticks: vec![id(1)],
            started_at: chrono::Utc::now(),
        };
        pending::note_loading_worker(world.lake(), &world.scope, uuid::Uuid::new_v4(), &attempt)
            .await
            .unwrap();
        let view = Process::new(Some((racer + 4, Fault::FailBefore)), None).view(&world);
        assert!(view.engine().run(&world.scope, Stage::Bronze).await.unwrap_err().retry_helps());
    }
    assert_eq!(world.load(tick).await.status, Status::Done);
}
