//! YAML as a tree that knows its lines and keeps every scalar as it was typed.
//!
//! Deserializing into structs would stop at the first mistake, and could not merge an overlay
//! while remembering which file each value came from. Here `01` and `no` are text until a reader
//! asks for a number or a flag.

use std::collections::HashMap;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use crate::limits;
use crate::problems::{Place, Problems, quoted};

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// With its spelling, since a key may be called `null`.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: String,
    pub place: Place,
    pub node: Node,
}

impl Node {
    /// The items of the list under `key`; none where the file has something else there.
    pub fn listed(&self, key: &str) -> &[Node] {
        match self.get(key).map(|node| &node.value) {
            Some(Value::List(items)) => items,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    pub fn as_text(&self) -> Option<&str> {
        let Value::Text(text) = &self.value else { return None };
        Some(text)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null(_))
    }

    fn size(&self) -> Size {
        let sum = |total: Size, (key, node): (&str, &Node)| {
            let size = node.size();
            Size {
                nodes: total.nodes + size.nodes,
                bytes: total.bytes + size.bytes + key.len(),
                depth: total.depth.max(size.depth + 1),
            }
        };
        let own = Size { nodes: 1, bytes: 0, depth: 0 };
        match &self.value {
            Value::Null(text) | Value::Text(text) => Size { bytes: text.len(), ..own },
            Value::List(items) => items.iter().map(|item| ("", item)).fold(own, sum),
            Value::Map(entries) => entries.iter().map(|e| (&*e.key, &e.node)).fold(own, sum),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// The file's one document; an empty file is null. `None` after reporting why it cannot be read.
pub(crate) fn parse(file: &str, text: &str, problems: &mut Problems) -> Option<Node> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        file: file.into(),
        anchors: HashMap::new(),
        used: Size::default(),
    };
    let report = |(place, message): Failure| {
        // Text copied from a web page looks right and is not, and fails on its line or the next.
        let lines = (1..=place.line).zip(text.lines()).skip(place.line.saturating_sub(2) as usize);
        match lines.filter(|(_, line)| line.contains('\u{a0}')).last() {
            Some((line, _)) => problems.at(&place, format!("{message}; line {line} has a no-break space, which YAML does not read as a space")),
            None => problems.at(&place, message),
        }
    };
    reader.document().map_err(report).ok()
}

type Failure = (Place, String);

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Arc<str>,
    anchors: HashMap<usize, Node>,
    used: Size,
}

impl<'a> Reader<'a> {
    fn place(&self, line: usize) -> Place {
        Place { file: self.file.clone(), line: line.max(1) as u64 }
    }

    fn document(&mut self) -> Result<Node, Failure> {
        let mut found = Node { place: self.place(1), value: Value::Null(String::new()) };
        while let Some((event, place)) = self.next()? {
            let node = self.node(event, place, 0)?;
            if found.is_null() {
                found = node;
            } else if !node.is_null() {
                let message = "a second YAML document starts here: give it a file of its own";
                return Err((node.place, message.into()));
            }
        }
        Ok(found)
    }

    /// The next event that starts a node, or `None` at the end of a collection or of the file.
    fn next(&mut self) -> Result<Option<(Event<'a>, Place)>, Failure> {
        while let Some(next) = self.parser.next_event() {
            let (event, span) = next.map_err(|error| {
                let remedy = "indent with spaces, and quote a value that holds \": \" or \" #\" or starts with a symbol";
                let message = format!("this is not valid YAML ({}): {remedy}", error.info());
                (self.place(error.marker().line()), message)
            })?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Scalar { .. }
                | Event::Alias { .. }
                | Event::SequenceStart { .. }
                | Event::MappingStart { .. } => {
                    return Ok(Some((event, self.place(span.start.line()))));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Failure> {
        let bytes = event.scalar().map_or(0, |(text, _)| text.len());
        self.spend(Size { nodes: 1, bytes, depth }, &place)?;
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let message =
                format!("YAML reads {} as a tag: quote the value", quoted(&tag.original()));
            return Err((place, message));
        }
        let anchor = event.anchor_id();
        let tagged = event.tag().is_some_and(|t| t.suffix() == "str");
        let value = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, place, depth),
            Event::Scalar { value, style, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !tagged;
                match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if plain => Value::Null(value.into_owned()),
                    _ => Value::Text(value.into_owned()),
                }
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some((event, place)) = self.next()? {
                    items.push(self.node(event, place, depth + 1)?);
                }
                Value::List(items)
            }
            _ => Value::Map(self.entries(depth + 1)?),
        };
        let node = Node { place, value };
        if let Some(anchor) = anchor {
            self.spend(Size { depth: 0, ..node.size() }, &node.place)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, place: Place, depth: usize) -> Result<Node, Failure> {
        let Some(size) = self.anchors.get(&anchor).map(Node::size) else {
            return Err((place, "this alias is inside its own anchor: write the value out".into()));
        };
        self.spend(Size { depth: depth + size.depth, ..size }, &place)?;
        Ok(Node { place, value: self.anchors[&anchor].value.clone() })
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Failure> {
        let mut entries = Vec::new();
        let mut inherited = Vec::new();
        let mut lines = HashMap::new();
        while let Some((event, place)) = self.next()? {
            let Node { place, value } = self.node(event, place, depth)?;
            let (Value::Text(key) | Value::Null(key)) = value else {
                return Err((place, "a key cannot be a list or a mapping: quote it".into()));
            };
            let Some((event, at)) = self.next()? else { break };
            let node = self.node(event, at, depth)?;
            if key == "<<" {
                inherit(node, &mut inherited)?;
            } else if let Some(first) = lines.insert(key.clone(), place.line) {
                let message = format!("the key {} is also on line {first}: keep one", quoted(&key));
                return Err((place, message));
            } else {
                entries.push(Entry { key, place, node });
            }
        }
        inherited.retain(|entry| lines.insert(entry.key.clone(), 0).is_none());
        inherited.extend(entries);
        Ok(inherited)
    }

    fn spend(&mut self, size: Size, place: &Place) -> Result<(), Failure> {
        self.used.nodes += size.nodes;
        self.used.bytes += size.bytes;
        let message = if size.depth > limits::YAML_DEPTH {
            format!("this is nested more than {} deep: flatten it", limits::YAML_DEPTH)
        } else if self.used.nodes > limits::YAML_NODES
            || self.used.bytes > limits::YAML_EXPANDED_BYTES
        {
            format!(
                "with its aliases expanded, the file passes the limit of {} values or {} MiB: use fewer aliases",
                limits::YAML_NODES,
                limits::YAML_EXPANDED_BYTES >> 20
            )
        } else {
            return Ok(());
        };
        Err((place.clone(), message))
    }
}

/// Collects what a merge key (`<<`) brings in.
fn inherit(node: Node, into: &mut Vec<Entry>) -> Result<(), Failure> {
    match node.value {
        Value::Map(entries) => into.extend(entries),
        Value::List(items) => items.into_iter().try_for_each(|item| inherit(item, into))?,
        _ => return Err((node.place, "`<<` takes a mapping: write `<<: *anchor`".into())),
    }
    Ok(())
}
