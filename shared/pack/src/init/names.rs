//! What a column's name suggests of its role.

use ticklake_definition::names;

/// `hotelId` and `Hotel_ID` are both `HOTEL`, `ID`.
pub(crate) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(c);
    }
    let plain = names::normalize(&spaced);
    plain
        .split(|c: char| !c.is_alphanumeric())
        .filter(|w| !w.is_empty())
        .map(str::to_owned)
        .collect()
}

pub(crate) fn is_id_word(word: &str) -> bool {
    ["ID", "UUID", "GUID", "KEY", "PK", "CODE", "COD", "CODIGO"].contains(&word)
}

pub(crate) fn is_named_for_a_change(name: &str) -> bool {
    let stems =
        ["UPDAT", "MODIF", "LASTMOD", "LASTUPDAT", "CHANGED", "ALTERA", "ATUALIZ", "ACTUALIZ"];
    words(name).iter().any(|word| stems.iter().any(|stem| word.starts_with(stem)))
}

/// Lower for the name that more likely speaks of the whole row: `updated_at`, not `password_changed_at`.
pub(crate) fn particularity(name: &str) -> usize {
    words(name).len()
}
