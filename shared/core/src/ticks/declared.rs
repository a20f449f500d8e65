//! What a sender declared when it asked for a presigned PUT. The PUT is signed with it as object
//! metadata, so whoever admits the ZIP holds the manifest to the same headers.

use object_store::path::Path;
use object_store::{Attribute, GetOptions, ObjectMeta};

use crate::ticks::admission::Headers;
use crate::{Lake, Result};

const MODE: &str = "ticklake-mode";
const DT: &str = "ticklake-dt";
const PROJECT_ID: &str = "ticklake-project-id";
const SHA256: &str = "ticklake-sha256";

/// Empty for a ZIP that arrived any other way.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    pub headers: Headers,
    /// Of the whole ZIP, in hex. The PUT is bound to it too, so the store has checked it.
    pub sha256: Option<String>,
}

impl Declared {
    /// The object's metadata, by name.
    pub fn metadata(&self) -> Vec<(&'static str, String)> {
        let values = [
            (MODE, self.headers.mode.map(|mode| mode.to_string())),
            (DT, self.headers.dt.as_ref().map(ToString::to_string)),
            (PROJECT_ID, self.headers.project_id.clone()),
            (SHA256, self.sha256.clone()),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// The object at `key` and what was declared of it, in one request.
    pub async fn head(lake: &Lake, key: &Path) -> Result<Option<(ObjectMeta, Self)>> {
        let found = match lake.store().get_opts(key, GetOptions::new().with_head(true)).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            other => other?,
        };
        let text = |name: &'static str| {
            found.attributes.get(&Attribute::Metadata(name.into())).map(|value| value.to_string())
        };
        let headers = Headers {
            tick: None,
            mode: text(MODE).and_then(|mode| mode.parse().ok()),
            dt: text(DT).and_then(|dt| dt.parse().ok()),
            project_id: text(PROJECT_ID),
        };
        let declared = Self { headers, sha256: text(SHA256) };
        // A prefixed store answers with the full key.
        Ok(Some((ObjectMeta { location: key.clone(), ..found.meta }, declared)))
    }

    /// The declared headers, and `others` where nothing was declared.
    pub fn or(self, others: &Headers) -> Headers {
        let others = others.clone();
        Headers {
            tick: others.tick,
            mode: self.headers.mode.or(others.mode),
            dt: self.headers.dt.or(others.dt),
            project_id: self.headers.project_id.or(others.project_id),
        }
    }
}
