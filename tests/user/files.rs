//! Allowed work behaves as on a plain disk: each case must print the same with and without the guard.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/files.py"));

/// Runs the function of this name in `files.py`.
#[track_caller]
fn same_as_plain(case: &str, expected: &str) {
    let (plain, guarded) = (World::new(), World::new());
    assert_eq!(plain.host(&PYTHON.call(&format!("{case}()"))).ok(), expected, "on the plain disk");
    assert_eq!(guarded.run("", &PYTHON.call(&format!("after_watching_starts({case})"))).quiet(), expected);
}

macro_rules! cases {
    ($($name:ident => $expected:literal;)*) => {$(
        #[test]
        fn $name() {
            same_as_plain(stringify!($name), $expected);
        }
    )*};
}

cases! {
    a_read_only_file_can_be_written_by_its_creator => "hell EACCES";
    hard_links_are_one_file => "three 2 True\nthree 1";
    renames_take_their_flags => "EEXIST\nA B F";
    open_files_outlive_their_names => "old 0\nold 0\n0 []";
    an_unnamed_file_can_be_linked => "[]\nxy True";
    appends_from_many_processes_all_arrive => "200 line1 200 line2 200 line3 200 line4";
    shared_mappings_reach_the_file => "b'XY'\n8192 Z XY";
    a_new_file_that_is_opened_without_following_links_can_be_mapped => "hi";
    holes_and_ranges => "1048576 0 ENXIO\n4 data\n8192";
    extended_attributes => "user.a=\"1\"\n['user.a'] b'1' EEXIST\nENODATA";
    modes_follow_the_umask_and_bind_the_owner =>
        "['0o640', '0o750', '0o640', '0o666']\n['in'] EACCES EACCES 0o755";
    times_keep_their_nanoseconds => "1 1234567890123456789 -1500000000 255";
    fifos_and_sockets_made_inside_work => "through\nb'hi'";
    names_are_bytes => "[1, 2, 3, 255] v ENAMETOOLONG";
    paths_can_be_longer_than_path_max => "deep ['g']";
    a_directory_that_changes_while_listed_loses_no_entry => "3000 3000 3000";
    a_program_can_be_run_as_soon_as_it_is_written => "ran";
}

#[test]
fn files_keep_the_hosts_numbers_and_birth_times() {
    let world = World::new();
    world.host("mkdir d; touch d/a; ln d/a b; ln -s b c").ok();
    let listing = |birth| format!("stat -c '%n %i %h {birth} %z' . d d/a b c; ls -i d; stat -f -c '%b %S' .");
    let expected = listing(if is_linux_at_least(6, 6) { "%w" } else { "-" });
    assert_eq!(world.run("", &listing("%w")).quiet(), world.host(&expected).ok());
}

#[test]
fn a_default_acl_beats_the_umask() {
    let world = World::new();
    world.host("mkdir d; setfacl -d -m g::rw,o::r d").ok();
    assert_eq!(world.run("", "umask 077; touch d/f; stat -c %a d/f").quiet(), "664");
}

#[test]
fn a_large_tree_needs_few_descriptors() {
    let world = World::in_directory("/dev/shm");
    world.host(&PYTHON.call("make_tree(directories=1000, files_in_each=100)")).ok();
    let script = "ulimit -n 1024
        pathward run -- sh -c 'find . -type f -size 0 | wc -l; cat 1*/* | wc -c; rm -r 2*; ls | wc -l'";
    assert_eq!(world.host(script).quiet(), "100000\n0\n889");
}

#[test]
fn removed_files_are_let_go() {
    let world = World::new();
    let mut session = world.session("").with(PYTHON);
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", world.status()["pid"])).unwrap().count();
    // The first change opens the history.
    session.py("write('first', '')");
    let before = descriptors();
    session.py("make_and_remove(rounds=500)");
    until("the descriptors are closed", || descriptors() <= before + 3);
}

#[test]
fn a_synchronous_write_reaches_the_disk_before_it_returns() {
    let world = World::new();
    for (flags, expected) in [
        ("O_WRONLY", None),
        ("O_WRONLY | os.O_DSYNC", Some("RWF_DSYNC")),
        ("O_WRONLY | os.O_SYNC", Some("RWF_SYNC")),
        ("O_RDWR | os.O_SYNC", Some("fsync(")),
    ] {
        let write = python(&format!("os.write(os.open('f', os.O_CREAT | os.{flags}), b'x')"));
        world.host(&format!("strace -f -o ../trace -e pwritev2,fsync pathward run -- {write}")).ok();
        let trace = world.read("../trace");
        assert_eq!(
            ["RWF_SYNC", "RWF_DSYNC", "fsync("].into_iter().find(|call| trace.contains(call)),
            expected,
            "{trace}"
        );
    }
}

#[test]
fn an_open_directory_outlasts_its_permissions() {
    let script = PYTHON.call("sync_open_directories_without_permission()");
    assert_eq!(World::new().run("", &script).quiet(), "kept");
}
