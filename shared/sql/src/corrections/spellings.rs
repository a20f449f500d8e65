//! Syntax that DataFusion would plan wrongly, as the functions and operators that it stands for.
//!
//! ```text
//! before  sold AT TIME ZONE zone    extract(day FROM d)    (a, b) = (1, 2)    interval '3' day
//! after   timezone(zone, sold)      extract('day', d)      a = 1 AND b = 2    '3 day'::interval
//! ```

use datafusion::common::config::ConfigOptions;
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator as Op, DateTimeField, Expr, Query, SetExpr, UnaryOperator, Value,
};
use ticklake_pg::fault::Site;
use ticklake_pg::syntax::{self, call, marked, text, unmarked};
use ticklake_pg::values::numeric::Numeric;

use crate::Result;

const ARRAY: &str = "make_array";

/// `0.5` is a numeric, and not a double.
pub(super) fn exact_literals(options: &mut ConfigOptions) {
    options.sql_parser.parse_float_as_decimal = true;
}

pub(super) fn respell(expr: Expr, site: &Site) -> Result<Expr> {
    let rows = Rows { site };
    Ok(match expr {
        Expr::Value(ref literal) => match &literal.value {
            Value::Number(digits, _) => number(digits, site)?.unwrap_or(expr),
            Value::UnicodeStringLiteral(value) | Value::NationalStringLiteral(value) => text(value),
            _ => expr,
        },
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(*expr, Expr::Value(_)) => {
            match unmarked(&expr) {
                // A literal is negated as it is read, whatever its size.
                Expr::UnaryOp { op: UnaryOperator::Minus, expr: number } => *number.clone(),
                _ => call(super::arithmetic::NEGATE, vec![*expr]),
            }
        }
        // As a literal, its items could not read an outer query's columns.
        Expr::Array(array) if !array.elem.is_empty() => call(ARRAY, array.elem),
        Expr::Interval(interval) => interval_literal(interval)?,
        Expr::AtTimeZone { timestamp, time_zone } => call("timezone", vec![*time_zone, *timestamp]),
        Expr::Extract { field, expr, .. } => {
            call("extract", vec![text(field.to_string().to_lowercase().trim_matches('\'')), *expr])
        }
        Expr::Identifier(name) if name.quote_style.is_none() && name.value == "localtimestamp" => {
            call("localtimestamp", Vec::new())
        }
        Expr::BinaryOp { left, op, right } => match (row(&left), row(&right), &op) {
            (Some(left), Some(right), _) => rows.compare(left, &op, right)?,
            (.., Op::PGExp) => call("power", vec![*left, *right]),
            (.., Op::Arrow) => call(super::json::PART, vec![*left, *right]),
            (.., Op::LongArrow) => call(super::json::TEXT, vec![*left, *right]),
            (.., Op::PGStartsWith) => call("starts_with", vec![*left, *right]),
            _ => Expr::BinaryOp { left, op, right },
        },
        Expr::InList { expr, list, negated } => match row(&expr) {
            Some(members) => rows.negated_if(negated, rows.any_equals(members, &list)?),
            None => Expr::InList { expr, list, negated },
        },
        Expr::InSubquery { expr, subquery, negated } => match row(&expr) {
            Some(members) => rows.negated_if(negated, rows.is_among(members, subquery)?),
            None => Expr::InSubquery { expr, subquery, negated },
        },
        Expr::AnyOp { left, compare_op, right, is_some } => {
            // DataFusion must see that the right side is a subquery.
            let right = without_mark_of_subquery(right);
            match rows.quantified(&left, &compare_op, &right, Op::Or) {
                Some(test) => test,
                None if matches!(*right, Expr::Subquery(_)) => {
                    Expr::AnyOp { left, compare_op, right, is_some }
                }
                None => {
                    let unknown = rows.unknown_if_it_has_null(&right);
                    syntax::binary(
                        Expr::AnyOp { left, compare_op, right, is_some },
                        Op::Or,
                        unknown,
                    )
                }
            }
        }
        Expr::AllOp { left, compare_op, right } => {
            let right = without_mark_of_subquery(right);
            match rows.quantified(&left, &compare_op, &right, Op::And) {
                Some(test) => test,
                None => Expr::AllOp { left, compare_op, right },
            }
        }
        Expr::IsNull(ref value) => rows.each_member(value, Expr::IsNull).unwrap_or(expr),
        Expr::IsNotNull(ref value) => rows.each_member(value, Expr::IsNotNull).unwrap_or(expr),
        Expr::Collate { expr, collation } => match collation.to_string().as_str() {
            "\"c\"" | "\"posix\"" | "ucs_basic" => *expr,
            _ => {
                return plan_err!(
                    "text is ordered by its bytes; to ignore case and accents, order by normalize(...)"
                );
            }
        },
        other => other,
    })
}

