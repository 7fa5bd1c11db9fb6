//! Rules that once failed open, each beside its allowed twin.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/judging.py"));

#[test]
fn only_reaches_every_depth_of_a_double_star() {
    let world = World::new();
    world.policy("[[path]]\nmatch = 'secrets/**'\nonly = 'file'\nall = 'deny'");
    world.write("secrets/deep/b", "SECRET");
    world.run("", "cat secrets/deep/b").denied();
    assert_eq!(world.run("", "ls secrets/deep").quiet(), "b");
}

#[test]
fn trust_shows_each_rule_that_allows() {
    let world = World::new();
    world.write(".pathward.toml", "[[path]]\nmatch = 'prod/*'\nall = 'allow'");
    assert_has(&world.host("pathward trust --dry-run").ok(), &["it loosens:", "prod/*", "restricted by .env"]);
    world.write(".pathward.toml", "[[path]]\nmatch = 'prod/*'\nall = 'deny'");
    assert_has(&world.host("pathward trust --dry-run").ok(), &["loosens nothing"]);
}

#[test]
fn trust_shows_what_a_variable_could_open_later() {
    let world = World::new();
    for text in [
        "[[external]]\nmatch = '$PATHWARD_COMMAND/../../..'\nall = 'allow'",
        "[[path]]\nmatch = '${LATER:-./a}'\nall = 'ask'",
        "infrastructure = '$LATER'",
        "sandbox.sockets = '$LATER'",
    ] {
        world.write(".pathward.toml", text);
        assert_has(&world.host("pathward trust --dry-run").ok(), &["it loosens:", "wherever its variable leads"]);
    }
    world.write(".pathward.toml", "[[path]]\nmatch = '${LATER:-./a}'\nall = 'deny'");
    assert_has(&world.host("pathward trust --dry-run").ok(), &["loosens nothing"]);
}

#[test]
fn a_grant_for_a_guarded_directory_does_not_open_what_lies_in_it() {
    let world = World::new();
    world.write(".husky/.env", "SECRET");
    world.policy("[[path]]\nmatch = './.husky'\nwrite = 'ask'\n[[path]]\nmatch = '.env'\nall = 'ask'");
    world.run(&world.answering("session"), "touch .husky; touch .husky; cat .husky/.env").quiet();
    let questions = world.questions();
    assert_eq!((questions.len(), questions[0]["grants"][0]["recursive"].as_bool()), (2, Some(false)));
}

#[test]
fn a_file_is_the_sessions_own_until_the_host_writes_it() {
    let world = World::new();
    world.write(".env.example", "KEY=");
    let mut session = world.session(&world.answering("once"));
    let changes =
        "cp .env.example .env; echo 1 >> .env; chmod 600 .env; truncate -s 4 .env; mv .env .env.a; cat .env.a";
    assert_eq!((session.sh("cp .env.example .env.b; cat .env.b"), world.questions().len()), ("KEY=".into(), 1));
    assert_eq!((session.sh(changes), world.questions().len()), ("KEY=".into(), 2));
    world.host("echo SECRET >> .env.a").ok();
    session.sh("cat .env.a .env.b");
    assert_eq!(world.questions().len(), 1);
}

#[test]
fn a_subagent_does_not_inherit_the_files_of_its_parent() {
    let world = World::new();
    world.policy("[[path]]\nmatch = '*.txt'\nagent = 'helper'\nwrite = 'ask'");
    let mut session = world.session(&world.answering("once"));
    session.sh("pathward run --agent helper -- true; echo a > parents.txt");
    session.sh("pathward run --agent helper -- sh -c 'touch own.txt; touch own.txt; touch parents.txt'");
    let asked: Vec<_> = world.questions().iter().map(|question| question["path"].clone()).collect();
    assert_eq!(asked, ["own.txt", "parents.txt"].map(|name| world.path(name).display().to_string()));
}

#[test]
fn an_approval_that_cannot_be_logged_counts_as_a_refusal() {
    let world = World::new();
    let output = world.run("--yolo --fail-on-block --log /dev/full", "cat $OUT/x || pathward why");
    assert_eq!(output.code, 77);
    assert_has(&output.stdout, &["/out/x", "while the log cannot be written"]);
    world.run("--yolo --fail-on-block", "cat $OUT/x").quiet();
}

#[test]
fn check_inside_knows_what_the_user_has_refused() {
    let world = World::new();
    let script = "pathward check read $OUT/x || cat $OUT/x || pathward check read $OUT/x || true";
    assert_has(
        &world.run(&world.answering("deny not now"), script).ok(),
        &["ask external", "deny external", "not now"],
    );
}

#[test]
fn a_pi_config_can_gate_one_direction() {
    let world = World::new();
    world.write("../pi.json", r#"{"permission": {"*": "allow", "path_write": {"*": "deny"}, "path": "allow"}}"#);
    world.write("f", "fine");
    assert_eq!(world.run("--policy ../pi.json", "cat f").quiet(), "fine");
    world.run("--policy ../pi.json", "touch f").denied();
}

#[test]
fn a_pattern_that_misses_by_its_brackets_or_a_space_is_warned_of() {
    let world = World::new();
    world.write("app/[id].tsx", "SECRET");
    assert_has(&world.run("--deny 'app/[id].tsx'", "true").stderr, &["does not match", "wildcards"]);
    assert_has(&world.run("--deny '*.{key, pem}'", "true").stderr, &["a space between the braces"]);
    world.run(r"--deny 'app/\[id].tsx' --deny '*.{key,pem}'", "cat app/*").denied();
    world.run(r"--deny 'app/\[id].tsx' --deny '*.{key,pem}'", "true").quiet();
}

#[test]
fn a_relative_variable_neither_ends_a_run_nor_opens_its_namesakes() {
    let world = World::new();
    world.host("XDG_CACHE_HOME=cache pathward run -- mkdir -p ~/.cache/pip").quiet();
    world.host("npm_config_cache=out pathward run -- cat $OUT/x").denied();
    world.host("npm_config_cache=$OUT pathward run -- cat $OUT/x").quiet();
}

#[test]
fn messages_are_quiet_whole_and_short() {
    let world = World::new();
    let closed = PYTHON.call("run_with_a_closed_pipe_as_stdout('pathward', 'check', 'read', 'x')");
    world.host(&closed).quiet();
    world.host("pathward review --log 'a; b.jsonl'").fails("a; b.jsonl: No such file or directory; check the path");
    world.policy(&format!("[[path]]\nmatch = '{}'\nall = 'deny'", "a".repeat(900_000)));
    assert!(world.run("", "true").fails("too long").stderr.len() < 1000);
}

#[test]
fn suggestions_from_more_paths_than_can_be_kept_still_spare_what_was_refused() {
    let world = World::new();
    world.host(&PYTHON.call("write_a_huge_log('log')")).ok();
    world.host("pathward review --log log --suggest > learned.toml").ok();
    let verdict = |path: &str| world.host(&format!("pathward check --policy learned.toml read {path}")).code;
    assert_eq!([verdict("/srv/b/7/x"), verdict("/srv/a/key")], [0, 1]);
}
