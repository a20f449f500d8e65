//! The functions of lists that PostgreSQL has too, where DataFusion means something else by them.
//!
//! ```text
//! before  array_remove([1, 1, 2], 1) is [1, 2]     list[n - 1] is the last item where n is 0
//! after   [2]                                      null
//! ```

use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::{greatest, nullif};
use datafusion::functions_nested::array_compact::array_compact;
use datafusion::functions_nested::expr_fn::{
    array_has, array_position, array_remove_all, array_replace_all, cardinality,
};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit, when};
use ticklake_pg::typed::types::{Kind, Purpose};
use ticklake_pg::typed::{Operand, Typing, call};

use crate::Result;

/// What `value = ANY (list)` is spelled as.
pub(super) const EQUALS_ANY: &str = "equals_any";
pub(super) const OWN: &[&str] = &[EQUALS_ANY];

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    if let Expr::BinaryExpr(BinaryExpr { op: Operator::AtArrow | Operator::ArrowAt, .. }) = expr {
        return plan_err!(
            "@> and <@ take two lists; read a part of JSON with ->> and compare that"
        );
    }
    let Expr::ScalarFunction(call) = expr else { return Ok(None) };
    let operands = typing.operands(&call.args)?;
    let [list @ Operand { data_type: DataType::List(_), .. }, rest @ ..] = &operands[..] else {
        return Ok(None);
    };
    let written = || expr.clone();
    Ok(Some(match (call.name(), rest) {
        (EQUALS_ANY, [_]) => {
            let (list, values) = with_items(list, rest, typing)?;
            let value = &values[0];
            let has_null =
                array_position(list.clone(), lit(ScalarValue::Null), lit(1_i64)).is_not_null();
            let is_unknown = cardinality(list.clone())
                .not_eq(lit(0_u64))
                .and(value.clone().is_null().or(has_null));
            // `x AND NULL` is null where `x` holds, and otherwise false.
            array_has(list, value.clone())
                .is_true()
                .or(is_unknown.and(lit(ScalarValue::Boolean(None))))
        }
        // `@>` and `<@`. No list holds a null, since a null equals nothing.
        ("array_has_all", [wanted @ Operand { data_type: DataType::List(_), .. }]) => {
            let both = typing.unify(&[list.clone(), wanted.clone()], Purpose::Operator)?;
            let (list, wanted) = (both[0].expr.clone(), both[1].expr.clone());
            let wants_null =
                cardinality(array_compact(wanted.clone())).lt(cardinality(wanted.clone()));
            when(wants_null.and(list.clone().is_not_null()), lit(false))
                .otherwise(call.func.call(vec![list, wanted]))?
        }
        ("array_remove", [_]) => {
            let (list, values) = with_items(list, rest, typing)?;
            let others = array_remove_all(list.clone(), values[0].clone());
            when(values[0].clone().is_null(), array_compact(list)).otherwise(others)?
        }
        ("array_replace", [_, _]) => {
            let (list, values) = with_items(list, rest, typing)?;
            array_replace_all(list, values[0].clone(), values[1].clone())
        }
        ("array_element", [index]) => {
            let index = from_the_start(index, typing)?;
            call.func.call(vec![list.expr.clone(), greatest(vec![index, lit(0_i64)])])
        }
        ("array_slice", [from, to, more @ ..])
            if more.iter().all(|stride| stride.expr == lit(1_i32)) =>
        {
            let from = from_the_start(from, typing)?;
            let to = from_the_start(to, typing)?;
            let bounds =
                [greatest(vec![from.clone(), lit(1_i64)]), greatest(vec![to.clone(), lit(0_i64)])];
            let slice = call.func.call([vec![list.expr.clone()], bounds.to_vec()].concat());
            when(from.is_not_null().and(to.is_not_null()), slice).end()?
        }
        // An empty list has no dimension to have a length in.
        ("array_length", [_]) => nullif(cast(written(), DataType::Int32), lit(0_i32)),
        ("cardinality", []) => cast(written(), DataType::Int32),
        ("array_sort", []) => {
            call.func.call(vec![list.expr.clone(), lit("ASC"), lit("NULLS LAST")])
        }
        ("array_dims" | "array_ndims", []) => {
            return plan_err!("it is not supported; use cardinality");
        }
        ("array_to_string", _) if !item(list).is_nested() => {
            let mut texts = typing.convert(list, &DataType::new_list(DataType::Utf8, true))?;
            // A boolean is spelled in full only by a cast.
            if item(list) == DataType::Boolean {
                texts = array_replace_all(texts, lit("true"), lit("t"));
                texts = array_replace_all(texts, lit("false"), lit("f"));
            }
            call.func.call([vec![texts], call.args[1..].to_vec()].concat())
        }
        _ => return Ok(None),
    }))
}

fn item(list: &Operand) -> DataType {
    if let DataType::List(item) = &list.data_type {
        item.data_type().clone()
    } else {
        DataType::Null
    }
}

/// A list, and values that are to be found in it or put in it, with one type of item.
fn with_items(list: &Operand, values: &[Operand], typing: &Typing) -> Result<(Expr, Vec<Expr>)> {
    let an_item = Operand::new(list.expr.clone(), ticklake_pg::typed::types::standard(&item(list)));
    let common = typing.common_type(&[&[an_item], values].concat(), Purpose::Alternatives)?;
    let values =
        values.iter().map(|value| typing.convert(value, &common)).collect::<Result<_>>()?;
    Ok((typing.convert(list, &DataType::new_list(common, true))?, values))
}

/// DataFusion counts a negative index from the end. One that is written out surely meant that.
fn from_the_start(index: &Operand, typing: &Typing) -> Result<Expr> {
    if !matches!(index.kind, Kind::Null | Kind::Integer | Kind::Numeric) {
        return plan_err!("an index must be a whole number; cast it");
    }
    let index = typing.convert(index, &DataType::Int64)?;
    match call::constant(&index)? {
        Some(ScalarValue::Int64(Some(..0))) => {
            plan_err!(
                "a negative index is before the start of a list; for the last item, write list[cardinality(list)]"
            )
        }
        _ => Ok(index),
    }
}
