//! How a tick's files change a bronze table's schema, and which source column feeds which column.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use ticklake_definition::names::{folded, stored};
use ticklake_definition::{Column, Contract};
use ticklake_tables::DeltaSchema;
use ticklake_values::{arrow_type, nearest, widen};

use super::BronzeTable;
use super::parquet::Source;
use crate::engine::fingerprint;
use crate::{Error, Result, columns};

/// A source column of the table, as one file feeds it.
pub(super) struct Feed {
    pub field: FieldRef,
    /// The file's column, unless it is missing or has no value.
    pub source: Option<usize>,
    /// The contract's type, which an older table may not have.
    pub declared: Option<DataType>,
    pub hashed: bool,
    /// Whether files are written with this column.
    pub settled: bool,
}

fn declared(contract: Option<&Contract>) -> &[Column] {
    contract.map_or(&[], |contract| &contract.columns)
}

fn is_partial(contract: Option<&Contract>) -> bool {
    contract.is_some_and(|contract| contract.partial)
}

/// For each of a file's columns, the name that it goes by: the contract's, else its own.
fn target_names(contract: Option<&Contract>, source: &Source) -> Vec<String> {
    let present: Vec<_> = source.fields().iter().map(|field| folded(field.name())).collect();
    let mut names: Vec<_> = source.fields().iter().map(|field| stored(field.name())).collect();
    for column in declared(contract) {
        let mut spellings =
            std::iter::once(&column.name).chain(&column.previous_names).map(|name| folded(name));
        if let Some(at) =
            spellings.find_map(|name| present.iter().position(|present| *present == name))
        {
            names[at].clone_from(&column.name);
        }
    }
    names
}

/// The table once it has every column of the contract and of `sources`.
pub(super) fn evolve(
    table: &BronzeTable,
    contract: Option<&Contract>,
    sources: &[Arc<Source>],
) -> Result<BronzeTable> {
    let mut fields = table.source_fields();
    let mut table = table.clone();
    let mut offer = |name: &str, kind: DataType, settles: bool| {
        let at = columns::position(&fields, name).unwrap_or_else(|| {
            table.unsettled.insert(name.to_owned());
            fields.push(columns::field(name, kind.clone()));
            fields.len() - 1
        });
        let known = fields[at].clone();
        if settles {
            let kind = if table.unsettled.remove(known.name()) {
                kind
            } else {
                widen(known.data_type(), &kind)
            };
            fields[at] = columns::field(known.name(), kind);
        }
    };
    for Column { name, kind, .. } in declared(contract) {
        offer(name, kind.as_ref().map_or(DataType::Utf8, arrow_type), kind.is_some());
    }
    for source in sources {
        let names = target_names(contract, source);
        require_columns(contract, source, &names).map_err(|error| error.at(&source.entry.path))?;
        for (at, name) in names.iter().enumerate() {
            if declared(contract).iter().any(|column| column.name == *name && column.kind.is_some())
            {
                continue;
            }
            let kind = source.spellings[at].kind(source.fields()[at].data_type())?;
            let kind = nearest(&kind).map_err(|reason| {
                Error::Data(format!(
                    "{}: column {name}: {reason}; change it at the source",
                    source.entry.path
                ))
            })?;
            offer(name, arrow_type(&kind), !source.blank[at]);
        }
    }
    table.schema =
        DeltaSchema(Arc::new(Schema::new(columns::with_added(&fields, &columns::BRONZE))));
    let mut basis: Vec<_> =
        declared(contract).iter().map(|column| (folded(&column.name), &column.kind)).collect();
    basis.sort_by(|a, b| a.0.cmp(&b.0));
    if std::mem::replace(&mut table.hash_basis, fingerprint(&(basis, is_partial(contract))))
        != table.hash_basis
    {
        table.other_basis_through.clone_from(&table.newest_tick);
    }
    Ok(table)
}

fn require_columns(contract: Option<&Contract>, source: &Source, names: &[String]) -> Result<()> {
    // An empty snapshot has no row that could lack anything.
    let Some(contract) = contract.filter(|_| source.rows > 0) else { return Ok(()) };
    let is_derived =
        |name: &String| contract.derived.iter().any(|(derived, _)| folded(derived) == folded(name));
    let is_declared = |name: &String| contract.columns.iter().any(|column| column.name == *name);
    let keys = contract
        .primary_key
        .iter()
        .filter(|key| is_declared(key) || !is_derived(key))
        .map(|key| (key, "a key column"));
    let not_null = contract
        .columns
        .iter()
        .filter(|column| !column.nullable)
        .map(|column| (&column.name, "not nullable"));
    match keys
        .chain(not_null)
        .find(|(name, _)| !names.iter().any(|present| folded(present) == folded(name)))
    {
        Some((name, role)) => Err(Error::Data(format!(
            "column {name} is missing, and is {role} in {}; send it, or list its old name under previous_names",
            contract.file
        ))),
        None => Ok(()),
    }
}

pub(super) fn feeds(
    table: &BronzeTable,
    contract: Option<&Contract>,
    source: &Source,
) -> Vec<Feed> {
    let names = target_names(contract, source).into_iter().enumerate();
    let sources: std::collections::HashMap<_, _> =
        names.map(|(at, name)| (folded(&name), at)).collect();
    let contracted: std::collections::HashMap<_, _> =
        declared(contract).iter().map(|column| (folded(&column.name), column)).collect();
    let feed = |field: FieldRef| {
        let name = folded(field.name());
        let column = contracted.get(&name);
        Feed {
            source: sources.get(&name).copied().filter(|at| !source.blank[*at]),
            declared: column.and_then(|column| column.kind.as_ref()).map(arrow_type),
            hashed: column.is_some() || contracted.is_empty() || is_partial(contract),
            settled: !table.unsettled.contains(field.name()),
            field,
        }
    };
    table.source_fields().into_iter().map(feed).collect()
}
