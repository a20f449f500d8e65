//! Carries the times and limits that freshness is judged by from one batch to the next.

use chrono::{DateTime, Utc};
use ticklake_core::freshness::Arrivals;
use ticklake_definition::Definition;

use super::BronzeBody;

pub(super) fn after(
    mut arrivals: Arrivals,
    body: &BronzeBody,
    definition: &Definition,
    now: DateTime<Utc>,
) -> Arrivals {
    for (name, table) in &body.tables {
        for former in table.former_names.keys().filter(|old| !body.tables.contains_key(*old)) {
            let newest = arrivals.tables.remove(former).max(arrivals.tables.get(name).copied());
            arrivals.tables.extend(newest.map(|at| (name.clone(), at)));
        }
    }
    body.ticks.iter().for_each(|tick| arrivals.note(&tick.tick, &tick.verdict, now));
    let contracts = definition.contracts.iter();
    arrivals.limits = contracts
        .filter_map(|(name, contract)| Some((name.clone(), contract.max_age_minutes?)))
        .collect();
    arrivals
}
