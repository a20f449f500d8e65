//! Runs a definition's unit tests: a gold table's SQL over the given rows, with no lake.
//!
//! A silver table that a test does not give is empty. A gold table that it does not give is computed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use futures::TryStreamExt;
use serde::Serialize;
use ticklake_catalog::{Catalog, Resolved, gold_plan};
use ticklake_context::{Error, Result};
use ticklake_core::model::table_id::TableId;
use ticklake_definition::{Definition, Rows, SessionZone, UnitTest};
use ticklake_sql::Relation;
use ticklake_state::columns;
use ticklake_values::{Reading, arrow_type, convert, timestamp};

use crate::check::{Checked, check_gold, empty_lake};
use crate::compare::{comparable, is_same_row};
use crate::query::type_name;
use crate::why::{Row, names, objects};

#[derive(Clone, Debug, Default, Serialize)]
pub struct TestOutcome {
    pub name: String,
    /// `file:line`.
    pub origin: String,
    pub passed: bool,
    /// Expected, and not in the result.
    pub missing: Vec<Row>,
    pub unexpected: Vec<Row>,
    /// Why it could not be run.
    pub error: Option<String>,
}

pub async fn run_unit_tests(
    definition: &Definition,
    tests: &[UnitTest],
) -> Result<Vec<TestOutcome>> {
    let cx = empty_lake()?;
    let mut catalog = Catalog::for_gold(&cx, definition.clone(), BTreeMap::new(), BTreeMap::new());
    // That gives the gold tables their columns, so that a test can give rows for one.
    check_gold(&mut catalog, &|_, _, _| Ok(()), &mut Checked::default()).await;
    let mut outcomes = Vec::new();
    for test in tests {
        let mut outcome = TestOutcome {
            name: test.name.clone(),
            origin: test.origin.clone(),
            ..TestOutcome::default()
        };
        match Box::pin(differences(&mut catalog, test)).await {
            Ok((missing, unexpected)) => {
                outcome.passed = missing.is_empty() && unexpected.is_empty();
                outcome.missing = missing;
                outcome.unexpected = unexpected;
            }
            Err(error) => outcome.error = Some(cx.failure_reason(error)?),
        }
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

/// The missing and the unexpected rows, in the columns that the test expects.
async fn differences(catalog: &mut Catalog<'_>, test: &UnitTest) -> Result<(Vec<Row>, Vec<Row>)> {
    let zone = catalog.definition.session_zone.clone();
    catalog.given.clear();
    let mut given = BTreeMap::new();
    for (name, rows) in &test.given {
        let fields = given_fields(catalog, name, rows).await?;
        let current = TableId::parse(name).map(|id| catalog.definition.current(&id).to_string());
        let rows = Relation::of_batch(name, typed(rows, &fields, name, &zone)?)?;
        given.insert(current.unwrap_or(name.clone()), rows);
    }
    catalog.given = given;
    let result = gold_plan::as_storable(&catalog.plan_from_silver(&test.table).await?, &zone)?;

    let all = result.fields();
    let is_expected = |field: &FieldRef| {
        let mut names = test.expected.columns.iter().map(|(name, _)| name);
        test.expected.columns.is_empty()
            || names.any(|name| columns::position(std::slice::from_ref(field), name).is_some())
    };
    let positions: Vec<_> = (0..all.len()).filter(|at| is_expected(&all[*at])).collect();
    let fields: Vec<_> = positions.iter().map(|at| all[*at].clone()).collect();
    let expected = [typed(&test.expected, &fields, test.table.as_str(), &zone)?];
    let actual: Vec<RecordBatch> = catalog.cx.session()?.run(&result).await?.try_collect().await?;
    let actual =
        actual.iter().map(|rows| rows.project(&positions)).collect::<Result<Vec<_>, _>>()?;

    let with_objects = |batches: &[RecordBatch]| {
        let rows = comparable(batches, &Vec::from_iter(0..fields.len()))?;
        Ok::<_, Error>(Vec::from_iter(rows.into_iter().zip(objects(&names(&fields), batches))))
    };
    let mut unexpected = with_objects(&actual)?;
    let mut missing = Vec::new();
    for (row, object) in with_objects(&expected)? {
        match unexpected.iter().position(|(other, _)| is_same_row(&row, other)) {
            Some(at) => drop(unexpected.remove(at)),
            None => missing.push(object),
        }
    }
    Ok((missing, unexpected.into_iter().map(|(_, object)| object).collect()))
}

/// A table's own columns. Where its types are not declared, the given values choose them.
async fn given_fields(catalog: &Catalog<'_>, name: &str, rows: &Rows) -> Result<Vec<FieldRef>> {
    let mut fields = match catalog.resolve(name).await? {
        Resolved::AwaitingColumns(fields) => fields,
        Resolved::Known(table) => {
            return Ok(gold_plan::as_storable(&table, &catalog.definition.session_zone)?
                .fields()
                .to_vec());
        }
    };
    let contract = TableId::parse(name).and_then(|id| catalog.definition.contract_of(&id));
    for column in contract.iter().flat_map(|contract| &contract.columns) {
        fields.extend(
            column.kind.as_ref().map(|kind| columns::field(&column.name, arrow_type(kind))),
        );
    }
    for (name, values) in &rows.columns {
        if columns::position(&fields, name).is_none() {
            fields.push(columns::field(name, guess_type(values)));
        }
    }
    Ok(fields)
}

fn guess_type(values: &[Option<String>]) -> DataType {
    let places = |text: &String| text.split_once('.').map_or(0, |(_, digits)| digits.len().min(18));
    let Some(scale) = values.iter().flatten().map(places).max() else { return DataType::Null };
    let decimal = DataType::Decimal128(18 + scale as u8, scale as i8);
    let whole = (scale == 0).then_some(DataType::Int64);
    let others = [decimal, DataType::Boolean, DataType::Date32, timestamp()];
    let holds_all = |kind: &DataType| {
        convert(&texts(values), kind, Reading::EXACT)
            .is_ok_and(|converted| converted.lost.is_empty())
    };
    whole.into_iter().chain(others).find(holds_all).unwrap_or(DataType::Utf8)
}

fn texts(values: &[Option<String>]) -> ArrayRef {
    Arc::new(values.iter().map(Option::as_deref).collect::<StringArray>())
}

/// `rows` with the columns `fields`, which are those of `table`.
fn typed(rows: &Rows, fields: &[FieldRef], table: &str, zone: &SessionZone) -> Result<RecordBatch> {
    let mut how = Reading { declared: true, ..Reading::EXACT };
    if let SessionZone::One(zone) = zone {
        how.zone = *zone;
    }
    let nulls = |field: &FieldRef| new_null_array(field.data_type(), rows.origins.len());
    let mut arrays: Vec<_> = fields.iter().map(nulls).collect();
    for (name, values) in &rows.columns {
        let at = columns::position(fields, name).ok_or_else(|| {
            Error::Data(format!(
                "{}: {table} has no column {name}: correct the name",
                rows.origins[0]
            ))
        })?;
        let kind = fields[at].data_type();
        if kind.is_null() {
            continue;
        }
        let converted = convert(&texts(values), kind, how)?;
        if let Some(row) = converted.lost.first() {
            let (origin, kind) = (&rows.origins[*row], type_name(kind));
            return Err(Error::Data(format!(
                "{origin}: the value of {name} is no {kind}: correct it"
            )));
        }
        arrays[at] = converted.array;
    }
    let columns = fields.iter().zip(arrays).map(|(field, array)| (field.name(), array, true));
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}
