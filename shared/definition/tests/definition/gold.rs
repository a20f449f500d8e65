use ticklake_definition::{Added, ColumnType};

use crate::{WHOLE, assert_one, problems, valid};

#[test]
fn sources_lookups_and_enrichments_are_read() {
    let table = valid(&WHOLE).gold.into_values().next().unwrap();
    assert_eq!(table.casts, [("receita".into(), ColumnType::Double)]);
    let [direct, others] = &table.sources[..] else { panic!("two sources") };
    assert_eq!((&*direct.step, direct.returns_origem), ("direto", false));
    assert_eq!((&*others.step, others.returns_origem), ("outros", true));
    assert_eq!(others.origens, ["01", "no"]);
    assert_eq!((&*others.sql.text, &*others.sql.origin), ("select 1", "gold/outros.sql:1"));
    assert_eq!(table.enrichments[0].step, "ranking");

    let lookup = &table.lookups[0];
    assert_eq!(lookup.on, [("estado".into(), 1)]);
    let region = Added { name: "regiao".into(), column: 2, default: Some("0".into()) };
    assert_eq!(lookup.add, [region, Added { name: "uf".into(), column: 0, default: None }]);
    assert_eq!(lookup.index[&vec!["SAO PAULO".to_owned()]], 0);
    assert_eq!(lookup.index[&vec!["PARA".to_owned()]], 1);
}

#[test]
fn a_sql_file_is_looked_for_beside_its_table_and_then_in_gold() {
    let yaml =
        "table_name: g\nsources: [{origem: a, sql_file: a.sql}, {origem: b, sql_file: .\\b.sql}]";
    let files = [
        ("gold/x/g.yml", yaml),
        ("gold/x/a.sql", "near"),
        ("gold/a.sql", "far"),
        ("gold/b.sql", "top"),
    ];
    let table = valid(&files).gold.into_values().next().unwrap();
    assert_eq!(table.sources.iter().map(|s| &s.sql.text).collect::<Vec<_>>(), ["near", "top"]);
}

#[test]
fn mistakes_in_steps_are_named() {
    let cases: &[(&str, &[&str])] = &[
        ("[]", &["no `sources`"]),
        ("[{origem: a}]", &["no `sql` or `sql_file`"]),
        ("[{origem: a, sql: x, sql_file: x.sql}]", &["keep one"]),
        ("[{origem: a, sql_file: lost.sql}]", &["no gold/lost.sql"]),
        ("[{origem: a, sql_file: ../../x.sql}]", &["outside"]),
        ("[{origem: a, sql_file: /x.sql}]", &["outside"]),
        ("[{sql: x}]", &["`origem` is missing"]),
        ("[{origem: [a, b], sql: x}]", &["`step`"]),
        ("[{origem: a, sql: x}, {origem: [b, a], step: s, sql: x}]", &["origem \"a\" is also at"]),
        ("[{origem: a, step: s, sql: x}, {origem: b, step: s, sql: x}]", &["\"s\" also names"]),
        ("[{origem: a, sql: x}]\nenrichments: [{step: a, sql: x}]", &["g.yml:3", "g.yml:2"]),
    ];
    for (sources, parts) in cases {
        assert_one(
            &problems(&[("gold/g.yml", &format!("table_name: g\nsources: {sources}"))]),
            parts,
        );
    }
}

fn with_lookups(lookups: &str) -> String {
    format!("table_name: g\nsources: [{{origem: a, sql: x}}]\nmappings: [{lookups}]")
}

#[test]
fn mistakes_in_lookups_are_named() {
    let twice = "{file: mapa, match: {e: uf}, add: {regiao: }}, {file: mapa, match: {f: uf}, add: {Regiao: }}";
    let cases: &[(&str, &[&str])] = &[
        ("{file: mapas.csv, match: {e: uf}, add: {regiao: x}}", &["did you mean \"mapa.csv\""]),
        (
            "{file: mapa.csv, match: {e: sigla}, add: {regiao: x}}",
            &["no column \"sigla\"", "\"uf\""],
        ),
        ("{file: mapa.csv, match: {e: uf}, add: {região: x}}", &["did you mean \"regiao\""]),
        ("{file: mapa.csv, match: {}, add: {regiao: x}}", &["`match` is empty"]),
        ("{file: mapa.csv, match: {e: uf}}", &["`add` is missing"]),
        ("{file: mapa.csv, match: {e: uf}, add: {origem: x}}", &["\"origem\" would overwrite"]),
        (twice, &["added column \"Regiao\""]),
    ];
    for (lookups, parts) in cases {
        let found = problems(&[
            ("gold/g.yml", &with_lookups(lookups)),
            ("mappings/mapa.csv", "uf|regiao|origem"),
        ]);
        assert_one(&found, parts);
        assert_one(&found, &["gold/g.yml:3: "]);
    }
}

#[test]
fn conflicting_keys_are_refused_with_both_lines() {
    let yaml = with_lookups("{file: m.csv, match: {e: nome}, add: {regiao: x}}");
    let found = problems(&[
        ("gold/g.yml", &yaml),
        ("mappings/m.csv", "nome|regiao\r\n\r\nPará|N\r\nAcre|N\r\n\r\n PARA|S"),
    ]);
    assert_one(&found, &["mappings/m.csv:6: ", "line 3", "\"PARA\""]);
}

#[test]
fn repeats_that_agree_are_one_key_and_blank_keys_are_none() {
    let yaml = with_lookups("{file: mappings/M.csv, match: {x: a, y: b}, add: {v: }}");
    let csv = "a|b|v|note\n1|é|k|first\n1|E|k|second\n1| |p|\n1||q|\n2|e|z|";
    let table =
        valid(&[("gold/g.yml", &yaml), ("mappings/m.csv", csv)]).gold.into_values().next().unwrap();
    let mut keys: Vec<_> =
        table.lookups[0].index.iter().map(|(key, row)| (key.join("+"), *row)).collect();
    keys.sort();
    assert_eq!(keys, [("1+E".into(), 0), ("2+E".into(), 4)]);
}
