//! Plans and runs queries within a memory limit, spilling to the temporary folder beyond it.

use chrono::{DateTime, Utc};
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::common::config::SpillCompression;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::context::SQLOptions;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, execute_stream, execute_stream_partitioned};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use object_store::ObjectStore;
use ticklake_definition::SessionZone;
use ticklake_pg::fault::{Origin, Site};
use ticklake_pg::typed::call::as_written;

use crate::chunk_cache::ChunkCache;
use crate::corrections::{CORRECTIONS, Step};
use crate::memory::Shares;
use crate::planner::Planner;
use crate::relation::REPEAT;
use crate::{
    Error, Query, Relation, Result, distinct_counts, functions, join_order, partial_totals, size,
    storage, text_views, tuning, wide, windows,
};

/// How far a core may get ahead of whoever takes its rows.
const BATCHES_AHEAD: usize = 4;

#[derive(Clone)]
pub struct Session {
    pub(crate) state: SessionState,
    pub(crate) memory_bytes: usize,
    /// Of the corrections, in their order.
    pub(crate) steps: Arc<[Step]>,
    /// What `now()` gives, where that is not the time at which each query starts.
    now: Option<DateTime<Utc>>,
}

impl Session {
    /// `without` names a correction to leave out, so that a test can show that it is needed.
    pub fn new(
        store: Arc<dyn ObjectStore>,
        memory_bytes: usize,
        threads: usize,
        without: Option<&str>,
    ) -> Result<Self> {
        let kept = CORRECTIONS.iter().filter(|correction| Some(correction.name) != without);
        let steps: Arc<[Step]> = kept.map(|correction| correction.step).collect();
        if let Some(name) = without.filter(|_| steps.len() == CORRECTIONS.len()) {
            return plan_err!("there is no correction {name}");
        }
        let runtime = storage::runtime_over(store)?
            .with_memory_pool(Arc::new(ChunkCache::new(memory_bytes)))
            .build_arc()?;
        let mut config = SessionConfig::new()
            .with_target_partitions(threads)
            .with_create_default_catalog_and_schema(false)
            .with_sort_spill_reservation_bytes(memory_bytes / 16 / threads);
        let options = config.options_mut();
        // How instants are labelled. Only ticklake's own functions know of the session's zone.
        options.execution.time_zone = Some("UTC".into());
        // The kernel writes out gigabytes of spills at once, and every other org's sync waits for that.
        options.execution.spill_compression = SpillCompression::Lz4Frame;
        options.sql_parser.map_string_types_to_utf8view = false;
        options.sql_parser.collect_spans = true;
        // That rule fails on a struct's field that is read through a renaming projection.
        options.optimizer.enable_leaf_expression_pushdown = false;
        // That check fails where DataFusion's two planners differ on whether a value can be null.
        options.execution.skip_physical_aggregate_schema_check = true;
        // `join_order` has chosen each join's smaller side, which is gathered once for all cores.
        // The other side's rows then stay in the order of their files, and so do a result's.
        options.optimizer.join_reordering = false;
        options.optimizer.repartition_joins = false;
        options.optimizer.enable_round_robin_repartition = false;
        let mut physical_rules = PhysicalOptimizer::new().rules;
        for step in steps.iter() {
            match step {
                Step::Options(set) => set(options),
                Step::Physical(replace) => {
                    physical_rules = physical_rules.into_iter().map(replace).collect()
                }
                _ => {}
            }
        }
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_physical_optimizer_rules(physical_rules);
        state.scalar_functions().get_or_insert_default().push(Arc::new(functions::normalize()));
        Ok(Self { state: state.build(), memory_bytes, steps, now: None })
    }

