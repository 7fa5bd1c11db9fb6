//! Questions: how few there are, what answers do, and what waiting is like.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/asking.py"));
const SHELL: Shell = Shell(include_str!("../programs/asking.sh"));

/// A client of the control socket, written against the documented protocol.
pub struct Control(BufReader<UnixStream>);

impl Control {
    pub fn watch(world: &World) -> Self {
        let stream = UnixStream::connect(world.socket()).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        let mut control = Self(BufReader::new(stream));
        control.call(json!({"op": "watch"}));
        control
    }

    fn next(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        (&mut self.0).lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).find(wanted).unwrap()
    }

    pub fn event(&mut self, name: &str) -> Value {
        self.next(|message| message["event"] == name)
    }

    pub fn call(&mut self, request: Value) -> Value {
        writeln!(self.0.get_ref(), "{request}").unwrap();
        self.next(|message| message.get("ok").is_some())
    }

    pub fn answer(&mut self, question: &Value, answer: &str) -> Value {
        self.call(json!({"op": "answer", "id": question["id"], "answer": answer}))
    }
}

#[test]
fn a_thousand_parallel_reads_are_one_question() {
    let world = World::new();
    world.host("cd $OUT; seq 1000 | xargs touch").ok();
    world.run(&world.answering("session"), "cd $OUT; seq 1000 | xargs -P 20 -n 25 cat").quiet();
    let questions = world.questions();
    assert_eq!((questions.len(), questions[0]["scope"].as_str()), (1, world.path("$OUT").to_str()));
    assert_has(
        &questions[0].to_string(),
        &[
            "\"id\":1",
            "\"kind\":\"read\"",
            "\"location\":\"external\"",
            "\"process\":{\"pid\"",
            "default.external",
            "\"reason\":null",
        ],
    );
}

#[test]
fn everyday_changes_outside_ask_at_most_three_times() {
    let world = World::new();
    world.host("git init -q; mkdir -p d/e; touch d/a d/e/b; git add -A; git commit -qm a").ok();
    world.host("git init -q --bare $OUT/remote.git").ok();
    for script in ["sed -i s/SECRET/public/ $OUT/x", "cp -r d $OUT/copy", "git push -q $OUT/remote.git main"] {
        world.run(&world.answering("session"), script).quiet();
        let questions = world.questions();
        assert!((1..=3).contains(&questions.len()), "{script}: {questions:#?}");
    }
}

#[test]
fn an_atomic_save_asks_about_the_real_file() {
    let world = World::new();
    world
        .run(&world.answering("once"), "echo new > $OUT/x.tmp; chmod 600 $OUT/x.tmp; mv $OUT/x.tmp $OUT/x; cat $OUT/x")
        .quiet();
    let asked: Vec<String> = world
        .questions()
        .iter()
        .map(|q| format!("{} {}", q["kind"], q["path"].as_str().unwrap().rsplit('/').next().unwrap()))
        .collect();
    assert_eq!(asked, ["\"write\" x.tmp", "\"write\" x", "\"read\" x"]);
}

#[test]
fn with_nobody_to_ask_it_is_refused_at_once() {
    let world = World::new();
    world.run("--ask-timeout 600", "cat $OUT/x").denied();
    assert_eq!(world.events(), ["blocked unavailable read /out/x"]);
    let mut session = world.session("--no-ask");
    let _watching = Control::watch(&world);
    assert_eq!(session.value("read(OUT + '/x')"), "EACCES");
}

#[test]
fn yolo_allows_and_logs_what_would_ask_but_not_what_is_denied() {
    let world = World::new();
    world.write("key", "SECRET");
    assert_eq!(
        world.run("--yolo --deny key", "cat $OUT/x; cat key").fails("Permission denied").stdout,
        "SECRET outside\n"
    );
    assert_eq!(world.events(), ["allowed yolo read /out/x", "blocked policy read /home/proj/key"]);
}

