//! Plans the definition as `check` does, and leaves out what fails, until nothing does. Only the plans
//! show the differences that depend on a type.

use std::sync::{Mutex, PoisonError};

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, ExprSchemable};
use ticklake_context::{Error, Result};
use ticklake_core::TableName;
use ticklake_definition::{Bundle, ColumnType, Definition, GoldTable};
use ticklake_inspect::{Checked, GoldFault, check_with};
use ticklake_sql::{Relation, stored_type};

use crate::files;
use crate::manifest::Adapter;
use crate::project::{Column, Project};

/// A column that a table must declare, to store what dbt's warehouse does.
type Declaration = (TableName, String, ColumnType);

pub(crate) async fn until_valid(project: &mut Project<'_>) -> Result<(), String> {
    loop {
        let Some(definition) = read_or_leave_out(project)? else { continue };
        let adapter = project.artifacts.adapter;
        let declarations = Mutex::new(Vec::new());
        let review = |table: &GoldTable, step: &str, rows: &Relation| {
            refuse_other_values(rows, adapter)?;
            if !table.is_view && step == table.table.as_str() {
                let needed = needed_types(table, rows, adapter)?;
                declarations.lock().unwrap_or_else(PoisonError::into_inner).extend(needed);
            }
            Ok(())
        };
        let Checked { problems, gold_faults, .. } =
            check_with(&definition, &review).await.map_err(|error| error.to_string())?;
        let declarations = declarations.into_inner().unwrap_or_else(PoisonError::into_inner);
        if gold_faults.is_empty() && declarations.is_empty() {
            return if problems.is_empty() {
                Ok(())
            } else {
                Err(format!("nothing was written: {}", problems.join("\n")))
            };
        }
        declarations.into_iter().for_each(|declaration| declare(project, declaration));
        gold_faults.into_iter().for_each(|fault| leave_out(project, fault));
    }
}

/// `None` where a node's file is not valid, and that node is now left out.
fn read_or_leave_out(project: &mut Project) -> Result<Option<Definition>, String> {
    let files = files::of_tables(project);
    let texts = files.iter().map(|file| (&file.path, &file.text)).chain(&project.own_contracts);
    let problems = match Bundle::from_files(texts).definition(None) {
        Ok(definition) => return Ok(Some(definition)),
        Err(problems) => problems,
    };
    let in_own_file = problems
        .iter()
        .find_map(|problem| Some((files.iter().find(|file| file.path == problem.file)?, problem)));
    let (file, problem) = in_own_file.ok_or_else(|| format!("nothing was written: {problems}"))?;
    project.leave_out(&file.node, problem.message.clone());
    Ok(None)
}

fn leave_out(project: &mut Project, GoldFault { table, rule, reason }: GoldFault) {
    let Some((id, model)) = project.models.iter_mut().find(|(_, model)| model.table == table)
    else {
        return;
    };
    let Some(rule) = rule else {
        let id = id.clone();
        return project.leave_out(&id, reason);
    };
    if let Some(at) = model.rules.iter().position(|known| known.name == rule) {
        let rule = model.rules.remove(at);
        project.skip_rule(rule, reason);
    }
}

fn declare(project: &mut Project, (table, name, kind): Declaration) {
    let Some(model) = project.models.values_mut().find(|model| model.table == table) else {
        return;
    };
    match model.columns.iter_mut().find(|column| column.name.eq_ignore_ascii_case(&name)) {
        Some(column) => column.kind = Some(kind),
        None => model.columns.push(Column { name, kind: Some(kind), description: None }),
    }
}

/// PostgreSQL stores a sum of bigints as a `numeric`. As a `long`, a later model's division would
/// drop its fraction.
fn needed_types(table: &GoldTable, rows: &Relation, adapter: Adapter) -> Result<Vec<Declaration>> {
    let mut needed = Vec::new();
    for field in &rows.fields() {
        let (name, kind) = (field.name(), field.data_type());
        if matches!(kind, DataType::Interval(_) | DataType::Duration(_)) {
            return Err(Error::Data(format!(
                "its column {name} is an interval, which no Delta table holds: store `extract(epoch from ...)`"
            )));
        }
        if name.contains('(') {
            return Err(Error::Data(format!(
                "its column {name} has no name, and would get another than in dbt: add one with AS"
            )));
        }
        let is_declared =
            table.casts.iter().any(|(declared, _)| declared.eq_ignore_ascii_case(name));
        if adapter == Adapter::Postgres
            && !is_declared
            && !kind.is_integer()
            && stored_type(kind).is_integer()
        {
            needed.push((
                table.table.clone(),
                name.clone(),
                ColumnType::Decimal { precision: 38, scale: 0 },
            ));
        }
    }
    Ok(needed)
}

fn refuse_other_values(rows: &Relation, adapter: Adapter) -> Result<()> {
    let mut found = None;
    rows.plan().apply_with_subqueries(|node| {
        let mut columns = DFSchema::empty();
        node.inputs().iter().for_each(|input| columns.merge(input.schema()));
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                found = found.or(other_text(part, &columns, adapter));
                if adapter == Adapter::DuckDb {
                    found = found.or(other_in_duckdb(part, &columns));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    found.map_or(Ok(()), |reason| Err(Error::Data(reason.into())))
}

fn other_in_duckdb(expr: &Expr, columns: &DFSchema) -> Option<&'static str> {
    let is = |expr: &Expr, test: fn(&DataType) -> bool| {
        expr.get_type(columns).is_ok_and(|kind| test(&kind))
    };
    // The planner has wrapped such an argument in a conversion.
    let was = |argument: &Expr, test: fn(&DataType) -> bool| match argument {
        Expr::ScalarFunction(call) if call.args.len() == 1 => is(&call.args[0], test),
        Expr::Cast(cast) => is(&cast.expr, test),
        _ => false,
    };
    match expr {
        Expr::ScalarFunction(call) if call.name().starts_with("concat") => {
            let is_boolean = |argument| was(argument, |kind| *kind == DataType::Boolean);
            let reason = "it gives a boolean to concat, which DuckDB writes as true and ticklake as t: join it with ||";
            call.args.iter().any(is_boolean).then_some(reason)
        }
        Expr::AggregateFunction(call) if call.func.name() == "median" => {
            let is_decimal = |argument| {
                is(argument, DataType::is_decimal) || was(argument, DataType::is_decimal)
            };
            let reason = "it takes the median of decimals, which DuckDB cuts to their scale: write that by hand";
            call.params.args.iter().any(is_decimal).then_some(reason)
        }
        _ => None,
    }
}

/// A surrogate key that is made from such a text would be another. A conversion is a function of
/// one value.
fn other_text(expr: &Expr, columns: &DFSchema, adapter: Adapter) -> Option<&'static str> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let [value] = &call.args[..] else { return None };
    match (value.get_type(columns).ok()?, expr.get_type(columns).ok()?) {
        (DataType::Timestamp(_, Some(_)), DataType::Utf8) => Some(
            "it turns a timestamp into text, which here ends in its zone, as in +00: cast it to `timestamp` first if it had none",
        ),
        (kind, DataType::Utf8) if kind.is_floating() && adapter == Adapter::DuckDb => Some(
            "it turns a double into text, which DuckDB writes as 2.0 and ticklake as 2: cast it to a decimal first",
        ),
        _ => None,
    }
}
