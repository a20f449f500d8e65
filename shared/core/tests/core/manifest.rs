use ticklake_core::model::manifest::Manifest;
use ticklake_core::{Mode, Refusal};

use crate::assert_says;

pub const WHOLE: &str = r#"{"tick_id": "20260508T120000__a", "mode": "delta", "dt": "20260508",
 "project_id": "ação", "files": [{"path": "t.parquet", "table": "t", "rows": 12, "sha256": "ab"}]}"#;

fn parse(text: &str) -> Result<Manifest, Refusal> {
    Manifest::parse(text.as_bytes())
}

#[test]
fn a_manifest_is_written_as_it_is_read() {
    let written = serde_json::to_value(parse(WHOLE).unwrap()).unwrap();
    assert_eq!(written, serde_json::from_str::<serde_json::Value>(WHOLE).unwrap());
}

#[test]
fn other_agents_spellings_mean_the_same() {
    let changes = [
        ("\"mode\": \"delta\"", "\"Mode\": \" DELTA \", \"agent\": {\"version\": 2}"),
        ("\"20260508\"", "20260508"),
        ("\"20260508\"", "\"2026-05-08\""),
        ("12,", "\"12\","),
        ("12,", "12.0,"),
        ("\"ab\"", "\"AB\""),
        ("\n", "\r\n"),
    ];
    for (from, to) in changes {
        assert_eq!(parse(&WHOLE.replace(from, to)), parse(WHOLE), "{to}");
    }
    let marked = format!("\u{feff}{WHOLE}");
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [marked.into_bytes(), utf16, WHOLE.chars().map(|c| c as u8).collect()] {
        assert_eq!(Manifest::parse(&bytes), parse(WHOLE));
    }
}

#[test]
fn files_of_another_shape_and_blank_values_are_ignored() {
    for files in ["3", "null", r#"["t.parquet"]"#, r#"{"t": 1}"#, r#"[{"name": "t"}]"#] {
        let manifest =
            parse(&format!(r#"{{"mode": "full", "tick_id": "", "dt": null, "files": {files}}}"#))
                .unwrap();
        assert_eq!((manifest.mode, manifest.tick_id, manifest.files), (Mode::Full, None, vec![]));
    }
}

#[test]
fn a_value_that_cannot_be_meant_is_refused_by_name() {
    for (text, cause) in [
        ("{}", "\"mode\" is missing"),
        ("[]", "an object"),
        ("{\n'mode'", "line 2"),
        (r#"{"mode": "incremental"}"#, "delta or full"),
        (r#"{"mode": "full", "dt": "20260230"}"#, "invalid dt"),
        (r#"{"mode": "full", "tick_id": "1"}"#, "invalid tick id"),
        (r#"{"mode": "full", "files": [{"path": "p", "rows": -1}]}"#, "p: \"rows\""),
        (r#"{"mode": "full", "files": [{"path": "p", "table": "a/b"}]}"#, "p: invalid table"),
        (&"[".repeat(100_000), "recursion"),
    ] {
        assert_says(parse(text), &["_manifest.json: ", cause]);
    }
}
