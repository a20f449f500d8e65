//! Puts an export in place, never over a newer one or over a file that ticklake did not write.
//!
//! The ZIP's comment is a [`Stamp`]. In a bucket, the write is conditional on the object whose
//! stamp was read. A directory has no such write, so there a draft is renamed into place, and each
//! writer first deletes the drafts of earlier entries. A stalled writer then either finds its draft
//! gone, or wrote it late enough to find that the journal has moved on.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use object_store::buffered::BufWriter;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};
use ticklake_context::{Context, Error, Result};
use ticklake_core::Stage;
use ticklake_core::model::layout;
use tokio::io::AsyncWriteExt;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::build::FILE_NAME;

const STAMP_START: &str = "ticklake export 1";
const STAMP_BYTES: u64 = STAMP_START.len() as u64 + 3 * 21;
/// How often a stamp is read while its object keeps being replaced.
const READS: usize = 4;
/// What one request to S3 can carry.
const MAX_PUT_BYTES: u64 = 5_000_000_000;

/// The bronze entry that an export is of. The time tells it from one of another lake.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub entry: u64,
    pub claimed_micros: i64,
}

impl Stamp {
    /// With the ZIP's size, since a tool that changes a ZIP may keep its comment.
    fn text(self, zip_bytes: u64) -> String {
        format!("{STAMP_START} {:020} {:020} {zip_bytes:020}", self.entry, self.claimed_micros)
    }

    fn parse(text: &[u8], zip_bytes: u64) -> Option<Self> {
        let text = std::str::from_utf8(text).ok()?;
        let mut numbers = text.strip_prefix(STAMP_START)?.split_whitespace();
        let stamp = Self {
            entry: numbers.next()?.parse().ok()?,
            claimed_micros: numbers.next()?.parse().ok()?,
        };
        (stamp.text(zip_bytes) == text).then_some(stamp)
    }
}

pub(super) enum CurrentExport {
    Nothing,
    Export(Stamp, ObjectMeta),
    /// A later entry is claimed, so somebody has finished this one.
    Overtaken,
}

impl CurrentExport {
    pub fn is_as_new_as(&self, stamp: Stamp) -> bool {
        match self {
            Self::Nothing => false,
            Self::Export(found, _) => *found == stamp,
            Self::Overtaken => true,
        }
    }
}

/// What is at the export's key, for a worker at `entry`. [`Error::Data`] if it is not this lake's.
pub(super) async fn inspect(cx: &Context, entry: u64) -> Result<CurrentExport> {
    let key = layout::export(&cx.scope);
    let next = layout::journal_entry(&cx.scope, Stage::Bronze, entry + 1);
    for _ in 0..READS {
        let object = cx.lake().head(&key).await?;
        let mut stamp = None;
        if let Some(object) = object.as_ref().filter(|object| object.size > STAMP_BYTES) {
            let options = object_store::GetOptions {
                range: Some((object.size - STAMP_BYTES..object.size).into()),
                if_match: object.e_tag.clone(),
                ..Default::default()
            };
            stamp = match cx.store().get_opts(&key, options).await {
                Err(error) if lost_a_race(&error) => continue,
                tail => Stamp::parse(&tail?.bytes().await?, object.size),
            };
        }
        // Last, so that an export from after `entry` is never met without the entry that made it.
        if cx.lake().head(&next).await?.is_some() {
            return Ok(CurrentExport::Overtaken);
        }
        return match (object, stamp.filter(|stamp| stamp.entry <= entry)) {
            (None, _) => Ok(CurrentExport::Nothing),
            (Some(object), Some(stamp)) => Ok(CurrentExport::Export(stamp, object)),
            (Some(_), None) => Err(Error::Data(format!(
                "{} was not written by this lake, and is never overwritten: move it elsewhere, and bring its rows in with `ticklake pack`",
                cx.lake().full_key(&key)
            ))),
        };
    }
    Err(ticklake_core::Error::Contended { key: key.to_string() }.into())
}

