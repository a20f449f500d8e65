//! Silver: rules, changes of contract, re-sends and failures.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Float64Array};
use ticklake_core::Stage;
use ticklake_core::control::status::Status;
use ticklake_core::model::message::Message;
use ticklake_tables::{Commit, Table, Txn};

use crate::support::{Tick, World, id, longs, rows, texts};

async fn deploy(world: &World, rest: &str) {
    world
        .deploy(&[("contracts/t.yml", &format!("table_name: t\nprimary_key: [id]\n{rest}"))])
        .await
        .unwrap();
    world.run(&Stage::ALL).await;
}

async fn keyed(rest: &str) -> World {
    let world = World::new();
    deploy(&world, rest).await;
    world
}

fn typed(kind: &str) -> String {
    format!("schema: [{{name: id, type: long}}, {{name: v, type: \"{kind}\"}}]")
}

fn values<const N: usize>(tick: Tick, ids: [i64; N], values: [&str; N]) -> Tick {
    tick.with("t", [("id", longs(ids)), ("v", texts(values))])
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_failure_is_named_and_a_throwing_row_fails_alone() {
    let world = keyed(
        "schema: [{name: id, type: long}, {name: n, type: integer}, {name: v, type: string, nullable: false}]
quality: [{name: small, check: n < 50}, {name: odd, check: n % 2 = 1, on_fail: warn}]
silver: {columns: {share: 100 / N, twice: share * 2}, deleted_when: v = 'gone'}",
    )
    .await;
    let ids = longs([Some(1), Some(2), Some(3), Some(4), None, Some(6), Some(7), None]);
    let numbers = texts(["4", "0", "x", "5", "60", "1", "x", "x"]);
    let names = texts([
        Some("a"),
        Some("a"),
        Some("a"),
        None,
        Some("a"),
        Some("a"),
        Some("gone"),
        Some("gone"),
    ]);
    world.load(Tick::delta(1).with("t", [("id", ids), ("n", numbers), ("v", names)])).await;
    assert_eq!(world.rows("silver.t", "id share twice").await, rows(["1|25|50", "6|100|200"]));
    let expected = [
        "1|error:share|-",
        r#"2|type:n|{"n":"x"}"#,
        "3|not_null:v|-",
        "4|small,primary_key|-",
        r#"7|primary_key|{"n":"x"}"#,
    ];
    assert_eq!(
        world
            .rows("quarantine.t", "_metadata_source_row _metadata_failed_rules _metadata_rescued")
            .await,
        rows(expected)
    );
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await.unwrap();
    assert_eq!(overview.tables[&"t".parse().unwrap()].warnings["odd"], 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn dates_subtract_to_days() {
    let world = keyed(
        "silver: {columns: {noites: cast(saida - entrada as int), futura: saida > current_date}}",
    )
    .await;
    let day = |day| Arc::new(Date32Array::from(vec![day])) as ArrayRef;
    world
        .load(
            Tick::delta(1)
                .with("t", [("id", longs([1])), ("entrada", day(10)), ("saida", day(13))]),
        )
        .await;
    assert_eq!(world.rows("silver.t", "noites futura").await, ["3|false"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn widening_a_type_brings_rows_back_and_later_values_stay_exact() {
    let world = keyed(&typed("integer")).await;
    world.load(values(Tick::delta(1), [1, 2, 3], ["1", "3000000000", "ten"])).await;
    deploy(&world, &typed("long")).await;
    assert_eq!(world.rows("silver.t", "id v").await, rows(["1|1", "2|3000000000"]));
    deploy(&world, &typed("string")).await;
    world.load(values(Tick::delta(2), [4, 5], ["007", "8"])).await;
    assert_eq!(world.rows("silver.t", "v").await, rows(["1", "3000000000", "ten", "007", "8"]));
    assert_eq!(world.rows("quarantine.t", "id").await, rows([""; 0]));
    deploy(&world, &typed("byte")).await;
    assert_eq!(
        world.rows("quarantine.t", "id _metadata_failed_rules").await,
        rows(["2|type:v", "3|type:v"])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_finer_decimal_is_not_rounded_to_the_scale_that_bronze_has() {
    let world = keyed(&typed("decimal(9,2)")).await;
    let price = |number| {
        Tick::delta(number).with(
            "t",
            [
                ("id", longs([number as i64])),
                ("v", Arc::new(Float64Array::from(vec![1.2345])) as ArrayRef),
            ],
        )
    };
    world.load(price(1)).await;
    deploy(&world, &typed("decimal(9,4)")).await;
    world.load(price(2)).await;
    assert_eq!(world.rows("silver.t", "id v").await, rows(["1|1.2300", "2|1.2345"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renamed_column_carries_on_under_either_name() {
    let world = keyed(&typed("long")).await;
    world.load(values(Tick::delta(1), [1, 2], ["1", "two"])).await;
    deploy(
        &world,
        "schema: [{name: id, type: long}, {name: total, type: string, previous_names: [V]}]",
    )
    .await;
    world.load(values(Tick::delta(2), [3], ["3"])).await;
    world.load(Tick::delta(3).with("t", [("id", longs([4])), ("Total", longs([4]))])).await;
    assert_eq!(world.rows("silver.t", "id total").await, rows(["1|1", "2|two", "3|3", "4|4"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hash_from_before_a_column_was_declared_hides_no_change() {
    let world = keyed("schema: [{name: id, type: long}]").await;
    world.load(values(Tick::delta(1), [1], ["x"])).await;
    deploy(&world, &typed("string")).await;
    assert_eq!(world.rows("silver.t", "v").await, ["x"]);
    world.load(Tick::delta(2).with("t", [("id", longs([1]))])).await;
    assert_eq!(world.rows("silver.t", "v").await, ["-"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unchanged_resend_rewrites_nothing_and_still_beats_a_late_tick() {
    let world = keyed("").await;
    world.load(values(Tick::full(1), [2, 1], ["b", "a"])).await;
    let files = world.files("silver.t").await;
    world.load(values(Tick::full(2), [1, 2], ["a", "b"])).await;
    world.load(values(Tick::delta(4), [1], ["a"])).await;
    world.load(values(Tick::delta(3), [1], ["late"])).await;
    assert_eq!((world.files("silver.t").await, world.commits("silver.t").await.len()), (files, 1));
    let Some(Message::SilverCompleted(last)) = world.queue.take().pop() else {
        panic!("no completion")
    };
    assert_eq!((last.subject.tick, last.tables), (id(3), Vec::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_is_announced_though_another_of_its_tables_fails_later() {
    let world = World::new();
    let break_only = async |broken: &str| {
        let contract = |table: &str| {
            let column = if table == broken { "absent" } else { "id" };
            format!("table_name: {table}\nprimary_key: [id]\nsilver: {{columns: {{x: {column}}}}}")
        };
        let (a, b) = (contract("a"), contract("b"));
        world.deploy(&[("contracts/a.yml", &a), ("contracts/b.yml", &b)]).await.unwrap();
        world.run(&Stage::ALL).await;
    };
    let announced = || {
        let messages = world.queue.take();
        messages.iter().filter(|message| matches!(message, Message::SilverCompleted(_))).count()
    };

    break_only("a").await;
    world
        .load(Tick::delta(1).with("a", [("id", longs([1]))]).with("b", [("id", longs([1]))]))
        .await;
    assert_eq!(announced(), 0);
    break_only("b").await;
    assert_eq!((world.status(&id(1)).await.status, announced()), (Status::Done, 1));
    break_only("neither").await;
    assert_eq!(announced(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_update_rewrites_only_the_file_that_has_its_key() {
    let mut world = keyed("").await;
    world.settings.sizes.file_rows = 100;
    world
        .load(
            Tick::full(1).with("t", [("id", longs((0..1000).rev())), ("v", texts(["old"; 1000]))]),
        )
        .await;
    let before = world.files("silver.t").await;
    world.load(values(Tick::delta(2), [555], ["new"])).await;
    let after = world.files("silver.t").await;
    assert!(before.len() >= 10);
    assert_eq!(after.iter().filter(|file| !before.contains(file)).count(), 1);
    assert_eq!(
        world
            .query("select count(*), max(id) filter (where v = 'new') from silver.t")
            .await
            .unwrap(),
        ["1000|555"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_exceed_the_memory_limit_are_sorted_on_disk() {
    let mut world = keyed("").await;
    world.settings.memory_bytes = 10 << 20;
    world.settings.sizes.file_rows = 20_000;
    let count = 150_000;
    world
        .load(Tick::full(1).with(
            "t",
            [
                ("id", longs((0..count).map(|row| row * 7919 % (count / 2)))),
                ("row", longs(0..count)),
            ],
        ))
        .await;
    let found =
        world.query("select count(distinct id), count(*), min(row) from silver.t").await.unwrap();
    assert_eq!(found, [format!("{0}|{0}|{0}", count / 2)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_table_stops_neither_bronze_nor_other_tables_and_a_deploy_clears_it() {
    let contracts = |check| [("contracts/t.yml", check), ("contracts/u.yml", "table_name: u")];
    let world =
        World::defined(&contracts("table_name: t\nquality: [{name: r, check: nope > 0}]")).await;
    let failed = world.load(values(Tick::delta(1), [1], ["a"])).await;
    assert_eq!((failed.status, failed.stage), (Status::Failed, Some(Stage::Silver)));
    assert!(
        failed
            .reason
            .as_ref()
            .is_some_and(|reason| reason.contains("t.yml:2") && reason.contains("nope")),
        "{failed:?}"
    );
    assert_eq!(
        world.load(Tick::delta(2).with("u", [("id", longs([2]))])).await.status,
        Status::Done
    );
    world.queue.take();
    world.deploy(&contracts("table_name: t")).await.unwrap();
    world.run(&Stage::ALL).await;
    assert_eq!(
        (world.status(&id(1)).await.status, world.rows("silver.t", "id").await),
        (Status::Done, rows([1]))
    );
    assert_eq!(
        world.queue.take().iter().map(|message| message.subject().tick.clone()).collect::<Vec<_>>(),
        [id(1)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_commit_by_another_program_doubles_and_loses_nothing() {
    let world = keyed("").await;
    world.load(values(Tick::delta(1), [1, 2], ["a", "b"])).await;
    for table in ["bronze.t", "silver.t"] {
        let folder = world.folder(table);
        let old = world.snapshot(table).await.unwrap().files;
        let new = ticklake_tables::DataFile { path: "optimized.parquet".into(), ..old[0].clone() };
        object_store::ObjectStoreExt::copy(
            world.lake().store(),
            &old[0].key(&folder),
            &new.key(&folder),
        )
        .await
        .unwrap();
        let optimize = Commit { add: vec![new], remove: old, compacts: true, ..Commit::default() };
        let txn = Txn {
            app_id: "other",
            number: 9,
            base: Some(0),
            append_only: false,
            at: chrono::Utc::now(),
        };
        Table::new(world.lake().store(), folder).commit(&optimize, txn).await.unwrap();
    }
    world.load(values(Tick::delta(2), [2], ["c"])).await;
    assert_eq!(world.rows("bronze.t", "id v").await, rows(["1|a", "2|b", "2|c"]));
    assert_eq!(world.rows("silver.t", "id v").await, rows(["1|a", "2|c"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schema_without_the_watermark_types_some_columns_and_keeps_the_rest() {
    let world = keyed("incremental: {watermark_column: changed}\nschema: [{name: id, type: string}]\nsilver: {deleted_when: v = 'gone'}").await;
    let tick = |number, values| {
        Tick::delta(number).with(
            "t",
            [("id", longs([1, 2])), ("changed", longs([1, 1])), ("v", texts::<&str>(values))],
        )
    };
    world.load(tick(1, ["a", "b"])).await;
    world.load(tick(2, ["c", "gone"])).await;
    assert_eq!(
        world.query("select id || '!', changed, v from silver.t").await.unwrap(),
        ["1!|1|c"]
    );
}
