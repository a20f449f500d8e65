//! Lets SQL that was written before a column was renamed go on as it did.
//!
//! An earlier name is offered only to a query that fails for lack of it, so it never shows in
//! `select *` otherwise, and never hides another table's column.

use std::collections::BTreeMap;

use arrow::datatypes::FieldRef;
use datafusion::functions::core::expr_fn::coalesce;
use ticklake_core::layout::TableId;
use ticklake_definition::names::folded;
use ticklake_definition::{Definition, Renamed};
use ticklake_sql::{Query, Relation};

use crate::{Result, columns};

/// Gives the tables the column that `error` misses, where they have it under another of its names,
/// and says whether any changed. It takes that name's place, unless the query uses both.
pub(crate) fn offer(
    definition: &Definition,
    query: &Query,
    error: &ticklake_sql::Error,
    tables: &mut BTreeMap<String, Relation>,
) -> Result<bool> {
    let Some(unknown) = ticklake_sql::unknown_column(error) else { return Ok(false) };
    let mut changed = false;
    for (name, relation) in tables.iter_mut() {
        let renames = match TableId::parse(name) {
            Some(id) => definition.renamed_columns(&id),
            None if name == crate::gold::plan::THIS => {
                definition.gold.values().flat_map(|table| table.renamed_columns.clone()).collect()
            }
            None => continue,
        };
        // The table itself has the earlier name until it is next written, so any name may be missed.
        let current = Renamed::current_of(&renames, unknown).map_or(unknown, String::as_str);
        let earlier = renames.iter().filter(|renamed| folded(&renamed.current) == folded(current));
        let names = earlier.flat_map(|renamed| [&renamed.current, &renamed.previous]);
        let (missed, others): (Vec<_>, Vec<_>) =
            names.partition(|name| folded(name) == folded(unknown));
        let held = others.iter().find_map(|name| Some((name, relation.column(name)?)));
        let (Some(missed), Some((held, value)), None) =
            (missed.first(), held, relation.column(unknown))
        else {
            continue;
        };
        let mut columns = relation.columns();
        let shared = others.iter().any(|n| query.mentions(n));
        match columns.iter_mut().find(|(name, _)| folded(name) == folded(held)) {
            Some((name, _)) if !shared => name.clone_from(missed),
            _ => columns.push((missed.to_string(), value)),
        }
        *relation = relation.select(columns)?;
        changed = true;
    }
    Ok(changed)
}

/// Bronze keeps the rows from before a rename in the column of the earlier name. This shows every
/// row's value under each name that has the same type.
pub(crate) fn across_names(bronze: Relation, renames: &[Renamed]) -> Result<Relation> {
    let fields = bronze.fields();
    let at = |name: &str| columns::position(&fields, name);
    let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for Renamed { previous, current } in renames {
        if let (Some(previous), Some(current)) = (at(previous), at(current))
            && fields[previous].data_type() == fields[current].data_type()
        {
            groups.entry(current).or_insert_with(|| vec![current]).push(previous);
        }
    }
    if groups.is_empty() {
        return Ok(bronze);
    }
    let stored = bronze.columns();
    let mut shown = bronze.columns();
    for group in groups.values() {
        for own in group {
            let order = std::iter::once(own).chain(group.iter().filter(|at| *at != own));
            shown[*own].1 = coalesce(order.map(|at| stored[*at].1.clone()).collect());
        }
    }
    Ok(bronze.select(shown)?)
}

/// The columns that a contract's expression may name: `visible`, each with where it is read from,
/// and their earlier names, which read from the same place.
pub(crate) fn with_previous(
    mut visible: Vec<(FieldRef, usize)>,
    renames: &[Renamed],
) -> Vec<(FieldRef, usize)> {
    for Renamed { previous, current } in renames {
        let found = visible.iter().find(|(field, _)| folded(field.name()) == folded(current));
        if let Some((field, place)) = found.cloned() {
            visible.retain(|(field, _)| folded(field.name()) != folded(previous));
            visible.push((columns::field(previous, field.data_type().clone()), place));
        }
    }
    visible
}
