//! The grammar: PostgreSQL's order of operators, with the conveniences of sqlparser's generic
//! dialect, such as `* EXCEPT (...)` and struct literals.
//!
//! The generic dialect alone reads `a || b + 1` as `(a || b) + 1`, `doc ->> 'a' = 'b'` as
//! `doc ->> ('a' = 'b')`, and `a IS DISTINCT FROM b AND c` as `a IS DISTINCT FROM (b AND c)`.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub struct Grammar;

macro_rules! accept {
    ($($feature:ident,)*) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

/// `ISNULL` or `NOTNULL`, if one comes next. It would be taken for an alias.
fn null_test(parser: &Parser) -> Option<fn(Box<Expr>) -> Expr> {
    match &parser.peek_token_ref().token {
        Token::Word(word) if word.quote_style.is_none() && word.value == "isnull" => {
            Some(Expr::IsNull)
        }
        Token::Word(word) if word.quote_style.is_none() && word.value == "notnull" => {
            Some(Expr::IsNotNull)
        }
        _ => None,
    }
}

impl Dialect for Grammar {
    /// The parser asks for the generic dialect by name in places.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_delimited_identifier_start(letter)
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        GenericDialect.is_identifier_part(letter)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ if null_test(parser).is_some() => Some(Ok(self.prec_value(Precedence::Is))),
            _ => PostgreSqlDialect {}.get_next_precedence(parser),
        }
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    /// A minus sign binds more tightly than `^`.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        if !parser.consume_token(&Token::Minus) {
            return None;
        }
        let operand = parser.parse_subexpr(self.prec_value(Precedence::AtTz));
        Some(operand.map(|expr| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(expr) }))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        if let Some(test) = null_test(parser) {
            parser.advance_token();
            return Some(Ok(test(Box::new(left.clone()))));
        }
        let build: fn(Box<Expr>, Box<Expr>) -> Expr = if parser.consume_token(&Token::Caret) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        let right = parser.parse_subexpr(precedence);
        Some(right.map(|right| build(Box::new(left.clone()), Box::new(right))))
    }

    accept! {
        supports_numeric_literal_underscores,
        supports_unicode_string_literal,
        supports_partition_by_after_order_by,
        supports_group_by_expr,
        supports_left_associative_joins_without_parens,
        supports_pipe_operator,
        supports_window_function_null_treatment_arg,
        supports_dictionary_syntax,
        supports_window_clause_named_window_reference,
        supports_select_wildcard_except,
        support_map_literal_syntax,
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_extract_comma_syntax,
        supports_parens_around_table_factor,
        supports_values_as_table_factor,
        supports_limit_comma,
        supports_from_first_select,
        supports_projection_trailing_commas,
        supports_bitwise_shift_operators,
        supports_named_fn_args_with_assignment_operator,
        supports_struct_literal,
        supports_empty_projections,
        supports_nested_comments,
        supports_multiline_comment_hints,
        supports_string_escape_constant,
        supports_array_typedef_with_brackets,
        supports_filter_during_aggregation,
        supports_select_wildcard_exclude,
        supports_data_type_signed_suffix,
        supports_interval_options,
        supports_quote_delimited_string,
        supports_select_wildcard_replace,
        supports_select_wildcard_ilike,
        supports_select_wildcard_rename,
        supports_comma_separated_trim,
        supports_cte_without_as,
        supports_select_item_multi_column_alias,
    }
}
