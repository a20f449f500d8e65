//! Three customers on one pipeline: one differs, a wrong contract goes out, and one lake is damaged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{BINARY, Desk, longs, parquet};

const FULL: &str = "20260508T120000__a";
const DELTA: &str = "20260508T130000__b";
const SALES: &str = "table_name: sales
primary_key: [id]
freshness: {max_age_minutes: 120}
schema: [{name: id, type: long}, {name: shop, type: long}, {name: amount, type: long}]
";
const REVENUE: &str = "table_name: revenue
sources: [{origem: shops, sql_file: revenue.sql}]
mappings: [{file: regions.csv, match: {shop: shop}, add: {region: none}}]
";
const SQL: &str = "select shop, sum(amount) as total from silver.sales group by shop";

impl Desk {
    /// Each org has sales of 10, 20 and 300.
    fn with_orgs(orgs: &[&str]) -> Self {
        let desk = Self::new();
        desk.write("d/contracts/sales.yml", SALES);
        desk.write("d/gold/revenue.yml", REVENUE);
        desk.write("d/gold/revenue.sql", SQL);
        desk.write("d/mappings/regions.csv", "shop|region\n1|north\n2|south");
        desk.write(
            "d/pipeline.yml",
            "consumers: [{name: board, owner: ana, reads: [gold.revenue]}]",
        );
        desk.ok(&["deploy", "d"]);
        let ticks = [
            (FULL, "full", [&[1, 2][..], &[1, 1], &[10, 20]]),
            (DELTA, "delta", [&[3], &[2], &[300]]),
        ];
        for (tick, mode, [id, shop, amount]) in ticks {
            desk.write(
                "sales.parquet",
                parquet(&[("id", longs(id)), ("shop", longs(shop)), ("amount", longs(amount))]),
            );
            desk.ok(&["pack", "sales.parquet", "--mode", mode, "-o", &format!("{tick}.zip")]);
        }
        for org in orgs {
            desk.ok(&["run", &format!("{FULL}.zip"), &format!("{DELTA}.zip"), "--org", org]);
        }
        desk
    }

    fn revenue(&self, org: &str) -> Value {
        let sql =
            "select string_agg(region || ' ' || total, ', ' order by shop) r from gold.revenue";
        self.ok(&["query", sql, "--org", org])[0]["r"].clone()
    }

    fn text(&self, args: &[&str]) -> String {
        String::from_utf8(self.command(BINARY).args(args).output().unwrap().stdout).unwrap()
    }
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() {
            contents(&path)
        } else {
            [(path.clone(), std::fs::read(path).unwrap())].into()
        }
    };
    entries.flat_map(read).collect()
}

#[test]
fn one_customer_differs_and_the_others_are_not_touched() {
    let desk = Desk::with_orgs(&["acme", "beta"]);
    desk.write("d/orgs/acme/contracts/sales.yml", "schema: [{name: AMOUNT, type: byte}]");
    desk.write("d/orgs/acme/mappings/regions.csv", "shop|region\n1|east");
    let untouched = contents(&desk.path("lake/beta"));
    assert_eq!(desk.ok(&["deploy", "d"])["woken"], json!(["acme"]));
    assert_eq!(desk.revenue("acme"), "east 30");
    assert!(contents(&desk.path("lake/beta")) == untouched);

    // Neither mistake shows in the overlay's own file.
    desk.write("d/orgs/beta/mappings/regions.csv", "shop|zone\n1|east");
    desk.assert_refused(&["check", "d"], &["gold/revenue.yml:3", "for org beta"]);
    desk.write("d/orgs/beta/mappings/regions.csv", "shop|region\n1|east");
    desk.write("d/orgs/beta/contracts/sales.yml", "schema: [{name: amount, type: date}]");
    desk.assert_refused(&["check", "d"], &["gold/revenue.sql", "for org beta"]);
}

