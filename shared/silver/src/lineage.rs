//! The lineage of a silver table, its quarantine and its history, which follows from the contract.

use std::collections::BTreeSet;

use ticklake_context::Result;
use ticklake_core::TickId;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::history::{IS_CURRENT, VALID_FROM, VALID_TO};
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, OnFail};
use ticklake_lineage::{Edge, Node, Role, TableLineage};
use ticklake_rules::{CompiledContract, Formula};
use ticklake_state::columns;
use ticklake_state::lineage::{self, LastWrite, Operation};

use crate::update::{Changes, TableUpdate, WriteMode};

/// Adds the writes to the silver table and its quarantine, whose commits `changes` has.
pub(crate) async fn record_table(
    update: &TableUpdate<'_>,
    ticks: BTreeSet<TickId>,
    changes: &mut Changes,
) -> Result<()> {
    let cells = CellLineage::new(update.contract, &update.compiled);
    let has_key = !update.compiled.keys.is_empty();
    let (on_silver, on_quarantine) = match update.mode {
        WriteMode::Increment if has_key => (Operation::Upsert, Operation::Append),
        WriteMode::Increment => (Operation::Append, Operation::Append),
        WriteMode::Snapshot => (Operation::Snapshot, Operation::Snapshot),
        WriteMode::Rebuild => (Operation::Rebuild, Operation::Rebuild),
    };
    let silver = Layer::Silver.table(update.name());
    record(update, silver, cells.silver(), on_silver, &ticks, changes).await?;
    let quarantine = Layer::Quarantine.table(update.name());
    record(update, quarantine, cells.quarantine(), on_quarantine, &ticks, changes).await
}

/// The same for the history table.
pub(crate) async fn record_history(
    update: &TableUpdate<'_>,
    table: TableId,
    operation: Operation,
    ticks: BTreeSet<TickId>,
    changes: &mut Changes,
) -> Result<()> {
    let edges = CellLineage::new(update.contract, &update.compiled).history(&table);
    record(update, table, edges, operation, &ticks, changes).await
}

/// New edges count as a write even without a commit.
async fn record(
    update: &TableUpdate<'_>,
    table: TableId,
    edges: TableLineage,
    operation: Operation,
    ticks: &BTreeSet<TickId>,
    changes: &mut Changes,
) -> Result<()> {
    let known = update.head.state().lineage.get(&table).map(|write| &write.record);
    let record = lineage::store(update.cx(), vec![edges], known).await?;
    let has_commit = changes.commits.get(&table).is_some_and(|commit| !commit.is_empty());
    if !has_commit && known == Some(&record) {
        return Ok(());
    }
    let ticks = if ticks.is_empty() {
        Vec::from_iter(update.bronze.newest_tick.clone())
    } else {
        ticks.iter().cloned().collect()
    };
    let entry = update.head.next_number();
    let bronze_version = update.upstream.version(update.name());
    let write = LastWrite { entry, operation, ticks, record, sources: Vec::new(), bronze_version };
    changes.lineage.insert(table, write);
    Ok(())
}

/// A bronze column, its role, and the expression.
type BronzeInput = (String, Role, String);

/// The bronze columns behind each of a [`CompiledContract`]'s cells.
struct CellLineage<'a> {
    contract: &'a Contract,
    compiled: &'a CompiledContract,
    inputs: Vec<Vec<BronzeInput>>,
}

impl<'a> CellLineage<'a> {
    fn new(contract: &'a Contract, compiled: &'a CompiledContract) -> Self {
        let mut cells = Self { contract, compiled, inputs: Vec::new() };
        for column in &compiled.sources {
            let sources = column.bronze_fields.iter().map(|source| {
                let name = source.name().clone();
                match (source.data_type(), column.field.data_type()) {
                    (from, to) if from == to => (name.clone(), Role::Identity, name),
                    (_, to) => {
                        (name.clone(), Role::Transformation, format!("CAST({name} AS {to})"))
                    }
                }
            });
            cells.inputs.push(sources.collect());
        }
        for ((formula, _), (_, sql)) in compiled.derived.iter().zip(&contract.derived) {
            cells.inputs.push(cells.formula(formula, Role::Identity, &sql.text));
        }
        cells
    }

    fn cell(&self, cell: usize, role: Role, text: &str) -> Vec<BronzeInput> {
        let used =
            |(name, inner, _): &BronzeInput| (name.clone(), role.over(*inner), text.to_owned());
        self.inputs[cell].iter().map(used).collect()
    }

    fn formula(&self, formula: &Formula, role: Role, text: &str) -> Vec<BronzeInput> {
        let (expr, schema) = formula.expression.logical();
        let used = ticklake_lineage::columns_read(expr).into_iter().filter_map(|(name, inner)| {
            let cell = formula.inputs[schema.index_of(&folded(&name)).ok()?];
            Some(self.cell(cell, role.over(inner), text))
        });
        used.flatten().collect()
    }

