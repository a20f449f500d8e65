//! Matches contracts to the database's tables, and decides for each between a snapshot and a delta.

use postgres_protocol::escape::escape_identifier;
use sha2::{Digest, Sha256};
use ticklake_core::{Mode, TableName};
use ticklake_definition::names::folded;
use ticklake_definition::{ColumnType, Contract, Definition};

use super::watermark::Watermark;
use super::{Ledger, Request};
use crate::postgres::{Column, Database, Kind, Relation};
use crate::{Error, Result};

pub(super) struct Job {
    pub table: TableName,
    pub relation: Relation,
    pub columns: Vec<(String, Kind)>,
    pub mode: Mode,
    pub watermark: Option<Watermark>,
    pub basis: String,
}

impl Job {
    pub fn select(&self) -> String {
        let columns: Vec<_> =
            self.columns.iter().map(|(name, _)| escape_identifier(name)).collect();
        let condition = self.watermark.as_ref().and_then(Watermark::condition);
        let condition = condition.as_deref().unwrap_or("true");
        format!("select {} from {} where {condition}", columns.join(", "), self.relation.sql())
    }
}

/// Starts the snapshot, and plans within it.
pub(super) async fn begin(
    database: &Database,
    definition: &Definition,
    request: &Request,
    ledger: &Ledger,
    notes: &mut Vec<String>,
) -> Result<Vec<Job>> {
    let found = locate(database, chosen(definition, request)?, request, notes).await?;
    database.begin(&found.iter().map(|(_, relation)| relation).collect::<Vec<_>>()).await?;
    let (name, now) = database.here_and_now().await?;
    let mut jobs = Vec::new();
    for (contract, relation) in found {
        if database.find(&relation.sql()).await?.as_ref() != Some(&relation) {
            let table = relation.spelled;
            return Err(Error::Unavailable(format!(
                "{table} was replaced as the extract began: run it again"
            )));
        }
        let columns = readable(contract, &relation, database.columns(&relation).await?)?;
        let mut watermark = watermark(contract, &relation, &columns, now, notes)?;
        let declared: Vec<_> = columns.iter().map(|column| column.declared.clone()).collect();
        let columns: Vec<_> = columns.into_iter().map(|column| read_as(contract, column)).collect();
        let types: Vec<_> =
            columns.iter().map(|(name, kind)| (name, kind.column_type().to_string())).collect();
        let column = watermark.as_ref().map(|watermark| &watermark.column);
        let source = (&name, relation.oid, database.incarnation(&relation).await?);
        let basis = serde_json::json!([source, declared, types, column, contract.timezone.name()]);
        let basis = hex::encode(&Sha256::digest(basis.to_string())[..16]);
        let mut mode = Mode::Full;
        match (&mut watermark, ledger.newest(&contract.table).filter(|_| !request.full)) {
            (Some(watermark), Some(step)) if step.basis == basis => {
                watermark.resume(step.watermark);
                mode = Mode::Delta;
            }
            (Some(_), Some(_)) => notes.push(format!(
                "{}: the source table, its columns or its watermark changed, so it is read whole once",
                contract.table
            )),
            _ => {}
        }
        jobs.push(Job { table: contract.table.clone(), relation, columns, mode, watermark, basis });
    }
    Ok(jobs)
}

fn chosen<'a>(definition: &'a Definition, request: &Request) -> Result<Vec<&'a Contract>> {
    let is_chosen = |contract: &&Contract| {
        contract.source_table.is_some()
            && (request.tables.is_empty() || request.tables.contains(&contract.table))
            && (request.system.is_none() || request.system == contract.source_system)
    };
    let chosen: Vec<_> =
        definition.contracts.values().map(AsRef::as_ref).filter(is_chosen).collect();
    let unknown =
        request.tables.iter().find(|name| chosen.iter().all(|contract| contract.table != **name));
    if unknown.is_none() && !chosen.is_empty() {
        return Ok(chosen);
    }
    let named = unknown.map(|name| format!(" named {name}")).unwrap_or_default();
    let system = request
        .system
        .as_ref()
        .map(|system| format!(" and source.system {system:?}"))
        .unwrap_or_default();
    Err(Error::Refused(format!(
        "no contract{named} has a source.table{system}: add one, or draft contracts with `ticklake init DIR --source URL`"
    )))
}

