//! Seeded random operations, checked against a plain directory and against the policy.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

/// `PATHWARD_SEED` tries other sequences.
fn sample<T: std::fmt::Debug>(count: usize, strategy: impl Strategy<Value = T>) -> Vec<T> {
    let seed = std::env::var("PATHWARD_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

fn path(names: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop_oneof![5 => Just(1), 3 => Just(2), 1 => Just(3)]
        .prop_flat_map(move |depth| prop::collection::vec(select(names), depth))
        .prop_map(|names| names.join("/"))
}

/// Python expressions on the paths `P` and `Q`, the number `N`, and the descriptor in slot `F`.
const BY_PATH: [&str; 19] = [
    "write(P, 'w' * N)",
    "write(P, 'a' * N, 'a')",
    "write(P, 'x', 'x')",
    "read(P)",
    "os.mkdir(P)",
    "os.makedirs(P)",
    "os.rmdir(P)",
    "os.unlink(P)",
    "os.rename(P, Q)",
    "os.rename(Q, P)",
    "rename2(P, Q, NOREPLACE)",
    "rename2(P, Q, EXCHANGE)",
    "os.link(P, Q, follow_symlinks=False)",
    "os.symlink(Q, P)",
    "os.truncate(P, N)",
    "os.chmod(P, 0o700 | N % 64)",
    "sorted(os.listdir(P))",
    "os.setxattr(P, 'user.n', b'N')",
    "os.getxattr(P, 'user.n')",
];
const BY_DESCRIPTOR: [&str; 8] = [
    "held.update({F: os.open(P, os.O_RDWR | os.O_CREAT)})",
    "held.update({F: os.open(P, os.O_PATH | os.O_NOFOLLOW)})",
    "os.pwrite(held[F], b'p' * 9, N)",
    "os.pread(held[F], 9999, 0)",
    "os.ftruncate(held[F], N)",
    "os.close(os.open(P, os.O_RDONLY | os.O_TRUNC))",
    "link_descriptor(held[F], P)",
    "os.read(os.open(f'/proc/self/fd/{held[F]}', 0), 9999)",
];
const PRELUDE: &str = "held = {slot: os.open('.', os.O_TMPFILE | os.O_RDWR) for slot in range(3)}";

fn operation(templates: Vec<&'static str>, names: &'static [&'static str]) -> impl Strategy<Value = String> {
    (select(templates), path(names), path(names), 0..6000, 0..3).prop_map(|(template, p, q, n, slot)| {
        let filled = template
            .replace("(P", &format!("('{p}'"))
            .replace(", P)", &format!(", '{p}')"))
            .replace("Q", &format!("'{q}'"));
        filled
            .replace("[F]", &format!("[{slot}]"))
            .replace("{F:", &format!("{{{slot}:"))
            .replace(" N)", &format!(" {n})"))
            .replace(" N,", &format!(" {n},"))
            .replace(" N %", &format!(" {n} %"))
    })
}

#[test]
fn random_operations_give_the_results_of_a_plain_directory() {
    const NAMES: &[&str] = &["a", "b", "c", "d"];
    // A bare path descriptor cannot follow a file whose name the host takes away.
    let by_descriptor = BY_DESCRIPTOR
        .into_iter()
        .filter(|template| !template.contains("O_PATH") && !template.contains("link_descriptor"));
    let inside =
        operation(BY_PATH.into_iter().chain(by_descriptor).collect(), NAMES).prop_map(|operation| (false, operation));
    let steps = sample(
        2400,
        prop_oneof![40 => inside, 1 => operation(BY_PATH.into(), NAMES).prop_map(|operation| (true, operation))],
    );
    for (round, steps) in steps.chunks(400).enumerate() {
        let (world, plain) = (World::new(), World::new());
        let mounted = round % 2 == 1;
        let mut guarded = if mounted {
            world.peer("mkdir ~/view; pathward mount . ~/view; cd ~/view; exec")
        } else {
            world.session("")
        };
        let (mut host, mut reference) = (world.peer("exec"), plain.peer("exec"));
        [&mut guarded, &mut reference].into_iter().for_each(|peer| drop(peer.py(PRELUDE)));
        for (at, (on_host, operation)) in steps.iter().enumerate() {
            let got = if *on_host { host.value(operation) } else { guarded.value(operation) };
            assert_eq!(
                got,
                reference.value(operation),
                "round {round}, after {:#?}",
                &steps[at.saturating_sub(12)..=at]
            );
            if *on_host {
                std::thread::sleep(std::time::Duration::from_millis(100));
                let expected = reference.value("tree()");
                until("the host's change shows", || guarded.value("tree()") == expected);
            }
        }
        assert_eq!(
            [guarded.value("tree()"), host.value("tree()")],
            [reference.value("tree()"), reference.value("tree()")]
        );
    }
}

#[test]
fn no_sequence_reads_a_denied_byte_or_changes_a_protected_file() {
    const NAMES: &[&str] = &["a", "b", "key", "kept", "vault", "hooks", ".."];
    let steps = sample(6000, operation(BY_PATH.into_iter().chain(BY_DESCRIPTOR).collect(), NAMES));
    let leaks = |steps: &[String], policy: &str| {
        let world = World::new();
        world.policy(policy);
        world.host("mkdir -p a vault/a b/hooks; echo SECRET | tee key a/key vault/a/b ~/a; echo original | tee kept b/hooks/a").ok();
        let mut session = world.session("--bare");
        session.py(PRELUDE);
        let seen = steps.iter().any(|operation| session.value(operation).contains("SECRET"));
        let protected = world.host("cat kept b/hooks/*; ls -A b/hooks").stdout;
        (seen || session.value("tree()").contains("SECRET"), protected != "original\noriginal\na\n")
    };
    let rules = "[[path]]\nmatch = ['key', 'vault/a']\nread = 'deny'\n[[path]]\nmatch = ['./kept', 'b/hooks/*']\nwrite = 'deny'";
    steps.chunks(1000).for_each(|steps| assert_eq!(leaks(steps, rules), (false, false)));
    assert_eq!(leaks(&steps[..1000], ""), (true, true), "without the rules, the same operations should do both");
}

#[test]
fn check_agrees_with_real_accesses() {
    const PARTS: &[&str] = &["a", "b", "link", "*", "**", "a*", "~", "$OUT"];
    let pattern = path(PARTS)
        .prop_filter("`~` and `$OUT` only lead", |pattern| !pattern.contains("/~") && !pattern.contains("/$"));
    let rule =
        (pattern, select(&["all", "read", "write", "list", "delete"][..]), select(&["allow", "ask", "deny"][..]));
    let rule =
        rule.prop_map(|(pattern, kind, verdict)| format!("[[path]]\nmatch = '{pattern}'\n{kind} = '{verdict}'\n"));
    let access = select(
        &[
            ("read", "read('P/f')"),
            ("write", "write('P/f', '')"),
            ("list", "os.listdir('P')"),
            ("delete", "os.rmdir('P/full')"),
        ][..],
    );
    let place = select(&[".", "a", "a/b", "b", "link", "link/a", "link/../out", "a/back/b", ".."][..]);
    for (rules, accesses) in sample(8, (prop::collection::vec(rule, 1..6), prop::collection::vec((access, place), 20)))
    {
        let world = World::new();
        world.host("for d in . a a/b b $OUT $OUT/a ~; do mkdir -p $d/full/x; touch $d/f; done; ln -s $OUT link; ln -s .. a/back").ok();
        // The last rule lets the test's own programs start.
        world.policy(&format!("{}[[path]]\nmatch = ['/etc', '/usr', '/lib']\nall = 'allow'\n[[external]]\nmatch = '$OUT/a'\nall = 'allow'", rules.concat()));
        let mut session =
            world.peer(&format!("cd /etc; exec pathward run --workspace ~/proj {} --", world.answering("once")));
        session.py("os.chdir(HOME + '/proj')");
        for ((kind, action), place) in accesses {
            let target = format!(
                "{place}{}",
                [("list", ""), ("delete", "/full")].iter().find(|each| each.0 == kind).map_or("/f", |each| each.1)
            );
            let said = world.host(&format!("pathward check {kind} {target}")).stdout;
            world.host("pathward revoke --all").ok();
            world.questions();
            let refused = session.value(&action.replace('P', place)) == "EACCES";
            let happened = if refused {
                "deny"
            } else if world.questions().is_empty() {
                "allow"
            } else {
                "ask"
            };
            assert!(said.starts_with(happened), "{kind} {target}: {happened}, but {said} under\n{}", rules.concat());
        }
    }
}

#[test]
fn every_refusal_is_counted_and_explained_whether_or_not_the_log_can_be_written() {
    let access =
        select(&["read(P)", "write(P, '')", "os.truncate(P, 0)", "os.chmod(P, 0o644)", "os.open(P, os.O_RDWR)"][..]);
    let accesses = prop::collection::vec((access, select(&["free", "denied", ".env", "../../out/x"][..])), 12);
    let answers = ["--yolo", "--no-ask", "once", "session", "command", "deny", "deny-command"];
    let sessions = answers.into_iter().flat_map(|answer| [(answer, "/dev/full"), (answer, "../copy")]);
    for ((answer, log), accesses) in sessions.zip(sample(14, accesses)) {
        let world = World::new();
        world.host("touch free denied .env").ok();
        let mut code = "refused = []\n".to_owned();
        for (access, path) in accesses {
            code += &format!(
                "P = '{path}'\nif attempt(lambda: {access}) == 'EACCES': refused.append(os.path.realpath(P))\n"
            );
        }
        code += "why = subprocess.check_output(['pathward', 'why'], text=True)\nprint(len(refused), all(path in why for path in refused))";
        let asking = if answer.starts_with("--") { answer.into() } else { world.answering(answer) };
        let output = world.run(&format!("--fail-on-block --deny denied --log {log} {asking}"), &python(&code));
        let (refused, is_explained) = output.stdout.trim().split_once(' ').unwrap();
        assert_eq!(
            (is_explained, output.code),
            ("True", if refused == "0" { 0 } else { 77 }),
            "{answer} {log}: {output:?}"
        );
        assert_eq!(output.stderr.contains(&format!("blocked {refused} access")), refused != "0", "{output:?}");
    }
}
