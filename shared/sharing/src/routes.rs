//! The protocol's routes. A token sees one share, named for its org, with the one schema `gold`.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, head, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use ticklake_context::{Context, Settings};
use ticklake_core::Lake;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_definition::DefinitionCache;

use crate::link::{self, Link};
use crate::problem::{Answer, Problem};
use crate::tables::{self, SharedTable};
use crate::{Redirects, Share, copies, files};

pub const PREFIX: &str = "/delta-sharing";
const SCHEMA: &str = "gold";
const VERSION: &str = "delta-table-version";
const NO_HISTORY: &str = "only a table's current version is shared: ask for no version or time";

pub struct Sharing {
    services: Services,
    settings: Arc<Settings>,
    definitions: Arc<DefinitionCache>,
    redirects: Option<Redirects>,
}

impl Sharing {
    /// Without `redirects`, it sends the files itself.
    pub fn router(lake: Lake, redirects: Option<Redirects>) -> Router {
        let queue = Arc::new(Mailbox::<Message>::default());
        let services = Services { lake, queue, clock: Arc::new(SystemClock) };
        let (settings, definitions) = Default::default();
        let of_table =
            |rest| format!("/shares/{{share}}/schemas/{{schema}}/tables/{{table}}{rest}");
        let routes = Router::new()
            .route("/shares", get(list_shares))
            .route("/shares/{share}", get(get_share))
            .route("/shares/{share}/schemas", get(list_schemas))
            .route("/shares/{share}/all-tables", get(list_tables))
            .route("/shares/{share}/schemas/{schema}/tables", get(list_tables))
            .route(&of_table(""), head(version))
            .route(&of_table("/version"), get(version))
            .route(&of_table("/metadata"), get(metadata))
            .route(&of_table("/query"), post(query))
            .route(&of_table("/changes"), get(async |_: Reader| Problem::BadRequest(NO_HISTORY)))
            .route(link::ROUTE, get(file))
            .fallback(async || Problem::NotFound);
        let state = Arc::new(Self { services, settings, definitions, redirects });
        Router::new().nest(PREFIX, routes.with_state(state))
    }
}

/// What a route's path names.
#[derive(Default, Deserialize)]
struct Names {
    share: Option<String>,
    schema: Option<String>,
    table: Option<String>,
}

/// A request with a good token, which names no other share than its own.
struct Reader {
    share: Share,
    cx: Context,
    table: Option<String>,
}

impl FromRequestParts<Arc<Sharing>> for Reader {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, sharing: &Arc<Sharing>) -> Answer<Self> {
        let Sharing { services, settings, definitions, .. } = sharing.as_ref();
        let given = parts.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        let token = given.and_then(|text| text.split_once(' '));
        let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = token.ok_or(Problem::NoToken)?.1.trim();
        let share = Share::of_token(&services.lake, token, services.clock.now()).await?;
        let share = share.ok_or(Problem::NoToken)?;

        let names = Path::<Names>::from_request_parts(parts, sharing).await;
        let Path(names) = names.map_err(|_| Problem::NotFound)?;
        let is = |name: &Option<String>, own| name.iter().all(|it| it.eq_ignore_ascii_case(own));
        if !is(&names.share, share.scope.org.as_str()) || !is(&names.schema, SCHEMA) {
            return Err(Problem::NotFound);
        }
        let scope = share.scope.clone();
        let cx = Context::new(services.clone(), settings.clone(), definitions.clone(), scope);
        Ok(Self { share, cx, table: names.table })
    }
}

impl Reader {
    async fn table(&self) -> Answer<SharedTable> {
        let wanted = self.table.as_deref().unwrap_or_default();
        let mut all = tables::of(&self.cx, &self.share).await?.into_iter();
        all.find(|table| table.name.as_str().eq_ignore_ascii_case(wanted)).ok_or(Problem::NotFound)
    }

    /// The same for as long as the table has its name.
    fn id_of(&self, table: &SharedTable) -> uuid::Uuid {
        let digest = Sha256::digest(format!("{}/{}", self.share.scope, table.name));
        uuid::Builder::from_custom_bytes(std::array::from_fn(|at| digest[at])).into_uuid()
    }

