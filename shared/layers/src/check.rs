//! Checks a definition's SQL without any data: planned where its tables declare their columns,
//! and otherwise parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Fields;
use ticklake_core::layout::{Layer, TableId};
use ticklake_core::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::{Lake, Scope};
use ticklake_definition::{Contract, Definition, GoldTable, OnFail, Sql};
use ticklake_sql::Relation;
use ticklake_tables::DeltaSchema;

use crate::catalog::{Catalog, Found, declared_fields};
use crate::consumers::{self, Consumed};
use crate::engine::Context;
use crate::gold::{GoldState, plan, stored_schema};
use crate::silver::Shape;
use crate::{Engine, Error, Result, Settings};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// Each stops a deploy.
    pub problems: Vec<String>,
    /// SQL that could only be parsed, and so may still fail on real data.
    pub notes: Vec<String>,
    pub consumed: Consumed,
}

pub async fn check(definition: &Definition) -> Result<Checked> {
    let lake = Lake::new(Arc::new(object_store::memory::InMemory::new()));
    let services = Services {
        lake,
        queue: Arc::new(Mailbox::<Message>::default()),
        clock: Arc::new(SystemClock),
    };
    let scope = Scope::new("check", "check").map_err(ticklake_core::Error::from)?;
    let cx = Engine::new(services, Settings::default()).context(&scope);
    let mut checked = Checked::default();
    let mut failed = BTreeSet::new();
    for contract in definition.contracts.values() {
        if let Err(error) = check_contract(&cx, contract, &mut checked.notes) {
            checked.problems.push(error.to_string());
            failed.extend([Layer::Silver, Layer::Quarantine].map(|l| l.table(&contract.table)));
            failed.extend(contract.history_table().map(|name| Layer::Silver.table(&name)));
        }
    }
    let layers = &[Layer::Silver, Layer::Gold];
    let mut catalog =
        Catalog::new(&cx, definition.clone(), layers, BTreeMap::new(), BTreeMap::new());
    if checked.problems.is_empty() {
        failed = check_gold(&mut catalog, definition, &mut checked).await;
    }
    consumers::check(&catalog, failed, &mut checked).await;
    Ok(checked)
}

fn check_contract(cx: &Context, contract: &Contract, notes: &mut Vec<String>) -> Result<()> {
    let checks = contract.rules.iter().map(|rule| &rule.check);
    let all: Vec<_> = checks
        .chain(contract.derived.iter().map(|(_, sql)| sql))
        .chain(&contract.deleted_when)
        .collect();
    for sql in &all {
        cx.session()?
            .check_expression_syntax(&sql.text)
            .map_err(|error| Error::from(error).at(&sql.origin))?;
    }
    if let Some(watermark) = contract.watermark.as_ref().filter(|_| contract.partial) {
        notes.push(format!("{}: schema lacks the watermark {watermark}, so it is taken as partial: silver keeps all of the source's columns", contract.file));
    }
    let Some(declared) = declared_fields(contract) else {
        notes.extend((!all.is_empty()).then(|| {
            format!(
                "{}: its SQL was only parsed; declare every column's type to have it planned",
                contract.file
            )
        }));
        return Ok(());
    };
    Shape::compile(contract, &declared, || cx.session())?;
    for rule in contract.rules.iter().filter(|rule| rule.on_fail == OnFail::Reject) {
        let visible = declared.iter().cloned().zip(0..).collect();
        let visible = crate::renames::with_previous(visible, &contract.renamed_columns());
        let fields: Fields = visible.into_iter().map(|(field, _)| field).collect();
        let Err(error) = cx.session()?.condition(&rule.check.text, &fields, &contract.session_zone)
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

/// Returns the tables that have a problem.
async fn check_gold(
    catalog: &mut Catalog<'_>,
    definition: &Definition,
    checked: &mut Checked,
) -> BTreeSet<TableId> {
    let mut failed = BTreeSet::new();
    let tables = match plan::in_order(definition) {
        Ok(tables) => tables,
        Err(error) => {
            checked.problems.push(error.to_string());
            return failed;
        }
    };
    for table in tables {
        match plan_table(catalog, table).await {
            Ok(Some(schema)) => drop(catalog.gold.insert(table.table.clone(), GoldState { schema, ..GoldState::default() })),
            Ok(None) => checked.notes.push(format!("{}: it reads a table that does not declare every column's type, so some of its SQL was only parsed", table.file)),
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
    let zone = &catalog.definition.session_zone;
    let mut sources = Vec::new();
    for source in &table.sources {
        let result = plan_sql(catalog, &source.sql, None).await?;
        sources.push(
            result
                .map(|result| plan::source(table, source, &result, zone))
                .transpose()
                .map_err(|error| error.in_sql(&source.sql))?,
        );
    }
    let united = sources
        .into_iter()
        .collect::<Option<Vec<_>>>()
        .map(|sources| plan::unite(&plan::align(&sources, zone)?));
    let united = united.transpose().map_err(|error| error.at(&table.file))?;
    let mut this = united.map(|united| plan::mapped(&table.lookups, &united)).transpose()?;
    for enrichment in &table.enrichments {
        let result = plan_sql(catalog, &enrichment.sql, Some(this.as_ref())).await?;
        this = result
            .map(|result| result.select(result.columns()))
            .transpose()
            .map_err(|error| Error::from(error).in_sql(&enrichment.sql))?;
    }
    this.map(|this| Ok(DeltaSchema(stored_schema(&plan::finished(table, &this, zone)?)?)))
        .transpose()
}

/// `this` is given for an enrichment, and is `Some(None)` where its columns are unknown.
async fn plan_sql(
    catalog: &Catalog<'_>,
    sql: &Sql,
    this: Option<Option<&Relation>>,
) -> Result<Option<Relation>> {
    let query = plan::parse(sql)?;
    let planned = async {
        let mut known = this.is_none_or(|this| this.is_some());
        for name in query.tables().iter().filter(|name| name.contains('.')) {
            known &= matches!(catalog.find(name).await?, Found::Known(_));
        }
        let session = catalog.cx.session()?;
        session.check_syntax(&query)?;
        let result = if known { catalog.plan(&query, this.flatten()).await? } else { None };
        if let Some(result) = &result {
            session.check_runnable(result).await?;
        }
        Ok::<_, Error>(result)
    };
    planned.await.map_err(|error| error.in_sql(sql))
}
