//! `run` as a wrapper: status, signals, stdio, the workspace, lanes and the rest of the sandbox.

use rustix::process::Signal;

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/running.py"));
const SHELL: Shell = Shell(include_str!("../programs/running.sh"));

#[test]
fn the_exit_status_is_the_commands() {
    let world = World::new();
    world.write("plain", "");
    let status = |command: &str| world.host(&format!("pathward run {command}")).code;
    let commands = [
        "-- true",
        "-- sh -c 'exit 7'",
        "-- sh -c 'kill -SEGV $$'",
        "-- ./plain",
        "-- no-such-program",
        "--policy missing -- true",
        "--no-such-flag true",
    ];
    assert_eq!(commands.map(status), [0, 7, 139, 126, 127, 125, 125]);
    assert_eq!(
        ["true", "sh -c 'cat $OUT/x; true'", "sh -c 'cat $OUT/x; exit 3'"]
            .map(|command| status(&format!("--fail-on-block -- {command}"))),
        [0, 77, 3]
    );
}

#[test]
fn signals_reach_the_command() {
    let world = World::new();
    let mut session = world.session("").with(PYTHON);
    session.py("signals = Signals(signal.SIGHUP, signal.SIGINT, signal.SIGUSR1)");
    for signal in [Signal::HUP, Signal::INT, Signal::USR1] {
        session.signal(signal);
    }
    assert_eq!(session.value("signals.await_all(3)"), "[1, 2, 10]");
    session.signal(Signal::TERM);
    until("the session ends", || session.child.try_wait().unwrap().is_some());
    assert_eq!(session.child.wait().unwrap().code(), Some(143));
    let masks = "grep -E 'Sig(Blk|Ign)' /proc/self/status";
    assert_eq!(
        world.host(&SHELL.call(&format!("ignoring_usr2 pathward run -- {masks}"))).ok(),
        world.host(&SHELL.call(&format!("ignoring_usr2 {masks}"))).ok()
    );
}

#[test]
fn streams_behave_as_without_the_guard() {
    let world = World::new();
    world.host("seq 200000 > $OUT/numbers").ok();
    for script in [
        "seq 200000 | G cksum",
        "G cksum < $OUT/numbers",
        "printf 'a\\nb\\nc\\n' | { G true; G sh -c 'read one; echo got $one'; cat; }",
        "{ G sh -c 'read one; echo got $one'; head -2; } < $OUT/numbers",
        "G sh -c 'echo out; echo err > /dev/stderr' 2>&1 | grep -v 'abstract sockets'",
        "G yes | head -1",
        "G cat < /dev/null; G head -c 3 < /dev/zero | od -c",
    ] {
        assert_eq!(
            world.host(&script.replace("G ", "pathward run -- ")).quiet(),
            world.host(&script.replace("G ", "")).ok(),
            "{script}"
        );
    }
    let blocked = world.run("", "echo mine; cat $OUT/x $OUT/x 2>/dev/null");
    assert_eq!(
        (&*blocked.stdout, blocked.stderr.lines().last()),
        ("mine\n", Some("pathward: blocked 2 accesses; see `pathward review`"))
    );
}

#[test]
fn the_workspace_is_the_work_tree_and_never_the_home_by_accident() {
    let world = World::new();
    world.host("git init -q; git init -q ~; mkdir sub ~/loose; echo top > f").ok();
    let output = world.host("cd sub; pathward run -- cat ../f");
    assert_has(&output.stderr, &["the workspace is", "/home/proj\n"]);
    assert_eq!(output.ok(), "top");
    assert!(world.host("cd ~/loose; pathward check read ~/proj/f").stdout.starts_with("ask external"));
    for place in ["~", "/"] {
        assert_eq!(world.host(&format!("cd {place}; pathward run -- true")).fails("--workspace").code, 125);
    }
    assert_eq!(world.host("cd ~; pathward run --workspace ~ -- cat proj/f").quiet(), "top");
}

#[test]
fn tmp_is_private_and_kept_for_the_workspace() {
    let (world, hosts) = (World::new(), World::in_directory("/tmp"));
    let foreign = hosts.path("$OUT/x").display().to_string();
    world.run("", &format!("echo kept > /tmp/note; test ! -e {foreign}")).quiet();
    assert_eq!(world.run("", "cat /tmp/note").quiet(), "kept");
    let status: serde_json::Value = serde_json::from_str(&world.host("pathward status --json").ok()).unwrap();
    assert_eq!(world.read(&format!("{}/note", status["tmp"].as_str().unwrap())), "kept\n");
    world.host("mkdir ~/other; cd ~/other; pathward run -- test ! -e /tmp/note").quiet();
    assert_eq!(world.run(&format!("--read {foreign}"), &format!("cat {foreign}")).quiet(), "SECRET outside");
    world.policy("[sandbox]\ntmp = 'guarded'");
    world.run("", &format!("cat {foreign}")).denied();
}

