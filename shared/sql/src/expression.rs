//! An SQL expression over one table's rows, in which a row that throws fails alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::{DFSchema, plan_err};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use ticklake_definition::names::folded;

use crate::{Result, Session, micros, overflow, parse_expression};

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

impl Session {
    pub fn expression(&self, text: &str, columns: &Fields) -> Result<Expression> {
        self.compile(text, columns, false)
    }

    /// An expression that must be true, false or null.
    pub fn condition(&self, text: &str, columns: &Fields) -> Result<Expression> {
        self.compile(text, columns, true)
    }

    fn compile(&self, text: &str, columns: &Fields, condition: bool) -> Result<Expression> {
        let fields = columns
            .iter()
            .map(|column| Field::new(folded(column.name()), column.data_type().clone(), true));
        let all = Schema::new(fields.collect::<Fields>());
        let schema = DFSchema::try_from(all.clone())?;
        let mut expr = self
            .state
            .create_logical_expr_from_sql_expr(parse_expression(text, columns)?, &schema)?;
        match expr.get_type(&schema)? {
            DataType::Null if condition => expr = cast(expr, DataType::Boolean),
            other if condition && other != DataType::Boolean => {
                return plan_err!("it gives {other}, not true or false: write a comparison");
            }
            _ => {}
        }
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
        let expr = micros::coarsen(simplifier.coerce(expr, &schema)?, &schema)?.data;
        let checked = overflow::check(simplifier.coerce(expr.clone(), &schema)?, &schema)?.data;
        let physical = self.state.create_physical_expr(simplifier.simplify(checked)?, &schema)?;
        let kind = physical.data_type(&input_schema)?;
        Ok(Expression { kind, physical, logical: expr, inputs, input_schema })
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
        let (mut pieces, mut thrown) = (Vec::new(), Vec::new());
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
