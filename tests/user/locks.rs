//! Locks exclude across the guard.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/locks.py"));
const SHELL: Shell = Shell(include_str!("../programs/locks.sh"));

#[test]
fn a_lock_on_one_side_excludes_the_other() {
    let world = World::new();
    world.write("f", "0123456789");
    let mut sides = [world.session(""), world.peer("exec"), world.session("")].map(|side| side.with(PYTHON));
    for call in ["fcntl.flock", "fcntl.lockf"] {
        for (holder, other) in [(0, 1), (1, 0), (0, 2)] {
            let take = format!("{call}(f, fcntl.LOCK_EX | fcntl.LOCK_NB)");
            sides[holder].py(&format!("f = open_locked('f', {call})"));
            sides[other].py("f = open_and_read('f')");
            assert!(["EAGAIN", "EWOULDBLOCK"].contains(&&*sides[other].value(&take)), "{call} {holder}");
            sides[other].post(&format!("print(read_once_locked(f, {call}))"));
            sides[holder].py(&format!("write_and_close(f, '{holder}{other}!')"));
            assert_eq!(sides[other].reply(), format!("b'{holder}{other}!'"));
        }
    }
}

#[test]
fn fcntl_locks_belong_to_the_process_and_to_their_range() {
    let world = World::new();
    world.write("f", "");
    let (mut inside, mut host) = (world.session("").with(PYTHON), world.peer("exec").with(PYTHON));
    host.py("f = open('f', 'r+')");
    let mut free = |offset| host.value(&format!("is_byte_free(f, {offset})")) == "True";
    inside.py("held = lock_through_two_descriptors('f', 10)");
    assert_eq!([free(5), free(10)], [false, true]);
    inside.py("open('f').close()");
    assert!(free(5));
}

#[test]
fn waiters_hold_no_worker_and_can_be_interrupted() {
    let world = World::new();
    assert_eq!(world.run("", &SHELL.call("queue_for_a_lock")).quiet(), "interrupted\n40");
}

#[test]
fn an_open_waits_for_the_host_to_give_up_its_lease() {
    let world = World::new();
    world.write("f", "text");
    let (mut inside, mut host) = (world.session("").with(PYTHON), world.peer("exec").with(PYTHON));
    host.py("lease = Lease('f')");
    assert_eq!(inside.value("os.open('f', os.O_NONBLOCK)"), "EAGAIN");
    host.post("lease.give_up_slowly()");
    assert_eq!(inside.value("read('f')"), "text");
    host.reply();
}
