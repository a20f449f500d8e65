//! `ticklake report`: one page that needs no other file and makes no request.
//!
//! Users' text reaches the page only as JSON, and its script only as text nodes. The page's policy
//! lets nothing run but that script.

mod fleet;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use ticklake_context::Context;
use ticklake_core::model::table_id::TableId;
use ticklake_definition::Definition;
use ticklake_inspect::{Health, Trouble};
use ticklake_lineage::{Graph, Node};

use crate::failure::Result;
use crate::options::{self, Options};
use crate::output;
use crate::output_file::{OutputFile, unwritable};

const STYLE: &str = include_str!("report/page.css");
const ORG_PAGE: Template = Template {
    html: include_str!("report/page.html"),
    script: concat!(
        include_str!("report/common.js"),
        include_str!("report/page.js"),
        include_str!("report/graph/model.js"),
        include_str!("report/graph/cards.js"),
        include_str!("report/graph/wires.js"),
        include_str!("report/graph/hops.js"),
        include_str!("report/graph/choice.js")
    ),
};

struct Template {
    html: &'static str,
    script: &'static str,
}

/// Write one HTML page with the lineage graph, recent ticks, quality and unmatched values
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  ticklake report -o report.html\n  ticklake report --all-orgs -o fleet.html"
)]
pub struct Report {
    /// The file to write
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
    /// How many of the newest ticks to list
    #[arg(long, default_value_t = 50)]
    limit: usize,
    /// Write a page of every org's health, and each org's own into a folder beside it
    #[arg(long)]
    all_orgs: bool,
}

impl Report {
    pub async fn run(self, options: &Options) -> Result<()> {
        let lake = options.read_lake()?;
        let engine = options::engine(lake.clone(), options::settings()?);
        let page = if self.all_orgs {
            Box::pin(self.fleet_page(options, &lake, &engine)).await?
        } else {
            let cx = engine.context(&options.scope());
            let health = ticklake_inspect::health(std::slice::from_ref(&cx)).await?.remove(0)?;
            self.org_page(&cx, &health, &health.explained_troubles(&cx).await?).await?
        };
        write(&self.output, &page)?;
        let path = self.output.display();
        if options.json {
            output::json(&json!({"file": path.to_string(), "bytes": page.len()}))
        } else {
            output::line(format_args!("wrote {path}"))
        }
    }

    async fn org_page(
        &self,
        cx: &Context,
        health: &Health,
        troubles: &[Trouble],
    ) -> ticklake_context::Result<String> {
        let (graph, ticks, quality, gold_quality, definition) = tokio::try_join!(
            ticklake_inspect::lineage(cx, None),
            ticklake_inspect::timed_ticks(cx, self.limit),
            ticklake_inspect::quality(cx),
            ticklake_inspect::gold_quality(cx),
            cx.current_definition()
        )?;
        let personal = ticklake_inspect::fed_by_personal(&graph, &definition, true).into_iter();
        let Health { healthy, backlog, waiting_since, overview, .. } = health;
        Ok(ORG_PAGE.filled(&json!({
            "org": cx.scope.org,
            "pipeline": cx.scope.pipeline,
            "made_at": cx.now(),
            "health": {
                "healthy": healthy, "troubles": troubles, "backlog": backlog, "waiting_since": waiting_since,
            },
            "graph": drawing(&graph, &definition),
            "personal": BTreeMap::from_iter(personal.map(|(node, from)| (node.to_string(), from))),
            "overview": overview,
            "ticks": ticks,
            "quality": quality,
            "gold_quality": gold_quality,
        })))
    }
}

fn write(path: &Path, page: &str) -> Result<()> {
    let (file, mut handle) = OutputFile::create(path)?;
    handle.write_all(page.as_bytes()).map_err(|error| unwritable(path, &error))?;
    file.finish()
}

/// Tables with their columns, and edges whose ends are positions: a table's, and a column's or null.
fn drawing(graph: &Graph, definition: &Definition) -> Value {
    let mut tables: BTreeMap<String, Vec<String>> = BTreeMap::new();
    tables.extend(graph.tables.iter().map(|(name, table)| (name.clone(), table.columns.clone())));
    for Node { table, column } in graph.nodes() {
        let columns = tables.entry(table).or_default();
        columns.extend(column.filter(|column| !columns.contains(column)));
    }
    let mut places = HashMap::new();
    for (at, (table, columns)) in tables.iter().enumerate() {
        places.insert(Node::table(table), (at, None));
        places
            .extend(columns.iter().zip(0..).map(|(c, n)| (Node::column(table, c), (at, Some(n)))));
    }
    let edges = graph.edges().filter_map(|edge| {
        let from: &(usize, Option<usize>) = places.get(&edge.from)?;
        let to = places.get(&edge.to)?;
        Some(json!({
            "from": from, "to": to, "kind": edge.kind, "role": edge.role,
            "expression": edge.expression, "step": edge.step,
        }))
    });
    let table = |(name, columns): (&String, &Vec<String>)| {
        let constants =
            |column| Vec::from_iter(graph.constants(&Node::column(name, column)).cloned());
        let constants: Vec<_> = columns.iter().map(|column| constants(column)).collect();
        let described =
            TableId::parse(name).map(|id| definition.descriptions(&id)).unwrap_or_default();
        let descriptions: Vec<_> = columns.iter().map(|column| described.column(column)).collect();
        json!({
            "name": name, "description": described.table, "columns": columns,
            "constants": constants, "descriptions": descriptions,
        })
    };
    json!({"tables": tables.iter().map(table).collect::<Vec<_>>(), "edges": edges.collect::<Vec<_>>()})
}

impl Template {
    fn filled(&self, data: &Value) -> String {
        let digest =
            |text: &str| base64::engine::general_purpose::STANDARD.encode(Sha256::digest(text));
        // Without `<`, nothing in the data can end its element. It goes in last, so that no placeholder
        // is looked for in it.
        let data = data.to_string().replace('<', "\\u003c");
        self.html
            .replace("{style_digest}", &digest(STYLE))
            .replace("{script_digest}", &digest(self.script))
            .replace("{style}", STYLE)
            .replace("{script}", self.script)
            .replacen("{data}", &data, 1)
    }
}
