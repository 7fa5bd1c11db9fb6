//! SQLite databases are shared between the sides, and never corrupted.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/sqlite.py"));
const SHELL: Shell = Shell(include_str!("../programs/sqlite.sh"));

fn database(world: &World, mode: &str) {
    world.host(&PYTHON.call(&format!("create('{mode}')"))).ok();
}

fn verdict(world: &World) -> String {
    world.host(&PYTHON.call("print_integrity_and_rows()")).ok()
}

#[test]
fn two_writers_inside_share_a_wal_database() {
    let world = World::new();
    database(&world, "wal");
    let writer = PYTHON.call("insert_rows(rounds=30, timeout=60)");
    assert_eq!(world.run("", &SHELL.call(&format!("twice_at_once {writer}"))).quiet(), "300\n300");
    assert_eq!(verdict(&world), "ok 600");
}

#[test]
fn a_database_used_from_several_sides_loses_nothing() {
    for mode in ["wal", "delete"] {
        let world = World::new();
        database(&world, mode);
        let mut sides = [world.session(""), world.peer("exec"), world.session("")].map(|side| side.with(PYTHON));
        for side in &mut sides {
            side.post("insert_rows(rounds=25, timeout=5)");
        }
        let done = sides.each_mut().map(|side| side.reply().parse::<u32>().unwrap());
        assert!(done.iter().all(|&rows| rows > 0), "{done:?}");
        assert_eq!(verdict(&world), format!("ok {}", done.iter().sum::<u32>()));
    }
}

const OPEN: &str = "db = open_and_insert()";

#[test]
fn all_sides_see_each_others_commits_while_they_keep_a_wal_database_open() {
    let world = World::new();
    let nested = "exec pathward run -- bwrap --dev-bind / /";
    let mut sides =
        [world.session(""), world.peer("exec"), world.session(""), world.peer(nested)].map(|side| side.with(PYTHON));
    // The first side makes the database, so it opens the file while that is still empty.
    sides[0].py("db = sqlite3.connect('db', isolation_level=None)");
    sides[0]
        .py("db.executescript('pragma mmap_size = 99999999; pragma journal_mode = wal; create table t (who, data)')");
    assert_eq!([1, 2, 3].map(|side| sides[side].py(OPEN)), ["1", "2", "3"]);
    for round in 0..40 {
        sides[round % 4].py("insert_and_checkpoint(db)");
        for side in &mut sides {
            assert_eq!(side.value("count_rows(db)"), (round + 4).to_string());
        }
    }
    assert_eq!(verdict(&world), "ok 43");
}

#[test]
fn a_database_that_is_only_for_the_agent_is_shared_all_the_same() {
    let world = World::new();
    world.policy("[[path]]\nmatch = './db{,-wal}'\nby = 'children'\nall = 'deny'");
    database(&world, "wal");
    let mut sides = [world.session(""), world.peer("exec"), world.session("")].map(|side| side.with(PYTHON));
    assert_eq!([0, 1, 2].map(|side| sides[side].py(OPEN)), ["1", "2", "3"]);
    assert_has(&sides[0].sh("cat db-wal"), &["Permission denied"]);
}

#[test]
fn a_wal_database_can_be_moved_and_removed_inside_and_leaves_nothing_behind() {
    let world = World::new();
    assert_eq!(world.run("", &PYTHON.call("move_and_remove_databases()")).quiet(), "['alone']");
}

#[test]
fn where_the_index_cannot_be_handed_over_the_other_side_is_told_that_the_database_is_locked() {
    let restricted = "[[path]]\nmatch = './db-shm'\nexec = 'deny'";
    for (policy, prefix) in [
        ("", "PATHWARD_DISABLE=handover exec pathward run --"),
        ("", "cd ~/view; exec"),
        (restricted, "exec pathward run --"),
    ] {
        let world = World::new();
        world.policy(policy);
        database(&world, "wal");
        world.host("mkdir ~/view; pathward mount . ~/view").ok();
        let mut sides = [world.peer(prefix), world.peer("exec")].map(|side| side.with(PYTHON));
        for (first, second, count) in [(0, 1, "1"), (1, 0, "2")] {
            assert_eq!([sides[first].py(OPEN), sides[second].py(OPEN)], [count, "database is locked"], "{prefix}");
            sides[first].py("db.close()");
        }
    }
}
