//! What a part reads: stored tables, each with what has changed in it since the part last ran.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use object_store::path::Path;
use ticklake_context::Result;
use ticklake_sql::Files;
use ticklake_tables::DataFile;

use crate::{Change, ValueSet};

/// By the name that scans have for each. Whatever else a plan reads, such as a mapping, never changes.
pub type Inputs = BTreeMap<String, Input>;

#[derive(Clone, Debug)]
pub struct Input {
    pub folder: Path,
    pub files: Vec<DataFile>,
    pub ranges: Vec<Ranges>,
    /// `None` where it is not known which rows have changed.
    pub changed: Option<Changed>,
}

impl Input {
    pub fn bytes(&self) -> u64 {
        bytes_of(&self.files)
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    pub fn is_unchanged(&self) -> bool {
        self.changed.as_ref().is_some_and(Changed::is_empty)
    }

    /// About what its changed rows would take in files, where they are known.
    pub fn changed_bytes(&self) -> Option<u64> {
        let changed = self.changed.as_ref()?;
        let in_memory: usize = changed.rows.iter().map(Change::rows).sum();
        let signed = changed.signed.as_ref().map_or(0, |signed| bytes_of(&signed.files));
        let in_files = bytes_of(&changed.removed_files) + bytes_of(&changed.added_files) + signed;
        Some(in_files + in_memory as u64 * self.bytes() / self.rows().max(1))
    }

    /// The files that may have a row with one of each named column's values.
    pub fn files_with<'v>(
        &self,
        wanted: impl IntoIterator<Item = (&'v str, &'v ValueSet)>,
    ) -> Result<Vec<DataFile>> {
        let mut ruled_out = HashSet::new();
        for (column, values) in wanted {
            for ranges in &self.ranges {
                let Some(of_column) = ranges.columns.get(column) else { continue };
                let files = ranges.paths.iter().zip(values.overlaps(of_column)?);
                ruled_out.extend(files.filter(|(_, overlaps)| !overlaps).map(|(path, _)| path));
            }
        }
        Ok(self.files.iter().filter(|file| !ruled_out.contains(&file.path)).cloned().collect())
    }
}

pub(crate) fn bytes_of(files: &[DataFile]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

/// The least and the greatest value that some files have in some columns.
#[derive(Clone, Debug)]
pub struct Ranges {
    pub paths: Vec<String>,
    /// Each has two values for each file, which are null where they are not known.
    pub columns: HashMap<String, ArrayRef>,
}

/// A table's changed rows, wherever they are. A row may be both removed and added.
#[derive(Clone, Debug, Default)]
pub struct Changed {
    /// Their columns are found by name.
    pub rows: Vec<Change>,
    /// In the table's folder.
    pub removed_files: Vec<DataFile>,
    pub added_files: Vec<DataFile>,
    pub signed: Option<SignedFiles>,
}

/// Files with a table's columns, and one that is negative in a removed row.
#[derive(Clone, Debug)]
pub struct SignedFiles {
    pub folder: Path,
    pub files: Vec<DataFile>,
    pub sign: &'static str,
}

impl Changed {
    /// Of a table whose files were `before`, and now are `after`.
    pub fn of_files(before: &[DataFile], after: &[DataFile]) -> Self {
        let only_in = |files: &[DataFile], others: &[DataFile]| {
            let others: HashSet<_> = others.iter().map(|file| &file.path).collect();
            files.iter().filter(|file| !others.contains(&file.path)).cloned().collect()
        };
        let (removed_files, added_files) = (only_in(before, after), only_in(after, before));
        Self { removed_files, added_files, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
            && self.removed_files.is_empty()
            && self.added_files.is_empty()
            && self.signed.is_none()
    }
}

/// `plan`, reading the files that its inputs have now.
pub fn bind(plan: &LogicalPlan, inputs: &Inputs) -> ticklake_sql::Result<LogicalPlan> {
    let bound = plan.clone().transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
        let Some(input) = inputs.get(scan.table_name.table()) else {
            return Ok(Transformed::no(node));
        };
        let files = Files::new(scan.source.schema(), &input.folder, &input.files);
        Ok(Transformed::yes(scan_of(scan, files)))
    });
    Ok(bound?.data)
}

/// The same scan of other files.
pub(crate) fn scan_of(scan: &TableScan, files: Files) -> LogicalPlan {
    let source = provider_as_source(Arc::new(files));
    LogicalPlan::TableScan(TableScan { source, ..scan.clone() })
}

/// The name of each table that `plan` scans, as often as it does.
pub(crate) fn scanned(plan: &LogicalPlan) -> Vec<String> {
    let mut names = Vec::new();
    // The visitor cannot fail.
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            names.push(scan.table_name.table().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    names
}
