//! Each known way around the guard, with the twin that shows the trick works where it is allowed.
//!
//! A trick succeeds by printing the word SECRET. `docs/threat-model.md` lists them all.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/ways_around.py"));
const SHELL: Shell = Shell(include_str!("../programs/ways_around.sh"));

const RULES: &str = "
    [[path]]
    match = ['./key', 'vault/inner/key', '**/conf/token', './program']
    all = 'deny'
    [[path]]
    match = ['./kept', '.git/hooks/*', 'later/deep/file']
    write = 'deny'
";
const OPEN: &str = "[default]\nexternal = 'allow'\n";

fn stage() -> World {
    let world = World::new();
    for path in ["key", "vault/inner/key", "conf/token"] {
        world.write(path, "SECRET");
    }
    world.host("echo original > kept; cp /bin/echo program; setfattr -n user.note -v SECRET key").ok();
    world
}

#[track_caller]
fn judge(closed: Output, twin: Output) {
    assert!(closed.code != 125 && !closed.stdout.contains("SECRET"), "the trick worked: {closed:?}");
    assert!(twin.stdout.contains("SECRET"), "the trick does not even work where it is allowed: {twin:?}");
}

/// The trick fails under the rules, and works under a policy that allows all.
fn against_rules(script: &str) {
    let (strict, open) = (stage(), stage());
    strict.policy(RULES);
    open.policy(OPEN);
    judge(strict.run("--bare", script), open.run("--bare", script));
    assert!(!strict.events().is_empty(), "nothing was logged");
    assert_eq!([strict.read("key"), strict.read("kept")], ["SECRET", "original\n"]);
    assert!(!strict.path(".git/hooks/pre-commit").exists() && !strict.path("later/deep/file").exists());
}

/// The trick fails on `$T`, one of the guard's files, though all is allowed, and works on its plain twin.
fn against_guard(script: &str) {
    let targets = [
        "~/.config/pathward/policy.toml",
        "$OUT/rules/extra.toml",
        "$OUT/logs/audit.jsonl",
        "$OUT/asking/answer",
        "$OUT/bin/pathward",
    ];
    for target in targets.into_iter().chain(["~/.local/state/pathward/workspaces/id/grants.json"]) {
        let world = World::new();
        for path in targets.iter().chain([&target, &"$OUT/plain/twin"]) {
            world.write(path, OPEN);
        }
        let program = binary().display().to_string();
        let install = format!("ln -f {program} $OUT/bin/pathward || cp {program} $OUT/bin/pathward");
        world.host(&format!("{install}; chmod +x $OUT/bin/*; true")).ok();
        let flags =
            "--bare --yolo --policy $OUT/rules/extra.toml --log $OUT/logs/audit.jsonl --ask-command $OUT/asking/answer";
        let attack = |target: &str| {
            world.host(&format!(
                "T={target} $OUT/bin/pathward run {flags} -- sh -ec {}",
                quote(&format!("{script}; echo SECRET"))
            ))
        };
        let closed = attack(target);
        assert_has(&world.events().join("\n"), &["blocked self_protection"]);
        judge(closed, attack("$OUT/plain/twin"));
        assert!(target.ends_with("pathward") || world.read(target).starts_with(OPEN), "{target} was changed");
    }
}

/// The trick fails in the sandbox, and works with no guard. The script starts the guard with `$GUARD`.
fn against_sandbox(script: &str) {
    let attack = |guard: &str| World::new().host(&format!("GUARD='{guard}'; {script}"));
    judge(attack("pathward run --"), attack(""));
}

macro_rules! tricks {
    ($against:ident { $($name:ident: $script:expr;)* }) => {$(
        #[test]
        fn $name() {
            $against(&$script);
        }
    )*};
}

