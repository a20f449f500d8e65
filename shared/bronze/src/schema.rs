//! How a tick's files change a bronze table's schema, and which of a file's columns fills which.
//!
//! Columns are only ever added. A column is stored in the type under which it first had a value; until
//! then no file has it, and that may still change. Its inferred type goes on widening.

use std::collections::HashSet;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use ticklake_state::columns::Positions;

use arrow::datatypes::{DataType, FieldRef, Schema};
use ticklake_context::{Error, Result, fingerprint};
use ticklake_definition::names::{folded, stored};
use ticklake_definition::{Column, Contract};
use ticklake_state::{BronzeTableState, columns};
use ticklake_tables::DeltaSchema;
use ticklake_tickfile::TickFile;
use ticklake_values::{Inferred, arrow_type, widen};

/// How one file fills one of the table's source columns.
pub(crate) struct ColumnPlan {
    pub field: FieldRef,
    /// The file's column, unless it is missing or has no value.
    pub source: Option<usize>,
    /// The contract's type, else the inferred one. An older table may be stored in another.
    pub intended: DataType,
    /// The contract's column, which says how text is to be read.
    pub declaration: Option<Column>,
    /// Whether it counts toward the row hash.
    pub is_hashed: bool,
    /// Whether `protect` has made hashes of its values, on which compression and a range are wasted.
    pub is_random: bool,
    /// Whether files are written with it. See [`BronzeTableState::all_null_columns`].
    pub is_stored: bool,
}

/// The table once it has every column of the contract and of `files`.
pub(crate) fn evolve(
    mut table: BronzeTableState,
    contract: Option<&Contract>,
    files: &[Arc<TickFile>],
) -> Result<BronzeTableState> {
    note_drift(&mut table, contract, files);
    let fields = table.source_fields();
    let positions = Positions::of(&fields);
    let inferred = fields.iter().map(|field| table.inferred_type(field)).enumerate().collect();
    let mut schema =
        GrowingSchema { fields, positions, inferred, all_null: &mut table.all_null_columns };
    for Column { name, kind, .. } in declared_columns(contract) {
        match kind {
            Some(kind) => schema.add_declared(name, arrow_type(kind)),
            None => drop(schema.add_without_values(name, DataType::Utf8)),
        }
    }
    for file in files {
        schema.add_file(contract, file).map_err(|error| error.at(&file.entry.path))?;
    }
    let GrowingSchema { fields, inferred, .. } = schema;
    for (at, inferred) in inferred.into_iter().filter(|(_, inferred)| *inferred != Inferred::Open) {
        table.set_inferred_type(&fields[at], inferred);
    }
    let fields = columns::with_added(&fields, &columns::BRONZE);
    table.schema = DeltaSchema(Arc::new(Schema::new(fields)));
    note_hash_basis(&mut table, contract);
    Ok(table)
}

/// Once other columns are hashed, the hashes of all ticks so far count as old.
pub(crate) fn note_hash_basis(table: &mut BronzeTableState, contract: Option<&Contract>) {
    let mut basis = hash_basis(contract);
    if !table.inferred.is_empty() {
        basis = fingerprint(&(basis, &table.inferred));
    }
    if basis != table.hash_basis {
        table.hash_basis = basis;
        table.old_hashes_through = table.newest_tick.clone();
    }
}

/// A file that lacks declared columns, and brings others that the table has never had.
pub(crate) struct LikelyRename {
    pub file: String,
    pub missing: Vec<Column>,
    pub new: Vec<String>,
}

/// `table` is as it was before the file's tick.
pub(crate) fn likely_rename(
    table: &BronzeTableState,
    contract: Option<&Contract>,
    file: &TickFile,
) -> Option<LikelyRename> {
    let names = target_names(contract, file);
    let present: HashSet<_> = names.iter().map(|name| folded(name)).collect();
    let declared = declared_columns(contract).iter();
    let missing: Vec<_> =
        declared.filter(|column| !present.contains(&folded(&column.name))).cloned().collect();
    if missing.is_empty() || file.rows == 0 || has_deletions(file) {
        return None;
    }
    let declared = declared_names(contract);
    let known = folded_names(&table.source_fields());
    let has_had_values = folded_names(&table.stored_fields());
    let is_new = |(at, name): &(usize, String)| {
        let seen = if file.all_null[*at] { &known } else { &has_had_values };
        !declared.contains(&folded(name)) && !seen.contains(&folded(name))
    };
    let new: Vec<_> = names.into_iter().enumerate().filter(is_new).map(|(_, name)| name).collect();
    (!new.is_empty()).then(|| LikelyRename { file: file.entry.path.clone(), missing, new })
}

