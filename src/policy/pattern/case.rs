//! Filesystems that ignore letter case. On them each path is judged twice, as it is spelled and with
//! its case folded, and the stricter verdict wins.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::ioctl_getflags;

use super::glob::{Glob, Token};
use super::{Component, ResolvedForm};
use crate::access::RealPath;
use crate::host::{OnDisk, disk};
use crate::sys::filesystem::Filesystem;

/// The spelling that a name shares with all that differ from it only in case.
pub fn fold(name: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        // Going through upper case first turns letters such as the long s into their plain forms.
        let text: String = chunk.valid().chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
        folded.extend(text.bytes());
        folded.extend(chunk.invalid());
    }
    folded
}

pub fn fold_path(path: &RealPath) -> RealPath {
    RealPath::new_unchecked(OsString::from_vec(fold(path.bytes())).into())
}

/// The form that matches the folded spellings of what `form` matches.
pub fn fold_form(form: &ResolvedForm) -> ResolvedForm {
    let fold_component = |component: &Component| match component {
        Component::Name(name) => Component::Name(OsString::from_vec(fold(name.as_bytes()))),
        Component::Glob(glob) => Component::Glob(fold_glob(glob)),
        Component::AnyDepth => Component::AnyDepth,
    };
    ResolvedForm {
        anchor: form.anchor.as_ref().map(fold_path),
        rest: form.rest.iter().map(fold_component).collect(),
        text: form.text.clone(),
    }
}

fn fold_glob(glob: &Glob) -> Glob {
    let mut tokens = Vec::new();
    // A character may have several bytes, so each run of literal bytes is folded as a whole.
    for run in glob.0.chunk_by(|a, b| a.byte().is_some() && b.byte().is_some()) {
        match run {
            [Token::Class { negated: false, ranges }] => {
                let capitals = ('A'..='Z').filter(|c| ranges.iter().any(|range| range.contains(c)));
                let small = capitals.map(|c| c.to_ascii_lowercase()..=c.to_ascii_lowercase());
                tokens.push(Token::Class { negated: false, ranges: ranges.iter().cloned().chain(small).collect() });
            }
            // A negated class excludes a letter only if both of its cases are listed.
            [Token::Class { negated: true, ranges }] => {
                let is_listed = |c: char| ranges.iter().any(|range| range.contains(&c));
                let listed = ('\0'..='\x7f').filter(|&c| is_listed(c) && is_listed(c.to_ascii_uppercase()));
                tokens.push(Token::Class { negated: true, ranges: listed.map(|c| c..=c).collect() });
            }
            [other @ (Token::Star | Token::AnyChar)] => tokens.push(other.clone()),
            bytes => {
                let bytes: Vec<u8> = bytes.iter().filter_map(Token::byte).collect();
                tokens.extend(fold(&bytes).into_iter().map(Token::Byte));
            }
        }
    }
    Glob(tokens)
}

/// Whether the filesystem ignores letter case in `directory`. It does if a listed name is also found with its case
/// swapped, a spelling that is not listed.
pub fn is_ignored_in(directory: &RealPath) -> bool {
    let path = disk::bypassing_mount(directory);
    let names = || std::fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.file_name());
    let Some(name) = names().find(|name| name.is_ascii() && name.as_bytes().iter().any(u8::is_ascii_alphabetic)) else {
        return may_be_ignored_in(&path);
    };
    let swap_case =
        |byte: &u8| if byte.is_ascii_lowercase() { byte.to_ascii_uppercase() } else { byte.to_ascii_lowercase() };
    let swapped = OsString::from_vec(name.as_bytes().iter().map(swap_case).collect());
    directory.child(&swapped).lstat().is_ok() && names().all(|listed| listed != swapped)
}

/// The guess for a directory with no name to try: only a local one without the casefold flag tells cases apart.
fn may_be_ignored_in(directory: &Path) -> bool {
    const FS_CASEFOLD_FL: u32 = 0x4000_0000;
    let flags = File::open(directory).ok().and_then(|file| ioctl_getflags(file).ok());
    Filesystem::at(directory) == Ok(Filesystem::Remote) || flags.is_some_and(|flags| flags.bits() & FS_CASEFOLD_FL != 0)
}
