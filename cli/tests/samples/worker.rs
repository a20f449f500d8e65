//! `worker`, as ECS runs it.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use serde_json::{Value, json};
use ticklake_core::Scope;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_core::store::pending;
use ticklake_core::ticks::admission::{self, Headers, Upload};

use crate::{BINARY, Desk, longs, parquet};

const TICK: &str = "20260508T120000__a";

/// A lake with one tick that is admitted, and no more.
fn queued(column: &str) -> Desk {
    let desk = Desk::new();
    desk.write("definition/contracts/visits.yml", "table_name: visits\nprimary_key: [id]\n");
    desk.ok(&["deploy", "definition"]);
    desk.write("visits.parquet", parquet(&[(column, longs(&[1, 2]))]));
    let zip = format!("{TICK}.zip");
    desk.ok(&["pack", "visits.parquet", "-o", &zip]);
    on_lake(&desk, async |services| {
        let zip = Upload::File(desk.path(&zip)).inspect(&services.lake).await.unwrap();
        let scope = Scope::new("local", "default").unwrap();
        admission::admit(&services, &scope, &Headers::default(), zip).await.unwrap();
    });
    desk
}

fn on_lake<T>(desk: &Desk, work: impl AsyncFnOnce(Services) -> T) -> T {
    let services = Services {
        lake: ticklake_aws::open_lake(desk.path("lake").to_str().unwrap()).unwrap(),
        queue: Arc::new(Mailbox::<Message>::default()),
        clock: Arc::new(SystemClock),
    };
    tokio::runtime::Runtime::new().unwrap().block_on(work(services))
}

/// Each marker's stage and kind.
fn markers(desk: &Desk) -> Vec<String> {
    let found = on_lake(desk, async |services| pending::list_all(&services.lake).await.unwrap());
    let kind = |name: String| name.split('.').next().unwrap().to_owned();
    found.iter().map(|one| format!("{} {}", one.stage, kind(one.marker.to_string()))).collect()
}

fn worker(desk: &Desk, stage: &str) -> Command {
    let mut command = desk.command(BINARY);
    command.args(["worker", stage]);
    command
}

fn json_lines(bytes: &[u8]) -> Vec<Value> {
    bytes.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect()
}

/// The messages that a successful worker logged for want of a queue.
fn logged_messages(done: &Output) -> Vec<Value> {
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    let lines = json_lines(&done.stderr);
    lines.iter().filter_map(|line| serde_json::from_str(line["body"].as_str()?).ok()).collect()
}

#[test]
fn each_worker_does_its_own_stage_and_logs_its_messages() {
    let desk = queued("id");
    for (stage, status, messages) in
        [("bronze", "bronze", 1), ("silver", "silver", 1), ("gold", "done", 0)]
    {
        let sent = logged_messages(&worker(&desk, stage).output().unwrap());
        assert_eq!(
            sent.iter().map(|message| &message["tick"]).collect::<Vec<_>>(),
            vec![TICK; messages]
        );
        assert_eq!(desk.ok(&["status", TICK])["status"], status);
    }
    assert_eq!(markers(&desk), [""; 0]);
}

#[test]
fn rejected_tick_is_a_metric_and_no_failure_whatever_the_log_level() {
    let desk = queued("not_the_key");
    let done = worker(&desk, "bronze").env("LOG_LEVEL", "error").output().unwrap();
    assert_eq!(done.status.code(), Some(0));
    assert_eq!(json_lines(&done.stdout)[0]["TicksRejected"], 1);
}

#[test]
fn external_silver_leaves_nothing_pending_after_bronze() {
    let desk = queued("id");
    let done = worker(&desk, "bronze").env("TICKLAKE_EXTERNAL_SILVER", "true").output().unwrap();
    assert_eq!((logged_messages(&done).len(), markers(&desk).len()), (1, 0));
}

#[test]
fn senseless_setting_exits_1_and_is_logged_by_name() {
    let done = worker(&Desk::new(), "gold").env("TICKLAKE_MEMORY_BYTES", "2GB").output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    let first = BufReader::new(&done.stderr[..]).lines().next().unwrap().unwrap();
    let error = json_lines(first.as_bytes())[0]["error"].take();
    assert!(error.as_str().unwrap().starts_with("TICKLAKE_MEMORY_BYTES is"), "{error}");
}

#[cfg(unix)]
#[test]
fn sigterm_exits_75_without_an_attempt_and_the_next_worker_sends_the_message() {
    let desk = queued("id");
    // A queue that never answers holds the worker between its commits and its message.
    let queue = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", queue.local_addr().unwrap());
    let mut command = worker(&desk, "bronze");
    command.stderr(Stdio::null()).envs([
        ("SQS_BRONZE_COMPLETED_URL", url.as_str()),
        ("AWS_ENDPOINT_URL", &url),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let mut process = command.spawn().unwrap();
    let request = std::thread::spawn(move || queue.accept().unwrap());
    while !request.is_finished() {
        assert_eq!(process.try_wait().unwrap(), None, "the worker ended before it published");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    let has_attempt = || markers(&desk).contains(&"bronze attempt".to_owned());
    assert!(has_attempt());
    let kill = format!("kill -TERM {}", process.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!(process.wait().unwrap().code(), Some(75));
    assert!(!has_attempt());

    assert_eq!(logged_messages(&worker(&desk, "bronze").output().unwrap())[0]["tick"], TICK);
    assert_eq!(desk.rows("select count(*) from bronze.visits"), json!([[2]]));
}
