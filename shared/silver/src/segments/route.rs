//! Sends each incoming row to its group: as part of a bronze file that is copied, or to the sort.
//!
//! Rows that are surely the ranged group's go at once. For the others the key index has to be asked,
//! so their files wait until all keys have been resolved, and are then read a second time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use ticklake_context::{Result, fingerprint};
use ticklake_core::model::table_id::Layer;
use ticklake_rules::CheckedRows;
use ticklake_state::{KeyRun, tick_range};
use ticklake_tables::{DataFile, KeyEntry, StoredFile};
use ticklake_values::RowHasher;

use super::buckets::Buckets;
use super::index::{self, RANGED};
use super::key_index::{self, HASH_BUCKETS, UNKNOWN};
use super::ranges::{KeyRange, Ranges};
use super::resolve::{Probe, Resolved, Resolver, Route};
use crate::segments::{Delivery, Holds, Scope, Segment, SegmentedTable, Sorter};

/// An update whose files are no larger keeps them in memory for the second reading.
const KEPT_BYTES: u64 = 32 << 20;

pub(super) struct Routed {
    /// The table's, and those that were copied in.
    pub segments: Vec<Segment>,
    /// Has all other rows.
    pub sorter: Arc<Sorter>,
    /// The highest group number that may have been given out.
    pub last_group: u32,
    /// The key index, but for the update's `entries`.
    pub key_runs: Vec<KeyRun>,
}

struct Router {
    table: Arc<SegmentedTable>,
    delivery: Arc<Delivery>,
    ranges: Ranges,
    sorter: Arc<Sorter>,
    resolver: Arc<Resolver>,
    /// False for a small update of a table that has no key index, and is not to get one by it.
    uses_index: bool,
    keeps_files: bool,
    /// A table's first tick seldom repeats a key. So its files are copied at once, while the disk
    /// would be idle, and a copy that turns out wrong is left for cleanup.
    copies_at_once: bool,
}

/// A bronze file with rows that wait for the key index.
struct Waiting {
    /// Its position among the update's files.
    number: u32,
    kept: Option<StoredFile>,
    slices: Vec<Slice>,
}

struct Slice {
    span: Range<usize>,
    /// As the first reading judged them, which has staged the others for the quarantine.
    valid: BooleanBuffer,
    range: KeyRange,
    can_be_copied: bool,
    copy: Option<DataFile>,
}

/// Adds what the key index must learn to `entries`.
pub(super) async fn route(
    table: &Arc<SegmentedTable>,
    delivery: &Arc<Delivery>,
    before: &[Segment],
    entries: &Arc<Buckets<KeyEntry>>,
) -> Result<Routed> {
    let files = &delivery.files;
    let rows = delivery.rows();
    let runs = delivery.indexes.key_runs.clone();
    let first_group = delivery.indexes.last_group + 1;
    let starts_afresh = delivery.scope == Scope::Supersedes;
    let mut key_runs = if starts_afresh { Vec::new() } else { runs.clone() };
    let is_one_tick = files.chunk_by(|a, b| tick_range(a) == tick_range(b)).count() == 1;
    let router = Arc::new(Router {
        table: table.clone(),
        delivery: delivery.clone(),
        ranges: Ranges::new(before),
        sorter: table.sorter(rows)?,
        uses_index: !runs.is_empty() || rows > 2 * table.sizes().tail_rows(),
        keeps_files: files.iter().map(|file| file.bytes).sum::<u64>() <= KEPT_BYTES,
        copies_at_once: before.is_empty() && is_one_tick,
        resolver: Arc::new(Resolver {
            table: table.clone(),
            runs,
            first_group,
            starts_afresh,
            probes: Buckets::new(table, HASH_BUCKETS),
            routes: Buckets::new(table, files.len()),
            entries: entries.clone(),
        }),
    });
    let pool = &table.staging.cx.pool;

    let job = router.clone();
    let numbers = (0..files.len() as u32).collect();
    let mut waiting = pool.map(numbers, move |number| job.read_first(number)).await?;
    waiting.retain(|file| !file.slices.is_empty());
    let mut segments = router.ranges.segments();
    segments.extend(before.iter().filter(|segment| segment.group != RANGED).cloned());

    if !waiting.is_empty() {
        let Resolved { new_keys, key_files } = router.resolver.resolve().await?;
        key_runs.extend((!key_files.is_empty()).then_some(KeyRun { files: key_files }));
        let groups = Groups::assign(&router, before, &waiting, &new_keys);
        let job = router.clone();
        let copied = pool.map(waiting, move |file| job.read_again(&file, &groups)).await?;
        segments.extend(copied.into_iter().flatten());
    }
    let last_group = first_group + files.len() as u32 - 1;
    Ok(Routed { segments, sorter: router.sorter.clone(), last_group, key_runs })
}

