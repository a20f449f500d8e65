//! Gold that is refreshed from the changes: it equals a whole computation, and costs what changed.

mod clock;
mod costs;
mod mishaps;
mod shapes;
mod waves;

use std::sync::Arc;

use object_store::memory::InMemory;
use ticklake_context::FileSizes;
use ticklake_core::control::status::Status;
use ticklake_gold::Verdict;
use ticklake_state::{RefreshWay, StepRefresh};

use crate::support::{Tick, World, longs, texts};

const SCHEMA: &str = "primary_key: [id]
schema: [{name: id, type: long}, {name: k, type: long}, {name: n, type: long}, {name: s, type: string}]
silver: {deleted_when: \"s = 'gone'\"}";

/// A row of `a` or `b`: its `id`, `k`, `n` and `s`.
type Row<'a> = (i64, Option<i64>, Option<i64>, Option<&'a str>);

fn row(id: i64, k: i64, n: i64, s: &str) -> Row<'_> {
    (id, Some(k), Some(n), Some(s))
}

fn with_rows(tick: Tick, table: &str, rows: &[Row]) -> Tick {
    let columns = [
        ("id", longs(rows.iter().map(|row| row.0))),
        ("k", longs(rows.iter().map(|row| row.1))),
        ("n", longs(rows.iter().map(|row| row.2))),
        ("s", texts(rows.iter().map(|row| row.3))),
    ];
    tick.with(table, columns)
}

fn source(sql: &str) -> String {
    format!("sources: [{{origem: o, sql: {}}}]", serde_json::json!(sql))
}

/// Each of `gold` is a table's name, and the rest of its file.
async fn deploy(world: &World, gold: &[(&str, String)]) {
    let mut files = vec![
        ("contracts/a.yml".to_owned(), format!("table_name: a\n{SCHEMA}")),
        ("contracts/b.yml".to_owned(), format!("table_name: b\n{SCHEMA}")),
        ("mappings/m.csv".to_owned(), "s|label\nx|ex\ny|why\n".to_owned()),
        ("pipeline.yml".to_owned(), "timezone: Asia/Kolkata".to_owned()),
    ];
    for (name, rest) in gold {
        files.push((format!("gold/{name}.yml"), format!("table_name: {name}\n{rest}")));
    }
    let files: Vec<_> = files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect();
    world.deploy(&files).await.unwrap();
}

/// In it, no table is too small to be refreshed from its changes.
async fn world_of(file_rows: usize, gold: &[(&str, String)]) -> World {
    let sizes = FileSizes { file_rows, incremental_bytes: 0, ..FileSizes::default() };
    let world = World::over(Arc::new(InMemory::new()), sizes);
    deploy(&world, gold).await;
    world
}

async fn send(world: &World, number: usize, table: &str, rows: &[Row<'_>]) {
    let status = world.load(with_rows(Tick::delta(number), table, rows)).await;
    assert_eq!((status.status, status.reason), (Status::Done, None));
}

async fn refreshes(world: &World, table: &str) -> Vec<StepRefresh> {
    let overview = ticklake_inspect::overview(&world.engine().context(&world.scope)).await;
    overview.unwrap().tables.remove(&table.parse().unwrap()).unwrap().refreshes
}

/// Of the table's first step that ran.
async fn way(world: &World, table: &str) -> (RefreshWay, String) {
    let first = refreshes(world, table).await.remove(0);
    (first.way, first.reason.unwrap_or_default())
}

async fn verdicts(world: &World) -> Vec<(String, Verdict)> {
    let verdicts = ticklake_gold::verify(&world.engine().context(&world.scope)).await.unwrap();
    verdicts.into_iter().map(|(name, verdict)| (name.to_string(), verdict)).collect()
}

async fn assert_all_equal(world: &World) {
    for (name, verdict) in verdicts(world).await {
        assert!(matches!(verdict, Verdict::Equal { .. }), "{name}: {verdict:?}");
    }
}