/// Zips the database beside itself.
pub(super) fn zip(database: &Path, stamp: Stamp) -> Result<PathBuf> {
    let path = database.with_extension("zip");
    let mut source = File::open(database)?;
    let options = SimpleFileOptions::default()
        .compression_level(Some(1))
        .large_file(source.metadata()?.len() >= u64::from(u32::MAX / 2));
    let mut zip = ZipWriter::new(File::create(&path)?);
    zip.set_comment(stamp.text(0)).map_err(std::io::Error::from)?;
    zip.start_file(FILE_NAME, options).map_err(std::io::Error::from)?;
    std::io::copy(&mut source, &mut zip)?;
    let mut file = zip.finish().map_err(std::io::Error::from)?;
    let bytes = file.seek(SeekFrom::End(-(STAMP_BYTES as i64)))? + STAMP_BYTES;
    file.write_all(stamp.text(bytes).as_bytes())?;
    Ok(path)
}

pub(super) async fn replace(cx: &Context, zip: &Path, stamp: Stamp) -> Result<()> {
    if cx.lake().is_remote() {
        return put_conditionally(cx, zip, stamp).await;
    }
    let draft = layout::export_draft(&cx.scope, stamp.entry, uuid::Uuid::new_v4());
    let renamed = rename_into_place(cx, zip, &draft, stamp).await;
    renamed.and(cx.lake().delete(&draft).await.map_err(Error::from))
}

/// Deletes this lake's export, if there is one, and its drafts.
pub(super) async fn remove(cx: &Context, entry: u64) -> Result<()> {
    delete_drafts(cx, entry + 1).await?;
    match inspect(cx, entry).await {
        Ok(CurrentExport::Export(..)) => Ok(cx.lake().delete(&layout::export(&cx.scope)).await?),
        Ok(_) | Err(Error::Data(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The store's client can make only a single request conditional, and sends that from memory.
async fn put_conditionally(cx: &Context, zip: &Path, stamp: Stamp) -> Result<()> {
    if std::fs::metadata(zip)?.len() > MAX_PUT_BYTES {
        return Err(Error::Data(
            "it is over 5 GB: have the transformers read the Delta tables".into(),
        ));
    }
    let key = layout::export(&cx.scope);
    let content = bytes::Bytes::from(tokio::fs::read(zip).await?);
    let mode = match inspect(cx, stamp.entry).await? {
        found if found.is_as_new_as(stamp) => return Ok(()),
        CurrentExport::Export(_, object) => {
            PutMode::Update(UpdateVersion { e_tag: object.e_tag, version: None })
        }
        CurrentExport::Nothing | CurrentExport::Overtaken => PutMode::Create,
    };
    let put = cx.store().put_opts(&key, content.into(), mode.into()).await;
    confirm_write(cx, put.map(drop), stamp).await
}

async fn rename_into_place(
    cx: &Context,
    zip: &Path,
    draft: &object_store::path::Path,
    stamp: Stamp,
) -> Result<()> {
    let mut writer = BufWriter::new(cx.lake().store().clone(), draft.clone());
    tokio::io::copy(&mut tokio::fs::File::open(zip).await?, &mut writer).await?;
    writer.shutdown().await?;
    delete_drafts(cx, stamp.entry).await?;
    let key = layout::export(&cx.scope);
    let renamed = match inspect(cx, stamp.entry).await? {
        found if found.is_as_new_as(stamp) => return Ok(()),
        CurrentExport::Export(..) => cx.store().rename(draft, &key).await,
        CurrentExport::Nothing | CurrentExport::Overtaken => {
            cx.store().rename_if_not_exists(draft, &key).await
        }
    };
    confirm_write(cx, renamed, stamp).await
}

/// A write that lost a race is as good as done if the winner's export is as new.
async fn confirm_write(
    cx: &Context,
    written: object_store::Result<()>,
    stamp: Stamp,
) -> Result<()> {
    match written {
        Err(error) if lost_a_race(&error) => {
            if inspect(cx, stamp.entry).await?.is_as_new_as(stamp) {
                return Ok(());
            }
            let key = layout::export(&cx.scope).to_string();
            Err(ticklake_core::Error::Contended { key }.into())
        }
        other => Ok(other?),
    }
}

async fn delete_drafts(cx: &Context, before: u64) -> Result<()> {
    let drafts = cx.lake().list(&layout::export_drafts(&cx.scope)).await?;
    let drafts = drafts.into_iter().map(|draft| draft.location);
    let earlier =
        drafts.filter(|key| layout::parse_export_draft(key).is_some_and(|entry| entry < before));
    Ok(cx.lake().delete_all(earlier.collect()).await?)
}

fn lost_a_race(error: &object_store::Error) -> bool {
    use object_store::Error::{AlreadyExists, NotFound, Precondition};
    matches!(error, AlreadyExists { .. } | NotFound { .. } | Precondition { .. })
}
