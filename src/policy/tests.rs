//! Whole policies, from their text, against naive references.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;

use super::lint::loosening;
use super::{Action, Options, Policy, Sources, load_trusting};
use crate::access::{Boundary, Kind};
use crate::host::OnDisk;
use crate::host::places::{Places, WORKSPACE_POLICY};
use crate::testing::sample;

const STARTS: [&str; 5] = ["", "**/", "./", "~/", "$PATHWARD_ANCESTORS/w/"];
const PIECES: [&str; 13] = ["a", "b", "*", "**", "**", "a*", "?", "[ab]", "[!a]", "{a,ab}", "{a/b,b}", "a**", "**b"];
const ENDS: [&str; 3] = ["", "/", "/**"];
const ONLY: [&str; 3] = ["", "only = 'file'", "only = 'directory'"];

/// A home with the workspace `w`.
struct Home {
    _directory: tempfile::TempDir,
    path: Boundary,
}

impl Home {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("w")).unwrap();
        Self { path: Boundary::root().resolve(directory.path()).unwrap(), _directory: directory }
    }

    fn load(&self, user: &str, workspace: &str, trusted: Option<&str>) -> Policy {
        let (home, cwd) = (self.path.clone(), self.path.child("w"));
        std::fs::write(cwd.join(WORKSPACE_POLICY), workspace).unwrap();
        let config = home.join("config");
        std::fs::create_dir_all(&config).unwrap();
        std::fs::write(config.join("policy.toml"), user).unwrap();
        let places = Places { config, state: home.join("state"), home, cwd: cwd.clone() };
        load_trusting(&Sources::gather(places, cwd, Options { bare: true, ..Options::default() }).unwrap(), trusted)
            .unwrap()
    }

    /// Each path of up to three names, in the workspace and beside it, as a file and as a directory.
    fn paths(&self) -> Vec<(Boundary, bool)> {
        let mut all = vec![self.path.clone(), self.path.child("w")];
        for at in 0..26 {
            all.extend(["a", "b", "ab"].map(|name| all[at].child(name)));
        }
        all.into_iter().skip(2).flat_map(|path| [(path.clone(), false), (path, true)]).collect()
    }
}

/// Matches a whole pattern with no braces against a whole path, a character at a time.
fn matches(pattern: &str, text: &str) -> bool {
    let skips = |limit: usize| (0..=limit).map(|skip| &text[skip..]);
    let one =
        |fits: &dyn Fn(char) -> bool, rest| text.starts_with(|c| c != '/' && fits(c)) && matches(rest, &text[1..]);
    if pattern == "/**" {
        text.starts_with('/')
    } else if let Some(rest) = pattern.strip_prefix("/**").filter(|rest| rest.starts_with('/')) {
        skips(text.len()).any(|tail| text.starts_with('/') && tail.starts_with('/') && matches(rest, tail))
    } else if let Some(rest) = pattern.strip_prefix("**") {
        skips(text.len()).any(|tail| matches(rest, tail))
    } else if let Some(rest) = pattern.strip_prefix('*') {
        skips(text.find('/').unwrap_or(text.len())).any(|tail| matches(rest, tail))
    } else if let Some(rest) = pattern.strip_prefix("[ab]") {
        one(&|c| "ab".contains(c), rest)
    } else if let Some(rest) = pattern.strip_prefix("[!a]") {
        one(&|c| c != 'a', rest)
    } else if let Some(rest) = pattern.strip_prefix('?') {
        one(&|_| true, rest)
    } else if let Some(first) = pattern.get(..1) {
        text.strip_prefix(first).is_some_and(|tail| matches(&pattern[1..], tail))
    } else {
        text.is_empty()
    }
}

