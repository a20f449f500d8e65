//! A link to one file, which holds for a few minutes, and only while its share stands.

use chrono::{DateTime, TimeDelta, Utc};
use hmac::{Hmac, KeyInit, Mac};
use object_store::path::Path;
use serde::Deserialize;
use sha2::Sha256;
use ticklake_core::TableName;
use ticklake_core::model::layout;
use ticklake_core::model::table_id::Layer;

use crate::Share;

pub(crate) const ROUTE: &str = "/files/{share}/{expires}/{signature}/{table}/{columns}/{file}";
/// In place of a folder of copies.
pub(crate) const ALL_COLUMNS: &str = "all";
const LIFETIME: TimeDelta = TimeDelta::minutes(15);

#[derive(Deserialize)]
pub(crate) struct Link {
    pub share: String,
    /// In seconds since 1970.
    pub expires: i64,
    signature: String,
    table: TableName,
    columns: String,
    file: String,
}

impl Link {
    pub fn new(
        share: &Share,
        table: &TableName,
        columns: &str,
        file: &str,
        now: DateTime<Utc>,
    ) -> Self {
        let mut link = Self {
            share: share.locator(),
            expires: share.expires_at.min(now + LIFETIME).timestamp(),
            signature: String::new(),
            table: table.clone(),
            columns: columns.to_owned(),
            file: file.to_owned(),
        };
        link.signature = hex::encode(link.mac(share).finalize().into_bytes());
        link
    }

    pub fn url(&self, endpoint: &str) -> String {
        let Self { share, expires, signature, table, columns, file } = self;
        format!("{endpoint}/files/{share}/{expires}/{signature}/{table}/{columns}/{file}")
    }

    /// `None` unless `share` has signed it, and it still holds.
    pub fn key(&self, share: &Share, now: DateTime<Utc>) -> Option<Path> {
        self.mac(share).verify_slice(&hex::decode(&self.signature).ok()?).ok()?;
        let folder = match self.columns.as_str() {
            ALL_COLUMNS => layout::table(&share.scope, &Layer::Gold.table(&self.table)),
            columns => layout::shared_folder(&share.scope, &self.table, columns),
        };
        (now.timestamp() < self.expires).then(|| folder.join(self.file.as_str()))
    }

    fn mac(&self, share: &Share) -> Hmac<Sha256> {
        let Self { expires, table, columns, file, .. } = self;
        let mac = Hmac::new_from_slice(share.link_key.as_bytes());
        let signed = serde_json::json!([expires, table, columns, file]).to_string();
        mac.expect("HMAC takes a key of any length").chain_update(signed)
    }
}
