//! The client against the real router, with faults put in between.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use ticklake_intake::client::*;
use ticklake_intake::credentials::Secret;

use crate::support::*;

#[derive(Clone, Copy)]
enum Fault {
    None,
    /// The request never reaches the router, and gets this answer.
    Answer(u16, &'static str),
    /// The router deals with the request, and its answer is lost.
    LostAnswer,
    Silence,
}

struct Rig {
    world: World,
    url: String,
    paths: Arc<Mutex<Vec<String>>>,
    pauses: Arc<Mutex<Vec<Duration>>>,
    options: Options,
}

impl Rig {
    async fn new(faults: &[Fault]) -> Self {
        Self::over(World::start().await, faults).await
    }

    async fn over(world: World, faults: &[Fault]) -> Self {
        let faults = Arc::new(Mutex::new(VecDeque::from(faults.to_vec())));
        let paths = Arc::new(Mutex::new(Vec::new()));
        let seen = paths.clone();
        let interfere = move |request: Request, next: Next| {
            seen.lock().unwrap().push(request.uri().path().to_owned());
            let fault = faults.lock().unwrap().pop_front().unwrap_or(Fault::None);
            async move {
                match fault {
                    Fault::None => next.run(request).await,
                    Fault::Answer(status, body) => {
                        axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
                        (StatusCode::from_u16(status).unwrap(), body).into_response()
                    }
                    Fault::LostAnswer => {
                        next.run(request).await;
                        StatusCode::GATEWAY_TIMEOUT.into_response()
                    }
                    Fault::Silence => std::future::pending().await,
                }
            }
        };
        let url = listen(world.intake.router().layer(middleware::from_fn(interfere))).await;
        let first_pause = Duration::from_millis(2);
        let longest_pause = Duration::from_millis(10);
        let options = Options { retries: 4, first_pause, longest_pause, ..Options::default() };
        Self { world, url, paths, pauses: Arc::default(), options }
    }

    async fn send(&self, zip: &[u8]) -> Result<Delivery, SendError> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(format!("{TICK}.zip"));
        std::fs::write(&path, zip).unwrap();
        let pauses = self.pauses.clone();
        let observer: Observer = Arc::new(move |event| {
            if let Event::Retrying { pause, .. } = event {
                pauses.lock().unwrap().push(pause);
            }
        });
        let url = self.url.parse().unwrap();
        let secret = Secret::new("acme-secret");
        let client = Client::new(url, scope(), &secret, self.options.clone())?;
        assert!(!format!("{client:?}").contains("acme-secret"));
        client.send(&TickZip::open(&path, &scope(), None)?, &observer).await
    }

    async fn delivers(&self, zip: &[u8]) -> (Route, bool) {
        let delivery = self.send(zip).await.unwrap();
        assert!(self.world.stored_zip("acme").await == zip);
        assert_eq!(self.world.keys().await, admitted_keys());
        (delivery.via, delivery.replay)
    }

    async fn refused(&self, zip: &[u8]) -> String {
        match self.send(zip).await {
            Err(SendError::Refused(reason)) => reason,
            other => panic!("{other:?}"),
        }
    }

    fn paths(&self) -> Vec<String> {
        std::mem::take(&mut self.paths.lock().unwrap())
    }
}

fn small() -> Vec<u8> {
    tick(DELTA, b"rows")
}

fn large() -> Vec<u8> {
    tick(DELTA, &vec![7; MAX_POST_BYTES as usize])
}

#[tokio::test]
async fn a_small_tick_is_posted_and_sending_it_again_succeeds() {
    let mut rig = Rig::new(&[]).await;
    assert_eq!(rig.delivers(&small()).await, (Route::Post, false));
    rig.url += "/v1/ingest";
    assert_eq!(rig.delivers(&small()).await, (Route::Post, true));
    assert_eq!(rig.paths(), ["/v1/ingest"; 2]);
}

#[tokio::test]
async fn a_large_tick_is_uploaded_and_confirmed_and_its_replay_uploads_nothing() {
    let rig = Rig::new(&[]).await;
    assert_eq!(rig.delivers(&large()).await, (Route::Presigned, false));
    assert_eq!(rig.paths(), ["/v1/uploads"; 2]);
    assert_eq!(rig.delivers(&large()).await, (Route::Presigned, true));
    assert_eq!(rig.paths(), ["/v1/uploads"]);
}

#[tokio::test]
async fn a_large_tick_is_posted_to_a_server_that_cannot_presign() {
    let world = World::with(Setup { presigns: false, ..Setup::default() }).await;
    let mut rig = Rig::over(world, &[]).await;
    rig.options.route = Some(Route::Presigned);
    assert!(rig.refused(&large()).await.contains("no presigned uploads"));
    rig.options.route = None;
    assert_eq!(rig.delivers(&large()).await, (Route::Post, false));
}

