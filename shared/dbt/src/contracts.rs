//! The columns of seeds and sources, in the types that they have in dbt's warehouse.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use ticklake_definition::ColumnType;
use ticklake_values::{Reading, arrow_type, convert};

use crate::manifest::{Adapter, Artifacts, Node};
use crate::project::Column;

const WHOLE_SECONDS: &str = "2024-01-31 12:00:00";

/// None where they are not known. A source's YAML will not do, since it may list only some.
pub(crate) fn columns(artifacts: &Artifacts, id: &str, node: &Node) -> Result<Vec<Column>, String> {
    let mut typed = Vec::new();
    if let Some(listed) = artifacts.catalog.get(id) {
        typed.extend(
            listed.iter().map(|(name, kind)| (name.clone(), column_type(kind, artifacts.adapter))),
        );
    }
    if node.resource_type == "seed" {
        let from_file = seed_columns(artifacts, node)?;
        if typed.is_empty() {
            typed = from_file;
        }
    }
    let column = |(name, kind): (String, _)| Column {
        description: node.column_description(&name),
        name,
        kind,
    };
    Ok(typed.into_iter().map(column).collect())
}

/// `None` for a type that is left to the first tick.
pub(crate) fn column_type(name: &str, adapter: Adapter) -> Option<ColumnType> {
    let name = name.trim().to_lowercase();
    let own = match (name.as_str(), adapter) {
        ("float8", _) | ("float", Adapter::Postgres) => "double",
        ("float4", _) => "float",
        ("int2", _) => "short",
        ("int4", _) => "integer",
        ("int8", _) => "long",
        ("hugeint", _) => "decimal(38,0)",
        ("decimal" | "numeric", Adapter::DuckDb) => "decimal(18,3)",
        ("decimal" | "numeric", Adapter::Postgres) => return None,
        ("json" | "jsonb", _) => "string",
        (name, _) if name.starts_with("timestamp") => "timestamp",
        (name, _) => name,
    };
    own.parse().ok()
}

fn seed_columns(
    artifacts: &Artifacts,
    seed: &Node,
) -> Result<Vec<(String, Option<ColumnType>)>, String> {
    // The project may have moved since it was compiled.
    let own_package = artifacts.project_folder.join("dbt_packages").join(&seed.package_name);
    let folders = seed.root_path.iter().chain([&own_package, &artifacts.project_folder]);
    let file = seed.original_file_path.display();
    let path =
        folders.map(|folder| folder.join(&seed.original_file_path)).find(|path| path.is_file());
    let path = path.ok_or(format!(
        "its file {file} was not found: keep the manifest in the project's target/"
    ))?;
    let unreadable = |error: csv::Error| format!("{file} cannot be read ({error})");
    let delimiter = seed.setting("delimiter").and_then(|text| text.bytes().next()).unwrap_or(b',');
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).from_path(path).map_err(unreadable)?;
    let header = reader.headers().map_err(unreadable)?.clone();
    let rows = reader.records().collect::<Result<Vec<_>, _>>().map_err(unreadable)?;

    let mut columns = Vec::new();
    for (at, name) in header.iter().enumerate() {
        let values: Vec<_> =
            rows.iter().map(|row| &row[at]).filter(|value| !value.is_empty()).collect();
        let kind = match seed.config["column_types"][name].as_str() {
            Some(declared) => column_type(declared, artifacts.adapter)
                .unwrap_or(ColumnType::Decimal { precision: 38, scale: 18 }),
            None => inferred(&values),
        };
        if is_read_loosely(&values, &kind, seed.config["column_types"][name].is_null()) {
            return Err(format!(
                "dbt changes the values of {name} in {file} as it loads them: write nulls as empty cells, numbers with only digits and a point, and times without a zone"
            ));
        }
        columns.push((name.to_owned(), Some(kind)));
    }
    Ok(columns)
}

/// dbt tries these in turn. A number with a fraction is a double in both warehouses.
fn inferred(values: &[&str]) -> ColumnType {
    use ColumnType as T;
    let texts: ArrayRef = Arc::new(StringArray::from(values.to_vec()));
    let holds_all = |kind: &ColumnType| {
        let how = Reading { declared: true, ..Reading::EXACT };
        let is_spelled_so = |value: &&str| match kind {
            T::Boolean => ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word)),
            T::Date => value.len() <= "2024-01-31".len(),
            T::Timestamp => value.contains('T') || value.len() == WHOLE_SECONDS.len(),
            T::Double => value.contains(|c: char| c.is_ascii_digit()),
            _ => true,
        };
        values.iter().all(is_spelled_so)
            && convert(&texts, &arrow_type(kind), how)
                .is_ok_and(|converted| converted.lost.is_empty())
    };
    [T::Integer, T::Long, T::Double, T::Date, T::Timestamp, T::Boolean]
        .into_iter()
        .find(holds_all)
        .unwrap_or(T::String)
}

/// dbt reads spaces or the word `null` as a null, `$1,000` as a number, and a time without its zone.
fn is_read_loosely(values: &[&str], kind: &ColumnType, is_inferred: bool) -> bool {
    let is_number = |value: &&str| {
        value.replace([',', '$', '€', '£', '%', ' '], "").parse::<f64>().is_ok_and(f64::is_finite)
    };
    let has_loose_numbers =
        is_inferred && *kind == ColumnType::String && values.iter().all(is_number);
    let is_null = |value: &&str| value.trim().is_empty() || value.eq_ignore_ascii_case("null");
    let has_zone =
        |value: &&str| value.split_once('T').is_some_and(|(_, time)| time.contains(['+', '-']));
    let has_zones = *kind == ColumnType::Timestamp && values.iter().any(has_zone);
    (has_loose_numbers && !values.is_empty()) || has_zones || values.iter().any(is_null)
}
