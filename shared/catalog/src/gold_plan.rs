//! A gold table's SQL as plans. Nothing here reads data, so `check` and a refresh share it all.

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::sync::Arc;
use ticklake_state::columns::Positions;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::scalar::ScalarValue;
use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::layout::{Layer, TableId};
use ticklake_definition::{
    Definition, GoldTable, Lookup, Renamed, SessionZone, Source, Sql, names,
};
use ticklake_sql::{Query, Relation, column_cast, common_type, stored_type};
use ticklake_state::columns;
use ticklake_state::columns::ORIGEM;
use ticklake_values::arrow_type;

/// The name under which an enrichment reads its own table.
pub const THIS: &str = "this";

pub fn parse(sql: &Sql) -> Result<Query> {
    Query::of_definition(sql).map_err(|error| Error::from(error).in_sql(sql))
}

/// The tables of a layer that a gold table's SQL names, by their current names.
pub fn tables_read(
    definition: &Definition,
    table: &GoldTable,
    layer: Layer,
) -> BTreeSet<TableName> {
    let sql = table
        .sources
        .iter()
        .map(|source| &source.sql)
        .chain(table.enrichments.iter().map(|enrichment| &enrichment.sql));
    let names = sql.filter_map(|sql| parse(sql).ok()).flat_map(|query| query.tables());
    names
        .filter_map(|name| TableId::parse(&name))
        .filter(|id| id.layer == layer)
        .map(|id| match definition.history_of(&id) {
            // A history table is written, and fails, with its table.
            Some(contract) => contract.table.clone(),
            None => definition.current(&id).name,
        })
        .collect()
}

/// The gold tables, each after those that it reads, and otherwise by name.
pub fn in_dependency_order(definition: &Definition) -> Result<Vec<&GoldTable>> {
    let mut reads = DiGraphMap::<&TableName, ()>::new();
    for (name, table) in &definition.gold {
        reads.add_node(name);
        for input in tables_read(definition, table, Layer::Gold) {
            // A name that the definition lacks is reported when the SQL is planned.
            if let Some((input, _)) = definition.gold.get_key_value(&input) {
                reads.add_edge(name, input, ());
            }
        }
    }
    // Tarjan's algorithm gives each group of tables that read each other after all that it reads.
    let mut ordered = Vec::new();
    for mut group in tarjan_scc(&reads) {
        group.sort();
        let table = definition.gold[group[0]].as_ref();
        if group.len() > 1 || reads.contains_edge(group[0], group[0]) {
            let names: Vec<_> = group.iter().map(|name| format!("gold.{name}")).collect();
            return Err(Error::Data(format!(
                "{}: there is a cycle among {}; in an enrichment, read the table itself as `this`",
                table.file,
                names.join(", ")
            )));
        }
        ordered.push(table);
    }
    Ok(ordered)
}

/// A source's result with `origem`, the table's casts, and names that Delta allows.
pub fn with_origem(
    table: &GoldTable,
    source: &Source,
    result: &Relation,
    zone: &SessionZone,
) -> Result<Relation> {
    let mut columns = result.columns();
    match columns.iter_mut().find(|(name, _)| names::folded(name) == ORIGEM) {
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

/// Each column under its stored name, and in its declared type or the one that tables give it.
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
            None => (names::stored(&name), stored_type(field.data_type())),
        };
        let column = column_cast(&name, column, field.data_type(), &kind, zone)?;
        columns.push((name, column));
    }
    Ok(relation.select(columns)?)
}

/// The table as it is stored: every declared column present, and cast.
pub fn as_declared(table: &GoldTable, relation: &Relation, zone: &SessionZone) -> Result<Relation> {
    let mut required = table.casts.iter().map(|(name, _)| name.as_str()).chain([ORIGEM]);
    let present = relation.columns_by_name();
    match required.find(|name| !present.contains_key(&names::folded(name))) {
        Some(ORIGEM) => Err(Error::Data(format!(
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
            let function = format!("mapping_{at}_{}", added.column);
            let value =
                ticklake_sql::lookup(&function, lookup, keys.clone(), move |row| match row {
                    Some(row) => row.values[added.column].clone(),
                    None => added.default.clone(),
                });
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
