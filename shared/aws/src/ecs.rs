//! Starts one-shot workers, and their executors, on Fargate. Success means that ECS has the task.

use std::collections::BTreeMap;

use async_trait::async_trait;
use aws_sdk_ecs::Client;
use aws_sdk_ecs::operation::run_task::builders::RunTaskFluentBuilder;
use aws_sdk_ecs::operation::run_task::{RunTaskError, RunTaskOutput};
use aws_sdk_ecs::types::{
    AssignPublicIp, AwsVpcConfiguration, CapacityProviderStrategyItem, ContainerOverride,
    KeyValuePair, LaunchType, NetworkConfiguration, TaskOverride,
};
use ticklake_core::ports::{Launcher, Task};
use ticklake_core::{Result, Scope, Stage};
use tokio::sync::OnceCell;

use crate::env::{WORKER, invalid};
use crate::sdk::{self, describe};
use crate::{ConfigError, Env};

const CLUSTER: &str = "ECS_CLUSTER";
const ORG: &str = "TICKLAKE_ORG";
const PIPELINE: &str = "TICKLAKE_PIPELINE";
const STAGE: &str = "TICKLAKE_STAGE";
const BRONZE_DB_KEY: &str = "BRONZE_DB_KEY";
const SPOT: &str = "FARGATE_SPOT";
const EXECUTOR_DEFINITION: &str = "ECS_EXECUTOR_TASK_DEFINITION";
/// ECS starts no more in one call.
const TASKS_AT_ONCE: usize = 10;

#[derive(Debug)]
pub struct EcsLauncher {
    cluster: String,
    targets: BTreeMap<Stage, Target>,
    executor: Option<Target>,
    subnets: Vec<String>,
    security_groups: Vec<String>,
    public_ip: bool,
    spot: bool,
    client: OnceCell<Client>,
}

#[derive(Debug)]
struct Target {
    task_definition: String,
    container: String,
}

impl EcsLauncher {
    /// A launcher for `stages`, each of which must have its task definition.
    pub fn new(env: &Env, stages: &[Stage]) -> Result<Self, ConfigError> {
        env.check_endpoints()?;
        let cluster = env.required(CLUSTER, "the cluster's name or ARN")?.to_owned();
        let targets = stages.iter().map(|&stage| Ok((stage, Target::new(env, stage)?)));
        let targets = targets.collect::<Result<_, ConfigError>>()?;
        let subnets = env.list("ECS_SUBNETS");
        if subnets.is_empty() {
            let expected = "the ids of the tasks' subnets, separated by commas";
            return Err(ConfigError::Missing { name: "ECS_SUBNETS", expected });
        }
        let spot = match env.text("ECS_CAPACITY_PROVIDER") {
            None | Some("FARGATE") => false,
            Some(SPOT) => true,
            Some(other) => {
                return Err(invalid("ECS_CAPACITY_PROVIDER", other, "FARGATE or FARGATE_SPOT"));
            }
        };
        Ok(Self {
            cluster,
            targets,
            executor: env.text(EXECUTOR_DEFINITION).map(|definition| Target {
                task_definition: definition.to_owned(),
                container: container_name(env).to_owned(),
            }),
            subnets,
            security_groups: env.list("ECS_SECURITY_GROUPS"),
            public_ip: env.flag("ECS_ASSIGN_PUBLIC_IP")?,
            spot,
            client: OnceCell::new(),
        })
    }

    pub fn is_configured(env: &Env) -> bool {
        env.text(CLUSTER).is_some()
    }

    /// Uses this client instead of one made from [`crate::sdk_config`].
    pub fn with_client(self, client: Client) -> Self {
        Self { client: client.into(), ..self }
    }

    /// The task that was launched with these overrides, or `None` for somebody else's.
    pub fn task_of(overrides: &Env) -> Option<Task> {
        Some(Task {
            scope: Scope::new(overrides.text(ORG)?, overrides.text(PIPELINE)?).ok()?,
            stage: overrides.text(STAGE)?.parse().ok()?,
            token: overrides.text(WORKER)?.to_owned(),
            bronze_db_key: overrides.text(BRONZE_DB_KEY).map(str::to_owned),
        })
    }

    /// Starts executors for the scheduler at `url`. Fewer than `count` will do, if ECS has no room.
    pub async fn launch_executors(&self, count: usize, url: &str) -> Result<()> {
        let target = self.executor.as_ref();
        let target = target.ok_or_else(|| failed(format!("{EXECUTOR_DEFINITION} is not set")))?;
        let scheduler = KeyValuePair::builder().name("TICKLAKE_CLUSTER").value(url).build();
        let container = ContainerOverride::builder().name(&target.container).environment(scheduler);
        let overrides = TaskOverride::builder().container_overrides(container.build()).build();
        // Not by the name of workers, whose every end wakes the watchdog.
        let request = self.request(&target.task_definition).await?.started_by("ticklake-cluster");
        let mut started = 0;
        let mut refusal = None;
        while started < count && refusal.is_none() {
            let wanted = TASKS_AT_ONCE.min(count - started);
            match request.clone().count(wanted as i32).overrides(overrides.clone()).send().await {
                Ok(answer) => {
                    started += answer.tasks().len();
                    let is_short = answer.tasks().len() < wanted;
                    refusal = is_short.then(|| failure_in(&answer).unwrap_or_default());
                }
                Err(error) => refusal = Some(describe(&error)),
            }
        }
        match refusal {
            Some(reason) if started == 0 => {
                return Err(failed(format!("no executor was started ({reason})")));
            }
            Some(reason) => tracing::warn!(started, count, reason, "only some executors launched"),
            None => tracing::info!(started, "executors launched"),
        }
        Ok(())
    }

