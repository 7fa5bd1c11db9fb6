//! What makes the guard fast: few requests, caches that are filled in idle time, and serving on the caller's core.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/trips.py"));
const SHELL: Shell = Shell(include_str!("../programs/trips.sh"));

const LOWEST_PRIORITY: &str = "5";

/// The scheduling policy of each of the guard's threads, with its name.
fn threads_of_guard(world: &World) -> Vec<(String, String)> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", world.status()["pid"])).unwrap();
    let describe = |figures: String| {
        let (name, rest) = figures.split_once('(').unwrap().1.rsplit_once(')').unwrap();
        (rest.split_whitespace().nth(38).unwrap().into(), name.into())
    };
    threads
        .filter_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")).ok())
        .map(describe)
        .collect()
}

fn is_listed(world: &World, directory: &str) -> bool {
    world.requests(directory).contains(&"readdirplus".into())
}

#[test]
fn a_small_file_is_read_with_its_open_and_a_new_one_is_written_with_no_request_to_spare() {
    let world = World::new();
    world.write("small", "text");
    world.write("large", vec![b'x'; 100_000]);
    let mut inside = world.traced_session("", "").with(PYTHON);
    assert_eq!(inside.sh("cat small large | wc -c"), "100004");
    until("the closes", || world.requests("large").contains(&"release".into()));
    let reads = |file| world.requests(file).contains(&"read".into());
    assert_eq!((reads("small"), reads("large")), (false, true));

    inside.py("create_and_write_twice('new')");
    // Each line of the trace is written after its reply, so the order may vary.
    until("the close", || world.requests("new").len() >= 3);
    let mut requests = world.requests("new");
    requests.sort();
    assert_eq!(requests, ["release", "write", "write"]);
}

#[test]
fn an_idle_session_warms_the_workspace_and_leaves_no_trace_of_that() {
    let world = World::new();
    world.host("mkdir -p ignored src/a/b denied asked hidden; touch src/a/b/f; echo /ignored > .gitignore").ok();
    world.host("mkdir denied/in asked/in hidden/in $OUT/in; ln -s $OUT link; sleep 2.1").ok();
    world.policy(
        "[[path]]\nmatch = 'denied'\nall = 'deny'\n[[path]]\nmatch = 'asked'\nall = 'ask'\n\
         [[path]]\nmatch = ['hidden', '.ignore']\nhide = true",
    );
    world.write("src/.ignore", "");
    let mut on_host = world.peer("exec");
    on_host.py("watcher = Watcher('.', 'src', 'src/a/b')");
    let mut inside = world.traced_session("", &world.answering("once"));
    inside.py("watcher = Watcher('.', 'src')");
    until("the ignored directory's turn", || is_listed(&world, "ignored"));
    assert!(is_listed(&world, "src/a/b"), "what git does not ignore comes first");
    let helpers = format!("pgrep -c -P {} -f 'helper warm' || true", world.status()["pid"]);
    until("the helper's end", || world.host(&helpers).ok() == "0");

    let before = ["src/a", "src/a/b", "src/a/b/f"].map(|path| world.requests(path));
    assert_eq!(inside.value("(os.listdir('src/a/b'), os.stat('src/a/b/f').st_size)"), "(['f'], 0)");
    assert_eq!(["src/a", "src/a/b", "src/a/b/f"].map(|path| world.requests(path)), before);
    for closed in ["denied/in", "asked/in", "hidden/in", "$OUT"] {
        assert!(!is_listed(&world, closed), "{closed}");
    }
    assert_eq!((world.questions().len(), world.log().len(), world.changes("").len()), (0, 0, 0));
    world.write("last", "");
    for peer in [&mut on_host, &mut inside] {
        assert_eq!(peer.value("watcher.events_before('last')"), "[]");
    }
}

#[test]
fn warming_asks_nothing_where_directories_are_opened_with_a_request() {
    let world = World::new();
    world.host("mkdir -p asked denied free/deep").ok();
    world.policy("[[path]]\nmatch = 'denied'\nall = 'deny'\n[[path]]\nmatch = 'asked'\nall = 'ask'");
    let _inside = world.traced_session("noopendir", &world.answering("once"));
    until("the deepest directory's turn", || is_listed(&world, "free/deep"));
    assert_eq!((world.questions().len(), world.log().len()), (0, 0));
}

#[test]
fn one_worker_serves_at_the_lowest_priority_and_passes_that_on_to_nobody() {
    let world = World::new();
    world.write("f", "");
    let scheduling = "(os.sched_getscheduler(0), os.nice(0), os.sched_getaffinity(0))";
    let ordinary = world.peer("exec").value(scheduling);
    let has_one_core = std::thread::available_parallelism().unwrap().get() == 1;
    for (features, lowered) in [("apart", usize::from(!has_one_core)), ("beside", 0)] {
        let mut inside = world.peer(&format!("PATHWARD_DISABLE={features} exec pathward run --")).with(PYTHON);
        let count_lowered = || threads_of_guard(&world).iter().filter(|(policy, _)| policy == LOWEST_PRIORITY).count();
        until("the companion", || inside.py("open_densely()").is_empty() && count_lowered() == lowered);
        // The first change starts one thread, and the first removal another.
        inside.py("open_densely_and_then_change()");
        let threads = threads_of_guard(&world);
        assert!(threads.contains(&("0".into(), "history".into())) && count_lowered() == lowered, "{threads:?}");
        assert_eq!(inside.value(scheduling), ordinary);
    }
}

#[test]
fn the_companion_keeps_neither_a_mount_alive_nor_work_from_finishing_on_a_busy_machine() {
    let world = World::new();
    world.write("f", "text");
    let work = PYTHON.call("read_densely()");
    world.host("mkdir ~/mnt; PATHWARD_DISABLE=apart pathward mount . ~/mnt").ok();
    world.host_at("~/mnt", &work).ok();
    let guard = format!("/proc/{}/task", world.status()["pid"]);
    until("the unmount", || world.host("fusermount3 -u ~/mnt").code == 0);
    until("the guard's end", || std::fs::read_dir(&guard).map_or(0, Iterator::count) <= 1);

    world.host(&SHELL.call(&format!("on_a_busy_machine env PATHWARD_DISABLE=apart pathward run -- {work}"))).ok();
}
