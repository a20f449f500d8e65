//! `ticklake gold`.

use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ticklake_context::Settings;
use ticklake_core::Stage;
use ticklake_core::control::outbox::Timeouts;
use ticklake_gold::{GoldRequest, GoldResult, Movement, Verdict};

use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::output::counted;
use crate::progress::Progress;
use crate::{events, operator, output, sources, status};

const EXAMPLES: &str = "\
Examples:
  ticklake gold
  ticklake gold --movement-type silver_to_gold --steps direto,ota
  ticklake gold --movement-type update_on_gold
  ticklake gold --verify";

/// Run gold steps, changed or not, and print the result as JSON
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Gold {
    /// Run sources, or mappings and enrichments [default: both]
    #[arg(long, value_name = "TYPE")]
    #[arg(value_parser = PossibleValuesParser::new(["silver_to_gold", "update_on_gold"]).try_map(|name| name.parse::<Movement>()))]
    movement_type: Option<Movement>,
    /// Names of origem and step [default: all of the movement's]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    steps: Vec<String>,
    /// Change nothing: compute each table whole, compare it with the stored one, and exit 1 if they differ
    #[arg(long, conflicts_with_all = ["movement_type", "steps"])]
    verify: bool,
}

impl Gold {
    pub async fn run(self, options: &Options) -> Result<()> {
        if self.verify {
            return verify(options).await;
        }
        let scope = options.scope();
        let progress = Arc::new(Progress::new());
        let lake = options.read_lake()?;
        // A scheduler would otherwise take a mistyped name for success.
        if let Err(unknown) = operator::require(&lake, &scope).await {
            sources::deployed(&lake, &scope, "check --lake and --pipeline").await?;
            output::note(format_args!("note: {unknown}"));
        }
        options.cluster.require_ready().await?;
        let engine =
            options::chain(lake, Settings { observer: progress.clone(), ..options.settings()? })?
                .engine;
        // Gold's SQL was checked against the contracts that were deployed with it.
        if engine.adopt_definition(&scope).await? {
            let _ = engine.run(&scope, Stage::Silver).await?;
        }
        let running_steps = self.steps.iter().map(|step| step.trim().to_owned()).collect();
        let result = engine
            .gold_steps(&scope, &GoldRequest { movement_type: self.movement_type, running_steps })
            .await?;
        progress.clear();
        output::json(&result)?;
        events::post(&engine, &scope, Timeouts::BRIEF).await;
        if let GoldResult::Error { step, reason } = result {
            return Err(Failure::Refused(format!("step {step}: {reason}")));
        }
        status::unmatched(&ticklake_inspect::overview(&engine.context(&scope)).await?)
            .for_each(output::note);
        Ok(())
    }
}

async fn verify(options: &Options) -> Result<()> {
    let (lake, scope) = (options.read_lake()?, options.scope());
    operator::require(&lake, &scope).await?;
    let engine = options::engine(lake, options::settings()?);
    let verdicts = ticklake_gold::verify(&engine.context(&scope)).await?;
    if options.json {
        output::json(&verdicts)?;
    } else {
        for (name, verdict) in &verdicts {
            output::line(format_args!("gold.{name}: {}", describe(verdict)))?;
        }
    }
    let any = |is: fn(&Verdict) -> bool| verdicts.values().any(is);
    if any(|verdict| matches!(verdict, Verdict::Different { .. })) {
        return Err(Failure::refused(
            "a table differs from its SQL's answer: `ticklake gold` computes it again. If it then still differs, its SQL leaves a tie open",
        ));
    }
    if any(|verdict| matches!(verdict, Verdict::Failed { .. })) {
        return Err(Failure::refused("a table could not be compared: mend it, and verify again"));
    }
    Ok(())
}

fn describe(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Equal { rows } => format!("equal, {}", counted(*rows, "row")),
        Verdict::Different { differing, .. } => {
            format!("DIFFERENT: {} in only one of the two", counted(*differing, "row"))
        }
        Verdict::Skipped { reason } => format!("not compared, since {reason}"),
        Verdict::Failed { reason } => format!("failing: {reason}"),
    }
}
