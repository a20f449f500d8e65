//! Rules with `on_fail: reject`, which bronze applies while it loads a file.

use arrow::datatypes::{FieldRef, Fields};
use ticklake_definition::{Contract, Rule};
use ticklake_sql::{Expression, Session};

use crate::visible::VisibleColumns;

/// Compiles a rule over the source's columns. The expression's inputs are positions in `fields`.
pub fn compile_reject_rule(
    session: &Session,
    contract: &Contract,
    rule: &Rule,
    fields: Vec<FieldRef>,
) -> ticklake_sql::Result<Expression> {
    let visible = VisibleColumns::in_order(fields).with_previous_names(&contract.renamed_columns());
    let fields = Fields::from(visible.fields);
    let condition = session.condition(&rule.check.text, &fields, &contract.session_zone)?;
    Ok(condition.reading(|at| visible.positions[at]))
}
