//! Holds the OpenAPI document against the router.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use axum::http::Method;
use serde_json::Value;
use ticklake_intake::Intake;

use crate::support::*;

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../src/openapi.json")).unwrap());

fn resolve(value: &Value) -> &Value {
    let Some(reference) = value["$ref"].as_str() else { return value };
    DOCUMENT.pointer(&reference[1..]).unwrap_or_else(|| panic!("{reference} is not defined"))
}

fn operation(method: &Method, path: &str) -> &'static Value {
    let path = if path.starts_with("/v1/ticks/") { "/v1/ticks/{tick}" } else { path };
    &DOCUMENT["paths"][path][method.as_str().to_lowercase()]
}

/// Panics unless the operation lists this status, with a schema that the body fits.
pub fn assert_documented(method: &Method, path: &str, status: u16, body: &Value) {
    let operation = operation(method, path);
    if operation.is_null() {
        return assert!(matches!(status, 404 | 405), "{method} {path} is not documented");
    }
    let response = resolve(&operation["responses"][status.to_string()]);
    assert!(response.is_object(), "{status} of {method} {path} is not documented: {body}");
    assert_fits(&response["content"]["application/json"]["schema"], body);
}

fn assert_fits(schema: &Value, value: &Value) {
    let schema = resolve(schema);
    assert!(schema["enum"].as_array().is_none_or(|known| known.contains(value)), "{value}");
    match schema["type"].as_str() {
        Some("string") => assert!(value.is_string(), "{value}"),
        Some("integer") => assert!(value.is_u64(), "{value}"),
        Some("object") => {
            for name in schema["required"].as_array().into_iter().flatten() {
                assert!(value.get(name.as_str().unwrap()).is_some(), "{value} lacks {name}");
            }
            for (name, field) in value.as_object().unwrap() {
                let known = schema["properties"].get(name).or(schema.get("additionalProperties"));
                assert_fits(known.unwrap_or_else(|| panic!("{name} is not documented")), field);
            }
        }
        _ => {}
    }
}

#[tokio::test]
async fn the_served_document_has_exactly_the_routers_paths_and_methods() {
    let world = World::start().await;
    assert_eq!(world.call(Method::GET, "/openapi.json").send().await, (200, DOCUMENT.clone()));
    let documented = DOCUMENT["paths"].as_object().unwrap().keys().map(String::as_str);
    assert_eq!(documented.collect::<BTreeSet<_>>(), Intake::paths().into_iter().collect());
    for path in Intake::paths() {
        for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            let operation = operation(&method, path);
            let status = world.call(method.clone(), &path.replace("{tick}", TICK)).code().await;
            assert_eq!(status == 405, operation.is_null(), "{method} {path}");
            let is_open = operation.is_null() || operation.get("security").is_some();
            assert_eq!(status != 401, is_open, "{method} {path}");
        }
    }
    world.call(Method::GET, "/v1").refused(404, "no_route").await;
}

#[tokio::test]
async fn the_documented_headers_are_enough_and_the_required_ones_are_needed() {
    let world = World::start().await;
    for (method, path, success) in [
        (Method::POST, "/v1/uploads", 200),
        (Method::POST, "/v1/ingest", 202),
        (Method::GET, &format!("/v1/ticks/{TICK}"), 200),
    ] {
        let operation = operation(&method, path);
        let parameters = operation["parameters"].as_array().unwrap().iter().map(resolve);
        let headers: Vec<_> = parameters.filter(|parameter| parameter["in"] == "header").collect();
        let mut call = world.call(method, path).by_org("acme");
        if let Some(content) = operation["requestBody"]["content"].as_object() {
            call = call.set("Content-Type", content.keys().next().unwrap());
            call.body = tick(DELTA, b"rows");
        }
        for header in &headers {
            let example = header["example"].to_string();
            call = call.set(header["name"].as_str().unwrap(), example.trim_matches('"'));
        }
        for header in headers {
            let (_, body) = call.clone().without(header["name"].as_str().unwrap()).send().await;
            assert_eq!(body["header"] == header["name"], header["required"] == true, "{header}");
        }
        assert_eq!(call.code().await, success);
    }
}
