//! Bits and bytes.
//!
//! ```text
//! before  to_hex(-1) has 16 digits      encode('ab', 'base64') is YWI
//! after   8, as an integer has          YWI=
//! ```

use arrow::datatypes::DataType;
use base64::Engine;
use datafusion::common::plan_err;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr};
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::row::Value;
use ticklake_pg::typed::types::Kind;

use super::function;
use crate::Result;

/// PostgreSQL breaks base64 after each 76 characters, which hold this many bytes.
const LINE_BYTES: usize = 57;

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    use Operator::{BitwiseAnd, BitwiseOr, BitwiseShiftLeft, BitwiseShiftRight, BitwiseXor};
    if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr {
        let left = typing.operand(left)?;
        let right = typing.operand(right)?;
        return Ok(match op {
            _ if (left.kind, right.kind) != (Kind::Integer, Kind::Integer) => None,
            BitwiseAnd | BitwiseOr | BitwiseXor => Some(binary_expr(left.expr, *op, right.expr)),
            BitwiseShiftLeft | BitwiseShiftRight => {
                Some(binary_expr(left.expr, *op, typing.convert(&right, &left.data_type)?))
            }
            _ => None,
        });
    }
    let Some((name, arguments)) = function(expr) else { return Ok(None) };
    Ok(Some(match (name, &typing.operands(arguments)?[..]) {
        ("to_hex", [number]) if number.data_type == DataType::Int32 => {
            typing.function(name, vec![number.expr.clone()], DataType::Utf8, |row| {
                Ok(Value::Text(format!("{:x}", row.integer(0) as i32)))
            })
        }
        ("character_length", [bytes]) if bytes.data_type == DataType::Binary => {
            typing.function("length", vec![bytes.expr.clone()], DataType::Int32, |row| {
                Ok(Value::Integer(row.bytes(0).len() as i64))
            })
        }
        ("encode", [bytes, format]) if format.untyped() == Some("base64") => {
            let bytes = datafusion::logical_expr::cast(bytes.expr.clone(), DataType::Binary);
            typing.function(name, vec![bytes, format.expr.clone()], DataType::Utf8, |row| {
                let line = |bytes: &[u8]| {
                    let end = if bytes.len() == LINE_BYTES { "\n" } else { "" };
                    base64::engine::general_purpose::STANDARD.encode(bytes) + end
                };
                Ok(Value::Text(row.bytes(0).chunks(LINE_BYTES).map(line).collect()))
            })
        }
        ("encode" | "decode", [_, format]) if format.untyped() == Some("escape") => {
            return plan_err!("the format escape is not supported; use hex or base64");
        }
        _ => return Ok(None),
    }))
}
