//! The lake's storage, and versioned JSON records in it.
//!
//! Only plain and put-if-absent writes are used, so a directory gives the guarantees of S3.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::model::layout;
use crate::ports::SecretsManager;
use crate::store::remembering::Remembering;
use crate::store::secret::LakeSecret;
use crate::{Error, FORMAT, Result, Scope};

const LISTINGS_AT_ONCE: usize = 64;

/// The result of a put-if-absent.
#[must_use]
#[derive(Debug, PartialEq, Eq)]
pub enum Put<T> {
    Created,
    Existing(T),
}

#[derive(Clone, Debug)]
pub struct Lake {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// The bucket, or `file`, and the path of the store's root there.
    origin: (String, String),
    remote: bool,
    verified: Arc<OnceCell<()>>,
    /// The same as `store`, in a lake that is [`Self::remembering`].
    memory: Option<Remembering>,
    secrets_manager: Option<Arc<dyn SecretsManager>>,
    pub(super) secret: Arc<OnceLock<LakeSecret>>,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    record: &'a T,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

impl Lake {
    /// A lake at the root of `store`.
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        let origin = ("memory".to_owned(), String::new());
        Self {
            store,
            prefix: Path::default(),
            origin,
            remote: false,
            verified: Arc::default(),
            memory: None,
            secrets_manager: None,
            secret: Arc::default(),
        }
    }

    /// A lake under `prefix` in a bucket.
    pub fn with_prefix(bucket: Arc<dyn ObjectStore>, prefix: Path) -> Self {
        let store = Arc::new(PrefixStore::new(bucket, prefix.clone()));
        Self { prefix, remote: true, ..Self::new(store) }
    }

    /// Says where the store is, for [`Self::address`]. `root` is empty, or ends in a slash.
    pub fn located(self, namespace: String, root: String) -> Self {
        Self { origin: (namespace, root), ..self }
    }

    pub fn with_secrets_manager(self, manager: Arc<dyn SecretsManager>) -> Self {
        Self { secrets_manager: Some(manager), ..self }
    }

    pub fn secrets_manager(&self) -> Result<&Arc<dyn SecretsManager>> {
        let reason = "this lake cannot reach it".into();
        self.secrets_manager.as_ref().ok_or(Error::Service { service: "Secrets Manager", reason })
    }

    /// A lake in a store that shows this one's objects, and so needs its secret.
    pub fn seen_through(&self, store: Arc<dyn ObjectStore>) -> Self {
        Self { secrets_manager: self.secrets_manager.clone(), ..Self::new(store) }
    }

    /// The same lake for one pass over a scope, which spares the requests that it knows the answer to.
    pub fn remembering(&self) -> Self {
        let memory = Remembering::new(self.store.clone());
        Self { store: Arc::new(memory.clone()), memory: Some(memory), ..self.clone() }
    }

    /// Tells such a lake of a record that is known to be stored.
    pub fn remember<T: Serialize>(&self, key: &Path, record: &T) -> Result<()> {
        if let Some(memory) = &self.memory {
            memory.remember(key, encode(key, record)?);
        }
        Ok(())
    }

    /// A key as OpenLineage names datasets: `s3://bucket` and the key, or `file` and the path.
    pub fn address(&self, key: &Path) -> (&str, String) {
        (&self.origin.0, format!("{}{}", self.origin.1, self.full_key(key)))
    }

    /// Where a key lies on this machine, if the lake is a directory.
    pub fn local_path(&self, key: &Path) -> Option<std::path::PathBuf> {
        let (namespace, path) = self.address(key);
        Some(path.into())
            .filter(|_| namespace == "file" && std::path::Path::new(&self.origin.1).is_dir())
    }

    /// Whether it is in a bucket, where a request takes long enough to do other work meanwhile.
    pub fn is_remote(&self) -> bool {
        self.remote
    }

    /// The store, rooted at the lake.
    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// A key as messages and S3 spell it: with the lake's prefix.
    pub fn full_key(&self, key: &Path) -> String {
        self.prefix.parts().chain(key.parts()).collect::<Path>().to_string()
    }

    /// The reverse of [`Self::full_key`]; `None` for a key outside the lake.
    pub fn relative_key(&self, full_key: &str) -> Option<Path> {
        Some(Path::parse(full_key).ok()?.prefix_match(&self.prefix)?.collect())
    }

    /// Refuses a store that lets an existing object be created again. Costs one request, once.
    pub async fn verify(&self) -> Result<()> {
        let check = async || {
            let key = layout::lake_marker();
            for _ in 0..2 {
                let marker = encode(&key, &serde_json::Map::new())?;
                match self.store.put_opts(&key, marker.into(), PutMode::Create.into()).await {
                    Err(object_store::Error::AlreadyExists { .. }) => return Ok(()),
                    other => other?,
                };
            }
            Err(Error::NoConditionalWrites)
        };
        self.verified.get_or_try_init(check).await.copied()
    }

