//! Locks exclude across the guard.

use crate::support::*;

#[test]
fn a_lock_on_one_side_excludes_the_other() {
    let world = World::new();
    world.write("f", "0123456789");
    let mut sides = [world.session(""), world.peer("exec"), world.session("")];
    for call in ["fcntl.flock", "fcntl.lockf"] {
        for (holder, other) in [(0, 1), (1, 0), (0, 2)] {
            let take = format!("{call}(f, fcntl.LOCK_EX | fcntl.LOCK_NB)");
            sides[holder].py(&format!("f = open('f', 'r+'); {call}(f, fcntl.LOCK_EX)"));
            sides[other].py("f = open('f', 'r+'); f.read()");
            assert!(["EAGAIN", "EWOULDBLOCK"].contains(&&*sides[other].value(&take)), "{call} {holder}");
            sides[other].post(&format!("{call}(f, fcntl.LOCK_EX); print(os.pread(f.fileno(), 3, 0)); f.close()"));
            sides[holder].py(&format!("f.write('{holder}{other}!'); f.close()"));
            assert_eq!(sides[other].reply(), format!("b'{holder}{other}!'"));
        }
    }
}

#[test]
fn fcntl_locks_belong_to_the_process_and_to_their_range() {
    let world = World::new();
    world.write("f", "");
    let (mut inside, mut host) = (world.session(""), world.peer("exec"));
    host.py("f = open('f', 'r+')");
    let mut free = |start| {
        host.value(&format!(
            "fcntl.lockf(f, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, {start}) or fcntl.lockf(f, fcntl.LOCK_UN)"
        )) == "None"
    };
    inside.py("a, b = open('f', 'r+'), open('f', 'r+'); fcntl.lockf(a, fcntl.LOCK_EX, 10); fcntl.lockf(b, fcntl.LOCK_EX | fcntl.LOCK_NB, 10)");
    assert_eq!([free(5), free(10)], [false, true]);
    inside.py("open('f').close()");
    assert!(free(5));
}

#[test]
fn waiters_hold_no_worker_and_can_be_interrupted() {
    let world = World::new();
    let script = "exec 9> lock; flock 9
        for n in $(seq 40); do (exec 9>&-; touch ready$n; flock lock sh -c 'echo got >> log') & done
        until [ $(ls | grep -c ready) = 40 ]; do sleep 0.05; done
        timeout 0.3 flock lock true 9>&- || echo interrupted
        flock -u 9; wait; wc -l < log
        for n in $(seq 100); do flock -n lock true; done";
    assert_eq!(world.run("", script).quiet(), "interrupted\n40");
}

#[test]
fn an_open_waits_for_the_host_to_give_up_its_lease() {
    let world = World::new();
    world.write("f", "text");
    let (mut inside, mut host) = (world.session(""), world.peer("exec"));
    host.py("told = []; signal.signal(signal.SIGIO, lambda *_: told.append(1)); fd = os.open('f', 0); fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)");
    assert_eq!(inside.value("os.open('f', os.O_NONBLOCK)"), "EAGAIN");
    host.post("until(lambda: told); time.sleep(0.3); os.close(fd)");
    assert_eq!(inside.value("read('f')"), "text");
    host.reply();
}
