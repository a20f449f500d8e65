//! Where a row comes from, down to the uploaded rows.
//!
//! Nothing is stored for it but the versions that gold read. The SQL is run again at those versions
//! with its rows tagged, and the answer is given only if that run has the rows that the table has.

mod gold;
mod replay;
mod silver;
mod since;

use std::collections::BTreeSet;
use std::fmt::Debug;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Fields};
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use serde::Serialize;
use serde_json::{Map, Value};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Definition, Renamed};
use ticklake_lineage::{Edge, Graph, Kind, Node, Role, Walk};
use ticklake_sql::Relation;
use ticklake_state::columns;
use ticklake_values::json_at;

use crate::lineage;

pub use self::silver::{Delivery, DeliveryState, KeyHistory};
pub use self::since::{ChangeKind, Deploy, Difference, SourceChange, why_since};

pub type Row = Map<String, Value>;

#[derive(Clone, Debug)]
pub struct Question {
    /// `gold.<table>` or `silver.<table>`.
    pub table: String,
    /// An SQL condition on its columns.
    pub condition: String,
    pub column: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Why {
    pub table: String,
    pub rows: Vec<Row>,
    pub column: Option<String>,
    /// What computes `column`.
    pub expressions: Vec<Formula>,
    /// Where false, `sources` and `mappings` are empty, and `reason` and `lineage` are given.
    pub exact: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub sources: Vec<SourceRow>,
    pub mappings: Vec<MappingUse>,
    /// Columns that also depend on rows which are named only when the column is asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_columns: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lineage: Vec<Link>,
    /// For a silver table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<KeyHistory>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Formula {
    pub step: Option<String>,
    pub expression: String,
}

/// A silver row, and where it was uploaded.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SourceRow {
    pub table: String,
    /// Empty for a table without a key.
    pub key: Row,
    pub tick_id: String,
    pub source_file: String,
    /// From 0.
    pub source_row: u64,
    /// The Delta version of the table that was read.
    pub version: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MappingUse {
    pub file: String,
    /// The version of the definition that has the file.
    pub definition: u64,
    /// From 1; `None` where nothing matched and the defaults were used.
    pub line: Option<u64>,
    /// The values that were looked up; empty where SQL reads the mapping as a table.
    pub matched: Row,
    pub values: Row,
}

/// An edge of the column lineage.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Link {
    pub hop: usize,
    pub to: String,
    pub kind: Kind,
    pub from: String,
    pub expression: String,
}

pub async fn why(cx: &Context, question: &Question) -> Result<Why> {
    let inquiry = Inquiry::new(cx, question, cx.current_definition().await?)?;
    let (mut why, idle_steps) = match inquiry.names[0].layer {
        Layer::Gold => Box::pin(gold::explain(&inquiry)).await?,
        _ => (Box::pin(silver::explain(&inquiry)).await?, BTreeSet::new()),
    };
    why.sources.sort_by(|a, b| a.place().cmp(&b.place()));
    if why.column.is_some() || !why.exact {
        why.describe(&lineage(cx, None).await?, &idle_steps);
    }
    Ok(why)
}

impl SourceRow {
    /// `identity` holds the tick, the file and the row, then the columns of `key`.
    fn all<'a>(
        table: &TableId,
        version: u64,
        key: &'a [String],
        identity: &'a [ArrayRef],
    ) -> impl Iterator<Item = Self> + use<'a> {
        let table = table.to_string();
        (0..identity[0].len()).map(move |row| {
            let text = |at: usize| ticklake_values::text_at(&identity[at], row).unwrap_or_default();
            Self {
                table: table.clone(),
                key: object(key, &identity[3..], row),
                tick_id: text(0),
                source_file: text(1),
                source_row: json_at(&identity[2], row).as_u64().unwrap_or_default(),
                version,
            }
        })
    }

    fn place(&self) -> (&str, &str, &str, u64, u64) {
        (&self.table, &self.tick_id, &self.source_file, self.source_row, self.version)
    }
}

