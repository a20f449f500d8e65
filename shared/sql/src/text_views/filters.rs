//! Reads a text column as views of its pages, where a filter only compares it with constants.
//!
//! ```text
//! written  Filter mode = 'AIR'       run  Projection CAST(mode AS text) AS mode
//!            Scan mode text                 Filter mode = 'AIR'
//!                                             Scan mode view
//! ```
//!
//! Otherwise each row's text is copied out of its dictionary, though the filter drops most of them.
//! A search is known to keep few rows, so its other texts are read in that way too.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator, lit,
};

use crate::plans::{all_columns, filter, project, renamed};
use crate::{Files, Result};

pub(crate) fn in_filters(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Filter(own) = &node else { return Ok(Transformed::no(node)) };
        Ok(on_views(own)?.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(rewritten?.data)
}

fn on_views(written: &Filter) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::TableScan(scan) = written.input.as_ref() else { return Ok(None) };
    let Ok(table) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(files) = table.downcast_ref::<Files>() else { return Ok(None) };
    let (mut columns, used_otherwise) = uses_in(&written.predicate)?;
    if files.is_searched {
        columns.extend(scan.projected_schema.fields().iter().map(|field| field.name().as_str()));
    }
    columns.retain(|name| {
        let field = scan.projected_schema.field_with_unqualified_name(name);
        !used_otherwise.contains(name)
            && field.is_ok_and(|field| *field.data_type() == DataType::Utf8)
    });
    if columns.is_empty() || files.is_labelled() || scan.fetch.is_some() {
        return Ok(None);
    }

    let source = provider_as_source(Arc::new(files.with_views(&columns)));
    let views = LogicalPlanBuilder::scan(scan.table_name.clone(), source, scan.projection.clone())?;
    let condition = written.predicate.clone().transform_down(|part| {
        match compared_column(&part).is_some_and(|name| columns.contains(name)) {
            true => part.map_children(constant_as_view),
            false => Ok(Transformed::no(part)),
        }
    })?;
    let filtered = filter(&views.build()?, condition.data)?;

    let typed = all_columns(&filtered).into_iter().zip(scan.projected_schema.fields());
    let typed = typed.map(|(column, field)| column.cast_to(field.data_type(), filtered.schema()));
    project(&filtered, renamed(typed.collect::<Result<_>>()?, &scan.projected_schema)).map(Some)
}

/// The columns that `condition` compares with constants, and those of which it makes any other use.
fn uses_in(condition: &Expr) -> Result<(HashSet<&str>, HashSet<&str>)> {
    let (mut compared, mut used_otherwise) = (HashSet::new(), HashSet::new());
    condition.apply(|part| {
        if let Some(name) = compared_column(part) {
            compared.insert(name);
            return Ok(TreeNodeRecursion::Jump);
        }
        used_otherwise.extend(part.try_as_col().map(|column| column.name.as_str()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok((compared, used_otherwise))
}

/// The column in `column = 'text'`, `column <> 'text'` or `column IN ('text', …)`.
fn compared_column(expr: &Expr) -> Option<&str> {
    let is_text = |expr: &Expr| matches!(expr, Expr::Literal(ScalarValue::Utf8(_), _));
    let column = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
            is_text(right).then_some(left)
        }
        Expr::InList(own) => own.list.iter().all(is_text).then_some(&own.expr),
        _ => None,
    };
    Some(&column?.try_as_col()?.name)
}

fn constant_as_view(operand: Expr) -> Result<Transformed<Expr>> {
    Ok(match operand {
        Expr::Literal(ScalarValue::Utf8(text), _) => {
            Transformed::yes(lit(ScalarValue::Utf8View(text)))
        }
        column => Transformed::no(column),
    })
}
