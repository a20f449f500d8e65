//! The conversions that a query's columns get on their way out of it. They are SQL's own casts,
//! but a failure names the column.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use ticklake_definition::SessionZone;
use ticklake_pg::fault::Site;
use ticklake_pg::typed::call::Shown;
use ticklake_pg::typed::convert::Conversion;
use ticklake_pg::typed::types::{self, Purpose};

use crate::plans::{project, renamed};
use crate::{Relation, Result};

/// `value`, which is of the type `from`, as the type `to` that `column` has in its table.
pub fn column_cast(
    column: &str,
    value: Expr,
    from: &DataType,
    to: &DataType,
    zone: &SessionZone,
) -> Result<Expr> {
    if from == to {
        return Ok(value);
    }
    let conversion = Conversion::between(from, to, zone).map_err(|error| {
        Site(format!("column {column} is {from}, which cannot be cast to {to}: ").into())
            .locate(error)
    })?;
    let site = Site(format!("column {column} has a value that {to} does not hold: ").into());
    Ok(conversion.call(Shown::Implicit).at(site, vec![value]))
}

impl Relation {
    /// With its numbers in types that can be printed. Unlike a table's, a sum of bigints has 38 digits.
    pub fn for_display(&self) -> Result<Self> {
        let mut columns = Vec::new();
        for ((name, column), field) in self.columns().into_iter().zip(&self.fields()) {
            let to = match (field.data_type(), types::resolved(field.data_type())) {
                (&types::WHOLE_DOUBLE, _) => DataType::Float64,
                (DataType::Decimal256(..), DataType::Int64) => DataType::Decimal128(38, 0),
                (_, resolved) => resolved,
            };
            columns.push(column_cast(
                &name,
                column,
                field.data_type(),
                &to,
                &SessionZone::default(),
            )?);
        }
        let plan = project(&self.plan, renamed(columns, self.plan.schema()))?;
        Ok(Self::new(plan, self.names.clone()))
    }
}

/// The type that holds a column's values from two sources, as a `UNION` would have it.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    let is_mixed = a.is_nested() != b.is_nested() && !a.is_null() && !b.is_null();
    types::common(a, b, Purpose::Sources)
        .filter(|_| !is_mixed)
        .map(|common| types::resolved(&common))
}
