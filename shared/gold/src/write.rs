//! Runs a relation, and streams its rows into Parquet files in Delta's types.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use ticklake_catalog::gold_plan;
use ticklake_context::{Error, FileSizes, Result};
use ticklake_journal::Staging;
use ticklake_sql::{Relation, Session};
use ticklake_state::columns::ORIGEM;
use ticklake_state::encoder;
use ticklake_tables::{DataFile, EncodedFile};
use ticklake_values::{Reading, convert};

/// `origens`, where given, are the only values that the rows may have for `origem`. `label` is for
/// the progress bar.
pub(crate) async fn write(
    staging: &Staging,
    folder: &Path,
    relation: &Relation,
    origens: Option<&[String]>,
    label: &str,
) -> Result<Vec<DataFile>> {
    let session = staging.cx.session()?;
    staging.cx.settings.observer.expect(label, 0);
    let child = staging.child();
    let written = write_with(session, &child, folder, relation, origens).await;
    match staging.keep_or_discard(child, written).await {
        // The second try has joins that are slower, and can spill.
        Err(Error::Memory(_)) => {
            write_with(&session.frugal()?, staging, folder, relation, origens).await
        }
        written => written,
    }
}

async fn write_with(
    session: &Session,
    staging: &Staging,
    folder: &Path,
    relation: &Relation,
    origens: Option<&[String]>,
) -> Result<Vec<DataFile>> {
    let mut buffer =
        FileBuffer { max_rows: 2 * staging.cx.settings.sizes.file_rows, ..FileBuffer::default() };
    // A last `None` flushes what is left.
    let batches = session.run(relation).await?.map_err(Error::from).map_ok(Some);
    let batches = batches.chain(futures::stream::iter([Ok(None)]));
    let files = batches.try_filter_map(move |batch| {
        std::future::ready(Ok(match batch {
            Some(batch) => buffer.push(batch),
            None => buffer.flush(),
        }))
    });

    let job = staging.clone();
    let folder = folder.clone();
    let schema = gold_plan::stored_schema(relation)?;
    let origens = origens.map(<[_]>::to_vec);
    let store = move |batches: Vec<RecordBatch>| {
        let file = encode(&schema, &batches, origens.as_deref())?;
        job.cx.settings.observer.advance(file.rows);
        job.put(&folder, file)
    };
    staging.cx.pool.stream(files, store).try_collect().await
}

/// Gathers batches until they fill a file.
#[derive(Default)]
struct FileBuffer {
    max_rows: usize,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl FileBuffer {
    fn push(&mut self, batch: RecordBatch) -> Option<Vec<RecordBatch>> {
        // A batch may be a slice of much larger buffers, which do not count.
        let sizes = batch
            .columns()
            .iter()
            .filter_map(|column| column.to_data().get_slice_memory_size().ok());
        self.bytes += sizes.sum::<usize>();
        self.rows += batch.num_rows();
        self.batches.push(batch);
        let is_full = self.rows >= self.max_rows || self.bytes >= FileSizes::FILE_BYTES;
        if is_full { self.flush() } else { None }
    }

    fn flush(&mut self) -> Option<Vec<RecordBatch>> {
        if self.rows == 0 {
            return None;
        }
        self.rows = 0;
        self.bytes = 0;
        Some(std::mem::take(&mut self.batches))
    }
}

fn encode(
    schema: &Schema,
    batches: &[RecordBatch],
    origens: Option<&[String]>,
) -> Result<EncodedFile> {
    let mut chunks = Vec::new();
    for (at, field) in schema.fields().iter().enumerate() {
        let mut encoder = encoder(field);
        for batch in batches {
            let column = convert(batch.column(at), field.data_type(), Reading::EXACT)?;
            if !column.lost.is_empty() {
                return Err(Error::Data(format!(
                    "column {} has a value that {} does not hold; cast it",
                    field.name(),
                    field.data_type()
                )));
            }
            if field.name() == ORIGEM
                && let Some(origens) = origens
            {
                check_origens(&column.array, origens)?;
            }
            encoder.write(&column.array)?;
        }
        chunks.push(encoder.finish()?);
    }
    Ok(EncodedFile::assemble(chunks)?)
}

fn check_origens(column: &ArrayRef, allowed: &[String]) -> Result<()> {
    let is_allowed =
        |value: Option<&str>| allowed.iter().any(|origem| Some(origem.as_str()) == value);
    if !column.as_string::<i32>().iter().all(is_allowed) {
        return Err(Error::Data(format!(
            "it returns an origem that is not among its own ({}); list it, or filter it out",
            allowed.join(", ")
        )));
    }
    Ok(())
}
