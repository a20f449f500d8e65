//! A walk as a Mermaid flowchart, with a box around each table's columns.

use std::collections::{BTreeMap, BTreeSet};

use ticklake_lineage::{Hop, Kind, Node, Role};

use super::one_line;

const MAX_LABEL: usize = 60;

pub(super) fn lines(start: &Node, hops: &[Hop]) -> Vec<String> {
    let ends = hops.iter().flat_map(|hop| [&hop.edge.from, &hop.edge.to]);
    let nodes: Vec<_> = ends.chain([start]).collect::<BTreeSet<_>>().into_iter().collect();
    let ids: BTreeMap<_, _> = nodes.iter().copied().zip(0..).collect();
    let mut lines = vec!["flowchart LR".to_owned()];
    for table in nodes.chunk_by(|a, b| a.table == b.table) {
        let boxed = table.iter().any(|node| node.column.is_some());
        lines.extend(
            boxed.then(|| format!("  subgraph t{}[{}]", ids[table[0]], quoted(&table[0].table))),
        );
        let indent = if boxed { "    " } else { "  " };
        let declared =
            |node: &&Node| format!("{indent}n{}[{}]", ids[*node], quoted(&node.to_string()));
        lines.extend(table.iter().map(declared));
        lines.extend(boxed.then(|| "  end".to_owned()));
    }
    let mut arrows = BTreeMap::new();
    for Hop { edge, .. } in hops {
        let label = match edge.role {
            _ if edge.to.column.is_none() => String::new(),
            Role::Identity => String::new(),
            _ if edge.kind == Kind::Indirect => format!("|{}|", edge.role.as_str()),
            _ => format!("|{}|", quoted(&one_line(&edge.expression, MAX_LABEL))),
        };
        arrows.entry((ids[&edge.from], ids[&edge.to], edge.kind)).or_insert(label);
    }
    for ((from, to, kind), label) in arrows {
        let arrow = if kind == Kind::Direct { "-->" } else { "-.->" };
        lines.push(format!("  n{from} {arrow}{label} n{to}"));
    }
    lines.push(format!("  style n{} stroke-width:3px", ids[start]));
    lines
}

/// Mermaid reads HTML, Markdown and its own directives inside quotes, so their signs are entities.
fn quoted(text: &str) -> String {
    let escape = |c: char| {
        if c.is_control() || "\"#&<>`|%$\\".contains(c) {
            format!("#{};", u32::from(c))
        } else {
            c.to_string()
        }
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
