//! Works out a part's change in small queries, whose results are held in memory.

use std::sync::Arc;

use arrow::array::{Int8Array, RecordBatch, new_null_array};
use arrow::compute::kernels::cmp::lt;
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use futures::future::{try_join, try_join3};
use object_store::path::Path;
use ticklake_context::Error;
use ticklake_sql::plans::{project, with_inputs};
use ticklake_sql::{Files, Session};
use ticklake_tables::DataFile;

use crate::cut::is_row_by_row;
use crate::input::scanned;
use crate::lookup::Found;
use crate::queries::Queries;
use crate::rows::{batch, in_memory, relabelled, schema_of};
use crate::{Change, Input, Inputs, Limits, Part, SignedFiles, ValueSet, Way, bind, conform};

/// The name under which a part's own stored rows are searched.
pub(crate) const OWN_ROWS: &str = "own rows";
pub const MADE_AGAIN: &str = "a table that it reads was made again";

/// Why there is no change.
#[derive(Debug)]
pub enum Stop {
    /// The part is to be computed whole, for this reason.
    Whole(&'static str),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(crate) type Derived<T> = Result<T, Stop>;

/// The change in `part`, whose rows are stored as `own`, with the columns of `schema`.
pub async fn derive(
    session: &Session,
    inputs: &Inputs,
    part: &Part,
    (own, schema): (&Input, &SchemaRef),
    limits: Limits,
) -> Derived<Change> {
    let queries = Queries::new(session.clone(), limits);
    let mut deriver = Deriver { queries, inputs, own, found: Vec::new() };
    deriver.check_subqueries(&part.plan)?;
    let (before, after) = match (&part.way, &part.plan) {
        (Way::Whole(reason), _) => return Err(Stop::Whole(reason)),
        (Way::Keys { keys, depth }, plan) => deriver.run_again(plan, keys, *depth, schema).await?,
        (Way::Totals, LogicalPlan::Aggregate(aggregate)) => {
            deriver.add_up(aggregate, schema).await?
        }
        (_, plan) => {
            let Change { removed, added } = deriver.change(plan).await?;
            (removed, added)
        }
    };
    Ok(Change::between(conform(&before, schema)?, conform(&after, schema)?)?)
}

pub(crate) struct Deriver<'a> {
    pub queries: Arc<Queries>,
    inputs: &'a Inputs,
    pub own: &'a Input,
    pub found: Vec<Found>,
}

impl<'a> Deriver<'a> {
    pub fn input(&self, name: &str) -> Option<&'a Input> {
        if name == OWN_ROWS { Some(self.own) } else { self.inputs.get(name) }
    }

    fn is_unchanged(&self, plan: &LogicalPlan) -> bool {
        scanned(plan).iter().filter_map(|name| self.inputs.get(name)).all(Input::is_unchanged)
    }

