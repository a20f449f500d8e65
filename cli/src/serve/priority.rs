//! Lets a turn give way to those that have used less processor time.
//!
//! It goes by processor time, since on a busy server a small turn takes long too.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ticklake_core::Scope;
use tokio::sync::Mutex;

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// Well over what a small tick takes, or in a backlog each new turn would overtake the older ones.
const LONG_TURN: Duration = Duration::from_millis(200);

/// The server has one, and each running turn a clone.
#[derive(Clone, Default)]
pub(super) struct Company {
    /// The orgs whose last turn was a long one.
    heavy: Arc<Mutex<BTreeSet<Scope>>>,
}

impl Company {
    fn has_other_turns(&self) -> bool {
        Arc::strong_count(&self.heavy) > 2
    }
}

/// A turn that is alone keeps its priority, or any other program on the machine would starve it.
///
/// After a long turn, the org's next one gives way from its start. Or an org that fails and is
/// tried again would hold up the others every time.
pub(super) async fn give_way(process: Option<u32>, scope: &Scope, company: Company) -> Infallible {
    let Some(process) = process else { return std::future::pending().await };
    let was_heavy = company.heavy.lock().await.remove(scope);
    let (mut is_heavy, mut has_given_way) = (false, false);
    while !(is_heavy && has_given_way) {
        if !is_heavy && processor_time(process) >= Some(LONG_TURN) {
            is_heavy = true;
            company.heavy.lock().await.insert(scope.clone());
        }
        if !has_given_way && (is_heavy || was_heavy) && company.has_other_turns() {
            has_given_way = true;
            set_idle(process);
            // Again, for a thread that was started meanwhile. Later ones inherit it.
            tokio::time::sleep(LOOK_EVERY).await;
            set_idle(process);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    std::future::pending().await
}

/// `None` on a system without `/proc`.
fn processor_time(process: u32) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(") ")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    Some(TICK * user_and_system.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

/// Its threads then give up a core as soon as another wants it. Under a high niceness they would finish
/// their time slices first, which a small turn would wait for at each of its many hand-overs.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn set_idle(process: u32) {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    let threads = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for thread in threads {
        // SAFETY: the parameter is a struct of integers, valid as zeros, and the call only reads it.
        // A system that refuses only makes the other turns slower.
        unsafe { libc::sched_setscheduler(thread, libc::SCHED_IDLE, &std::mem::zeroed()) };
    }
}

#[cfg(not(target_os = "linux"))]
fn set_idle(_: u32) {}
