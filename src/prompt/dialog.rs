//! Which keys answer a question, and which were meant for the agent.
//!
//! A key counts only if it stands alone: after half a second without typing, and followed by a short
//! quiet or by Enter. All else is typing for the agent. Esc and Ctrl-C deny at once.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::input::{Event, bracketed};
use crate::session::{Answer, Question};

const QUIET_BEFORE: Duration = Duration::from_millis(500);
const QUIET_AFTER: Duration = Duration::from_millis(300);
const MOST_REASON_BYTES: usize = 500;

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

pub struct Dialog {
    pub question: Question,
    /// The index in the question's scopes, or in its hosts.
    pub scope: usize,
    /// When the question appeared, or typing was last seen.
    quiet_since: Instant,
    /// An answer key that may yet turn out to be the start of a word.
    pub pending: Option<(u8, Instant)>,
    /// The reason for a denial, while it is being typed.
    pub reason: Option<Vec<u8>>,
    /// Which page of the details shows. Only the panel knows how many there are, and keeps this among them.
    pub page: Cell<usize>,
    /// Something was typed that was no answer.
    pub strayed: bool,
}

/// What some input came to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reaction {
    pub for_agent: Vec<u8>,
    pub answer: Option<Answer>,
}

impl Dialog {
    pub fn new(question: Question, now: Instant) -> Self {
        let scope = question.default_choice();
        Self { question, scope, quiet_since: now, pending: None, reason: None, page: 0.into(), strayed: false }
    }

    /// The keys that answer this question, each with its meaning.
    pub fn keys(&self) -> Vec<(u8, &'static str)> {
        KEYS.into_iter().filter(|(key, _)| *key != b'e' || self.question.host.is_some()).collect()
    }

    pub fn is_armed(&self, now: Instant) -> bool {
        now >= self.quiet_since + QUIET_BEFORE
    }

    /// How long until the dialog looks or acts differently by itself.
    pub fn patience(&self, now: Instant) -> Duration {
        let moments = [
            Some(self.quiet_since + QUIET_BEFORE).filter(|_| !self.is_armed(now)),
            self.pending.map(|(_, at)| at + QUIET_AFTER),
        ];
        moments
            .into_iter()
            .flatten()
            .min()
            .map_or(Duration::from_secs(1), |moment| moment.saturating_duration_since(now))
    }

    /// Lets a key that has stood alone take effect.
    pub fn tick(&mut self, now: Instant) -> Option<Answer> {
        let (key, _) = self.pending.take_if(|(_, at)| now >= *at + QUIET_AFTER)?;
        self.choose(key)
    }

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

    pub fn input(&mut self, event: &Event, now: Instant) -> Reaction {
        let mut reaction = Reaction::default();
        match event {
            Event::Report(_) | Event::Mouse => {}
            Event::Cancel => {
                self.pending = None;
                reaction.answer = Some(Answer::Deny { reason: None });
            }
            Event::Typing(keys) if self.reason.is_some() => reaction.answer = self.edit_reason(keys, false),
            Event::Paste(text) if self.reason.is_some() => reaction.answer = self.edit_reason(text, true),
            Event::Typing(keys) => return self.type_keys(keys, now),
            Event::Paste(text) => return self.type_keys(&bracketed(text), now),
        }
        reaction
    }

    fn type_keys(&mut self, keys: &[u8], now: Instant) -> Reaction {
        let (mut reaction, is_armed) = (Reaction::default(), self.is_armed(now));
        let has_pages = is_armed && (self.question.diff.is_some() || self.question.kind.is_call());
        let (known_keys, choices) = (self.keys(), self.question.scopes.len().max(self.question.hosts.len()));
        let is_answer = |key: u8| is_armed && known_keys.iter().any(|(known, _)| *known == key);
        match (self.pending.take(), keys) {
            (Some((key, _)), b"\r" | b"\n") => reaction.answer = self.choose(key),
            (None, &[key]) if is_answer(key) => self.pending = Some((key, now)),
            (None, &[key, b'\r' | b'\n']) if is_answer(key) => reaction.answer = self.choose(key),
            (None, b"+" | b"\x1b[A" | b"\x1bOA") if is_armed => {
                self.scope = (self.scope + 1).min(choices.saturating_sub(1))
            }
            (None, b"-" | b"\x1b[B" | b"\x1bOB") if is_armed => self.scope = self.scope.saturating_sub(1),
            (None, b"]" | b"\x1b[6~" | b"\x1b[C" | b"\x1bOC") if has_pages => self.page.update(|page| page + 1),
            (None, b"[" | b"\x1b[5~" | b"\x1b[D" | b"\x1bOD") if has_pages => {
                self.page.update(|page| page.saturating_sub(1))
            }
            (pending, _) => {
                reaction.for_agent = pending.map(|(key, _)| key).into_iter().chain(keys.iter().copied()).collect();
                (self.quiet_since, self.strayed) = (now, true);
            }
        }
        reaction
    }

    fn edit_reason(&mut self, input: &[u8], is_pasted: bool) -> Option<Answer> {
        let reason = self.reason.as_mut().filter(|_| is_pasted || !input.starts_with(b"\x1b"))?;
        for &byte in input {
            match byte {
                b'\r' | b'\n' if !is_pasted => {
                    let text = String::from_utf8_lossy(reason).trim().to_owned();
                    return Some(Answer::Deny { reason: Some(text).filter(|text| !text.is_empty()) });
                }
                0x7f | 0x08 => while reason.pop().is_some_and(|byte| byte & 0xc0 == 0x80) {},
                0x15 => reason.clear(),
                b' '.. if reason.len() < MOST_REASON_BYTES => reason.push(byte),
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prompt::input::Input;

    /// Types each input at its millisecond, and gives what the agent got and the answer.
    fn play(inputs: &[(u64, &str)]) -> (String, Option<Answer>) {
        let json = serde_json::json!({"id": 1, "session": "s", "workspace": "/w", "kind": "read", "path": "/a/b/c",
            "location": "external", "scope": "/a/b", "scopes": ["/a/b/c", "/a/b", "/a", "/"], "level": "read",
            "process": {}, "also": [], "expires": "2030-01-01T00:00:00Z"});
        let start = Instant::now();
        let (mut dialog, mut typed) = (Dialog::new(serde_json::from_value(json).unwrap(), start), String::new());
        for &(at, input) in inputs {
            let now = start + Duration::from_millis(at);
            let reaction = dialog.tick(now).map_or_else(
                || dialog.input(&Input::default().split(input.as_bytes(), now)[0], now),
                |answer| Reaction { answer: Some(answer), ..Reaction::default() },
            );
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
        let wider = Some(crate::access::Boundary::root().child("a"));
        assert_eq!(play(&[(600, "+"), (650, "s")]).1, Some(Answer::Session { scope: wider, host: None }));
        let reason = Some("no".into());
        assert_eq!(play(&[(600, "r"), (1000, "né"), (1010, "\x7f"), (1020, "o\r")]).1, Some(Answer::Deny { reason }));
    }
}
