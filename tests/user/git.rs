//! Everyday git asks nothing, and what runs code later stays guarded.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/git.sh"));

fn repository() -> World {
    let world = World::new();
    world.host("git init -q; mkdir sub; echo a > sub/a; git add -A; git commit -qm first").ok();
    world
}

#[test]
fn a_day_of_git_asks_nothing_from_anywhere() {
    for place in [".", "sub", "../linked"] {
        let world = repository();
        world.host("git worktree add -q ../linked").ok();
        let run = |script: &str| world.host(&format!("cd {place}; pathward run -- sh -ec {}", quote(script)));
        assert_eq!(run(&SHELL.call("a_day_of_git")).quiet(), "4", "{place}");
        run("echo evil | tee $(git rev-parse --git-common-dir)/hooks/pre-commit").denied();
        run("git config core.fsmonitor evil").fails("could not write config file");
        assert_eq!(
            world.host("git fsck --no-dangling; git config core.fsmonitor; ls .git/hooks | grep -v sample; true").ok(),
            ""
        );
    }
}

#[test]
fn deleting_a_branch_leaves_the_config_as_it_is_and_asks_nothing() {
    let world = repository();
    let script = "git branch old; git branch -m old older; git branch -qD older
        git status --short; test ! -e .git/config.lock";
    world.run("", script).quiet();
    world.run("", "git config core.pager other").fails("could not write config file");
}

#[test]
fn a_forged_git_file_opens_no_other_repository() {
    let world = World::new();
    world
        .host("git init -q $OUT/victim; cd $OUT/victim; git commit -q --allow-empty -m a; git worktree add -q ../real")
        .ok();
    world.host("cp $OUT/real/.git .git").ok();
    world.run("", "cat $OUT/victim/.git/HEAD").denied();
    world.host("cd $OUT/real; pathward run -- cat $OUT/victim/.git/HEAD").quiet();
}

#[test]
fn changing_sides_hashes_no_file_again() {
    let world = repository();
    for number in 1..=50 {
        world.write(&format!("sub/f{number}"), format!("{number}\n"));
    }
    world.host("touch -d 2020-01-01 sub/*; git add -A; git commit -qm more; git status").ok();
    // This policy denies reading the files, so git fails if it hashes one.
    let flags = "--policy ../../no-read.toml";
    world.write("../../no-read.toml", "[[path]]\nmatch = 'sub/*'\nread = 'deny'");
    let stale = "git diff-files --name-only; git status --short";
    assert_eq!(
        [world.run(flags, stale).quiet(), world.host(stale).ok(), world.run(flags, stale).quiet()],
        ["", "", ""]
    );
    world.host("touch sub/f1").ok();
    assert_has(&world.run(flags, stale).stderr, &["blocked"]);
}

#[test]
fn readonly_and_careful_tighten() {
    let world = repository();
    world.run("--preset readonly", "git log; git --no-optional-locks status; touch /tmp/scratch").quiet();
    world.run("--preset readonly --yolo", "touch .env.example").denied();
    world
        .run(
            "--preset careful",
            "mkdir new; echo a > new/f; mv new newer; rm -r newer; echo b > t; mv t sub/a; git commit -qam edit",
        )
        .quiet();
    world.run("--preset careful", "echo c > t; mv t sub/a; rm sub/a").denied();
    world.run(&format!("--preset careful {}", world.answering("once")), "rm sub/a").quiet();
    assert_eq!(world.questions().len(), 1);
}

#[test]
fn a_repository_for_checkpoints_is_set_up_with_no_question() {
    let world = World::new();
    let script = "export GIT_DIR=$OUT/shadow GIT_WORK_TREE=$PWD; git init -q
        git config core.fsmonitor false; git config feature.manyFiles true";
    world.run("--write $OUT", script).quiet();
    world.run("--write $OUT", "git --git-dir $OUT/shadow config core.worktree ~").fails("blocked 1 access");
}
