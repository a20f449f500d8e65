//! A gold table's `primary_key` and `quality`. Each rule becomes a query of the rows that fail it,
//! which reads the table as `this`.
//!
//! | Rule | Its query |
//! |---|---|
//! | `check: total >= 0` | `select * from this where (total >= 0) is false` |
//! | `primary_key`, `unique` | The rows whose key is in a group of more than one |
//! | `column: shop`, `references: gold.shops.id` | The rows whose value that table lacks |
//! | `sql`, `sql_file` | As it is written |

use serde::Serialize;
use ticklake_core::model::table_id::{Layer, TableId};

use crate::contract::rule_name;
use crate::fields::{Field, Fields, Unique};
use crate::gold::{FindFile, read_sql};
use crate::names::identifier;
use crate::problems::{Problems, quoted};
use crate::{OnFail, Sql, names};

const KEYS: &[&str] = &[
    "name",
    "check",
    "unique",
    "column",
    "references",
    "sql",
    "sql_file",
    "on_fail",
    "description",
];
const KINDS: [&str; 5] = ["check", "unique", "references", "sql", "sql_file"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct GoldRule {
    pub name: String,
    pub failing_rows: Sql,
    /// `Reject` or `Warn`.
    pub on_fail: OnFail,
}

pub(crate) fn read_all(top: Fields, files: &FindFile, problems: &mut Problems) -> Vec<GoldRule> {
    let mut rules = Vec::new();
    if let Some(field) = top.get("primary_key").filter(|field| !field.items().is_empty()) {
        let failing_rows = repeated(field, Nulls::Fail, problems);
        rules.push(GoldRule { name: "primary_key".into(), failing_rows, on_fail: OnFail::Reject });
    }
    let mut taken = Unique::new("rule", names::folded);
    for entry in top.sections("quality", KEYS, problems) {
        let actions = [("reject", OnFail::Reject), ("warn", OnFail::Warn)];
        let on_fail = entry.get("on_fail").and_then(|field| field.choice(&actions, problems));
        let on_fail = on_fail.unwrap_or(OnFail::Reject);
        let name = rule_name(entry, &mut taken, problems);
        if let Some((name, failing_rows)) = name.zip(failing_rows(entry, files, problems)) {
            rules.push(GoldRule { name, failing_rows, on_fail });
        }
    }
    rules
}

fn failing_rows(rule: Fields, files: &FindFile, problems: &mut Problems) -> Option<Sql> {
    let given: Vec<_> = KINDS.iter().filter_map(|key| rule.get(key)).collect();
    let [field] = given[..] else {
        problems.at(rule.place, format!("a rule needs exactly one of {}", KINDS.join(", ")));
        return None;
    };
    if field.key != "references" && rule.get("column").is_some() {
        problems.at(rule.place, "`column` goes only with `references`: take it out");
    }
    match field.key {
        "check" => {
            let Sql { text, origin } = field.sql(problems)?;
            // The condition may end in a comment.
            Some(Sql { text: format!("select * from this where ({text}\n) is false"), origin })
        }
        "unique" if field.items().is_empty() => {
            problems.at(field.place(), "`unique` is empty: list its columns");
            None
        }
        "unique" => Some(repeated(field, Nulls::Pass, problems)),
        "references" => {
            let column = rule.require("column", problems)?.text(problems)?;
            unmatched(column, field, problems)
        }
        _ => read_sql(rule, files, problems),
    }
}

#[derive(PartialEq)]
enum Nulls {
    Pass,
    Fail,
}

/// The keys are counted by themselves, since those counts can be kept up to date, and are narrow.
fn repeated(columns: Field, nulls: Nulls, problems: &mut Problems) -> Sql {
    let mut taken = Unique::columns();
    let mut keys = Vec::new();
    for item in columns.items() {
        let name = item.text(problems).filter(|name| taken.add(name, item.place(), problems));
        keys.extend(name.map(identifier));
    }
    let mut is_wrong = String::from("count(*) > 1");
    let mut matches = Vec::new();
    for key in &keys {
        if nulls == Nulls::Fail {
            is_wrong += &format!(" or {key} is null");
            matches.push(format!("(this.{key} is not distinct from wrong.{key})"));
        } else {
            matches.push(format!("this.{key} = wrong.{key}"));
        }
    }
    let keys = keys.join(", ");
    let wrong = format!("select {keys} from this group by {keys} having {is_wrong}");
    let text = format!("select this.* from this join ({wrong}) wrong on {}", matches.join(" and "));
    Sql { text, origin: columns.place().to_string() }
}

fn unmatched(column: &str, references: Field, problems: &mut Problems) -> Option<Sql> {
    let text = references.text(problems)?.trim();
    let parts: Vec<_> = text.splitn(3, '.').collect();
    let is_readable = |layer: &str, table: &str| {
        let id = TableId::parse(&format!("{layer}.{table}").to_lowercase());
        layer == "mappings" || id.is_some_and(|id| matches!(id.layer, Layer::Silver | Layer::Gold))
    };
    let (table, target) = match parts[..] {
        [layer, table, target] if is_readable(layer, table) && !target.is_empty() => {
            (format!("{layer}.{}", identifier(table)), identifier(target))
        }
        _ => {
            let remedy =
                "write gold, silver or mappings, a table and a column, as in gold.shops.id";
            problems.at(references.place(), format!("`references` has {}: {remedy}", quoted(text)));
            return None;
        }
    };
    let column = identifier(column);
    let parent = format!("select 1 from {table} parent where parent.{target} = this.{column}");
    let text = format!("select * from this where {column} is not null and not exists ({parent})");
    Some(Sql { text, origin: references.place().to_string() })
}
