//! Tests whole policies, loaded from their text, against naive reference implementations.

use std::collections::BTreeSet;
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;

use super::lint::loosening;
use super::{Action, Policy, PolicyOptions, PolicySources, load_trusting};
use crate::access::{Kind, RealPath};
use crate::host::OnDisk;
use crate::host::places::{Places, WORKSPACE_POLICY};
use crate::testing::sample;

const STARTS: [&str; 5] = ["", "**/", "./", "~/", "$PATHWARD_ANCESTORS/w/"];
const PIECES: [&str; 13] = ["a", "b", "*", "**", "**", "a*", "?", "[ab]", "[!a]", "{a,ab}", "{a/b,b}", "a**", "**b"];
const ENDS: [&str; 3] = ["", "/", "/**"];
const ONLY: [&str; 3] = ["", "only = 'file'", "only = 'directory'"];

#[derive(Debug)]
struct TestPath {
    path: RealPath,
    is_dir: bool,
}

/// A home with the workspace `w`.
struct TestHome {
    _directory: tempfile::TempDir,
    path: RealPath,
}

impl TestHome {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("w")).unwrap();
        Self { path: RealPath::root().resolve(directory.path()).unwrap(), _directory: directory }
    }

    /// Loads a policy from the user's file, the workspace's file, and the trusted copy of that.
    fn load(&self, user: &str, workspace: &str, trusted: Option<&str>) -> Policy {
        let home = self.path.clone();
        let cwd = self.path.child("w");
        std::fs::write(cwd.join(WORKSPACE_POLICY), workspace).unwrap();
        let config = home.join("config");
        std::fs::create_dir_all(&config).unwrap();
        std::fs::write(config.join("policy.toml"), user).unwrap();
        let places = Places { config, state: home.join("state"), home, cwd: cwd.clone() };
        load_trusting(
            &PolicySources::gather(places, cwd, PolicyOptions { bare: true, ..PolicyOptions::default() }).unwrap(),
            trusted,
        )
        .unwrap()
    }

    /// Each path of up to three names, in the workspace and beside it, as a file and as a directory.
    fn paths(&self) -> Vec<TestPath> {
        let mut all = Vec::new();
        let mut level = vec![self.path.clone(), self.path.child("w")];
        for _ in 0..3 {
            level = level.iter().flat_map(|parent| ["a", "b", "ab"].map(|name| parent.child(name))).collect();
            for path in &level {
                all.extend([false, true].map(|is_dir| TestPath { path: path.clone(), is_dir }));
            }
        }
        all
    }
}

/// Matches a whole pattern with no braces against a whole path, a character at a time.
fn naive_matches(pattern: &str, text: &str) -> bool {
    let tails = |limit: usize| (0..=limit).map(|skip| &text[skip..]);
    let takes_one_char = |fits: &dyn Fn(char) -> bool, rest| {
        text.starts_with(|c| c != '/' && fits(c)) && naive_matches(rest, &text[1..])
    };
    if pattern == "/**" {
        text.starts_with('/')
    } else if let Some(rest) = pattern.strip_prefix("/**").filter(|rest| rest.starts_with('/')) {
        tails(text.len()).any(|tail| text.starts_with('/') && tail.starts_with('/') && naive_matches(rest, tail))
    } else if let Some(rest) = pattern.strip_prefix("**") {
        tails(text.len()).any(|tail| naive_matches(rest, tail))
    } else if let Some(rest) = pattern.strip_prefix('*') {
        tails(text.find('/').unwrap_or(text.len())).any(|tail| naive_matches(rest, tail))
    } else if let Some(rest) = pattern.strip_prefix("[ab]") {
        takes_one_char(&|c| "ab".contains(c), rest)
    } else if let Some(rest) = pattern.strip_prefix("[!a]") {
        takes_one_char(&|c| c != 'a', rest)
    } else if let Some(rest) = pattern.strip_prefix('?') {
        takes_one_char(&|_| true, rest)
    } else if let Some(first) = pattern.get(..1) {
        text.strip_prefix(first).is_some_and(|tail| naive_matches(&pattern[1..], tail))
    } else {
        text.is_empty()
    }
}

