//! Opens a tick's ZIP and checks every byte of it against its record and its manifest.
//!
//! A stored entry is read where it lies; only compressed ones are written out, to one scratch file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt};
use parquet::file::reader::{ChunkReader, Length};
use sha2::{Digest, Sha256};
use ticklake_core::TableName;
use ticklake_core::archive::{self, Archive, Entry};

use ticklake_core::tick::{Arrival, Envelope, TickRecord};
use zip::{CompressionMethod, ZipArchive};

use super::parquet::Source;
use crate::engine::Context;
use crate::{Error, Result, pool};

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Unpacked {
    pub envelope: Envelope,
    pub zip_key: String,
    pub sources: Vec<Source>,
    pub ignored: Vec<String>,
    pub total_rows: BTreeMap<TableName, u64>,

    pub provenance: ticklake_core::provenance::Provenance,
}

pub(crate) async fn unpack(cx: &Context, record: &TickRecord) -> Result<Unpacked> {
    let envelope = match &record.arrival {
        Arrival::Admitted(envelope) => envelope.clone(),
        Arrival::Refused { reason } => return Err(Error::Data(reason.clone())),
    };
    let key = record.zip_key(&cx.scope);
    let (whole, _) = download(cx, &key).await?.ok_or_else(|| {
        Error::Data(format!("{key} was deleted before it was loaded: send it again under a new id"))
    })?;
    let reader = whole.clone();
    let (archive, zip) = pool::spawn(cx, move || Ok(Archive::read(reader)?)).await?;
    archive.check_complete().map_err(ticklake_core::Error::from)?;
    if archive.digest() != envelope.digest {
        return Err(Error::Data(format!(
            "{key} was replaced by other content after it was admitted: send both again, under new ids"
        )));
    }
    let scratch = Window::scratch(0)?;
    let mut end = 0;
    let places = archive.entries.into_iter().map(|entry| {
        end += entry.size;
        (Window { start: end - entry.size, length: entry.size, ..scratch.clone() }, entry)
    });
    let sources = pool::map(cx, places.collect(), move |(place, entry)| {
        let path = entry.path.clone();
        Source::open(verify(zip.clone(), &whole, place, &entry)?, entry)
            .map_err(|error| error.at(path))
    });
    let sources = sources.await?;
    super::footer::check_totals(&sources)?;
    Ok(Unpacked {
        sources,
        envelope,
        zip_key: cx.lake().full_key(&key),
        ignored: archive.ignored,
        total_rows: archive.manifest.total_rows,

        provenance: archive.provenance,
    })
}

pub(crate) async fn download(cx: &Context, key: &Path) -> Result<Option<(Window, ObjectMeta)>> {
    let object = match cx.store().get(key).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        other => other?,
    };

    let file = match object.payload {
        GetResultPayload::File(file, _) => file,
        GetResultPayload::Stream(mut parts) => {
            let mut file = io::BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
            while let Some(part) = parts.try_next().await? {
                file.write_all(&part)?;
            }
            file.into_inner().map_err(io::IntoInnerError::into_error)?
        }
    };
    Ok(Some((Window::whole(file)?, object.meta)))
}

/// Reads an entry to its end, which checks its CRC, and returns where its plain bytes are.
pub(crate) fn verify(
    mut zip: ZipArchive<Window>,
    whole: &Window,
    scratch: Window,
    entry: &Entry,
) -> Result<Window> {
    let damaged = format!("{} is damaged", entry.path);
    let mut member =
        zip.by_index(entry.index).map_err(|error| archive::zip_error(&damaged, error))?;
    let in_place = member.data_start().filter(|_| member.compression() == CompressionMethod::STORE);
    let stated = entry.listed.as_ref().and_then(|listed| listed.sha256.as_ref());
    let mut sha256 = Sha256::new();
    let mut buffer = vec![0; BUFFER_BYTES.min(entry.size as usize + 1)];
    let mut size = 0;
    loop {
        let count =
            member.read(&mut buffer).map_err(|error| archive::read_error(&damaged, error))?;
        if count == 0 || size + count as u64 > entry.size {
            size += count as u64;
            break;
        }
        if in_place.is_none() {
            scratch.file.write_all_at(&buffer[..count], scratch.start + size)?;
        }
        if stated.is_some() {
            sha256.update(&buffer[..count]);
        }
        size += count as u64;
    }
    if size != entry.size {
        return Err(Error::Data(format!(
            "{damaged} (its size is not the one in the ZIP's directory): build the ZIP again"
        )));
    }
    if stated.is_some_and(|stated| *stated != hex::encode(sha256.finalize())) {
        return Err(Error::Data(format!(
            "{}: its SHA-256 is not the one in _manifest.json; build the tick again",
            entry.path
        )));
    }
    Ok(in_place.map_or(scratch, |start| Window { start, length: entry.size, ..whole.clone() }))
}

/// A stretch of a file that any number of threads can read at once.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    file: Arc<File>,
    start: u64,
    length: u64,
    position: u64,
    /// A part of it that is in memory, and where that starts.
    held: Option<(u64, Bytes)>,
}

impl Window {
    pub fn whole(file: File) -> Result<Self> {
        let length = file.metadata()?.len();
        Ok(Self { file: Arc::new(file), start: 0, length, position: 0, held: None })
    }

    /// Room for an entry of this size, on a file of its own.
    pub fn scratch(length: u64) -> Result<Self> {
        Ok(Self { length, ..Self::whole(tempfile::tempfile()?)? })
    }

    /// The same window with `span` read at once, for decoding and copying to share.
    pub fn holding(&self, span: std::ops::Range<u64>) -> Result<Self> {
        Ok(Self {
            held: Some((span.start, self.get_bytes(span.start, (span.end - span.start) as usize)?)),
            ..self.clone()
        })
    }

    fn held(&self, start: u64, length: usize) -> Option<Bytes> {
        let (first, bytes) = self.held.as_ref()?;
        let from = usize::try_from(start.checked_sub(*first)?).ok()?;
        (from.checked_add(length)? <= bytes.len()).then(|| bytes.slice(from..from + length))
    }
}

impl Read for Window {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (buffer.len() as u64).min(self.length.saturating_sub(self.position)) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..wanted], self.start + self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.length.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Window {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(512, Self { position: start, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if let Some(bytes) = self.held(start, length) {
            return Ok(bytes);
        }
        // Checked before allocating, since a damaged file may ask for any length.
        if start.saturating_add(length as u64) > self.length {
            return Err(parquet::errors::ParquetError::EOF(
                "it refers to bytes past its end".into(),
            ));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, self.start + start)?;
        Ok(bytes.into())
    }
}
