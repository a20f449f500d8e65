//! DuckDB's SQL as PostgreSQL's, which is ticklake's. The same text often runs in both and means
//! something else, so only what is known to mean the same is let through.
//!
//! | DuckDB's | Becomes | Since in DuckDB |
//! |---|---|---|
//! | `a / b` | `a * 1::float8 / b` | Division gives a double, also of integers |
//! | `order by a desc` | `order by a desc nulls last` | Nulls come last either way |
//! | `round(a)` | `round(a, 0)` | A double's tie goes away from zero |
//! | `a::varchar(3)`, `a::float`, `a::decimal` | `a::text`, `a::real`, `a::decimal(18,3)` | The types are those |
//! | `interval 1 day`, `year(a)`, `ifnull` | `interval '1 day'`, `extract(year from a)`, `coalesce` | |

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{self, BinaryOperator as Op, Expr, visit_expressions};
use datafusion::sql::sqlparser::dialect::DuckDbDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

const SAME: &str = "abs age array_agg ascii avg bool_and bool_or ceiling chr coalesce concat concat_ws count \
    cume_dist current_date current_timestamp date_diff date_part date_trunc dense_rank exp first_value \
    greatest grouping lag last_day last_value lead least left length ln log log10 log2 lower lpad ltrim \
    make_date max md5 median min mod now nth_value ntile nullif percent_rank percentile_cont pi pow power rank \
    regexp_replace repeat replace reverse right round row_number rpad rtrim sign split_part sqrt \
    starts_with stddev stddev_pop stddev_samp string_agg strpos sum translate trunc upper var_pop \
    var_samp variance";
const RENAMED: [(&str, &str); 9] = [
    ("ifnull", "coalesce"),
    ("datediff", "date_diff"),
    ("datepart", "date_part"),
    ("datetrunc", "date_trunc"),
    ("lcase", "lower"),
    ("ucase", "upper"),
    ("instr", "strpos"),
    ("regexp_matches", "regexp_like"),
    ("strftime", "to_char"),
];
/// Those that are also functions, and that `date_diff` counts alike.
const UNITS: [&str; 6] = ["year", "quarter", "month", "day", "hour", "minute"];
const OTHER_FIELDS: [&str; 6] = ["week", "dow", "doy", "isodow", "isoyear", "epoch"];

/// The error is the reason.
pub(crate) fn refuse_what_differs(sql: &str) -> Result<(), String> {
    let statements = Parser::parse_sql(&DuckDbDialect, sql)
        .map_err(|error| format!("its SQL cannot be read: {error}"))?;
    let found = visit_expressions(&statements, |expr| match difference(expr) {
        Some(what) => ControlFlow::Break(what),
        None => ControlFlow::Continue(()),
    });
    match found {
        ControlFlow::Break(what) => Err(format!(
            "it uses DuckDB's {what}, which is not known to mean the same here: write that in PostgreSQL's SQL"
        )),
        ControlFlow::Continue(()) => Ok(()),
    }
}

fn difference(expr: &Expr) -> Option<String> {
    let has = |expr: &Expr, characters: &[char]| expr.to_string().contains(characters);
    let differs = match expr {
        Expr::Function(call) => return difference_in_call(call),
        Expr::BinaryOp { op, .. } => {
            let is_arithmetic =
                matches!(op, Op::Plus | Op::Minus | Op::Multiply | Op::Divide | Op::Modulo);
            let compares = matches!(op, Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq);
            let is_same =
                is_arithmetic || compares || matches!(op, Op::And | Op::Or | Op::StringConcat);
            return (!is_same).then(|| format!("operator {op}"));
        }
        Expr::Extract { field, .. } => {
            return (!is_field(&field.to_string())).then(|| format!("extract of {field}"));
        }
        Expr::Like { pattern, escape_char: None, .. }
        | Expr::ILike { pattern, escape_char: None, .. } => {
            has(pattern, &['\\']).then_some("backslash in LIKE")
        }
        Expr::Substring { substring_from, substring_for, .. } => {
            let mut bounds = substring_from.iter().chain(substring_for);
            bounds
                .any(|bound| bound.to_string().starts_with('-'))
                .then_some("substring from the end")
        }
        Expr::Cast { kind: ast::CastKind::TryCast, .. } => Some("try_cast"),
        // Its average is a double, whose ties go to the even number.
        Expr::Cast { expr, data_type, .. } => {
            let is_average = expr.to_string().to_lowercase().starts_with("avg(");
            let is_whole = data_type.to_string().to_lowercase().contains("int");
            (is_average && is_whole).then_some("cast of an average to an integer")
        }
        Expr::SimilarTo { .. } => Some("SIMILAR TO"),
        Expr::CompoundFieldAccess { .. }
        | Expr::Array(_)
        | Expr::Dictionary(_)
        | Expr::Map(_)
        | Expr::Lambda(_) => Some("lists or structs"),
        _ => None,
    };
    differs.map(str::to_owned)
}

