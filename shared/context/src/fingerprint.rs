//! Short digests, by which a stage notices that something it depends on has changed.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// Changes when `value` does. A different answer from a later release costs a rebuild, no more.
pub fn fingerprint(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).unwrap_or_default();
    hex::encode(&Sha256::digest(json)[..16])
}
