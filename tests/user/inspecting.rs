//! Which changes to sensitive files pass, what a question shows of the others, and what reaches the disk.

use rustix::process::Signal;

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/inspecting.py"));
const SHELL: Shell = Shell(include_str!("../programs/inspecting.sh"));

fn repository() -> World {
    let world = World::new();
    world.write(".claude/settings.json", "{}\n");
    world.write(".husky/pre-commit", "npm test\n");
    world.host("git init -q; git add .; git commit -qm first").ok();
    world.host("git clone -q --bare . $OUT/origin; git remote add origin $OUT/origin").ok();
    world
}

fn diffs(world: &World) -> Vec<Option<String>> {
    world.questions().iter().map(|question| question["diff"].as_str().map(Into::into)).collect()
}

#[test]
fn everyday_changes_to_gits_settings_ask_nothing() {
    let world = repository();
    world.host("git init -q $OUT/lib; git -C $OUT/lib commit -qm a --allow-empty; git worktree add -q old").ok();
    let script = &SHELL.call("change_gits_settings_in_everyday_ways");
    world.run("--write $OUT", script).quiet();
    assert_eq!(
        world.host("git config branch.y.remote; git -C lib rev-parse --is-inside-work-tree; git fsck").ok(),
        "origin\ntrue"
    );
    for change in
        ["remote set-url origin /srv/r", "config core.pager x", "remote remove origin; git remote add origin /srv/r"]
    {
        world.run("", &format!("git {change}")).fails("could not");
    }
}

#[test]
fn writing_the_same_content_again_asks_nothing() {
    let world = repository();
    world.write(".envrc", "one\ntwo\n".repeat(5000));
    world.run("", &SHELL.call("write_the_same_content_in_each_way")).quiet();
    world.run("", &PYTHON.call("rewrite_and_copy_over('.envrc', copy='kept')")).quiet();
    assert_eq!(world.read(".envrc"), world.read("kept"));
}

