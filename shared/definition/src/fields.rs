//! Typed reads of a YAML tree. A read that fails reports why and gives nothing, so that the
//! caller goes on and one run shows every mistake.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::problems::{Place, Problems, quoted, suggest};
use crate::yaml::{Entry, Node, Value};
use crate::{Sql, names};

/// A value and the key under which it was written. A null counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub key: &'a str,
    pub node: &'a Node,
}

/// A YAML mapping whose keys have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub place: &'a Place,
    entries: &'a [Entry],
}

impl<'a> Fields<'a> {
    pub fn get(self, key: &str) -> Option<Field<'a>> {
        let entry = self.entries.iter().find(|entry| entry.key == key && !entry.node.is_null())?;
        Some(Field { key: &entry.key, node: &entry.node })
    }

    pub fn require(self, key: &str, problems: &mut Problems) -> Option<Field<'a>> {
        let found = self.get(key);
        if found.is_none() {
            let message = if self.entries.iter().any(|entry| entry.key == key) {
                format!("`{key}` is null: give it a value, in quotes if it is the word null")
            } else {
                format!("`{key}` is missing: add it")
            };
            problems.at(self.place, message);
        }
        found
    }

    pub fn text(self, key: &str, problems: &mut Problems) -> Option<String> {
        self.get(key)?.text(problems).map(str::to_owned)
    }

    pub fn section(self, key: &str, known: &[&str], problems: &mut Problems) -> Option<Self> {
        self.get(key)?.fields(known, problems)
    }

    /// The mappings listed under `key`.
    pub fn sections(self, key: &str, known: &[&str], problems: &mut Problems) -> Vec<Self> {
        let Some(field) = self.get(key) else { return Vec::new() };
        let Value::List(items) = &field.node.value else {
            field.wrong::<()>("a list, each entry starting with `- `", problems);
            return Vec::new();
        };
        items.iter().filter_map(|node| Field { node, ..field }.fields(known, problems)).collect()
    }

    /// The mapping under `key`, whose own keys are the user's.
    pub fn pairs(self, key: &str, problems: &mut Problems) -> &'a [Entry] {
        let Some(field) = self.get(key) else { return &[] };
        match &field.node.value {
            Value::Map(entries) => entries,
            _ => field.wrong("`name: value` pairs", problems).unwrap_or_default(),
        }
    }
}