#[tokio::test]
async fn a_413_from_in_front_of_the_api_turns_to_an_upload_and_the_apis_own_is_final() {
    let front = Fault::Answer(413, r#"{"Message": "Request must be smaller than 6291456 bytes"}"#);
    assert_eq!(Rig::new(&[front]).await.delivers(&small()).await, (Route::Presigned, false));

    let mut setup = Setup::default();
    setup.limits.max_zip_bytes = 10;
    let rig = Rig::over(World::with(setup).await, &[]).await;
    assert!(rig.refused(&small()).await.contains("the limit is 10"));
    assert_eq!(rig.paths(), ["/v1/ingest"]);
}

#[tokio::test]
async fn transient_answers_are_retried_with_growing_pauses() {
    let rig = Rig::new(&[500, 503, 429, 408].map(|status| Fault::Answer(status, ""))).await;
    assert_eq!(rig.delivers(&small()).await, (Route::Post, false));
    let pauses = rig.pauses.lock().unwrap().clone();
    assert_eq!(pauses.len(), 4);
    for (pause, most) in pauses.into_iter().zip([2, 4, 8, 10].map(Duration::from_millis)) {
        assert!((most / 2..=most).contains(&pause), "{pause:?}");
    }
}

#[tokio::test]
async fn retries_are_bounded() {
    let rig = Rig::new(&[Fault::Answer(502, "bad gateway"); 9]).await;
    let Err(SendError::GaveUp { attempts: 5, reason }) = rig.send(&small()).await else { panic!() };
    assert!(reason.contains("502"));
    assert_eq!(rig.paths().len(), 5);
}

#[tokio::test]
async fn a_dropped_connection_is_retried() {
    let mut rig = Rig::new(&[]).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    rig.url = format!("http://{}", listener.local_addr().unwrap());
    let intake = rig.world.intake.clone();
    tokio::spawn(async move {
        drop(listener.accept().await);
        intake.serve(listener, axum::Router::new(), std::future::pending(), Duration::ZERO).await
    });
    assert_eq!(rig.delivers(&small()).await, (Route::Post, false));
    assert_eq!(rig.pauses.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_silent_server_is_given_up_on() {
    let mut rig = Rig::new(&[Fault::Silence]).await;
    rig.options.stall = Duration::from_millis(100);
    rig.options.retries = 0;
    let Err(SendError::GaveUp { reason, .. }) = rig.send(&small()).await else { panic!() };
    assert!(reason.contains("nothing was sent or answered"));
}

#[tokio::test]
async fn a_lost_answer_ends_as_a_delivery() {
    assert_eq!(Rig::new(&[Fault::LostAnswer]).await.delivers(&small()).await, (Route::Post, true));
    let rig = Rig::new(&[Fault::None, Fault::LostAnswer]).await;
    assert_eq!(rig.delivers(&large()).await, (Route::Presigned, false));
}

#[tokio::test]
async fn an_accepted_put_is_not_a_delivery_until_the_server_confirms_it() {
    let mut faults = [Fault::Answer(503, ""); 9];
    faults[0] = Fault::None;
    let rig = Rig::new(&faults).await;
    assert!(matches!(rig.send(&large()).await, Err(SendError::GaveUp { .. })));
    assert!(rig.world.stored_zip("acme").await == large());
}

#[tokio::test]
async fn a_refusal_is_not_retried() {
    let rig = Rig::new(&[]).await;
    rig.delivers(&small()).await;
    for other in [tick(DELTA, b"ROWS"), large()] {
        rig.paths();
        assert!(rig.refused(&other).await.contains("taken by other content"));
        assert_eq!(rig.paths().len(), 1);
    }
}

#[tokio::test]
async fn a_success_from_something_else_is_not_a_delivery() {
    let other_tick = r#"{"tick_id": "20260101T000000__a", "status": "queued",
        "queued_at": "2026-01-01T00:00:00Z", "zip_key": "a.zip"}"#;
    for (status, body) in [(200, "<html>Sign in</html>"), (202, ""), (409, other_tick), (302, "")] {
        let rig = Rig::new(&[Fault::Answer(status, body)]).await;
        assert!(rig.refused(&small()).await.contains("check the URL"));
    }
}

#[tokio::test]
async fn what_the_server_would_reject_is_never_sent() {
    let rig = Rig::new(&[]).await;
    assert!(rig.refused(b"not a zip").await.contains("not a readable ZIP"));
    for (extra, cause) in [
        (r#""org_id": "rival""#, "org_id"),
        (r#""pipeline": "retail""#, "pipeline"),
        (r#""project_id": "p-1""#, "UUID"),
        (r#""files": [{"path": "lost.parquet"}]"#, "lost.parquet"),
    ] {
        let zip = tick(&format!(r#"{{"mode": "delta", {extra}}}"#), b"rows");
        assert!(rig.refused(&zip).await.contains(cause));
    }
    assert_eq!(rig.paths(), [""; 0]);
}

#[tokio::test]
async fn the_headers_follow_the_manifest() {
    let manifest = format!(r#"{{"mode": "full", "dt": "2026-05-01", "project_id": "{PROJECT}"}}"#);
    assert_eq!(Rig::new(&[]).await.delivers(&tick(&manifest, b"rows")).await, (Route::Post, false));
}
