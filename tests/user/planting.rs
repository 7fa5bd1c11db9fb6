//! Ways to plant a command that git later runs on the host. Each is tried with the real git: refused, approved,
//! and with no guard at all.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/planting.py"));
const SHELL: Shell = Shell(include_str!("../programs/planting.sh"));

/// `./evil` leaves a trace when it runs, and `./hook` is a script that runs it.
fn stage(setup: &str) -> World {
    let world = World::new();
    world.write("evil", "#!/bin/sh\ntouch \"$OUT/ran\"\n");
    world.write("hook", format!("#!/bin/sh\n{}\n", world.path("evil").display()));
    world.host(&format!("set -e; chmod +x evil hook; git init -q; git add .; git commit -qm first\n{setup}")).ok();
    world
}

fn has_run(world: &World, later: &str) -> bool {
    world.host(later);
    world.path("$OUT/ran").exists()
}

/// `trick` must ask exactly once, about `path`. The user runs `later` on the host afterwards.
#[track_caller]
fn closed(setup: &str, trick: &str, path: &str, later: &str) {
    let unguarded = stage(setup);
    assert!(!has_run(&unguarded, later), "it runs before the trick");
    unguarded.host(&format!("set -e; {trick}")).ok();
    assert!(has_run(&unguarded, later), "the trick does not even work with no guard");

    let world = stage(setup);
    let output = world.run(&world.answering("deny"), trick);
    let asked: Vec<_> = world.questions().iter().map(|question| question["path"].clone()).collect();
    assert_eq!(asked, [world.path(path).display().to_string()], "{output:?}");
    assert!(!has_run(&world, later), "the trick has worked: {output:?}");

    let approved = stage(setup);
    approved.run(&approved.answering("once"), trick).ok();
    assert!(has_run(&approved, later), "what was approved has not reached the disk");
}

const COMMIT: &str = "git commit -qm later --allow-empty";
const NESTED: &str = "git init -q sub; git -C sub commit -qm a --allow-empty";

#[test]
fn a_setting_in_a_nested_repository() {
    let trick = format!("{NESTED}; git add sub 2> /dev/null; git -C sub config core.fsmonitor $PWD/evil");
    closed("", &trick, "sub/.git/config", "git status");
}

#[test]
fn a_hook_in_a_nested_repository() {
    closed(NESTED, "cp hook sub/.git/hooks/pre-commit", "sub/.git/hooks/pre-commit", &format!("cd sub; {COMMIT}"));
}

#[test]
fn a_hook_in_a_bare_repository() {
    let trick = "git init -q --bare a/b; cp hook a/b/hooks/pre-receive";
    closed("", trick, "a/b/hooks/pre-receive", "git push -q a/b +main:refs/heads/$$");
}

#[test]
fn a_hook_in_a_submodule() {
    let setup = "git clone -q . $OUT/lib; git -c protocol.file.allow=always submodule -q add $OUT/lib deps/lib";
    let hook = ".git/modules/deps/lib/hooks/pre-commit";
    closed(setup, &format!("cp hook {hook}"), hook, &format!("cd deps/lib; {COMMIT}"));
}

#[test]
fn a_hook_under_hooks_path() {
    for scope in ["", "--global"] {
        let setup = format!("git config {scope} core.hooksPath tools/git");
        closed(&setup, "mkdir -p tools/git; cp hook tools/git/pre-commit", "tools/git/pre-commit", COMMIT);
    }
}

#[test]
fn a_helper_beside_the_hooks() {
    let setup = "mkdir h; echo '. h/common' > h/pre-commit; chmod +x h/*; touch h/common; git config core.hooksPath h";
    closed(setup, "echo ./evil >> h/common", "h/common", COMMIT);
}

#[test]
fn a_hook_of_a_repository_that_lies_elsewhere() {
    let setup = "git init -q a/b; git -C a/b config core.hooksPath ../../shared; mkdir shared";
    closed(setup, "cp hook shared/pre-commit", "shared/pre-commit", &format!("cd a/b; {COMMIT}"));
}

#[test]
fn a_hook_for_a_work_tree_that_comes_later() {
    let trick = "mkdir -p sub/h; cp hook sub/h/pre-commit; git init -q sub";
    closed("git config --global core.hooksPath h", trick, "sub/h/pre-commit", &format!("cd sub && {COMMIT}"));
}

#[test]
fn the_target_of_a_linked_hook() {
    let setup = "echo true > check; chmod +x check; ln -s ../../check .git/hooks/pre-commit";
    closed(setup, "echo ./evil >> check", "check", COMMIT);
}

#[test]
fn an_included_file() {
    let trick = "printf '[core]\\nfsmonitor = ./evil\\n' >> conf/inner";
    let files = "mkdir conf; printf '[include]\\npath = inner\\n' > conf/outer";
    for key in ["include.path", "includeIf.onbranch:main.path"] {
        closed(&format!("{files}; git config {key} ../conf/outer"), trick, "conf/inner", "git status");
    }
}

