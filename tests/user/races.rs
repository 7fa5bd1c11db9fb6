//! The short form of the races between the host and a session. `scripts/races.sh` runs the long one.

use crate::support::*;

/// Runs one race of `races.py`, with the features in `off` disabled.
#[track_caller]
fn race(name: &str, rounds: u32, off: &str) {
    // Each race keeps all cores busy, so several at once would starve each other past the time limit.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    let world = World::new();
    world.write("races.py", include_str!("../support/races.py"));
    let rounds = if is_slow_machine() { rounds / 10 } else { rounds };
    let said = world.host(&format!("PATHWARD_DISABLE={off} /usr/bin/python3 races.py {name} {rounds} 1")).ok();
    assert_eq!(said, format!("{name}: 0 wrong in {rounds} rounds"));
}

#[test]
fn no_append_made_under_a_lock_is_lost() {
    for off in ["", "fanotify", "watch"] {
        race("locked_appends", 1500, off);
    }
}

#[test]
fn an_open_sees_all_that_the_host_has_finished_while_others_poll() {
    for off in ["", "fanotify,expiry"] {
        race("opens", 1500, off);
    }
}

#[test]
fn git_stages_what_the_host_has_just_saved() {
    race("git_add", 100, "");
}

#[test]
fn an_append_through_a_write_only_descriptor_reaches_an_open_reader() {
    race("own_appends", 2000, "");
}

#[test]
fn followers_of_a_file_that_is_appended_to_through_the_cache_read_no_nul_bytes() {
    race("cached_appends", 5000, "");
}

#[test]
fn followers_of_a_file_that_the_host_appends_to_read_no_nul_bytes() {
    race("host_appends", 2000, "");
}

#[test]
fn a_wal_database_serves_several_sessions_and_the_host_while_one_keeps_being_killed() {
    race("wal", 3000, "");
}

#[test]
fn each_new_wal_database_gets_the_hosts_index_while_other_sessions_keep_the_cores_busy() {
    race("handovers", 600, "");
}

#[test]
fn work_goes_on_in_a_directory_that_the_host_keeps_renaming() {
    race("moves", 100, "");
}
