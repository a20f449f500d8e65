//! Keeps the catalogue in step with the tables' schemas, without ever failing a stage.
//!
//! A note in the lake says which of a stage's schema changes the catalogue has. While the journal
//! has no later one, the catalogue is not called. The note is written last, so whatever goes wrong
//! is put right by the stage's next run.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use arrow::datatypes::{DataType, FieldRef};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use ticklake_context::{Context, Error, Result, concurrently};
use ticklake_core::Stage;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;
use ticklake_core::ports::ServiceError;
use ticklake_core::ports::metastore::{
    Database, ListedColumn, Listing, Metastore, database_name, table_name,
};
use ticklake_core::store::journal::{Done, newest_done};
use ticklake_core::store::offboarding;

const CALL_TIME: Duration = Duration::from_secs(5);
/// What a stage spares for it. The tables that were registered in that time stay so.
const STAGE_TIME: Duration = Duration::from_secs(30);
/// Glue's limits, for a column and for a table.
const COMMENT_CHARS: usize = 255;
const DESCRIPTION_CHARS: usize = 2048;

/// What a sync changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Registered {
    pub database: String,
    /// The tables that were created or updated.
    pub written: Vec<String>,
    pub dropped: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Note {
    database: String,
    /// A copy of the lake has the note too, and must not go by it.
    location: String,
    #[serde(rename = "reshaped")]
    schema_changed_in: u64,
    names: Vec<String>,
}

/// Compares the catalogue itself with the lake, and repairs it. `None` where none is configured,
/// or the lake is not on S3.
pub async fn sync_glue(cx: &Context) -> Result<Option<Registered>> {
    let Some(glue) = GlueDatabase::of(cx) else { return Ok(None) };
    let mut changed = Registered { database: glue.database.clone(), ..Registered::default() };
    let mut outcome = Ok(());
    for layer in glue.metastore.layers() {
        outcome = outcome.and(glue.sync(*layer, None, &mut changed).await);
    }
    outcome.map(|()| Some(changed))
}

/// Drops the scope's database, with every table and view in it, and returns its name. `None`
/// where there is no catalogue, or this lake has no database in it.
pub async fn drop_glue_database(cx: &Context) -> Result<Option<String>> {
    let Some(glue) = GlueDatabase::of(cx) else { return Ok(None) };
    cx.lake()
        .delete_all(Stage::ALL.map(|stage| layout::registration(&cx.scope, stage)).into())
        .await?;
    let found = call(glue.metastore.database(&glue.database)).await?;
    if !found.is_some_and(|database| glue.owns(&database)) {
        return Ok(None);
    }
    call(glue.metastore.drop_database(&glue.database)).await?;
    Ok(Some(glue.database))
}

/// Registers what a stage has changed, or says why not.
pub(crate) async fn sync_after_stage(cx: &Context, stage: Stage) {
    let Some(metastore) = &cx.settings.metastore else { return };
    let Some(layer) = metastore.layers().iter().find(|layer| layer.stage() == stage) else {
        return;
    };
    let sync = async {
        let glue = GlueDatabase::of(cx).ok_or_else(|| {
            Error::Data("Athena reads only a lake on S3; unset TICKLAKE_GLUE_LAYERS".into())
        })?;
        let note = cx.lake().get(&layout::registration(&cx.scope, stage)).await?;
        glue.sync(*layer, note, &mut Registered::default()).await
    };
    let reason = match tokio::time::timeout(STAGE_TIME, Box::pin(sync)).await {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the time for it ran out".into(),
    };
    tracing::warn!(org = %cx.scope.org, pipeline = %cx.scope.pipeline, %stage, reason, "Glue is behind");
    cx.settings.observer.warn(&format!("Glue is behind {stage}, until a later run: {reason}"));
}

struct GlueDatabase<'a> {
    cx: &'a Context,
    metastore: &'a dyn Metastore,
    database: String,
    location: String,
}

impl<'a> GlueDatabase<'a> {
    fn of(cx: &'a Context) -> Option<Self> {
        let metastore = cx.settings.metastore.as_deref()?;
        let location = url(cx, &layout::scope(&cx.scope));
        let database = database_name(metastore.prefix(), &cx.scope);
        location.starts_with("s3://").then_some(Self { cx, metastore, database, location })
    }

    fn owns(&self, database: &Database) -> bool {
        database.location.as_ref() == Some(&self.location)
    }

    /// It looks again after writing, since a worker that was slow may have undone a newer schema.
    async fn sync(
        &self,
        layer: Layer,
        mut noted: Option<Note>,
        changed: &mut Registered,
    ) -> Result<()> {
        let lake = self.cx.lake();
        let scope = &self.cx.scope;
        let stage = layer.stage();
        loop {
            let done = newest_done(lake, scope, stage).await?;
            let note = Note {
                database: self.database.clone(),
                location: self.location.clone(),
                schema_changed_in: done.progress.schema_changed_in,
                names: done
                    .versions
                    .keys()
                    .filter(|table| table.layer == layer)
                    .map(table_name)
                    .collect(),
            };
            if noted.as_ref().map_or(note.names.is_empty(), |noted| *noted == note) {
                return Ok(());
            }
            let wanted = self.listings(layer, &done).await?;
            if offboarding::read(lake, &scope.org).await?.is_some() {
                return Ok(());
            }
            self.apply(layer, &wanted, changed).await?;
            lake.put(&layout::registration(scope, stage), &note).await?;
            noted = Some(note);
        }
    }

