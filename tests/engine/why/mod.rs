//! `why`: the rows that it names are the ones that made a value, and it says when it cannot tell.

mod hotel;
mod shapes;
mod silver;
mod versions;

use ticklake_inspect::why::{Question, Why};

use crate::support::World;

async fn ask(
    world: &World,
    table: &str,
    condition: &str,
    column: Option<&str>,
) -> ticklake_context::Result<Why> {
    let table = table.to_owned();
    let condition = condition.to_owned();
    let question = Question { table, condition, column: column.map(Into::into) };
    ticklake_inspect::why::why(&world.engine().context(&world.scope), &question).await
}

/// Each source as its table's name and its `id`, such as `o1 o2 c1`, sorted.
fn named(why: &Why) -> String {
    let name = |source: &ticklake_inspect::why::SourceRow| {
        format!("{}{}", source.table.strip_prefix("silver.").unwrap(), source.key["id"])
    };
    crate::support::rows(why.sources.iter().map(name)).join(" ")
}

fn gold(name: &str, sql: &str) -> (String, String) {
    let sources = serde_json::json!([{"origem": "s", "sql": sql}]);
    (format!("gold/{name}.yml"), format!("table_name: {name}\nsources: {sources}"))
}

fn borrowed(files: &[(String, String)]) -> Vec<(&str, &str)> {
    files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect()
}
