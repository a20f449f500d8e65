//! `show tables` and `describe`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use ticklake_catalog::{Catalog, graph};
use ticklake_context::Result;
use ticklake_core::model::table_id::TableId;
use ticklake_definition::Descriptions;
use ticklake_sql::{Query, Relation, stored_type};

pub(super) enum Statement {
    ShowTables,
    /// The columns of this query.
    Describe(Query),
    Select(Query),
}

impl Statement {
    pub fn parse(sql: &str) -> Result<Self> {
        let text = sql.trim().trim_end_matches(';');
        let words: Vec<_> = text.split_whitespace().map(str::to_lowercase).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        Ok(match words[..] {
            ["show", "tables"] => Self::ShowTables,
            ["describe" | "desc", table]
            | ["describe" | "desc", "table", table]
            | ["show", "columns", "from" | "in", table] => {
                Self::Describe(Query::parse(&format!("select * from {table}"))?)
            }
            ["describe", _, ..] => Self::Describe(Query::parse(&text["describe".len()..])?),
            _ => Self::Select(Query::parse(sql)?),
        })
    }

    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::ShowTables => None,
            Self::Describe(query) | Self::Select(query) => Some(query),
        }
    }
}

pub(super) fn tables(catalog: &Catalog<'_>) -> Result<Relation> {
    let mut names = catalog.known_names();
    names.extend(catalog.given.keys().cloned());
    let row = |name: String| {
        let kind = match graph::view_called(&catalog.definition, &name) {
            Some(_) => "view",
            None if catalog.mapping(&name).is_some() => "mapping",
            None => "table",
        };
        let description = descriptions(catalog, &name).table;
        [Some(name), Some(kind.to_owned()), description]
    };
    of_texts(["name", "kind", "description"], names.into_iter().map(row).collect())
}

/// `result` is the plan of `query`.
pub(super) fn columns(catalog: &Catalog<'_>, query: &Query, result: &Relation) -> Result<Relation> {
    let described = match &query.tables()[..] {
        [only] => descriptions(catalog, only),
        _ => Descriptions::default(),
    };
    let mut rows = Vec::new();
    for field in &result.fields() {
        let kind = type_name(&stored_type(field.data_type()));
        rows.push([
            Some(field.name().clone()),
            Some(kind),
            described.column(field.name()).cloned(),
        ]);
    }
    of_texts(["name", "type", "description"], rows)
}

/// As a definition spells it.
pub fn type_name(kind: &DataType) -> String {
    ticklake_values::nearest(kind).map_or_else(|_| kind.to_string(), |kind| kind.to_string())
}

fn descriptions(catalog: &Catalog<'_>, name: &str) -> Descriptions {
    let definition = &catalog.definition;
    TableId::parse(name)
        .map(|id| definition.descriptions(&definition.current(&id)))
        .unwrap_or_default()
}

fn of_texts(header: [&'static str; 3], rows: Vec<[Option<String>; 3]>) -> Result<Relation> {
    let column = |(at, name): (usize, &'static str)| {
        let values: StringArray =
            rows.iter().map(|row: &[Option<String>; 3]| row[at].as_deref()).collect();
        (name, Arc::new(values) as ArrayRef, true)
    };
    let batch =
        RecordBatch::try_from_iter_with_nullable(header.into_iter().enumerate().map(column))?;
    Ok(Relation::of_batch("description", batch)?)
}
