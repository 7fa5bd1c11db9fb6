//! The docs and the examples hold.

use crate::support::*;

const README: &str = include_str!("../../README.md");

/// Tests start in the top of the checkout.
fn pages() -> Vec<String> {
    let paths = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().unwrap() == "md").map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn every_policy_example_loads() {
    let (world, pages) = (World::new(), pages());
    let examples: Vec<&str> = pages.iter().flat_map(|page| blocks(page, "toml")).collect();
    assert!(examples.len() >= 3);
    world.host("mkdir -p ~/.rustup ~/.cache/go-build target").ok();
    for example in examples {
        world.policy(example);
        world.host("pathward run -- true").ok();
    }
}

#[test]
fn the_quick_start_runs() {
    let world = World::new();
    let said = world.host(&format!("set -e\n{}", blocks(README, "sh")[0])).ok();
    assert_has(&said, &["ok    FUSE", "\nhi\n", "1× write  touch", "~/outside.txt"]);
}

#[test]
fn each_source_file_that_the_architecture_names_exists() {
    let quoted = include_str!("../../docs/architecture.md").split('`').skip(1).step_by(2);
    let files: Vec<&str> = quoted.filter(|name| name.ends_with(".rs")).collect();
    assert!(files.len() > 50);
    for file in files {
        assert!(std::path::Path::new("src").join(file).exists(), "{file}");
    }
}

#[test]
fn the_published_schema_is_current() {
    assert_eq!(
        World::new().host("pathward schema").stdout,
        include_str!("../../docs/policy.schema.json"),
        "regenerate it with `pathward schema`"
    );
}

#[test]
fn each_way_around_in_the_threat_model_has_its_test() {
    let (page, tests) = (include_str!("../../docs/threat-model.md"), include_str!("ways_around.rs"));
    let rows = page.split("## Ways around").nth(1).unwrap().lines();
    let names: Vec<&str> = rows.filter_map(|row| row.strip_suffix("` |")?.rsplit('`').next()).collect();
    assert!(names.len() >= 40);
    for name in names {
        assert!(tests.contains(&format!(" {name}:")) || tests.contains(&format!("fn {name}(")), "{name}");
    }
}

/// The lines under a heading of `pathward --help`.
fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    help.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.is_empty()).collect()
}

fn listed_commands(help: &str) -> Vec<&str> {
    let names = section(help, "Commands:").into_iter().filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").collect()
}

#[test]
fn the_help_puts_each_command_in_one_group_and_lists_them_in_that_order() {
    let help = World::new().host("pathward --help").ok();
    let groups = section(&help, "By purpose:");
    let grouped: Vec<&str> = groups.iter().flat_map(|line| line.rsplit("  ").next().unwrap().split(", ")).collect();
    assert!(groups.len() > 1, "{help}");
    assert_eq!(grouped, listed_commands(&help));
}

#[test]
fn every_help_has_an_example_and_every_shell_completions() {
    let world = World::new();
    let help = world.host("pathward --help").ok();
    let commands = listed_commands(&help);
    assert!(commands.len() >= 17);
    for command in commands {
        let help = world.host(&format!("pathward {command} --help")).ok();
        assert_has(&help, &["Example:\n  ", &format!("pathward {command}")]);
    }
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&world.host(&format!("pathward completions {shell}")).ok(), &["ask-command"]);
    }
}

#[test]
fn the_desktop_example_passes_on_inert_text_and_the_chosen_answer() {
    let world = World::new();
    world.write("$OUT/bin/ask", include_str!("../../examples/ask-desktop.sh"));
    world.write("$OUT/bin/notify-send", "#!/bin/sh\nprintf '%s' \"$*\" > $OUT/shown; cat $OUT/clicked");
    let touch = |clicked: &str| {
        world.write("$OUT/clicked", clicked);
        world.host("chmod +x $OUT/bin/*; PATH=$OUT/bin:$PATH pathward run --ask-command ask -- touch \"$OUT/<b>\"")
    };
    touch("").denied();
    touch("once").quiet();
    assert_has(&world.read("$OUT/shown"), &["wants to write", "&lt;b&gt;"]);
}

#[test]
fn each_error_names_its_cause_and_ends_with_what_to_do() {
    let world = World::new();
    world
        .host("pathward run -- true; pathward init; ln -s loop loop; touch plain locked; chmod 0 locked; mkdir dir")
        .ok();
    for (command, ending) in [
        ("run --policy locked -- true", "Permission denied; check the owners and permissions on the way"),
        ("run --policy dir -- true", "not a regular file; name one, and not a directory or a pipe"),
        ("run --log dir -- true", "Is a directory; name a file"),
        ("run --unguarded plain -- true", "a lane must be a directory; name the one that holds it"),
        ("run --socket plain -- true", "it is not a socket; for a file, write a rule that allows it"),
        ("run -- ./plain", "Permission denied; it is not an executable file, which `chmod +x` may mend"),
        ("run -- 'echo hi; ls'", "for a line of shell, use `sh -c`"),
        ("run -- --no-ask true", "pathward's own options go before `--`"),
        ("run --read dir plain -- true", "so repeat it for more, and quote patterns"),
        ("allow --always ~/.ssh/id_rsa", "a grant never lifts a denial; a later rule in your policy can"),
        ("check read loop", "symbolic links; mend the symlinks on the way, which go in a circle"),
        ("allow --always loop", "symbolic links; mend the symlinks on the way, which go in a circle"),
        ("review --log missing", "No such file or directory; check the path"),
        ("review --html missing/page.html", "No such file or directory; check the path"),
        ("init", "File exists; edit that one, or remove it first"),
        ("unmount dir", "is not a pathward mount; `pathward status` lists them"),
    ] {
        let said = world.host(&format!("pathward {command}")).fails("pathward: ").stderr;
        assert!(said.trim_end().ends_with(ending), "{command}: {said}");
    }
}

#[test]
fn a_misused_command_shows_its_example_and_a_cited_preset_can_be_read() {
    let world = World::new();
    world.host("pathward claude").fails("pathward run -- claude");
    world.host("pathward check ~/notes").fails("pathward check read ");
    world.host("pathward run --preset cluade -- true").fails("similar value exists: 'claude'");
    assert_eq!(world.host("pathward preset Default").stdout, include_str!("../../policies/default.toml"));
    assert_has(&world.host("XDG_STATE_HOME=/usr/none pathward doctor").stdout, &["FAIL  cannot make /usr/none"]);
}
