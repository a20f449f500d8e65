//! Reads and validates one gold table.

use std::collections::HashMap;

use ticklake_core::TableName;

use crate::fields::{Field, Fields, Unique};
use crate::lookup::{self, Mappings};
use crate::problems::{Place, Problems, quoted};
use crate::yaml::{Node, Value};
use crate::{
    ColumnType, Descriptions, Enrichment, GoldTable, Renamed, Source, Sql, gold_rules, names,
    renames,
};

/// Gives the path and the text of a file as the org sees it: its overlay's copy, if it has one.
pub(crate) type FindFile<'a> = dyn Fn(&str) -> Option<(&'a str, &'a str)> + 'a;

const KEYS: &[&str] = &[
    "table_name",
    "previous_names",
    "description",
    "schema",
    "sql",
    "sql_file",
    "view",
    "sources",
    "mappings",
    "enrichments",
    "primary_key",
    "quality",
];

pub(crate) fn read<'a>(
    node: &Node,
    files: &'a FindFile<'a>,
    mappings: &'a Mappings,
    problems: &mut Problems,
) -> Option<GoldTable> {
    let top = Field { key: "the gold table", node }.fields(KEYS, problems)?;
    let table: Option<TableName> =
        top.require("table_name", problems).and_then(|field| field.parsed(problems));
    let mut steps = Steps { files, names: HashMap::new(), count: 0 };
    let is_plain = top.get("sql").or(top.get("sql_file")).is_some();
    let sources = if is_plain {
        Vec::from_iter(steps.plain_source(top, table.as_ref(), problems))
    } else {
        steps.sources(top, problems)
    };
    let is_view = top.get("view").and_then(|field| field.flag(problems)).unwrap_or(false);
    let for_tables = ["sources", "mappings", "enrichments"].map(|key| top.get(key));
    for field in for_tables.into_iter().flatten().filter(|_| is_view) {
        let message = format!("a view cannot have `{}`: write it all as one `sql`", field.key);
        problems.at(field.place(), message);
    }

    let entries =
        top.sections("enrichments", &["step", "sql", "sql_file", "description"], problems);
    let enrichments = entries.into_iter().filter_map(|e| steps.enrichment(e, problems)).collect();
    let (casts, renamed_columns) = schema(top, problems);
    let mut lookups = lookup::read_all(top, mappings, problems);
    for lookup in &mut lookups {
        let keys = lookup.on.iter_mut().map(|(name, _)| name);
        for name in keys.chain(lookup.add.iter_mut().map(|added| &mut added.name)) {
            if let Some(current) = Renamed::current_of(&renamed_columns, name) {
                name.clone_from(current);
            }
        }
    }
    Some(GoldTable {
        previous_names: renames::read_table_names(top, problems),
        renamed_columns,
        file: node.place.file.to_string(),
        casts,
        sources,
        lookups,
        enrichments,
        is_view,
        rules: gold_rules::read_all(top, files, problems),
        descriptions: Descriptions::read(node),
        table: table?,
    })
}

fn schema(top: Fields, problems: &mut Problems) -> (Vec<(String, ColumnType)>, Vec<Renamed>) {
    let mut taken = Unique::columns();
    let mut renamed = Vec::new();
    let keys = ["name", "type", "previous_names", "description"];
    let entries = top.sections("schema", &keys, problems);
    let read = |entry: Fields| {
        // An entry that only describes or renames a column casts nothing.
        let described = entry.get("description").or(entry.get("previous_names")).is_some();
        let kind = if described { entry.get("type") } else { entry.require("type", problems) };
        let kind = kind.and_then(|field| field.parsed(problems));
        let field = entry.require("name", problems)?;
        let name = field.text(problems)?;
        taken.add(name, field.place(), problems);
        for item in entry.get("previous_names").map(Field::items).unwrap_or_default() {
            let previous =
                item.text(problems).and_then(|n| taken.column(n, item.place(), problems));
            let Some(previous) = previous else { continue };
            if [name, &previous].into_iter().any(|name| names::folded(name) == "origem") {
                let message = "origem cannot be renamed: select it again under the other name";
                problems.at(item.place(), message);
            }
            renamed.push(Renamed { previous, current: names::stored(name) });
        }
        Some((names::stored(name), kind?))
    };
    (entries.into_iter().filter_map(read).collect(), renamed)
}

/// A table's steps. `running_steps` picks them by `step` or `origem`, so no name may mean two.
struct Steps<'a> {
    files: &'a FindFile<'a>,
    names: HashMap<String, (usize, Place)>,
    count: usize,
}

