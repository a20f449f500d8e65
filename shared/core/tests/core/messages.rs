use serde_json::{Value, json};
use ticklake_core::model::message::{
    BronzeCompleted, BronzeIngest, Message, SilverCompleted, parse,
};

use crate::{TICK, assert_says, now};

fn body(changes: &[Value]) -> Value {
    let mut body = json!({"schema_version": "1.0", "org_id": "01", "pipeline": "p2p", "tick": TICK, "project_id": "x"});
    for change in changes {
        body.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
    }
    body
}

fn silver(change: Value) -> String {
    body(&[json!({"tables": ["t"], "emitted_at": "2026-05-08T12:30:00Z"}), change]).to_string()
}

#[test]
fn each_message_has_exactly_the_documented_fields() {
    let at = "2026-05-08T12:30:00Z";
    let ingest =
        body(&[json!({"zip_key": "k", "mode": "delta", "dt": "20260508", "queued_at": at})]);
    let bronze = body(&[
        json!({"db_file": "k", "mode": "full", "rows_inserted": 2, "rows_replaced": 1, "emitted_at": at}),
    ]);
    let silver = body(&[json!({"tables": ["t"], "emitted_at": at})]);
    let messages = [
        Message::BronzeIngest(parse::<BronzeIngest>(&ingest.to_string()).unwrap()),
        Message::BronzeCompleted(parse::<BronzeCompleted>(&bronze.to_string()).unwrap()),
        Message::SilverCompleted(parse::<SilverCompleted>(&silver.to_string()).unwrap()),
    ];
    assert_eq!(
        messages.map(|m| serde_json::from_str::<Value>(&m.to_json()).unwrap()),
        [ingest, bronze, silver]
    );
}

#[test]
fn unknown_fields_minor_versions_and_other_time_spellings_are_read() {
    for at in ["2026-05-08T12:30:00", "2026-05-08T09:30:00.000-03:00"] {
        let body = silver(
            json!({"schema_version": "1.7", "more": {}, "project_id": null, "emitted_at": at}),
        );
        assert_eq!(parse::<SilverCompleted>(&body).unwrap().emitted_at, now());
    }
}

#[test]
fn another_major_version_or_a_bad_field_is_refused() {
    for (change, cause) in [
        (json!({"schema_version": "2.0"}), "upgrade"),
        (json!({"schema_version": "10.0"}), "upgrade"),
        (json!({"org_id": "../02"}), "invalid org"),
        (json!({"tick": "1"}), "invalid tick id"),
    ] {
        assert_says(parse::<SilverCompleted>(&silver(change)), &[cause]);
    }
    assert_says(parse::<BronzeIngest>(&silver(json!({}))), &["zip_key"]);
}
