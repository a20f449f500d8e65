//! Who made each commit of a table, read from the log's own files.
//!
//! No snapshot is built, so this also answers for a table that another program has left unreadable.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::Deserialize;

use crate::Result;

const REQUESTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Authorship {
    pub version: u64,
    /// By application id.
    pub transactions: BTreeMap<String, i64>,
    pub operation: Option<String>,
    pub engine: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    txn: Option<Transaction>,
    commit_info: Option<Info>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transaction {
    app_id: String,
    version: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    operation: Option<String>,
    engine_info: Option<String>,
    client_version: Option<String>,
}

/// Every commit that the log of the table in `folder` still has, oldest first.
pub async fn authorship(store: &dyn ObjectStore, folder: &Path) -> Result<Vec<Authorship>> {
    let log = store.list_with_delimiter(Some(&folder.clone().join(crate::LOG_FOLDER))).await?;
    let commits = log.objects.into_iter().filter_map(|object| {
        let version: u64 = object.location.filename()?.strip_suffix(".json")?.parse().ok()?;
        Some((version, object.location))
    });
    let reads = BTreeMap::from_iter(commits).into_iter().map(|(version, key)| async move {
        match store.get(&key).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            object => object?.bytes().await.map(|bytes| Some(read(version, &bytes))),
        }
    });
    let reads = futures::stream::iter(reads.collect::<Vec<_>>()).buffered(REQUESTS);
    Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

fn read(version: u64, bytes: &[u8]) -> Authorship {
    let mut commit = Authorship { version, ..Authorship::default() };
    for line in bytes.split(|byte| *byte == b'\n') {
        let Ok(Action { txn, commit_info }) = serde_json::from_slice(line) else { continue };
        commit.transactions.extend(txn.map(|txn| (txn.app_id, txn.version)));
        if let Some(info) = commit_info {
            commit.operation = info.operation;
            commit.engine = info.engine_info.or(info.client_version);
        }
    }
    commit
}
