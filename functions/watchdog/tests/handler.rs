#[path = "../../fixture.rs"]
mod fixture;

use object_store::ObjectStoreExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use fixture::{SNAPSHOT, World, edited, sample};
use serde_json::{Value, json};
use ticklake_aws::Env;
use ticklake_core::Stage;
use ticklake_core::control::outbox;
use ticklake_core::control::watchdog::Policy;
use ticklake_core::ports::{Clock, Collector, Mailbox, ServiceError};
use ticklake_core::store::pending::{self, Marker, RunningWorker};
use watchdog::Function;

const KILLED: &str = "watchdog/good";

fn function(world: &World, policy: Policy) -> Function {
    let services = world.services.clone();
    let metrics = world.metrics.clone();
    Function { services, launcher: world.remote.clone(), metrics, policy, collector: None }
}

async fn send(world: &World, event: Value) -> Value {
    function(world, Policy::default()).handle(event).await.unwrap()
}

async fn waiting() -> World {
    let world = World::new();
    world.mark(Stage::Bronze, Marker::Tick(SNAPSHOT.parse().unwrap())).await;
    world
}

/// The samples' worker is loading the snapshot.
async fn loading() -> World {
    let world = waiting().await;
    let attempt = RunningWorker {
        worker: "9b2e4c7a1d5f4803a6e9c1b7d3f50824".into(),
        ticks: vec![SNAPSHOT.parse().unwrap()],
        started_at: Utc::now(),
    };
    pending::note_loading_worker(
        &world.services.lake,
        &world.scope,
        uuid::Uuid::new_v4(),
        &attempt,
    )
    .await
    .unwrap();
    world
}

async fn deaths(world: &World) -> usize {
    let markers = world.markers(Stage::Bronze).await;
    markers.iter().filter(|marker| matches!(marker, Marker::Death(..))).count()
}

#[tokio::test]
async fn killed_task_is_replaced_by_one_task_however_often_it_is_reported() {
    let world = loading().await;
    let first = send(&world, sample(KILLED)).await;
    assert_eq!(first["woken"][0]["stage"], "bronze");
    assert_eq!(send(&world, sample("watchdog/duplicate")).await, first);
    assert_eq!(deaths(&world).await, 1);
}

