//! Ticks that look like accidents are held under default settings, until they are forced.

use chrono::{TimeDelta, Utc};
use ticklake_core::control::status::Status;
use ticklake_core::ticks::retry::Request;
use ticklake_core::{Stage, TickId};

use crate::support::{Tick, World, id, longs, texts};

const KEYED: &str =
    "table_name: t\nprimary_key: [id]\nschema: [{name: id, type: long}, {name: v, type: string}]";

fn ids(tick: Tick, ids: impl IntoIterator<Item = Option<i64>>) -> Tick {
    let ids = longs(ids);
    let values = texts(vec!["a"; ids.len()]);
    tick.with("t", [("id", ids), ("v", values)])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_would_take_nine_tenths_of_a_large_table_is_held() {
    let cases: [(i64, Vec<Option<i64>>, Status); 7] = [
        (1000, (0..99).map(Some).collect(), Status::Rejected),
        (1000, vec![Some(7); 1000], Status::Rejected),
        (1000, vec![None; 1000], Status::Rejected),
        (1000, [Some(0), Some(999)].repeat(500), Status::Rejected),
        (1000, (-1000..0).map(Some).collect(), Status::Rejected),
        (1000, (0..100).map(Some).collect(), Status::Done),
        (999, Vec::new(), Status::Done),
    ];
    for (before, snapshot, expected) in cases {
        let contract = format!("{KEYED}\nquality: [{{name: natural, check: id >= 0}}]");
        let world = World::defined(&[("contracts/t.yml", &contract)]).await;
        world.load(ids(Tick::full(1), (0..before).map(Some))).await;
        let status = world.load(ids(Tick::full(2), snapshot)).await;
        assert_eq!(status.status, expected, "{status:?}");
        if expected == Status::Rejected {
            assert_eq!(world.rows("silver.t", "id").await.len(), 1000);
            assert_eq!(world.force(&id(2)).await.status, Status::Done);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_column_that_vanishes_as_another_appears_is_taken_for_a_rename() {
    let world = World::defined(&[("contracts/t.yml", KEYED)]).await;
    let renamed =
        |number| Tick::delta(number).with("t", [("id", longs([1])), ("v_net", texts(["b"]))]);
    world.load(ids(Tick::delta(1), [Some(1)])).await;
    let reason = world.load(renamed(2)).await.reason.unwrap();
    assert!(reason.contains("{name: v_net, previous_names: [v]}"), "{reason}");
    assert_eq!(world.rows("silver.t", "v").await, ["a"]);

    let declared = KEYED.replace("name: v,", "name: v_net, previous_names: [v],");
    world.deploy(&[("contracts/t.yml", &declared)]).await.unwrap();
    world.retry(&id(2), Request::default()).await.unwrap();
    assert_eq!(world.rows("silver.t", "v_net").await, ["b"]);

    let never_had_values = World::defined(&[("contracts/t.yml", KEYED)]).await;
    never_had_values.load(Tick::delta(1).with("t", [("id", longs([1]))])).await;
    assert_eq!(never_had_values.load(renamed(2)).await.status, Status::Done);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_tick_from_the_future_masks_no_later_arrival_unseen() {
    for stages in [0, 3] {
        let world = World::defined(&[("contracts/t.yml", KEYED)]).await;
        let at = |hours| TickId::at(Utc::now() + TimeDelta::hours(hours), "a").unwrap();
        let ahead = Tick { id: at(3), ..ids(Tick::full(0), [Some(1)]) };
        world.admit(&ahead).await.unwrap();
        world.run(&Stage::ALL[..stages]).await;
        let masked = world.load(Tick { id: at(0), ..ids(Tick::delta(0), [Some(2)]) }).await;
        assert!(masked.reason.unwrap().contains(&format!("ticklake undo {}", ahead.id)));

        world.undo(&ahead.id).await;
        world.retry(&masked.tick_id, Request::default()).await.unwrap();
        assert_eq!(world.rows("silver.t", "id").await, ["2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delta_from_the_future_outranks_no_later_change_unseen() {
    let by_watermark = format!("{KEYED}\nincremental: {{watermark_column: v}}");
    let cases = [
        (KEYED, Tick::delta(0), 0, Status::Rejected),
        (&by_watermark, Tick::full(0), 0, Status::Rejected),
        (&by_watermark, Tick::delta(0), 0, Status::Done),
        // One that was made before the other arrived, and one from the same fast clock.
        (KEYED, Tick::delta(0), -1, Status::Done),
        (KEYED, Tick::delta(0), 2, Status::Done),
    ];
    let at = |hours| TickId::at(Utc::now() + TimeDelta::hours(hours), "a").unwrap();
    for (contract, later, hours, expected) in cases {
        let world = World::defined(&[("contracts/t.yml", contract)]).await;
        world.admit(&Tick { id: at(3), ..ids(Tick::delta(0), [Some(1)]) }).await.unwrap();
        let status = world.load(Tick { id: at(hours), ..ids(later, [Some(1)]) }).await;
        assert_eq!(status.status, expected, "{contract} {hours}");
    }
}
