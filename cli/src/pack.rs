//! `ticklake pack`: files become one tick, with a manifest that vouches for each of them.
//!
//! Data is streamed, and the ZIP appears under its name only once it is whole.

mod database;
mod delimited;
pub mod inputs;

use std::fmt;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Serialize;
use sha2::{Digest, Sha256};
use ticklake_core::admission::DEFAULT_MAX_ZIP_BYTES;
use ticklake_core::archive::Archive;
use ticklake_core::manifest::{self, ListedFile, Manifest};
use ticklake_core::{Dt, Mode, TickId};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

pub use self::delimited::is_converted;
use self::inputs::Input;
use crate::failure::Failure;
use crate::options::Options;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  ticklake pack reservas.parquet hoteis.parquet -o tick.zip
  ticklake pack export/ --mode full -o 20260508T120000__export.zip
  ticklake pack reservas='Reservas maio.csv' -o tick.zip
  ticklake pack bronze.duckdb.zip -o first.zip";

/// Build a tick from Parquet, CSV or TSV files, or from a DuckDB database
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pack {
    /// Parquet, CSV or TSV files, folders of them, DuckDB files (zipped or not), or TABLE=PATH to name the table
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
}

#[derive(Debug, Serialize)]
struct Packed {
    path: String,
    bytes: u64,
    #[serde(flatten)]
    manifest: Manifest,
    warnings: Vec<String>,
}

impl Pack {
    pub async fn run(mut self, options: &Options) -> crate::failure::Result<()> {
        let opened = database::open_all(&mut self).await.map_err(Failure::Refused)?;
        let mut done = pack(&self, Utc::now()).map_err(Failure::Refused)?;
        done.warnings.extend(opened.warnings);
        done.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        if options.json { output::json(&done) } else { output::line(done) }
    }
}

/// The error names the file at fault and the remedy.
fn pack(args: &Pack, now: DateTime<Utc>) -> Result<Packed, String> {
    let tick = tick_id(args, now)?;
    let mut warnings = Vec::new();
    let inputs = inputs::collect(&args.paths, &mut warnings)?;
    let output = &args.output;
    if output.is_dir() || output.extension().is_none_or(|end| !end.eq_ignore_ascii_case("zip")) {
        return Err(format!("{}: give -o a file name that ends in .zip", output.display()));
    }
    let unwritable = |error| unwritable(output, error);
    let mut draft = draft_beside(output).map_err(unwritable)?;
    let mut manifest = Manifest {
        dt: Some(args.dt.clone().unwrap_or_else(|| tick.dt())),
        tick_id: Some(tick),
        mode: args.mode.unwrap_or(Mode::Delta),
        project_id: args.project_id.clone(),
        org_id: None,
        pipeline: None,
        files: Vec::new(),
        total_rows: Default::default(),
        continues: None,
    };

    let mut zip = ZipWriter::new(BufWriter::new(draft.as_file_mut()));
    for input in &inputs {
        manifest.files.push(add(&mut zip, input, output)?);
    }
    finish(zip, &manifest).map_err(unwritable)?;
    // What the intake would refuse is better refused here.
    Archive::read(BufReader::new(draft.as_file())).map_err(|error| error.to_string())?;
    let written = draft.persist(output).map_err(|error| unwritable(error.error))?;
    let bytes = written.metadata().map_err(unwritable)?.len();
    if bytes > DEFAULT_MAX_ZIP_BYTES {
        warnings.push(format!(
            "the ZIP is over the intake's default limit of {} MiB: split it, or raise MAX_ZIP_BYTES",
            DEFAULT_MAX_ZIP_BYTES >> 20
        ));
    }
    Ok(Packed { path: output.display().to_string(), bytes, manifest, warnings })
}

fn tick_id(args: &Pack, now: DateTime<Utc>) -> Result<TickId, String> {
    let named = args.output.file_name().and_then(|name| TickId::from_file_name(name.to_str()?));
    match (args.tick_id.clone(), named) {
        (Some(given), Some(named)) if given != named => Err(format!(
            "--tick-id is {given} and the output is named for {named}: make them agree"
        )),
        (Some(tick), _) | (None, Some(tick)) => Ok(tick),
        (None, None) => {
            // The microseconds come first, so that two ticks of one second sort as they were made.
            let random = uuid::Uuid::new_v4().as_fields().0;
            let suffix = format!("{:06}-{random:08x}", now.timestamp_subsec_micros());
            TickId::at(now, &suffix).map_err(|refusal| refusal.to_string())
        }
    }
}

fn unwritable(output: &Path, error: std::io::Error) -> String {
    format!("{} cannot be written ({error}): check the folder and the free space", output.display())
}

fn draft_beside(output: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let folder =
        output.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    // Opened as any file is, since a temporary file would be readable by its owner alone.
    tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
}

fn add(
    zip: &mut ZipWriter<impl Write + Seek>,
    input: &Input,
    output: &Path,
) -> Result<ListedFile, String> {
    let (mut file, footer) = input.open()?;
    let unreadable = |error| inputs::unreadable(&input.path, error);
    file.rewind().map_err(unreadable)?;
    let about = file.metadata().map_err(unreadable)?;
    let modified = about.modified().ok().map(|time| DateTime::<Utc>::from(time).naive_utc());
    // Parquet is compressed already.
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(about.len() >= u32::MAX.into())
        .last_modified_time(modified.and_then(|time| time.try_into().ok()).unwrap_or_default());
    zip.start_file(&input.entry, options).map_err(|error| unwritable(output, error.into()))?;
    let mut digest = Sha256::new();
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
        digest.update(&buffer[..length]);
        zip.write_all(&buffer[..length]).map_err(|error| unwritable(output, error))?;
    }
    Ok(ListedFile {
        path: input.entry.clone(),
        table: Some(input.table.clone()),
        rows: Some(footer.metadata().file_metadata().num_rows() as u64),
        sha256: Some(hex::encode(digest.finalize())),
    })
}

fn finish(mut zip: ZipWriter<impl Write + Seek>, manifest: &Manifest) -> std::io::Result<()> {
    zip.start_file(manifest::FILE_NAME, SimpleFileOptions::default())?;
    zip.write_all(&serde_json::to_vec_pretty(manifest)?)?;
    zip.finish()?.flush()
}

impl fmt::Display for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tick = self.manifest.tick_id.as_ref().map_or("", TickId::as_str);
        write!(f, "{}: {} tick {tick}, {} bytes", self.path, self.manifest.mode, self.bytes)?;
        let mut tables = std::collections::BTreeMap::new();
        for file in &self.manifest.files {
            let table = file.table.as_ref().map_or("", |table| table.as_str());
            *tables.entry(table).or_insert(0) += file.rows.unwrap_or(0);
        }
        let width = tables.keys().map(|table| table.len()).max().unwrap_or(0);
        tables.iter().try_for_each(|(table, rows)| write!(f, "\n  {table:width$} {rows:>10} rows"))
    }
}
