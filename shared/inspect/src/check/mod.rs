//! Checks a definition's SQL without any data: planned where its tables declare their columns,
//! and otherwise parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;
use ticklake_sql::Relation;

use arrow::datatypes::DataType;
use ticklake_catalog::Catalog;
use ticklake_context::{Context, Error, Result};
use ticklake_core::model::message::Message;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::{Lake, Scope};
use ticklake_definition::{Contract, Definition, GoldTable, OnFail};
use ticklake_rules::{CompiledContract, compile_reject_rule, declared_fields};

mod consumers;
mod gold;
mod mappings;

pub use self::consumers::{consumer_changes, describe_consumer};
pub(crate) use self::gold::check_gold;
pub use self::gold::{GoldFault, PlannedRefresh};

/// For each consumer, the type of each column that it reads; `Null` where that is not declared.
pub type Consumed = BTreeMap<String, BTreeMap<String, DataType>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// Each stops a deploy.
    pub problems: Vec<String>,
    /// SQL that could only be parsed, and so may still fail on real data.
    pub notes: Vec<String>,
    pub consumed: Consumed,
    pub refreshes: Vec<PlannedRefresh>,
    /// The same problems as above, where they are in gold's SQL.
    pub gold_faults: Vec<GoldFault>,
}

/// Looks at the plan of a step or a rule of a gold table, and returns an error to refuse it.
pub type Review<'a> = &'a (dyn Fn(&GoldTable, &str, &Relation) -> Result<()> + Sync);

pub async fn check(definition: &Definition) -> Result<Checked> {
    check_with(definition, &|_, _, _| Ok(())).await
}

pub async fn check_with(definition: &Definition, review: Review<'_>) -> Result<Checked> {
    let cx = empty_lake()?;
    let mut checked = Checked::default();
    let mut failed = check_contracts(&cx, definition, &mut checked);
    checked.problems.extend(mappings::misfits(definition).await?);
    let mut catalog = Catalog::for_gold(&cx, definition.clone(), BTreeMap::new(), BTreeMap::new());
    // Over a contract that fails, gold would only repeat that problem.
    if checked.problems.is_empty() {
        failed = gold::check_gold(&mut catalog, review, &mut checked).await;
    }
    consumers::check(&catalog, failed, &mut checked).await;
    Ok(checked)
}

/// In it, each table is what the definition declares.
pub(crate) fn empty_lake() -> Result<Context> {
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
