//! Tests the reader of configs against the real git, and which changes to a config are harmless.

use std::process::Command;

use proptest::prelude::*;
use proptest::sample::select;

use super::harmless::{PathChecks, is_harmless_change};
use crate::host::git_config::{self, GitConfigEntry};
use crate::testing::sample;

#[rustfmt::skip]
const HEADERS: &[&str] = &[
    "[user]", "[core]", "[CoRe]", "[remote \"o\"]", "[remote.O]", "[branch \"a.b\"]", "[branch.x \"y\"]", "[user \"\"]",
    "[remote \"a\\\"]\\\\\"]", "[core ]", "[ core]", "[a\t\"b\"]", "[.x]", "[ \"x\"]", "[user.]", "[remote \"\\o\"]",
];
#[rustfmt::skip]
const KEYS: &[&str] = &["name", "NAME", "url", "fsmonitor", "a-1", "1a", "a_b", "a.b"];
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "x", "x", "y z", " ", "\t", "\"", "\"\"", "\" q \"", "\\", "\\\\", "\\\n", "\\\r\n", "\\n", "\\b", "\\\"", "\\x", "#", ";",
    "\r", "\x0b", "\x0c", "\0", "=", "[core]", "é", "\u{feff}", "\u{a0}", "\n[core]fsmonitor=evil",
];
const ENDS: &[&str] = &["\n", "\n", "\n", "\n", "\r\n", "", " ", "\r", " #\\\n", "\\\n"];

/// Configs that mix ordinary syntax with its odd corners.
fn file() -> impl Strategy<Value = String> {
    let value = prop::collection::vec(select(PIECES), 0..4).prop_map(|pieces| pieces.concat());
    let pair =
        (select(&KEYS[..4]).prop_union(select(KEYS)), select(&[" = ", "=", " = ", "", " "][..]), value, select(ENDS));
    let pair = pair.prop_map(|(key, sign, value, end)| {
        format!("\t{key}{sign}{}{end}", if sign.contains('=') { &value } else { "" })
    });
    let section = (select(&HEADERS[..4]).prop_union(select(HEADERS)), select(ENDS), prop::collection::vec(pair, 0..3));
    let section = section.prop_map(|(header, end, pairs)| format!("{header}{end}{}", pairs.concat()));
    let start = select(&["", "", "", "", "", "", "\u{feff}", "# a\\\n", "key=1\n", "+/v8"][..]);
    (start, prop::collection::vec(section, 1..3)).prop_map(|(start, sections)| format!("{start}{}", sections.concat()))
}

/// The entries as `git config --list --null` prints them.
fn listing(entries: &[GitConfigEntry]) -> Vec<u8> {
    let mut listing = Vec::new();
    for GitConfigEntry { section, subsection, key, value } in entries {
        let subsection = subsection.iter().flat_map(|name| [&name[..], b"."].concat());
        listing.extend(section.bytes().chain(*b".").chain(subsection).chain(key.bytes()));
        listing.extend(value.iter().flat_map(|value| [b"\n", &value[..]].concat()).chain([0]));
    }
    listing
}

#[test]
fn whatever_is_read_exactly_is_read_as_git_reads_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config");
    let mut read = 0;
    let count = std::env::var("PATHWARD_TEST_CONFIGS").map_or(2000, |count| count.parse().unwrap());
    for text in sample(count, file()) {
        std::fs::write(&path, &text).unwrap();
        let mut git = Command::new("git");
        let listed = git
            .args(["config", "--list", "--null", "--file"])
            .arg(&path)
            .current_dir("/")
            .output()
            .expect("git must be installed");
        if let Some(entries) = git_config::read_exactly(text.as_bytes()) {
            assert!(listed.status.success(), "git refuses {text:?}");
            assert_eq!(
                listed.stdout.escape_ascii().to_string(),
                listing(&entries).escape_ascii().to_string(),
                "{text:?}"
            );
            read += 1;
        } else if listed.status.success() {
            // What a user's odd file refers to must still be found.
            let count = listed.stdout.iter().filter(|&&byte| byte == 0).count();
            assert_eq!(git_config::read(text.as_bytes()).map(|entries| entries.len()), Some(count), "{text:?}");
        }
    }
    assert!(read > count / 10 && read < count * 9 / 10, "{read} files were read");
}

#[test]
fn a_change_is_harmless_only_by_known_keys_and_plain_urls() {
    let original = "[core]\npager = less\n[remote \"origin\"]\nurl = https://a.example/r\n";
    let path_checks = PathChecks { is_safe_worktree: &|_| false, is_safe_remote: &|path| !path.starts_with("/lane") };
    let passes = |old: &str, new: &str| {
        let [original, old, new] = [original, old, new].map(|text| git_config::read_exactly(text.as_bytes()).unwrap());
        is_harmless_change(&original, &old, &new, &path_checks)
    };
    for (added, is_harmless) in [
        ("[branch \"x\"]\nremote = origin\nmerge = refs/heads/x", true),
        ("[User]\nName = A", true),
        ("[remote \"b\"]\nurl = git@b.example:r", true),
        ("[remote \"b\"]\nurl = ssh://[::1]/r", true),
        ("[remote \"b\"]\nurl = ../r", true),
        ("[remote \"b\"]\nurl = file:///lane/r", false),
        ("[remote \"b\"]\nurl = ext::sh -c x", false),
        ("[remote \"b\"]\nurl = helper://x", false),
        ("[remote \"b\"]\nurl = -oProxyCommand=x:y", false),
        ("[remote \"b\"]\nuploadpack = x", false),
        ("[remote.ORIGIN]\npushurl = https://b.example/r", false),
        ("[remote \"origin\"]\nmirror", false),
        ("[branch \"x\"]\npushRemote = ext::x", false),
        ("[submodule \"s\"]\nupdate = !x", false),
        ("[core]\nworktree = /", false),
        ("[core]\npager = less", false),
        ("[future]\nkey = 1", false),
    ] {
        assert_eq!(passes(original, &format!("{original}{added}")), is_harmless, "{added}");
    }
    let without = "[core]\npager = less\n";
    assert!(passes(original, without) && passes(without, original) && !passes(original, ""));
    assert!(!passes(without, &original.replace("a.example", "b.example")));
}
