//! Questions in the terminal that the agent is using, on a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::num::NonZeroU16;
use std::process::Child;
use std::time::Duration;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/terminal.py"));
const SHELL: Shell = Shell(include_str!("../programs/terminal.sh"));

struct Terminal {
    master: File,
    child: Child,
    parser: vt100::Parser,
    bells: usize,
}

impl Terminal {
    fn start(world: &World, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        termios::tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let inside = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        let child = world.shell(&["--ctty"], script).stdin(inside()).stdout(inside()).stderr(inside()).spawn().unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let parser = vt100::Parser::new(NonZeroU16::new(24).unwrap(), NonZeroU16::new(100).unwrap(), 0);
        Self { master: master.into(), child, parser, bells: 0 }
    }

    fn screen(&mut self) -> String {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = rustix::io::read(&self.master, &mut buffer) {
            self.bells += buffer[..length].iter().filter(|&&byte| byte == 7).count();
            self.parser.process(&buffer[..length]);
        }
        self.parser.screen().contents()
    }

    #[track_caller]
    fn see(&mut self, text: &str) -> String {
        self.await_screen(text, |screen| screen.contains(text))
    }

    #[track_caller]
    fn await_screen(&mut self, what: &str, is_awaited: impl Fn(&str) -> bool) -> String {
        let start = std::time::Instant::now();
        while !is_awaited(&self.screen()) {
            assert!(start.elapsed() < Duration::from_secs(20), "{what:?} never showed:\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(10));
        }
        self.screen()
    }

    fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Keys are dropped for a moment after a question, so this repeats them as a person would.
    #[track_caller]
    fn send_until(&mut self, keys: &str, has_arrived: impl Fn() -> bool) {
        until("the keys arrive", || {
            self.send(keys);
            std::thread::sleep(Duration::from_millis(200));
            has_arrived()
        });
    }

    #[track_caller]
    fn answer(&mut self, key: &str) {
        self.see("[o] once");
        self.send(key);
    }

    fn modes(&self) -> String {
        format!("{:?}", termios::tcgetattr(&self.master).unwrap())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn typing_answers_nothing_and_the_screen_comes_back() {
    let world = World::new();
    let mut terminal = Terminal::start(&world, &format!("exec pathward run -- {}", PYTHON.call("full_screen()")));
    terminal.see("row 24");
    let before = (terminal.parser.screen().state_formatted(), terminal.modes());
    terminal.send("so!");
    let question = terminal.see("wants to read");
    assert_has(
        &question,
        &["row 1\n", "python3", "/out/x", "outside the workspace", "default.external", "left", "scope"],
    );
    for _ in 0..12 {
        terminal.send("sod");
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!((world.read("result"), terminal.bells), (String::new(), 1));
    terminal.answer("o");
    until("the read", || world.read("result") == "SECRET outside\n");
    terminal.see("row 24");
    until("the screen is back", || (terminal.screen(), terminal.parser.screen().state_formatted()).1 == before.0);
    assert_eq!(terminal.modes(), before.1);
    terminal.send(".");
    terminal.see(&format!("typed=so{};", "sod".repeat(12)));
}

#[test]
fn the_program_can_neither_draw_over_a_question_nor_answer_it() {
    let world = World::new();
    let script = SHELL.call("read_outside_beside ") + &PYTHON.call("meddle()");
    let mut terminal = Terminal::start(&world, &format!("exec pathward run -- sh -c {}", quote(&script)));
    terminal.see("[o] once");
    world.write("asked", "");
    until("the meddling", || world.path("meddled").exists());
    std::thread::sleep(Duration::from_millis(600));
    assert!(!terminal.see("cat wants to read").contains("scribble"));
    terminal.answer("r");
    terminal.see("reason:");
    terminal.send("not that one\r");
    assert_has(&terminal.see("over"), &["scribble", "Permission denied"]);
    assert_eq!(world.log()[0]["reason"], "not that one");
}

#[test]
fn the_scope_can_be_widened_and_narrowed() {
    let world = World::new();
    world.host("mkdir -p $OUT/a/b; touch $OUT/a/b/f $OUT/a/g").ok();
    let mut terminal =
        Terminal::start(&world, "exec pathward run -- sh -c 'cat $OUT/a/b/f $OUT/a/g; echo over; sleep 60'");
    for (key, scope) in [("-", "/out/a/b/f\n│ [o]"), ("+", "/out/a/b\n│ [o]"), ("\x1b[A", "/out/a\n│ [o]")] {
        terminal.answer(key);
        terminal.see(scope);
    }
    terminal.send("a\r");
    terminal.see("over");
    assert_has(&world.host("pathward grants").ok(), &["always", "/out/a  "]);
}

#[test]
fn after_a_timeout_nothing_is_asked_until_a_key_is_pressed() {
    let world = World::new();
    world.host("touch $OUT/y $OUT/z").ok();
    let script = "cat $OUT/x $OUT/y; echo away; read line; cat $OUT/z; echo over; sleep 60";
    let mut terminal = Terminal::start(&world, &format!("exec pathward run --ask-timeout 1 -- sh -c '{script}'"));
    terminal.see("away");
    terminal.send_until("\r", || world.log().len() > 2);
    terminal.see("over");
    assert_eq!(
        world.events(),
        ["blocked timeout read /out/x", "blocked unavailable read /out/y", "blocked timeout read /out/z"]
    );
}

#[test]
fn job_control_resizing_and_interrupting_work_as_without_the_guard() {
    let world = World::new();
    world.write("job", SHELL.call("report_resizes"));
    let mut terminal = Terminal::start(&world, "PS1='ready> ' exec bash --norc");
    terminal.see("ready>");
    terminal.send("stty -g > before; pathward run -- sh job\r");
    terminal.see("up2");
    termios::tcsetwinsize(&terminal.master, Winsize { ws_row: 24, ws_col: 90, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    terminal.see("24 90");
    terminal.send("\x1a");
    terminal.see("Stopped");
    terminal.send("fg\r");
    until("the job is back", || world.host("pathward status").stdout.contains("waiting"));
    terminal.send("it\r");
    terminal.see("cat wants to read");
    terminal.send("\x03");
    terminal.see("Permission denied");
    terminal.send("\x03");
    assert_has(&terminal.see("blocked 1 access"), &["gotit"]);
    terminal.send("echo status$?; stty -g | cmp - before && echo same$((2+2))\r");
    assert_has(&terminal.see("same4"), &["status130"]);
}

#[test]
fn a_pipeline_still_gets_its_questions_and_its_lines() {
    let world = World::new();
    let script = "pathward run --no-network -- sh -c 'echo up; read line; echo got $line; cat $OUT/x' |
            tr a-z A-Z > piped; cat piped
        echo | pathward run -- cat $OUT/x > piped 2>&1; cat piped; sleep 60";
    let mut terminal = Terminal::start(&world, script);
    until("the session", || !world.status().is_null());
    terminal.send("word\r");
    terminal.answer("o");
    assert_eq!(terminal.see("SECRET OUTSIDE").trim(), "word\nUP\nGOT WORD\nSECRET OUTSIDE");
    terminal.answer("o");
    terminal.see("SECRET outside");
}

#[test]
fn a_killed_guard_leaves_the_terminal_usable() {
    let world = World::new();
    let mut terminal = Terminal::start(
        &world,
        &format!("echo go; read line; pathward run -- {}; sleep 60", PYTHON.call("full_screen()")),
    );
    terminal.see("go");
    let before = terminal.modes();
    terminal.send("\r");
    terminal.see("row 24");
    world.host(&format!("kill -KILL {}", world.status()["pid"])).ok();
    until("the modes are back", || terminal.modes() == before);
    until("the first screen is back", || terminal.screen().starts_with("go"));
}

#[test]
fn approve_shows_all_sessions_with_their_refusals() {
    let world = World::new();
    world.host("echo SECRET > key; mkdir ~/view; pathward mount --deny key . ~/view").quiet();
    let mut session = world.session("");
    let mut terminal = Terminal::start(&world, "exec pathward approve");
    terminal.see("2 live sessions");
    world.host("cat ~/view/key").denied();
    assert_has(&terminal.see("~/proj/key"), &["denied by policy"]);
    session.post("print(read(OUT + '/x'))");
    terminal.answer("s");
    assert_eq!(session.reply(), "SECRET outside");
    terminal.send("q");
    until("it quits", || terminal.child.try_wait().unwrap().is_some());
}

#[test]
fn a_hostile_name_stays_text_in_a_question() {
    let world = World::new();
    let mut terminal =
        Terminal::start(&world, &format!("exec pathward run -- {}", python(r"write(OUT + '/a\x1b[2J\r\u202eb', '')")));
    assert_has(&terminal.see("[o] once"), &["wants to create or change", r"/out/a\x1b[2J\r\u{202e}b"]);
}

#[test]
fn no_key_reaches_a_dialog_that_the_user_cannot_see() {
    for (typed, answer) in [("y", "o"), ("\r", "\x1b"), ("yes please\r", "\x03")] {
        let world = World::new();
        let mut terminal = Terminal::start(&world, &format!("exec pathward run -- {}", PYTHON.call("own_dialog()")));
        terminal.see("[o] once");
        world.write("asked", "");
        until("the dialog", || world.path("drawn").exists());
        terminal.send(typed);
        terminal.see("and is dropped");
        terminal.answer(answer);
        terminal.see("what you typed was dropped");
        terminal.see("Run it?");
        terminal.send_until("n", || !world.read("key").is_empty());
        let event = if answer == "o" { "allowed user read /out/x" } else { "blocked user read /out/x" };
        assert_eq!((world.read("key"), world.events()), ("n".into(), vec![event.into()]));
    }
}

#[test]
fn a_key_that_was_on_its_way_does_not_reach_a_dialog_that_has_just_come_into_view() {
    let first_key_to_arrive = |pipe: &str| {
        let world = World::new();
        let mut terminal = Terminal::start(&world, &format!("pathward run -- {} {pipe}", PYTHON.call("own_dialog()")));
        terminal.see("[o] once");
        world.write("asked", "");
        until("the dialog", || world.path("drawn").exists());
        terminal.answer("o");
        terminal.await_screen("the dialog", |screen| !screen.contains('│') && !screen.contains("is settled"));
        terminal.send("y");
        terminal.send_until("n", || !world.read("key").is_empty());
        assert_eq!(world.log().len(), 1);
        world.read("key")
    };
    // A busy machine may send the `y` after the 0.6 s in which keys are dropped. With no such pause, it would always
    // arrive.
    for pipe in ["", "| cat"] {
        assert!((0..5).any(|_| first_key_to_arrive(pipe) == "n"), "the key arrived each time");
    }
}

#[test]
fn a_paste_that_is_dropped_grants_nothing_and_ctrl_c_denies_in_a_reason_too() {
    let world = World::new();
    world.write("$OUT/y", "");
    let mut terminal = Terminal::start(&world, &format!("exec pathward run -- {}", PYTHON.call("own_dialog()")));
    terminal.see("[o] once");
    world.write("asked", "");
    until("the dialog", || world.path("drawn").exists());
    terminal.send(&format!("\x1b[200~{}\x1b[201~", world.path("$OUT/y").display()));
    terminal.see("and is dropped");
    terminal.answer("r");
    terminal.see("reason:");
    terminal.send("\x03");
    terminal.see("Run it?");
    let grants = world.host("pathward grants").ok();
    assert!(grants.contains("/out/x") && !grants.contains("/out/y"), "{grants}");
}

#[test]
fn a_long_diff_can_be_scrolled_in_the_terminal_and_is_printed_by_approve() {
    let world = World::new();
    let lines: Vec<String> = (1..=40).map(|number| format!("line {number}\n")).collect();
    world.write("long", format!("\x1b[2J{}end\n{}", "wide ".repeat(30), lines.concat()));
    let mut terminal = Terminal::start(&world, "exec pathward run -- sh -c 'cat long > .envrc; echo over; sleep 60'");
    let first = terminal.see("[o] once");
    assert_has(&first, &["cat wants to create or change", r"+\x1b[2Jwide", "wide end\n", "+line 1\n", "page 1 of"]);
    assert!(!first.contains("line 40"));
    for _ in 0..9 {
        terminal.send("\x1b[6~");
        std::thread::sleep(Duration::from_millis(50));
    }
    terminal.see("+line 40\n");
    assert_has(&world.host("echo once | pathward approve").ok(), &[r"+\x1b[2Jwide", "+line 1\n", "+line 40\n"]);
    terminal.see("over");
    assert_eq!(world.read(".envrc"), world.read("long"));
}

#[test]
fn a_long_command_does_not_cut_the_meaning_of_the_answer_that_covers_it() {
    let world = World::new();
    let command = format!("cat $OUT/x {}", "and-a-long-name".repeat(20));
    let mut terminal = Terminal::start(&world, &format!("exec pathward run -- sh -c '{command}; sleep 60'"));
    assert_has(&terminal.see("[o] once"), &["all that this rule asks (c: only reading), until this ends: cat "]);
}

#[test]
fn a_small_terminal_shows_the_scope_and_the_keys() {
    let world = World::new();
    world.write(".env", "SECRET");
    let script = "stty rows 10 cols 40; exec pathward run -- sh -c 'cat .env; sleep 60'";
    let mut terminal = Terminal::start(&world, script);
    terminal.see("[d] deny");
    terminal.send("+");
    assert_has(&terminal.see("mind"), &["scope", "[o] once", "[d] deny"]);
}

#[test]
fn trust_asks_before_it_loosens() {
    let world = World::new();
    world.write(".pathward.toml", "default.external = 'allow'");
    for (answer, said, code) in [("\r", "nothing was trusted", 1), ("y\r", "Trusted.", 0)] {
        let mut terminal = Terminal::start(&world, "pathward trust; sleep 60");
        terminal.see("Trust it?");
        terminal.send(answer);
        terminal.see(said);
        assert_eq!(world.run("", "cat $OUT/x").code, code);
    }
}

#[test]
fn a_pasted_path_can_be_read_also_from_the_hosts_tmp() {
    let (world, tmp) = (World::new(), tempfile::tempdir_in("/tmp").unwrap());
    for name in ["my shot.png", ".env", "other"] {
        std::fs::write(tmp.path().join(name), "picture").unwrap();
    }
    let reader = PYTHON.call("read_each_named_file()");
    let mut terminal = Terminal::start(&world, &format!("exec pathward run --no-ask -- {reader}"));
    terminal.see("ready");
    let (tmp, out) = (tmp.path().display(), world.path("$OUT/x").display().to_string());
    let paste = |text: &str| format!("\x1b[200~{text}\x1b[201~\r");
    for (keys, result) in [
        (format!("{out}\r"), "0: EACCES"),
        (paste(&format!("look {out}")), "1: EACCES"),
        (paste(&format!("{out} # is private")), "2: EACCES"),
        (paste(&out), "3: SECRET outside"),
        (paste(&format!("{tmp}/my shot.png")), "4: picture"),
        (paste(&format!("{tmp}/.env")), "5: EACCES"),
        (format!("{tmp}/other\r"), "6: ENOENT"),
    ] {
        terminal.send(&keys);
        terminal.see(result);
    }
    terminal.send("\x04");
    until("the end", || terminal.child.try_wait().unwrap().is_some());
    assert_eq!(world.run("", "ls -A /tmp").quiet(), "");
}

#[test]
fn a_question_about_a_command_shows_it_masked_and_inert_with_its_scope() {
    let world = crate::commands::with_remote(crate::commands::ASK_PUSH);
    let script = r#"git -c http.token=abc -c "a.b=$(printf '\033[2J')" push -q; echo status $?; sleep 60"#;
    let mut terminal = Terminal::start(&world, &format!("exec pathward run -- sh -c {}", quote(script)));
    let question = terminal.see("[o] once");
    assert_has(
        &question,
        &["wants to run", r"http.token=***' -c 'a.b=\x1b[2J' push", "It publishes.", "run git push …"],
    );
    terminal.answer("s");
    terminal.see("status 0");
}

#[test]
fn a_question_about_a_host_can_be_widened_to_its_domain_and_saved_for_every_workspace() {
    let lab = lab::Lab::new();
    let script = "curl -s a.example.test; curl -s https://b.example.test; sleep 60";
    let mut terminal = Terminal::start(&lab, &format!("exec pathward run --guard-network -- sh -c {}", quote(script)));
    assert_has(&terminal.see("[o] once"), &["curl wants to connect to", "a.example.test:80", "[e] always, in every"]);
    terminal.answer("+");
    terminal.see("a.example.test, on any port");
    terminal.answer("+");
    terminal.see("example.test and its subdomains");
    terminal.answer("e");
    terminal.see("b.example.test at 203.0.113.10");
    assert_has(&lab.host("pathward grants").ok(), &["everywhere", "example.test and its subdomains"]);
}