    pub async fn get_bytes(&self, key: &Path) -> Result<Option<Bytes>> {
        let fetch = async { self.store.get(key).await?.bytes().await };
        Ok(absent_is_none(fetch.await)?)
    }

    pub async fn head(&self, key: &Path) -> Result<Option<ObjectMeta>> {
        let found = absent_is_none(self.store.head(key).await)?;
        // A prefixed store answers with the full key.
        Ok(found.map(|object| ObjectMeta { location: key.clone(), ..object }))
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &Path) -> Result<Option<T>> {
        self.get_bytes(key).await?.map(|bytes| decode(key, &bytes)).transpose()
    }

    /// Reads a record that only saves work, or can be made again. A damaged one counts as absent.
    pub async fn get_unless_damaged<T: DeserializeOwned>(&self, key: &Path) -> Result<Option<T>> {
        match self.get(key).await {
            Err(Error::Damaged { .. }) => Ok(None),
            other => other,
        }
    }

    /// Reads a record that another record vouches for.
    pub async fn require<T: DeserializeOwned>(&self, key: &Path) -> Result<T> {
        self.get(key).await?.ok_or_else(|| Error::damaged(key, "not found"))
    }

    pub async fn put<T: Serialize>(&self, key: &Path, record: &T) -> Result<()> {
        self.store.put(key, encode(key, record)?.into()).await?;
        Ok(())
    }

    /// Writes a record unless one is there. Finding the same bytes counts as having created them,
    /// because a client that retries after a lost response meets its own write.
    pub async fn create<T: Serialize + DeserializeOwned>(
        &self,
        key: &Path,
        record: &T,
    ) -> Result<Put<T>> {
        let bytes = encode(key, record)?;
        match self.store.put_opts(key, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(Put::Created),
            Err(object_store::Error::AlreadyExists { .. }) => match self.get_bytes(key).await? {
                Some(found) if found == bytes => Ok(Put::Created),
                Some(found) => Ok(Put::Existing(decode(key, &found)?)),
                // S3 answers 409 to a write that raced with one that may itself have failed.
                None => Err(Error::Contended { key: key.to_string() }),
            },
            Err(error) => Err(error.into()),
        }
    }

    /// Every scope that has a tick, a journal or a try at an extract. Other folders may be another program's.
    pub async fn scopes(&self) -> Result<Vec<Scope>> {
        let orgs = futures::stream::iter(self.folders(&Path::default()).await?);
        let scopes = orgs.map(|org| async move {
            let pipelines = self.folders(&Path::from(org.as_str())).await?;
            let mut scopes = Vec::new();
            for scope in pipelines.iter().filter_map(|name| Scope::new(&org, name).ok()) {
                let records = self.folders(&layout::scope(&scope).join("control")).await?;
                if records.iter().any(|it| ["ticks", "journal", "extracts"].contains(&it.as_str()))
                {
                    scopes.push(scope);
                }
            }
            Ok::<_, Error>(scopes)
        });
        scopes.buffered(LISTINGS_AT_ONCE).try_concat().await
    }

    /// The names of the folders directly under `prefix`, in order.
    pub async fn folders(&self, prefix: &Path) -> Result<Vec<String>> {
        let found = self.store.list_with_delimiter(Some(prefix)).await?.common_prefixes;
        let mut names: Vec<_> =
            found.iter().filter_map(Path::filename).map(str::to_owned).collect();
        names.sort();
        Ok(names)
    }

    pub async fn delete(&self, key: &Path) -> Result<()> {
        absent_is_none(self.store.delete(key).await)?;
        Ok(())
    }

    /// Deletes many objects, in as few requests as the store allows.
    pub async fn delete_all(&self, keys: Vec<Path>) -> Result<()> {
        let deleted = self.store.delete_stream(futures::stream::iter(keys).map(Ok).boxed());
        Ok(deleted.map(absent_is_none).try_for_each(async |_| Ok(())).await?)
    }

    /// Every object under `prefix`, in key order.
    pub async fn list(&self, prefix: &Path) -> Result<Vec<ObjectMeta>> {
        let mut found: Vec<_> = self.store.list(Some(prefix)).try_collect().await?;
        found.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(found)
    }
}

fn absent_is_none<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn encode<T: Serialize>(key: &Path, record: &T) -> Result<Bytes> {
    let json = serde_json::to_vec(&Versioned { format: layout::format_of(key), record });
    Ok(json.map_err(|error| Error::damaged(key, error))?.into())
}

fn decode<T: DeserializeOwned>(key: &Path, bytes: &[u8]) -> Result<T> {
    let damaged = |error| Error::damaged(key, error);
    let Version { format } = serde_json::from_slice(bytes).map_err(damaged)?;
    if format > FORMAT {
        return Err(Error::NewerFormat { key: key.to_string(), found: format });
    }
    serde_json::from_slice(bytes).map_err(damaged)
}
