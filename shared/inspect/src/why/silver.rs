//! Every delivered version of a silver key, and what became of each.
//!
//! Silver keeps only winners, so the versions are read from bronze, at the version that silver
//! reflects, and judged by the same code as in a run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, Rows, SortField};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use ticklake_context::{Context, Error, Result, pool};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::{Stage, TickId};
use ticklake_journal::{JournalHead, read_done, read_entry};
use ticklake_rules::{CompiledContract, JudgedFile};
use ticklake_sql::Relation;
use ticklake_state::{BronzeState, SilverState, SilverTableState, columns, full_ticks_since};
use ticklake_tables::{DataFile, StoredFile};

use super::{Inquiry, Row, SourceRow, Why, names, object, objects};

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
    pub outcome: DeliveryState,
    pub reason: String,
    /// Whether silver's audit columns name it. They stay as they are when a row is sent again.
    pub stored: bool,
    /// Converted to the contract, with `silver.columns` applied.
    pub values: Row,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryState {
    Won,
    /// It won, and meets `deleted_when`.
    Deleted,
    Lost,
    Quarantined,
    /// It came before the newest full tick.
    Superseded,
}

impl DeliveryState {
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
    /// Each column of [`CompiledContract::order`], as bytes that compare as it does.
    order: Vec<Vec<u8>>,
    failures: Option<Vec<String>>,
    deletes: bool,
    /// See [`CompiledContract::may_have_bare_deletes`].
    is_bare_delete: bool,
}

/// A silver table, and the bronze that it was last made from.
struct SilverTable {
    id: TableId,
    version: u64,
    compiled: Arc<CompiledContract>,
    bronze_files: Vec<DataFile>,
    newest_full: Option<TickId>,
}

