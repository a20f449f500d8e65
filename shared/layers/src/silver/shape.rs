//! A contract compiled against the columns that bronze has.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use ticklake_definition::{Column, Contract, OnFail, Sql};
use ticklake_sql::{Expression, MEANING, Session};
use ticklake_values::{Reading, arrow_type};

use crate::columns::{self, FAILED_RULES, RESCUED, SILVER};
use crate::engine::fingerprint;
use crate::{Error, Result};

/// Where a column's values come from in bronze.
pub(crate) struct Origin {
    pub field: FieldRef,
    /// Its bronze columns: under its own name, then under earlier ones.
    pub sources: Vec<FieldRef>,
    /// The names under which its values may have been rescued.
    pub names: Vec<String>,
    pub how: Reading,
}

/// An expression, and the cells that it reads.
pub(crate) struct Formula {
    pub name: String,
    pub expression: Expression,
    pub inputs: Vec<usize>,
}

/// A row is a list of cells: one for each origin, then one for each derived column. A derived
/// column that replaces another takes over its name and place, but has its own cell.
pub(crate) struct Shape {
    pub origins: Vec<Origin>,
    pub derived: Vec<(Formula, DataType)>,
    pub rules: Vec<(Formula, OnFail)>,
    pub deleted_when: Option<Formula>,
    /// Silver's columns, the four audit columns last.
    pub schema: SchemaRef,
    /// The cell of each of silver's columns.
    pub cells: Vec<usize>,
    /// Positions in `schema`.
    pub keys: Vec<usize>,
    pub not_null: Vec<usize>,
    /// The columns that order a key's rows: the watermark if any, then tick, file and row.
    pub order: Vec<usize>,
    pub fingerprint: String,
}

impl Shape {
    /// `bronze` are the table's source columns.
    pub fn compile<'a>(
        contract: &Contract,
        bronze: &[FieldRef],
        session: impl Fn() -> Result<&'a Session>,
    ) -> Result<Self> {
        let mut origins = origins(contract, bronze);
        let mut visible: Vec<(FieldRef, usize)> =
            origins.iter().map(|origin| origin.field.clone()).zip(0..).collect();
        let mut audit = Vec::new();
        for field in SILVER.map(columns::added) {
            audit.push((field.clone(), origins.len()));
            origins.push(Origin {
                sources: vec![field.clone()],
                field,
                names: Vec::new(),
                how: Reading::EXACT,
            });
        }
        let formula = |name: &str,
                       sql: &Sql,
                       visible: &[(FieldRef, usize)],
                       condition: bool|
         -> Result<Formula> {
            let visible = visible.iter().chain(&audit).cloned().collect();
            let (fields, cells): (Vec<_>, Vec<usize>) =
                crate::renames::with_previous(visible, &contract.renamed_columns())
                    .into_iter()
                    .unzip();
            let compile = if condition { Session::condition } else { Session::expression };
            let expression =
                compile(session()?, &sql.text, &Fields::from(fields), &contract.session_zone);
            let expression = expression
                .map_err(|error| Error::from(error).at(format_args!("{}: {name}", sql.origin)))?;
            Ok(Formula {
                name: name.to_owned(),
                inputs: expression.inputs().iter().map(|at| cells[*at]).collect(),
                expression,
            })
        };
        let mut derived = Vec::new();
        for (name, sql) in &contract.derived {
            let formula = formula(name, sql, &visible, false)?;
            let kind = columns::result_type(name, formula.expression.data_type())
                .map_err(|error| error.at(&sql.origin))?;
            let cell = origins.len() + derived.len();
            match columns::position(&fields_of(&visible), name) {
                Some(at) => {
                    visible[at] = (columns::field(visible[at].0.name(), kind.clone()), cell)
                }
                None => visible.push((columns::field(name, kind.clone()), cell)),
            }
            derived.push((formula, kind));
        }
        let rules = contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject);
        let rules = rules
            .map(|rule| Ok((formula(&rule.name, &rule.check, &visible, true)?, rule.on_fail)))
            .collect::<Result<_>>()?;
        let deleted_when = contract
            .deleted_when
            .as_ref()
            .map(|sql| formula("deleted_when", sql, &visible, true))
            .transpose()?;
        let (fields, cells): (Vec<_>, Vec<_>) = visible.into_iter().chain(audit).unzip();
        let find = |name: &String| {
            columns::position(&fields, name)
                .ok_or_else(|| Error::Data(format!("{}: there is no column {name}", contract.file)))
        };
        let keys = contract.primary_key.iter().map(find).collect::<Result<Vec<_>>>()?;
        let watermark = contract.watermark.iter().map(find).collect::<Result<Vec<_>>>()?;
        if let Some(nested) = keys
            .iter()
            .chain(&watermark)
            .map(|at| &fields[*at])
            .find(|field| field.data_type().is_nested())
        {
            return Err(Error::Data(format!(
                "{}: {} is nested, so it cannot be a key or a watermark; derive a flat column in silver.columns",
                contract.file,
                nested.name()
            )));
        }
        let rules_of_silver: Vec<_> =
            contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject).collect();
        let has_sql = !rules_of_silver.is_empty()
            || !contract.derived.is_empty()
            || contract.deleted_when.is_some();
        let written = fingerprint(&(
            (
                &contract.columns,
                &contract.primary_key,
                &contract.watermark,
                contract.timezone.name(),
            ),
            (rules_of_silver, &contract.derived, &contract.deleted_when),
        ));
        Ok(Self {
            not_null: contract
                .columns
                .iter()
                .filter(|column| !column.nullable)
                .map(|column| find(&column.name))
                .collect::<Result<_>>()?,
            order: watermark.into_iter().chain(fields.len() - 3..fields.len()).collect(),
            // A table without SQL is not built again when SQL's meaning changes.
            fingerprint: if has_sql {
                fingerprint(&(written, MEANING, contract.session_zone.name()))
            } else {
                written
            },
            schema: Arc::new(Schema::new(fields)),
            origins,
            derived,
            rules,
            deleted_when,
            cells,
            keys,
        })
    }

    /// The position of `_metadata_row_hash`.
    pub fn hash(&self) -> usize {
        self.cells.len() - SILVER.len()
    }

    /// The position of the watermark.
    pub fn watermark(&self) -> Option<usize> {
        self.order.first().copied().filter(|at| *at < self.hash())
    }

    /// The columns that are kept of a deleted key: the key, then its order.
    pub fn tombstone(&self) -> Vec<usize> {
        self.keys
            .iter()
            .chain(self.order.iter().filter(|at| !self.keys.contains(at)))
            .copied()
            .collect()
    }
}

