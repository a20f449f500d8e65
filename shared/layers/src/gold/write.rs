//! Streams a relation into Parquet files, in Delta's types.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use ticklake_sql::{Relation, Session};
use ticklake_tables::{DataFile, EncodedFile};
use ticklake_values::{Reading, convert};

use crate::columns::{self, ORIGEM};
use crate::staging::Staging;
use crate::{Error, Result, Sizes, compact, pool};

pub(crate) fn stored_schema(relation: &Relation) -> Result<SchemaRef> {
    let fields = relation.fields();
    let fields = fields.iter().map(|field| {
        Ok(columns::field(field.name(), columns::result_type(field.name(), field.data_type())?))
    });
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// `origens`, where given, are the only values that the rows may have for `origem`.
pub(super) async fn write(
    staging: &Staging,
    folder: &Path,
    relation: &Relation,
    origens: Option<&[String]>,
    label: &str,
) -> Result<Vec<DataFile>> {
    let session = staging.cx.session()?;
    let part = staging.part();
    staging.cx.settings.observer.expect(label, 0);
    let written = attempt(session, &part, folder, relation, origens).await;
    match staging.settle(part, written).await {
        Err(Error::Memory(_)) => {
            attempt(&session.frugal()?, staging, folder, relation, origens).await
        }
        written => written,
    }
}

async fn attempt(
    session: &Session,
    staging: &Staging,
    folder: &Path,
    relation: &Relation,
    origens: Option<&[String]>,
) -> Result<Vec<DataFile>> {
    let file_rows = 2 * staging.cx.settings.sizes.file_rows;
    let mut open = Vec::new();
    let mut rows = 0;
    let mut bytes = 0;
    let with_end = session
        .run(relation)
        .await?
        .map_err(Error::from)
        .map_ok(Some)
        .chain(futures::stream::iter([Ok(None)]));
    let groups = with_end.try_filter_map(move |batch: Option<RecordBatch>| {
        let ended = batch.is_none();
        if let Some(batch) = batch {
            rows += batch.num_rows();
            bytes += batch
                .columns()
                .iter()
                .filter_map(|column| column.to_data().get_slice_memory_size().ok())
                .sum::<usize>();
            open.push(batch);
        }
        let full = rows > 0 && (ended || rows >= file_rows || bytes >= Sizes::FILE_BYTES);
        std::future::ready(Ok(full.then(|| {
            rows = 0;
            bytes = 0;
            std::mem::take(&mut open)
        })))
    });
    let job = staging.clone();
    let folder = folder.clone();
    let schema = stored_schema(relation)?;
    let origens = origens.map(<[_]>::to_vec);
    pool::stream(&staging.cx, groups, move |batches| {
        let file = encode(&schema, &batches, origens.as_deref())?;
        job.cx.settings.observer.advance(file.rows);
        job.put(&folder, file)
    })
    .try_collect()
    .await
}

fn encode(
    schema: &Schema,
    batches: &[RecordBatch],
    origens: Option<&[String]>,
) -> Result<EncodedFile> {
    let chunks = schema.fields().iter().enumerate().map(|(at, field)| {
        let mut encoder = compact::encoder(field);
        for batch in batches {
            let column = convert(batch.column(at), field.data_type(), Reading::EXACT)?;
            if !column.lost.is_empty() {
                return Err(Error::Data(format!("column {} has a value that {} does not hold; cast it", field.name(), field.data_type())));
            }
            if let Some(origens) = origens.filter(|_| field.name() == ORIGEM) {
                let owned = |value: Option<&str>| origens.iter().any(|origem| Some(origem.as_str()) == value);
                if !column.array.as_string::<i32>().iter().all(owned) {
                    return Err(Error::Data(format!("it returns an origem that is not among its own ({}); list it, or filter it out", origens.join(", "))));
                }
            }
            encoder.write(&column.array)?;
        }
        Ok(encoder.finish()?)
    });
    Ok(EncodedFile::assemble(chunks.collect::<Result<_>>()?)?)
}
