//! Holds quarantined rows, one a key, against the valid rows of their keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::row::{Row, Rows};
use ticklake_tables::DataFile;

use super::Change;
use crate::compact::read_as;
use crate::silver::index;
use crate::silver::inputs::Reader;
use crate::silver::ranks::Ranks;
use crate::silver::table::Extent;
use crate::{Result, pool};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Silver has to be asked.
    Unknown,
    /// Silver lacks the key.
    Absent,
    /// Silver has an older row.
    Served,
    /// Silver's row has the same watermark, so it may stand for a re-send that is newer.
    Tied,
    Outranked,
}

pub(super) struct Suspects {
    list: Arc<List>,
    standings: Vec<Standing>,
}

/// Rows in key order.
struct List {
    format: Arc<Ranks>,
    rows: RecordBatch,
    keys: Rows,
    ranks: Rows,
}

impl Suspects {
    pub fn new(format: &Arc<Ranks>, rows: RecordBatch) -> Result<Self> {
        let keys = format.keys(rows.columns())?;
        let ranks = format.ranks(rows.columns())?;
        let list = Arc::new(List { format: format.clone(), rows, keys, ranks });
        let standing = |at| match list.flags().is_valid(at).then(|| list.flags().value(at)) {
            _ if list.key_columns().iter().any(|part| part.is_null(at)) => Standing::Outranked,
            None => Standing::Unknown,
            Some(true) => Standing::Served,
            Some(false) => Standing::Absent,
        };
        Ok(Self { standings: (0..list.rows.num_rows()).map(standing).collect(), list })
    }

    /// A tick is small, so it is read again to find the keys that it touches. All of bronze is
    /// read again only where silver's own rows leave a doubt.
    pub async fn review(
        &mut self,
        reader: &Arc<Reader>,
        index: Option<&DataFile>,
        change: &Change<'_>,
    ) -> Result<()> {
        let is_increment = change.extent == Extent::Increment;
        if is_increment && self.standings.iter().any(|is| *is != Standing::Outranked) {
            for (at, outranks) in self.deliveries(reader, change.files).await? {
                if self.standings[at] != Standing::Outranked {
                    self.standings[at] =
                        if outranks { Standing::Outranked } else { Standing::Unknown };
                }
            }
        }
        if self.standings.contains(&Standing::Unknown) {
            self.ask_silver(index).await?;
        }
        if !is_increment && self.standings.contains(&Standing::Tied) {
            let deliveries = self.deliveries(reader, change.files).await?;
            for (at, _) in deliveries.into_iter().filter(|(_, outranks)| *outranks) {
                self.standings[at] = Standing::Outranked;
            }
        }
        Ok(())
    }

    /// The suspects whose keys have a valid row in `files`, each with whether one outranks it.
    async fn deliveries(
        &self,
        reader: &Arc<Reader>,
        files: &[DataFile],
    ) -> Result<BTreeMap<usize, bool>> {
        let cx = &reader.staging.cx;
        let list = self.list.clone();
        let job = reader.clone();
        cx.settings.observer.expect("silver", files.iter().map(|file| file.rows).sum());
        let found = pool::map(cx, files.to_vec(), move |file| list.deliveries(&job, &file));
        let mut all = BTreeMap::new();
        for (at, outranks) in found.await?.into_iter().flatten() {
            *all.entry(at).or_default() |= outranks;
        }
        Ok(all)
    }

    async fn ask_silver(&mut self, index: Option<&DataFile>) -> Result<()> {
        let merger = &self.list.format.merger;
        let segments = merger.segments(index).await?;
        let mut asked = BTreeMap::<_, Vec<_>>::new();
        for (at, standing) in self.standings.iter_mut().enumerate() {
            if *standing == Standing::Unknown {
                *standing = Standing::Absent;
                let key = self.list.keys.row(at);
                let owner = index::owner(&segments, key);
                if segments.get(owner).is_some_and(|segment| key <= segment.last.row()) {
                    asked.entry(owner).or_default().push(at);
                }
            }
        }
        let asked =
            asked.into_iter().filter_map(|(at, keys)| Some((segments[at].file.clone()?, keys)));
        let list = self.list.clone();
        let answer = move |(file, keys): (DataFile, Vec<usize>)| list.standings(&file, &keys);
        for (at, standing) in pool::map(&merger.staging.cx, asked.collect(), answer).await?.concat()
        {
            self.standings[at] = standing;
        }
        Ok(())
    }

