//! The definition's files, as a person would write them.

use std::collections::BTreeSet;

use ticklake_pack::init::scalar;

use crate::project::{Column, Contract, Model, Project};
use crate::rules::Body;

pub(crate) struct File {
    pub path: String,
    pub text: String,
    /// The id of the node that it is of.
    pub node: String,
}

pub(crate) fn of_tables(project: &Project) -> Vec<File> {
    let contracts = project.contracts.iter().map(|(id, contract)| contract_file(id, contract));
    contracts.chain(project.models.iter().flat_map(|(id, model)| model_files(id, model))).collect()
}

fn contract_file(id: &str, contract: &Contract) -> File {
    let mut lines = heading(id, contract.table.as_str(), &contract.description);
    lines.push(
        "# Without a key, silver keeps every row since the last full tick, as dbt's table does."
            .into(),
    );
    lines.push("# primary_key: [column, ...]".into());
    lines.extend(schema(contract.columns.iter()));
    File {
        path: format!("contracts/{}.yml", contract.table),
        text: text(lines),
        node: id.to_owned(),
    }
}

fn model_files(id: &str, model: &Model) -> Vec<File> {
    let name = &model.table;
    let file = |path: String, lines| File {
        path: format!("gold/{path}"),
        text: text(lines),
        node: id.to_owned(),
    };
    let mut files = vec![file(format!("{name}.sql"), vec![model.sql.clone()])];
    let mut lines = heading(id, name.as_str(), &model.description);
    lines.push(format!("sql_file: {name}.sql"));
    lines.extend(model.is_view.then(|| "view: true".into()));
    lines.extend(schema(
        model.columns.iter().filter(|column| column.kind.is_some() || column.description.is_some()),
    ));
    lines.extend((!model.rules.is_empty()).then(|| "quality:".into()));
    for (at, rule) in model.rules.iter().enumerate() {
        let keys = match &rule.body {
            Body::Keys(keys) => keys.clone(),
            Body::Sql(sql) => {
                // A test's name may be too long for a file's, or have any character.
                let short: String = rule
                    .name
                    .chars()
                    .filter(|c| c.is_alphanumeric() || *c == '_')
                    .take(48)
                    .collect();
                let path = format!("{name}/{}_{short}.sql", at + 1);
                files.push(file(path.clone(), vec![sql.clone()]));
                format!("sql_file: {}", scalar(&path))
            }
        };
        let on_fail = if rule.warns { ", on_fail: warn" } else { "" };
        lines.push(format!("  - {{name: {}, {keys}{on_fail}}}", scalar(&rule.name)));
    }
    files.push(file(format!("{name}.yml"), lines));
    files
}

fn heading(id: &str, table: &str, description: &Option<String>) -> Vec<String> {
    let mut lines = vec![
        format!("# From dbt's {}.", id.escape_debug()),
        format!("table_name: {}", scalar(table)),
    ];
    lines.extend(description.iter().map(|text| format!("description: {}", scalar(text))));
    lines
}

fn schema<'a>(columns: impl Iterator<Item = &'a Column>) -> Vec<String> {
    let line = |Column { name, kind, description }: &Column| {
        let kind = kind.as_ref().map(|kind| format!(", type: {}", scalar(&kind.to_string())));
        let description =
            description.as_ref().map(|text| format!(", description: {}", scalar(text)));
        format!(
            "  - {{name: {}{}{}}}",
            scalar(name),
            kind.unwrap_or_default(),
            description.unwrap_or_default()
        )
    };
    let mut lines: Vec<_> = columns.map(line).collect();
    if !lines.is_empty() {
        lines.insert(0, "schema:".into());
    }
    lines
}

pub(crate) fn text(lines: Vec<String>) -> String {
    lines.join("\n") + "\n"
}

/// An entry of `consumers` for each exposure whose tables are all there.
pub(crate) fn consumers(project: &mut Project) -> Vec<String> {
    let mut entries = Vec::new();
    for exposure in project.artifacts.manifest.exposures.values() {
        let tables = exposure.depends_on.nodes.iter().filter(|id| !id.starts_with("metric."));
        let table = |id: &String| match project.contracts.get(id) {
            Some(contract) => Some(scalar(&format!("silver.{}", contract.table))),
            None => Some(scalar(&project.names.get(id)?.to_string())),
        };
        let reads: Option<BTreeSet<_>> = tables.map(table).collect();
        let Some(reads) = reads.filter(|reads| !reads.is_empty()) else {
            project.note_skipped(
                exposure,
                "it reads no table, or one that is not carried over".into(),
            );
            continue;
        };
        let name: String = exposure
            .name
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
            .take(64)
            .collect();
        let owner = ["email", "name"]
            .iter()
            .find_map(|key| exposure.owner[key].as_str())
            .unwrap_or("unknown");
        let kind = if exposure.kind.as_deref() == Some("dashboard") { "dashboard" } else { "job" };
        let description =
            exposure.description().map(|text| format!(", description: {}", scalar(&text)));
        entries.push(format!(
            "  - {{name: {}, type: {kind}, owner: {}, reads: [{}]{}}}",
            scalar(name.trim_start_matches('_')),
            scalar(owner),
            Vec::from_iter(reads).join(", "),
            description.unwrap_or_default()
        ));
    }
    entries
}

pub(crate) fn settings(consumers: &[String]) -> Option<File> {
    let lines = [&["consumers:".to_owned()], consumers].concat();
    (!consumers.is_empty()).then(|| File {
        path: "pipeline.yml".into(),
        text: text(lines),
        node: String::new(),
    })
}
