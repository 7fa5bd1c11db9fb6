//! What `undo` and `redo` put back, and what they leave alone.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/undoing.py"));
const SHELL: Shell = Shell(include_str!("../programs/undoing.sh"));

fn with_files(names: &str) -> World {
    let world = World::new();
    for name in names.split(' ') {
        world.write(name, format!("old {name}\n"));
    }
    world
}

fn repository() -> World {
    let world = with_files("src/a src/b");
    world.host("git init -q; git add .; git commit -qm first; echo uncommitted >> src/a; echo untracked > notes").ok();
    world
}

#[track_caller]
fn skipping(world: &World, options: &str) -> String {
    let output = world.host(&format!("pathward undo --yes {options}"));
    assert_eq!(output.code, 1, "{output:?}");
    output.stdout.split_once("Skipped\n").unwrap().1.into()
}

#[test]
fn one_command_brings_back_what_git_and_rm_have_destroyed() {
    let world = repository();
    let before = world.tree();
    world
        .run("", "git reset -q --hard; git clean -qfdx; git commit -q --allow-empty -m x; git gc -q; rm -rf src")
        .quiet();
    let after = world.tree();
    assert_has(&world.host("pathward undo --yes").ok(), &["Deleted\n  notes", "git clean -qfdx", "pathward redo"]);
    world.assert_tree(&before, "undo");
    assert_eq!(world.host("pathward undo --yes").ok(), "There is nothing to put back.");
    world.host("pathward redo --yes").ok();
    world.assert_tree(&after, "redo");
    assert_eq!(world.host("pathward redo --yes").fails("no undo to take back").code, 2);
}

#[test]
fn it_asks_first_and_never_works_from_inside() {
    let world = with_files("a");
    world.run("", "rm a").quiet();
    assert_has(&world.host("pathward undo --dry-run").ok(), &["1 deleted", "dry run"]);
    for answer in ["true", "echo n"] {
        assert_eq!(world.host(&format!("{answer} | pathward undo")).fails("nothing was changed").code, 2);
    }
    assert_eq!(world.host("pathward undo --yes --from 9").fails("has no step 9").code, 2);
    assert!(!world.path("a").exists());
    world.host("echo y | pathward undo").ok();
    assert_eq!(world.read("a"), "old a\n");
    for command in ["undo --yes", "redo --yes", "forget"] {
        world.run("", &format!("pathward {command}")).fails("does not work inside");
    }
}

#[test]
fn paths_and_last_narrow_it_down() {
    let world = with_files("d/e/a d/e/b c moved/x");
    world.run("", "rm -r d; mv moved there; sh -c 'echo 1 > c'; sh -c 'echo 2 > c'").quiet();
    world.host("pathward undo --yes --last").ok();
    assert_eq!(world.read("c"), "1\n");
    world.host("pathward undo --yes --last").ok();
    assert_eq!(world.read("c"), "old c\n");
    world.host("pathward undo --yes d/e/a").ok();
    assert_eq!(world.changes(""), ["deleted d/e/b", "renamed there"]);
    world.host("pathward undo --yes moved").ok();
    assert_eq!(world.changes(""), ["deleted d/e/b"]);
    for _ in 0..4 {
        world.host("pathward redo --yes").ok();
    }
    assert_eq!((world.read("c").as_str(), world.path("d").exists()), ("2\n", false));
}

#[test]
fn a_file_that_the_user_has_added_stays() {
    let world = with_files("a");
    let mut session = world.session("");
    session.sh("mkdir -p new/deep; touch new/agents new/deep/agents");
    world.write("new/during", "mine");
    drop(session);
    world.write("new/deep/after", "mine");
    assert_has(&world.host("pathward undo --yes").ok(), &["new/deep/ stays"]);
    assert_eq!(world.host("find . -type f | sort").ok(), "./a\n./new/deep/after\n./new/during");
}

#[test]
fn what_someone_else_has_changed_is_skipped_and_named_unless_forced() {
    let world = with_files("edited between recreated removed untouched");
    let mut session = world.session("");
    session.sh(&SHELL.call("write_to_each agent edited between removed untouched made; rm recreated"));
    world.host("echo mine >> between").ok();
    session.sh("echo agent >> between");
    drop(session);
    // Not even the same size and time hide an edit.
    world.host("touch -r edited ../time; echo mine. > edited; touch -r ../time edited").ok();
    world.host("echo mine | tee recreated made; rm removed").ok();
    let skipped = skipping(&world, "");
    assert_has(&skipped, &["between: someone else", "edited: ", "made: ", "recreated: ", "removed: ", "--force"]);
    assert_eq!(
        world.host("cat between edited made recreated untouched").ok(),
        "agent\nmine\nagent\nmine.\nmine\nmine\nold untouched"
    );
    let mine = world.tree();
    world.host("pathward undo --yes --force").ok();
    assert_eq!(world.host("cat *").ok(), "old between\nold edited\nold recreated\nold removed\nold untouched");
    world.host("pathward redo --yes").ok();
    world.assert_tree(&mine, "redo");
}

