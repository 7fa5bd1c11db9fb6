//! The store: what it costs, what goes when room runs out, and its format.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/keeping.py"));
const SHELL: Shell = Shell(include_str!("../programs/keeping.sh"));

const STORE: &str = "~/.local/state/pathward/history";

fn kilobytes(world: &World) -> u64 {
    world.host(&format!("du -sk {STORE} | cut -f1")).ok().parse().unwrap()
}

#[test]
fn deleting_or_appending_to_a_large_file_copies_nothing() {
    let world = World::new();
    let inode = world.host("head -c 20M /dev/urandom | tee log > large; stat -c %i large").ok();
    let before = world.tree();
    world
        .run("", "echo more >> log; python3 -c \"open('log', 'r+').write('')\"; chmod 600 log; mv log renamed")
        .quiet();
    assert!(kilobytes(&world) < 1000);
    world.host("pathward undo --yes; pathward forget").ok();
    let removal = PYTHON.call("print(links_after_removal('large'))");
    assert_eq!(world.run("", &removal).quiet(), "0");
    assert_eq!(world.host(&format!("find {STORE} -size +1M -printf %i")).ok(), inode);
    world.host("pathward undo --yes").ok();
    world.assert_tree(&before, "undo");
}

#[test]
fn a_start_reads_no_cache_and_stores_nothing() {
    let world = World::new();
    world.host("mkdir -p node_modules/p ~/.npm; truncate -s 500G node_modules/p/huge ~/.npm/huge").ok();
    world
        .host("strace -f -o ../calls -e trace=file pathward run -- true; ! grep 'huge\\|node_modules/p' ../calls")
        .ok();
    assert!(!world.path(STORE).exists());
}

#[test]
fn past_the_limit_old_sessions_go_first_and_then_build_output() {
    let world = World::new();
    world.policy("[history]\nmax_size = '5MiB'");
    world.host("mkdir target build; echo /target > .gitignore").ok();
    world.host(&SHELL.call("make_files 2M /dev/urandom old target/o build/source work huge")).ok();
    world.host("head -c 4M /dev/urandom >> huge").ok();
    world.run("", "rm old").quiet();
    let mut session = world.session("");
    session.sh("rm target/o");
    assert_eq!(world.host(&format!("ls {STORE} | wc -l")).ok(), "2");
    session.sh("rm build/source");
    assert_eq!(world.host(&format!("ls {STORE} | wc -l")).ok(), "1");
    assert_eq!(world.changes(""), ["deleted build/source", "deleted target/o"]);
    assert_eq!(session.sh("rm work huge"), "");
    drop(session);
    assert_eq!(
        world.changes(""),
        ["deleted build/source", "deleted huge (not saved)", "deleted target/o (not saved)", "deleted work"]
    );
    assert!(kilobytes(&world) < 5 << 10);
    let undone = world.host("pathward undo --yes");
    assert_has(&undone.stdout, &["huge: its content was not kept"]);
    assert_eq!((undone.code, world.path("work").exists()), (1, true));
}

#[test]
fn data_does_not_crowd_out_source_and_the_closing_line_counts_what_is_lost() {
    let world = World::new();
    world.policy("[history]\nmax_size = '4MiB'");
    world
        .host(&SHELL.call("mkdir data; make_files 508K /dev/zero $(seq -f data/%g 9); make_files 99K /dev/zero source"))
        .ok();
    let said = world.host("script -qec 'pathward run -- rm -r data source' /dev/null").ok();
    assert_has(&said, &["10 deleted, of which 2 could NOT be saved"]);
    assert_eq!(world.changes("source"), ["deleted source"]);
    world.host("echo n | script -qec 'pathward forget' /dev/null; pathward undo --yes source; test -e source").ok();
}

#[test]
fn under_careful_a_loss_asks_first() {
    let world = World::new();
    world.policy("[history]\nmax_size = '1 MB'");
    world.host("head -c 2M /dev/urandom > large; echo > small").ok();
    world.run("--preset careful", "echo new > small").quiet();
    world.run("--preset careful", "echo new > large").denied();
    assert_eq!(world.host("stat -c %s large").ok(), "2097152");
    world.run(&format!("--preset careful {}", world.answering("once")), "echo new > large").quiet();
    assert_has(world.questions()[0]["reason"].as_str().unwrap(), &["cannot be undone", "no room"]);
    assert_eq!(world.changes(""), ["modified large (not saved)"]);
}