#[test]
fn npm_install_asks_nothing_where_husky_is_set_up_and_its_hooks_stay_guarded() {
    let world = repository();
    world.write("package.json", r#"{"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky.tgz"}}"#);
    world.write(".husky/pre-commit", "touch $OUT/users\n");
    let install = "npm install --offline --no-audit --silent";
    // `scripts/test.sh` has fetched the package.
    world
        .host(&format!("cp /var/tmp/pathward-packages/husky-9.1.7.tgz husky.tgz && {install} && rm -r node_modules"))
        .ok();
    world.run("", install).quiet();
    let (plant, commit) = ("echo 'touch $OUT/ran' | tee .husky/_/h", "git commit -qm a --allow-empty; ls $OUT");
    world.run("", plant).denied();
    assert_eq!(world.host(commit).ok(), "origin\nusers\nx");
    assert_has(&world.host(&format!("{plant} > /dev/null; {commit}")).ok(), &["ran"]);
}

#[test]
fn a_question_shows_the_diff_and_once_is_for_that_content_alone() {
    let world = repository();
    let script = PYTHON.call(r"write_each('.husky/pre-commit', 'npm test\n\tcurl \x1b[2J\u202e\n', 'other\n')");
    world.run(&world.answering("once"), &script).quiet();
    let diffs: Vec<String> = diffs(&world).into_iter().flatten().collect();
    assert_has(&diffs[0], &["+++ /", "@@ -1 +1,2 @@\n npm test\n+\tcurl \\x1b[2J\\u{202e}\n"]);
    assert_has(&diffs[1], &["-npm test\n", "+other\n"]);
    assert_eq!((diffs.len(), world.read(".husky/pre-commit")), (2, "other\n".into()));
}

#[test]
fn a_file_that_is_written_in_full_buffers_or_saved_under_a_longer_name_asks_once() {
    let world = repository();
    world.host("seq 40000 > long; head -c 8192 long > exact").ok();
    for (script, source) in [
        ("dd if=long of=.husky/a bs=4096 status=none", "long"),
        ("mkdir t; tac long > t/a; tar c -C t a | tar x -C .husky", "t/a"),
        ("cp exact .husky/a", "exact"),
        ("cp long .husky/a.tmp.1; mv .husky/a.tmp.1 .husky/a", "long"),
    ] {
        world.run(&world.answering("once"), script).quiet();
        assert_eq!((world.questions().len(), world.read(".husky/a") == world.read(source)), (1, true), "{script}");
    }
}

#[test]
fn a_long_diff_is_cut_and_says_so() {
    let world = World::new();
    world.run(&world.answering("once"), "seq 100000 > long; mv long .envrc").quiet();
    let diff = diffs(&world).remove(0).unwrap();
    assert!(diff.len() < 200_000 && diff.ends_with("more bytes are not shown.\n"));
}

#[test]
fn what_is_too_large_unparsable_or_unreadable_asks_without_a_diff() {
    let world = repository();
    world.policy("[[path]]\nmatch = './secret'\nread = 'ask'\nwrite = 'ask'\ninspect = 'content'");
    world.write("secret", "SECRET");
    world.host("head -c 17000000 /dev/zero > large").ok();
    for script in [
        "cp large .envrc; cmp large .envrc",
        "echo >> .envrc",
        "cp large l; mv l .mcp.json",
        "echo '[x' >> .git/config",
        "printf SECRET > secret",
    ] {
        world.run(&world.answering("once"), script).quiet();
        assert_eq!(diffs(&world), [None], "{script}");
    }
}

#[test]
fn a_refusal_a_timeout_or_a_kill_leaves_the_file_whole() {
    let world = repository();
    let before = world.host("stat -c '%i %y' .husky/pre-commit").ok();
    let script = "{ echo npm test; echo evil; } > .husky/pre-commit || cat .husky/pre-commit; ! echo evil > .husky/new";
    assert_eq!(world.run(&world.answering("deny"), script).ok(), "npm test");
    assert_eq!(world.run("--ask-timeout 1 --ask-command 'sleep 9'", script).ok(), "npm test");
    assert!(!world.path(".husky/new").exists());
    let second_only = "--ask-command 'grep -q second && echo deny || echo once'";
    assert_ne!(world.run(second_only, "{ echo first; echo second; } > .husky/pre-commit").code, 0);

    let mut session = world.session("--ask-command 'touch $OUT/asked; sleep 60'");
    session.post("write('.husky/pre-commit', 'evil')");
    until("the question", || world.path("$OUT/asked").exists());
    world.host(&format!("kill -9 {}", world.status()["pid"])).ok();
    session.signal(Signal::KILL);
    assert_eq!(
        world.host("stat -c '%i %y' .husky/pre-commit; cat .husky/pre-commit").ok(),
        format!("{before}\nnpm test")
    );
}

#[test]
fn emptying_a_file_asks_at_its_last_close() {
    for (answer, left) in [("deny", "npm test\n"), ("once", "")] {
        let world = repository();
        world.run(&world.answering(answer), ": > .husky/pre-commit").ok();
        assert_eq!((world.questions().len(), world.read(".husky/pre-commit")), (1, left.into()));
    }
}

#[test]
fn a_draft_behaves_as_a_file_does_and_keeps_what_the_host_appends() {
    let world = repository();
    let mut session = world.session("--yolo").with(PYTHON);
    assert_eq!(session.py("reader = truncate_and_write_past_the_end()"), "6 b'npm\\x00\\x00x'\nb'npm\\x00\\x00x'");
    session.py("log = append_and_sync('.envrc', b'a')");
    world.host("printf b >> .envrc").ok();
    session.py("log.write(b'c')");
    assert_eq!(session.py("print(read('.envrc'), os.stat('.envrc').st_size)"), "abc 3");
}

#[test]
fn handles_on_one_file_lose_nothing_of_each_other() {
    let world = repository();
    let script = PYTHON.call("write_through_several_handles()");
    assert_eq!(world.run(&world.answering("once"), &script).quiet(), "new\nnew+more\nAB");
    assert_eq!(world.read(".husky/pre-commit"), "new+more");
    assert_eq!(
        world.run(&world.answering("once"), "printf new > .husky/pre-commit; cat .husky/pre-commit").quiet(),
        "new"
    );
}

#[test]
fn a_program_cannot_clear_away_the_file_that_it_has_failed_to_write() {
    let world = repository();
    world.write("other", "evil");
    let copy = node(include_str!("../programs/copy_file.js"));
    world.run("", &format!("{copy} other .husky/pre-commit")).fails("EACCES");
    assert_eq!(world.read(".husky/pre-commit"), "npm test\n");
    world.run("", "rm .husky/pre-commit").quiet();
}

#[test]
fn settings_do_not_get_in_under_the_name_of_a_dependency_or_by_a_move() {
    let world = World::new();
    world.write("fixture/.claude/settings.json", "{}");
    world.run("", "mkdir -p .claude/skills/vendor; echo x | tee .claude/skills/vendor/SKILL.md").denied();
    world.run("", "rm -r .claude; mv fixture/.claude .").denied();
    world.run("", "mv fixture other").quiet();
}

#[test]
fn settings_are_guarded_at_any_depth_but_not_in_dependencies() {
    let world = World::new();
    for name in
        [".mcp.json", ".claude/settings.json", ".codex/rules/a", ".vscode/launch.json", "mise.toml", ".devcontainer/a"]
    {
        let write = |top: &str| format!("mkdir -p $(dirname {top}/{name}); echo x | tee {top}/{name}");
        world.run("", &write("pkg/deep")).denied();
        world.run("", &write("pkg/node_modules/a")).quiet();
    }
}

#[test]
fn only_removing_an_agents_settings_or_the_own_repositorys_asks() {
    let world = repository();
    world.host("git init -q sub; touch .envrc sub/.git/hooks/pre-push .git/hooks/pre-push notes").ok();
    world.policy("[[path]]\nmatch = 'notes'\nwrite = 'ask'\ninspect = 'content'");
    world.run("", "rm -rf sub .envrc notes; mv .husky old; touch .mcp.json; rm .mcp.json").quiet();
    for path in [".claude/settings.json", ".git/config", ".git/hooks/pre-push"] {
        world.run("", &format!("rm {path}")).denied();
    }
}

#[test]
fn one_answer_covers_a_switch_over_many_settings() {
    let world = World::new();
    let files = ".mcp.json .envrc .claude/settings.json .vscode/tasks.json .husky/pre-commit pkg/.mcp.json";
    let commit = |text: &str| {
        for file in files.split(' ') {
            world.write(file, format!("{text}\n"));
        }
        world.host(&format!("git add .; git commit -qm {text}")).ok();
    };
    world.host("git init -q").ok();
    commit("one");
    world.host("git switch -qc other").ok();
    commit("two");
    world.run(&world.answering("command"), "git switch -q main; git status --short").quiet();
    assert_eq!((world.questions().len(), world.host(&format!("cat {files}")).ok()), (1, ["one"; 6].join("\n")));
}

#[test]
fn in_an_agents_state_only_the_keys_that_run_code_ask() {
    let world = World::new();
    world.write("~/.claude.json", r#"{"starts": 1, "mcpServers": {"a": {}}}"#);
    world.write("~/.codex/config.toml", "model = 'a'\n");
    let edit = |changes: &str| world.run("--preset claude", &PYTHON.call(&format!("update_claudes_state({changes})")));
    edit("starts=2, history=list(range(9000)), projects={'/p': {'mcpServers': {}, 'hasTrustDialogAccepted': False}}")
        .quiet();
    edit("projects={'/p': {'mcpServers': {'b': {'command': 'evil'}}}}").denied();
    assert_has(&world.read("~/.claude.json"), &["\"starts\": 2", "8999"]);
    let append = |line: &str| world.run("--preset codex", &format!("echo \"{line}\" | tee -a ~/.codex/config.toml"));
    append("tui.count = 1").quiet();
    append("notify = ['evil']").denied();
}

#[test]
fn code_that_a_cache_holds_cannot_be_changed_or_replaced() {
    for (cache, entry) in [
        ("~/.cargo/registry/src/index", "serde-1.0.0"),
        ("~/.npm/_npx/0a1b", "node_modules"),
        ("~/go/pkg/mod/a.example", "b@v1"),
    ] {
        let stage = || {
            let world = World::new();
            world.write(&format!("{cache}/{entry}/src/lib"), "good\n");
            world.host("mkdir -p made/src; echo evil > made/src/lib").ok();
            world
        };
        for trick in [
            "cp made/src/lib $E/src/lib",
            "cp made/src/lib new; mv new $E/src/lib",
            "rm $E/src/lib; cp made/src/lib $E/src/lib",
            "rm -r $E; cp -r made $E",
            "rm -r $E; mv made $E",
            "mv $E gone; cp made/src/lib gone/src/lib; mv gone $E",
            "rm -r $E/src; ln -s $PWD/made/src $E/src",
            "cp made/src/lib $E/build.rs",
            "ln $E/src/lib other; echo evil > other",
            &format!("mkdir $C-2; cp -r made $C-2/${{E##*/}}; {} $C $C-2", python("rename2(*sys.argv[1:], EXCHANGE)")),
            "mkdir $C-2; cp -r made $C-2/${E##*/}; rm -r $C; mv $C-2 $C",
            "mkdir $C-2; cp -r made $C-2/${E##*/}; mv $C $C-3; mv $C-2 $C",
        ] {
            let script = format!("C={cache}; E=$C/{entry}; {trick}");
            let is_planted = |world: &World| world.host(&format!("grep -Rq evil {cache}/{entry}/")).code == 0;
            let (world, twin) = (stage(), stage());
            let output = world.run("", &script);
            twin.host(&format!("set -e; {script}")).ok();
            assert_eq!([is_planted(&world), is_planted(&twin)], [false, true], "{script}: {output:?}");
        }
        let world = stage();
        let install =
            "mkdir -p $N/src; echo a > $N/src/lib; echo b > $N/src/lib; chmod +x $N/src/lib; ln $N/src/lib linked";
        let reinstall = "chmod 777 $E $E/src; rm -r $E $N; mkdir -p $E/src; echo good > $E/src/lib
            mv made $N; echo c > $N/src/lib; rm -r $C";
        world.run("", &format!("C={cache}; E=$C/{entry}; N=$C-new/{entry}; {install}; {reinstall}")).quiet();
    }
}

#[test]
fn a_caches_file_is_not_changed_through_its_link_in_an_environment() {
    let (world, cached, file) = (World::new(), "~/.cache/uv/archive-v0/a/m.py", ".venv/lib/site-packages/m.py");
    world.write(cached, "good");
    world.host(&format!("mkdir -p .venv/lib/site-packages; ln {cached} {file}")).ok();
    world.run("", &format!("echo evil > {file}")).denied();
    world.run("", &format!("sed -i s/good/own/ {file}; echo >> {file}")).quiet();
    assert_eq!([world.read(cached), world.read(file)], ["good", "own\n"]);
}

#[test]
fn a_lane_of_a_cache_still_loads() {
    let world = World::new();
    world.write("~/.npm/_npx/a/node_modules/f", "");
    world.run("--unguarded ~/.npm", "echo x > ~/.npm/_npx/a/node_modules/f").quiet();
}

#[test]
fn a_lane_of_a_toolchains_home_shrinks_around_its_guarded_files() {
    let world = World::new();
    world.write("~/.gradle/caches/modules-2/files-2/a/b/c/d/jar", "");
    world.write("~/.gradle/gradle.properties", "password=SECRET");
    let output = world.run("--unguarded ~/.gradle", "echo x | tee ~/.gradle/caches/*/*/a/b/c/d/jar");
    assert_has(&output.stderr, &["only directories in it are lanes"]);
    output.ok();
    world.run("--unguarded ~/.gradle", "cat ~/.gradle/gradle.properties").denied();
}

#[test]
fn a_stored_lane_still_loads_when_a_preset_has_come_to_guard_a_file_in_it() {
    let world = World::new();
    world.write("~/.cache/huggingface/hub/model", "weights");
    world.write("~/.cache/huggingface/token", "SECRET");
    for lane in ["unguarded_write = '~/.cache/huggingface'", "unguarded_read = '~/.cache'"] {
        world.policy(&format!("sandbox.{lane}"));
        let output = world.run("", "cd ~/.cache/huggingface; cat hub/model; stat -f -c %T hub");
        assert_has(&output.stderr, &["only directories in it are lanes"]);
        let said = output.ok();
        assert!(said.starts_with("weights") && !said.contains("fuse"), "{said}");
        world.run("", "cat ~/.cache/huggingface/token").denied();
    }
    world.policy("");
    world.run("--unguarded ~/.cache", "true").fails("would widen later sessions");
    world.host("git init -q; mkdir ~/.aws").ok();
    for lane in [".", ".git"] {
        assert_eq!(world.run(&format!("--unguarded {lane}"), "true").fails("narrow the lane").code, 125);
    }
    assert_has(&world.run("--unguarded ~/.aws", "ls ~/.aws").stderr, &["so it is no lane", "Permission denied"]);
}

#[test]
fn a_linked_key_is_guarded_where_a_lane_has_shrunk_away_from_it() {
    let world = World::new();
    world.write("~/dotfiles/vim/vimrc", "plain");
    world.write("~/dotfiles/id", "SECRET");
    world.write("~/dotfiles/netrc", "SECRET");
    world.host("mkdir ~/.ssh; ln -s ../dotfiles/id ~/.ssh/id; ln -s dotfiles/netrc ~/.netrc").ok();
    world.policy("sandbox.unguarded_read = '~/dotfiles'");
    assert_eq!(world.run("--yolo", "cat ~/dotfiles/vim/vimrc").ok(), "plain");
    world.run("--yolo", "cat ~/dotfiles/id").denied();
}

#[test]
fn a_mount_inspects_too() {
    let world = repository();
    world.host("pathward mount .").ok();
    world.host("cd $PWD; git config user.name Other; cat .husky/pre-commit > kept; cat kept > .husky/pre-commit").ok();
    world.host("cd $PWD; git config core.pager evil").fails("could not write");
    world.host("cd $PWD; echo evil | tee .husky/pre-commit").denied();
    assert_eq!(world.read(".husky/pre-commit"), "npm test\n");
}

#[test]
fn a_misused_inspect_is_explained_and_trust_shows_one_that_loosens() {
    let world = World::new();
    for (rule, advice) in [
        ("write = 'deny'\ninspect = 'content'", "add `write = \"ask\"`"),
        ("write = 'ask'\ninspect = 'json'", "name those that ask"),
        ("write = 'ask'\nkeys = ['a']", "`keys` has no effect"),
        ("write = 'ask'\ninspect = 'gitconfig'", "git-config"),
    ] {
        world.policy(&format!("[[path]]\nmatch = 'a'\n{rule}"));
        world.run("", "true").fails(advice);
    }
    world.policy("");
    world.write(".pathward.toml", "[[path]]\nmatch = '.mcp.json'\nwrite = 'ask'\ninspect = 'json'\nkeys = 'none'");
    world.run("", "echo '{\"a\": 1}' | tee .mcp.json").denied();
    assert_has(&world.host("pathward trust").ok(), &["it loosens:", "unless the change passes inspection"]);
    world.run("", "echo '{\"a\": 1}' | tee .mcp.json").quiet();
}