/// A system of which the database has no table at all is taken for another database.
async fn locate<'a>(
    database: &Database,
    contracts: Vec<&'a Contract>,
    request: &Request,
    notes: &mut Vec<String>,
) -> Result<Vec<(&'a Contract, Relation)>> {
    let mut found = Vec::new();
    let mut missing = Vec::new();
    for contract in contracts {
        let name = contract.source_table.as_deref().unwrap_or_default();
        match database.find(name).await? {
            Some(relation) => found.push((contract, relation)),
            None => missing.push((contract, name)),
        }
    }
    for (contract, name) in missing {
        let is_other = |(here, _): &(&Contract, Relation)| {
            here.source_system.is_some() && here.source_system != contract.source_system
        };
        match &contract.source_system {
            Some(system)
                if request.tables.is_empty() && !found.is_empty() && found.iter().all(is_other) =>
            {
                notes.push(format!(
                    "{}: skipped, since this database has no table of {system}",
                    contract.table
                ));
            }
            _ => {
                return Err(Error::Refused(format!(
                    "{}: the database has no table {name}: correct source.table, or choose contracts with --tables or --system",
                    contract.file
                )));
            }
        }
    }
    Ok(found)
}

fn declared<'a>(contract: &'a Contract, name: &str) -> Option<&'a ticklake_definition::Column> {
    contract.columns.iter().find(|column| {
        std::iter::once(&column.name)
            .chain(&column.previous_names)
            .any(|known| folded(known) == folded(name))
    })
}

/// A column that the role may not read is left out, unless the contract counts on it.
fn readable(contract: &Contract, relation: &Relation, columns: Vec<Column>) -> Result<Vec<Column>> {
    let (readable, hidden): (Vec<_>, Vec<_>) =
        columns.into_iter().partition(|column| column.is_readable);
    let what = match hidden.iter().find(|column| declared(contract, &column.name).is_some()) {
        _ if readable.is_empty() => "any column".to_owned(),
        Some(column) => format!("column {}", column.name),
        None => return Ok(readable),
    };
    Err(Error::Refused(format!(
        "{}: the role has no permission to read {what} of {}: grant it SELECT",
        contract.file, relation.spelled
    )))
}

/// `None` for a table that is read whole every time.
fn watermark(
    contract: &Contract,
    relation: &Relation,
    columns: &[Column],
    now: i64,
    notes: &mut Vec<String>,
) -> Result<Option<Watermark>> {
    let Some(name) = contract.watermark.as_ref().filter(|_| contract.incremental) else {
        return Ok(None);
    };
    let own = columns.iter().position(|column| folded(&column.name) == folded(name));
    let renamed = || {
        columns.iter().position(|column| {
            declared(contract, &column.name).is_some_and(|known| known.name == *name)
        })
    };
    let reason = match own.or_else(renamed) {
        _ if contract.primary_key.is_empty() => {
            "without a primary_key, silver would keep a row that is read again twice".to_owned()
        }
        Some(at) => match Watermark::new(contract, &columns[at], at, now) {
            Some(watermark) => return Ok(Some(watermark)),
            None => format!(
                "{name} is {}, and not a timestamp, a date or an integer",
                columns[at].declared
            ),
        },
        None if contract.derived.iter().any(|(derived, _)| derived == name) => {
            format!("{name} is not a column of the source")
        }
        None => {
            return Err(Error::Refused(format!(
                "{}: {} has no column {name} that the role can read: correct incremental.watermark_column",
                contract.file, relation.spelled
            )));
        }
    };
    notes.push(format!("{}: read whole every time, since {reason}", contract.table));
    Ok(None)
}

/// A contract can keep what the usual type cannot: as text, or as an array of other dimensions,
/// which PostgreSQL does not enforce.
fn read_as(contract: &Contract, column: Column) -> (String, Kind) {
    fn nested(item: Kind, like: &ColumnType) -> Kind {
        match (like, item) {
            (_, Kind::Array(inner)) => nested(*inner, like),
            (ColumnType::Array(like), item) => Kind::Array(Box::new(nested(item, like))),
            (
                ColumnType::String,
                Kind::Decimal { .. } | Kind::Date | Kind::Timestamp | Kind::Instant,
            ) => Kind::Text,
            (_, item) => item,
        }
    }
    let wanted = declared(contract, &column.name).and_then(|known| known.kind.as_ref());
    let kind = match (wanted, column.kind) {
        (Some(ColumnType::String), Kind::Array(_)) => Kind::Text,
        (Some(like @ ColumnType::Array(_)), kind @ Kind::Array(_))
        | (Some(like @ ColumnType::String), kind) => nested(kind, like),
        (_, kind) => kind,
    };
    (column.name, kind)
}
