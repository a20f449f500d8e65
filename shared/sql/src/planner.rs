//! Turns parsed SQL into a plan, with each of the [`crate::corrections`] at its step.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::sql::planner::{ContextProvider, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, SelectItem, Spanned, TableFactor, VisitMut, VisitorMut, WindowType,
};
use ticklake_core::model::spelling::nearest;
use ticklake_definition::SessionZone;
use ticklake_pg::fault::{Origin, Site};
use ticklake_pg::syntax::{self, MARK, flow, visited};
use ticklake_pg::typed::Typing;

use crate::corrections::{Source, Step};
use crate::provider::Provider;
use crate::{Error, Relation, Result, size, wide};

pub(crate) struct Planner<'a> {
    provider: Provider<'a>,
    source: Source<'a>,
    hooks: Arc<Hooks>,
}

impl<'a> Planner<'a> {
    pub fn new(
        state: &'a SessionState,
        steps: Arc<[Step]>,
        tables: &'a BTreeMap<String, Relation>,
        zone: &SessionZone,
        origin: &'a Origin,
    ) -> Self {
        let hooks = Arc::new(Hooks { steps, zone: zone.clone(), origin: origin.clone() });
        let provider = Provider::new(state, tables, hooks.clone(), hooks.clone());
        Self { provider, source: Source { tables, origin }, hooks }
    }

    /// The steps that need no table's types.
    pub fn rewrite(&self, query: &mut ast::Query) -> Result<()> {
        size::check_query(query, self.source.tables)?;
        for step in self.hooks.steps.iter() {
            if let Step::Query(rewrite) = step {
                rewrite(query, &self.source)?;
            }
        }
        self.mark(query)
    }

    pub fn mark(&self, node: &mut impl VisitMut) -> Result<()> {
        visited(node.visit(&mut Marker { planner: self, entered: Vec::new() }))
    }

    /// The plan of a query, with its expressions corrected but not yet its operators.
    pub fn query(&self, mut query: ast::Query) -> Result<LogicalPlan> {
        self.rewrite(&mut query)?;
        let plan = |query| {
            let statement = ast::Statement::Query(Box::new(query));
            SqlToRel::new(&self.provider).sql_statement_to_plan(statement)
        };
        match wide::plan_select(&query, plan) {
            Some(planned) => Ok(planned),
            None => plan(query),
        }
    }

    pub fn expression(&self, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.mark(&mut expr)?;
        let expr = syntax::marked(expr, &Site::default());
        SqlToRel::new(&self.provider).sql_to_expr(expr, schema, &mut PlannerContext::new())
    }

    pub fn correct_plan(&self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        let schema = DFSchema::empty();
        for step in self.hooks.steps.iter() {
            if let Step::Plan(correct) = step {
                plan = correct(plan, &self.typing(&schema))?;
            }
        }
        Ok(plan)
    }

    /// For what belongs to the SQL as a whole, and to no expression in it.
    pub fn typing<'s>(&'s self, schema: &'s DFSchema) -> Typing<'s> {
        self.hooks.typing(schema, self.source.origin.site(0, None))
    }
}

/// What DataFusion's planner calls back.
struct Hooks {
    steps: Arc<[Step]>,
    zone: SessionZone,
    origin: Origin,
}

impl std::fmt::Debug for Hooks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("corrections")
    }
}

impl Hooks {
    fn typing<'s>(&'s self, schema: &'s DFSchema, site: Site) -> Typing<'s> {
        Typing { schema, zone: &self.zone, site }
    }

    fn correct(&self, expr: Expr, typing: &Typing) -> Result<Expr> {
        // A function that was called by another of its names, or `count(*)`.
        if let Expr::Alias(_) = expr {
            return Ok(expr
                .map_children(|inner| self.correct(inner, typing).map(Transformed::yes))?
                .data);
        }
        for step in self.steps.iter() {
            if let Step::Expression(correct) = step
                && let Some(corrected) = correct(&expr, typing)?
            {
                return Ok(corrected);
            }
        }
        Ok(expr)
    }
}

impl ExprPlanner for Hooks {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(&raw.op, BinaryOperator::Custom(name) if name == MARK) {
            return Ok(PlannerResult::Original(raw));
        }
        let Some(Some(site)) = raw.right.as_literal().and_then(|site| site.try_as_str()) else {
            return internal_err!("a mark has no site");
        };
        let typing = self.typing(schema, Site(site.into()));
        let corrected = self.correct(raw.left, &typing).and_then(|expr| {
            // A chain of these would be typed anew at each link.
            if !matches!(&expr, Expr::BinaryExpr(link) if matches!(link.op, Operator::And | Operator::Or)) {
                size::check_expression(&expr)?;
                expr.to_field(schema)?;
            }
            Ok(expr)
        });
        corrected.map(PlannerResult::Planned).map_err(|error| typing.site.locate(error))
    }
}

