//! `[[command]]` rules, at `execve`.

use serde_json::{Value, json};

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/commands.py"));

pub const ASK_PUSH: &str = "[[command]]\nmatch = 'git push *'\nrun = 'ask'\nreason = 'It publishes.'\n";
const DENY_PUSH: &str =
    "[[command]]\nmatch = ['git push *', 'npm publish *']\nrun = 'deny'\nreason = 'CI publishes.'\n";

/// A repository with one commit, whose remote is `remote.git` in the workspace.
pub fn with_remote(policy: &str) -> World {
    let world = World::new();
    world.policy(policy);
    world.host("git init -q; git init -q --bare remote.git; git commit -qm one --allow-empty").ok();
    world.host("git remote add origin $PWD/remote.git; git config push.default current").ok();
    world
}

/// Takes the remote's branch away again, and says whether it was there.
pub fn was_pushed(world: &World) -> bool {
    world.host("git -C remote.git rev-parse -q --verify main && git -C remote.git update-ref -d refs/heads/main").code
        == 0
}

fn lines(records: &[Value]) -> Vec<String> {
    let line = |record: &Value| {
        record["argv"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    records.iter().map(line).collect()
}

#[test]
fn a_denied_command_is_stopped_however_it_is_started() {
    let world = with_remote("");
    world.write("Makefile", "release:\n\tgit push\n");
    world.write("via.sh", "#!/usr/bin/env -S git push origin main -o\n");
    world.host("chmod +x via.sh; ln -s $(command -v git) other; ln -s /usr/bin/git git-push").ok();
    world.host("git config alias.up 'push -q'; git -C remote.git config receive.advertisePushOptions true").ok();
    let ways = [
        "git push".into(),
        "/usr/bin/git -C . -c a.b=c --no-pager push origin main".into(),
        python("subprocess.run(['git', 'push'], check=True)"),
        python("os.execve(os.open('/usr/bin/git', os.O_RDONLY), ['git', 'push'], os.environ)"),
        node(include_str!("../programs/git_push.js")),
        "make -s release".into(),
        "./other push".into(),
        "./git-push".into(),
        "./via.sh".into(),
        "bash -c 'exec -a ls git push'".into(),
        "bash -c 'exec -a git-push git'".into(),
        "$(git --exec-path)/git push".into(),
        "$(git --exec-path)/git-push".into(),
        "/usr/lib/git-core/git-push".into(),
        "git up".into(),
        "git -c alias.x='!git push' x".into(),
        "echo push | xargs git".into(),
        "$(ls /lib*/ld-linux*.so.? | tail -1) /usr/bin/git push".into(),
    ];
    let mut session = world.session("");
    for way in &ways {
        session.sh(way);
        assert!(was_pushed(&world), "with no rule, {way} should push");
    }
    drop(session);
    world.policy(DENY_PUSH);
    let mut session = world.session("");
    for way in &ways {
        let before = world.status()["blocked"].as_u64();
        let output = session.sh(&format!("{way}; true"));
        assert!(!was_pushed(&world) && world.status()["blocked"].as_u64() > before, "{way}: {output}");
    }
    assert_eq!(session.sh("git -C . log --format=%s; git log --grep push --oneline; ./other branch"), "one\n* main");
    assert_has(
        &session.sh("pathward why"),
        &["did not let env run `git push origin main -o ./via.sh`", "CI publishes."],
    );
    assert!(world.log().iter().all(|record| record["kind"] == "command" && record["resolution"] == "policy"));
}

#[test]
fn a_program_that_is_a_script_is_stopped_and_asks_once() {
    let world = World::new();
    world.write("package.json", r#"{"name": "p", "version": "1.0.0", "scripts": {"go": "npm pack --dry-run"}}"#);
    let script = "$(readlink -f $(command -v npm))";
    let ways = [
        "npm pack --dry-run",
        "npm --loglevel warn -s pack --dry-run",
        "npm run -s go",
        &format!("node {script} pack --dry-run"),
    ];
    world.policy("[[command]]\nmatch = 'npm pack *'\nrun = 'ask'");
    for way in ways {
        assert_has(&world.run(&world.answering("once"), way).ok(), &["p-1.0.0.tgz"]);
        assert_eq!(world.questions().len(), 1, "{way}");
        let refused = world.run("", way);
        assert!(refused.code != 0 && !refused.stdout.contains(".tgz"), "{way}: {refused:?}");
    }
    world.run("", "npm --version").quiet();
}

#[test]
fn a_question_shows_the_command_masked_and_a_grant_covers_its_subcommand() {
    let world = with_remote(&format!("{ASK_PUSH}[[command]]\nmatch = 'git fetch *'\nrun = 'ask'"));
    let script = "git -c http.token=abc -C . push -q; git push -q origin main; git fetch -q";
    world.run(&world.answering("session"), script).quiet();
    let questions = world.questions();
    assert_eq!(lines(&questions), ["git -c http.token=*** -C . push -q", "git fetch -q"]);
    let question = &questions[0];
    assert_eq!((&question["kind"], &question["reason"]), (&json!("command"), &json!("It publishes.")));
    assert_eq!(
        (&question["grants"][0]["argv"], &question["grants"][0]["recursive"]),
        (&json!(["git", "push"]), &json!(true))
    );
    assert!(was_pushed(&world) && !world.log().iter().any(|record| record.to_string().contains("=abc")));

    world.run(&world.answering("once"), "git push -q; git push -q").quiet();
    assert_eq!(world.questions().len(), 2);
    let refused = world.run(&world.answering("deny not yet"), "git push || git push || pathward why").ok();
    assert_has(&refused, &["run `git push`", "said no", "not yet"]);
    assert_eq!(world.questions().len(), 1);
}

#[test]
fn grants_for_commands_are_given_listed_saved_and_revoked() {
    let world = with_remote(&format!("{ASK_PUSH}[[command]]\nmatch = 'git push * --force *'\nrun = 'deny'"));
    let mut session = world.session("");
    let mut pushes = |options: &str| session.sh(&format!("git push -q {options}")).is_empty() && was_pushed(&world);
    assert!(!pushes(""));
    assert_has(&world.host("pathward allow --command 'git push'").ok(), &["run git push …"]);
    assert!(pushes("origin") && !pushes("origin --force"));
    assert_has(&world.host("pathward grants").ok(), &["run", "git push …", "gates: command"]);
    world.host("pathward revoke --command 'git fetch'").fails("nothing is granted or refused for git fetch");
    world.host("pathward revoke --command git").ok();
    assert!(!pushes(""));
    drop(session);

    world.run(&world.answering("always"), "git push -q").quiet();
    world.run("", "git push -q origin").quiet();
    assert_has(&world.host("pathward check command 'git push'").ok(), &["a saved grant answers it"]);
    // The grant names git's file, and gives nothing on it.
    world.policy(&format!("{ASK_PUSH}[[path]]\nmatch = '/**/bin/git'\nwrite = 'ask'"));
    assert_eq!(world.host("pathward check write $(command -v git)").code, 1);
    world.host("pathward revoke --all").ok();
    assert_eq!(world.host("pathward check command 'git push'").code, 1);
}

#[test]
fn the_steps_of_a_git_command_do_not_meet_the_rules_but_its_hooks_do() {
    let world = with_remote(&format!("{DENY_PUSH}[[command]]\nmatch = 'git reset --hard *'\nrun = 'deny'"));
    world.run("", "echo a > f; git add f; git stash -q; git stash pop -q; git commit -qm two").quiet();
    world.run("", "git reset --hard").denied();
    world.policy(&format!("{DENY_PUSH}[[command]]\nmatch = 'git checkout *'\nrun = 'deny'"));
    world.run("", "git -c protocol.file.allow=always submodule add -q $PWD sub").quiet();
    world.run("", "git submodule foreach git checkout main").denied();
    world.write(".git/hooks/post-commit", "#!/bin/sh\ngit push\n");
    world.host("chmod +x .git/hooks/post-commit").ok();
    assert_has(&world.run("", "git commit -qm three --allow-empty").stderr, &["Permission denied"]);
    assert!(!was_pushed(&world));
}

#[test]
fn arguments_that_cannot_be_read_ask() {
    let world = with_remote(DENY_PUSH);
    let blind = PYTHON.call("exec_with_hidden_arguments('/usr/bin/git', ['git', 'status', '-s'])");
    let many_readings = format!("git {} status", "--unknown x ".repeat(100));
    for script in [&blind, &many_readings] {
        world.run(&world.answering("deny"), script).denied();
        let questions = world.questions();
        assert_eq!(lines(&questions), ["git"], "{script}");
        assert_has(questions[0]["reason"].as_str().unwrap(), &["cannot be read"]);
    }
    world.run(&world.answering("once"), &blind).ok();
}

#[test]
fn only_the_programs_that_a_rule_restricts_leave_their_lane() {
    let world = World::new();
    let script = "stat -f -c %T /usr/bin/git /usr/bin/make /usr/bin/ls";
    let on_fuse = || world.run("", script).quiet().lines().map(|line| line.starts_with("fuse")).collect::<Vec<_>>();
    assert_eq!(on_fuse(), [false, false, false]);
    world.policy(&format!("{DENY_PUSH}[[command]]\nmatch = 'make *'\nrun = 'allow'"));
    assert_eq!(on_fuse(), [true, false, false]);
}

#[test]
fn a_new_rule_and_a_replaced_program_are_followed_in_a_live_session() {
    let world = World::new();
    let lane = "[sandbox]\nunguarded_read = '$OUT/tools'\n";
    world.policy(lane);
    world.write("$OUT/tools/keep", "");
    let install = |name: &str| world.host(&format!("cp /usr/bin/echo $OUT/new; mv $OUT/new $OUT/tools/{name}")).ok();
    install("deploy");
    let mut session = world.peer("PATH=$OUT/tools:$PATH exec pathward run --");
    assert_eq!(session.sh("deploy prod"), "prod");
    world.policy(&format!("{lane}[[command]]\nmatch = ['deploy prod *', 'ship prod *']\nrun = 'deny'"));
    for name in ["deploy", "deploy", "ship"] {
        until("the rule holds", || session.sh("deploy prod").contains("Permission denied"));
        install(name);
        until("the rule holds again", || session.sh(&format!("{name} prod")).contains("Permission denied"));
        assert_eq!(session.sh(&format!("{name} test")), "test");
    }
    assert!(world.log().iter().all(|record| record["kind"] == "command"));
}

#[test]
fn rules_for_an_agent_hold_for_a_subagent_and_an_untrusted_file_only_tightens() {
    let world = with_remote(&format!("{DENY_PUSH}agent = 'reviewer'"));
    world.run("", "pathward run --agent reviewer -- git push").denied();
    world.run("", "git push -q").quiet();
    assert!(was_pushed(&world));

    world.policy(ASK_PUSH);
    world.write(
        ".pathward.toml",
        "command = [{match = 'git push *', run = 'allow'}, {match = 'git tag *', run = 'deny'}]",
    );
    let checked = world.host("pathward check command 'git push'");
    assert_has(&format!("{checked:?}"), &["ask command git push", "without effect: rules that allow"]);
    world.run("", "git tag v1").denied();
    assert_has(&world.host("pathward trust").ok(), &["by the command rule git push *", "it is allowed"]);
    world.run("", "git push -q").quiet();
}

#[test]
fn check_judges_each_command_of_a_text() {
    let world = with_remote("");
    world.host("git config alias.up push").ok();
    for (text, expected) in [
        ("cd x && FOO=1 git -C y push -f | tee log", "ask command git -C y push -f"),
        ("timeout 5 bash -c 'git up'", "ask command git push"),
        ("echo git push; git log", "allow command echo git push"),
        ("env -u X -C web git push", "ask command git push"),
        ("sudo -u me flock /tmp/l xargs -I {} git push {}", "ask command git push"),
        ("watch 'git push'", "ask command git push"),
        ("./gradlew :a:publish", "ask"),
        ("yarn workspace a publish", "ask"),
        ("docker compose build --push", "ask"),
        ("npm -w a pub", "ask"),
        ("pnpm -r publish", "ask"),
        ("cargo +nightly publish", "ask"),
        ("docker --context c image push x", "ask"),
        ("gh -R a/b pr merge 1", "ask"),
        ("gh api repos/a/b/issues -f title=x", "ask"),
        ("gh api -XDELETE repos/a/b", "ask"),
        ("gh pr create --title list", "ask"),
        ("gh -R a/b pr list; gh api repos/a/b; gh pr view 1; gh; npm install; cargo test; git pull", "allow"),
        (&format!("{}a{}", "$(".repeat(5000), ")".repeat(5000)), "ask"),
    ] {
        let outside = world.host(&format!("pathward check --preset strict command {}", quote(text)));
        assert!(
            outside.stdout.starts_with(expected) && outside.code == i32::from(expected.starts_with("ask")),
            "{text}: {outside:?}"
        );
    }
    let inside = world.run("--preset strict", "pathward check command --json 'git up'").stdout;
    assert_has(&inside, &[r#""verdict":"ask""#, r#""argv":["git","push"]"#, "strict.toml"]);
    assert_has(
        &world.host("pathward brief --preset strict").ok(),
        &["- git push *", "asks the user. It sends commits"],
    );
}

#[test]
fn a_mistyped_rule_is_an_error_that_says_what_to_write() {
    let world = World::new();
    for (rule, advice) in [
        ("command = [{match = 'Bash(git push:*)', run = 'deny'}]", "write `git push *`"),
        ("command = [{match = 'git push:*', run = 'deny'}]", "write `git push *`"),
        ("command = [{match = 'curl * | sh', run = 'deny'}]", "a pattern is one command"),
        ("command = [{match = \"git 'push\", run = 'deny'}]", "a quote is not closed"),
        ("command = [{match = 'CI=1 git push *', run = 'deny'}]", "leave out the variable"),
        ("command = [{match = ' ', run = 'deny'}]", "it is empty"),
        ("command = [{match = 'git', all = 'deny'}]", "unknown key `all`"),
        ("command = [{match = 'git'}]", r#"such as `run = "deny"`"#),
        ("tool = [{match = 'Skill(deploy)', use = 'deny'}]", "write `skill:deploy`"),
        ("tool = [{match = 'WebFetch, WebSearch', use = 'deny'}]", "write a list"),
    ] {
        world.policy(rule);
        assert_has(&world.host("pathward check command true").fails("policy.toml:1").stderr, &[advice]);
    }
    world.policy("command = [{match = 'git push', run = 'Deny'}]");
    assert_has(&world.host("pathward check command true").stderr, &["`git push *` matches with any"]);
}

#[test]
fn review_shows_commands_inertly_and_suggests_no_more_than_was_allowed() {
    let rules = "[[command]]\nmatch = ['git tag *', 'git branch *', 'git notes *']\nrun = 'ask'\n\
        [[command]]\nmatch = 'git branch -D *'\nrun = 'deny'\n";
    let world = with_remote(&format!("{ASK_PUSH}{rules}"));
    let script = "git -C . push -q; git branch -f new; git branch -D new || git tag -fm \"$(printf '\\033[2J<b>')\" v1";
    world.run("--yolo", script).ok();
    let shown = world.host("pathward review --approved; pathward review --approved --html /dev/stdout").ok();
    assert_has(&shown, &["command", "git -C . push -q", r"git tag -fm '\x1b[2J<b>' v1", r"\x1b[2J&lt;b&gt;"]);
    assert!(!shown.contains('\x1b'));
    let suggested = world.host("pathward review --suggest | tee ../learned.toml").ok();
    assert_has(
        &suggested,
        &["\"git push *\"", "\"git tag *\"", "\"git branch -f new\"", "a rule denies it: git branch -D new"],
    );
    let again = world.run("--policy ../learned.toml", &format!("{script}; git notes || true"));
    let blocked = std::collections::BTreeSet::from_iter(lines(&world.log()));
    assert_eq!((again.code, blocked), (0, ["git branch -D new".into(), "git notes".into()].into()));

    assert_has(&world.host("echo a | pathward review --interactive").ok(), &["Saved: allow git notes *"]);
    world.run("", "git notes").quiet();
}

#[test]
fn a_yes_to_one_rule_is_none_to_a_narrower_one() {
    let world = with_remote(&format!("{ASK_PUSH}[[command]]\nmatch = 'git push * --force *'\nrun = 'ask'"));
    world
        .run(&world.answering("session"), "git push -q; git push -q origin; git push --force; git push -q --force")
        .ok();
    assert_eq!(lines(&world.questions()), ["git push -q", "git push --force"]);
    world.run("--yolo", "git push -q").ok();
    assert_has(&world.host("pathward review --suggest").ok(), &["match = \"git push -q\""]);
}

#[test]
fn allow_takes_a_command_as_it_is_typed_and_a_whole_server() {
    let world = with_remote(&format!("{ASK_PUSH}[[tool]]\nmatch = 'mcp__*'\nuse = 'ask'"));
    world.host("pathward allow --always --command 'cd a && git push'").fails("a pattern is one command");
    world.host("pathward allow --always --command 'git -C . push' && pathward allow --always --tool mcp__db").ok();
    world.host("pathward check command 'git push origin' && pathward check tool mcp__db__query").ok();
    assert_eq!(world.host("pathward check tool mcp__dbx__query").code, 1);
}

#[test]
fn a_program_is_known_behind_its_interpreters_options_its_version_and_its_hard_links() {
    let world = World::new();
    world.write("deploy.sh", "echo deployed");
    world.write("../pi.json", r#"{"permission": {"*": "allow"}}"#);
    world.host("git init -q; mkdir bin; cp /usr/bin/git bin; ln bin/git bin/git-write-tree").ok();
    let ways = ["bash -euo pipefail deploy.sh", "$(readlink -f /usr/bin/python3) -V"];
    for way in ways {
        world.run("", way).quiet();
    }
    world.policy(
        "command = [
            {match = ['deploy.sh *', 'python3 *', 'git *'], run = 'deny'},
            {match = 'git status *', run = 'allow'},
        ]",
    );
    for way in ways {
        world.run("", way).denied();
    }
    world.run("--policy ../pi.json", "ls -l bin/git bin/git-write-tree; bin/git status -s").ok();
    world.run("--policy ../pi.json", "bin/git-write-tree").denied();
}

#[test]
fn review_gives_one_row_to_a_command_that_the_shell_tries_in_several_places() {
    let world = World::new();
    world.policy(DENY_PUSH);
    world.host("mkdir ~/bin; cp /usr/bin/git ~/bin").ok();
    world.host("PATH=~/bin:$PATH pathward run -- sh -c 'git push'").fails("Permission denied");
    let places = std::collections::BTreeSet::from_iter(world.log().iter().map(|record| record["path"].to_string()));
    assert!(places.len() > 1, "{places:?}");
    assert_eq!(world.host("pathward review").ok().matches("× command").count(), 1);
}
