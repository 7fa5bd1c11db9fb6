//! A filesystem that has stopped answering holds up only the calls that touch it.

use rustix::process::Signal;

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/stuck.py"));

/// A FUSE mount on `~/stuck`, with the file `f`, whose server can be stopped.
struct Server(std::process::Child);

impl Server {
    fn start(world: &World) -> Self {
        world.host("mkdir ~/stuck $OUT/served; echo text > $OUT/served/f; echo fine > f").ok();
        let server = Self(world.shell(&[], "exec bindfs -f --no-allow-other $OUT/served ~/stuck").spawn().unwrap());
        until("the mount", || world.path("~/stuck/f").exists());
        server
    }

    fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn other_work_goes_on_and_the_waiting_calls_finish_when_it_answers_again() {
    let world = World::new();
    let server = Server::start(&world);
    let mut inside = world.session("--write ~/stuck").with(PYTHON);
    server.signal(Signal::STOP);
    inside.py("readers = start_readers(40)");
    inside.py("maker = start_mkdir()");
    for _ in 0..4 {
        assert_eq!(inside.sh("ls ~; cat f; mkdir d; mv d e; rmdir e"), "proj\nstuck\nfine");
    }
    assert_eq!(inside.value("(readers[0].kill(), readers[0].wait(), readers[1].poll())"), "(None, -9, None)");
    server.signal(Signal::CONT);
    assert_eq!(inside.value("(outputs(readers[1:]), maker.wait())"), "({b'text\\n'}, 0)");
}

/// A session in which a process is about to list the stuck directory. It may hold a file open there, whose
/// close no signal can interrupt.
fn stuck_session(world: &World, server: &Server, holds_file: bool) -> Peer {
    let mut inside = world.session("--write ~/stuck").with(PYTHON);
    inside.py("lister = Lister()");
    if holds_file {
        inside.py("held = open(HOME + '/stuck/f', 'r+')");
    }
    server.signal(Signal::STOP);
    inside.py("lister.go()");
    inside
}

#[test]
fn run_ends_on_exit_and_on_sigterm() {
    for (by_signal, holds_file) in [(false, false), (true, false), (false, true), (true, true)] {
        let world = World::new();
        let server = Server::start(&world);
        let mut inside = stuck_session(&world, &server, holds_file);
        if by_signal {
            inside.post("os.listdir(HOME + '/stuck')");
            inside.signal(Signal::TERM);
        } else {
            inside.post("os._exit(7)");
        }
        until("the end of `run`", || inside.child.try_wait().unwrap().is_some());
        assert_eq!(inside.child.wait().unwrap().code(), Some(if by_signal { 143 } else { 7 }));
    }
}

#[test]
fn killing_a_guard_that_is_held_up_still_kills_all_inside() {
    let world = World::new();
    let server = Server::start(&world);
    let marker = format!("sleep {}.75", std::process::id());
    let mut inside = world.session("--write ~/stuck").with(PYTHON);
    inside.py(&format!("subprocess.Popen('{marker}'.split())"));
    inside.py("held = open(HOME + '/stuck/f', 'r+')");
    let is_alive = || world.host(&format!("pgrep -fx '{marker}'")).code == 0;
    server.signal(Signal::STOP);
    inside.py("start_closing(held)");
    assert!(is_alive());
    inside.signal(Signal::KILL);
    until("all has died", || !is_alive());
}
