//! Fitting text into columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether the user has left colour on, by the convention of `NO_COLOR`.
pub fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// How many columns of a terminal the text takes.
pub fn width(text: &str) -> usize {
    text.width()
}

/// The leading characters that fit into `columns` columns.
fn take_fitting(characters: impl Iterator<Item = char>, columns: usize) -> Vec<char> {
    let mut used = 0;
    let mut fitting = Vec::new();
    for c in characters {
        // A mark that takes no column of its own can widen the character before it.
        used += c.width().unwrap_or(0).max(1);
        if used > columns {
            break;
        }
        fitting.push(c);
    }
    fitting
}

/// Cuts the middle out of text that is too wide: the ends of a path or a command say the most.
pub fn shorten(text: &str, columns: usize) -> String {
    // The limit on bytes catches text that is long with characters of no width.
    if width(text) <= columns && text.len() <= 8 * columns {
        return text.into();
    }
    let columns = columns.saturating_sub(1);
    let head = take_fitting(text.chars(), columns / 2);
    let tail = take_fitting(text.chars().rev(), columns - columns / 2);
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Shortens text, or fills it up with spaces, to the given width.
pub fn pad(text: &str, columns: usize) -> String {
    let text = shorten(text, columns);
    let spare = columns.saturating_sub(width(&text));
    text + &" ".repeat(spare)
}

/// Breaks text into lines, at spaces where it can, and shortens it to about `max_lines` of them.
pub fn wrap(text: &str, columns: usize, max_lines: usize) -> Vec<String> {
    let columns = columns.max(2);
    let text = shorten(text, columns * max_lines.max(1));
    let mut rest = text.as_str();
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let fitting_bytes: usize = take_fitting(rest.chars(), columns).iter().map(|c| c.len_utf8()).sum();
        // Each line takes at least one character.
        let full = fitting_bytes.max(rest.ceil_char_boundary(1));
        // A line that must be broken is broken at its last space, if that lies in its second half.
        let space = if full < rest.len() { rest[..full].rfind(' ').filter(|&at| at > full / 2) } else { None };
        let (line, after) = rest.split_at(space.map_or(full, |at| at + 1));
        lines.push(line.into());
        rest = after;
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_never_overflow() {
        assert_eq!(shorten("/home/me/projects/file.txt", 11), "/home…e.txt");
        assert_eq!(pad("日本語のファイル", 8), "日…イル ");
        assert_eq!(wrap("one two three four", 9, 3), ["one two ", "three ", "four"]);
    }
}
