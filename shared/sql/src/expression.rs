//! An SQL expression over one table's rows, in which a row that throws fails alone.

use crate::Relation;
use datafusion::common::tree_node::{Transformed, TreeNode};
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::{DFSchema, plan_err};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use ticklake_definition::SessionZone;
use ticklake_definition::names::folded;
use ticklake_pg::fault::Origin;
use ticklake_pg::syntax::parse::parse_expression;
use ticklake_pg::typed::Operand;
use ticklake_pg::typed::call::as_written;
use ticklake_pg::typed::types::{self, Kind};

use crate::plans::project;
use crate::{Result, Session};

#[derive(Clone, Debug)]
pub struct Expression {
    physical: Arc<dyn PhysicalExpr>,
    logical: Expr,
    inputs: Vec<usize>,
    input_schema: SchemaRef,
    kind: DataType,
}

#[derive(Debug)]
pub struct Evaluated {
    pub values: ArrayRef,
    /// The rows that made it throw, in order. They are null in `values`.
    pub thrown: Vec<usize>,
}

/// What an expression must give.
#[derive(Clone, Copy, PartialEq)]
enum Gives {
    /// The value of a table's column.
    Column,
    /// True, false or null.
    Truth,
}

impl Session {
    /// A condition on the columns of `relation`. It is one expression, and so can read nothing else.
    /// `aliases` are other names, each with the column that it stands for.
    pub fn condition_on<'a>(
        &self,
        relation: &Relation,
        text: &str,
        aliases: impl Iterator<Item = (&'a String, &'a String)>,
        zone: &SessionZone,
    ) -> Result<Expr> {
        let mut wider = relation.clone();
        let mut meant = BTreeMap::new();
        for (alias, name) in aliases.filter(|(alias, _)| relation.column(alias).is_none()) {
            if let Some(column) = relation.column(name) {
                wider = wider.with_column(alias, column.clone())?;
                meant.insert(folded(alias), column);
            }
        }
        let condition =
            self.plan_expression(text, &wider.fields(), wider.plan.schema(), zone, Gives::Truth)?;
        let resolve = |part: Expr| match part.try_as_col().and_then(|name| meant.get(&name.name)) {
            Some(column) => Ok(Transformed::yes(column.clone())),
            None => Ok(Transformed::no(part)),
        };
        Ok(condition.transform_up(resolve)?.data)
    }

    pub fn expression(
        &self,
        text: &str,
        columns: &Fields,
        zone: &SessionZone,
    ) -> Result<Expression> {
        self.compile(text, columns, zone, Gives::Column)
            .map_err(|error| Origin::Unnamed.locate(error))
    }

    /// An expression that must be true, false or null.
    pub fn condition(
        &self,
        text: &str,
        columns: &Fields,
        zone: &SessionZone,
    ) -> Result<Expression> {
        self.compile(text, columns, zone, Gives::Truth)
            .map_err(|error| Origin::Unnamed.locate(error))
    }

    /// Refuses what it can of an expression whose table's columns are not known.
    pub fn check_expression_syntax(&self, text: &str) -> Result<()> {
        let tables = BTreeMap::new();
        let planner = self.planner(&tables, &SessionZone::default(), &Origin::Unnamed);
        planner.mark(&mut parse_expression(text, &Fields::empty())?)
    }

    /// An expression with all the corrections that a query's would have, as it is planned.
    fn plan_expression(
        &self,
        text: &str,
        columns: &Fields,
        schema: &DFSchema,
        zone: &SessionZone,
        gives: Gives,
    ) -> Result<Expr> {
        let tables = BTreeMap::new();
        let planner = self.planner(&tables, zone, &Origin::Unnamed);
        let expr = planner.expression(parse_expression(text, columns)?, schema)?;
        let typing = planner.typing(schema);
        let operand = typing.operand(&expr)?;
        let expr = match (gives, operand.kind) {
            (Gives::Column, _) => {
                let computed = Operand::new(expr.clone(), expr.get_type(schema)?);
                typing.convert(&computed, &types::stored(&computed.data_type))?
            }
            (Gives::Truth, Kind::Boolean | Kind::Null) => {
                typing.convert(&operand, &DataType::Boolean)?
            }
            (Gives::Truth, _) => {
                let found = types::name(&operand.data_type);
                return plan_err!("it gives {found}, not true or false: write a comparison");
            }
        };
        as_plan(expr, schema, |plan| planner.correct_plan(plan))
    }

    fn compile(
        &self,
        text: &str,
        columns: &Fields,
        zone: &SessionZone,
        gives: Gives,
    ) -> Result<Expression> {
        let fields = columns
            .iter()
            .map(|column| Field::new(folded(column.name()), column.data_type().clone(), true));
        let all = Schema::new(fields.collect::<Fields>());
        let schema = DFSchema::try_from(all.clone())?;
        let expr = self.plan_expression(text, columns, &schema, zone, gives)?;
        let mut inputs = expr
            .column_refs()
            .iter()
            .map(|column| schema.index_of_column(column))
            .collect::<Result<Vec<_>>>()?;
        inputs.sort_unstable();
        let input_schema = Arc::new(all.project(&inputs)?);
        let schema = Arc::new(DFSchema::try_from(input_schema.clone())?);
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(self.state.config_options().clone());
        let simplifier = ExprSimplifier::new(context.with_current_time().build());
        let simplified = simplifier.simplify(simplifier.coerce(expr.clone(), &schema)?)?;
        let guarded = as_plan(simplified, &schema, |plan| self.after_optimizer(plan))?;
        let physical = self.state.create_physical_expr(guarded, &schema)?;
        let kind = physical.data_type(&input_schema)?;
        Ok(Expression { kind, physical, logical: as_written(expr)?.data, inputs, input_schema })
    }
}

