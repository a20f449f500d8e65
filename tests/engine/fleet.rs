//! Deploys that are killed or race, and what the watchdog and `status` make of a quiet org.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use chrono::TimeDelta;
use object_store::ObjectStoreExt;
use ticklake_core::control::freshness;
use ticklake_core::control::watchdog::{self, Ending, Policy};
use ticklake_core::model::layout;
use ticklake_core::ports::{Mailbox, Task};
use ticklake_core::ticks::admission::{self, Headers};
use ticklake_core::ticks::retry;
use ticklake_core::{Result, Scope, Stage};
use ticklake_definition::{Applied, Bundle, Change, Rollback, apply, current_version};
use ticklake_inspect::Health;

use crate::support::faults::{Fault, Process, SkippingClock};
use crate::support::{Tick, World, id, longs, rows};

const CONTRACT: (&str, &str) = ("contracts/t.yml", "{table_name: t, primary_key: id}");

fn times(factor: u32) -> Change {
    let sql = format!("select sum(id) * {factor} as s from silver.t");
    let gold = format!("{{table_name: g, sources: [{{origem: a, sql: '{sql}'}}]}}");
    let bundle = Bundle::from_files([CONTRACT, ("gold/g.yml", &gold)]);
    Change::Deploy { bundle, orgs: Default::default() }
}

fn rollback() -> Change {
    Change::Rollback(Rollback::default())
}

fn tick(number: usize, ids: &[i64]) -> Tick {
    Tick::delta(number).with("t", [("id", longs(ids.iter().copied()))])
}

async fn change(world: &World, change: &Change) -> Result<Applied> {
    apply(world.lake(), &world.scope.pipeline, change, world.services.clock.now()).await
}

/// An org whose gold holds the factor of its definition, and which sends nothing more.
async fn quiet_org(factors: &[u32]) -> World {
    let world = World::new();
    for factor in factors {
        let _ = change(&world, &times(*factor)).await.unwrap();
    }
    world.load(tick(1, &[1])).await;
    world
}

async fn health(world: &World) -> Health {
    ticklake_inspect::health(&[world.engine().context(&world.scope)])
        .await
        .unwrap()
        .remove(0)
        .unwrap()
}

/// One sweep, and each task that follows from it, with no time passing. Returns how many ran.
async fn watch(world: &World) -> usize {
    let launcher = Mailbox::<Task>::default();
    let policy = Policy::default();
    let mut ran = 0;
    assert!(watchdog::sweep(&world.services, &launcher, &policy).await.unwrap().errors.is_empty());
    while let Some(task) = launcher.take().pop() {
        world.run(&[task.stage]).await;
        let stopped =
            watchdog::task_stopped(&world.services, &launcher, &policy, &task, &Ending::Succeeded);
        let _ = stopped.await.unwrap();
        ran += 1;
    }
    ran
}

#[tokio::test]
async fn wherever_a_deploy_dies_the_next_sweep_gives_a_quiet_org_the_current_gold() {
    let mut saved_by_the_watchdog = 0;
    for call in 0.. {
        let world = quiet_org(&[1]).await;
        let process = Process::new(Some((call, Fault::Die)), None);
        let lived = change(&process.view(&world), &times(2)).await.is_ok();
        let version = current_version(world.lake(), &world.scope.pipeline).await.unwrap();
        assert_eq!(health(&world).await.definition_pending, version == 2, "call {call}");
        assert_eq!(watch(&world).await, if version == 2 { 3 } else { 0 }, "call {call}");
        assert_eq!(world.rows("gold.g", "s").await, rows([version]), "call {call}");
        assert!(!health(&world).await.definition_pending);
        if lived {
            break;
        }
        saved_by_the_watchdog += version - 1;
    }
    assert!(saved_by_the_watchdog > 2);
}

#[tokio::test]
async fn a_rollback_that_dies_and_is_run_again_goes_back_once() {
    for call in 0.. {
        let world = World::new();
        let process = Process::new(Some((call, Fault::Die)), None);
        for factor in [1, 2, 3] {
            let _ = change(&world, &times(factor)).await.unwrap();
        }
        if change(&process.view(&world), &rollback()).await.is_ok() {
            break;
        }
        assert_eq!(change(&world, &rollback()).await.unwrap().deployed.version, 4, "call {call}");
    }
}

#[tokio::test]
async fn a_rollback_that_loses_a_race_joins_its_twin_and_undoes_no_other_deploy() {
    for (rival, joins) in [(rollback(), true), (times(9), false)] {
        let world = quiet_org(&[1, 2, 3]).await;
        // By its sixth call it has found the current version, and has yet to write.
        let process = Process::new(Some((5, Fault::Stall)), None);
        let view = process.view(&world);
        let slow = tokio::spawn(async move { change(&view, &rollback()).await });
        process.stalled.subscribe().wait_for(|stalled| *stalled).await.unwrap();
        let won = change(&world, &rival).await.unwrap();
        won.conclude(world.lake(), &world.scope.pipeline).await.unwrap();
        process.stalled.send_replace(false);
        assert_eq!(slow.await.unwrap().is_ok(), joins);
        watch(&world).await;
        assert_eq!(world.rows("gold.g", "s").await, [if joins { "2" } else { "9" }]);
    }
}

