//! What `changes` shows.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/changes.sh"));

#[test]
fn the_summary_is_short_with_deletions_first_and_each_steps_command() {
    let world = World::new();
    for name in ["src/a", "src/b", "gone", "old"] {
        world.write(name, "old\n");
    }
    let script = "mkdir -p node_modules/p; sh -c 'cd node_modules/p; seq 1000 | xargs touch'; sed -i s/old/new/ src/a
        mv old new; touch .envrc; rm gone; sh -c 'touch passing; rm passing; touch src/b'";
    world.run("", script).quiet();
    let summary = world.host("pathward changes").ok();
    let words: Vec<String> =
        summary.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected = "Deleted\ngone step 6\n\n\
                    Sensitive, or outside the workspace\n.envrc added · step 5\n\n\
                    Modified\nsrc/a step 3\n\n\
                    Renamed\nold → new step 4\n\n\
                    Git, dependencies and build output\nnode_modules/ 1000 added · steps 1, 2\n\n\
                    Steps";
    assert_has(&words.join("\n"), &[expected, "3 sed -i s/old/new/ src/a", "6 rm gone", "Not covered: package caches"]);
    assert_eq!(world.changes("--from 4"), ["deleted gone", "renamed new", "added .envrc"]);
    assert_eq!(world.host("pathward changes --steps | wc -l").ok(), "7");
    let renamed: serde_json::Value = serde_json::from_str(&world.host("pathward changes --json old").ok()).unwrap();
    assert_eq!(
        (&renamed["v"], &renamed["from"], &renamed["steps"]),
        (&1.into(), &world.path("old").to_str().into(), &vec![4].into())
    );
}

#[test]
fn after_a_session_in_a_part_of_the_workspace_it_has_to_be_named_there() {
    let world = World::new();
    world.host("git init -q; mkdir api; pathward run -- touch whole").ok();
    world.host("cd api; pathward changes").quiet();
    world.host("cd api; pathward run --workspace . -- touch part").ok();
    let hint = format!("--workspace {}", world.path("api").display());
    for command in ["changes", "undo --yes", "redo --yes", "forget"] {
        world.host(&format!("cd api; pathward {command}")).fails(&hint);
    }
    for command in ["review", "review --sessions"] {
        assert_has(&world.host(&format!("cd api; pathward {command}")).stderr, &[&hint]);
    }
    assert_has(&world.host("cd api; pathward changes --workspace .").quiet(), &["part"]);
    assert_has(&world.host("pathward changes").quiet(), &["whole"]);
    world.run("", "true").quiet();
    world.host("cd api; pathward changes; pathward review").quiet();
}

#[test]
fn many_files_fold_into_their_directories() {
    let world = World::new();
    world.host(&SHELL.call("make_many_files")).ok();
    world.run("", "rm -r a; sed -i s/$/x/ b/*/*").quiet();
    let summary = world.host("pathward changes").ok();
    assert_has(&summary, &["  a/  270 files", "  b/  270 files"]);
    assert_has(&world.host("pathward changes b/7").ok(), &["b/7/aa", "b/7/ai"]);
}

#[test]
fn a_piped_diff_is_a_patch_that_git_applies() {
    let world = World::new();
    world.host(&SHELL.call("make_each_sort_of_file; cp -a . ../copy")).ok();
    world.run("", &SHELL.call("make_each_sort_of_change")).quiet();
    world.host("pathward changes --diff > ../patch; cd ../copy; git apply ../patch").ok();
    assert_eq!(world.host("diff -r --no-dereference -x .git . ../copy; stat -c %a ../copy/run").ok(), "755");
    let shown = world.host("script -qec 'pathward changes --diff latin renamed/sub' /dev/null").ok();
    assert_has(&shown, &["\x1b[32m+seven", "\x1b[31m-7", "+\\xff\\r"]);
}

#[test]
fn no_diff_or_page_shows_a_secret_and_no_name_acts_on_them() {
    let world = World::new();
    world.write(".env", "SECRET=old\n");
    world.write("~/private/notes", "SECRET\n");
    let script = r"echo SECRET=new > .env; rm ~/private/notes; printf '</pre><script>\033[2J\n' > $(printf '<b>\033c')";
    world.write("../script", script);
    world.run("--yolo", "sh ../script").ok();
    let commands = "pathward changes --diff; script -qec 'pathward changes; pathward changes --diff' /dev/null
        pathward review --html ../page";
    let (shown, page) = (world.host(commands).ok(), world.read("../page"));
    assert_has(&shown, &["# ~/proj/.env: its content is not shown", "<b>\\x1bc"]);
    assert_has(&page, &["&lt;/pre&gt;&lt;script&gt;\\x1b[2J", "~/private/notes", "<h2>Changes"]);
    assert!(!(shown + &page).contains("SECRET") && !page.contains("<b>\\x1b"), "{page}");
}

