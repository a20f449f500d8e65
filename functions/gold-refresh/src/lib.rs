//! Runs stages inside Lambda: gold for silver-completed messages and for the direct payload, or,
//! deployed as the express lane, bronze and silver for their messages. What is too large, fails or
//! comes back after a death goes to ECS.

mod inline;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use lambda_runtime::Error;
use serde::Deserialize;
use serde_json::Value;
use ticklake_aws::{Batch, ConfigError, EcsLauncher, Env, Metrics};
use ticklake_context::Settings;
use ticklake_core::control::outbox::{self, EventFilter, Timeouts};
use ticklake_core::control::trigger::{self, About, Delivery};
use ticklake_core::model::message::{self, BronzeCompleted, BronzeIngest};
use ticklake_core::ports::{Launcher, Services};
use ticklake_core::{Refusal, Scope, Stage};
use ticklake_engine::Engine;
use ticklake_gold::GoldRequest;
use tracing::Instrument;

use crate::inline::InlineLauncher;

const DEFAULT_GOLD_MAX_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub struct Function {
    pub services: Services,
    pub settings: Settings,
    /// Without ECS, all work runs here.
    pub ecs: Option<Arc<dyn Launcher>>,
    pub metrics: Metrics,
    /// Whether messages are for bronze and silver, instead of gold.
    pub express: bool,
    pub max_zip_bytes: u64,
}

impl Function {
    pub fn new(env: &Env) -> Result<Self, ConfigError> {
        let express_max_bytes = env.bytes("EXPRESS_MAX_BYTES")?.filter(|&bytes| bytes > 0);
        let gold_max_bytes = env.bytes("GOLD_MAX_BYTES")?.unwrap_or(DEFAULT_GOLD_MAX_BYTES);
        let express = express_max_bytes.is_some();
        let stages: &[Stage] =
            if express { &[Stage::Bronze, Stage::Silver] } else { &[Stage::Gold] };
        let services = ticklake_aws::services(env)?;
        let ecs = if express || EcsLauncher::is_configured(env) {
            Some(ticklake_aws::launcher(env, &services, stages)?)
        } else {
            None
        };
        let default = Settings::default();
        let settings = Settings {
            memory_bytes: env.memory_bytes()?.unwrap_or(default.memory_bytes),
            step_time: env.step_time()?.unwrap_or(default.step_time),
            step_bytes: env.step_bytes()?.unwrap_or(default.step_bytes),
            max_input_bytes: express_max_bytes.or(ecs.is_some().then_some(gold_max_bytes)),
            external_silver: env.external_silver()?,
            collector: ticklake_aws::collector(env)?,
            job_namespace: env.job_namespace(),
            metastore: ticklake_glue::metastore(env)?,
            ..default
        };
        Ok(Self {
            services,
            settings,
            ecs,
            metrics: Metrics::new(env),
            express,
            max_zip_bytes: env.max_zip_bytes()?,
        })
    }

    pub async fn handle(
        &self,
        payload: Value,
        time_left: Option<Duration>,
    ) -> Result<Value, Error> {
        if payload["action"] == "notify" {
            return self.notify().await;
        }
        if payload.get("Records").is_none() {
            return self.run_steps(payload).await;
        }
        let event = serde_json::from_value(payload)?;
        let response = if self.express {
            self.run_express(event, time_left).await?
        } else {
            let batch = Batch::read(event, message::parse)?;
            let launcher = self.inline_launcher(redelivered(&batch.deliveries), time_left);
            let handled = trigger::gold(&self.services, &launcher, &batch.deliveries).await;
            self.post_events(scopes(&batch.deliveries, Stage::Gold)).await;
            batch.respond(handled, &self.metrics)
        };
        Ok(serde_json::to_value(response)?)
    }

