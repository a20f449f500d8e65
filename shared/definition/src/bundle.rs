//! A definition's files as text, and the validated definition that they give each org.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use ticklake_core::{OrgId, TableName};

use crate::fields::{Field, Unique};
use crate::lookup::{self, Mappings};
use crate::paths::{Kind, split_org};
use crate::problems::{Place, Problems};
use crate::settings::{self, Settings};
use crate::yaml::{self, Node};
use crate::{
    Contract, Definition, SessionZone, Sql, contract, gold, mapping, mapping_types, names, overlay,
};

/// The files that matter, decoded and with LF line ends, so that a checkout on any system gives
/// the same bundle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    /// By path in the folder, with `/`.
    files: BTreeMap<String, String>,
}

impl Bundle {
    /// From paths in the folder and their text.
    pub fn from_files<P: Into<String>, T: AsRef<str>>(
        files: impl IntoIterator<Item = (P, T)>,
    ) -> Self {
        let clean = |text: &str| {
            text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
        };
        Self {
            files: files
                .into_iter()
                .map(|(path, text)| (path.into(), clean(text.as_ref())))
                .collect(),
        }
    }

    /// Paths and their text.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files.iter().map(|(path, text)| (path.as_str(), text.as_str()))
    }

    /// The files that an org's definition is made from: no other org's, but for the reference org's.
    pub fn seen_by<'a>(
        &'a self,
        org: Option<&'a OrgId>,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let view = View { bundle: self, org: None, stands_alone: false };
        let reference = view.settings(&mut Problems::default()).reference_org;
        let is_seen = move |own: &str| reference.iter().chain(org).any(|it| it.as_str() == own);
        self.files().filter(move |(path, _)| split_org(path).0.is_none_or(&is_seen))
    }

    /// Takes an org's overlay out, and returns whether it had one.
    pub fn remove_overlay(&mut self, org: &OrgId) -> bool {
        let before = self.files.len();
        self.files.retain(|path, _| split_org(path).0 != Some(org.as_str()));
        self.files.len() < before
    }

    /// The orgs that have an overlay, in order.
    pub fn orgs(&self) -> Vec<OrgId> {
        let orgs = self.files.keys().filter_map(|path| split_org(path).0?.parse().ok());
        orgs.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The definition as `org` sees it; `None` is any org without an overlay.
    pub fn definition(&self, org: Option<&OrgId>) -> Result<Definition, Problems> {
        let mut view = View { bundle: self, org: org.map(OrgId::as_str), stands_alone: false };
        let mut problems = Problems::default();
        let settings = view.settings(&mut problems);
        view.stands_alone = org.is_some() && org == settings.reference_org.as_ref();
        let Settings { timezone, mapping_types, .. } = settings;
        let mut definition = Definition {
            consumers: if view.stands_alone { Vec::new() } else { settings.consumers },
            duckdb_export: settings.duckdb_export,
            databases: settings.databases,
            webhooks: settings.webhooks.unwrap_or_default(),
            reference_org: settings.reference_org,
            ..Definition::default()
        };

        let mut aliases = Unique::new("bronze.full_name", str::to_lowercase);
        let mut histories = Vec::new();
        let mut stated_zones = Vec::new();
        for node in view.tables(Kind::Contract, overlay::merge, &mut problems) {
            let Some(contract) = contract::read(&node, &mut problems) else { continue };
            if let (Some(alias), Some(bronze)) = (&contract.bronze_alias, node.get("bronze")) {
                aliases.add(alias, &bronze.place, &mut problems);
            }
            let stated = node.get("source").and_then(|source| source.get("timezone"));
            stated_zones.extend(stated.filter(|zone| !zone.is_null()).map(|_| contract.timezone));
            histories.push((contract.table.clone(), node));
            definition.contracts.insert(contract.table.clone(), Arc::new(contract));
        }
        definition.session_zone = SessionZone::new(timezone, stated_zones);
        for contract in definition.contracts.values_mut() {
            Arc::make_mut(contract).session_zone = definition.session_zone.clone();
        }
        for (table, node) in &histories {
            let contract = &definition.contracts[table];
            crate::privacy::check(&definition, contract, &node.place, &mut problems);
        }
        crate::history::check(&definition, &histories, &mut problems);

        let tables = view.tables(Kind::Gold, |base, over| *base = over, &mut problems);
        let mut mappings = view.mappings(&tables, &mapping_types, &mut problems);
        mapping_types::apply(mapping_types, &definition.session_zone, &mut mappings, &mut problems);
        let find_file = |path: &str| view.file(path);
        for node in &tables {
            let Some(table) = gold::read(node, &find_file, &mappings, &mut problems) else {
                continue;
            };
            definition.gold.insert(table.table.clone(), Arc::new(table));
        }
        definition.mappings =
            mappings.into_iter().filter_map(|(stem, m)| Some((stem, m?))).collect();
        if let Some(source) = definition.reference_org.clone().filter(|_| !view.stands_alone) {
            match self.definition(Some(&source)) {
                Ok(theirs) => definition.reference = named_by_gold(&definition, theirs.contracts),
                Err(found) => problems.extend(found),
            }
        }
        problems.or_else_ok(definition)
    }

    /// The definition without an overlay, then each org's. A problem that they share is given once.
    pub fn variants(&self) -> Result<Vec<(Option<OrgId>, Definition)>, Problems> {
        let mut variants = Vec::new();
        let mut problems = Problems::default();
        for org in std::iter::once(None).chain(self.orgs().into_iter().map(Some)) {
            match (self.definition(org.as_ref()), org) {
                (Ok(definition), org) => variants.push((org, definition)),
                (Err(found), None) => problems.extend(found),
                (Err(found), Some(org)) => problems.extend_for(org.as_str(), found),
            }
        }
        problems.or_else_ok(variants)
    }
}

