//! Builds pieces of parsed SQL, for the corrections that rewrite it.

mod dialect;
mod misread;
pub mod parse;
mod size;

use std::ops::ControlFlow;

use datafusion::common::internal_err;
use datafusion::error::{DataFusionError as Error, Result};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, SetExpr,
    TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use crate::fault::Site;
use crate::syntax::dialect::Grammar;

/// The operator of [`marked`], which no SQL can spell.
pub const MARK: &str = "is written at";

/// `expr <MARK> 'site'`. DataFusion lets a program plan binary operators, but no other kind of
/// expression, so each is made the operand of one.
pub fn marked(expr: Expr, site: &Site) -> Expr {
    binary(expr, BinaryOperator::Custom(MARK.into()), text(&site.0))
}

pub fn unmarked(expr: &Expr) -> &Expr {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Custom(name), .. } if name == MARK => left,
        Expr::Nested(inner) => unmarked(inner),
        _ => expr,
    }
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub fn text(value: &str) -> Expr {
    Expr::value(ast::Value::SingleQuotedString(value.to_owned()))
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub fn cast(expr: Expr, data_type: ast::DataType) -> Expr {
    let kind = ast::CastKind::Cast;
    Expr::Cast { kind, expr: Box::new(expr), data_type, array: false, format: None }
}

pub fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(expr.into())).collect();
    let list = ast::FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    Expr::Function(ast::Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The arguments of a call, if all are plain expressions.
pub fn arguments(list: &[FunctionArg]) -> Option<Vec<Expr>> {
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    list.iter().map(plain).collect()
}

/// The same, if `expr` is a call of `function`.
pub fn arguments_of(expr: &Expr, function: &str) -> Option<Vec<Expr>> {
    match expr {
        Expr::Function(ast::Function { name, args: FunctionArguments::List(list), .. })
            if name.to_string() == function =>
        {
            arguments(&list.args)
        }
        _ => None,
    }
}

pub fn alias(name: &str, columns: &[String]) -> TableAlias {
    let column = |name: &String| TableAliasColumnDef { name: quoted(name), data_type: None };
    TableAlias {
        explicit: true,
        name: quoted(name),
        columns: columns.iter().map(column).collect(),
        at: None,
    }
}

pub fn query(body: SetExpr) -> Box<ast::Query> {
    Box::new(ast::Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

pub fn derived(subquery: Box<ast::Query>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

/// `SELECT * FROM from`.
pub fn select_all(from: Option<TableFactor>) -> Result<Box<ast::Select>> {
    // Tokens without locations, so that no message takes its line from them.
    let tokens = Tokenizer::new(&Grammar, "select *").tokenize();
    let tokens = tokens.or_else(|error| internal_err!("{error}"))?;
    let mut select = Parser::new(&Grammar).with_tokens(tokens).parse_select()?;
    select.from.extend(from.map(|relation| TableWithJoins { relation, joins: Vec::new() }));
    Ok(Box::new(select))
}

/// A result as a visitor returns it.
pub fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// The outcome of a visit as a result.
pub fn visited(flow: ControlFlow<Error>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}
