//! Filesystems that ignore letter case. On them each path is judged twice, as it is spelled and with
//! its case folded, and the stricter verdict wins.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fs::ioctl_getflags;

use super::glob::{Glob, Token};
use super::{Part, Place};
use crate::access::Boundary;
use crate::host::{OnDisk, disk};
use crate::sys::filesystem::Filesystem;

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

pub fn fold_path(path: &Boundary) -> Boundary {
    Boundary::from_entries(OsString::from_vec(fold(path.bytes())).into())
}

/// The place as it matches folded names.
pub fn fold_place(place: &Place) -> Place {
    let part = |part: &Part| match part {
        Part::Name(name) => Part::Name(OsString::from_vec(fold(name.as_bytes()))),
        Part::Glob(glob) => Part::Glob(fold_glob(glob)),
        Part::Deep => Part::Deep,
    };
    Place {
        anchor: place.anchor.as_ref().map(fold_path),
        rest: place.rest.iter().map(part).collect(),
        text: place.text.clone(),
    }
}

fn fold_glob(glob: &Glob) -> Glob {
    let mut tokens = Vec::new();
    for run in glob.0.chunk_by(|a, b| a.byte().and(b.byte()).is_some()) {
        match run {
            [Token::Class { negated: false, ranges }] => {
                let capitals = ('A'..='Z').filter(|c| ranges.iter().any(|range| range.contains(c)));
                let small = capitals.map(|c| c.to_ascii_lowercase()..=c.to_ascii_lowercase());
                tokens.push(Token::Class { negated: false, ranges: ranges.iter().cloned().chain(small).collect() });
            }
            // A letter escapes a negated class unless both of its cases are listed.
            [Token::Class { ranges, .. }] => {
                let is_listed = |c: char| ranges.iter().any(|range| range.contains(&c));
                let listed = ('\0'..='\x7f').filter(|&c| is_listed(c) && is_listed(c.to_ascii_uppercase()));
                tokens.push(Token::Class { negated: true, ranges: listed.map(|c| c..=c).collect() });
            }
            [other @ (Token::Any | Token::One)] => tokens.push(other.clone()),
            bytes => {
                let bytes: Vec<u8> = bytes.iter().filter_map(Token::byte).collect();
                tokens.extend(fold(&bytes).into_iter().map(Token::Byte));
            }
        }
    }
    Glob(tokens)
}

/// Whether a name in `directory` is also found under a spelling that is not listed. With no name to
/// try, only a local filesystem is taken to tell cases apart.
pub fn is_ignored_in(directory: &Boundary) -> bool {
    const CASEFOLD: u32 = 0x4000_0000;
    let path = disk::reach(directory);
    let names = || std::fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let Some(name) = names().find(|name| name.is_ascii() && name.as_bytes().iter().any(u8::is_ascii_alphabetic)) else {
        let flags = File::open(&path).ok().and_then(|file| ioctl_getflags(file).ok());
        return Filesystem::at(&path) == Ok(Filesystem::Remote)
            || flags.is_some_and(|flags| flags.bits() & CASEFOLD != 0);
    };
    let swap = |byte: &u8| if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { *byte };
    let other = OsString::from_vec(name.as_bytes().iter().map(swap).collect());
    directory.child(&other).lstat().is_ok() && names().all(|listed| listed != other)
}
