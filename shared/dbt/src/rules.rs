//! dbt's tests as rules. The four that dbt has built in are written in a rule's own keys, and any
//! other keeps its compiled SQL.

use std::collections::BTreeSet;

use serde_json::Value;
use ticklake_pack::init::scalar;

use crate::manifest::{Artifacts, Node};
use crate::project::Project;
use crate::{obstacles, sql};

const ANY_FAILURE: &str = "!= 0";

pub(crate) struct Rule {
    pub name: String,
    pub body: Body,
    pub warns: bool,
    /// The ids of the nodes that it reads.
    pub reads: BTreeSet<String>,
}

pub(crate) enum Body {
    /// YAML, such as `unique: id`.
    Keys(String),
    Sql(String),
}

/// The node that a test is written on. Else, of those that it reads, the one that dbt builds last.
pub(crate) fn owner<'a>(artifacts: &Artifacts, test: &'a Node) -> Option<&'a str> {
    let reads = &test.depends_on.nodes;
    let tested = test.test_metadata["kwargs"]["model"].as_str().unwrap_or_default();
    let is_tested = |id: &&String| {
        artifacts.node(id).is_some_and(|node| tested.contains(&format!("'{}')", node.name)))
    };
    let last_built = || reads.iter().max_by_key(|id| ancestors(artifacts, id));
    test.attached_node
        .as_ref()
        .or(reads.iter().find(is_tested))
        .or_else(last_built)
        .map(String::as_str)
}

fn ancestors(artifacts: &Artifacts, id: &String) -> usize {
    let mut seen = BTreeSet::new();
    let mut to_visit = vec![id];
    while let Some(id) = to_visit.pop() {
        if let Some(node) = artifacts.node(id).filter(|_| seen.insert(id)) {
            to_visit.extend(&node.depends_on.nodes);
        }
    }
    seen.len()
}

pub(crate) fn of_test(project: &Project, test: &Node) -> Result<Rule, String> {
    obstacles::frozen_values(project.artifacts, test)?;
    let warns =
        test.setting("severity").is_some_and(|severity| severity.eq_ignore_ascii_case("warn"));
    let threshold = test.setting(if warns { "warn_if" } else { "error_if" }).unwrap_or(ANY_FAILURE);
    let measure = test.setting("fail_calc").unwrap_or("count(*)");
    let counts_any_row =
        threshold.replace(' ', "") == ANY_FAILURE.replace(' ', "") && measure == "count(*)";

    let mut reads = BTreeSet::from_iter(test.depends_on.nodes.iter().cloned());
    let body = match built_in(project, test).filter(|_| counts_any_row) {
        Some(keys) => Body::Keys(keys),
        None => {
            let (mut query, named) = sql::translate(project, test)?;
            reads.extend(named);
            if !counts_any_row {
                let measured = format!("select {measure} as failures from (\n{query}\n) failing");
                query = format!("select * from ({measured}) measured\nwhere failures {threshold}");
            }
            Body::Sql(query)
        }
    };
    Ok(Rule { name: test.name.replace([',', ':'], "_"), body, warns, reads })
}

/// Whether it warns at fewer failures than it fails at.
pub(crate) fn has_warning_tier(test: &Node) -> bool {
    let threshold = |key| test.setting(key).unwrap_or(ANY_FAILURE).replace(' ', "");
    let warns_only = test.setting("severity").is_some_and(|own| own.eq_ignore_ascii_case("warn"));
    let is_set = threshold("warn_if") != ANY_FAILURE.replace(' ', "");
    is_set && !warns_only && threshold("warn_if") != threshold("error_if")
}

fn built_in(project: &Project, test: &Node) -> Option<String> {
    let kind = test.test_metadata["name"].as_str()?;
    let given = &test.test_metadata["kwargs"];
    let column = given["column_name"].as_str().filter(|name| sql::is_plain(name))?;
    // A project may have its own test of that name.
    let is_dbts = test.depends_on.macros.contains(&format!("macro.dbt.test_{kind}"));
    if !is_dbts || test.setting("where").is_some() {
        return None;
    }
    match kind {
        "not_null" => Some(not_null(column)),
        "unique" => Some(format!("unique: {}", scalar(column))),
        "accepted_values" if given["quote"] != false => {
            let quoted = |value: &Value| {
                value.as_str().filter(|text| !text.contains('\'')).map(|text| format!("'{text}'"))
            };
            let values: Vec<_> =
                given["values"].as_array()?.iter().map(quoted).collect::<Option<_>>()?;
            Some(format!("check: {}", scalar(&format!("{column} in ({})", values.join(", ")))))
        }
        "relationships" => {
            let field = given["field"].as_str().filter(|name| sql::is_plain(name))?;
            let own = owner(project.artifacts, test)?;
            let parent =
                test.depends_on.nodes.iter().find(|id| *id != own).map_or(own, String::as_str);
            let target = format!("{}.{field}", project.names.get(parent)?);
            Some(format!("column: {}, references: {}", scalar(column), scalar(&target)))
        }
        _ => None,
    }
}

fn not_null(column: &str) -> String {
    format!("check: {}", scalar(&format!("{} is not null", sql::identifier(column))))
}

/// The constraints on the columns of a model whose contract is enforced.
pub(crate) fn of_constraints(model: &Node) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (column, declared) in
        model.columns.iter().filter(|_| model.config["contract"]["enforced"] == true)
    {
        for constraint in declared["constraints"].as_array().into_iter().flatten() {
            let kind = constraint["type"].as_str().unwrap_or_default();
            let unique = format!("unique: {}", scalar(column));
            let all_keys = match (kind, constraint["expression"].as_str()) {
                ("not_null", _) => vec![not_null(column)],
                ("unique", _) => vec![unique],
                ("primary_key", _) => vec![not_null(column), unique],
                ("check", Some(condition)) => vec![format!("check: {}", scalar(condition))],
                _ => Vec::new(),
            };
            for keys in all_keys {
                let name = format!("constraint_{}_{kind}", rules.len() + 1);
                rules.push(Rule {
                    name,
                    body: Body::Keys(keys),
                    warns: false,
                    reads: BTreeSet::new(),
                });
            }
        }
    }
    rules
}
