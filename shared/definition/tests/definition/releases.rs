//! Canaries and rollbacks: which files each org has after each step, and whom a step wakes.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::DateTime;
use object_store::memory::InMemory;
use ticklake_core::model::layout;
use ticklake_core::{Lake, OrgId, Result, Scope};
use ticklake_definition::{Applied, Change, Rollback, apply, current_version, load};

use crate::{bundle, only_contract};

const ORGS: [&str; 3] = ["a", "b", "c"];

struct Fleet(Lake);

fn scope(org: &str) -> Scope {
    Scope::new(org, "p").unwrap()
}

fn orgs(names: &str) -> BTreeSet<OrgId> {
    names.chars().map(|name| name.to_string().parse().unwrap()).collect()
}

fn files(files: &[(&str, &str)], names: &str) -> Change {
    Change::Deploy { bundle: bundle(files), orgs: orgs(names) }
}

fn deploy(table: &str, names: &str) -> Change {
    files(&[("contracts/t.yml", &format!("table_name: {table}"))], names)
}

fn back(names: &str) -> Change {
    Change::Rollback(Rollback { orgs: orgs(names), to: None })
}

impl Fleet {
    fn new() -> Self {
        Self(Lake::new(Arc::new(InMemory::new())))
    }

    async fn begin(&self, change: &Change) -> Result<Applied> {
        apply(&self.0, &scope("a").pipeline, change, DateTime::UNIX_EPOCH).await
    }

    /// The orgs that the change reaches.
    async fn apply(&self, change: Change) -> String {
        let applied = self.begin(&change).await.unwrap();
        applied.conclude(&self.0, &scope("a").pipeline).await.unwrap();
        ORGS.into_iter().filter(|org| applied.reach.includes(&scope(org).org)).collect()
    }

    /// The name of each org's table.
    async fn tables(&self) -> String {
        let version = current_version(&self.0, &scope("a").pipeline).await.unwrap();
        let mut names = String::new();
        for org in ORGS {
            names +=
                only_contract(load(&self.0, &scope(org), version).await.unwrap()).table.as_str();
        }
        names
    }

    async fn story(steps: Vec<(Change, &str, &str)>) -> Self {
        let fleet = Self::new();
        for (at, (change, tables, woken)) in steps.into_iter().enumerate() {
            let reached = fleet.apply(change).await;
            assert_eq!((&*fleet.tables().await, &*reached), (tables, woken), "step {at}");
        }
        fleet
    }
}

#[tokio::test]
async fn canaries_stand_side_by_side_until_a_deploy_for_all() {
    Fleet::story(vec![
        (deploy("x", ""), "xxx", "abc"),
        (deploy("y", "ab"), "yyx", "ab"),
        (deploy("z", "b"), "yzx", "b"),
        (deploy("y", ""), "yyy", "bc"),
        (deploy("z", "c"), "yyz", "c"),
        (deploy("y", ""), "yyy", "c"),
    ])
    .await;
}

#[tokio::test]
async fn each_rollback_undoes_one_more_deploy_and_never_another_rollback() {
    let fleet = Fleet::story(vec![
        (deploy("x", ""), "xxx", "abc"),
        (deploy("y", "a"), "yxx", "a"),
        (deploy("y", ""), "yyy", "bc"),
        (back(""), "xxx", "abc"),
        (deploy("z", ""), "zzz", "abc"),
        (back(""), "xxx", "abc"),
    ])
    .await;
    let refusal = fleet.begin(&back("")).await.unwrap_err().to_string();
    assert!(refusal.contains("no earlier definition"), "{refusal}");
    let to = |version| Change::Rollback(Rollback { to: Some(version), ..Rollback::default() });
    fleet.apply(to(5)).await;
    assert_eq!(fleet.tables().await, "zzz");
    assert!(fleet.begin(&to(9)).await.unwrap_err().to_string().contains("its newest is 7"));
}

