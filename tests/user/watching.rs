//! File watchers inside hear of the host's changes.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/watching.py"));

/// The events that a watcher of `paths` gets for the host's `change`, each as `watch event name`.
fn heard(world: &World, inside: &mut Peer, paths: &str, change: &str) -> String {
    inside.py(&format!("watcher = Watcher('.', {paths})"));
    // The guard repeats the host's changes inside in their order, so the last one marks the end.
    world.host(&format!("set -e; {change}; mkdir the-end")).ok();
    let events = inside.py("print(*watcher.events_before('the-end'), sep='\\n')");
    world.host("rmdir the-end").ok();
    inside.py("watcher.events_before('the-end')");
    events
}

#[test]
fn a_watcher_hears_each_sort_of_change_as_on_a_plain_disk() {
    let changes: [(&str, &str, &[&str]); 9] = [
        ("'d'", "echo a > d/new", &["d create new", "d modify new", "d close_write new"]),
        ("'d', 'd/f'", "echo more >> d/f", &["d modify f", "d/f modify", "d/f close_write"]),
        ("'d'", "chmod 600 d/f", &["d attrib f"]),
        ("'d'", "mv d/new d/renamed", &["d moved_from new", "d moved_to renamed"]),
        ("'d', 'e'", "mv d/renamed e", &["d moved_from renamed", "e moved_to renamed"]),
        ("'d', 'd/f'", "echo b > d/.tmp; mv d/.tmp d/f", &["d moved_to f", "d/f delete_self"]),
        ("'d', 'd/f'", "rm d/f", &["d delete f", "d/f delete_self"]),
        ("'d'", "mkdir d/sub; mv d/sub d/other", &["d create sub", "d moved_to other"]),
        ("'e'", "rm -r e", &["e delete renamed", "e delete_self", ". delete e"]),
    ];
    for prefix in ["exec", "exec pathward run --", "PATHWARD_DISABLE=fanotify exec pathward run --"] {
        let world = World::new();
        world.host("mkdir d e; echo a > d/f").ok();
        let mut inside = world.peer(prefix);
        for (paths, change, expected) in changes {
            let events = heard(&world, &mut inside, paths, change);
            let missing: Vec<_> = expected.iter().filter(|event| !events.lines().any(|line| line == **event)).collect();
            assert!(missing.is_empty(), "{prefix}: after `{change}`, {missing:?} is missing from:\n{events}");
        }
        assert_eq!(inside.value("tree()"), world.peer("exec").value("tree()"));
    }
}

#[test]
fn a_watcher_on_a_mount_hears_the_host_and_the_mount_can_still_be_ended() {
    let world = World::new();
    world.host("mkdir ~/view; echo a > f; pathward mount . ~/view").quiet();
    let mut through = world.peer("cd ~/view; exec");
    assert_has(&heard(&world, &mut through, "'f'", "echo b >> f"), &["f modify"]);
    drop(through);
    world.host("touch $(seq 2000); pathward unmount ~/view").quiet();
}

#[test]
fn repeating_a_change_leaves_the_hosts_files_untouched() {
    let world = World::new();
    world.host("echo a > f; echo b > g; mkdir d").ok();
    let (mut inside, mut host) = (world.session(""), world.peer("exec"));
    let change = "echo c >> f; mv g h; echo d > g; rmdir d; mkdir d; chmod 600 f";
    let plain = World::new();
    plain.host("echo a > f; echo b > g; mkdir d").ok();
    host.py("own = Watcher('.')");
    heard(&world, &mut inside, "'f'", change);
    let expected = heard(&plain, &mut plain.peer("exec"), "", change);
    assert_eq!(host.py("print(*own.events_before('the-end'), sep='\\n')"), expected);
}

#[test]
fn a_change_made_inside_is_heard_once() {
    for off in ["", "fanotify"] {
        let world = World::new();
        let mut inside = world.peer(&format!("PATHWARD_DISABLE={off} exec pathward run --")).with(PYTHON);
        inside.py("watcher = Watcher('.')");
        inside.py("write_chmod_rename_and_remove()");
        world.host("mkdir the-end").ok();
        assert_eq!(
            inside.value("kinds_of(watcher.events_before('the-end'))"),
            "create modify close_write attrib moved_from moved_to delete",
            "without {off:?}"
        );
    }
}

#[test]
fn hidden_names_and_directories_that_cannot_be_listed_raise_nothing() {
    let world = World::new();
    world.policy("[[path]]\nmatch = 'diary*'\nhide = true\n[[path]]\nmatch = './vault'\nall = 'deny'");
    world.host("mkdir vault; touch plain").ok();
    let mut inside = world.session("");
    let change = "echo a > diary; mv diary diary2; rm diary2; touch vault/key; mv plain diary3; touch shown";
    let events = heard(&world, &mut inside, "'vault'", change);
    assert!(!events.contains("diary") && !events.contains("key"), "{events}");
    assert_has(&events, &[". delete plain", ". create shown"]);
    assert_eq!(world.events(), [""; 0]);
}

#[test]
fn a_question_holds_up_only_the_events_of_its_own_directory() {
    let world = World::new();
    world.host("mkdir asking calm").ok();
    let mut inside = world.session("--ask-command 'exec sleep 60'");
    inside.py("waiting = Watcher('asking')");
    inside.py("asker = subprocess.Popen(['touch', 'asking/.env'])");
    until("the question", || world.status()["waiting"] == 1);
    assert_has(&heard(&world, &mut inside, "'calm'", "touch asking/new calm/new"), &["calm create new"]);
    inside.py("asker.kill()");
    inside.py("waiting.events_before('new')");
}

#[test]
fn a_program_that_the_host_has_just_written_runs_and_knows_its_path() {
    let world = World::new();
    let mut inside = world.session("");
    for round in 0..30 {
        world.host(&format!("cp /bin/sh shell{round}")).ok();
        let said = inside.sh(&format!("./shell{round} -c 'sleep 0.02; basename \"$(readlink /proc/$$/exe)\"'"));
        assert_eq!(said, format!("shell{round}"));
    }
}

#[test]
fn work_goes_on_while_the_host_changes_thousands_of_files() {
    let world = World::in_directory("/dev/shm");
    world.host(&PYTHON.call("make_many_files('old')")).ok();
    let mut inside = world.session("").with(PYTHON);
    inside.py("tree()");
    inside.py("watcher = Watcher('.', 'd29')");
    world.host(&PYTHON.call("replace_many_files('newer')")).ok();
    assert_eq!(inside.value("contents_of_many_files()"), "{'newer'}");
    world.host("mkdir the-end").ok();
    assert_eq!(inside.value("count_creations(watcher.events_before('the-end'))"), "100");
}