#[test]
fn a_workspace_in_tmp_is_carried_in_guarded() {
    for directory in ["/tmp", "/dev/shm"] {
        let world = World::in_directory(directory);
        world.run("", "echo a > f; touch /tmp/scratch").quiet();
        world.run("", "cat $OUT/x").denied();
        assert_eq!(world.read("f"), "a\n");
    }
}

#[test]
fn lanes_are_unjudged_and_overrule_no_anchored_rule() {
    let world = World::new();
    world.host("mkdir target; echo lane | tee target/.env $OUT/.env").ok();
    assert_eq!(
        world.run("--unguarded target --unguarded $OUT", "cat target/.env $OUT/.env; touch $OUT/new").quiet(),
        "lane\nlane"
    );
    for rule in ["$OUT", "$OUT/x", "$OUT/..", "$OUT/'*.key'"] {
        world.run(&format!("--unguarded $OUT --deny {rule}"), "true").fails("would overrule the rule");
    }
    for lane in ["~", "~/.local/state", "~/.local/state/pathward/sessions"] {
        world.run(&format!("--bare --unguarded {lane}"), "true").fails("the guard's own files");
    }
    world.policy("[sandbox]\nunguarded_read = ['$OUT', '$UNSET_LANE']");
    assert_has(&world.run("", "cat $OUT/x; touch $OUT/x").fails("Read-only").stderr, &["$UNSET_LANE is unset"]);
    world.run("--deny /usr/include/stdio.h", "cat /usr/include/stdio.h").denied();
    world.run("--deny /usr/include/stdio.h", "cat /usr/include/errno.h").ok();
}

#[test]
fn listed_variables_and_the_network_can_be_taken_away() {
    let world = World::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = PYTHON.call(&format!("try_to_connect({})", listener.local_addr().unwrap().port()));
    assert_eq!([world.run("", &connect).ok(), world.run("--no-network", &connect).ok()], ["connected", "ECONNREFUSED"]);
    world.policy("[sandbox]\nnetwork = false\nunset_env = ['AWS_*']");
    assert_eq!(world.run("", &connect).ok(), "ECONNREFUSED");
    assert_eq!(world.host("AWS_KEY=a KEPT=b pathward run -- sh -c 'echo $AWS_KEY$KEPT'").ok(), "b");
}

#[test]
fn bubblewrap_works_inside_and_stays_guarded() {
    let world = World::new();
    let nested = "bwrap --unshare-all --ro-bind / / --bind $PWD $PWD --dev /dev --proc /proc";
    assert_eq!(world.run("", &format!("{nested} sh -c 'echo a > f; cat f'")).quiet(), "a");
    world.run("", &format!("{nested} cat $OUT/x")).denied();
}

#[test]
fn a_clone_builds_runs_and_commits_as_without_the_guard() {
    let world = World::new();
    world.write("$OUT/origin/Cargo.toml", "[package]\nname = 'hello'\nversion = '0.1.0'\nedition = '2021'\n");
    world.write("$OUT/origin/src/main.rs", "fn main() { println!(\"from Rust\"); }");
    world.write("$OUT/origin/hello.c", include_str!("../programs/hello.c"));
    world.host("cd $OUT/origin; echo target > .gitignore; git init -q; git add -A; git commit -qm first").ok();
    let script = &SHELL.call("clone_build_and_commit");
    let guarded = world.run("--read $OUT/origin", script).quiet();
    assert!(guarded.starts_with("from Rust\nfrom C\n"));
    assert_eq!(guarded, world.host(script).ok());
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_is_sent_to_pathward_or_to_its_job() {
    let world = World::new();
    let mut inside = world.session("").with(PYTHON);
    inside.py("signals = Signals(signal.SIGUSR1)");
    let (front, guard) = (inside.child.id(), world.status()["pid"].clone());
    for (count, target) in [format!("-{front}"), front.to_string(), guard.to_string()].iter().enumerate() {
        world.host(&format!("kill -USR1 {target}")).ok();
        assert_eq!(inside.value(&format!("signals.count_after_more_than({count})")), (count + 1).to_string());
    }
}
