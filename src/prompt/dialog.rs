//! Which keys answer a question, and which were meant for the agent.
//!
//! A key counts only if it stands alone: after half a second without typing, and followed by a short
//! quiet or by Enter. All else is typing, and is passed on.

use std::time::{Duration, Instant};

use crate::session::{Answer, Question};

const QUIET_BEFORE: Duration = Duration::from_millis(500);
const QUIET_AFTER: Duration = Duration::from_millis(300);
const MOST_REASON_BYTES: usize = 500;

pub struct Dialog {
    pub question: Question,
    /// The index in the question's scopes.
    pub scope: usize,
    /// When the question appeared, or typing was last seen.
    quiet_since: Instant,
    /// An answer key that may yet turn out to be the start of a word.
    pub pending: Option<(u8, Instant)>,
    /// The reason for a denial, while it is being typed.
    pub reason: Option<Vec<u8>>,
    /// Something was typed that was no answer.
    pub strayed: bool,
}

/// What some input came to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reaction {
    pub for_agent: Vec<u8>,
    pub answer: Option<Answer>,
}

/// Whether the terminal sent this by itself: a reply to a query, a focus change or the mouse.
fn is_report(input: &[u8]) -> bool {
    let is_reply = input.starts_with(b"\x1b[") && b"cRnty".contains(&input[input.len() - 1]);
    is_reply
        || [&b"\x1b[I"[..], b"\x1b[O", b"\x1b[<", b"\x1b[M", b"\x1b[?", b"\x1b]", b"\x1bP"]
            .iter()
            .any(|start| input.starts_with(start))
}

impl Dialog {
    pub fn new(question: Question, now: Instant) -> Self {
        let scope = question.scopes.iter().position(|scope| *scope == question.scope).unwrap_or(0);
        Self { question, scope, quiet_since: now, pending: None, reason: None, strayed: false }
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

    /// What was typed for the agent and is still held here.
    pub fn withdraw(self) -> Vec<u8> {
        self.pending.map(|(key, _)| key).into_iter().collect()
    }

    fn choose(&mut self, key: u8) -> Option<Answer> {
        let scope = self.question.scopes.get(self.scope).cloned();
        self.reason = (key == b'r').then(Vec::new);
        match key {
            b'o' => Some(Answer::Once),
            b's' => Some(Answer::Session { scope }),
            b'a' => Some(Answer::Always { scope }),
            b'd' => Some(Answer::Deny { reason: None }),
            _ => None,
        }
    }

    /// Takes what one read from the terminal gave.
    pub fn input(&mut self, input: &[u8], now: Instant) -> Reaction {
        let mut reaction = Reaction::default();
        if is_report(input) {
            reaction.for_agent = input.into();
        } else if self.reason.is_some() {
            reaction.answer = self.edit_reason(input);
        } else {
            match (self.pending.take(), input) {
                (Some((key, _)), b"\r" | b"\n") => reaction.answer = self.choose(key),
                (None, &[key @ (b'o' | b's' | b'a' | b'd' | b'r')]) if self.is_armed(now) => {
                    self.pending = Some((key, now))
                }
                (None, &[key @ (b'o' | b's' | b'a' | b'd' | b'r'), b'\r' | b'\n']) if self.is_armed(now) => {
                    reaction.answer = self.choose(key)
                }
                (None, b"+" | b"\x1b[A" | b"\x1bOA") if self.is_armed(now) => {
                    self.scope = (self.scope + 1).min(self.question.scopes.len().saturating_sub(1))
                }
                (None, b"-" | b"\x1b[B" | b"\x1bOB") if self.is_armed(now) => self.scope = self.scope.saturating_sub(1),
                (pending, _) => {
                    reaction.for_agent = pending.map(|(key, _)| key).into_iter().chain(input.iter().copied()).collect();
                    (self.quiet_since, self.strayed) = (now, true);
                }
            }
        }
        reaction
    }

    fn edit_reason(&mut self, input: &[u8]) -> Option<Answer> {
        let pasted = input.strip_prefix(b"\x1b[200~").map(|text| text.strip_suffix(b"\x1b[201~").unwrap_or(text));
        if input == b"\x1b" || input == b"\x03" {
            self.reason = None;
        }
        let reason = self.reason.as_mut().filter(|_| pasted.is_some() || !input.starts_with(b"\x1b"))?;
        for &byte in pasted.unwrap_or(input) {
            match byte {
                b'\r' | b'\n' if pasted.is_none() => {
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
                || dialog.input(input.as_bytes(), now),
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
    fn typing_answers_nothing_and_reaches_the_agent() {
        assert_eq!(play(&[(100, "s"), (500, "a"), (900, "o"), (1300, "d")]), ("saod".into(), None));
        assert_eq!(play(&[(2000, "s"), (2150, "o"), (2300, "\r")]), ("so\r".into(), None));
        assert_eq!(play(&[(2000, "a pasted line")]), ("a pasted line".into(), None));
    }

    #[test]
    fn a_key_that_stands_alone_answers() {
        assert_eq!(play(&[(100, "x"), (700, "o")]), ("x".into(), Some(Answer::Once)));
        assert_eq!(play(&[(590, "\x1b[I"), (600, "o"), (650, "\r")]), ("\x1b[I".into(), Some(Answer::Once)));
        let wider = Some(crate::access::Boundary::root().child("a"));
        assert_eq!(play(&[(600, "+"), (650, "s")]).1, Some(Answer::Session { scope: wider }));
        let reason = Some("no".into());
        assert_eq!(play(&[(600, "r"), (1000, "né"), (1010, "\x7f"), (1020, "o\r")]).1, Some(Answer::Deny { reason }));
    }
}
