//! The user edits on the host while the agent works.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/coherence.py"));

/// With every optional feature, and with each fallback.
const FEATURES: [&str; 4] = ["", "expiry,noflush,noopendir", "fanotify", "watch"];

fn session(world: &World, off: &str) -> Peer {
    world.peer(&format!("PATHWARD_DISABLE={off} exec pathward run --")).with(PYTHON)
}

#[test]
fn the_very_next_open_sees_the_whole_new_content() {
    for off in FEATURES {
        let world = World::new();
        world.write("d/f", "start");
        let mut inside = session(&world, off);
        let readers = [
            "read('d/f')",
            "mmap.mmap(os.open('d/f', 0), 0, prot=1).read().decode()",
            "os.pread(os.open('d/f', 0), 99999, 0).decode()",
        ];
        for round in 0..150 {
            let content = (round % 10).to_string().repeat([5, 5, 9000, 300, 1][round % 5]);
            match round % 4 {
                0 => world.write("d/f", &content),
                1 => {
                    std::fs::rename(world.path("d/f"), world.path("d/backup")).unwrap();
                    world.write("d/f", &content);
                }
                2 => {
                    std::fs::remove_dir_all(world.path("d")).unwrap();
                    world.write("d/f", &content);
                }
                _ => {
                    world.write("new", &content);
                    std::fs::rename(world.path("new"), world.path("d/f")).unwrap();
                }
            }
            assert_eq!(inside.value(readers[round % 3]), content, "round {round}, without {off:?}");
            inside.value("os.listdir('d')");
        }
    }
}

#[test]
fn a_replaced_file_is_not_opened_through_another_link_or_a_descriptor_that_it_still_has() {
    for off in FEATURES {
        let world = World::new();
        let mut inside = session(&world, off);
        for round in 0..20 {
            let [first, second] = ["a", "b"].map(|name| format!("{name}{round}"));
            world.write(&first, "old");
            world.write("new", "new");
            std::fs::hard_link(world.path(&first), world.path(&second)).unwrap();
            inside.py(&format!("held = open_and_read_both_links('{first}', '{second}')"));
            let [replaced, kept] = if round % 2 == 0 { [&first, &second] } else { [&second, &first] };
            std::fs::rename(world.path("new"), world.path(replaced)).unwrap();
            let contents = format!("read('{replaced}') + read('{kept}') + reopen_and_read(held)");
            assert_eq!(inside.value(&contents), "newoldold", "round {round}, without {off:?}");
        }
    }
}

#[test]
fn a_file_that_went_missing_once_is_found_when_it_is_replaced_again() {
    let world = World::new();
    let mut inside = world.session("").with(PYTHON);
    for round in 0..20 {
        world.write("gone", "");
        world.write("f", "old");
        inside.py("held = open_once_it_exists('gone', 'f')");
        std::fs::remove_file(world.path("gone")).unwrap();
        assert_eq!(inside.py("print(miss_one_and_stat_another('gone', 'f'))"), "ENOENT");
        world.write("new", round.to_string());
        std::fs::rename(world.path("new"), world.path("f")).unwrap();
        assert_eq!(inside.value("read('f')"), round.to_string());
    }
}

#[test]
fn an_open_never_fails_while_the_host_keeps_replacing_the_file() {
    let world = World::new();
    world.write("f", "0".repeat(100));
    let (mut inside, mut host) = (world.session("").with(PYTHON), world.peer("exec").with(PYTHON));
    host.post("replace_until_done('f')");
    let torn = inside.py("print(torn_reads('f'))");
    host.reply();
    assert_eq!(torn, "set()");
}

#[test]
fn names_and_attributes_follow_the_host() {
    for off in FEATURES {
        let world = World::new();
        world.host("mkdir d; touch gone d/f; ln -s a link").ok();
        let (mut inside, mut host) = (session(&world, off), world.peer("exec").with(PYTHON));
        let view = "names_and_attributes()";
        for change in [
            "touch new",
            "rm gone",
            "echo more >> d/f",
            "chmod 600 d/f",
            "ln -sf b link",
            "rm link; ln -s c link",
            "mkdir empty",
            "rmdir empty; mkdir empty",
            "touch empty/f",
            "ln d/f twin",
            "mv d e",
            "rm new; mkdir new",
        ] {
            inside.value(view);
            world.host(change).ok();
            let expected = host.value(view);
            until(change, || inside.value(view) == expected);
        }
    }
}

#[test]
fn an_open_file_and_a_working_directory_follow_the_host() {
    let world = World::new();
    world.write("d/log", "one");
    let mut inside = world.session("").with(PYTHON);
    inside.py("log, out = follow_and_append('d', 'log')");
    world.host("printf two >> d/log; mv d e").ok();
    inside.py("until(lambda: log.read() == 'two')");
    inside.py("until(lambda: attempt(read, 'log') == 'onetwo')");
    world.host("printf three >> e/log").ok();
    inside.py("out.write('four\\n')");
    assert_eq!(world.read("e/log"), "onetwothreefour\n");
}

