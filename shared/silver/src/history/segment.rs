//! Takes incoming rows into one segment of a history table.
//!
//! The segment's file has each key's versions in order. Its tombstones have the other events, each
//! with its position among its key's; an absence is the one without a hash.

use arrow::compute::is_null;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use ticklake_values::watermark_order;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimestampMicrosecondType};
use arrow::row::{Row, RowConverter, Rows, SortField};
use ticklake_context::Result;
use ticklake_core::TickId;
use ticklake_rules::CompiledContract;
use ticklake_state::{columns, read_as};
use ticklake_tables::DataFile;

use super::timeline::{self, Event, Kind, Replay};
use crate::segments::{
    ChangeLog, MergeJob, MergeRules, Merged, Origin, Segment, SegmentedTable, Side, Sides, Sign,
};

const DAY_MICROS: i64 = 86_400_000_000;

impl MergeRules for Replay {
    fn merge(
        &self,
        table: &SegmentedTable,
        job: &MergeJob,
        sides: &Sides,
        log: Option<&ChangeLog>,
    ) -> Result<Merged> {
        let compiled = table.compiled.as_ref();
        // One converter for all three sides, so that their watermarks can be compared as bytes.
        let watermark_type =
            compiled.watermark().map(|at| compiled.schema.field(at).data_type().clone());
        let converter =
            watermark_type.map(|kind| RowConverter::new(vec![SortField::new(kind)])).transpose()?;
        let event_columns = Origin::ALL
            .iter()
            .map(|origin| EventColumns::read(compiled, sides.get(*origin), converter.as_ref()));
        let event_columns = event_columns.collect::<Result<Vec<_>>>()?;

        let timelines = Inputs::new(compiled, sides, &event_columns)?.replay(self, job);
        let changed = !timelines.changed.is_empty();
        let writer = Writer { table, sides, timelines };
        let segments = match &job.segment {
            Some(segment) if !changed && job.covers_whole_segment() => vec![segment.clone()],
            _ => writer.write(job)?,
        };
        if let Some(log) = log.filter(|_| changed) {
            writer.record(job, &segments, log)?;
        }
        Ok(Merged { segments, changed, duplicate_keys: 0 })
    }
}

/// The columns of one side that make its rows events.
struct EventColumns {
    hashes: StringArray,
    ticks: StringArray,
    watermarks: Option<Rows>,
    has_no_watermark: Option<BooleanArray>,
    time: Option<ArrayRef>,
}

impl EventColumns {
    fn read(
        compiled: &CompiledContract,
        side: &Side,
        watermarks: Option<&RowConverter>,
    ) -> Result<Self> {
        let watermark = compiled.watermark().map(|at| side.column(at)).transpose()?;
        let has_no_watermark =
            watermark.as_ref().map(|watermark| is_null(watermark)).transpose()?;
        let watermarks = watermarks.zip(watermark.clone()).map(|(watermarks, watermark)| {
            watermarks.convert_columns(&[watermark_order(&watermark, compiled.zone)])
        });
        Ok(Self {
            hashes: side.column(compiled.row_hash_column())?.as_string().clone(),
            ticks: side.column(compiled.tick_id_column())?.as_string().clone(),
            watermarks: watermarks.transpose()?,
            has_no_watermark,
            time: compiled.time_watermark().and(watermark),
        })
    }

    fn event(&self, kind: Kind, origin: Origin, row: usize) -> Event<'_> {
        let micros = |time: &ArrayRef| match time.as_primitive_opt::<Date32Type>() {
            Some(days) => i64::from(days.value(row)).checked_mul(DAY_MICROS),
            None => Some(time.as_primitive::<TimestampMicrosecondType>().value(row)),
        };
        Event {
            kind,
            tick: self.ticks.value(row),
            watermark: self
                .watermarks
                .as_ref()
                .map_or(&[], |watermarks| watermarks.row(row).data()),
            hash: if kind == Kind::Absence { "" } else { self.hashes.value(row) },
            is_bare_delete: kind == Kind::Deletion
                && self.has_no_watermark.as_ref().is_some_and(|lacks| lacks.value(row)),
            time: self.time.as_ref().filter(|time| time.is_valid(row)).and_then(micros),
            source: (origin as usize, row),
        }
    }
}

struct Inputs<'a> {
    sides: &'a Sides<'a>,
    event_columns: &'a [EventColumns],
    /// Of the tombstones.
    positions: Int64Array,
    /// Of the incoming rows.
    files: StringArray,
    rows: Int64Array,
}

/// The events of consecutive keys.
#[derive(Default)]
struct Timelines<'a> {
    events: Vec<Event<'a>>,
    keys: Vec<(Row<'a>, Range<usize>)>,
    /// For each key whose events are other than they were: its rows in the old file, and its events.
    changed: Vec<(Range<usize>, Range<usize>)>,
}

