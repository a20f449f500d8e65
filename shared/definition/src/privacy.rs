//! What a contract says of personal data: `protect`, `personal` and `references` in its `schema`.

use ticklake_core::TableName;

use crate::fields::Fields;
use crate::names::folded;
use crate::problems::{Place, Problems, quoted, suggest};
use crate::{Column, ColumnType, Contract, Definition};

pub(crate) const KEYS: [&str; 3] = ["protect", "personal", "references"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Privacy {
    /// Those with `protect: drop`, which are not among the contract's columns.
    pub dropped: Vec<Column>,
    /// Those with `protect: hash`, as the source has them. Among the contract's columns they are text.
    pub hashed: Vec<Column>,
    pub personal: Vec<String>,
    pub references: Vec<Reference>,
}

#[derive(Clone, Copy)]
enum Protect {
    Drop,
    Hash,
}

/// A foreign key, which an erasure follows from `table` to the contract that has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub column: String,
    pub table: TableName,
    pub target: String,
}

impl Privacy {
    /// Takes in one entry of `schema`. Returns its column, unless that is dropped.
    pub(crate) fn read(
        &mut self,
        entry: Fields,
        mut column: Column,
        problems: &mut Problems,
    ) -> Option<Column> {
        let ways = [("drop", Protect::Drop), ("hash", Protect::Hash)];
        let protect = entry.get("protect");
        match protect.and_then(|field| Some((field, field.choice(&ways, problems)?))) {
            Some((_, Protect::Drop)) => {
                self.dropped.push(column);
                return None;
            }
            Some((field, Protect::Hash)) => {
                if !matches!(column.kind, None | Some(ColumnType::String))
                    && !column.is_whole_number()
                {
                    let message = "`protect: hash` takes text or a whole number: declare the column a string, or drop it";
                    problems.at(field.place(), message);
                }
                self.hashed.push(column.clone());
                (column.kind, column.format) = (Some(ColumnType::String), None);
            }
            None => {}
        }
        if entry.get("personal").and_then(|field| field.flag(problems)) == Some(true) {
            self.personal.push(column.name.clone());
            // A row that is anonymised must not go to quarantine for it.
            column.nullable = true;
        }
        if let Some(field) = entry.get("references") {
            let parts = field.text(problems).and_then(|text| text.trim().split_once('.'));
            match parts.and_then(|(table, target)| Some((table.parse().ok()?, target.into()))) {
                Some((table, target)) => {
                    self.references.push(Reference { column: column.name.clone(), table, target })
                }
                None => problems
                    .at(field.place(), "write `references` as table.column, such as guests.id"),
            }
        }
        Some(column)
    }

    /// Folded, and with their earlier ones.
    pub fn dropped_names(&self) -> Vec<String> {
        self.dropped.iter().flat_map(Column::spellings).collect()
    }

    /// Likewise.
    pub fn hashed_names(&self) -> Vec<String> {
        self.hashed.iter().flat_map(Column::spellings).collect()
    }

    /// The hashed column that has, or has had, this name.
    pub fn hashed_column(&self, name: &str) -> Option<&Column> {
        self.hashed.iter().find(|column| column.spellings().contains(&folded(name)))
    }

    pub fn protects_any(&self) -> bool {
        !self.dropped.is_empty() || !self.hashed.is_empty()
    }
}

impl Column {
    pub fn is_whole_number(&self) -> bool {
        use ColumnType::{Byte, Decimal, Integer, Long, Short};
        matches!(self.kind, Some(Byte | Short | Integer | Long | Decimal { scale: 0, .. }))
    }

    /// Its name and its earlier ones, folded.
    pub fn spellings(&self) -> Vec<String> {
        std::iter::once(&self.name).chain(&self.previous_names).map(|name| folded(name)).collect()
    }
}

impl Contract {
    /// The `personal` columns that anonymising empties: not those that identify, order or join rows.
    pub fn anonymised_columns(&self) -> impl Iterator<Item = &Column> {
        let references = self.privacy.references.iter().map(|reference| &reference.column);
        let kept: Vec<_> =
            self.primary_key.iter().chain(&self.watermark).chain(references).collect();
        let is_kept = move |column: &Column| {
            let made = self.with_derived(column.spellings());
            kept.iter().any(|name| made.contains(&folded(name)))
        };
        let personal = self.columns.iter().filter(|it| self.privacy.personal.contains(&it.name));
        personal.filter(move |column| !is_kept(column))
    }

    /// Folded `names`, and those of the `silver.columns` that may be computed from them.
    pub fn with_derived(&self, mut names: Vec<String>) -> Vec<String> {
        for (name, sql) in &self.derived {
            if names.iter().any(|read| sql.mentions(read)) {
                names.push(folded(name));
            }
        }
        names
    }
}

/// `place` is the contract's.
pub(crate) fn check(
    definition: &Definition,
    contract: &Contract,
    place: &Place,
    problems: &mut Problems,
) {
    let dropped = contract.privacy.dropped_names();
    for name in contract.primary_key.iter().chain(&contract.watermark) {
        if dropped.contains(&folded(name)) {
            let remedy = "remove its `protect`, or choose another";
            problems.at(
                place,
                format!(
                    "{} is a key or the watermark, and so cannot be dropped: {remedy}",
                    quoted(name)
                ),
            );
        }
    }
    let is_hashed = |of: &Contract, name: &str| of.privacy.hashed_column(name).is_some();
    if let Some(name) = contract.watermark.as_ref().filter(|name| is_hashed(contract, name)) {
        let cause = format!("{} is the watermark, and hashes have no order", quoted(name));
        problems.at(place, format!("{cause}: remove its `protect`, or choose another"));
    }
    for Reference { column, table, target } in &contract.privacy.references {
        let start = format!("{column} references {table}.{target}");
        let Some(other) = definition.contracts.get(table) else {
            let tables: Vec<_> = definition.contracts.keys().map(ToString::to_string).collect();
            let remedy = suggest(table.as_str(), &tables);
            problems.at(
                place,
                format!("{start}, which has no contract: remove `references`, or {remedy}"),
            );
            continue;
        };
        if is_hashed(contract, column) != is_hashed(other, target) {
            let remedy = "give both `protect: hash`, or neither";
            problems.at(place, format!("{start}, and only one of them is hashed: {remedy}"));
        }
        let declared = other.columns.iter().map(|column| column.name.clone());
        let names: Vec<_> = declared.chain(other.primary_key.iter().cloned()).collect();
        if !names.iter().any(|name| folded(name) == folded(target)) {
            let remedy = suggest(target, &names);
            problems.at(place, format!("{start}, which is not declared: declare it, or {remedy}"));
        }
    }
}
