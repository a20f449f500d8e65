//! Compiled SQL with ticklake's names for its tables. It is changed token by token, so that its
//! layout and comments stay, and a table's name inside a text is left alone.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, visit_expressions};
use datafusion::sql::sqlparser::dialect::{Dialect, DuckDbDialect, PostgreSqlDialect};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use ticklake_core::model::table_id::TableId;
use ticklake_definition::names;

use crate::duckdb;
use crate::manifest::{Adapter, Node};
use crate::project::Project;

/// Also returns the ids of the nodes that it reads.
pub(crate) fn translate(
    project: &Project,
    node: &Node,
) -> Result<(String, BTreeSet<String>), String> {
    let compiled = node.compiled_code.as_ref();
    let mut text =
        compiled.ok_or("it was not compiled: run `dbt compile` without a selection")?.clone();
    let mut reads = BTreeSet::from_iter(node.depends_on.nodes.iter().cloned());
    // An ephemeral model is a view here, which its readers must read for its rules to guard them.
    for cte in &node.extra_ctes {
        if let (Some(pasted), Some(view)) = (&cte.sql, project.names.get(&cte.id))
            && let Some((name, _)) = pasted.split_once(" as (")
        {
            text = text.replace(pasted, &format!("{name} as (select * from {})", spelled(view)));
        }
    }

    let adapter = project.artifacts.adapter;
    let mut all = tokens(&text, adapter)?;
    refuse_time_zones(&all)?;
    if adapter == Adapter::DuckDb {
        duckdb::refuse_what_differs(&text)?;
    }
    for (id, table) in &project.names {
        let relation = project.artifacts.node(id).and_then(|node| node.relation_name.as_ref());
        let Some(relation) = relation.filter(|relation| text.contains(*relation)) else { continue };
        if replace(&mut all, &tokens(relation, adapter)?, &spelled(table)) {
            reads.insert(id.clone());
        }
    }
    let text = match adapter {
        Adapter::DuckDb => duckdb::respell(&all),
        Adapter::Postgres => all.iter().map(Token::to_string).collect(),
    };
    Ok((tidy(&text), reads))
}

pub(crate) fn spelled(table: &TableId) -> String {
    format!("{}.{}", table.layer.as_str(), identifier(table.name.as_str()))
}

pub(crate) fn identifier(name: &str) -> String {
    if is_plain(name) { name.to_owned() } else { names::identifier(name) }
}

pub(crate) fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

fn tokens(text: &str, adapter: Adapter) -> Result<Vec<Token>, String> {
    let dialect: &dyn Dialect = match adapter {
        Adapter::DuckDb => &DuckDbDialect,
        Adapter::Postgres => &PostgreSqlDialect {},
    };
    let tokens = Tokenizer::new(dialect, text).with_unescape(false).tokenize();
    tokens.map_err(|error| format!("its SQL cannot be read: {error}"))
}

/// Returns whether `old` was there.
fn replace(all: &mut Vec<Token>, old: &[Token], new: &str) -> bool {
    let mut was_there = false;
    let mut from = 0;
    while let Some(found) = all[from..].windows(old.len().max(1)).position(|part| part == old) {
        from += found + 1;
        all.splice(from - 1..from - 1 + old.len(), [Token::make_word(new, None)]);
        was_there = true;
    }
    was_there
}

/// It turns an instant into a time without a zone, and the other way round. A lake's timestamps are
/// all instants, so on a column that had no zone it would go the wrong way.
fn refuse_time_zones(all: &[Token]) -> Result<(), String> {
    let words = all.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
    let words: Vec<_> = words.map(|token| token.to_string().to_lowercase()).collect();
    let has = |phrase: &[&str]| words.windows(phrase.len()).any(|part| part == phrase);
    if has(&["at", "time", "zone"]) || has(&["timezone", "("]) {
        return Err("it converts between time zones, and a timestamp here is always an instant: write it by hand".into());
    }
    Ok(())
}

/// Whether it casts anything but a constant to text.
pub(crate) fn casts_to_text(sql: &str) -> bool {
    let statements = Parser::parse_sql(&PostgreSqlDialect {}, sql).unwrap_or_default();
    let is_text = |name: String| name.contains("TEXT") || name.contains("CHAR");
    let found = visit_expressions(&statements, |expr| match expr {
        Expr::Cast { expr, data_type, .. }
            if is_text(data_type.to_string()) && !matches!(**expr, Expr::Value(_)) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// Without the runs of blank lines that Jinja leaves, unless a text may span them.
fn tidy(sql: &str) -> String {
    let sql = sql.trim().trim_end_matches(';');
    let has_long_text = sql.lines().any(|line| {
        line.split("--").next().is_some_and(|code| code.matches('\'').count() % 2 == 1)
    });
    if has_long_text || sql.contains('$') {
        return sql.to_owned();
    }
    let mut lines: Vec<_> = sql.lines().map(str::trim_end).collect();
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    lines.join("\n")
}
