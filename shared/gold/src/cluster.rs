//! Hands a whole run to a cluster, and does that run's work on the cluster's machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ticklake_context::{Context, Error, FileSizes, Result};
use ticklake_core::Stage;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::TableId;
use ticklake_incremental::{Input, Inputs, Part, bind};
use ticklake_jobs::{
    FileLists, Job, PackedRows, PackedSchema, Rows, Sink, Source, Work, files_in, is_large, result,
};
use ticklake_journal::Staging;
use ticklake_sql::{Relation, Session};
use ticklake_state::StoredRows;
use ticklake_tables::DataFile;

use crate::place::{Place, RangedFile};
use crate::recipe::Recipe;
use crate::write;

#[derive(Serialize, Deserialize)]
struct Order {
    place: SentPlace,
    task: Task,
}

#[derive(Serialize, Deserialize)]
enum Task {
    /// Store a part's rows. `folders` has one for each of the job's lists of files.
    Write { recipe: Box<Recipe>, shape: String, folders: BTreeMap<String, String> },
    /// See [`Place::digest`].
    Digest,
}

#[derive(Serialize, Deserialize)]
struct SentPlace {
    table: TableId,
    is_published: bool,
    schema: PackedSchema,
    origens: Option<Arc<[String]>>,
}

#[derive(Serialize, Deserialize)]
struct SentFile {
    file: DataFile,
    /// `None` where no column is ranged.
    ranges: Option<PackedRows>,
}

/// A step's way to the cluster. Its methods return `None` where the step has to do the work itself.
pub(crate) struct Handover<'a> {
    pub staging: &'a Staging,
    pub id: &'a TableId,
    pub place: &'a Place,
}

impl Handover<'_> {
    pub async fn write(
        &self,
        session: &Session,
        recipe: &Recipe,
        part: &Part,
        inputs: &Inputs,
    ) -> Result<Option<StoredRows>> {
        let Self { staging, place, .. } = self;
        if !is_large(&staging.cx, part.inputs(inputs).into_iter().flat_map(|input| &input.files)) {
            return Ok(None);
        }
        let mut folders = BTreeMap::new();
        let mut lists = FileLists::new();
        for (name, input) in part.named_inputs(inputs) {
            folders.insert(name.clone(), input.folder.to_string());
            lists.insert(name, input.files.iter().map(DataFile::without_stats).collect());
        }
        let task = Task::Write { recipe: Box::new(recipe.clone()), shape: part.shape(), folders };
        let Some(sent) = self.run::<Vec<SentFile>>(task, lists).await? else { return Ok(None) };
        let ranged = sent.into_iter().flatten().map(|SentFile { file, ranges }| RangedFile {
            file,
            ranges: ranges.map(|rows| rows.0.columns().to_vec()).unwrap_or_default(),
        });
        let ranged: Vec<_> = ranged.collect();
        let files: Vec<_> = ranged.iter().map(|it| it.file.clone()).collect();
        if are_slivers(&files, staging.cx.settings.sizes) {
            return self.gather(session, &files).await.map(Some);
        }
        staging.adopt(&place.folder, &files);
        write::check_bytes(&staging.cx, files.iter().map(|file| file.bytes).sum())?;
        staging.cx.settings.observer.advance(files.iter().map(|file| file.rows).sum());
        place.list(staging, ranged).await.map(Some)
    }

    /// Writes the rows of `files` again, here, and deletes those.
    async fn gather(&self, session: &Session, files: &[DataFile]) -> Result<StoredRows> {
        let Self { staging, place, .. } = self;
        let slivers = staging.child();
        slivers.adopt(&place.folder, files);
        let rows = Relation::of_files("slivers", place.schema.clone(), &place.folder, files)?;
        let stored = write::write(staging, session, place, session.optimize(&rows)?).await;
        slivers.discard().await;
        stored
    }

    pub async fn digest(&self, files: &[DataFile]) -> Result<Option<u128>> {
        if !is_large(&self.staging.cx, files) {
            return Ok(None);
        }
        let files = files.iter().map(DataFile::without_stats).collect();
        let digests = self.run::<[u8; 16]>(Task::Digest, [(self.id.to_string(), files)].into());
        let sum =
            |all: Vec<_>| all.into_iter().map(u128::from_be_bytes).fold(0, u128::wrapping_add);
        Ok(digests.await?.map(sum))
    }

    async fn run<T: serde::de::DeserializeOwned>(
        &self,
        task: Task,
        files: FileLists,
    ) -> Result<Option<Vec<T>>> {
        let place = SentPlace {
            table: self.id.clone(),
            is_published: self.place.folder != self.place.state_folder,
            schema: PackedSchema(self.place.schema.clone()),
            origens: self.place.origens.clone(),
        };
        ticklake_jobs::run(self.staging, Stage::Gold, &Order { place, task }, files).await
    }
}

/// Each task writes files of its own, so a small result comes in many that are nearly empty.
fn are_slivers(files: &[DataFile], sizes: FileSizes) -> bool {
    let rows: u64 = files.iter().map(|file| file.rows).sum();
    let bytes: u64 = files.iter().map(|file| file.bytes).sum();
    files.len() > 1
        && rows < (files.len() * sizes.tail_rows()) as u64
        && bytes <= FileSizes::FILE_BYTES as u64
}

/// What a machine of the cluster is to do for a job of gold's. `cx` is of the job's scope. `None`
/// if its plan has come out otherwise than the coordinator's.
pub async fn work_of(cx: &Context, job: &Job) -> Result<Option<Work>> {
    let Order { place, task } = Order::deserialize(&job.order).map_err(Error::of_cluster)?;
    let new_place = if place.is_published { Place::of_table } else { Place::beside_table };
    let place = Place { origens: place.origens, ..new_place(cx, &place.table, place.schema.0) };
    let Task::Write { recipe, shape, folders } = task else {
        return Ok(Some(Work { source: Source::Files, sink: Arc::new(Digester(place)) }));
    };
    let mut inputs = Inputs::new();
    for (name, folder) in folders {
        let folder = Path::parse(folder).map_err(Error::of_cluster)?;
        if !folder.prefix_matches(&layout::scope(&cx.scope)) {
            return Err(Error::of_cluster(format!("a job of {} may not read {folder}", cx.scope)));
        }
        let files = job.files.get(&name).cloned().unwrap_or_default();
        inputs.insert(name, Input { folder, files, ranges: Vec::new(), changed: None });
    }
    let Some(plan) = recipe.follow(cx, &shape).await? else { return Ok(None) };
    let source = Source::Query(Box::new(bind(&plan, &inputs)?));
    Ok(Some(Work { source, sink: Arc::new(Writer(place)) }))
}

struct Writer(Place);

#[async_trait]
impl Sink for Writer {
    async fn take(&self, staging: &Staging, rows: Rows) -> Result<Value> {
        let mut sent = Vec::new();
        for RangedFile { file, ranges } in write::write_files(staging, &self.0, vec![rows]).await? {
            let columns = ranges.into_iter().map(|range| ("range", range, true));
            let ranges = match columns.len() {
                0 => None,
                _ => Some(PackedRows(RecordBatch::try_from_iter_with_nullable(columns)?)),
            };
            sent.push(SentFile { file, ranges });
        }
        result(sent)
    }
}

struct Digester(Place);

#[async_trait]
impl Sink for Digester {
    async fn take(&self, staging: &Staging, rows: Rows) -> Result<Value> {
        result(self.0.digest(staging, files_in(rows).await?).await?.to_be_bytes())
    }
}
