//! `generate_series` gives rows, and may read the columns of each row before it.
//!
//! ```text
//! before  FROM stays s, generate_series(s.first, s.last, interval '1 day') AS night
//! after   FROM stays s, LATERAL (SELECT unnest(series(s.first, s.last, ...)) AS night) AS night
//! ```
//!
//! As another function's argument, as in `unnest(generate_series(...))`, it is DataFusion's list.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast::{
    self, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, VisitMut, VisitorMut,
};
use ticklake_pg::syntax::{self, flow, visited};
use ticklake_pg::typed::row::{Row, Value};
use ticklake_pg::typed::types::{self, Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing};
use ticklake_pg::values::zone::Zone;
use ticklake_pg::values::{Computed, calendar};

use super::{Source, function};
use crate::{Error, Result};

pub(super) const OWN: &[&str] = &[SERIES];
const SERIES: &str = "series";
const WRITTEN: &str = "generate_series";
/// The name of the column of DataFusion's own series, which streams any number of integers.
const VALUE: &str = "value";
const MAX_LENGTH: usize = 1_000_000;

pub(super) fn rewrite(query: &mut Query, _: &Source) -> Result<()> {
    let names_value = ast::visit_expressions(query, |expr| match expr {
        ast::Expr::Identifier(name) if name.value == VALUE => ControlFlow::Break(()),
        ast::Expr::CompoundIdentifier(path) if path.iter().any(|name| name.value == VALUE) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    visited(query.visit(&mut Series { names_value: names_value.is_break() }))
}

struct Series {
    names_value: bool,
}

impl VisitorMut for Series {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item
                && syntax::arguments_of(expr, WRITTEN).is_some()
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: WRITTEN.into() };
            }
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                as_rows(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.in_from(table))
    }
}

