use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Desk, longs, parquet};

fn ids(values: &[i64]) -> Vec<u8> {
    parquet(&[("id", longs(values))])
}

#[test]
fn the_manifest_has_the_options_and_each_files_rows_and_digest() {
    let desk = Desk::new();
    desk.write("T__1.parquet", ids(&[1, 2]));
    let options = ["--mode", "full", "--dt", "20260507", "--project-id", "x"];
    desk.ok(&[&["pack", "T__1.parquet", "-o", "out/20260508T120000__a.zip"][..], &options].concat());
    let file = std::fs::File::open(desk.path("out/20260508T120000__a.zip")).unwrap();
    let mut zip = zip::ZipArchive::new(file).unwrap();
    let manifest: Value = serde_json::from_reader(zip.by_name("_manifest.json").unwrap()).unwrap();
    let sha256 = hex::encode(Sha256::digest(ids(&[1, 2])));
    let expected = json!({"tick_id": "20260508T120000__a", "mode": "full", "dt": "20260507", "project_id": "x",
        "files": [{"path": "T__1.parquet", "table": "t", "rows": 2, "sha256": sha256}]});
    assert_eq!(manifest, expected);
}

#[test]
fn files_folders_and_named_tables_load_into_their_tables() {
    let desk = Desk::new();
    let files = [
        "export/a.parquet",
        "export/b/x.parquet",
        "c/part-0.parquet",
        "d/ano=2026/x.parquet",
        "may/a.parquet",
        "Meu arquivo",
    ];
    for (id, name) in (1..).zip(files) {
        desk.write(name, ids(&[id]));
    }
    desk.write("c/_SUCCESS", "");
    desk.write("export/notes.txt", "");
    let packed =
        desk.ok(&["pack", "export", "c", "d", "may/a.parquet", "e=Meu arquivo", "-o", "t.zip"]);
    let warnings = packed["warnings"].as_array().unwrap();
    assert!(matches!(&warnings[..], [only] if only.to_string().contains("notes.txt")));
    desk.ok(&["run", "t.zip"]);
    let loaded = ["a", "b", "c", "d", "e"]
        .map(|t| desk.rows(&format!("select id from bronze.{t} order by _metadata_source_file")));
    assert_eq!(json!(loaded), json!([[[1], [5]], [[2]], [[3]], [[4]], [[6]]]));
}

#[test]
fn new_ids_sort_in_the_order_of_packing() {
    let desk = Desk::new();
    desk.write("t.parquet", ids(&[1]));
    let ids =
        [(); 4].map(|()| desk.ok(&["pack", "t.parquet", "-o", "t.zip"])["tick_id"].to_string());
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
}

#[test]
fn delimited_text_arrives_unchanged_however_it_was_saved() {
    let clean = "code,name,note\n01,\"Korea, Rep.\",\nNA,Namíbia, 1.50\n";
    let saved: [Vec<u8>; 8] = [
        "code; name; note\n01; Korea, Rep.; \nNA; Namíbia;  1.50".into(),
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("Countries,,\n{clean}").into(),
        "code\tname\tnote\r01\tKorea, Rep.\t\rNA\tNamíbia\t 1.50".into(),
        "\ncode;name;note;;\n01;Korea, Rep.;;;\n;;;;\nNA;Namíbia; 1.50\n".into(),
        "sep=^\ncode^name^note\n01^Korea, Rep.^\nNA^Namíbia^ 1.50\n".into(),
    ];
    let desk = Desk::new();
    for (n, bytes) in saved.iter().enumerate() {
        desk.write(&format!("in/t__{n}.csv"), bytes);
    }
    desk.ok(&["pack", "in", "-o", "t.zip"]);
    desk.ok(&["run", "t.zip"]);
    assert_eq!(
        desk.rows("select code, name, note, count(*) from bronze.t group by 1, 2, 3 order by 1"),
        json!([["01", "Korea, Rep.", null, 8], ["NA", "Namíbia", " 1.50", 8]])
    );
}

#[test]
fn a_bad_input_is_named_and_leaves_the_old_zip_alone() {
    let cases: [(&str, &[u8], &str); 10] = [
        ("t.parquet", b"PAR1 cut short", "not a readable Parquet"),
        ("my+table.parquet", &ids(&[1]), "TABLE=PATH"),
        ("t.csv", b"", "empty"),
        ("t.csv", b"PK\x03\x04\0\0", "not text"),
        ("t.csv", b"a,A\n1,2", "\"a\" and \"A\""),
        ("t.csv", b"a,b\n1,2\n1,2,3", "row 3: cell 3"),
        ("t.csv", b"a,b\n1,2\n1", "row 3: it ends before the column \"b\""),
        ("t.csv", b"a,b\n1,\"open\n2,x\n", "row 2: a quote"),
        ("t.csv", b"city\nRio, RJ\nNatal, RN", "title"),
        ("t.csv", b"a,b\n1,\xe9", "line 2 is not UTF-8"),
    ];
    for (name, content, cause) in cases {
        let desk = Desk::new();
        desk.write(name, content);
        desk.write("t.zip", "old");
        desk.assert_refused(&["pack", name, "-o", "t.zip"], &[name, cause]);
        assert_eq!((&*desk.read("t.zip"), desk.path("").read_dir().unwrap().count()), ("old", 2));
    }
}

#[test]
fn arguments_that_would_lose_or_double_rows_are_refused() {
    let desk = Desk::new();
    desk.write("in/t.parquet", ids(&[1]));
    desk.write("delta/_delta_log/0.json", "");
    desk.assert_refused(&["pack", "in", "in/t.parquet", "-o", "t.zip"], &["twice"]);
    desk.assert_refused(&["pack", "delta", "-o", "t.zip"], &["Delta table"]);
    desk.assert_refused(&["pack", "lost", "-o", "t.zip"], &["lost cannot be read"]);
    desk.assert_refused(&["pack", "in", "-o", "in/t.parquet"], &[".zip"]);
    let other_id =
        ["pack", "in", "--tick-id", "20260508T120000__a", "-o", "20260508T120000__b.zip"];
    desk.assert_refused(&other_id, &["agree"]);
}
