//! Fitting text into columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether the user has left colour on, by the convention of `NO_COLOR`.
pub fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn width(text: &str) -> usize {
    text.width()
}

/// The leading characters that fit into `room` columns.
fn fitting(characters: impl Iterator<Item = char>, room: usize) -> Vec<char> {
    let mut used = 0;
    let fits = |c: &char| {
        // A mark that takes no room of its own can widen the character before it.
        used += c.width().unwrap_or(0).max(1);
        used <= room
    };
    characters.take_while(fits).collect()
}

/// Cuts the middle out of text that is too wide: the ends of a path or a command say the most.
pub fn shorten(text: &str, room: usize) -> String {
    if width(text) <= room && text.len() <= 8 * room {
        return text.into();
    }
    let room = room.saturating_sub(1);
    let (head, tail) = (fitting(text.chars(), room / 2), fitting(text.chars().rev(), room - room / 2));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

pub fn pad(text: &str, room: usize) -> String {
    let text = shorten(text, room);
    let spare = room.saturating_sub(width(&text));
    text + &" ".repeat(spare)
}

/// Breaks text into lines, at spaces where it can, and shortens it to about `most` of them.
pub fn wrap(text: &str, room: usize, most: usize) -> Vec<String> {
    let room = room.max(2);
    let text = shorten(text, room * most.max(1));
    let (mut rest, mut lines) = (text.as_str(), Vec::new());
    while !rest.is_empty() {
        let full: usize =
            fitting(rest.chars(), room).iter().map(|c| c.len_utf8()).sum::<usize>().max(rest.ceil_char_boundary(1));
        let space = rest[..full].rfind(' ').filter(|&at| full < rest.len() && at > full / 2);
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