impl<'a> Inputs<'a> {
    fn new(
        compiled: &CompiledContract,
        sides: &'a Sides<'a>,
        event_columns: &'a [EventColumns],
    ) -> Result<Self> {
        let Sides { tombstones, incoming, .. } = sides;
        let positions = match &tombstones.file {
            Some(file) => read_as(file, &columns::field(columns::POSITION, DataType::Int64), None)?
                .as_primitive()
                .clone(),
            None => Int64Array::new_null(0),
        };
        Ok(Self {
            sides,
            event_columns,
            positions,
            files: incoming.column(compiled.source_file_column())?.as_string().clone(),
            rows: incoming
                .column(compiled.source_row_column())?
                .as_primitive::<Int64Type>()
                .clone(),
        })
    }

    /// The job's keys with their events.
    fn replay(&self, replay: &'a Replay, job: &MergeJob) -> Timelines<'a> {
        let mut all = Timelines::default();
        let mut next = [0; 3];
        let mut before = Vec::new();
        let mut after = Vec::new();
        let mut incoming_events = Vec::new();
        let key_at = |side: usize, row: usize| {
            let keys: &'a Rows = &self.sides.get(Origin::ALL[side]).keys;
            (row < keys.num_rows()).then(|| keys.row(row))
        };
        // All three sides are in key order. Each round takes the least key, and its rows on each side.
        while let Some(key) = (0..3).filter_map(|side| key_at(side, next[side])).min() {
            let [versions, tombstones, incoming] = [0, 1, 2].map(|side| {
                let start = next[side];
                next[side] += (start..).take_while(|row| key_at(side, *row) == Some(key)).count();
                start..next[side]
            });
            if !job.covers(key) {
                continue;
            }
            self.stored_events(versions.clone(), tombstones, &mut before);
            self.incoming_events(incoming, &mut incoming_events);
            after.clone_from(&before);
            replay.apply(&mut after, &incoming_events);
            let identity = |event: &Event<'a>| (event.tick, event.content());
            let start = all.events.len();
            if before.iter().map(identity).ne(after.iter().map(identity)) {
                all.changed.push((versions, start..start + after.len()));
            }
            all.events.append(&mut after);
            all.keys.push((key, start..all.events.len()));
        }
        all
    }

    /// A key's versions and tombstones, woven back into one list by the tombstones' positions.
    fn stored_events(
        &self,
        versions: Range<usize>,
        tombstones: Range<usize>,
        events: &mut Vec<Event<'a>>,
    ) {
        let table = &self.event_columns[Origin::Table as usize];
        let ends = &self.event_columns[Origin::Tombstones as usize];
        let mut versions = versions.map(|row| table.event(Kind::Version, Origin::Table, row));
        events.clear();
        for row in tombstones {
            let between = (self.positions.value(row) as usize).saturating_sub(events.len());
            events.extend(versions.by_ref().take(between));
            let kind = if ends.hashes.is_null(row) { Kind::Absence } else { Kind::Deletion };
            events.push(ends.event(kind, Origin::Tombstones, row));
        }
        events.extend(versions);
    }

    fn incoming_events(&self, rows: Range<usize>, events: &mut Vec<Event<'a>>) {
        let kind = |row| if self.sides.deletes.value(row) { Kind::Deletion } else { Kind::Version };
        let event_columns = &self.event_columns[Origin::Incoming as usize];
        events.clear();
        events.extend(rows.map(|row| event_columns.event(kind(row), Origin::Incoming, row)));
        events.sort_by_key(|&Event { tick, source: (_, row), .. }| {
            (tick, self.files.value(row), self.rows.value(row))
        });
        for of_tick in events.chunk_by_mut(|a, b| a.tick == b.tick) {
            let at = of_tick.iter().rposition(|event| event.is_bare_delete);
            let (before, after) = of_tick.split_at_mut(at.unwrap_or(0));
            before.sort_by_key(|event| event.watermark);
            after.sort_by_key(|event| event.watermark);
        }
    }
}

struct Writer<'a> {
    table: &'a SegmentedTable,
    sides: &'a Sides<'a>,
    timelines: Timelines<'a>,
}

