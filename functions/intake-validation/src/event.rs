//! Reads the keys of new objects from an S3 notification.

use aws_lambda_events::s3::S3Event;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use ticklake_core::Refusal;

pub fn is_from_sqs(payload: &Value) -> bool {
    payload["Records"][0]["eventSource"] == "aws:sqs"
}

pub fn created_in_body(body: &str) -> Result<Vec<String>, Refusal> {
    created(&serde_json::from_str(body).map_err(malformed)?)
}

/// Empty for the test event that S3 sends when a notification is set up.
pub fn created(notification: &Value) -> Result<Vec<String>, Refusal> {
    if notification["Event"] == "s3:TestEvent" {
        return Ok(Vec::new());
    }
    let records = S3Event::deserialize(notification).map_err(malformed)?.records.into_iter();
    records
        .filter(|record| {
            record.event_name.as_ref().is_none_or(|name| name.contains("ObjectCreated"))
        })
        .map(|record| record.s3.object.key.map(decode).ok_or_else(|| malformed("a key is missing")))
        .collect()
}

/// Keys are form-encoded.
fn decode(key: String) -> String {
    percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into_owned()
}

fn malformed(reason: impl std::fmt::Display) -> Refusal {
    Refusal::BadMessage(format!(
        "not an S3 notification ({reason}): let only the lake's bucket send to this function"
    ))
}
