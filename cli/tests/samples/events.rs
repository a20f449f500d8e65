//! OpenLineage events over HTTP, and `lineage --check`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Output;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::{BINARY, Desk, longs, parquet};

/// A status that stands for never answering.
const SILENCE: u16 = 0;

#[derive(Default)]
struct Collector {
    status: AtomicU16,
    /// The head of each request that was answered with 201, and its event.
    taken: Mutex<Vec<(String, Value)>>,
}

impl Collector {
    fn start(status: u16) -> (Arc<Self>, String) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/marquez/", listener.local_addr().unwrap());
        let collector = Arc::new(Self { status: status.into(), ..Self::default() });
        let serving = collector.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|one| serving.answer(one.unwrap()))
        });
        (collector, url)
    }

    fn answer(&self, stream: TcpStream) {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while stream.read_line(&mut head).unwrap() > 2 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        let status = self.status.load(Ordering::SeqCst);
        if status == SILENCE {
            return drop(stream.read_to_end(&mut body));
        }
        if status == 201 {
            self.taken.lock().unwrap().push((head, serde_json::from_slice(&body).unwrap()));
        }
        write!(stream.get_mut(), "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n").unwrap();
    }
}

fn packed() -> Desk {
    let desk = Desk::new();
    desk.write("definition/contracts/visits.yml", "table_name: visits\n");
    let gold = "{table_name: g, sources: [{origem: a, sql: select id from silver.visits}]}";
    desk.write("definition/gold/g.yml", gold);
    desk.ok(&["deploy", "definition"]);
    desk.write("visits.parquet", parquet(&[("id", longs(&[1, 2]))]));
    desk.ok(&["pack", "visits.parquet", "-o", "tick.zip"]);
    desk
}

fn with_collector(desk: &Desk, url: &str, args: &[&str]) -> Output {
    let env = [("OPENLINEAGE_URL", url), ("OPENLINEAGE_API_KEY", "k3y")];
    desk.command(BINARY).envs(env).args(args).arg("--json").output().unwrap()
}

#[test]
fn tick_is_done_whatever_the_collector_does_and_a_run_without_ticks_posts_its_events() {
    let desk = packed();
    let (collector, url) = Collector::start(SILENCE);
    for status in [SILENCE, 503, 302] {
        collector.status.store(status, Ordering::SeqCst);
        let done = with_collector(&desk, &url, &["run", "tick.zip"]);
        let note = String::from_utf8_lossy(&done.stderr);
        assert!(done.status.success() && note.contains("events are kept"), "{note}");
        assert_eq!(serde_json::from_slice::<Value>(&done.stdout).unwrap()[0]["status"], "done");
    }
    collector.status.store(201, Ordering::SeqCst);
    for _ in 0..2 {
        assert!(with_collector(&desk, &url, &["run"]).status.success());
    }
    let taken = std::mem::take(&mut *collector.taken.lock().unwrap());
    let kinds: Vec<_> = taken.iter().map(|(_, event)| &event["eventType"]).collect();
    assert_eq!(kinds, ["START", "COMPLETE"].repeat(3));
    let (head, gold) = &taken[5];
    assert!(head.starts_with("POST /marquez/api/v1/lineage ") && head.contains("Bearer k3y"));
    let folder = desk.path("lake/local/default/gold/g").canonicalize().unwrap();
    assert_eq!(gold["outputs"][0]["namespace"], "file");
    assert_eq!(gold["outputs"][0]["name"], folder.to_str().unwrap());

    assert!(with_collector(&desk, &url, &["lineage", "--resend-events"]).status.success());
    assert_eq!(*collector.taken.lock().unwrap(), taken);
}

#[test]
fn unusable_url_is_a_usage_error_that_does_not_repeat_it() {
    let done = with_collector(&Desk::new(), "user:secret@marquez", &["run"]);
    let text = String::from_utf8_lossy(&done.stderr);
    assert_eq!(done.status.code(), Some(2));
    assert!(text.contains("OPENLINEAGE_URL") && !text.contains("secret"), "{text}");
}

#[test]
fn check_of_all_orgs_fails_for_anothers_commit_until_it_is_accepted() {
    let desk = packed();
    desk.ok(&["run", "tick.zip"]);
    desk.ok(&["run", "tick.zip", "--org", "other"]);
    let log = "lake/other/default/gold/g/_delta_log/00000000000000000001.json";
    desk.write(log, r#"{"commitInfo": {"operation": "DELETE"}}"#);
    assert_eq!(desk.ok(&["lineage", "--check"])["checked"][0]["columns"], 2);

    let all = ["lineage", "--check", "--all"];
    desk.assert_refused(&all, &["error: lineage has 1 gap", "--accept"]);
    let found: Value = serde_json::from_slice(&desk.run(&all).stdout).unwrap();
    assert_eq!(
        found["checked"][1]["foreign_commits"],
        json!([{"table": "gold.g", "version": 1, "operation": "DELETE", "engine": null}])
    );
    desk.ok(&["lineage", "--check", "--accept", "--org", "other"]);
    assert_eq!(desk.ok(&all)["ok"], true);
}
