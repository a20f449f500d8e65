//! A DuckDB database, zipped or not, becomes a Parquet file for each of its tables.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ticklake_context::DuckDb;
use ticklake_core::{Scratch, TableName};
use ticklake_state::columns;
use zip::ZipArchive;

const PREFIX: &str = "bronze_";
const UNZIPPED: &str = "source.duckdb";
/// Types that DuckDB would write to Parquet with a loss, or as bytes that mean nothing elsewhere.
const AS_TEXT: [&str; 9] = [
    "UHUGEINT",
    "BIGNUM",
    "VARINT",
    "BIT",
    "INTERVAL",
    "UUID",
    "UNION",
    "VARIANT",
    "TIME WITH TIME ZONE",
];

#[derive(Default)]
pub(crate) struct Opened {
    /// The paths that were given, with a `TABLE=PATH` for each table in the place of each database.
    pub paths: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// One for each database. The Parquet files last as long as these.
    folders: Vec<Scratch>,
}

impl Opened {
    pub fn databases(&self) -> usize {
        self.folders.len()
    }
}

/// The names and types of each table's columns, by schema and name.
type Tables = BTreeMap<(String, String), Vec<(String, String)>>;

/// Exports the databases among `paths`. `output` is the ZIP that is to be written.
pub(crate) async fn open_all(
    paths: &[PathBuf],
    output: &Path,
    duckdb: &DuckDb,
) -> Result<Opened, String> {
    let mut opened = Opened::default();
    let mut seen = Vec::new();
    for path in paths {
        let Some(kind) = Kind::of(path) else {
            opened.paths.push(path.clone());
            continue;
        };
        let at_fault = |reason: String| format!("{}: {reason}", path.display());
        let real = path.canonicalize().map_err(|error| at_fault(error.to_string()))?;
        if seen.contains(&real) || output.canonicalize().is_ok_and(|output| output == real) {
            return Err(at_fault("it is given twice, or is the output too: name it once".into()));
        }
        let folder = Scratch::new().map_err(|error| at_fault(error.to_string()))?;
        let mut warnings = Vec::new();
        let tables = export(duckdb, &real, kind, folder.path(), &mut warnings).await;
        opened.paths.extend(tables.map_err(at_fault)?);
        opened.warnings.extend(warnings.into_iter().map(at_fault));
        opened.folders.push(folder);
        seen.push(real);
    }
    Ok(opened)
}

#[derive(Clone, Copy)]
enum Kind {
    Plain,
    Zipped,
}

impl Kind {
    fn of(path: &Path) -> Option<Self> {
        let start = start_of(path.is_file().then(|| File::open(path).ok())??);
        let is_named = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("duckdb"));
        match path.extension() {
            _ if is_database(&start) || is_named => Some(Self::Plain),
            Some(end) if end.eq_ignore_ascii_case("zip") => Some(Self::Zipped),
            _ => None,
        }
    }
}

fn start_of(content: impl Read) -> Vec<u8> {
    let mut start = Vec::new();
    // What cannot be read is no database, and is refused as such.
    let _ = content.take(16).read_to_end(&mut start);
    start
}

/// A checksum, these letters and a small version number, which no text file has.
fn is_database(start: &[u8]) -> bool {
    matches!(start.get(8..16), Some([b'D', b'U', b'C', b'K', _, _, 0, 0]))
}

