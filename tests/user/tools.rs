//! Tool calls, as the agents' hooks report them. `scripts/agents.sh` does the same with the real agents.

use serde_json::{Value, json};

use crate::commands::{ASK_PUSH, was_pushed, with_remote};
use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/tools.sh"));

const RULES: &str = "
    [[tool]]
    match = ['mcp__github', 'skill:deploy*', 'webfetch']
    use = 'deny'
    reason = 'Not here.'
    [[tool]]
    match = ['mcp__github__get_*', 'skill:deploy-docs']
    use = 'allow'
    [[tool]]
    match = 'mcp__db__*'
    use = 'ask'
";

fn event(name: &str, tool: &str, input: Value) -> Value {
    json!({"hook_event_name": name, "tool_name": tool, "tool_input": input, "tool_use_id": "call-1"})
}

/// The shell command that gives an event to a hook.
fn hook(words: &str, event: &Value) -> String {
    format!("printf %s {} | pathward hook {words}", quote(&event.to_string()))
}

fn before(tool: &str, input: Value) -> String {
    hook("claude", &event("PreToolUse", tool, input))
}

fn before_shell(text: &str) -> String {
    before("Bash", json!({"command": text}))
}

#[test]
fn each_agent_is_told_in_its_own_way_that_a_call_is_denied_and_why() {
    let world = World::new();
    world.policy(RULES);
    let mut session = world.session("");
    for (tool, input, is_denied) in [
        ("mcp__github__merge", json!({}), true),
        ("mcp__github__get_issue", json!({}), false),
        ("mcp", json!({"tool": "github:merge"}), true),
        ("mcp", json!({"tool": "get_issue", "server": "github"}), false),
        ("Skill", json!({"skill": "deploy"}), true),
        ("Skill", json!({"skill": "deploy-docs"}), false),
        ("WebFetch", json!({"url": "x"}), true),
        ("Bash", json!({"command": "ls"}), false),
    ] {
        for (words, sign) in [
            ("claude", r#""permissionDecision":"deny""#),
            ("codex --call", r#""permissionDecision":"deny""#),
            ("gemini --call", r#""decision":"deny""#),
            ("pi --call", "status 2"),
            ("opencode --call", "status 2"),
        ] {
            let output =
                session.sh(&format!("{}; echo status $?", hook(words, &event("PreToolUse", tool, input.clone()))));
            match is_denied {
                true => assert_has(&output, &[sign, "use the tool", "The policy denies it", "Not here."]),
                false => assert_eq!(output, "status 0", "{tool} {words}"),
            }
        }
    }
    assert_eq!(session.sh("pathward hook pi"), "", "a refusal is told once");
    let logged: Vec<_> = world.log().iter().map(|record| format!("{} {}", record["kind"], record["tool"])).collect();
    assert!(logged.contains(&r#""tool" "skill:deploy""#.into()), "{logged:?}");
    assert_has(&world.host("pathward review").ok(), &["mcp__github__merge", "skill:deploy", "Not here."]);
}

#[test]
fn a_question_about_a_tool_shows_its_masked_input_and_once_is_one_call() {
    let world = World::new();
    world.policy(RULES);
    let call = before("mcp__db__query", json!({"sql": "drop \u{1b}[2J", "password": "hunter2"}));
    assert_eq!(world.run(&world.answering("once"), &format!("{call}; {call}")).ok(), "");
    let questions = world.questions();
    assert_eq!((questions.len(), &questions[0]["tool"]), (2, &json!("mcp__db__query")));
    assert_has(questions[0]["input"].as_str().unwrap(), &["drop", "\"password\": \"***\""]);

    let other = before("mcp__db__query", json!({"sql": "select"}));
    world.run(&world.answering("session"), &format!("{call}; {other}; {}", before("mcp__db__dump", json!({})))).ok();
    assert_eq!(world.questions().len(), 2);
    assert_has(&world.host("pathward review --suggest").ok(), &["[[tool]]", "\"mcp__db__dump\"", "use = \"allow\""]);
    world.host("pathward allow --always --tool mcp__db__query").ok();
    assert_eq!(world.run("", &call).ok(), "");
    world.host("pathward allow --always --tool skill:deploy").fails("a grant never lifts a denial");
}

#[test]
fn one_approval_serves_the_hook_and_the_execve_that_follows() {
    let world = with_remote(ASK_PUSH);
    world.host("git config alias.up push; git -C remote.git config receive.advertisePushOptions true").ok();
    for text in [
        "git push -q",
        "cd . && timeout 9 git -C . push -q",
        "for r in origin origin; do git push -q $r; done",
        "git up -q",
        "echo main | xargs git push -q origin",
        "git push -q -o - 2>&1",
    ] {
        world.run(&world.answering("once"), &format!("{}; sh -c {}", before_shell(text), quote(text))).ok();
        assert!(was_pushed(&world), "{text}");
        assert_eq!((world.questions().len(), world.log().len()), (1, 1), "{text}");
    }
    // The approval does not cover other arguments, a second command, or a command after the call has ended.
    let (before, after) = (before_shell("git push -q"), hook("claude", &event("PostToolUse", "Bash", json!({}))));
    for rest in ["git push -qf", "git push -q; git push -q", &format!("{after}; sleep 2.1; git push -q")] {
        world.run(&world.answering("once"), &format!("{before}; {rest}")).ok();
        assert_eq!(world.questions().len(), 2, "{rest}");
    }
}

#[test]
fn the_commands_of_one_text_share_a_question_whose_refusal_holds_for_that_text() {
    let world = World::new();
    let (both, one) = (before_shell("git push && npm publish"), before_shell("git push"));
    let output = world
        .run(&format!("--preset strict {}", world.answering("deny later")), &format!("{both}; {both}; {one}"))
        .ok();
    assert_eq!(output.matches("The user's reason: later").count(), 3, "{output}");
    let questions = world.questions();
    assert_eq!(questions.len(), 2);
    assert_eq!(
        (&questions[0]["also"][0]["argv"], &questions[0]["input"]),
        (&json!(["npm", "publish"]), &json!("git push && npm publish"))
    );
}

#[test]
fn what_cannot_be_judged_asks_or_is_blocked_but_only_under_a_rule() {
    let world = World::new();
    let texts = ["a ".repeat(600_000), format!("{}a{}", "( ".repeat(9000), " )".repeat(9000)), "a;".repeat(20_000)];
    for (at, text) in texts.iter().enumerate() {
        world.write(&format!("{at}.json"), event("PreToolUse", "Bash", json!({"command": text})).to_string());
    }
    world.write(
        "long.json",
        event("PreToolUse", "Bash", json!({"command": format!("echo '{}'", "é\"\n".repeat(100_000))})).to_string(),
    );
    world.write("torn.json", r#"{"hook_event_name": "PreToolUse", "tool_name": "\ud800"}"#);
    let script = &SHELL.call("give_to_the_hook 0.json 1.json 2.json long.json torn.json");
    assert_eq!(world.run(&world.answering("once"), script).quiet(), "");
    world.policy(ASK_PUSH);
    let output = world.run(&world.answering("once"), script);
    assert_has(&output.stderr, &["the call cannot be judged"]);
    assert_eq!(output.ok(), "status 2");
    let reasons: Vec<_> = world.questions().iter().map(|question| question["reason"].clone()).collect();
    assert_eq!(reasons, ["It has more than 1 MiB.", "It is nested too deeply.", "It is too involved to be read."]);
}

#[test]
fn a_hook_that_cannot_reach_the_guard_blocks_the_call() {
    let world = World::new();
    let hidden = format!("bwrap --dev-bind / / --tmpfs /dev/pathward sh -c {}", quote(&before_shell("ls")));
    assert_eq!(world.run("", &hidden).fails("the call cannot be judged").code, 2);
    assert_eq!(world.run("", &before_shell("ls")).quiet(), "");
}

#[test]
fn a_question_goes_when_its_hook_does() {
    let world = World::new();
    world.policy(RULES);
    world.write("event.json", event("PreToolUse", "mcp__db__query", json!({})).to_string());
    let mut session = world.session("--ask-command 'sleep 100'");
    session.py("hook = subprocess.Popen(['pathward', 'hook', 'claude'], stdin=open('event.json'))");
    until("it asks", || world.status()["waiting"] == 1);
    session.py("hook.kill()");
    until("the question is gone", || world.status()["waiting"] == 0);
    until("that is logged", || world.log().iter().any(|record| record["resolution"] == "cancelled"));
}

#[test]
fn claudes_settings_withhold_what_is_wholly_denied_and_no_more() {
    let world = World::new();
    world.write("$OUT/bin/claude", "#!/bin/sh\ncat \"$2\"");
    world.host("chmod +x $OUT/bin/claude; mkdir -p .claude/skills/deploy-web ~/.claude/skills/deploy-docs").ok();
    let settings = || serde_json::from_str::<Value>(&world.host("pathward run -- $OUT/bin/claude").quiet()).unwrap();
    assert_eq!((&settings()["permissions"], &settings()["skillOverrides"]), (&Value::Null, &Value::Null));
    world.policy(&format!(
        "{RULES}[[tool]]\nmatch = ['mcp__mail__*', 'mcp__github__merge', 'WebSearch']\nuse = 'deny'\n\
        [[tool]]\nmatch = 'WebSearch'\nuse = 'allow'\nagent = 'researcher'"
    ));
    assert_eq!(settings()["permissions"]["deny"], json!(["WebFetch", "mcp__github__merge", "mcp__mail__*"]));
    assert_eq!(settings()["skillOverrides"], json!({"deploy-web": "off"}));
    world.host("pathward run -- $OUT/bin/claude --settings '{'").fails("the rules on tools need a hook");
    assert_has(&world.host("pathward run --no-hooks -- true").stderr, &["the rules on tools do not hold"]);
}

#[test]
fn under_a_pi_config_one_approval_serves_both_too() {
    let world = with_remote("");
    world.write("../pi.json", r#"{"permission": {"*": "allow", "bash": {"*": "ask", "git push *": "ask"}}}"#);
    for text in ["git -C . push -q", "env -u X git push -q"] {
        let flags = format!("--policy ../pi.json {}", world.answering("once"));
        world.run(&flags, &format!("{}; {text}", before_shell(text))).ok();
        assert!(was_pushed(&world) && world.questions().len() == 1, "{text}");
    }
}

#[test]
fn a_rule_on_a_whole_mcp_server_holds_in_any_letter_case() {
    let world = World::new();
    world.policy("[[tool]]\nmatch = 'MCP__GitHub'\nuse = 'deny'");
    assert!(world.host("pathward check tool mcp__github__merge").stdout.starts_with("deny"));
    world.host("pathward check tool mcp__mail__send").ok();
}