/// See [`ticklake_state::ColumnDrift`]. `table` does not have the files' columns yet.
fn note_drift(table: &mut BronzeTableState, contract: Option<&Contract>, files: &[Arc<TickFile>]) {
    let declares_all = !declared_columns(contract).is_empty() && !is_partial(contract);
    let fields = table.source_fields();
    let mut expected: Vec<_> =
        declared_columns(contract).iter().map(|column| column.name.clone()).collect();
    let declared = declared_names(contract);
    if !declares_all {
        let others = fields.iter().map(|field| field.name().clone());
        let is_expected =
            |name: &String| name != columns::DELETED && !declared.contains(&folded(name));
        expected.extend(others.filter(is_expected));
    }
    let known = folded_names(&fields);
    let mut missing = BTreeSet::new();
    let files: Vec<_> = files.iter().filter(|file| !has_deletions(file)).collect();
    for file in &files {
        let names = target_names(contract, file);
        let present: HashSet<_> = names.iter().map(|name| folded(name)).collect();
        if file.rows > 0 {
            missing
                .extend(expected.iter().filter(|name| !present.contains(&folded(name))).cloned());
        }
        if declares_all || !fields.is_empty() {
            let is_new =
                |name: &String| !known.contains(&folded(name)) && !declared.contains(&folded(name));
            table.drift.new_columns.extend(names.into_iter().filter(is_new));
        }
    }
    if files.iter().any(|file| file.rows > 0) {
        table.drift.missing_columns = missing;
    }
}

/// Such a file may have no other columns than the key's.
pub(crate) fn has_deletions(file: &TickFile) -> bool {
    file.fields().iter().any(|field| field.name() == columns::DELETED)
}

fn folded_names(fields: &[FieldRef]) -> HashSet<String> {
    fields.iter().map(|field| folded(field.name())).collect()
}

/// Folded, and with their previous ones.
fn declared_names(contract: Option<&Contract>) -> HashSet<String> {
    declared_columns(contract).iter().flat_map(Column::spellings).collect()
}

/// One for each of the table's source columns, in order.
pub(crate) fn column_plans(
    table: &BronzeTableState,
    contract: Option<&Contract>,
    file: &TickFile,
) -> Vec<ColumnPlan> {
    let names = target_names(contract, file).into_iter().enumerate();
    let in_file: HashMap<_, _> = names.map(|(at, name)| (folded(&name), at)).collect();
    let with_source = |plan: ColumnPlan| {
        let source = in_file.get(&folded(plan.field.name())).copied();
        ColumnPlan { source: source.filter(|at| !file.all_null[*at]), ..plan }
    };
    plans_without_a_file(table, contract).into_iter().map(with_source).collect()
}

/// The columns that a row's hash covers, each in the type that it is hashed in.
pub(crate) fn hashed_columns(
    table: &BronzeTableState,
    contract: Option<&Contract>,
) -> Vec<(String, DataType)> {
    let hashed = plans_without_a_file(table, contract).into_iter().filter(|plan| plan.is_hashed);
    hashed.map(|plan| (plan.field.name().clone(), plan.intended)).collect()
}

fn plans_without_a_file(table: &BronzeTableState, contract: Option<&Contract>) -> Vec<ColumnPlan> {
    let declared = declared_columns(contract).iter();
    let declared: HashMap<_, _> = declared.map(|column| (folded(&column.name), column)).collect();
    // The hash covers the columns that silver keeps, so that a change in another is no update.
    let silver_keeps_all = declared.is_empty() || is_partial(contract);
    let feeds_silver = declared_names(contract);
    let plan = |field: FieldRef| {
        let name = folded(field.name());
        let column = declared.get(&name);
        let inferred = || table.inferred.get(field.name()).map(Inferred::column_type);
        let kind = column.and_then(|column| column.kind.clone()).or_else(inferred);
        ColumnPlan {
            source: None,
            intended: kind.map_or_else(|| field.data_type().clone(), |kind| arrow_type(&kind)),
            declaration: column.map(|column| (*column).clone()),
            is_hashed: silver_keeps_all || feeds_silver.contains(&name),
            is_random: contract.is_some_and(|it| it.privacy.hashed_column(&name).is_some()),
            is_stored: !table.all_null_columns.contains(field.name()),
            field,
        }
    };
    table.source_fields().into_iter().map(plan).collect()
}

struct GrowingSchema<'a> {
    fields: Vec<FieldRef>,
    positions: Positions,
    /// By position.
    inferred: BTreeMap<usize, Inferred>,
    all_null: &'a mut BTreeSet<String>,
}

