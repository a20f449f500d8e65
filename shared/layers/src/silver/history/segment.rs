//! Takes incoming rows into one segment of a history table.
//!
//! The segment's file has each key's versions in order. Its tombstones have the other events, each
//! with its position among its key's; an absence is the one without a hash.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::{DataType, Date32Type, FieldRef, Int64Type, TimestampMicrosecondType};
use arrow::row::{Row, RowConverter, Rows, SortField};
use ticklake_core::TickId;
use ticklake_tables::{Chunk, DataFile, EncodedFile};

use super::timeline::{self, Event, Kind, Replay};
use crate::compact::{encoder, read_as};
use crate::silver::Shape;
use crate::silver::index::Segment;
use crate::silver::merge::{From, Merger, Side, Work};
use crate::{Result, Sizes, columns};

const POSITION: &str = "_metadata_position";
const DAY_MICROS: i64 = 86_400_000_000;

/// The columns of a tombstone that are also silver's, but for the hash and the tick.
fn placing(shape: &Shape) -> Vec<usize> {
    shape.tombstone().into_iter().filter(|at| *at < shape.hash()).collect()
}

pub(super) fn tombstone_fields(shape: &Shape) -> Vec<FieldRef> {
    let own = placing(shape).into_iter().chain([shape.hash(), shape.hash() + 1]);
    let own = own.map(|at| shape.schema.fields()[at].clone());
    own.chain([columns::field(POSITION, DataType::Int64)]).collect()
}

pub(super) struct Outcome {
    /// See [`Work::owner`].
    pub owner: Option<usize>,
    /// Whether any key's events differ from those that it had.
    pub changed: bool,
    pub segments: Vec<Segment>,
}

pub(super) fn merge(merger: &Merger, replay: &Replay, work: Work) -> Result<Outcome> {
    let incoming =
        work.incoming.first().map(|first| concat_batches(first.schema_ref(), &work.incoming));
    let incoming = incoming.transpose()?.map_or(Vec::new(), |rows| rows.columns().to_vec());
    let segment = work.segment.as_ref();
    let sides = [
        merger.side(&merger.folder, segment.and_then(|held| held.file.as_ref()), &[])?,
        merger.side(
            &merger.state_folder,
            segment.and_then(|held| held.tombstones.as_ref()),
            &[],
        )?,
        merger.side(&merger.folder, None, &incoming)?,
    ];
    let shape = merger.shape.as_ref();
    let marks = shape.watermark().map(|at| {
        RowConverter::new(vec![SortField::new(shape.schema.field(at).data_type().clone())])
    });
    let marks = marks.transpose()?;
    let facts = sides.iter().map(|side| Facts::read(shape, side, marks.as_ref()));
    let facts = facts.collect::<Result<Vec<_>>>()?;
    let inputs = Inputs::new(shape, &sides, &facts, incoming.last())?;
    let (timelines, changed) = inputs.replay(replay, &work);
    let is_whole = work.lower.is_none() && work.upper.is_none();
    let segments = match work.segment {
        Some(segment) if !changed && is_whole => vec![segment],
        _ => Writer { merger, sides: &sides, timelines }.write(work.is_tail)?,
    };
    Ok(Outcome { owner: work.owner, changed, segments })
}

/// The columns of one side that make its rows events.
struct Facts {
    hashes: StringArray,
    ticks: StringArray,
    marks: Option<Rows>,
    clock: Option<ArrayRef>,
}

impl Facts {
    fn read(shape: &Shape, side: &Side, marks: Option<&RowConverter>) -> Result<Self> {
        let mark = shape.watermark().map(|at| side.column(shape, at)).transpose()?;
        let marks = marks.zip(mark.clone()).map(|(marks, mark)| marks.convert_columns(&[mark]));
        Ok(Self {
            hashes: side.column(shape, shape.hash())?.as_string().clone(),
            ticks: side.column(shape, shape.hash() + 1)?.as_string().clone(),
            marks: marks.transpose()?,
            clock: super::clock(shape).and(mark),
        })
    }