    /// Whether silver has each key; null for a row that is outranked.
    fn flags(&self) -> BooleanArray {
        let flag = |is: &Standing| (*is != Standing::Outranked).then_some(*is != Standing::Absent);
        self.standings.iter().map(flag).collect()
    }

    pub fn served(&self) -> u64 {
        self.flags().true_count() as u64
    }

    pub fn is_unchanged(&self) -> bool {
        self.flags() == *self.list.flags()
    }

    /// A file of those that are not outranked, if any.
    pub fn store(self) -> Result<Option<DataFile>> {
        let format = &self.list.format;
        let flags = Arc::new(self.flags()) as ArrayRef;
        let kept = arrow::compute::is_not_null(&flags)?;
        let mut columns = self.list.rows.columns().to_vec();
        columns.pop();
        columns.push(flags);
        let rows =
            filter_record_batch(&RecordBatch::try_new(format.schema.clone(), columns)?, &kept)?;
        if rows.num_rows() == 0 {
            return Ok(None);
        }
        let merger = &format.merger;
        Ok(Some(merger.staging.put_batch(&merger.state_folder, &rows)?.without_stats()))
    }
}

impl List {
    fn key_columns(&self) -> &[ArrayRef] {
        &self.rows.columns()[..self.format.merger.shape.keys.len()]
    }

    fn flags(&self) -> &BooleanArray {
        self.rows.column(self.rows.num_columns() - 1).as_boolean()
    }

    fn deliveries(&self, reader: &Reader, file: &DataFile) -> Result<BTreeMap<usize, bool>> {
        let merger = &self.format.merger;
        let mut found = BTreeMap::new();
        let own: Vec<_> = self.keys.iter().collect();
        reader.read(file, |rows, valid| {
            let keys = merger.shape.keys.iter().map(|at| rows.pick(&rows.column(*at)?, &valid));
            let keys = merger.keys.of(keys)?;
            let find = |(key, row): (Row, &u32)| Some((own.binary_search(&key).ok()?, *row));
            let (suspects, picks): (Vec<_>, Vec<_>) =
                keys.iter().zip(valid.values()).filter_map(find).unzip();
            if !picks.is_empty() {
                let theirs = self.format.cut_down(rows, &UInt32Array::from(picks))?;
                let ranks = self.format.ranks(theirs.columns())?;
                for (at, rank) in suspects.into_iter().zip(&ranks) {
                    *found.entry(at).or_default() |= rank > self.ranks.row(at);
                }
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Of those among the ascending `suspects` whose keys are in a file of silver.
    fn standings(&self, file: &DataFile, suspects: &[usize]) -> Result<Vec<(usize, Standing)>> {
        let format = &self.format;
        let merger = &self.format.merger;
        let file = merger.staging.fetch(&merger.folder, file)?;
        let fields = format.schema.fields();
        let keys =
            fields[..merger.shape.keys.len()].iter().map(|field| read_as(&file, field, None));
        let keys = merger.keys.of(keys)?;
        let keys: Vec<_> = keys.iter().collect();
        let find = |at: &usize| {
            keys.binary_search(&self.keys.row(*at)).ok().map(|row| (*at, row..row + 1))
        };
        let (suspects, rows): (Vec<_>, Vec<_>) = suspects.iter().filter_map(find).unzip();
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let theirs = fields.iter().map(|field| read_as(&file, field, Some(&rows)));
        let theirs = theirs.collect::<Result<Vec<_>>>()?;
        let ranks = format.ranks(&theirs)?;
        let first = format.order[0];
        let compare =
            make_comparator(&theirs[first], self.rows.column(first), SortOptions::default())?;
        let standing = |(row, at): (usize, usize)| match ranks.row(row) > self.ranks.row(at) {
            true => (at, Standing::Outranked),
            false if merger.shape.watermark().is_some() && compare(row, at).is_ne() => {
                (at, Standing::Served)
            }
            false => (at, Standing::Tied),
        };
        Ok(suspects.into_iter().enumerate().map(standing).collect())
    }
}
