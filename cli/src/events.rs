//! Posts OpenLineage events from the command line, always after the work that they tell of.

use std::convert::Infallible;
use std::time::Duration;

use ticklake_core::Scope;
use ticklake_core::control::outbox::{self, EventFilter, Posted, Timeouts};
use ticklake_engine::{Chain, Engine};

use crate::failure::{Failure, Result};
use crate::options::{self, Options};
use crate::output;

const SERVER_PAUSE: Duration = Duration::from_secs(2);
const SERVER_PAUSE_WHILE_DOWN: Duration = Duration::from_secs(15);

/// Says what was not posted, and fails for none of it. `false` if the collector is down.
pub async fn post(engine: &Engine, scope: &Scope, timeouts: Timeouts) -> bool {
    let delivered = engine.post_events(EventFilter::Scope(scope), timeouts).await;
    note_refused(&delivered);
    if let Some(reason) = &delivered.stopped {
        output::note(format_args!(
            "note: {reason}; the OpenLineage events are kept, and the next `ticklake run` posts them"
        ));
    }
    delivered.stopped.is_none()
}

/// `ticklake lineage --resend-events`.
pub async fn resend(options: &Options) -> Result<()> {
    let settings = options::settings()?;
    let scope = options.scope();
    if settings.collector.is_none() {
        return Err(Failure::Usage("set OPENLINEAGE_URL to the collector's address".into()));
    }
    let chain = Chain::new(options.read_lake()?, settings, None)?;
    outbox::mark_all(&chain.services.lake, &scope).await?;
    let timeouts = Timeouts { total: Duration::from_secs(24 * 3600), ..Timeouts::AMPLE };
    let delivered = chain.engine.post_events(EventFilter::Scope(&scope), timeouts).await;
    if options.json {
        output::json(&delivered)?
    } else {
        output::line(format_args!("posted {} events", output::count(delivered.posted)))?
    }
    note_refused(&delivered);
    delivered.stopped.map_or(Ok(()), |reason| {
        Err(Failure::Retry(format!("{reason}; `ticklake run` posts the rest")))
    })
}

/// For a server, beside its work: it is to a local lake what the watchdog is on AWS.
pub async fn post_for_ever(chain: Chain) -> Infallible {
    loop {
        let waiting = EventFilter::Before(chain.services.clock.now());
        let down = chain.engine.post_events(waiting, Timeouts::AMPLE).await.stopped.is_some();
        tokio::time::sleep(if down { SERVER_PAUSE_WHILE_DOWN } else { SERVER_PAUSE }).await;
    }
}

fn note_refused(delivered: &Posted) {
    if delivered.refused > 0 {
        output::note(format_args!(
            "note: the collector refused {} OpenLineage events, and its log should say why; `ticklake lineage --resend-events` offers them again",
            delivered.refused
        ));
    }
}
