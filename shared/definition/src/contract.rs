//! Reads and validates one contract.

use crate::model::{ChangeMethod, FileFormat, FreshnessLimits, Incremental};
use ticklake_core::TableName;
use ticklake_core::model::spelling::nearest;
use ticklake_sheet::SetIn;
use ticklake_zones::Tz;

use crate::fields::{Field, Fields, Unique};
use crate::problems::{Problems, quoted, suggest};
use crate::yaml::Node;
use crate::{
    Column, ColumnType, Contract, Descriptions, Landing, Notation, OnFail, Privacy, Rule, Sql,
    TickLimits, names, privacy, renames, sheet_options,
};

const KEYS: &[&str] = &[
    "table_name",
    "previous_names",
    "description",
    "source",
    "landing",
    "freshness",
    "bronze",
    "incremental",
    "primary_key",
    "schema",
    "quality",
    "limits",
    "silver",
];

const INCREMENTAL_KEYS: &[&str] = &[
    "enabled",
    "method",
    "watermark_column",
    "lookback_minutes",
    "check_every_minutes",
    "keep_deleted",
];

pub(crate) fn read(node: &Node, problems: &mut Problems) -> Option<Contract> {
    let top = Field { key: "the contract", node }.fields(KEYS, problems)?;
    let table: Option<TableName> =
        top.require("table_name", problems).and_then(|f| f.parsed(problems));
    let source = top.section("source", &["system", "table", "timezone"], problems);
    let silver = top.section("silver", &["columns", "deleted_when", "history"], problems);
    let incremental = top.section("incremental", INCREMENTAL_KEYS, problems);

    let (columns, privacy) = columns(top, problems);
    let derived = silver.map(|silver| derived(silver, &columns, problems)).unwrap_or_default();
    let known = Known::new(&columns, &derived);
    let watermark_field = incremental.and_then(|section| section.get("watermark_column"));
    let partial = known.closed
        && watermark_field
            .and_then(|field| field.node.as_text())
            .is_some_and(|name| known.is_foreign(name));
    let known = Known { closed: known.closed && !partial, ..known };
    let primary_key = primary_key(top, &known, problems);
    Some(Contract {
        previous_names: renames::read_table_names(top, problems),
        file: node.place.file.to_string(),
        source_system: source.and_then(|source| source.text("system", problems)),
        source_table: source.and_then(|source| source.text("table", problems)),
        timezone: source
            .and_then(|source| zone(source.get("timezone")?, problems))
            .unwrap_or(Tz::UTC),
        session_zone: Default::default(),
        landing: landing(top, problems),
        freshness: freshness(top, watermark_field.is_some(), problems),
        bronze_alias: bronze_alias(top, problems),
        watermark: watermark_field.and_then(|field| known.resolve(field, problems)),
        incremental: incremental
            .map(|section| read_incremental(section, &primary_key, problems))
            .unwrap_or_default(),
        primary_key,
        rules: rules(top, problems),
        deleted_when: silver.and_then(|silver| silver.get("deleted_when")?.sql(problems)),
        history: silver.and_then(|silver| silver.get("history")?.flag(problems)).unwrap_or(false),
        limits: limits(top, problems),
        descriptions: Descriptions::read(node),
        columns,
        privacy,
        partial,
        derived,
        // Last, so that a contract without a name still has the rest of its problems found.
        table: table?,
    })
}

fn read_incremental(section: Fields, key: &[String], problems: &mut Problems) -> Incremental {
    let methods = [("watermark", ChangeMethod::Watermark), ("cdc", ChangeMethod::Cdc)];
    let stated = section.get("method").and_then(|field| field.choice(&methods, problems));
    let enabled = section.get("enabled").and_then(|field| field.flag(problems));
    let check_every = section.get("check_every_minutes");
    let has_watermark = section.get("watermark_column").is_some();
    let needs_method = enabled == Some(true) || stated.is_some() || check_every.is_some();
    if needs_method && !has_watermark && stated != Some(ChangeMethod::Cdc) {
        let message = "`incremental` is enabled without a `watermark_column`: name the column that grows with each change";
        problems.at(section.place, message);
    }
    let keep_deleted = section.get("keep_deleted").and_then(|field| field.flag(problems));
    if keep_deleted == Some(true) && key.is_empty() {
        let message =
            "`keep_deleted` needs a `primary_key`, to tell a deleted row from a changed one";
        problems.at(section.place, message);
    }
    let lookback = section.get("lookback_minutes").and_then(|field| field.number(problems));
    let method = stated.or(has_watermark.then_some(ChangeMethod::Watermark));
    Incremental {
        method: method.filter(|_| enabled != Some(false)),
        lookback_minutes: lookback.map_or(0, |minutes: u32| minutes.into()),
        check_every_minutes: check_every.and_then(|field| minutes(field, problems)),
        keep_deleted: keep_deleted.unwrap_or(false),
    }
}

