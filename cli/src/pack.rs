//! `ticklake pack`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ticklake_aws::Env;
use ticklake_context::DuckDb;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::{Dt, Mode, TickId};
use ticklake_pack::{PackRequest, Packed};

use crate::failure::{Failure, Result};
use crate::options::Options;
use crate::output;
use crate::sheet_flags::SheetFlags;

const EXAMPLES: &str = "\
Examples:
  ticklake pack reservas.parquet hoteis.parquet -o tick.zip
  ticklake pack export/ --mode full -o 20260508T120000__export.zip
  ticklake pack reservas='Reservas maio.csv' -o tick.zip
  ticklake pack bronze.duckdb.zip -o first.zip";

/// Build a tick from Parquet, CSV, TSV or Excel files, or from a DuckDB database
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pack {
    /// Parquet, CSV, TSV or Excel files, folders of them, DuckDB files (zipped or not), or TABLE=PATH to name the table
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The ZIP to write
    #[arg(short, long, value_name = "OUT.zip")]
    output: PathBuf,
    /// delta adds changes; full is a snapshot that replaces the tables it carries
    /// [default: delta, or full for a DuckDB file]
    #[arg(long)]
    mode: Option<Mode>,
    /// [default: the output's name if that is a tick id, else a new id from the clock]
    #[arg(long, value_name = "ID")]
    tick_id: Option<TickId>,
    /// The business date [default: the tick id's]
    #[arg(long, value_name = "YYYYMMDD")]
    dt: Option<Dt>,
    /// Passed on in the tick's messages
    #[arg(long, value_name = "ID")]
    project_id: Option<String>,
    #[command(flatten)]
    sheets: SheetFlags,
}

impl Pack {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { paths, output, mode, tick_id, dt, project_id, sheets } = self;
        let sheets = sheets.into();
        let request = PackRequest { paths, output, mode, tick_id, dt, project_id, sheets };
        let duckdb = DuckDb::new(Env::of_process().duckdb());
        let packed = ticklake_pack::pack(&request, &duckdb, SystemClock.now())
            .await
            .map_err(Failure::Refused)?;
        for warning in &packed.warnings {
            output::note(format_args!("warning: {warning}"));
        }
        if options.json { output::json(&packed) } else { print(&packed) }
    }
}

fn print(Packed { path, bytes, manifest, .. }: &Packed) -> Result<()> {
    let tick = manifest.tick_id.as_ref().map_or("", TickId::as_str);
    output::line(format_args!("{path}: {} tick {tick}, {bytes} bytes", manifest.mode))?;
    let mut rows_by_table = BTreeMap::new();
    for file in &manifest.files {
        let table = file.table.as_ref().map_or("", |table| table.as_str());
        *rows_by_table.entry(table).or_insert(0) += file.rows.unwrap_or(0);
    }
    let width = rows_by_table.keys().map(|table| table.len()).max().unwrap_or(0);
    for (table, rows) in rows_by_table {
        output::line(format_args!("  {table:width$} {rows:>10} rows"))?;
    }
    Ok(())
}
