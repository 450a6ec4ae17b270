//! Text that is safe to show, or to read back as SQL.

use std::borrow::Cow;

use crate::script::checkpoint::table::quote;
use crate::sqlite::is_keyword;

/// Spells out the control characters that are not `harmless`, so that data cannot drive a terminal.
pub(crate) fn defuse(bytes: &[u8], harmless: fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for c in String::from_utf8_lossy(bytes).chars() {
        if c.is_control() && !harmless(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
    }
    shown
}

pub(super) fn put_hex(line: &mut Vec<u8>, bytes: &[u8]) {
    let digits = |byte: &u8| [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[half as usize]);
    line.extend(b"X'");
    line.extend(bytes.iter().flat_map(digits));
    line.push(b'\'');
}

pub(super) fn identifier(name: &str) -> Cow<'_, str> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && name.starts_with(|c: char| !c.is_ascii_digit());
    if is_word && !is_keyword(name) { name.into() } else { quote(name).into() }
}
