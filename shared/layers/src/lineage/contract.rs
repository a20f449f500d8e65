//! The lineage of bronze, silver and quarantine, which follows from a contract and a schema.

use std::collections::BTreeSet;

use arrow::datatypes::Fields;
use datafusion::sql::sqlparser::ast::{self, visit_expressions};
use ticklake_core::layout::{Layer, TableId};
use ticklake_core::tick::Verdict;
use ticklake_core::{TableName, TickId};
use ticklake_definition::history::{IS_CURRENT, VALID_FROM, VALID_TO};
use ticklake_definition::names::folded;
use ticklake_definition::{Contract, Definition, OnFail};
use ticklake_lineage::{Edge, Node, Role, TableLineage};

use super::{Ledger, Operation, Written, carried, store};
use crate::bronze::{BronzeBody, BronzeTable};
use crate::engine::Context;
use crate::journal::{Commits, together};
use crate::silver::{Formula, Shape};
use crate::{Result, columns};

/// The source system of a table whose contract names none.
const UNKNOWN_SYSTEM: &str = "unknown";

/// `source.<system>.<table>`, with `table` in place of the contract's `source.table` if given.
pub(super) fn source_table(contract: Option<&Contract>, table: &str) -> String {
    let system = contract.and_then(|contract| contract.source_system.as_deref());
    format!("source.{}.{table}", system.unwrap_or(UNKNOWN_SYSTEM))
}

pub(super) fn source_of(contract: Option<&Contract>, name: &TableName) -> String {
    let table = contract.and_then(|contract| contract.source_table.as_deref());
    source_table(contract, table.unwrap_or(name.as_str()))
}

/// Records the writes of bronze's entry number `entry` in its body.
pub(crate) async fn bronze(
    cx: &Context,
    entry: u64,
    definition: &Definition,
    commits: &Commits,
    body: &mut BronzeBody,
) -> Result<()> {
    let mut writes = Vec::new();
    for (name, state) in &body.tables {
        let table = Layer::Bronze.table(name);
        if commits.get(&table).is_none_or(|commit| commit.is_empty()) {
            continue;
        }
        let carrying = body.ticks.iter().filter(
            |tick| matches!(&tick.verdict, Verdict::Loaded(loaded) if loaded.tables.contains_key(name)),
        );
        let ticks = carrying.map(|tick| tick.tick.clone()).collect();
        let lineage = of_bronze(name, definition.contracts.get(name).map(AsRef::as_ref), state);
        let known = body.lineage.get(&table).map(|written| &written.record);
        let operation =
            if commits[&table].remove.is_empty() { Operation::Append } else { Operation::Rebuild };
        writes.push(async move {
            let record = store(cx, vec![lineage], known).await?;
            let sources = Vec::new();
            Ok((table, Written { entry, operation, ticks, record, sources, bronze_version: None }))
        });
    }
    let writes = together(writes.into_iter()).await?;
    body.lineage = carried(&body.lineage);
    body.lineage.extend(writes);
    Ok(())
}

fn of_bronze(name: &TableName, contract: Option<&Contract>, state: &BronzeTable) -> TableLineage {
    let source = source_of(contract, name);
    let table = Layer::Bronze.table(name);
    let fields = state.source_fields();
    let mut gates = Vec::new();
    let rules = contract.iter().flat_map(|contract| &contract.rules);
    for rule in rules.filter(|rule| rule.on_fail == OnFail::Reject) {
        let read = identifiers(&rule.check.text).into_iter();
        let read = read.filter_map(|name| Some(fields[columns::position(&fields, &name)?].name()));
        gates.extend(read.map(|column| (Node::column(&source, column), &rule.check.text)));
    }
    let mut lineage = TableLineage::new(&table);
    for name in state.schema.0.fields().iter().map(|field| field.name()) {
        let edge = |from, role, text: &str| Edge::new(from, Node::column(&table, name), role, text);
        let mut edges = vec![if columns::is_added(name) {
            edge(Node::table(&source), Role::Transformation, "added at load")
        } else {
            edge(Node::column(&source, name), Role::Identity, name)
        }];
        let mut declared = contract.iter().flat_map(|contract| &contract.columns);
        let declared = declared.find(|column| column.name == *name);
        for old in declared.iter().flat_map(|column| &column.previous_names) {
            edges.push(edge(
                Node::column(&source, old),
                Role::Identity,
                &format!("{old} AS {name}"),
            ));
        }
        edges.extend(gates.iter().map(|(from, check)| edge(from.clone(), Role::Filter, check)));
        lineage.add_column(name, edges, BTreeSet::new());
    }
    lineage
}

