use ticklake_core::store::pending::{self, Marker, RunningWorker};
use ticklake_core::{Scope, Stage, TickId};
use uuid::Uuid;

use crate::faulty_store::Fault;
use crate::{World, now, scope, tick};

async fn attempt(world: &World, worker: &str, ticks: &[TickId]) -> Marker {
    let attempt = RunningWorker { worker: worker.into(), ticks: ticks.into(), started_at: now() };
    pending::note_loading_worker(world.lake(), &scope(), uuid::Uuid::new_v4(), &attempt)
        .await
        .unwrap()
}

async fn record_worker_crashes(world: &World) -> ticklake_core::Result<usize> {
    pending::record_worker_crashes(world.lake(), &scope(), |attempt| attempt.worker == "dead").await
}

#[tokio::test]
async fn every_marker_is_listed_for_its_own_scope_until_cleared() {
    let world = World::new();
    let id = Uuid::from_u128(7);
    let neighbour = Scope::new("01", "p2p2").unwrap();
    pending::mark(world.lake(), &neighbour, Stage::Bronze, &Marker::Batch(1)).await.unwrap();
    let about_ticks = [Marker::Tick(tick()), Marker::Suspect(tick()), Marker::Death(tick(), id)];
    for marker in
        about_ticks.into_iter().chain([Marker::Batch(2), Marker::Worker(id), Marker::Wake(id)])
    {
        pending::mark(world.lake(), &scope(), Stage::Bronze, &marker).await.unwrap();
        assert_eq!(world.markers().await, std::slice::from_ref(&marker));
        pending::clear(world.lake(), &scope(), Stage::Bronze, &marker).await.unwrap();
    }
    let left = pending::list_all(world.lake()).await.unwrap();
    assert_eq!(left.iter().map(|pending| &pending.scope).collect::<Vec<_>>(), [&neighbour]);
}

#[tokio::test]
async fn a_death_among_several_ticks_only_makes_them_suspects_and_spares_the_living() {
    let world = World::new();
    let other = TickId::at(now(), "b").unwrap();
    attempt(&world, "dead", &[tick(), other.clone()]).await;
    let alive = attempt(&world, "alive", &[tick()]).await;
    assert_eq!(record_worker_crashes(&world).await.unwrap(), 1);
    assert_eq!(world.markers().await, [alive, Marker::Suspect(tick()), Marker::Suspect(other)]);
}

#[tokio::test]
async fn a_death_alone_is_charged_once_wherever_the_burial_fails() {
    for (after, lands) in (0..3).flat_map(|after| [(after, false), (after, true)]) {
        let world = World::new();
        let Marker::Worker(id) = attempt(&world, "dead", &[tick()]).await else {
            panic!("an attempt")
        };
        world.store.arm(Fault { after, lands });
        assert!(record_worker_crashes(&world).await.is_err());
        let (one, other) =
            tokio::join!(record_worker_crashes(&world), record_worker_crashes(&world));
        one.and(other).unwrap();
        assert_eq!(world.markers().await, [Marker::Death(tick(), id)]);
    }
}