#[test]
fn the_undo_of_one_session_leaves_anothers_work() {
    let world = with_files("first both");
    let before = world.tree();
    world.run("", "echo 1 | tee first both").quiet();
    let first = world.host("ls ~/.local/state/pathward/history").ok();
    world.run("", "echo 2 | tee second both").quiet();
    assert_has(&skipping(&world, &format!("--session {first}")), &["both: someone else"]);
    assert_eq!(world.host("cat first both second").ok(), "old first\n2\n2");
    world.host(&format!("pathward undo --yes && pathward undo --yes --session {first}")).ok();
    assert_eq!(world.tree().split_once('\n').unwrap().1, before.split_once('\n').unwrap().1);
}

#[test]
fn a_repository_goes_back_whole_or_not_at_all() {
    let world = repository();
    world.run("", "git commit -qam agent; rm notes").quiet();
    // This builds on the agent's commit, and touches no file that the agent has.
    world.host("git branch mine").ok();
    assert_has(&skipping(&world, ""), &[".git: it goes back whole or not at all", "heads/mine"]);
    assert_eq!(
        world.host("git fsck --no-dangling; git log --format=%s mine; cat notes").ok(),
        "agent\nfirst\nuntracked"
    );

    // A `git status`, such as an editor runs, rewrites the index but does not count as someone else's change.
    world.host("git branch -qD mine; touch src/b; git status").ok();
    world.host("pathward undo --yes --force .git/HEAD").ok();
    assert_eq!(world.host("git fsck --no-dangling; git log --format=%s").ok(), "first");
    world.run("", "git commit -qam again").quiet();
    world.host("touch src/b; git status; pathward undo --yes").ok();
    assert_eq!(world.host("git log --format=%s").ok(), "first");
}

#[test]
fn a_repository_stays_if_someone_else_has_made_a_directory_in_it_that_cannot_be_read() {
    let world = repository();
    world.run("", "git commit -qam agent").quiet();
    world.host("git -c core.logAllRefUpdates=false branch closed/mine; chmod 0 .git/refs/heads/closed").ok();
    assert_has(&skipping(&world, ""), &[".git: it goes back whole or not at all", "heads/closed"]);

    let world = repository();
    world.run("", "git commit -qam agent; chmod 0 .git/refs/tags").quiet();
    assert_eq!(world.host("pathward undo --yes > /dev/null; git log --format=%s").ok(), "first");
}

#[test]
fn an_interrupted_undo_never_damages_a_repository() {
    let world = repository();
    world.run("", "git add -A; git commit -qm second; git gc -q --prune=now").quiet();
    let mut count = 1;
    while world
        .host(&format!("strace -o /dev/null -e inject=write:signal=KILL:when={count} pathward undo --yes > /dev/null"))
        .code
        != 0
    {
        world.host("git fsck --no-dangling --no-reflogs --cache && git log").ok();
        count += 3;
    }
    assert!(count > 10);
    assert_eq!(
        world.host("git fsck --no-dangling; git log --format=%s; git status --short").ok(),
        "first\n M src/a\n?? notes"
    );
}

#[test]
fn it_follows_no_symlink() {
    let world = with_files("d/x");
    world.run("", "rm -r d; ln -s $OUT d").quiet();
    world.host("pathward undo --yes").ok();
    assert_eq!([world.read("d/x"), world.read("$OUT/x")], ["old d/x\n", "SECRET outside\n"]);

    world.run("", "rm d/x").quiet();
    world.host("rmdir d; rm $OUT/x; ln -s $OUT d").ok();
    assert_has(&skipping(&world, "--force"), &["d/x: "]);
    assert!(!world.path("$OUT/x").exists());
}

