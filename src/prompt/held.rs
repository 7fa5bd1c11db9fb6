//! Typing that is meant for the program, while a question covers its screen.
//!
//! No key may reach a program whose current screen the user cannot see: it could be showing a question of its
//! own. So keys are held, and passed on afterwards only if the program has drawn nothing new.

use std::time::{Duration, Instant};

use super::input::{InputEvent, InputParser};

/// The user may not have seen what the program has drawn within this time before a question.
const TIME_TO_SEE: Duration = Duration::from_secs(1);
/// Once this many bytes have been typed, no more are held, and all are dropped.
const MAX_HELD_BYTES: usize = 1 << 20;

/// What becomes of the keys that were typed during a question and were no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StrayKeys {
    /// Nothing was typed.
    Nothing,
    /// The program will get the keys when its screen is back.
    Held,
    Dropped,
}

/// The keys that have been typed since the program's screen was covered.
pub struct HeldKeys {
    keys: Vec<u8>,
    /// The program has drawn something that the user may not have seen.
    screen_is_unseen: bool,
}

impl HeldKeys {
    /// `drawn_at` is when the program last drew, or `None` if the user has pressed a key since.
    pub fn new(drawn_at: Option<Instant>, now: Instant) -> Self {
        Self { keys: Vec::new(), screen_is_unseen: drawn_at.is_some_and(|drawn_at| now < drawn_at + TIME_TO_SEE) }
    }

    pub fn hold(&mut self, keys: &[u8]) {
        if self.keys.len() < MAX_HELD_BYTES {
            self.keys.extend(keys);
        }
    }

    /// Notes that the program has drawn, or may have drawn, behind the question.
    pub fn mark_screen_unseen(&mut self) {
        self.screen_is_unseen = true;
    }

    pub fn is_screen_unseen(&self) -> bool {
        self.screen_is_unseen
    }

    /// Whether the keys are text for the program: they hold a paste or a word of four letters, and no arrow or
    /// control key. Fewer letters were probably meant for the guard's question, and an arrow or a control key could
    /// choose something in a dialog that the program is about to show.
    fn are_text(&self) -> bool {
        let is_word = |word: &[u8]| word.iter().filter(|key| !key.is_ascii_digit()).count() > 3;
        let is_control = |key: &u8| key.is_ascii_control() && !b"\r\n\t\x08\x7f".contains(key);
        let mut has_text = false;
        for event in InputParser::default().split(&self.keys, Instant::now()) {
            match event {
                InputEvent::Paste(_) => has_text = true,
                InputEvent::Typing(keys) if !keys.iter().any(is_control) => {
                    has_text |= keys.split(u8::is_ascii_whitespace).any(is_word);
                }
                _ => return false,
            }
        }
        has_text
    }

    /// What would become of the keys if the program's screen came back now.
    pub fn outcome(&self) -> StrayKeys {
        if self.keys.is_empty() {
            StrayKeys::Nothing
        } else if self.screen_is_unseen || !self.are_text() || self.keys.len() >= MAX_HELD_BYTES {
            StrayKeys::Dropped
        } else {
            StrayKeys::Held
        }
    }

    /// The keys that may go to the program, now that its screen shows again.
    pub fn release(self) -> Vec<u8> {
        if self.outcome() == StrayKeys::Held { self.keys } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_pass_only_to_a_screen_that_the_user_has_seen() {
        let start = Instant::now();
        let passed = |drawn: Option<Instant>, draws: bool, keys: &str| {
            let mut held = HeldKeys::new(drawn, start + 2 * TIME_TO_SEE);
            held.hold(keys.as_bytes());
            if draws {
                held.mark_screen_unseen();
            }
            held.release() == keys.as_bytes()
        };
        assert!(passed(None, false, "yes please\r") && passed(Some(start), false, "carry on"));
        assert!(!passed(None, true, "carry on") && !passed(Some(start + 2 * TIME_TO_SEE), false, "carry on"));
        for reply in ["y", "\r", "Yes\r", "1", "y\ry\r", "a", "yo", "\x1b[B\r", "word\x1a"] {
            assert!(!passed(None, false, reply), "{reply:?}");
        }
    }
}