#[tokio::test]
async fn an_org_goes_back_alone_and_a_rollback_for_all_does_not_bring_it_forward() {
    let fleet = Fleet::story(vec![
        (deploy("x", ""), "xxx", "abc"),
        (deploy("y", ""), "yyy", "abc"),
        (deploy("z", ""), "zzz", "abc"),
        (deploy("w", "bc"), "zww", "bc"),
        (back("b"), "zzw", "b"),
        (back("a"), "yzw", "a"),
        (back("a"), "xzw", "a"),
        (back(""), "xzz", "c"),
        (back(""), "xyy", "bc"),
    ])
    .await;
    let refusal = fleet.begin(&back("ab")).await.unwrap_err().to_string();
    assert!(refusal.starts_with("org a has no earlier"), "{refusal}");
    assert_eq!(fleet.tables().await, "xyy");
}

#[tokio::test]
async fn no_rollback_gives_an_org_what_it_was_rolled_back_from() {
    Fleet::story(vec![
        (deploy("x", ""), "xxx", "abc"),
        (deploy("y", "a"), "yxx", "a"),
        (deploy("y", ""), "yyy", "bc"),
        (back("a"), "xyy", "a"),
        (deploy("z", "a"), "zyy", "a"),
        (back("a"), "xyy", "a"),
        (back(""), "xxx", "bc"),
    ])
    .await;
}

#[tokio::test]
async fn no_rollback_leaves_orgs_without_a_definition() {
    let fleet = Fleet::new();
    fleet.apply(deploy("x", "a")).await;
    fleet.apply(deploy("x", "")).await;
    let refusal = fleet.begin(&back("")).await.unwrap_err().to_string();
    assert!(refusal.contains("no earlier definition"), "{refusal}");
}

#[tokio::test]
async fn a_rollback_that_was_never_reported_is_completed_and_not_repeated() {
    let fleet = Fleet::new();
    for table in ["x", "y", "z"] {
        fleet.apply(deploy(table, "")).await;
    }
    assert!(fleet.begin(&back("")).await.unwrap().deployed.changed);
    assert_eq!((&*fleet.apply(back("")).await, &*fleet.tables().await), ("abc", "yyy"));
    fleet.apply(back("")).await;
    assert_eq!(fleet.tables().await, "xxx");
}

#[tokio::test]
async fn a_damaged_version_can_be_rolled_back() {
    let fleet =
        Fleet::story(vec![(deploy("x", ""), "xxx", "abc"), (deploy("y", ""), "yyy", "abc")]).await;
    fleet
        .0
        .put(&layout::definition(&scope("a").pipeline, 2), &serde_json::Map::new())
        .await
        .unwrap();
    assert_eq!((&*fleet.apply(back("")).await, &*fleet.tables().await), ("abc", "xxx"));
}

#[tokio::test]
async fn a_deploy_reaches_only_the_orgs_whose_definition_it_changes() {
    let fleet = Fleet::new();
    let contract = ("contracts/t.yml", "table_name: t");
    let own = ("orgs/a/mappings/m.csv", "k|v\n1|own");
    let one = ("mappings/m.csv", "k|v\n1|one");
    let two = ("mappings/m.csv", "k|v\n1|two");
    let key = ("orgs/b/contracts/t.yml", "primary_key: id");
    fleet.apply(files(&[contract, own, one], "")).await;
    assert_eq!(fleet.apply(files(&[contract, own, two], "")).await, "bc");
    assert_eq!(fleet.apply(files(&[contract, own, two, key], "")).await, "b");
    let commented = ("contracts/t.yml", "table_name: t # of things");
    assert_eq!(fleet.apply(files(&[commented, own, two, key], "")).await, "");
    let export = ("pipeline.yml", "duckdb_export: true");
    assert_eq!(fleet.apply(files(&[commented, own, two, key, export], "")).await, "abc");
}

#[test]
fn a_freshness_limit_is_a_whole_number_of_minutes() {
    let limit = |value| {
        let yaml = format!("table_name: t\nfreshness: {{max_age_minutes: {value}}}");
        bundle(&[("contracts/t.yml", &yaml)])
            .definition(None)
            .map(|d| only_contract(d).freshness.max_age_minutes)
    };
    assert_eq!(limit("120"), Ok(Some(120)));
    for bad in ["0", "-5", "2h", "1.5", "[1]"] {
        let problem = limit(bad).unwrap_err().to_string();
        assert!(problem.starts_with("contracts/t.yml:2: `max_age_minutes` must be"), "{problem}");
    }
}
