//! Unit tests: the files under `tests/`, which are never deployed.
//!
//! ```yaml
//! - name: refunds are left out
//!   table: sales_by_shop
//!   given:
//!     silver.sales: [{shop: a, total: 5}, {shop: a, total: -1}]
//!   expect: [{shop: a, total: 5}]
//! ```

use std::path::Path;

use ticklake_core::TableName;

use crate::fields::{Field, Fields};
use crate::problems::Problems;
use crate::yaml::{self, Entry, Value};
use crate::{folder, names};

#[derive(Clone, Debug)]
pub struct UnitTest {
    pub name: String,
    /// `file:line`.
    pub origin: String,
    /// A gold table or view.
    pub table: TableName,
    /// By a table's name in SQL, folded.
    pub given: Vec<(String, Rows)>,
    pub expected: Rows,
}

/// Rows as they were typed. A column that a row leaves out is null in it.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// Each column that any row has, with a value for every row.
    pub columns: Vec<(String, Vec<Option<String>>)>,
    /// The `file:line` of each row.
    pub origins: Vec<String>,
}

impl UnitTest {
    /// `definition` is the folder that has `tests/`.
    pub fn read_dir(definition: &Path) -> Result<Vec<Self>, Problems> {
        let (files, mut problems) = folder::test_files(definition);
        let mut tests = Vec::new();
        for (path, text) in files {
            let Some(node) = yaml::parse(&path, &text, &mut problems) else { continue };
            for case in (Field { key: "the test", node: &node }).items() {
                let keys = ["name", "description", "table", "given", "expect"];
                let case = case.fields(&keys, &mut problems);
                tests.extend(case.and_then(|case| Self::read(case, &mut problems)));
            }
        }
        problems.or_else_ok(tests)
    }

    fn read(case: Fields, problems: &mut Problems) -> Option<Self> {
        let mut given = Vec::new();
        for entry in case.pairs("given", problems) {
            given.push((names::folded(&entry.key), Rows::read(Field::of(entry), problems)));
        }
        let expected = case.require("expect", problems).map(|field| Rows::read(field, problems));
        let field = case.require("table", problems)?;
        let name = field.text(problems)?;
        let table = name.strip_prefix("gold.").unwrap_or(name).parse::<TableName>();
        let table = table.map_err(|error| problems.at(field.place(), error)).ok()?;
        let name = case.text("name", problems).unwrap_or_else(|| table.to_string());
        Some(Self { name, origin: case.place.to_string(), table, given, expected: expected? })
    }
}

impl Rows {
    fn read(field: Field, problems: &mut Problems) -> Self {
        let mut rows = Self::default();
        for row in field.items() {
            match &row.node.value {
                Value::Map(cells) => rows.push(row.place().to_string(), cells, problems),
                _ => problems.at(row.place(), "write a row as {column: value}, and no rows as []"),
            }
        }
        rows
    }

    fn push(&mut self, origin: String, cells: &[Entry], problems: &mut Problems) {
        let row = self.origins.len();
        self.origins.push(origin);
        self.columns.iter_mut().for_each(|(_, values)| values.push(None));
        for Entry { key, place, node } in cells {
            if node.as_text().is_none() && !node.is_null() {
                problems.at(place, "write a list or a struct as JSON, in quotes");
            }
            let is_it = |(name, _): &(String, _)| names::folded(name) == names::folded(key);
            let at = self.columns.iter().position(is_it).unwrap_or_else(|| {
                self.columns.push((names::stored(key), vec![None; row + 1]));
                self.columns.len() - 1
            });
            self.columns[at].1[row] = node.as_text().map(str::to_owned);
        }
    }
}
