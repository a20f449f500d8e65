//! Text files as people save them.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

/// Decodes by the byte-order mark, else as UTF-8 where that is valid, else as Windows-1252.
pub fn decode(bytes: &[u8]) -> String {
    let unmarked: &Encoding = if std::str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    unmarked.decode(bytes).0.into_owned()
}