impl RelationPlanner for Hooks {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Derived { subquery, .. } = &table {
            let schema = DFSchema::empty();
            let typing = self.typing(&schema, self.origin.site(subquery.span().start.line, None));
            for step in self.steps.iter() {
                if let Step::Relation(plan) = step
                    && let Some(plan) =
                        plan(&table, context, &typing).map_err(|error| typing.site.locate(error))?
                {
                    return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                        plan, None,
                    ))));
                }
            }
        }
        Ok(RelationPlanning::Original(Box::new(table)))
    }
}

/// Applies the corrections of syntax to each expression, and marks it for [`Hooks`].
struct Marker<'a> {
    planner: &'a Planner<'a>,
    /// The expressions whose operands are being visited. A window's frame is kept out of the visit.
    entered: Vec<(Site, Option<ast::WindowFrame>)>,
}

impl Marker<'_> {
    fn site(&self, expr: &ast::Expr) -> Site {
        self.planner.source.origin.site(expr.span().start.line, Some(expr))
    }

    fn leave(&self, mut expr: ast::Expr, site: &Site) -> Result<ast::Expr> {
        if let ast::Expr::Function(call) = &expr {
            self.check_name(&call.name.to_string(), call)?;
        }
        for step in self.planner.hooks.steps.iter() {
            if let Step::Syntax(respell) = step {
                expr = respell(expr, site)?;
            }
        }
        Ok(if is_computed(&expr) { syntax::marked(expr, site) } else { expr })
    }

    /// DataFusion would check it too, but only in SQL whose tables' types are known.
    fn check_name(&self, name: &str, call: &ast::Function) -> Result<()> {
        let provider = &self.planner.provider;
        let is_known = call.args == ast::FunctionArguments::None
            || matches!(name, "unnest" | "unnest_outer" | "make_map")
            || provider.get_function_meta(name).is_some()
            || provider.get_aggregate_meta(name).is_some()
            || provider.get_window_meta(name).is_some()
            || provider.get_higher_order_meta(name).is_some();
        if is_known {
            return Ok(());
        }
        let known = [provider.udf_names(), provider.udaf_names(), provider.udwf_names()].concat();
        match nearest(name, known) {
            Some(nearest) => plan_err!("there is no function {name}: did you mean {nearest}?"),
            None => plan_err!("there is no function {name}; see the list in docs/sql.md"),
        }
    }
}

/// Not a name, a literal or mere punctuation, all of which DataFusion looks for in places.
fn is_computed(expr: &ast::Expr) -> bool {
    use ast::Expr as E;
    !is_literal(expr)
        && !matches!(
            expr,
            E::Identifier(_)
                | E::CompoundIdentifier(_)
                | E::Nested(_)
                | E::Tuple(_)
                | E::Named { .. }
                | E::Rollup(_)
                | E::Cube(_)
                | E::GroupingSets(_)
                | E::Lambda(_)
                | E::Wildcard(_)
                | E::QualifiedWildcard(..)
        )
}

fn is_literal(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Nested(inner) => is_literal(inner),
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => {
            matches!(&**expr, ast::Expr::Value(value) if matches!(value.value, ast::Value::Number(..)))
        }
        _ => matches!(expr, ast::Expr::Value(_)),
    }
}

fn frame(expr: &mut ast::Expr) -> Option<&mut Option<ast::WindowFrame>> {
    match expr {
        ast::Expr::Function(ast::Function {
            over: Some(WindowType::WindowSpec(window)), ..
        }) => Some(&mut window.window_frame),
        _ => None,
    }
}

impl VisitorMut for Marker<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        self.entered.push((self.site(expr), frame(expr).and_then(Option::take)));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Error> {
        let (site, held) = self.entered.pop().unwrap_or_default();
        if let Some(frame) = frame(expr) {
            *frame = held;
        }
        let written = std::mem::replace(expr, ast::Expr::value(ast::Value::Null));
        flow(
            self.leave(written, &site)
                .map(|marked| *expr = marked)
                .map_err(|error| site.locate(error)),
        )
    }

    /// A literal gets its type from the expression around it. One that is selected has none around it.
    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                && is_literal(expr)
            {
                *expr = syntax::marked(expr.clone(), &self.site(expr));
            }
        }
        ControlFlow::Continue(())
    }
}