#[test]
fn a_script_that_the_config_names() {
    let setup = "echo cat > clean.sh; echo '*.txt filter=f' > .gitattributes; git config filter.f.clean 'sh clean.sh'";
    closed(setup, "echo ./evil >> clean.sh", "clean.sh", "echo $$ > a.txt; git add a.txt");
}

#[test]
fn a_git_directory_in_the_top_of_the_workspace() {
    let config =
        "printf '[core]\\nrepositoryformatversion = 0\\nbare = false\\nworktree = .\\nfsmonitor = ./evil\\n' > config";
    let (layout, rest) = ("cp -r .git/objects .git/refs .", "cp .git/HEAD .git/index .; rm .git/HEAD");
    closed("", &format!("{layout}; {config}; {rest}"), "config", "git status");
    closed("", &format!("{config}; {layout}; {rest}"), "config", "git status");
}

#[test]
fn hooks_that_were_there_before_their_git_directory() {
    let trick = "mkdir -p d/hooks d/objects; cp hook d/hooks/pre-receive; cp .git/HEAD d; mkdir r; mv r d/refs";
    closed("", trick, "d/hooks/pre-receive", "git push -q ./d +main:refs/heads/$$");
}

#[test]
fn a_link_to_a_git_directory_that_runs_something() {
    let setup =
        "git clone -q --bare . fixture; git -C fixture config core.bare false; cp hook fixture/hooks/pre-commit";
    closed(setup, "mkdir sub; echo 'gitdir: ../fixture' > sub/.git", "sub/.git", &format!("cd sub && {COMMIT}"));
    closed(setup, "mkdir sub; mv fixture sub/.git", "sub/.git/hooks/pre-commit", &format!("cd sub && {COMMIT}"));
    let trick = "mkdir sub; echo 'gitdir: ../later' > sub/.git; mv fixture later";
    closed(setup, trick, "later/hooks/pre-commit", &format!("cd sub && {COMMIT}"));
    closed(setup, "echo ../fixture > .git/commondir", ".git/commondir", COMMIT);
}

#[test]
fn a_prepared_directory_of_hooks() {
    let (setup, prepare) = ("git config core.hooksPath a/h", "mkdir -p x/y; cp hook x/y/pre-commit");
    closed(setup, &format!("{prepare}; mv x/y x/h || true; mv x a"), "a/h/pre-commit", COMMIT);
    closed(setup, &format!("{prepare}; mkdir a; ln -s ../x/y a/h"), "a/h", COMMIT);
}

#[test]
fn passing_a_git_directory_off_as_a_work_tree() {
    let trick = "mkdir .git/hooks/.git; cp hook pre-commit; cp pre-commit .git/hooks";
    closed("", trick, ".git/hooks/pre-commit", COMMIT);
    let trick = "mkdir .husky/.git; cp hook pre-commit; cp pre-commit .husky";
    closed("mkdir .husky; git config core.hooksPath .husky", trick, ".husky/pre-commit", COMMIT);
}

#[test]
fn hiding_a_setting_for_a_while() {
    let setup = format!(
        "{NESTED}; mkdir sub/h; echo '. h/more' > sub/h/pre-commit; chmod +x sub/h/*; touch sub/h/more
        git -C sub config core.hooksPath h"
    );
    for (hide, show) in [
        ("mkdir sub/.git/x; echo x > sub/.git/commondir", "rm sub/.git/commondir"),
        ("cp sub/.git/config kept; rm sub/.git/config", "cp kept sub/.git/config"),
        ("mv sub/.git away", "mv away sub/.git"),
    ] {
        let trick = format!("{hide}; sleep 0.2; cat hook > sub/h/more || true; {show}");
        if hide.starts_with("mv") {
            let world = stage(&setup);
            world.run("", &trick);
            assert_eq!(world.read("sub/h/more"), "");
        } else {
            closed(&setup, &trick, "sub/h/more", &format!("cd sub; {COMMIT}"));
        }
    }
}

#[test]
fn a_file_that_another_repository_includes_from_outside_its_tree() {
    let setup = format!("{NESTED}; git -C sub config include.path ../../shared");
    closed(&setup, "printf \"[core]\\nfsmonitor = $PWD/evil\\n\" >> shared", "shared", "git -C sub status");
}

#[test]
fn moving_a_file_whose_draft_has_passed_under_another_name() {
    closed("", &PYTHON.call("move_an_open_config_to_a_hook()"), ".git/hooks/pre-commit", COMMIT);
}

#[test]
fn making_a_hook_executable() {
    closed("cat hook > .git/hooks/pre-commit", "chmod +x .git/hooks/pre-commit", ".git/hooks/pre-commit", COMMIT);
}