pub(super) async fn explain(inquiry: &Inquiry<'_>) -> Result<Why> {
    let cx = inquiry.cx;
    let table = SilverTable::read(inquiry).await?;
    let schema = table.compiled.schema.clone();
    let name = table.id.to_string();
    let names = names(schema.fields());
    let column = inquiry.column(schema.fields())?;
    let files = cx.files_at(&table.id, table.version).await?;
    let stored = Relation::of_files(&name, schema, &cx.folder(&table.id), &files)?;
    let stored = inquiry.matching(&stored).await?;
    let sources: Vec<_> = stored.iter().flat_map(|batch| table.places(batch)).collect();
    let mut chosen = BTreeSet::new();
    for batch in &stored {
        chosen.extend(table.keys(batch)?.iter().map(|key| key.data().to_vec()));
    }

    // A key that silver lacks is found by any of its versions, so bronze is read twice.
    let mut wanted = chosen.clone();
    let mut files = table.judged(cx);
    while let Some(JudgedFile { rows, .. }) = files.try_next().await? {
        for batch in inquiry.delivered(&name, rows).await? {
            wanted.extend(table.keys(&batch)?.iter().map(|key| key.data().to_vec()));
        }
    }
    let cited: BTreeSet<_> = sources.iter().map(SourceRow::place).collect();
    let mut keys = Vec::new();
    for (key, versions) in table.versions(cx, &wanted).await? {
        let history = table.history(versions, |place| cited.contains(&place.place()));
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

/// For each of `rows`, which a silver table once had, the tick that took it out: one that deleted its
/// key, or a full tick that lacked it. `None` where an undo or a deploy did.
pub(super) async fn removing_ticks(
    inquiry: &Inquiry<'_>,
    rows: &RecordBatch,
) -> Result<Vec<Option<String>>> {
    let cx = inquiry.cx;
    let table = SilverTable::read(inquiry).await?;
    let keys: Vec<_> = table.keys(rows)?.iter().map(|key| key.data().to_vec()).collect();
    let versions = table.versions(cx, &keys.iter().cloned().collect()).await?;
    let bronze = JournalHead::<BronzeState>::newest(cx).await?.entry;
    let oldest =
        table.places(rows).into_iter().filter_map(|place| place.tick_id.parse().ok()).min();
    let fulls = full_ticks_since(cx, &bronze, &table.id.name, oldest.as_ref()).await?;

    let mut ticks = BTreeMap::new();
    for (key, versions) in versions {
        // A later full tick supersedes this version too, but it found the row gone already.
        let valid = versions.iter().filter(|version| version.failures.is_none());
        let last = valid.max_by(|a, b| a.place.place().cmp(&b.place.place()));
        let flagged = last.filter(|last| last.deletes).map(|last| last.place.tick_id.clone());
        let deliveries = table.history(versions, |_| false).versions;
        let deleting =
            deliveries.iter().find(|delivery| delivery.outcome == DeliveryState::Deleted);
        let superseded =
            deliveries.iter().rfind(|delivery| delivery.outcome == DeliveryState::Superseded);
        let mut later_fulls = fulls.iter().map(|full| full.tick.to_string());
        let lacking = superseded.and_then(|last| match table.compiled.keys[..] {
            // Without a key, the same values may have come again in the snapshots between.
            [] => later_fulls.next_back(),
            _ => later_fulls.find(|full| *full > last.tick_id),
        });
        let deleting = deleting.map(|delivery| delivery.tick_id.clone());
        ticks.insert(key, deleting.or(flagged).or(lacking));
    }
    Ok(keys.iter().map(|key| ticks.get(key).cloned().flatten()).collect())
}

impl Inquiry<'_> {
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

impl SilverTable {
    async fn read(inquiry: &Inquiry<'_>) -> Result<Self> {
        let cx = inquiry.cx;
        let JournalHead { done, mut entry, .. } = JournalHead::<SilverState>::newest(cx).await?;
        let found = inquiry.names.iter().find_map(|id| Some((id, *done.versions.get(id)?)));
        let (id, version) = found.ok_or_else(|| inquiry.unknown(entry.state.tables.keys()))?;
        if let Some(table) = entry.state.tables.get(&id.name).and_then(|t| t.history_of.as_ref()) {
            return Err(Error::Data(format!(
                "{id} is a history table: ask about silver.{table}, for every version of a key"
            )));
        }
        // A table that is failing is as an earlier entry left it.
        while entry.state.tables.get(&id.name).is_some_and(SilverTableState::is_outdated) {
            entry = read_entry(cx, entry.number - 1).await?;
        }
        let batch = entry.progress.through;
        let bronze = Layer::Bronze.table(&id.name);
        let done = read_done(cx, Stage::Bronze, batch).await?;
        let mut loaded = read_entry::<BronzeState>(cx, batch).await?.state;
        let definition = cx.definition(entry.progress.definition).await?;
        let contract = loaded.with_remembered_names(definition).contracts.remove(&id.name);
        let state = loaded.tables.remove(&id.name);
        let (Some(state), Some(contract), Some(bronze_version)) =
            (state, contract, done.versions.get(&bronze))
        else {
            return Err(Error::Data(format!("the journal does not say what {id} was made from")));
        };
        Ok(Self {
            id: id.clone(),
            version,
            compiled: Arc::new(CompiledContract::for_table(cx, &contract, &state)?),
            bronze_files: cx.files_at(&bronze, *bronze_version).await?,
            newest_full: state.newest_full,
        })
    }

    fn judged(&self, cx: &Context) -> BoxStream<'static, Result<JudgedFile>> {
        let job = cx.clone();
        let compiled = self.compiled.clone();
        let folder = cx.folder(&Layer::Bronze.table(&self.id.name));
        let files = futures::stream::iter(self.bronze_files.clone()).map(Ok);
        cx.pool.stream(files, move |file| {
            JudgedFile::of(&compiled, &pool::wait(StoredFile::fetch(job.store(), &folder, &file))?)
        })
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Rows> {
        let key = if self.compiled.keys.is_empty() {
            self.compiled.place_columns()
        } else {
            &self.compiled.keys
        };
        comparable(rows.project(key)?.columns())
    }

    fn places(&self, rows: &RecordBatch) -> Vec<SourceRow> {
        let key =
            self.compiled.keys.iter().map(|at| self.compiled.schema.field(*at).name().clone());
        let identity = self.compiled.place_columns().iter().chain(&self.compiled.keys);
        let identity: Vec<_> = identity.map(|at| rows.column(*at).clone()).collect();
        SourceRow::all(&self.id, self.version, &key.collect::<Vec<_>>(), &identity).collect()
    }

    async fn versions(
        &self,
        cx: &Context,
        wanted: &BTreeSet<Vec<u8>>,
    ) -> Result<BTreeMap<Vec<u8>, Vec<Version>>> {
        let fields = self.compiled.schema.fields();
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
                let order = self.compiled.order.iter().map(|column| {
                    let values = self.compiled.comparable(*column, row.column(*column).clone());
                    Ok(comparable(&[values])?.row(0).data().to_vec())
                });
                found.entry(key.data().to_vec()).or_default().push(Version {
                    place: self.places(&row).remove(0),
                    values: object(&names, row.columns(), 0),
                    order: order.collect::<Result<_>>()?,
                    failures: file.failures.remove(&at),
                    deletes: file.deletes[at],
                    is_bare_delete: file.deletes[at]
                        && self
                            .compiled
                            .watermark()
                            .is_some_and(|watermark| row.column(watermark).is_null(0)),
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
        let bare_delete = valid.iter().rposition(|version| version.is_bare_delete);
        let deleted: Vec<_> = valid.drain(..bare_delete.unwrap_or(0)).collect();
        valid.sort_by(|a, b| b.order.cmp(&a.order));
        let delivery = |version: &Version| {
            let (outcome, reason) = match (masked_by(version), &version.failures) {
                (Some(full), _) => {
                    (DeliveryState::Superseded, format!("it is before the full tick {full}"))
                }
                (_, Some(rules)) => {
                    (DeliveryState::Quarantined, format!("it fails {}", rules.join(", ")))
                }
                _ if deleted.iter().any(|gone| gone.order == version.order) => {
                    (DeliveryState::Lost, "a later row without a watermark deletes its key".into())
                }
                _ if version.order == valid[0].order => {
                    self.victory(version, valid.get(1).copied())
                }
                _ => (
                    DeliveryState::Lost,
                    format!("the winner {}", self.advantage(valid[0], version)),
                ),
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

    fn victory(&self, winner: &Version, next: Option<&Version>) -> (DeliveryState, String) {
        let reason = match next {
            Some(next) => format!("it {}", self.advantage(winner, next)),
            None if self.compiled.keys.is_empty() => {
                "the table has no key, so no row replaces it".into()
            }
            None if winner.is_bare_delete => "it has no watermark, and came last".into(),
            None => "it is the only valid version".into(),
        };
        if winner.deletes {
            let cause = match self.compiled.deleted_when {
                Some(_) => "meets deleted_when",
                None => "is marked as deleted",
            };
            (DeliveryState::Deleted, format!("{reason}, and it {cause}"))
        } else {
            (DeliveryState::Won, reason)
        }
    }

    /// What puts `winner` ahead of `other`.
    fn advantage(&self, winner: &Version, other: &Version) -> String {
        let compiled = &self.compiled;
        let ties = winner.order.iter().zip(&other.order).take_while(|(a, b)| a == b).count();
        let deciding = compiled.order.get(ties).copied();
        let watermark = compiled.watermark().map(|at| compiled.schema.field(at).name());
        if let Some(watermark) = watermark
            && deciding == compiled.watermark()
        {
            return format!("has a greater {watermark}");
        }
        let later = if deciding == Some(compiled.tick_id_column()) {
            "came in a later tick"
        } else if deciding == Some(compiled.source_file_column()) {
            "came in a later file of the tick"
        } else {
            "came later in the file"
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
