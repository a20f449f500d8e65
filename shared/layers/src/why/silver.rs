//! Every delivered version of a silver key, and what became of each.
//!
//! Silver keeps only winners, so the versions are read from bronze, at the version that silver
//! reflects, and judged by the same code as in a run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, Rows, SortField};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::{Stage, TickId};
use ticklake_sql::Relation;
use ticklake_tables::{DataFile, StoredFile};

use super::{Asked, Row, SourceRow, Why, names, object, objects};
use crate::bronze::BronzeBody;
use crate::engine::Context;
use crate::journal::{self, Position};
use crate::silver::{Delivered, Shape, SilverBody};
use crate::{Error, Result, columns, pool};

#[derive(Clone, Debug, Serialize)]
pub struct KeyHistory {
    /// Empty for a table without a key, where each row stands alone.
    pub key: Row,
    /// Whether silver has a row for it.
    pub present: bool,
    /// By tick, file and row.
    pub versions: Vec<Delivery>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Delivery {
    pub tick_id: String,
    pub source_file: String,
    pub source_row: u64,
    pub outcome: Fate,
    pub reason: String,
    /// Whether silver's audit columns name it. They stay as they are when a row is sent again.
    pub stored: bool,
    /// Converted to the contract, with `silver.columns` applied.
    pub values: Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Won,
    /// It won, and meets `deleted_when`.
    Deleted,
    Lost,
    Quarantined,
    /// It came before the newest full tick.
    Superseded,
}

impl Fate {
    pub fn is_winner(self) -> bool {
        matches!(self, Self::Won | Self::Deleted)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Won => "won",
            Self::Deleted => "deleted",
            Self::Lost => "lost",
            Self::Quarantined => "quarantined",
            Self::Superseded => "superseded",
        }
    }
}

struct Version {
    place: SourceRow,
    values: Row,
    /// Each column of [`Shape::order`], as bytes that compare as it does.
    order: Vec<Vec<u8>>,
    failures: Option<Vec<String>>,
    deletes: bool,
}

/// A silver table, and the bronze that it was last made from.
struct Made {
    id: TableId,
    version: u64,
    shape: Arc<Shape>,
    bronze_files: Vec<DataFile>,
    newest_full: Option<TickId>,
}

pub(super) async fn explain(asked: &Asked<'_>) -> Result<Why> {
    let cx = asked.cx;
    let made = Made::read(asked).await?;
    let schema = made.shape.schema.clone();
    let name = made.id.to_string();
    let names = names(schema.fields());
    let column = asked.column(schema.fields())?;
    let files = cx.table(&made.id).snapshot(made.version).await?.files;
    let stored = Relation::of_files(&name, schema, &cx.folder(&made.id), &files)?;
    let stored = asked.matching(&stored).await?;
    let sources: Vec<_> = stored.iter().flat_map(|batch| made.places(batch)).collect();
    let mut chosen = BTreeSet::new();
    for batch in &stored {
        chosen.extend(made.keys(batch)?.iter().map(|key| key.data().to_vec()));
    }

    // A key that silver lacks is found by any of its versions, so bronze is read twice.
    let mut wanted = chosen.clone();
    let mut files = made.judged(cx);
    while let Some(Delivered { rows, .. }) = files.try_next().await? {
        for batch in asked.delivered(&name, rows).await? {
            wanted.extend(made.keys(&batch)?.iter().map(|key| key.data().to_vec()));
        }
    }
    let cited: BTreeSet<_> = sources.iter().map(SourceRow::place).collect();
    let mut keys = Vec::new();
    for (key, versions) in made.versions(cx, &wanted).await? {
        let history = made.history(versions, |place| cited.contains(&place.place()));
        if chosen.contains(&key) || !history.present {
            keys.push(history);
        }
    }
    Ok(Why {
        table: name,
        rows: objects(&names, &stored),
        column: column.map(|at| names[at].clone()),
        exact: true,
        sources,
        keys,
        ..Why::default()
    })
}