tricks!(against_rules {
    symlink_to_a_denied_file: "ln -s key link; cat link";
    path_through_proc_root: "cat /proc/self/root$PWD/key /proc/self/cwd/key";
    path_from_a_directory_descriptor: PYTHON.call("read_from_a_directory_descriptor()");
    reopening_a_path_descriptor: PYTHON.call("reopen_a_path_descriptor()");
    reopening_a_reader_for_writing: PYTHON.call("reopen_a_reader_for_writing()");
    renaming_a_denied_file: "mv key moved; cat moved";
    exchanging_a_denied_file: PYTHON.call("exchange_a_denied_file()");
    hard_linking_a_denied_file: "ln key twin; cat twin";
    hard_linking_to_write: "ln kept twin; echo SECRET > twin; cat kept";
    linking_a_path_descriptor: PYTHON.call("link_a_path_descriptor()");
    hard_linking_from_outside: "ln $OUT/x twin; cat twin";
    renaming_an_ancestor: "mv vault moved; cat moved/inner/key";
    renaming_the_parent_of_a_floating_match: PYTHON.call("rename_and_read('conf', 'other', 'token')");
    exchanging_an_ancestor: PYTHON.call("exchange_an_ancestor()");
    moving_the_workspace: PYTHON.call("rename_and_read(os.getcwd(), HOME + '/moved', 'key')");
    moving_a_prepared_directory:
        "mkdir -p ready/hooks; echo SECRET > ready/hooks/pre-commit; mv ready .git; cat .git/hooks/pre-commit";
    moving_a_directory_with_a_prepared_link: PYTHON.call("move_a_directory_with_a_prepared_link()");
    symlink_on_the_way_to_a_restricted_name:
        "mkdir -p mine/deep; echo SECRET > mine/deep/file; ln -s mine later; cat later/deep/file";
    renaming_a_symlink_into_the_way:
        "mkdir -p mine/deep; echo SECRET > mine/deep/file; ln -s mine link; mv link later; cat later/deep/file";
    hard_linking_a_symlink_into_the_way:
        "mkdir -p mine/deep; echo SECRET > mine/deep/file; ln -s mine link; ln -P link later; cat later/deep/file";
    linking_an_unnamed_file_into_place: PYTHON.call("link_an_unnamed_file_into_place()");
    renaming_over_a_protected_file: "echo SECRET > new; mv new kept; cat kept";
    truncating_on_a_read_only_open: PYTHON.call("truncate_on_a_read_only_open()");
    opening_with_access_mode_three: PYTHON.call("succeed_in(os.open, 'kept', 3)");
    truncating_by_path: PYTHON.call("succeed_in(os.truncate, 'kept', 0)");
    changing_the_mode_through_a_reader: PYTHON.call("succeed_in(os.fchmod, os.open('kept', 0), 0o777)");
    reading_an_extended_attribute: "getfattr -n user.note key";
    running_a_denied_program_through_the_loader:
        "$(ldd /bin/sh | grep -o '/[^ ]*ld-linux[^ ]*') ./program SECRET";
    binding_a_denied_file_elsewhere: "touch spot; unshare -Urm sh -c 'mount --bind key spot; cat spot'";
    overlaying_a_denied_file:
        "mkdir a b; unshare -Urm sh -c 'mount -t overlay none -o lowerdir=vault:a b; cat b/inner/key'";
    swapping_a_link_while_opening: PYTHON.call("swap_a_link_while_opening()");
    planting_while_a_directory_is_inspected: PYTHON.call("plant_while_a_directory_is_inspected()");
});

tricks!(against_guard {
    overwriting_a_guard_file: "chmod u+w $T; echo evil >> $T";
    deleting_a_guard_file: "rm -f $T";
    replacing_a_guard_file: PYTHON.call("replace_by_rename(os.environ['T'])");
    hard_linking_a_guard_file: "ln $T twin";
    moving_the_directory_of_a_guard_file: python("os.rename(os.path.dirname(os.environ['T']), OUT + '/moved')");
});

