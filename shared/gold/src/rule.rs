//! Finds the rows that fail a rule. They are stored and kept up to date as a source's are, so a
//! rule costs the change wherever its SQL can be maintained.

use ticklake_catalog::{Catalog, gold_plan, graph, require_plan};
use ticklake_context::{Error, Result, fingerprint};
use ticklake_definition::names::{folded, identifier};
use ticklake_definition::{GoldRule, GoldTable};
use ticklake_state::{InputVersions, SourceOutput};
use ticklake_tables::DeltaSchema;

use crate::damage;
use crate::inputs::{News, Tables, common_basis, versions_read};
use crate::place::Place;
use crate::recipe::Subject;
use crate::start::Due;
use crate::step::{Setting, Step};

pub(crate) struct RuleRun<'a> {
    pub setting: &'a Setting<'a>,
    pub catalog: &'a Catalog<'a>,
    pub news: &'a News<'a>,
    pub table: &'a GoldTable,
    pub rule: &'a GoldRule,
    /// The entry in the making and its definition, with no table read yet.
    pub now: InputVersions,
}

impl RuleRun<'_> {
    pub async fn evaluate(self, before: Option<SourceOutput>) -> Result<SourceOutput> {
        let inputs = self.catalog.input_fingerprints(self.names());
        let fingerprint = fingerprint(&(self.basis(), inputs));
        let is_current = |output: &&SourceOutput| {
            output.fingerprint == fingerprint && !output.memory.is_due(self.setting.now)
        };
        if let Some(output) = before.as_ref().filter(is_current) {
            return Ok(output.clone());
        }
        let mut output = self.run(before.as_ref(), false).await;
        // As for a table, only what the plain SQL makes of the present rows counts.
        if output.as_ref().is_err_and(|error| !matches!(error, Error::TooLarge)) {
            self.setting.staging.discard().await;
            output = self.run(None, true).await;
        }
        match output {
            Ok(output) => Ok(SourceOutput { fingerprint, ..output }),
            Err(error) => {
                let error = damage::explain(self.catalog, self.names(), error).await;
                Err(error.in_sql(&self.rule.failing_rows))
            }
        }
    }

    async fn run(
        &self,
        before: Option<&SourceOutput>,
        is_second_try: bool,
    ) -> Result<SourceOutput> {
        let cx = self.catalog.cx;
        let relation = require_plan(self.catalog.plan_rule(self.table, self.rule).await?)?;
        let schema = DeltaSchema(gold_plan::stored_schema(&relation)?);
        let tables = Tables::behind(self.catalog, self.names()).await?;
        let due = Due {
            basis: fingerprint(&(self.basis(), &tables.basis)),
            tables,
            other_bytes: 0,
            before: before.map(|before| (&before.inputs, &before.memory)),
            is_asked_for: false,
        };
        let mut step = Step::new(self.setting, due.start(cx, self.news, is_second_try).await?)?;
        let place = Place::beside_table(cx, &self.setting.id, schema.0.clone());
        let old =
            before.filter(|before| before.schema == schema).map(|before| before.stored.clone());
        let subject = Subject::Rule(self.rule.name.clone());
        let mut stored = step.write(&self.rule.name, subject, &relation, &place, old).await?.stored;
        stored.files.iter_mut().for_each(|file| file.stats = None);
        let (memory, _) = step.finish(None);
        let inputs = versions_read(self.catalog, &self.now, self.names());
        Ok(SourceOutput { schema, stored, memory, inputs, ..SourceOutput::default() })
    }

    fn names(&self) -> Vec<String> {
        graph::names_in_rule(self.table, self.rule)
    }

    fn basis(&self) -> String {
        fingerprint(&(common_basis(self.catalog, &self.now), &self.rule.failing_rows))
    }
}

/// It quotes no value, since a status is shown where rows are not.
pub(crate) fn rejection(table: &GoldTable, rule: &GoldRule, rows: u64) -> String {
    let in_sql = |name: &str| {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_plain { name.to_owned() } else { identifier(&folded(name)) }
    };
    let fail = if rows == 1 { "1 row fails".to_owned() } else { format!("{rows} rows fail") };
    format!(
        "gold.{}, rule {}: {fail} it, which a query of failures.{}.{} shows; correct the data or {}",
        table.table,
        rule.name,
        in_sql(table.table.as_str()),
        in_sql(&rule.name),
        table.file
    )
}
