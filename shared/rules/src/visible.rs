//! The columns that a contract's expression may name.

use arrow::datatypes::{DataType, FieldRef};
use ticklake_definition::Renamed;
use ticklake_state::columns;

/// Columns, each with the position that its values are read from.
#[derive(Clone, Default)]
pub(crate) struct VisibleColumns {
    pub fields: Vec<FieldRef>,
    pub positions: Vec<usize>,
}

impl VisibleColumns {
    /// Each is read from its own position.
    pub fn in_order(fields: Vec<FieldRef>) -> Self {
        Self { positions: (0..fields.len()).collect(), fields }
    }

    pub fn push(&mut self, field: FieldRef, position: usize) {
        self.fields.push(field);
        self.positions.push(position);
    }

    /// Adds a column, or takes over the name and the place of one that is called the same.
    pub fn replace_or_push(&mut self, name: &str, kind: DataType, position: usize) {
        match columns::position(&self.fields, name) {
            Some(at) => {
                self.fields[at] = columns::field(self.fields[at].name(), kind);
                self.positions[at] = position;
            }
            None => self.push(columns::field(name, kind), position),
        }
    }

    /// Lets an expression that was written before a rename go on as it did: each previous name
    /// reads what the current one does.
    pub fn with_previous_names(mut self, renames: &[Renamed]) -> Self {
        for Renamed { previous, current } in renames {
            let Some(at) = columns::position(&self.fields, current) else { continue };
            let field = columns::field(previous, self.fields[at].data_type().clone());
            let position = self.positions[at];
            // Bronze may still have a column of that name, with only the rows from before.
            if let Some(old) = columns::position(&self.fields, previous) {
                self.fields.remove(old);
                self.positions.remove(old);
            }
            self.push(field, position);
        }
        self
    }
}
