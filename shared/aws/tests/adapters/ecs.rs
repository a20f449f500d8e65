use std::time::Duration;

use aws_config::retry::RetryConfig;
use axum::http::StatusCode;
use serde_json::{Value, json};
use ticklake_aws::{EcsLauncher, Env};
use ticklake_core::ports::{Launcher, Task};
use ticklake_core::{Result, Scope, Stage};

use crate::fake_aws;

const SETTINGS: [(&str, &str); 4] = [
    ("ECS_CLUSTER", "lake"),
    ("ECS_SILVER_TASK_DEFINITION", "silver:3"),
    ("ECS_SILVER_CONTAINER_NAME", "dbt"),
    ("ECS_SUBNETS", "subnet-1, subnet-2"),
];

fn task() -> Task {
    Task {
        scope: Scope::new("acme", "hotel").unwrap(),
        stage: Stage::Silver,
        token: "token1".into(),
        bronze_db_key: Some("acme/hotel/bronze".into()),
    }
}

fn started() -> Value {
    json!({"tasks": [{"taskArn": "arn:task/1"}], "failures": []})
}

async fn launch(more: &[(&str, &str)], status: StatusCode, answer: Value) -> (Result<()>, Value) {
    let (config, requests) = fake_aws(move |_| (status, answer.clone())).await;
    let env: Env = SETTINGS.iter().chain(more).copied().collect();
    let launcher = EcsLauncher::new(&env, &[Stage::Silver]).unwrap();
    let result = launcher.with_client(aws_sdk_ecs::Client::new(&config)).launch(&task()).await;
    (result, requests.take().remove(0))
}

#[tokio::test]
async fn request_carries_the_token_and_overrides_that_read_back_as_the_task() {
    let (result, request) = launch(&[], StatusCode::OK, started()).await;
    result.unwrap();
    assert_eq!(
        (&request["clientToken"], &request["launchType"]),
        (&json!("token1"), &json!("FARGATE"))
    );
    assert_eq!(
        request["networkConfiguration"]["awsvpcConfiguration"],
        json!({"subnets": ["subnet-1", "subnet-2"], "assignPublicIp": "DISABLED"})
    );
    let container = &request["overrides"]["containerOverrides"][0];
    assert_eq!(container["name"], "dbt");
    let variables = container["environment"].as_array().unwrap().iter();
    let env = variables.map(|one| (one["name"].as_str().unwrap(), one["value"].as_str().unwrap()));
    assert_eq!(EcsLauncher::task_of(&env.collect()), Some(task()));
}

#[tokio::test]
async fn spot_names_a_capacity_provider_and_no_launch_type() {
    let spot = [("ECS_CAPACITY_PROVIDER", "FARGATE_SPOT")];
    let (_, request) = launch(&spot, StatusCode::OK, started()).await;
    assert_eq!(request["capacityProviderStrategy"][0]["capacityProvider"], "FARGATE_SPOT");
    assert_eq!(request.get("launchType"), None);
}

#[tokio::test]
async fn answer_without_a_task_is_a_failure_whatever_its_status() {
    let denied = json!({"__type": "AccessDeniedException", "message": "iam:PassRole"});
    for (status, answer, expected) in [
        (StatusCode::OK, json!({"failures": [{"reason": "no capacity"}]}), "no capacity"),
        (StatusCode::OK, json!({"tasks": [{}]}), "without a task ARN"),
        (StatusCode::BAD_REQUEST, denied, "AccessDeniedException: iam:PassRole"),
    ] {
        let error = launch(&[], status, answer).await.0.unwrap_err();
        assert!(error.retry_helps() && error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test]
async fn conflict_means_that_the_token_has_its_task() {
    let conflict = json!({"__type": "ConflictException", "resourceIds": ["arn:task/1"]});
    assert!(launch(&[], StatusCode::BAD_REQUEST, conflict).await.0.is_ok());
}

#[test]
fn missing_or_senseless_setting_is_named_at_start() {
    for (stage, setting) in [
        (Stage::Gold, ("ECS_GOLD_TASK_DEFINITION", "")),
        (Stage::Silver, ("ECS_SUBNETS", " , ")),
        (Stage::Silver, ("ECS_CAPACITY_PROVIDER", "EC2")),
        (Stage::Silver, ("ECS_ASSIGN_PUBLIC_IP", "maybe")),
    ] {
        let env = SETTINGS.into_iter().chain([setting]).collect();
        let error = EcsLauncher::new(&env, &[stage]).unwrap_err().to_string();
        assert!(error.starts_with(setting.0), "{error}");
    }
}

#[tokio::test]
async fn dropped_connection_is_tried_again() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (config, _) = fake_aws(|_| (StatusCode::OK, started())).await;
    let config = config
        .into_builder()
        .endpoint_url(format!("http://{}", listener.local_addr().unwrap()))
        .retry_config(RetryConfig::standard().with_initial_backoff(Duration::ZERO))
        .build();
    tokio::spawn(async {
        drop(listener.accept().await);
        axum::serve(listener, axum::Router::new().fallback(async || started().to_string())).await
    });
    let launcher = EcsLauncher::new(&Env::from_iter(SETTINGS), &[Stage::Silver]).unwrap();
    assert!(launcher.with_client(aws_sdk_ecs::Client::new(&config)).launch(&task()).await.is_ok());
}
