//! What the agent is told.

use crate::boundary::DENY_ENV;
use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/telling.sh"));

#[test]
fn why_tells_the_policy_from_the_user_and_from_nobody() {
    let world = World::new();
    world.policy(DENY_ENV);
    world.write(".env", "SECRET");
    let why = |flags: &str, file: &str| world.run(flags, &format!("cat {file} 2> /dev/null || pathward why")).ok();
    assert_has(&why("", ".env"), &["did not let cat read", "/proj/.env", "The policy denies it", "Use .env.example."]);
    assert_has(&why("", "$OUT/x"), &["nobody was there to ask"]);
    let refused = why(&world.answering("deny wrong file"), "$OUT/x");
    assert_has(&refused, &["said no", "The user's reason: wrong file"]);
    assert_eq!(world.host("pathward why").ok(), refused);
}

#[test]
fn the_brief_is_short_and_changes_only_with_the_policy() {
    let world = World::new();
    world.policy(&format!(
        "{DENY_ENV}[[path]]\nmatch = '~/diary'\nhide = true\n[[path]]\nmatch = '~/diary/old'\nwrite = 'deny'"
    ));
    let brief = world.host("pathward brief").ok();
    assert_has(&brief, &[".env: all access is denied. Use .env.example.", "Outside the workspace"]);
    assert!(brief.len() < 2000 && !brief.contains("diary"), "{brief}");
    assert_eq!(world.run(&world.answering("session"), "cat $OUT/x > /dev/null; pathward brief").quiet(), brief);
}

#[test]
fn the_hooks_load_by_themselves_and_tell_each_refusal_once() {
    let world = World::new();
    world.write("$OUT/bin/claude", SHELL.executable("claude"));
    world.write("$OUT/bin/pi", SHELL.executable("pi"));
    world.host("chmod +x $OUT/bin/*").ok();
    let told: serde_json::Value = serde_json::from_str(&world.host("pathward run -- $OUT/bin/claude").ok()).unwrap();
    assert_eq!(told["hookSpecificOutput"]["hookEventName"], "PostToolUseFailure");
    assert_has(told["hookSpecificOutput"]["additionalContext"].as_str().unwrap(), &["/out/x", "nobody was there"]);
    assert_has(&world.host("pathward run -- $OUT/bin/pi go").ok(), &["-e go\n1\npathward did not let cat"]);
    assert_eq!(
        [world.host("pathward run --no-hooks -- $OUT/bin/claude").ok(), world.host("pathward hook claude").ok()],
        ["", ""]
    );
}

#[test]
fn the_users_own_settings_for_claude_are_merged_with_the_hook() {
    let world = World::new();
    world.write("$OUT/bin/claude", "#!/bin/sh\ncat \"$2\"; echo; shift 2; echo \"$@\"");
    world.host("chmod +x $OUT/bin/claude").ok();
    let own = r#"{"model": "m", "hooks": {"PostToolUse": [{"hooks": []}]},
        "permissions": {"deny": ["Read(/keys)", "Read(//etc)"]}}"#;
    world.write("mine/settings.json", format!("\u{feff}{own}\r\n"));
    for option in [
        "--settings mine/settings.json",
        "--settings '{}' --settings=mine/settings.json",
        &format!("--settings '{own}'"),
    ] {
        let output = world.host(&format!("pathward run -- $OUT/bin/claude -p {option} -- --settings x")).quiet();
        let (settings, rest) = output.split_once('\n').unwrap();
        let settings: serde_json::Value = serde_json::from_str(settings).unwrap();
        let hooks = &settings["hooks"]["PostToolUse"];
        assert_eq!(
            (rest, &settings["model"], &hooks[0]["hooks"]),
            ("-p -- --settings x", &"m".into(), &serde_json::json!([]))
        );
        assert_has(hooks[1]["hooks"][0]["command"].as_str().unwrap(), &["pathward hook claude"]);
        let keys =
            if option.contains("mine") { format!("/{}", world.path("mine/keys").display()) } else { "/keys".into() };
        assert_eq!(settings["permissions"]["deny"], serde_json::json!([format!("Read({keys})"), "Read(//etc)"]));
    }
    for (text, cause) in
        [("{", "is not JSON"), ("[]", "is not a list"), (r#"{"hooks": {"PostToolUse": 1}}"#, "is not a list")]
    {
        world.write("bad.json", text);
        let output = world.host("pathward run -- $OUT/bin/claude --settings bad.json");
        assert_has(&output.stderr, &["the model will not be told", cause]);
        assert_eq!(output.ok(), text);
    }
}

#[test]
fn geminis_hook_is_a_link_that_leads_nowhere_outside_and_reports_through_a_failed_tool() {
    let world = World::new();
    let event = r#"{"hook_event_name": "AfterTool", "tool_response": {"error": {"message": "EACCES"}}}"#;
    let script = format!(
        "grep -c 'hook gemini' ~/.gemini/extensions/*/hooks/hooks.json
        cat $OUT/x || echo '{event}' | pathward hook gemini"
    );
    for _ in 0..2 {
        assert_has(
            &world.run("--preset gemini", &script).ok(),
            &["1\n", r#""reason":"EACCES\npathward did not let cat"#],
        );
    }
    world.host("test -L ~/.gemini/extensions/pathward && test ! -e ~/.gemini/extensions/pathward").ok();
}

#[test]
fn opencodes_plugin_is_added_to_the_users_own() {
    let world = World::new();
    let command = r#"export OPENCODE_CONFIG_CONTENT='{"plugin": ["mine"],}'
        pathward run --preset opencode -- printenv OPENCODE_CONFIG_CONTENT"#;
    assert_eq!(
        world.host(&command.replace(",}", "}")).quiet(),
        r#"{"plugin":["mine","file:///dev/pathward/opencode.js"]}"#
    );
    let output = world.host(command);
    assert_has(&output.stderr, &["OPENCODE_CONFIG_CONTENT is not JSON"]);
    assert_eq!(output.ok(), r#"{"plugin": ["mine"],}"#);
}