fn covers(pattern: &str, only: &str, home: &Boundary, (path, is_dir): &(Boundary, bool)) -> bool {
    if let Some((before, rest)) = pattern.split_once('{') {
        let (list, after) = rest.split_once('}').unwrap();
        return list
            .split(',')
            .any(|one| covers(&format!("{before}{one}{after}"), only, home, &(path.clone(), *is_dir)));
    }
    let (pattern, top) = (pattern.trim_end_matches('/'), home.display());
    let whole = match pattern.split_once('/') {
        None | Some(("**", _)) => format!("/**/{pattern}"),
        Some(("~" | "$PATHWARD_ANCESTORS", rest)) => format!("{top}/{rest}"),
        Some((".", rest)) => format!("{top}/w/{rest}"),
        Some(_) => format!("{top}/w/{pattern}"),
    };
    let reach = if only.is_empty() { usize::MAX } else { usize::from(only.contains("directory") == *is_dir) };
    path.ancestors().take(reach).any(|above| above.parent().is_some() && matches(&whole, above.to_str().unwrap()))
}

fn pattern() -> impl Strategy<Value = Vec<&'static str>> {
    (select(&STARTS[..]), prop::collection::vec(select(&PIECES[..]), 1..3), select(&ENDS[..]))
        .prop_map(|(start, pieces, end)| [vec![start, end], pieces].concat())
}

fn text_of(parts: &[&str]) -> String {
    format!("{}{}{}", parts[0], parts[2..].join("/"), parts[1])
}

#[test]
fn each_form_of_pattern_covers_what_a_naive_reference_says() {
    let (home, mut seen) = (Home::new(), BTreeSet::new());
    for (parts, only) in sample(600, (pattern(), select(&ONLY[..]))) {
        let text = text_of(&parts);
        let policy = home.load(&format!("[[path]]\nmatch = '{text}'\nall = 'deny'\n{only}"), "", None);
        for path in home.paths() {
            let is_denied = policy.judge(Kind::Read, &path.0, path.1).action == Action::Deny;
            assert_eq!(is_denied, covers(&text, only, &home.path, &path), "{text} with {only:?} on {path:?}");
            seen.extend(parts.iter().map(|part| (*part, only, is_denied)));
        }
    }
    let forms: BTreeSet<&str> = STARTS.into_iter().chain(PIECES).chain(ENDS).collect();
    assert_eq!(seen.len(), forms.len() * ONLY.len() * 2, "each form must both match and miss, with each `only`");
}

fn document() -> impl Strategy<Value = Vec<String>> {
    let (kind, verdict) = (select(&["all", "read", "write"][..]), select(&["allow", "ask", "ask", "deny", "deny"][..]));
    let rule = (pattern(), any::<bool>(), select(&ONLY[..]), kind, verdict).prop_map(
        |(parts, is_external, only, kind, verdict)| {
            let gate = if is_external && parts[0] == "~/" { "external" } else { "path" };
            format!("[[{gate}]]\nmatch = '{}'\n{kind} = '{verdict}'\n{only}\n", text_of(&parts))
        },
    );
    let head = select(
        &["", "", "", "default.external = 'deny'\n", "default.external = 'allow'\n", "infrastructure = '~/a'\n"][..],
    );
    (head, prop::collection::vec(rule, 0..3)).prop_map(|(head, rules)| [vec![head.into()], rules].concat())
}

#[test]
fn trust_never_misses_a_loosened_verdict() {
    let (home, mut outcomes) = (Home::new(), BTreeSet::new());
    for (user, new, old, history) in sample(400, (document(), document(), document(), 0..3)) {
        let reordered: Vec<String> = new[..1].iter().chain(new[1..].iter().rev()).cloned().collect();
        let (user, new, trusted) = (
            user.concat(),
            new.concat(),
            [None, Some(old.concat()), Some(reordered.concat())][history as usize].clone(),
        );
        let (before, after) = (home.load(&user, &new, trusted.as_deref()), home.load(&user, &new, Some(&new)));
        let is_looser = |(path, is_dir): &(Boundary, bool)| {
            [Kind::Read, Kind::Write]
                .into_iter()
                .any(|kind| after.judge(kind, path, *is_dir).action < before.judge(kind, path, *is_dir).action)
        };
        let (loosened, is_told) =
            (home.paths().into_iter().find(is_looser), !loosening::of_rules(&before, &after).is_empty());
        assert!(is_told || loosened.is_none(), "{loosened:?} under\n{user}\n--- from\n{trusted:?}\n--- to\n{new}");
        outcomes.insert((loosened.is_some(), is_told));
    }
    assert!(outcomes.contains(&(true, true)) && outcomes.contains(&(false, false)));
}
