//! Gives each org's turn a process of its own, so that whatever ends it ends nothing else.

use std::collections::BTreeMap;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use ticklake_core::control::status::Stall;
use ticklake_core::model::layout;
use ticklake_core::store::pending;
use ticklake_core::{Lake, Scope, Stage};
use ticklake_intake::backlog::Schedule;
use tokio::sync::{Mutex, Notify, RwLock};
use tokio_util::sync::CancellationToken;

use crate::own_program;

/// One or two may be bad luck, such as the system's want of memory.
const CRASHES_OF_A_STALL: u32 = 3;

pub(super) struct Processor {
    lake: Lake,
    location: String,
    stop: CancellationToken,
    /// Every turn holds this for reading.
    running: RwLock<()>,
    turn_started: Notify,
    /// In a row.
    crashes: Mutex<BTreeMap<Scope, u32>>,
}

impl Processor {
    pub fn new(lake: Lake, location: &str, stop: CancellationToken) -> Self {
        Self {
            lake,
            location: location.to_owned(),
            stop,
            running: RwLock::default(),
            turn_started: Notify::new(),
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
            .stdin(Stdio::piped())
            // So that a terminal's Ctrl-C reaches only the server, which then stops it.
            .process_group(0)
            .spawn()?;
        self.turn_started.notify_waiters();
        let pipe = child.stdin.take();
        let process = child.id();
        let give_way = async {
            loop {
                self.turn_started.notified().await;
                // By processor time, since on a busy server a small turn takes long too.
                if process.and_then(processor_time) >= Some(Schedule::default().brief_turn) {
                    process.inspect(|process| run_when_idle(*process));
                }
            }
        };
        tokio::select! {
            status = child.wait() => return status,
            () = self.stop.cancelled() => drop(pipe),
            () = give_way => {}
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

/// `None` on a system without `/proc`.
fn processor_time(process: u32) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    Some(TICK * user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

/// Its threads then give up a core as soon as another wants it. A high niceness would let them
/// finish their time slices first, which a small turn would wait for at each of its many hand-overs.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn run_when_idle(process: u32) {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    for thread in threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        // SAFETY: the parameters are integers, valid as zeros, and the call only reads them.
        // A system that refuses only makes the other turns slower.
        unsafe { libc::sched_setscheduler(thread, libc::SCHED_IDLE, &std::mem::zeroed()) };
    }
}

#[cfg(not(target_os = "linux"))]
fn run_when_idle(_: u32) {}
