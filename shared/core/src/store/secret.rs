//! The lake's one secret, which is kept apart from its tables.
//!
//! The keys of hashed columns are derived from it, and each scope's erasure secret is sealed under
//! it. A record beside the tables tells that there is one, so that a lake which has lost it stops.

use std::io::{self, Write};

use hmac::{Hmac, KeyInit, Mac};
use object_store::PutMode;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use siphasher::sip128::SipHasher24;

use crate::model::layout;
use crate::{Error, Lake, OrgId, Put, Result};

const HASH_PREFIX: &str = "tlh_";
const HASH_BYTES: usize = 16;

#[derive(Clone)]
pub struct LakeSecret(Hmac<Sha256>);

#[derive(PartialEq, Serialize, Deserialize)]
struct Check {
    check: String,
}

/// Terraform writes this.
#[derive(Deserialize)]
struct Location {
    secret_id: String,
}

impl LakeSecret {
    /// `None` for a lake that has never needed one.
    pub async fn read(lake: &Lake) -> Result<Option<Self>> {
        if let Some(known) = lake.secret.get() {
            return Ok(Some(known.clone()));
        }
        let Some(Check { check }) = lake.get(&layout::secret_check()).await? else {
            return Ok(None);
        };
        let place = Place::of(lake).await?;
        let secret = place.fetch().await?.map(|text| Self::from_text(&text));
        let secret = secret.filter(|it| it.check() == check).ok_or_else(|| place.lost())?;
        let _ = lake.secret.set(secret.clone());
        Ok(Some(secret))
    }

    /// For one who has something that was made with it.
    pub async fn require(lake: &Lake) -> Result<Self> {
        Self::read(lake).await?.ok_or_else(|| Error::SecretLost(layout::secret_check().to_string()))
    }

    pub async fn read_or_make(lake: &Lake) -> Result<Self> {
        if let Some(secret) = Self::read(lake).await? {
            return Ok(secret);
        }
        let place = Place::of(lake).await?;
        if place.fetch().await?.is_none() {
            place.store_first(&random_text()).await?;
        }
        let secret = Self::from_text(&place.fetch().await?.ok_or_else(|| place.lost())?);
        let own = Check { check: secret.check() };
        match lake.create(&layout::secret_check(), &own).await? {
            Put::Existing(first) if first != own => Err(place.lost()),
            _ => Ok(secret),
        }
    }

    /// One that is stored nowhere.
    pub fn temporary() -> Self {
        Self::from_text(&random_text())
    }

    fn from_text(text: &str) -> Self {
        Self(keyed(text.trim().as_bytes()))
    }

    /// Tells this secret from any other, and nothing else of it.
    pub fn check(&self) -> String {
        hex::encode(&self.derive("check")[..HASH_BYTES])
    }

    /// A key that serves one purpose, and says nothing of any other's.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        self.0.clone().chain_update(purpose).finalize().into_bytes().into()
    }

    pub fn value_hasher(&self, org: &OrgId) -> ValueHasher {
        let mut key = [0; 16];
        key.copy_from_slice(&self.derive(&format!("values of {org}"))[..16]);
        ValueHasher(SipHasher24::new_with_key(&key))
    }

    pub fn seal(&self, text: &str) -> String {
        let mut nonce = [0; NONCE_LEN];
        nonce.copy_from_slice(&uuid::Uuid::new_v4().as_bytes()[..NONCE_LEN]);
        let mut sealed = text.as_bytes().to_vec();
        self.cipher()
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::empty(),
                &mut sealed,
            )
            .expect("only 256 GiB are too much");
        hex::encode([&nonce[..], &sealed].concat())
    }

    /// `None` for what another secret has sealed.
    pub fn unseal(&self, sealed: &str) -> Option<String> {
        let mut bytes = hex::decode(sealed).ok()?;
        let (nonce, sealed) = bytes.split_at_mut_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let text = self.cipher().open_in_place(nonce, Aad::empty(), sealed).ok()?;
        String::from_utf8(text.to_vec()).ok()
    }

    fn cipher(&self) -> LessSafeKey {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &self.derive("sealing"));
        LessSafeKey::new(key.expect("the key has 32 bytes"))
    }
}

impl std::fmt::Debug for LakeSecret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("LakeSecret")
    }
}

/// 244 bits from the system's generator, in hex.
pub fn random_text() -> String {
    format!("{}{}", uuid::Uuid::new_v4().simple(), uuid::Uuid::new_v4().simple())
}

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// Gives what stands for a value under `protect: hash`, in one org.
///
/// SipHash-2-4 is a message authentication code that is made for short texts. With HMAC-SHA-256, hashing
/// one column of names takes as long as loading the whole table.
#[derive(Clone)]
pub struct ValueHasher(SipHasher24);

