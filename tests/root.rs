//! What takes root: a guard that root starts, `--allow-other`, and filesystems and owners that only
//! root can set up. `scripts/test.sh` runs these in a private mount namespace.

mod support;

use support::*;

const PYTHON: Python = Python(include_str!("programs/root.py"));
const SHELL: Shell = Shell(include_str!("programs/root.sh"));

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --groups=100";

fn world() -> World {
    assert!(rustix::process::geteuid().is_root(), "these tests need root: run scripts/test.sh with sudo");
    let world = World::in_directory("/var/tmp");
    world.host("chmod 755 ../..").ok();
    world
}

/// Runs a script as an ordinary user who owns the home, and can reach the binary and /dev/fuse.
fn as_user(world: &World, script: &str) -> Output {
    as_user_after(world, "true", script)
}

/// The same, after root has run `first` in that mount namespace. It may call the functions of `root.sh`.
fn as_user_after(world: &World, first: &str, script: &str) -> Output {
    let inner = SHELL.call(&format!("{first}; become_user {} {NOBODY} sh -ec {}", binary().display(), quote(script)));
    world.host(&format!("unshare -m sh -ec {}", quote(&inner)))
}

#[test]
fn a_guard_started_by_root_lends_none_of_roots_powers() {
    let tricks = [
        "grep -q 'CapBnd:.*[1-9a-f]' /proc/self/status",
        "mknod node c 1 3",
        "mknod /tmp/node$$ c 1 3; rm /tmp/node$$",
        "head -c 1 device",
        "cp /bin/true program; chmod u+s program",
        &format!("{}; test -u made", python("os.open('made', os.O_CREAT, 0o4755)")),
        "touch given; chown 1 given",
        "cat others",
        "touch capable; setfattr -n security.capability -v 0x0100000200000000000000000000000000000000 capable",
        "test -w /proc/sys/kernel/core_pattern",
        "test -w /proc/sys/vm/drop_caches",
        "unshare -Umpf --mount-proc test -w /proc/sys/kernel/core_pattern",
        "head -c 8 /proc/kpagecount | wc -c | grep -q 8",
        "test -e proc/self/mem",
        "mkdir spot; mount -t tmpfs none spot; umount spot",
    ];
    for trick in tricks
        .into_iter()
        .filter(|trick| !trick.contains("kpagecount") || std::path::Path::new("/proc/kpagecount").exists())
    {
        let outcome = |guard: &str| {
            let setup = "mknod device c 1 5; echo x > others; chown 1 others; chmod 600 others
                mkdir proc; mount -t proc proc proc";
            let twin = trick.replace("unshare -Umpf", if guard.is_empty() { "unshare -mpf" } else { "unshare -Umpf" });
            world().host(&format!("unshare -m sh -ec {}", quote(&format!("{setup}; {guard} sh -ec {}", quote(&twin)))))
        };
        let closed = outcome("pathward run --yolo --");
        assert!(![0, 125].contains(&closed.code), "{trick}: {closed:?}");
        outcome("").ok();
    }
}

#[test]
fn the_policy_holds_for_root_too() {
    let world = world();
    for script in ["cat $OUT/x", "cat /etc/shadow", "touch /etc/pathward-test", "mkdir -p ~/.config/pathward"] {
        world.run("", script).denied();
    }
    let work = "head -c 3000000 /dev/urandom | tee big | cksum; cksum < big
        exec 3> log; echo a >&3; cat log; echo b >> log; cat log";
    for off in ["", "passthrough"] {
        let said = world
            .host(&format!("rm -f big log; PATHWARD_DISABLE={off} pathward run -- sh -ec {}", quote(work)))
            .quiet();
        assert_eq!(said, format!("{0}\n{0}\na\na\nb", world.host("cksum < big").ok()));
    }
    assert_eq!(world.run("", "pathward run --agent any -- id -u").quiet(), "0");
}