/// A number with an exponent is exact where 38 digits hold it, and otherwise a double.
fn number(digits: &str, site: &Site) -> Result<Option<Expr>> {
    let is_zero = digits.split(['e', 'E']).next().is_some_and(|start| start.parse() == Ok(0.0));
    let exact = Numeric::parse(digits).ok().filter(|number| {
        number.precision().max(number.scale + 1) <= 38 && number.is_zero() == is_zero
    });
    Ok(match (exact, digits.contains(['e', 'E'])) {
        (Some(_), false) => None,
        (Some(number), true) => {
            // The point keeps `1e3` a numeric.
            let point = if number.scale == 0 { "." } else { "" };
            Some(Expr::value(Value::Number(format!("{number}{point}"), false)))
        }
        (None, true) => {
            Some(marked(syntax::cast(text(digits), ast::DataType::DoublePrecision), site))
        }
        (None, false) => {
            return plan_err!(
                "a number has more than 38 digits; round it, or write it with an exponent to make it a double"
            );
        }
    })
}

fn interval_literal(interval: ast::Interval) -> Result<Expr> {
    let refusal = || {
        plan_datafusion_err!(
            "write an interval as interval '1 day 2 hours', or as n * interval '1 day'"
        )
    };
    let count = match unmarked(&interval.value) {
        Expr::Value(literal) => literal.value.clone().into_string().unwrap_or(literal.to_string()),
        negative @ Expr::UnaryOp { .. } => negative.to_string().replace('\'', ""),
        _ => return Err(refusal()),
    };
    let spelled = match (interval.leading_field, interval.last_field) {
        (None, None) => count,
        (Some(DateTimeField::Second), None) => format!("{count} second"),
        (Some(unit), None) if count.trim().parse::<i64>().is_ok() => format!("{count} {unit}"),
        _ => return Err(refusal()),
    };
    Ok(syntax::cast(text(&spelled), ast::DataType::Interval { fields: None, precision: None }))
}

fn without_mark_of_subquery(expr: Box<Expr>) -> Box<Expr> {
    match unmarked(&expr) {
        subquery @ Expr::Subquery(_) => Box::new(subquery.clone()),
        _ => expr,
    }
}

fn row(expr: &Expr) -> Option<&[Expr]> {
    if let Expr::Tuple(members) = expr { Some(members) } else { None }
}

/// Rows are compared a member at a time, so that a null in one makes the answer unknown.
struct Rows<'a> {
    site: &'a Site,
}