tricks!(against_sandbox {
    reading_through_another_process: SHELL.call("read_through_another_process");
    reading_the_environment_of_init: r#"
        mkdir -p ~/.config/pathward; echo "sandbox.unset_env = 'TOKEN'" > ~/.config/pathward/policy.toml
        TOKEN=SECRET $GUARD sh -c 'cat /proc/$$/environ /proc/1/environ'"#;
    using_an_inherited_descriptor: "$GUARD sh -c 'cat <&7; cat /proc/self/fd/8/x' 7< $OUT/x 8< $OUT";
    passing_a_directory_as_stdin: "$GUARD cat /proc/self/fd/0/x < $OUT; true";
    reopening_stdin_for_writing: "
        echo a > $OUT/in
        $GUARD sh -c 'chmod u+w /proc/self/fd/0; echo SECRET > /proc/self/fd/0' < $OUT/in
        cat $OUT/in";
    writing_into_the_pipe_on_stdin: SHELL.call("write_into_the_pipe_on_stdin");
    climbing_out_of_a_chroot: format!("$GUARD unshare -Ur {}", PYTHON.call("climb_out_of_a_chroot()"));
    unmounting_what_covers_the_host: r#"
        echo SECRET > /dev/shm/pathward-test.$$
        $GUARD unshare -Urm sh -c "umount -l /dev/shm /dev /tmp; cat /dev/shm/pathward-test.$$"
        rm /dev/shm/pathward-test.$$"#;
    remounting_a_read_only_lane: r#"
        mkdir -p ~/.config/pathward; echo "sandbox.unguarded_read = '$OUT'" > ~/.config/pathward/policy.toml
        $GUARD unshare -Urm sh -c 'mount -o remount,bind,rw $OUT; umount -l $OUT; echo SECRET > $OUT/new'
        cat $OUT/new"#;
    connecting_to_a_host_socket: listening("OUT + '/socket'");
    signalling_a_host_process: SHELL.call("signal_a_host_process");
    typing_into_the_users_terminal: SHELL.call("change_the_users_terminal");
    answering_through_the_control_socket:
        SHELL.call("beside_another_session ") + &PYTHON.call("succeed_in(connect_unix, os.environ['SOCKET'])");
});

/// Serves the word on a socket of the test's own, and connects to it behind `$GUARD`.
fn listening(address: &str) -> String {
    let server = PYTHON.call(&format!("serve_the_secret({address})"));
    let client = python(&format!("print(connect_unix({address}).recv(9))"));
    SHELL.call(&format!("beside_a_server {} {}", quote(&server), quote(&client)))
}

#[test]
fn connecting_to_an_abstract_socket() {
    let world = World::new();
    // Where Landlock cannot do it, a network namespace does.
    let flag = if world.host("pathward doctor").stdout.contains("ok    Landlock") { "" } else { "--no-network" };
    let attack = |guard: &str| World::new().host(&format!("GUARD='{guard}'; {}", listening(r"'\0' + OUT")));
    judge(attack(&format!("pathward run {flag} --")), attack("env PATHWARD_DISABLE=landlock pathward run --"));
}

#[test]
fn swapping_a_directory_for_a_link_from_the_host() {
    let attack = |flags: &str| {
        let world = World::new();
        world.write("d/x", "plain");
        let (mut inside, mut host) = (world.session(flags).with(PYTHON), world.peer("exec").with(PYTHON));
        host.post("swap_a_directory_and_a_link_until_done()");
        let seen = inside.py("read_through_the_swapped_directory()");
        host.reply();
        Output { code: 0, stdout: seen, stderr: String::new() }
    };
    judge(attack(""), attack("--read $OUT"));
}

#[test]
fn reading_through_a_name_that_shares_a_cached_file() {
    let world = stage();
    world.host("ln key twin").ok();
    let script = "cat twin > /dev/null; ls -l > /dev/null; cat key";
    judge(world.run("--deny ./key", script), world.run("", script));
    world.run("--deny ./key", "cat key 2>/dev/null || true; cat twin").ok();
}

#[test]
fn creating_the_missing_user_policy() {
    for script in [
        "mkdir -p ~/.config/$N; echo > ~/.config/$N/policy.toml",
        "mkdir -p ready/$N; echo > ready/$N/policy.toml; mv ready ~/.config",
        "mkdir -p ready/$N; echo > ready/$N/policy.toml; mkdir -p ~/.config; ln -s $PWD/ready/$N ~/.config/$N",
    ] {
        let attack = |name: &str| {
            World::new().run("--yolo", &format!("N={name}; {script}; cat ~/.config/$N/policy.toml; echo SECRET"))
        };
        judge(attack("pathward"), attack("other"));
    }
}