#[test]
fn allow_other_acts_with_each_callers_ids() {
    let world = world();
    world.host("chmod 1777 .; mkdir ~/view; echo SECRET > private; chmod 600 private").ok();
    world.host("echo a > shared; chgrp 100 shared; chmod 660 shared; echo SECRET > key").ok();
    world.host("echo a > listed; chmod 600 listed; setfacl -m u:65534:r listed").ok();
    world.host("pathward mount --allow-other --deny key . ~/view").quiet();
    let through = |script: &str| world.host(&format!("cd ~/view; {NOBODY} sh -ec {}", quote(script)));
    through("touch mine; mkdir dir; echo b >> shared; cat listed").ok();
    through("cat private").denied();
    through("cat key").denied();
    through("rm -f shared").fails("not permitted");
    assert_eq!(
        world.host("stat -c '%u %g' mine dir ~/view/shared; cat ~/view/private").ok(),
        "65534 65534\n65534 65534\n0 100\nSECRET"
    );
}

#[test]
fn files_of_other_owners_and_groups_follow_the_hosts_permissions() {
    let world = world();
    world.host("mkdir -m 1777 sticky; echo a > sticky/roots").ok();
    world.host("mkdir -m 2770 team; echo a > team/f; chmod 660 team/f; chgrp -R 100 team").ok();
    let script = "touch sticky/mine; rm sticky/mine; echo b >> team/f; sed -i s/a/c/ team/f; touch team/new";
    as_user(&world, &format!("pathward run -- sh -ec '{script}'")).quiet();
    as_user(&world, "pathward run -- rm -f sticky/roots").fails("not permitted");
    assert_eq!(world.host("cat team/f; stat -c %g team/f team/new").ok(), "c\nb\n100\n100");
}

#[test]
fn a_workspace_can_span_filesystems_and_a_full_one_says_so() {
    let world = world();
    for name in ["one", "two"] {
        world.host(&format!("mkdir {name}; mount -t tmpfs -o size=64k,mode=777 none {name}")).ok();
        world.write(&format!("{name}/f"), format!("{name}\n"));
    }
    let script =
        "cat one/f two/f; stat -c %i one/f two/f | uniq | wc -l; stat -f -c %b one; touch own; mv own one; ls one";
    assert_eq!(as_user(&world, &format!("pathward run -- sh -ec '{script}'")).quiet(), "one\ntwo\n2\n16\nf\nown");
    as_user(&world, "pathward run -- sh -c 'head -c 100000 /dev/zero > one/big'").fails("No space left");
    as_user(&world, "pathward run -- sh -c 'head -c 100000 /dev/zero 1<> two/big'").fails("No space left");
}

#[test]
fn quota_and_device_errors_reach_the_caller() {
    let world = world();
    // A mount whose backing calls are made to fail stands in for a full quota and a bad disk.
    for (errno, message) in [("EDQUOT", "quota exceeded"), ("EIO", "Input/output error")] {
        let failing = format!(
            "strace -f -o /dev/null -e trace=pwritev2,fsync -e inject=pwritev2,fsync:error={errno} \
             env PATHWARD_DISABLE=passthrough pathward run --"
        );
        world.host(&format!("{failing} dd if=/dev/zero of=f count=1")).fails(message);
        world.host(&format!("{failing} sync f")).fails(message);
    }
}

