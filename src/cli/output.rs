//! What commands print, and how they end.

use std::io::Write;

use crate::access::remedy;
use crate::access::text::inert;

/// The exit status of a command, unless it failed.
pub type Exit = anyhow::Result<i32>;

/// What failed, why, and last what to do. In each message, a semicolon sets off the advice.
pub fn describe(error: &anyhow::Error) -> String {
    let (mut facts, mut advice) = (Vec::new(), None);
    for link in error.chain() {
        let system = link.downcast_ref::<std::io::Error>().map(remedy::with_cause);
        let errno = link.downcast_ref::<rustix::io::Errno>().map(|&errno| remedy::with_cause(&errno.into()));
        let text = system.or(errno).unwrap_or_else(|| link.to_string());
        let (fact, fix) = text.split_once("; ").map_or((&*text, None), |(fact, fix)| (fact, Some(fix)));
        facts.push(fact.to_owned());
        advice = advice.or(fix.map(String::from));
    }
    [facts.join(": ")].into_iter().chain(advice).collect::<Vec<_>>().join("; ")
}

/// Tells the user something on stderr, as one line of inert text.
pub fn say(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("pathward: {}\n", inert(message.to_string())).as_bytes());
}

/// Prints a line on stdout. Unlike `println!`, it takes a closed pipe for an ordinary error.
pub fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{line}")
}