#[test]
fn old_secrets_do_not_pile_up() {
    let world = World::new();
    world.write(".env", "SECRET");
    world.run("--yolo", "rm .env").ok();
    assert_eq!(
        world.host(&format!("stat -c %a {STORE} {STORE}/*; grep -rl SECRET {STORE} | wc -l")).ok(),
        "700\n700\n1"
    );
    assert_has(&world.host("pathward status").ok(), &["pathward forget", "KiB"]);
    world.host(&format!("touch -d '8 days ago' {STORE}/*/journal")).ok();
    let mut session = world.session("");
    until("the old history is gone", || world.host(&format!("ls {STORE}")).ok().is_empty());
    session.sh("touch a");
    world.host("pathward forget").fails("is in use");
    drop(session);
    assert_has(&world.host("pathward forget --all").ok(), &["1 session"]);
    assert_eq!(world.host(&format!("ls {STORE}; pathward status --json | jq .history_size")).ok(), "0");
}

#[test]
fn skip_leaves_paths_out_and_takes_trust() {
    let world = World::new();
    world.write(".pathward.toml", "[history]\nskip = ['./data/raw']");
    let script = "mkdir -p data/raw; echo >> data/raw/a; echo >> data/b";
    assert_has(&world.run("", script).stderr, &["without effect: history"]);
    assert_eq!(world.changes("").len(), 4);
    assert_has(&world.host("pathward trust").ok(), &["the history leaves out other paths"]);
    world.run("", script).quiet();
    assert_eq!(world.changes(""), ["modified data/b"]);
    world.policy("[history]\nmax_size = 'lots'");
    world.run("", "true").fails("policy.toml:2");
}

/// Runs a script in a home on a disk of 8 MiB.
fn on_small_disk(script: &str) -> String {
    let world = World::new();
    let inner = format!(
        "mount -t tmpfs -o size=8m none ~; mkdir ~/proj; cd ~/proj
        exec unshare --map-user 1000 --map-group 1000 sh -ec {}",
        quote(script)
    );
    world.host(&format!("unshare -Urm sh -ec {}", quote(&inner))).ok()
}

#[test]
fn on_a_full_disk_work_goes_on_and_what_was_kept_comes_back() {
    let script = &SHELL.call("change_and_undo_on_a_full_disk");
    assert_eq!(on_small_disk(script), "deleted\ttrue\nmodified\tfalse\nadded\ttrue\nskipped\ndeleted\noverwritten");
}

#[test]
fn a_write_that_finds_the_disk_full_gets_the_room_of_old_sessions() {
    let script = "head -c 4M /dev/zero > old; pathward run -- rm old
        pathward run -- sh -c 'head -c 6M /dev/zero > new'; stat -c %s new";
    assert_eq!(on_small_disk(script), "6291456");
}

#[test]
fn a_history_of_version_1_is_undone_and_a_later_version_is_refused() {
    let world = World::new();
    let folder = format!("{STORE}/20260101-120000-0a1b2c");
    let fixture = |name: &str| std::fs::read_to_string(format!("tests/data/history-v1/{name}")).unwrap();
    for name in ["label", "journal", "growth-0", "work/pack-0", "work/0/2"] {
        world
            .write(&format!("{folder}/{name}"), fixture(name).replace("/home/user", world.path("~").to_str().unwrap()));
    }
    world.host(&format!("touch -d @1798320592.541267418 {folder}/work/0/2")).ok();
    assert_eq!(world.changes(""), ["deleted dir", "deleted dir/link", "deleted dir/moved", "deleted packed"]);
    assert_has(&world.host("pathward changes --steps").ok(), &["rm -r dir packed"]);
    world.host("pathward undo --yes").ok();
    let restored =
        world.host("cat dir/link packed; stat -c '%a %Y' packed; getfattr --only-values -n user.note packed").ok();
    assert_eq!(restored, "moved\npacked\n640 1000000000\nkept");
    world.write(&format!("{folder}/label"), r#"{"v": 2}"#);
    world.write(
        "~/.local/state/pathward/logs/a.json",
        serde_json::from_str::<serde_json::Value>(&fixture("label")).unwrap()["session"].to_string(),
    );
    world.host("pathward changes --session 0a1b2c").fails("version 2");
}
