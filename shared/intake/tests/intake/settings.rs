//! What the environment chooses, and what it is refused for.

use std::path::Path;

use axum::body::Body;
use axum::http::Request;
use ticklake_aws::{ConfigError, Env};
use ticklake_intake::{Intake, settings};
use tower::ServiceExt;

use crate::support::*;

fn build(world: &World, env: &[(&str, &str)], file: Option<&Path>) -> Result<Intake, ConfigError> {
    settings::intake(&env.iter().copied().collect(), world.services.clone(), "lake", file)
}

async fn admits_acme(world: &World, intake: &Intake) -> bool {
    let call = world.status();
    let mut request = Request::get(call.path).body(Body::empty()).unwrap();
    *request.headers_mut() = call.headers;
    match intake.router().oneshot(request).await.unwrap().status().as_u16() {
        404 => true,
        401 => false,
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn a_file_given_outright_comes_before_the_hub_and_the_hub_before_a_named_file() {
    let world = World::start().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, LIST).unwrap();
    let empty_hub = listen(axum::Router::new().fallback(async || "[]")).await;
    let env = [
        ("CREDENTIALS_FILE", file.path().to_str().unwrap()),
        ("HUB_URL", &empty_hub),
        ("HUB_TOKEN", "token"),
    ];
    assert!(admits_acme(&world, &build(&world, &env, Some(file.path())).unwrap()).await);
    assert!(!admits_acme(&world, &build(&world, &env, None).unwrap()).await);
    assert!(admits_acme(&world, &build(&world, &env[..1], None).unwrap()).await);
    assert!(!admits_acme(&world, &build(&world, &[], None).unwrap()).await);
}

#[tokio::test]
async fn an_edit_of_the_file_counts_within_two_seconds() {
    let world = World::start().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[]").unwrap();
    let intake = build(&world, &[], Some(file.path())).unwrap();
    assert!(!admits_acme(&world, &intake).await);
    std::fs::write(&file, format!("\u{feff}{LIST}")).unwrap();
    world.clock.advance(2);
    assert!(admits_acme(&world, &intake).await);
}

#[tokio::test]
async fn a_bad_setting_is_refused_by_name() {
    let world = World::start().await;
    for (setting, named) in [
        (("MAX_ZIP_BYTES", "500MB"), "MAX_ZIP_BYTES"),
        (("MAX_ZIP_BYTES", "6000000000"), "MAX_ZIP_BYTES"),
        (("S3_MULTIPART_CHUNK_BYTES", "1024"), "S3_MULTIPART_CHUNK_BYTES"),
        (("HUB_CREDENTIALS_TTL_SECONDS", "-1"), "HUB_CREDENTIALS_TTL_SECONDS"),
        (("HUB_URL", "127.0.0.1:9"), "HUB_URL"),
        (("HUB_URL", "http://127.0.0.1:9"), "HUB_TOKEN"),
    ] {
        let error = build(&world, &[setting], None).unwrap_err().to_string();
        assert!(error.starts_with(named), "{error}");
    }
}

#[test]
fn the_limits_come_from_the_environment() {
    let env = Env::from_iter([("MAX_ZIP_BYTES", "1000"), ("S3_MULTIPART_CHUNK_BYTES", "6000000")]);
    let limits = settings::limits(&env).unwrap();
    assert_eq!((limits.max_zip_bytes, limits.chunk_bytes), (1000, 6_000_000));
}