#[tokio::test]
async fn only_a_workers_own_crash_is_a_death_and_only_exit_code_zero_a_success() {
    let sidecar = r#""containers": [{"name": "log-router", "exitCode": 0}, "#;
    for (edit, wakes, died) in [
        ((": 137", ": 101"), 1, 1),
        ((r#""containers": ["#, sidecar), 1, 1),
        ((": 137", ": 75"), 1, 0),
        ((": 137", ": 143"), 1, 0),
        (("EssentialContainerExited", "SpotInterruption"), 1, 0),
        (("EssentialContainerExited", "UserInitiated"), 1, 0),
        ((r#""exitCode": 137,"#, ""), 1, 0),
        ((": 137", ": 0"), 0, 0),
        (("STOPPED", "RUNNING"), 0, 0),
        (("TICKLAKE_WORKER", "SOMETHING_ELSE"), 0, 0),
    ] {
        let world = loading().await;
        send(&world, edited(KILLED, &[edit])).await;
        assert_eq!(
            (world.remote.tasks.take().len(), deaths(&world).await),
            (wakes, died),
            "{edit:?}"
        );
    }
}

#[tokio::test]
async fn schedule_wakes_then_gives_up_and_counts_once() {
    let world = waiting().await;
    let policy = Policy { idle: TimeDelta::zero(), max_wakes: 1, ..Policy::default() };
    let mut seen = Vec::new();
    for event in [sample("watchdog/schedule"), json!({}), json!({})] {
        function(&world, policy.clone()).handle(event).await.unwrap();
        seen.push((world.remote.tasks.take().len(), world.counted("TicksFailed")));
    }
    assert_eq!(seen, [(1, 0), (0, 1), (0, 0)]);
}

#[tokio::test]
async fn sweep_that_could_not_launch_is_an_error_that_names_the_scope() {
    let world = waiting().await;
    world.remote.set_down(true);
    let function = function(&world, Policy { idle: TimeDelta::zero(), ..Policy::default() });
    let error = function.handle(sample("watchdog/schedule")).await.unwrap_err();
    assert!(error.to_string().contains("bronze of acme/hotel"), "{error}");
}

#[tokio::test]
async fn failure_of_the_users_own_silver_task_is_counted_and_not_retried() {
    let world = World::new();
    let function = function(&world, Policy { external_silver: true, ..Policy::default() });
    function.handle(edited(KILLED, &[("bronze", "silver")])).await.unwrap();
    assert_eq!((world.remote.tasks.take().len(), world.counted("TicksFailed")), (0, 1));
}

#[tokio::test]
async fn malformed_event_is_an_error() {
    let function = function(&World::new(), Policy::default());
    let other = edited("watchdog/schedule", &[("Scheduled Event", "Object Created")]);
    for event in [sample("watchdog/malformed"), other, json!([])] {
        let error = function.handle(event).await.unwrap_err();
        assert!(error.to_string().contains("cannot use this event"), "{error}");
    }
}

#[test]
fn bound_of_zero_is_refused_at_start() {
    let error = Function::new(&Env::from_iter([("WATCHDOG_MAX_WAKES", "0")])).err().unwrap();
    assert!(error.to_string().starts_with("WATCHDOG_MAX_WAKES is \"0\""), "{error}");
}

#[derive(Debug, Default)]
struct Collecting {
    down: AtomicBool,
    taken: Mailbox<Bytes>,
}

#[async_trait::async_trait]
impl Collector for Collecting {
    async fn post(&self, event: Bytes) -> Result<(), ServiceError> {
        if self.down.load(Ordering::Relaxed) {
            return Err(ServiceError::Unavailable("down".into()));
        }
        self.taken.add([event]);
        Ok(())
    }
}

#[derive(Debug)]
struct NextSweep;

impl Clock for NextSweep {
    fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::minutes(5)
    }
}

#[tokio::test]
async fn sweep_posts_the_events_that_a_collector_missed_though_no_tick_follows() {
    let mut world = World::new();
    let collector = Arc::new(Collecting::default());
    world.services.clock = Arc::new(NextSweep);
    let name = &outbox::file_name(Utc::now(), Stage::Gold, "1");
    let events = [json!(1), json!(2)];
    outbox::store_events(&world.services.lake, &world.scope, name, &events, true).await.unwrap();
    let function =
        Function { collector: Some(collector.clone()), ..function(&world, Policy::default()) };
    for (down, taken) in [(true, &[][..]), (false, &["1", "2"]), (false, &[])] {
        collector.down.store(down, Ordering::Relaxed);
        function.handle(json!({})).await.unwrap();
        assert_eq!(collector.taken.take(), taken);
    }
}

#[tokio::test]
async fn silent_table_is_counted_at_every_sweep_and_a_damaged_org_does_not_hide_it() {
    use ticklake_core::Scope;
    use ticklake_core::control::freshness;
    use ticklake_core::model::layout;
    use ticklake_core::store::journal::Done;

    let world = World::new();
    let mut done = Done::default();
    let lake = &world.services.lake;
    done.progress.arrivals.since = Some(Utc::now() - TimeDelta::minutes(90));
    let limits = [("reservas", 60), ("hoteis", 120)];
    done.progress.arrivals.limits =
        limits.map(|(name, limit)| (name.parse().unwrap(), limit)).into();
    lake.put(&layout::journal_hint(&world.scope, Stage::Bronze), &done).await.unwrap();
    freshness::watch(lake, &world.scope.pipeline).await.unwrap();
    let stale = json!([{"org_id": "acme", "pipeline": "hotel", "table": "reservas"}]);
    assert_eq!(send(&world, json!({})).await["stale"], stale);
    assert_eq!(world.counted("TablesStale"), 1);

    let damaged = layout::journal_hint(&Scope::new("aaa", "hotel").unwrap(), Stage::Bronze);
    lake.store().put(&damaged, r#"{"format": 99}"#.into()).await.unwrap();
    let error = function(&world, Policy::default()).handle(json!({})).await.unwrap_err();
    assert!(error.to_string().contains("aaa/hotel"), "{error}");
    assert_eq!(world.counted("TablesStale"), 1);
}
