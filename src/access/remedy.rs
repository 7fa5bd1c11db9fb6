//! What to do about an error of the system's.

use std::io;

use rustix::io::Errno;

/// The error's text, without its number.
pub fn cause(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error ").next().unwrap_or(&text).into()
}

/// The likeliest fix, where the caller knows no better one.
pub fn of(error: &io::Error) -> Option<&'static str> {
    Some(match Errno::from_io_error(error)? {
        Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG => "check the path",
        Errno::ISDIR => "name a file",
        Errno::LOOP => "mend the symlinks on the way, which go in a circle",
        Errno::ACCESS | Errno::PERM => "check the owners and permissions on the way",
        Errno::ROFS => "choose a place that can be written",
        Errno::NOSPC | Errno::DQUOT => "free some space",
        Errno::MFILE | Errno::NFILE => "raise `ulimit -n`",
        Errno::NOTCONN => "clear the dead mount with `pathward unmount`",
        _ => "`pathward doctor` checks this machine",
    })
}

pub fn with_cause(error: &io::Error) -> String {
    of(error).map_or_else(|| cause(error), |fix| format!("{}; {fix}", cause(error)))
}
