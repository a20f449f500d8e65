use std::sync::Arc;

use serde_json::json;
use ticklake_aws::{ConfigError, Env, Metrics, S3Location, open_lake};
use ticklake_core::Scope;
use ticklake_core::model::layout;
use ticklake_core::ports::Mailbox;

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hush")];

#[tokio::test]
async fn directory_is_created_and_honours_put_if_absent() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("new lake/é");
    open_lake(directory.to_str().unwrap()).unwrap().verify().await.unwrap();
    assert!(directory.join(layout::lake_marker().as_ref()).is_file());
}

#[test]
fn location_that_is_neither_s3_nor_a_directory_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for location in
        ["", "gs://bucket", "s3://", "s3://a b/c", "s3://b/x//y", file.path().to_str().unwrap()]
    {
        assert!(matches!(open_lake(location), Err(ConfigError::BadLake { .. })), "{location}");
    }
}

#[test]
fn endpoint_override_needs_keys() {
    for name in ["AWS_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"] {
        let endpoint = [(name, "http://127.0.0.1:9/")];
        let refused = S3Location::parse(&Env::from_iter(endpoint), "s3://bucket");
        assert_eq!(refused, Err(ConfigError::EndpointWithoutKeys(name.into())));
        let with_keys =
            S3Location::parse(&endpoint.into_iter().chain(KEYS).collect(), "s3://bucket");
        assert_eq!(with_keys.unwrap().unwrap().endpoint.as_deref(), Some("http://127.0.0.1:9"));
    }
}

#[test]
fn bucket_and_prefix_stand_in_for_a_blank_lake() {
    let env = Env::from_iter([
        ("TICKLAKE_LAKE", ""),
        ("AWS_S3_BUCKET", "bucket"),
        ("AWS_S3_PREFIX", "/data/lake/"),
        ("AWS_S3_REGION", "sa-east-1"),
        ("AWS_REGION", "us-east-1"),
    ]);
    let s3 = S3Location::parse(&env, &env.lake_location().unwrap()).unwrap().unwrap();
    assert_eq!(
        (&*s3.bucket, s3.prefix.as_ref(), &*s3.region),
        ("bucket", "data/lake", "sa-east-1")
    );
}

#[test]
fn debug_output_shows_no_secret() {
    assert!(!format!("{:?}", Env::from_iter(KEYS)).contains("hush"));
}

#[test]
fn metric_line_holds_the_fields_that_it_declares_and_zero_is_left_out() {
    let lines = Arc::new(Mailbox::default());
    let scope = Scope::new("acme", "hotel").unwrap();
    let env = Env::from_iter([("TICKLAKE_DEPLOYMENT", "prod")]);
    let metrics = Metrics::new(&env).captured_in(lines.clone());
    metrics.ticks_rejected(&scope, 0);
    metrics.ticks_failed(&scope, 2);
    let [line] = &lines.take()[..] else { panic!("expected one line") };
    let declared = &line["_aws"]["CloudWatchMetrics"][0];
    let field = |name: &serde_json::Value| line[name.as_str().unwrap()].clone();
    assert_eq!(field(&declared["Metrics"][0]["Name"]), json!(2));
    assert_eq!(field(&declared["Dimensions"][0][0]), json!("prod"));
}