impl Writer<'_> {
    /// Even segments of at most a file's size that divide no key. The table's last is kept small,
    /// since the next tick will probably rewrite it.
    fn write(&self, job: &MergeJob) -> Result<Vec<Segment>> {
        let body = job.rows_before_tail(self.timelines.events.len(), self.table.sizes());
        let count = body.div_ceil(self.table.sizes().file_rows).max(self.sides.files_by_size());
        // A key goes to the piece in which its first event falls. The tail is piece number `count`.
        let piece = |events: &Range<usize>| (events.start * count / body.max(1)).min(count);
        let pieces = self.timelines.keys.chunk_by(|a, b| piece(&a.1) == piece(&b.1));
        let segment = |keys: &[(Row, Range<usize>)]| {
            let events = || keys.iter().map(|(_, events)| &self.timelines.events[events.clone()]);
            let first = keys[0].0.owned();
            let last = keys[keys.len() - 1].0.owned();
            Ok(Segment::new(first, last, self.versions(events())?, self.tombstones(events())?))
        };
        pieces.map(segment).collect()
    }

    /// A changed key's versions are all removed, and all added.
    fn record(&self, job: &MergeJob, segments: &[Segment], log: &ChangeLog) -> Result<()> {
        let Timelines { events, changed, .. } = &self.timelines;
        let removed = Vec::from_iter(changed.iter().flat_map(|(old_rows, _)| old_rows.clone()));
        log.record(job, segments, removed.len(), |sign| match sign {
            Sign::Removed => {
                let fields = self.table.row_fields();
                let old = fields.iter().enumerate();
                old.map(|(at, field)| self.sides.table.rows_of(at, field, &removed)).collect()
            }
            Sign::Added => {
                let keys = changed.iter().map(|(_, own)| &events[own.clone()]);
                self.version_columns(keys).1.collect()
            }
        })
    }

    fn versions<'e>(
        &self,
        keys: impl Iterator<Item = &'e [Event<'e>]>,
    ) -> Result<Option<DataFile>> {
        let (count, columns) = self.version_columns(keys);
        if count == 0 {
            return Ok(None);
        }
        self.table.put_columns(&self.table.folder, &self.table.row_fields(), columns).map(Some)
    }

    /// How many versions the keys have, and the history table's columns for them.
    fn version_columns<'e>(
        &self,
        keys: impl Iterator<Item = &'e [Event<'e>]>,
    ) -> (usize, impl Iterator<Item = Result<ArrayRef>>) {
        let mut picks = Vec::new();
        let mut from = Vec::new();
        let mut to = Vec::new();
        let mut known = HashMap::new();
        let parse =
            |tick: &str| tick.parse().map_or(0, |tick: TickId| tick.time().timestamp_micros());
        for events in keys {
            let times =
                timeline::times(events, |tick| *known.entry(tick).or_insert_with(|| parse(tick)));
            for (at, event) in events.iter().enumerate().filter(|(_, e)| e.kind == Kind::Version) {
                picks.push(event.source);
                from.push(Some(times[at]));
                to.push(times.get(at + 1).copied());
            }
        }
        let current: BooleanArray = to.iter().map(|to| Some(to.is_none())).collect();
        let time = |times: Vec<Option<i64>>| -> ArrayRef {
            Arc::new(
                TimestampMicrosecondArray::from(times).with_data_type(ticklake_values::timestamp()),
            )
        };
        let count = picks.len();
        let own = (0..self.table.compiled.column_count()).map(move |at| self.picked(at, &picks));
        (count, own.chain([time(from), time(to), Arc::new(current)].map(Ok)))
    }

    fn tombstones<'e>(
        &self,
        keys: impl Iterator<Item = &'e [Event<'e>]>,
    ) -> Result<Option<DataFile>> {
        let ends = keys.flat_map(|events| events.iter().zip(0_i64..));
        let (ends, positions): (Vec<&Event>, Vec<i64>) =
            ends.filter(|(event, _)| event.kind != Kind::Version).unzip();
        if ends.is_empty() {
            return Ok(None);
        }
        let hashes = ends.iter().map(|end| (end.kind == Kind::Deletion).then_some(end.hash));
        let added: [ArrayRef; 3] = [
            Arc::new(hashes.collect::<StringArray>()),
            Arc::new(StringArray::from_iter_values(ends.iter().map(|end| end.tick))),
            Arc::new(Int64Array::from(positions)),
        ];
        let picks = Vec::from_iter(ends.iter().map(|end| end.source));
        let own = self.table.key_and_watermark().into_iter().map(|at| self.picked(at, &picks));
        let columns = own.chain(added.map(Ok));
        self.table
            .put_columns(&self.table.state_folder, &self.table.tombstone_fields(), columns)
            .map(Some)
    }

    fn picked(&self, at: usize, picks: &[(usize, usize)]) -> Result<ArrayRef> {
        let sources = Origin::ALL.iter().map(|origin| self.sides.get(*origin).column_once(at));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        Ok(interleave(&sources.iter().map(AsRef::as_ref).collect::<Vec<_>>(), picks)?)
    }
}
