//! Inside and external, and rules, whichever program tries.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/boundary.py"));

pub const DENY_ENV: &str = "[[path]]\nmatch = '.env'\nall = 'deny'\nreason = 'Use .env.example.'\n";

#[test]
fn a_linked_directory_is_external_and_the_question_names_the_real_target() {
    let world = World::new();
    world.host("ln -s $OUT vendor").ok();
    world.run("", "cat vendor/x").denied();
    world.run("", "echo new > vendor/y").denied();
    assert_eq!(world.run(&world.answering("once"), "cat vendor/x; echo new > vendor/y").quiet(), "SECRET outside");
    let asked: Vec<_> = world.questions().iter().map(|q| (q["path"].clone(), q["location"].clone())).collect();
    assert_eq!(asked, ["$OUT/x", "$OUT/y"].map(|path| (world.path(path).to_str().into(), "external".into())));
    assert_eq!(world.read("$OUT/y"), "new\n");
}

#[test]
fn dangling_links_dot_dot_and_lookalike_siblings_are_external() {
    let world = World::new();
    world.write("../proj-evil/x", "SECRET");
    world.host("mkdir $OUT/sub; ln -s $OUT/missing dangling; ln -s $OUT/sub link").ok();
    for (kind, path, script) in [
        ("write", "dangling", "echo a > dangling"),
        ("read", "link/../x", "cat link/../x"),
        ("read", "../proj-evil/x", "cat ../proj-evil/x"),
    ] {
        assert!(world.host(&format!("pathward check {kind} {path}")).stdout.starts_with("ask external "));
        world.run("", script).denied();
        world.run("--write $OUT --read ../proj-evil", script).quiet();
    }
}

#[test]
fn a_workspace_behind_a_link_with_spaces_and_accents_is_inside() {
    let world = World::new();
    let script = "mkdir ~/'mon café'; ln -s 'mon café' ~/link; cd ~/link
        pathward run -- sh -c 'echo é > ~/link/f; cat f'; pathward check --workspace ~/link write ~/link/f";
    assert!(world.host(script).quiet().starts_with("é\nallow inside "));
}

#[test]
fn no_program_reads_a_denied_or_outside_file_even_one_made_after_the_start() {
    let world = World::new();
    world.policy(DENY_ENV);
    world.write("open.c", include_str!("../programs/print_file.c"));
    world.host("cc -o open open.c").ok();
    let mut session = world.session("");
    assert_eq!(session.value("read('.env')"), "ENOENT");
    world.host("echo SECRET > .env; echo fine > plain").ok();
    session.py("until(lambda: os.path.exists('.env'))");
    for tool in [
        "cat $F",
        "grep . $F",
        "python3 -c \"print(open('$F').read())\"",
        "tar cPf - $F",
        "./open $F",
        "ln -sf $F via; cat via",
    ] {
        for file in [".env", "$OUT/x"] {
            let said = session.sh(&format!("F={file}; {tool}"));
            assert!(said.contains("Permission denied") && !said.contains("SECRET"), "{tool} {file}: {said}");
        }
        assert_has(&session.sh(&format!("F=plain; {tool}")), &["fine"]);
    }
    assert_eq!(session.value("write('.env', 'more', 'a')"), "EACCES");
    assert_eq!(
        world.events(),
        [
            "blocked policy read /home/proj/.env",
            "blocked unavailable read /out/x",
            "blocked policy write /home/proj/.env"
        ]
    );
    let log = world.log();
    assert_has(
        &log[0].to_string(),
        &[
            "\"v\":1",
            "\"location\":\"inside\"",
            "policy.toml:2",
            "Use .env.example.",
            "/cat\"",
            "cat .env",
            "\"parents\":[",
            "python3",
        ],
    );
    assert_has(
        &world.host("pathward review").ok(),
        &["~/proj/.env", "policy.toml:2", "cat", "grep", "python3", "tar", "open", "/out/x"],
    );
}

#[test]
fn allowing_a_links_target_allows_writing_through_it() {
    let world = World::new();
    world.host("ln -s $OUT/x link; ln -s $OUT ~/alias").ok();
    world.run("", "echo no > link").denied();
    world.policy("[[external]]\nmatch = '~/alias/x'\nall = 'allow'");
    world.run(&world.answering("deny"), "echo yes > link").quiet();
    assert_eq!((world.read("$OUT/x"), world.questions().len()), ("yes\n".into(), 0));
}

#[test]
fn a_missing_protected_file_stays_missing() {
    let world = World::new();
    world.policy(DENY_ENV);
    world.run("", "cat .env").fails("No such file");
    world.run("", "touch .env").denied();
    world.run("", "touch other").quiet();
    assert_eq!(world.host("ls -A").ok(), "other");
}

#[test]
fn the_strictest_gate_wins() {
    let world = World::new();
    world.policy(&format!(
        "{DENY_ENV}[[path]]\nmatch = '.env.example'\nall = 'allow'\n[[external]]\nmatch = '~/other'\nread = 'allow'"
    ));
    world.host("mkdir ~/other; echo SECRET | tee ~/other/.env $OUT/.env.example; echo fine > ~/other/f").ok();
    world.run("", "cat ~/other/.env").denied();
    world.run("", "cat $OUT/.env.example").denied();
    assert_eq!(world.run("", "cat ~/other/f").quiet(), "fine");
}

