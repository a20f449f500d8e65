//! `ticklake preview`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};
use ticklake_core::model::spelling::nearest;
use ticklake_core::model::table_id::{Layer, TableId};
use ticklake_definition::{Change, Definition, OnFail};
use ticklake_engine::preview::{self, Sample, TablePreview};
use ticklake_inspect::RuleResult;

use crate::differences::differences;
use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::output::{self, counted};
use crate::{definition, operator, query};

/// Run a definition that is not deployed on an org's data, and show one table; writes nothing
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  ticklake preview examples/hotel/definition fato_receita --org acme"
)]
pub struct Preview {
    /// The definition's folder
    #[arg(value_name = "DEFINITION")]
    dir: PathBuf,
    /// A gold table or view, or silver.<table>
    table: String,
    /// How many rows each list shows
    #[arg(long, default_value_t = 20)]
    max_rows: usize,
}

impl Preview {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (bundle, _) = definition::validate(&self.dir, options).await?;
        let id = self.find(&bundle.definition(Some(&options.org)).map_err(Failure::refused)?)?;
        let lake = options.read_lake()?;
        operator::require(&lake, &options.scope()).await?;
        let change = Change::Deploy { bundle, orgs: BTreeSet::new() };
        let plan = ticklake_definition::plan(&lake, &options.pipeline, &change).await?;
        let cx = options::engine(lake, options::settings()?).context(&options.scope());
        let preview = Box::pin(preview::table(&cx, &plan, &id, self.max_rows)).await?;
        if options.json {
            print_json(&id, &preview)?
        } else {
            self.print(&id, &preview)?
        }

        let rejecting = preview.rules.iter().filter(|rule| rule.rejects());
        let names: Vec<_> = rejecting.map(|rule| rule_name(&id, rule)).collect();
        if names.is_empty() {
            return Ok(());
        }
        Err(Failure::Refused(format!(
            "{id} would not be published, since it fails {}",
            names.join(", ")
        )))
    }

    fn find(&self, definition: &Definition) -> Result<TableId> {
        let name = self.table.to_lowercase();
        let gold = definition.gold.keys().map(|name| Layer::Gold.table(name));
        let known: Vec<_> =
            gold.chain(definition.contracts.keys().map(|name| Layer::Silver.table(name))).collect();
        if let Some(id) = known.iter().find(|id| id.to_string() == name || id.name.as_str() == name)
        {
            return Ok(id.clone());
        }
        let remedy = match nearest(&name, known.iter().map(|id| id.name.to_string())) {
            Some(meant) => format!("did you mean {meant}?"),
            None => "name one of its gold tables, or silver.<table>".into(),
        };
        Err(Failure::Refused(format!("{} has no table {name}: {remedy}", self.dir.display())))
    }

    fn print(&self, id: &TableId, preview: &TablePreview) -> Result<()> {
        output::rows(&preview.rows.schema, &preview.rows.batches, self.max_rows)?;
        let mut lines = vec![format!("{id}: the same as the published rows")];
        if let Some(changes) = &preview.changes {
            lines = differences(changes);
            lines.extend(changes.breaking.iter().map(|what| format!("{id}: {what}")));
        }
        lines.iter().try_for_each(output::line)?;
        for (heading, sample) in [
            ("Only in the preview", &preview.added),
            ("Only in the published table", &preview.removed),
        ] {
            let has_rows =
                |sample: &&Sample| sample.batches.iter().any(|batch| batch.num_rows() > 0);
            if let Some(Sample { schema, batches }) = sample.as_ref().filter(has_rows) {
                output::line(format_args!("\n{heading}"))?;
                output::rows(schema, batches, self.max_rows)?;
            }
        }
        for rule in &preview.rules {
            let result = match rule.failed {
                None => "did not run".into(),
                Some(0) => "passes".into(),
                Some(rows) if rule.rejects() => format!("fails on {}", counted(rows, "row")),
                Some(rows) => format!("warns of {}", counted(rows, "row")),
            };
            output::line(format!("rule {} {result}", rule_name(id, rule)))?;
        }
        Ok(())
    }
}

/// With its table, where that is not the previewed one.
fn rule_name(previewed: &TableId, rule: &RuleResult) -> String {
    if rule.table == previewed.name {
        return rule.rule.clone();
    }
    format!("{} of gold.{}", rule.rule, rule.table)
}

fn print_json(id: &TableId, preview: &TablePreview) -> Result<()> {
    let objects = |sample: Option<&Sample>| -> Vec<Value> {
        let Some(Sample { schema, batches }) = sample else { return Vec::new() };
        batches.iter().flat_map(|batch| query::objects(schema, batch)).collect()
    };
    let rule = |rule: &RuleResult| {
        let on_fail = if rule.on_fail == OnFail::Warn { "warn" } else { "reject" };
        json!({"table": rule.table, "rule": rule.rule, "on_fail": on_fail, "failed": rule.failed})
    };
    output::json(&json!({
        "table": id,
        "rows": objects(Some(&preview.rows)),
        "changes": preview.changes,
        "added": objects(preview.added.as_ref()),
        "removed": objects(preview.removed.as_ref()),
        "rules": Vec::from_iter(preview.rules.iter().map(rule)),
    }))
}
