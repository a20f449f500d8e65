//! `ticklake query`.

use crate::failure::Failure;
use crate::operator;
use std::io::{self, BufWriter, Write};

use futures::TryStreamExt;
use ticklake_inspect::Answer;
use ticklake_values::{json_at, text_at};

use crate::failure::Result;
use crate::options::{self, Options};
use crate::output;

const EXAMPLES: &str = "\
Examples:
  ticklake query 'select origem, sum(receita) from gold.fato_receita group by origem'
  ticklake query 'select _metadata_failed_rules, count(*) from quarantine.reservas group by 1'
  ticklake query 'select * from control.processed_files' --json";

/// Run read-only SQL over bronze, silver, quarantine, gold, mappings, control and lineage
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Query {
    /// One SELECT
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// How many rows a table shows; --json always prints all
    #[arg(long, default_value_t = 1000)]
    max_rows: usize,
}

impl Query {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        // Its tables read as empty, which is right for an org that has yet to send its first tick.
        if let Err(lacking @ Failure::Refused(_)) = operator::require(&lake, &options.scope()).await
        {
            output::note(format_args!("note: {lacking}"));
        }
        let engine = options::engine(lake, options::settings()?);
        let answer = ticklake_inspect::query(&engine.context(&options.scope()), &self.sql).await?;
        if options.json { print_json(answer).await } else { self.print_table(answer).await }
    }

    async fn print_table(&self, mut answer: Answer) -> Result<()> {
        let mut rows = Vec::new();
        let mut numeric = Vec::new();
        while rows.len() <= self.max_rows
            && let Some(batch) = answer.batches.try_next().await?
        {
            numeric =
                batch.columns().iter().map(|column| column.data_type().is_numeric()).collect();
            let row = |at| {
                batch
                    .columns()
                    .iter()
                    .map(|column| text_at(column, at).unwrap_or_else(|| "NULL".into()))
                    .collect()
            };
            rows.extend((0..batch.num_rows()).map(row));
        }
        let cut = rows.len() > self.max_rows;
        output::table(
            &answer.columns,
            |at| numeric.get(at) == Some(&true),
            rows.into_iter().take(self.max_rows),
        )?;
        if cut {
            output::note(format_args!(
                "only the first {} rows are shown: raise --max-rows, or use --json",
                self.max_rows
            ));
        }
        Ok(())
    }
}

/// Streams the rows, so that a result of any size takes little memory.
async fn print_json(mut answer: Answer) -> Result<()> {
    let keys = distinct(&answer.columns);
    let mut out = BufWriter::new(io::stdout());
    let mut opening = "[";
    while let Some(batch) = answer.batches.try_next().await? {
        for row in 0..batch.num_rows() {
            let object: serde_json::Value = keys
                .iter()
                .zip(batch.columns())
                .map(|(key, column)| (key, json_at(column, row)))
                .collect();
            write!(out, "{}{object}", std::mem::replace(&mut opening, ",\n"))?;
        }
    }
    writeln!(out, "{}]", if opening == "[" { opening } else { "" })?;
    Ok(out.flush()?)
}

/// An object has each key once, so a repeated column name gets a number.
fn distinct(columns: &[String]) -> Vec<String> {
    let mut keys: Vec<String> = Vec::new();
    for name in columns {
        let numbered =
            (1..).map(|number| format!("{name}_{number}")).filter(|key| !columns.contains(key));
        keys.extend(std::iter::once(name.clone()).chain(numbered).find(|key| !keys.contains(key)));
    }
    keys
}
