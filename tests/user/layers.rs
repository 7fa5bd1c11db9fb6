//! Policy files: their layers, trust, reloading, and the ways in which people type them.

use serde_json::{Value, json};

use crate::support::*;

/// The verdict of `pathward check`, or its error.
pub fn verdict(world: &World, arguments: &str) -> String {
    let output = world.host(&format!("pathward check {arguments}"));
    output.stdout.split(' ').next().filter(|word| !word.is_empty()).map_or(output.stderr.clone(), Into::into)
}

#[test]
fn later_layers_win() {
    let world = World::new();
    let rule = |verdict: &str| format!("[[path]]\nmatch = '.env'\nall = '{verdict}'");
    assert_eq!([verdict(&world, "read .env"), verdict(&world, "--bare read .env")], ["ask", "allow"]);
    world.policy(&rule("deny"));
    world.write("extra.toml", rule("allow"));
    assert_eq!(
        ["read .env", "--policy extra.toml read .env", "--policy extra.toml --deny .env read .env"]
            .map(|arguments| verdict(&world, arguments)),
        ["deny", "allow", "deny"]
    );
    assert_eq!(
        ["write ~/.claude/x", "--preset claude write ~/.claude/x", "--preset claude write ~/.claude/settings.json"]
            .map(|arguments| verdict(&world, arguments)),
        ["ask", "allow", "ask"]
    );
}

#[test]
fn a_workspace_file_only_tightens_until_it_is_trusted() {
    let world = World::new();
    let own = "path = [{ match = 'key', all = 'deny' }, { match = '.env', read = 'allow' }]
        external = [{ match = '$OUT', read = 'allow' }]";
    world.write(".pathward.toml", own);
    let verdicts =
        || ["read key", "read .env", "read $OUT/x", "write .pathward.toml"].map(|arguments| verdict(&world, arguments));
    assert_eq!(verdicts(), ["deny", "ask", "ask", "ask"]);
    assert_has(&world.run("", "true").stderr, &["can only tighten until you run `pathward trust`"]);
    let mut session = world.session("");
    assert_has(
        &world.host("pathward trust --dry-run").ok(),
        &["~/proj/**/.env: read becomes allow", "/out: read becomes allow"],
    );
    assert_eq!(verdicts(), ["deny", "ask", "ask", "ask"]);
    world.host("pathward trust").ok();
    assert_eq!(verdicts(), ["deny", "allow", "allow", "ask"]);
    session.py("until(lambda: attempt(read, OUT + '/x') != 'EACCES')");
    world.write(".pathward.toml", "default.external = 'allow'\n[[path]]\nmatch = 'new'\nall = 'deny'");
    assert_eq!(
        (verdicts(), verdict(&world, "read new"), verdict(&world, "read ~/x")),
        (["deny", "allow", "allow", "ask"].map(Into::into), "deny".into(), "ask".into())
    );
    assert_eq!(session.value("write('new', '')"), "None");
    world.host("pathward trust --revoke").ok();
    assert_eq!(verdicts(), ["allow", "ask", "ask", "ask"]);
}

#[test]
fn edits_apply_live_and_drop_what_the_kernel_has_cached() {
    for off in ["", "expiry"] {
        let world = World::new();
        world.host("mkdir d; echo SECRET > d/f; ln d/f twin; echo SECRET > d/g").ok();
        let mut session = world.peer(&format!("PATHWARD_DISABLE={off} exec pathward run --"));
        let view = "(attempt(read, 'twin'), attempt(read, 'd/f'), os.path.exists('d/g'), sorted(os.listdir('d')))";
        let open = session.value(view);
        world.policy("[[path]]\nmatch = 'd/f'\nall = 'deny'\n[[path]]\nmatch = 'g'\nhide = true");
        let closed = "('SECRET\\n', 'EACCES', False, ['f'])";
        until("the new rules", || session.value(view) == closed);
        for (broken, warning) in
            [("[[path]\n", "policy.toml:1"), ("[[path]]\nmatch = '/usr/share'\nall = 'deny'", "would overrule")]
        {
            world.policy(broken);
            until("the warning", || session.stderr().contains(warning));
            assert_eq!(session.value(view), closed);
        }
        assert_has(&world.host("pathward status").ok(), &["the last good policy stays in force"]);
        world.policy("");
        until("the old rules", || session.value(view) == open);
    }
}