    fn event(&self, kind: Kind, from: From, row: usize) -> Event<'_> {
        let micros = |clock: &ArrayRef| match clock.as_primitive_opt::<Date32Type>() {
            Some(days) => i64::from(days.value(row)).checked_mul(DAY_MICROS),
            None => Some(clock.as_primitive::<TimestampMicrosecondType>().value(row)),
        };
        Event {
            kind,
            tick: self.ticks.value(row),
            mark: self.marks.as_ref().map_or(&[], |marks| marks.row(row).data()),
            hash: if kind == Kind::Absence { "" } else { self.hashes.value(row) },
            clock: self.clock.as_ref().filter(|clock| clock.is_valid(row)).and_then(micros),
            source: (from as usize, row),
        }
    }
}

struct Inputs<'a> {
    sides: &'a [Side; 3],
    facts: &'a [Facts],
    /// Of the tombstones.
    positions: Int64Array,
    /// Of the incoming rows.
    deleted: BooleanArray,
    files: StringArray,
    rows: Int64Array,
}

/// The events of consecutive keys.
#[derive(Default)]
struct Timelines<'a> {
    events: Vec<Event<'a>>,
    keys: Vec<(Row<'a>, Range<usize>)>,
}

impl<'a> Inputs<'a> {
    fn new(
        shape: &Shape,
        sides: &'a [Side; 3],
        facts: &'a [Facts],
        deleted: Option<&ArrayRef>,
    ) -> Result<Self> {
        let [_, tombstones, incoming] = sides;
        let positions = match &tombstones.file {
            Some(file) => read_as(file, &columns::field(POSITION, DataType::Int64), None)?
                .as_primitive()
                .clone(),
            None => Int64Array::new_null(0),
        };
        Ok(Self {
            sides,
            facts,
            positions,
            deleted: deleted.map_or(BooleanArray::new_null(0), |flags| flags.as_boolean().clone()),
            files: incoming.column(shape, shape.hash() + 2)?.as_string().clone(),
            rows: incoming.column(shape, shape.hash() + 3)?.as_primitive::<Int64Type>().clone(),
        })
    }

    /// The work's keys with their events, and whether any are other than they were.
    fn replay(&self, replay: &'a Replay, work: &Work) -> (Timelines<'a>, bool) {
        let mut all = Timelines::default();
        let mut changed = false;
        let mut next = [0; 3];
        let mut before = Vec::new();
        let mut after = Vec::new();
        let mut arrivals = Vec::new();
        let key_at = |side: usize, row: usize| {
            let keys: &'a Rows = &self.sides[side].keys;
            (row < keys.num_rows()).then(|| keys.row(row))
        };
        while let Some(key) = (0..3).filter_map(|side| key_at(side, next[side])).min() {
            let [versions, tombstones, incoming] = [0, 1, 2].map(|side| {
                let start = next[side];
                next[side] += (start..).take_while(|row| key_at(side, *row) == Some(key)).count();
                start..next[side]
            });
            if work.lower.as_ref().is_some_and(|lower| key < lower.row())
                || work.upper.as_ref().is_some_and(|upper| upper.row() <= key)
            {
                continue;
            }
            self.held(versions, tombstones, &mut before);
            self.arrivals(incoming, &mut arrivals);
            after.clone_from(&before);
            replay.apply(&mut after, &arrivals);
            let identity = |event: &Event<'a>| (event.tick, event.content());
            changed |= before.iter().map(identity).ne(after.iter().map(identity));
            let start = all.events.len();
            all.events.append(&mut after);
            all.keys.push((key, start..all.events.len()));
        }
        (all, changed)
    }

    fn held(&self, versions: Range<usize>, tombstones: Range<usize>, events: &mut Vec<Event<'a>>) {
        let table = &self.facts[From::Table as usize];
        let ends = &self.facts[From::Tombstones as usize];
        let mut versions = versions.map(|row| table.event(Kind::Version, From::Table, row));
        events.clear();
        for row in tombstones {
            let between = (self.positions.value(row) as usize).saturating_sub(events.len());
            events.extend(versions.by_ref().take(between));
            let kind = if ends.hashes.is_null(row) { Kind::Absence } else { Kind::Deletion };
            events.push(ends.event(kind, From::Tombstones, row));
        }
        events.extend(versions);
    }

