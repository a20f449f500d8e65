//! Holds quarantined rows, one a key, against the valid rows of their keys.

use crate::ranks::Place;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, filter_record_batch, take_arrays};
use arrow::row::{Row, Rows};
use ticklake_context::Result;
use ticklake_state::{Indexes, read_as};
use ticklake_tables::DataFile;

use crate::inputs::BronzeReader;
use crate::ranks::Ranks;
use crate::segments;
use crate::update::WriteMode;

#[derive(Clone, Copy, PartialEq, Eq)]
enum KeyStatus {
    /// Silver has to be asked.
    Unknown,
    /// Silver lacks the key.
    Absent,
    /// Silver has an older row.
    Served,
    /// Silver's row has the same watermark, so it may stand for a re-send that is newer.
    Tied,
    /// A valid row is newer, so the key is not stale.
    Outranked,
}

pub(super) struct Suspects {
    list: Arc<SuspectRows>,
    statuses: Vec<KeyStatus>,
}

/// What the valid rows of a suspect's key say of it.
#[derive(Default)]
struct Deliveries {
    /// The last place of one that ranks higher.
    higher: Option<Place>,
    bare_delete: Option<Place>,
}

impl Deliveries {
    fn add(&mut self, other: Self) {
        self.higher = self.higher.take().max(other.higher);
        self.bare_delete = self.bare_delete.take().max(other.bare_delete);
    }

    /// A bare delete outranks a suspect that came before it, and takes away the rows that did.
    fn outrank(&self, suspect: &Place) -> bool {
        self.bare_delete.as_ref() > Some(suspect) || self.higher > self.bare_delete
    }
}

/// Rows in key order.
struct SuspectRows {
    layout: Arc<Ranks>,
    rows: RecordBatch,
    keys: Rows,
    ranks: Rows,
}

impl Suspects {
    pub fn new(layout: &Arc<Ranks>, rows: RecordBatch) -> Result<Self> {
        let keys = layout.keys(rows.columns())?;
        let ranks = layout.ranks(rows.columns())?;
        let list = Arc::new(SuspectRows { layout: layout.clone(), rows, keys, ranks });
        let status = |at| match list.flags().is_valid(at).then(|| list.flags().value(at)) {
            _ if list.key_columns().iter().any(|part| part.is_null(at)) => KeyStatus::Outranked,
            None => KeyStatus::Unknown,
            Some(true) => KeyStatus::Served,
            Some(false) => KeyStatus::Absent,
        };
        Ok(Self { statuses: (0..list.rows.num_rows()).map(status).collect(), list })
    }

    /// A tick is small, so it is read again to find the keys that it touches. All of bronze is
    /// read again only where silver's own rows leave a doubt.
    pub async fn review(
        &mut self,
        reader: &Arc<BronzeReader>,
        indexes: &Indexes,
        mode: WriteMode,
        bronze_files: &[DataFile],
    ) -> Result<()> {
        let is_increment = mode == WriteMode::Increment;
        if is_increment && self.statuses.iter().any(|status| *status != KeyStatus::Outranked) {
            for (at, outranks) in self.deliveries(reader, bronze_files).await? {
                if self.statuses[at] != KeyStatus::Outranked {
                    self.statuses[at] =
                        if outranks { KeyStatus::Outranked } else { KeyStatus::Unknown };
                }
            }
        }
        if self.statuses.contains(&KeyStatus::Unknown) {
            self.ask_silver(indexes).await?;
        }
        // A bare delete leaves no trace in silver either, once a later row has brought its key back.
        let may_be_outranked = |status: &KeyStatus| {
            *status == KeyStatus::Tied
                || (*status != KeyStatus::Outranked && reader.compiled.may_have_bare_deletes())
        };
        if !is_increment && self.statuses.iter().any(may_be_outranked) {
            let deliveries = self.deliveries(reader, bronze_files).await?;
            for (at, _) in deliveries.into_iter().filter(|(_, outranks)| *outranks) {
                self.statuses[at] = KeyStatus::Outranked;
            }
        }
        Ok(())
    }

    /// The suspects whose keys have a valid row in `files`, each with whether one outranks it.
    async fn deliveries(
        &self,
        reader: &Arc<BronzeReader>,
        files: &[DataFile],
    ) -> Result<BTreeMap<usize, bool>> {
        let cx = &reader.staging.cx;
        let list = self.list.clone();
        let job = reader.clone();
        cx.settings.observer.expect("silver", files.iter().map(|file| file.rows).sum());
        let found = cx.pool.map(files.to_vec(), move |file| list.deliveries(&job, &file));
        let mut all: BTreeMap<usize, Deliveries> = BTreeMap::new();
        for (at, in_file) in found.await?.into_iter().flatten() {
            all.entry(at).or_default().add(in_file);
        }
        let outranks = |(at, found): (usize, Deliveries)| {
            (at, found.outrank(&self.list.layout.place(&self.list.rows, at)))
        };
        Ok(all.into_iter().map(outranks).collect())
    }

    /// Those of `rows`, which are in key order, whose keys the table with these `indexes` has, or that
    /// have a valid row in some bronze `files`.
    pub async fn served_by(
        layout: &Arc<Ranks>,
        rows: RecordBatch,
        indexes: &Indexes,
        reader: &Arc<BronzeReader>,
        files: &[DataFile],
    ) -> Result<Vec<bool>> {
        let mut suspects = Self::new(layout, rows)?;
        suspects.statuses.fill(KeyStatus::Unknown);
        suspects.ask_silver(indexes).await?;
        for at in suspects.deliveries(reader, files).await?.into_keys() {
            suspects.statuses[at] = KeyStatus::Served;
        }
        Ok(suspects.statuses.iter().map(|status| *status != KeyStatus::Absent).collect())
    }

