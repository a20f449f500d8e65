//! Answers queries as `ticklake query` does, without starting a process for each.
//!
//! It reads `{"lake", "org", "pipeline", "sql"}` from each line of its input, and writes one line:
//! `{"types", "rows"}`, or a reason under `refused` (in planning), `failed` (on the rows) or
//! `panicked`. Its one optional argument is a correction to leave out.

use std::error::Error;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use serde_json::{Value, json};
use ticklake_context::Settings;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::{Lake, Scope};
use ticklake_engine::Engine;
use ticklake_values::text_at;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As much as the command line gives its threads.
const STACK_BYTES: usize = 8 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let mut open: Option<(String, Engine)> = None;
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let field = |key: &str| request[key].as_str().ok_or(format!("the request has no {key}"));
        let folder = field("lake")?;
        let engine = match open.take() {
            Some((known, engine)) if known == folder => engine,
            _ => engine_on(folder)?,
        };
        open = Some((folder.to_owned(), engine.clone()));
        let scope = Scope::new(field("org")?, field("pipeline")?)?;
        let task = runtime.spawn(answer(engine, scope, field("sql")?.to_owned()));
        let reply = runtime.block_on(task);
        println!("{}", reply.unwrap_or_else(|panic| json!({"panicked": panic.to_string()})));
    }
    Ok(())
}

fn engine_on(folder: &str) -> Result<Engine, Box<dyn Error>> {
    let services = Services {
        lake: Lake::new(Arc::new(LocalFileSystem::new_with_prefix(folder)?)),
        queue: Arc::new(Mailbox::<Message>::default()),
        clock: Arc::new(SystemClock),
    };
    let without_correction = std::env::args().nth(1);
    Ok(Engine::new(services, Settings { threads: 2, without_correction, ..Settings::default() }))
}

async fn answer(engine: Engine, scope: Scope, sql: String) -> Value {
    let answer = match ticklake_inspect::query(&engine.context(&scope), &sql).await {
        Ok(answer) => answer,
        Err(error) => return json!({"refused": error.to_string()}),
    };
    let batches: Vec<RecordBatch> = match answer.batches.try_collect().await {
        Ok(batches) => batches,
        Err(error) => return json!({"failed": error.to_string()}),
    };
    let columns = batches.first().map_or(&[][..], RecordBatch::columns);
    let types: Vec<_> = columns.iter().map(|column| column.data_type().to_string()).collect();
    let mut rows: Vec<Vec<Option<String>>> = Vec::new();
    for batch in &batches {
        for row in 0..batch.num_rows() {
            rows.push(batch.columns().iter().map(|column| text_at(column, row)).collect());
        }
    }
    json!({"names": answer.columns, "types": types, "rows": rows})
}
