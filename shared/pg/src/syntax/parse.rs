//! Parses users' SQL with its names folded, and admits nothing but one query or one expression.

use std::collections::HashMap;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields};
use datafusion::common::{TableReference, plan_err};
use datafusion::error::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use ticklake_definition::Sql;
use ticklake_definition::names::folded;

use crate::fault::Origin;
use crate::syntax::dialect::Grammar;

/// One `SELECT`, parsed but not planned.
#[derive(Clone, Debug)]
pub struct Query {
    text: String,
    tables: Vec<TableReference>,
    pub origin: Origin,
}

impl Query {
    /// A query that is in no file.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(text, Origin::CommandLine)
    }

    pub fn of_definition(sql: &Sql) -> Result<Self> {
        let (name, line) = sql.origin.rsplit_once(':').unwrap_or((&sql.origin, "1"));
        Self::new(
            &sql.text,
            Origin::File { name: name.to_owned(), line: line.parse().unwrap_or(1) },
        )
    }

    fn new(text: &str, origin: Origin) -> Result<Self> {
        let mut query = Self { text: text.to_owned(), tables: Vec::new(), origin };
        let parsed = query.parsed(&Fields::empty()).map_err(|error| query.origin.locate(error))?;
        let statement = Statement::Statement(Box::new(ast::Statement::Query(Box::new(parsed))));
        (query.tables, _) = resolve_table_references(&statement, true)?;
        Ok(query)
    }

    /// The tables that it names, in lower case, such as `silver.reservas`.
    pub fn tables(&self) -> Vec<String> {
        self.tables.iter().map(ToString::to_string).collect()
    }

    /// Whether `name` is one of its words, in any letter case.
    pub fn mentions(&self, name: &str) -> bool {
        let is_it = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if folded(&word.value) == folded(name));
        tokens(&self.text).is_ok_and(|tokens| tokens.iter().any(is_it))
    }

    /// The conditions that its `WHERE` puts on `column` alone, as SQL. There are none unless it reads
    /// one table once, so that a row which fails them cannot count in any way.
    pub fn conditions_on(&self, column: &str) -> Vec<String> {
        let Ok(query) = self.parsed(&Fields::empty()) else { return Vec::new() };
        let mut tables_read = 0;
        let _ = ast::visit_relations(&query, |_| {
            tables_read += 1;
            ControlFlow::<()>::Continue(())
        });
        let ast::SetExpr::Select(select) = *query.body else { return Vec::new() };
        let reads_a_table = match &select.from[..] {
            [ast::TableWithJoins { relation: ast::TableFactor::Table { alias, .. }, joins }] => {
                joins.is_empty() && alias.as_ref().is_none_or(|alias| alias.columns.is_empty())
            }
            _ => false,
        };
        let mut parts =
            Vec::from_iter(select.selection.filter(|_| reads_a_table && tables_read == 1));
        let mut conditions = Vec::new();
        while let Some(part) = parts.pop() {
            match part {
                ast::Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => {
                    parts.extend([*left, *right]);
                }
                ast::Expr::Nested(inner) => parts.push(*inner),
                other => conditions.extend(on_column_alone(other, column)),
            }
        }
        conditions
    }

    /// `columns` are those of the tables that it reads.
    pub fn parsed(&self, columns: &Fields) -> Result<ast::Query> {
        match parser(&self.text, columns)?.parse_statements()?.as_slice() {
            [ast::Statement::Query(query)] => Ok(query.as_ref().clone()),
            _ => plan_err!("SQL here can only read: write exactly one SELECT"),
        }
    }

    /// How to spell a result column: as an alias has it, else as its table does, else as written.
    pub fn spellings(&self, columns: &Fields) -> Result<HashMap<String, String>> {
        let mut written = Vec::new();
        let mut aliases = Vec::new();
        let mut after_as = false;
        for TokenWithSpan { token, .. } in tokens(&self.text)? {
            match token {
                Token::Whitespace(_) => {}
                Token::Word(word) => {
                    if after_as { &mut aliases } else { &mut written }.push(word.value);
                    after_as = word.keyword == Keyword::AS;
                }
                _ => after_as = false,
            }
        }
        let stored = columns.iter().rev().map(|field| field.name().clone());
        Ok(written
            .into_iter()
            .chain(stored)
            .chain(aliases)
            .map(|name| (folded(&name), name))
            .collect())
    }
}

/// The condition as SQL, if it reads no other column, and calls no function, which might be chance.
fn on_column_alone(mut condition: ast::Expr, column: &str) -> Option<String> {
    let is_it = |name: &ast::Ident| name.value == column;
    let visited = ast::visit_expressions_mut(&mut condition, |expr| {
        match expr {
            ast::Expr::CompoundIdentifier(parts) if parts.len() == 2 && is_it(&parts[1]) => {
                *expr = ast::Expr::Identifier(parts[1].clone());
            }
            ast::Expr::Identifier(name) if is_it(name) => {}
            ast::Expr::Identifier(_)
            | ast::Expr::CompoundIdentifier(_)
            | ast::Expr::Function(_) => {
                return ControlFlow::Break(());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    visited.is_continue().then(|| condition.to_string())
}

/// Parses one expression over `columns`, which may be empty when only the syntax is to be checked.
pub fn parse_expression(text: &str, columns: &Fields) -> Result<ast::Expr> {
    let mut parser = parser(text, columns)?;
    let expr = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    Ok(expr)
}

fn tokens(text: &str) -> Result<Vec<TokenWithSpan>, ParserError> {
    Ok(Tokenizer::new(&Grammar, text).tokenize_with_location()?)
}

fn parser(text: &str, columns: &Fields) -> Result<Parser<'static>, ParserError> {
    // Fields inside structs keep their spelling in the data, so the SQL is given that spelling.
    let mut members = HashMap::new();
    columns.iter().for_each(|column| collect_members(column.data_type(), &mut members));
    members.retain(|name, _| columns.iter().all(|column| folded(column.name()) != *name));
    let mut tokens = tokens(text)?;
    crate::syntax::size::check(&tokens)?;
    crate::syntax::misread::correct(&mut tokens)?;
    let mut after_period = false;
    for TokenWithSpan { token, .. } in &mut tokens {
        if let Token::Word(word) = token {
            word.value = folded(&word.value);
            if let Some(member) = members.get(&word.value).filter(|_| after_period) {
                word.value = member.clone();
                word.quote_style = Some('"');
            }
        }
        after_period = *token == Token::Period;
    }
    Ok(Parser::new(&Grammar).with_tokens_with_locations(tokens))
}

fn collect_members(kind: &DataType, members: &mut HashMap<String, String>) {
    match kind {
        DataType::List(item) | DataType::Map(item, _) => collect_members(item.data_type(), members),
        DataType::Struct(fields) => {
            for field in fields {
                members.insert(folded(field.name()), field.name().clone());
                collect_members(field.data_type(), members);
            }
        }
        _ => {}
    }
}