#[tokio::test]
async fn rolling_back_a_rename_brings_the_rows_back_to_the_old_name() {
    let world = World::defined(&[CONTRACT]).await;
    world.load(tick(1, &[1])).await;
    let renamed = "{table_name: u, previous_names: [t], primary_key: id}";
    world.deploy(&[("contracts/t.yml", renamed)]).await.unwrap();
    world.load(tick(2, &[2])).await;
    let _ = change(&world, &rollback()).await.unwrap();
    world.load(tick(3, &[3])).await;
    for table in ["bronze.t", "silver.t"] {
        assert_eq!(world.rows(table, "id").await, rows([1, 2, 3]));
    }
}

#[tokio::test]
async fn the_backlog_counts_each_tick_once_at_the_stage_that_it_waits_for() {
    let world = quiet_org(&[1]).await;
    for (ticks, stages) in [(2..3, &Stage::ALL[..2]), (3..5, &Stage::ALL[..1]), (5..8, &[])] {
        for number in ticks {
            world.admit(&tick(number, &[1])).await.unwrap();
        }
        world.run(stages).await;
    }
    let behind = health(&world).await;
    assert_eq!(Vec::from_iter(behind.waiting.into_values()), [3, 2, 1]);
    assert_eq!((behind.backlog, behind.last_tick, behind.healthy), (6, Some(id(7)), true));
    world.run(&Stage::ALL).await;
    assert_eq!(health(&world).await.backlog, 0);
}

#[tokio::test]
async fn a_rejected_tick_is_a_trouble_until_a_retry_loads_it() {
    let strict = "{table_name: t, quality: [{name: small, check: id < 9, on_fail: reject}]}";
    let world = World::defined(&[("contracts/t.yml", strict)]).await;
    world.load(tick(1, &[10])).await;
    let junk = layout::incoming(&world.scope, &layout::zip_name(&id(2)));
    world.lake().store().put(&junk, "no ZIP".into()).await.unwrap();
    admission::admit_in_place(&world.services, &junk, &Headers::default(), 99).await.unwrap_err();
    world.load(tick(3, &[1])).await;
    assert_eq!(health(&world).await.rejected_or_failed, [id(1), id(2)]);

    world.deploy(&[CONTRACT]).await.unwrap();
    retry::request(&world.services, &world.scope, &id(1), &Default::default()).await.unwrap();
    world.run(&Stage::ALL).await;
    let after = health(&world).await;
    assert_eq!((after.rejected_or_failed, after.healthy), (vec![id(2)], false));
}

#[tokio::test]
async fn status_makes_no_more_requests_for_a_longer_history() {
    let world = World::defined(&[CONTRACT]).await;
    let mut requests = Vec::new();
    for number in 1..5 {
        world.load(tick(number, &[1])).await;
        let process = Process::new(None, None);
        health(&process.view(&world)).await;
        requests.push(process.calls.load(SeqCst));
    }
    assert_eq!(requests, [requests[0]; 4]);
}

#[tokio::test]
async fn a_table_is_stale_once_its_limit_passes_without_a_loaded_tick_even_if_it_never_came() {
    let mut world = World::new();
    let clock = Arc::new(SkippingClock::default());
    world.services.clock = clock.clone();
    let files = [
        ("contracts/t.yml", "{table_name: t, primary_key: id, freshness: {max_age_minutes: 60}}"),
        ("contracts/never.yml", "{table_name: never, freshness: {max_age_minutes: 120}}"),
        ("orgs/weekly/contracts/t.yml", "freshness: null"),
        ("orgs/weekly/contracts/never.yml", "freshness: {max_age_minutes: 10080}"),
    ];
    world.deploy(&files).await.unwrap();
    let stale_after = async |minutes| {
        clock.skip(TimeDelta::minutes(minutes));
        let survey = freshness::survey(world.lake(), world.services.clock.now()).await.unwrap();
        assert_eq!(health(&world).await.stale_tables.len(), survey.stale.len());
        rows(survey.stale.iter().map(|one| format!("{} {}", one.scope.org, one.table)))
    };
    world.run(&Stage::ALL).await;
    assert_eq!(stale_after(500).await, [""; 0], "an org without ticks is not late");

    world.load(tick(1, &[1])).await;
    World { scope: Scope::new("weekly", "p").unwrap(), ..world.clone() }.load(tick(1, &[1])).await;
    assert_eq!(stale_after(50).await, [""; 0]);
    assert_eq!(stale_after(20).await, ["01 t"]);
    world.load(Tick::delta(2).with("t", [("no_key", longs([1]))])).await;
    assert_eq!(stale_after(55).await, ["01 never", "01 t"], "a rejected tick brings nothing");
    world.load(tick(3, &[])).await;
    assert_eq!(stale_after(1).await, ["01 never"], "an empty file is a sign of life");
}
