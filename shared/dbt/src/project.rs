//! The definition in the making: what each of dbt's nodes has become, or why it is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ticklake_core::TableName;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Bundle, ColumnType};

use crate::manifest::{Adapter, Artifacts, Node};
use crate::rules::{self, Rule};
use crate::{Skipped, contracts, obstacles, sql};

pub(crate) struct Column {
    pub name: String,
    pub kind: Option<ColumnType>,
    pub description: Option<String>,
}

/// A seed or a source.
pub(crate) struct Contract {
    pub table: TableName,
    pub description: Option<String>,
    /// All of them, or none where they are not known.
    pub columns: Vec<Column>,
}

pub(crate) struct Model {
    pub table: TableName,
    pub description: Option<String>,
    /// Only those that are described or declared.
    pub columns: Vec<Column>,
    pub is_view: bool,
    pub sql: String,
    /// The ids of the nodes that it reads.
    pub reads: BTreeSet<String>,
    pub rules: Vec<Rule>,
}

/// Its maps go by dbt's ids. A seed or a source that has tests is in both: models then read it
/// through a view, which has the rules.
pub(crate) struct Project<'a> {
    pub artifacts: &'a Artifacts,
    /// The table that SQL reads in place of each node.
    pub names: BTreeMap<String, TableId>,
    pub contracts: BTreeMap<String, Contract>,
    pub models: BTreeMap<String, Model>,
    /// The paths and the texts of the contracts that the folder has already.
    pub own_contracts: BTreeMap<String, String>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

impl<'a> Project<'a> {
    pub fn new(artifacts: &'a Artifacts, folder: &Path) -> Self {
        let (names, contracts, models, own_contracts, skipped, notes) = Default::default();
        let mut project =
            Self { artifacts, names, contracts, models, own_contracts, skipped, notes };
        let manifest = &artifacts.manifest;
        let nodes = || manifest.nodes.iter().chain(&manifest.sources).chain(&manifest.metrics);
        let of_kind = |kinds: &'static [&str]| {
            nodes().filter(|(_, node)| kinds.contains(&node.resource_type.as_str()))
        };

