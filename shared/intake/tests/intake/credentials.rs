//! The cache of credentials, against a mock Hub and a clock that the test moves.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode};
use futures::future::join_all;
use serde_json::{Value, json};
use ticklake_intake::aws::ManagedSecret;
use ticklake_intake::credentials::{self, Credentials, Denial, Hub, Secret, Source};

use crate::support::*;

#[derive(Default)]
struct MockHub {
    /// `None` is an outage.
    list: Mutex<Option<&'static str>>,
    calls: AtomicUsize,
    /// The Hub answers only while nobody holds this.
    gate: tokio::sync::Mutex<()>,
}

impl MockHub {
    async fn start(token: Arc<dyn Source>) -> (Arc<Self>, Arc<dyn Source>) {
        let answer = async |State(hub): State<Arc<Self>>, headers: HeaderMap| {
            hub.calls.fetch_add(1, SeqCst);
            let _open = hub.gate.lock().await;
            if headers["authorization"] != "Bearer hub-token" {
                return Err(StatusCode::UNAUTHORIZED);
            }
            hub.list.lock().unwrap().ok_or(StatusCode::BAD_GATEWAY)
        };
        let hub = Arc::new(Self { list: Some(LIST).into(), ..Self::default() });
        let routes =
            Router::new().route("/hub/api/internal/agent-credentials", axum::routing::get(answer));
        let url = format!("{}/hub/", listen(routes.with_state(hub.clone())).await);
        (hub, Arc::new(Hub::new(&url.parse().unwrap(), token)))
    }

    fn serve(&self, list: Option<&'static str>) {
        *self.list.lock().unwrap() = list;
    }
}

fn token() -> Arc<dyn Source> {
    Arc::new(Secret::new("hub-token"))
}

async fn cached() -> (Arc<MockHub>, Arc<TestClock>, Arc<Credentials>) {
    let (hub, source) = MockHub::start(token()).await;
    let clock = TestClock::new();
    (hub, clock.clone(), Arc::new(Credentials::new(Some(source), FRESHNESS, clock)))
}

async fn acme(credentials: &Credentials) -> Result<(), Denial> {
    credentials.check(b"acme", b"acme-secret").await.map(drop)
}

#[tokio::test]
async fn a_list_serves_for_its_ttl_and_then_a_revocation_counts() {
    let (hub, clock, credentials) = cached().await;
    assert_eq!(acme(&credentials).await, Ok(()));
    hub.serve(Some("[]"));
    clock.advance(299);
    assert_eq!(acme(&credentials).await, Ok(()));
    assert_eq!(credentials.check(b"guess", b"guess").await, Err(Denial::Wrong));
    assert_eq!(hub.calls.load(SeqCst), 1);
    clock.advance(1);
    assert_eq!(acme(&credentials).await, Err(Denial::Wrong));
    assert_eq!(hub.calls.load(SeqCst), 2);
}

