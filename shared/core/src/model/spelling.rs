//! Finds what a mistyped name was meant to be, for a "did you mean" in an error.

/// More slips of the keyboard than this make another name, and not a typo.
const MAX_EDITS: usize = 3;
/// Longer text is no name, and comparing it would take quadratic time.
const MAX_CHARS: usize = 200;

/// The name among `known` that is closest to `typed`, in any letter case, if any is close.
///
/// `silver.reserva` finds `silver.reservas`, and `key` finds `primary_key`. `silver.hotels` finds
/// neither.
pub fn nearest<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = comparable(typed);
    let scored = known.into_iter().filter_map(|name| {
        let distance = distance(&typed, &comparable(name.as_ref()))?;
        Some((distance, name))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

fn comparable(text: &str) -> String {
    text.chars().take(MAX_CHARS).flat_map(char::to_lowercase).collect()
}

/// The number of edits between two names; `None` where they are too unlike for a suggestion.
fn distance(typed: &str, name: &str) -> Option<usize> {
    let edits = strsim::damerau_levenshtein(typed, name);
    // Every short name is within three edits of every other.
    let length = typed.chars().count().max(name.chars().count());
    let is_typo = edits <= MAX_EDITS && 2 * edits < length;
    (is_typo || is_word_of(typed, name) || is_word_of(name, typed)).then_some(edits)
}

/// Whether `part` starts or ends `whole`, within one part of a dotted name.
fn is_word_of(part: &str, whole: &str) -> bool {
    let rest = whole.strip_prefix(part).or_else(|| whole.strip_suffix(part));
    part.len() >= 3 && rest.is_some_and(|rest| !rest.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn only_a_close_name_is_suggested() {
        let known = ["silver.reservas", "primary_key", "id"];
        assert_eq!(nearest("SILVER.reserva", known), Some("silver.reservas"));
        assert_eq!(nearest("key", known), Some("primary_key"));
        assert_eq!(nearest("silver.hotels", known), None);
        assert_eq!(nearest("silver.reservas.total", known), None);
        assert_eq!(nearest("uf", known), None);
    }
}
