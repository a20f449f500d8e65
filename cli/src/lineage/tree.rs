//! A walk as a tree. A node's own inputs are shown once, at its nearest place.

use std::collections::{BTreeMap, HashMap, HashSet};

use ticklake_lineage::{Direction, Edge, Graph, Hop, Kind, Node};

use super::one_line;

const MAX_EXPRESSION: usize = 160;

/// The edges of one kind between two nodes.
struct Branch<'a> {
    node: &'a Node,
    kind: Kind,
    hop: usize,
    edges: Vec<&'a Edge>,
}

enum Line<'a> {
    Branch(&'a Branch<'a>),
    Constant(&'a String),
}

pub(super) fn lines(
    graph: &Graph,
    start: &Node,
    direction: Direction,
    hops: &[Hop],
) -> Vec<String> {
    let branches = branches(direction, hops);
    let mut nearest = HashMap::from([(start, 0)]);
    for Hop { hop, edge } in hops {
        nearest.entry(direction.ends(edge).1).or_insert(*hop);
    }
    // In reverse, as the stack takes them, each with its indent and whether it is the last.
    let below = |node: &Node, indent: &str| -> Vec<_> {
        let constants = graph.constants(node).filter(|_| direction == Direction::Upstream);
        let own = branches.get(node).into_iter().flatten().map(Line::Branch);
        let lines: Vec<_> = constants.map(Line::Constant).chain(own).collect();
        let placed = |(at, line)| (line, indent.to_owned(), at == 0);
        lines.into_iter().rev().enumerate().map(placed).collect()
    };
    let mut lines = vec![start.to_string()];
    let mut shown = HashSet::from([start]);
    let mut stack = below(start, "");
    while let Some((line, indent, is_last)) = stack.pop() {
        let (fork, inner) = if is_last { ("└─", "   ") } else { ("├─", "│  ") };
        let branch = match line {
            Line::Branch(branch) => branch,
            Line::Constant(text) => {
                lines.push(format!("{indent}{fork} constant: {}", one_line(text, MAX_EXPRESSION)));
                continue;
            }
        };
        let expands = nearest[branch.node] == branch.hop && shown.insert(branch.node);
        let more = if !expands && branches.contains_key(branch.node) { " (+)" } else { "" };
        lines.push(format!("{indent}{fork} {}{more}  {}", branch.node, label(branch)));
        if expands {
            stack.extend(below(branch.node, &format!("{indent}{inner}")));
        }
    }
    lines
}

/// By the node that they leave, the direct ones first.
fn branches(direction: Direction, hops: &[Hop]) -> HashMap<&Node, Vec<Branch<'_>>> {
    let mut sorted = BTreeMap::new();
    for Hop { hop, edge } in hops {
        let (near, node) = direction.ends(edge);
        let kind = edge.kind;
        let branch = Branch { node, kind, hop: *hop, edges: Vec::new() };
        sorted.entry((near, kind, node)).or_insert(branch).edges.push(edge);
    }
    let mut branches: HashMap<_, Vec<_>> = HashMap::new();
    sorted.into_iter().for_each(|((near, ..), it)| branches.entry(near).or_default().push(it));
    branches
}

fn label(branch: &Branch) -> String {
    let mut texts: Vec<_> = branch.edges.iter().map(|edge| edge.expression.as_str()).collect();
    texts.sort_unstable();
    texts.dedup();
    format!("[{}] {}", branch.kind.as_str(), one_line(&texts.join("; "), MAX_EXPRESSION))
}
