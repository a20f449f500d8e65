//! Gives each org's turn a process of its own, so that whatever ends it ends nothing else.

use std::collections::BTreeMap;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use ticklake_core::control::status::Stall;
use ticklake_core::model::layout;
use ticklake_core::store::pending;
use ticklake_core::{Lake, Scope, Stage};
use tokio::sync::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::priority::{self, Company};
use crate::own_program;

/// One or two may be bad luck, such as the system's want of memory.
const CRASHES_OF_A_STALL: u32 = 3;

pub(super) struct Processor {
    lake: Lake,
    location: String,
    /// For each turn.
    flags: Vec<String>,
    stop: CancellationToken,
    /// Every turn holds this for reading.
    running: RwLock<()>,
    company: Company,
    /// In a row.
    crashes: Mutex<BTreeMap<Scope, u32>>,
}

impl Processor {
    pub fn new(lake: Lake, location: &str, flags: Vec<String>, stop: CancellationToken) -> Self {
        Self {
            lake,
            location: location.to_owned(),
            flags,
            stop,
            running: RwLock::default(),
            company: Company::default(),
            crashes: Mutex::default(),
        }
    }

    pub async fn idle(&self) {
        drop(self.running.write().await);
    }

    pub async fn finish(self: Arc<Self>, scope: Scope) -> Result<(), String> {
        let _running = self.running.read().await;
        if self.stop.is_cancelled() {
            return Ok(());
        }
        let status = self.run(&scope).await;
        let status = status.map_err(|error| format!("no process could be started: {error}"))?;
        if own_program::has_crashed(status) && !self.stop.is_cancelled() {
            self.note_crash(&scope, status).await.map_err(|error| error.to_string())?;
        } else {
            self.crashes.lock().await.remove(&scope);
        }
        if status.success() { Ok(()) } else { Err(format!("its process ended with {status}")) }
    }

    async fn run(&self, scope: &Scope) -> io::Result<ExitStatus> {
        let mut child = own_program::command("serve-turn", &self.location, scope)?
            .args(&self.flags)
            .stdin(Stdio::piped())
            // So that a terminal's Ctrl-C reaches only the server, which then stops it.
            .process_group(0)
            .spawn()?;
        let pipe = child.stdin.take();
        let give_way = priority::give_way(child.id(), scope, self.company.clone());
        tokio::select! {
            status = child.wait() => return status,
            () = self.stop.cancelled() => drop(pipe),
            never = give_way => match never {},
        }
        child.wait().await
    }

    /// Bronze traces a crash to its tick by itself. For a later stage, the org's status tells of it.
    async fn note_crash(&self, scope: &Scope, status: ExitStatus) -> ticklake_core::Result<()> {
        let crashes = {
            let mut all = self.crashes.lock().await;
            *all.entry(scope.clone()).and_modify(|crashes| *crashes += 1).or_insert(1)
        };
        for stage in Stage::ALL.into_iter().filter(|_| crashes >= CRASHES_OF_A_STALL) {
            let markers = pending::list(&self.lake, scope, stage).await?;
            if !markers.iter().any(|found| found.marker.is_work()) {
                continue;
            }
            if stage != Stage::Bronze {
                let reason = format!(
                    "this org's {stage} has ended its process {crashes} times in a row ({status}), and is still being tried: correct SQL that makes huge values, or give the server more memory"
                );
                let stall = Stall { at: chrono::Utc::now(), reason };
                self.lake.put(&layout::stall(scope, stage), &stall).await?;
            }
            break;
        }
        Ok(())
    }
}
