use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::DateTime;
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use ticklake_core::model::layout;
use ticklake_core::{Error, Lake, Result, Scope};
use ticklake_definition::{Deployed, current_version, deploy, load};

use crate::{bundle, only_contract};

fn scope(org: &str) -> Scope {
    Scope::new(org, "p").unwrap()
}

fn empty() -> Lake {
    Lake::new(Arc::new(InMemory::new()))
}

async fn deploy_table(lake: &Lake, table: &str) -> Result<Deployed> {
    let yaml = format!("table_name: {table}");
    let files = [("contracts/t.yml", &*yaml), ("orgs/a/contracts/t.yml", "primary_key: id")];
    deploy(lake, &scope("a").pipeline, &bundle(&files), DateTime::UNIX_EPOCH).await
}

async fn current(lake: &Lake) -> u64 {
    current_version(lake, &scope("a").pipeline).await.unwrap()
}

async fn table_at(lake: &Lake, version: u64) -> String {
    only_contract(load(lake, &scope("a"), version).await.unwrap()).table.to_string()
}

#[tokio::test]
async fn only_a_change_makes_a_version_and_old_versions_stay() {
    let lake = empty();
    assert_eq!(current(&lake).await, 0);
    assert!(load(&lake, &scope("a"), 0).await.unwrap().contracts.is_empty());
    for (table, version, changed) in
        [("x", 1, true), ("x", 1, false), ("y", 2, true), ("x", 3, true)]
    {
        assert_eq!(deploy_table(&lake, table).await.unwrap(), Deployed { version, changed });
    }
    assert_eq!((current(&lake).await, &*table_at(&lake, 2).await), (3, "y"));
}

#[tokio::test]
async fn each_org_loads_its_own_overlay() {
    let lake = empty();
    deploy_table(&lake, "x").await.unwrap();
    for (org, parts) in [("a", 1), ("b", 0)] {
        assert_eq!(
            only_contract(load(&lake, &scope(org), 1).await.unwrap()).primary_key.len(),
            parts
        );
    }
}

#[tokio::test]
async fn an_invalid_bundle_is_not_stored() {
    let lake = empty();
    assert!(matches!(deploy_table(&lake, "no good").await, Err(Error::Refused(_))));
    assert_eq!(current(&lake).await, 0);
}

#[tokio::test]
async fn a_pointer_that_is_stale_lost_or_wrong_hides_no_version() {
    let lake = empty();
    for table in ["x", "y", "z"] {
        deploy_table(&lake, table).await.unwrap();
    }
    let pointer = layout::definition_pointer(&scope("a").pipeline);
    for content in [r#"{"format":1,"version":1}"#, r#"{"format":1,"version":9}"#, "{"] {
        lake.store().put(&pointer, content.into()).await.unwrap();
        assert_eq!(current(&lake).await, 3, "{content}");
    }
    lake.delete(&pointer).await.unwrap();
    assert_eq!(deploy_table(&lake, "z").await.unwrap(), Deployed { version: 3, changed: false });
    assert!(lake.head(&pointer).await.unwrap().is_some());
}

#[tokio::test]
async fn a_damaged_version_is_reported_and_can_be_deployed_over() {
    let lake = empty();
    deploy_table(&lake, "x").await.unwrap();
    lake.store().put(&layout::definition(&scope("a").pipeline, 1), "{".into()).await.unwrap();
    assert!(matches!(load(&lake, &scope("a"), 1).await, Err(Error::Damaged { .. })));
    assert_eq!(deploy_table(&lake, "x").await.unwrap().version, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_deploys_each_get_a_version_of_their_own() {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::new(Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()));
    let race = |n| {
        let lake = lake.clone();
        tokio::spawn(async move { (n, deploy_table(&lake, &format!("t{n}")).await.unwrap()) })
    };
    let mut versions = BTreeSet::new();
    for racer in (0..8).map(race).collect::<Vec<_>>() {
        let (n, deployed) = racer.await.unwrap();
        assert_eq!(table_at(&lake, deployed.version).await, format!("t{n}"));
        versions.insert(deployed.version);
    }
    assert_eq!((versions, current(&lake).await), ((1..=8).collect(), 8));
}