impl Router {
    fn read_first(&self, number: u32) -> Result<Waiting> {
        let mut waiting = Waiting { number, kept: None, slices: Vec::new() };
        self.delivery.reader.read(&self.delivery.files[number as usize], |rows, valid| {
            if let Some(slice) = self.route_slice(number, rows, &valid)? {
                waiting.slices.push(slice);
                waiting.kept = self.keeps_files.then(|| rows.source().0.clone());
            }
            Ok(())
        })?;
        Ok(waiting)
    }

    /// Returns the slice if it has to wait.
    fn route_slice(
        &self,
        file: u32,
        rows: &CheckedRows,
        valid: &UInt32Array,
    ) -> Result<Option<Slice>> {
        let table = &self.table;
        let key_columns = table.compiled.keys.iter().map(|at| rows.column_of(*at, valid));
        let key_columns = key_columns.collect::<Result<Vec<_>>>()?;
        let keys = table.keys.encode(key_columns.iter().cloned().map(Ok))?;
        let ascends = keys.iter().is_sorted_by(|a, b| a < b);
        let bounds = if ascends {
            (keys.row(0), keys.row(valid.len() - 1))
        } else {
            keys.iter()
                .fold((keys.row(0), keys.row(0)), |(low, high), key| (low.min(key), high.max(key)))
        };
        let range = (bounds.0.owned(), bounds.1.owned());
        let is_large = valid.len() >= table.sizes().tail_rows();
        let is_plain = table.holds == Holds::Winners && !rows.has_deletions();

        // A small slice has no need of a range where the ranged group takes its keys anyway.
        let wants_range = is_large || (self.uses_index && !self.ranges.takes_later_keys());
        let is_reserved = ascends && wants_range && self.ranges.reserve(&range);
        if is_reserved && is_plain {
            self.ranges.fill(&range, self.copy(file, rows, valid)?);
            return Ok(None);
        }
        if self.uses_index && !is_reserved {
            let claims = self.ranges.claims(&keys, &range);
            if claims.contains(&false) || self.ranges.may_be_indexed(&range) {
                self.add_probes(file, rows, valid, &key_columns, claims)?;
                let (source, span) = rows.source();
                let can_be_copied = is_large && is_plain && span.len() == source.rows();
                let copies = can_be_copied && self.copies_at_once;
                let copy = copies.then(|| self.copy(file, rows, valid)).transpose()?;
                let valid = mask(valid, rows.count);
                return Ok(Some(Slice { span, valid, range, can_be_copied, copy }));
            }
        }
        let count = valid.len();
        self.sorter.add(&table.incoming_batch(
            rows,
            valid,
            vec![RANGED; count],
            vec![false; count],
        )?)?;
        Ok(None)
    }

    fn copy(&self, file: u32, rows: &CheckedRows, valid: &UInt32Array) -> Result<DataFile> {
        self.delivery.reader.stage_as_silver(&self.delivery.files[file as usize], rows, valid)
    }

    fn add_probes(
        &self,
        file: u32,
        rows: &CheckedRows,
        valid: &UInt32Array,
        key_columns: &[ArrayRef],
        claims: Vec<bool>,
    ) -> Result<()> {
        let hashes = key_index::hashes(key_columns)?;
        let digests = self.digests(&self.delivery.files[file as usize], rows, valid)?;
        let start = rows.source().1.start as u32;
        let probe = |(at, row): (usize, &u32)| Probe {
            hash: hashes[at],
            digest: if rows.is_deleted(*row as usize) { UNKNOWN } else { digests[at] },
            file,
            row: start + row,
            is_ranged: claims[at],
        };
        self.resolver.probes.add(&Vec::from_iter(valid.values().iter().enumerate().map(probe)))
    }

