//! What a sandbox lacks, how the user lets it in, and what happens to the processes that outlast the command.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/limits.sh"));

#[test]
fn why_and_brief_name_what_fails_with_no_refusal() {
    let world = World::new();
    let causes = ["/tmp is private", "--read /tmp/NAME", "sockets", "--socket PATH", "GPU", "--device PATH"];
    for text in
        [world.run("", "pathward why").quiet(), world.host("pathward why").ok(), world.host("pathward brief").ok()]
    {
        assert_has(&text, &causes);
        assert!(!text.contains("--no-network"), "{text}");
    }
    world.policy("[sandbox]\ntmp = 'guarded'");
    let text = world.run("--no-network", "pathward why").quiet();
    assert!(text.contains("no network") && !text.contains("/tmp"), "{text}");
}

#[test]
fn why_says_so_when_the_agents_own_sandbox_hides_the_guard() {
    let world = World::new();
    world.run("", "bwrap --ro-bind / / --dev /dev pathward why").fails("the agent's own sandbox");
    assert!(world.log().is_empty());
    assert_has(&world.run("", "bwrap --dev-bind / / pathward why").quiet(), &["refused nothing"]);
    assert_has(&world.host("PATHWARD_SESSION=old pathward why").ok(), &["refused nothing"]);
}

#[test]
fn a_device_is_there_only_if_it_is_let_in() {
    let world = World::new();
    let open = "test -c /dev/fuse; : <> /dev/fuse";
    assert_eq!(world.run("", open).code, 1);
    world.run("--device /dev/fuse", open).quiet();
    world.policy("[sandbox]\ndevices = '/dev/{fuse,none}'");
    assert_has(&world.run("", open).stderr, &["the device /dev/none is left out"]);
    world.run("", open).ok();

    world.policy("");
    assert_has(&world.run("--device '/dev/fus*'", "true").stderr, &["/dev/fus* is left out", "takes no wildcards"]);
    for (device, cause) in [
        ("/dev", "beneath /dev"),
        ("/etc", "beneath /dev"),
        ("/dev/pts", "own terminals"),
        ("/dev/tty1", "own terminals"),
    ] {
        assert_eq!(world.run(&format!("--device {device}"), "true").fails(cause).code, 125);
    }
    world.write(".pathward.toml", "[sandbox]\ndevices = '/dev/fuse'");
    world.run("", open).fails("without effect: devices");
    assert_has(&world.host("pathward trust").ok(), &["/dev/fuse: a device of the host's"]);
    world.run("", open).quiet();
}

#[test]
fn the_end_of_a_session_names_what_it_kills_and_wait_waits() {
    let world = World::new();
    world.write("job", "touch started; sleep 1; echo finished > result");
    let script = &SHELL.call("leave_a_job_running");
    let output = world.run("", script).fails("that the command left running: `sh job --token=***`");
    assert_has(&output.stderr, &["pathward: ended ", "--wait"]);
    assert_eq!((output.code, world.read("result").as_str()), (3, ""));

    let output = world.run("--wait", script).fails("pathward: waiting for ");
    assert_eq!((output.code, output.stderr.contains("ended"), world.read("result").as_str()), (3, false, "finished\n"));
}

#[test]
fn a_signal_or_ctrl_c_ends_the_wait() {
    let world = World::new();
    let script = SHELL.call("terminate_the_wait");
    assert_has(&world.host(&script).ok(), &["ended 1 process that the command left running: `sleep 999`"]);
    world.host(&SHELL.call("type_ctrl_c_into_the_wait")).ok();
}
