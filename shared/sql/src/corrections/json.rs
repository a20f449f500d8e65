//! `->` and `->>`, on text that holds JSON.
//!
//! ```text
//! before  doc ->> 'city', an error
//! after   json_text(doc, 'city')
//! ```

use arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::logical_expr::Expr;
use ticklake_pg::typed::Typing;
use ticklake_pg::typed::call::{Call, Shown};
use ticklake_pg::typed::row::Value;
use ticklake_pg::typed::types::Kind;
use ticklake_pg::values::json;

use super::function;
use crate::Result;

pub(super) const PART: &str = "json_part";
pub(super) const TEXT: &str = "json_text";
pub(super) const OWN: &[&str] = &[PART, TEXT];

/// Whether PostgreSQL would have `json` or `jsonb` here, where ticklake has text.
pub(super) fn is_json(expr: &Expr) -> bool {
    Call::of_expr(expr).is_some_and(|(call, _)| {
        matches!(&call.shown, Shown::Function(name) if matches!(name.as_str(), PART | "json" | "jsonb"))
    })
}

/// As text, 10 would come before 9.
pub(super) fn refuse_order(expr: &Expr) -> Result<()> {
    if is_json(expr) {
        plan_err!("JSON has no order; read the value with ->>, and cast it")
    } else {
        Ok(())
    }
}

pub(super) fn correct(expr: &Expr, typing: &Typing) -> Result<Option<Expr>> {
    let Some((name @ (PART | TEXT), [document, key])) = function(expr) else { return Ok(None) };
    let document = typing.operand(document)?;
    let key = typing.operand(key)?;
    if !matches!(document.kind, Kind::Text | Kind::Null) {
        return plan_err!(
            "-> and ->> read text that holds JSON; read a struct's member as column.member"
        );
    }
    let is_index = key.kind == Kind::Integer;
    let unquotes = name == TEXT;
    let key = if is_index { key.expr } else { typing.convert(&key, &DataType::Utf8)? };
    let arguments = vec![typing.convert(&document, &DataType::Utf8)?, key];
    Ok(Some(typing.function(name, arguments, DataType::Utf8, move |row| {
        let document = json::parse(row.text(0))?;
        let part = if is_index {
            json::item(document, row.integer(1))
        } else {
            json::member(document, row.text(1))
        };
        let text = part.and_then(|part| {
            if unquotes { json::unquoted(part) } else { Some(part.get().to_owned()) }
        });
        Ok(text.map_or(Value::Null, Value::Text))
    })))
}
