//! Tells apart what a terminal sends: typing, pastes, the mouse, and its own reports.

use std::time::{Duration, Instant};

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// A paste is given up if no more of it has come for this long, so that keys count again.
const PASTE_TIMEOUT: Duration = Duration::from_secs(1);
/// A paste is also given up once it has more bytes than this.
const MAX_PASTE_BYTES: usize = 1 << 20;

/// One piece of what a terminal sends.
#[derive(Debug, PartialEq, Eq)]
pub enum InputEvent {
    /// The keys that came together in one read.
    Typing(Vec<u8>),
    /// Esc or Ctrl-C.
    Cancel,
    /// The text of a whole bracketed paste.
    Paste(Vec<u8>),
    Mouse,
    /// A reply to a query, or a change of focus.
    Report(Vec<u8>),
}

/// Puts the text of a paste back between the marks with which the terminal has sent it.
pub fn bracketed(text: &[u8]) -> Vec<u8> {
    [PASTE_START, text, PASTE_END].concat()
}

/// A paste whose end has not come yet.
struct PartialPaste {
    text: Vec<u8>,
    last_byte_at: Instant,
}

/// Splits a terminal's input into events. A paste may span several reads.
#[derive(Default)]
pub struct InputParser {
    paste: Option<PartialPaste>,
}

impl InputParser {
    /// Takes the bytes of one read from the terminal, and gives the events that they complete.
    pub fn split(&mut self, mut bytes: &[u8], now: Instant) -> Vec<InputEvent> {
        if let Some(paste) = &self.paste
            && (now > paste.last_byte_at + PASTE_TIMEOUT || paste.text.len() > MAX_PASTE_BYTES)
        {
            self.paste = None;
        }
        let mut events = Vec::new();
        while let Some((&first, rest)) = bytes.split_first() {
            if let Some(paste) = &mut self.paste {
                paste.text.push(first);
                paste.last_byte_at = now;
                bytes = rest;
                if let Some(whole) = paste.text.strip_suffix(PASTE_END) {
                    events.push(InputEvent::Paste(whole.into()));
                    self.paste = None;
                }
            } else if let Some(rest) = bytes.strip_prefix(PASTE_START) {
                self.paste = Some(PartialPaste { text: Vec::new(), last_byte_at: now });
                bytes = rest;
            } else {
                let (sequence, rest) = bytes.split_at(length_of_first(bytes));
                bytes = rest;
                match (classify(sequence), events.last_mut()) {
                    (InputEvent::Typing(keys), Some(InputEvent::Typing(earlier))) => earlier.extend(keys),
                    (event, _) => events.push(event),
                }
            }
        }
        events
    }
}

/// The length of the first byte or escape sequence. A sequence that is cut short counts as single keys.
fn length_of_first(bytes: &[u8]) -> usize {
    let end_of_string = || (2..bytes.len()).find(|&at| bytes[at] == 0x07 || bytes[..=at].ends_with(b"\x1b\\"));
    let last_index = match bytes {
        // The oldest form of mouse report has three raw bytes after its final `M`.
        [0x1b, b'[', b'M', _, _, _, ..] => Some(5),
        [0x1b, b'[', ..] => (2..bytes.len()).find(|&at| bytes[at] >= 0x40),
        [0x1b, b']' | b'P' | b'_', ..] => end_of_string(),
        [0x1b, b'O', _, ..] => Some(2),
        _ => None,
    };
    match (last_index, bytes) {
        (Some(last_index), _) => last_index + 1,
        // A key that is pressed with Alt comes after an ESC.
        (None, [0x1b, next, ..]) if *next != 0x1b => 2,
        (None, _) => 1,
    }
}

fn classify(sequence: &[u8]) -> InputEvent {
    match sequence {
        // The longer forms are those of the kitty protocol and of xterm's `modifyOtherKeys`.
        b"\x1b" | b"\x03" | b"\x1b[27u" | b"\x1b[27;1u" | b"\x1b[99;5u" | b"\x1b[27;5;99~" => InputEvent::Cancel,
        // F3 with a modifier looks like a report of the cursor's position.
        [0x1b, b'[', b'1', b';', b'2'..=b'8', b'R'] => InputEvent::Typing(sequence.into()),
        [0x1b, b'[', b'<' | b'M', ..] | [0x1b, b'[', .., b'M'] => InputEvent::Mouse,
        [0x1b, b'[', b'?' | b'>', ..]
        | [0x1b, b'[', .., b'c' | b'R' | b'n' | b't' | b'y' | b'I' | b'O']
        | [0x1b, b']' | b'P' | b'_', _, ..] => InputEvent::Report(sequence.into()),
        _ => InputEvent::Typing(sequence.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::InputEvent::*;
    use super::*;

    #[test]
    fn a_key_does_not_hide_behind_a_report() {
        let events =
            InputParser::default().split(b"\x1b[Iy\r\x1b]11;rgb\x1b\\\x1b[<0;1;1M\x1b[A\x1b]y\x03\x1b", Instant::now());
        let bytes = |text: &str| text.as_bytes().to_vec();
        let expected = [
            Report(bytes("\x1b[I")),
            Typing(bytes("y\r")),
            Report(bytes("\x1b]11;rgb\x1b\\")),
            Mouse,
            Typing(bytes("\x1b[A\x1b]y")),
            Cancel,
            Cancel,
        ];
        assert_eq!(events, expected);
    }

    #[test]
    fn a_paste_is_whole_however_it_arrives_and_is_not_awaited_for_ever() {
        let mut input = InputParser::default();
        let now = Instant::now();
        assert_eq!(input.split(b"\x1b[200~o\r\x1b[2", now), []);
        assert_eq!(input.split(b"01~\x1b[200~cut", now), [Paste(b"o\r".into())]);
        assert_eq!(input.split(b"\x03", now + 2 * PASTE_TIMEOUT), [Cancel]);
    }
}