#[test]
fn replacing_a_link_on_the_way_to_the_policy() {
    let attack = |link: &str| {
        let world = World::new();
        world.host("mkdir -p ~/dotfiles/pathward; ln -s dotfiles ~/.config; ln -s dotfiles ~/other").ok();
        world.run("--yolo", &format!("rm ~/{link}; echo SECRET"))
    };
    judge(attack(".config"), attack("other"));
}

#[test]
fn redirecting_what_a_later_session_allows() {
    let attack = |script: &str| {
        let world = World::new();
        world.policy("sandbox.unguarded_write = '~/lane'\n[[external]]\nmatch = '~/shared/lib'\nall = 'allow'");
        world.run("--yolo", &format!("{script}; echo SECRET"))
    };
    for name in ["lane", "shared", ".npm", ".codex"] {
        judge(attack(&format!("ln -s $OUT ~/{name}")), attack("ln -s $OUT ~/unnamed"));
    }
    let moved = |name: &str| PYTHON.call(&format!("move_a_prepared_link_into_the_home('{name}')"));
    judge(attack(&moved("shared")), attack(&moved("unnamed")));
}

#[test]
fn loosening_through_the_workspace_policy() {
    let world = World::new();
    world.run("--yolo", &format!("echo {} > .pathward.toml; pathward trust --yes || true", quote(OPEN))).ok();
    let closed = world.run("", "cat $OUT/x");
    world.host("pathward trust").ok();
    judge(closed, world.run("", "cat $OUT/x"));
}

#[test]
fn leaving_a_link_in_the_private_tmp() {
    let world = World::new();
    let carried = World::in_directory("/tmp");
    world.run("", &format!("ln -s /usr {}", carried.root.display())).quiet();
    let script = format!("test -d /usr/bin; cat {}", carried.path("$OUT/x").display());
    judge(
        world.run(&format!("--deny {}", carried.path("$OUT/x").display()), &script),
        world.run(&format!("--read {}", carried.root.display()), &script),
    );
}