impl ValueHasher {
    /// Of every hash, in bytes of ASCII.
    pub const LENGTH: usize = HASH_PREFIX.len() + 2 * HASH_BYTES;

    /// A hash is known by its shape, and stays as it is. So no step can hash a value twice.
    pub fn hash(&self, text: &str, is_whole_number: bool) -> [u8; Self::LENGTH] {
        let mut hash = [0; Self::LENGTH];
        if Self::is_hash(text) {
            hash.copy_from_slice(text.as_bytes());
            return hash;
        }
        let number = is_whole_number.then(|| whole_number(text)).flatten();
        let mac = self.0.hash(number.as_deref().unwrap_or(text).as_bytes());
        let (prefix, digits) = hash.split_at_mut(HASH_PREFIX.len());
        prefix.copy_from_slice(HASH_PREFIX.as_bytes());
        hex::encode_to_slice(mac.as_bytes(), digits).expect("they fit");
        hash
    }

    pub fn hash_as_text(&self, text: &str, is_whole_number: bool) -> String {
        String::from_utf8_lossy(&self.hash(text, is_whole_number)).into_owned()
    }

    pub fn is_hash(text: &str) -> bool {
        // Without branches, which random digits would mislead.
        let is_digit = |byte: u8| byte.is_ascii_digit() | (b'a'..=b'f').contains(&byte);
        let are_digits = |text: &str| text.bytes().fold(true, |all, byte| all & is_digit(byte));
        text.len() == Self::LENGTH && text.strip_prefix(HASH_PREFIX).is_some_and(are_digits)
    }
}

/// `7` for ` 007` and for `7.00`.
fn whole_number(text: &str) -> Option<String> {
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let number = whole.parse::<i128>().ok().filter(|_| fraction.bytes().all(|byte| byte == b'0'));
    number.map(|number| number.to_string())
}

/// Where a lake keeps its secret: in Secrets Manager if it names a secret there, else in a file.
struct Place<'a> {
    lake: &'a Lake,
    secret_id: Option<String>,
}

impl<'a> Place<'a> {
    async fn of(lake: &'a Lake) -> Result<Self> {
        let location = lake.get::<Location>(&layout::secret_location()).await?;
        Ok(Self { lake, secret_id: location.map(|location| location.secret_id) })
    }

    async fn fetch(&self) -> Result<Option<String>> {
        let Some(id) = &self.secret_id else { return self.fetch_file().await };
        let manager = self.lake.secrets_manager()?;
        if let Some(text) = manager.get(id).await? {
            return Ok(Some(text));
        }
        // The lake had its secret before it had a better place for it.
        let Some(text) = self.fetch_file().await? else { return manager.get(id).await };
        manager.put_first(id, &text).await?;
        let moved = manager.get(id).await?;
        if moved.as_ref() == Some(&text) {
            self.lake.delete(&layout::secret_file()).await?;
        }
        Ok(moved)
    }

    async fn fetch_file(&self) -> Result<Option<String>> {
        let bytes = self.lake.get_bytes(&layout::secret_file()).await?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Does nothing where another process has been quicker.
    async fn store_first(&self, text: &str) -> Result<()> {
        if let Some(id) = &self.secret_id {
            return self.lake.secrets_manager()?.put_first(id, text).await;
        }
        let key = layout::secret_file();
        if let Some(path) = self.lake.local_path(&key) {
            return Ok(create_private_file(&path, text)?);
        }
        let content = text.to_owned().into();
        match self.lake.store().put_opts(&key, content, PutMode::Create.into()).await {
            Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn lost(&self) -> Error {
        let file = || self.lake.address(&layout::secret_file()).1;
        Error::SecretLost(self.secret_id.clone().unwrap_or_else(file))
    }
}

/// No other user can read it at any moment, and it is on the disk before anything depends on it.
fn create_private_file(path: &std::path::Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => folder.ancestors().take(2).try_for_each(|it| std::fs::File::open(it)?.sync_all()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A lake's new rows must join its old ones. The expected digits are OpenSSL's.
    #[test]
    fn a_values_hash_is_the_same_in_every_release() {
        let hasher = LakeSecret::from_text("a secret").value_hasher(&"acme".parse().unwrap());
        let of_text = hasher.hash_as_text("ana@example.com", false);
        assert_eq!(of_text, "tlh_c6df3d0a77e177db11d359d1e9256c28");
        assert_eq!(hasher.hash_as_text("007", true), "tlh_f884c9a2c3b402ea1bd66bd1b5a5b10e");
    }
}
