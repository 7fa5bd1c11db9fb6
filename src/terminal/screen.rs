//! Follows what the guarded program draws, so that a question can cover it and go without a trace.

use std::fmt::Write;
use std::num::NonZeroU16;

use crate::sys::panic::contain;

/// The most of one escape sequence that is held back until it is whole.
const MOST_HELD: usize = 1 << 20;
/// Ends any sequence or synchronised update that is under way.
const INTERRUPT: &str = "\x18\x1b\\\x1b[?2026l";
/// Plain attributes, the ASCII character set, positions from the corner, and no cursor.
const NEUTRAL: &str = "\x1b[0m\x1b(B\x0f\x1b[?6l\x1b[?25l";

/// Where the output stands within an escape sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lexer {
    Ground,
    /// This many bytes of a character are still to come.
    Character(u8),
    Escape,
    Control,
    Text,
}

impl Lexer {
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (_, 0x1b) => Self::Escape,
            (_, 0x18 | 0x1a) | (Self::Text, 0x07) | (Self::Control, 0x40..) | (Self::Character(1), 0x80..0xc0) => {
                Self::Ground
            }
            (Self::Text | Self::Control, _) | (Self::Escape, ..0x30) => self,
            (Self::Escape, b'[') => Self::Control,
            (Self::Escape, b']' | b'P' | b'X' | b'^' | b'_') => Self::Text,
            (Self::Character(left), 0x80..0xc0) => Self::Character(left - 1),
            (_, 0xc2..0xf5) => Self::Character(byte.leading_ones() as u8 - 1),
            _ => Self::Ground,
        }
    }
}

struct Cover {
    /// The program is on the alternate screen, so that cannot be used to keep its screen safe.
    in_place: bool,
    /// The first row that has been drawn over.
    top: u16,
}

pub struct Screen {
    mirror: vt100::Parser,
    extent: (u16, u16),
    lexer: Lexer,
    held: Vec<u8>,
    /// The start of the sequence under way was too long to hold.
    overlong: bool,
    /// The program has asked for the kitty keyboard protocol, which changes what keys send.
    encodes_keys: bool,
    cover: Option<Cover>,
}

/// The mirror is given a size that no terminal's claim can make costly.
fn bounded((rows, columns): (u16, u16)) -> (NonZeroU16, NonZeroU16) {
    let bound = |length: u16| NonZeroU16::new(length.clamp(2, 1000)).unwrap_or(NonZeroU16::MIN);
    (bound(rows), bound(columns))
}

fn new_mirror(extent: (u16, u16)) -> vt100::Parser {
    let (rows, columns) = bounded(extent);
    vt100::Parser::new(rows, columns, 0)
}

impl Screen {
    pub fn new(extent: (u16, u16)) -> Self {
        Self {
            mirror: new_mirror(extent),
            extent,
            lexer: Lexer::Ground,
            held: Vec::new(),
            overlong: false,
            encodes_keys: false,
            cover: None,
        }
    }

    /// The mirror only serves to repaint, so a fault in it costs a blank one and nothing more.
    fn with_mirror<T: Default>(&mut self, action: impl FnOnce(&mut vt100::Parser) -> T) -> T {
        contain(|| action(&mut self.mirror)).unwrap_or_else(|| {
            self.mirror = new_mirror(self.extent);
            T::default()
        })
    }

