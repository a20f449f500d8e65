//! How a tick enters the lake: its ZIP, its record, its marker, then its message.
//!
//! Each write is put-if-absent or repeatable, so a second call for the same tick completes whatever
//! the first left undone, and two calls with different content cannot both succeed.

use crate::PipelineName;
use crate::ticks::replay;
use std::io::Cursor;
use std::path::PathBuf;

use bytes::Bytes;
use chrono::TimeDelta;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, WriteMultipart};
use tokio::io::AsyncReadExt;

use crate::model::message::{BronzeIngest, Message, Subject};
use crate::model::tick::{Arrival, Envelope, Retry, TickRecord, Verdict};
use crate::model::{layout, manifest};
use crate::ports::Services;
use crate::store::offboarding;
use crate::store::pending::{self, Marker};
use crate::ticks::archive::Archive;
use crate::ticks::attempts::LatestAttempt;
use crate::ticks::declared::Declared;
use crate::ticks::ranged;
use crate::{Dt, Error, Lake, Mode, Put, Refusal, Result, Scope, Stage, TickId};

pub const DEFAULT_MAX_ZIP_BYTES: u64 = 500 << 20;
const PART_BYTES: usize = 8 << 20;

/// What the sender says about a tick outside its ZIP. The manifest may not contradict it.
#[derive(Clone, Debug, Default)]
pub struct Headers {
    pub tick: Option<TickId>,
    pub mode: Option<Mode>,
    pub dt: Option<Dt>,
    pub project_id: Option<String>,
}

/// A ZIP that is not yet in the `incoming` folder.
#[derive(Clone, Debug)]
pub enum Upload {
    Bytes(Bytes),
    /// A local file, whose name gives the tick id where nothing else does.
    File(PathBuf),
    /// An object at a [`layout::upload`] key, which the caller deletes afterwards.
    Stored(ObjectMeta),
}

/// A tick that is durable and certain to be processed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admitted {
    pub record: TickRecord,
    /// Whether an earlier call had admitted it.
    pub replay: bool,
}

/// An upload whose directory and manifest have been read.
#[derive(Debug)]
pub struct Inspected {
    pub archive: Archive,
    upload: Upload,
    pub(crate) bytes: u64,
}

impl Inspected {
    /// See [`Archive::content_digest`].
    pub(crate) async fn content_digest(&self, lake: &Lake) -> Result<Option<String>> {
        match &self.upload {
            Upload::Bytes(zip) => ranged::content_digest_blocking(Cursor::new(zip.clone())).await,
            Upload::Stored(object) => replay::stored_content_digest(lake, &object.location).await,
            Upload::File(path) => {
                let file = std::io::BufReader::new(std::fs::File::open(path)?);
                ranged::content_digest_blocking(file).await
            }
        }
    }
}

impl Upload {
    pub async fn inspect(self, lake: &Lake) -> Result<Inspected> {
        let (archive, bytes) = match &self {
            Self::Bytes(zip) => {
                (ranged::read_blocking(Cursor::new(zip.clone())).await?, zip.len() as u64)
            }
            Self::Stored(object) => (ranged::read_archive(lake, object).await?, object.size),
            Self::File(path) => {
                let file = std::fs::File::open(path)?;
                let bytes = file.metadata()?.len();
                (ranged::read_blocking(std::io::BufReader::new(file)).await?, bytes)
            }
        };
        Ok(Inspected { archive, upload: self, bytes })
    }

    fn named_tick(&self) -> Option<TickId> {
        let Self::File(path) = self else { return None };
        TickId::from_file_name(path.file_name()?.to_str()?)
    }
}

/// Admits a ZIP whose sender still has it. A refusal leaves no record, so the id stays free.
pub async fn admit(
    services: &Services,
    scope: &Scope,
    headers: &Headers,
    zip: Inspected,
) -> Result<Admitted> {
    let lake = &services.lake;
    let stated = headers.tick.clone().or_else(|| zip.archive.manifest.tick_id.clone());
    let tick = stated.or_else(|| zip.upload.named_tick()).ok_or_else(|| {
        Refusal::BadArchive(format!(
            "the tick has no id: add \"tick_id\" to {}, or name the file <tick id>.zip",
            manifest::FILE_NAME
        ))
    })?;
    let envelope = envelope(services, scope, &tick, headers, &zip.archive)?;
    let key = layout::tick_record(scope, &tick);
    let (known, (), (), is_misspelt) = tokio::try_join!(
        lake.get::<TickRecord>(&key),
        lake.verify(),
        offboarding::refuse(lake, &scope.org),
        misspelt_pipeline(lake, &scope.pipeline)
    )?;
    let record = TickRecord {
        zip_name: layout::zip_name(&tick),
        tick,
        zip_bytes: zip.bytes,
        queued_at: services.clock.now(),
        arrival: Arrival::Admitted(envelope),
        retry: Retry::default(),
    };
    let admitted = match (known, is_misspelt) {
        (None, Some(refusal)) => return Err(refusal.into()),
        (None, None) => admit_new(services, scope, headers, record, &zip).await?,
        (Some(_), _) => {
            let admitted = judge_resend(lake, scope, &record).await?;
            if !replay::is_replay(lake, scope, &admitted.record, &zip).await? {
                return Err(Refusal::IdTaken(record.tick).into());
            }
            admitted
        }
    };
    announce(services, scope, &admitted.record).await?;
    Ok(admitted)
}

