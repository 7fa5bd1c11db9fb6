//! Tells apart what a terminal sends: typing, pastes, the mouse, and its own reports.

use std::time::{Duration, Instant};

const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// A paste whose end has not come after this long is given up, so that keys count again.
const PASTE_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PASTED: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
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

/// A paste as the terminal has sent it.
pub fn bracketed(text: &[u8]) -> Vec<u8> {
    [PASTE_START, text, PASTE_END].concat()
}

#[derive(Default)]
pub struct Input {
    /// A paste so far, and when its last part came.
    paste: Option<(Vec<u8>, Instant)>,
}

impl Input {
    /// Takes what one read from the terminal gave.
    pub fn split(&mut self, mut bytes: &[u8], now: Instant) -> Vec<Event> {
        self.paste.take_if(|(text, last)| now > *last + PASTE_PATIENCE || text.len() > MOST_PASTED);
        let mut events = Vec::new();
        while let Some((&first, rest)) = bytes.split_first() {
            if let Some((text, last)) = &mut self.paste {
                text.push(first);
                (*last, bytes) = (now, rest);
                if let Some(whole) = text.strip_suffix(PASTE_END) {
                    events.push(Event::Paste(whole.into()));
                    self.paste = None;
                }
            } else if let Some(rest) = bytes.strip_prefix(PASTE_START) {
                (self.paste, bytes) = (Some((Vec::new(), now)), rest);
            } else {
                let sequence;
                (sequence, bytes) = bytes.split_at(length_of_first(bytes));
                match (classify(sequence), events.last_mut()) {
                    (Event::Typing(keys), Some(Event::Typing(earlier))) => earlier.extend(keys),
                    (event, _) => events.push(event),
                }
            }
        }
        events
    }
}

/// The length of the first byte or escape sequence. One that is cut short counts as single keys.
fn length_of_first(bytes: &[u8]) -> usize {
    let end_of_text = || (2..bytes.len()).find(|&at| bytes[at] == 0x07 || bytes[..=at].ends_with(b"\x1b\\"));
    let last = match bytes {
        [0x1b, b'[', b'M', _, _, _, ..] => Some(5),
        [0x1b, b'[', ..] => (2..bytes.len()).find(|&at| bytes[at] >= 0x40),
        [0x1b, b']' | b'P' | b'_', ..] => end_of_text(),
        [0x1b, b'O', _, ..] => Some(2),
        _ => None,
    };
    match (last, bytes) {
        (Some(last), _) => last + 1,
        (None, [0x1b, next, ..]) if *next != 0x1b => 2,
        (None, _) => 1,
    }
}

fn classify(sequence: &[u8]) -> Event {
    match sequence {
        // The longer forms are those of the kitty protocol and of xterm's `modifyOtherKeys`.
        b"\x1b" | b"\x03" | b"\x1b[27u" | b"\x1b[27;1u" | b"\x1b[99;5u" | b"\x1b[27;5;99~" => Event::Cancel,
        // F3 with a modifier looks like a report of the cursor's position.
        [0x1b, b'[', b'1', b';', b'2'..=b'8', b'R'] => Event::Typing(sequence.into()),
        [0x1b, b'[', b'<' | b'M', ..] | [0x1b, b'[', .., b'M'] => Event::Mouse,
        [0x1b, b'[', b'?' | b'>', ..]
        | [0x1b, b'[', .., b'c' | b'R' | b'n' | b't' | b'y' | b'I' | b'O']
        | [0x1b, b']' | b'P' | b'_', _, ..] => Event::Report(sequence.into()),
        _ => Event::Typing(sequence.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    #[test]
    fn a_key_does_not_hide_behind_a_report() {
        let events =
            Input::default().split(b"\x1b[Iy\r\x1b]11;rgb\x1b\\\x1b[<0;1;1M\x1b[A\x1b]y\x03\x1b", Instant::now());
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
        let (mut input, now) = (Input::default(), Instant::now());
        assert_eq!(input.split(b"\x1b[200~o\r\x1b[2", now), []);
        assert_eq!(input.split(b"01~\x1b[200~cut", now), [Paste(b"o\r".into())]);
        assert_eq!(input.split(b"\x03", now + 2 * PASTE_PATIENCE), [Cancel]);
    }
}
