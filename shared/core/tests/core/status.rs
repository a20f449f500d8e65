use chrono::TimeDelta;
use ticklake_core::control::status::{Stall, Status, StatusReader};
use ticklake_core::model::layout;
use ticklake_core::model::tick::{Loaded, TableCounts, TickOutcome, Verdict};
use ticklake_core::store::journal::{self, Done, Failure, Progress};
use ticklake_core::ticks::admission::{Headers, Upload};
use ticklake_core::{Mode, Stage, TickId};

use crate::raw_zip::tick_zip;
use crate::{World, now, scope, tick};

const BATCH: u64 = 5;

pub fn loaded() -> Verdict {
    let tables = [("t".parse().unwrap(), TableCounts::default())].into();
    Verdict::Loaded(Loaded {
        mode: Mode::Delta,
        project_id: None,
        tables,
        ignored_files: vec![],
        split: false,
        snapshot: Vec::new(),
    })
}

async fn decided(verdict: Verdict) -> World {
    let world = World::new();
    world.send(tick_zip("a")).await.unwrap();
    let outcome = TickOutcome { tick: tick(), batch: BATCH, verdict };
    world.lake().put(&layout::tick_outcome(&scope(), &tick()), &outcome).await.unwrap();
    world
}

/// Claims a stage's next entry, and returns its number.
async fn claim(world: &World, stage: Stage) -> u64 {
    let number = journal::newest_claimed(world.lake(), &scope(), stage).await.unwrap().number + 1;
    world
        .lake()
        .put(&layout::journal_entry(&scope(), stage, number), &serde_json::Map::new())
        .await
        .unwrap();
    number
}

/// Finishes an entry, with a failure since a batch that holds up a table, and leaves the hint stale.
async fn finish(world: &World, stage: Stage, through: u64, failure: Option<(u64, &str)>) {
    let failures = failure.map(|(since, input)| {
        let failure =
            Failure { since, reason: "broke".into(), inputs: [input.parse().unwrap()].into() };
        ("g".parse().unwrap(), failure)
    });
    let progress =
        Progress { through, failures: failures.into_iter().collect(), ..Progress::default() };
    let done = Done { number: claim(world, stage).await, progress, ..Done::default() };
    world.lake().put(&layout::journal_done(&scope(), stage, done.number), &done).await.unwrap();
}

async fn status(world: &World) -> (Status, Option<Stage>) {
    let found = StatusReader::read(world.lake(), &scope())
        .await
        .unwrap()
        .tick(&tick())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(found.reason.is_some(), matches!(found.status, Status::Failed | Status::Rejected));
    (found.status, found.stage)
}

#[tokio::test]
async fn a_tick_advances_as_stages_finish_its_batch() {
    let world = decided(loaded()).await;
    finish(&world, Stage::Silver, BATCH - 1, None).await;
    assert_eq!(status(&world).await, (Status::Bronze, None));
    finish(&world, Stage::Silver, BATCH, None).await;
    assert_eq!(status(&world).await, (Status::Silver, None));
    finish(&world, Stage::Gold, BATCH + 1, None).await;
    claim(&world, Stage::Gold).await;
    assert_eq!(status(&world).await, (Status::Done, None));
}

#[tokio::test]
async fn bronzes_verdict_ends_a_tick() {
    let reason = || "why".to_owned();
    assert_eq!(
        status(&decided(Verdict::Rejected { reason: reason() }).await).await,
        (Status::Rejected, None)
    );
    let failed = decided(Verdict::Failed { reason: reason() }).await;
    assert_eq!(status(&failed).await, (Status::Failed, Some(Stage::Bronze)));
}

#[tokio::test]
async fn a_failure_holds_only_the_ticks_that_it_lacks_until_a_success() {
    let world = decided(loaded()).await;
    finish(&world, Stage::Silver, BATCH + 1, None).await;
    for (failure, expected) in [
        (Some((BATCH, "other")), (Status::Done, None)),
        (Some((BATCH + 1, "t")), (Status::Done, None)),
        (Some((BATCH, "t")), (Status::Failed, Some(Stage::Gold))),
        (None, (Status::Done, None)),
    ] {
        finish(&world, Stage::Gold, BATCH + 1, failure).await;
        assert_eq!(status(&world).await, expected, "{failure:?}");
    }
}

#[tokio::test]
async fn a_stall_fails_the_ticks_that_were_waiting_for_that_stage() {
    let world = World::new();
    world.send(tick_zip("a")).await.unwrap();
    for (stage, at, expected) in [
        (Stage::Silver, now(), (Status::Queued, None)),
        (Stage::Bronze, now() - TimeDelta::seconds(1), (Status::Queued, None)),
        (Stage::Bronze, now(), (Status::Failed, Some(Stage::Bronze))),
    ] {
        world
            .lake()
            .put(&layout::stall(&scope(), stage), &Stall { at, reason: "gave up".into() })
            .await
            .unwrap();
        assert_eq!(status(&world).await, expected);
    }
}

#[tokio::test]
async fn recent_ticks_are_the_newest_in_order_and_an_unknown_one_has_no_status() {
    let world = World::new();
    let scope = scope();
    let id = |suffix| TickId::at(now(), suffix).unwrap();
    for suffix in ["a-1", "0", "a"] {
        let headers = Headers { tick: Some(id(suffix)), ..Headers::default() };
        world.admit(Upload::Bytes(tick_zip("a").into()), &headers).await.unwrap();
    }
    let reader = StatusReader::read(world.lake(), &scope).await.unwrap();
    let recent: Vec<_> =
        reader.recent(2).await.unwrap().into_iter().map(|status| status.tick_id).collect();
    assert_eq!(recent, [id("a"), id("a-1")]);
    assert_eq!(reader.tick(&tick()).await.unwrap(), None);
}