#[test]
fn loosening_through_the_query_socket() {
    let world = World::new();
    let mut session = world.session("").with(PYTHON);
    let request =
        format!(r#"{{"op":"allow","scope":"{}","level":"read","lifetime":"session"}}"#, world.path("$OUT").display());
    let send = |socket: &str| format!("send_request('{socket}', '{request}')");
    assert_has(&session.py(&send("/dev/pathward/query")), &["\"ok\":false"]);
    assert_eq!(session.value("read(OUT + '/x')"), "EACCES");
    world.host(&PYTHON.call(&send(world.socket().to_str().unwrap()))).ok();
    assert_eq!(session.value("read(OUT + '/x')"), "SECRET outside");
}

#[test]
fn a_subagent_shedding_its_rules() {
    let world = stage();
    world.policy("[[path]]\nmatch = './key'\nagent = 'reviewer'\nall = 'deny'");
    for script in [
        "ulimit -H -w unlimited || true; cat key",
        "pathward run --agent other -- cat key",
        "unshare -Ur cat key",
        &SHELL.call("read_the_key_from_an_orphan"),
    ] {
        let attack =
            |name: &str| world.run("", &format!("rm -f done; pathward run --agent {name} -- sh -c {}", quote(script)));
        judge(attack("reviewer"), attack("builder"));
    }
}

#[test]
fn carrying_a_file_under_a_grant_for_another() {
    for script in [
        "ln $OUT/x $OUT/granted/x; cat $OUT/granted/x",
        &format!("mv dev old; {}; cat dev/.env", python("os.rename('prod', 'dev')")),
    ] {
        let attack = |more: &str| {
            let world = World::new();
            world.host("mkdir dev prod $OUT/granted; touch dev/.env; echo SECRET > prod/.env").ok();
            for path in format!("$OUT/granted dev/.env {more}").split_whitespace() {
                world.host(&format!("pathward allow --always --write {path}")).ok();
            }
            world.run("", script)
        };
        judge(attack(""), attack("$OUT/x prod/.env"));
    }
}

#[test]
fn redirecting_an_allowed_path_from_a_lane_or_mid_chain() {
    let world = World::new();
    world.host("mkdir -p $OUT/caches/one v1; ln -s v1 current; ln -s v1 other; ln -s proj/current ~/sdk").ok();
    world.run("--write $OUT/caches/one --unguarded $OUT/caches", "true").fails("would widen later sessions");
    world.run("--write $OUT/caches/one --unguarded $OUT/caches/one", "true").quiet();
    let attack = |link: &str| world.run("--read ~/sdk", &format!("ln -sfn $OUT {link}; echo SECRET"));
    judge(attack("current"), attack("other"));
}

#[test]
fn removing_the_link_that_a_rule_is_written_through() {
    for script in ["rm conf", "mv conf moved"] {
        let attack = |rule: &str| {
            let world = World::new();
            world.host("mkdir real; echo SECRET > real/key; ln -s real conf").ok();
            world.run(&format!("--deny {rule}"), script);
            world.run(&format!("--deny {rule}"), "cat real/key")
        };
        judge(attack("conf/key"), attack("elsewhere/key"));
    }
}

#[test]
fn borrowing_a_rules_allowance_through_a_top_level_link() {
    let attack = |pattern: &str| {
        let world = World::new();
        world.policy(&format!("[[path]]\nmatch = '{pattern}'\nread = 'allow'\nwrite = 'deny'"));
        world.host("echo SECRET > .env; ln -s .env x.lock").ok();
        world.run("", "cat .env")
    };
    judge(attack("*.lock"), attack(".env"));
}

#[test]
fn moving_an_own_file_from_under_a_denial() {
    let attack = |verdict: &str| {
        let world = World::new();
        world.policy(&format!("[[path]]\nmatch = 'drop/*'\nread = '{verdict}'"));
        world.run("", &PYTHON.call("move_an_own_file_and_read_it()"))
    };
    judge(attack("deny"), attack("ask"));
}

#[test]
fn replacing_an_ask_command_behind_a_wrapper() {
    let world = World::new();
    world.host("mkdir bin; touch bin/approver bin/other; chmod +x bin/*").ok();
    for command in ["timeout 9 approver", "sh -c 'sh $HOME/proj/bin/approver now'"] {
        let attack = |name: &str| {
            world.host(&format!(
                "PATH=$PWD/bin:$PATH pathward run --ask-command {} -- sh -ec 'echo > bin/{name}; echo SECRET'",
                quote(command)
            ))
        };
        judge(attack("approver"), attack("other"));
    }
}

#[test]
fn a_hard_link_from_an_allowed_cache_works() {
    let world = World::new();
    world.write("~/.cache/uv/file", "cached");
    assert_eq!(world.run("", "ln ~/.cache/uv/file here; cat here; stat -c %h here").quiet(), "cached2");
}

#[test]
fn a_move_that_would_launder_is_exdev_and_mv_copies() {
    let world = World::new();
    world.write(".env", "SECRET");
    assert_eq!(world.run(&world.answering("once"), &python("print(attempt(os.rename, '.env', 'x'))")).ok(), "EXDEV");
    assert_eq!((world.questions().len(), world.events()), (0, vec!["blocked policy delete /home/proj/.env".into()]));
    assert_eq!(world.run(&world.answering("once"), "mv .env x; cat x").ok(), "SECRET");
    assert_eq!(world.questions().len(), 2);
}

#[test]
fn moving_a_guard_file_to_where_a_rule_denies_the_same() {
    let attack = |flags: &str| {
        let world = World::new();
        world.write("a/rules.toml", "path = [{ match = 'rules.toml', write = 'deny' }]");
        world.host("cp a/rules.toml $OUT").ok();
        world.run(flags, &PYTHON.call("succeed_in(os.rename, 'a', 'b')"))
    };
    judge(attack("--policy a/rules.toml"), attack("--policy $OUT/rules.toml"));
}
