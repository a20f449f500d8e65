//! Reads a query's lineage off its logical plan, from the scans upward.
//!
//! It cannot fail: lineage must never stop a table from being written. An operator that it does not
//! know is taken to mix all of its inputs.

mod expressions;

use std::collections::BTreeSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion, TreeNodeVisitor};
use datafusion::common::{DFSchemaRef, JoinType, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, Join, LogicalPlan, RecursiveQuery, SortExpr, TableScan,
};

use self::expressions::influence;
use crate::flow::{Flow, Input};
use crate::{Edge, Node, Role, THIS, TableLineage};

/// The lineage of `table`, were it the result of `plan` with its columns called `columns`. Scans
/// must be named as nodes are, or [`THIS`]. A plan that has not been analyzed gives expressions
/// without implicit casts.
pub fn trace(plan: &LogicalPlan, table: &str, columns: Vec<String>) -> TableLineage {
    let traced = Tracer::default().run(plan);
    let mut lineage = TableLineage { table: table.to_owned(), ..TableLineage::default() };
    for (name, flow) in columns.iter().zip(traced.columns) {
        let inputs = flow.inputs.iter().chain(&traced.rows).cloned();
        let edge = |Input { node, role, expression }| {
            Edge::new(node, Node::column(table, name), role, expression)
        };
        lineage.add_column(name, inputs.map(edge).collect(), flow.constants);
    }
    lineage
}

/// The result of a part of a plan.
#[derive(Clone, Debug, PartialEq)]
struct Traced {
    schema: DFSchemaRef,
    columns: Vec<Flow>,
    /// What decides which rows there are, and so bears on every column.
    rows: BTreeSet<Input>,
    /// The tables whose rows make up its own.
    tables: BTreeSet<String>,
}

impl Traced {
    fn column(&self, column: &datafusion::common::Column) -> Option<&Flow> {
        self.columns.get(self.schema.maybe_index_of_column(column)?)
    }

    fn whole_tables(&self, role: Role, expression: &str) -> Vec<Input> {
        let input = |table| Input { node: Node::table(table), role, expression: expression.into() };
        self.tables.iter().map(input).collect()
    }
}

#[derive(Default)]
struct Tracer<'a> {
    /// The rows that a correlated subquery can see, innermost first.
    outer: Vec<&'a Traced>,
    /// The recursive CTEs that are being traced.
    working: Vec<(&'a str, &'a Traced)>,
    /// The results that wait for their operator.
    stack: Vec<Traced>,
}

