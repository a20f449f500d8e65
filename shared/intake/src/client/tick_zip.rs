//! A tick's ZIP on disk, with the headers that agree with its manifest.
//!
//! What the server would refuse is refused here first. That saves an upload, and for a presigned
//! one it saves the tick's id, which a ZIP in place uses up even if it is rejected.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use ticklake_core::model::manifest;
use ticklake_core::ticks::archive::Archive;
use ticklake_core::{Dt, Error, Mode, Refusal, Scope, TickId};
use uuid::Uuid;

use super::SendError;

#[derive(Clone, Debug)]
pub struct TickZip {
    pub path: PathBuf,
    pub tick: TickId,
    pub bytes: u64,
    pub(super) mode: Mode,
    pub(super) dt: Dt,
    pub(super) project_id: String,
}

impl TickZip {
    /// Reads the ZIP's directory and manifest. With no project in either the manifest or
    /// `project_id`, the tick is sent with the nil UUID.
    pub fn open(path: &Path, scope: &Scope, project_id: Option<Uuid>) -> Result<Self, SendError> {
        let file = std::fs::File::open(path).map_err(unreadable)?;
        let metadata = file.metadata().map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(refuse("not a file: build a tick ZIP with `ticklake pack`"));
        }
        let (archive, _) = Archive::read(BufReader::new(file)).map_err(|error| match error {
            Error::Io(error) => unreadable(error),
            other => refuse(other),
        })?;
        archive.check_complete().map_err(refuse)?;
        let stated = archive.manifest;
        let name = manifest::FILE_NAME;
        if let Some(stated) = stated.org_id.filter(|org| org != scope.org.as_str()) {
            return Err(refuse(Refusal::OtherOrg { stated, sender: scope.org.to_string() }));
        }
        if let Some(pipeline) = stated.pipeline.filter(|name| name != scope.pipeline.as_str()) {
            return Err(refuse(format!(
                "{name} says pipeline {pipeline:?}, not \"{}\": send it to that pipeline",
                scope.pipeline
            )));
        }
        let named = || TickId::from_file_name(path.file_name()?.to_str()?);
        let tick = stated.tick_id.or_else(named).ok_or_else(|| {
            refuse(format!(
                "the tick has no id: add \"tick_id\" to {name}, or name the file <tick id>.zip"
            ))
        })?;
        Ok(Self {
            path: path.to_owned(),
            bytes: metadata.len(),
            mode: stated.mode,
            dt: stated.dt.unwrap_or_else(|| tick.dt()),
            project_id: project(stated.project_id, project_id)?,
            tick,
        })
    }

    pub(super) async fn digests(&self) -> Result<Digests, SendError> {
        let path = self.path.clone();
        let hashed = tokio::task::spawn_blocking(move || Digests::of(&path)).await;
        hashed.unwrap_or_else(|error| Err(unreadable(std::io::Error::other(error))))
    }
}

/// What a request for a presigned upload says of a ZIP, in hex.
pub(super) struct Digests {
    pub zip: String,
    pub entries: Option<String>,
}

impl Digests {
    fn of(path: &Path) -> Result<Self, SendError> {
        let file = std::fs::File::open(path).map_err(unreadable)?;
        let mut file = BufReader::with_capacity(1 << 20, file);
        let mut hash = Sha256::new();
        while let block @ [_, ..] = file.fill_buf().map_err(unreadable)? {
            let length = block.len();
            hash.update(block);
            file.consume(length);
        }
        let (archive, mut zip) = Archive::read(file).map_err(refuse)?;
        let entries = archive.content_digest(&mut zip).map_err(refuse)?;
        Ok(Self { zip: hex::encode(hash.finalize()), entries })
    }
}

fn project(stated: Option<String>, given: Option<Uuid>) -> Result<String, SendError> {
    let Some(stated) = stated else { return Ok(given.unwrap_or_default().to_string()) };
    let name = manifest::FILE_NAME;
    match (Uuid::try_parse(&stated), given) {
        (Err(_), _) => Err(refuse(format!(
            "{name} says project_id {stated:?}, and the HTTP API needs a UUID: correct or remove it"
        ))),
        (Ok(id), Some(given)) if id != given => Err(refuse(format!(
            "{name} says project_id {stated:?}, not \"{given}\": make them agree"
        ))),
        (Ok(_), _) => Ok(stated),
    }
}

fn refuse(reason: impl ToString) -> SendError {
    SendError::Refused(reason.to_string())
}

pub(super) fn unreadable(error: std::io::Error) -> SendError {
    refuse(format!("cannot read the file ({error}): check its path and permissions"))
}