    /// A subquery that is left in an expression is one value for all rows.
    fn check_subqueries(&self, plan: &LogicalPlan) -> Derived<()> {
        let mut is_unchanged = true;
        plan.apply(|node| {
            node.apply_subqueries(|subquery| {
                is_unchanged &= self.is_unchanged(subquery);
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if is_unchanged { Ok(()) } else { Err(Stop::Whole("a scalar subquery has a new value")) }
    }

    /// Of filters, projections, unions and joins.
    pub async fn change(&mut self, plan: &LogicalPlan) -> Derived<Change> {
        let schema = schema_of(plan.schema());
        if self.is_unchanged(plan) {
            return Ok(Change::none(&schema));
        }
        match plan {
            LogicalPlan::TableScan(scan) => self.change_of_table(scan, &schema).await,
            LogicalPlan::Join(join) => Box::pin(self.change_of_join(join)).await,
            LogicalPlan::Union(union) => {
                let mut changes = Vec::new();
                for branch in &union.inputs {
                    let Change { removed, added } = Box::pin(self.change(branch)).await?;
                    let removed = relabelled(&removed, &schema)?;
                    changes.push(Change { removed, added: relabelled(&added, &schema)? });
                }
                Ok(Change::sum(&schema, &changes)?)
            }
            _ => {
                let depth = downward(plan).take_while(|node| is_row_by_row(node)).count();
                let input = downward(plan).nth(depth).filter(|_| depth > 0);
                let input =
                    input.ok_or(Stop::Whole("it has an operator that cannot be maintained"))?;
                let change = Box::pin(self.change(input)).await?;
                if change.is_empty() {
                    return Ok(Change::none(&schema));
                }
                let change = self.on_each_side(plan, depth, &change).await?;
                // An update of a column that only a filter reads mostly changes nothing above it.
                let filters =
                    downward(plan).take(depth).any(|node| matches!(node, LogicalPlan::Filter(_)));
                Ok(if filters { change.net()? } else { change })
            }
        }
    }

    /// What the top `depth` operators of `plan` make of the removed rows, and of the added ones.
    pub async fn on_each_side(
        &self,
        plan: &LogicalPlan,
        depth: usize,
        change: &Change,
    ) -> Derived<Change> {
        let columns = downward(plan).nth(depth).unwrap_or(plan).schema();
        let on = |rows| Derived::Ok(with_input_at(plan, depth, in_memory(rows, columns)?)?);
        self.collect_change(on(&change.removed)?, on(&change.added)?).await
    }

    /// Only the scan's columns count, so a change to any other drops out here.
    async fn change_of_table(&self, scan: &TableScan, schema: &SchemaRef) -> Derived<Change> {
        let unknown = || Stop::Whole(MADE_AGAIN);
        let input = self.input(scan.table_name.table()).ok_or_else(unknown)?;
        let changed = input.changed.as_ref().ok_or_else(unknown)?;
        let (removed, added, signed) = try_join3(
            self.read(schema, &input.folder, &changed.removed_files),
            self.read(schema, &input.folder, &changed.added_files),
            self.read_signed(schema, changed.signed.as_ref()),
        )
        .await?;
        let mut changes = vec![Change { removed, added }, signed];
        for Change { removed, added } in &changed.rows {
            changes.push(Change {
                removed: by_name(removed, schema)?,
                added: by_name(added, schema)?,
            });
        }
        Ok(Change::sum(schema, &changes)?.net()?)
    }

    async fn read_signed(
        &self,
        schema: &SchemaRef,
        signed: Option<&SignedFiles>,
    ) -> Derived<Change> {
        let Some(signed) = signed else { return Ok(Change::none(schema)) };
        let sign = Arc::new(Field::new(signed.sign, DataType::Int8, true));
        let with_sign = Arc::new(Schema::new([&schema.fields()[..], &[sign]].concat()));
        let rows = self.read(&with_sign, &signed.folder, &signed.files).await?;
        let signs = rows.column(schema.fields().len());
        let is_removed = lt(signs, &Int8Array::new_scalar(0))?;
        let rows = by_name(&rows, schema)?;
        let added = filter_record_batch(&rows, &not(&is_removed)?)?;
        Ok(Change { removed: filter_record_batch(&rows, &is_removed)?, added })
    }

    async fn read(
        &self,
        schema: &SchemaRef,
        folder: &Path,
        files: &[DataFile],
    ) -> Derived<RecordBatch> {
        if files.is_empty() {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        self.collect(scan("changed rows", Files::new(schema.clone(), folder, files))?).await
    }

    /// The values that each of `exprs` has in `rows`, which are rows of `plan`.
    pub async fn values_of(
        &self,
        exprs: &[Expr],
        rows: &RecordBatch,
        plan: &LogicalPlan,
    ) -> Derived<Vec<ValueSet>> {
        let position = |expr: &Expr| plan.schema().maybe_index_of_column(expr.try_as_col()?);
        let columns = match exprs.iter().map(position).collect::<Option<Vec<_>>>() {
            Some(positions) => rows.project(&positions)?,
            None => {
                let named =
                    exprs.iter().zip(0..).map(|(expr, at)| expr.clone().alias(at.to_string()));
                self.collect(project(&in_memory(rows, plan.schema())?, named.collect())?).await?
            }
        };
        Ok(columns.columns().iter().map(ValueSet::of).collect::<Result<_, _>>()?)
    }

    /// Runs a plan whose scans have their files, but for those in subqueries.
    pub async fn collect(&self, plan: LogicalPlan) -> Derived<RecordBatch> {
        let plan = plan.transform_up(|node| {
            node.map_subqueries(|subquery| bind(&subquery, self.inputs).map(Transformed::yes))
        })?;
        self.queries.run(plan.data).await
    }

    /// Runs the plan of the removed rows beside that of the added ones.
    pub async fn collect_change(
        &self,
        removed: LogicalPlan,
        added: LogicalPlan,
    ) -> Derived<Change> {
        let (removed, added) = try_join(self.collect(removed), self.collect(added)).await?;
        Ok(Change { removed, added })
    }

    /// All rows of `plan`.
    pub fn all_rows(&self, plan: &LogicalPlan) -> Derived<LogicalPlan> {
        for name in scanned(plan) {
            self.queries.spend_on_files(self.input(&name).map_or(0, Input::bytes))?;
        }
        Ok(bind(plan, self.inputs)?)
    }
}

pub(crate) fn scan(name: &str, files: Files) -> Derived<LogicalPlan> {
    let source = provider_as_source(Arc::new(files));
    Ok(LogicalPlanBuilder::scan(TableReference::bare(name), source, None)?.build()?)
}

/// `plan`, its first input, that one's first input, and so on.
pub(crate) fn downward(plan: &LogicalPlan) -> impl Iterator<Item = &LogicalPlan> {
    std::iter::successors(Some(plan), |node| node.inputs().first().copied())
}

/// The top `depth` operators of `plan`, on other rows.
pub(crate) fn with_input_at(
    plan: &LogicalPlan,
    depth: usize,
    rows: LogicalPlan,
) -> ticklake_sql::Result<LogicalPlan> {
    let top: Vec<_> = downward(plan).take(depth).collect();
    top.into_iter().try_rfold(rows, |input, node| with_inputs(node, [input]))
}

/// A column that `rows` lack is null, as it is in their files.
fn by_name(rows: &RecordBatch, schema: &SchemaRef) -> Derived<RecordBatch> {
    let column = |field: &Arc<Field>| {
        let found = rows.column_by_name(field.name()).cloned();
        found.unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
    };
    Ok(batch(schema, schema.fields().iter().map(column).collect(), rows.num_rows())?)
}
