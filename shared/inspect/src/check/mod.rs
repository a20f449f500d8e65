//! Checks a definition's SQL without any data: planned where its tables declare their columns,
//! and otherwise parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::DataType;
use ticklake_catalog::{Catalog, Resolved, gold_plan};
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::{Lake, Scope};
use ticklake_definition::{Contract, Definition, GoldTable, OnFail, Sql};
use ticklake_rules::{CompiledContract, compile_reject_rule, declared_fields};
use ticklake_sql::Relation;
use ticklake_state::GoldTableState;
use ticklake_tables::DeltaSchema;

mod consumers;

pub use self::consumers::{consumer_changes, describe_consumer};

/// For each consumer, the type of each column that it reads; `Null` where that is not declared.
pub type Consumed = BTreeMap<String, BTreeMap<String, DataType>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// Each stops a deploy.
    pub problems: Vec<String>,
    /// SQL that could only be parsed, and so may still fail on real data.
    pub notes: Vec<String>,
    pub consumed: Consumed,
}

pub async fn check(definition: &Definition) -> Result<Checked> {
    let cx = empty_lake()?;
    let mut checked = Checked::default();
    let mut failed = check_contracts(&cx, definition, &mut checked);
    let mut catalog = Catalog::for_gold(&cx, definition.clone(), BTreeMap::new(), BTreeMap::new());
    // Over a contract that fails, gold would only repeat that problem.
    if checked.problems.is_empty() {
        failed = check_gold(&mut catalog, definition, &mut checked).await;
    }
    consumers::check(&catalog, failed, &mut checked).await;
    Ok(checked)
}

/// In it, each table is what the definition declares.
fn empty_lake() -> Result<Context> {
    let services = Services {
        lake: Lake::new(Arc::new(object_store::memory::InMemory::new())),
        queue: Arc::new(Mailbox::<Message>::default()),
        clock: Arc::new(SystemClock),
    };
    let scope = Scope::new("check", "check").map_err(ticklake_core::Error::from)?;
    Ok(Context::new(services, Arc::default(), Arc::default(), scope))
}

/// Returns the tables that have a problem.
fn check_contracts(
    cx: &Context,
    definition: &Definition,
    checked: &mut Checked,
) -> BTreeSet<TableId> {
    let mut failed = BTreeSet::new();
    for contract in definition.contracts.values() {
        if let Err(error) = check_contract(cx, contract, &mut checked.notes) {
            checked.problems.push(error.to_string());
            failed.insert(Layer::Silver.table(&contract.table));
            failed.insert(Layer::Quarantine.table(&contract.table));
            failed.extend(contract.history_table().map(|name| Layer::Silver.table(&name)));
        }
    }
    failed
}

fn check_contract(cx: &Context, contract: &Contract, notes: &mut Vec<String>) -> Result<()> {
    let checks = contract.rules.iter().map(|rule| &rule.check);
    let derived = contract.derived.iter().map(|(_, sql)| sql);
    let all_sql: Vec<_> = checks.chain(derived).chain(&contract.deleted_when).collect();
    for sql in &all_sql {
        cx.session()?
            .check_expression_syntax(&sql.text)
            .map_err(|error| Error::from(error).at(&sql.origin))?;
    }
    let file = &contract.file;
    if contract.partial
        && let Some(watermark) = &contract.watermark
    {
        notes.push(format!("{file}: schema lacks the watermark {watermark}, so it is taken as partial: silver keeps all of the source's columns"));
    }
    let Some(declared) = declared_fields(contract) else {
        if !all_sql.is_empty() {
            notes.push(format!(
                "{file}: its SQL was only parsed; declare every column's type to have it planned"
            ));
        }
        return Ok(());
    };
    CompiledContract::compile(cx, contract, &declared)?;
    for rule in contract.rules.iter().filter(|rule| rule.on_fail == OnFail::Reject) {
        let Err(error) = compile_reject_rule(cx.session()?, contract, rule, declared.clone())
        else {
            continue;
        };
        let place = format!("{}: {}", rule.check.origin, rule.name);
        // Such a rule sees all of the source's columns, and not only the declared ones.
        match ticklake_sql::unknown_column(&error) {
            Some(name) => notes.push(format!("{place} reads {name}, which is not declared: if the source lacks it, every tick is rejected")),
            None => return Err(Error::from(error).at(place)),
        }
    }
    Ok(())
}