pub(crate) fn quarantine_schema(silver: &Schema) -> SchemaRef {
    Arc::new(Schema::new(columns::with_added(silver.fields(), &[RESCUED, FAILED_RULES])))
}

fn fields_of(visible: &[(FieldRef, usize)]) -> Vec<FieldRef> {
    visible.iter().map(|(field, _)| field.clone()).collect()
}

/// The contract's columns, and all of bronze's where it declares none or only some.
fn origins(contract: &Contract, bronze: &[FieldRef]) -> Vec<Origin> {
    let undeclared = |field: &FieldRef| Column {
        name: field.name().clone(),
        kind: None,
        nullable: true,
        previous_names: Vec::new(),
    };
    let mut columns = contract.columns.clone();
    if columns.is_empty() || contract.partial {
        let names =
            columns.iter().flat_map(|column| column.previous_names.iter().chain([&column.name]));
        let taken: Vec<_> = names.filter_map(|name| columns::position(bronze, name)).collect();
        columns.extend(
            bronze
                .iter()
                .enumerate()
                .filter(|(at, _)| !taken.contains(at))
                .map(|(_, field)| undeclared(field)),
        );
    }
    let origin = |column: Column| {
        let names: Vec<_> =
            std::iter::once(column.name.clone()).chain(column.previous_names).collect();
        let sources: Vec<_> = names
            .iter()
            .filter_map(|name| Some(bronze[columns::position(bronze, name)?].clone()))
            .collect();
        let inferred = sources.first().map_or(DataType::Utf8, |source| source.data_type().clone());
        let field = columns::field(&column.name, column.kind.as_ref().map_or(inferred, arrow_type));
        Origin {
            field,
            sources,
            names,
            how: Reading { zone: contract.timezone, declared: column.kind.is_some() },
        }
    };
    columns.into_iter().map(origin).collect()
}