#[test]
fn a_wrong_contract_is_tried_on_one_org_goes_out_and_is_rolled_back() {
    let desk = Desk::with_orgs(&["acme", "beta"]);
    let right = "north 30, south 300";
    let wrong = "north 30";
    desk.write(
        "d/contracts/sales.yml",
        format!("{SALES}quality: [{{name: small, check: amount < 99}}]"),
    );

    let untouched = contents(&desk.path("lake"));
    let report = desk.ok(&["deploy", "d", "--dry-run"]);
    assert!(contents(&desk.path("lake")) == untouched);
    assert_eq!((report["orgs"].as_array().unwrap().len(), &report["breaking"]), (2, &json!(false)));
    let trial = &report["orgs"][0];
    let lost = |before| json!({"before": before, "after": before - 1, "added": 0, "removed": 1, "changed": 0});
    assert_eq!(
        trial["quarantine"],
        json!({"sales": {"before": 0, "after": 1, "rules": {"small": 1}}})
    );
    assert_eq!((&trial["tables"][0]["rows"], &trial["tables"][1]["rows"]), (&lost(3), &lost(2)));
    assert_eq!(trial["tables"][1]["consumers"], json!(["consumer board (owner: ana)"]));

    desk.ok(&["deploy", "d", "--orgs", "acme"]);
    assert_eq!([desk.revenue("acme"), desk.revenue("beta")], [wrong, right]);
    assert_eq!(desk.ok(&["deploy", "d"])["woken"], json!(["beta"]));
    assert_eq!(desk.revenue("beta"), wrong);
    assert_eq!(desk.ok(&["deploy", "--rollback"])["version"], 4);
    assert_eq!([desk.revenue("acme"), desk.revenue("beta")], [right, right]);
    desk.assert_refused(&["deploy", "--rollback"], &["no earlier definition"]);
    assert!(contents(&desk.path("lake/_pending")).is_empty());
}