/// For an id that has no record, although a ZIP may be in its place already.
async fn admit_new(
    services: &Services,
    scope: &Scope,
    headers: &Headers,
    mut record: TickRecord,
    zip: &Inspected,
) -> Result<Admitted> {
    let lake = &services.lake;
    if let Put::Existing(object) = store_zip(lake, scope, &record.zip_key(scope), zip).await? {
        // The worker reads the stored ZIP, so the record must describe that one.
        let stored = ranged::read_archive(lake, &object)
            .await
            .and_then(|archive| Ok(envelope(services, scope, &record.tick, headers, &archive)?));
        record.arrival = match stored {
            Ok(stored) => Arrival::Admitted(stored),
            Err(Error::Refused(_)) => return Err(Refusal::IdTaken(record.tick).into()),
            Err(error) => return Err(error),
        };
        if !replay::is_replay(lake, scope, &record, zip).await? {
            return Err(Refusal::IdTaken(record.tick).into());
        }
    }
    register(lake, scope, record).await
}

/// The refusal for a pipeline that has no definition, in a lake where others have one. Its ticks
/// would end `done` in a bronze that nobody reads.
pub async fn misspelt_pipeline(lake: &Lake, pipeline: &PipelineName) -> Result<Option<Refusal>> {
    let defined = lake.folders(&layout::definitions()).await?;
    let is_known = defined.is_empty() || defined.iter().any(|name| name == pipeline.as_str());
    Ok((!is_known).then(|| Refusal::UnknownPipeline(pipeline.clone())))
}

/// Admits a ZIP that its sender put at `key`, an `incoming` key of `scope`, and sends no message.
/// Nobody is waiting for an answer, so a refusal is recorded too, and shows as `rejected`.
pub async fn admit_in_place(
    services: &Services,
    key: &Path,
    headers: &Headers,
    max_bytes: u64,
) -> Result<Admitted> {
    let lake = &services.lake;
    let (scope, tick) = layout::parse_incoming(key).ok_or_else(|| {
        Refusal::BadMessage(format!(
            "{key} is not a tick's key: use <org>/<pipeline>/incoming/<tick id>.zip"
        ))
    })?;
    let (object, (), offboarded) = tokio::try_join!(
        Declared::head(lake, key),
        lake.verify(),
        offboarding::read(lake, &scope.org)
    )?;
    if offboarded.is_some() {
        lake.delete(key).await?;
        return Err(Refusal::Offboarded(scope.org).into());
    }
    let (object, declared) = object.ok_or_else(|| {
        Refusal::BadMessage(format!("{key} does not exist: upload the ZIP before announcing it"))
    })?;
    let headers = &declared.or(headers);
    let examined = async {
        if object.size > max_bytes {
            return Err(Refusal::TooLarge { bytes: object.size, limit: max_bytes }.into());
        }
        let archive = ranged::read_archive(lake, &object).await?;
        archive.check_complete()?;
        if let Some(refusal) = misspelt_pipeline(lake, &scope.pipeline).await? {
            return Err(refusal.into());
        }
        Ok(envelope(services, &scope, &tick, headers, &archive)?)
    };
    let record = |arrival| TickRecord {
        tick: tick.clone(),
        zip_name: key.filename().unwrap_or_default().to_owned(),
        zip_bytes: object.size,
        queued_at: services.clock.now(),
        arrival,
        retry: Retry::default(),
    };
    let admitted = match examined.await {
        Ok(envelope) => register(lake, &scope, record(Arrival::Admitted(envelope))).await,
        Err(Error::Refused(refusal)) => {
            let refused = record(Arrival::Refused { reason: refusal.to_string() });
            if lake.create(&layout::tick_record(&scope, &tick), &refused).await? == Put::Created
                || LatestAttempt::read(lake, &scope, &tick)
                    .await?
                    .is_some_and(|it| it.ended_badly())
            {
                crate::ticks::failed_ticks::note(lake, &scope, &tick).await?;
            }
            Err(refusal.into())
        }
        Err(error) => return Err(error),
    };
    if !admitted.as_ref().is_ok_and(|admitted| !admitted.replay) {
        offer_to_erasures(lake, &scope, &tick).await?;
    }
    admitted
}

