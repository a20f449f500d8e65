//! Holds an update's keys against the key index, and against each other.
//!
//! Only a hash of each key is looked at, so the rows can stay in their bronze files meanwhile. Each
//! of those files has a group number of its own, which the keys get that it is the first to bring.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use ticklake_context::Result;
use ticklake_state::KeyRun;
use ticklake_tables::{DataFile, KeyEntry, KeyHash};

use super::buckets::{Buckets, Record};
use super::index::RANGED;
use super::key_index::{self, UNKNOWN};
use crate::segments::SegmentedTable;

/// Fewer are not worth a job of their own.
const PROBES_PER_JOB: usize = 8192;
const MAX_SMALL_JOBS: usize = 8;

/// One incoming row.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub hash: KeyHash,
    pub digest: u64,
    /// Its file's position among the update's, and its own in that file.
    pub file: u32,
    pub row: u32,
    /// Whether it belongs to the ranged group, unless the index has it.
    pub is_ranged: bool,
}

/// Where a row goes that is not the only one of a new key. Such a row stays with its file.
#[derive(Clone, Copy)]
pub(super) struct Route {
    file: u32,
    pub row: u32,
    /// As the key index has it.
    pub group: u32,
    pub is_resent: bool,
}

#[derive(Default)]
pub(super) struct Resolved {
    /// How many each file brings.
    pub new_keys: BTreeMap<u32, usize>,
    /// The one run of an index that starts afresh.
    pub key_files: Vec<(u8, DataFile)>,
}

pub(super) struct Resolver {
    pub table: Arc<SegmentedTable>,
    pub runs: Vec<KeyRun>,
    /// The group number of the first file.
    pub first_group: u32,
    /// Whether the new entries are to make a whole index, and not to be added to `runs`.
    pub starts_afresh: bool,
    pub probes: Buckets<Probe>,
    /// By file.
    pub routes: Buckets<Route>,
    pub entries: Arc<Buckets<KeyEntry>>,
}

impl Resolver {
    /// Fills `routes`, and `entries` unless it starts afresh.
    pub async fn resolve(self: &Arc<Self>) -> Result<Resolved> {
        let probes = self.probes.count();
        let by_size = key_index::bucket_ranges(&self.table, probes).len();
        let ranges =
            key_index::even_ranges(by_size.max(MAX_SMALL_JOBS.min(probes / PROBES_PER_JOB)));
        let job = self.clone();
        let parts = self.table.staging.cx.pool.map(ranges, move |range| job.resolve_range(range));
        let mut all = Resolved::default();
        for part in parts.await? {
            all.key_files.extend(part.key_files);
            for (file, count) in part.new_keys {
                *all.new_keys.entry(file).or_default() += count;
            }
        }
        Ok(all)
    }

    fn resolve_range(&self, buckets: Range<usize>) -> Result<Resolved> {
        let probes = self.probes.get_sorted(buckets.clone(), |probe| probe.hash)?;
        let keys = || probes.chunk_by(|a, b| a.hash == b.hash);
        let hashes = Vec::from_iter(keys().map(|versions| versions[0].hash));
        let stored = key_index::look_up(&self.table, &self.runs, &hashes)?;

        let mut routes = Vec::new();
        let mut entries = Vec::with_capacity(hashes.len());
        let mut new_keys = vec![0; self.routes.bucket_count()];
        for (versions, stored) in keys().zip(stored) {
            let Probe { hash, digest, is_ranged, .. } = versions[0];
            let first_file = versions.iter().map(|probe| probe.file).min().unwrap_or_default();
            let group = match stored {
                Some(stored) => stored.group,
                None if is_ranged => RANGED,
                None => {
                    new_keys[first_file as usize] += 1;
                    self.first_group + first_file
                }
            };
            // Of different rows, only the merge will know which wins.
            let are_alike = versions.iter().all(|probe| probe.digest == digest);
            let entry = KeyEntry { hash, group, digest: if are_alike { digest } else { UNKNOWN } };
            let is_known = stored == Some(entry);
            if group != RANGED && (self.starts_afresh || !is_known) {
                entries.push(entry);
            }
            if stored.is_some() || is_ranged || versions.len() > 1 {
                let is_resent = is_known && entry.digest != UNKNOWN;
                let route =
                    |probe: &Probe| Route { file: probe.file, row: probe.row, group, is_resent };
                routes.extend(versions.iter().map(route));
            }
        }
        self.routes.add(&routes)?;
        let mut key_files = Vec::new();
        if self.starts_afresh {
            key_files.extend(key_index::store(&self.table, buckets, &entries)?);
        } else {
            self.entries.add(&entries)?;
        }
        let new_keys = (0..).zip(new_keys).filter(|(_, count)| *count > 0).collect();
        Ok(Resolved { new_keys, key_files })
    }
}

impl Record for Probe {
    const BYTES: usize = 29;

    fn bucket(&self) -> usize {
        self.hash.bucket().into()
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.hash.write(out);
        out.extend_from_slice(&self.digest.to_be_bytes());
        out.extend_from_slice(&self.file.to_be_bytes());
        out.extend_from_slice(&self.row.to_be_bytes());
        out.push(self.is_ranged.into());
    }

    fn read(mut bytes: &[u8]) -> Self {
        Self {
            hash: KeyHash::read(&mut bytes),
            digest: bytes.get_u64(),
            file: bytes.get_u32(),
            row: bytes.get_u32(),
            is_ranged: bytes.get_u8() == 1,
        }
    }
}

impl Record for Route {
    const BYTES: usize = 13;

    fn bucket(&self) -> usize {
        self.file as usize
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put_u32(self.file);
        out.put_u32(self.row);
        out.put_u32(self.group);
        out.put_u8(self.is_resent.into());
    }

    fn read(mut bytes: &[u8]) -> Self {
        Self {
            file: bytes.get_u32(),
            row: bytes.get_u32(),
            group: bytes.get_u32(),
            is_resent: bytes.get_u8() == 1,
        }
    }
}
