//! A contract compiled against the columns that bronze has.
//!
//! While a row is judged it is a list of *cells*: one for each of the contract's columns, one for
//! each audit column, and then one for each derived column. Silver's columns are a choice among
//! those. With `silver.columns: {name: "upper(name)"}`, the cells are `id`, `name`, the four audit
//! columns and the new `name`, and silver's second column shows the last cell.

use arrow::array::ArrayRef;
use std::collections::BTreeMap;
use std::sync::Arc;
use ticklake_values::{Inferred, watermark_order};
use ticklake_zones::Tz;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use ticklake_context::{Context, Error, Result, fingerprint};
use ticklake_definition::{Contract, OnFail, Rule, SessionZone, Sql};
use ticklake_sql::{Expression, MEANING, Session};
use ticklake_state::{BronzeTableState, columns};

use crate::sources::{ColumnSource, column_sources};
use crate::visible::VisibleColumns;

/// An expression, and the cells that it reads.
pub struct Formula {
    pub(crate) name: String,
    pub expression: Expression,
    pub inputs: Vec<usize>,
}

pub struct CompiledContract {
    /// The cells that come from bronze, the audit columns last.
    pub sources: Vec<ColumnSource>,
    /// The cells after those, each with the type that it is stored as.
    pub derived: Vec<(Formula, DataType)>,
    /// All but the `reject` rules, which bronze has applied.
    pub rules: Vec<(Formula, OnFail)>,
    pub deleted_when: Option<Formula>,
    /// Whether bronze has [`columns::DELETED`], by which a sender marks rows as deletions.
    pub(crate) has_deletion_marks: bool,
    /// Silver's columns, the audit columns last.
    pub schema: SchemaRef,
    /// The cell that each of silver's columns shows.
    pub cells: Vec<usize>,
    /// These three are positions in `schema`.
    pub keys: Vec<usize>,
    pub not_null: Vec<usize>,
    /// The columns that order a key's rows: the watermark if any, then tick, file and row.
    pub order: Vec<usize>,
    /// Of the contract's times that have none.
    pub zone: Tz,
    /// Whether `freshness` limits its age.
    pub keeps_newest_watermark: bool,
    /// Changes when the same bronze rows could give other silver rows.
    pub fingerprint: String,
}

impl CompiledContract {
    pub fn for_table(cx: &Context, contract: &Contract, bronze: &BronzeTableState) -> Result<Self> {
        Self::with_inferred(cx, contract, &bronze.source_fields(), &bronze.inferred)
    }

    /// For a source that has the columns `bronze`, of which none has widened.
    pub fn compile(cx: &Context, contract: &Contract, bronze: &[FieldRef]) -> Result<Self> {
        Self::with_inferred(cx, contract, bronze, &BTreeMap::new())
    }

    fn with_inferred(
        cx: &Context,
        contract: &Contract,
        bronze: &[FieldRef],
        inferred: &BTreeMap<String, Inferred>,
    ) -> Result<Self> {
        let mut sources = column_sources(contract, bronze, inferred);
        let own_fields = sources.iter().map(|source| source.field.clone()).collect();
        let mut compiler = Compiler {
            cx,
            contract,
            first_audit_cell: sources.len(),
            own_columns: VisibleColumns::in_order(own_fields),
        };
        sources.extend(columns::SILVER.map(ColumnSource::audit));

        let derived = compiler.derive_columns(sources.len())?;
        let mut rules = Vec::new();
        for rule in silver_rules(contract) {
            rules.push((compiler.condition(&rule.name, &rule.check)?, rule.on_fail));
        }
        let deleted_when = contract.deleted_when.as_ref();
        let deleted_when =
            deleted_when.map(|sql| compiler.condition("deleted_when", sql)).transpose()?;

        let VisibleColumns { fields, positions: cells } = compiler.with_audit_columns();
        let keys = find_flat_columns(contract, &fields, &contract.primary_key)?;
        let mut order = find_flat_columns(contract, &fields, contract.watermark.as_slice())?;
        order.extend(fields.len() - PLACE_COLUMNS..fields.len());
        let required = contract.columns.iter().filter(|column| !column.nullable);
        let not_null = required.map(|column| find_column(contract, &fields, &column.name));
        let has_text_watermark =
            contract.watermark.is_some() && fields[order[0]].data_type() == &DataType::Utf8;
        Ok(Self {
            zone: contract.timezone,
            has_deletion_marks: bronze.iter().any(|field| field.name() == columns::DELETED),
            keeps_newest_watermark: contract.freshness.max_watermark_age_minutes.is_some(),
            not_null: not_null.collect::<Result<_>>()?,
            fingerprint: contract_fingerprint(contract, has_text_watermark),
            schema: Arc::new(Schema::new(fields)),
            sources,
            derived,
            rules,
            deleted_when,
            cells,
            keys,
            order,
        })
    }

    /// How many columns silver has.
    pub fn column_count(&self) -> usize {
        self.cells.len()
    }

    /// The position of `_metadata_row_hash`, the first of the audit columns.
    pub fn row_hash_column(&self) -> usize {
        self.column_count() - columns::SILVER.len()
    }

    /// Whether one of silver's columns is one of the source's, which the row hash covers.
    pub fn is_in_row_hash(&self, column: usize) -> bool {
        self.cells[column] < self.sources.len() - columns::SILVER.len()
    }

    pub fn tick_id_column(&self) -> usize {
        self.row_hash_column() + 1
    }

    pub fn source_file_column(&self) -> usize {
        self.row_hash_column() + 2
    }

    pub fn source_row_column(&self) -> usize {
        self.row_hash_column() + 3
    }