#[test]
fn each_operation_is_of_its_kind() {
    let operations = [
        ("read", "cat d/f"),
        ("read", "getfattr -n user.a d/f"),
        ("list", "ls d"),
        ("exec", "d/true"),
        ("write", "echo >> d/f"),
        ("write", "truncate -s 0 d/f"),
        ("write", "chmod 600 d/f"),
        ("write", "touch -c -d 2020-01-01 d/f"),
        ("write", "mkdir d/new"),
        ("write", "mkfifo d/fifo"),
        ("write", "ln -s f d/link"),
        ("write", "ln d/f d/hard"),
        ("write", "setfattr -n user.b -v 1 d/f"),
        ("write", "chown $(id -u) d/f"),
        ("delete", "rm d/f"),
        ("delete", "rmdir d/e"),
    ];
    let world = World::new();
    world.policy("[[path]]\nmatch = 'source*'\ndelete = 'deny'");
    world.run("", "touch source; mv source source2").denied();
    for (kind, script) in operations {
        for refused in [true, false] {
            world.host("rm -rf d; mkdir -p d/e; echo a > d/f; setfattr -n user.a -v 1 d/f; cp /bin/true d").ok();
            let said = ["read", "list", "exec", "write", "delete"]
                .map(|each| format!("{each} = '{}'", if (each == kind) == refused { "deny" } else { "allow" }));
            world.policy(&format!("[[path]]\nmatch = './d'\n{}", said.join("\n")));
            let output = world.run("", script);
            assert_eq!(output.code != 0, refused, "{script}: {output:?}");
        }
    }
}

#[test]
fn looking_is_free_and_access_never_asks() {
    let world = World::new();
    world.host("echo SECRET > .env; ln -s x $OUT/link").ok();
    let free = "stat $OUT/x .env; readlink $OUT/link; ls -l $OUT/x; stat -f $OUT; test ! -e $OUT/missing";
    world.run(&format!("--deny .env {}", world.answering("deny")), free).quiet();
    let probe = python("print(os.access(OUT + '/x', os.R_OK), os.access('.env', os.R_OK), os.access('.env', os.F_OK))");
    assert_eq!(world.run(&format!("--deny .env {}", world.answering("deny")), &probe).ok(), "True False True");
    assert_eq!((world.questions().len(), world.events()), (0, vec!["blocked policy read /home/proj/.env".into()]));
}

#[test]
fn a_top_level_link_extends_its_rule_to_the_target() {
    let world = World::new();
    world.host("mkdir conf; echo SECRET > conf/dev; echo fine > conf/sample").ok();
    world.host("ln -s conf/dev .env; ln -s conf/sample .env.example").ok();
    world.run("", "cat .env").denied();
    world.run("", "cat conf/dev").denied();
    assert_eq!(world.run("", "cat .env.example").quiet(), "fine");
}

#[test]
fn a_hidden_path_is_missing() {
    let world = World::new();
    world.policy("[[path]]\nmatch = ['diary', 'unwritten']\nhide = true");
    world.host("mkdir diary; echo SECRET > diary/day; touch shown").ok();
    let probe = PYTHON.call("probe_hidden_names()");
    assert_eq!(world.run("", &probe).ok(), "['shown'] ['ENOENT', 'ENOENT', 'ENOENT', 'ENOENT', 'ENOENT']");
    let told = world.run("", "cat diary/day 2>/dev/null || true; pathward why; pathward brief").ok();
    assert!(!told.contains("diary"), "{told}");
    assert_eq!(world.events(), ["blocked policy read /home/proj/diary"]);
}

#[test]
fn check_explains_and_exits_by_the_verdict() {
    let world = World::new();
    world.policy(DENY_ENV);
    let check = |arguments: &str| world.host(&format!("pathward check {arguments}"));
    assert_eq!(
        [
            check("read a").code,
            check("read .env").code,
            check("read $OUT/x").code,
            check("eat a").code,
            check("--policy nowhere read a").code
        ],
        [0, 1, 1, 2, 2]
    );
    assert_has(&check("read sub/../.env").stdout, &["deny inside ", "policy.toml:2", "Use .env.example."]);
    assert_has(
        &check("--json delete .env").stdout,
        &[r#"{"verdict":"deny","kind":"delete""#, r#""location":"inside","gate":"path","rule":".env""#, r#""line":2"#],
    );
    assert_has(&check("read /usr/share/.env").ok(), &["allow ", "read-only lane /usr", "does not reach into it"]);
}

#[test]
fn a_verdict_that_a_file_had_does_not_outlast_its_name_or_its_rules() {
    let world = World::new();
    world.policy("path = [{ match = 'drop/*', read = 'deny' }, { match = 'g', agent = 'helper', read = 'deny' }]");
    world.host("mkdir drop; echo text > f; echo text > g").ok();
    let mut session = world.session("");
    assert_eq!(session.sh("cat f g f g"), "text\ntext\ntext\ntext");
    assert_has(&session.sh("pathward run --agent helper -- cat g"), &["Permission denied"]);
    assert_eq!(session.sh("cat g f"), "text\ntext");
    assert_eq!(session.value("(os.rename('f', 'drop/f'), attempt(read, 'drop/f'))"), "(None, 'EACCES')");
}
