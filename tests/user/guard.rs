//! The guard fails closed, and stays within its limits.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/guard.py"));
const SHELL: Shell = Shell(include_str!("../programs/guard.sh"));

#[test]
fn killing_the_guard_kills_all_and_leaves_only_a_whole_log() {
    let world = World::new();
    let mut session = world.session("--ask-command 'exec sleep 60'");
    let marker = format!("{}.5", std::process::id());
    session.sh("cat ~/.local/state/pathward/x; ls ~/.local/state/pathward");
    session.sh(&SHELL.call(&format!("leave_a_sleeper_and_an_asker {marker}")));
    until("the question", || world.status()["waiting"] == 1);
    let alive = || {
        world.host(&format!("pgrep -fx 'sleep {marker}|cat {}'", world.path("$OUT/x").display())).stdout.lines().count()
    };
    assert_eq!(alive(), 2);
    session.signal(Signal::KILL);
    until("all has died", || alive() == 0);
    until("the socket has gone", || world.host("ls ~/.local/state/pathward/sessions").ok().is_empty());
    assert_eq!((world.mounts().len(), world.host("ls -A").ok()), (0, String::new()));
    assert_eq!(world.events(), ["blocked self_protection list /home/.local/state/pathward"]);
    assert_has(&world.host("pathward review; stat -c %a ~/.local/state/pathward/logs/*l").ok(), &["cut off", "\n600"]);
}

#[test]
fn nothing_outlives_the_command() {
    let world = World::new();
    let marker = format!("{}.25", std::process::id());
    world.run("", &SHELL.call(&format!("leave_a_sleeper {marker}"))).ok();
    assert_eq!(world.host(&format!("pgrep -fx 'sleep {marker}'")).code, 1);
}

#[test]
fn without_namespaces_or_fuse_the_fix_is_named_and_nothing_runs() {
    let world = World::new();
    let apparmor = "mount -t tmpfs none /proc/sys/kernel
        echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
        echo 0 > /proc/sys/user/max_user_namespaces";
    let obstacles = [
        ("echo 0 > /proc/sys/user/max_user_namespaces", "user.max_user_namespaces"),
        ("mount -t tmpfs none /dev", "modprobe fuse"),
        (apparmor, "apparmor_parser"),
        (
            &format!("{apparmor}; export container=docker"),
            "apparmor=pathward --security-opt systempaths=unconfined`; first, on the host",
        ),
        ("mount -t tmpfs none /proc/sys", "systempaths=unconfined"),
    ];
    for (obstacle, fix) in obstacles {
        let behind = |command: &str| world.host(&format!("unshare -Urm sh -ec '{obstacle}; {command}'"));
        let (run, doctor) = (behind("pathward run -- touch ran").fails(fix), behind("pathward doctor"));
        assert_eq!((run.code, doctor.code, world.path("ran").exists()), (125, 1, false));
        assert_has(&doctor.stdout, &[run.stderr.lines().last().unwrap().trim_start_matches("pathward: ")]);
    }
    assert_has(
        &world.host("pathward doctor; pathward doctor --apparmor-profile").ok(),
        &["ok    user namespaces work", "userns,", "/pathward\" flags"],
    );
}

/// AppArmor cannot be set up here, so a script gives the message that the real helper gives under it.
#[test]
fn a_mount_point_that_apparmor_refuses_is_not_blamed_on_the_package() {
    let world = World::new();
    let mount = |message: &str| {
        world.write("$OUT/bin/fusermount3", format!("#!/bin/sh\necho 'fusermount3: {message}' >&2; exit 1"));
        world.host("chmod +x $OUT/bin/*; mkdir -p ~/mnt; PATH=$OUT/bin:$PATH pathward mount . ~/mnt")
    };
    let refused = mount("mount failed: Permission denied").fails("/etc/apparmor.d/local/fusermount3");
    assert_has(&refused.stderr, &[&format!("`umount \"{}/\",`", world.path("~/mnt").display())]);
    mount("user has no write access to mountpoint").fails("the mount point yours");
}