/// The files that one org sees.
struct View<'a> {
    bundle: &'a Bundle,
    org: Option<&'a str>,
    /// Whether it has none of the pipeline's own tables, as the reference org has not.
    stands_alone: bool,
}

impl<'a> View<'a> {
    /// The path and text of the overlay's copy of `path`, else of the pipeline's.
    fn file(&self, path: &str) -> Option<(&'a str, &'a str)> {
        let get = |path: &str| self.bundle.files.get_key_value(path);
        let own = self.org.and_then(|org| get(&format!("orgs/{org}/{path}")));
        let shared = || get(path).filter(|_| split_org(path).0.is_none());
        own.or_else(shared).map(|(path, text)| (path.as_str(), text.as_str()))
    }

    /// The pipeline's files of a kind, then the overlay's.
    fn layers(&self, kind: Kind) -> [Vec<(&'a str, &'a str)>; 2] {
        let files = &self.bundle.files;
        let listed = |range| files.range::<str, _>(range).map(|(path, text)| (&**path, &**text));
        let is_wanted = |(path, _): &(&str, &str)| Kind::of(path) == Some(kind);
        // By ranges of paths, since a fleet's overlays may be thousands. `0` is the letter after `/`.
        let mut shared = Vec::new();
        if !self.stands_alone || kind == Kind::Mapping {
            shared.extend(listed((Unbounded, Excluded("orgs/"))));
            shared.extend(listed((Included("orgs0"), Unbounded)));
        }
        let mut own = Vec::new();
        if let Some(org) = self.org {
            let folder = format!("orgs/{org}/")..format!("orgs/{org}0");
            own.extend(files.range(folder).map(|(path, text)| (&**path, &**text)));
        }
        [shared, own].map(|files| files.into_iter().filter(is_wanted).collect())
    }

    fn settings(&self, problems: &mut Problems) -> Settings {
        let mut found = Settings::default();
        for layer in self.layers(Kind::Settings) {
            if let [(first, _), (second, _), ..] = layer[..] {
                problems.in_file(second, format!("{first} holds the settings too: keep one"));
            }
            for (path, text) in layer {
                let node = yaml::parse(path, text, problems).filter(|node| !node.is_null());
                let own = node.map(|node| settings::read(&node, problems)).unwrap_or_default();
                found = found.overlaid(own);
            }
        }
        found
    }

