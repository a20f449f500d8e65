//! Computes each gold table whole, from the versions that it read, and compares it with the stored one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::functions::math::{abs, isnan};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident, lit, when};
use futures::TryStreamExt;
use serde::Serialize;
use ticklake_catalog::{Catalog, gold_plan, require_plan};
use ticklake_context::{Context, Error, Result};
use ticklake_core::TableName;
use ticklake_core::model::table_id::Layer;
use ticklake_definition::GoldTable;
use ticklake_incremental::Unrepeatable;
use ticklake_journal::JournalHead;
use ticklake_sql::pack::row_hash;
use ticklake_sql::{Relation, Session};
use ticklake_state::{GoldState, GoldTableState, InputVersions};
use ticklake_values::{DOUBLE_SLACK, FLOAT_SLACK};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Equal {
        rows: u64,
    },
    /// `differing` counts the rows that only one of the two has.
    Different {
        rows: u64,
        differing: u64,
    },
    /// There is nothing that it must equal.
    Skipped {
        reason: String,
    },
    Failed {
        reason: String,
    },
}

/// Writes nothing.
pub async fn verify(cx: &Context) -> Result<BTreeMap<TableName, Verdict>> {
    let gold = JournalHead::<GoldState>::newest(cx).await?;
    let mut verdicts = BTreeMap::new();
    for (name, failure) in &gold.done.progress.failures {
        verdicts.insert(name.clone(), Verdict::Failed { reason: failure.reason.clone() });
    }
    for (name, state) in &gold.state().tables {
        if verdicts.contains_key(name) {
            continue;
        }
        let verdict =
            match Box::pin(Verifier { cx, gold: gold.state(), name, state }.verdict()).await {
                Ok(verdict) => verdict,
                Err(error) => Verdict::Failed { reason: cx.failure_reason(error)? },
            };
        verdicts.insert(name.clone(), verdict);
    }
    Ok(verdicts)
}

struct Verifier<'a> {
    cx: &'a Context,
    gold: &'a GoldState,
    name: &'a TableName,
    state: &'a GoldTableState,
}

impl Verifier<'_> {
    async fn verdict(&self) -> Result<Verdict> {
        let computed = self.whole().await?;
        if let Some(cause) = Unrepeatable::of(&computed) {
            return Ok(Verdict::Skipped { reason: cause.reason().into() });
        }
        let id = Layer::Gold.table(self.name);
        let (folder, files) = (self.cx.folder(&id), self.state.all_files());
        self.cx.check_files(&folder, &files).await?;
        let stored =
            Relation::of_files(&id.to_string(), self.state.schema.0.clone(), &folder, &files)?;
        let difference = difference(&stored, &computed)?;
        let session = self.cx.session()?;
        let differing = match count(session, &difference).await {
            Err(Error::Memory(_)) => count(&session.frugal()?, &difference).await?,
            other => other?,
        };
        let rows = self.state.rows();
        Ok(if differing == 0 {
            Verdict::Equal { rows }
        } else {
            Verdict::Different { rows, differing }
        })
    }

    /// The table as one plan, which uses none of its stored rows.
    async fn whole(&self) -> Result<Relation> {
        let table = self.declared(&self.state.inputs).await?;
        let zone = self.cx.definition(self.state.inputs.definition).await?.session_zone;
        let mut sources = Vec::new();
        for step in table.sources.iter().map(|source| &source.step) {
            let Some(output) = self.state.sources.get(step).filter(|output| output.has_columns())
            else {
                continue;
            };
            let has_run = !output.fingerprint.is_empty();
            let inputs = if has_run { &output.inputs } else { &self.state.inputs };
            let then = self.declared(inputs).await?;
            let source = then.sources.iter().find(|source| source.step == *step);
            let source = source.ok_or_else(|| Error::Data(format!("it has no source {step}")))?;
            let query = gold_plan::parse(&source.sql)?;
            let result = require_plan(self.catalog(inputs).await?.plan(&query, None).await?)?;
            let rows = gold_plan::with_origem(&then, source, &result, &zone)?;
            sources.push(rows.filter(lit(has_run))?);
        }
        self.catalog(&self.state.inputs).await?.plan_assembly(&table, &sources).await
    }

    async fn declared(&self, inputs: &InputVersions) -> Result<Arc<GoldTable>> {
        let table = self.cx.definition(inputs.definition).await?.gold.remove(self.name);
        table.ok_or_else(|| Error::Data("the definition that made it does not have it".into()))
    }

    async fn catalog(&self, inputs: &InputVersions) -> Result<Catalog<'_>> {
        let definition = self.cx.definition(inputs.definition).await?;
        Ok(Catalog::for_gold(self.cx, definition, inputs.silver.clone(), self.gold.tables.clone()))
    }
}

async fn count(session: &Session, difference: &Relation) -> Result<u64> {
    let batches: Vec<_> = session.run(difference).await?.try_collect().await?;
    let counts = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>());
    Ok(counts.flatten().sum::<i64>() as u64)
}

/// The number of rows that only one of the two has. Rows are grouped by their exact values, and a
/// group's floats are compared by their sums.
fn difference(stored: &Relation, computed: &Relation) -> Result<Relation> {
    let fields = stored.fields();
    let signed = |rows: &Relation, sign: i64| {
        let mut exact = Vec::new();
        let mut columns = vec![("sign".to_owned(), lit(sign))];
        for (at, (field, (_, column))) in fields.iter().zip(rows.columns()).enumerate() {
            let column = cast(column, field.data_type().clone());
            if !field.data_type().is_floating() {
                exact.push(column);
                continue;
            }
            let value = cast(column, DataType::Float64);
            let is_finite = abs().call(vec![value.clone()]).lt(lit(f64::INFINITY));
            exact.push(isnan().call(vec![value.clone()]));
            exact.extend([f64::INFINITY, f64::NEG_INFINITY].map(|end| value.clone().eq(lit(end))));
            columns.push((format!("float{at}"), when(is_finite, value).otherwise(lit(0.0))?));
        }
        columns.push(("exact".to_owned(), row_hash(exact)));
        rows.select(columns)
    };
    let both = signed(stored, 1)?.union(&signed(computed, -1)?)?;

    let mut totals = vec![sum(ident("sign")).alias("surplus")];
    let mut floats_differ = lit(false);
    for (at, field) in
        fields.iter().enumerate().filter(|(_, field)| field.data_type().is_floating())
    {
        let value = ident(format!("float{at}"));
        let (gap, size) = (format!("gap{at}"), format!("size{at}"));
        totals.push(sum(value.clone() * cast(ident("sign"), DataType::Float64)).alias(&gap));
        totals.push(sum(abs().call(vec![value])).alias(&size));
        let slack =
            if *field.data_type() == DataType::Float32 { FLOAT_SLACK } else { DOUBLE_SLACK };
        let allowed = (ident(size) + lit(1.0)) * lit(slack);
        floats_differ = floats_differ.or(abs().call(vec![ident(gap)]).gt(allowed));
    }
    let has_surplus = ident("surplus").not_eq(lit(0_i64));
    let differing = when(has_surplus, abs().call(vec![ident("surplus")]))
        .when(floats_differ, lit(2_i64))
        .otherwise(lit(0_i64))?;
    let groups =
        LogicalPlanBuilder::from(both.plan().clone()).aggregate([ident("exact")], totals)?;
    Ok(Relation::of_plan(groups.aggregate(Vec::<Expr>::new(), [sum(differing)])?.build()?))
}