    /// `column` is a position in silver's schema.
    fn column(&self, column: usize, role: Role, text: impl Fn(&str) -> String) -> Vec<BronzeInput> {
        self.cell(
            self.compiled.cells[column],
            role,
            &text(self.compiled.schema.field(column).name()),
        )
    }

    /// What sends a row to quarantine, but for a rescued value.
    fn checks(&self, role: Role) -> Vec<BronzeInput> {
        let rules = self.contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject);
        let rules = self.compiled.rules.iter().zip(rules);
        let mut checks: Vec<_> = rules
            .filter(|(_, rule)| rule.on_fail == OnFail::Quarantine)
            .flat_map(|((formula, _), rule)| self.formula(formula, role, &rule.check.text))
            .collect();
        for at in self.compiled.not_null.iter().chain(&self.compiled.keys) {
            checks.extend(self.column(*at, role, |name| format!("{name} IS NOT NULL")));
        }
        checks
    }

    fn silver(&self) -> TableLineage {
        let rows = self.row_choosers(|name| format!("the greatest {name} wins"));
        self.table(&Layer::Silver.table(&self.contract.table), &rows, Vec::new())
    }

    fn history(&self, table: &TableId) -> TableLineage {
        let rows = self.row_choosers(|name| format!("versions follow each other by {name}"));
        let dated = |text: &str| {
            let clock = self.compiled.time_watermark().into_iter();
            let columns = clock.chain([self.compiled.tick_id_column()]);
            columns.flat_map(|at| self.column(at, Role::Transformation, |_| text.into())).collect()
        };
        let added = vec![
            (VALID_FROM, dated("when the version began")),
            (VALID_TO, dated("when the version was replaced or removed")),
            (IS_CURRENT, dated("nothing has replaced or removed the version")),
        ];
        self.table(table, &rows, added)
    }

    /// What decides which rows silver has. `order` says what the watermark does.
    fn row_choosers(&self, order: impl Fn(&str) -> String) -> Vec<BronzeInput> {
        let contract = self.contract;
        let compiled = self.compiled;
        let mut rows = self.checks(Role::Filter);
        if let Some((formula, sql)) =
            compiled.deleted_when.as_ref().zip(contract.deleted_when.as_ref())
        {
            rows.extend(self.formula(formula, Role::Filter, &format!("deleted when {}", sql.text)));
        }
        let key = format!("primary key ({})", contract.primary_key.join(", "));
        let keys =
            compiled.keys.iter().flat_map(|at| self.column(*at, Role::GroupBy, |_| key.clone()));
        let keys: Vec<_> = keys.collect();
        // That a key is never null goes without saying.
        let is_key_check = |(name, _, text): &BronzeInput| {
            keys.iter().any(|key| key.0 == *name) && *text == format!("{name} IS NOT NULL")
        };
        rows.retain(|input| !is_key_check(input));
        if let Some(at) =
            compiled.order.first().filter(|_| contract.watermark.is_some() && !keys.is_empty())
        {
            rows.extend(self.column(*at, Role::Sort, order));
        }
        rows.extend(keys);
        rows
    }

    fn quarantine(&self) -> TableLineage {
        let rescued = |role, text: &str| (columns::RESCUED.to_owned(), role, text.to_owned());
        let unfit = "a value does not fit its type";
        let mut rows = self.checks(Role::Filter);
        rows.push(rescued(Role::Filter, unfit));
        let mut reasons = self.checks(Role::Transformation);
        reasons.push(rescued(Role::Transformation, unfit));
        let added = vec![
            (columns::RESCUED, vec![rescued(Role::Identity, columns::RESCUED)]),
            (columns::FAILED_RULES, reasons),
        ];
        self.table(&Layer::Quarantine.table(&self.contract.table), &rows, added)
    }

    /// `rows` bear on every column.
    fn table(
        &self,
        table: &TableId,
        rows: &[BronzeInput],
        added: Vec<(&str, Vec<BronzeInput>)>,
    ) -> TableLineage {
        let bronze = Layer::Bronze.table(&self.contract.table);
        let mut lineage = TableLineage::new(table);
        let own = self.compiled.schema.fields().iter().zip(&self.compiled.cells);
        let own =
            own.map(|(field, cell)| (field.name().as_str(), &self.inputs[*cell], Some(*cell)));
        for (name, inputs, cell) in own.chain(added.iter().map(|(name, all)| (*name, all, None))) {
            let edge = |(from, role, text): &BronzeInput| {
                Edge::new(Node::column(&bronze, from), Node::column(table, name), *role, text)
            };
            let derived = cell.and_then(|cell| cell.checked_sub(self.compiled.sources.len()));
            let constant = derived.map_or("NULL", |at| &self.contract.derived[at].1.text);
            let constants = inputs.is_empty().then(|| constant.to_owned()).into_iter().collect();
            lineage.add_column(name, inputs.iter().chain(rows).map(edge).collect(), constants);
        }
        lineage
    }
}
