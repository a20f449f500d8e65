//! Which of a key's rows wins, where its watermark is text or is missing.

use ticklake_core::Stage;
use ticklake_core::control::status::Status;

use crate::support::{Tick, World, id, longs, rows, texts};

const CONTRACT: &str = "table_name: t\nprimary_key: [id]\nincremental: {watermark_column: w}
silver: {deleted_when: \"v = 'gone'\", history: true}";

fn row(number: usize, watermark: Option<&str>, value: &str) -> Tick {
    Tick::delta(number)
        .with("t", [("id", longs([1])), ("w", texts([watermark])), ("v", texts([value]))])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_text_watermark_is_ordered_by_what_it_holds() {
    let ascending = [
        ("9", "10"),
        ("9.5", "10"),
        ("0.05", "0.5"),
        ("-10", "-9.5"),
        ("-0.55", "-0.5"),
        ("-1", "0"),
        ("999", "1.5e3"),
        ("0FFFFFFF", "10000000"),
        ("000009E9", "00001000"),
        ("0/FFFFFF", "0/1000000"),
        ("2024-03-01", "infinity"),
        ("2024-03-01T12:00:00Z", "2024-03-01T10:00:00-03:00"),
        ("2024-03-01T12:00:00", "2024-03-01 12:00:00.5"),
    ];
    assert_newer_wins(&ascending).await;
    let slashed = [("2024/03/01 10:00:00.25", "2024/03/01 10:00:00.5"), ("2024/9/30", "2024/10/1")];
    assert_newer_wins(&slashed).await;
    assert_newer_wins(&[("20240301T100000.25Z", "20240301T100000.5Z")]).await;
}

async fn assert_newer_wins(ascending: &[(&str, &str)]) {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    let keys = || longs(0..ascending.len() as i64);
    // The newer row comes first, so that it can win only by its watermark.
    let newer = texts(ascending.iter().map(|pair| pair.1));
    world
        .load(Tick::delta(1).with("t", [("id", keys()), ("w", newer.clone()), ("v", newer)]))
        .await;
    let older = texts(ascending.iter().map(|pair| pair.0));
    world
        .load(Tick::delta(2).with("t", [("id", keys()), ("w", older.clone()), ("v", older)]))
        .await;

    let expected = rows(ascending.iter().map(|pair| pair.1));
    assert_eq!(world.rows("silver.t", "w").await, expected);
    assert_eq!(
        world.query("select w from silver.t_history where is_current").await.unwrap(),
        expected
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn one_with_two_readings_fails_its_table_with_the_remedy() {
    for text in
        ["01/02/2024", "1.2.24 10:00", "1,5", "5 Mar 2024", "15jan2024", "2024/01/02 3:00 PM"]
    {
        let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
        let status = world.load(row(1, Some(text), "a")).await;
        assert_eq!(status.status, Status::Failed, "{text}");
        let reason = status.reason.unwrap();
        assert!(reason.contains("watermark w") && reason.contains("silver.columns"), "{reason}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dates_in_two_spellings_fail_their_table() {
    for older in ["20240301235959", "2024-03-01", "2024/03/01", "20240301T235959"] {
        let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
        world.load(row(1, Some(older), "old")).await;
        let reason = world.load(row(2, Some("20240302"), "new")).await.reason.unwrap();
        assert!(reason.contains("watermark w") && reason.contains("silver.columns"), "{reason}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_without_a_watermark_removes_what_came_before_it_in_any_order() {
    let ticks = [row(1, Some("9"), "old"), row(2, None, "gone"), row(3, Some("1"), "new")];
    for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 2, 0]] {
        for stages in [0, 3] {
            let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
            for at in order {
                world.admit(&ticks[at]).await.unwrap();
                world.run(&Stage::ALL[..stages]).await;
            }
            world.run(&Stage::ALL).await;
            assert_eq!(world.rows("silver.t", "v").await, ["new"], "{order:?}");
            assert_eq!(
                world.rows("silver.t_history", "v is_current").await,
                ["new|true", "old|false"]
            );
            world.undo(&id(3)).await;
            assert_eq!(world.rows("silver.t", "v").await, [""; 0]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sending_such_a_delete_again_with_its_neighbours_adds_no_version() {
    let world = World::defined(&[("contracts/t.yml", CONTRACT)]).await;
    for number in 1..3 {
        let watermarks = texts([Some("5"), None, Some("1")]);
        let log = [("id", longs([1; 3])), ("w", watermarks), ("v", texts(["old", "gone", "new"]))];
        world.load(Tick::delta(number).with("t", log)).await;
        assert_eq!(world.rows("silver.t_history", "v is_current").await, ["new|true", "old|false"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_under_a_previous_name_is_no_resend() {
    let contract = "table_name: t\nprimary_key: [id]
schema: [{name: id, type: long}, {name: total, type: long, previous_names: [valor]}]";
    let world = World::defined(&[("contracts/t.yml", contract)]).await;
    for (number, valor) in [(1, 10), (2, 99)] {
        let columns = [("id", longs([1])), ("valor", longs([valor])), ("total", longs([None]))];
        world.load(Tick::delta(number).with("t", columns)).await;
    }
    assert_eq!(world.rows("silver.t", "total").await, ["99"]);
}