fn difference_in_call(call: &ast::Function) -> Option<String> {
    let name = call.name.to_string().to_lowercase();
    let arguments: Vec<_> = match &call.args {
        ast::FunctionArguments::List(list) => list.args.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    };
    let text = |at: usize| arguments.get(at)?.strip_prefix('\'')?.strip_suffix('\'');
    let is_same = match renamed(&name).unwrap_or(&name) {
        "date_part" => text(0).is_some_and(is_field),
        "date_diff" => {
            let unit = text(0).unwrap_or("a unit that is computed").to_lowercase();
            let is_same = UNITS.contains(&unit.as_str()) || unit == "second";
            return (!is_same).then(|| format!("{name} by {unit}"));
        }
        "split_part" => text(1).is_some_and(|separator| !separator.is_empty()),
        // DuckDB replaces the first alternative that matches, and PostgreSQL the longest. Its `\w` is
        // ASCII, and its `\0` the whole match.
        "regexp_replace" | "regexp_like" => {
            let has = |escape: &str| arguments.iter().any(|argument| argument.contains(escape));
            let is_plain = |pattern: &str| !pattern.contains('|') || name == "regexp_matches";
            text(1).is_some_and(is_plain) && !["\\w", "\\W", "\\0"].into_iter().any(has)
        }
        "to_char" => text(1).is_some_and(|pattern| {
            pattern.contains('%')
                && pattern
                    .split('%')
                    .skip(1)
                    .all(|rest| rest.starts_with(['Y', 'm', 'd', 'H', 'M', 'S']))
        }),
        own => SAME.split_whitespace().chain(UNITS).any(|known| known == own),
    };
    (!is_same).then(|| format!("function {name}"))
}

/// Its seconds have no fraction.
fn is_field(field: &str) -> bool {
    UNITS.iter().chain(&OTHER_FIELDS).any(|known| known.eq_ignore_ascii_case(field))
}

fn renamed(name: &str) -> Option<&'static str> {
    RENAMED.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours)
}

/// An opening bracket that is not closed yet.
struct Bracket {
    /// The word before it.
    after: String,
    has_comma: bool,
}

/// The tokens that are left, and the text so far.
struct Speller<'a> {
    rest: &'a [Token],
    text: String,
    /// The last token that is not white space, in lower case.
    previous: String,
    brackets: Vec<Bracket>,
}

pub(crate) fn respell(tokens: &[Token]) -> String {
    let mut speller = Speller {
        rest: tokens,
        text: String::new(),
        previous: String::new(),
        brackets: Vec::new(),
    };
    while let Some((token, rest)) = speller.rest.split_first() {
        speller.rest = rest;
        if matches!(token, Token::Whitespace(_)) {
            speller.text += &token.to_string();
            continue;
        }
        let word = token.to_string().to_lowercase();
        let spelled = speller.spell(&word).unwrap_or_else(|| token.to_string());
        speller.text += &spelled;
        speller.previous = word;
    }
    speller.text
}

impl Speller<'_> {
    /// `None` for a token that stays as it is.
    fn spell(&mut self, word: &str) -> Option<String> {
        let in_cast = self.brackets.last().is_some_and(|bracket| bracket.after.ends_with("cast"));
        if self.previous == "::" || (in_cast && self.previous == "as") {
            return self.spell_type(word);
        }
        let is_called = self.peek() == "(" && self.previous != ".";
        match word {
            "(" => self.brackets.push(Bracket { after: self.previous.clone(), has_comma: false }),
            "," => self.brackets.last_mut()?.has_comma = true,
            ")" => return self.close(),
            "/" => return Some("* 1::float8 /".into()),
            "==" => return Some("=".into()),
            "desc" if self.peek() != "nulls" => return Some("desc nulls last".into()),
            "interval" if self.peek().parse::<u32>().is_ok() => {
                let (count, unit) = (self.take(), self.take());
                return Some(format!("interval '{count} {unit}'"));
            }
            // `interval (n) day` is written as `(n) * interval '1 day'`, once the unit is known.
            "interval" if is_called => return Some("(".into()),
            _ if is_called && UNITS.contains(&word) => {
                self.take();
                self.brackets.push(Bracket { after: "extract".into(), has_comma: false });
                return Some(format!("extract({word} from "));
            }
            _ if is_called => return renamed(word).map(str::to_owned),
            _ => {}
        }
        None
    }

    fn close(&mut self) -> Option<String> {
        let bracket = self.brackets.pop()?;
        match bracket.after.as_str() {
            "round" if !bracket.has_comma => Some(", 0)".into()),
            "interval" => Some(format!(") * interval '1 {}')", self.take())),
            _ => None,
        }
    }

    fn spell_type(&mut self, word: &str) -> Option<String> {
        let has_size = self.peek() == "(";
        let own = match word {
            "varchar" | "char" | "character" | "bpchar" | "string" => {
                if self.peek() == "varying" {
                    self.take();
                }
                if self.peek() == "(" {
                    (0..3).for_each(|_| drop(self.take()));
                }
                "text"
            }
            "float" | "float4" if !has_size => "real",
            "decimal" | "numeric" if !has_size => "decimal(18,3)",
            "hugeint" => "decimal(38,0)",
            "datetime" => "timestamp",
            _ => return None,
        };
        Some(own.into())
    }

    /// The next token that is not white space, in lower case.
    fn peek(&self) -> String {
        let mut tokens = self.rest.iter().filter(|token| !matches!(token, Token::Whitespace(_)));
        tokens.next().map(|token| token.to_string().to_lowercase()).unwrap_or_default()
    }

    fn take(&mut self) -> String {
        let next = self.peek();
        let at = self.rest.iter().position(|token| !matches!(token, Token::Whitespace(_)));
        self.rest = &self.rest[at.map_or(self.rest.len(), |at| at + 1)..];
        next
    }
}
