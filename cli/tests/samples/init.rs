use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::Int32Type;
use serde_json::{Value, json};
use ticklake_definition::Bundle;

use crate::{Desk, longs, parquet};

/// Each table with its key and watermark.
pub fn guesses(drafted: &Value) -> Value {
    let guess = |c: &Value| json!([c["table"], c["primary_key"], c["watermark_column"]]);
    drafted["contracts"].as_array().unwrap().iter().map(guess).collect()
}

/// Drafts table `t` from the folder `in`, loads all of it into silver, and gives its columns.
fn drafted_columns(desk: &Desk, rows: usize) -> Vec<String> {
    desk.ok(&["init", "def", "in"]);
    desk.ok(&["deploy", "def"]);
    desk.ok(&["pack", "in", "-o", "t.zip"]);
    desk.ok(&["run", "t.zip"]);
    assert_eq!(desk.rows("select count(*) from silver.t"), json!([[rows]]));
    let definition = Bundle::read_dir(&desk.path("def")).unwrap().definition(None).unwrap();
    let columns = definition.contracts.values().flat_map(|contract| &contract.columns);
    columns
        .map(|c| format!("{} {}", c.name, c.kind.as_ref().map_or("?".into(), ToString::to_string)))
        .collect()
}

#[test]
fn awkward_names_and_types_give_a_draft_that_loads_its_sample() {
    let desk = Desk::new();
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1)])]);
    let columns: [(&str, ArrayRef); 7] = [
        ("Nº, \"x\": #1", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("null", Arc::new(NullArray::new(1))),
        ("no", Arc::new(DictionaryArray::<Int32Type>::from_iter(["x"]))),
        ("01", Arc::new(StringArray::from(vec!["7"]))),
        ("at", Arc::new(TimestampNanosecondArray::from(vec![1]))),
        ("clock", Arc::new(Time64MicrosecondArray::from(vec![1]))),
        ("tags", Arc::new(list)),
    ];
    desk.write("in/t.parquet", parquet(&columns));
    let expected = [
        "Nº__\"x\":_#1 decimal(20,0)",
        "null ?",
        "no string",
        "01 string",
        "at timestamp",
        "clock string",
        "tags array<integer>",
    ];
    assert_eq!(drafted_columns(&desk, 1), expected);
    assert!(desk.read("def/contracts/t.yml").contains("# source: {timezone:"));
}

#[test]
fn files_that_differ_get_types_that_hold_them_all() {
    let desk = Desk::new();
    let small = || Arc::new(Int32Array::from(vec![1])) as ArrayRef;
    let money = Decimal128Array::from(vec![150]).with_precision_and_scale(4, 2).unwrap();
    desk.write(
        "in/t__1.parquet",
        parquet(&[("a", small()), ("b", small()), ("c", small()), ("d", small())]),
    );
    let others: [(&str, ArrayRef); 5] = [
        ("A", longs(&[i64::MAX])),
        ("b", Arc::new(Float64Array::from(vec![0.5]))),
        ("c", Arc::new(money)),
        ("d", Arc::new(StringArray::from(vec!["x"]))),
        ("e", small()),
    ];
    desk.write("in/t__2.parquet", parquet(&others));
    assert_eq!(
        drafted_columns(&desk, 2),
        ["a long", "b double", "c decimal(12,2)", "d string", "e integer"]
    );
}

#[test]
fn csv_columns_are_typed_only_where_every_value_plainly_is() {
    let desk = Desk::new();
    let csv = "n,x,ok,day,at,zip,phone,lot,iso,local,empty
1,2,true,2026-05-08,2026-05-08 12:00:00,01310,+5511,12E3,NA,01/02/2026,
,-2.50,FALSE,2026-05-09,2026-05-08,20040,+5521,13E3,BR,02/02/2026,";
    desk.write("in/t.csv", csv);
    let expected = "n long,x double,ok boolean,day date,at timestamp,zip string,phone string,lot string,iso string,local string,empty ?";
    assert_eq!(drafted_columns(&desk, 2).join(","), expected);
}

#[test]
fn a_key_or_watermark_is_guessed_only_where_name_and_values_agree() {
    let desk = Desk::new();
    desk.write("in/hoteis.csv", "cidade_id,hotelId,modifiedAt\n1,1,2026-05-08\n2,2,2026-05-08");
    desk.write("in/item_tags.csv", "item_id,updated_by\n1,a\n2,b");
    desk.write("in/nulls.csv", "id,updated\n1,2026-05-08\n,2026-05-08\n2,");
    desk.write("in/parts__1.csv", "id\n1\n2");
    desk.write("in/parts__2.csv", "id\n2\n3");
    desk.write("in/single.csv", "id,created\n1,2026-05-08");
    let none = |table| json!([table, null, null]);
    let expected = json!([
        ["hoteis", "hotelId", "modifiedAt"],
        none("item_tags"),
        none("nulls"),
        none("parts"),
        none("single")
    ]);
    assert_eq!(guesses(&desk.ok(&["init", "def", "in"])), expected);
}

#[test]
fn a_contract_that_exists_is_kept_under_any_file_name() {
    let desk = Desk::new();
    for table in ["a", "b", "c"] {
        desk.write(&format!("in/{table}.csv"), "id\n1");
    }
    desk.write("def/contracts/a.yml", "unfinished: [");
    desk.write("def/contracts/mine/other.yaml", "table_name: B\nunfinished: 1");
    let drafted = desk.ok(&["init", "def", "in"]);
    assert_eq!(
        [0, 1, 2].map(|at| drafted["contracts"][at]["written"] == true),
        [false, false, true]
    );
    assert_eq!(desk.read("def/contracts/a.yml"), "unfinished: [");
    assert!(!desk.path("def/contracts/b.yml").exists());
}

#[test]
fn a_sample_that_cannot_be_loaded_drafts_nothing() {
    let desk = Desk::new();
    desk.write("good.csv", "id\n1");
    desk.write("twins.parquet", parquet(&[("a b", longs(&[1])), ("a,b", longs(&[1]))]));
    desk.write("audit.csv", "_metadata_tick_id\n1");
    desk.write("tick.zip", "text");
    for (sample, cause) in
        [("twins.parquet", "\"a,b\""), ("audit.csv", "_metadata_"), ("tick.zip", "ZIP")]
    {
        desk.assert_refused(&["init", "def", "good.csv", sample], &[cause]);
    }
    desk.assert_refused(&["init", "good.csv", "good.csv"], &["folder first"]);
    assert!(!desk.path("def").exists());
}