    /// The same session with joins that can spill. They are slower, so this is the second try.
    /// It has a pool of its own, for which this session's cache is emptied.
    pub fn frugal(&self) -> Result<Self> {
        if let Some(cache) = ChunkCache::of(self.state.runtime_env()) {
            cache.clear();
        }
        let runtime = RuntimeEnvBuilder::from_runtime_env(self.state.runtime_env())
            .with_memory_pool(Arc::new(Shares::new(self.memory_bytes)))
            .build_arc()?;
        let mut state = SessionStateBuilder::new_from_existing(self.state.clone())
            .with_runtime_env(runtime)
            .build();
        let options = state.config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        options.optimizer.repartition_joins = true;
        // With one partition the planner takes a hash join whatever it is told.
        options.execution.target_partitions = 2;
        Ok(self.with_state(state))
    }

    /// The same session, in which rows come in the same order every time.
    pub fn on_one_core(&self) -> Self {
        let mut state = self.state.clone();
        state.config_mut().options_mut().execution.target_partitions = 1;
        self.with_state(state)
    }

    /// The same session with its clock stopped.
    pub fn at(&self, now: DateTime<Utc>) -> Self {
        Self { now: Some(now), ..self.clone() }
    }

    pub(crate) fn planner<'a>(
        &'a self,
        tables: &'a BTreeMap<String, Relation>,
        zone: &SessionZone,
        origin: &'a Origin,
    ) -> Planner<'a> {
        Planner::new(&self.state, self.steps.clone(), tables, zone, origin)
    }

    fn with_state(&self, state: SessionState) -> Self {
        Self { state, memory_bytes: self.memory_bytes, steps: self.steps.clone(), now: self.now }
    }

    /// `tables` holds a relation for each of [`Query::tables`] that the query may read. The result
    /// may have types that no table has: see [`crate::stored_type`] and [`Relation::for_display`].
    pub fn plan(
        &self,
        query: &Query,
        tables: &BTreeMap<String, Relation>,
        zone: &SessionZone,
    ) -> Result<Relation> {
        self.try_plan(query, tables, zone).map_err(|error| query.origin.locate(error))
    }

    fn try_plan(
        &self,
        query: &Query,
        tables: &BTreeMap<String, Relation>,
        zone: &SessionZone,
    ) -> Result<Relation> {
        let read = query.tables().into_iter().filter_map(|name| tables.get(&name));
        let columns: Fields = read.flat_map(|relation| relation.fields().to_vec()).collect();
        let planner = self.planner(tables, zone, &query.origin);
        let plan = planner.query(query.parsed(&columns)?)?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        size::check_conditions(&plan)?;
        let written =
            plan.clone().transform_up_with_subqueries(|node| node.map_expressions(as_written))?;
        let plan = self.analyze(planner.correct_plan(plan)?)?;
        let spellings = query.spellings(&columns)?;
        let spelled = |name: &String| {
            let name = name.split(REPEAT).next().unwrap_or(name);
            spellings.get(name).map_or(name, String::as_str).to_owned()
        };
        let names = plan.schema().fields().iter().map(|field| spelled(field.name())).collect();
        Ok(Relation { names, plan, written: Some(Arc::new(written.data)) })
    }

    /// Refuses what it can of a query whose tables' columns are not known.
    pub fn check_syntax(&self, query: &Query) -> Result<()> {
        let tables = BTreeMap::new();
        let planner = self.planner(&tables, &SessionZone::default(), &query.origin);
        planner
            .rewrite(&mut query.parsed(&Fields::empty())?)
            .map_err(|error| query.origin.locate(error))
    }

    /// Refuses a relation that could be planned, but could not be run. Returns its optimised plan.
    pub async fn check_runnable(&self, relation: &Relation) -> Result<LogicalPlan> {
        let plan = self.optimize(relation)?;
        self.executable(plan.clone()).await?;
        Ok(plan)
    }

    pub async fn run(&self, relation: &Relation) -> Result<SendableRecordBatchStream> {
        self.run_optimized(self.optimize(relation)?).await
    }

    /// The plan that [`Self::run`] would run. The clock has been read in it.
    pub fn optimize(&self, relation: &Relation) -> Result<LogicalPlan> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        if self.now.is_some() {
            state.execution_props_mut().query_execution_start_time = self.now;
        }
        state.optimize(&wide::merge_projections(relation.plan.clone())?).map_err(located)
    }

    /// Runs a plan from [`Self::optimize`], or one that is made of such a plan's parts.
    pub async fn run_optimized(&self, plan: LogicalPlan) -> Result<SendableRecordBatchStream> {
        let (plan, context) = self.executable(plan).await?;
        Ok(self.handed_out(execute_stream(plan, context).map_err(located)?))
    }

    /// The same, with each core's rows by themselves.
    pub async fn run_by_core(&self, plan: LogicalPlan) -> Result<Vec<SendableRecordBatchStream>> {
        let (plan, context) = self.executable(plan).await?;
        let all = execute_stream_partitioned(plan, context);
        let on_own_task = |mut batches: SendableRecordBatchStream| {
            let mut receiver = RecordBatchReceiverStream::builder(batches.schema(), BATCHES_AHEAD);
            let sender = receiver.tx();
            receiver.spawn(async move {
                while let Some(batch) = batches.try_next().await? {
                    if sender.send(Ok(batch)).await.is_err() {
                        break;
                    }
                }
                Ok(())
            });
            receiver.build()
        };
        let all = all.map_err(located)?.into_iter().map(|batches| self.handed_out(batches));
        Ok(all.map(on_own_task).collect())
    }

    /// The rows keep the runtime, and so the folder that they may have been spilled to.
    fn handed_out(&self, batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let (schema, runtime) = (batches.schema(), self.state.runtime_env().clone());
        let batches = batches.map_err(move |error| {
            let _kept = &runtime;
            located(error)
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }

    async fn executable(
        &self,
        plan: LogicalPlan,
    ) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        // Not for a cluster, where a batch of views would take all of their texts over the network.
        let prepared = text_views::in_group_keys(self.prepare(plan)?).map_err(located)?;
        self.physical(&prepared).await
    }

    /// The last rewrites of an optimised plan, which depend on the sizes of its tables.
    pub fn prepare(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let ordered = join_order::choose(plan).and_then(distinct_counts::group_twice);
        let corrected = ordered.and_then(|plan| self.after_optimizer(plan));
        corrected.and_then(text_views::in_filters).map_err(located)
    }

    pub(crate) async fn physical(
        &self,
        prepared: &LogicalPlan,
    ) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        let planned = async {
            let mut state = self.state.clone();
            tuning::fit(state.config_mut().options_mut(), prepared, self.memory_bytes)?;
            let plan = state.query_planner().create_physical_plan(prepared, &state).await?;
            Ok((with_own_operators(plan)?, state.task_ctx()))
        };
        planned.await.map_err(located)
    }

    /// Types are final only after DataFusion's own coercion, and that is also where a mismatch shows.
    pub(crate) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})
    }

    pub(crate) fn after_optimizer(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.steps.iter().try_fold(plan, |plan, step| match step {
            Step::Optimized(correct) => correct(plan),
            _ => Ok(plan),
        })
    }
}

/// For a physical plan that is about to run in this process.
pub fn with_own_operators(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let rewrites = [windows::by_batch, partial_totals::by_slots, yield_after_join];
    rewrites.into_iter().try_fold(plan, |plan, rewrite| Ok(plan.transform_up(rewrite)?.data))
}

/// A join can make rows for hours from one batch of input. It must give way now and then, or no time
/// limit or signal would be heard.
fn yield_after_join(node: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    if node.name().ends_with("JoinExec") {
        return Ok(Transformed::yes(Arc::new(CooperativeExec::new(node))));
    }
    Ok(Transformed::no(node))
}

/// The error of a running plan, in words that show no row's values.
pub fn located(error: Error) -> Error {
    Site::default().locate(error)
}
