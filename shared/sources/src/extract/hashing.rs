//! Keeps the plain values of hashed columns out of the digests that a lake holds.

use ticklake_core::OrgId;
use ticklake_core::store::secret::{LakeSecret, ValueHasher};
use ticklake_definition::Column;

#[derive(Clone)]
pub(super) struct Hashing {
    hasher: ValueHasher,
    /// For the server's own hashes, which would otherwise confirm a guess at a value.
    salt: String,
}

/// One column under `protect: hash`.
#[derive(Clone)]
pub(super) struct Hashed {
    hashing: Hashing,
    is_whole_number: bool,
}

impl Hashing {
    pub fn new(secret: &LakeSecret, org: &OrgId) -> Self {
        let salt = hex::encode(&secret.derive(&format!("digests of {org}"))[..16]);
        Self { hasher: secret.value_hasher(org), salt }
    }

    pub fn of(&self, column: &Column) -> Hashed {
        Hashed { hashing: self.clone(), is_whole_number: column.is_whole_number() }
    }
}

impl Hashed {
    /// What the lake has in the value's place.
    pub fn hash(&self, text: &str) -> String {
        self.hashing.hasher.hash_as_text(text, self.is_whole_number)
    }

    /// SQL for 64 bits of the column that `name` names, and null for null.
    pub fn salted_sql(&self, name: &str, seed: i32) -> String {
        let text = format!("convert_to('{}{seed}:' || {name}::text, 'UTF8')", self.hashing.salt);
        format!("('x' || encode(substr(sha256({text}), 1, 8), 'hex'))::bit(64)::int8")
    }
}
