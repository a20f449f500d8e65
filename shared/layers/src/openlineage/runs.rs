//! What each stage's entry did, as runs: one for each table, and one for each tick that was refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use ticklake_core::journal::Done;
use ticklake_core::layout::{self, Layer, TableId};
use ticklake_core::tick::Verdict;
use ticklake_core::{Stage, TickId};
use ticklake_definition::{Contract, Definition, GoldTable, OnFail, Rule};
use ticklake_lineage::TableLineage;
use ticklake_tables::DataFile;

use super::event::{Assertion, Change, Input, Output, Run};
use crate::bronze::{BatchTick, BronzeBody};
use crate::engine::Context;
use crate::gold::{GoldBody, GoldState};
use crate::journal::Entry;
use crate::lineage::Ledger;
use crate::silver::{SilverBody, quarantine_schema};
use crate::{Result, columns};

/// A finished entry, and what it refers to.
pub(crate) struct Finished<'a, B> {
    pub entry: &'a Entry<B>,
    pub done: &'a Done,
    pub definition: Definition,
    pub lineage: BTreeMap<TableId, Arc<TableLineage>>,
}

pub(crate) trait Runs: Sized {
    fn written(&self) -> &Ledger;

    /// The tables that the entry worked on, even where that changed nothing.
    fn worked_on(entry: &Entry<Self>) -> BTreeSet<TableId>;

    fn runs(cx: &Context, of: &Finished<Self>) -> impl Future<Output = Result<Vec<Run>>> + Send;
}

impl Runs for BronzeBody {
    fn written(&self) -> &Ledger {
        &self.lineage
    }

    fn worked_on(entry: &Entry<Self>) -> BTreeSet<TableId> {
        let written = entry.commits.iter().filter(|(_, commit)| !commit.compacts);
        let carried = entry.body.ticks.iter().flat_map(|tick| match &tick.verdict {
            Verdict::Loaded(loaded) => loaded.tables.keys().collect(),
            Verdict::Rejected { .. } | Verdict::Failed { .. } => Vec::new(),
        });
        let written = written.map(|(id, _)| id.clone()).filter(|id| id.layer == Layer::Bronze);
        written.chain(carried.map(|name| Layer::Bronze.table(name))).collect()
    }

    async fn runs(_: &Context, of: &Finished<'_, Self>) -> Result<Vec<Run>> {
        let body = &of.entry.body;
        let mut runs = Vec::new();
        for id in Self::worked_on(of.entry) {
            let Some(state) = body.tables.get(&id.name) else { continue };
            let carrying = body.ticks.iter().filter_map(|tick| match &tick.verdict {
                Verdict::Loaded(loaded) => Some((tick.tick.clone(), *loaded.tables.get(&id.name)?)),
                Verdict::Rejected { .. } | Verdict::Failed { .. } => None,
            });
            let (ticks, counts): (Vec<_>, Vec<_>) = carrying.unzip();
            let mut output = of.output(&id, state.schema.0.fields());
            if state.renamed_in == of.entry.number {
                output.change = of.previous(&id).map(Change::Rename);
            } else {
                let rules =
                    of.definition.contracts.get(&id.name).into_iter().flat_map(|c| &c.rules);
                let passed = rules.filter(|rule| rule.on_fail == OnFail::Reject).map(of_rule);
                let failing_rows = counts.iter().map(|counts| counts.rescued).sum();
                let types = Assertion {
                    name: "types".into(),
                    warns: true,
                    failing_rows,
                    ..Assertion::default()
                };
                output.assertions = passed.chain([types]).collect();
            }
            let mut inputs = inputs_of(&output);
            for input in &mut inputs {
                input.version = ticks.last().map(ToString::to_string);
                input.assertions.clone_from(&output.assertions);
            }
            runs.push(Run {
                job: id.to_string(),
                ticks,
                inputs,
                outputs: vec![output],
                ..Run::default()
            });
        }
        for BatchTick { tick, verdict, .. } in &body.ticks {
            if let Verdict::Rejected { reason } | Verdict::Failed { reason } = verdict {
                let ticks = vec![tick.clone()];
                let error = Some(reason.clone());
                runs.push(Run { job: Stage::Bronze.to_string(), ticks, error, ..Run::default() });
            }
        }
        Ok(runs)
    }
}

impl Runs for SilverBody {
    fn written(&self) -> &Ledger {
        &self.lineage
    }

    fn worked_on(entry: &Entry<Self>) -> BTreeSet<TableId> {
        let judged =
            entry.body.tables.iter().filter(|(_, table)| table.judged.entry == entry.number);
        judged
            .flat_map(|(name, _)| [Layer::Silver.table(name), Layer::Quarantine.table(name)])
            .collect()
    }