/// The names in an expression. Parsing needs no session, which bronze may not have started.
fn identifiers(sql: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    if let Ok(parsed) = ticklake_sql::parse_expression(sql, &Fields::empty()) {
        let _ = visit_expressions(&parsed, |expr| {
            match expr {
                ast::Expr::Identifier(name) => drop(names.insert(name.value.clone())),
                ast::Expr::CompoundIdentifier(path) => {
                    names.extend(path.first().map(|name| name.value.clone()))
                }
                _ => {}
            }
            std::ops::ControlFlow::<()>::Continue(())
        });
    }
    names
}

/// What an update did to one silver table and its quarantine.
pub(crate) struct SilverWrite<'a> {
    pub entry: u64,
    pub operation: Operation,
    pub ticks: Vec<TickId>,
    pub bronze_version: Option<u64>,
    /// Whether silver, and whether the quarantine, has a commit.
    pub commits: [bool; 2],
    pub before: &'a Ledger,
}

/// The writes to a silver table and its quarantine. New edges count as one even without a commit.
pub(crate) async fn silver(
    cx: &Context,
    contract: &Contract,
    shape: &Shape,
    write: SilverWrite<'_>,
) -> Result<Ledger> {
    let SilverWrite { entry, operation, ticks, bronze_version, commits, before } = write;
    let cells = Cells::new(contract, shape);
    let mut ledger = Ledger::new();
    let layers = [(Layer::Silver, cells.silver()), (Layer::Quarantine, cells.quarantine())];
    for ((layer, lineage), commits) in layers.into_iter().zip(commits) {
        let table = layer.table(&contract.table);
        let known = before.get(&table).map(|written| &written.record);
        let record = store(cx, vec![lineage], known).await?;
        if commits || known != Some(&record) {
            let operation = match (layer, operation) {
                (Layer::Quarantine, Operation::Upsert) => Operation::Append,
                _ => operation,
            };
            let ticks = ticks.clone();
            let sources = Vec::new();
            ledger.insert(
                table,
                Written { entry, operation, ticks, record, sources, bronze_version },
            );
        }
    }
    Ok(ledger)
}

/// The write to the history table `table`, whose commit is the first of `write.commits`.
pub(crate) async fn history(
    cx: &Context,
    (contract, shape): (&Contract, &Shape),
    table: TableId,
    write: SilverWrite<'_>,
) -> Result<Ledger> {
    let SilverWrite { entry, operation, ticks, bronze_version, commits, before } = write;
    let known = before.get(&table).map(|written| &written.record);
    let record = store(cx, vec![Cells::new(contract, shape).history(&table)], known).await?;
    let is_write = commits[0] || known != Some(&record);
    let written = Written { entry, operation, ticks, record, sources: Vec::new(), bronze_version };
    Ok(is_write.then_some((table, written)).into_iter().collect())
}

/// A bronze column, its role, and the expression.
type Origin = (String, Role, String);

/// The bronze columns behind each of a [`Shape`]'s cells.
struct Cells<'a> {
    contract: &'a Contract,
    shape: &'a Shape,
    origins: Vec<Vec<Origin>>,
}

impl<'a> Cells<'a> {
    fn new(contract: &'a Contract, shape: &'a Shape) -> Self {
        let mut cells = Self { contract, shape, origins: Vec::new() };
        for origin in &shape.origins {
            let sources = origin.sources.iter().map(|source| {
                let name = source.name().clone();
                match (source.data_type(), origin.field.data_type()) {
                    (from, to) if from == to => (name.clone(), Role::Identity, name),
                    (_, to) => {
                        (name.clone(), Role::Transformation, format!("CAST({name} AS {to})"))
                    }
                }
            });
            cells.origins.push(sources.collect());
        }
        for ((formula, _), (_, sql)) in shape.derived.iter().zip(&contract.derived) {
            cells.origins.push(cells.formula(formula, Role::Identity, &sql.text));
        }
        cells
    }

