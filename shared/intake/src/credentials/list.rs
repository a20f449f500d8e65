//! A parsed list of credentials. It keeps digests, not secrets, and compares them in constant time.

use std::collections::HashMap;
use std::fmt;

use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};
use ticklake_core::OrgId;

const SHAPE: &str = r#"[{"org_id": "acme", "api_secret": "..."}]"#;

/// An org may be listed more than once, which is how its secret is rotated.
pub(super) struct List(HashMap<OrgId, Vec<[u8; 32]>>);

impl List {
    /// A bad entry is skipped, so that it locks out its own org and no other. A list of nothing
    /// but bad entries is a fault of the source.
    pub fn parse(text: &str) -> Result<Self, String> {
        // Read as a `Value`, because the errors of a typed parse quote what they found.
        let value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("the list is not JSON ({error}): use {SHAPE}"))?;
        let Value::Array(entries) = value else {
            return Err(format!("the list is not a JSON array: use {SHAPE}"));
        };
        let mut orgs: HashMap<_, Vec<_>> = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            match read_entry(entry) {
                Some((org, digest)) => orgs.entry(org).or_default().push(digest),
                None => tracing::warn!(
                    entry = index + 1,
                    "skipped a credential without a valid org_id and api_secret"
                ),
            }
        }
        if orgs.is_empty() && !entries.is_empty() {
            return Err(format!("no entry has a valid org_id and api_secret: use {SHAPE}"));
        }
        Ok(Self(orgs))
    }

    pub fn find(&self, key: &[u8], secret: &[u8]) -> Option<OrgId> {
        let sent: [u8; 32] = Sha256::digest(secret).into();
        let org: OrgId = std::str::from_utf8(key).ok()?.parse().ok()?;
        // An unknown org costs a comparison too, with a digest that no secret has.
        let known = self.0.get(&org).map_or(&[[0; 32]][..], Vec::as_slice);
        let matched = known.iter().fold(Choice::from(0), |any, digest| any | digest.ct_eq(&sent));
        bool::from(matched).then_some(org)
    }
}

fn read_entry(entry: &Value) -> Option<(OrgId, [u8; 32])> {
    let org = match entry.get("org_id")? {
        Value::String(org) => org.parse().ok()?,
        Value::Number(org) => org.to_string().parse().ok()?,
        _ => return None,
    };
    // HTTP drops the spaces around a header's value, so they cannot be part of a secret.
    let secret = entry.get("api_secret")?.as_str()?.trim();
    (!secret.is_empty()).then(|| (org, Sha256::digest(secret).into()))
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "List({} orgs)", self.0.len())
    }
}