    async fn listings(&self, layer: Layer, done: &Done) -> Result<BTreeMap<String, Listing>> {
        let definition = &self.cx.definition(done.progress.definition).await?;
        let tables = done.versions.iter().filter(|(table, _)| table.layer == layer);
        let listings = tables.map(|(table, version)| async move {
            let schema = self.cx.table(table).snapshot(*version).await?.schema.0;
            let location = url(self.cx, &self.cx.folder(table));
            let descriptions = definition.descriptions(table);
            let listed = |field: &FieldRef| {
                let (name, kind) = column(field);
                let comment = descriptions.column(&name).map(|text| one_line(text, COMMENT_CHARS));
                ListedColumn { name, kind, comment }
            };
            let columns = schema.fields().iter().map(listed).collect();
            let description = descriptions.table.map(|text| one_line(&text, DESCRIPTION_CHARS));
            Ok((table_name(table), Listing { location, description, columns }))
        });
        Ok(concurrently(listings).await?.into_iter().collect())
    }

    /// A table that is refused holds back no other.
    async fn apply(
        &self,
        layer: Layer,
        wanted: &BTreeMap<String, Listing>,
        changed: &mut Registered,
    ) -> Result<()> {
        let database = &self.database;
        let present = self.open().await?;
        let mut refused = Vec::new();
        for (name, listing) in wanted {
            match present.tables.get(name) {
                Some(Some(known)) if known == listing => {}
                Some(None) => refused.push(format!("{name}: another program made it; drop it")),
                _ => match call(self.metastore.put_table(database, name, listing)).await {
                    Ok(()) => changed.written.push(name.clone()),
                    Err(Error::Data(reason)) => refused.push(format!("{name}: {reason}")),
                    Err(outage) => return Err(outage),
                },
            }
        }
        let folder = format!("{}/", url(self.cx, &layout::layer(&self.cx.scope, layer)));
        for (name, listing) in &present.tables {
            let of_layer =
                listing.as_ref().is_some_and(|table| table.location.starts_with(&folder));
            if of_layer && !wanted.contains_key(name) {
                call(self.metastore.drop_table(database, name)).await?;
                changed.dropped.push(name.clone());
            }
        }
        if refused.is_empty() {
            Ok(())
        } else {
            Err(Error::Data(format!("in the Glue database {database}, {}", refused.join("; "))))
        }
    }

    async fn open(&self) -> Result<Database> {
        let name = &self.database;
        let mut found = call(self.metastore.database(name)).await?;
        if found.is_none() {
            call(self.metastore.create_database(name, &self.location)).await?;
            found = call(self.metastore.database(name)).await?;
        }
        match found {
            Some(database) if !self.owns(&database) => Err(Error::Data(format!(
                "the Glue database {name} was made for {}: drop it, or give this lake another TICKLAKE_DEPLOYMENT",
                database.location.as_deref().unwrap_or("something else")
            ))),
            found => Ok(found.unwrap_or_default()),
        }
    }
}

async fn call<T>(request: impl Future<Output = Result<T, ServiceError>>) -> Result<T> {
    let reason = match tokio::time::timeout(CALL_TIME, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(ServiceError::Refused(reason))) => return Err(Error::Data(reason)),
        Ok(Err(ServiceError::Unavailable(reason))) => reason,
        Err(_) => format!("no answer in {} seconds", CALL_TIME.as_secs()),
    };
    Err(ticklake_core::Error::Service { service: "Glue", reason }.into())
}

fn url(cx: &Context, key: &Path) -> String {
    let (bucket, key) = cx.lake().address(key);
    format!("{bucket}/{key}")
}

/// Glue refuses a comment with a line break. Its limits count UTF-16 units.
fn one_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    let mut length = 0;
    let fits = |c: &char| {
        length += c.len_utf16();
        length <= limit
    };
    line.chars().take_while(fits).collect()
}

/// Glue keeps names in lower case, and Athena matches them to Delta's in any.
fn column(field: &FieldRef) -> (String, String) {
    (field.name().to_lowercase(), hive_type(field.data_type()))
}

fn hive_type(kind: &DataType) -> String {
    let joined = |parts: Vec<String>| parts.join(",");
    match kind {
        DataType::Boolean => "boolean".into(),
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Binary => "binary".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::List(item) => format!("array<{}>", hive_type(item.data_type())),
        DataType::Struct(fields) => {
            let members = fields.iter().map(column).map(|(name, kind)| format!("{name}:{kind}"));
            format!("struct<{}>", joined(members.collect()))
        }
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) => {
                format!(
                    "map<{}>",
                    joined(pair.iter().map(|side| hive_type(side.data_type())).collect())
                )
            }
            other => hive_type(other),
        },
        // Text is the only other type that a table has.
        _ => "string".into(),
    }
}