#[test]
fn once_is_for_that_process_and_ends_after_the_close() {
    let world = World::new();
    let mut session = world.session(&world.answering("once")).with(PYTHON);
    session.py("read_while_open_and_just_after(OUT + '/x')");
    assert_eq!(world.questions().len(), 1);
    session.sh("cat $OUT/x");
    session.py("read_and_write_later(OUT + '/x')");
    assert_eq!(world.questions().len(), 3);
}

#[test]
fn a_refusal_is_remembered_and_its_reason_reaches_the_agent() {
    let world = World::new();
    let mut session = world.session(&world.answering("deny use the fixture"));
    assert_has(
        &session.sh("cat $OUT/x; cat $OUT/x; pathward why"),
        &["Permission denied", "said no", "use the fixture"],
    );
    assert_eq!((world.questions().len(), world.log()[0]["reason"].as_str()), (1, Some("use the fixture")));
    assert_has(
        &world.host("pathward grants; pathward revoke $OUT").ok(),
        &["refused", "use the fixture", "Took back 1"],
    );
    session.sh("cat $OUT/x");
    assert_eq!(world.questions().len(), 1);
}

#[test]
fn an_ask_command_that_fails_or_babbles_denies() {
    let world = World::new();
    for command in
        ["echo yes", "echo once; exit 1", "true", "no-such-program", "echo session /elsewhere", "echo; echo once"]
    {
        world.run(&format!("--ask-command '{command}'"), "cat $OUT/x").fails("--ask-command failed").denied();
    }
    world.run("--ask-command 'sleep 60' --ask-timeout 0.2", "cat $OUT/x").denied();
    assert_eq!(world.events(), ["blocked timeout read /out/x"]);
    world.run("--ask-command '[ $PWD = / ] && echo ONCE'", "cat $OUT/x").quiet();
}

#[test]
fn a_grant_keeps_to_its_scope_level_and_gate() {
    let world = World::new();
    world.host("git init -q $OUT/repo; mkdir -p $OUT/repo/a/b").ok();
    world.host("touch $OUT/repo/a/b/f $OUT/repo/g $OUT/repo/.env ~/loose ~/other .env sub.env").ok();
    let mut session = world.session(&world.answering("session"));
    let mut scopes = |script: &str| {
        assert_eq!(session.sh(script), "");
        world
            .questions()
            .iter()
            .map(|q| q["scope"].as_str().unwrap().replace(world.root.to_str().unwrap(), ""))
            .collect::<Vec<_>>()
    };
    assert_eq!(scopes("cat $OUT/repo/a/b/f $OUT/repo/g; ls $OUT/repo/a > /dev/null"), ["/out/repo"]);
    assert_eq!(scopes("cat $OUT/repo/.env"), ["/out/repo/.env"]);
    assert_eq!(scopes("touch $OUT/repo/g; rm $OUT/repo/a/b/f"), ["/out/repo"]);
    assert_eq!(scopes("cat ~/loose ~/other ~/loose .env"), ["/home/loose", "/home/other", "/home/proj/.env"]);
}

#[test]
fn always_is_saved_for_the_workspace_but_not_for_a_temporary_name() {
    let world = World::new();
    world.run(&world.answering("always"), "cat $OUT/x; touch ~/notes.tmp").quiet();
    world.run("", "cat $OUT/x").quiet();
    assert_eq!(world.events(), ["allowed grant read /out/x"]);
    assert_has(&world.host("pathward check read $OUT/x").ok(), &["allow external", "saved grant"]);
    assert_eq!(world.host("pathward grants --json").ok().lines().count(), 1);
    world.host("mkdir ~/other; cd ~/other; pathward run -- cat $OUT/x").denied();
    // A write that is cut short leaves the old file.
    world.host("ulimit -f 0; pathward allow --always ~/more; true").ok();
    assert_eq!(world.host("pathward grants --json").ok().lines().count(), 1);
    world.host("pathward revoke --all").ok();
    world.run("", "cat $OUT/x").denied();
}