impl Why {
    /// `idle_steps` are the sources that gave none of the rows.
    fn describe(&mut self, graph: &Graph, idle_steps: &BTreeSet<String>) {
        let all = graph.tables.get(&self.table).into_iter().flat_map(|table| &table.columns);
        let wanted = all.filter(|name| self.column.as_ref().is_none_or(|column| column == *name));
        let nodes: Vec<_> = wanted.map(|name| Node::column(&self.table, name)).collect();
        if let (Some(node), Some(_)) = (nodes.first(), &self.column) {
            let is_used = |edge: &&Edge| edge.step.as_ref().is_none_or(|s| !idle_steps.contains(s));
            let into = || graph.edges().filter(|edge| edge.to == *node).filter(is_used);
            // A rank, or a CASE of constants, has inputs although no value flows from them.
            let flows = into().any(|edge| edge.kind == Kind::Direct);
            let last = if flows { Role::Aggregation } else { Role::Window };
            let computed = into().filter(|edge| edge.role <= last).map(|edge| Formula {
                step: edge.step.clone(),
                expression: edge.expression.clone(),
            });
            let constant = |text: &String| Formula { step: None, expression: text.clone() };
            let all: BTreeSet<_> = computed.chain(graph.constants(node).map(constant)).collect();
            self.expressions = all.into_iter().collect();
        }
        if !self.exact {
            let hops = nodes.iter().flat_map(|node| graph.walk(node, Walk::default()));
            let mut links: Vec<_> = hops
                .map(|hop| Link {
                    hop: hop.hop,
                    to: hop.edge.to.to_string(),
                    kind: hop.edge.kind,
                    from: hop.edge.from.to_string(),
                    expression: hop.edge.expression,
                })
                .collect();
            links.sort();
            let mut seen = BTreeSet::new();
            links.retain(|link| seen.insert(Link { hop: 0, ..link.clone() }));
            self.lineage = links;
        }
    }
}

/// A question, and the current definition, which knows the earlier names of tables and columns.
struct Inquiry<'a> {
    cx: &'a Context,
    question: &'a Question,
    definition: Definition,
    /// The table's, the current one first.
    names: Vec<TableId>,
}

impl<'a> Inquiry<'a> {
    fn new(cx: &'a Context, question: &'a Question, definition: Definition) -> Result<Self> {
        let id = TableId::parse(&question.table.to_lowercase());
        let Some(id) = id.filter(|id| matches!(id.layer, Layer::Gold | Layer::Silver)) else {
            return Err(Error::Data(format!(
                "{} is not a gold or a silver table: write gold.<table> or silver.<table>",
                question.table
            )));
        };
        Ok(Self { cx, question, names: definition.table_names(&id), definition })
    }

    fn unknown<'n>(&self, known: impl Iterator<Item = &'n ticklake_core::TableName>) -> Error {
        let known: Vec<_> = known.map(|name| self.names[0].layer.table(name).to_string()).collect();
        Error::Data(if known.is_empty() {
            format!("{} has not been written yet: run a tick first", self.names[0])
        } else {
            format!("there are no rows in {}: name one of {}", self.names[0], known.join(", "))
        })
    }

    /// The position of `--column` among `fields`.
    fn column(&self, fields: &Fields) -> Result<Option<usize>> {
        let Some(name) = &self.question.column else { return Ok(None) };
        let renames = self.definition.renamed_columns(&self.names[0]);
        let renamed = || columns::position(fields, Renamed::current_of(&renames, name)?);
        match columns::position(fields, name).or_else(renamed) {
            Some(at) => Ok(Some(at)),
            None => Err(Error::Data(format!(
                "{} has no column {name}: name one of {}",
                self.names[0],
                names(fields).join(", ")
            ))),
        }
    }

    /// The condition, on the columns of `table` under any of their names.
    fn condition(&self, table: &Relation) -> Result<Expr> {
        let renames = self.definition.renamed_columns(&self.names[0]);
        let earlier = renames.iter().map(|renamed| (&renamed.previous, &renamed.current));
        let text = &self.question.condition;
        let zone = &self.definition.session_zone;
        let condition = self.cx.session()?.condition_on(table, text, earlier, zone);
        condition.map_err(|error| Error::from(error).at("--where"))
    }

    async fn matching(&self, table: &Relation) -> Result<Vec<RecordBatch>> {
        let rows = async {
            let chosen = table.filter(self.condition(table)?)?;
            Ok(self.cx.session()?.run(&chosen).await?.try_collect().await?)
        };
        rows.await.map_err(|error: Error| match &error {
            Error::Data(reason) if !reason.starts_with("--where") => error.at("--where"),
            _ => error,
        })
    }
}

pub(crate) fn names(fields: &[FieldRef]) -> Vec<String> {
    fields.iter().map(|field| field.name().clone()).collect()
}

fn object(names: &[String], columns: &[ArrayRef], row: usize) -> Row {
    names.iter().zip(columns).map(|(name, column)| (name.clone(), json_at(column, row))).collect()
}

pub(crate) fn objects(names: &[String], batches: &[RecordBatch]) -> Vec<Row> {
    let rows = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    rows.map(|(batch, row)| object(names, batch.columns(), row)).collect()
}

/// The columns that [`SourceRow::all`] takes.
fn identity(key: &[String]) -> Vec<String> {
    let place = [columns::TICK_ID, columns::SOURCE_FILE, columns::SOURCE_ROW].map(String::from);
    place.into_iter().chain(key.iter().cloned()).collect()
}
