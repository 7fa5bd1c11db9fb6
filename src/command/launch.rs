//! The command that a process is starting when it opens a program's file.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::options::first_operands;
use super::programs::{Programs, file_name};
use super::{git, readings};
use crate::access::call::Seen;
use crate::access::program::{is_interpreter, is_shell};
use crate::access::{Boundary, Call, text};
use crate::host::exec::{self, Exec};
use crate::host::{OnDisk, disk};

/// These run the program that their first argument names, from within themselves.
const TOOLBOXES: [&str; 3] = ["busybox", "toybox", "coreutils"];

fn as_path(word: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(word))
}

fn as_texts(words: &[Vec<u8>]) -> Vec<String> {
    words.iter().map(|word| text::of_bytes(word)).collect()
}

fn resolve_for(tid: u32, path: &Path) -> Option<Boundary> {
    Boundary::root().resolve(exec::working_directory(tid)?.join(path)).ok()
}

fn is_same_file(one: &Boundary, other: &Boundary) -> bool {
    let id = |file: &Boundary| file.lstat().ok().map(|found| (found.dev(), found.ino()));
    id(one).is_some() && id(one) == id(other)
}

fn is_script(file: &Boundary) -> bool {
    let mut start = [0; 2];
    let opened = disk::open_without_links(file, OFlags::RDONLY | OFlags::NONBLOCK).map(std::fs::File::from);
    opened.is_ok_and(|mut file| file.read_exact(&mut start).is_ok()) && start == *b"#!"
}

/// The calls that thread `tid` makes by executing `file`. There are none if no rule names the program.
pub fn executing(programs: &Programs, file: &Boundary, tid: u32) -> Vec<Call> {
    let exec = Exec::of(tid);
    let path = exec.as_ref().and_then(Exec::path).unwrap_or_default();
    let mut invoked = file_name(&path);
    if !programs.has_file(file) && !programs.is_named(&invoked) {
        return Vec::new();
    }
    // The guard may know a file with hard links by another of its names than the caller has used.
    let first = resolve_for(tid, &path);
    let file = first.as_ref().filter(|first| is_same_file(first, file)).unwrap_or(file);
    let Some(argv) = exec.and_then(|exec| exec.argv()) else {
        return programs.names_of(file, &invoked, "").into_iter().map(|name| unreadable(file, name)).collect();
    };
    let mut called = file_name(as_path(argv.first().map_or(&[], Vec::as_slice)));
    let mut arguments = as_texts(argv.get(1..).unwrap_or_default());
    if first.as_ref().is_some_and(|first| first != file && is_script(first)) {
        // The kernel has gone on from a script to its interpreter, which gets the script as an argument.
        arguments.insert(0, text::of_bytes(path.as_os_str().as_bytes()));
        (invoked, called) = Default::default();
    } else if TOOLBOXES.contains(&&*called) && !arguments.is_empty() {
        called = arguments.remove(0);
    }
    let calls = calls_of(programs, file, (&invoked, &called), arguments);
    if calls.iter().any(|call| call.words[0] == "git") && is_step_of_git(tid) {
        return Vec::new();
    }
    calls
}

/// Whether the caller is git itself, at work on a command that has been judged.
fn is_step_of_git(tid: u32) -> bool {
    let Some((exe, words)) = exec::running(tid) else { return false };
    let mut argv = as_texts(&words);
    // A few of git's commands are shell scripts.
    let is_git_script = is_shell(&exe) && argv.get(1).is_some_and(|script| script.contains("/git-core/git-"));
    if is_git_script {
        argv.remove(0);
    }
    argv[0] = file_name(Path::new(&argv[0]));
    (is_git_script || file_name(&exe).split('-').next() == Some("git")) && git::is_self_contained(argv)
}

/// The calls that thread `tid` makes by reading `file`, if it is an interpreter that was told to run that file.
pub fn interpreting(programs: &Programs, file: &Boundary, tid: u32) -> Vec<Call> {
    let Some((exe, words)) = exec::running(tid) else { return Vec::new() };
    let is_loader = file_name(&exe).starts_with("ld-");
    if !is_interpreter(&exe) && !is_loader {
        return Vec::new();
    }
    // A word after an option may be its value, as in `bash -o pipefail deploy.sh`. The script is the first that is a file.
    let operands = first_operands(&as_texts(&words)).into_iter();
    let mut found = operands.filter_map(|at| Some((at, resolve_for(tid, as_path(&words[at]))?)));
    match found.find(|(_, path)| path.lstat().is_ok_and(|found| found.is_file())) {
        Some((at, script)) if is_same_file(&script, file) => {
            let name = file_name(as_path(&words[at]));
            calls_of(programs, file, (&name, &name), as_texts(&words[at + 1..]))
        }
        _ => Vec::new(),
    }
}

fn unreadable(file: &Boundary, name: String) -> Call {
    Call { program: file.clone(), argv: vec![name.clone()], words: vec![name], seen: Seen::Unreadable, tool: None }
}

fn calls_of(
    programs: &Programs,
    file: &Boundary,
    (invoked, called): (&str, &str),
    arguments: Vec<String>,
) -> Vec<Call> {
    let mut lines = Vec::new();
    for name in programs.names_of(file, invoked, called) {
        let line = |first: &str| [&[first.to_owned()], &arguments[..]].concat();
        if name != "git" {
            lines.push(line(&name));
            continue;
        }
        // A file called `git-push` may be a program of its own, or a copy of git, which goes by `argv[0]`.
        let (real, is_dashed) = (file_name(file), called.starts_with("git-"));
        lines.push(git::undashed(line(if is_dashed { called } else { "git" })));
        if real.starts_with("git-") && real != called {
            lines.push(git::undashed(line(&real)));
        }
    }
    let mut calls = Vec::new();
    for argv in lines {
        let Some(all) = readings(&argv) else {
            calls.push(unreadable(file, argv[0].clone()));
            continue;
        };
        let call = |words| Call { program: file.clone(), argv: argv.clone(), words, seen: Seen::Starting, tool: None };
        calls.extend(all.into_iter().map(call));
    }
    calls
}