impl Steps<'_> {
    fn claim(&mut self, name: &str, place: &Place, problems: &mut Problems) {
        let (step, first) =
            self.names.entry(name.to_owned()).or_insert((self.count, place.clone()));
        if *step != self.count {
            let name = quoted(name);
            problems.at(place, format!("{name} also names the step at {first}: rename one"));
        }
    }

    /// The one source of a plain model, which goes by the table's name.
    fn plain_source(
        &mut self,
        top: Fields,
        table: Option<&TableName>,
        problems: &mut Problems,
    ) -> Option<Source> {
        if let Some(sources) = top.get("sources") {
            problems.at(sources.place(), "the table has both its own SQL and `sources`: keep one");
        }
        let sql = read_sql(top, self.files, problems);
        let step = table?.to_string();
        self.claim(&step, top.place, problems);
        Some(Source { step, origens: Vec::new(), returns_origem: false, sql: sql? })
    }

    fn sources(&mut self, top: Fields, problems: &mut Problems) -> Vec<Source> {
        let keys = ["origem", "step", "sql", "sql_file", "description"];
        let entries = top.sections("sources", &keys, problems);
        if top.get("sources").is_none_or(|field| field.items().is_empty()) {
            let message =
                "there are no `sources`: add `sql`, or a source with its `origem` and its `sql`";
            problems.at(top.place, message);
        }
        let mut owners = Unique::new("origem", str::to_owned);
        entries.into_iter().filter_map(|entry| self.source(entry, &mut owners, problems)).collect()
    }

    fn source(
        &mut self,
        entry: Fields,
        owners: &mut Unique,
        problems: &mut Problems,
    ) -> Option<Source> {
        self.count += 1;
        let sql = read_sql(entry, self.files, problems);
        let step = entry.text("step", problems);
        if let Some(step) = &step {
            self.claim(step, entry.place, problems);
        }
        let origem = entry.require("origem", problems)?;
        let returns_origem = matches!(origem.node.value, Value::List(_));
        if returns_origem && (step.is_none() || origem.items().is_empty()) {
            let message = "a list for `origem` needs at least one value, and a `step` to name the source: add what is missing";
            problems.at(origem.place(), message);
        }
        let mut origens = Vec::new();
        for item in origem.items() {
            let Some(name) = item.text(problems) else { continue };
            if owners.add(name, item.place(), problems) {
                self.claim(name, item.place(), problems);
            }
            origens.push(name.to_owned());
        }
        let step = step.or_else(|| origens.first().cloned())?;
        Some(Source { step, origens, returns_origem, sql: sql? })
    }

    fn enrichment(&mut self, entry: Fields, problems: &mut Problems) -> Option<Enrichment> {
        self.count += 1;
        let sql = read_sql(entry, self.files, problems);
        let step = entry.require("step", problems)?.text(problems)?;
        self.claim(step, entry.place, problems);
        Some(Enrichment { step: step.to_owned(), sql: sql? })
    }
}

/// The `sql` or `sql_file` of a table, a step or a rule.
pub(crate) fn read_sql(entry: Fields, files: &FindFile, problems: &mut Problems) -> Option<Sql> {
    let message = match (entry.get("sql"), entry.get("sql_file")) {
        (Some(sql), None) => return sql.sql(problems),
        (None, Some(file)) => return sql_file(file, files, problems),
        (Some(_), Some(_)) => "both `sql` and `sql_file` are given: keep one",
        (None, None) => "there is no `sql` or `sql_file`: add one",
    };
    problems.at(entry.place, message);
    None
}

fn sql_file(field: Field, files: &FindFile, problems: &mut Problems) -> Option<Sql> {
    let name = field.text(problems)?;
    let paths = sql_paths(&field.place().file, name);
    let message = match paths.iter().find_map(|path| files(path)) {
        Some((file, text)) if text.trim().is_empty() => {
            format!("{file} is empty: write its query")
        }
        Some((file, text)) => {
            return Some(Sql { text: text.trim_end().to_owned(), origin: format!("{file}:1") });
        }
        None if paths.is_empty() => format!(
            "{} is outside the definition's folder: move it in and give a relative path",
            quoted(name)
        ),
        None => format!("there is no {}: create it, or correct `sql_file`", paths.join(" or ")),
    };
    problems.at(field.place(), message);
    None
}

/// Where a `sql_file` written in `yml` may be, best first, leaving out places outside the folder.
pub(crate) fn sql_paths(yml: &str, name: &str) -> Vec<String> {
    if name.starts_with(['/', '\\']) || name.contains(':') {
        return Vec::new();
    }
    let beside = crate::paths::split_org(yml).1.rsplit_once('/').map_or("", |(folder, _)| folder);
    let resolve = |folder: &str| {
        let mut parts: Vec<&str> = folder.split('/').collect();
        for part in name.trim().split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." => parts.truncate(parts.len().checked_sub(1)?),
                part => parts.push(part),
            }
        }
        Some(parts.join("/"))
    };
    let mut paths: Vec<_> = [beside, "gold"].into_iter().filter_map(resolve).collect();
    paths.dedup();
    paths
}