    async fn runs(cx: &Context, of: &Finished<'_, Self>) -> Result<Vec<Run>> {
        let Entry { number, progress, body, .. } = of.entry;
        let key = layout::journal_done(&cx.scope, Stage::Bronze, progress.through);
        let bronze: Done = cx.lake().require(&key).await?;
        let mut runs = Vec::new();
        for (name, contract) in &of.definition.contracts {
            let id = Layer::Silver.table(name);
            let read = Layer::Bronze.table(name);
            let version = bronze.versions.get(&read).map(u64::to_string);
            let mut input = Input { table: read.to_string(), version, ..Input::default() };
            let mut run = Run { job: id.to_string(), ..Run::default() };
            match (progress.failures.get(name), body.tables.get(name)) {
                (Some(failure), _) => run.error = Some(failure.reason.clone()),
                (None, Some(state)) if state.judged.entry == *number => {
                    input.assertions = assertions(contract, &state.judged.failing);
                    let mut silver = of.output(&id, state.schema.0.fields());
                    silver.assertions.clone_from(&input.assertions);
                    let rejects = quarantine_schema(&state.schema.0);
                    run.outputs =
                        vec![silver, of.output(&Layer::Quarantine.table(name), rejects.fields())];
                    if let Some((name, history)) =
                        contract.history_table().and_then(|name| body.tables.get_key_value(&name))
                    {
                        let fields = history.schema.0.fields();
                        run.outputs.push(of.output(&Layer::Silver.table(name), fields));
                    }
                    // Rows that are sent again unchanged are judged, and nothing is written.
                    let all = || body.ticks.iter().map(|tick| tick.tick.clone()).collect();
                    run.ticks = of.ticks(&id).unwrap_or_else(all);
                }
                _ => continue,
            }
            runs.push(Run { inputs: vec![input], ..run });
        }
        Ok(runs)
    }
}

impl Runs for GoldBody {
    fn written(&self) -> &Ledger {
        &self.lineage
    }

    fn worked_on(entry: &Entry<Self>) -> BTreeSet<TableId> {
        let built = entry.body.tables.iter().filter(|(_, table)| table.read.entry == entry.number);
        built.map(|(name, _)| Layer::Gold.table(name)).collect()
    }

    async fn runs(_: &Context, of: &Finished<'_, Self>) -> Result<Vec<Run>> {
        let Entry { number, progress, body, .. } = of.entry;
        let mut runs = Vec::new();
        for table in crate::gold::plan::in_order(&of.definition)? {
            let id = Layer::Gold.table(&table.table);
            let mut run = Run { job: id.to_string(), sql: Some(sql_of(table)), ..Run::default() };
            // A run of chosen steps carries earlier failures forward without trying them again.
            match (progress.failures.get(&table.table), body.tables.get(&table.table)) {
                (Some(failure), _) if !body.partial => run.error = Some(failure.reason.clone()),
                (_, Some(state)) if state.read.entry == *number => {
                    let mut output = of.output(&id, state.schema.0.fields());
                    output.assertions = matches(table, state);
                    run.ticks = of.ticks(&id).unwrap_or_default();
                    run.inputs = of.gold_inputs(state, &output);
                    run.outputs = vec![output];
                }
                _ => continue,
            }
            runs.push(run);
        }
        Ok(runs)
    }
}