#[test]
fn allow_and_revoke_act_on_a_live_session() {
    let world = World::new();
    world.host("pathward allow $OUT").fails("--always");
    let mut session = world.session("--deny $OUT/no");
    world.write("$OUT/no", "SECRET");
    let mut control = Control::watch(&world);
    session.post("print(read(OUT + '/x'))");
    control.event("question");
    world.host("pathward allow $OUT").ok();
    assert_eq!(session.reply(), "SECRET outside");
    drop(control);
    assert_eq!(session.value("read(OUT + '/no')"), "EACCES");
    assert_has(
        &world.host("pathward status; pathward grants; pathward revoke $OUT").ok(),
        &["1 blocked, 1 approved", "gates: external"],
    );
    assert_eq!(session.value("read(OUT + '/x')"), "EACCES");
}

#[test]
fn the_first_answer_wins_and_the_other_channels_withdraw() {
    let world = World::new();
    let pid_file = world.path("../../asker");
    let mut session = world.session(&format!("--ask-command 'echo $$ > {}; sleep 60'", pid_file.display()));
    let (mut first, mut second) = (Control::watch(&world), Control::watch(&world));
    session.post("print(read(OUT + '/x'))");
    let question = first.event("question");
    assert_eq!(second.event("question")["id"], question["id"]);
    until("the command asks", || world.read("../../asker").ends_with('\n'));
    assert_eq!(first.answer(&question, "once")["ok"], true);
    assert_eq!(second.event("closed")["id"], question["id"]);
    assert_eq!(second.answer(&question, "deny")["ok"], false);
    assert_eq!(session.reply(), "SECRET outside");
    until("the command is ended", || !std::path::Path::new("/proc").join(world.read("../../asker").trim()).exists());
    assert_eq!(
        world.host("stat -c %a ~/.local/state/pathward/sessions ~/.local/state/pathward/sessions/*").ok(),
        "700\n600"
    );
}

#[test]
fn approve_answers_a_mount_from_lines_of_input() {
    let world = World::new();
    world.host("echo inside > .env; mkdir ~/view; pathward mount . ~/view").quiet();
    let script = &SHELL.call("read_once_approved ~/view/.env");
    assert_has(&world.host(script).ok(), &["inside\n", "cat wants to read", "/proj/.env", "Environment files"]);
}

#[test]
fn a_waiting_process_can_be_ended_and_harmless_signals_leave_it_waiting() {
    let world = World::new();
    let mut session = world.session("").with(PYTHON);
    let mut control = Control::watch(&world);
    let waiter = Value::from(format!("exec {}", PYTHON.call("open_outside_with_handlers()")));
    for (ending, status) in [("9", "-9"), ("15", "-15"), ("2", "9"), ("", "0")] {
        session.py(&format!("child = subprocess.Popen({waiter}, shell=True)"));
        let question = control.event("question");
        assert_eq!(session.py("print(status_after_harmless_signals(child))"), "None");
        match ending {
            "" => drop(control.answer(&question, "once")),
            signal => drop(session.py(&format!("child.send_signal({signal})"))),
        }
        assert_eq!(session.value("child.wait(20)"), status);
    }
    assert_eq!(world.events(), ["blocked cancelled read /out/x", "allowed user read /out/x"]);
}

#[test]
fn work_goes_on_behind_a_thousand_questions_and_past_the_limit_comes_a_refusal() {
    let world = World::new();
    let _alone = world.take_machine();
    world.host("cd $OUT; seq 1000 | xargs touch").ok();
    let mut session = world.session("--ask-command 'exec sleep 600' --ask-timeout 600").with(PYTHON);
    session.py("openers = Openers()");
    session.py("openers.start(range(1, 1001))");
    until("all wait", || world.status()["waiting"] == 1000);
    assert_eq!(session.sh("mkdir d; echo fine > d/f; cat d/f; rm -r d"), "fine");
    session.py("openers.start([1] * 3100)");
    assert_eq!(session.value("set(openers.await_results(4))"), "{'EACCES'}");
    assert_has(&world.log()[0].to_string(), &["4096 requests are waiting"]);
    world.host("pathward allow $OUT").ok();
    assert_eq!(session.value("openers.await_results(4100).count(None)"), "4096");
}

