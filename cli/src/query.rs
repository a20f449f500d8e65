//! `ticklake query`.

mod formats;
mod workbook;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use futures::TryStreamExt;
use ticklake_context::Context;
use ticklake_inspect::Answer;

pub use self::formats::objects;
use crate::failure::{Failure, Result};
use crate::fleet::Fleet;
use crate::options::{self, Options};
use crate::output_file::OutputFile;
use crate::{operator, output};

const EXAMPLES: &str = "\
Examples:
  ticklake query 'select origem, sum(receita) from gold.fato_receita group by origem'
  ticklake query 'select * from gold.fato_receita' --at 2026-04 -o april.xlsx
  ticklake query 'select org_id, count(*) from silver.reservas group by org_id' --all-orgs
  ticklake query 'show tables'
  ticklake query 'describe silver.reservas'
  ticklake query 'select * from control.processed_files' --json";

/// Run read-only SQL over bronze, silver, quarantine, gold, mappings, control and lineage
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Query {
    /// One SELECT, `show tables`, or `describe TABLE`
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// Read the tables as they were when this tick was done, or as this pin keeps them
    #[arg(long, value_name = "TICK|PIN")]
    at: Option<String>,
    /// By default, what -o's extension says, else a table
    #[arg(long)]
    format: Option<Format>,
    /// Write the result to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many rows a table shows; the other formats always have all
    #[arg(long, default_value_t = 1000)]
    max_rows: usize,
    /// Read every org's tables as one, each with a column org_id
    #[arg(long, conflicts_with = "at")]
    all_orgs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Parquet,
    Xlsx,
}

impl Query {
    pub async fn run(self, options: &Options) -> Result<()> {
        let format = self.format(options)?;
        let answer = Box::pin(self.answer(options)).await?;
        let Some(path) = &self.output else {
            return self.write(answer, format, io::stdout()).await;
        };
        let (file, handle) = OutputFile::create(path)?;
        self.write(answer, format, handle).await?;
        file.finish()
    }

    async fn answer(&self, options: &Options) -> Result<Answer> {
        let lake = options.read_lake()?;
        let cx = &options::engine(lake.clone(), options::settings()?).context(&options.scope());
        if self.all_orgs {
            let scopes = Fleet { all_orgs: true }.scopes(options, &lake).await?;
            let orgs = scopes.into_iter().map(|scope| scope.org).collect();
            let nobody = uuid::Uuid::new_v4().simple().to_string().parse();
            let cx = cx.of_org(&nobody.map_err(Failure::refused)?);
            return Ok(ticklake_inspect::query_all_orgs(&cx, orgs, &self.sql).await?);
        }
        // Its tables read as empty, which is right for an org that has yet to send its first tick.
        if let Err(lacking @ Failure::Refused(_)) = operator::require(&lake, &options.scope()).await
        {
            output::note(format_args!("note: {lacking}"));
        }
        Ok(match &self.at {
            Some(moment) => {
                note_later_ticks(cx, moment).await?;
                ticklake_inspect::query_at(cx, &self.sql, moment).await?
            }
            None => ticklake_inspect::query(cx, &self.sql).await?,
        })
    }

    fn format(&self, options: &Options) -> Result<Format> {
        let by_extension = |path: &Path| Format::from_str(path.extension()?.to_str()?, true).ok();
        let named = self.format.or(self.output.as_deref().and_then(by_extension));
        match (named.or(options.json.then_some(Format::Json)), &self.output) {
            (None | Some(Format::Table), Some(_)) => Err(Failure::Usage(
                "-o needs --format csv, parquet, xlsx or json, or a name that ends so".into(),
            )),
            (Some(Format::Parquet | Format::Xlsx), None) if io::stdout().is_terminal() => {
                Err(Failure::Usage("that format is not text: add -o FILE".into()))
            }
            (format, _) => Ok(format.unwrap_or(Format::Table)),
        }
    }

    async fn write(&self, answer: Answer, format: Format, out: impl Write + Send) -> Result<()> {
        match format {
            Format::Table => self.print_table(answer).await,
            Format::Json => formats::json(answer, out).await,
            Format::Csv => formats::csv(answer, out).await,
            Format::Parquet => formats::parquet(answer, out).await,
            Format::Xlsx => workbook::write(answer, out).await,
        }
    }

    async fn print_table(&self, mut answer: Answer) -> Result<()> {
        let mut batches = Vec::new();
        let mut rows = 0;
        while rows <= self.max_rows
            && let Some(batch) = answer.batches.try_next().await?
        {
            rows += batch.num_rows();
            batches.push(batch);
        }
        output::rows(&answer.schema, &batches, self.max_rows)?;
        if rows > self.max_rows {
            output::note(format_args!(
                "only the first {} rows are shown: raise --max-rows, or use --json",
                self.max_rows
            ));
        }
        Ok(())
    }
}

/// No table ever was as a tick alone would have left it, where others were done with it.
pub async fn note_later_ticks(cx: &Context, moment: &str) -> Result<()> {
    if let Some(later) = ticklake_inspect::done_together_with(cx, moment).await? {
        output::note(format_args!(
            "note: {moment} was done together with later ticks, from {later} on, so the tables of that moment have their rows too"
        ));
    }
    Ok(())
}