#[test]
fn a_policy_means_the_same_however_it_is_typed() {
    let world = World::new();
    let rule = |pattern: &str| format!("[[path]]\nmatch = {pattern}\nall = \"deny\"\n");
    let clean = rule("\"café/key\"");
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let patterns = [
        "'./café/key'",
        "'café/key/'",
        "'café//key'",
        "'x/../café/./key'",
        "['café/key']",
        "'cafe\u{301}/key'",
        "'~/proj/café/key'",
        "'${HOME}/proj/café/key'",
        "'../proj/café/key'",
    ];
    let texts = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace("deny", "Deny"),
        clean.replace("deny", "DENY"),
        "path = [{ match = 'café/key', all = 'deny' }]".into(),
    ];
    for text in patterns.map(rule).into_iter().chain(texts).map(String::into_bytes).chain([utf16]) {
        world.write("p.toml", &text);
        let verdicts = ["café/key", "café/key/in", "café/other", "sub/café/key"]
            .map(|path| verdict(&world, &format!("--policy p.toml read {path}")));
        assert_eq!(verdicts, ["deny", "deny", "allow", "allow"], "{}", String::from_utf8_lossy(&text));
    }
}

#[test]
fn a_broken_policy_names_the_line_and_the_cause_and_starts_nothing() {
    let world = World::new();
    let cases = [
        ("[[path]]\nmatch = 'a'\nwirte = 'deny'", ":3: unknown key `wirte`", "did you mean `write`"),
        ("[[path]]\nmatch = 'a'\nall = 'denny'", ":3:", "did you mean `deny`"),
        ("[[path]]\nmatch = 'a'\nall = false", ":3:", "one of the strings"),
        ("\n[[path]]\nmatch = 'a'", ":2:", "says nothing"),
        ("[path]\nmatch = 'a'", ":1:", "two brackets"),
        ("[[path]]\nall = 'deny'\nmatch = ['a',\n '*/../b']", ":4:", "can never match"),
        ("[[path]]\nmatch = '$NOT_SET/x'\nall = 'deny'", ":2:", "unset or empty"),
        ("[[path]]\nmatch = '!a'\nall = 'deny'", ":2:", "does not negate"),
        ("[[path]]\nmatch = 'src\\main'\nall = 'deny'", ":2:", "separate directories with `/`"),
        ("[[path]]\nmatch = 'a '\nall = 'deny'", ":2:", "a space"),
        ("[[external]]\nmatch = 'src/x'\nall = 'deny'", ":2:", "make it a [[path]] rule"),
        ("presets = ['cluade']", ":1:", "did you mean `claude`"),
        ("version = 2\nnovelty = 1", "p.toml", "version 1, not 2"),
        ("[sandbox]\nunguarded_read = '~/*'", ":2:", "wildcards"),
    ];
    for (text, place, cause) in cases {
        world.write("p.toml", text);
        let output = world.run("--policy p.toml", "touch ran");
        assert_has(&output.stderr, &["p.toml", place, cause]);
        assert_eq!((output.code, world.path("ran").exists()), (125, false));
    }
    world.write("p.toml", b"# ok\n# caf\xe9");
    world.run("--policy p.toml", "true").fails("p.toml:2: this is not UTF-8");
}

#[test]
fn doctor_finds_shadowed_rules_and_refused_tracked_files() {
    let world = World::new();
    world.host("git init -q; mkdir conf; touch conf/key notes; git add -A").ok();
    world.policy(
        "path = [
            { match = 'conf/open', all = 'allow' },
            { match = 'conf', all = 'deny' },
            { match = 'notes', hide = true },
            { match = 'conf/also', read = 'allow' },
            { match = 'home', delete = 'ask' },
        ]",
    );
    let said = world.host("pathward doctor").ok();
    assert_has(
        &said,
        &[
            "conf/open (",
            "shadows it",
            "denies the tracked file conf/key",
            "hides the tracked file notes",
            "holds the workspace",
        ],
    );
    assert_eq!(said.matches("shadows it").count(), 1, "{said}");
}

#[test]
fn init_writes_a_policy_that_fits_and_overwrites_nothing() {
    let world = World::new();
    world.host("mkdir migrations secrets; pathward init").quiet();
    assert_eq!(
        ["delete migrations/1.sql", "read secrets/a", "write migrations/2.sql"]
            .map(|arguments| verdict(&world, arguments)),
        ["ask", "deny", "allow"]
    );
    world.run("", "true").quiet();
    world.host("pathward init").fails("edit that one");
}