#[test]
fn descriptors_and_mappings_that_outlast_a_step_are_followed() {
    let world = with_files("held mapped");
    let mut session = world.session("").with(PYTHON);
    session.py("files = OpenFiles()");
    let mut states = Vec::new();
    for round in 0..3 {
        states.push(world.tree());
        session.sh(r#"echo '{"tool_name": "Edit"}' | pathward hook pi --call"#);
        session.py(&format!("files.overwrite_with({round})"));
    }
    // The session is still running.
    for state in states.iter().rev() {
        world.host("pathward undo --yes --last").ok();
        world.assert_tree(state, "undo --last");
    }
    session.sh("cat held > copy; rm held");
    assert_eq!(world.read("copy"), "old held\n");
    world.host("pathward undo --yes --from 5").ok();
    world.assert_tree(&states[0], "undo of later work");
}

#[test]
fn a_sparse_file_comes_back_sparse_and_a_closed_directory_closed() {
    let world = with_files("shut/in/a");
    world.host("truncate -s 64M sparse; echo end >> sparse; chmod 555 shut/in shut").ok();
    let before = world.tree();
    world.run("", "echo x > sparse; chmod -R u+w shut; rm shut/in/a; touch shut/in/b; chmod 0 shut/in shut").quiet();
    world.host("pathward undo --yes").ok();
    world.assert_tree(&before, "undo");
    assert!(world.host("du -k sparse | cut -f1").ok().parse::<u32>().unwrap() < 100);
}

#[test]
fn approved_paths_outside_and_secrets_come_back_and_caches_are_left_out() {
    let world = with_files(".env ~/.npm/cached");
    let script =
        "echo new | tee .env $OUT/x ~/.npm/cached /tmp/scratch; mv .env ~/.npm/moved; echo lost > ~/.npm/moved";
    world.run("--yolo", script).ok();
    assert_eq!(world.changes("$OUT"), ["modified /out/x"]);
    world.host("pathward undo --yes").ok();
    assert_eq!(
        [".env", "$OUT/x", "~/.npm/cached"].map(|name| world.read(name)),
        ["old .env\n", "SECRET outside\n", "new\n"]
    );
}

#[test]
fn it_works_under_a_mount_that_covers_the_workspace() {
    let world = with_files("a b");
    world.host("cd; pathward mount proj; cd proj; rm a; echo new > b").ok();
    assert_eq!(world.changes(""), ["deleted a", "modified b"]);
    assert_eq!(world.host("pathward undo --yes > /dev/null; cat a b").ok(), "old a\nold b");
}

#[test]
fn the_users_later_edit_is_never_taken_for_the_old_content() {
    let world = with_files("renamed appended chmodded twice restored");
    world.host("head -c 1M /dev/zero > log").ok();
    let mut session = world.session("");
    session.sh("mv renamed new; echo more | tee -a appended log; chmod +x chmodded twice; rm restored");
    world
        .host(
            "pathward undo --yes restored; echo the user has rewritten this | tee new appended chmodded twice restored",
        )
        .ok();
    world.host("echo mine | dd of=log conv=notrunc").ok();
    session.sh("echo and then the agent has > twice");
    drop(session);
    let skipped = skipping(&world, "--force");
    assert_has(
        &skipped,
        &["new: someone else has changed it, and its old", "chmodded: ", "twice: ", "restored: ", "log: "],
    );
    assert_eq!(world.read("appended"), "old appended\n");
    assert_eq!(world.host("cat new chmodded restored | uniq").ok(), "the user has rewritten this");
    assert!(!world.path("renamed").exists());
    assert!(!world.host("pathward changes --diff").ok().contains("\n-the user"));
}

#[test]
fn a_renamed_file_that_is_skipped_does_not_get_both_names() {
    let world = with_files("a");
    world.run("", "mv a b").quiet();
    world.host("chmod 600 b").ok();
    assert_eq!(skipping(&world, "").lines().next(), Some("  b: someone else has changed it"));
    assert_eq!(world.host("ls").ok(), "b");
    assert_eq!(world.host("pathward undo --yes --force > /dev/null; ls; cat a").ok(), "a\nold a");
}

#[test]
fn a_deleted_file_that_the_host_goes_on_writing_comes_back_only_by_force() {
    let world = with_files("a");
    world.host("exec 7<> a; pathward run -- rm a 7>&-; sleep 0.05; printf OLD >&7").ok();
    assert_has(&skipping(&world, ""), &["a: someone else"]);
    assert_eq!(world.host("pathward undo --yes --force > /dev/null; cat a").ok(), "OLD a");
}

#[test]
fn a_database_stays_while_its_log_is_someone_elses() {
    let world = with_files("a");
    world.host(&PYTHON.call("execute('pragma journal_mode=wal; create table t(x)')")).ok();
    world.run("", &PYTHON.call("execute('create table u(x); insert into t values(zeroblob(99999))')")).quiet();
    world.host(&PYTHON.call("execute_and_crash('insert into t values(1)')")).ok();
    for options in ["", "--force"] {
        assert_has(&skipping(&world, options), &["store: someone else has written to its log"]);
    }
    let count = PYTHON.call("print_row_count()");
    assert_eq!(world.host(&count).ok(), "(2,)");
    world.host("pathward undo --yes --force").ok();
    assert_eq!(world.host(&count).ok(), "(0,)");
}

#[test]
fn a_forced_undo_leaves_the_objects_that_the_users_commit_needs() {
    let world = repository();
    world.run("", "git add -A; git commit -qm agent").quiet();
    world.host("git switch -qc mine; git commit -q --allow-empty -m mine; pathward undo --yes --force").ok();
    assert_eq!(world.host("git fsck --no-dangling; git log --format=%s mine").ok(), "mine\nagent\nfirst");
    assert_eq!(world.host("git log --format=%s $(git branch | grep -v mine)").ok(), "first");
}

#[test]
fn last_only_ever_goes_further_back() {
    for path in ["", "a"] {
        let world = with_files("a");
        world.run("", "sh -c 'echo 1 > a'; sh -c 'echo 2 > a'; sh -c 'echo 3 > a'").quiet();
        for expected in ["2", "1", "old a", "old a", "old a"] {
            assert_eq!(world.host(&format!("pathward undo --yes --last {path} > /dev/null; cat a")).ok(), expected);
        }
        assert_eq!(world.host("pathward undo --yes typo").fails("there is no typo").code, 2);
    }
}

#[test]
fn a_mistyped_path_is_reported_beside_a_right_one() {
    let world = World::new();
    world.run("", "touch made").quiet();
    world.host("pathward undo --yes made typo").fails("there is no typo");
    world.host("test -e made && pathward undo --yes && pathward undo --yes made").ok();
    world.host("pathward undo --yes made typo").fails("there is no typo");
}

#[test]
fn what_a_forced_redo_has_replaced_can_be_brought_back() {
    let world = with_files("a");
    world.run("", "echo agent > a").quiet();
    world.host("pathward undo --yes; echo mine > a").ok();
    assert_has(&world.host("pathward redo --yes --force").ok(), &["Another `pathward redo`"]);
    assert_eq!(world.read("a"), "agent\n");
    assert_eq!(world.host("pathward redo --yes > /dev/null; cat a").ok(), "mine");
}

#[test]
fn work_stays_covered_when_its_holder_in_a_cache_is_renamed() {
    let world = with_files("src/a ~/.npm/x/cached");
    world.run("", "mv src ~/.npm/x/; mv ~/.npm/x ~/.npm/y; rm -r ~/.npm/y").quiet();
    assert_eq!(world.host("pathward undo --yes > /dev/null; cat src/a").ok(), "old src/a");
}

#[test]
fn a_place_in_a_cache_that_is_used_again_and_again_leaves_room_to_follow_others() {
    let world = with_files("a b ~/.npm/cached");
    let churn = PYTHON.call("move_to_the_cache_and_back('a', times=5100)");
    world.run("", &format!("{churn}; mv b ~/.npm/b; rm ~/.npm/b")).quiet();
    assert_eq!(world.host("pathward undo --yes > /dev/null; cat b").ok(), "old b");
}

#[test]
fn two_sessions_can_be_undone_one_after_the_other() {
    for scripts in [
        ["mv src e", "rm -r e"],
        ["mkdir n; echo x > n/x", "rm -r n"],
        ["git commit -qam second", "git gc -q"],
        ["echo new > notes", "ln notes link"],
    ] {
        let world = repository();
        let contents = "find . -type d | sort; find . -type f ! -name index | sort | xargs sha1sum";
        let before = world.host(contents).ok();
        world.run("", scripts[0]).quiet();
        let first = world.host("ls ~/.local/state/pathward/history").ok();
        world.run("", scripts[1]).quiet();
        world.host(&format!("pathward undo --yes && pathward undo --yes --session {first}")).ok();
        assert_eq!(world.host(contents).ok(), before, "{scripts:?}");
    }
}

#[test]
fn it_works_when_the_workspace_or_its_repository_is_gone() {
    let world = repository();
    for script in [
        r#"pathward run --yolo -- rm -rf "$PWD" && pathward changes && pathward undo --yes"#,
        r#"w=$PWD; pathward run --yolo -- rm -rf "$w" && cd && pathward undo --yes --workspace "$w""#,
        "cd src; pathward run --yolo -- rm -rf ../.git ../notes && pathward undo --yes",
    ] {
        world.host(script).ok();
        assert_eq!(world.host("git status --short").ok(), " M src/a\n?? notes");
    }
}
