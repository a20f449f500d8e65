//! A file of silver's key index: entries in the order of their keys' hashes, of which a reader
//! fetches only the blocks that it needs. Parquet's pages are too large for that.
//!
//! ```text
//! directory   the first 4 bytes of each block's first hash, then a checksum
//! blocks      32 entries of 24 bytes, then a checksum; the last block may have fewer
//! end         "TLK1"
//! ```
//!
//! Numbers are big-endian. Zeroed bytes would read as "no such key", hence the checksums.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use xxhash_rust::xxh3::xxh3_64;

use crate::file::Format;
use crate::{DataFile, EncodedFile, Error, Result};

const BLOCK_ENTRIES: usize = 32;
const CHECKSUM_BYTES: usize = 4;
const PREFIX_BYTES: usize = 4;
const BLOCK_BYTES: usize = BLOCK_ENTRIES * KeyEntry::BYTES + CHECKSUM_BYTES;
/// A file of up to this size is fetched in one request, and not in two.
const SMALL_FILE_BYTES: u64 = 256 << 10;

/// 96 bits of the hash of a key. Among a billion keys, two share one with a chance of 1 in 10^11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash {
    high: u64,
    low: u32,
}

impl KeyHash {
    pub fn new(hash: u128) -> Self {
        Self { high: (hash >> 64) as u64, low: (hash >> 32) as u32 }
    }

    /// One of 256 even ranges of all hashes.
    pub fn bucket(self) -> u8 {
        self.high.to_be_bytes()[0]
    }