#[test]
fn the_default_preset_guards_secrets_and_what_runs_later() {
    let world = World::new();
    let expected = [
        (
            "deny",
            "read",
            "~/.ssh/id_ed25519 ~/.aws/credentials ~/.cargo/credentials.toml ~/.config/gh/hosts.yml
            ~/.bash_history /etc/shadow ~/.netrc",
        ),
        ("allow", "list", "~/.cargo"),
        ("ask", "list", "~/.cargo/other ~/.config"),
        ("ask", "read", ".env a/.env.local ~/other/x ~/.claude/settings.json"),
        (
            "ask",
            "write",
            ".git/hooks/pre-push .git/config .git/modules/m/config sub/.git .envrc .mcp.json
            .vscode/tasks.json .husky/x ~/.bashrc ~/.gitconfig ~/.cargo/bin/x ~/.ssh/config",
        ),
        (
            "allow",
            "read",
            ".env.example node_modules/p/.env lib/site-packages/certifi/cacert.pem ~/.ssh/config ~/.ssh/id.pub
            ~/AGENTS.md ~/.gitconfig ~/.cargo/bin/x",
        ),
        (
            "allow",
            "write",
            ".git/hooks/x.sample .git/hooks/ .git/config.lock ~/.npm/x ~/.cargo/registry/p/.env
            ~/.cache/ ~/go/pkg/mod/x",
        ),
    ];
    for (wanted, kind, paths) in expected {
        for path in paths.split_whitespace() {
            assert_eq!(verdict(&world, &format!("{kind} {path}")), wanted, "{kind} {path}");
        }
    }
    assert_has(&world.host("PATH=$PATH:$OUT pathward check list $OUT").ok(), &["allow"]);
    assert_has(&world.host("CARGO_HOME=$OUT/cargo pathward check read $OUT/cargo/credentials.toml").stdout, &["deny"]);
}

#[test]
fn configs_of_pi_permission_system_give_its_verdicts() {
    let world = World::new();
    let rooted =
        |text: &str| -> Value { serde_json::from_str(&text.replace("{ROOT}", world.root.to_str().unwrap())).unwrap() };
    let tree = rooted(include_str!("../data/pi-tree.json"));
    for path in tree["dirs"].as_array().unwrap() {
        std::fs::create_dir_all(path.as_str().unwrap()).unwrap();
    }
    for path in tree["files"].as_array().unwrap() {
        world.write(path.as_str().unwrap(), "");
    }
    let cases: Vec<Value> = include_str!("../data/pi.jsonl").lines().map(rooted).collect();
    assert_eq!(cases.len(), 75);
    for case in cases {
        let links = case["links"].as_object().unwrap();
        for (link, target) in links {
            std::os::unix::fs::symlink(target.as_str().unwrap(), link).unwrap();
        }
        world.write("../../config.json", json!({"permission": case["config"]}).to_string());
        let arguments =
            format!("--bare --policy ../../config.json {} {}", case["access"], quote(case["path"].as_str().unwrap()));
        assert_eq!(verdict(&world, &arguments), case["expect"], "{case}");
        for link in links.keys() {
            std::fs::remove_file(link).unwrap();
        }
    }
}

#[test]
fn a_pi_config_with_comments_and_other_surfaces_runs() {
    let world = World::new();
    world.write("$OUT/docs/a", "readable");
    world.write(".env", "SECRET");
    let config = r#"{ // mine
        "yoloMode": true, /* also */ "piInfrastructureReadPaths": ["~/../out/docs"],
        "permission": {"bash": {"rm *": "deny"}, "mcp": "ask", "external_directory": "deny",
        "path": {"*.env": {"action": "deny", "reason": "not this"}}}}"#;
    world.write("c.jsonc", config);
    let output = world.run("--bare --policy c.jsonc", "cat $OUT/docs/a; touch f; cat $OUT/x || cat .env");
    assert_eq!((&*output.stdout, output.stderr.matches("this command gets no hook").count()), ("readable", 1));
    assert_has(&world.log().last().unwrap().to_string(), &["not this", "c.jsonc:4"]);
}

#[test]
fn an_idle_session_wakes_for_each_way_of_editing_the_policy() {
    let edits = [
        ("true", "mkdir -p ~/.config/pathward; echo \"$RULE\" > $FILE"),
        ("mkdir -p ~/.config/pathward; touch $FILE; ln $FILE $OUT/twin", "echo \"$RULE\" >> $OUT/twin"),
        ("mkdir -p ~/.config/pathward; touch $FILE", "echo \"$RULE\" > $OUT/new; mv $OUT/new $FILE"),
        (
            "mkdir -p ~/.config $OUT/a $OUT/b; echo \"$RULE\" > $OUT/b/policy.toml
            ln -s a $OUT/now; ln -s $OUT/now ~/.config/pathward",
            "ln -sfn b $OUT/now",
        ),
    ];
    let variables = "FILE=~/.config/pathward/policy.toml; RULE='path = [{ match = \"f\", all = \"deny\" }]'";
    let started = edits.map(|(before, edit)| {
        let world = World::new();
        world.host(&format!("{variables}; echo text > f; {before}")).ok();
        (world.session(""), world, edit)
    });
    // During its first half second a session polls the policy files, and only later waits for events.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    for (mut session, world, edit) in started {
        assert_eq!(session.value("read('f')"), "text");
        world.host(&format!("{variables}; {edit}")).ok();
        until(edit, || session.value("read('f')") == "EACCES");
        drop(session);
    }
}

