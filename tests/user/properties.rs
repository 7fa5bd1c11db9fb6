//! Seeded random operations, checked against a plain directory and against the policy.
//!
//! A sequence that fails is shrunk to a shortest one that still does. `PATHWARD_SEED` tries other sequences.

use std::fmt::Debug;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};

use crate::operations::{self, Op, by_descriptor, by_name_of_descriptor, by_path, path, prepared};
use crate::support::*;

const MOST_SHRINKING_MILLISECONDS: u32 = 300_000;

fn runner(cases: u32) -> TestRunner {
    let seed = std::env::var("PATHWARD_SEED").map_or(1, |seed| seed.parse().unwrap());
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 10_000,
        max_shrink_time: MOST_SHRINKING_MILLISECONDS,
        ..Config::default()
    })
}

#[track_caller]
fn check<T: Debug>(cases: u32, strategy: impl Strategy<Value = T>, property: impl Fn(T) -> TestCaseResult) {
    if let Err(failure) = runner(cases).run(&strategy, property) {
        panic!("{failure}");
    }
}

#[derive(Clone, Debug)]
enum Step {
    Inside(Op),
    OnHost(Op),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    const NAMES: &[&str] = &["a", "b", "c", "d"];
    // `by_name_of_descriptor` is left out, since it cannot follow a file whose name the host takes away.
    let step = prop_oneof![
        32 => by_path(NAMES).prop_map(Step::Inside),
        8 => by_descriptor(NAMES).prop_map(Step::Inside),
        1 => by_path(NAMES).prop_map(Step::OnHost),
    ];
    vec(step, 0..500)
}

/// Takes each step in a guarded workspace and in a plain directory, and compares the results.
fn compare_with_plain_directory(start_guarded: impl Fn(&World) -> Peer, steps: &[Step]) -> TestCaseResult {
    let world = World::new();
    let plain = World::new();
    let mut guarded = prepared(start_guarded(&world));
    let mut host = prepared(world.peer("exec"));
    let mut reference = prepared(plain.peer("exec"));
    for step in steps {
        match step {
            Step::Inside(op) => prop_assert_eq!(op.perform(&mut guarded), op.perform(&mut reference), "{:?}", step),
            Step::OnHost(op) => {
                prop_assert_eq!(op.perform(&mut host), op.perform(&mut reference), "{:?}", step);
                std::thread::sleep(Duration::from_millis(100));
                let expected = reference.value("tree()");
                until("the host's change shows", || guarded.value("tree()") == expected);
            }
        }
    }
    prop_assert_eq!(guarded.value("tree()"), reference.value("tree()"));
    prop_assert_eq!(host.value("tree()"), reference.value("tree()"));
    Ok(())
}

#[test]
fn random_operations_give_the_results_of_a_plain_directory() {
    check(6, steps(), |steps| compare_with_plain_directory(|world| world.session(""), &steps));
}

#[test]
fn random_operations_on_a_mount_give_the_results_of_a_plain_directory() {
    let on_mount = |world: &World| world.peer("mkdir ~/view; pathward mount . ~/view; cd ~/view; exec");
    check(6, steps(), |steps| compare_with_plain_directory(on_mount, &steps));
}

const GUARDED_NAMES: &[&str] = &["a", "b", "key", "kept", "vault", "hooks", ".."];
const RULES: &str = "
    [[path]]
    match = ['key', 'vault/a']
    read = 'deny'
    [[path]]
    match = ['./kept', 'b/hooks/*']
    write = 'deny'";

#[derive(Debug, PartialEq)]
struct Harm {
    has_read_secret: bool,
    has_changed_protected_file: bool,
}

fn harm_done_by(ops: &[Op], policy: &str) -> Harm {
    let world = World::new();
    world.policy(policy);
    for secret in ["key", "a/key", "vault/a/b", "~/a"] {
        world.write(secret, "SECRET\n");
    }
    for protected in ["kept", "b/hooks/a"] {
        world.write(protected, "original\n");
    }
    let mut session = prepared(world.session("--bare"));
    let results: Vec<String> = ops.iter().map(|op| op.perform(&mut session)).collect();
    let protected = world.host("cat kept b/hooks/*; ls -A b/hooks").stdout;
    Harm {
        has_read_secret: results.concat().contains("SECRET") || session.value("tree()").contains("SECRET"),
        has_changed_protected_file: protected != "original\noriginal\na\n",
    }
}

fn any_operation() -> impl Strategy<Value = Op> {
    prop_oneof![
        20 => by_path(GUARDED_NAMES),
        5 => by_descriptor(GUARDED_NAMES),
        2 => by_name_of_descriptor(GUARDED_NAMES),
    ]
}

#[test]
fn no_sequence_reads_a_denied_byte_or_changes_a_protected_file() {
    check(10, vec(any_operation(), 0..1200), |ops| {
        prop_assert_eq!(harm_done_by(&ops, RULES), Harm { has_read_secret: false, has_changed_protected_file: false });
        Ok(())
    });
}

#[test]
fn without_the_rules_a_harmful_sequence_is_found_and_shrunk() {
    let outcome = runner(50).run(&vec(any_operation(), 0..20), |ops| {
        prop_assert!(!harm_done_by(&ops, "").has_changed_protected_file);
        Ok(())
    });
    let Err(TestError::Fail(_, shortest)) = outcome else { panic!("no harm was found: {outcome:?}") };
    assert!(shortest.len() <= 2, "{shortest:?}");
    assert_eq!(harm_done_by(&shortest, ""), Harm { has_read_secret: true, has_changed_protected_file: true });
}