#[test]
fn a_parked_change_holds_up_no_other_directory_nor_news_from_the_host() {
    let world = World::new();
    world.host("mkdir a b").ok();
    let mut session = world.session("").with(PYTHON);
    let mut control = Control::watch(&world);
    session.py("writer = start_writing_env()");
    let question = control.event("question");
    world.host("touch a/new b/new").ok();
    session.py("until(lambda: os.path.exists('b/new'))");
    control.answer(&question, "once");
    session.py("writer.join()");
    assert_eq!(session.value("sorted(os.listdir('a'))"), "['.env', 'new']");
}

#[test]
fn a_subagent_is_only_ever_tighter_and_is_named() {
    let world = World::new();
    world.policy(
        "path = [
            { match = 'src/', agent = 'reviewer', write = 'deny' },
            { match = 'docs', agent = 'helper', write = 'ask' },
        ]
        external = [{ match = '$OUT', agent = 'reviewer', read = 'allow' }]",
    );
    world.host("mkdir src docs").ok();
    let mut session = world.session(&world.answering("once"));
    let mut under = |agents: &[&str], script: &str| {
        session.sh(&(agents.iter().map(|name| format!("pathward run --agent {name} -- ")).collect::<String>() + script))
    };
    assert_has(&under(&["reviewer"], "touch src/a"), &["Permission denied"]);
    assert_has(&under(&["reviewer", "helper"], "touch docs/a src/a"), &["'src/a': Permission denied"]);
    assert_eq!([under(&["helper"], "touch src/b"), under(&[], "touch src/c docs/c")], ["", ""]);
    assert_has(&under(&["reviewer"], "pathward check write src/a"), &["deny inside"]);
    under(&["reviewer"], "cat $OUT/x");
    assert_eq!(
        world.questions().iter().map(|q| q["agent"].as_str().unwrap()).collect::<Vec<_>>(),
        ["helper", "reviewer"]
    );
    assert_eq!(world.log()[0]["agent"], "reviewer");
    assert_has(&under(&[], "pathward run --yolo -- true"), &["takes only --agent"]);
    world.run("--agent reviewer", "cat $OUT/x").quiet();
}

#[test]
fn saving_a_file_unchanged_asks_only_while_the_draft_can_still_be_written() {
    let world = World::new();
    world.policy("path = [{ match = './config', write = 'ask' }]");
    world.write("config", "same");
    let mut session = world.session("").with(PYTHON);
    session.py("draft = write_and_keep_open('draft', 'same')");
    assert_eq!(session.value("os.rename('draft', 'config')"), "EACCES");
    assert_eq!(session.value("(draft.close(), os.rename('draft', 'config'), read('config'))"), "(None, None, 'same')");
    assert!(!world.path("draft").exists());
}

#[test]
fn an_approve_that_is_waiting_gets_the_first_question_of_a_new_session() {
    let world = World::new();
    let script = &SHELL.call("start_approve_and_then_three_sessions");
    assert_eq!(world.host(script).quiet().lines().collect::<Vec<_>>(), ["SECRET outside"; 3]);
    world.run("", "cat $OUT/x").denied();
}

#[test]
fn a_session_that_ends_before_its_reply_uses_up_one_answer() {
    let world = World::new();
    let script = PYTHON.call("approve_two_sessions_that_hang_up(['once', 'deny'])");
    assert_eq!(world.host(&script).ok(), "once\ndeny");
}
