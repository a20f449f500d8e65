//! The Glue Data Catalog as a [`Metastore`]. The SDK's client is built at the first call.
//!
//! This crate only carries calls. Which tables to register is decided in the engine's `glue` module.
//!
//! # Example
//!
//! With `TICKLAKE_GLUE_LAYERS=gold`, [`metastore`] returns a catalogue. After gold's next run the engine
//! asks it to put each new table, which `table` describes in the form by which Athena knows Delta.

mod table;

use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_glue::Client;
use aws_sdk_glue::error::{BuildError, ProvideErrorMetadata};
use aws_sdk_glue::types::DatabaseInput;
use ticklake_aws::{ConfigError, Env};
use ticklake_core::model::table_id::Layer;
use ticklake_core::ports::ServiceError;
use ticklake_core::ports::metastore::{Database, Listing, Metastore};
use tokio::sync::OnceCell;

use crate::table::MARK;

const LAYERS: &str = "TICKLAKE_GLUE_LAYERS";
const NOT_FOUND: &str = "EntityNotFoundException";
const EXISTS: &str = "AlreadyExistsException";

/// `None` unless `TICKLAKE_GLUE_LAYERS` names a layer.
pub fn metastore(env: &Env) -> Result<Option<Arc<dyn Metastore>>, ConfigError> {
    let layer = |name: String| {
        let mut known = [Layer::Bronze, Layer::Silver, Layer::Gold].into_iter();
        known.find(|layer| name.eq_ignore_ascii_case(layer.as_str())).ok_or(ConfigError::Invalid {
            name: LAYERS,
            value: name,
            expected: "any of gold, silver and bronze, separated by commas",
        })
    };
    let layers = env.list(LAYERS).into_iter().map(layer).collect::<Result<Vec<_>, _>>()?;
    if layers.is_empty() {
        return Ok(None);
    }
    env.check_endpoints()?;
    let prefix = env.text("TICKLAKE_DEPLOYMENT").unwrap_or("ticklake").to_owned();
    Ok(Some(Arc::new(Glue { prefix, layers, client: OnceCell::new() })))
}

#[derive(Debug)]
struct Glue {
    prefix: String,
    layers: Vec<Layer>,
    client: OnceCell<Client>,
}

impl Glue {
    async fn client(&self) -> Result<&Client, ServiceError> {
        let connect = async || ticklake_aws::sdk_config().await.map(Client::new);
        let client = self.client.get_or_try_init(connect).await;
        client.map_err(|error| ServiceError::Unavailable(error.to_string()))
    }
}

#[async_trait]
impl Metastore for Glue {
    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn layers(&self) -> &[Layer] {
        &self.layers
    }

    async fn database(&self, name: &str) -> Result<Option<Database>, ServiceError> {
        let client = self.client().await?;
        let Some(found) = unless(NOT_FOUND, client.get_database().name(name).send().await)? else {
            return Ok(None);
        };
        let location = found.database().and_then(|one| one.parameters()?.get(MARK).cloned());
        let mut database = Database { location, ..Database::default() };
        let mut pages = client.get_tables().database_name(name).into_paginator().send();
        while let Some(page) = pages.next().await {
            for one in page.map_err(not_taken)?.table_list() {
                database.tables.insert(one.name().to_owned(), table::listing(one));
            }
        }
        Ok(Some(database))
    }

    async fn create_database(&self, name: &str, location: &str) -> Result<(), ServiceError> {
        let input = DatabaseInput::builder().name(name).parameters(MARK, location);
        let input = input.description(format!("The tables under {location}")).build();
        let request = self.client().await?.create_database();
        unless(EXISTS, request.database_input(input.map_err(unbuilt)?).send().await).map(drop)
    }

    async fn drop_database(&self, name: &str) -> Result<(), ServiceError> {
        unless(NOT_FOUND, self.client().await?.delete_database().name(name).send().await).map(drop)
    }

    async fn put_table(
        &self,
        database: &str,
        name: &str,
        table: &Listing,
    ) -> Result<(), ServiceError> {
        let client = self.client().await?;
        let input = table::input(name, table).map_err(unbuilt)?;
        let create = client.create_table().database_name(database).table_input(input.clone());
        if unless(EXISTS, create.send().await)?.is_none() {
            // Archived versions count against a quota of the account.
            let update = client.update_table().database_name(database).skip_archive(true);
            update.table_input(input).send().await.map_err(not_taken)?;
        }
        Ok(())
    }

    async fn drop_table(&self, database: &str, name: &str) -> Result<(), ServiceError> {
        let request = self.client().await?.delete_table().database_name(database).name(name);
        unless(NOT_FOUND, request.send().await).map(drop)
    }
}

/// `None` for the one error that is an answer.
fn unless<T, E>(code: &str, result: Result<T, E>) -> Result<Option<T>, ServiceError>
where
    E: ProvideErrorMetadata + std::error::Error,
{
    match result {
        Err(error) if error.code() == Some(code) => Ok(None),
        other => other.map(Some).map_err(not_taken),
    }
}

fn not_taken(error: impl ProvideErrorMetadata + std::error::Error) -> ServiceError {
    let reason = ticklake_aws::describe(&error);
    match error.code() {
        Some("InvalidInputException" | "ValidationException") => ServiceError::Refused(reason),
        _ => ServiceError::Unavailable(reason),
    }
}

fn unbuilt(error: BuildError) -> ServiceError {
    ServiceError::Refused(error.to_string())
}
