//! PostgreSQL's regular expressions, and `SIMILAR TO`, on the `regex` crate's engine.

use std::ops::Range;

use regex_automata::meta::{Config, Regex};
use regex_automata::{Anchored, Input, MatchKind};

use super::Computed;

const INVALID: &str = "a regular expression is not valid, or looks ahead, behind or back at a group, which is not supported";

pub struct Pattern {
    /// Finds the match that the pattern's order prefers, as Perl does.
    first: Regex,
    /// Finds the longest from a given start, as PostgreSQL does unless a quantifier is lazy.
    longest: Option<Regex>,
    /// Finds the groups of a match whose end is known.
    whole: Regex,
    /// The flag `g`.
    pub is_global: bool,
}

/// The span of a match, then of each of its groups.
pub type Groups = Vec<Option<Range<usize>>>;

impl Pattern {
    pub fn new(pattern: &str, flags: &str) -> Computed<Self> {
        let mut modes = String::from("(?s)");
        for flag in flags.chars() {
            modes += match flag {
                'g' | 's' => "",
                'i' => "(?i)",
                'c' => "(?-i)",
                'x' => "(?x)",
                'm' | 'n' => "(?m-s)",
                _ => {
                    return Err("a regular expression's flags can be g, i, c, m, n, s and x".into());
                }
            };
        }
        let source = modes + &translate(pattern)?;
        let is_lazy = ["*?", "+?", "??", "}?"].iter().any(|lazy| pattern.contains(lazy));
        let compile = |source: &str, kind| {
            let built = Regex::builder().configure(Config::new().match_kind(kind)).build(source);
            built.map_err(|_| INVALID)
        };
        Ok(Self {
            first: compile(&source, MatchKind::LeftmostFirst)?,
            longest: if is_lazy { None } else { Some(compile(&source, MatchKind::All)?) },
            whole: compile(&format!(r"(?:{source})\z"), MatchKind::LeftmostFirst)?,
            is_global: flags.contains('g'),
        })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    /// The first match that starts at or after the byte `from`.
    pub fn find(&self, text: &str, from: usize) -> Option<Groups> {
        let mut groups = self.first.create_captures();
        self.first.search_captures(&Input::new(text).range(from..), &mut groups);
        let found = groups.get_match()?;
        let from_start = Input::new(text).range(found.start()..).anchored(Anchored::Yes);
        let longest = self.longest.as_ref().and_then(|longest| longest.search_half(&from_start));
        if let Some(end) = longest.map(|end| end.offset()).filter(|end| *end > found.end()) {
            let exactly = Input::new(&text[..end]).range(found.start()..).anchored(Anchored::Yes);
            groups = self.whole.create_captures();
            self.whole.search_captures(&exactly, &mut groups);
        }
        groups.is_match().then(|| groups.iter().map(|span| Some(span?.range())).collect())
    }

    /// The matches that do not overlap, from the left.
    pub fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Groups> + 'a {
        std::iter::successors(self.find(text, 0), move |before| {
            let before = before[0].clone()?;
            let step =
                if before.is_empty() { text[before.end..].chars().next()?.len_utf8() } else { 0 };
            self.find(text, before.end + step)
        })
    }

    /// In `replacement`, `\1` is a group and `\&` the match.
    pub fn replace(&self, text: &str, replacement: &str) -> String {
        let mut result = String::new();
        let mut copied = 0;
        for groups in self.matches(text).take(if self.is_global { usize::MAX } else { 1 }) {
            let found = groups[0].clone().unwrap_or(copied..copied);
            result += &text[copied..found.start];
            expand(replacement, text, &groups, &mut result);
            copied = found.end;
        }
        result + &text[copied..]
    }
}

fn expand(replacement: &str, text: &str, groups: &Groups, result: &mut String) {
    let mut letters = replacement.chars().peekable();
    while let Some(letter) = letters.next() {
        let is_special = |next: &char| letter == '\\' && matches!(next, '1'..='9' | '&' | '\\');
        match letters.next_if(is_special) {
            None | Some('\\') => result.push(letter),
            Some(group) => {
                let span = groups.get(group.to_digit(10).unwrap_or(0) as usize).cloned().flatten();
                *result += &text[span.unwrap_or_default()];
            }
        }
    }
}

/// The `regex` crate takes these for ASCII alone.
const CLASSES: [(&str, &str); 7] = [
    (":alpha:]", r"\p{Alphabetic}"),
    (":alnum:]", r"\p{Alphabetic}\p{Nd}"),
    (":upper:]", r"\p{Uppercase}"),
    (":lower:]", r"\p{Lowercase}"),
    (":digit:]", r"\d"),
    (":space:]", r"\s"),
    (":word:]", r"\w"),
];

/// The classes and escapes that the two engines spell differently.
fn translate(pattern: &str) -> Computed<String> {
    let mut source = String::new();
    let mut letters = pattern.chars();
    let mut in_class = false;
    while let Some(letter) = letters.next() {
        let rest = letters.as_str();
        if in_class
            && letter == '['
            && let Some(end) = rest.find(":]").filter(|_| rest.starts_with(':'))
        {
            let (name, after) = rest.split_at(end + ":]".len());
            match CLASSES.iter().find(|(known, _)| *known == name) {
                Some((_, class)) => source += class,
                None => source += &format!("[{name}"),
            }
            letters = after.chars();
            continue;
        }
        if letter != '\\' {
            // Within brackets the `regex` crate gives these a meaning, and PostgreSQL none.
            if in_class && matches!(letter, '[' | '&' | '~') {
                source.push('\\');
            }
            let is_first = source.ends_with('[') || source.ends_with("[^");
            in_class = letter == '['
                || in_class && (letter != ']' || is_first && !source.ends_with(r"\["));
            source.push(letter);
            continue;
        }
        match letters.next().ok_or(INVALID)? {
            'b' | 'B' => {
                return Err(
                    r"in PostgreSQL \b is a backspace: write \y for the edge of a word".into()
                );
            }
            'y' => source += r"\b",
            'Y' => source += r"\B",
            'm' => source += r"\b{start}",
            'M' => source += r"\b{end}",
            'Z' => source += r"\z",
            other if other.is_ascii_alphanumeric() => source.extend(['\\', other]),
            other => source += &regex::escape(&other.to_string()),
        }
    }
    Ok(source)
}

/// The regular expression that a `SIMILAR TO` pattern stands for.
pub fn of_similar(pattern: &str, escape: char) -> String {
    let mut source = String::new();
    let mut letters = pattern.chars();
    let mut in_class = false;
    while let Some(letter) = letters.next() {
        match letter {
            _ if letter == escape => {
                source.extend(letters.next().into_iter().flat_map(|c| ['\\', c]))
            }
            '\\' => source += r"\\",
            '[' | ']' => {
                // The end of `[:alpha:]` is not that of the brackets around it.
                in_class = letter == '[' || source.ends_with(':') && source.contains("[:");
                source.push(letter);
            }
            _ if in_class => source.push(letter),
            '%' => source += ".*",
            '_' => source.push('.'),
            '.' | '^' | '$' => source.extend(['\\', letter]),
            _ => source.push(letter),
        }
    }
    format!("^(?:{source})$")
}

/// A `LIKE` pattern with a backslash in place of its own escape character.
pub fn with_backslash_escape(pattern: &str, escape: char) -> String {
    let mut result = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            _ if letter == escape => {
                result.extend(letters.next().into_iter().flat_map(|c| ['\\', c]))
            }
            '\\' => result += r"\\",
            _ => result.push(letter),
        }
    }
    result
}
