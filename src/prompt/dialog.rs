//! Which keys answer a question, and which were meant for the agent.
//!
//! A key counts only if it stands alone: after half a second without typing, and followed by a short
//! quiet or by Enter. All else is typing for the agent. Esc and Ctrl-C deny at once.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::input::{InputEvent, bracketed};
use crate::session::{Answer, Question};

/// How long nothing must have been typed before a key, for that key to count as an answer.
const QUIET_BEFORE: Duration = Duration::from_millis(500);
/// How long nothing must be typed after the key, unless Enter follows it.
const QUIET_AFTER: Duration = Duration::from_millis(300);
const MAX_REASON_BYTES: usize = 500;

/// Each key that answers, with its meaning as the panel gives it.
const KEYS: [(u8, &str); 8] = [
    (b'o', "once"),
    (b's', "session"),
    (b'a', "always"),
    (b'e', "always, in every workspace"),
    (b'c', "command"),
    (b'd', "deny"),
    (b'x', "deny command"),
    (b'r', "deny with a reason"),
];

/// An answer key that may yet turn out to be the start of a word.
#[derive(Clone, Copy)]
pub struct PendingKey {
    pub key: u8,
    pressed_at: Instant,
}

/// One question on a terminal, with what the user has typed towards an answer.
pub struct Dialog {
    pub question: Question,
    /// The index of the chosen scope in the question's scopes, or in its hosts.
    pub scope: usize,
    /// When the question appeared, or typing was last seen.
    quiet_since: Instant,
    pub pending: Option<PendingKey>,
    /// The reason for a denial, while it is being typed.
    pub reason: Option<Vec<u8>>,
    /// Which page of the details shows. Only the panel knows how many pages there are, so it clamps this as it draws.
    pub page: Cell<usize>,
    /// Something was typed that was no answer.
    pub has_stray_keys: bool,
}

/// What a piece of input has led to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reaction {
    /// The keys that have turned out to be typing for the agent.
    pub for_agent: Vec<u8>,
    pub answer: Option<Answer>,
}

impl Dialog {
    pub fn new(question: Question, now: Instant) -> Self {
        let scope = question.default_choice();
        Self { question, scope, quiet_since: now, pending: None, reason: None, page: 0.into(), has_stray_keys: false }
    }

    /// The keys that answer this question, each with its meaning. Only a host can be granted in every workspace.
    pub fn keys(&self) -> Vec<(u8, &'static str)> {
        KEYS.into_iter().filter(|(key, _)| *key != b'e' || self.question.host.is_some()).collect()
    }

    /// Whether it has been quiet for long enough that a key can count as an answer.
    pub fn is_armed(&self, now: Instant) -> bool {
        now >= self.quiet_since + QUIET_BEFORE
    }

    /// How long until the dialog looks or acts differently with no input. The panel's countdown changes each second.
    pub fn time_to_next_change(&self, now: Instant) -> Duration {
        let arms_at = if self.is_armed(now) { None } else { Some(self.quiet_since + QUIET_BEFORE) };
        let key_counts_at = self.pending.map(|pending| pending.pressed_at + QUIET_AFTER);
        match [arms_at, key_counts_at].into_iter().flatten().min() {
            Some(moment) => moment.saturating_duration_since(now),
            None => Duration::from_secs(1),
        }
    }

    /// Lets the pending key take effect, if it has stood alone for long enough.
    pub fn tick(&mut self, now: Instant) -> Option<Answer> {
        let pending = self.pending.take_if(|pending| now >= pending.pressed_at + QUIET_AFTER)?;
        self.choose(pending.key)
    }

    /// Gives the answer that `key` stands for. `r` gives none yet, and starts the typing of a reason.
    fn choose(&mut self, key: u8) -> Option<Answer> {
        let scope = self.question.scopes.get(self.scope).cloned();
        let host = self.question.hosts.get(self.scope).cloned();
        self.reason = (key == b'r').then(Vec::new);
        match key {
            b'o' => Some(Answer::Once),
            b's' => Some(Answer::Session { scope, host }),
            b'a' => Some(Answer::Always { scope, host }),
            b'e' => Some(Answer::Everywhere { host }),
            b'd' => Some(Answer::Deny { reason: None }),
            b'c' => Some(Answer::Command),
            b'x' => Some(Answer::DenyCommand { reason: None }),
            _ => None,
        }
    }

    pub fn handle_input(&mut self, event: &InputEvent, now: Instant) -> Reaction {
        let mut reaction = Reaction::default();
        match event {
            InputEvent::Report(_) | InputEvent::Mouse => {}
            InputEvent::Cancel => {
                self.pending = None;
                reaction.answer = Some(Answer::Deny { reason: None });
            }
            InputEvent::Typing(keys) if self.reason.is_some() => reaction.answer = self.edit_reason(keys, false),
            InputEvent::Paste(text) if self.reason.is_some() => reaction.answer = self.edit_reason(text, true),
            InputEvent::Typing(keys) => return self.handle_keys(keys, now),
            InputEvent::Paste(text) => return self.handle_keys(&bracketed(text), now),
        }
        reaction
    }