pub(crate) fn zone(field: Field, problems: &mut Problems) -> Option<Tz> {
    let name = field.text(problems)?.trim();
    let found = Tz::named(name);
    if found.is_none() {
        // The nearest name to an offset would mislead: Etc/GMT-3 is three hours east of UTC.
        let near = nearest(name, Tz::all().map(Tz::name));
        let remedy = match near.filter(|_| !name.contains(|c: char| c.is_ascii_digit())) {
            Some(near) => format!("did you mean {near:?}?"),
            None => "use an IANA name such as America/Sao_Paulo or UTC".into(),
        };
        problems.at(field.place(), format!("unknown time zone {}: {remedy}", quoted(name)));
    }
    found
}

fn landing(top: Fields, problems: &mut Problems) -> Option<Landing> {
    let keys =
        [&["path", "file_format", "retention_days", "encoding"], &sheet_options::KEYS[..]].concat();
    let section = top.section("landing", &keys, problems)?;
    let formats =
        [("parquet", FileFormat::Parquet), ("csv", FileFormat::Csv), ("excel", FileFormat::Excel)];
    Some(Landing {
        file_format: section.get("file_format").and_then(|field| field.choice(&formats, problems)),
        sheets: sheet_options::read(section, SetIn::Landing, problems),
        path: section.text("path", problems),
        retention_days: section.get("retention_days").and_then(|days| days.number(problems)),
    })
}

fn limits(top: Fields, problems: &mut Problems) -> TickLimits {
    let section = top.section("limits", &["max_shrink", "max_quarantined"], problems);
    let mut share = |key| section?.get(key)?.share(problems);
    TickLimits { max_shrink: share("max_shrink"), max_quarantined: share("max_quarantined") }
}

fn freshness(top: Fields, has_watermark: bool, problems: &mut Problems) -> FreshnessLimits {
    let keys = ["max_age_minutes", "max_watermark_age_minutes"];
    let section = top.section("freshness", &keys, problems);
    let [of_ticks, of_data] = keys.map(|key| section?.get(key));
    if let Some(field) = of_data.filter(|_| !has_watermark) {
        let message = "`max_watermark_age_minutes` needs a date or a time to go by: give `incremental.watermark_column`";
        problems.at(field.place(), message);
    }
    FreshnessLimits {
        max_age_minutes: of_ticks.and_then(|field| minutes(field, problems)),
        max_watermark_age_minutes: of_data.and_then(|field| minutes(field, problems)),
    }
}

pub(crate) fn minutes(field: Field, problems: &mut Problems) -> Option<u32> {
    let minutes = field.node.as_text().and_then(|text| text.trim().parse().ok());
    let minutes = minutes.filter(|minutes| *minutes > 0);
    if minutes.is_none() {
        let message = format!(
            "`{}` must be a whole number, 1 or more: for two hours write 120, and for no limit remove it",
            field.key
        );
        problems.at(field.place(), message);
    }
    minutes
}

fn bronze_alias(top: Fields, problems: &mut Problems) -> Option<String> {
    let section = top.section("bronze", &["full_name", "load_mode"], problems)?;
    if let Some(mode) = section.get("load_mode") {
        mode.choice(&[("append_only", ())], problems);
    }
    section.text("full_name", problems)
}

fn columns(top: Fields, problems: &mut Problems) -> (Vec<Column>, Privacy) {
    let keys = ["name", "type", "format", "nullable", "previous_names", "description"];
    let keys = [&keys[..], &privacy::KEYS].concat();
    let mut privacy = Privacy::default();
    // Previous names share the space of current ones: a source column must feed only one.
    let mut taken = Unique::columns();
    let mut read = |entry: Fields, problems: &mut Problems| {
        let mut claim = |field: Field, problems: &mut Problems| {
            taken.column(field.text(problems)?, field.place(), problems)
        };
        let name = entry.require("name", problems).and_then(|field| claim(field, problems));
        let previous = entry.get("previous_names").map(Field::items).unwrap_or_default();
        let previous_names = previous.into_iter().filter_map(|f| claim(f, problems)).collect();
        let kind = entry.get("type").and_then(|field| field.parsed(problems));
        let column = Column {
            previous_names,
            format: entry.get("format").and_then(|field| notation(field, kind.as_ref(), problems)),
            kind,
            nullable: entry.get("nullable").and_then(|field| field.flag(problems)).unwrap_or(true),
            name: name?,
        };
        privacy.read(entry, column, problems)
    };
    let entries = top.sections("schema", &keys, problems);
    let columns = entries.into_iter().filter_map(|entry| read(entry, problems)).collect();
    (columns, privacy)
}

