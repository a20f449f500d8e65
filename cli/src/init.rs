//! `ticklake init`: a commented contract for each table of some samples, or of a database. A draft
//! loads what it came from, and never replaces a file or a contract that is there.

mod catalog;
mod draft;
mod profile;

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use ticklake_core::TableName;
use ticklake_core::archive::Archive;
use ticklake_definition::Bundle;
use ticklake_sources::postgres::Address;

use self::profile::Profile;
use crate::failure::Failure;
use crate::options::Options;
use crate::output;
use crate::pack::inputs::{self, unreadable};

const EXAMPLES: &str = "\
Examples:
  ticklake init definition 20260508T120000__abc12345.zip
  ticklake init definition export/ hoteis='Lista de hotéis.csv'
  PGPASSWORD=change-me ticklake init definition --source postgres://reader@localhost/hotel";

/// Draft contracts from sample ticks or files, or from a database's catalogue
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Init {
    /// The definition's folder; drafts go into its contracts/
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Ticks, or anything that `pack` takes
    #[arg(required_unless_present = "source", value_name = "SAMPLE")]
    samples: Vec<PathBuf>,
    /// In place of samples, every table and view that this PostgreSQL role can read
    #[arg(long, value_name = "URL", conflicts_with = "samples")]
    source: Option<String>,
}

#[derive(Debug, Serialize)]
struct Drafted {
    contracts: Vec<Outcome>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Outcome {
    table: TableName,
    path: String,
    /// False where the table had a contract already.
    written: bool,
    primary_key: Option<String>,
    watermark_column: Option<String>,
}

type Profiles = BTreeMap<TableName, Profile>;

impl Init {
    pub async fn run(self, options: &Options) -> crate::failure::Result<()> {
        // As a path it would be printed, password and all.
        if self
            .samples
            .iter()
            .chain([&self.folder])
            .any(|path| Address::is_url(&path.to_string_lossy()))
        {
            return Err(Failure::Usage("name a database as `init DIR --source URL`".into()));
        }
        let done = match &self.source {
            Some(url) => {
                let mut warnings = Vec::new();
                let drafts = catalog::drafts(&crate::sources::address(url)?, &mut warnings).await?;
                save(&self.folder, drafts, warnings)
            }
            None => init(&self),
        };
        let done = done.map_err(Failure::Refused)?;
        done.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
        if options.json { output::json(&done) } else { output::line(done) }
    }
}

/// The error names the file at fault and the remedy.
fn init(args: &Init) -> Result<Drafted, String> {
    if args.folder.is_file() {
        let folder = args.folder.display();
        return Err(format!(
            "{folder} is a file: name the definition's folder first, then the samples"
        ));
    }
    let mut profiles = Profiles::new();
    let mut warnings = Vec::new();
    let is_tick =
        |path: &PathBuf| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("zip"));
    let (ticks, loose): (Vec<_>, Vec<_>) = args.samples.iter().cloned().partition(is_tick);
    // Loose files are read as the one tick that `pack` would make of them.
    for input in inputs::collect(&loose, &mut warnings)? {
        let (file, footer) = input.open()?;
        let added = profiles.entry(input.table).or_default().add(file, footer);
        added.map_err(|reason| format!("{}: {reason}", input.path.display()))?;
    }
    for tick in &ticks {
        profiles.values_mut().for_each(Profile::next_tick);
        let zip = File::open(tick).map_err(|error| unreadable(tick, error))?;
        read_tick(zip, &mut profiles).map_err(|error| format!("{}: {error}", tick.display()))?;
    }
    if profiles.is_empty() {
        return Err("the samples hold no table: give a tick that has Parquet files".into());
    }

    let drafts: Vec<_> =
        profiles.iter().map(|(table, profile)| draft::draft(table, profile)).collect();
    let files = drafts.iter().map(|draft| (draft.file(), &draft.text));
    Bundle::from_files(files).definition(None).map_err(|problems| {
        format!("nothing was written, since the sample's columns cannot be declared: {problems}")
    })?;
    save(&args.folder, drafts, warnings)
}

fn save(
    folder: &Path,
    drafts: Vec<draft::Draft>,
    warnings: Vec<String>,
) -> Result<Drafted, String> {
    let existing = Bundle::contract_files(folder);
    let save = |draft: draft::Draft| {
        let there = existing.get(&draft.table);
        let path = folder.join(there.cloned().unwrap_or_else(|| draft.file()));
        let written = there.is_none() && create(&path, &draft.text)?;
        Ok(Outcome {
            table: draft.table,
            path: path.display().to_string(),
            written,
            primary_key: draft.key.filter(|_| written),
            watermark_column: draft.watermark.filter(|_| written),
        })
    };
    Ok(Drafted {
        contracts: drafts.into_iter().map(save).collect::<Result<_, String>>()?,
        warnings,
    })
}

fn read_tick(zip: File, profiles: &mut Profiles) -> Result<(), Box<dyn std::error::Error>> {
    let (archive, mut zip) = Archive::read(BufReader::new(zip))?;
    archive.check_complete()?;
    for entry in archive.entries {
        let mut read = || -> Result<(), Box<dyn std::error::Error>> {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut io::Read::take(zip.by_index(entry.index)?, entry.size + 1), &mut file)?;
            let footer = ticklake_layers::read_metadata(&file)?;
            Ok(profiles.entry(entry.table.clone()).or_default().add(file, footer)?)
        };
        read().map_err(|error| format!("{}: {error}", entry.path))?;
    }
    Ok(())
}

/// False where the file exists.
fn create(path: &Path, text: &str) -> Result<bool, String> {
    let unwritable =
        |error| format!("{} cannot be written ({error}): check the folder", path.display());
    fs::create_dir_all(path.parent().unwrap_or(path)).map_err(unwritable)?;
    match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        file => file
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .map(|()| true)
            .map_err(unwritable),
    }
}

impl fmt::Display for Drafted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for outcome in &self.contracts {
            let guess = |name: &Option<String>| name.clone().unwrap_or_else(|| "none".into());
            let key = guess(&outcome.primary_key);
            let watermark = guess(&outcome.watermark_column);
            if outcome.written {
                writeln!(f, "wrote {} (key: {key}, watermark: {watermark})", outcome.path)?
            } else {
                writeln!(f, "kept  {}", outcome.path)?
            }
        }
        write!(f, "Read each draft's comments, then run `ticklake check` on the folder.")
    }
}
