//! Turns what DataFusion does not know of a plan into bytes and back: our operators and functions.

use std::any::Any;
use std::sync::Arc;

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::hints::Hint;
use super::task::{Phase, Task};
use super::{Functions, Node, OwnExec, shuffle_keys};
use crate::jobs::Jobs;

/// Starts one of our operators. No message of protobuf's starts with a zero.
const OWN: u8 = 0;

#[derive(Debug)]
pub struct Codec {
    jobs: Arc<Jobs>,
    ballista: BallistaPhysicalExtensionCodec,
    /// An executor finds these by name, so nothing is written for them.
    built_in: BallistaFunctionRegistry,
}

#[derive(Serialize, Deserialize)]
enum Sent {
    Task {
        job: Uuid,
        phase: Phase,
    },
    Hint(Hint),
    /// Both in protobuf. See [`shuffle_keys`].
    Shuffle {
        writer: Vec<u8>,
        keys: Vec<u8>,
    },
}

/// A function's position in each job that calls it. A codec is not told which job it is writing, and
/// some functions are shared.
type Positions = Vec<(Uuid, usize)>;

impl Codec {
    pub fn new(jobs: Arc<Jobs>) -> Arc<Self> {
        Arc::new(Self { jobs, ballista: Default::default(), built_in: Default::default() })
    }

    pub(super) fn to_bytes(&self, plan: Node) -> Result<Vec<u8>> {
        Ok(physical_plan_to_bytes_with_extension_codec(plan, self)?.into())
    }

    pub(super) fn plan_in(&self, bytes: &[u8], context: &TaskContext) -> Result<Node> {
        physical_plan_from_bytes_with_extension_codec(bytes, context, self)
    }

    fn write_function(
        &self,
        name: &str,
        position: impl Fn(&Functions) -> Option<usize>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let jobs = self.jobs.all();
        let positions: Positions =
            jobs.iter().filter_map(|job| Some((job.id, position(&job.functions)?))).collect();
        if positions.is_empty() {
            return not_impl_err!("the function {name} cannot be sent");
        }
        write(&positions, bytes)
    }

    fn read_function<F>(
        &self,
        name: &str,
        list: impl Fn(&Functions) -> &[Arc<F>],
        bytes: &[u8],
    ) -> Result<Arc<F>> {
        let found = read::<Positions>(bytes)?
            .into_iter()
            .find_map(|(job, at)| list(&self.jobs.get(job)?.functions).get(at).cloned());
        found.ok_or_else(|| internal_datafusion_err!("no open job has the function {name}"))
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Node,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let sent = if let Some(task) = node.downcast_ref::<OwnExec<Task>>() {
            Sent::Task { job: task.operator.job.id, phase: task.operator.phase }
        } else if let Some(hint) = node.downcast_ref::<OwnExec<Hint>>() {
            Sent::Hint(hint.operator)
        } else if let Some(keys) = shuffle_keys::keys_of(&node)? {
            let mut writer = Vec::new();
            self.ballista.try_encode(shuffle_keys::without_keys(node)?, &mut writer, converter)?;
            Sent::Shuffle { writer, keys: self.to_bytes(keys)? }
        } else {
            return self.ballista.try_encode(shuffle_keys::without_keys(node)?, bytes, converter);
        };
        bytes.push(OWN);
        write(&sent, bytes)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Node],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Node> {
        let ([OWN, sent @ ..], [input]) = (bytes, inputs) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        match read(sent)? {
            Sent::Task { job, phase } => {
                let job = self.jobs.get(job);
                let job = job.ok_or_else(|| internal_datafusion_err!("the job is not open"))?;
                Ok(OwnExec::over(Task { job, phase }, input.clone()))
            }
            Sent::Hint(hint) => Ok(OwnExec::over(hint, input.clone())),
            Sent::Shuffle { writer, keys } => {
                let writer = self.ballista.try_decode(&writer, inputs, context, converter)?;
                shuffle_keys::with_keys(&writer, &self.plan_in(&keys, context)?)
            }
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let built_in = self.built_in.scalar_functions.get(function.name());
        if built_in.is_some_and(|built_in| **built_in == *function) {
            return Ok(());
        }
        self.write_function(function.name(), |all| all.position_of_scalar(function), bytes)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.read_function(name, |all| &all.scalars, bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        // Not by equality: the planner makes variants of these for input that is sorted already.
        let kind = |function: &AggregateUDF| (function.inner().as_ref() as &dyn Any).type_id();
        let built_in = self.built_in.aggregate_functions.get(function.name());
        if built_in.is_some_and(|built_in| kind(built_in) == kind(function)) {
            return Ok(());
        }
        self.write_function(function.name(), |all| all.position_of_aggregate(function), bytes)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.read_function(name, |all| &all.aggregates, bytes)
    }
}

fn write(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(bytes, value).map_err(|error| DataFusionError::External(error.into()))
}

fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| DataFusionError::External(error.into()))
}
