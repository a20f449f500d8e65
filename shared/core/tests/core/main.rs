//! The core crate's behaviour, through its public API.

mod abridged;
mod admission;
mod archive;
mod faulty_store;
mod ids;
mod lake;
mod manifest;
mod messages;
mod mutations;
mod pending;
mod raw_zip;
mod status;

use std::fmt::{Debug, Display};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use object_store::path::Path;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Clock, Mailbox, Services};
use ticklake_core::store::pending::Marker;
use ticklake_core::ticks::admission::{Admitted, Headers, Upload};
use ticklake_core::{Lake, Result, Scope, Stage, TickId};

use crate::faulty_store::FaultyStore;

const TICK: &str = "20260508T120000__a";

fn tick() -> TickId {
    TICK.parse().unwrap()
}

fn scope() -> Scope {
    Scope::new("01", "p2p").unwrap()
}

fn now() -> DateTime<Utc> {
    "2026-05-08T12:30:00Z".parse().unwrap()
}

#[derive(Debug)]
struct Stopped;

impl Clock for Stopped {
    fn now(&self) -> DateTime<Utc> {
        now()
    }
}

/// A lake under a prefix, its store and its queue.
#[derive(Clone)]
struct World {
    store: Arc<FaultyStore>,
    queue: Arc<Mailbox<Message>>,
    services: Services,
}

impl World {
    fn new() -> Self {
        let store = Arc::new(FaultyStore::default());
        let queue = Arc::new(Mailbox::<Message>::default());
        let lake = Lake::with_prefix(store.clone(), Path::from("data"));
        Self {
            services: Services { lake, queue: queue.clone(), clock: Arc::new(Stopped) },
            store,
            queue,
        }
    }

    fn lake(&self) -> &Lake {
        &self.services.lake
    }

    async fn admit(&self, upload: Upload, headers: &Headers) -> Result<Admitted> {
        let zip = upload.inspect(self.lake()).await?;
        ticklake_core::ticks::admission::admit(&self.services, &scope(), headers, zip).await
    }

    async fn send(&self, zip: Vec<u8>) -> Result<Admitted> {
        self.admit(Upload::Bytes(zip.into()), &Headers { tick: Some(tick()), ..Headers::default() })
            .await
    }

    async fn markers(&self) -> Vec<Marker> {
        let found = ticklake_core::store::pending::list(self.lake(), &scope(), Stage::Bronze)
            .await
            .unwrap();
        found.into_iter().map(|pending| pending.marker).collect()
    }

    async fn keys(&self) -> Vec<String> {
        let objects = self.lake().list(&Path::default()).await.unwrap();
        objects.iter().map(|object| object.location.to_string()).collect()
    }
}

/// Asserts that `result` is an error whose text has each of `parts`.
#[track_caller]
fn assert_says<T: Debug, E: Display>(result: std::result::Result<T, E>, parts: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
