//! `serve` and `send`, as two processes.

use std::io::{BufRead, BufReader};
use std::process::{Child, Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::{BINARY, Desk, longs, parquet};

const CREDENTIALS: &str = r#"[{"org_id": "acme", "api_secret": "acme-secret"},
                              {"org_id": "rival", "api_secret": "rival-secret"}]"#;
const FIRST: &str = "20260508T120000__a.zip";
const SECOND: &str = "20260508T130000__b.zip";

struct Server {
    process: Child,
    url: String,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Desk {
    fn with_ticks() -> Self {
        let desk = Self::new();
        desk.write("credentials.json", CREDENTIALS);
        desk.write("definition/contracts/visits.yml", "table_name: visits\nprimary_key: [id]\n");
        desk.ok(&["deploy", "definition"]);
        for (zip, ids) in [(FIRST, &[1, 2][..]), (SECOND, &[2, 3, 4])] {
            desk.write("visits.parquet", parquet(&[("id", longs(ids))]));
            desk.ok(&["pack", "visits.parquet", "--mode", "delta", "-o", zip]);
        }
        desk
    }

    fn serve(&self) -> Server {
        let mut command = self.command(BINARY);
        command.args(["serve", "--credentials", "credentials.json"]).env("PORT", "0");
        let log = std::fs::File::create(self.path("log")).unwrap();
        let mut process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let first_line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        Server {
            process,
            url: first_line.unwrap_or_else(|| panic!("{}", self.read("log"))).unwrap(),
        }
    }

    fn send(&self, url: &str, org: &str, args: &[&str]) -> (Option<i32>, Value) {
        let mut command = self.command(BINARY);
        command.args(["send", "--json", "--url", url, "--org", org]).args(args);
        let Output { status, stdout, stderr } =
            command.env("TICKLAKE_API_SECRET", format!("{org}-secret")).output().unwrap();
        assert!(!String::from_utf8_lossy(&stderr).contains("-secret"));
        (status.code(), serde_json::from_slice(&stdout).unwrap())
    }

    /// The rows of an org's silver table, once a tick is done.
    fn silver_after(&self, org: &str, zip: &str) -> Value {
        for _ in 0..300 {
            if self.ok(&["status", zip.trim_end_matches(".zip"), "--org", org])["status"] == "done"
            {
                return self.ok(&["query", "select count(*) n from silver.visits", "--org", org])
                    [0]["n"]
                    .clone();
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("{zip} was never done: {}", self.read("log"));
    }
}

#[test]
fn what_a_local_server_accepts_reaches_silver_in_the_senders_org() {
    let desk = Desk::with_ticks();
    let server = desk.serve();
    assert!(server.url.starts_with("http://127.0.0.1:"));
    assert_eq!(desk.send(&server.url, "acme", &[FIRST, SECOND]).0, Some(0));
    assert_eq!(desk.send(&server.url, "rival", &[FIRST]).0, Some(0));
    assert_eq!(desk.silver_after("acme", SECOND), 4);
    assert_eq!(desk.silver_after("rival", FIRST), 2);

    let (code, rows) = desk.send(&server.url, "acme", &[FIRST]);
    assert_eq!(
        (code, &rows[0]["replay"], &rows[0]["status"]),
        (Some(0), &json!(true), &json!("done"))
    );
    assert!(desk.read("log").contains("acme") && !desk.read("log").contains("-secret"));
}

#[cfg(unix)]
#[test]
fn a_server_finishes_what_was_pending_and_exits_0_on_sigterm() {
    let desk = Desk::with_ticks();
    desk.ok(&["run", FIRST, "--until", "bronze", "--org", "acme"]);
    let mut server = desk.serve();
    assert_eq!(desk.silver_after("acme", FIRST), 2);
    let kill = format!("kill -TERM {}", server.process.id());
    assert!(desk.command("sh").args(["-c", &kill]).status().unwrap().success());
    assert_eq!(server.process.wait().unwrap().code(), Some(0));
}

#[test]
fn send_exits_1_for_a_refusal_after_sending_the_rest() {
    let desk = Desk::with_ticks();
    let server = desk.serve();
    let (code, rows) = desk.send(&server.url, "acme", &["missing.zip", FIRST]);
    assert_eq!(
        (code, &rows[0]["delivered"], &rows[1]["delivered"]),
        (Some(1), &json!(false), &json!(true))
    );
    let (code, rows) = desk.send(&server.url, "stranger", &[SECOND]);
    assert!(code == Some(1) && rows[0]["error"].as_str().unwrap().contains("401"));
}

#[test]
fn send_exits_75_when_the_server_keeps_hanging_up() {
    let desk = Desk::with_ticks();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let (code, rows) = desk.send(&url, "acme", &[FIRST, SECOND, "--retries", "1"]);
    assert_eq!((code, &rows[1]["error"]), (Some(75), &json!("not tried")));
}

#[test]
fn a_server_does_not_start_on_a_bad_credentials_file() {
    let desk = Desk::new();
    let args = ["serve", "--listen", "127.0.0.1:0", "--credentials", "credentials.json"];
    desk.assert_refused(&args, &["credentials.json"]);
    desk.write("credentials.json", r#"{"acme": "secret"}"#);
    desk.assert_refused(&args, &["credentials.json", "org_id"]);
}