    /// The table's protocol and metadata, and then `files`, as a line of JSON each.
    fn lines(&self, table: &SharedTable, files: Vec<Value>) -> Response {
        let metadata = json!({
            "id": self.id_of(table),
            "name": table.name,
            "description": table.description,
            "format": {"provider": "parquet"},
            "schemaString": json!(table.schema).to_string(),
            "partitionColumns": [],
            "configuration": {},
        });
        let start = [json!({"protocol": {"minReaderVersion": 1}}), json!({"metaData": metadata})];
        let lines: String =
            start.into_iter().chain(files).map(|line| format!("{line}\n")).collect();
        let kind = [(header::CONTENT_TYPE, "application/x-ndjson; charset=utf-8")];
        (kind, [(VERSION, table.version.to_string())], lines).into_response()
    }
}

async fn list_shares(reader: Reader) -> Json<Value> {
    Json(json!({"items": [{"name": reader.share.scope.org, "id": reader.share.id}]}))
}

async fn get_share(reader: Reader) -> Json<Value> {
    Json(json!({"share": {"name": reader.share.scope.org, "id": reader.share.id}}))
}

async fn list_schemas(reader: Reader) -> Json<Value> {
    Json(json!({"items": [{"name": SCHEMA, "share": reader.share.scope.org}]}))
}

async fn list_tables(reader: Reader) -> Answer<Json<Value>> {
    let Reader { share, cx, .. } = &reader;
    let item = |table: &SharedTable| {
        let (org, id) = (&share.scope.org, reader.id_of(table));
        json!({"name": table.name, "schema": SCHEMA, "share": org, "shareId": share.id, "id": id})
    };
    let items = Vec::from_iter(tables::of(cx, share).await?.iter().map(item));
    Ok(Json(json!({"items": items})))
}

async fn version(reader: Reader, uri: Uri) -> Answer<Response> {
    refuse_history(&uri)?;
    Ok([(VERSION, reader.table().await?.version.to_string())].into_response())
}

async fn metadata(reader: Reader, uri: Uri) -> Answer<Response> {
    refuse_history(&uri)?;
    Ok(reader.lines(&reader.table().await?, Vec::new()))
}

/// Today's rows must not pass for an earlier day's.
fn refuse_history(uri: &Uri) -> Answer<()> {
    let parameters = uri.query().unwrap_or_default().to_lowercase();
    match ["version=", "timestamp="].iter().any(|name| parameters.contains(name)) {
        true => Err(Problem::BadRequest(NO_HISTORY)),
        false => Ok(()),
    }
}

/// The body's hints of a filter or a limit may be ignored, since the reader applies them again.
async fn query(reader: Reader, body: Bytes) -> Answer<Response> {
    let asked: Value = match body.is_empty() {
        true => Value::Null,
        false => serde_json::from_slice(&body).map_err(|_| Problem::BadRequest("send JSON"))?,
    };
    let table = reader.table().await?;
    let is_current = asked["version"].is_null() || asked["version"] == table.version;
    if !is_current || !asked["timestamp"].is_null() || !asked["startingVersion"].is_null() {
        return Err(Problem::BadRequest(NO_HISTORY));
    }
    let Reader { share, cx, .. } = &reader;
    let (columns, files) = match table.hides_columns {
        true => copies::of(cx, &table).await?,
        false => (link::ALL_COLUMNS.to_owned(), table.files.clone()),
    };
    let lines = files.iter().map(|file| {
        let link = Link::new(share, &table.name, &columns, &file.path, cx.now());
        json!({"file": {
            "url": link.url(&share.endpoint),
            "id": format!("{columns}-{}", file.path),
            "partitionValues": {},
            "size": file.bytes,
            "stats": json!({"numRecords": file.rows}).to_string(),
            "expirationTimestamp": link.expires * 1000,
        }})
    });
    let (org, count) = (&share.scope.org, files.len());
    tracing::info!(%org, share = %share.id, table = %table.name, files = count, "table shared");
    Ok(reader.lines(&table, lines.collect()))
}

async fn file(
    State(sharing): State<Arc<Sharing>>,
    Path(link): Path<Link>,
    method: Method,
    headers: HeaderMap,
) -> Answer<Response> {
    let Services { lake, clock, .. } = &sharing.services;
    let share = Share::at(lake, &link.share, clock.now()).await?;
    let key = share.and_then(|share| link.key(&share, clock.now())).ok_or(Problem::DeadLink)?;
    files::answer(lake, sharing.redirects.as_ref(), &key, &method, &headers).await
}