/// Writes a Parquet file for each table into `folder`, and returns them as `TABLE=PATH`.
async fn export(
    duckdb: &DuckDb,
    path: &Path,
    kind: Kind,
    folder: &Path,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>, String> {
    let source = match kind {
        Kind::Plain => path.to_str().ok_or("its path is not UTF-8: rename it")?,
        Kind::Zipped => unzip(path, folder).map(|()| UNZIPPED)?,
    };
    let attach = format!("ATTACH {} AS source (READ_ONLY, TYPE duckdb);\n", quoted(source, '\''));
    let run = async |sql: &str| {
        duckdb.run(folder, &format!("{attach}{sql}")).await.map_err(|error| error.to_string())
    };
    run("COPY (SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns() \
         WHERE table_oid IN (SELECT table_oid FROM duckdb_tables() WHERE database_name = 'source') \
         AND database_name = 'source' ORDER BY column_index) TO 'columns.csv' (HEADER);\n")
    .await?;
    let tables = read_columns(&folder.join("columns.csv")).map_err(|error| error.to_string())?;
    let mut sql = String::new();
    let mut arguments = Vec::new();
    for SourceTable { name, schema, table, fields } in choose(tables, warnings)? {
        let from = format!("source.{}.{}", quoted(&schema, '"'), quoted(&table, '"'));
        let is_added = |name: &str| columns::is_added(&name.to_lowercase());
        let kept = fields.iter().filter(|(name, _)| !is_added(name));
        let kept: Vec<_> = kept.map(|(name, kind)| lossless(name, kind)).collect();
        sql += &format!(
            "COPY (SELECT {} FROM {from}) TO '{name}.parquet' (FORMAT parquet);\n",
            kept.join(", ")
        );
        if fields.iter().any(|(name, _)| name == columns::RESCUED) {
            let rescued =
                format!("SELECT 1 FROM {from} WHERE {} IS NOT NULL LIMIT 1", columns::RESCUED);
            sql += &format!("COPY ({rescued}) TO '{name}.rescued' (FORMAT csv, HEADER false);\n");
        }
        arguments.push(name);
    }
    run(&sql).await?;
    for name in &arguments {
        if folder.join(format!("{name}.rescued")).metadata().is_ok_and(|found| found.len() > 0) {
            warnings.push(format!(
                "{name} has values in {}, which are left out: have the source send those rows again",
                columns::RESCUED
            ));
        }
    }
    Ok(arguments
        .iter()
        .map(|name| format!("{name}={}/{name}.parquet", folder.display()).into())
        .collect())
}

/// Takes out the one database, with its write-ahead log if it has one.
fn unzip(path: &Path, folder: &Path) -> Result<(), String> {
    let damaged = |error: std::io::Error| {
        format!("it cannot be unzipped ({error}): fetch it again, and check the room in TMPDIR")
    };
    let mut zip = File::open(path).and_then(|file| Ok(ZipArchive::new(file)?)).map_err(damaged)?;
    let mut found = Vec::new();
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index).map_err(|error| damaged(error.into()))?;
        if is_database(&start_of(&mut entry)) {
            found.push((index, String::from_utf8_lossy(entry.name_raw()).into_owned()));
        }
    }
    let [(index, name)] = &found[..] else {
        return Err(format!(
            "it holds {} DuckDB databases, not one: unzip it, and name the files to pack",
            found.len()
        ));
    };
    let log =
        zip.index_for_name(&format!("{name}.wal")).map(|index| (index, format!("{UNZIPPED}.wal")));
    for (index, target) in [(*index, UNZIPPED.to_owned())].into_iter().chain(log) {
        let mut entry = zip.by_index(index).map_err(|error| damaged(error.into()))?;
        File::create(folder.join(target))
            .and_then(|mut file| std::io::copy(&mut entry, &mut file))
            .map_err(damaged)?;
    }
    Ok(())
}

fn read_columns(path: &Path) -> csv::Result<Tables> {
    let mut tables = Tables::new();
    for row in csv::Reader::from_path(path)?.deserialize() {
        let (schema, table, column, kind) = row?;
        tables.entry((schema, table)).or_default().push((column, kind));
    }
    Ok(tables)
}

struct SourceTable {
    /// What the tick calls it.
    name: TableName,
    schema: String,
    table: String,
    /// The name and type of each column.
    fields: Vec<(String, String)>,
}

/// The `bronze_` tables without that prefix; all of them where none has it.
fn choose(tables: Tables, warnings: &mut Vec<String>) -> Result<Vec<SourceTable>, String> {
    let is_bronze = |table: &str| table.to_ascii_lowercase().starts_with(PREFIX);
    let prefixed = tables.keys().any(|(_, table)| is_bronze(table));
    let mut chosen: Vec<SourceTable> = Vec::new();
    for ((schema, table), fields) in tables {
        if prefixed && !is_bronze(&table) {
            warnings.push(format!(
                "the table {table} is left out: its name does not start with {PREFIX}"
            ));
            continue;
        }
        let name: TableName = table[if prefixed { PREFIX.len() } else { 0 }..]
            .parse()
            .map_err(|error| format!("{error}; rename the table {table:?}"))?;
        if chosen.iter().any(|taken| taken.name == name) {
            return Err(format!("two schemas have a table {table}: rename or drop one"));
        }
        chosen.push(SourceTable { name, schema, table, fields });
    }
    if chosen.is_empty() {
        return Err("it has no table: name the database that has the rows".into());
    }
    Ok(chosen)
}

/// A column as it is selected. A `HUGEINT`, which any `sum` gives, would become a double.
fn lossless(name: &str, kind: &str) -> String {
    let name = quoted(name, '"');
    let item = kind.trim_end_matches(|c: char| matches!(c, '[' | ']') || c.is_ascii_digit());
    let lists = "[]".repeat(kind[item.len()..].matches('[').count());
    // A member's name is applied by its type, or is in quotes; a type is applied by neither.
    let has = |word: &str| {
        kind.match_indices(word).any(|(at, _)| {
            kind[..at].chars().next_back().is_none_or(|before| " (".contains(before))
                && kind[at + word.len()..].chars().next().is_none_or(|after| ",)[(".contains(after))
        })
    };
    match item {
        "HUGEINT" => format!("CAST({name} AS DECIMAL(38, 0){lists}) AS {name}"),
        _ if AS_TEXT.contains(&item) => format!("CAST({name} AS VARCHAR{lists}) AS {name}"),
        _ if has("HUGEINT") || AS_TEXT.iter().any(|word| has(word)) => {
            format!("CAST({name} AS VARCHAR) AS {name}")
        }
        _ => name,
    }
}

fn quoted(text: &str, quote: char) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}")))
}
