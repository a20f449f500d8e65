//! A stage's work on one table, in OpenLineage's terms.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use ticklake_core::TickId;
use ticklake_core::model::table_id::TableId;
use ticklake_definition::{OnFail, Rule};
use ticklake_lineage::TableLineage;
use ticklake_state::columns;

/// The work on one table.
#[derive(Debug, Default)]
pub struct Run {
    /// Within the scope, such as `silver.reservas`.
    pub job: String,
    /// Tells apart the runs of one job in one entry.
    pub ticks: Vec<TickId>,
    pub sql: Option<String>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub error: Option<String>,
}

#[derive(Debug, Default)]
pub struct Input {
    /// As lineage names it.
    pub table: String,
    pub version: Option<String>,
    /// Given for what no job of ours writes, and so describes.
    pub fields: Option<Fields>,
    pub assertions: Vec<Assertion>,
}

#[derive(Debug)]
pub struct Output {
    pub table: TableId,
    pub version: Option<u64>,
    pub fields: Fields,
    pub lineage: Option<Arc<TableLineage>>,
    pub(crate) added: Added,
    pub change: Option<Change>,
    pub assertions: Vec<Assertion>,
}

/// The data files that a run added to a table.
#[derive(Debug)]
pub(crate) struct Added {
    pub rows: u64,
    pub bytes: u64,
    pub files: u64,
}

#[derive(Debug)]
pub enum Change {
    Create,
    Alter,
    Rename(TableId),
}

#[derive(Clone, Debug, Default)]
pub struct Assertion {
    pub name: String,
    pub column: Option<String>,
    pub sql: Option<String>,
    /// Whether the rows that fail it go on all the same.
    pub warns: bool,
    pub failing_rows: u64,
}

impl Assertion {
    /// That no row fails one of a contract's rules.
    pub fn of_rule(rule: &Rule) -> Self {
        Self {
            name: rule.name.clone(),
            sql: Some(rule.check.text.clone()),
            warns: rule.on_fail == OnFail::Warn,
            ..Self::default()
        }
    }
}

impl Output {
    /// The tables that its lineage's edges come from.
    pub fn inputs(&self) -> Vec<Input> {
        let Some(lineage) = &self.lineage else { return Vec::new() };
        let input = |table: String| {
            // A Delta table is described by the run that writes it.
            let is_delta_table = TableId::parse(&table).is_some();
            let fields = (!is_delta_table).then(|| self.fields_read_from(lineage, &table));
            Input { fields, table, ..Input::default() }
        };
        lineage.table_edges().into_iter().map(|edge| input(edge.from.table)).collect()
    }

    /// A source's columns are typed as bronze took them.
    fn fields_read_from(&self, lineage: &TableLineage, table: &str) -> Fields {
        let edges = lineage.edges.iter().filter(|edge| edge.from.table == table);
        let names: BTreeSet<_> = edges.filter_map(|edge| edge.from.column.as_ref()).collect();
        let positions = columns::Positions::of(&self.fields);
        let field = |name: &String| {
            let own = positions.get(name).map(|at| self.fields[at].data_type());
            columns::field(name, own.cloned().unwrap_or(DataType::Utf8))
        };
        names.into_iter().map(field).collect()
    }
}