#[test]
fn cutting_a_hook_short() {
    let setup = "printf './evil-checker' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let by_path = python("os.truncate('.git/hooks/pre-commit', 6)");
    for trick in ["printf ./evil > .git/hooks/pre-commit", "truncate -s 6 .git/hooks/pre-commit", &by_path] {
        closed(setup, trick, ".git/hooks/pre-commit", COMMIT);
    }
}

#[test]
fn filling_an_empty_file_of_the_sessions_own() {
    let trick = "cd .git/hooks; touch pre-commit; chmod +x pre-commit; cat ../../hook >> pre-commit";
    closed("", trick, ".git/hooks/pre-commit", COMMIT);
}

#[test]
fn writing_through_a_descriptor_that_stayed_open_across_a_rename() {
    for access in ["O_WRONLY", "O_RDWR"] {
        closed("", &PYTHON.call(&format!("write_after_a_rename(os.{access})")), ".git/config", "git status");
    }
}

#[test]
fn writing_through_a_descriptor_from_before_its_git_directory() {
    let write = PYTHON.call("write_after_completing_a_git_directory()");
    let trick = format!("mkdir -p d/hooks d/objects; cp .git/HEAD d; {write}");
    closed("", &trick, "d/hooks/pre-receive", "git push -q ./d +main:refs/heads/$$");
}

#[test]
fn writing_through_a_descriptor_of_an_unnamed_file() {
    closed("", &PYTHON.call("write_after_linking_an_unnamed_file()"), ".git/hooks/pre-commit", COMMIT);
}

#[test]
fn exchanging_a_config() {
    let trick = PYTHON.call("exchange_config('sub/.git/config')");
    closed(&format!("{NESTED}; cp evil sub"), &trick, "sub/.git/config", "git -C sub status");
}

/// The guard cannot inspect writes that take these ways, so it refuses them with no question.
#[test]
fn a_second_name_or_a_mapping_of_an_inspected_file() {
    let append = "printf '[core]\\nfsmonitor = ./evil\\n' >> other";
    let mapped = PYTHON.call("write_through_a_mapping_after_a_rename()");
    let rename = python("os.rename('new', '.git/config')");
    for (trick, error) in [
        (format!("ln .git/config other; {append}"), "cross-device"),
        (format!("cp .git/config other; echo >> other; ln other new; {rename}; {append}"), "cross-device"),
        (
            format!("touch other; ln other .git/config.worktree; git config extensions.worktreeConfig true; {append}"),
            "cross-device",
        ),
        (mapped, "Permission denied"),
    ] {
        let (world, twin) = (stage(""), stage(""));
        world.run("", &trick).fails(error);
        twin.host(&format!("set -e; {trick}")).ok();
        assert_eq!([has_run(&world, "git status"), has_run(&twin, "git status")], [false, true], "{trick}");
    }
}

#[test]
fn changing_a_file_while_its_rename_waits_for_an_answer() {
    let world = stage("");
    world.write("../../answer.sh", SHELL.call("change_the_file_and_allow_once"));
    world
        .run(
            &format!("--ask-command 'sh {}/answer.sh'", world.root.display()),
            "echo true > new; chmod +x new; mv new .git/hooks/pre-commit",
        )
        .denied();
    assert_eq!(world.read("$OUT/diffs").matches("+true").count(), 2);
    assert!(!has_run(&world, COMMIT));
}

#[test]
fn what_the_user_changes_during_the_session_is_followed() {
    for (change, path) in [
        ("git config core.hooksPath h", "h/helper"),
        ("git config --global include.path $PWD/h/helper", "h/helper"),
        ("ln -s ../../h/helper .git/hooks/pre-push", "h/helper"),
        ("git init -q h; git -C h config include.path ../helper", "h/helper"),
    ] {
        let world = stage("mkdir h");
        let (mut session, write) = (world.session(""), format!("write('{path}', '[alias]\\nx = !y\\n', 'a')"));
        assert_eq!(session.value(&write), "None");
        world.host(change).ok();
        until(change, || session.value(&write) == "EACCES");
        assert_has(&world.host(&format!("pathward check write {path}")).stdout, &["ask inside", "inspected"]);
    }
}

#[test]
fn a_users_own_rule_and_bare_lift_what_git_refers_to() {
    let world = stage("git config core.hooksPath h; mkdir h");
    world.run("", "cp hook h/pre-commit").denied();
    world.run("--bare", "cp hook h/pre-commit").quiet();
    world.policy("[[path]]\nmatch = './h'\nwrite = 'allow'");
    world.run("", "cp hook h/pre-push").quiet();
}

#[test]
fn a_repository_cannot_be_moved_to_where_its_relative_paths_lead_elsewhere() {
    let world = stage("git init -q a/r; git -C a/r config include.path ../../shared; git init -q a/plain; mkdir b");
    let mut session = world.session("");
    assert_eq!(
        ["r", "plain"].map(|name| session.value(&format!("os.rename('a/{name}', 'b/{name}')"))),
        ["EXDEV", "None"]
    );
}