    fn prefix(self) -> u32 {
        (self.high >> 32) as u32
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.high.to_be_bytes());
        out.extend_from_slice(&self.low.to_be_bytes());
    }

    #[inline]
    pub fn read(bytes: &mut &[u8]) -> Self {
        Self { high: bytes.get_u64(), low: bytes.get_u32() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyEntry {
    pub hash: KeyHash,
    /// The group of files that has the key.
    pub group: u32,
    /// Of a row that changes nothing if it comes again; 0 where none is known.
    pub digest: u64,
}

impl KeyEntry {
    pub const BYTES: usize = 24;

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        self.hash.write(out);
        out.extend_from_slice(&self.group.to_be_bytes());
        out.extend_from_slice(&self.digest.to_be_bytes());
    }

    #[inline]
    pub fn read(mut bytes: &[u8]) -> Self {
        Self { hash: KeyHash::read(&mut bytes), group: bytes.get_u32(), digest: bytes.get_u64() }
    }
}

impl EncodedFile {
    /// `entries` are in order, and no two have one hash.
    pub fn from_keys(entries: &[KeyEntry]) -> Self {
        let blocks = entries.chunks(BLOCK_ENTRIES);
        let mut out = Vec::with_capacity((blocks.len() + 1) * (BLOCK_BYTES + PREFIX_BYTES));
        blocks.clone().for_each(|block| out.put_u32(block[0].hash.prefix()));
        out.put_u32(checksum(&out));
        for block in blocks {
            let start = out.len();
            block.iter().for_each(|entry| entry.write(&mut out));
            out.put_u32(checksum(&out[start..]));
        }
        out.put_slice(Format::Keys.magic());
        Self { format: Format::Keys, content: out.into(), rows: entries.len() as u64, stats: None }
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    xxh3_64(bytes) as u32
}

/// A stored one.
pub struct KeyFile<'a> {
    store: &'a dyn ObjectStore,
    key: Path,
    entries: usize,
    /// All of its bytes, once they are fetched.
    content: Option<Bytes>,
    bytes: u64,
}

impl<'a> KeyFile<'a> {
    pub fn new(store: &'a dyn ObjectStore, folder: &Path, file: &DataFile) -> Self {
        let entries = file.rows as usize;
        Self { store, key: file.key(folder), entries, content: None, bytes: file.bytes }
    }

    pub async fn read_all(mut self) -> Result<Vec<KeyEntry>> {
        self.fetch_whole().await?;
        let blocks = Vec::from_iter((0..self.block_count()).map(|block| self.block_range(block)));
        let mut entries = Vec::with_capacity(self.entries);
        for block in self.read_checked(&blocks).await? {
            entries.extend(block.chunks_exact(KeyEntry::BYTES).map(KeyEntry::read));
        }
        Ok(entries)
    }

    /// The entry of each of the ascending `hashes`.
    pub async fn look_up(mut self, hashes: &[KeyHash]) -> Result<Vec<Option<KeyEntry>>> {
        if self.bytes <= SMALL_FILE_BYTES || hashes.len() >= self.block_count() {
            self.fetch_whole().await?;
        }
        let directory = 0..self.block_start(0);
        let directory = self.read_checked(&[directory]).await?.remove(0);
        let prefixes: &[[u8; PREFIX_BYTES]] = directory.as_chunks().0;
        let candidates = Vec::from_iter(hashes.iter().map(|hash| blocks_for(prefixes, *hash)));

        let mut needed = Vec::from_iter(candidates.iter().cloned().flatten());
        needed.sort_unstable();
        needed.dedup();
        let ranges = Vec::from_iter(needed.iter().map(|block| self.block_range(*block)));
        let blocks = self.read_checked(&ranges).await?;
        let find = |(hash, candidates): (&KeyHash, Range<usize>)| {
            let first = needed.partition_point(|block| *block < candidates.start);
            blocks[first..][..candidates.len()].iter().find_map(|block| find_in(block, *hash))
        };
        Ok(hashes.iter().zip(candidates).map(find).collect())
    }

    fn block_count(&self) -> usize {
        self.entries.div_ceil(BLOCK_ENTRIES)
    }

    fn block_start(&self, block: usize) -> u64 {
        (self.block_count() * PREFIX_BYTES + CHECKSUM_BYTES + block * BLOCK_BYTES) as u64
    }

    fn block_range(&self, block: usize) -> Range<u64> {
        let entries = BLOCK_ENTRIES.min(self.entries - block * BLOCK_ENTRIES);
        let start = self.block_start(block);
        start..start + (entries * KeyEntry::BYTES + CHECKSUM_BYTES) as u64
    }

    async fn fetch_whole(&mut self) -> Result<()> {
        let fetched = async { self.store.get(&self.key).await?.bytes().await };
        self.content = Some(fetched.await.map_err(|error| self.failure(error))?);
        Ok(())
    }

    /// Each range ends in a checksum, which is cut off.
    async fn read_checked(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = match &self.content {
            Some(content) if content.len() as u64 != self.bytes => {
                return Err(Error::unreadable(&self.key));
            }
            Some(content) => {
                let cut =
                    |range: &Range<u64>| content.slice(range.start as usize..range.end as usize);
                ranges.iter().map(cut).collect()
            }
            None => match self.store.get_ranges(&self.key, ranges).await {
                Ok(parts) => parts,
                // A store takes a range past a file's end for the caller's fault.
                Err(_) if self.is_cut_short().await => return Err(Error::unreadable(&self.key)),
                Err(error) => return Err(self.failure(error)),
            },
        };
        let checked = |part: Bytes| match part.split_last_chunk() {
            Some((data, sum)) if checksum(data) == u32::from_be_bytes(*sum) => {
                Ok(part.slice(..data.len()))
            }
            _ => Err(Error::unreadable(&self.key)),
        };
        parts.into_iter().map(checked).collect()
    }

    async fn is_cut_short(&self) -> bool {
        self.store.head(&self.key).await.is_ok_and(|object| object.size < self.bytes)
    }

    fn failure(&self, error: object_store::Error) -> Error {
        match error {
            object_store::Error::NotFound { .. } => Error::missing(&self.key),
            other => other.into(),
        }
    }
}

/// Usually one. Hashes with one prefix may lie on both sides of a block's start.
fn blocks_for(prefixes: &[[u8; PREFIX_BYTES]], hash: KeyHash) -> Range<usize> {
    let lower = prefixes.partition_point(|first| u32::from_be_bytes(*first) < hash.prefix());
    let equal =
        prefixes[lower..].iter().take_while(|first| u32::from_be_bytes(**first) == hash.prefix());
    lower.saturating_sub(1)..lower + equal.count()
}

fn find_in(block: &[u8], hash: KeyHash) -> Option<KeyEntry> {
    let entries: &[[u8; KeyEntry::BYTES]] = block.as_chunks().0;
    let at = entries.binary_search_by_key(&hash, |entry| KeyHash::read(&mut &entry[..])).ok()?;
    Some(KeyEntry::read(&entries[at]))
}
