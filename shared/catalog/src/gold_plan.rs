//! A gold table's SQL as plans. Nothing here reads data, so `check` and a refresh share it all.

use std::collections::HashMap;
use std::sync::Arc;
use ticklake_state::columns::Positions;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::scalar::ScalarValue;
use ticklake_context::{Error, Result};
use ticklake_definition::{GoldTable, Lookup, Renamed, SessionZone, Source, Sql, names};
use ticklake_sql::{Query, Relation, column_cast, common_type, stored_type};
use ticklake_state::columns;
use ticklake_state::columns::ORIGEM;
use ticklake_values::arrow_type;

use crate::mappings;

/// The name under which an enrichment or a rule reads its own table.
pub const THIS: &str = "this";

pub fn parse(sql: &Sql) -> Result<Query> {
    Query::of_definition(sql).map_err(|error| Error::from(error).in_sql(sql))
}

/// A source's result with `origem` if the table has that, the table's casts, and names that Delta allows.
pub fn with_origem(
    table: &GoldTable,
    source: &Source,
    result: &Relation,
    zone: &SessionZone,
) -> Result<Relation> {
    let mut columns = result.columns();
    match columns.iter_mut().find(|(name, _)| names::folded(name) == ORIGEM) {
        _ if !table.has_origem() => {}
        Some(origem) => *origem = (ORIGEM.into(), cast(origem.1.clone(), DataType::Utf8)),
        None if source.returns_origem => {
            return Err(Error::Data(
                "it has a list for origem, so its SQL must return a column origem".into(),
            ));
        }
        None => columns.insert(0, (ORIGEM.into(), lit(source.origens.concat()))),
    }
    with_casts(table, &result.select(columns)?, zone)
}

/// Each column under its stored name, and in its declared type or the one that tables give it. A
/// view stores nothing, so its numbers keep all their digits.
pub fn with_casts(table: &GoldTable, relation: &Relation, zone: &SessionZone) -> Result<Relation> {
    let casts: HashMap<_, _> =
        table.casts.iter().map(|cast| (names::folded(&cast.0), cast)).collect();
    let mut columns = Vec::new();
    for ((name, column), field) in relation.columns().into_iter().zip(&relation.fields()) {
        let current = Renamed::current_of(&table.renamed_columns, &name);
        let name =
            current.filter(|current| relation.column(current).is_none()).cloned().unwrap_or(name);
        let declared = casts.get(&names::folded(&name));
        let (name, kind) = match declared {
            Some((declared, kind)) => (declared.clone(), arrow_type(kind)),
            None if table.is_view => (names::stored(&name), field.data_type().clone()),
            None => (names::stored(&name), stored_type(field.data_type())),
        };
        let column = column_cast(&name, column, field.data_type(), &kind, zone)?;
        columns.push((name, column));
    }
    Ok(relation.select(columns)?)
}

/// The table as it is stored: every declared column present, and cast.
pub fn as_declared(table: &GoldTable, relation: &Relation, zone: &SessionZone) -> Result<Relation> {
    let origem = table.has_origem().then_some(ORIGEM);
    let mut required = table.casts.iter().map(|(name, _)| name.as_str()).chain(origem);
    let present = relation.columns_by_name();
    match required.find(|name| !present.contains_key(&names::folded(name))) {
        Some(ORIGEM) if origem.is_some() => Err(Error::Data(format!(
            "{}: the table would have no column origem; have each enrichment select it, as `select *, ...` does",
            table.file
        ))),
        Some(name) => Err(Error::Data(format!(
            "{}: the table would have no column {name}; select it, or take it out of schema",
            table.file
        ))),
        None => with_casts(table, relation, zone),
    }
}

