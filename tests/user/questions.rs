//! How many questions a piece of work raises, and what they offer.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/questions.sh"));

#[test]
fn a_tool_costs_one_question_for_its_directory() {
    let world = World::new();
    world.write("tool", SHELL.executable("tool"));
    world.host("chmod +x tool").ok();
    for directory in ["~/.cache/tool", "~/.cache/other"] {
        world.host(&format!("mkdir -p {directory}; cd {directory}; mkdir 1 2 3; touch settings")).ok();
    }
    for (directory, levels) in [("tool", &["change"][..]), ("other", &["read", "change"])] {
        world.run(&world.answering("session"), &format!("./tool {directory}")).quiet();
        let questions = world.questions();
        assert_eq!(questions.iter().map(|question| &question["level"]).collect::<Vec<_>>(), levels);
        assert_eq!(questions[0]["scope"].as_str(), world.path(&format!("~/.cache/{directory}")).to_str());
    }
}

#[test]
fn a_download_is_offered_alone() {
    let world = World::new();
    world.host("mkdir -p ~/Downloads/set; cd ~/Downloads; touch a b set/a set/b").ok();
    world.run(&world.answering("session"), "cd ~/Downloads; cat a b set/a set/b").quiet();
    let scopes: Vec<_> = world.questions().iter().map(|question| question["scope"].clone()).collect();
    assert_eq!(scopes, ["a", "b", "set"].map(|name| world.path("~/Downloads").join(name).display().to_string()));
}

#[test]
fn what_is_made_in_an_approved_directory_asks_no_more_unless_another_rule_does() {
    let world = World::new();
    world.host("mkdir -p d/e; touch d/a d/e/b").ok();
    let mut session = world.session(&world.answering("once"));
    assert_eq!((session.sh("cp -r d $OUT/copy; cat $OUT/copy/e/b"), world.questions().len()), (String::new(), 1));
    world.write("$OUT/copy/hosts", "");
    session.sh("cat $OUT/copy/hosts; touch $OUT/copy/.env");
    assert_eq!(world.questions().len(), 2);
}

#[test]
fn one_answer_covers_one_command_and_no_other() {
    for (answer, left) in [("command", ""), ("deny-command", "a/1\na/2\nb/1\nb/2")] {
        let world = World::new();
        world.host("mkdir a b; touch a/1 a/2 b/1 b/2").ok();
        let flags = format!("--preset careful {}", world.answering(answer));
        world.run(&flags, "sh -c 'rm a/1; rm a/2' || true; rm -r b || true; true").ok();
        let commands: Vec<_> = world.questions().iter().map(|question| question["command"]["line"].clone()).collect();
        assert_eq!(commands, ["sh -c 'rm a/1; rm a/2'", "rm -r b"]);
        assert_eq!(world.host("find * -type f | sort").ok(), left);
    }
}

#[test]
fn a_question_names_the_program_and_the_one_pattern_that_matched() {
    let world = World::new();
    world.host("cp /bin/rm $OUT/claude.exe; touch .mcp.json").ok();
    world.host(&format!("pathward run {} -- $OUT/claude.exe .mcp.json", world.answering("once"))).quiet();
    let question = &world.questions()[0];
    assert_eq!([&question["process"]["name"], &question["command"]["line"]], ["claude", "claude .mcp.json"]);
    assert!(question["rule"].as_str().unwrap().starts_with("./**/.mcp.json (policies/default.toml:"), "{question}");
}

#[test]
fn an_answer_for_a_command_leaves_out_a_rule_that_the_question_did_not_cite() {
    let world = World::new();
    world.host("touch ~/.profile ~/.bashrc").ok();
    world.run(&world.answering("command"), "sh -c 'echo >> ~/.profile; echo >> ~/.bashrc; cat $OUT/x'; true").quiet();
    let questions = world.questions();
    assert_eq!(questions.iter().map(|question| &question["kind"]).collect::<Vec<_>>(), ["write", "read"]);
    assert_has(&questions[0]["patterns"].to_string(), &["bashrc"]);
}

#[test]
fn a_copy_of_the_agent_is_the_agent_and_its_commands_are_apart() {
    let world = World::new();
    world.host("mkdir copy; cp /usr/bin/xargs copy/daemon; touch $OUT/y").ok();
    for (policy, count) in [("", 1), ("agent_programs = './copy'", 2)] {
        world.policy(policy);
        world.run(&world.answering("command"), "ls $OUT/x $OUT/y | copy/daemon -n 1 cat").quiet();
        assert_eq!(world.questions().len(), count);
    }
}
