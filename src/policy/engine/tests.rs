//! Tests the matcher against naive reference implementations.

use std::ffi::OsStr;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::select;

use crate::access::{Kind, Kinds, Party, RealPath};
use crate::policy::pattern::{self, PatternError, PatternForm, ResolvedForm};
use crate::policy::rule::actions;
use crate::policy::*;
use crate::testing::seeded;

fn workspace() -> RealPath {
    RealPath::root().child("w")
}

/// An engine whose path gate has these rules, for the workspace `/w`.
fn engine(rules: &[(Vec<PatternForm>, Action)], reach: Reach) -> Engine {
    let absolute = |anchor: &PathBuf| RealPath::new_unchecked(workspace().join(anchor).components().collect());
    let resolve = |form: &PatternForm| ResolvedForm {
        anchor: form.anchor.as_ref().map(absolute),
        rest: form.rest.clone(),
        text: None,
    };
    let mut engine = Engine::new(false);
    for (forms, action) in rules {
        engine.add(Rule {
            forms: forms.iter().map(resolve).collect(),
            actions: actions(Kinds::ALL, *action),
            reach,
            ..Rule::default()
        });
    }
    engine
}

fn verdict(engine: &Engine, path: &str) -> Action {
    engine.verdict(&engine.position(&RealPath::root().child(path), false), Kind::Read, Party::Children).action
}

/// Parses a pattern, with a home whose name would be a wildcard if it were not taken literally.
fn parse(text: &str) -> Result<Vec<PatternForm>, PatternError> {
    pattern::parse(text, &|name| (name == "~").then(|| vec!["/h[1]".into()]))
}

/// Whether globset's reading of the pattern matches the path, or a directory above it.
fn globset_matches(pattern: &str, path: &str) -> bool {
    let whole = match pattern {
        _ if pattern.starts_with('/') => pattern.into(),
        _ if pattern.starts_with("**/") || !pattern.contains('/') => format!("/**/{pattern}"),
        _ => format!("/w/{pattern}"),
    };
    // globset lets a negated class match a slash.
    let glob = globset::GlobBuilder::new(&whole.replace("[!a]", "[!a/]"))
        .literal_separator(true)
        .build()
        .unwrap()
        .compile_matcher();
    std::path::Path::new(path).ancestors().filter(|above| above.parent().is_some()).any(|above| glob.is_match(above))
}

/// Whether a pattern of pi-permission-system matches all of `text`, by plain backtracking.
fn naive_pi_matches(pattern: &[u8], text: &[u8]) -> bool {
    match pattern.split_first() {
        None => text.is_empty(),
        Some((b'*', rest)) => (0..=text.len()).any(|skip| naive_pi_matches(rest, &text[skip..])),
        Some((first, rest)) => {
            text.first().is_some_and(|byte| *first == b'?' || byte == first) && naive_pi_matches(rest, &text[1..])
        }
    }
}

/// One to three of `parts`, with slashes between them.
fn relative_path_of(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(parts), 1..4).prop_map(|parts| parts.join("/"))
}

fn path() -> impl Strategy<Value = String> {
    (select(&["/w/", "/"][..]), relative_path_of(&["a", "b", "ab", "ba", "a.b", "w"]))
        .prop_map(|(top, rest)| format!("{top}{rest}"))
}

fn rules() -> impl Strategy<Value = Vec<(String, Action)>> {
    let pattern = (
        select(&["", "", "/"][..]),
        relative_path_of(&["a", "b", "w", "*", "**", "a*", "*b", "?", "[ab]", "[!a]*", "{a,ba}", "*.*"]),
    );
    prop::collection::vec(
        (
            pattern.prop_map(|(top, rest)| format!("{top}{rest}")),
            select(&[Action::Allow, Action::Ask, Action::Deny][..]),
        ),
        1..5,
    )
}

fn compiled(rules: &[(String, Action)]) -> Engine {
    engine(&rules.iter().map(|(text, action)| (parse(text).unwrap(), *action)).collect::<Vec<_>>(), Reach::Tree)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn the_last_rule_that_the_reference_matches_wins(rules in rules(), paths in prop::collection::vec(path(), 4)) {
        let engine = compiled(&rules);
        for path in paths {
            let last_match = rules.iter().rfind(|(text, _)| globset_matches(text, &path));
            let expected = last_match.map_or(Action::Allow, |(_, action)| *action);
            prop_assert_eq!(verdict(&engine, &path), expected, "{}", path);
        }
    }

    #[test]
    fn directories_said_to_be_alike_are(
        rules in rules(),
        a in path(),
        b in path(),
        rest in relative_path_of(&["a", "b", "ab", "w"]),
    ) {
        let engine = compiled(&rules);
        let position = |path: &str| engine.position(&RealPath::root().child(path), true);
        if engine.same_verdicts_beneath(&position(&a), &position(&b)) {
            prop_assert_eq!(verdict(&engine, &format!("{a}/{rest}")), verdict(&engine, &format!("{b}/{rest}")));
        }
    }

    #[test]
    fn pi_patterns_match_the_whole_path(text in "[ab*?]{1,3}(/[ab*?]{1,2})?", path in path()) {
        let engine = engine(&[(pattern::parse_pi(&text, OsStr::new("/h")).unwrap(), Action::Deny)], Reach::Itself);
        let matches = |path: &str| naive_pi_matches(text.as_bytes(), path.as_bytes());
        let expected = matches(&path) || path.strip_prefix("/w/").is_some_and(matches);
        prop_assert_eq!(verdict(&engine, &path) == Action::Deny, expected);
    }

    #[test]
    fn an_escaped_path_matches_itself_alone(name in r"[a-b*?\[\]{},$~!\\ é-]{1,6}", other in "[ab]{1,3}") {
        let engine = compiled(&[(pattern::escape(format!("/d/{name}").as_ref()), Action::Deny)]);
        prop_assert_eq!(verdict(&engine, &format!("/d/{name}")), Action::Deny);
        prop_assert_eq!(verdict(&engine, &format!("/d/{other}")) == Action::Deny, other == name);
    }
}

#[test]
fn patterns_that_the_references_do_not_cover() {
    let cases = [
        ("~/x", "/h[1]/x", "/h1/x"),
        ("${UNSET:-~/y}/z", "/h[1]/y/z", "/w/z"),
        ("?.txt", "/w/日.txt", "/w/日本.txt"),
        ("[!a]x", "/w/bx", "/w/ax"),
        ("src/**.rs", "/w/src/a/b.rs", "/w/b.rs"),
        ("dir/**", "/w/dir/a", "/w/dir"),
        (".", "/w/a", "/a"),
        ("price$", "/w/price$", "/w/price"),
    ];
    for (text, hit, miss) in cases {
        let engine = compiled(&[(text.into(), Action::Deny)]);
        assert_eq!([verdict(&engine, hit), verdict(&engine, miss)], [Action::Deny, Action::Allow], "{text}");
    }
}

#[test]
fn patterns_cannot_explode() {
    for text in ["{a,b}".repeat(40), "{".repeat(2000), "a**".repeat(40), "${A:-".repeat(500)] {
        assert_eq!(parse(&text), Err(PatternError::TooLarge));
    }
    assert_eq!(pattern::parse_pi(&"a?".repeat(40), OsStr::new("/h")), Err(PatternError::TooLarge));
}