/// Rewrites an expression as the one column of a query would be.
fn as_plan(
    expr: Expr,
    schema: &DFSchema,
    rewrite: impl Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Expr> {
    let rows = EmptyRelation { produce_one_row: true, schema: Arc::new(schema.clone()) };
    let plan = rewrite(project(&LogicalPlan::EmptyRelation(rows), vec![expr])?)?;
    match (&plan.expressions()[..], &plan.inputs()[..]) {
        ([expr], [LogicalPlan::EmptyRelation(_)]) => Ok(expr.clone().unalias()),
        _ => plan_err!("a subquery cannot be used here; compute it in a gold table"),
    }
}

impl Expression {
    /// The positions of the columns that it reads, among those that it was compiled against.
    pub fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    /// The same expression, with each input at the position that `place` gives it.
    pub fn reading(self, place: impl Fn(usize) -> usize) -> Self {
        Self { inputs: self.inputs.into_iter().map(place).collect(), ..self }
    }

    /// As it was written, and its inputs under their folded names.
    pub fn logical(&self) -> (&Expr, &Schema) {
        (&self.logical, &self.input_schema)
    }

    pub fn data_type(&self) -> &DataType {
        &self.kind
    }

    /// `inputs` are the columns that [`Self::inputs`] names.
    pub fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<Evaluated> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.input_schema.clone(), inputs, &options)?;
        let mut pieces = Vec::new();
        let mut thrown = Vec::new();
        // A kernel fails for its whole batch, so a failing batch is halved down to the rows at fault.
        let mut spans = vec![(0, rows)];
        while let Some((start, length)) = spans.pop() {
            match self
                .physical
                .evaluate(&batch.slice(start, length))
                .and_then(|values| values.into_array(length))
            {
                Ok(values) => pieces.push(values),
                Err(_) if length > 1 => {
                    spans.extend([(start + length / 2, length - length / 2), (start, length / 2)])
                }
                Err(_) => {
                    thrown.extend(start..start + length);
                    pieces.push(new_null_array(&self.kind, length));
                }
            }
        }
        let values = match &pieces[..] {
            [whole] => whole.clone(),
            _ => concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        Ok(Evaluated { values, thrown })
    }
}
