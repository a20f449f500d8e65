//! Plans and runs queries within a memory limit, spilling to the temporary folder beyond it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::ViewTable;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::Analyzer;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use object_store::ObjectStore;

use crate::files::STORE_URL;
use crate::memory::Shares;
use crate::micros::Micros;
use crate::{Error, Query, Relation, Result, functions, overflow};

const CATALOG: &str = "lake";
const SCHEMA: &str = "public";

#[derive(Clone)]
pub struct Session {
    pub(crate) state: SessionState,
    pub(crate) memory_bytes: usize,
}

impl Session {
    pub fn new(store: Arc<dyn ObjectStore>, memory_bytes: usize, threads: usize) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(memory_bytes)))
            .build_arc()?;
        runtime.register_object_store(
            &url::Url::parse(STORE_URL).map_err(|error| Error::External(error.into()))?,
            store,
        );
        let mut config = SessionConfig::new()
            .with_target_partitions(threads)
            .with_default_catalog_and_schema(CATALOG, SCHEMA)
            .with_create_default_catalog_and_schema(false)
            .with_sort_spill_reservation_bytes(memory_bytes / 16 / threads);
        config.options_mut().execution.time_zone = Some("UTC".into());
        config.options_mut().sql_parser.map_string_types_to_utf8view = false;
        // That rule fails on a struct's field that is read through a renaming projection.
        config.options_mut().optimizer.enable_leaf_expression_pushdown = false;
        let mut state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_type_planner(Arc::new(Micros))
            .with_analyzer_rule(Arc::new(Micros));
        state.scalar_functions().get_or_insert_default().push(Arc::new(functions::normalize()));
        Ok(Self { state: state.build(), memory_bytes })
    }

    /// The same session with joins that can spill. They are slower, so this is the second try.
    pub fn frugal(&self) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::from_runtime_env(self.state.runtime_env())
            .with_memory_pool(Arc::new(Shares::new(self.memory_bytes)))
            .build_arc()?;
        let mut state = SessionStateBuilder::new_from_existing(self.state.clone())
            .with_runtime_env(runtime)
            .build();
        let options = state.config_mut().options_mut();
        options.optimizer.prefer_hash_join = false;
        // With one partition the planner takes a hash join whatever it is told.
        options.execution.target_partitions = 2;
        Ok(Self { state, ..*self })
    }

    /// `tables` holds a relation for each of [`Query::tables`] that the query may read.
    pub async fn plan(
        &self,
        query: &Query,
        tables: &BTreeMap<String, Relation>,
    ) -> Result<Relation> {
        let catalogs = Arc::new(MemoryCatalogProviderList::new());
        let mut columns = Vec::new();
        for reference in query.references() {
            let Some(relation) = tables.get(&reference.to_string()) else { continue };
            register(&catalogs, reference.clone().resolve(CATALOG, SCHEMA), relation)?;
            columns.extend(relation.fields().iter().cloned());
        }
        let columns = Fields::from(columns);
        let state = SessionStateBuilder::new_from_existing(self.state.clone())
            .with_catalog_list(catalogs)
            .build();
        let plan = state.statement_to_plan(query.statement(&columns)?).await?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        let written = Some(Arc::new(plan.clone()));
        // Types are final only after coercion, and that is also where a mismatch shows.
        let plan =
            Analyzer::execute_and_check(state.analyzer(), plan, state.config_options(), |_, _| {})?;
        let plan = fence_totals(plan)?;
        let spellings = query.spellings(&columns)?;
        let names = plan
            .schema()
            .fields()
            .iter()
            .map(|field| spellings.get(field.name()).unwrap_or(field.name()).clone());
        Ok(Relation { names: names.collect(), plan, written })
    }

    pub async fn run(&self, relation: &Relation) -> Result<SendableRecordBatchStream> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        let plan = overflow::check_plan(relation.plan.clone())?;
        execute_stream(state.create_physical_plan(&plan).await?, state.task_ctx())
    }
}

/// DataFusion moves a filter that names no column, as `'b' = 'a'` in a branch of a union, below an
/// aggregate, whose grand total then comes out although it was filtered away. No filter passes a
/// limit, so each such aggregate gets one that cuts nothing.
fn fence_totals(plan: LogicalPlan) -> Result<LogicalPlan> {
    let fenced = plan.transform_up(|node| match &node {
        LogicalPlan::Aggregate(aggregate)
            if matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
                && node.all_out_ref_exprs().is_empty() =>
        {
            let all = if aggregate.group_expr.is_empty() { 1 } else { usize::MAX >> 2 };
            LogicalPlanBuilder::from(node).limit(0, Some(all))?.build().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(fenced?.data)
}

fn register(
    catalogs: &MemoryCatalogProviderList,
    name: datafusion::common::ResolvedTableReference,
    relation: &Relation,
) -> Result<()> {
    let catalog = catalogs
        .catalog(&name.catalog)
        .unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()) as Arc<dyn CatalogProvider>);
    let schema =
        catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    if !schema.table_exist(&name.table) {
        schema.register_table(
            name.table.to_string(),
            Arc::new(ViewTable::new(relation.plan.clone(), None)),
        )?;
    }
    catalog.register_schema(&name.schema, schema)?;
    catalogs.register_catalog(name.catalog.to_string(), catalog);
    Ok(())
}