        let existing = Bundle::contract_files(folder);
        let mut left_out = Vec::new();
        for (id, node) in of_kind(&["seed", "source"]) {
            left_out.extend(
                project.add_contract(id, node, folder, &existing).err().map(|reason| (id, reason)),
            );
        }
        for (id, node) in of_kind(&["model", "snapshot"]) {
            let name = project.free_name(node, Layer::Gold, "");
            project.names.insert(id.clone(), name);
        }
        for (_, test) in of_kind(&["test"]) {
            if let Some(owner) = rules::owner(artifacts, test) {
                project.read_through_a_view(owner);
            }
        }
        for (id, node) in of_kind(&["model", "snapshot"]) {
            left_out.extend(project.add_model(id, node).err().map(|reason| (id, reason)));
        }
        for (_, test) in of_kind(&["test"]) {
            if let Err(reason) = project.add_rule(test) {
                project.note_skipped(test, reason);
            }
        }
        for (id, reason) in &left_out {
            project.note_left_out(id, reason.clone());
        }
        project.drop_readers(left_out.into_iter().map(|(id, _)| id.clone()).collect());
        project.leave_out_unchecked_texts();
        for (_, source) in of_kind(&["source"]).filter(|(_, source)| source.has_freshness()) {
            let reason = "set `freshness.max_age_minutes` in its contract";
            let (kind, name) = ("freshness".into(), source.name.clone());
            project.skipped.push(Skipped { kind, name, reason: reason.into() });
        }
        for (_, node) in of_kind(&["metric", "operation", "analysis"]) {
            project.note_skipped(node, "ticklake has nothing of the kind".into());
        }
        if artifacts.adapter == Adapter::Postgres {
            project.notes.push("text is ordered by its bytes here, as under COLLATE \"C\": under another collation, min, max and windows that order by text may choose other rows".into());
        }
        project
    }

    /// `existing` has the path of each contract that is in `folder` already.
    fn add_contract(
        &mut self,
        id: &str,
        node: &Node,
        folder: &Path,
        existing: &BTreeMap<TableName, String>,
    ) -> Result<(), String> {
        let name = node.identifier.as_ref().or(node.alias.as_ref()).unwrap_or(&node.name);
        let table: TableName = name.parse().map_err(|error| format!("{error}"))?;
        let in_silver = Layer::Silver.table(&table);
        let namesake =
            self.names.iter().find(|(_, other)| **other == in_silver).map(|(id, _)| id.clone());
        self.names.insert(id.to_owned(), in_silver);
        if let Some(other) = namesake.and_then(|id| self.artifacts.node(&id)) {
            // A project may declare its own seed as a source.
            if other.relation_name == node.relation_name {
                return Ok(());
            }
            return Err(format!(
                "another seed or source is called {table} too, and a tick names a table without its schema"
            ));
        }
        if let Some(path) = existing.get(&table).cloned() {
            let text = std::fs::read_to_string(folder.join(&path))
                .map_err(|error| format!("{path}: {error}"))?;
            self.own_contracts.insert(path, text);
            return Ok(());
        }
        let columns = contracts::columns(self.artifacts, id, node)?;
        if columns.is_empty() {
            self.notes.push(format!(
                "the types of {table} are not known, so the SQL that reads it was not checked for what differs by type: run `dbt docs generate --no-compile` and import again, or draft its contract first"
            ));
        }
        self.contracts
            .insert(id.to_owned(), Contract { table, description: node.description(), columns });
        Ok(())
    }

    /// Its own where that is free. Two schemas may each have a model of one name.
    fn free_name(&self, node: &Node, layer: Layer, prefix: &str) -> TableId {
        let own = format!("{prefix}{}", node.alias.as_ref().unwrap_or(&node.name));
        let with_schema = format!("{}_{own}", node.schema.as_deref().unwrap_or_default());
        let numbered = (2..).map(|number| format!("model_{number}"));
        let names = [own, with_schema].into_iter().chain(numbered);
        let mut ids = names.filter_map(|name| Some(layer.table(&name.parse().ok()?)));
        ids.find(|id| self.names.values().all(|taken| taken != id)).expect("the numbers never end")
    }

    fn read_through_a_view(&mut self, id: &str) {
        let (Some(silver), Some(node)) = (self.names.get(id), self.artifacts.node(id)) else {
            return;
        };
        if silver.layer != Layer::Silver {
            return;
        }
        let sql = format!("select * from {}", sql::spelled(silver));
        let name = self.free_name(node, Layer::Gold, "tested_");
        let model = Model {
            table: name.name.clone(),
            description: Some(format!(
                "{silver}, for models to read once it has passed its tests."
            )),
            columns: Vec::new(),
            is_view: true,
            sql,
            reads: BTreeSet::new(),
            rules: Vec::new(),
        };
        self.models.insert(id.to_owned(), model);
        self.names.insert(id.to_owned(), name);
    }

    fn add_model(&mut self, id: &str, node: &Node) -> Result<(), String> {
        obstacles::of_model(self.artifacts, node)?;
        let (sql, reads) = sql::translate(self, node)?;
        if reads.contains(id) {
            return Err(
                "its SQL reads its own table: run `dbt compile --full-refresh`, and import again"
                    .into(),
            );
        }
        let materialized = node.setting("materialized").unwrap_or("view");
        if materialized == "incremental" {
            self.notes.push(format!(
                "{} is incremental in dbt. Here it always equals a full refresh, so it keeps no row that its inputs have lost",
                node.name
            ));
        }
        // A dashboard needs a Delta table.
        let mut exposures = self.artifacts.manifest.exposures.values();
        let is_exposed =
            exposures.any(|exposure| exposure.depends_on.nodes.iter().any(|read| read == id));
        let is_enforced = node.config["contract"]["enforced"] == true;
        let column = |(name, declared): (&String, &serde_json::Value)| {
            let kind = declared["data_type"].as_str().filter(|_| is_enforced);
            let kind = kind.and_then(|kind| contracts::column_type(kind, self.artifacts.adapter));
            Column { name: name.clone(), kind, description: node.column_description(name) }
        };
        let model = Model {
            table: self.names[id].name.clone(),
            description: node.description(),
            columns: node.columns.iter().map(column).collect(),
            is_view: matches!(materialized, "view" | "ephemeral") && !is_exposed,
            rules: rules::of_constraints(node),
            sql,
            reads,
        };
        self.models.insert(id.to_owned(), model);
        Ok(())
    }

    fn add_rule(&mut self, test: &Node) -> Result<(), String> {
        let owner =
            rules::owner(self.artifacts, test).ok_or("it reads no model, seed or source")?;
        let rule = rules::of_test(self, test)?;
        let model = self.models.get_mut(owner).ok_or("what it tests is not carried over")?;
        model.rules.push(rule);
        if rules::has_warning_tier(test) {
            let reason =
                "only its `error_if` is: add a rule with `on_fail: warn` for its `warn_if`";
            self.note_skipped(test, reason.into());
        }
        Ok(())
    }

    /// A timestamp or a double would give another text than dbt's, and so another surrogate key.
    /// Without a source's types, nothing shows that it is neither.
    fn leave_out_unchecked_texts(&mut self) {
        let untyped = self.contracts.iter().filter(|(_, contract)| contract.columns.is_empty());
        let mut to_visit: Vec<_> = untyped.map(|(id, _)| id.clone()).collect();
        let mut seen = BTreeSet::new();
        while let Some(id) = to_visit.pop() {
            let readers = self.models.iter().filter(|(_, model)| model.reads.contains(&id));
            to_visit.extend(readers.map(|(id, _)| id.clone()).filter(|id| seen.insert(id.clone())));
        }
        for id in seen {
            if self.models.get(&id).is_some_and(|model| sql::casts_to_text(&model.sql)) {
                let reason = "it casts to text, which differs for a timestamp or a double, and its source's types are not known: run `dbt docs generate --no-compile`, and import again";
                self.leave_out(&id, reason.into());
            }
        }
    }

    /// With all that reads it.
    pub fn leave_out(&mut self, id: &str, reason: String) {
        self.note_left_out(id, reason);
        self.drop_readers(vec![id.to_owned()]);
    }

    fn note_left_out(&mut self, id: &str, reason: String) {
        self.names.remove(id);
        self.contracts.remove(id);
        if let Some(node) = self.artifacts.node(id) {
            self.note_skipped(node, reason);
        }
        for rule in self.models.remove(id).into_iter().flat_map(|model| model.rules) {
            self.skip_rule(rule, "what it tests is not carried over".into());
        }
    }

    fn drop_readers(&mut self, mut gone: Vec<String>) {
        while let Some(id) = gone.pop() {
            let name = self.artifacts.node(&id).map_or("", |node| &node.name);
            let reason = format!("it reads {name}, which is not carried over");
            let readers = self.models.iter().filter(|(_, model)| model.reads.contains(&id));
            for reader in Vec::from_iter(readers.map(|(reader, _)| reader.clone())) {
                self.note_left_out(&reader, reason.clone());
                gone.push(reader);
            }
            let mut rules = Vec::new();
            for model in self.models.values_mut() {
                rules.extend(model.rules.extract_if(.., |rule| rule.reads.contains(&id)));
            }
            rules.into_iter().for_each(|rule| self.skip_rule(rule, reason.clone()));
        }
    }

    pub fn skip_rule(&mut self, rule: Rule, reason: String) {
        self.skipped.push(Skipped { kind: "test".into(), name: rule.name, reason });
    }

    pub fn note_skipped(&mut self, node: &Node, reason: String) {
        self.skipped.push(Skipped {
            kind: node.resource_type.clone(),
            name: node.name.clone(),
            reason,
        });
    }
}