    /// Equal for two deliveries of a row, as long as equal row hashes prove equal rows, and no full
    /// tick has come between them.
    fn digests(
        &self,
        file: &DataFile,
        rows: &CheckedRows,
        valid: &UInt32Array,
    ) -> Result<Vec<u64>> {
        let bronze = &self.delivery.bronze;
        let first_tick = tick_range(file).map(|(first, _)| first);
        if first_tick <= bronze.old_hashes_through || first_tick < bronze.newest_full {
            return Ok(vec![UNKNOWN; valid.len()]);
        }
        let compiled = &self.table.compiled;
        let era = fingerprint(&(&bronze.old_hashes_through, &bronze.newest_full));
        let mut hasher = RowHasher::new(valid.len());
        hasher.add(&era, &rows.column_of(compiled.row_hash_column(), valid)?)?;
        if let Some(watermark) = compiled.watermark() {
            hasher.add("watermark", &rows.column_of(watermark, valid)?)?;
        }
        Ok(hasher.into_numbers().into_iter().map(|digest| digest as u64).collect())
    }

    /// Returns the segment, if the file is copied in as one.
    fn read_again(&self, waiting: &Waiting, groups: &Groups) -> Result<Option<Segment>> {
        let table = &self.table;
        let own_group = self.resolver.first_group + waiting.number;
        let routed = self.resolver.routes.get(waiting.number as usize)?;
        let as_segment = |slice: &Slice, file| {
            let (first, last) = slice.range.clone();
            Some(Segment { group: own_group, ..Segment::new(first, last, Some(file), None) })
        };
        if let ([slice @ Slice { copy: Some(copy), .. }], []) = (&waiting.slices[..], &routed[..]) {
            return Ok(as_segment(slice, copy.clone()));
        }
        let source = match &waiting.kept {
            Some(kept) => kept.clone(),
            None => {
                let folder = self.delivery.reader.folder(Layer::Bronze);
                table.staging.fetch(&folder, &self.delivery.files[waiting.number as usize])?
            }
        };
        let mut routes: Vec<Option<Route>> = vec![None; source.rows()];
        routed.iter().for_each(|route| routes[route.row as usize] = Some(*route));

        for slice in &waiting.slices {
            let rows = CheckedRows::read(&table.compiled, &source, slice.span.clone())?;
            let valid = UInt32Array::from_iter_values(slice.valid.set_indices_u32());
            if slice.can_be_copied && routed.is_empty() {
                return Ok(as_segment(slice, self.copy(waiting.number, &rows, &valid)?));
            }
            let destination = |row: &u32| match routes[slice.span.start + *row as usize] {
                Some(route) => (groups.named(route.group), route.is_resent),
                None => (groups.named(own_group), false),
            };
            let (to, resent) = valid.values().iter().map(destination).unzip();
            self.sorter.add(&table.incoming_batch(&rows, &valid, to, resent)?)?;
        }
        Ok(None)
    }
}

fn mask(rows: &UInt32Array, count: usize) -> BooleanBuffer {
    let mut is_among = vec![false; count];
    rows.values().iter().for_each(|row| is_among[*row as usize] = true);
    is_among.into()
}

/// The numbers of the table's groups, and of those that the update starts, in order. Any other
/// number stands for the one before it, as in [`index::group_for`].
struct Groups(Vec<u32>);

impl Groups {
    /// New keys join the table's last group while that is small, so that it stays cheap to write.
    fn assign(
        router: &Router,
        before: &[Segment],
        waiting: &[Waiting],
        new_keys: &BTreeMap<u32, usize>,
    ) -> Self {
        let sizes = router.table.sizes();
        let mut numbers =
            Vec::from_iter([RANGED].into_iter().chain(before.iter().map(|segment| segment.group)));
        numbers.dedup();
        let last = numbers[numbers.len() - 1];
        let tail = sizes.tail_for(new_keys.values().sum());
        let mut room = match &before[index::of_group(before, last)] {
            [only] if last != RANGED && only.is_small(sizes) && only.entries() < tail => {
                2 * tail - only.entries()
            }
            _ => 0,
        };
        for file in waiting {
            let Some(&count) = new_keys.get(&file.number) else { continue };
            // A file that may be copied must have its group to itself.
            let stands_alone =
                file.slices[0].can_be_copied && count == file.slices[0].valid.count_set_bits();
            if stands_alone || count > room {
                numbers.push(router.resolver.first_group + file.number);
                room = if stands_alone { count } else { sizes.file_rows.max(count) };
            }
            room -= count;
        }
        Self(numbers)
    }

    fn named(&self, number: u32) -> u32 {
        self.0[self.0.partition_point(|group| *group <= number) - 1]
    }
}