#[test]
fn restrictions_ignore_letter_case_where_the_filesystem_does() {
    let rules = "path = [{ match = ['*.Key', 'Vault/[A-C]', '[!a-z]*.pin'], all = 'deny' }]";
    let read_each = |world: &World| {
        let mut session = world.session("");
        let names = [".ENV", "a.kEY", "vAULT/b", "a.pin", "vault/D", ".Env.Example"];
        names.map(|name| session.value(&format!("read('{name}')")))
    };
    let world = World::new();
    world.policy(rules);
    world.host("PATH=$PATH:/usr/sbin:/sbin; mkfs.vfat -C ../disk 2048 && fusefat -o rw+ ../disk .").ok();
    world.run("", "echo planted > .ENV").denied();
    for name in [".env", "a.key", "vault/b", "A.pin", "vault/d", ".env.example"] {
        world.write(name, "x");
    }
    assert_eq!(read_each(&world), ["EACCES", "EACCES", "EACCES", "EACCES", "x", "x"]);
    assert_eq!(verdict(&world, "write .GIT/Hooks/new"), verdict(&world, "write .git/hooks/new"));
    world.run("--unguarded vault", "true").fails("would overrule");
    world.run("--write $OUT/lib --write $OUT", "ln -s /usr $OUT/LIB").denied();
    // A rule that allows keeps to its letter case, since other filesystems still tell cases apart.
    world.write("$OUT/X", "SECRET");
    world.run("--read $OUT/x", "cat $OUT/x > /dev/null; cat $OUT/X").denied();

    let world = World::new();
    world.policy(rules);
    for name in [".ENV", ".env", "a.kEY", "vAULT/b", "a.pin", "vault/D", ".Env.Example"] {
        world.write(name, "x");
    }
    assert_eq!(read_each(&world), ["x"; 6]);
    world.run("--unguarded vault --write $OUT/lib --write $OUT", "ln -s /usr $OUT/LIB").quiet();
}

#[test]
fn a_rule_that_misses_its_aim_is_pointed_out() {
    let world = World::new();
    world.host("mkdir src; touch note src/a ~/other").ok();
    for (slip, right, warning) in [
        (
            "path = [{ match = '/note', all = 'deny' }]",
            "path = [{ match = './note', all = 'deny' }]",
            "`./note` is the one",
        ),
        ("path = [{ match = 'a, b', all = 'deny' }]", "path = [{ match = ['a', 'b'], all = 'deny' }]", "write a list"),
        (
            "path = [{ match = '~/other', read = 'allow' }]",
            "path = [{ match = '~/.netrc', read = 'allow' }]",
            "an [[external]] rule",
        ),
        ("prompt.timeout = '2m'", "prompt.timeout = 120", "a whole number; write it without quotes"),
        ("[log]\npresets = ['careful']", "presets = ['careful']\n[log]", "above the first table"),
    ] {
        world.policy(slip);
        assert_has(&world.run("", "true").stderr, &[warning]);
        world.policy(right);
        world.run("", "true").quiet();
    }
    assert_has(
        &world.run("--read ~/othr --write '~/*.txt'", "true").stderr,
        &["othr does not exist", "this takes a path"],
    );
    world.run("--read ~/other --write ~/new", "true").quiet();
    world.host_at("src", "pathward run --deny ./a -- cat a").denied();
    world.host_at("src", "pathward run --deny ./b -- cat a").quiet();
    world.write("pathward.toml", "");
    assert_has(&world.run("", "true").stderr, &["name it .pathward.toml"]);
    world.run("--policy pathward.toml", "true").quiet();
}

#[test]
fn a_workspace_file_that_is_not_in_force_as_it_stands_is_pointed_out() {
    let world = World::new();
    world.write(".pathward.toml", "default.external = 'allow'");
    world.host("pathward trust").ok();
    let session = world.session("");
    world.run("", "true").quiet();
    world.write(".pathward.toml", "");
    until("the notice", || session.stderr().contains("takes effect in the next session"));
    assert_has(&world.run("", "cat $OUT/x").stderr, &["the trusted copy still applies"]);
    world.host("pathward trust").ok();
    world.run("", "true").quiet();
}