/// A ZIP that was refused, or was written over a finished tick's, is never loaded. Where keys were
/// erased or columns protected, this marker has bronze take those out of it all the same.
async fn offer_to_erasures(lake: &Lake, scope: &Scope, tick: &TickId) -> Result<()> {
    if !lake.list(&layout::erasure_records(scope)).await?.is_empty() {
        pending::mark(lake, scope, Stage::Bronze, &Marker::Tick(tick.clone())).await?;
    }
    Ok(())
}

/// Completes the admission of a tick whose sender has shown that it holds the recorded content.
pub async fn readmit(services: &Services, scope: &Scope, known: &TickRecord) -> Result<Admitted> {
    let admitted = judge_resend(&services.lake, scope, known).await?;
    announce(services, scope, &admitted.record).await?;
    Ok(admitted)
}

/// Refuses a tick from the future, which as a full tick would mask every later one.
pub fn check_date(services: &Services, tick: &TickId) -> Result<(), Refusal> {
    if tick.time() > services.clock.now() + TimeDelta::days(1) {
        return Err(Refusal::FromTheFuture(tick.clone()));
    }
    Ok(())
}

/// Sends the bronze-ingest message of an admitted tick.
pub async fn announce(services: &Services, scope: &Scope, record: &TickRecord) -> Result<()> {
    let Arrival::Admitted(envelope) = &record.arrival else { return Ok(()) };
    let name = if record.retry.corrected {
        layout::zip_name(&record.tick)
    } else {
        record.zip_name.clone()
    };
    let message = BronzeIngest {
        subject: Subject {
            scope: scope.clone(),
            tick: record.tick.clone(),
            project_id: envelope.project_id.clone(),
        },
        zip_key: services.lake.full_key(&layout::incoming(scope, &name)),
        mode: envelope.mode,
        dt: envelope.dt.clone(),
        queued_at: record.queued_at,
    };
    services.queue.publish(&[Message::BronzeIngest(message)]).await
}

pub(crate) fn envelope(
    services: &Services,
    scope: &Scope,
    tick: &TickId,
    headers: &Headers,
    archive: &Archive,
) -> Result<Envelope, Refusal> {
    let manifest = &archive.manifest;
    if let Some(stated) = manifest.org_id.as_ref().filter(|org| *org != scope.org.as_str()) {
        return Err(Refusal::OtherOrg { stated: stated.clone(), sender: scope.org.to_string() });
    }
    let lower = |id: &Option<String>| id.as_ref().map(|id| id.to_lowercase());
    agree("pipeline", manifest.pipeline.as_deref(), Some(scope.pipeline.as_str()))?;
    agree("tick_id", manifest.tick_id.as_ref(), Some(tick))?;
    agree("mode", Some(manifest.mode), headers.mode)?;
    agree("dt", manifest.dt.as_ref(), headers.dt.as_ref())?;
    agree("project_id", lower(&manifest.project_id), lower(&headers.project_id))?;
    check_date(services, tick)?;
    let project_id = headers.project_id.clone().or_else(|| manifest.project_id.clone());
    if project_id.as_ref().is_some_and(|id| id.len() > manifest::MAX_PROJECT_ID_BYTES) {
        return Err(Refusal::BadArchive(format!(
            "project_id is over the limit of {} bytes: send the project's UUID",
            manifest::MAX_PROJECT_ID_BYTES
        )));
    }
    Ok(Envelope {
        mode: manifest.mode,
        dt: manifest.dt.clone().or_else(|| headers.dt.clone()).unwrap_or_else(|| tick.dt()),
        project_id,
        digest: archive.digest(),
        tables_digest: Some(archive.tables_digest()),
        continues: manifest.continues.clone(),
    })
}

fn agree<T: PartialEq + ToString>(
    key: &str,
    stated: Option<T>,
    sent: Option<T>,
) -> Result<(), Refusal> {
    match (stated, sent) {
        (Some(stated), Some(sent)) if stated != sent => Err(Refusal::BadArchive(format!(
            "{} says {key} {:?}, but the tick was sent with {:?}: make them agree",
            manifest::FILE_NAME,
            stated.to_string(),
            sent.to_string()
        ))),
        _ => Ok(()),
    }
}