    fn inline_launcher(
        &self,
        redelivered: BTreeSet<Scope>,
        time_left: Option<Duration>,
    ) -> InlineLauncher<'_> {
        InlineLauncher {
            services: &self.services,
            settings: &self.settings,
            metrics: &self.metrics,
            ecs: self.ecs.as_deref(),
            redelivered,
            deadline: time_left.map(inline::deadline),
            turn: Default::default(),
        }
    }

    /// One stage a message: the message that this stage sends wakes the next, as it does from ECS.
    async fn run_express(
        &self,
        event: SqsEvent,
        time_left: Option<Duration>,
    ) -> Result<SqsBatchResponse, Error> {
        let batch = Batch::read(event, express_message)?;
        let mut ingest = Vec::new();
        let mut completed = Vec::new();
        for Delivery { id, attempt, message } in batch.deliveries.iter().cloned() {
            match message {
                Express::Ingest(message) => ingest.push(Delivery { id, attempt, message }),
                Express::Completed(message) => completed.push(Delivery { id, attempt, message }),
            }
        }
        let launcher =
            self.inline_launcher(&redelivered(&ingest) | &redelivered(&completed), time_left);
        let mut handled =
            trigger::bronze(&self.services, &launcher, self.max_zip_bytes, &ingest).await;
        let silver = match self.ecs.as_deref().filter(|_| self.settings.external_silver) {
            Some(ecs) => trigger::external_silver(&self.services, ecs, &completed).await,
            None => trigger::silver(&self.services, &launcher, &completed).await,
        };
        handled.failed.extend(silver.failed);
        self.post_events(&scopes(&ingest, Stage::Bronze) | &scopes(&completed, Stage::Silver))
            .await;
        Ok(batch.respond(handled, &self.metrics))
    }

    /// On a schedule. It is here, since judging an org's health takes the engine's readers.
    async fn notify(&self) -> Result<Value, Error> {
        let engine = Engine::new(self.services.clone(), self.settings.clone());
        let notified = ticklake_notify::notify_all(&self.services.lake, |it| engine.context(it));
        Ok(serde_json::to_value(notified.await?)?)
    }

    /// The caller waits for the result, so there is no handing over, and no limit on size.
    async fn run_steps(&self, payload: Value) -> Result<Value, Error> {
        let scope = Scope::deserialize(&payload).map_err(bad_payload)?;
        let request = GoldRequest::deserialize(payload).map_err(bad_payload)?;
        let settings = Settings { max_input_bytes: None, ..self.settings.clone() };
        let engine = Engine::new(self.services.clone(), settings);
        let span = tracing::error_span!("steps", org = %scope.org, pipeline = %scope.pipeline);
        let result = engine.gold_steps(&scope, &request).instrument(span).await?;
        self.post_events([(scope, Stage::Gold)].into()).await;
        Ok(serde_json::to_value(result)?)
    }

    /// Once all of the invocation's work is done. The watchdog posts whatever this leaves.
    async fn post_events(&self, stages: BTreeSet<(Scope, Stage)>) {
        let Some(collector) = self.settings.collector.as_deref() else { return };
        let deadline = Instant::now() + Timeouts::BRIEF.total;
        for (scope, stage) in &stages {
            let total = deadline.saturating_duration_since(Instant::now());
            let waiting = EventFilter::Stage(scope, *stage);
            let timeouts = Timeouts { total, ..Timeouts::BRIEF };
            if outbox::deliver(&self.services.lake, collector, waiting, timeouts)
                .await
                .stopped
                .is_some()
            {
                return;
            }
        }
    }
}

#[derive(Clone)]
enum Express {
    Ingest(BronzeIngest),
    Completed(BronzeCompleted),
}

/// A body does not say which queue it is for, but no body has the fields of both.
fn express_message(body: &str) -> Result<Express, Refusal> {
    match (message::parse(body), message::parse(body)) {
        (Ok(message), _) => Ok(Express::Ingest(message)),
        (_, Ok(message)) => Ok(Express::Completed(message)),
        (Err(first), Err(second)) if first == second => Err(first),
        (Err(first), Err(second)) => Err(Refusal::BadMessage(format!(
            "neither bronze-ingest ({first}) nor bronze-completed ({second})"
        ))),
    }
}

fn redelivered<T: About>(deliveries: &[Delivery<T>]) -> BTreeSet<Scope> {
    let again = deliveries.iter().filter(|delivery| delivery.attempt > 1);
    again.map(|delivery| delivery.message.subject().scope.clone()).collect()
}

fn scopes<T: About>(deliveries: &[Delivery<T>], stage: Stage) -> BTreeSet<(Scope, Stage)> {
    deliveries.iter().map(|delivery| (delivery.message.subject().scope.clone(), stage)).collect()
}

fn bad_payload(error: impl fmt::Display) -> Refusal {
    Refusal::BadMessage(format!(
        "cannot use this payload ({error}): send an SQS event, or org_id and pipeline with an optional movement_type and running_steps"
    ))
}