/// Returns the tables that have a problem. Each that has none is added to the catalog, without rows.
async fn check_gold(
    catalog: &mut Catalog<'_>,
    definition: &Definition,
    checked: &mut Checked,
) -> BTreeSet<TableId> {
    let mut failed = BTreeSet::new();
    let tables = match gold_plan::in_dependency_order(definition) {
        Ok(tables) => tables,
        Err(error) => {
            checked.problems.push(error.to_string());
            return failed;
        }
    };
    for table in tables {
        match plan_table(catalog, table).await {
            Ok(Some(schema)) => {
                let state = GoldTableState { schema, ..GoldTableState::default() };
                catalog.gold.insert(table.table.clone(), state);
            }
            Ok(None) => checked.notes.push(format!(
                "{}: it reads a table that does not declare every column's type, so some of its SQL was only parsed",
                table.file
            )),
            Err(error) => {
                checked.problems.push(error.to_string());
                failed.insert(Layer::Gold.table(&table.table));
            }
        }
    }
    failed
}

/// The table's schema, where all of its inputs' are known.
async fn plan_table(catalog: &Catalog<'_>, table: &GoldTable) -> Result<Option<DeltaSchema>> {
    let mut this = plan_sources(catalog, table).await?;
    for enrichment in &table.enrichments {
        let input = this.as_ref().map_or(This::Unknown, This::Known);
        let planned = plan_sql(catalog, &enrichment.sql, input).await;
        let selected = planned.and_then(|result| {
            Ok(result.map(|result| result.select(result.columns())).transpose()?)
        });
        this = selected.map_err(|error| error.in_sql(&enrichment.sql))?;
    }
    let Some(this) = this else { return Ok(None) };
    let finished = gold_plan::as_declared(table, &this, &catalog.definition.session_zone)?;
    Ok(Some(DeltaSchema(gold_plan::stored_schema(&finished)?)))
}

/// The sources, united and mapped, where the columns of all of them are known.
async fn plan_sources(catalog: &Catalog<'_>, table: &GoldTable) -> Result<Option<Relation>> {
    let zone = &catalog.definition.session_zone;
    let mut planned = Vec::new();
    for source in &table.sources {
        let in_source = |error: Error| error.in_sql(&source.sql);
        if let Some(result) =
            plan_sql(catalog, &source.sql, This::Absent).await.map_err(in_source)?
        {
            planned.push(gold_plan::with_origem(table, source, &result, zone).map_err(in_source)?);
        }
    }
    if planned.len() < table.sources.len() {
        return Ok(None);
    }
    let united = gold_plan::align(&planned, zone).and_then(|aligned| gold_plan::unite(&aligned));
    let united = united.map_err(|error| error.at(&table.file))?;
    gold_plan::with_mappings(&table.lookups, &united).map(Some)
}

/// What some SQL finds under the name `this`.
enum This<'a> {
    /// It is a source.
    Absent,
    Known(&'a Relation),
    /// It is an enrichment of a table whose columns are not known.
    Unknown,
}

/// `None` where the columns of an input are not known, so that only the syntax can be checked.
async fn plan_sql(catalog: &Catalog<'_>, sql: &Sql, this: This<'_>) -> Result<Option<Relation>> {
    let query = gold_plan::parse(sql)?;
    let mut inputs_are_known = true;
    for name in query.tables().iter().filter(|name| name.contains('.')) {
        inputs_are_known &= matches!(catalog.resolve(name).await?, Resolved::Known(_));
    }
    let session = catalog.cx.session()?;
    session.check_syntax(&query)?;
    let result = match this {
        This::Absent if inputs_are_known => catalog.plan(&query, None).await?,
        This::Known(this) if inputs_are_known => catalog.plan(&query, Some(this)).await?,
        _ => None,
    };
    if let Some(result) = &result {
        session.check_runnable(result).await?;
    }
    Ok(result)
}
