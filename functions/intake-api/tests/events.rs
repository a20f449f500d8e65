//! The built function answers the events in `events/intake-api`, served to it by a stand-in for
//! Lambda's runtime API.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::{Mutex, mpsc};

fn function(lake: &Path, runtime_api: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_intake-api"));
    command.env_clear().kill_on_drop(true).env("TICKLAKE_LAKE", lake).envs([
        ("AWS_LAMBDA_RUNTIME_API", runtime_api),
        ("AWS_LAMBDA_FUNCTION_NAME", "intake-api"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command
}

#[tokio::test]
async fn the_sample_events_are_accepted_replayed_and_refused() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../events");
    let (events, pending) = mpsc::unbounded_channel::<String>();
    let (answered, mut answers) = mpsc::unbounded_channel();
    let pending = Arc::new(Mutex::new(pending));
    let next = async move || {
        let headers =
            [("lambda-runtime-aws-request-id", "1"), ("lambda-runtime-deadline-ms", "600000")];
        (headers, pending.lock().await.recv().await.unwrap_or_default())
    };
    let runtime = Router::new().route("/2018-06-01/runtime/invocation/next", get(next)).route(
        "/2018-06-01/runtime/invocation/1/{outcome}",
        post(async move |body: String| answered.send(body).unwrap()),
    );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lake = tempfile::tempdir().unwrap();
    let mut child = function(lake.path(), &listener.local_addr().unwrap().to_string())
        .env("CREDENTIALS_FILE", samples.join("credentials.json"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    tokio::spawn(async { axum::serve(listener, runtime).await });

    for (name, status, field, value) in [
        ("good", 202, "status", "queued"),
        ("duplicate", 409, "status", "queued"),
        ("malformed", 422, "error", "bad_tick"),
    ] {
        let event = std::fs::read_to_string(samples.join(format!("intake-api/{name}.json")));
        events.send(event.unwrap()).unwrap();
        let answer: Value = tokio::select! {
            answer = answers.recv() => serde_json::from_str(&answer.unwrap()).unwrap(),
            exit = child.wait() => panic!("the function ended: {exit:?}"),
        };
        assert_eq!(answer["statusCode"], status, "{answer}");
        let body: Value = serde_json::from_str(answer["body"].as_str().unwrap()).unwrap();
        assert_eq!(body[field], value);
    }
    assert_eq!(std::fs::read_dir(lake.path().join("acme/hotel/incoming")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_bad_setting_fails_the_cold_start_by_name() {
    let lake = tempfile::tempdir().unwrap();
    let unused = TcpListener::bind("127.0.0.1:0").await;
    let unused = unused.unwrap();
    let mut command = function(lake.path(), &unused.local_addr().unwrap().to_string());
    let output = command.env("MAX_ZIP_BYTES", "lots").output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("MAX_ZIP_BYTES"));
}