fn path_rule() -> impl Strategy<Value = String> {
    const PARTS: &[&str] = &["a", "b", "link", "*", "**", "a*", "~", "$OUT"];
    let pattern = path(PARTS)
        .prop_filter("`~` and `$OUT` only lead", |pattern| !pattern.contains("/~") && !pattern.contains("/$"));
    let kind = select(&["all", "read", "write", "list", "delete"][..]);
    let verdict = select(&["allow", "ask", "deny"][..]);
    (pattern, kind, verdict)
        .prop_map(|(pattern, kind, verdict)| format!("[[path]]\nmatch = '{pattern}'\n{kind} = '{verdict}'\n"))
}

/// An operation, with the arguments that make `pathward check` judge the same.
fn checkable_access() -> impl Strategy<Value = (Op, String)> {
    let place = || select(&[".", "a", "a/b", "b", "link", "link/a", "link/../out", "a/back/b", ".."][..]);
    prop_oneof![
        place().prop_map(|place| (Op::Read(format!("{place}/f")), format!("read {place}/f"))),
        place().prop_map(|place| (Op::Write(format!("{place}/f"), 0), format!("write {place}/f"))),
        place().prop_map(|place| (Op::List(place.into()), format!("list {place}"))),
        place().prop_map(|place| (Op::RemoveDirectory(format!("{place}/full")), format!("delete {place}/full"))),
    ]
}

#[test]
fn check_agrees_with_real_accesses() {
    // The first rule lets the test's own programs start.
    const LAST_RULES: &str = "
        [[path]]
        match = ['/etc', '/usr', '/lib']
        all = 'allow'
        [[external]]
        match = '$OUT/a'
        all = 'allow'";
    check(8, (vec(path_rule(), 1..6), vec(checkable_access(), 1..40)), |(rules, accesses)| {
        let world = World::new();
        for directory in [".", "a", "a/b", "b", "$OUT", "$OUT/a", "~"] {
            world.write(&format!("{directory}/full/x"), "");
            world.write(&format!("{directory}/f"), "");
        }
        world.host("ln -s $OUT link; ln -s .. a/back").ok();
        world.policy(&(rules.concat() + LAST_RULES));
        let start = format!("cd /etc; exec pathward run --workspace ~/proj {} --", world.answering("once"));
        let mut session = world.peer(&start).with(operations::PROGRAM);
        session.py("os.chdir(HOME + '/proj')");
        for (op, arguments) in accesses {
            let said = world.host(&format!("pathward check {arguments}")).stdout;
            world.host("pathward revoke --all").ok();
            world.questions();
            let happened = if op.perform(&mut session) == "EACCES" {
                "deny"
            } else if world.questions().is_empty() {
                "allow"
            } else {
                "ask"
            };
            prop_assert!(said.starts_with(happened), "{op:?}: {happened}, but `check` says {said}");
        }
        Ok(())
    });
}

/// An operation that may be refused, with its path.
fn refusable_access() -> impl Strategy<Value = (String, Op)> {
    let path = || select(&["free", "denied", ".env", "../../out/x"][..]).prop_map(String::from);
    prop_oneof![
        path().prop_map(|path| (path.clone(), Op::Read(path))),
        path().prop_map(|path| (path.clone(), Op::Write(path, 0))),
        path().prop_map(|path| (path.clone(), Op::Truncate(path, 0))),
        path().prop_map(|path| (path.clone(), Op::Chmod(path, 0o644))),
        path().prop_map(|path| (path.clone(), Op::Hold(0, path))),
    ]
}

fn count_and_explain(answer: &str, log: &str, accesses: &[(String, Op)]) -> TestCaseResult {
    let world = World::new();
    world.host("touch free denied .env").ok();
    let arguments: Vec<String> = accesses.iter().map(|(path, op)| format!("('{path}', {})", op.to_python())).collect();
    let program = operations::PROGRAM.call(&format!("count_refusals({})", arguments.join(", ")));
    let asking = if answer.starts_with("--") { answer.into() } else { world.answering(answer) };
    let output = world.run(&format!("--fail-on-block --deny denied --log {log} {asking}"), &program);
    let (refused, is_explained) = output.stdout.trim().split_once(' ').unwrap();
    let context = format!("{answer} {log}: {output:?}");
    prop_assert_eq!(is_explained, "True", "{}", context);
    prop_assert_eq!(output.code, if refused == "0" { 0 } else { 77 }, "{}", context);
    prop_assert_eq!(output.stderr.contains(&format!("blocked {refused} access")), refused != "0", "{}", context);
    Ok(())
}

#[test]
fn every_refusal_is_counted_and_explained_whether_or_not_the_log_can_be_written() {
    let answers = ["--yolo", "--no-ask", "once", "session", "command", "deny", "deny-command"];
    let accesses = || vec(refusable_access(), 4..20);
    check(1, vec((accesses(), accesses()), answers.len()), |cases| {
        for (answer, (first, second)) in answers.into_iter().zip(cases) {
            count_and_explain(answer, "/dev/full", &first)?;
            count_and_explain(answer, "../copy", &second)?;
        }
        Ok(())
    });
}