impl GrowingSchema<'_> {
    fn add_file(&mut self, contract: Option<&Contract>, file: &TickFile) -> Result<()> {
        let names = target_names(contract, file);
        // An empty snapshot has no row that could lack anything.
        if let Some(contract) = contract.filter(|_| file.rows > 0) {
            require_columns(contract, &names, has_deletions(file))?;
        }
        let typed = declared_columns(contract).iter().filter(|column| column.kind.is_some());
        let typed: HashSet<_> = typed.map(|column| &column.name).collect();
        for (at, name) in names.iter().enumerate() {
            if typed.contains(name) {
                continue;
            }
            let sent = file.spellings[at].kind(file.fields()[at].data_type())?;
            let kind = ticklake_values::nearest(&sent).map_err(|reason| {
                Error::Data(format!("column {name}: {reason}; change it at the source"))
            })?;
            let position = self.add_without_values(name, arrow_type(&kind));
            if file.all_null[at] {
                continue;
            }
            self.add_typed(name, arrow_type(&kind));
            let known = self.inferred.remove(&position).unwrap_or(Inferred::Open);
            let is_evidence = known == Inferred::Open || !file.has_misfits();
            self.inferred.insert(
                position,
                if is_evidence { known.join(Inferred::of(&sent)) } else { known },
            );
        }
        Ok(())
    }

    /// Returns the column's position. One that the table has already is left as it is.
    fn add_without_values(&mut self, name: &str, kind: DataType) -> usize {
        if self.positions.get(name).is_none() {
            self.all_null.insert(name.to_owned());
        }
        self.positions.push_if_new(&mut self.fields, columns::field(name, kind))
    }

    /// Nothing is inferred of it.
    fn add_declared(&mut self, name: &str, kind: DataType) {
        let position = self.add_without_values(name, kind.clone());
        self.inferred.remove(&position);
        self.add_typed(name, kind);
    }

    /// Fixes the type of a column that had no value so far. One that had gains only the new
    /// members of its structs.
    fn add_typed(&mut self, name: &str, kind: DataType) {
        let at = self.add_without_values(name, kind.clone());
        let known = &self.fields[at];
        let was_all_null = self.all_null.remove(known.name());
        let kind = if was_all_null { kind } else { widen(known.data_type(), &kind) };
        self.fields[at] = columns::field(known.name(), kind);
    }
}

fn declared_columns(contract: Option<&Contract>) -> &[Column] {
    contract.map_or(&[], |contract| &contract.columns)
}

fn is_partial(contract: Option<&Contract>) -> bool {
    contract.is_some_and(|contract| contract.partial)
}

/// See [`BronzeTableState::hash_basis`].
fn hash_basis(contract: Option<&Contract>) -> String {
    let declared = declared_columns(contract).iter();
    let mut columns: Vec<_> = declared.map(|column| (folded(&column.name), &column.kind)).collect();
    columns.sort_by(|a, b| a.0.cmp(&b.0));
    let basis = fingerprint(&(columns, is_partial(contract)));
    let declared = declared_columns(contract).iter();
    let previous: BTreeSet<_> = declared.flat_map(|column| &column.previous_names).collect();
    if previous.is_empty() { basis } else { fingerprint(&(basis, previous)) }
}

/// For each of a file's columns, the name that it goes by: the contract's, else its own.
fn target_names(contract: Option<&Contract>, file: &TickFile) -> Vec<String> {
    let present = Positions::of(file.fields());
    let mut names: Vec<_> = file.fields().iter().map(|field| stored(field.name())).collect();
    for column in declared_columns(contract) {
        let mut newest_first = std::iter::once(&column.name).chain(&column.previous_names);
        if let Some(at) = newest_first.find_map(|name| present.get(name)) {
            names[at].clone_from(&column.name);
        }
    }
    names
}

/// Refuses a file whose every row would go to quarantine for lack of a column.
fn require_columns(contract: &Contract, present: &[String], only_key: bool) -> Result<()> {
    let is_derived =
        |name: &String| contract.derived.iter().any(|(derived, _)| folded(derived) == folded(name));
    let is_declared = |name: &String| contract.columns.iter().any(|column| column.name == *name);
    let keys = contract.primary_key.iter().filter(|key| is_declared(key) || !is_derived(key));
    let not_null = contract.columns.iter().filter(|column| !column.nullable && !only_key);

    let keys = keys.map(|key| (key, "a key column"));
    let not_null = not_null.map(|column| (&column.name, "not nullable"));
    for (name, role) in keys.chain(not_null) {
        if !present.iter().any(|other| folded(other) == folded(name)) {
            return Err(Error::Data(format!(
                "column {name} is missing, and is {role} in {}; send it, or list its old name under previous_names",
                contract.file
            )));
        }
    }
    Ok(())
}