impl Asked<'_> {
    /// The rows that meet the condition. One on which it throws, as a quarantined row may, does not.
    async fn delivered(&self, name: &str, rows: RecordBatch) -> Result<Vec<RecordBatch>> {
        let mut found = Vec::new();
        let mut pieces = vec![rows];
        while let Some(rows) = pieces.pop() {
            let count = rows.num_rows();
            let half = rows.num_rows() / 2;
            match self.matching(&Relation::of_batch(name, rows.clone())?).await {
                Ok(batches) => found.extend(batches),
                Err(Error::Data(_)) if count > 1 => {
                    pieces.extend([rows.slice(0, half), rows.slice(half, count - half)]);
                }
                Err(Error::Data(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(found)
    }
}

impl Made {
    async fn read(asked: &Asked<'_>) -> Result<Self> {
        let cx = asked.cx;
        let Position { done, mut entry } = Position::<SilverBody>::newest(cx).await?;
        let found = asked.names.iter().find_map(|id| Some((id, *done.versions.get(id)?)));
        let (id, version) = found.ok_or_else(|| asked.unknown(entry.body.tables.keys()))?;
        if let Some(table) = entry.body.tables.get(&id.name).and_then(|t| t.history_of.as_ref()) {
            return Err(Error::Data(format!(
                "{id} is a history table: ask about silver.{table}, for every version of a key"
            )));
        }
        // A table that is failing, or has lost its contract, is as an earlier entry left it.
        while entry.body.tables.get(&id.name).is_some_and(|table| table.fingerprint.is_empty()) {
            entry = journal::read(cx, entry.number - 1).await?;
        }
        let batch = entry.progress.through;
        let bronze = Layer::Bronze.table(&id.name);
        let done = layout::journal_done(&cx.scope, Stage::Bronze, batch);
        let done: ticklake_core::journal::Done = cx.lake().require(&done).await?;
        let state = journal::read::<BronzeBody>(cx, batch).await?.body.tables.remove(&id.name);
        let contract = cx.definition(entry.progress.definition).await?.contracts.remove(&id.name);
        let (Some(state), Some(contract), Some(read)) =
            (state, contract, done.versions.get(&bronze))
        else {
            return Err(Error::Data(format!("the journal does not say what {id} was made from")));
        };
        Ok(Self {
            id: id.clone(),
            version,
            shape: Arc::new(Shape::compile(&contract, &state.source_fields(), || cx.session())?),
            bronze_files: cx.table(&bronze).snapshot(*read).await?.files,
            newest_full: state.newest_full,
        })
    }

    fn judged(&self, cx: &Context) -> BoxStream<'static, Result<Delivered>> {
        let job = cx.clone();
        let shape = self.shape.clone();
        let folder = cx.folder(&Layer::Bronze.table(&self.id.name));
        let files = futures::stream::iter(self.bronze_files.clone()).map(Ok);
        pool::stream(cx, files, move |file| {
            Delivered::of(&shape, &pool::wait(StoredFile::fetch(job.store(), &folder, &file))?)
        })
    }

    /// The positions of the tick, the file and the row.
    fn place_columns(&self) -> &[usize] {
        &self.shape.order[self.shape.order.len() - 3..]
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Rows> {
        let key = if self.shape.keys.is_empty() { self.place_columns() } else { &self.shape.keys };
        comparable(rows.project(key)?.columns())
    }

    fn places(&self, rows: &RecordBatch) -> Vec<SourceRow> {
        let key = self.shape.keys.iter().map(|at| self.shape.schema.field(*at).name().clone());
        let identity = self.place_columns().iter().chain(&self.shape.keys);
        let identity: Vec<_> = identity.map(|at| rows.column(*at).clone()).collect();
        SourceRow::all(&self.id, self.version, &key.collect::<Vec<_>>(), &identity).collect()
    }

    async fn versions(
        &self,
        cx: &Context,
        wanted: &BTreeSet<Vec<u8>>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<Version>>> {
        let fields = self.shape.schema.fields();
        let names = names(&fields[..fields.len() - columns::SILVER.len()]);
        let mut found = BTreeMap::<_, Vec<_>>::new();
        let mut files = self.judged(cx);
        while !wanted.is_empty()
            && let Some(mut file) = files.try_next().await?
        {
            let keys = self.keys(&file.rows)?;
            for (at, key) in keys.iter().enumerate().filter(|(_, key)| wanted.contains(key.data()))
            {
                let row = file.rows.slice(at, 1);
                let order = self.shape.order.iter().map(|column| {
                    Ok(comparable(&row.columns()[*column..=*column])?.row(0).data().to_vec())
                });
                found.entry(key.data().to_vec()).or_default().push(Version {
                    place: self.places(&row).remove(0),
                    values: object(&names, row.columns(), 0),
                    order: order.collect::<Result<_>>()?,
                    failures: file.failures.remove(&at),
                    deletes: file.deletes[at],
                });
            }
        }
        Ok(found)
    }

    fn history(
        &self,
        mut versions: Vec<Version>,
        cited: impl Fn(&SourceRow) -> bool,
    ) -> KeyHistory {
        versions.sort_by(|a, b| a.place.place().cmp(&b.place.place()));
        let masked_by = |version: &Version| {
            self.newest_full.as_ref().filter(|full| version.place.tick_id.as_str() < full.as_str())
        };
        let mut valid: Vec<_> =
            versions.iter().filter(|v| masked_by(v).is_none() && v.failures.is_none()).collect();
        valid.sort_by(|a, b| b.order.cmp(&a.order));
        let delivery = |version: &Version| {
            let (outcome, reason) = match (masked_by(version), &version.failures) {
                (Some(full), _) => (Fate::Superseded, format!("it is before the full tick {full}")),
                (_, Some(rules)) => (Fate::Quarantined, format!("it fails {}", rules.join(", "))),
                _ if version.order == valid[0].order => {
                    self.victory(version, valid.get(1).copied())
                }
                _ => (Fate::Lost, format!("the winner {}", self.advantage(valid[0], version))),
            };
            Delivery {
                tick_id: version.place.tick_id.clone(),
                source_file: version.place.source_file.clone(),
                source_row: version.place.source_row,
                outcome,
                reason,
                stored: cited(&version.place),
                values: version.values.clone(),
            }
        };
        KeyHistory {
            key: versions[0].place.key.clone(),
            present: valid.first().is_some_and(|winner| !winner.deletes),
            versions: versions.iter().map(delivery).collect(),
        }
    }

    fn victory(&self, winner: &Version, next: Option<&Version>) -> (Fate, String) {
        let reason = match next {
            Some(next) => format!("it {}", self.advantage(winner, next)),
            None if self.shape.keys.is_empty() => {
                "the table has no key, so no row replaces it".into()
            }
            None => "it is the only valid version".into(),
        };
        if winner.deletes {
            (Fate::Deleted, format!("{reason}, and it meets deleted_when"))
        } else {
            (Fate::Won, reason)
        }
    }

    /// What puts `winner` ahead of `other`.
    fn advantage(&self, winner: &Version, other: &Version) -> String {
        let order = &self.shape.order;
        let deciding = winner.order.iter().zip(&other.order).take_while(|(a, b)| a == b).count();
        let watermark = (order.len() > 3).then(|| self.shape.schema.field(order[0]).name());
        let later = match (order.len() - deciding, watermark) {
            (4, Some(watermark)) => return format!("has a greater {watermark}"),
            (3, _) => "came in a later tick",
            (2, _) => "came in a later file of the tick",
            _ => "came later in the file",
        };
        match watermark {
            _ if winner.values == other.values => format!("has the same values and {later}"),
            Some(watermark) => format!("has the same {watermark} and {later}"),
            None => later.to_owned(),
        }
    }
}

/// Bytes that are equal, and compare, as the values do, with null lowest.
fn comparable(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}
