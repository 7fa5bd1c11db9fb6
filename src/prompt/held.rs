//! Typing that is meant for the program, while a question covers its screen.
//!
//! No key may reach a program whose current screen the user cannot see: it could be showing a question of its
//! own. So keys are held, and passed on afterwards only if the program has drawn nothing new.

use std::time::{Duration, Instant};

use super::input::{Event, Input};

/// What the program has drawn this shortly before a question may not have been seen.
const GLANCE: Duration = Duration::from_secs(1);
const MOST_HELD: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Nothing was typed.
    Nothing,
    Held,
    Dropped,
}

pub struct HeldKeys {
    keys: Vec<u8>,
    screen_is_unseen: bool,
}

impl HeldKeys {
    /// `drawn` is when the program last drew, unless the user has pressed a key since.
    pub fn new(drawn: Option<Instant>, now: Instant) -> Self {
        Self { keys: Vec::new(), screen_is_unseen: drawn.is_some_and(|drawn| now < drawn + GLANCE) }
    }

    pub fn hold(&mut self, keys: &[u8]) {
        if self.keys.len() < MOST_HELD {
            self.keys.extend(keys);
        }
    }

    pub fn note_drawing(&mut self) {
        self.screen_is_unseen = true;
    }

    pub fn is_screen_unseen(&self) -> bool {
        self.screen_is_unseen
    }

    /// Whether the keys are text for the program. A few keys were probably meant for the guard's question, and
    /// an arrow or a control key could choose something in a dialog that the program is about to show.
    fn are_text(&self) -> bool {
        let is_word = |word: &[u8]| word.iter().filter(|key| !key.is_ascii_digit()).count() > 3;
        let is_control = |key: &u8| key.is_ascii_control() && !b"\r\n\t\x08\x7f".contains(key);
        let mut has_text = false;
        for event in Input::default().split(&self.keys, Instant::now()) {
            match event {
                Event::Paste(_) => has_text = true,
                Event::Typing(keys) if !keys.iter().any(is_control) => {
                    has_text |= keys.split(u8::is_ascii_whitespace).any(is_word);
                }
                _ => return false,
            }
        }
        has_text
    }

    pub fn fate(&self) -> Fate {
        if self.keys.is_empty() {
            Fate::Nothing
        } else if self.screen_is_unseen || !self.are_text() || self.keys.len() >= MOST_HELD {
            Fate::Dropped
        } else {
            Fate::Held
        }
    }

    /// The keys that may go to the program, now that its screen shows again.
    pub fn release(self) -> Vec<u8> {
        if self.fate() == Fate::Held { self.keys } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_pass_only_to_a_screen_that_the_user_has_seen() {
        let start = Instant::now();
        let passed = |drawn: Option<Instant>, draws: bool, keys: &str| {
            let mut held = HeldKeys::new(drawn, start + 2 * GLANCE);
            held.hold(keys.as_bytes());
            if draws {
                held.note_drawing();
            }
            held.release() == keys.as_bytes()
        };
        assert!(passed(None, false, "yes please\r") && passed(Some(start), false, "carry on"));
        assert!(!passed(None, true, "carry on") && !passed(Some(start + 2 * GLANCE), false, "carry on"));
        for reply in ["y", "\r", "Yes\r", "1", "y\ry\r", "a", "yo", "\x1b[B\r", "word\x1a"] {
            assert!(!passed(None, false, reply), "{reply:?}");
        }
    }
}
