//! Reads `pipeline.yml`.

use crate::mapping_types::{self, MappingTypes};
use ticklake_core::model::table_id::TableId;
use ticklake_core::{OrgId, TableName};
use ticklake_zones::Tz;

use crate::fields::{Field, Fields, Unique};
use crate::paths::split_org;
use crate::problems::{Problems, quoted};
use crate::yaml::Node;
use crate::{Consumer, ConsumerRead, Database, NamedSecret, contract, fleet, names};

const KEYS: [&str; 9] = [
    "description",
    "consumers",
    "duckdb_export",
    "timezone",
    "mappings",
    "encoding",
    "databases",
    "notify",
    "reference_org",
];
const CONSUMER_KEYS: [&str; 5] = ["name", "type", "owner", "reads", "description"];
const TYPES: [(&str, &str); 2] = [("dashboard", "dashboard"), ("job", "job")];

#[derive(Default)]
pub(crate) struct Settings {
    pub consumers: Vec<Consumer>,
    pub duckdb_export: bool,
    pub timezone: Option<Tz>,
    pub mapping_types: MappingTypes,
    pub databases: Vec<Database>,
    pub webhooks: Option<Vec<NamedSecret>>,
    pub reference_org: Option<OrgId>,
    /// Whether it has `consumers` or `duckdb_export`.
    lists_readers: bool,
}

impl Settings {
    /// An overlay's `own` settings over these.
    pub fn overlaid(mut self, own: Self) -> Self {
        if own.lists_readers {
            (self.consumers, self.duckdb_export) = (own.consumers, own.duckdb_export);
        }
        self.mapping_types.extend(own.mapping_types);
        Self {
            timezone: own.timezone.or(self.timezone),
            databases: own.databases,
            webhooks: own.webhooks.or(self.webhooks),
            reference_org: own.reference_org.or(self.reference_org),
            ..self
        }
    }
}

pub(crate) fn read(node: &Node, problems: &mut Problems) -> Settings {
    let field = Field { key: "the settings", node };
    let Some(settings) = field.fields(&KEYS, problems) else { return Settings::default() };
    let (misplaced, remedy) = match split_org(&node.place.file).0 {
        None => ("databases", "is one org's own: move it to orgs/<org>/pipeline.yml"),
        Some(_) => ("reference_org", "is the same for all orgs: move it to the top pipeline.yml"),
    };
    if let Some(field) = settings.get(misplaced) {
        problems.at(field.place(), format!("`{misplaced}` {remedy}"));
    }
    // The folder's reader has used it. Here it is only validated.
    if let Some(field) = settings.get("encoding") {
        crate::sheet_options::encoding(field, problems);
    }
    let mut taken = Unique::new("consumer", str::to_lowercase);
    let entries = settings.sections("consumers", &CONSUMER_KEYS, problems).into_iter();
    let consumers = entries.filter_map(|entry| consumer(entry, &mut taken, problems)).collect();
    let duckdb_export = settings.get("duckdb_export").and_then(|field| field.flag(problems));
    let timezone = settings.get("timezone").and_then(|field| contract::zone(field, problems));
    Settings {
        consumers,
        duckdb_export: duckdb_export.unwrap_or(false),
        timezone,
        mapping_types: mapping_types::read(settings, problems),
        databases: fleet::databases(settings, problems),
        webhooks: fleet::webhooks(settings, problems),
        reference_org: settings.get("reference_org").and_then(|field| field.parsed(problems)),
        lists_readers: node.get("consumers").or(node.get("duckdb_export")).is_some(),
    }
}

fn consumer(entry: Fields, taken: &mut Unique, problems: &mut Problems) -> Option<Consumer> {
    let name = entry.require("name", problems).and_then(|field| {
        let name = field.text(problems)?;
        if name.parse::<TableName>().is_err() {
            let remedy = "use 1 to 64 of A-Z, a-z, 0-9, _ and -, starting with a letter or digit";
            problems.at(
                field.place(),
                format!("a consumer cannot be called {}: {remedy}", quoted(name)),
            );
        }
        taken.add(name, field.place(), problems).then(|| name.to_lowercase())
    });
    let kind = entry.get("type").and_then(|field| field.choice(&TYPES, problems));
    let owner = entry.require("owner", problems).and_then(|field| field.text(problems));
    let reads = entry.require("reads", problems)?;
    if reads.items().is_empty() {
        problems.at(reads.place(), "`reads` is empty: list the tables or columns that it reads");
    }
    let reads =
        reads.items().into_iter().filter_map(|field| consumer_read(field, problems)).collect();
    Some(Consumer {
        name: name?,
        kind: kind.unwrap_or("consumer"),
        owner: owner?.to_owned(),
        reads,
    })
}

fn consumer_read(field: Field, problems: &mut Problems) -> Option<ConsumerRead> {
    let text = field.text(problems)?.trim();
    let (table, column) = match text.match_indices('.').nth(1) {
        Some((at, _)) => (&text[..at], Some(&text[at + 1..])),
        None => (text, None),
    };
    let Some(table) = TableId::parse(&table.to_lowercase()).filter(|_| column != Some("")) else {
        let remedy = "write <layer>.<table> or <layer>.<table>.<column>, as in gold.sales.total";
        problems.at(field.place(), format!("`reads` has {}: {remedy}", quoted(text)));
        return None;
    };
    let column = column.filter(|column| *column != "*").map(names::stored);
    Some(ConsumerRead { table, column, origin: field.place().to_string() })
}