    fn handle_keys(&mut self, keys: &[u8], now: Instant) -> Reaction {
        let mut reaction = Reaction::default();
        let is_armed = self.is_armed(now);
        let can_turn_pages = is_armed && (self.question.diff.is_some() || self.question.kind.is_call());
        let scope_count = self.question.scopes.len().max(self.question.hosts.len());
        let answer_keys = self.keys();
        let is_answer = |key: u8| is_armed && answer_keys.iter().any(|(known, _)| *known == key);
        match (self.pending.take(), keys) {
            (Some(pending), b"\r" | b"\n") => reaction.answer = self.choose(pending.key),
            (None, &[key]) if is_answer(key) => self.pending = Some(PendingKey { key, pressed_at: now }),
            (None, &[key, b'\r' | b'\n']) if is_answer(key) => reaction.answer = self.choose(key),
            // The up arrow widens the scope, and the down arrow narrows it.
            (None, b"+" | b"\x1b[A" | b"\x1bOA") if is_armed => {
                self.scope = (self.scope + 1).min(scope_count.saturating_sub(1))
            }
            (None, b"-" | b"\x1b[B" | b"\x1bOB") if is_armed => self.scope = self.scope.saturating_sub(1),
            // PgDn and the right arrow turn the page forward, and PgUp and the left arrow turn it back.
            (None, b"]" | b"\x1b[6~" | b"\x1b[C" | b"\x1bOC") if can_turn_pages => self.page.update(|page| page + 1),
            (None, b"[" | b"\x1b[5~" | b"\x1b[D" | b"\x1bOD") if can_turn_pages => {
                self.page.update(|page| page.saturating_sub(1))
            }
            (pending, _) => {
                if let Some(pending) = pending {
                    reaction.for_agent.push(pending.key);
                }
                reaction.for_agent.extend(keys);
                self.quiet_since = now;
                self.has_stray_keys = true;
            }
        }
        reaction
    }

    /// Adds `input` to the reason for a denial. Gives the denial once Enter is typed.
    fn edit_reason(&mut self, input: &[u8], is_pasted: bool) -> Option<Answer> {
        const BACKSPACE: u8 = 0x08;
        const DELETE: u8 = 0x7f;
        const CTRL_U: u8 = 0x15;

        let is_special_key = !is_pasted && input.starts_with(b"\x1b");
        if is_special_key {
            return None;
        }
        let reason = self.reason.as_mut()?;
        for &byte in input {
            match byte {
                b'\r' | b'\n' if !is_pasted => {
                    let text = String::from_utf8_lossy(reason).trim().to_owned();
                    return Some(Answer::Deny { reason: Some(text).filter(|text| !text.is_empty()) });
                }
                DELETE | BACKSPACE => pop_character(reason),
                CTRL_U => reason.clear(),
                b' '.. if reason.len() < MAX_REASON_BYTES => reason.push(byte),
                _ => {}
            }
        }
        None
    }
}

/// Removes the last character from UTF-8 text.
fn pop_character(text: &mut Vec<u8>) {
    while let Some(byte) = text.pop() {
        let is_continuation = byte & 0xc0 == 0x80;
        if !is_continuation {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prompt::input::InputParser;

    /// Types each input at its millisecond, and gives what the agent got and the answer.
    fn play(inputs: &[(u64, &str)]) -> (String, Option<Answer>) {
        let json = serde_json::json!({"id": 1, "session": "s", "workspace": "/w", "kind": "read", "path": "/a/b/c",
            "location": "external", "scope": "/a/b", "scopes": ["/a/b/c", "/a/b", "/a", "/"], "level": "read",
            "process": {}, "also": [], "expires": "2030-01-01T00:00:00Z"});
        let start = Instant::now();
        let mut dialog = Dialog::new(serde_json::from_value(json).unwrap(), start);
        let mut typed = String::new();
        for &(at, input) in inputs {
            let now = start + Duration::from_millis(at);
            if let Some(answer) = dialog.tick(now) {
                return (typed, Some(answer));
            }
            let events = InputParser::default().split(input.as_bytes(), now);
            let reaction = dialog.handle_input(&events[0], now);
            typed += std::str::from_utf8(&reaction.for_agent).unwrap();
            if reaction.answer.is_some() {
                return (typed, reaction.answer);
            }
        }
        (typed, dialog.tick(start + Duration::from_secs(60)))
    }

    #[test]
    fn typing_answers_nothing_and_is_kept_for_the_agent() {
        assert_eq!(play(&[(100, "s"), (500, "a"), (900, "o"), (1300, "d")]), ("saod".into(), None));
        assert_eq!(play(&[(2000, "s"), (2150, "o"), (2300, "\r")]), ("so\r".into(), None));
        assert_eq!(play(&[(2000, "a pasted line")]), ("a pasted line".into(), None));
    }

    #[test]
    fn a_key_that_stands_alone_answers() {
        assert_eq!(play(&[(100, "x"), (700, "o")]), ("x".into(), Some(Answer::Once)));
        assert_eq!(play(&[(590, "\x1b[I"), (600, "o"), (650, "\r")]), (String::new(), Some(Answer::Once)));
        assert_eq!(play(&[(600, "x")]).1, Some(Answer::DenyCommand { reason: None }));
        assert_eq!(play(&[(10, "\x1b")]).1, Some(Answer::Deny { reason: None }));
        let wider = Some(crate::access::RealPath::root().child("a"));
        assert_eq!(play(&[(600, "+"), (650, "s")]).1, Some(Answer::Session { scope: wider, host: None }));
        let reason = Some("no".into());
        assert_eq!(play(&[(600, "r"), (1000, "né"), (1010, "\x7f"), (1020, "o\r")]).1, Some(Answer::Deny { reason }));
    }
}
