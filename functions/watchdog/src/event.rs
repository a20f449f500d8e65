//! Reads what EventBridge sends: the schedule, or an ECS task's change of state.

use aws_lambda_events::eventbridge::EventBridgeEvent;
use serde::Deserialize;
use serde_json::Value;
use ticklake_aws::{EcsLauncher, Env};
use ticklake_core::Refusal;
use ticklake_core::control::watchdog::Ending;
use ticklake_core::ports::Task;

const SCHEDULE: &str = "Scheduled Event";
const TASK_CHANGE: &str = "ECS Task State Change";
const RETRY_MAY_HELP: i32 = 75;
const ENDED_BY_SIGTERM: i32 = 143;

#[derive(Debug)]
pub enum Event {
    Sweep,
    Stopped(Task, Ending),
    /// A task that still runs, or that ticklake did not launch.
    Irrelevant,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail {
    last_status: String,
    stop_code: Option<String>,
    stopped_reason: Option<String>,
    #[serde(default)]
    containers: Vec<Container>,
    #[serde(default)]
    overrides: Overrides,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: Option<String>,
    exit_code: Option<i32>,
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overrides {
    container_overrides: Vec<Override>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Override {
    name: Option<String>,
    environment: Vec<Variable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

pub fn read(payload: Value) -> Result<Event, Refusal> {
    if payload.as_object().is_some_and(serde_json::Map::is_empty) {
        return Ok(Event::Sweep);
    }
    let event: EventBridgeEvent = serde_json::from_value(payload).map_err(malformed)?;
    match event.detail_type.as_str() {
        SCHEDULE => Ok(Event::Sweep),
        TASK_CHANGE => Ok(Detail::deserialize(event.detail).map_err(malformed)?.event()),
        other => Err(malformed(format_args!("its detail-type is {other:?}"))),
    }
}

fn malformed(reason: impl std::fmt::Display) -> Refusal {
    Refusal::BadMessage(format!(
        "cannot use this event ({reason}): send a {SCHEDULE:?}, an {TASK_CHANGE:?}, or {{}} for a sweep"
    ))
}

impl Detail {
    fn event(&self) -> Event {
        let ours = self.overrides.container_overrides.iter().find_map(|container| {
            let variables = container.environment.iter().map(|one| (&one.name, &one.value));
            Some((EcsLauncher::task_of(&variables.collect::<Env>())?, &container.name))
        });
        let Some((task, name)) = ours.filter(|_| self.last_status == "STOPPED") else {
            return Event::Irrelevant;
        };
        // A sidecar's exit code says nothing about the work.
        let worker = self.containers.iter().find(|container| container.name == *name);
        Event::Stopped(task, self.ending(worker))
    }

    fn ending(&self, worker: Option<&Container>) -> Ending {
        let reason = worker.and_then(|worker| worker.reason.as_deref());
        let reason = reason.or(self.stopped_reason.as_deref()).unwrap_or("ECS gave no reason");
        // Under any other code, the stop came from outside, even if it ended in a kill.
        let by_itself =
            self.stop_code.as_ref().is_none_or(|code| code == "EssentialContainerExited");
        match worker.and_then(|worker| worker.exit_code) {
            Some(0) => Ending::Succeeded,
            None => Ending::Interrupted(format!("never ran ({reason})")),
            Some(code) => {
                let how = format!("exited with code {code} ({reason})");
                if by_itself && ![RETRY_MAY_HELP, ENDED_BY_SIGTERM].contains(&code) {
                    Ending::Died(how)
                } else {
                    Ending::Interrupted(how)
                }
            }
        }
    }
}