/// Whether a rule with this `pattern` and this line for `only` covers `target`.
fn naive_covers(pattern: &str, only: &str, home: &RealPath, target: &TestPath) -> bool {
    if let Some((before, rest)) = pattern.split_once('{') {
        let (list, after) = rest.split_once('}').unwrap();
        return list.split(',').any(|choice| naive_covers(&format!("{before}{choice}{after}"), only, home, target));
    }
    let pattern = pattern.trim_end_matches('/');
    let home = home.display();
    let absolute = match pattern.split_once('/') {
        None | Some(("**", _)) => format!("/**/{pattern}"),
        Some(("~" | "$PATHWARD_ANCESTORS", rest)) => format!("{home}/{rest}"),
        Some((".", rest)) => format!("{home}/w/{rest}"),
        Some(_) => format!("{home}/w/{pattern}"),
    };
    let is_match = |path: &Path| path.parent().is_some() && naive_matches(&absolute, path.to_str().unwrap());
    if only.is_empty() {
        target.path.ancestors().any(is_match)
    } else {
        only.contains("directory") == target.is_dir && is_match(&target.path)
    }
}

/// A random pattern, in the parts that it was made of.
#[derive(Debug)]
struct TestPattern {
    start: &'static str,
    pieces: Vec<&'static str>,
    end: &'static str,
}

impl TestPattern {
    fn text(&self) -> String {
        format!("{}{}{}", self.start, self.pieces.join("/"), self.end)
    }

    fn parts(&self) -> impl Iterator<Item = &'static str> {
        self.pieces.iter().copied().chain([self.start, self.end])
    }
}

fn pattern() -> impl Strategy<Value = TestPattern> {
    (select(&STARTS[..]), prop::collection::vec(select(&PIECES[..]), 1..3), select(&ENDS[..]))
        .prop_map(|(start, pieces, end)| TestPattern { start, pieces, end })
}

#[test]
fn each_form_of_pattern_covers_what_a_naive_reference_says() {
    let home = TestHome::new();
    let mut seen = BTreeSet::new();
    for (pattern, only) in sample(600, (pattern(), select(&ONLY[..]))) {
        let text = pattern.text();
        let policy = home.load(&format!("[[path]]\nmatch = '{text}'\nall = 'deny'\n{only}"), "", None);
        for target in home.paths() {
            let is_denied = policy.judge(Kind::Read, &target.path, target.is_dir).action == Action::Deny;
            assert_eq!(is_denied, naive_covers(&text, only, &home.path, &target), "{text} with {only:?} on {target:?}");
            seen.extend(pattern.parts().map(|part| (part, only, is_denied)));
        }
    }
    let forms: BTreeSet<&str> = STARTS.into_iter().chain(PIECES).chain(ENDS).collect();
    assert_eq!(seen.len(), forms.len() * ONLY.len() * 2, "each form must both match and miss, with each `only`");
}

/// A random policy: its top-level keys, and then each of its rules.
fn document() -> impl Strategy<Value = Vec<String>> {
    let kind = select(&["all", "read", "write"][..]);
    let verdict = select(&["allow", "ask", "ask", "deny", "deny"][..]);
    let rule = (pattern(), any::<bool>(), select(&ONLY[..]), kind, verdict).prop_map(
        |(pattern, is_external, only, kind, verdict)| {
            let gate = if is_external && pattern.start == "~/" { "external" } else { "path" };
            format!("[[{gate}]]\nmatch = '{}'\n{kind} = '{verdict}'\n{only}\n", pattern.text())
        },
    );
    let head = select(
        &["", "", "", "default.external = 'deny'\n", "default.external = 'allow'\n", "infrastructure = '~/a'\n"][..],
    );
    (head, prop::collection::vec(rule, 0..3)).prop_map(|(head, rules)| [vec![head.into()], rules].concat())
}

#[test]
fn trust_never_misses_a_loosened_verdict() {
    let home = TestHome::new();
    let mut outcomes = BTreeSet::new();
    for (user, new, old, history) in sample(400, (document(), document(), document(), 0..3)) {
        // So far the user has trusted nothing, another file, or the same rules in the opposite order.
        let trusted: Option<String> = match history {
            0 => None,
            1 => Some(old.concat()),
            _ => Some(new[..1].iter().chain(new[1..].iter().rev()).cloned().collect()),
        };
        let user = user.concat();
        let new = new.concat();
        let before = home.load(&user, &new, trusted.as_deref());
        let after = home.load(&user, &new, Some(&new));
        let is_looser = |TestPath { path, is_dir }: &TestPath| {
            [Kind::Read, Kind::Write]
                .into_iter()
                .any(|kind| after.judge(kind, path, *is_dir).action < before.judge(kind, path, *is_dir).action)
        };
        let loosened = home.paths().into_iter().find(is_looser);
        let is_told = !loosening::in_path_rules(&before, &after).is_empty();
        assert!(is_told || loosened.is_none(), "{loosened:?} under\n{user}\n--- from\n{trusted:?}\n--- to\n{new}");
        outcomes.insert((loosened.is_some(), is_told));
    }
    assert!(outcomes.contains(&(true, true)) && outcomes.contains(&(false, false)));
}
