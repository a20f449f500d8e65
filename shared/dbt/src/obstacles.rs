//! What makes a model's table more than the result of its compiled SQL.

use std::collections::BTreeSet;

use crate::manifest::{Artifacts, Macro, Node};

const PLAIN: [&str; 5] = ["view", "table", "ephemeral", "incremental", "materialized_view"];
/// Jinja that gives another text on another day, and why.
const FROZEN: [(&str, &str); 13] = [
    ("run_started_at", "the time of the run"),
    ("modules.datetime", "the time of the run"),
    (".today(", "the time of the run"),
    (".now(", "the time of the run"),
    (".utcnow(", "the time of the run"),
    ("get_relation(", "what the warehouse had that day"),
    ("load_relation(", "what the warehouse had that day"),
    ("load_cached_relation(", "what the warehouse had that day"),
    ("invocation_id", "the id of the run"),
    ("run_query", "the result of a query"),
    ("statement(", "the result of a query"),
    ("get_intervals_between", "the result of a query"),
    ("date_spine", "the result of a query"),
];
/// What a hook may start with, and leave the rows alone.
const HARMLESS: [&str; 7] =
    ["grant", "revoke", "analyze", "vacuum", "comment on", "create index", "create unique index"];
/// Other ways than `is_incremental()` to ask what kind of run this is.
const ASKS_FOR_REFRESH: [&str; 2] = ["should_full_refresh", "FULL_REFRESH"];
const RECOMPILE: &str = "run `dbt compile --full-refresh`, and import again";

/// The error is the reason to leave it out.
pub(crate) fn of_model(artifacts: &Artifacts, model: &Node) -> Result<(), String> {
    if model.resource_type == "snapshot" {
        return Err("its rows depend on when dbt ran: give its source's contract `silver: {history: true}`, and read that history".into());
    }
    if model.language.as_deref().is_some_and(|language| language != "sql") {
        return Err("it is not SQL".into());
    }
    let materialized = model.setting("materialized").unwrap_or("view");
    if !PLAIN.contains(&materialized) {
        return Err(format!(
            "it is materialized as {materialized}, which may do more than store its SQL's rows"
        ));
    }
    let hooks =
        ["pre-hook", "post-hook"].iter().filter_map(|key| model.config[key].as_array()).flatten();
    let is_harmless = |sql: &str| {
        let mut statements = sql.split(';').map(|text| text.trim().to_lowercase());
        statements
            .all(|text| text.is_empty() || HARMLESS.iter().any(|start| text.starts_with(start)))
    };
    if !hooks.filter_map(|hook| hook["sql"].as_str()).all(is_harmless)
        || model.setting("sql_header").is_some()
    {
        return Err(
            "it has a hook or a header, which may change its rows: move that into its SQL".into()
        );
    }
    if materialized == "incremental" {
        of_incremental(artifacts, model)?;
    }
    frozen_values(artifacts, model)
}

/// Compiled SQL keeps for good whatever Jinja worked out on that day.
pub(crate) fn frozen_values(artifacts: &Artifacts, node: &Node) -> Result<(), String> {
    let own = macros_of(artifacts, node).into_iter().filter(|called| !is_built_in(called));
    for text in own.map(|called| called.macro_sql.as_str()).chain(node.raw_code.as_deref()) {
        let jinja = jinja_in(text);
        if let Some((word, what)) = FROZEN.iter().find(|(word, _)| jinja.contains(word)) {
            let word = word.trim_matches(['(', '.']);
            return Err(format!(
                "it uses {word}, so its compiled SQL has {what} written into it: compute that in SQL"
            ));
        }
    }
    Ok(())
}

fn of_incremental(artifacts: &Artifacts, model: &Node) -> Result<(), String> {
    let raw = model.raw_code.as_deref().unwrap_or_default();
    let compiled = without_spaces(model.compiled_code.as_deref().unwrap_or_default());
    let is_microbatch = model.setting("incremental_strategy") == Some("microbatch");
    if compiled.contains("_dbt_et_filter_") {
        return Err(format!("it is compiled for one batch: {RECOMPILE}"));
    }
    let called = macros_of(artifacts, model);
    let asks_otherwise = |text: &str| ASKS_FOR_REFRESH.iter().any(|word| text.contains(word));
    let asks = |text: &str| text.contains("is_incremental") || asks_otherwise(text);
    let asks_in_macro = called.iter().any(|called| !is_built_in(called) && asks(&called.macro_sql));
    if !asks(raw) && !asks_in_macro && !is_microbatch {
        let appends = model.setting("incremental_strategy") == Some("append");
        if appends || model.config["unique_key"].is_null() {
            return Err("each run of dbt adds all of its rows again, which no SQL gives: keep a history of its source".into());
        }
        return Ok(());
    }
    if model.config["full_refresh"] == false {
        return Err(
            "it refuses a full refresh, so its table may have rows that its SQL no longer gives"
                .into(),
        );
    }
    let is_unclear = asks_in_macro || asks_otherwise(raw);
    if !artifacts.is_full_refresh && (is_unclear || may_have_incremental_branch(raw, &compiled)) {
        return Err(format!("its SQL may be compiled for an incremental run: {RECOMPILE}"));
    }
    Ok(())
}

/// False only where each use of `is_incremental()` plainly guards SQL that `compiled` lacks.
fn may_have_incremental_branch(raw: &str, compiled: &str) -> bool {
    let raw = without_spaces(raw).replace("{%-", "{%").replace("-%}", "%}");
    let branches: Vec<_> = raw.split("{%ifis_incremental()%}").skip(1).collect();
    let may_be_there = |branch: &&str| {
        let guarded = branch.split("{%").next().unwrap_or_default();
        let mut texts = guarded.split("{#").flat_map(|part| part.split("{{")).enumerate();
        // What follows an expression's or a comment's start is Jinja, up to its end.
        texts.all(|(at, part)| {
            let after_jinja =
                || part.split_once("}}").or(part.split_once("#}")).map_or("", |(_, rest)| rest);
            compiled.contains(if at == 0 { part } else { after_jinja() }.trim_matches('-'))
        })
    };
    branches.len() != raw.matches("is_incremental").count() || branches.iter().any(may_be_there)
}

fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}

/// What stands between `{{` and `}}`, or `{%` and `%}`.
fn jinja_in(text: &str) -> String {
    let between = |start, end| {
        text.split(start).skip(1).map(move |rest: &str| rest.split(end).next().unwrap_or_default())
    };
    between("{{", "}}").chain(between("{%", "%}")).collect::<Vec<_>>().join(" ")
}

/// dbt's own macros run queries for their own ends, such as to find a table's columns.
fn is_built_in(called: &Macro) -> bool {
    ["dbt", "dbt_duckdb", "dbt_postgres"].contains(&called.package_name.as_str())
        || called.name.ends_with("get_filtered_columns_in_relation")
}

/// Those that it calls, and that they call.
fn macros_of<'a>(artifacts: &'a Artifacts, node: &'a Node) -> Vec<&'a Macro> {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    let mut to_visit: Vec<_> = node.depends_on.macros.iter().collect();
    while let Some(id) = to_visit.pop() {
        if let Some(called) = artifacts.manifest.macros.get(id).filter(|_| seen.insert(id)) {
            to_visit.extend(&called.depends_on.macros);
            found.push(called);
        }
    }
    found
}
