//! A running server with everything around it in reach of the test.

use std::io::{Cursor, Write};
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use base64::prelude::*;
use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use futures::TryStreamExt;
use object_store::{Attribute, ObjectStore, PutMode, PutOptions};
use serde_json::Value;
use sha2::{Digest, Sha256};
use ticklake_aws::S3Location;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Clock, Mailbox, Queue, Services};
use ticklake_core::{Error, Lake, Scope};
use ticklake_intake::aws::S3Presigner;
use ticklake_intake::credentials::{Credentials, Freshness, Secret, Source};
use ticklake_intake::{Intake, Limits, Presigner};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::store::{Probe, Probed};

pub const TICK: &str = "20260508T120000__abc12345";
pub const PROJECT: &str = "3f2b8c1e-7a44-4d0b-9c55-0e6f1a2b3c4d";
pub const DELTA: &str = r#"{"mode": "delta"}"#;
pub const LIST: &str = r#"[{"org_id": "acme", "api_secret": "acme-secret"},
                           {"org_id": "rival", "api_secret": "rival-secret"}]"#;
pub const CHUNK: usize = 64 << 10;
pub const FRESHNESS: Freshness =
    Freshness { ttl: Duration::from_secs(300), grace: Duration::from_secs(3600) };

#[derive(Debug)]
pub struct TestClock(Mutex<DateTime<Utc>>);

impl TestClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new("2026-05-08T13:00:00Z".parse().unwrap())))
    }

    pub fn advance(&self, seconds: i64) {
        *self.0.lock().unwrap() += TimeDelta::seconds(seconds);
    }
}

impl Clock for TestClock {
    fn now(&self) -> DateTime<Utc> {
        *self.0.lock().unwrap()
    }
}

#[derive(Debug, Default)]
pub struct TestQueue {
    pub sent: Mailbox<Message>,
    pub down: AtomicBool,
}

#[async_trait]
impl Queue for TestQueue {
    async fn publish(&self, messages: &[Message]) -> Result<(), Error> {
        if self.down.load(SeqCst) {
            return Err(Error::Service { service: "SQS", reason: "down".into() });
        }
        self.sent.publish(messages).await
    }
}

pub struct Setup {
    pub limits: Limits,
    pub source: Option<Arc<dyn Source>>,
    pub presigns: bool,
}

impl Default for Setup {
    fn default() -> Self {
        let limits = Limits { chunk_bytes: CHUNK, max_zip_bytes: 8 << 20, ..Limits::default() };
        Self { limits, source: Some(Arc::new(Secret::new(LIST))), presigns: true }
    }
}

pub struct World {
    pub address: SocketAddr,
    pub intake: Intake,
    pub services: Services,
    pub store: Arc<Probed>,
    pub probe: Arc<Probe>,
    pub queue: Arc<TestQueue>,
    pub clock: Arc<TestClock>,
    pub stop: CancellationToken,
    pub server: JoinHandle<std::io::Result<()>>,
}

impl World {
    pub async fn start() -> Self {
        Self::with(Setup::default()).await
    }

    pub async fn with(setup: Setup) -> Self {
        let store = Arc::new(Probed::default());
        let queue = Arc::new(TestQueue::default());
        let clock = TestClock::new();
        let lake = Lake::with_prefix(store.clone(), "lake".into());
        lake.verify().await.unwrap();
        let services = Services { lake, queue: queue.clone(), clock: clock.clone() };
        let credentials = Credentials::new(setup.source, FRESHNESS, clock.clone());
        let presigner = if setup.presigns { Some(bucket(store.clone()).await) } else { None };
        let intake = Intake::new(services.clone(), credentials, presigner, setup.limits);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let stop = CancellationToken::new();
        let serving = intake.clone();
        let stopped = stop.clone().cancelled_owned();
        let server = tokio::spawn(async move {
            serving.serve(listener, axum::Router::new(), stopped, Duration::ZERO).await
        });
        let probe = store.probe.clone();
        Self { address, intake, services, store, probe, queue, clock, stop, server }
    }

    pub fn call(&self, method: Method, path: &str) -> Call {
        let headers = HeaderMap::new();
        Call { address: self.address, method, path: path.into(), headers, body: Vec::new() }
    }

    fn tick_call(&self, path: &str) -> Call {
        (self.call(Method::POST, path).by_org("acme").set("X-Pipeline", "hotel"))
            .set("X-Tick-Id", TICK)
            .set("X-Project-Id", PROJECT)
            .set("X-Mode", "delta")
            .set("X-Dt", "20260507")
    }

    pub fn ingest(&self, zip: &[u8]) -> Call {
        let call = self.tick_call("/v1/ingest").set("Content-Type", "application/zip");
        Call { body: zip.to_vec(), ..call }
    }