impl Rows<'_> {
    fn binary(&self, left: &Expr, op: Op, right: &Expr) -> Expr {
        marked(syntax::binary(left.clone(), op, right.clone()), self.site)
    }

    fn chain(&self, op: Op, parts: impl Iterator<Item = Expr>) -> Option<Expr> {
        parts.reduce(|left, right| syntax::binary(left, op.clone(), right))
    }

    fn negated_if(&self, negated: bool, expr: Expr) -> Expr {
        if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
    }

    fn compare(&self, left: &[Expr], op: &Op, right: &[Expr]) -> Result<Expr> {
        let mut pairs = left.iter().zip(right).rev().filter(|_| left.len() == right.len());
        let Some((a, b)) = pairs.next() else {
            return plan_err!("two rows that are compared must have as many members");
        };
        let mut result = self.binary(a, op.clone(), b);
        for (a, b) in pairs {
            let if_equal = || syntax::binary(self.binary(a, Op::Eq, b), Op::And, result.clone());
            result = match op {
                Op::Eq => if_equal(),
                Op::NotEq => syntax::binary(self.binary(a, Op::NotEq, b), Op::Or, result),
                Op::Lt | Op::LtEq => syntax::binary(self.binary(a, Op::Lt, b), Op::Or, if_equal()),
                Op::Gt | Op::GtEq => syntax::binary(self.binary(a, Op::Gt, b), Op::Or, if_equal()),
                _ => return plan_err!("rows can only be compared"),
            };
        }
        Ok(result)
    }

    fn any_equals(&self, members: &[Expr], list: &[Expr]) -> Result<Expr> {
        let equals = |item| self.compare(members, &Op::Eq, row(item).unwrap_or_default());
        let tests = list.iter().map(equals).collect::<Result<Vec<_>>>()?;
        Ok(self.chain(Op::Or, tests.into_iter()).unwrap_or(Expr::value(Value::Boolean(false))))
    }

    /// True where a row is equal; else unknown where one may be; else false.
    fn is_among(&self, members: &[Expr], subquery: Box<Query>) -> Result<Expr> {
        let names: Vec<_> = (0..members.len()).map(|at| format!("member {at}")).collect();
        let columns: Vec<_> =
            names.iter().map(|name| Expr::Identifier(syntax::quoted(name))).collect();
        let equal = self.compare(members, &Op::Eq, &columns)?;
        let rows = syntax::derived(subquery, Some(syntax::alias("members", &names)));
        let exists = |condition: Expr| -> Result<Expr> {
            let mut select = syntax::select_all(Some(rows.clone()))?;
            select.selection = Some(condition);
            Ok(Expr::Exists { subquery: syntax::query(SetExpr::Select(select)), negated: false })
        };
        let may_be_equal = exists(Expr::IsNull(Box::new(equal.clone())))?;
        let unknown = syntax::binary(may_be_equal, Op::And, Expr::value(Value::Null));
        Ok(syntax::binary(exists(equal)?, Op::Or, unknown))
    }

    /// A row is null where all of its members are, and not null where none is.
    fn each_member(&self, value: &Expr, test: fn(Box<Expr>) -> Expr) -> Option<Expr> {
        self.chain(Op::And, row(value)?.iter().map(|member| test(Box::new(member.clone()))))
    }

    /// Null for a list that has a null, and otherwise false. DataFusion's `ANY` passes nulls over.
    fn unknown_if_it_has_null(&self, list: &Expr) -> Expr {
        let null = || Expr::value(Value::Null);
        let position = marked(call("array_position", vec![list.clone(), null()]), self.site);
        syntax::binary(Expr::IsNotNull(Box::new(position)), Op::And, null())
    }

    /// `ANY` or `ALL` of a list. Where that is written out, it is `x = a OR x = b`.
    fn quantified(&self, left: &Expr, op: &Op, list: &Expr, joined_by: Op) -> Option<Expr> {
        if let Some(items) =
            syntax::arguments_of(unmarked(list), ARRAY).or_else(|| items_in_braces(list))
        {
            return self
                .chain(joined_by, items.iter().map(|item| self.binary(left, op.clone(), item)));
        }
        let equals_any =
            || marked(call(super::lists::EQUALS_ANY, vec![list.clone(), left.clone()]), self.site);
        match (list, op, joined_by) {
            (Expr::Subquery(_), ..) => None,
            (_, Op::Eq, Op::Or) => Some(equals_any()),
            (_, Op::NotEq, Op::And) => Some(self.negated_if(true, equals_any())),
            _ => None,
        }
    }
}

/// The items of a literal such as `'{SP,RJ}'`, if none is quoted or nested.
fn items_in_braces(list: &Expr) -> Option<Vec<Expr>> {
    let Expr::Value(literal) = list else { return None };
    let written = literal.value.clone().into_string()?;
    let items = written.trim().strip_prefix('{')?.strip_suffix('}')?;
    let item = |item: &str| {
        if item.eq_ignore_ascii_case("null") { Expr::value(Value::Null) } else { text(item) }
    };
    let is_plain = !items.trim().is_empty() && !items.contains(['"', '{', '\\']);
    is_plain.then(|| items.split(',').map(str::trim).map(item).collect())
}
