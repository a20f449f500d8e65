use ticklake_definition::{ColumnType, Definition};

use crate::{WHOLE, assert_one, bundle, only_contract, problems};

fn with<'a>(overlay: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [&WHOLE, overlay].concat()
}

fn seen_by(org: &str, overlay: &[(&str, &str)]) -> Definition {
    bundle(&with(overlay)).definition(Some(&org.parse().unwrap())).unwrap()
}

#[test]
fn a_contract_is_merged_by_key_and_by_column_name_for_its_org_alone() {
    let yaml = "table_name: reservas
source: {timezone: America/Manaus}
schema: [{name: VALOR_TOTAL, type: double}, {name: extra}]
quality: [{name: own, check: 'true'}]
silver: {deleted_when: null, columns: {DOBRO: null, triplo: valor_total * 3}}";
    let overlay = [("orgs/01/contracts/other_name.yaml", yaml)];
    let merged = only_contract(seen_by("01", &overlay));
    assert_eq!(merged.timezone.name(), "America/Manaus");
    assert_eq!(merged.source_system.as_deref(), Some("neon_postgresql"));
    let names: Vec<_> = merged.columns.iter().map(|column| &column.name).collect();
    assert_eq!(names, ["Nº_Reserva", "valor_total", "update_date", "extra"]);
    assert_eq!(merged.columns[1].kind, Some(ColumnType::Double));
    assert_eq!(merged.columns[1].previous_names, ["valor"]);
    let rules: Vec<_> = merged.rules.iter().map(|rule| &rule.check.origin).collect();
    assert_eq!(rules, ["orgs/01/contracts/other_name.yaml:4"]);
    assert_eq!(merged.derived.iter().map(|d| &d.0).collect::<Vec<_>>(), ["valor_total", "triplo"]);
    assert_eq!(merged.deleted_when, None);

    assert_eq!(only_contract(seen_by("1", &overlay)).timezone.name(), "America/Sao_Paulo");
}

#[test]
fn an_overlay_at_the_same_path_needs_no_table_name_and_a_new_table_is_added() {
    let overlay = [
        ("orgs/a/contracts/reservas.yml", "primary_key: []\nsilver: {history: false}"),
        ("orgs/a/contracts/x.yml", "table_name: x"),
    ];
    let definition = seen_by("a", &overlay);
    let keys: Vec<_> =
        definition.contracts.iter().map(|(t, c)| (t.as_str(), c.primary_key.len())).collect();
    assert_eq!(keys, [("reservas", 0), ("x", 0)]);
}

#[test]
fn other_files_are_replaced_whole() {
    let overlay = [
        ("orgs/a/mappings/mapa.csv", "nome|uf|regiao\nAcre|AC|Norte"),
        ("orgs/a/gold/outros.sql", "select 2"),
        (
            "orgs/b/gold/fato.yml",
            "table_name: fato\nsources: [{origem: only, sql_file: outros.sql}]",
        ),
    ];
    let table = |org| seen_by(org, &overlay).gold.into_values().next().unwrap();
    assert_eq!(table("a").sources[1].sql.text, "select 2");
    assert_eq!(table("a").lookups[0].index.keys().collect::<Vec<_>>(), [&["ACRE"]]);
    assert_eq!((&*table("b").sources[0].sql.text, table("b").lookups.len()), ("select 1", 0));
    assert_eq!(bundle(&with(&overlay)).orgs(), ["a".parse().unwrap(), "b".parse().unwrap()]);
}

#[test]
fn an_overlays_mistake_is_placed_in_the_overlay() {
    let cases: &[(&str, &str)] = &[
        ("source: {timezon: UTC}", "did you mean \"timezone\""),
        ("schema: [{name: valor_total}, {name: valor_total}]", "also at"),
        ("primary_key: [lost]", "not in `schema`"),
    ];
    for (yaml, part) in cases {
        let found = problems(&with(&[("orgs/a/contracts/reservas.yml", yaml)]));
        assert_one(&found, &["orgs/a/contracts/reservas.yml:1: ", part]);
    }
}

#[test]
fn a_problem_that_all_orgs_share_is_given_once() {
    let files = [
        ("contracts/t.yml", "table_name: t\nzzz: 1"),
        ("orgs/a/pipeline.yml", ""),
        ("orgs/b/pipeline.yml", ""),
    ];
    assert_one(&problems(&files), &["contracts/t.yml:2"]);
}

#[test]
fn no_org_can_use_anothers_sql() {
    let yaml = "table_name: g\nsources: [{origem: x, sql_file: ../orgs/b/gold/q.sql}]";
    assert_one(
        &problems(&[("orgs/a/gold/g.yml", yaml), ("orgs/b/gold/q.sql", "select 1")]),
        &["g.yml:2"],
    );
}
