//! Drafts from a database's catalogue. No row is read.

use std::collections::BTreeSet;

use ticklake_core::TableName;
use ticklake_definition::{Bundle, names};
use ticklake_sources::postgres::{Address, Column, Database, Kind, Relation};
use ticklake_sources::{Error, Result};

use super::draft::{Draft, scalar};
use super::names::{is_named_for_a_change, particularity};

const LOOKBACK_MINUTES: u32 = 60;

pub(crate) async fn drafts(address: &Address, warnings: &mut Vec<String>) -> Result<Vec<Draft>> {
    let database = Database::connect(address).await?;
    let mut drafts = Vec::new();
    let mut taken = BTreeSet::new();
    for relation in database.relations().await? {
        let mut columns = database.columns(&relation).await?;
        // Part of a key would merge rows that differ.
        if columns.iter().any(|column| column.key_part.is_some() && !column.is_readable) {
            columns.iter_mut().for_each(|column| column.key_part = None);
        }
        columns.retain(|column| column.is_readable);
        let draft = draft(table_name(&relation, &mut taken), &relation, &columns);
        match Bundle::from_files([(draft.file(), &draft.text)]).definition(None) {
            Ok(_) => drafts.push(draft),
            Err(problems) => warnings.push(format!(
                "{} has no draft, since its columns cannot be declared; read it through a view that renames them: {problems}",
                relation.spelled
            )),
        }
    }
    if drafts.is_empty() {
        warnings.push("the role can read no table that can be drafted: grant it USAGE on the schemas and SELECT on the tables".into());
        return Err(Error::Refused(warnings.join("\n")));
    }
    Ok(drafts)
}

/// The table's own name, else with its schema's before it, else with a number after it.
fn table_name(relation: &Relation, taken: &mut BTreeSet<TableName>) -> TableName {
    let plain = |name: &str| {
        let name =
            names::normalize(name).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        name.trim_start_matches(['_', '-']).chars().take(64).collect::<String>()
    };
    let own = plain(&relation.name);
    let qualified = plain(&format!("{}_{}", relation.schema, relation.name));
    let numbered =
        (2..).map(|number| format!("{:.56}_{number}", if own.is_empty() { "table" } else { &own }));
    let mut candidates = [own.clone(), qualified].into_iter().chain(numbered);
    loop {
        if let Some(name) = candidates.next().and_then(|name| name.parse::<TableName>().ok())
            && taken.insert(name.clone())
        {
            return name;
        }
    }
}

fn column_line(column: &Column) -> String {
    let name = scalar(&column.name);
    let kind = scalar(&column.kind.column_type().to_string());
    let nullable = if column.not_null { ", nullable: false" } else { "" };
    let note = if column.kind == Kind::Text && column.declared.starts_with("numeric") {
        "  # a numeric that may not fit 38 digits: declare a decimal(p,s) that holds its values"
    } else {
        ""
    };
    format!("  - {{name: {name}, type: {kind}{nullable}}}{note}")
}

fn draft(table: TableName, relation: &Relation, columns: &[Column]) -> Draft {
    let mut key: Vec<_> = columns.iter().filter(|column| column.key_part.is_some()).collect();
    key.sort_by_key(|column| column.key_part);
    if key.iter().any(|column| matches!(column.kind, Kind::Array(_))) {
        key.clear();
    }
    let is_watermark = |column: &&Column| {
        matches!(column.kind, Kind::Timestamp | Kind::Instant | Kind::Date)
            && is_named_for_a_change(&column.name)
    };
    let doubt = |column: &&Column| {
        (particularity(&column.name), !column.not_null, column.kind == Kind::Date)
    };
    let watermark =
        columns.iter().filter(is_watermark).min_by_key(doubt).filter(|_| !key.is_empty());
    let zone = if columns.iter().any(|column| column.kind == Kind::Timestamp) {
        "\n  # Timestamps without a zone are read as UTC. If they are local times, say so before the first extract:\n  # timezone: America/Sao_Paulo"
    } else {
        ""
    };
    let key_names: Vec<_> = key.iter().map(|column| scalar(&column.name)).collect();
    let parts = [
        format!(
            "# Drafted from the database's catalogue. docs/definitions.md explains every key.\ntable_name: {}",
            scalar(table.as_str())
        ),
        format!("source:\n  system: postgresql\n  table: {}{zone}", scalar(&relation.spelled)),
        if key.is_empty() {
            "# The catalogue shows no key. Without one, every extract reads the whole table.\n# primary_key: [column, ...]".into()
        } else {
            format!("primary_key: [{}]", key_names.join(", "))
        },
        match watermark {
            Some(column) => format!(
                "# Guessed from its name: every insert and update must set it. The lookback must cover the longest transaction.\n\
                 incremental: {{enabled: true, watermark_column: {}, lookback_minutes: {LOOKBACK_MINUTES}}}",
                scalar(&column.name)
            ),
            None => format!(
                "# Without a key and a time of last change, every extract reads the whole table.\n\
                 # incremental: {{enabled: true, watermark_column: column, lookback_minutes: {LOOKBACK_MINUTES}}}"
            ),
        },
        format!("schema:\n{}\n", columns.iter().map(column_line).collect::<Vec<_>>().join("\n")),
    ];
    let key = key.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(",");
    let key = Some(key).filter(|key| !key.is_empty());
    let watermark = watermark.map(|column| column.name.clone());
    Draft { table, key, watermark, text: parts.join("\n\n") }
}