    pub fn upload(&self, zip: &[u8]) -> Call {
        let call = self.tick_call("/v1/uploads").set("X-Zip-Size", &zip.len().to_string());
        call.set("X-Zip-Sha256", &hex::encode(Sha256::digest(zip)))
    }

    pub fn status(&self) -> Call {
        let call = self.call(Method::GET, &format!("/v1/ticks/{TICK}"));
        call.by_org("acme").set("X-Pipeline", "hotel")
    }

    /// Every key but the lake's own marker.
    pub async fn keys(&self) -> Vec<String> {
        let objects: Vec<_> = self.store.inner.list(None).try_collect().await.unwrap();
        let keys = objects.into_iter().map(|object| object.location.to_string());
        keys.filter(|key| key != "lake/_lake.json").collect()
    }

    pub async fn stored_zip(&self, org: &str) -> Bytes {
        let key = format!("{org}/hotel/incoming/{TICK}.zip").into();
        self.services.lake.get_bytes(&key).await.unwrap().expect("a ZIP in place")
    }
}

pub fn scope() -> Scope {
    Scope::new("acme", "hotel").unwrap()
}

/// The keys of an admitted tick: its marker, its record and its ZIP.
pub fn admitted_keys() -> Vec<String> {
    vec![
        format!("lake/_pending/acme/hotel/bronze/tick.{TICK}"),
        format!("lake/acme/hotel/control/ticks/{TICK}.json"),
        format!("lake/acme/hotel/incoming/{TICK}.zip"),
    ]
}

#[derive(Clone)]
pub struct Call {
    pub address: SocketAddr,
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Call {
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn by_org(self, org: &str) -> Self {
        self.set("X-Api-Key", org).set("X-Api-Secret", &format!("{org}-secret"))
    }

    /// Every answer of every test is also held to the OpenAPI document.
    pub async fn send(self) -> (u16, Value) {
        let request =
            http().request(self.method.clone(), format!("http://{}{}", self.address, self.path));
        let response = request.headers(self.headers).body(self.body).send().await.unwrap();
        let status = response.status().as_u16();
        let body = response.json().await.unwrap();
        crate::openapi::assert_documented(&self.method, &self.path, status, &body);
        (status, body)
    }

    pub async fn code(self) -> u16 {
        self.send().await.0
    }

    /// Asserts the status and the error's code, and returns the message.
    pub async fn refused(self, status: u16, code: &str) -> String {
        let (found, body) = self.send().await;
        assert_eq!((found, body["error"].as_str()), (status, Some(code)), "{body}");
        body["message"].as_str().unwrap().to_owned()
    }
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap()
}

pub async fn listen(router: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router.layer(DefaultBodyLimit::disable())).await });
    url
}

/// The real presigner, over a stand-in for S3 that honours a PUT's condition, checksum and metadata.
async fn bucket(store: Arc<Probed>) -> Arc<dyn Presigner> {
    let put = async |State(store): State<Arc<Probed>>, uri: Uri, map: HeaderMap, body: Bytes| {
        if map["x-amz-checksum-sha256"] != BASE64_STANDARD.encode(Sha256::digest(&body)) {
            return StatusCode::BAD_REQUEST;
        }
        assert_eq!(map["if-none-match"], "*");
        let metadata = map.iter().filter_map(|(name, value)| {
            let name = name.as_str().strip_prefix("x-amz-meta-")?.to_owned();
            Some((Attribute::Metadata(name.into()), value.to_str().ok()?.to_owned()))
        });
        let attributes = metadata.collect();
        let how = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
        let key = uri.path().strip_prefix("/bucket/").unwrap().into();
        match store.inner.put_opts(&key, body.into(), how).await {
            Ok(_) => StatusCode::OK,
            Err(_) => StatusCode::PRECONDITION_FAILED,
        }
    };
    let endpoint = listen(Router::new().fallback(axum::routing::put(put)).with_state(store)).await;
    let location = S3Location {
        bucket: "bucket".into(),
        prefix: "lake".into(),
        region: "us-east-1".into(),
        endpoint: Some(endpoint),
    };
    let keys = aws_sdk_s3::config::Credentials::new("test", "test", None, None, "test");
    let config = aws_sdk_s3::Config::builder().behavior_version_latest().credentials_provider(keys);
    Arc::new(S3Presigner::with_config(location, config))
}

pub fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in entries {
        writer.start_file(*name, stored).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Intake never opens a Parquet file, so any bytes stand for one.
pub fn tick(manifest: &str, data: &[u8]) -> Vec<u8> {
    zip(&[("_manifest.json", manifest.as_bytes()), ("reservas.parquet", data)])
}

/// Bytes in which a lost, doubled or swapped chunk shows.
pub fn filler(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}

/// Waits for something that another task does. The limit only keeps a failure from hanging.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}
