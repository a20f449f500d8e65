//! Applies a change to stored rows. Only the files that hold a removed row are written again, and of
//! a file whose rows are only overwritten, only the columns that differ.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, interleave, take};
use arrow::datatypes::FieldRef;
use rayon::prelude::*;
use ticklake_context::{Error, FileSizes, Result};
use ticklake_incremental::{Change, Input};
use ticklake_journal::Staging;
use ticklake_state::{StoredRows, encoder};
use ticklake_tables::{Chunk, DataFile};

use crate::edits::{Edits, Found};
use crate::place::{Place, RangedFile, read};

/// What becomes of one file.
enum Outcome {
    Kept,
    Emptied,
    Rewritten(RangedFile),
    /// Its rows go into one file with those that are appended.
    Joined(RecordBatch),
}

struct Update {
    staging: Staging,
    place: Place,
    added: RecordBatch,
    edits: Edits,
}

/// `own` is the place's rows before the change.
pub(crate) async fn apply(
    staging: &Staging,
    place: &Place,
    own: &Input,
    change: &Change,
) -> Result<StoredRows> {
    let cx = &staging.cx;
    place.check_origens(&change.added)?;
    let (of_place, of_change) = (place.clone(), change.clone());
    let edits = cx.pool.spawn(move || Edits::new(&of_place, &of_change)).await?;
    let joined = files_to_join(&own.files, change, &edits, cx.settings.sizes);
    let mut to_read = joined.clone();
    if change.removed.num_rows() > 0 {
        let name = |at: &usize| place.schema.field(*at).name().as_str();
        let wanted = edits.removed_values.iter().map(|(at, values)| (name(at), values));
        to_read.extend(own.files_with(wanted)?.into_iter().map(|file| file.path));
    }
    let to_read =
        own.files.iter().cloned().enumerate().filter(|(_, file)| to_read.contains(&file.path));
    let to_read: Vec<_> = to_read.collect();
    cx.check_size(to_read.iter().map(|(_, file)| file.bytes).sum())?;

    let added = change.added.clone();
    let update = Arc::new(Update { staging: staging.clone(), place: place.clone(), added, edits });
    let job = update.clone();
    let edit = move |(at, file): (usize, DataFile)| {
        Ok((at, job.edit(&file, joined.contains(&file.path))?))
    };
    let outcomes = cx.pool.map(to_read, edit).await?;
    if !update.edits.all_are_found() {
        return Err(Error::Data("a row that is to be removed is not among the stored ones".into()));
    }

    let mut files: Vec<_> = (0..own.files.len()).map(|at| Some(place.kept(own, at))).collect();
    let mut last_rows = Vec::new();
    for (at, outcome) in outcomes {
        match outcome {
            Outcome::Kept => {}
            Outcome::Emptied => files[at] = None,
            Outcome::Rewritten(file) => files[at] = Some(file),
            Outcome::Joined(rows) => {
                files[at] = None;
                last_rows.push(rows);
            }
        }
    }
    last_rows.push(update.edits.appended.clone());
    let appended = append(update, concat_batches(&place.schema, &last_rows)?).await?;
    place.list(staging, files.into_iter().flatten().chain(appended).collect()).await
}

/// The small files that the appended rows are joined with. Each has at most twice the rows that are
/// gathered before it, so a row is written again only a few times, and few small files are left.
fn files_to_join(
    files: &[DataFile],
    change: &Change,
    edits: &Edits,
    sizes: FileSizes,
) -> HashSet<String> {
    let mut gathered = edits.appended.num_rows();
    let is_rewritten_anyway = files.len() == 1 && change.removed.num_rows() > 0;
    let mut smallest_first: Vec<_> = files.iter().filter(|_| gathered > 0).collect();
    smallest_first.sort_by_key(|file| file.rows);
    let mut joined = HashSet::new();
    for file in smallest_first {
        let rows = file.rows as usize;
        let is_small = rows <= (2 * gathered).max(FileSizes::FEW_ROWS) || is_rewritten_anyway;
        if !is_small || gathered + rows > sizes.file_rows {
            break;
        }
        gathered += rows;
        joined.insert(file.path.clone());
    }
    joined
}

async fn append(update: Arc<Update>, rows: RecordBatch) -> Result<Vec<RangedFile>> {
    let cx = update.staging.cx.clone();
    let max_rows = cx.settings.sizes.file_rows;
    let starts = (0..rows.num_rows()).step_by(max_rows);
    let files = starts.map(|start| rows.slice(start, max_rows.min(rows.num_rows() - start)));
    cx.pool.map(files.collect(), move |rows| update.place.put(&update.staging, &[rows])).await
}

impl Update {
    fn edit(&self, file: &DataFile, is_joined: bool) -> Result<Outcome> {
        let Self { staging, place, .. } = self;
        let file = staging.fetch(&place.folder, file)?;
        let found = self.edits.find_in(place, &file)?;
        if found.edits.is_empty() && !is_joined {
            return Ok(Outcome::Kept);
        }
        let sources = sources(file.rows(), &found);
        let fields = place.schema.fields();
        let column = |at: usize| -> Result<ArrayRef> {
            Ok(interleave(&[&read(&file, &fields[at], None)?, self.added.column(at)], &sources)?)
        };
        if is_joined {
            let columns = (0..fields.len()).into_par_iter().map(column).collect::<Result<_>>()?;
            return Ok(Outcome::Joined(RecordBatch::try_new(place.schema.clone(), columns)?));
        }
        if sources.is_empty() {
            return Ok(Outcome::Emptied);
        }
        let chunk = |(at, field): (usize, &FieldRef)| -> Result<Chunk> {
            if self.leaves_as_it_is(at, &found)?
                && let Some(chunk) = file.copy(field.name(), field)?
            {
                return Ok(chunk);
            }
            let mut encoder = encoder(field);
            encoder.write(&column(at)?)?;
            Ok(encoder.finish()?)
        };
        // A small change often has one file, which would leave the other cores idle.
        let chunks = fields.par_iter().enumerate().map(chunk).collect::<Result<_>>()?;
        place.put_chunks(staging, chunks).map(Outcome::Rewritten)
    }

    /// Whether every found row is overwritten by one with the same value in the column `at`.
    fn leaves_as_it_is(&self, at: usize, found: &Found) -> Result<bool> {
        let successors = found.edits.iter().map(|(_, successor)| successor.map(|row| row as u64));
        let Some(successors) = successors.collect::<Option<Vec<_>>>() else { return Ok(false) };
        let new = take(self.added.column(at), &UInt64Array::from(successors), None)?;
        Ok(&new == found.rows.column(at))
    }
}

/// For each row of the edited file, where it is from: the file (0) or the added rows (1), and its
/// position there.
fn sources(rows: usize, found: &Found) -> Vec<(usize, usize)> {
    let mut edits = found.edits.iter().peekable();
    let source = |row| match edits.next_if(|(position, _)| *position == row) {
        Some((_, successor)) => successor.map(|added| (1, added)),
        None => Some((0, row)),
    };
    (0..rows).filter_map(source).collect()
}