#[test]
fn a_dry_run_names_what_breaks_what_is_rejected_and_what_has_expired() {
    let desk = Desk::with_orgs(&["acme", "beta"]);
    desk.write(
        "d/contracts/sales.yml",
        "table_name: sales
primary_key: [shop, id]
schema: [{name: id, type: long}, {name: shop, type: long}, {name: amount, type: 'decimal(9,2)'}]
quality: [{name: small, check: amount < 99, on_fail: reject}]",
    );
    desk.write("d/gold/revenue.sql", "select distinct shop from silver.sales");
    std::fs::remove_file(desk.path(&format!("lake/beta/default/incoming/{FULL}.zip"))).unwrap();
    let text = desk.text(&["deploy", "d", "--dry-run", "--ticks", "1"]);
    let (acme, beta) = text.split_once("org beta").unwrap();
    for part in [
        "org acme, over 2 ticks",
        "breaking: silver.sales: the key changes from [id] to [shop, id]",
        "breaking: silver.sales: the column amount changes from long to decimal(9,2)",
        "breaking: gold.revenue: the column total is dropped",
        &format!("would be rejected: {DELTA}"),
        "silver.sales: 3 -> 2 rows (0 added, 1 removed, 0 changed)",
        "gold.revenue: affects consumer board",
    ] {
        assert!(acme.contains(part), "{text} lacks {part}");
    }
    assert!(beta.contains(&format!("its ZIP has expired: {FULL}")), "{text}");

    desk.write("d/contracts/sales.yml", SALES);
    desk.write("d/gold/revenue.sql", SQL);
    desk.write("d/mappings/regions.csv", "shop|region\n1|north\n2|west");
    let remapped = &desk.ok(&["deploy", "d", "--dry-run", "--orgs", "acme"])["orgs"][0]["tables"];
    assert_eq!(
        remapped[0]["rows"],
        json!({"before": 2, "after": 2, "added": 0, "removed": 0, "changed": 1})
    );

    desk.write(
        "d/contracts/sales.yml",
        format!("{SALES}silver: {{columns: {{amount: 'least(amount, 20)'}}}}"),
    );
    std::fs::remove_dir_all(desk.path("d/gold")).unwrap();
    std::fs::remove_file(desk.path("d/pipeline.yml")).unwrap();
    let report = desk.ok(&["deploy", "d", "--dry-run", "--orgs", "acme"]);
    let [trial] = &report["orgs"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(trial["tables"][0]["rows"]["changed"], 1);
    assert_eq!(trial["tables"][1]["breaking"], json!(["the table is dropped"]));
}

#[test]
fn a_dry_run_shows_what_a_new_type_does_to_rows_that_bronze_has_already() {
    let desk = Desk::new();
    let typed = |kind| format!("table_name: t\nschema: [{{name: v, type: '{kind}'}}]\n");
    desk.write("d/contracts/t.yml", typed("decimal(9,0)"));
    desk.ok(&["deploy", "d"]);
    let halves = std::sync::Arc::new(arrow::array::Float64Array::from(vec![1.25, 2.25]));
    desk.write("t.parquet", parquet(&[("v", halves)]));
    desk.ok(&["pack", "t.parquet", "--mode", "full", "-o", &format!("{FULL}.zip")]);
    desk.ok(&["run", &format!("{FULL}.zip")]);
    let rule = "quality: [{name: fraction, check: v <> floor(v)}]";
    desk.write("d/contracts/t.yml", typed("decimal(9,2)") + rule);
    let trial = &desk.ok(&["deploy", "d", "--dry-run"])["orgs"][0];
    let after = |key: &str| trial[key][0]["rows"]["after"].clone();
    assert_eq!([after("tables"), after("until_reload")], [2, 0]);
    desk.ok(&["deploy", "d", "--yes"]);
    assert_eq!(desk.ok(&["query", "select * from silver.t"]), json!([]));
}

#[test]
fn another_programs_folder_is_no_org() {
    let desk = Desk::with_orgs(&["acme"]);
    desk.write("lake/old/default/control/its-own/state.json", "{}");
    let theirs = contents(&desk.path("lake/old"));
    desk.write("d/mappings/regions.csv", "shop|region\n1|east");
    assert_eq!(desk.ok(&["deploy", "d"])["woken"], json!(["acme"]));
    desk.ok(&["rebuild", "--all-orgs"]);
    assert!(contents(&desk.path("lake/old")) == theirs);
}

#[test]
fn the_fleets_status_shows_who_is_in_trouble_and_a_damaged_org_hides_no_other() {
    let desk = Desk::with_orgs(&["acme", "beta", "gamma"]);
    desk.write("sales.parquet", parquet(&[("amount", longs(&[1]))]));
    desk.ok(&["pack", "sales.parquet", "--mode", "delta", "-o", "20260508T140000__c.zip"]);
    desk.assert_refused(&["run", "20260508T140000__c.zip", "--org", "beta"], &["rejected"]);
    desk.write("d/gold/revenue.sql", SQL.replace("sum(amount)", "sum(amount / (id - 1))"));
    desk.ok(&["deploy", "d", "--orgs", "gamma", "--no-wait"]);
    let orgs = desk.ok(&["status", "--all-orgs"]);
    assert_eq!((&orgs[0]["healthy"], &orgs[0]["last_tick"]), (&json!(true), &json!(DELTA)));
    assert_eq!(orgs[0]["tables"]["sales"]["freshness"]["max_age_minutes"], 120);
    assert_eq!(orgs[1]["rejected_or_failed"], json!(["20260508T140000__c"]));
    assert_eq!((&orgs[2]["canary"], &orgs[2]["definition_pending"]), (&json!(true), &json!(true)));

    let again = desk.ok(&["deploy", "d", "--orgs", "gamma"]);
    assert!(again["changed"] == false && again["failures"]["gamma"].is_array(), "{again}");
    desk.write("lake/acme/default/control/journal/silver/00000000000000000001.json", "{");
    desk.assert_refused(&["status", "--all-orgs"], &["org acme", "1.json is damaged"]);
    let text = desk.text(&["status", "--all-orgs"]);
    let states = [
        ("acme", "! unreadable"),
        ("beta", "! rejected or failed: 1"),
        ("gamma", "! failing: gold.revenue"),
    ];
    for (org, state) in states {
        assert!(text.lines().any(|line| line.contains(org) && line.contains(state)), "{text}");
    }
}
