//! When the DuckDB export is put in place, whatever becomes of its writer. A script plays DuckDB;
//! `tests/files/test_export.py` has the real one, and what the export holds.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use ticklake_context::DuckDb;
use ticklake_core::control::status::Status;
use ticklake_core::control::watchdog::{self, Policy};
use ticklake_core::model::layout;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Task};
use ticklake_core::store::journal;
use ticklake_core::{Lake, Stage};
use ticklake_engine::Outcome;

use crate::support::faults::{Fault, Process, SkippingClock};
use crate::support::{Tick, World, id, longs};

const KEY: &str = "01/p/bronze.duckdb.zip";

static STAND_IN: LazyLock<String> = LazyLock::new(|| {
    let path = format!("{}/duckdb-stand-in", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&path, "#!/bin/sh\n[ \"$1\" = -version ] || cat > bronze.duckdb\n").unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path
});

fn tick(number: usize) -> Tick {
    Tick::delta(number).with("t", [("id", longs([1]))])
}

/// With tick 1 exported, and tick 2 waiting.
async fn exporting() -> World {
    let mut world = World::defined(&[("pipeline.yml", "duckdb_export: true")]).await;
    world.settings.duckdb = Some(DuckDb::new(Some(STAND_IN.as_str())));
    world.load(tick(1)).await;
    world.admit(&tick(2)).await.unwrap();
    world.queue.take();
    world
}

fn in_a_bucket(mut world: World) -> World {
    world.services.lake = Lake::with_prefix(world.lake().store().clone(), "".into());
    world
}

/// The bronze entry that the export in place is of.
async fn exported(world: &World) -> u64 {
    let zip = world.lake().get_bytes(&layout::export(&world.scope)).await.unwrap().unwrap();
    let zip = zip::ZipArchive::new(std::io::Cursor::new(zip)).unwrap();
    String::from_utf8_lossy(zip.comment()).split(' ').nth(3).unwrap().parse().unwrap()
}

/// The number of calls that an undisturbed bronze run makes, from its claim on.
async fn calls(store: fn(World) -> World) -> std::ops::Range<usize> {
    let process = Process::new(None, None);
    store(process.view(&exporting().await)).run(&[Stage::Bronze]).await;
    let all = process.calls.load(SeqCst);
    all / 3..all
}

const STORES: [fn(World) -> World; 2] = [|directory| directory, in_a_bucket];

#[tokio::test(flavor = "multi_thread")]
async fn worker_that_stalls_at_any_call_never_puts_an_older_export_back() {
    for store in STORES {
        for call in calls(store).await {
            let world = exporting().await;
            let process = Process::new(Some((call, Fault::Stall)), None);
            let slow = store(process.view(&world));
            let other = store(world.clone());
            let overtake = async {
                process.stalled.subscribe().wait_for(|stalled| *stalled).await.unwrap();
                other.run(&[Stage::Bronze]).await;
                other.admit(&tick(3)).await.unwrap();
                other.run(&[Stage::Bronze]).await;
                process.stalled.send_replace(false);
            };
            tokio::join!(slow.run(&[Stage::Bronze]), overtake);
            assert_eq!(exported(&world).await, 3, "stalled at call {call}");
            let drafts = world.lake().list(&layout::export_drafts(&world.scope)).await.unwrap();
            assert!(drafts.is_empty(), "stalled at call {call}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn message_follows_its_export_wherever_the_worker_dies() {
    for call in calls(in_a_bucket).await {
        let world = in_a_bucket(exporting().await);
        let dying = in_a_bucket(Process::new(Some((call, Fault::Die)), None).view(&world));
        let _ = dying.engine().run(&world.scope, Stage::Bronze).await;
        let mut sent = world.queue.take();
        assert!(sent.is_empty() || exported(&world).await == 2, "died at call {call}");
        world.run(&[Stage::Bronze]).await;
        sent.extend(world.queue.take());
        assert_eq!(exported(&world).await, 2, "died at call {call}");
        assert!(matches!(&sent[0], Message::BronzeCompleted(message) if message.db_file == KEY));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn function_leaves_the_tick_to_a_task() {
    let mut world = exporting().await;
    world.settings.max_input_bytes = Some(1 << 30);
    assert_eq!(world.engine().run(&world.scope, Stage::Bronze).await.unwrap(), Outcome::TooLarge);
    assert_eq!(
        journal::newest_claimed(world.lake(), &world.scope, Stage::Bronze).await.unwrap().number,
        1
    );
    assert_eq!(world.status(&id(2)).await.status, Status::Queued);
}

#[tokio::test(flavor = "multi_thread")]
async fn watchdog_gives_silver_the_exports_key() {
    let mut world = exporting().await;
    world.run(&[Stage::Bronze]).await;
    let clock = Arc::new(SkippingClock::default());
    let tasks = Mailbox::<Task>::default();
    clock.skip(chrono::TimeDelta::hours(1));
    world.services.clock = clock;
    let _ = watchdog::sweep(&world.services, &tasks, &Policy::default()).await.unwrap();
    let keys: Vec<_> = tasks.take().into_iter().map(|task| task.bronze_db_key).collect();
    assert_eq!(keys, [Some(KEY.to_owned())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_that_is_turned_off_is_deleted() {
    for store in STORES {
        let world = store(exporting().await);
        let key = layout::export(&world.scope);
        assert!(world.lake().head(&key).await.unwrap().is_some());
        world.deploy(&[("pipeline.yml", "duckdb_export: false")]).await.unwrap();
        world.run(&[Stage::Bronze]).await;
        assert!(world.lake().head(&key).await.unwrap().is_none());
    }
}
