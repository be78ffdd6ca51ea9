use std::borrow::Cow;

use encoding_rs::UTF_8;

use super::Unreadable;

/// UTF-8 with or without a byte order mark, or UTF-16 with one, as PowerShell's `>` writes it.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Unreadable> {
    let (text, encoding, is_damaged) = UTF_8.decode(bytes);
    let is_bad = |c| (c == '\0' && encoding == UTF_8) || (c == char::REPLACEMENT_CHARACTER && is_damaged);
    let Some((before, _)) = text.split_once(is_bad) else { return Ok(text) };
    let (line, what) = match encoding == UTF_8 {
        true => (Some(before.matches('\n').count() as u64 + 1), "not UTF-8 text"),
        false => (None, "damaged UTF-16 text"),
    };
    Err(Unreadable { line, reason: format!("{what}; save the file as UTF-8") })
}
