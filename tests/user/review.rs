//! `review`, and the log under it.

use crate::layers::verdict;
use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/review.py"));
const SHELL: Shell = Shell(include_str!("../programs/review.sh"));

fn busy_session() -> World {
    let world = World::new();
    world
        .host("mkdir $OUT/many ~/.aws; cd $OUT/many; seq 1000 | xargs touch; touch ~/.aws/credentials ~/proj/.env")
        .ok();
    let script = "seq 1000 | sed \"s|^|$OUT/many/|\" | xargs cat; touch $OUT/new
        head ~/.aws/credentials; touch ~/.local/state/pathward/x; true";
    world.host(&format!("pathward run -- sh -c {}", quote(script))).ok();
    world
}

#[test]
fn the_worst_comes_first_and_a_storm_is_one_line() {
    let world = busy_session();
    let table = world.host("pathward review").ok();
    let at = |text: &str| table.find(text).unwrap_or_else(|| panic!("{text} is missing from\n{table}"));
    assert!(
        [
            "command ",
            "1003 blocked",
            "Attempts on the guard",
            "Attempts on secrets",
            "credentials or private",
            "1000× read   cat",
            "out/new"
        ]
        .map(at)
        .is_sorted(),
        "{table}"
    );
    assert!(table.lines().count() < 20 && !table.contains('\x1b'), "{table}");
    assert!(world.host("COLUMNS=50 pathward review").ok().lines().all(|line| line.chars().count() <= 50));
    let on_terminal =
        |setting: &str| world.host(&format!("{setting} script -qec 'pathward review' /dev/null")).ok().contains('\x1b');
    assert_eq!([on_terminal(""), on_terminal("NO_COLOR=1")], [true, false]);
    assert_eq!(world.host("{ pathward review --json; echo status $? >&2; } | head -c 1").stderr, "status 0\n");
}

#[test]
fn filters_narrow_the_records() {
    let world = busy_session();
    world.run("--yolo --agent late --deny .env", "cat $OUT/x .env").fails("denied");
    let first = world.host("pathward review --sessions").ok();
    assert_eq!((first.lines().count(), first.contains("1003 blocked")), (2, true));
    let count = |filter: &str| world.host(&format!("pathward review --json {filter}")).ok().lines().count();
    let session = format!("--session {}", first.split(' ').next().unwrap());
    let filters = [
        "",
        "--approved",
        "--all",
        &session,
        "--all --kind write,delete",
        "--all --path $OUT/many",
        "--all --path 'cred*'",
        "--all --process head",
        "--all --agent late",
        "--since 1h",
        "--since 2999-01-01",
    ];
    assert_eq!(filters.map(count), [1, 2, 1004, 1003, 2, 1000, 1, 1, 1, 1004, 0]);
    world.host("pathward review --since soon").fails("such as 10m");
}

#[test]
fn follow_streams_across_sessions() {
    let world = World::new();
    let script = &SHELL.call("follow_later_sessions");
    assert_has(&world.host(script).ok(), &["write  touch: ", "/out/one · nobody to ask", "/out/two"]);
}

#[test]
fn a_suggested_policy_would_have_asked_nothing() {
    let world = World::new();
    world.host("cd $OUT; mkdir -p lib/a lib/b docs '[x]'").ok();
    world.host("cd $OUT; touch lib/a/1 lib/a/2 lib/b/1 lib/b/2 docs/f '[x]/*' '[x]/other' ~/n1 ~/n2 ~/proj/.env").ok();
    let script = "cat $OUT/lib/a/1 $OUT/lib/a/2 $OUT/lib/b/1 $OUT/lib/b/2 \"$OUT/[x]/*\" ~/n1 ~/n2 .env
        sed -i s/a/b/ $OUT/docs/f";
    world.run("--yolo", script).quiet();
    let policy = world.host("pathward review --suggest | tee ../../learned.toml").ok();
    world.run("--policy ../../learned.toml", script).quiet();
    assert_has(&policy, &["/out/lib/a\"", "/out/docs\"", "\"~/n1\"", "[[path]]"]);
    assert!(!policy.contains("sed") && !policy.contains("\"~\""), "{policy}");
    for still_asked in ["touch $OUT/lib/a/1", "cat $OUT/x", "cat \"$OUT/[x]/other\"", "touch ~/n3"] {
        world.run("--policy ../../learned.toml", still_asked).denied();
    }
}

#[test]
fn nothing_refused_or_denied_is_suggested() {
    let world = World::new();
    world.host("cd $OUT; mkdir d e; touch d/1 d/2 d/private e/1 e/2 e/denied").ok();
    world.policy("[[external]]\nmatch = '$OUT/e/denied'\nall = 'deny'");
    world
        .run(
            "--bare --ask-command 'grep -q private && echo deny || echo once'",
            "cd $OUT; cat d/1; cat d/2; cat e/1; cat e/2; ls ~; cat d/private",
        )
        .denied();
    assert_has(
        &world.host("pathward review --suggest | tee ../../learned.toml").ok(),
        &["because you refused it", "the home directory"],
    );
    let check = |path| verdict(&world, &format!("--policy ../../learned.toml read $OUT/{path}"));
    assert_eq!(["d/1", "e/2", "d/private", "e/denied"].map(check), ["allow", "allow", "ask", "deny"]);
}

