//! Follows what the guarded program draws, so that a question can cover it and go without a trace.

use std::fmt::Write;
use std::num::NonZeroU16;

use crate::sys::panic::contain;

/// How many bytes of one escape sequence are held back while its end is awaited.
const MAX_HELD_BYTES: usize = 1 << 20;
/// Ends any escape sequence or synchronised update that is under way.
const INTERRUPT: &str = "\x18\x1b\\\x1b[?2026l";
/// Selects plain attributes and the ASCII character set, counts positions from the corner, and hides the cursor.
const NEUTRAL: &str = "\x1b[0m\x1b(B\x0f\x1b[?6l\x1b[?25l";
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const SHOW_CURSOR: &str = "\x1b[?25h";
const ENTER_ALTERNATE_SCREEN: &str = "\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &str = "\x1b[?1049l";
/// Suspends the kitty keyboard protocol, so that keys send their usual bytes.
const PUSH_PLAIN_KEYS: &str = "\x1b[>0u";
const POP_PLAIN_KEYS: &str = "\x1b[<u";

/// Where the output stands within an escape sequence or a UTF-8 character.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LexerState {
    /// The output is between sequences and between characters.
    Ground,
    /// This many bytes of a character are still to come.
    Character(u8),
    /// An ESC has come, and no final byte yet.
    Escape,
    /// The output is within a sequence that began with `ESC [`.
    ControlSequence,
    /// The output is within a string of any length, such as a window title.
    ControlString,
}

impl LexerState {
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (_, 0x1b) => Self::Escape,
            // CAN and SUB cancel any sequence.
            (_, 0x18 | 0x1a) => Self::Ground,
            (Self::ControlString, 0x07) | (Self::ControlSequence, 0x40..) => Self::Ground,
            (Self::ControlString | Self::ControlSequence, _) | (Self::Escape, ..0x30) => self,
            (Self::Escape, b'[') => Self::ControlSequence,
            (Self::Escape, b']' | b'P' | b'X' | b'^' | b'_') => Self::ControlString,
            (Self::Character(1), 0x80..0xc0) => Self::Ground,
            (Self::Character(left), 0x80..0xc0) => Self::Character(left - 1),
            // The leading ones of a character's first byte give its length.
            (_, 0xc2..0xf5) => Self::Character(byte.leading_ones() as u8 - 1),
            _ => Self::Ground,
        }
    }
}

/// The lines that are drawn over the program's screen.
struct Cover {
    /// Whether the lines are drawn on the program's own screen, which must then be repainted from the mirror.
    /// They normally go on the alternate screen, but the program may be using that itself.
    in_place: bool,
    /// The first row that has been drawn over.
    top: u16,
}

/// What the program has drawn. The methods give the bytes to write to the terminal, and write nothing themselves.
pub struct Screen {
    /// An emulated terminal that gets the same output as the real one.
    mirror: vt100::Parser,
    /// The numbers of rows and columns.
    extent: (u16, u16),
    lexer: LexerState,
    /// The start of a sequence or a character whose end has not come yet.
    held: Vec<u8>,
    /// The start of the sequence under way was too long to hold, and has been passed on.
    overlong: bool,
    /// The program has asked for the kitty keyboard protocol, which changes what keys send.
    encodes_keys: bool,
    cover: Option<Cover>,
}

/// The size for the mirror. It is bounded, so that a terminal that claims a huge size cannot make the mirror costly.
fn bounded((rows, columns): (u16, u16)) -> (NonZeroU16, NonZeroU16) {
    let bound = |length: u16| NonZeroU16::new(length.clamp(2, 1000)).unwrap_or(NonZeroU16::MIN);
    (bound(rows), bound(columns))
}

fn new_mirror(extent: (u16, u16)) -> vt100::Parser {
    let (rows, columns) = bounded(extent);
    vt100::Parser::new(rows, columns, 0)
}

/// Whether `output` holds `ESC [ > FLAGS u`, which switches the kitty keyboard protocol on.
fn asks_for_kitty_keys(output: &[u8]) -> bool {
    output
        .split(|&byte| byte == 0x1b)
        .skip(1)
        .filter_map(|sequence| sequence.strip_prefix(b"[>"))
        .any(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'u'))
}

impl Screen {
    /// `extent` is the numbers of rows and columns.
    pub fn new(extent: (u16, u16)) -> Self {
        Self {
            mirror: new_mirror(extent),
            extent,
            lexer: LexerState::Ground,
            held: Vec::new(),
            overlong: false,
            encodes_keys: false,
            cover: None,
        }
    }

    /// Runs `action` on the mirror. The mirror only serves to repaint, so after a panic a blank one takes its place.
    fn with_mirror<T: Default>(&mut self, action: impl FnOnce(&mut vt100::Parser) -> T) -> T {
        match contain(|| action(&mut self.mirror)) {
            Some(result) => result,
            None => {
                self.mirror = new_mirror(self.extent);
                T::default()
            }
        }
    }

    /// Takes in the program's output, and gives what may go to the terminal now. An unfinished sequence at the end is
    /// held back, so that a question is never drawn in the middle of one.
    pub fn feed(&mut self, output: &[u8]) -> Vec<u8> {
        let mut complete_length = 0;
        for (at, &byte) in output.iter().enumerate() {
            self.lexer = self.lexer.after(byte);
            if self.lexer == LexerState::Ground {
                complete_length = self.held.len() + at + 1;
            }
        }
        self.held.extend(output);
        if complete_length == 0 && (self.overlong || self.held.len() > MAX_HELD_BYTES) {
            self.overlong = true;
            return std::mem::take(&mut self.held);
        }
        let ready: Vec<u8> = self.held.drain(..complete_length).collect();
        self.encodes_keys |= asks_for_kitty_keys(&ready);
        if self.overlong {
            // The mirror has missed the start of the sequence, and would take its end for text.
            self.overlong = false;
        } else {
            self.with_mirror(|mirror| mirror.process(&ready));
        }
        ready
    }

    /// Gives the unfinished sequence that is still held back when the program ends.
    pub fn take_rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    pub fn resize(&mut self, extent: (u16, u16)) {
        self.extent = extent;
        let (rows, columns) = bounded(extent);
        self.with_mirror(|mirror| mirror.set_size(rows, columns));
        if let Some(cover) = &mut self.cover {
            // The terminal may have moved the lines, so every row has to be repainted.
            cover.top = 0;
        }
    }

    /// What to write to show the program's own content in `rows`.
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
        let cover = match self.cover.take() {
            Some(cover) => cover,
            None => {
                let in_place = self.mirror.screen().alternate_screen();
                out += INTERRUPT;
                out += if in_place { SAVE_CURSOR } else { ENTER_ALTERNATE_SCREEN };
                out += NEUTRAL;
                if self.encodes_keys {
                    out += PUSH_PLAIN_KEYS;
                }
                // The alternate screen starts blank, so all of the program's rows are painted onto it.
                Cover { in_place, top: if in_place { top } else { 0 } }
            }
        };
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
        let mut out = String::new();
        if self.encodes_keys {
            out += POP_PLAIN_KEYS;
        }
        if cover.in_place {
            out += &self.repaint(cover.top..self.extent.0);
            out += RESTORE_CURSOR;
        } else {
            out += LEAVE_ALTERNATE_SCREEN;
        }
        let mirror = self.mirror.screen();
        out += &mirror.attributes_formatted();
        if !mirror.hide_cursor() {
            out += SHOW_CURSOR;
        }
        out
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
            let mut screen = Screen::new((6, 20));
            let mut real = new_mirror((6, 20));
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