    async fn request(&self, task_definition: &str) -> Result<RunTaskFluentBuilder> {
        let connect = async || sdk::sdk_config().await.map(Client::new);
        let client = self.client.get_or_try_init(connect).await.map_err(failed)?;
        let request = client
            .run_task()
            .cluster(&self.cluster)
            .task_definition(task_definition)
            .network_configuration(self.network()?);
        if !self.spot {
            return Ok(request.launch_type(LaunchType::Fargate));
        }
        let spot = CapacityProviderStrategyItem::builder().capacity_provider(SPOT).weight(1);
        Ok(request.capacity_provider_strategy(spot.build().map_err(failed)?))
    }

    fn network(&self) -> Result<NetworkConfiguration> {
        let public_ip =
            if self.public_ip { AssignPublicIp::Enabled } else { AssignPublicIp::Disabled };
        let vpc = AwsVpcConfiguration::builder()
            .set_subnets(Some(self.subnets.clone()))
            .set_security_groups(Some(self.security_groups.clone()).filter(|ids| !ids.is_empty()))
            .assign_public_ip(public_ip);
        Ok(NetworkConfiguration::builder()
            .awsvpc_configuration(vpc.build().map_err(failed)?)
            .build())
    }
}

impl Target {
    fn new(env: &Env, stage: Stage) -> Result<Self, ConfigError> {
        let name = match stage {
            Stage::Bronze => "ECS_BRONZE_TASK_DEFINITION",
            Stage::Silver => "ECS_SILVER_TASK_DEFINITION",
            Stage::Gold => "ECS_GOLD_TASK_DEFINITION",
        };
        let own = env.text("ECS_SILVER_CONTAINER_NAME").filter(|_| stage == Stage::Silver);
        Ok(Self {
            task_definition: env.required(name, "a task definition's family or ARN")?.to_owned(),
            container: own.unwrap_or(container_name(env)).to_owned(),
        })
    }

    /// Depends on nothing but the task, since ECS compares a repeated token's parameters.
    fn overrides(&self, task: &Task) -> TaskOverride {
        let always = [
            (ORG, task.scope.org.as_str()),
            (PIPELINE, task.scope.pipeline.as_str()),
            (STAGE, task.stage.as_str()),
            (WORKER, &task.token),
        ];
        let variables = always
            .into_iter()
            .chain(task.bronze_db_key.as_deref().map(|key| (BRONZE_DB_KEY, key)))
            .map(|(name, value)| KeyValuePair::builder().name(name).value(value).build());
        let container = ContainerOverride::builder()
            .name(&self.container)
            .set_environment(Some(variables.collect()));
        TaskOverride::builder().container_overrides(container.build()).build()
    }
}

#[async_trait]
impl Launcher for EcsLauncher {
    async fn launch(&self, task: &Task) -> Result<()> {
        let target = self.targets.get(&task.stage);
        let target =
            target.ok_or_else(|| failed(format!("no task definition for {}", task.stage)))?;
        let request = self.request(&target.task_definition).await?;
        let request = request
            .count(1)
            .client_token(&task.token)
            .started_by("ticklake")
            .overrides(target.overrides(task));
        let arn = match request.send().await {
            Ok(answer) => {
                if let Some(reason) = failure_in(&answer) {
                    return Err(refused(format!("RunTask started nothing ({reason})")));
                }
                let arn = answer.tasks().iter().find_map(|task| task.task_arn());
                Some(arn.ok_or_else(|| failed("RunTask answered without a task ARN"))?.to_owned())
            }
            Err(error) => match error.as_service_error() {
                // The token has started a task with other parameters, as it does across a deploy.
                Some(RunTaskError::ConflictException(conflict)) => {
                    conflict.resource_ids().first().cloned()
                }
                _ => return Err(refused(describe(&error))),
            },
        };
        tracing::info!(
            org = %task.scope.org, pipeline = %task.scope.pipeline, stage = %task.stage,
            worker = task.token, task_arn = arn, "task launched"
        );
        Ok(())
    }
}

fn container_name(env: &Env) -> &str {
    env.text("ECS_CONTAINER_NAME").unwrap_or("worker")
}

fn failure_in(answer: &RunTaskOutput) -> Option<String> {
    let failure = answer.failures().first()?;
    Some([failure.reason(), failure.detail()].into_iter().flatten().collect::<Vec<_>>().join(": "))
}

fn failed(reason: impl ToString) -> ticklake_core::Error {
    sdk::failed("ECS", reason)
}

/// ECS tells a lack of room from other refusals only in words.
fn refused(reason: String) -> ticklake_core::Error {
    const NO_ROOM: [&str; 5] = [
        "RESOURCE:",
        "Capacity is unavailable",
        "reached the limit on the number of",
        "reached the limit of",
        "ThrottlingException",
    ];
    if NO_ROOM.iter().any(|words| reason.contains(words)) {
        return ticklake_core::Error::NoCapacity(reason);
    }
    failed(reason)
}