    fn cell(&self, cell: usize, role: Role, text: &str) -> Vec<Origin> {
        let used = |(name, inner, _): &Origin| (name.clone(), role.over(*inner), text.to_owned());
        self.origins[cell].iter().map(used).collect()
    }

    fn formula(&self, formula: &Formula, role: Role, text: &str) -> Vec<Origin> {
        let (expr, inputs) = formula.expression.logical();
        let used = ticklake_lineage::columns_read(expr).into_iter().filter_map(|(name, inner)| {
            let cell = formula.inputs[inputs.index_of(&folded(&name)).ok()?];
            Some(self.cell(cell, role.over(inner), text))
        });
        used.flatten().collect()
    }

    /// `column` is a position in silver's schema.
    fn column(&self, column: usize, role: Role, text: impl Fn(&str) -> String) -> Vec<Origin> {
        self.cell(self.shape.cells[column], role, &text(self.shape.schema.field(column).name()))
    }

    /// What sends a row to quarantine, but for a rescued value.
    fn checks(&self, role: Role) -> Vec<Origin> {
        let rules = self.contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject);
        let rules = self.shape.rules.iter().zip(rules);
        let mut checks: Vec<_> = rules
            .filter(|(_, rule)| rule.on_fail == OnFail::Quarantine)
            .flat_map(|((formula, _), rule)| self.formula(formula, role, &rule.check.text))
            .collect();
        for at in self.shape.not_null.iter().chain(&self.shape.keys) {
            checks.extend(self.column(*at, role, |name| format!("{name} IS NOT NULL")));
        }
        checks
    }

    fn silver(&self) -> TableLineage {
        let rows = self.choices(|name| format!("the greatest {name} wins"));
        self.table(&Layer::Silver.table(&self.contract.table), &rows, Vec::new())
    }

    fn history(&self, table: &TableId) -> TableLineage {
        let rows = self.choices(|name| format!("versions follow each other by {name}"));
        let dated = |text: &str| {
            let clock = crate::silver::history::clock(self.shape).into_iter();
            let columns = clock.chain([self.shape.hash() + 1]);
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
    fn choices(&self, order: impl Fn(&str) -> String) -> Vec<Origin> {
        let contract = self.contract;
        let shape = self.shape;
        let mut rows = self.checks(Role::Filter);
        if let Some((formula, sql)) =
            shape.deleted_when.as_ref().zip(contract.deleted_when.as_ref())
        {
            rows.extend(self.formula(formula, Role::Filter, &format!("deleted when {}", sql.text)));
        }
        let key = format!("primary key ({})", contract.primary_key.join(", "));
        let keys =
            shape.keys.iter().flat_map(|at| self.column(*at, Role::GroupBy, |_| key.clone()));
        let keys: Vec<_> = keys.collect();
        // That a key is never null goes without saying.
        let is_key_check = |(name, _, text): &Origin| {
            keys.iter().any(|key| key.0 == *name) && *text == format!("{name} IS NOT NULL")
        };
        rows.retain(|origin| !is_key_check(origin));
        if let Some(at) =
            shape.order.first().filter(|_| contract.watermark.is_some() && !keys.is_empty())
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
        rows: &[Origin],
        added: Vec<(&str, Vec<Origin>)>,
    ) -> TableLineage {
        let bronze = Layer::Bronze.table(&self.contract.table);
        let mut lineage = TableLineage::new(table);
        let own = self.shape.schema.fields().iter().zip(&self.shape.cells);
        let own =
            own.map(|(field, cell)| (field.name().as_str(), &self.origins[*cell], Some(*cell)));
        for (name, origins, cell) in own.chain(added.iter().map(|(name, all)| (*name, all, None))) {
            let edge = |(from, role, text): &Origin| {
                Edge::new(Node::column(&bronze, from), Node::column(table, name), *role, text)
            };
            let derived = cell.and_then(|cell| cell.checked_sub(self.shape.origins.len()));
            let constant = derived.map_or("NULL", |at| &self.contract.derived[at].1.text);
            let constants = origins.is_empty().then(|| constant.to_owned()).into_iter().collect();
            lineage.add_column(name, origins.iter().chain(rows).map(edge).collect(), constants);
        }
        lineage
    }
}