    fn arrivals(&self, rows: Range<usize>, events: &mut Vec<Event<'a>>) {
        let kind = |row| if self.deleted.value(row) { Kind::Deletion } else { Kind::Version };
        let facts = &self.facts[From::Incoming as usize];
        events.clear();
        events.extend(rows.map(|row| facts.event(kind(row), From::Incoming, row)));
        events.sort_by_key(|&Event { tick, mark, source: (_, row), .. }| {
            (tick, mark, self.files.value(row), self.rows.value(row))
        });
    }
}

struct Writer<'a> {
    merger: &'a Merger,
    sides: &'a [Side; 3],
    timelines: Timelines<'a>,
}

impl Writer<'_> {
    /// Even segments of at most a file's size that divide no key. The table's last is kept small,
    /// since the next tick will probably rewrite it.
    fn write(&self, is_tail: bool) -> Result<Vec<Segment>> {
        let sizes = self.merger.staging.cx.settings.sizes;
        let all = self.timelines.events.len();
        let body =
            if is_tail && all > 2 * sizes.tail_rows() { all - sizes.tail_rows() } else { all };
        let stored = self.sides[From::Table as usize].file.as_ref();
        let bytes = stored.map_or(0, |file| file.plain_bytes() as usize);
        let count = body.div_ceil(sizes.file_rows).max(bytes.div_ceil(Sizes::FILE_BYTES));
        let piece = |events: &Range<usize>| (events.start * count / body.max(1)).min(count);
        let pieces = self.timelines.keys.chunk_by(|a, b| piece(&a.1) == piece(&b.1));
        let segment = |keys: &[(Row, Range<usize>)]| {
            let events = || keys.iter().map(|(_, events)| &self.timelines.events[events.clone()]);
            Ok(Segment {
                first: keys[0].0.owned(),
                last: keys[keys.len() - 1].0.owned(),
                file: self.versions(events())?,
                tombstones: self.tombstones(events())?,
                superseded: false,
            })
        };
        pieces.map(segment).collect()
    }

    fn versions<'e>(
        &self,
        keys: impl Iterator<Item = &'e [Event<'e>]>,
    ) -> Result<Option<DataFile>> {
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
        if picks.is_empty() {
            return Ok(None);
        }
        let current: BooleanArray = to.iter().map(|to| Some(to.is_none())).collect();
        let time = |times: Vec<Option<i64>>| -> ArrayRef {
            Arc::new(
                TimestampMicrosecondArray::from(times).with_data_type(ticklake_values::timestamp()),
            )
        };
        let shape = &self.merger.shape;
        let own = (0..shape.cells.len()).map(|at| self.picked(at, &picks));
        let columns = own.chain([time(from), time(to), Arc::new(current)].map(Ok));
        let file = encoded(super::schema(shape).fields(), columns)?;
        self.merger.staging.put(&self.merger.folder, file).map(Some)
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
        let shape = &self.merger.shape;
        let picks = Vec::from_iter(ends.iter().map(|end| end.source));
        let own = placing(shape).into_iter().map(|at| self.picked(at, &picks));
        let file = encoded(&tombstone_fields(shape), own.chain(added.map(Ok)))?;
        self.merger.staging.put(&self.merger.state_folder, file).map(Some)
    }

    fn picked(&self, at: usize, picks: &[(usize, usize)]) -> Result<ArrayRef> {
        let sources = self.sides.iter().map(|side| side.decode(&self.merger.shape, at));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        Ok(interleave(&sources.iter().map(AsRef::as_ref).collect::<Vec<_>>(), picks)?)
    }
}

/// Each column is decoded only when its turn comes.
fn encoded(
    fields: &[FieldRef],
    columns: impl Iterator<Item = Result<ArrayRef>>,
) -> Result<EncodedFile> {
    let chunk = |(field, column): (&FieldRef, Result<ArrayRef>)| -> Result<Chunk> {
        let mut encoder = encoder(field);
        encoder.write(&column?)?;
        Ok(encoder.finish()?)
    };
    Ok(EncodedFile::assemble(fields.iter().zip(columns).map(chunk).collect::<Result<_>>()?)?)
}
