//! How column names and mapping keys are spelled and compared.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The name under which a column is stored: Delta forbids these characters without column mapping.
pub fn stored(name: &str) -> String {
    name.replace([' ', ',', ';', '{', '}', '(', ')', '=', '\t', '\n'], "_")
}

/// Two names mean the same column when these are equal.
pub fn folded(name: &str) -> String {
    stored(name).nfc().collect::<String>().to_lowercase()
}

/// Upper case, without accents or outer spaces: SQL's `normalize`, and how mappings match.
pub fn normalize(text: &str) -> String {
    if text.is_ascii() {
        return text.trim().to_ascii_uppercase();
    }
    let bare: String = text.nfd().filter(|c| !is_combining_mark(*c)).collect();
    bare.trim().to_uppercase().nfc().collect()
}