impl Series {
    fn in_from(&self, table: &mut TableFactor) -> Result<()> {
        // `unnest` is lateral in any case, and DataFusion knows it only without the word.
        if let TableFactor::Function { name, args, alias, .. } = table
            && name.to_string() == "unnest"
            && let Some(array_exprs) = syntax::arguments(args)
        {
            let alias = alias.take();
            *table = TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_offset_alias: None,
                with_ordinality: false,
            };
        }
        let (list, alias) = match table {
            TableFactor::Table { name, args: Some(list), alias, .. }
                if name.to_string() == WRITTEN =>
            {
                (&list.args, alias)
            }
            TableFactor::Function { name, args, alias, .. } if name.to_string() == WRITTEN => {
                (&*args, alias)
            }
            TableFactor::UNNEST { alias: Some(alias), array_exprs, .. }
                if array_exprs.len() == 1 =>
            {
                name_column(alias);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(arguments) = syntax::arguments(list) else { return Ok(()) };
        let is_small = |argument: &ast::Expr| argument.to_string().parse::<i32>().is_ok();
        let is_streamed = arguments.iter().all(is_small);
        let mut alias = alias.clone().unwrap_or_else(|| syntax::alias(WRITTEN, &[]));
        if self.names_value && alias.columns.is_empty() {
            alias.columns = syntax::alias(WRITTEN, &[VALUE.to_owned()]).columns;
        }
        name_column(&mut alias);

        let mut select = syntax::select_all(None)?;
        let expr = if is_streamed {
            select = syntax::select_all(Some(without_alias(table.clone())))?;
            syntax::cast(ast::Expr::Identifier(VALUE.into()), ast::DataType::Int(None))
        } else {
            rows(arguments)
        };
        select.projection = vec![SelectItem::ExprWithAlias { expr, alias: WRITTEN.into() }];
        let subquery = syntax::query(SetExpr::Select(select));
        *table = TableFactor::Derived {
            lateral: !is_streamed,
            subquery,
            alias: Some(alias),
            sample: None,
        };
        Ok(())
    }
}

/// A function's one column is called as the function's alias is.
fn name_column(alias: &mut TableAlias) {
    if alias.columns.is_empty() {
        alias.columns.push(ast::TableAliasColumnDef { name: alias.name.clone(), data_type: None });
    }
}

fn without_alias(mut table: TableFactor) -> TableFactor {
    if let TableFactor::Table { alias, .. } | TableFactor::Function { alias, .. } = &mut table {
        *alias = None;
    }
    table
}

fn rows(arguments: Vec<ast::Expr>) -> ast::Expr {
    syntax::call("unnest", vec![syntax::call(SERIES, arguments)])
}

fn as_rows(expr: &mut ast::Expr) {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::Cast { expr: inner, .. } => as_rows(inner),
        ast::Expr::BinaryOp { left, right, .. } => {
            as_rows(left);
            as_rows(right);
        }
        _ => {
            if let Some(arguments) = syntax::arguments_of(expr, WRITTEN) {
                *expr = rows(arguments);
            }
        }
    }
}

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Some((SERIES, arguments)) = function(expr) else { return Ok(None) };
    let mut operands = typing.operands(arguments)?;
    if operands.len() == 2 {
        operands.push(typing.operand(&lit(1_i32))?);
    }
    let [start, end, step] = &operands[..] else {
        return plan_err!("generate_series takes a start, an end and a step");
    };
    let common = typing.common_type(&operands[..2], Purpose::Operator)?;
    if !Kind::of(&common).is_dated() {
        return numbers(&operands, typing).map(Some);
    }
    let time =
        super::times::as_time(&Operand::new(typing.convert(start, &common)?, common), typing)?;
    let zone = if time.kind == Kind::Instant { typing.session_zone()? } else { Zone::UTC };
    let end = typing.convert(end, &time.data_type)?;
    let arguments = vec![time.expr, end, typing.convert(step, &types::INTERVAL)?];
    Ok(Some(typing.function(
        WRITTEN,
        arguments,
        DataType::new_list(time.data_type, true),
        move |row| {
            let step = row.interval(2);
            let is_past = |time: &i64| time.cmp(&row.time(1)) == step.length().cmp(&0);
            let next = |time: &i64| calendar::add(*time, step, zone);
            list(row.time(0), step.length() == 0, is_past, next, Value::Time)
        },
    )))
}

fn numbers(operands: &[Operand], typing: &Typing) -> Result<Expr> {
    let common = types::resolved(&typing.common_type(operands, Purpose::Operator)?);
    let common = if common.is_null() { DataType::Int64 } else { common };
    if !matches!(Kind::of(&common), Kind::Integer | Kind::Numeric) {
        return plan_err!(
            "generate_series takes exact numbers, dates or timestamps; cast its bounds"
        );
    }
    let arguments = operands.iter().map(|operand| typing.convert(operand, &common));
    let body = |row: &Row| {
        let end = row.numeric(1);
        let step = row.numeric(2);
        let direction = step.digits.cmp(&Default::default());
        let is_past =
            |at: &ticklake_pg::values::numeric::Numeric| at.digits.cmp(&end.digits) == direction;
        list(row.numeric(0), step.is_zero(), is_past, |at| at.plus(step), Value::Numeric)
    };
    let returns = DataType::new_list(common.clone(), true);
    Ok(typing.function(WRITTEN, arguments.collect::<Result<_>>()?, returns, body))
}

fn list<T>(
    mut at: T,
    stands_still: bool,
    is_past: impl Fn(&T) -> bool,
    next: impl Fn(&T) -> Computed<T>,
    value: fn(T) -> Value,
) -> Computed<Value> {
    if stands_still {
        return Err("the step of a series is zero".into());
    }
    let mut items = Vec::new();
    while !is_past(&at) {
        if items.len() == MAX_LENGTH {
            return Err("a series of over a million values for one row is out of range for ticklake; bound its end with least()".into());
        }
        let following = next(&at)?;
        items.push(value(std::mem::replace(&mut at, following)));
    }
    Ok(Value::List(items))
}
