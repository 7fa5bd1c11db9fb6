//! Random changes in random steps, taken back to a random step. `PATHWARD_SEEDS=FIRST..END` runs other seeds.

use std::ops::Range;

use crate::support::*;

const KILLER: Shell = Shell(include_str!("../programs/undoing_at_random.sh"));

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("PATHWARD_SEEDS") else { return usual };
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Gives the tree before each step, and after the last.
fn play(world: &World, prefix: &str, seed: u64) -> Vec<String> {
    let trees = world.trees();
    world.host(&format!("{trees} change start{seed} 60")).ok();
    let (mut session, mut states) = (world.peer(&format!("{prefix} exec pathward run --")), vec![world.tree()]);
    for step in 0..2 + seed % 4 {
        assert_eq!(
            session.sh(&format!("exec {trees} change {seed}-{step} {}", [4, 15, 40][(seed + step) as usize % 3])),
            ""
        );
        states.push(world.tree());
    }
    states
}

fn go_back_and_forth(world: &World, prefix: &str, seed: u64) {
    let states = play(world, prefix, seed);
    let (step, last) = (1 + (seed / 4) as usize % (states.len() - 1), &states[states.len() - 1]);
    for (command, expected) in [(format!("undo --from {step}"), &states[step - 1]), ("undo".into(), &states[0])] {
        let said = world.host(&format!("{prefix} pathward {command} --yes"));
        world.assert_tree(expected, &format!("seed {seed}, {command}: {said:?}"));
        said.ok();
        assert_eq!(world.host(&format!("{prefix} pathward changes --json {}", &command[4..])).ok(), "", "seed {seed}");
        // A redo takes back only an undo that has had something to do.
        if expected != last {
            let said = world.host(&format!("{prefix} pathward redo --yes"));
            world.assert_tree(last, &format!("seed {seed}, redo after {command}: {said:?}"));
        }
    }
}

#[test]
fn undo_gives_the_exact_tree_of_any_step_and_redo_the_last() {
    for seed in seeds(0..12).chain([1060, 1099]) {
        go_back_and_forth(&World::new(), "", seed);
    }
}

#[test]
fn the_same_holds_with_the_store_on_another_filesystem() {
    for seed in seeds(100..106) {
        let state = tempfile::tempdir_in("/dev/shm").unwrap();
        go_back_and_forth(&World::new(), &format!("XDG_STATE_HOME={}", state.path().display()), seed);
    }
}

/// Kills a command at its `count`th call of one of the system calls that change a name or a file.
fn killed_at(count: u64, command: &str) -> String {
    let calls =
        ["write", "renameat,renameat2", "unlinkat", "utimensat", "linkat,mkdirat,chmod,fchmodat"][count as usize % 5];
    format!("strace -f -o /dev/null -e trace={calls} -e inject={calls}:signal=KILL:when={} {command}", 1 + count / 5)
}

#[test]
fn an_undo_that_is_killed_at_any_call_is_finished_by_the_next() {
    for seed in seeds(200..206) {
        let world = World::new();
        let states = play(&world, "", seed);
        let statuses = [seed % 40, seed * 7 % 60, seed * 3 % 25]
            .map(|count| world.host(&killed_at(count, "pathward undo --yes")).code);
        assert!(statuses.iter().all(|status| [0, 137].contains(status)), "seed {seed}: {statuses:?}");
        let said = world.host("pathward undo --yes");
        world.assert_tree(&states[0], &format!("seed {seed}, after {statuses:?}: {said:?}"));
        said.ok();
        let said = world.host("pathward redo --yes");
        world.assert_tree(&states[states.len() - 1], &format!("seed {seed}, redo: {said:?}"));
    }
}

#[test]
fn a_guard_that_is_killed_at_any_moment_has_lost_nothing() {
    for seed in seeds(300..308) {
        let world = World::new();
        let trees = world.trees();
        world.host(&format!("{trees} change start{seed} 60")).ok();
        let (before, mut session) = (world.tree(), world.session(""));
        let guard = world.status()["pid"].clone();
        session.post(&format!("sh('exec {trees} change {seed} 1000000')"));
        world.host(&KILLER.call(&format!("kill_at_journal_line {} {guard}", 5 + seed * 37 % 300))).ok();
        drop(session);
        let said = world.host("pathward undo --yes");
        world.assert_tree(&before, &format!("seed {seed}: {said:?}"));
        said.ok();
    }
}
