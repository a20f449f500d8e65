//! Lets SQL that was written before a column was renamed go on as it did.
//!
//! An earlier name is offered only to a query that fails for lack of it, so it never shows in
//! `select *` otherwise, and never hides another table's column.

use std::collections::BTreeMap;

use datafusion::functions::core::expr_fn::coalesce;
use ticklake_context::Result;
use ticklake_core::model::table_id::TableId;
use ticklake_definition::names::folded;
use ticklake_definition::{Definition, Renamed};
use ticklake_sql::{Query, Relation};
use ticklake_state::columns;

use crate::gold_plan::THIS;

/// Gives each table the column that `error` misses, if it has that column under another of its
/// names. Returns whether any table changed, and so whether planning is worth another try.
pub(crate) fn supply_missing_name(
    definition: &Definition,
    query: &Query,
    error: &ticklake_sql::Error,
    tables: &mut BTreeMap<String, Relation>,
) -> Result<bool> {
    let Some(missing) = ticklake_sql::unknown_column(error) else { return Ok(false) };
    let mut changed = false;
    for (name, relation) in tables.iter_mut() {
        let renames = match TableId::parse(name) {
            Some(id) => definition.renamed_columns(&id),
            None if name == THIS => {
                definition.gold.values().flat_map(|table| table.renamed_columns.clone()).collect()
            }
            None => continue,
        };
        if let Some(supplied) = with_name(relation, missing, &renames, query)? {
            *relation = supplied;
            changed = true;
        }
    }
    Ok(changed)
}

/// The relation with a column called `missing`, if it has that column under another name.
fn with_name(
    relation: &Relation,
    missing: &str,
    renames: &[Renamed],
    query: &Query,
) -> Result<Option<Relation>> {
    if relation.column(missing).is_some() {
        return Ok(None);
    }
    // A table keeps the earlier name until it is next written, so the missing one may be either.
    let current = Renamed::current_of(renames, missing).map_or(missing, String::as_str);
    let of_column = renames.iter().filter(|renamed| folded(&renamed.current) == folded(current));
    let all_names = of_column.flat_map(|renamed| [&renamed.current, &renamed.previous]);
    let (wanted, others): (Vec<_>, Vec<_>) =
        all_names.partition(|name| folded(name) == folded(missing));
    let Some(wanted) = wanted.first() else { return Ok(None) };
    let Some((present, values)) =
        others.iter().find_map(|name| Some((name, relation.column(name)?)))
    else {
        return Ok(None);
    };

    // The new name takes the other's place, so that `select *` shows the column once.
    let query_uses_both = others.iter().any(|name| query.mentions(name));
    let mut columns = relation.columns();
    match columns.iter_mut().find(|(name, _)| folded(name) == folded(present)) {
        Some((name, _)) if !query_uses_both => name.clone_from(wanted),
        _ => columns.push((wanted.to_string(), values)),
    }
    Ok(Some(relation.select(columns)?))
}

/// Bronze keeps the rows from before a rename in the column of the earlier name. This shows every
/// row's value under each name that has the same type.
pub(crate) fn coalesce_renamed(bronze: Relation, renames: &[Renamed]) -> Result<Relation> {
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