/// Each relation with all the columns of all of them, by name, in the types that a union would give.
pub fn align(relations: &[Relation], zone: &SessionZone) -> Result<Vec<Relation>> {
    let mut fields: Vec<FieldRef> = Vec::new();
    let mut positions = Positions::of(&fields);
    for field in relations.iter().flat_map(|relation| relation.fields().to_vec()) {
        let kind = if field.data_type().is_null() {
            DataType::Null
        } else {
            columns::result_type(field.name(), field.data_type())?
        };
        let at = positions.push_if_new(&mut fields, columns::field(field.name(), DataType::Null));
        let known = fields[at].data_type();
        let both = if known.is_null() { Some(kind.clone()) } else { common_type(known, &kind) };
        let both = both.ok_or_else(|| {
            Error::Data(format!("column {} is {known} in one source and {kind} in another; cast it, or declare it in schema", field.name()))
        })?;
        fields[at] = columns::field(fields[at].name(), both);
    }
    let aligned = relations.iter().map(|relation| {
        let own = relation.fields();
        let positions = Positions::of(&own);
        let values = relation.columns();
        let column = |field: &FieldRef| {
            let name = field.name();
            let kind = field.data_type();
            let kind = if kind.is_null() { &DataType::Utf8 } else { kind };
            let (from, value) = match positions.get(name) {
                Some(at) => (own[at].data_type(), values[at].1.clone()),
                None => (&DataType::Null, lit(ScalarValue::Null)),
            };
            Ok((name.clone(), column_cast(name, value, from, kind, zone)?))
        };
        Ok(relation.select(fields.iter().map(column).collect::<Result<_>>()?)?)
    });
    aligned.collect()
}

pub fn unite(relations: &[Relation]) -> Result<Relation> {
    let (first, rest) =
        relations.split_first().ok_or_else(|| Error::Data("the table has no source".into()))?;
    Ok(rest.iter().try_fold(first.clone(), |all, next| all.union(next))?)
}

/// The gold columns that a mapping matches on.
pub fn lookup_keys(lookup: &Lookup, relation: &Relation) -> Result<Vec<Expr>> {
    let key = |(name, _): &(String, usize)| {
        let missing = || {
            Error::Data(format!(
                "{}: no source gives a column {name} to match on; select it, or correct the name",
                lookup.origin
            ))
        };
        relation.column(name).ok_or_else(missing)
    };
    lookup.on.iter().map(key).collect()
}

/// The relation with the columns that the mappings add. A later one may match on an earlier one's.
pub fn with_mappings(lookups: &[Lookup], relation: &Relation) -> Result<Relation> {
    let mut relation = relation.clone();
    for (at, lookup) in lookups.iter().enumerate() {
        // All of a mapping's columns are added in one step, since one may replace its own key.
        let keys = lookup_keys(lookup, &relation)?;
        let mut columns = relation.columns();
        for added in lookup.add.iter().cloned() {
            let name = added.name.clone();
            let position = added.column;
            let function = format!("mapping_{at}_{position}");
            let value =
                ticklake_sql::lookup(&function, lookup, keys.clone(), move |row| match row {
                    Some(row) => row.values[added.column].clone(),
                    None => added.default.clone(),
                });
            let value = mappings::typed(&lookup.mapping, position, value)?;
            match columns.iter_mut().find(|(known, _)| names::folded(known) == names::folded(&name))
            {
                Some((_, known)) => *known = value,
                None => columns.push((name, value)),
            }
        }
        relation = relation.select(columns)?;
    }
    Ok(relation)
}

/// The schema under which a result is stored.
pub fn stored_schema(relation: &Relation) -> Result<SchemaRef> {
    let fields = relation.fields();
    let fields = fields.iter().map(|field| {
        Ok(columns::field(field.name(), columns::result_type(field.name(), field.data_type())?))
    });
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}

/// A result as a table with nothing declared would store it. A repeated name gets a number.
pub fn as_storable(relation: &Relation, zone: &SessionZone) -> Result<Relation> {
    let fields = relation.fields();
    let names = names::distinct(fields.iter().map(|field| names::stored(field.name())).collect());
    let mut columns = Vec::new();
    for ((name, (_, column)), field) in names.into_iter().zip(relation.columns()).zip(&fields) {
        let kind = field.data_type();
        let stored = if kind.is_null() { DataType::Utf8 } else { stored_type(kind) };
        let column = column_cast(&name, column, kind, &stored, zone)?;
        columns.push((name, column));
    }
    Ok(relation.select(columns)?)
}
