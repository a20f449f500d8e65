//! JSON, which is kept as text. A part of a document keeps the digits that it was written with.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::Computed;
use super::numeric::Numeric;

const INVALID: &str = "a text is not JSON; write try_cast(... as json) to get null instead";
const MAX_DEPTH: usize = 128;

pub fn parse(text: &str) -> Computed<&RawValue> {
    Ok(serde_json::from_str(text).map_err(|_| INVALID)?)
}

/// Of a key that repeats, the last counts.
fn members(value: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(value.get()).ok()
}

fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

pub fn member<'a>(value: &'a RawValue, key: &str) -> Option<&'a RawValue> {
    members(value)?.remove(key)
}

/// A negative index counts from the end.
pub fn item(value: &RawValue, index: i64) -> Option<&RawValue> {
    let items = items(value)?;
    let at = if index < 0 { index + items.len() as i64 } else { index };
    items.get(usize::try_from(at).ok()?).copied()
}

/// What `->>` gives: a string without its quotes, and nothing for `null`.
pub fn unquoted(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()))
}

/// What becomes of the zeros that end a number's fraction.
#[derive(Clone, Copy)]
pub enum Places {
    Kept,
    Trimmed,
}

/// As `jsonb` writes it: shorter keys first, each once, and numbers without an exponent.
pub fn normalized(value: &RawValue, places: Places) -> Computed<String> {
    written(value, places, 0)
}

fn written(value: &RawValue, places: Places, depth: usize) -> Computed<String> {
    if depth > MAX_DEPTH {
        return Err(format!("JSON nested over {MAX_DEPTH} deep is out of range for ticklake"));
    }
    let quoted = |text: String| serde_json::Value::String(text).to_string();
    let mut parts = Vec::new();
    if let Some(members) = members(value) {
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|(key, _)| key.len());
        for (key, member) in members {
            parts.push(format!("{}: {}", quoted(key), written(member, places, depth + 1)?));
        }
        return Ok(format!("{{{}}}", parts.join(", ")));
    }
    if let Some(items) = items(value) {
        for item in items {
            parts.push(written(item, places, depth + 1)?);
        }
        return Ok(format!("[{}]", parts.join(", ")));
    }
    match value.get() {
        word @ ("true" | "false" | "null") => Ok(word.to_owned()),
        text if text.starts_with('"') => Ok(quoted(unquoted(value).unwrap_or_default())),
        number => Ok(match places {
            Places::Kept => Numeric::parse(number)?.to_string(),
            Places::Trimmed => Numeric::parse(number)?.trimmed().to_string(),
        }),
    }
}