impl<'a> Field<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self { key: &entry.key, node: &entry.node }
    }

    pub fn place(self) -> &'a Place {
        &self.node.place
    }

    fn wrong<T>(self, wanted: &str, problems: &mut Problems) -> Option<T> {
        let found = match &self.node.value {
            Value::Null(_) => "nothing".into(),
            Value::Text(text) => quoted(text),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "`key: value` pairs".into(),
        };
        problems.at(self.place(), format!("`{}` has {found}: write {wanted}", self.key));
        None
    }

    pub fn fields(self, known: &[&str], problems: &mut Problems) -> Option<Fields<'a>> {
        let Value::Map(entries) = &self.node.value else {
            let wanted = format!("`key: value` pairs, with keys among {}", known.join(", "));
            return self.wrong(&wanted, problems);
        };
        for entry in entries.iter().filter(|entry| !known.contains(&entry.key.as_str())) {
            // `{type: decimal(18,2)}` and `{check: a in (1, 2)}` read as a value and more keys.
            let remedy = if entry.node.is_null() && entry.key.contains([')', '>', '\'']) {
                "inside { }, put quotes around a value that has a comma".into()
            } else {
                suggest(&entry.key, known)
            };
            problems.at(&entry.place, format!("unknown key {}: {remedy}", quoted(&entry.key)));
        }
        Some(Fields { place: self.place(), entries })
    }

    /// Text that is not blank.
    pub fn text(self, problems: &mut Problems) -> Option<&'a str> {
        match self.node.as_text() {
            Some(text) if !text.trim().is_empty() => Some(text),
            _ => self.wrong("text, in quotes if it has brackets or a colon", problems),
        }
    }

    /// The items of a list; anything else is a list of one.
    pub fn items(self) -> Vec<Self> {
        match &self.node.value {
            Value::List(items) => items.iter().map(|node| Self { node, ..self }).collect(),
            _ => vec![self],
        }
    }

    pub fn parsed<T: FromStr<Err: Display>>(self, problems: &mut Problems) -> Option<T> {
        self.text(problems)?.parse().map_err(|error| problems.at(self.place(), error)).ok()
    }

    pub fn number<T: FromStr>(self, problems: &mut Problems) -> Option<T> {
        let number = self.node.as_text().and_then(|text| text.trim().parse().ok());
        number.or_else(|| self.wrong("a whole number, 0 or more", problems))
    }

    /// From 0 to 1, also written as a percentage.
    pub fn share(self, problems: &mut Problems) -> Option<f64> {
        // By way of an exponent, so that 0.7% is the very number that 0.007 is.
        let parse = |text: &str| match text.trim().strip_suffix('%') {
            Some(percent) => format!("{}e-2", percent.trim()).parse().ok(),
            None => text.trim().parse().ok(),
        };
        let share = self.node.as_text().and_then(parse).filter(|share| (0.0..=1.0).contains(share));
        share.or_else(|| self.wrong("a share from 0 to 1, such as 0.25 or 25%", problems))
    }

    pub fn flag(self, problems: &mut Problems) -> Option<bool> {
        match self.node.as_text().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
            Some("true" | "yes" | "on") => Some(true),
            Some("false" | "no" | "off") => Some(false),
            _ => self.wrong("true or false", problems),
        }
    }

    /// The value of the option that this names, in any letter case.
    pub fn choice<T: Copy>(self, options: &[(&str, T)], problems: &mut Problems) -> Option<T> {
        let text = self.text(problems)?.trim();
        let found = options.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        if found.is_none() {
            let remedy = suggest(text, &options.iter().map(|option| option.0).collect::<Vec<_>>());
            problems
                .at(self.place(), format!("`{}` cannot be {}: {remedy}", self.key, quoted(text)));
        }
        found.map(|option| option.1)
    }

    pub fn sql(self, problems: &mut Problems) -> Option<Sql> {
        Some(Sql { text: self.text(problems)?.trim().to_owned(), origin: self.place().to_string() })
    }
}

/// Names that must differ from each other, with where each was first written.
pub(crate) struct Unique {
    what: &'static str,
    identity: fn(&str) -> String,
    seen: HashMap<String, (String, Place)>,
}

impl Unique {
    pub fn new(what: &'static str, identity: fn(&str) -> String) -> Self {
        Self { what, identity, seen: HashMap::new() }
    }

    pub fn columns() -> Self {
        Self::new("column", names::folded)
    }

    /// Whether `name` is new; reports it if not.
    pub fn add(&mut self, name: &str, place: &Place, problems: &mut Problems) -> bool {
        let identity = (self.identity)(name);
        let Some((first, at)) = self.seen.get(&identity) else {
            self.seen.insert(identity, (name.to_owned(), place.clone()));
            return true;
        };
        let spelled = if first == name { String::new() } else { format!(", as {}", quoted(first)) };
        let what = self.what;
        let name = quoted(name);
        problems
            .at(place, format!("the {what} {name} is also at {at}{spelled}: remove or rename one"));
        false
    }

    /// The stored spelling of a new column, unless its name is taken or reserved.
    pub fn column(&mut self, name: &str, place: &Place, problems: &mut Problems) -> Option<String> {
        if name.trim().is_empty() {
            problems.at(place, "a column's name is empty: name it");
            return None;
        }
        if names::folded(name).starts_with("_metadata_") {
            let message = "starts with _metadata_, which is kept for ticklake's columns: rename it";
            problems.at(place, format!("the column {} {message}", quoted(name)));
            return None;
        }
        self.add(name, place, problems).then(|| names::stored(name))
    }
}