#[test]
fn nothing_stays_stale_when_events_are_lost() {
    for off in &FEATURES[..2] {
        let world = World::in_directory("/dev/shm");
        world.host("mkdir busy calm; touch calm/old").ok();
        let mut inside = session(&world, off);
        let view = "exist('calm/new', 'calm/old', 'busy/0', '/proc/self')";
        assert_eq!(inside.value(view), "(False, True, False, True)");
        let guard = Pid::from_raw(world.status()["pid"].as_i64().unwrap() as i32).unwrap();
        kill_process(guard, Signal::STOP).unwrap();
        let queue: usize =
            std::fs::read_to_string("/proc/sys/fs/fanotify/max_queued_events").unwrap().trim().parse().unwrap();
        for number in 0..queue + 100 {
            world.write(&format!("busy/{number}"), "");
        }
        world.host("mv calm/old calm/new").ok();
        kill_process(guard, Signal::CONT).unwrap();
        until("the sweep", || inside.value(view) == "(True, False, True, True)");
    }
}

#[test]
fn a_watcher_inside_hears_of_changes_made_inside() {
    let world = World::new();
    assert_eq!(world.run("", &PYTHON.call("print(hears_own_creation())")).quiet(), "True");
}

#[test]
fn the_very_next_listing_of_a_known_directory_follows_the_host() {
    let world = World::new();
    world.host("mkdir -p up/d").ok();
    let mut inside = world.session("").with(PYTHON);
    for (change, expected) in [
        ("touch up/d/a", "['a']"),
        ("chmod 0 up/d", "EACCES"),
        ("chmod 700 up/d", "['a']"),
        ("chmod 0 up", "EACCES"),
        ("chmod 700 up; mv up $OUT; mkdir -p up/d", "[]"),
    ] {
        inside.py("make_known('up/d', may_fail=True)");
        world.host(change).ok();
        assert_eq!(inside.value("os.listdir('up/d')"), expected, "{change}");
    }
    inside.py("make_known('up/d')");
    assert_eq!(inside.value("(os.chmod('up', 0), os.listdir('up/d'))"), "EACCES");
}

#[test]
fn a_known_directory_stays_usable_through_its_descriptor() {
    let world = World::new();
    world.write("d/f", "");
    let mut inside = world.session("").with(PYTHON);
    inside.py("fd = open_known('d')");
    world.host("mv d $OUT/moved").ok();
    assert_eq!(inside.value("(os.fsync(fd), os.listdir(fd))"), "(None, ['f'])");
}

#[test]
fn a_working_directory_that_the_host_moves_stays_usable_and_is_judged_by_its_new_path() {
    for off in FEATURES {
        let world = World::new();
        world.policy("[[path]]\nmatch = './vault/**/key'\nall = 'deny'");
        world.host("mkdir -p sub/deep vault/unseen; echo SECRET > sub/deep/key; echo text > sub/deep/f").ok();
        // The shell enters the directory right after the start, before anything is watched.
        let mut inside = world
            .peer(&format!("PATHWARD_DISABLE={off} exec pathward run -- sh -c 'cd sub/deep; exec \"$@\"' sh"))
            .with(PYTHON);
        for (change, key, place) in [
            ("mv sub moved; mkdir -p sub/deep", "SECRET\\n", "moved/deep"),
            ("mv moved vault/unseen", "EACCES", "vault/unseen/moved/deep"),
        ] {
            world.host(change).ok();
            let expected = format!("('text\\n', None, ['f', 'key', 'new'], '{key}', '{place}')");
            assert_eq!(inside.value("work_in_the_working_directory()"), expected, "{change}, without {off:?}");
        }
        assert!(!world.path("sub/deep/new").exists());
    }
}

#[test]
fn a_workspace_that_the_host_renames_is_judged_as_the_place_where_it_now_is() {
    for (flags, expected) in [("--write ~/renamed", "text"), ("", "EACCES")] {
        let world = World::new();
        world.write("f", "text");
        let mut inside = world.session(flags);
        world.host("mv ~/proj ~/renamed").ok();
        assert_eq!(inside.value("read('f')"), expected);
    }
}

#[test]
fn the_hosts_last_write_through_a_mapping_is_seen_once_it_has_closed_the_file() {
    let world = World::new();
    world.write("f", "000");
    let (mut inside, mut host) = (world.session("").with(PYTHON), world.peer("exec").with(PYTHON));
    host.py("mapping = Mapping('f')");
    host.py("mapping.write_and_pause(0, b'1')");
    assert_eq!(inside.value("read('f')"), "100");
    host.py("mapping.write_and_close(1, b'2')");
    assert_eq!(inside.value("read('f')"), "120");
}