/// Writes the record and the marker of a tick whose ZIP is in place.
async fn register(lake: &Lake, scope: &Scope, record: TickRecord) -> Result<Admitted> {
    match lake.create(&layout::tick_record(scope, &record.tick), &record).await? {
        Put::Existing(_) => judge_resend(lake, scope, &record).await,
        Put::Created => {
            pending::mark(lake, scope, Stage::Bronze, &Marker::of_record(&record)).await?;
            Ok(Admitted { record, replay: false })
        }
    }
}

/// Judges what was sent under a known id by the tick's newest try, and by the two envelopes alone.
async fn judge_resend(lake: &Lake, scope: &Scope, sent: &TickRecord) -> Result<Admitted> {
    let tick = sent.tick.clone();
    let lost = || Error::damaged(layout::tick_record(scope, &tick), "not found");
    let LatestAttempt { record: known, outcome, .. } =
        LatestAttempt::read(lake, scope, &tick).await?.ok_or_else(lost)?;
    match (&known.arrival, &sent.arrival, outcome.map(|outcome| outcome.verdict)) {
        (Arrival::Refused { reason }, ..) => {
            Err(Refusal::AlreadyRejected { tick, reason: reason.clone() }.into())
        }
        (.., Some(Verdict::Rejected { reason })) => {
            Err(Refusal::AlreadyRejected { tick, reason }.into())
        }
        (Arrival::Admitted(first), Arrival::Admitted(again), verdict)
            if first.agrees_with(again) =>
        {
            if verdict.is_none() {
                pending::mark(lake, scope, Stage::Bronze, &Marker::of_record(&known)).await?;
            }
            Ok(Admitted { record: known, replay: true })
        }
        _ => Err(Refusal::IdTaken(tick).into()),
    }
}

pub(crate) async fn store_zip(
    lake: &Lake,
    scope: &Scope,
    key: &Path,
    zip: &Inspected,
) -> Result<Put<ObjectMeta>> {
    let store = lake.store();
    let put = async |bytes: Bytes| {
        store.put_opts(key, bytes.into(), PutMode::Create.into()).await.map(drop)
    };
    let written = match &zip.upload {
        Upload::Bytes(bytes) => put(bytes.clone()).await,
        Upload::Stored(object) => store.copy_if_not_exists(&object.location, key).await,
        Upload::File(path) if zip.bytes <= PART_BYTES as u64 => {
            put(tokio::fs::read(path).await?.into()).await
        }
        Upload::File(path) => {
            // A multipart upload cannot be conditional here, but a copy of it can.
            let upload = layout::upload(scope, uuid::Uuid::new_v4());
            upload_file(lake, path, &upload).await?;
            let copied = store.copy_if_not_exists(&upload, key).await;
            lake.delete(&upload).await?;
            copied
        }
    };
    match written {
        Ok(()) => Ok(Put::Created),
        Err(object_store::Error::AlreadyExists { .. }) => {
            let object = lake.head(key).await?;
            object.map(Put::Existing).ok_or(Error::Contended { key: key.to_string() })
        }
        Err(error) => Err(error.into()),
    }
}

async fn upload_file(lake: &Lake, path: &std::path::Path, key: &Path) -> Result<()> {
    if let Some(target) = lake.local_path(key) {
        // The kernel copies once, or shares the blocks, where the store would copy twice.
        let source = path.to_owned();
        let copy = move || {
            target.parent().map(std::fs::create_dir_all).transpose()?;
            let copied = std::io::copy(
                &mut std::fs::File::open(source)?,
                &mut std::fs::File::create(&target)?,
            );
            copied.inspect_err(|_| drop(std::fs::remove_file(&target)))
        };
        return Ok(tokio::task::spawn_blocking(copy)
            .await
            .map_err(std::io::Error::other)?
            .map(drop)?);
    }
    let mut file = tokio::fs::File::open(path).await?;
    file.set_max_buf_size(PART_BYTES);
    let mut writer =
        WriteMultipart::new_with_chunk_size(lake.store().put_multipart(key).await?, PART_BYTES);
    let copy = async {
        loop {
            let mut part = Vec::with_capacity(PART_BYTES);
            if file.read_buf(&mut part).await? == 0 {
                return Ok::<(), Error>(());
            }
            writer.wait_for_capacity(4).await?;
            writer.put(part.into());
        }
    };
    if let Err(error) = copy.await {
        // The first error is the one to report; a lifecycle rule clears what an abort leaves.
        let _ = writer.abort().await;
        return Err(error);
    }
    writer.finish().await?;
    Ok(())
}