impl<B: Runs> Finished<'_, B> {
    fn ticks(&self, id: &TableId) -> Option<Vec<TickId>> {
        let written = self.entry.body.written().get(id)?;
        (written.entry == self.entry.number).then(|| written.ticks.clone())
    }

    fn output(&self, id: &TableId, fields: &Fields) -> Output {
        let commit = self.entry.commits.get(id);
        let added: &[DataFile] = commit.map_or(&[], |commit| &commit.add);
        let total = |of: fn(&DataFile) -> u64| added.iter().map(of).sum();
        let change = match commit.and_then(|commit| commit.schema.as_ref()) {
            None => None,
            Some(_) if self.entry.base.contains_key(id) => Some(Change::Alter),
            Some(_) => Some(self.previous(id).map_or(Change::Create, Change::Rename)),
        };
        Output {
            table: id.clone(),
            version: self.done.versions.get(id).copied(),
            fields: fields.clone(),
            lineage: self.lineage.get(id).cloned(),
            written: [total(|file| file.rows), total(|file| file.bytes), added.len() as u64],
            change,
            assertions: Vec::new(),
        }
    }

    /// An earlier name under which the lake has the table.
    fn previous(&self, id: &TableId) -> Option<TableId> {
        let mut earlier = self.definition.table_names(id).into_iter().skip(1);
        earlier.find(|name| self.entry.base.contains_key(name))
    }

    /// Sources may have run at different times; each table is given at the newest version read.
    fn gold_inputs(&self, state: &GoldState, output: &Output) -> Vec<Input> {
        let reads: Vec<_> =
            state.parts.values().map(|part| &part.read).chain([&state.read]).collect();
        let mut inputs = inputs_of(output);
        for input in &mut inputs {
            let version = TableId::parse(&input.table).and_then(|id| match id.layer {
                Layer::Gold => self.done.versions.get(&id),
                _ => reads.iter().filter_map(|read| read.silver.get(&id)).max(),
            });
            let mapping = input.table.strip_prefix("mappings.");
            let mapping = mapping.and_then(|stem| self.definition.mappings.get(stem));
            input.version = version.map(u64::to_string).or(mapping.map(|m| m.digest.clone()));
            if let Some(mapping) = mapping {
                let text = |name: &String| columns::field(name, DataType::Utf8);
                input.fields = Some(mapping.columns.iter().map(text).collect());
            }
        }
        inputs
    }
}

/// The tables that an output's edges come from. A source's columns are typed as bronze took them.
fn inputs_of(output: &Output) -> Vec<Input> {
    let Some(lineage) = &output.lineage else { return Vec::new() };
    let input = |table: String| {
        let edges = lineage.edges.iter().filter(|edge| edge.from.table == table);
        let names: BTreeSet<_> = edges.filter_map(|edge| edge.from.column.as_ref()).collect();
        let field = |name: &String| {
            let at = columns::position(&output.fields, name);
            columns::field(
                name,
                at.map_or(DataType::Utf8, |at| output.fields[at].data_type().clone()),
            )
        };
        let fields =
            TableId::parse(&table).is_none().then(|| names.into_iter().map(field).collect());
        Input { fields, table, ..Input::default() }
    };
    lineage.table_edges().into_iter().map(|edge| input(edge.from.table)).collect()
}

fn of_rule(rule: &Rule) -> Assertion {
    let name = rule.name.clone();
    let sql = Some(rule.check.text.clone());
    Assertion { name, sql, warns: rule.on_fail == OnFail::Warn, ..Assertion::default() }
}

/// All that the contract asks of silver's rows, and whatever else some of them failed.
fn assertions(contract: &Contract, failing: &BTreeMap<String, u64>) -> Vec<Assertion> {
    let built_in = |name: String| {
        let column = name.strip_prefix("not_null:").or(name.strip_prefix("type:"));
        Assertion { column: column.map(str::to_owned), name, ..Assertion::default() }
    };
    let rules = contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject);
    let mut all: Vec<_> = rules.map(of_rule).collect();
    let key = (!contract.primary_key.is_empty()).then(|| "primary_key".to_owned());
    let required = contract.columns.iter().filter(|column| !column.nullable);
    let required = required.map(|column| format!("not_null:{}", column.name));
    for name in key.into_iter().chain(required).chain(failing.keys().cloned()) {
        if all.iter().all(|known| known.name != name) {
            all.push(built_in(name));
        }
    }
    for assertion in &mut all {
        assertion.failing_rows = failing.get(&assertion.name).copied().unwrap_or(0);
    }
    all
}

/// That each mapping had a row for every value.
fn matches(table: &GoldTable, state: &GoldState) -> Vec<Assertion> {
    let assertion = |lookup: &ticklake_definition::Lookup| {
        let on = || lookup.on.iter().map(|(name, _)| name);
        let missed = state
            .unmatched
            .iter()
            .find(|missed| missed.mapping == lookup.mapping.file && missed.columns.iter().eq(on()));
        Assertion {
            name: format!("matched:{}", lookup.mapping.file),
            column: on().next().cloned(),
            sql: None,
            warns: true,
            failing_rows: missed.map_or(0, |missed| missed.rows),
        }
    };
    table.lookups.iter().map(assertion).collect()
}

fn sql_of(table: &GoldTable) -> String {
    let sources = table.sources.iter().map(|source| &source.sql);
    let all = sources.chain(table.enrichments.iter().map(|enrichment| &enrichment.sql));
    // The semicolon has a line of its own, since a query may end in a comment.
    all.map(|sql| sql.text.trim_end_matches(';')).collect::<Vec<_>>().join("\n;\n")
}
