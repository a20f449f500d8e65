//! A share: the right to read one org's gold until some time. The lake has only its token's hash.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use ticklake_core::model::layout;
use ticklake_core::store::offboarding::Audit;
use ticklake_core::store::secret::random_text;
use ticklake_core::{Lake, Result, Scope};
use uuid::Uuid;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub id: Uuid,
    #[serde(flatten)]
    pub scope: Scope,
    /// Where its readers reach the server. No request's `Host` is trusted for that.
    pub endpoint: String,
    pub expires_at: DateTime<Utc>,
    /// Whether it has the columns that `personal` ones feed.
    pub personal: bool,
    pub created: Audit,
    token_hash: String,
    /// Signs its links. The token cannot, or its holder could sign one for any file.
    pub(crate) link_key: String,
}

impl Share {
    /// Also returns its token, which nothing keeps.
    pub fn new(
        scope: Scope,
        endpoint: String,
        expires_at: DateTime<Utc>,
        personal: bool,
        created: Audit,
    ) -> (Self, String) {
        let id = Uuid::new_v4();
        let mut share = Self {
            id,
            scope,
            endpoint,
            expires_at,
            personal,
            created,
            token_hash: String::new(),
            link_key: random_text(),
        };
        let token = format!("{}.{}", share.locator(), random_text());
        share.token_hash = hash(&token);
        (share, token)
    }

    pub async fn store(&self, lake: &Lake) -> Result<()> {
        lake.put(&layout::share(&self.scope, self.id), self).await
    }

    /// Its token and its links get nothing from then on.
    pub async fn revoke(&self, lake: &Lake) -> Result<()> {
        lake.delete(&layout::share(&self.scope, self.id)).await
    }

    /// Oldest first, and with those that have expired.
    pub async fn all(lake: &Lake, scope: &Scope) -> Result<Vec<Self>> {
        let mut shares = Vec::new();
        for object in lake.list(&layout::shares(scope)).await? {
            shares.extend(lake.get::<Self>(&object.location).await?);
        }
        shares.sort_by_key(|share| share.created.at);
        Ok(shares)
    }

    /// Says where its record is. It is no secret.
    pub(crate) fn locator(&self) -> String {
        format!("{}.{}.{}", self.scope.org, self.scope.pipeline, self.id.simple())
    }

    /// `None` unless it stands `now`.
    pub(crate) async fn at(lake: &Lake, locator: &str, now: DateTime<Utc>) -> Result<Option<Self>> {
        let [org, pipeline, id] = Vec::from_iter(locator.split('.'))[..] else { return Ok(None) };
        let (Ok(scope), Ok(id)) = (Scope::new(org, pipeline), id.parse()) else { return Ok(None) };
        let share = lake.get::<Self>(&layout::share(&scope, id)).await?;
        Ok(share.filter(|share| share.scope == scope && now < share.expires_at))
    }

    pub(crate) async fn of_token(
        lake: &Lake,
        token: &str,
        now: DateTime<Utc>,
    ) -> Result<Option<Self>> {
        let Some((locator, _)) = token.rsplit_once('.') else { return Ok(None) };
        let is_its =
            |share: &Self| share.token_hash.as_bytes().ct_eq(hash(token).as_bytes()).into();
        Ok(Self::at(lake, locator, now).await?.filter(is_its))
    }
}

fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
