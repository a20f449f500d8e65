//! Words that the parser would take for something else, or stumble on.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

/// `a ASOF JOIN b` would be a plain join of a table whose alias is `asof`.
const ASOF: &str = "ASOF JOIN is not supported; write LEFT JOIN LATERAL (SELECT ... WHERE b.at <= a.at ORDER BY b.at DESC LIMIT 1) b ON true";
/// `0x1F` would be bytes, and `0b101` a zero with an alias.
const OTHER_BASE: &str = "a number must be written in base 10; for bytes, write x'1F'";

pub fn correct(tokens: &mut [TokenWithSpan]) -> Result<(), ParserError> {
    let mut words: Vec<_> =
        tokens.iter_mut().filter(|word| !matches!(word.token, Token::Whitespace(_))).collect();
    for at in 0..words.len() {
        if let Some(reason) = refusal(words[at], words.get(at + 1).map(|next| &**next)) {
            return Err(ParserError::ParserError(format!("{reason}{}", words[at].span.start)));
        }
        // `AS [NOT] MATERIALIZED (` changes no answer.
        let keywords: Vec<_> = words[at..].iter().take(3).map(|word| keyword(word)).collect();
        let length = match keywords[..] {
            [Keyword::AS, Keyword::MATERIALIZED, ..] => 1,
            [Keyword::AS, Keyword::NOT, Keyword::MATERIALIZED] => 2,
            _ => continue,
        };
        if words.get(at + length + 1).is_some_and(|next| next.token == Token::LParen) {
            words[at + 1..=at + length]
                .iter_mut()
                .for_each(|word| word.token = Token::Whitespace(Whitespace::Space));
        }
    }
    Ok(())
}

fn refusal(word: &TokenWithSpan, next: Option<&TokenWithSpan>) -> Option<&'static str> {
    let width = word.span.end.column.saturating_sub(word.span.start.column) as usize;
    if matches!(&word.token, Token::HexStringLiteral(digits) if width == digits.len() + "0x".len())
    {
        return Some(OTHER_BASE);
    }
    let next = next?;
    match (&word.token, &next.token) {
        (Token::Number(zero, _), Token::Word(rest))
            if zero == "0" && word.span.end == next.span.start =>
        {
            rest.value.starts_with(['b', 'B', 'o', 'O']).then_some(OTHER_BASE)
        }
        _ => {
            let joins = matches!(keyword(next), Keyword::JOIN | Keyword::LEFT | Keyword::INNER);
            (keyword(word) == Keyword::ASOF && joins).then_some(ASOF)
        }
    }
}

fn keyword(word: &TokenWithSpan) -> Keyword {
    if let Token::Word(word) = &word.token { word.keyword } else { Keyword::NoKeyword }
}