#[test]
fn an_agent_signs_while_the_key_stays_unreadable() {
    let world = World::new();
    world.policy("[sandbox]\nsockets = ['$SSH_AUTH_SOCK']");
    world.host("git init -q; mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519").ok();
    world.host("git config gpg.format ssh; git config user.signingkey ~/.ssh/id_ed25519.pub").ok();
    let script = &SHELL.call("sign_a_commit_and_read_the_key");
    let output = world.host(script).fails("Permission denied");
    assert!(output.stdout.contains("BEGIN SSH SIGNATURE") && !output.stdout.contains("PRIVATE KEY"), "{output:?}");
}

#[test]
fn a_log_that_cannot_be_written_approves_nothing() {
    let world = World::new();
    for flags in ["--yolo".into(), world.answering("session")] {
        let output = world.run(&format!("--log /dev/full {flags}"), "echo fine > f; cat f; cat $OUT/x || cat $OUT/x");
        assert_has(&output.stderr, &["the log cannot be written", "No space left"]);
        assert_eq!(output.stdout, "fine\n");
        assert_eq!(world.events(), ["blocked unavailable read /out/x"]);
        world.run(&format!("--log ../../copy.jsonl {flags}"), "cat $OUT/x").quiet();
    }
    assert_eq!(world.read("../../copy.jsonl").lines().count(), 2);
    assert_eq!(world.run("--log /no/such/dir", "true").fails("cannot open the log").code, 125);
}

#[test]
fn oversized_input_is_refused_with_its_limit() {
    let world = World::new();
    world.write("big.toml", "#".repeat(2 << 20));
    world.run("--policy big.toml", "true").fails("limit of 1024 KiB");
    let mut session = world.session("").with(PYTHON);
    let mut socket = std::os::unix::net::UnixStream::connect(world.socket()).unwrap();
    let _ = socket.write_all(&[b' '; 70_000]);
    assert_has(&BufReader::new(socket).lines().next().unwrap().unwrap(), &["\"ok\":false", "65536 bytes"]);
    assert_has(&session.py("print(reply_to_the_last_of_many_connections(80))"), &["limit of 64 connections"]);
    until("the socket serves again", || session.sh("pathward why").contains("refused nothing"));
}

#[test]
fn running_out_of_descriptors_is_an_error_and_passes() {
    let world = World::new();
    world.write("f", "fine");
    let hoard = PYTHON.call("exhaust_the_guards_descriptors()");
    assert_eq!(world.host(&format!("ulimit -n 256; pathward run -- {hoard}")).ok(), "[False, True]");
}

#[test]
fn without_landlock_the_user_is_told() {
    let world = World::new();
    assert_has(&world.host("PATHWARD_DISABLE=landlock pathward run -- true").stderr, &["abstract sockets"]);
    assert_has(
        &world.host("PATHWARD_DISABLE=landlock,watch pathward doctor").ok(),
        &["warn  the host's abstract sockets", "warn  fanotify"],
    );
    assert_eq!(world.host("PATHWARD_DISABLE=landlock pathward run --no-network -- true").stderr, "");
}

#[test]
fn the_trace_has_a_line_for_each_request() {
    let world = World::new();
    world
        .host(
            "PATHWARD_TRACE=$OUT/trace pathward run -- sh -c 'echo a > \"$0\"; cat $OUT/x' \"$(printf 'new\\nline')\"",
        )
        .denied();
    let trace = world.read("$OUT/trace");
    let has_line = |parts: &[&str]| trace.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(has_line(&["operation=\"create\"", r#"name="new\nline""#, "time.busy"]), "{trace}");
    assert!(has_line(&["operation=\"open\"", "Permission denied"]) && has_line(&["operation=\"write\""]), "{trace}");
    assert_eq!(world.host("PATHWARD_TRACE=$OUT/no/trace pathward run -- true").fails("PATHWARD_TRACE").code, 125);
}
