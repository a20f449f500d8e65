//! How a step came by the part that it is computing, so that another machine can make the same plan.
//!
//! That machine plans the same SQL of the same definition, over tables with the same columns, and
//! cuts it in the same way. The part's shape then shows that it has arrived at the same plan.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use ticklake_catalog::gold_plan::{self, THIS};
use ticklake_catalog::{Catalog, require_plan};
use ticklake_context::{Context, Error, Result};
use ticklake_core::TableName;
use ticklake_definition::GoldTable;
use ticklake_incremental::{Cutter, Part, Unrepeatable, Way};
use ticklake_jobs::PackedSchema;
use ticklake_sql::Relation;

use crate::assemble::{enriched, input_name, unmatched_counts, with_untyped};

/// Each relation that a step can be asked for. Mappings and enrichments are known by their positions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Subject {
    Source(String),
    /// The rows that fail it.
    Rule(String),
    /// The values that a mapping lacks, with their counts.
    Unmatched(usize),
    /// One source's share of a table that has no enrichment.
    Mapped(String),
    /// A table that has some.
    Enriched,
    /// Of an enrichment's rows.
    Count(usize),
    /// One side of a proof that an enrichment keeps every row.
    Digest {
        enrichment: usize,
        proof: usize,
        side: usize,
    },
}

/// The columns of what a step reads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Columns {
    pub tables: BTreeMap<String, PackedSchema>,
    /// For the step that assembles a table: its sources that have columns, in order.
    pub sources: Vec<SourceColumns>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SourceColumns {
    pub step: String,
    pub schema: PackedSchema,
    pub untyped: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub definition: u64,
    pub table: TableName,
    pub now: DateTime<Utc>,
    pub columns: Columns,
    pub is_cut: bool,
    /// What the step has planned so far. A relation shares its equal parts with those before it.
    pub subjects: Vec<Subject>,
    /// The name of the hidden part that is meant; `None` for the last subject's own rows.
    pub hidden: Option<String>,
}

impl Recipe {
    /// The optimised plan, which reads no files yet. `None` if it has come out in another shape.
    pub async fn follow(&self, cx: &Context, shape: &str) -> Result<Option<LogicalPlan>> {
        let definition = cx.definition(self.definition).await?;
        let table = definition.gold.get(&self.table).cloned().ok_or_else(differs)?;
        let mut catalog = Catalog::for_gold(cx, definition, BTreeMap::new(), BTreeMap::new());
        for (name, schema) in &self.columns.tables {
            catalog.given.insert(name.clone(), without_files(name, schema)?);
        }
        let session = cx.session()?.at(self.now);
        let mut cutter = Cutter::default();
        let mut last = None;
        for subject in &self.subjects {
            let relation = self.relation(&catalog, &table, subject).await?;
            let plan = session.optimize(&relation)?;
            let is_cut = self.is_cut && Unrepeatable::of(&relation).is_none();
            last = Some(if is_cut { cutter.cut(&plan)? } else { Part { plan, way: Way::Rows } });
        }
        let part = match &self.hidden {
            Some(name) => cutter.hidden.into_iter().find(|it| it.0 == *name).map(|(_, part)| part),
            None => last,
        };
        Ok(part.filter(|part| part.shape() == shape).map(|part| part.plan))
    }

    async fn relation(
        &self,
        catalog: &Catalog<'_>,
        table: &GoldTable,
        subject: &Subject,
    ) -> Result<Relation> {
        let zone = &catalog.definition.session_zone;
        match subject {
            Subject::Source(step) => {
                let source =
                    table.sources.iter().find(|it| it.step == *step).ok_or_else(differs)?;
                let result =
                    require_plan(catalog.plan(&gold_plan::parse(&source.sql)?, None).await?)?;
                gold_plan::with_origem(table, source, &result, zone)
            }
            Subject::Rule(name) => {
                let rule = table.rules.iter().find(|it| it.name == *name).ok_or_else(differs)?;
                require_plan(catalog.plan_rule(table, rule).await?)
            }
            Subject::Unmatched(at) => {
                let lookup = table.lookups.get(*at).ok_or_else(differs)?;
                let united = gold_plan::unite(&self.aligned(catalog)?)?;
                unmatched_counts(lookup, &gold_plan::with_mappings(&table.lookups[..*at], &united)?)
            }
            Subject::Mapped(step) => {
                let at = self.columns.sources.iter().position(|it| it.step == *step);
                let rows = self.aligned(catalog)?.swap_remove(at.ok_or_else(differs)?);
                gold_plan::as_declared(
                    table,
                    &gold_plan::with_mappings(&table.lookups, &rows)?,
                    zone,
                )
            }
            Subject::Enriched => {
                let rows = self.after(catalog, table, table.enrichments.len()).await?;
                gold_plan::as_declared(table, &rows, zone)
            }
            Subject::Count(at) => {
                Ok(self.after(catalog, table, at + 1).await?.count_by(Vec::new())?)
            }
            Subject::Digest { enrichment, proof, side } => {
                let this = self.after(catalog, table, *enrichment).await?;
                let result = self.after(catalog, table, enrichment + 1).await?;
                let proofs = result.proofs_of_kept_rows(THIS, &this)?.unwrap_or_default();
                proofs.get(*proof).and_then(|sides| sides.get(*side)).cloned().ok_or_else(differs)
            }
        }
    }

    fn aligned(&self, catalog: &Catalog<'_>) -> Result<Vec<Relation>> {
        let rows = self.columns.sources.iter().map(|source| {
            with_untyped(without_files(&input_name(&source.step), &source.schema)?, &source.untyped)
        });
        gold_plan::align(&rows.collect::<Result<Vec<_>>>()?, &catalog.definition.session_zone)
    }

    /// The table after its mappings and so many of its `enrichments`.
    async fn after(
        &self,
        catalog: &Catalog<'_>,
        table: &GoldTable,
        enrichments: usize,
    ) -> Result<Relation> {
        let united = gold_plan::unite(&self.aligned(catalog)?)?;
        let mut this = gold_plan::with_mappings(&table.lookups, &united)?;
        for enrichment in table.enrichments.iter().take(enrichments) {
            this = enriched(catalog, &enrichment.sql, &this).await?;
        }
        Ok(this)
    }
}

fn without_files(name: &str, schema: &PackedSchema) -> Result<Relation> {
    Ok(Relation::of_files(name, schema.0.clone(), &Default::default(), &[])?)
}

fn differs() -> Error {
    Error::of_cluster(
        "it plans this SQL otherwise than its coordinator; run one build of ticklake on both",
    )
}