#[test]
fn the_host_is_followed_when_watches_run_out() {
    let world = world();
    world.host("mkdir a b c d").ok();
    let limit = "echo 2 | tee /proc/sys/user/max_fanotify_marks > /proc/sys/user/max_inotify_watches";
    let mut session = world.peer(&format!(r#"exec unshare -Ur sh -c '{limit}; exec pathward run -- "$@"' sh"#));
    let view = "list(map(os.path.exists, ['a/new', 'b/new', 'c/new', 'd/new']))";
    assert_eq!(session.value(view), "[False, False, False, False]");
    world.host("touch a/new b/new c/new d/new").ok();
    until("the change shows", || session.value(view) == "[True, True, True, True]");
}

#[test]
fn only_the_owner_can_use_the_control_socket() {
    let world = world();
    let _session = world.session("");
    let ask = PYTHON.call(&format!("ask_for_status('{}')", world.socket().display()));
    world.host(&format!("{NOBODY} {ask}")).fails("Permission denied");
    world.host("chmod -R a+rwx ~/.local").ok();
    assert_has(&world.host(&format!("{NOBODY} {ask}")).ok(), &["owner may use this socket"]);
    assert_has(&world.host(&ask).ok(), &["\"ok\":true"]);
}

#[test]
fn the_space_of_a_removed_file_can_be_used_at_once() {
    let world = world();
    let code = PYTHON.call("reuse_the_space_of_removed_files()");
    let script = format!("mount -t tmpfs -o size=1m,nr_inodes=2 none .; cd \"$PWD\"; pathward run -- {code}");
    assert_eq!(world.host(&format!("unshare -m sh -ec {}", quote(&script))).ok(), "ENOSPC");
}

#[test]
fn a_sandbox_starts_however_proc_keeps_access_times() {
    for option in ["noatime", "strictatime", "nodiratime"] {
        let script = format!("mount -o remount,bind,{option} /proc; pathward run -- test -e /proc/self");
        world().host(&format!("unshare -m sh -ec {}", quote(&script))).quiet();
    }
}

#[test]
fn pages_of_a_mapping_that_a_full_disk_cannot_take_are_reported() {
    let world = world();
    world.host("mkdir small; mount -t tmpfs -o size=64k,mode=777 none small").ok();
    let fill = |size: u32| {
        let fill = PYTHON.call(&format!("fill_through_a_mapping('small/f', {size})"));
        as_user(&world, &format!("pathward run -- {fill}"))
    };
    fill(8192).quiet();
    assert_has(&fill(1 << 20).stderr, &["small/f through a mapping could not be saved", "No space left"]);
}

#[test]
fn a_btrfs_subvolume_is_watched() {
    let world = world();
    world.host(&SHELL.call("mount_a_btrfs_with_two_subvolumes")).ok();
    let listen = PYTHON.call("print_events_before('end', 'one', 'two')");
    let script = SHELL.call(&format!("make_directories_while_watched {listen}; cd one; pathward doctor"));
    let said = as_user(&world, &script).ok();
    assert_has(&said, &["one create a", "two create b", "ok    the workspace can be watched"]);
}

#[test]
fn a_follower_and_a_watcher_on_a_shared_mount_keep_up_with_the_host() {
    let world = world();
    world.host("mkdir ~/view; touch log; pathward mount --allow-other . ~/view").quiet();
    let mut through = world.peer("cd ~/view; exec");
    through.py("log = open('log')");
    through.py("watcher = Watcher('.')");
    world.host("echo line >> log; chmod 600 log; mkdir end").ok();
    assert_has(&through.value("watcher.events_before('end')"), &["modify log", "close_write log", "attrib log"]);
    assert_eq!(through.value("log.read()"), "line");
}

#[test]
fn a_file_that_the_kernel_writes_directly_cannot_be_moved_under_inspection_while_it_is_open() {
    let world = world();
    let mut session = world.session(&world.answering("once")).with(PYTHON);
    session.py(r"fd = create_with('new', b'one\n')");
    // Without passthrough, the second write asks instead.
    if session.value("os.rename('new', '.envrc')") == "EXDEV" {
        session.py("fd = close_rename_and_reopen(fd, 'new', '.envrc')");
    }
    session.py(r"write_and_change_a_setting(fd, b'two\n')");
    assert_eq!((world.questions().len(), world.read(".envrc")), (3, "one\ntwo\n".into()));
}

#[test]
fn ssh_takes_a_drop_in_that_links_into_a_lane() {
    let world = world();
    let prepare = "link_an_ssh_drop_in_into_a_lane";
    let guarded = "pathward run -- sh -ec 'ssh -G box | grep ^port; ! echo >> /usr/local/share/proxy.conf'";
    assert_eq!(as_user_after(&world, prepare, guarded).quiet(), "port 2200");
}

#[test]
fn under_root_a_new_files_writes_are_in_the_history_too() {
    let world = world();
    let mut session = world.session("");
    session.py("new = open('new', 'w', 1)");
    session.py("new.write('first\\n')");
    session.sh("touch between");
    session.py("new.seek(0)");
    session.py("new.write('later\\n')");
    drop(session);
    world.host("pathward undo --yes --last").ok();
    assert_eq!(world.read("new"), "first\n");
}

#[test]
fn what_another_user_does_through_a_mount_is_undone_with_its_owner() {
    let world = world();
    world.host("mkdir -m 755 ~/view; chmod 755 ~; seq 3 | tee a > b; chown -R 65534:65534 .").ok();
    world.host("pathward mount --allow-other . ~/view").ok();
    let before = world.tree();
    world.host(&format!("cd ~/view; {NOBODY} sh -ec 'rm a; echo new > b; mkdir c'")).ok();
    world.host("pathward undo --yes").ok();
    world.assert_tree(&before, "undo");
    assert_eq!(world.host("stat -c %u a b").ok(), "65534\n65534");
}
