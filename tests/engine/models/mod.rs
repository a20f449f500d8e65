//! Plain models, views, rules, pins, and why a number changed.

mod pins;
mod rules;
mod since;
mod views;

use std::sync::Arc;

use object_store::memory::InMemory;
use ticklake_context::FileSizes;
use ticklake_core::Stage;
use ticklake_core::control::status::TickStatus;

use crate::support::{Tick, World, longs, texts};

const SALES: &str = "table_name: sales\nprimary_key: [id]
schema: [{name: id, type: long}, {name: shop, type: string}, {name: v, type: long}, {name: note, type: string}]
silver: {deleted_when: \"note = 'gone'\"}";
const SHOPS: &str = "table_name: shops\nprimary_key: [shop]
schema: [{name: shop, type: string}, {name: city, type: string}]";
const TOTALS: &str = "sql: select shop, sum(v) as v from silver.sales group by shop";

/// A sale's `id`, `shop`, `v` and `note`.
type Sale<'a> = (i64, &'a str, i64, &'a str);

fn with_sales(tick: Tick, sales: &[Sale]) -> Tick {
    let columns = [
        ("id", longs(sales.iter().map(|sale| sale.0))),
        ("shop", texts(sales.iter().map(|sale| sale.1))),
        ("v", longs(sales.iter().map(|sale| sale.2))),
        ("note", texts(sales.iter().map(|sale| sale.3))),
    ];
    tick.with("sales", columns)
}

async fn sell(world: &World, number: usize, sales: &[Sale<'_>]) -> TickStatus {
    world.load(with_sales(Tick::delta(number), sales)).await
}

async fn open_shops(world: &World, number: usize, shops: &[(&str, &str)]) -> TickStatus {
    let names = texts(shops.iter().map(|shop| shop.0));
    let cities = texts(shops.iter().map(|shop| shop.1));
    world.load(Tick::delta(number).with("shops", [("shop", names), ("city", cities)])).await
}

/// Each of `files` is a gold table's name and the rest of its file, or a path and its text.
async fn deploy(world: &World, files: &[(&str, &str)]) {
    let file = |(name, rest): &(&str, &str)| match name.contains('.') {
        true => (name.to_string(), rest.to_string()),
        false => (format!("gold/{name}.yml"), format!("table_name: {name}\n{rest}")),
    };
    let own: Vec<_> = files.iter().map(file).collect();
    let mut all = vec![("contracts/sales.yml", SALES), ("contracts/shops.yml", SHOPS)];
    all.extend(own.iter().map(|(path, text)| (path.as_str(), text.as_str())));
    world.deploy(&all).await.unwrap();
    world.run(&Stage::ALL).await;
}

/// In it, no table is too small to be refreshed from its changes.
async fn world_of(files: &[(&str, &str)]) -> World {
    let sizes = FileSizes { file_rows: 100, incremental_bytes: 0, ..FileSizes::default() };
    let world = World::over(Arc::new(InMemory::new()), sizes);
    deploy(&world, files).await;
    world
}