    /// The tick, the file and the row, which say where a row was uploaded.
    pub fn place_columns(&self) -> &[usize] {
        &self.order[self.order.len() - PLACE_COLUMNS..]
    }

    /// The position of the watermark, if the contract has one.
    pub fn watermark(&self) -> Option<usize> {
        (self.order.len() > PLACE_COLUMNS).then(|| self.order[0])
    }

    /// The same, if it is a date or a timestamp, and so can say when a version began.
    pub fn time_watermark(&self) -> Option<usize> {
        self.watermark().filter(|at| {
            matches!(self.schema.field(*at).data_type(), DataType::Date32 | DataType::Timestamp(..))
        })
    }

    /// One of the columns of [`Self::order`], as values that compare as they should.
    pub fn comparable(&self, column: usize, values: ArrayRef) -> ArrayRef {
        if Some(column) == self.watermark() { watermark_order(&values, self.zone) } else { values }
    }

    /// Whether a row may delete its key and have no watermark. Such a *bare delete* cannot be ranked
    /// among the key's rows, so it removes all that were uploaded before it, and none after.
    pub fn may_have_bare_deletes(&self) -> bool {
        self.watermark().is_some() && (self.deleted_when.is_some() || self.has_deletion_marks)
    }

    /// The columns that are kept of a deleted key: the key, then its order.
    pub fn tombstone_columns(&self) -> Vec<usize> {
        let order = self.order.iter().filter(|at| !self.keys.contains(at));
        self.keys.iter().chain(order).copied().collect()
    }
}

/// The last three audit columns: tick, file and row.
const PLACE_COLUMNS: usize = 3;

struct Compiler<'a> {
    cx: &'a Context,
    contract: &'a Contract,
    /// The contract's columns, and those that have been derived so far.
    own_columns: VisibleColumns,
    first_audit_cell: usize,
}

impl Compiler<'_> {
    /// Each may read those before it.
    fn derive_columns(&mut self, first_cell: usize) -> Result<Vec<(Formula, DataType)>> {
        let mut derived = Vec::new();
        for (name, sql) in &self.contract.derived {
            let formula = self.formula(name, sql, Session::expression)?;
            let kind = columns::result_type(name, formula.expression.data_type())
                .map_err(|error| error.at(&sql.origin))?;
            self.own_columns.replace_or_push(name, kind.clone(), first_cell + derived.len());
            derived.push((formula, kind));
        }
        Ok(derived)
    }

    fn condition(&self, name: &str, sql: &Sql) -> Result<Formula> {
        self.formula(name, sql, Session::condition)
    }

    fn formula(
        &self,
        name: &str,
        sql: &Sql,
        plan: fn(&Session, &str, &Fields, &SessionZone) -> ticklake_sql::Result<Expression>,
    ) -> Result<Formula> {
        let visible =
            self.with_audit_columns().with_previous_names(&self.contract.renamed_columns());
        let fields = Fields::from(visible.fields);
        let expression = plan(self.cx.session()?, &sql.text, &fields, &self.contract.session_zone)
            .map_err(|error| Error::from(error).at(format_args!("{}: {name}", sql.origin)))?;
        let inputs = expression.inputs().iter().map(|at| visible.positions[*at]).collect();
        Ok(Formula { name: name.to_owned(), expression, inputs })
    }

    fn with_audit_columns(&self) -> VisibleColumns {
        let mut all = self.own_columns.clone();
        for (name, cell) in columns::SILVER.into_iter().zip(self.first_audit_cell..) {
            all.push(columns::added(name), cell);
        }
        all
    }
}

fn silver_rules(contract: &Contract) -> impl Iterator<Item = &Rule> {
    contract.rules.iter().filter(|rule| rule.on_fail != OnFail::Reject)
}

fn find_column(contract: &Contract, fields: &[FieldRef], name: &str) -> Result<usize> {
    columns::position(fields, name)
        .ok_or_else(|| Error::Data(format!("{}: there is no column {name}", contract.file)))
}

/// For a key or a watermark, whose values are compared.
fn find_flat_columns(
    contract: &Contract,
    fields: &[FieldRef],
    names: &[String],
) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let at = find_column(contract, fields, name)?;
        if fields[at].data_type().is_nested() {
            return Err(Error::Data(format!(
                "{}: {} is nested, so it cannot be a key or a watermark; derive a flat column in silver.columns",
                contract.file,
                fields[at].name()
            )));
        }
        positions.push(at);
    }
    Ok(positions)
}

/// The tuples' shape is part of the stored value: another would rebuild every lake's tables.
fn contract_fingerprint(contract: &Contract, has_text_watermark: bool) -> String {
    let rules: Vec<_> = silver_rules(contract).collect();
    let has_sql =
        !rules.is_empty() || !contract.derived.is_empty() || contract.deleted_when.is_some();
    let layout =
        (&contract.columns, &contract.primary_key, &contract.watermark, contract.timezone.name());
    let sql = (rules, &contract.derived, &contract.deleted_when);
    let mut as_written = fingerprint(&(layout, sql));
    // The first release ordered such a watermark by its bytes, missed updates under a column's
    // previous name, and kept no newest watermark.
    let has_renames = !contract.renamed_columns().is_empty();
    let keeps_newest_watermark = contract.freshness.max_watermark_age_minutes.is_some();
    if has_text_watermark || has_renames || keeps_newest_watermark {
        as_written = fingerprint(&(as_written, keeps_newest_watermark));
    }
    // A table without SQL is not built again when SQL's meaning changes.
    if has_sql {
        fingerprint(&(as_written, MEANING, contract.session_zone.name()))
    } else {
        as_written
    }
}
