//! `mount` and `unmount`.

use crate::boundary::DENY_ENV;
use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/mount.sh"));

#[test]
fn the_policy_holds_in_place_and_at_a_mount_point() {
    for (mountpoint, arguments) in [("~/proj", "~/proj"), ("~/view", "~/proj ~/view")] {
        let world = World::new();
        world.policy(DENY_ENV);
        world.host("mkdir ~/view; echo SECRET > .env; ln -s $OUT/x out; ln -s .env inner").quiet();
        world.host_at("/", &format!("pathward mount {arguments}")).quiet();
        let through = |script: &str| world.host(&format!("cd {mountpoint}; {script}"));
        assert_eq!(through("echo fine > f; ln -s f link; ln -s $PWD/f absolute; cat link absolute").ok(), "fine\nfine");
        world.host("echo SECRET > $OUT/y").ok();
        for script in [
            "cat .env",
            "cat inner",
            "cat out",
            "tar cf - .env",
            "mv .env x",
            "ln -s $OUT dir; cat dir/y",
            "ln -s ../../out/y up; cat up",
        ] {
            through(script).denied();
        }
        assert_has(
            &world.events().join("\n"),
            &["blocked policy read /home/proj/.env", "blocked unavailable write /out/x"],
        );
        world.host("pathward allow --write $OUT/x").ok();
        assert_eq!(
            through("cat out; readlink out").ok(),
            format!("SECRET outside\n{}", world.path("$OUT/x").display())
        );
        through("ln -s /bin/true system; ./system").ok();
        world.host_at("/", &format!("pathward unmount {mountpoint}")).quiet();
        assert_eq!((world.mounts().len(), world.read("f")), (0, "fine\n".into()));
        // A mount namespace that another test has made meanwhile holds a copy of the mount for as long as it lasts.
        until("the guard has ended", || world.status().is_null());
    }
}

#[test]
fn a_guard_in_place_can_keep_its_own_files_in_the_workspace() {
    let world = World::new();
    world.write("rules.toml", "");
    world.host("echo SECRET > key; pathward mount --policy rules.toml --log audit.jsonl . --deny nothing").ok();
    let mut beneath = world.peer("exec");
    world.host("echo >> rules.toml").denied();
    world.host("cat key").ok();
    world.policy("[[path]]\nmatch = './key'\nall = 'deny'");
    beneath.py("until(lambda: attempt(read, 'key') == 'EACCES')");
    assert_has(&world.read("audit.jsonl"), &["self_protection", "/key"]);
}

#[test]
fn a_dead_mount_fails_closed_and_can_be_cleared() {
    let world = World::new();
    world.host("echo a > f; mkdir ~/view; pathward mount . ~/view").quiet();
    world.host("pathward mount . ~/view").fails("mounted already");
    world.host("cd ~/view; sh -c 'cd /; pathward unmount ~/view'; exit $?").fails("busy");
    world.host(&format!("kill -KILL {}", world.status()["pid"])).ok();
    until("the mount dies", || world.host("cat ~/view/f").stderr.contains("not connected"));
    world.host("pathward unmount ~/view").quiet();
    world.host("pathward unmount ~/view").fails("not a pathward mount");
    assert!(world.mounts().is_empty());
}

#[test]
fn a_foreground_mount_ends_with_its_process() {
    let world = World::new();
    world.host("mkdir ~/view sub").ok();
    world.host("pathward mount . sub").fails("one inside the other");
    world.host("pathward mount --policy missing.toml . ~/view").fails("missing.toml");
    world.host(&SHELL.call("mount_in_the_foreground_and_terminate")).quiet();
    assert!(world.mounts().is_empty());
}

#[test]
fn commands_on_a_mount_mean_the_workspace_that_it_shows() {
    let world = World::new();
    world.host("echo SECRET > .env; mkdir ~/view; pathward mount . ~/view").ok();
    world.host_at("~/view", "cat .env").denied();
    assert_has(&world.host_at("~/view", "pathward why; pathward review").ok(), &["did not let cat read", "1 blocked"]);
    assert_has(&world.host_at("~/view", "pathward allow .env; cat .env").ok(), &["~/proj/.env", "SECRET"]);
    world.host_at("~/view", "pathward revoke .env; cat .env").denied();
}

#[test]
fn a_session_keeps_none_of_the_hosts_mounts_alive() {
    let world = World::new();
    world.host("mkdir ~/other ~/view; pathward mount ~/other ~/view").quiet();
    let _session = world.session("");
    let guards = || world.host("pathward status").ok().matches("\nsession ").count();
    assert_eq!(guards(), 2);
    world.host("pathward unmount ~/view").quiet();
    until("the mount's guard has ended", || guards() == 1);
}
