//! Works out which command a process is starting when it opens a program's file.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::options::first_operands;
use super::programs::{Programs, file_name};
use super::{git, readings};
use crate::access::call::CallOrigin;
use crate::access::program::{is_interpreter, is_shell};
use crate::access::{Call, RealPath, text};
use crate::host::exec::{self, Exec};
use crate::host::{OnDisk, disk};

/// The programs that act as whichever program their first argument names, with no further `execve`.
const MULTI_CALL_BINARIES: [&str; 3] = ["busybox", "toybox", "coreutils"];

fn as_path(word: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(word))
}

fn as_texts(words: &[Vec<u8>]) -> Vec<String> {
    words.iter().map(|word| text::escape_invalid_utf8(word)).collect()
}

/// The real path of `path`, counted from the working directory of thread `tid`.
fn resolve_for_thread(tid: u32, path: &Path) -> Option<RealPath> {
    RealPath::root().resolve(exec::working_directory(tid)?.join(path)).ok()
}

fn is_same_file(one: &RealPath, other: &RealPath) -> bool {
    let id = |file: &RealPath| file.lstat().ok().map(|found| (found.dev(), found.ino()));
    id(one).is_some() && id(one) == id(other)
}

/// Whether `file` starts with `#!`.
fn is_script(file: &RealPath) -> bool {
    let Ok(descriptor) = disk::open_without_links(file, OFlags::RDONLY | OFlags::NONBLOCK) else { return false };
    let mut start = [0; 2];
    std::fs::File::from(descriptor).read_exact(&mut start).is_ok() && start == *b"#!"
}

/// The calls that thread `tid` makes by executing `file`. There are none if no rule names the program.
pub fn calls_of_exec(programs: &Programs, file: &RealPath, tid: u32) -> Vec<Call> {
    let exec = Exec::of(tid);
    let path = exec.as_ref().and_then(Exec::path).unwrap_or_default();
    let mut exec_name = file_name(&path);
    if !programs.has_file(file) && !programs.is_named(&exec_name) {
        return Vec::new();
    }
    // The guard may know a file with hard links by another of its names than the caller has used.
    let executed = resolve_for_thread(tid, &path);
    let file = match &executed {
        Some(executed) if is_same_file(executed, file) => executed,
        _ => file,
    };
    let Some(argv) = exec.and_then(|exec| exec.argv()) else {
        return programs.names_of(file, &exec_name, "").into_iter().map(|name| unreadable_call(file, name)).collect();
    };
    let mut argv0 = file_name(as_path(argv.first().map_or(&[], Vec::as_slice)));
    let mut arguments = as_texts(argv.get(1..).unwrap_or_default());
    if executed.as_ref().is_some_and(|executed| executed != file && is_script(executed)) {
        // The kernel has gone on from a script to its interpreter, which gets the script as an argument.
        arguments.insert(0, text::escape_invalid_utf8(path.as_os_str().as_bytes()));
        exec_name.clear();
        argv0.clear();
    } else if MULTI_CALL_BINARIES.contains(&&*argv0) && !arguments.is_empty() {
        argv0 = arguments.remove(0);
    }
    let calls = starting_calls(programs, file, &exec_name, &argv0, arguments);
    if calls.iter().any(|call| call.words[0] == "git") && is_started_by_git(tid) {
        return Vec::new();
    }
    calls
}

/// Whether thread `tid` is git itself, carrying out a step of a command that has been judged already.
fn is_started_by_git(tid: u32) -> bool {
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
pub fn calls_of_script_read(programs: &Programs, file: &RealPath, tid: u32) -> Vec<Call> {
    let Some((exe, words)) = exec::running(tid) else { return Vec::new() };
    let is_loader = file_name(&exe).starts_with("ld-");
    if !is_interpreter(&exe) && !is_loader {
        return Vec::new();
    }
    // The script is the first operand that is a file. A word after an option may be only its value, as in
    // `bash -o pipefail deploy.sh`.
    for at in first_operands(&as_texts(&words)) {
        let Some(script) = resolve_for_thread(tid, as_path(&words[at])) else { continue };
        if !script.lstat().is_ok_and(|stat| stat.is_file()) {
            continue;
        }
        if !is_same_file(&script, file) {
            break;
        }
        let name = file_name(as_path(&words[at]));
        return starting_calls(programs, file, &name, &name, as_texts(&words[at + 1..]));
    }
    Vec::new()
}

/// The call for a program whose arguments cannot be read.
fn unreadable_call(file: &RealPath, name: String) -> Call {
    Call {
        program: file.clone(),
        argv: vec![name.clone()],
        words: vec![name],
        origin: CallOrigin::Unreadable,
        tool: None,
    }
}

/// One call for each name by which rules know `file`, and each reading of the arguments. `exec_name` and `argv0` are as
/// in [`Programs::names_of`].
fn starting_calls(
    programs: &Programs,
    file: &RealPath,
    exec_name: &str,
    argv0: &str,
    arguments: Vec<String>,
) -> Vec<Call> {
    let mut lines = Vec::new();
    for name in programs.names_of(file, exec_name, argv0) {
        let line_with_name = |first: &str| [&[first.to_owned()], &arguments[..]].concat();
        if name != "git" {
            lines.push(line_with_name(&name));
            continue;
        }
        // A file called `git-push` may be a program of its own, or a copy of git, which goes by `argv[0]`.
        let acts_as = if argv0.starts_with("git-") { argv0 } else { "git" };
        lines.push(git::undashed(line_with_name(acts_as)));
        let real_name = file_name(file);
        if real_name.starts_with("git-") && real_name != argv0 {
            lines.push(git::undashed(line_with_name(&real_name)));
        }
    }
    let mut calls = Vec::new();
    for argv in lines {
        let Some(all) = readings(&argv) else {
            calls.push(unreadable_call(file, argv[0].clone()));
            continue;
        };
        let call =
            |words| Call { program: file.clone(), argv: argv.clone(), words, origin: CallOrigin::Starting, tool: None };
        calls.extend(all.into_iter().map(call));
    }
    calls
}
