//! Column types as text. What is displayed parses back to the same type.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use ticklake_core::model::spelling::nearest;

use crate::problems::quoted;
use crate::{ColumnType, limits, names};

/// Delta's name first, then what SQL dialects and Arrow call the same thing.
const SIMPLE: [(ColumnType, &[&str]); 11] = [
    (ColumnType::Boolean, &["boolean", "bool"]),
    (ColumnType::Byte, &["byte", "tinyint"]),
    (ColumnType::Short, &["short", "smallint", "int16"]),
    (ColumnType::Integer, &["integer", "int", "int32"]),
    (ColumnType::Long, &["long", "bigint", "int64"]),
    (ColumnType::Float, &["float", "real", "float32"]),
    (ColumnType::Double, &["double", "double precision", "float64"]),
    (
        ColumnType::String,
        &["string", "text", "varchar", "char", "character varying", "nvarchar", "uuid"],
    ),
    (ColumnType::Binary, &["binary", "varbinary", "bytea", "blob"]),
    (ColumnType::Date, &["date"]),
    (ColumnType::Timestamp, &["timestamp", "datetime", "timestamptz", "timestamp with time zone"]),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid type {}: {remedy}", quoted(text))]
pub struct BadType {
    text: String,
    remedy: String,
}

impl FromStr for ColumnType {
    type Err = BadType;

    fn from_str(text: &str) -> Result<Self, BadType> {
        let mut cursor = Cursor(text);
        let whole = cursor.kind(0).and_then(|kind| match cursor.0.trim() {
            "" => Ok(kind),
            rest => Err(format!("remove {} after {kind}", quoted(rest))),
        });
        whole.map_err(|remedy| BadType { text: text.to_owned(), remedy })
    }
}

/// What is left to parse. Errors are remedies.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn eat(&mut self, symbol: char) -> bool {
        self.0.trim_start().strip_prefix(symbol).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, symbol: char, form: &str) -> Result<(), String> {
        self.eat(symbol).then_some(()).ok_or_else(|| format!("write {form}"))
    }

    fn word(&mut self) -> &'a str {
        let end = self.0.find(['<', '>', '(', ')', ',', ':']).unwrap_or(self.0.len());
        let (word, rest) = self.0.split_at(end);
        self.0 = rest;
        word.trim()
    }

    fn kind(&mut self, depth: usize) -> Result<ColumnType, String> {
        if depth > limits::TYPE_DEPTH {
            return Err(format!("nest at most {} deep", limits::TYPE_DEPTH));
        }
        let name = self.word().split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        match name.as_str() {
            "decimal" | "numeric" => self.decimal(),
            "array" | "list" => {
                self.expect('<', "array<type>")?;
                let element = self.kind(depth + 1)?;
                self.expect('>', "array<type>")?;
                Ok(ColumnType::Array(element.into()))
            }
            "map" => {
                let form = "map<key type,value type>";
                self.expect('<', form)?;
                let key = self.kind(depth + 1)?;
                self.expect(',', form)?;
                let value = self.kind(depth + 1)?;
                self.expect('>', form)?;
                Ok(ColumnType::Map(key.into(), value.into()))
            }
            "struct" => self.fields(depth),
            _ => self.simple(&name),
        }
    }

    fn simple(&mut self, name: &str) -> Result<ColumnType, String> {
        let Some((kind, _)) = SIMPLE.into_iter().find(|(_, names)| names.contains(&name)) else {
            return Err(remedy_for(name));
        };
        // The length in varchar(50) has no meaning in Delta.
        if name.contains("char") && self.eat('(') {
            self.word();
            self.expect(')', "string")?;
        }
        Ok(kind)
    }

    /// The digits must be stated: Spark's default of (10,0) would round cents away.
    fn decimal(&mut self) -> Result<ColumnType, String> {
        let form = "\"decimal(precision,scale)\" in quotes, with a precision of 1 to 38 and a scale of 0 to the precision";
        self.expect('(', form)?;
        let precision = self.word().parse();
        let scale = if self.eat(',') { self.word().parse() } else { Ok(0) };
        self.expect(')', form)?;
        match (precision, scale) {
            (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => {
                Ok(ColumnType::Decimal { precision, scale })
            }
            _ => Err(format!("write {form}")),
        }
    }

    fn fields(&mut self, depth: usize) -> Result<ColumnType, String> {
        let form = "struct<name:type,...>";
        self.expect('<', form)?;
        let mut fields = Vec::new();
        let mut taken = HashSet::new();
        loop {
            let name = self.field_name().ok_or_else(|| format!("write {form}"))?;
            self.expect(':', form)?;
            if !taken.insert(names::folded(&name)) {
                return Err(format!("name the field {} once", quoted(&name)));
            }
            fields.push((names::stored(&name), self.kind(depth + 1)?));
            if !self.eat(',') {
                return self.expect('>', form).map(|()| ColumnType::Struct(fields));
            }
        }
    }

    /// Bare, or in backticks with any backtick inside doubled.
    fn field_name(&mut self) -> Option<String> {
        let mut parts = Vec::new();
        self.0 = self.0.trim_start();
        while let Some(rest) = self.0.strip_prefix('`') {
            let (part, rest) = rest.split_once('`')?;
            parts.push(part);
            self.0 = rest;
        }
        let name = if parts.is_empty() { self.word().to_owned() } else { parts.join("`") };
        Some(name).filter(|name| !name.is_empty())
    }
}

fn remedy_for(name: &str) -> String {
    match name {
        "int8" => return "use byte for 8 bits, or long for PostgreSQL's 8 bytes".into(),
        "time" | "interval" | "json" | "jsonb" => {
            return "Delta has no such type: use string".into();
        }
        "timestamp_ntz" | "timestamp without time zone" => {
            return "use timestamp, and give the zone in `source.timezone`".into();
        }
        _ => {}
    }
    let others = ["decimal", "array", "map", "struct"];
    let known = SIMPLE.into_iter().flat_map(|(_, names)| names.iter().copied()).chain(others);
    match nearest(name, known) {
        Some(near) => format!("did you mean {near:?}?"),
        None => {
            let all: Vec<_> = SIMPLE.into_iter().map(|(_, names)| names[0]).chain(others).collect();
            format!("use one of {}", all.join(", "))
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let field = |(name, kind): &(String, Self)| {
                    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
                        format!("{name}:{kind}")
                    } else {
                        format!("`{}`:{kind}", name.replace('`', "``"))
                    }
                };
                write!(f, "struct<{}>", fields.iter().map(field).collect::<Vec<_>>().join(","))
            }
            simple => {
                let known = SIMPLE.into_iter().find(|(kind, _)| kind == simple);
                f.pad(known.ok_or(fmt::Error)?.1[0])
            }
        }
    }
}
