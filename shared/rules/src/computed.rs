//! Some of silver's columns, worked out from a source's rows before any of them is loaded.
//!
//! An erasure needs that. With `email: lower(email)` in `silver.columns`, the key `ana@example.com`
//! stands for every spelling of it, in bronze and in the files of later ticks.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, FieldRef};
use ticklake_context::{Context, Error, Result};
use ticklake_definition::Contract;
use ticklake_definition::names::folded;
use ticklake_state::columns;
use ticklake_values::{Reading, convert};

use crate::CompiledContract;
use crate::sources::ColumnSource;

pub struct ComputedColumns {
    compiled: CompiledContract,
    /// The columns that were asked for, folded.
    pub names: Vec<String>,
    /// The cell of each of those.
    wanted: Vec<usize>,
    /// Those cells, and all that they are made from.
    needed: BTreeSet<usize>,
}

impl ComputedColumns {
    /// `bronze` are the table's source columns, and `names` some of silver's.
    pub fn compile(
        cx: &Context,
        contract: &Contract,
        bronze: &[FieldRef],
        names: &[&str],
    ) -> Result<Self> {
        let mut bare = Contract {
            rules: Vec::new(),
            deleted_when: None,
            watermark: None,
            primary_key: Vec::new(),
            ..contract.clone()
        };
        let is_wanted = |derived: &str| names.iter().any(|name| folded(name) == folded(derived));
        let last = contract.derived.iter().rposition(|(derived, _)| is_wanted(derived));
        bare.derived.truncate(last.map_or(0, |last| last + 1));
        let compiled = CompiledContract::compile(cx, &bare, bronze)?;

        let mut wanted = Vec::new();
        for name in names {
            let at = columns::position(compiled.schema.fields(), name);
            let unknown = || Error::Data(format!("{}: there is no column {name}", contract.file));
            wanted.push(compiled.cells[at.ok_or_else(unknown)?]);
        }
        let mut needed = BTreeSet::from_iter(wanted.iter().copied());
        for (at, (formula, _)) in compiled.derived.iter().enumerate().rev() {
            if needed.contains(&(compiled.sources.len() + at)) {
                needed.extend(&formula.inputs);
            }
        }
        Ok(Self {
            compiled,
            names: names.iter().map(|name| folded(name)).collect(),
            wanted,
            needed,
        })
    }

    pub fn types(&self) -> Vec<DataType> {
        let Self { compiled, .. } = self;
        let of_cell = |cell: &usize| match compiled.sources.get(*cell) {
            Some(source) => source.field.data_type().clone(),
            None => compiled.derived[cell - compiled.sources.len()].1.clone(),
        };
        self.wanted.iter().map(of_cell).collect()
    }

    /// The source's columns that they are made from, each under all of its folded names.
    pub fn inputs(&self) -> impl Iterator<Item = Vec<String>> {
        let sources = self.needed.iter().filter_map(|cell| self.compiled.sources.get(*cell));
        sources.map(|source| source.names.iter().map(|name| folded(name)).collect())
    }

    /// `read` gives what the rows have under any of an input's names, the first to be preferred.
    pub fn evaluate(
        &self,
        rows: usize,
        mut read: impl FnMut(&[String]) -> Result<Vec<ArrayRef>>,
    ) -> Result<Vec<ArrayRef>> {
        let unneeded = new_null_array(&DataType::Null, rows);
        let mut cells = Vec::new();
        for source in &self.compiled.sources {
            let is_needed = self.needed.contains(&cells.len());
            cells.push(if is_needed {
                first_value(source, rows, &mut read)?
            } else {
                unneeded.clone()
            });
        }
        for (formula, kind) in &self.compiled.derived {
            if !self.needed.contains(&cells.len()) {
                cells.push(unneeded.clone());
                continue;
            }
            let inputs = formula.inputs.iter().map(|cell| cells[*cell].clone()).collect();
            let values = formula.expression.evaluate(inputs, rows)?.values;
            let how = Reading { zone: self.compiled.zone, declared: true };
            cells.push(convert(&values, kind, how)?.array);
        }
        Ok(self.wanted.iter().map(|cell| cells[*cell].clone()).collect())
    }
}

fn first_value(
    source: &ColumnSource,
    rows: usize,
    read: &mut impl FnMut(&[String]) -> Result<Vec<ArrayRef>>,
) -> Result<ArrayRef> {
    let kind = source.field.data_type();
    let names: Vec<_> = source.names.iter().map(|name| folded(name)).collect();
    let mut values = new_null_array(kind, rows);
    for column in read(&names)? {
        values = zip(&is_not_null(&values)?, &values, &convert(&column, kind, source.how)?.array)?;
    }
    Ok(values)
}
