//! What DataFusion's planner may look up: the relations that it was handed, and the functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, TableReference, internal_err, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, Volatility, WindowUDF, create_udf,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::corrections::{self, Types};
use crate::{Relation, Result};

pub(crate) struct Provider<'a> {
    state: &'a SessionState,
    tables: &'a BTreeMap<String, Relation>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
}

impl<'a> Provider<'a> {
    pub fn new(
        state: &'a SessionState,
        tables: &'a BTreeMap<String, Relation>,
        expressions: Arc<dyn ExprPlanner>,
        relations: Arc<dyn RelationPlanner>,
    ) -> Self {
        let expr_planners = [&[expressions], state.expr_planners()].concat();
        Self { state, tables, expr_planners, relation_planners: [relations] }
    }
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let unknown = || {
            plan_datafusion_err!(
                "table '{name}' not found; name it with its layer, as in silver.{name}"
            )
        };
        let relation = self.tables.get(&name.to_string()).ok_or_else(unknown)?;
        Ok(provider_as_source(Arc::new(ViewTable::new(relation.plan.clone(), None))))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(name);
        let function =
            function.ok_or_else(|| plan_datafusion_err!("table function '{name}' not found"))?;
        // It is given no clock, whose reading would leave no trace in the plan.
        let simplifier = ExprSimplifier::new(SimplifyContext::default());
        let constant =
            |argument| simplifier.simplify(simplifier.coerce(argument, &DFSchema::empty())?);
        let arguments = arguments.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        let table = function
            .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))?;
        Ok(provider_as_source(table))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types))
    }

    /// One of ticklake's own is only a name until a correction replaces the call.
    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        if !corrections::is_own_function(name) {
            return self.state.scalar_functions().get(name).cloned();
        }
        let body = Arc::new(|_: &[_]| internal_err!("a function was left uncorrected"));
        Some(Arc::new(create_udf(name, Vec::new(), DataType::Null, Volatility::Immutable, body)))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let name = match name {
            "variance" => "var",
            "every" => "bool_and",
            name => name,
        };
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