    /// One tree for each table. An overlay's file meets the pipeline's that has its table's name,
    /// else its path.
    fn tables(
        &self,
        kind: Kind,
        combine: fn(&mut Node, Node),
        problems: &mut Problems,
    ) -> Vec<Node> {
        let name = |node: &Node| node.get("table_name")?.as_text()?.parse::<TableName>().ok();
        let path =
            |node: &Node| split_org(&node.place.file).1.rsplit_once('.').map(|p| p.0.to_owned());
        let [mut tables, changes] = self.layers(kind).map(|layer| parse_tables(&layer, problems));
        let paths: Vec<_> = tables.iter().map(path).collect();
        let mut changed = BTreeSet::new();
        for change in changes {
            let its_name = name(&change);
            let its_path = path(&change);
            let by_name =
                tables.iter().position(|table| its_name.is_some() && name(table) == its_name);
            let found = by_name.or_else(|| paths.iter().position(|path| *path == its_path));
            match found {
                Some(at) if changed.insert(at) => combine(&mut tables[at], change),
                Some(_) if its_name.is_none() => {
                    problems.at(
                        &change.place,
                        "another file of this overlay changes the same table: keep one",
                    );
                }
                _ => tables.push(change),
            }
        }
        let mut taken = Unique::new("table", str::to_lowercase);
        for table in &tables {
            if let (Some(name), Some(node)) = (name(table), table.get("table_name")) {
                taken.add(name.as_str(), &node.place, problems);
            }
        }
        // Previous names share the space of current ones: a tick's file must feed only one table.
        for node in tables.iter().filter_map(|table| table.get("previous_names")) {
            for item in (Field { key: "previous_names", node }).items() {
                if let Some(previous) = item.node.as_text() {
                    taken.add(previous, item.place(), problems);
                }
            }
        }
        tables
    }

    fn mappings(
        &self,
        tables: &[Node],
        declared: &mapping_types::MappingTypes,
        problems: &mut Problems,
    ) -> Mappings {
        let mut files = BTreeMap::new();
        for layer in self.layers(Kind::Mapping) {
            let mut taken = Unique::new("mapping", str::to_owned);
            for (path, text) in layer {
                let stem = lookup::stem(path);
                taken.add(&stem, &Place { file: path.into(), line: 1 }, problems);
                files.insert(stem, (path, text));
            }
        }
        let read = |(stem, (path, text)): (String, _)| {
            let expected: Vec<_> =
                tables.iter().flat_map(|t| lookup::expected_columns(t, &stem)).collect();
            let options = declared.get(&stem).map(|declared| declared.options.clone());
            let mapping =
                mapping::read(path, text, options.unwrap_or_default(), &expected, problems);
            (stem, mapping.map(Arc::new))
        };
        files.into_iter().map(read).collect()
    }
}

/// Those of the reference org's `contracts` that gold's SQL has the words for.
fn named_by_gold(
    definition: &Definition,
    mut contracts: BTreeMap<TableName, Arc<Contract>>,
) -> BTreeMap<TableName, Arc<Contract>> {
    let mut readers: Vec<&Sql> = Vec::new();
    for table in definition.gold.values() {
        let all_sql = table.all_sql().chain(table.rules.iter().map(|rule| &rule.failing_rows));
        readers.extend(all_sql.filter(|sql| sql.mentions("reference")));
    }
    contracts
        .retain(|name, _| readers.iter().any(|sql| sql.mentions(&names::folded(name.as_str()))));
    contracts
}

fn parse_tables(files: &[(&str, &str)], problems: &mut Problems) -> Vec<Node> {
    let parse = |(path, text): &(&str, &str)| {
        let node = yaml::parse(path, text, problems)?;
        if node.is_null() {
            problems.in_file(path, "the file is empty: give it a `table_name`, or remove it");
        }
        Some(node).filter(|node| !node.is_null())
    };
    files.iter().filter_map(parse).collect()
}