#[test]
fn the_agent_sees_its_own_changes_and_not_the_store() {
    let world = World::new();
    world.write("a", "old\n");
    assert_has(
        &world.run("", "echo new > a; pathward changes; pathward changes --diff a").quiet(),
        &["Modified\n  a", "-old\n+new"],
    );
    world.run("--yolo", "ls ~/.local/state/pathward/history").denied();
    assert_eq!(world.host("stat -c %a ~/.local/state/pathward/history").ok(), "700");
    assert_has(&world.host("pathward changes").ok(), &["has changed nothing", "--session chooses"]);
    world.run("--no-history", "rm a; pathward changes").fails("keeps no history");
    assert_has(&world.host("pathward undo --yes").ok(), &["has kept no history"]);
}

#[test]
fn a_tool_call_is_one_step_under_its_own_text() {
    let world = World::new();
    let hook = |event: &str, tool: &str, input: &str| {
        let event = format!(r#"{{"hook_event_name": "{event}ToolUse", "tool_name": "{tool}", "tool_input": {input}}}"#);
        format!("echo '{event}' | pathward hook claude")
    };
    let script = [
        hook("Pre", "Read", r#"{"file_path": "a"}"#),
        hook("Post", "Read", "{}"),
        hook("Pre", "Bash", r#"{"command": "make --token=hidden"}"#),
        "touch a; touch b".into(),
        hook("Post", "Bash", "{}"),
        hook("Pre", "Write", r#"{"file_path": "c"}"#),
        "echo > c".into(),
        hook("Post", "Write", "{}"),
        "rm a".into(),
    ];
    assert_eq!(world.run("", &script.join("\n")).quiet(), "");
    assert_eq!(world.host("pathward changes --steps | cut -c42-").ok(), "make --token=***\nWrite c\nrm a");
}

#[test]
fn on_a_terminal_the_closing_line_counts_the_changes() {
    let world = World::new();
    world.host("touch a b").ok();
    let closing = world.host("script -qec \"pathward run -- sh -c 'rm a; echo > b; touch c'\" /dev/null").ok();
    assert_has(&closing, &["2 files changed and 1 deleted; see `pathward changes`", "`pathward undo`"]);
    assert!(!world.host("script -qec 'pathward run -- cat b' /dev/null").ok().contains("changed"));
}

#[test]
fn a_patch_has_the_file_that_took_the_place_of_a_deleted_one() {
    let world = World::new();
    world.host("mkdir d e; echo moved > d/f; echo deleted > e/f; cp -r . ../copy").ok();
    world.run("", "rm -r e; mv d e").quiet();
    world.host("pathward changes --diff > ../patch; cd ../copy; git apply ../patch && diff -r . ../proj").ok();
}

#[test]
fn a_piped_patch_names_a_changed_hook_and_still_applies() {
    let world = World::new();
    world.host("git init -q").ok();
    world.run("--yolo", "echo planted > .git/hooks/pre-commit; echo new > file; git add file").ok();
    let patch = world.host("pathward changes --diff | tee ../patch").ok();
    assert_has(&patch, &["hooks/pre-commit: it lies in a git directory", "+new"]);
    assert!(!patch.contains("planted") && !patch.contains("objects"), "{patch}");
    world.host("git apply -R ../patch; test ! -e file").ok();
    assert_has(&world.host("pathward undo --dry-run .git/hooks").stdout, &["only goes back whole"]);
}

#[test]
fn a_commit_in_a_linked_work_tree_is_not_listed_as_sensitive_but_a_hook_is() {
    let world = World::new();
    world.host("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../linked").ok();
    let summary_after = |script: &str| {
        world.host_at("../linked", &format!("pathward run --yolo -- sh -ec '{script}'; pathward changes")).ok()
    };
    let summary = summary_after("touch f; git add f; git commit -qm second");
    assert!(summary.contains("Git, dependencies") && !summary.contains("Sensitive"), "{summary}");
    assert_has(&summary_after("echo x > ../proj/.git/hooks/pre-commit"), &["Sensitive", "hooks/pre-commit"]);
}
