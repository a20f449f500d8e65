//! Answers queries as `ticklake query` does, without starting a process for each.
//!
//! It reads `{"lake", "org", "pipeline", "sql"}` from each line of its input, and writes one line:
//! `{"types", "rows"}`, or a reason under `refused` (in planning), `failed` (on the rows) or
//! `panicked`. Its one optional argument is a correction to leave out.
//!
//! A line `{"definition", "ticks", "org", "pipeline"}` has a folder and some ZIPs. They are taken to
//! gold in a lake in memory, which the lake `""` then stands for. However small, the gold tables are
//! refreshed from their changes. The reply has each table's `refreshes`, tick by tick, and `failures`.
//!
//! With `"cluster": URL` and an empty folder as `lake`, silver and gold are first made at the last tick
//! but one, on that cluster. With `"uncut": true` too, each query runs there as one plan.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use serde_json::{Value, json};
use ticklake_context::{Cluster, FileSizes, Settings};
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::ticks::admission::{self, Headers, Upload};
use ticklake_core::{Lake, Scope, Stage};
use ticklake_definition::Bundle;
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
        let folder = field("lake").unwrap_or_default();
        let is_new_lake = request.get("ticks").is_some();
        let engine = match open.take() {
            Some((known, engine)) if known == folder && !is_new_lake => engine,
            _ => engine_on(folder, &request)?,
        };
        open = Some((folder.to_owned(), engine.clone()));
        let scope = Scope::new(field("org")?, field("pipeline")?)?;
        let task = if is_new_lake {
            let ticks = serde_json::from_value(request["ticks"].clone())?;
            let followed = follow(engine, scope, field("definition")?.into(), ticks);
            runtime.spawn(async {
                followed.await.unwrap_or_else(|error| json!({"failed": error.to_string()}))
            })
        } else {
            runtime.spawn(answer(engine, scope, field("sql")?.to_owned()))
        };
        let reply = runtime.block_on(task);
        println!("{}", reply.unwrap_or_else(|panic| json!({"panicked": panic.to_string()})));
    }
    Ok(())
}

fn engine_on(folder: &str, request: &Value) -> Result<Engine, Box<dyn Error>> {
    let lake = match folder {
        "" => Lake::new(Arc::new(InMemory::new())),
        _ => Lake::new(Arc::new(LocalFileSystem::new_with_prefix(folder)?))
            .located("file".into(), format!("{folder}/")),
    };
    let incremental_bytes = if request["uncut"] == true { u64::MAX } else { 0 };
    let cluster = request["cluster"].as_str().map(|url| Arc::new(Scheduler(url.into())) as _);
    let services = Services {
        lake,
        queue: Arc::new(Mailbox::<Message>::default()),
        clock: Arc::new(SystemClock),
    };
    let settings = Settings {
        threads: 2,
        without_correction: std::env::args().nth(1),
        sizes: FileSizes { file_rows: 8, incremental_bytes, ..FileSizes::default() },
        cluster,
        ..Settings::default()
    };
    Ok(Engine::new(services, settings))
}

/// By its URL. It takes all work, however small.
#[derive(Debug)]
struct Scheduler(String);

#[async_trait]
impl Cluster for Scheduler {
    fn min_bytes(&self) -> u64 {
        0
    }

    async fn run(&self, job: Vec<u8>) -> ticklake_context::Result<Vec<u8>> {
        let ask = async {
            let client = reqwest::Client::builder().no_proxy().build()?;
            let request = client.post(format!("{}{}", self.0, ticklake_jobs::JOBS_ROUTE));
            request.header("content-type", "application/json").body(job).send().await?.bytes().await
        };
        Ok(ask.await.map_err(ticklake_context::Error::of_cluster)?.into())
    }
}

async fn follow(
    engine: Engine,
    scope: Scope,
    definition: PathBuf,
    ticks: Vec<PathBuf>,
) -> Result<Value, Box<dyn Error + Send + Sync>> {
    let cx = engine.context(&scope);
    ticklake_definition::deploy(
        cx.lake(),
        &scope.pipeline,
        &Bundle::read_dir(&definition)?,
        cx.now(),
    )
    .await?;
    let waiting = if cx.settings.cluster.is_some() { ticks.len().saturating_sub(2) } else { 0 };
    let mut refreshes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (number, tick) in ticks.into_iter().enumerate() {
        let zip = Upload::File(tick).inspect(cx.lake()).await?;
        admission::admit(&cx.services, &scope, &Headers::default(), zip).await?;
        let stages = if number < waiting { &[Stage::Bronze][..] } else { &Stage::ALL };
        for &stage in stages {
            let _ = engine.run(&scope, stage).await?;
        }
        for (name, table) in ticklake_inspect::overview(&cx).await?.tables {
            refreshes.entry(name).or_default().extend(table.refreshes);
        }
    }
    let [.., gold] = ticklake_inspect::overview(&cx).await?.progress;
    Ok(json!({"refreshes": refreshes, "failures": gold.failures}))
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
    let names: Vec<_> = answer.schema.fields().iter().map(|field| field.name()).collect();
    json!({"names": names, "types": types, "rows": rows})
}
