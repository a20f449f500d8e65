//! Writes the hotel example's ticks to a folder, and prints each file's path.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};
use ticklake_core::model::layout;

/// Writes a full tick and hourly deltas from a made-up hotel chain.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  hotel-ticks --out ticks && ticklake run ticks/*.zip")]
struct Options {
    /// The folder for the <tick id>.zip files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The same seed gives the same bytes
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How many deltas follow the full tick
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(..=2_000))]
    deltas: u32,
    /// Direct bookings in the full tick; the other tables grow with them
    #[arg(long, value_name = "N", default_value_t = hotel_ticks::DEFAULT_BOOKINGS)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000_000))]
    bookings: u32,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Err(error) = write(&options) {
        eprintln!("error: cannot write the ticks to {}: {error}", options.out.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn write(options: &Options) -> hotel_ticks::Result<()> {
    fs::create_dir_all(&options.out)?;
    for tick in hotel_ticks::ticks(options.seed, options.bookings).take(1 + options.deltas as usize)
    {
        let tick = tick?;
        let path = options.out.join(layout::zip_name(&tick.id));
        fs::write(&path, tick.to_zip()?)?;
        writeln!(std::io::stdout(), "{}", path.display())?;
    }
    Ok(())
}