#[test]
fn interactive_saves_decisions_and_keeps_the_comments() {
    let world = busy_session();
    let mine = "# mine\nversion = 1\n\n\
                [[external]] # first\nmatch = '~/a'\nread = 'allow'\n\n\
                [prompt]\ntimeout = 5 # short\n# the end\n";
    world.policy(mine);
    assert_has(
        &world.host("printf '+\\n-\\na\\nk\\n' | pathward review --interactive").ok(),
        &["Only a change to that rule", "Saved: allow "],
    );
    assert!(
        world.read("~/.config/pathward/policy.toml").starts_with(mine),
        "{}",
        world.read("~/.config/pathward/policy.toml")
    );
    let accesses = ["read $OUT/many/7", "write $OUT/many/7", "write $OUT/new", "read $OUT/x"];
    assert_eq!(accesses.map(|access| verdict(&world, access)), ["allow", "ask", "deny", "ask"]);
}

#[test]
fn hostile_text_stays_inert_everywhere_and_the_log_keeps_the_bytes() {
    let world = World::new();
    // The log has the command line too, so this call goes without the prelude and ends in a hostile comment.
    let attempt = r"open(b'../../out/<img src=x>\x1b[2J\n\xc2\x9b\xe2\x80\xae\xff', 'w') # --token hunter2 <img>";
    world.run("", &format!("python3 -c {}", quote(attempt))).denied();
    for view in ["", "--json", "--suggest", "--sessions", "--interactive", "--html /dev/stdout"] {
        let shown = world.host(&format!("pathward review {view}; pathward why")).ok();
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}']) && !shown.contains("hunter2"), "{view}: {shown}");
    }
    let page = world.host("pathward review --html page.html; cat page.html").ok();
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img") && !page.contains("://"));
    assert!(world.log()[0]["path_hex"].as_str().unwrap().ends_with("3e1b5b324a0ac29be280aeff"));
    world
        .host("pathward review --suggest > ../../learned.toml; pathward check --policy ../../learned.toml read f")
        .ok();
}

#[test]
fn sessions_that_share_a_log_never_mix_their_lines() {
    let world = World::new();
    world.write("../../shared.jsonl", "{\"torn");
    world.host(&SHELL.call("fill_from_three_sessions ../../shared.jsonl")).ok();
    let output = world.host("pathward review --log ../../shared.jsonl --json");
    assert_eq!((output.stdout.lines().count(), output.stderr.contains("1 line ")), (900, true));
}

#[test]
fn stored_files_of_version_one_open_whole() {
    let world = World::new();
    world.write("old.jsonl", include_str!("../data/log-v1.jsonl"));
    assert_has(
        &world.host("pathward review --log old.jsonl --approved").quiet(),
        &["45 blocked, 2 approved", "41× read   cat", "/srv/demo/bad\\xff", "[reviewer]"],
    );
    world.write(".pathward.toml", include_str!("../data/policy-v1.toml"));
    world.host("pathward trust; pathward allow --always /srv").ok();
    let kept = world.host("echo ~/.local/state/pathward/workspaces/*").ok();
    world.write(&format!("{kept}/grants.json"), include_str!("../data/grants-v1.json"));
    assert_has(
        &world
            .host("pathward grants; pathward check write /srv/demo/notes/a; pathward check read ~/code/shared-lib/a")
            .ok(),
        &["/srv/demo/bad\\xff", "a saved grant"],
    );
}

#[test]
fn old_logs_go_after_the_set_days() {
    let world = World::new();
    let remaining = |setting: &str| {
        world.policy(setting);
        world.host("pathward run -- true; touch -d '40 days ago' ~/.local/state/pathward/logs/*").ok();
        world.host("pathward run -- sleep 1.5; pathward review --sessions").ok().lines().count()
    };
    assert_eq!([remaining("log.keep_days = 0"), remaining("log.keep_days = 50"), remaining("")], [2, 4, 1]);
}

#[test]
fn repeats_that_wake_an_idle_session_still_fold() {
    let world = World::new();
    let script = PYTHON.call("print(ticks_for_repeats_after_idling(OUT + '/x', repeats=200))");
    let ticks: usize = world.run("", &script).ok().parse().unwrap();
    let counts: Vec<u64> = world.log().iter().map(|record| record["count"].as_u64().unwrap()).collect();
    assert!(counts.iter().sum::<u64>() == 200 && counts.len() <= ticks + 4, "{counts:?}");
}

#[test]
fn a_collectors_own_host_field_changes_nothing() {
    let (world, log) = (World::new(), include_str!("../data/log-v1.jsonl"));
    let review = |log: &str| {
        world.write("all.jsonl", log);
        world.host("pathward review --log all.jsonl --path /srv").quiet()
    };
    for host in [r#""build-3""#, r#""Kim's laptop""#, r#"{"name": "build-3"}"#] {
        let collected = log.replace(r#"{"v":1,"#, &format!(r#"{{"v":1,"host":{host},"#));
        assert!(collected != log);
        assert_eq!(review(&collected), review(log));
    }
}