#[tokio::test]
async fn many_first_requests_share_one_fetch_whether_it_succeeds_or_fails() {
    for (list, expected) in [(Some(LIST), Ok(())), (None, Err(Denial::Unavailable))] {
        let (hub, _, credentials) = cached().await;
        hub.serve(list);
        assert_eq!(join_all((0..50).map(|_| acme(&credentials))).await, [expected; 50]);
        assert_eq!(hub.calls.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_slow_refresh_holds_up_only_the_request_that_began_it() {
    let (hub, clock, credentials) = cached().await;
    acme(&credentials).await.unwrap();
    clock.advance(300);
    let shut = hub.gate.lock().await;
    let first = credentials.clone();
    let first = tokio::spawn(async move { acme(&first).await });
    eventually("a second fetch", || hub.calls.load(SeqCst) == 2).await;
    assert_eq!(acme(&credentials).await, Ok(()));
    assert!(!first.is_finished());
    drop(shut);
    assert_eq!(first.await.unwrap(), Ok(()));
}

#[tokio::test]
async fn an_outage_is_ridden_out_for_the_grace_and_is_then_a_503() {
    for outage in [None, Some("<html>maintenance</html>"), Some(r#"[{"id": "acme"}]"#)] {
        let (hub, source) = MockHub::start(token()).await;
        let world = World::with(Setup { source: Some(source), ..Setup::default() }).await;
        let get = |path| world.call(Method::GET, path).code();
        assert_eq!(world.ingest(&tick(DELTA, b"rows")).code().await, 202);
        hub.serve(outage);
        world.clock.advance(300 + 3599);
        assert_eq!((world.status().code().await, get("/readyz").await), (200, 200));
        world.status().by_org("nobody").refused(401, "unauthorized").await;
        assert_eq!(hub.calls.load(SeqCst), 2, "a failing Hub is not asked by every request");

        world.clock.advance(1);
        world.status().refused(503, "credentials_unavailable").await;
        assert_eq!((get("/healthz").await, get("/readyz").await), (200, 503));
        hub.serve(Some(LIST));
        world.clock.advance(1);
        assert_eq!(world.status().code().await, 200);
    }
}

#[tokio::test]
async fn a_hub_that_refuses_the_token_is_our_fault_and_not_the_agents() {
    let (_, source) = MockHub::start(Arc::new(Secret::new("stale-token"))).await;
    let reason = source.fetch().await.unwrap_err();
    assert!(reason.contains("401") && !format!("{reason} {source:?}").contains("stale-token"));
    let world = World::with(Setup { source: Some(source), ..Setup::default() }).await;
    world.status().refused(503, "credentials_unavailable").await;
    assert_eq!(world.call(Method::GET, "/healthz").code().await, 200);
    assert_eq!(world.call(Method::GET, "/readyz").code().await, 503);
}

#[tokio::test]
async fn with_no_source_nobody_gets_in() {
    let world = World::with(Setup { source: None, ..Setup::default() }).await;
    let message = world.ingest(&tick(DELTA, b"rows")).refused(401, "unauthorized").await;
    assert!(message.contains("CREDENTIALS_FILE"));
    assert_eq!(world.call(Method::GET, "/healthz").code().await, 200);
    assert_eq!(world.call(Method::GET, "/readyz").code().await, 503);
}

#[tokio::test]
async fn an_org_may_have_two_secrets_and_a_bad_entry_locks_out_no_other() {
    let list = r#"[{"org_id": "acme", "api_secret": "old", "note": 1}, {"org_id": "acme", "api_secret": "new"},
        {"org_id": 42, "api_secret": "x"}, {"org_id": "blank", "api_secret": " "},
        {"org_id": "../up", "api_secret": "x"}, {"org_id": "null", "api_secret": null}, 7]"#;
    let credentials =
        Credentials::new(Some(Arc::new(Secret::new(list))), FRESHNESS, TestClock::new());
    for (key, secret, admitted) in [
        ("acme", "old", true),
        ("acme", "new", true),
        ("42", "x", true),
        ("ACME", "new", false),
        ("acme", "x", false),
        ("blank", "", false),
        ("../up", "x", false),
        ("null", "null", false),
    ] {
        let checked = credentials.check(key.as_bytes(), secret.as_bytes()).await;
        assert_eq!(checked.is_ok(), admitted, "{key} {secret}");
    }
}

#[test]
fn a_malformed_list_is_explained_without_its_secrets() {
    for text in [r#"{"acme": "hunter2"}"#, r#"["hunter2"]"#, r#"[{"api_secret": hunter2}]"#] {
        let reason = credentials::validate(text).unwrap_err();
        assert!(reason.contains("api_secret") && !reason.contains("hunter2"), "{reason}");
    }
}

#[tokio::test]
async fn secrets_manager_gives_the_list_or_the_hubs_token() {
    let answer = async |body: String| {
        let found = match serde_json::from_str::<Value>(&body).unwrap()["SecretId"].as_str() {
            Some("list") => LIST,
            Some("token") => "hub-token\n",
            _ => {
                return (
                    StatusCode::BAD_REQUEST,
                    json!({"__type": "AccessDeniedException"}).to_string(),
                );
            }
        };
        (StatusCode::OK, json!({"SecretString": found}).to_string())
    };
    let config = aws_sdk_secretsmanager::Config::builder()
        .behavior_version_latest()
        .region(aws_sdk_s3::config::Region::new("us-east-1"))
        .credentials_provider(aws_sdk_s3::config::Credentials::new(
            "test", "test", None, None, "test",
        ))
        .endpoint_url(listen(Router::new().fallback(answer)).await);
    let client = aws_sdk_secretsmanager::Client::from_conf(config.build());
    let secret = |id| {
        Arc::new(
            ManagedSecret::new(id)
                .with_manager(ticklake_aws::AwsSecrets::with_client(client.clone())),
        )
    };

    for source in [secret("list"), MockHub::start(secret("token")).await.1] {
        let credentials = Credentials::new(Some(source), FRESHNESS, TestClock::new());
        assert_eq!(acme(&credentials).await, Ok(()));
    }
    assert!(secret("other").fetch().await.unwrap_err().contains("AccessDeniedException"));
}