// DataFusion's visitor grows the stack as needed, which a union of a thousand selects does need.
impl<'n> TreeNodeVisitor<'n> for Tracer<'_> {
    type Node = LogicalPlan;

    fn f_down(&mut self, plan: &'n LogicalPlan) -> Result<TreeNodeRecursion> {
        Ok(match plan {
            LogicalPlan::RecursiveQuery(_) => TreeNodeRecursion::Jump,
            LogicalPlan::Join(join) if is_lateral(join) => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    }

    fn f_up(&mut self, plan: &'n LogicalPlan) -> Result<TreeNodeRecursion> {
        let traced = match plan {
            LogicalPlan::RecursiveQuery(query) => self.recursive(query),
            LogicalPlan::Join(join) if is_lateral(join) => self.lateral(join),
            LogicalPlan::TableScan(scan) => self.scan(scan),
            _ => {
                let inputs = self.stack.split_off(self.stack.len() - plan.inputs().len());
                self.operator(plan, inputs)
            }
        };
        self.stack.push(Traced { schema: plan.schema().clone(), ..traced });
        Ok(TreeNodeRecursion::Continue)
    }
}

impl Tracer<'_> {
    fn run(mut self, plan: &LogicalPlan) -> Traced {
        let visited = plan.visit(&mut self).ok().and_then(|_| self.stack.pop());
        visited.unwrap_or_else(|| mixed(plan.schema(), &[]))
    }

    fn nested(&self) -> Tracer<'_> {
        Tracer { outer: self.outer.clone(), working: self.working.clone(), stack: Vec::new() }
    }

    fn scan(&self, scan: &TableScan) -> Traced {
        let table = scan.table_name.table();
        if let Some((_, working)) = self.working.iter().rfind(|(name, _)| *name == table) {
            return (*working).clone();
        }
        let mut traced = mixed(&scan.projected_schema, &[]);
        if table != THIS && Node::table(table).zone().is_none() {
            // A table function, such as generate_series.
            traced.columns.fill(Flow::constant(table.to_owned()));
            return traced;
        }
        for (flow, field) in traced.columns.iter_mut().zip(scan.projected_schema.fields()) {
            let text = match table.split_once('.') {
                Some((_, name)) => format!("{name}.{}", field.name()),
                None => field.name().clone(),
            };
            let node = Node::column(table, field.name());
            let input = Input { node, role: Role::Identity, expression: text.clone() };
            *flow = Flow { text, inputs: BTreeSet::from([input]), ..Flow::default() };
        }
        traced.tables.insert(table.to_owned());
        traced
    }

    /// The right side reads the left's columns, as a subquery reads those of its outer query.
    fn lateral(&self, join: &Join) -> Traced {
        let left = self.nested().run(&join.left);
        let mut tracer = self.nested();
        tracer.outer.insert(0, &left);
        self.join(join, &left, &tracer.run(&join.right))
    }

    /// The texts stay those of the first term, so the inputs are finite and the loop ends.
    fn recursive(&self, query: &RecursiveQuery) -> Traced {
        let mut traced = self.nested().run(&query.static_term);
        loop {
            let mut tracer = self.nested();
            tracer.working.push((&query.name, &traced));
            let next = tracer.run(&query.recursive_term);
            let mut grown = traced.clone();
            unite(&mut grown, &next);
            if grown == traced {
                return traced;
            }
            traced = grown;
        }
    }

    fn operator(&self, plan: &LogicalPlan, inputs: Vec<Traced>) -> Traced {
        let mut inputs = match <[Traced; 1]>::try_from(inputs) {
            Ok([input]) => return self.unary(plan, input),
            Err(inputs) => inputs,
        };
        match (plan, &mut inputs[..]) {
            (LogicalPlan::Join(join), [left, right]) => self.join(join, left, right),
            (LogicalPlan::Union(_), [first, rest @ ..]) => {
                for other in rest {
                    for (flow, theirs) in first.columns.iter_mut().zip(&other.columns) {
                        if flow.text != theirs.text {
                            flow.text = format!("{} UNION {}", flow.text, theirs.text);
                            flow.compound = true;
                        }
                    }
                    unite(first, other);
                }
                inputs.swap_remove(0)
            }
            (LogicalPlan::Values(_), _) => {
                let mut traced = mixed(plan.schema(), &[]);
                traced.columns.fill(Flow::constant("VALUES".into()));
                traced
            }
            _ => mixed(plan.schema(), &inputs),
        }
    }

    fn unary(&self, plan: &LogicalPlan, mut input: Traced) -> Traced {
        let flows = |exprs: &[Expr], input: &Traced| -> Vec<Flow> {
            exprs.iter().map(|expr| self.flow(expr, &[input])).collect()
        };
        match plan {
            LogicalPlan::Projection(projection) => input.columns = flows(&projection.expr, &input),
            LogicalPlan::Window(window) => input.columns.extend(flows(&window.window_expr, &input)),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, &mut input),
            LogicalPlan::Filter(filter) => {
                input.rows.extend(self.condition(&filter.predicate, Role::Filter, &[&input]))
            }
            LogicalPlan::Sort(sort) => self.sort(&sort.expr, &mut input),
            LogicalPlan::Distinct(Distinct::All(_)) => {
                let inputs = input.columns.iter().flat_map(|flow| &flow.inputs);
                input.rows.extend(inputs.map(|input| input.through(Role::GroupBy, "DISTINCT")));
            }
            LogicalPlan::Distinct(Distinct::On(on)) => {
                for key in flows(&on.on_expr, &input) {
                    let text = format!("DISTINCT ON ({})", key.text);
                    input.rows.extend(influence(&key, Role::GroupBy, &text));
                }
                self.sort(on.sort_expr.as_deref().unwrap_or_default(), &mut input);
                input.columns = flows(&on.select_expr, &input);
            }
            LogicalPlan::Unnest(unnest) => {
                let lists = unnest.list_type_columns.iter().map(|(at, _)| at);
                for at in lists.clone().chain(&unnest.struct_type_columns).collect::<BTreeSet<_>>()
                {
                    let flow = &mut input.columns[*at];
                    flow.text = format!("unnest({})", flow.text);
                    flow.compound = false;
                    flow.inputs = influence(flow, Role::Transformation, &flow.text);
                }
                // A list's length decides how often its row is repeated.
                for flow in lists.map(|at| &input.columns[*at]) {
                    input.rows.extend(influence(flow, Role::Join, &flow.text));
                }
                let column = |at: &usize| input.columns[*at].clone();
                input.columns = unnest.dependency_indices.iter().map(column).collect();
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Subquery(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Repartition(_) => {}
            _ => return mixed(plan.schema(), &[input]),
        }
        input
    }

    fn sort(&self, keys: &[SortExpr], input: &mut Traced) {
        for sort in keys {
            let key = self.flow(&sort.expr, &[input]);
            let text = format!("ORDER BY {}{}", key.text, if sort.asc { "" } else { " DESC" });
            input.rows.extend(influence(&key, Role::Sort, &text));
        }
    }

    fn aggregate(&self, aggregate: &Aggregate, input: &mut Traced) {
        let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
        let mut columns: Vec<_> = keys.iter().map(|key| self.flow(key, &[input])).collect();
        for key in &columns {
            input.rows.extend(influence(key, Role::GroupBy, &format!("GROUP BY {}", key.text)));
        }
        // Grouping sets add a column that numbers them.
        let width = aggregate.schema.fields().len() - aggregate.aggr_expr.len();
        columns.resize(width, Flow::constant("the grouping set".into()));
        columns.extend(aggregate.aggr_expr.iter().map(|expr| self.flow(expr, &[input])));
        input.columns = columns;
    }

    fn join(&self, join: &Join, left: &Traced, right: &Traced) -> Traced {
        let mut rows = &left.rows | &right.rows;
        for (ours, theirs) in &join.on {
            let keys = [self.flow(ours, &[left]), self.flow(theirs, &[right])];
            let text = format!("{} = {}", keys[0].text, keys[1].text);
            rows.extend(keys.iter().flat_map(|key| influence(key, Role::Join, &text)));
        }
        if let Some(condition) = &join.filter {
            rows.extend(self.condition(condition, Role::Join, &[left, right]));
        }
        // A side that no condition names still repeats the other's rows, or removes them.
        if join.on.is_empty() && join.filter.is_none() {
            rows.extend(
                [left, right].iter().flat_map(|s| s.whole_tables(Role::Join, "CROSS JOIN")),
            );
        }
        let sides = match join.join_type {
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => vec![left],
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => vec![right],
            _ => vec![left, right],
        };
        let mut columns: Vec<_> = sides.iter().flat_map(|side| side.columns.clone()).collect();
        columns.resize(join.schema.fields().len(), Flow::default());
        let tables = sides.iter().flat_map(|side| side.tables.clone()).collect();
        Traced { schema: join.schema.clone(), columns, rows, tables }
    }
}

fn is_lateral(join: &Join) -> bool {
    let right = match join.right.as_ref() {
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        _ => &join.right,
    };
    matches!(**right, LogicalPlan::Subquery(_))
}

fn unite(into: &mut Traced, other: &Traced) {
    into.columns.iter_mut().zip(&other.columns).for_each(|(flow, theirs)| flow.merge(theirs));
    into.rows.extend(other.rows.iter().cloned());
    into.tables.extend(other.tables.iter().cloned());
}

/// Every column made of all of the inputs' columns.
fn mixed(schema: &DFSchemaRef, inputs: &[Traced]) -> Traced {
    let column = |name: &String| {
        let flows = inputs.iter().flat_map(|input| &input.columns);
        let inputs = flows.flat_map(|flow| influence(flow, Role::Transformation, name)).collect();
        Flow { text: name.clone(), inputs, ..Flow::default() }
    };
    Traced {
        schema: schema.clone(),
        columns: schema.fields().iter().map(|field| column(field.name())).collect(),
        rows: inputs.iter().flat_map(|input| input.rows.clone()).collect(),
        tables: inputs.iter().flat_map(|input| input.tables.clone()).collect(),
    }
}