    /// Takes in the program's output, and gives the part of it that ends between two sequences.
    pub fn feed(&mut self, output: &[u8]) -> Vec<u8> {
        let mut whole = 0;
        for (at, &byte) in output.iter().enumerate() {
            self.lexer = self.lexer.after(byte);
            if self.lexer == Lexer::Ground {
                whole = self.held.len() + at + 1;
            }
        }
        self.held.extend(output);
        if whole == 0 && (self.overlong || self.held.len() > MOST_HELD) {
            self.overlong = true;
            return std::mem::take(&mut self.held);
        }
        let ready: Vec<u8> = self.held.drain(..whole).collect();
        self.encodes_keys |= ready
            .split(|&byte| byte == 0x1b)
            .skip(1)
            .filter_map(|sequence| sequence.strip_prefix(b"[>"))
            .any(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'u'));
        if !std::mem::take(&mut self.overlong) {
            self.with_mirror(|mirror| mirror.process(&ready));
        }
        ready
    }

    /// What is left of an unfinished sequence when the program ends.
    pub fn take_rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    pub fn resize(&mut self, extent: (u16, u16)) {
        self.extent = extent;
        let (rows, columns) = bounded(extent);
        self.with_mirror(|mirror| mirror.set_size(rows, columns));
        self.cover.iter_mut().for_each(|cover| cover.top = 0);
    }

    fn repaint(&mut self, rows: std::ops::Range<u16>) -> String {
        let columns = bounded(self.extent).1.get();
        self.with_mirror(|mirror| {
            let all = (0..).zip(mirror.screen().rows_formatted(0, columns));
            all.filter(|(row, _)| rows.contains(row))
                .map(|(row, text)| format!("\x1b[{};1H\x1b[0m\x1b[2K{text}", row + 1))
                .collect()
        })
    }

    /// What to write to show `lines` at the bottom. No line break is used, so nothing scrolls.
    pub fn cover(&mut self, lines: &[String]) -> String {
        let top = self.extent.0.saturating_sub(lines.len() as u16);
        let mut out = String::new();
        let cover = self.cover.take().unwrap_or_else(|| {
            let in_place = self.mirror.screen().alternate_screen();
            out = format!("{INTERRUPT}{}{NEUTRAL}", if in_place { "\x1b7" } else { "\x1b[?1049h" });
            out += if self.encodes_keys { "\x1b[>0u" } else { "" };
            Cover { in_place, top: if in_place { top } else { 0 } }
        });
        out += &self.repaint(cover.top..top);
        for (row, line) in (top..self.extent.0).zip(lines) {
            let _ = write!(out, "\x1b[{};1H\x1b[0m\x1b[2K{line}", row + 1);
        }
        self.cover = Some(Cover { top, ..cover });
        out
    }

    /// What to write to bring back the program's screen, cursor and attributes.
    pub fn uncover(&mut self) -> String {
        let Some(cover) = self.cover.take() else { return String::new() };
        let keys = if self.encodes_keys { "\x1b[<u" } else { "" };
        let screen =
            if cover.in_place { self.repaint(cover.top..self.extent.0) + "\x1b8" } else { "\x1b[?1049l".into() };
        let mirror = self.mirror.screen();
        format!(
            "{keys}{screen}{}{}",
            mirror.attributes_formatted(),
            if mirror.hide_cursor() { "" } else { "\x1b[?25h" }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_only_ever_cut_between_sequences() {
        let mut screen = Screen::new((24, 80));
        assert_eq!(screen.feed(b"a\x1b[3"), b"a");
        assert_eq!(screen.feed(b"1m\xe6\x97"), b"\x1b[31m");
        assert_eq!(screen.feed(b"\xa5\x1b]0;title"), "日".as_bytes());
        assert_eq!(screen.feed(b"\x1b\\b"), b"\x1b]0;title\x1b\\b");
    }

    #[test]
    fn uncovering_restores_either_screen() {
        for start in ["", "\x1b[?1049h"] {
            let (mut screen, mut real) = (Screen::new((6, 20)), new_mirror((6, 20)));
            real.process(
                &screen.feed(format!("{start}top\x1b[5;1H\x1b[32mgreen\x1b[6;3H\x1b[1mlast\x1b[2;4H").as_bytes()),
            );
            let before = real.screen().state_formatted();
            real.process(screen.cover(&["QUESTION".into(), "KEYS".into()]).as_bytes());
            assert_eq!(real.screen().contents(), "top\n\n\n\nQUESTION\nKEYS");
            real.process(screen.uncover().as_bytes());
            assert_eq!(real.screen().state_formatted(), before);
        }
    }
}
