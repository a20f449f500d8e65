//! A request to run gold steps, and its result.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ticklake_context::Result;
use ticklake_definition::{Definition, GoldTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Movement {
    /// Runs sources.
    SilverToGold,
    /// Runs mappings and enrichments.
    UpdateOnGold,
}

impl FromStr for Movement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.into())
            .map_err(|_| "use silver_to_gold or update_on_gold".into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct GoldRequest {
    /// Both, where it is not given.
    #[serde(default)]
    pub movement_type: Option<Movement>,
    /// All of the movement's, where it is empty.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub running_steps: Vec<String>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "status", rename_all = "UPPERCASE")]
pub enum GoldResult {
    Ok { results: Vec<StepResult> },
    Error { step: String, reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StepResult {
    pub step: String,
    pub rows: u64,
}

/// What a request asks of one table.
#[derive(Debug, Default)]
pub(crate) struct ChosenSteps {
    pub sources: BTreeSet<String>,
    pub enrichments: BTreeSet<String>,
    /// Whether to map and enrich again even though nothing changed.
    pub assembly: bool,
}

impl GoldRequest {
    pub(crate) fn choose(&self, table: &GoldTable) -> ChosenSteps {
        let named =
            |name: &String| self.running_steps.is_empty() || self.running_steps.contains(name);
        let runs = |movement| self.movement_type.is_none_or(|asked| asked == movement);
        let sources = table.sources.iter().filter(|source| {
            runs(Movement::SilverToGold)
                && !table.is_view
                && (named(&source.step) || source.origens.iter().any(named))
        });
        let enrichments = table
            .enrichments
            .iter()
            .filter(|enrichment| runs(Movement::UpdateOnGold) && named(&enrichment.step));
        let enrichments: BTreeSet<_> =
            enrichments.map(|enrichment| enrichment.step.clone()).collect();
        ChosenSteps {
            assembly: !enrichments.is_empty()
                || (runs(Movement::UpdateOnGold) && self.running_steps.is_empty()),
            sources: sources.map(|source| source.step.clone()).collect(),
            enrichments,
        }
    }

    pub(crate) fn runs_every_source(&self) -> bool {
        self.running_steps.is_empty() && self.movement_type != Some(Movement::UpdateOnGold)
    }

    /// The error for the first step that the definition lacks.
    pub(crate) fn unknown_step(&self, definition: &Definition) -> Option<GoldResult> {
        let chosen = |steps: Vec<String>| -> Vec<String> {
            let request = Self { running_steps: steps, ..self.clone() };
            let tables = definition.gold.values().map(|table| request.choose(table));
            tables.flat_map(|chosen| chosen.sources.into_iter().chain(chosen.enrichments)).collect()
        };
        let step =
            self.running_steps.iter().find(|step| chosen(vec![(*step).clone()]).is_empty())?;
        let reason = match chosen(Vec::new()) {
            known if known.is_empty() => {
                "the deployed definition has no step of this movement type".into()
            }
            known => format!(
                "there is no such step of this movement type: use one of {}",
                known.join(", ")
            ),
        };
        Some(GoldResult::Error { step: step.clone(), reason })
    }
}
