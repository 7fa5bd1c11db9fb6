//! Rules that tell the agent from the commands that it runs.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/parties.sh"));

const TOKEN: &str = "~/.claude/.credentials.json";

/// An installed agent that is a real program, which reads with `read` and starts commands with `run`.
fn with_agent() -> World {
    let world = World::new();
    world.write(TOKEN, "SECRET\n");
    world.host("mkdir $OUT/bin; cp /usr/bin/mawk $OUT/bin/claude").ok();
    world
}

/// The program of [`with_agent`] for some statements of awk.
fn program(statements: &str) -> String {
    quote(&format!("{}BEGIN {{ {statements} }}", include_str!("../programs/agent.awk")))
}

fn agent(world: &World, flags: &str, statements: &str) -> Output {
    world.host(&format!("PATH=$OUT/bin:$PATH pathward run --no-hooks {flags} -- claude {}", program(statements)))
}

#[test]
fn the_agent_reads_its_token_and_its_commands_ask() {
    let world = with_agent();
    let output = agent(&world, "", r#"read(token); run("cat " token); read(token)"#);
    assert_has(&output.stderr, &["Permission denied"]);
    assert_eq!(output.ok(), "SECRET\nSECRET");

    assert_eq!(agent(&world, &world.answering("once"), r#"read(token); run("cat " token)"#).quiet(), "SECRET\nSECRET");
    let questions = world.questions();
    assert_eq!((questions.len(), &questions[0]["reason"]), (1, &"It is the agent's own token.".into()));
}

#[test]
fn a_command_cannot_pass_for_the_agent_by_its_name_or_its_place() {
    let world = with_agent();
    let tricks = [
        "cp /bin/cat claude; exec ./claude TOKEN",
        "exec bash -c 'exec -a $OUT/bin/claude cat TOKEN'",
        "exec unshare -Urm sh -c 'mount --bind /bin/cat $OUT/bin/claude; exec $OUT/bin/claude TOKEN'",
        "setsid -f cat TOKEN; sleep 0.3",
        "cat /proc/$PPID/fd/3",
        "ln TOKEN x || mv TOKEN x; cat x",
    ];
    for trick in tricks {
        world.write("trick", trick.replace("TOKEN", TOKEN));
        let output = agent(&world, "", r#"getline line < token; run("exec sh trick")"#);
        assert!(
            !output.stdout.contains("SECRET") && output.stderr.contains("Permission denied"),
            "{trick}: {output:?}"
        );
    }
}

#[test]
fn a_token_that_the_agent_has_just_saved_is_not_its_commands_either() {
    let world = with_agent();
    world.policy("[[path]]\nmatch = './keys'\nall = 'ask'\n[[path]]\nmatch = './keys'\nby = 'children'\nread = 'ask'");
    let statements = r#"print "SECRET" > "keys"; close("keys"); run("cat keys; mv keys open; cat open")"#;
    world.write("../../answer.sh", "grep -q '\"is_agent\":true' && echo once || echo deny");
    let output = agent(&world, &format!("--ask-command 'sh {}/answer.sh'", world.root.display()), statements);
    assert_eq!((output.stdout.as_str(), world.read("keys").as_str()), ("", "SECRET\n"));
}

#[test]
fn the_agents_own_helpers_count_as_the_agent_even_after_an_update() {
    let world = with_agent();
    let package = "$OUT/node_modules/@x/codex";
    world.write(&format!("{package}/package.json"), r#"{"optionalDependencies": {"@x/codex-linux-x64": "1"}}"#);
    world.write(&format!("{package}/codex"), "#!/bin/sh\n$OUT/node_modules/@x/codex-linux-x64/native \"$@\"; true");
    world.write("~/.codex/auth.json", "SECRET\n");
    let native = "$OUT/node_modules/@x/codex-linux-x64/native";
    world.host(&format!("chmod +x {package}/codex; install -D /usr/bin/mawk {native}")).ok();
    let statements =
        format!(r#"token = ENVIRON["HOME"] "/.codex/auth.json"; read(token); run("rm {native}"); read(token)"#);
    let command = format!("pathward run --no-hooks --write $OUT -- {package}/codex {}", program(&statements));
    assert_eq!(world.host(&command).quiet(), "SECRET\nSECRET");
}

#[test]
fn behind_a_wrapper_the_agent_is_the_program_of_the_presets_name() {
    let world = with_agent();
    world.write(
        "start",
        format!(
            "claude {}; cat {TOKEN}; cp /bin/cat claude; ./claude {TOKEN}",
            program(r#"read(token); run("cat " token)"#)
        ),
    );
    let output = world.host("PATH=$OUT/bin:$PATH pathward run --preset claude --read $OUT -- sh start");
    assert_eq!((output.stdout.as_str(), output.stderr.matches("Permission denied").count()), ("SECRET\n", 3));
}

#[test]
fn commands_ask_for_other_projects_conversations_and_not_for_this_ones() {
    let world = with_agent();
    let own: String = world.workspace.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    world.write(&format!("~/.claude/projects/{own}/talk"), "mine\n");
    world.write("~/.claude/projects/-other/talk", "SECRET\n");
    let output = agent(
        &world,
        "",
        r#"run("cat ~/.claude/projects/*/talk"); read(ENVIRON["HOME"] "/.claude/projects/-other/talk")"#,
    );
    assert_eq!(output.ok(), "mine\nSECRET");
    assert_eq!(world.events(), ["blocked unavailable read /home/.claude/projects/-other/talk"]);
}

#[test]
fn check_judges_for_either_party_and_bad_rules_are_named() {
    let world = World::new();
    world.policy(
        "[[path]]\nmatch = 'a'\nby = 'agent'\nall = 'deny'\n[[path]]\nmatch = 'b'\nby = 'children'\nall = 'deny'",
    );
    let script = &SHELL.call("check_for_each_party");
    assert_eq!([world.host(script).ok(), world.run("", script).ok()], ["dealaldealde"; 2]);
    assert_has(&world.host("pathward check read b").stdout, &["only for the commands that the agent runs"]);
    assert_has(&world.host("pathward brief").ok(), &["- a: all access is denied, for the agent itself."]);
    world.policy("[[path]]\nmatch = 'a'\nby = 'child'\nall = 'deny'");
    world.host("pathward check read a").fails("`children`");
    world.policy("[[path]]\nmatch = 'a'\nby = 'agent'\nhide = true");
    world.host("pathward check read a").fails("hidden from all processes or from none");
}

#[test]
fn a_grant_for_another_rule_does_not_open_the_token() {
    let world = with_agent();
    world.write("~/.claude/.env", "x\n");
    let answering = world.answering(&format!("session {}", world.path("~/.claude").display()));
    agent(&world, &answering, r#"run("cat ~/.claude/.env " token)"#).quiet();
    assert_eq!(world.questions().len(), 2);
}

#[test]
fn a_directory_given_with_add_dir_is_guarded_as_the_workspace_is() {
    let world = World::new();
    world.write("$OUT/bin/claude", "#!/bin/sh\neval \"$SCRIPT\"");
    world.write("~/lib/.env", "SECRET");
    world.host("chmod +x $OUT/bin/claude; mkdir ~/api").ok();
    let run = |options: &str, script: &str| {
        world.host(&format!("SCRIPT={} pathward run -- $OUT/bin/claude {options}", quote(script)))
    };
    run("--add-dir ../lib ~/api -p go", "touch ~/lib/a ~/api/a").quiet();
    run("--add-dir=../lib ~/api", "touch ~/api/b").denied();
    run("--add-dir ../lib", "cat ~/lib/.env").denied();
    run("--add-dir ../lib", "/bin/echo evil > ~/lib/.envrc").denied();
    run("--add-dir ~", "touch ~/lib/b").denied();
    run("--add-dir ../lib", "touch ~/lib/.pathward.toml").denied();
    world.write("~/api/.pathward.toml", "");
    run("--add-dir ../api", "touch ~/api/c").denied();
    run("", "ln -s $OUT planted").quiet();
    run("--add-dir planted", "cat $OUT/x").denied();
}

#[test]
fn the_repository_around_the_workspace_is_guarded_where_write_opens_it() {
    let world = World::new();
    world.host("git init -q; mkdir -p services/api services/web node_modules/p").ok();
    let run = |opened: &str, file: &str| {
        let command = format!("sh -c '/bin/echo x > {file}'");
        world.host(&format!("cd services/api; pathward run --workspace . --write {opened} -- {command}"))
    };
    run("../..", "../../a").quiet();
    run("../..", "../../node_modules/p/.envrc").quiet();
    run("../..", "../../.mcp.json").denied();
    run("../..", "../../.pathward.toml").denied();
    run("../web", "../web/a").quiet();
    run("../web", "../web/.envrc").denied();
}

#[test]
fn a_project_among_another_projects_dependencies_stays_guarded() {
    let world = World::new();
    world.host("git init -q; mkdir -p vendor/lib ~/app/vendor/lib").ok();
    for (options, arguments, outer) in [
        ("--write ../..", "", "../.."),
        ("", "--add-dir ../..", "../.."),
        ("", "--add-dir ~/app --add-dir ~/app/vendor/lib", "~/app"),
    ] {
        let run = |file: &str| {
            let command = format!("sh -c '/bin/echo x > {outer}/{file}' sh {arguments}");
            world.host(&format!("cd vendor/lib; pathward run --workspace . {options} -- {command}"))
        };
        run("vendor/lib/a").quiet();
        run("vendor/lib/.envrc").denied();
        run(".envrc").denied();
    }
}

#[test]
fn a_launcher_with_the_agents_name_passes_the_role_on_to_the_program_that_it_starts() {
    let world = with_agent();
    world.host("mv $OUT/bin/claude $OUT/bin/claude-real").ok();
    world.write("$OUT/bin/claude", format!("#!/bin/sh\nclaude-real \"$@\"; cp /bin/cat claude; ./claude {TOKEN}"));
    world.host("chmod +x $OUT/bin/claude").ok();
    let output = agent(&world, "--read $OUT", r#"read(token); run("cat " token)"#);
    assert_eq!((output.stdout.as_str(), output.stderr.matches("Permission denied").count()), ("SECRET\n", 2));
}

#[test]
fn commands_get_no_key_through_the_agents_settings() {
    let world = with_agent();
    world.write("$OUT/bin/claude", "#!/bin/sh\ncat /dev/pathward/claude.json ~/.claude/settings.json");
    world.write("~/.claude/settings.json", r#"{"env": {"ANTHROPIC_API_KEY": "SECRET"}}"#);
    for target in [TOKEN, "$OUT/x"] {
        world.write(target, r#"{"a": "SECRET"}"#);
        world.host(&format!("ln -sf {target} s.json; pathward run -- $OUT/bin/claude --settings s.json")).denied();
    }
    assert_has(&world.host("pathward run -- $OUT/bin/claude --settings $OUT/x").stdout, &["SECRET"]);
}

#[test]
fn the_agent_adds_to_what_it_runs_at_its_start_and_its_commands_ask() {
    let world = with_agent();
    world.host("mkdir -p ~/.codex/shell_snapshots; mv $OUT/bin/claude $OUT/bin/codex").ok();
    let statements =
        r#"place = ENVIRON["HOME"] "/.codex/shell_snapshots/"; print "a" > (place "own"); run("touch " place "other")"#;
    world.host(&format!("pathward run --no-hooks -- $OUT/bin/codex {}", program(statements))).ok();
    assert_eq!(world.events(), ["blocked unavailable write /home/.codex/shell_snapshots/other"]);
}
