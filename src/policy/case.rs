//! Filesystems that ignore letter case, on which a rule has to ignore it too.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::access::{Boundary, disk};

/// The spelling that a name shares with all that differ from it only in case.
pub fn fold(name: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        // By way of the capitals, letters such as the long s end up as their plain twins.
        folded.extend(
            chunk.valid().chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect::<String>().bytes(),
        );
        folded.extend(chunk.invalid());
    }
    folded
}

/// Whether a name in `directory` is also found under a spelling that is not listed. An empty
/// directory is taken to be like the one above it.
pub fn is_ignored_in(directory: &Boundary) -> bool {
    let names = |directory: &Boundary| {
        std::fs::read_dir(disk::reach(directory)).into_iter().flatten().flatten().map(|entry| entry.file_name())
    };
    let probe = |directory: Boundary| {
        let name = names(&directory).find(|name| name.as_bytes().iter().any(u8::is_ascii_alphabetic))?;
        let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
        let other: Vec<u8> = name.as_bytes().iter().map(swap).collect();
        let other = OsStr::from_bytes(&other);
        Some(directory.child(other).metadata().is_ok() && names(&directory).all(|listed| listed != other))
    };
    directory.and_above().find_map(probe).unwrap_or(false)
}