    async fn ask_silver(&mut self, indexes: &Indexes) -> Result<()> {
        let table = &self.list.layout.table;
        let unknown =
            (0..self.statuses.len()).filter(|at| self.statuses[*at] == KeyStatus::Unknown);
        let unknown = UInt32Array::from_iter_values(unknown.map(|at| at as u32));
        let keys = take_arrays(self.list.key_columns(), &unknown, None)?;
        let mut asked = BTreeMap::new();
        for (at, file) in unknown.values().iter().zip(segments::locate(table, indexes, keys).await?)
        {
            self.statuses[*at as usize] = KeyStatus::Absent;
            if let Some(file) = file {
                asked.entry(file.path.clone()).or_insert((file, Vec::new())).1.push(*at as usize);
            }
        }
        let asked = asked.into_values();
        let list = self.list.clone();
        let answer = move |(file, keys): (DataFile, Vec<usize>)| list.statuses_in(&file, &keys);
        for (at, status) in table.staging.cx.pool.map(asked.collect(), answer).await?.concat() {
            self.statuses[at] = status;
        }
        Ok(())
    }

    /// Whether silver has each key; null for a row that is outranked.
    fn flags(&self) -> BooleanArray {
        let flag = |status: &KeyStatus| {
            (*status != KeyStatus::Outranked).then_some(*status != KeyStatus::Absent)
        };
        self.statuses.iter().map(flag).collect()
    }

    pub fn served(&self) -> u64 {
        self.flags().true_count() as u64
    }

    pub fn is_unchanged(&self) -> bool {
        self.flags() == *self.list.flags()
    }

    /// A file of those that are not outranked, if any.
    pub fn store(self) -> Result<Option<DataFile>> {
        let layout = &self.list.layout;
        let flags = Arc::new(self.flags()) as ArrayRef;
        let kept = arrow::compute::is_not_null(&flags)?;
        let mut columns = self.list.rows.columns().to_vec();
        columns.pop();
        columns.push(flags);
        let rows =
            filter_record_batch(&RecordBatch::try_new(layout.schema.clone(), columns)?, &kept)?;
        if rows.num_rows() == 0 {
            return Ok(None);
        }
        let table = &layout.table;
        Ok(Some(table.staging.put_batch(&table.state_folder, &rows)?.without_stats()))
    }
}

impl SuspectRows {
    fn key_columns(&self) -> &[ArrayRef] {
        &self.rows.columns()[..self.layout.table.compiled.keys.len()]
    }

    fn flags(&self) -> &BooleanArray {
        Ranks::flags(&self.rows)
    }

    fn deliveries(
        &self,
        reader: &BronzeReader,
        file: &DataFile,
    ) -> Result<BTreeMap<usize, Deliveries>> {
        let table = &self.layout.table;
        let mut found: BTreeMap<usize, Deliveries> = BTreeMap::new();
        let own: Vec<_> = self.keys.iter().collect();
        reader.read(file, |rows, valid| {
            let keys = table.compiled.keys.iter().map(|at| rows.column_of(*at, &valid));
            let keys = table.keys.encode(keys)?;
            let find = |(key, row): (Row, &u32)| Some((own.binary_search(&key).ok()?, *row));
            let (suspects, picks): (Vec<_>, Vec<_>) =
                keys.iter().zip(valid.values()).filter_map(find).unzip();
            if !picks.is_empty() {
                let theirs = self.layout.of_bronze(rows, &UInt32Array::from(picks))?;
                let ranks = self.layout.ranks(theirs.columns())?;
                for (row, at) in suspects.into_iter().enumerate() {
                    let place = || self.layout.place(&theirs, row);
                    let higher = (ranks.row(row) > self.ranks.row(at)).then(place);
                    let bare_delete = self.layout.is_bare_delete(&theirs, row).then(place);
                    found.entry(at).or_default().add(Deliveries { higher, bare_delete });
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Of those among the ascending `suspects` whose keys are in a file of silver.
    fn statuses_in(&self, file: &DataFile, suspects: &[usize]) -> Result<Vec<(usize, KeyStatus)>> {
        let layout = &self.layout;
        let table = &self.layout.table;
        let file = table.staging.fetch(&table.folder, file)?;
        let fields = layout.schema.fields();
        let keys =
            fields[..table.compiled.keys.len()].iter().map(|field| read_as(&file, field, None));
        let keys = table.keys.encode(keys)?;
        let find = |(row, key): (usize, Row)| {
            let at = suspects.binary_search_by_key(&key, |at| self.keys.row(*at)).ok()?;
            Some((suspects[at], row..row + 1))
        };
        let (suspects, rows): (Vec<_>, Vec<_>) = keys.iter().enumerate().filter_map(find).unzip();
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let theirs = fields.iter().map(|field| read_as(&file, field, Some(&rows)));
        let theirs = theirs.collect::<Result<Vec<_>>>()?;
        let ranks = layout.ranks(&theirs)?;
        let first = layout.order[0];
        let comparable =
            |values: &ArrayRef| table.compiled.comparable(table.compiled.order[0], values.clone());
        let compare = make_comparator(
            &comparable(&theirs[first]),
            &comparable(self.rows.column(first)),
            SortOptions::default(),
        )?;
        let status = |(row, at): (usize, usize)| match ranks.row(row) > self.ranks.row(at) {
            true => (at, KeyStatus::Outranked),
            false if table.compiled.watermark().is_some() && compare(row, at).is_ne() => {
                (at, KeyStatus::Served)
            }
            false => (at, KeyStatus::Tied),
        };
        Ok(suspects.into_iter().enumerate().map(status).collect())
    }
}