fn notation(field: Field, kind: Option<&ColumnType>, problems: &mut Problems) -> Option<Notation> {
    let notation: Notation = field.parsed(problems)?;
    if !kind.is_some_and(|kind| kind.can_be_written_in(notation)) {
        let needed = if notation.is_of_dates() { "date or timestamp" } else { "a number" };
        problems.at(field.place(), format!("this `format` needs a `type` that is {needed}"));
    }
    Some(notation)
}

fn derived(silver: Fields, columns: &[Column], problems: &mut Problems) -> Vec<(String, Sql)> {
    let mut taken = Unique::columns();
    let declared = Known::new(columns, &[]);
    let entries = silver.pairs("columns", problems);
    let read = |entry| {
        let sql = Field::of(entry).sql(problems);
        let name = taken.column(&entry.key, &entry.place, problems)?;
        // A column whose SQL is missing still counts as known, so one mistake is reported once.
        let sql = sql.unwrap_or(Sql { text: String::new(), origin: entry.place.to_string() });
        Some((declared.find(&name).unwrap_or(name), sql))
    };
    entries.iter().filter_map(read).collect()
}

/// The columns that a key or a watermark may name.
struct Known {
    names: Vec<String>,
    /// Earlier names, each with the current one.
    previous: Vec<(String, String)>,
    /// Without a schema, any column may come.
    closed: bool,
}

impl Known {
    fn new(columns: &[Column], derived: &[(String, Sql)]) -> Self {
        let names = columns.iter().map(|c| &c.name).chain(derived.iter().map(|d| &d.0));
        let previous = columns
            .iter()
            .flat_map(|c| c.previous_names.iter().map(|old| (names::folded(old), c.name.clone())));
        Self {
            names: names.cloned().collect(),
            previous: previous.collect(),
            closed: !columns.is_empty(),
        }
    }

    fn find(&self, name: &str) -> Option<String> {
        let wanted = names::folded(name);
        self.names.iter().find(|known| names::folded(known) == wanted).cloned()
    }

    /// Whether `name` is no known column, and no slip for one either.
    fn is_foreign(&self, name: &str) -> bool {
        self.find(name).is_none() && nearest(name, self.names.iter().map(String::as_str)).is_none()
    }

    fn resolve(&self, field: Field, problems: &mut Problems) -> Option<String> {
        let name = field.text(problems)?;
        if let Some(found) = self.find(name) {
            return Some(found);
        }
        if let Some((_, now)) = self.previous.iter().find(|(old, _)| *old == names::folded(name)) {
            return Some(now.clone());
        }
        if !self.closed {
            return Unique::columns().column(name, field.place(), problems);
        }
        let key = field.key;
        let remedy = suggest(name, &self.names);
        let cause =
            format!("`{key}` names {}, which is not in `schema` or `silver.columns`", quoted(name));
        problems.at(field.place(), format!("{cause}: declare it there, or {remedy}"));
        None
    }
}

fn primary_key(top: Fields, known: &Known, problems: &mut Problems) -> Vec<String> {
    let Some(field) = top.get("primary_key") else { return Vec::new() };
    if field.node.as_text().is_some_and(|text| text.contains(',')) {
        problems.at(field.place(), "`primary_key` has a comma but is not a list: write [a, b]");
        return Vec::new();
    }
    let mut taken = Unique::new("key column", names::folded);
    let part = |item: Field| {
        known.resolve(item, problems).filter(|name| taken.add(name, item.place(), problems))
    };
    field.items().into_iter().filter_map(part).collect()
}

fn rules(top: Fields, problems: &mut Problems) -> Vec<Rule> {
    let actions =
        [("warn", OnFail::Warn), ("quarantine", OnFail::Quarantine), ("reject", OnFail::Reject)];
    let mut taken = Unique::new("rule", str::to_lowercase);
    let entries = top.sections("quality", &["name", "check", "on_fail", "description"], problems);
    let read = |entry: Fields| {
        let check = entry.require("check", problems).and_then(|field| field.sql(problems));
        let on_fail = entry.get("on_fail").and_then(|field| field.choice(&actions, problems));
        let name = rule_name(entry, &mut taken, problems)?;
        Some(Rule { name, check: check?, on_fail: on_fail.unwrap_or(OnFail::Quarantine) })
    };
    entries.into_iter().filter_map(read).collect()
}

pub(crate) fn rule_name(
    rule: Fields,
    taken: &mut Unique,
    problems: &mut Problems,
) -> Option<String> {
    let field = rule.require("name", problems)?;
    let name = field.text(problems)?.trim();
    // `_metadata_failed_rules` joins names with commas, beside `primary_key` and `type:<column>`.
    if name.contains([',', ':']) || name == "primary_key" {
        let remedy = "use a name other than primary_key, without a comma or a colon";
        problems.at(field.place(), format!("a rule cannot be called {}: {remedy}", quoted(name)));
    }
    taken.add(name, field.place(), problems);
    Some(name.to_owned())
}
