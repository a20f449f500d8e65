//! Text files are UTF-8, unless a byte-order mark or the user says otherwise.

pub use encoding_rs::Encoding;
use encoding_rs::UTF_8;

/// Where the first bytes are that do not decode.
#[derive(Debug, PartialEq, Eq)]
pub struct Undecodable {
    pub line: usize,
    pub encoding: &'static str,
}

pub fn decode(bytes: &[u8], stated: Option<&'static Encoding>) -> Result<String, Undecodable> {
    let (text, encoding, has_errors) = stated.unwrap_or(UTF_8).decode(bytes);
    if !has_errors {
        return Ok(text.into_owned());
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    Err(Undecodable { line: 1 + line_ends(before.as_bytes()), encoding: encoding.name() })
}

/// For a file that has no setting for its encoding.
pub fn decode_unicode(bytes: &[u8]) -> Result<String, String> {
    decode(bytes, None).map_err(|Undecodable { line, encoding }| {
        format!("line {line} is not {encoding}: save the file as UTF-8")
    })
}

/// By any of the names that browsers know.
pub fn encoding(name: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        format!("{name:?} is no encoding: write one such as windows-1252, macintosh or utf-16le")
    })
}

/// LF, CRLF and CR count as one each.
pub fn line_ends(text: &[u8]) -> usize {
    let is_end = |at: &usize| match text[*at] {
        b'\n' => true,
        b'\r' => text.get(at + 1) != Some(&b'\n'),
        _ => false,
    };
    (0..text.len()).filter(is_end).count()
}
