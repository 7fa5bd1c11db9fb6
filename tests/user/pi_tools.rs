//! The parts of a pi-permission-system config that speak of tools.

use serde_json::{Value, json};

use crate::commands::{was_pushed, with_remote};
use crate::support::*;

const GLOBAL: &str = "~/.pi/agent/extensions/pi-permission-system/config.json";
const PROJECT: &str = ".pi/extensions/pi-permission-system/config.json";

fn verdict(world: &World, options: &str, tool: &str, input: &Value) -> String {
    let output = world.host(&format!(
        "pathward check --bare {options} tool {} --input {}",
        quote(tool),
        quote(&input.to_string())
    ));
    let verdict = output.stdout.split(' ').next().unwrap();
    assert_eq!(output.code, i32::from(verdict != "allow"), "{output:?}");
    verdict.into()
}

fn on_shell(world: &World, options: &str, texts: &[&str]) -> String {
    let verdicts = texts.iter().map(|text| verdict(world, options, "bash", &json!({"command": text})));
    verdicts.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_recorded_case_gets_its_verdict() {
    let (world, mut wrong) = (World::new(), Vec::new());
    let cases: Vec<Value> =
        include_str!("../data/pi-tools.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for case in &cases {
        world.write("config.json", json!({"permission": case["config"]}).to_string());
        let found = verdict(&world, "--policy config.json", case["tool"].as_str().unwrap(), &case["input"]);
        wrong.extend((case["expect"] != found).then(|| format!("{} is {found}", case["id"])));
    }
    assert_eq!((cases.len(), wrong), (90, Vec::new()));
}

#[test]
fn later_scopes_merge_and_a_project_that_is_not_passed_only_tightens() {
    let world = World::new();
    world.write(
        GLOBAL,
        r#"{"permission": {"*": "allow", "bash": {"rm *": "deny", "git *": "ask", "git log *": "allow"}}}"#,
    );
    world.write(PROJECT, r#"{"permission": {"bash": {"git *": "deny", "rm *": "allow"}}}"#);
    world.write(
        "~/.pi/agent/agents/reviewer.md",
        "---\r\nname: reviewer\r\npermission:\r\n  bash:\r\n    make *: deny\r\n  write: deny\r\n---\r\n",
    );
    world.write(".pi/agents/reviewer.md", "---\npermission:\n  bash:\n    \"make test\": allow\n---\n");
    let texts = ["rm a", "git add", "git log", "make", "make test"];
    let (global, both) = (format!("--policy {GLOBAL}"), format!("--policy {GLOBAL} --policy {PROJECT}"));
    assert_eq!(on_shell(&world, &global, &texts), "deny deny allow allow allow");
    assert_eq!(on_shell(&world, &both, &texts), "allow deny allow allow allow");
    assert_eq!(on_shell(&world, &format!("{global} --agent reviewer"), &texts), "deny deny allow deny deny");
    assert_eq!(on_shell(&world, &format!("{both} --agent reviewer"), &texts), "allow deny allow deny allow");
    world.run(&format!("{both} --agent reviewer"), "touch f").denied();
    world.run(&both, "touch f").ok();
    // A later session would take its rules from there.
    world.run(&both, "echo >> .pi/agents/reviewer.md").denied();

    let call = |agent: &str| {
        let event = json!({"tool_name": "bash", "tool_input": {"command": "make"}, "agent_type": agent});
        world.run(&both, &format!("echo {} | pathward hook pi --call", quote(&event.to_string())))
    };
    call("writer").ok();
    call("reviewer").fails("bash: make *");
    assert_eq!(world.log()[0]["agent"], "reviewer");
    assert_has(
        &world.host("pathward init").ok(),
        &["pi-permission-system", "/.pi/agent/extensions/", "/proj/.pi/extensions/", "-- pi"],
    );
}

#[test]
fn a_tool_that_opens_a_file_asks_once() {
    let world = World::new();
    world.write("notes.md", "text");
    world.write("c.json", r#"{"permission": {"*": "allow", "read": {"*.md": "ask", "~/proj/private/*": "deny"}}}"#);
    let verdicts = ["notes.md", "./private/a", "a.rs"]
        .map(|path| verdict(&world, "--policy c.json", "read", &json!({"path": path})));
    assert_eq!(verdicts, ["ask", "deny", "allow"]);
    let script =
        r#"echo '{"tool_name": "read", "tool_input": {"path": "notes.md"}}' | pathward hook pi --call; cat notes.md"#;
    assert_eq!(world.run(&format!("--policy c.json {}", world.answering("once")), script).ok(), "text");
    assert_eq!(world.questions().len(), 1);
}

#[test]
fn further_shell_tools_are_read_and_what_is_no_verdict_asks() {
    let world = World::new();
    let config = json!({
        "shellTools": {"run": {"commandArgument": "line"}},
        "permission": {"*": "allow", "bash": {"rm *": "deny", "dd *": "denny"}},
    });
    world.write("c.json", config.to_string());
    let verdicts =
        ["ls", "ls; rm a", "dd"].map(|line| verdict(&world, "--policy c.json", "run", &json!({"line": line})));
    assert_eq!(verdicts, ["allow", "deny", "ask"]);
    assert_has(&world.host("pathward check --policy c.json command ls").stderr, &["`denny` is not a verdict"]);
}

#[test]
fn an_entry_for_a_subcommand_holds_in_scripts_too_and_one_for_a_whole_program_does_not() {
    let world = with_remote("");
    let config =
        |push: &str| json!({"permission": {"*": "allow", "bash": {"rm *": "deny", "git push *": push}}}).to_string();
    world.write("c.json", config("deny"));
    world.run("--policy c.json", "git -C . push").denied();
    world.run("--policy c.json", "touch f; rm f; git log").ok();

    world.write("c.json", config("ask"));
    for text in ["git push", "timeout 9 git push"] {
        let event = json!({"tool_name": "bash", "tool_input": {"command": text}});
        world
            .run(
                &format!("--policy c.json {}", world.answering("once")),
                &format!("echo '{event}' | pathward hook pi --call; {text}"),
            )
            .ok();
        assert!(was_pushed(&world) && world.questions().len() == 1, "{text}");
    }
    world.write("~/.pi/agent/agents/releaser.md", "---\npermission:\n  bash:\n    git push *: allow\n---\n");
    world.run("--policy c.json", "git push").ok();
}
