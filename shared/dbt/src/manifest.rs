//! What is read of dbt's `manifest.json`, and of `catalog.json` and `run_results.json` beside it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Adapter {
    DuckDb,
    Postgres,
}

pub(crate) struct Artifacts {
    pub manifest: Manifest,
    pub adapter: Adapter,
    /// Each table's columns and their types in the warehouse, by the table's id.
    pub catalog: BTreeMap<String, Vec<(String, String)>>,
    /// Whether the command that wrote the manifest had `--full-refresh`.
    pub is_full_refresh: bool,
    /// The manifest is in its `target/`.
    pub project_folder: PathBuf,
}

#[derive(Deserialize)]
pub(crate) struct Manifest {
    pub metadata: Metadata,
    pub nodes: BTreeMap<String, Node>,
    #[serde(default)]
    pub sources: BTreeMap<String, Node>,
    #[serde(default)]
    pub macros: BTreeMap<String, Macro>,
    #[serde(default)]
    pub exposures: BTreeMap<String, Node>,
    #[serde(default)]
    pub unit_tests: BTreeMap<String, Value>,
    #[serde(default)]
    pub metrics: BTreeMap<String, Node>,
}

#[derive(Deserialize)]
pub(crate) struct Metadata {
    adapter_type: Option<String>,
    invocation_id: Option<String>,
}

/// A model, a seed, a test, a source, an exposure or the like. Each has only some of the fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Node {
    pub name: String,
    pub resource_type: String,
    pub package_name: String,
    pub schema: Option<String>,
    pub alias: Option<String>,
    /// A source's name in the warehouse.
    pub identifier: Option<String>,
    /// How compiled SQL names it.
    pub relation_name: Option<String>,
    pub description: Option<String>,
    pub columns: serde_json::Map<String, Value>,
    pub config: Value,
    pub language: Option<String>,
    #[serde(alias = "raw_sql")]
    pub raw_code: Option<String>,
    #[serde(alias = "compiled_sql")]
    pub compiled_code: Option<String>,
    /// The ephemeral models that dbt has pasted into that.
    pub extra_ctes: Vec<Cte>,
    pub depends_on: DependsOn,
    pub root_path: Option<PathBuf>,
    pub original_file_path: PathBuf,
    pub attached_node: Option<String>,
    pub test_metadata: Value,
    pub owner: Value,
    freshness: Value,
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Cte {
    pub id: String,
    pub sql: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct DependsOn {
    pub nodes: Vec<String>,
    pub macros: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Macro {
    pub name: String,
    pub package_name: String,
    pub macro_sql: String,
    pub depends_on: DependsOn,
}

impl Node {
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.config[key].as_str()
    }

    pub fn has_freshness(&self) -> bool {
        ["warn_after", "error_after"].iter().any(|key| !self.freshness[key]["count"].is_null())
    }

    pub fn description(&self) -> Option<String> {
        self.description.clone().filter(|text| !text.trim().is_empty())
    }

    pub fn column_description(&self, column: &str) -> Option<String> {
        let (_, found) = self.columns.iter().find(|(name, _)| name.eq_ignore_ascii_case(column))?;
        found["description"].as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned)
    }
}

impl Artifacts {
    pub fn read(path: &Path) -> Result<Self, String> {
        let place = path.display();
        let manifest: Manifest = read_json(path)
            .map_err(|why| format!("{place} is not dbt's manifest ({why}): run `dbt compile`, and name its target/manifest.json"))?;
        let adapter = match manifest.metadata.adapter_type.as_deref() {
            Some("duckdb") => Adapter::DuckDb,
            Some("postgres") => Adapter::Postgres,
            other => {
                return Err(format!(
                    "{place} is compiled for {}, whose SQL may mean something else here: compile the project for a postgres or a duckdb target",
                    other.unwrap_or("an unknown adapter")
                ));
            }
        };
        let is_uncompiled =
            |node: &Node| node.resource_type == "model" && node.compiled_code.is_none();
        let mut models =
            manifest.nodes.values().filter(|node| node.resource_type == "model").peekable();
        if models.peek().is_some() && models.all(is_uncompiled) {
            return Err(format!(
                "{place} has no compiled SQL: run `dbt compile --full-refresh`, which writes it again"
            ));
        }

        let beside = |name| read_json::<Value>(&path.with_file_name(name)).unwrap_or_default();
        let results = beside("run_results.json");
        let is_same_run = results["metadata"]["invocation_id"].as_str()
            == manifest.metadata.invocation_id.as_deref();
        Ok(Self {
            is_full_refresh: is_same_run && results["args"]["full_refresh"] == true,
            catalog: columns_in(&beside("catalog.json")),
            project_folder: path.with_file_name(".."),
            manifest,
            adapter,
        })
    }

    /// A node or a source.
    pub fn node(&self, id: &str) -> Option<&Node> {
        self.manifest.nodes.get(id).or(self.manifest.sources.get(id))
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    serde_json::from_slice(&bytes).map_err(|error| error.to_string())
}

fn columns_in(catalog: &Value) -> BTreeMap<String, Vec<(String, String)>> {
    let mut tables = BTreeMap::new();
    for (id, table) in
        ["nodes", "sources"].iter().filter_map(|key| catalog[key].as_object()).flatten()
    {
        let mut columns: Vec<_> = table["columns"].as_object().into_iter().flatten().collect();
        columns.sort_by_key(|(_, column)| column["index"].as_u64());
        let typed = |(name, column): (&String, &Value)| {
            (name.clone(), column["type"].as_str().unwrap_or_default().to_owned())
        };
        tables.insert(id.clone(), columns.into_iter().map(typed).collect());
    }
    tables
}
