//! Mending and dropping a scope's database. `tests/e2e/test_glue.py` has ticks, against Glue's API.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use ticklake_core::Stage;
use ticklake_core::model::table_id::Layer;
use ticklake_core::ports::ServiceError;
use ticklake_core::ports::metastore::{Database, Listing, Metastore};

use crate::support::{Tick, World, longs};

const NAME: &str = "x__01__p";

#[derive(Debug, Default)]
struct Memory(Mutex<BTreeMap<String, Database>>);

impl Memory {
    fn change<T>(&self, change: impl FnOnce(&mut Database) -> T) -> T {
        change(self.0.lock().unwrap().get_mut(NAME).unwrap())
    }
}

#[async_trait]
impl Metastore for Memory {
    fn prefix(&self) -> &str {
        "x"
    }

    fn layers(&self) -> &[Layer] {
        &[Layer::Bronze, Layer::Silver, Layer::Gold]
    }

    async fn database(&self, name: &str) -> Result<Option<Database>, ServiceError> {
        Ok(self.0.lock().unwrap().get(name).cloned())
    }

    async fn create_database(&self, name: &str, location: &str) -> Result<(), ServiceError> {
        let database = Database { location: Some(location.into()), ..Database::default() };
        self.0.lock().unwrap().insert(name.into(), database);
        Ok(())
    }

    async fn drop_database(&self, name: &str) -> Result<(), ServiceError> {
        self.0.lock().unwrap().remove(name);
        Ok(())
    }

    async fn put_table(&self, _: &str, name: &str, table: &Listing) -> Result<(), ServiceError> {
        self.change(|database| database.tables.insert(name.into(), Some(table.clone())));
        Ok(())
    }

    async fn drop_table(&self, _: &str, name: &str) -> Result<(), ServiceError> {
        self.change(|database| database.tables.remove(name));
        Ok(())
    }
}

async fn registered() -> (World, Arc<Memory>) {
    let mut world = World::new();
    let glue = Arc::new(Memory::default());
    world.services.lake = world.lake().clone().located("s3://bucket".into(), String::new());
    world.settings.metastore = Some(glue.clone());
    world.load(Tick::delta(1).with("t", [("id", longs([1]))])).await;
    (world, glue)
}

#[tokio::test(flavor = "multi_thread")]
async fn sync_mends_the_catalogue_and_leaves_other_programs_tables() {
    let (world, glue) = registered().await;
    glue.change(|database| {
        let listing = database.tables.remove("bronze_t").unwrap();
        database.tables.extend([("bronze_gone".into(), listing), ("bronze_view".into(), None)]);
    });
    let changed =
        ticklake_engine::sync_glue(&world.engine().context(&world.scope)).await.unwrap().unwrap();
    assert_eq!([changed.written, changed.dropped], [["bronze_t"], ["bronze_gone"]]);
    let names: Vec<_> = glue.change(|database| database.tables.keys().cloned().collect());
    assert_eq!(names, ["bronze_t", "bronze_view"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_this_lakes_database_is_dropped() {
    let (world, glue) = registered().await;
    let ours = glue.change(|database| database.location.replace("s3://other/01/p".into()));
    assert_eq!(
        ticklake_engine::drop_glue_database(&world.engine().context(&world.scope)).await.unwrap(),
        None
    );
    glue.change(|database| database.location = ours);
    assert_eq!(
        ticklake_engine::drop_glue_database(&world.engine().context(&world.scope))
            .await
            .unwrap()
            .unwrap(),
        NAME
    );
    assert!(glue.0.lock().unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_leaves_the_definition_leaves_the_catalogue() {
    let (world, glue) = registered().await;
    let gold = "table_name: g\nsources: [{origem: a, sql: select id from silver.t}]";
    let files = [("contracts/t.yml", "table_name: t"), ("gold/g.yml", gold)];
    for kept in [2, 1, 0] {
        world.deploy(&files[..kept]).await.unwrap();
        world.run(&Stage::ALL).await;
        let names: BTreeSet<_> = glue.change(|database| database.tables.keys().cloned().collect());
        let expected = ["bronze_t", "silver_t", "gold_g"].map(String::from);
        assert_eq!(names, expected.into_iter().take(kept + 1).collect());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_comes_back_takes_the_place_of_the_one_that_replaced_it() {
    let (world, glue) = registered().await;
    for name in ["a", "b", "a"] {
        let gold = format!("table_name: {name}\nsources: [{{origem: s, sql: select 1 as n}}]");
        world.deploy(&[("gold/g.yml", &gold)]).await.unwrap();
        world.run(&Stage::ALL).await;
        let names: Vec<_> = glue.change(|database| database.tables.keys().cloned().collect());
        assert_eq!(names, ["bronze_t", &format!("gold_{name}")]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn descriptions_reach_the_catalogue_within_its_limits() {
    let (world, glue) = registered().await;
    let long = format!("One\nline. {}", "x".repeat(300));
    let contract = serde_json::json!({
        "table_name": "t", "description": "Things.", "schema": [{"name": "ID", "description": long}],
    });
    world.deploy(&[("contracts/t.yml", &contract.to_string())]).await.unwrap();
    world.run(&Stage::ALL).await;
    let listing = glue.change(|database| database.tables["silver_t"].clone().unwrap());
    let comment = listing.columns[0].comment.clone().unwrap();
    assert_eq!(
        (listing.description.as_deref(), &comment[..10], comment.len()),
        (Some("Things."), "One line. ", 255)
    );
}
