//! What the agent is told.

use crate::boundary::DENY_ENV;
use crate::support::*;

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
    world.write("$OUT/bin/claude", "#!/bin/sh\ncat $OUT/x 2> /dev/null\n[ \"$1\" = --settings ] || exit 0\nhook=$(python3 -c 'import json, sys; print(json.load(open(sys.argv[1]))[\"hooks\"][\"PostToolUseFailure\"][0][\"hooks\"][0][\"command\"])' $2)\nfor n in 1 2; do echo '{\"hook_event_name\": \"PostToolUseFailure\"}' | sh -c \"$hook\"; done");
    world.write(
        "$OUT/bin/pi",
        "#!/bin/sh\ncat $OUT/x 2> /dev/null\necho $1 $3; grep -c tool_result $2; pathward hook pi",
    );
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
