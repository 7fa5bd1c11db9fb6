//! Text from the guarded program, made safe to show.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

/// Whether a character can act on a terminal, break a line, reorder text or go unseen.
pub fn is_unsafe_to_print(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Makes text safe to print, by spelling out as escapes the characters that could act on a terminal, and bytes that are
/// not UTF-8.
pub fn inert(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            if !is_unsafe_to_print(c) {
                shown.push(c);
            } else if c.is_ascii() {
                let _ = write!(shown, "{}", (c as u8).escape_ascii());
            } else {
                let _ = write!(shown, "{}", c.escape_unicode());
            }
        }
        let _ = write!(shown, "{}", chunk.invalid().escape_ascii());
    }
    shown
}

/// An argument as text. Bytes that are not UTF-8 are spelled out, so that different arguments stay different.
pub fn escape_invalid_utf8(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Cuts the middle out of text that has more than `max_chars` characters.
pub fn excerpt(text: &str, max_chars: usize) -> String {
    let mut starts = text.char_indices().map(|(at, _)| at);
    let head_end = starts.nth(max_chars / 2);
    let tail_start = starts.nth_back((max_chars / 2).saturating_sub(1));
    match (head_end, tail_start) {
        (Some(head), Some(tail)) => format!("{}…{}", &text[..head], &text[tail..]),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_act_is_escaped() {
        let name = OsStr::from_bytes(b"caf\xc3\xa9 \x1b[2J\n\xe2\x80\xae\xc2\x9b\xff");
        assert_eq!(inert(name), r"café \x1b[2J\n\u{202e}\u{9b}\xff");
    }
}
