//! `ticklake extract` without `--source`: the org's own `databases`. How each ends is noted in the lake.

use ticklake_core::Lake;
use ticklake_core::ports::{Clock, SystemClock};
use ticklake_core::store::extracts::Extracts;
use ticklake_definition::Database;
use ticklake_sources::postgres::Address;

use super::{Extract, Report, drop_slot, no_source};
use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::{afterwards, output};

impl Extract {
    /// One that fails stops no other.
    pub(super) async fn load_registered(
        &self,
        options: &Options,
        report: &mut Report,
    ) -> Result<()> {
        let (lake, scope) = (options.read_lake()?, options.scope());
        let last = Extracts::read(&lake, &scope).await?;
        let mut databases = self.registered(&lake, options).await?;
        databases.retain(|database| !self.due || is_due(database, &last));
        let mut outcome = Ok(());
        for database in &databases {
            let name = database.name();
            Extracts::change(&lake, &scope, name, |it| it.started_at = SystemClock.now()).await?;
            let handed_over = report.ticks.len();
            let load = async {
                let system = database.system.clone().or(self.system.clone());
                self.load(&address(&lake, database).await?, &system, options, report).await
            };
            let loaded = Box::pin(load).await;
            if let Err(Failure::Stopped) = loaded {
                return loaded;
            }
            // A tick that was rejected is a trouble of its own.
            let failure = loaded.as_ref().err().filter(|_| report.ticks.len() == handed_over);
            let error = failure.map(ToString::to_string);
            Extracts::change(&lake, &scope, name, |it| it.error = error).await?;
            if let (Err(earlier), Err(_)) = (&outcome, &loaded) {
                output::note(format_args!("error: {earlier}"));
            }
            outcome = loaded.and(outcome);
        }
        if !databases.is_empty() {
            afterwards::notify(&options::engine(lake, options::settings()?).context(&scope)).await;
        }
        outcome
    }

    pub(super) async fn drop_registered_slots(&self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        for database in self.registered(&lake, options).await? {
            drop_slot(&address(&lake, &database).await?, options).await?;
        }
        Ok(())
    }

    async fn registered(&self, lake: &Lake, options: &Options) -> Result<Vec<Database>> {
        let version = ticklake_definition::current_version(lake, &options.pipeline).await?;
        let definition = ticklake_definition::load(lake, &options.scope(), version).await?;
        let mut databases = definition.databases;
        databases
            .retain(|it| self.system.is_none() || it.system.is_none() || it.system == self.system);
        if let Some(first) = self.tables.first().and_then(|name| definition.contracts.get(name)) {
            databases.retain(|it| it.system.is_none() || it.system == first.source_system);
        }
        if databases.is_empty() { Err(no_source()) } else { Ok(databases) }
    }
}

pub(super) fn is_due(database: &Database, last: &Extracts) -> bool {
    database
        .every_minutes
        .is_some_and(|every| last.is_due(database.name(), every, SystemClock.now()))
}

/// `PGPASSWORD` counts only where it is named, or one customer's password would go to every other's server.
async fn address(lake: &Lake, database: &Database) -> Result<Address> {
    let mut password = None;
    if let Some(secret) = &database.password {
        let missing = || Failure::Refused(format!("{secret} has no value: give it the password"));
        password = Some(secret.read(lake).await?.ok_or_else(missing)?);
    }
    let variable = |name: &str| match name {
        "PGPASSWORD" => password.clone(),
        _ => std::env::var(name).ok(),
    };
    Ok(Address::parse(&database.url, variable)?)
}
