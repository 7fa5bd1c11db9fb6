//! Feeds one of pathward's parsers, chosen by `PARSER`. Any panic or hang is a fault.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::time::Instant;

use pathward::access::{HostPattern, Kind, Process, RealPath, secrets, text};
use pathward::command::tools::{HookReport, ShellTools};
use pathward::command::typed::{self, CommandContext};
use pathward::command::{CommandPattern, CommandPrefix, Programs};
use pathward::history::store::Store;
use pathward::history::view::{self, Changes, ChangesFormat, ChangesRequest};
use pathward::host::places::Places;
use pathward::host::{git_config, includes};
use pathward::inspect::{credentials, keys};
use pathward::network::dns;
use pathward::network::names::StandInAddresses;
use pathward::network::opening::Opening;
use pathward::policy::load::pi::frontmatter;
use pathward::policy::{self, PolicyOptions, PolicySources, pattern};
use pathward::present::layout;
use pathward::prompt::input::InputParser;
use pathward::prompt::paste;
use pathward::terminal::Screen;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a parser"));
/// scripts/fuzz.sh makes this directory, and removes it afterwards.
static HOME: LazyLock<RealPath> =
    LazyLock::new(|| RealPath::new_unchecked(std::env::var_os("SCRATCH").expect("SCRATCH names a directory").into()));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "pattern" => path_pattern(&text),
        "policy" => policy_file("p.toml", bytes),
        "pi" => policy_file("p.json", bytes),
        "frontmatter" => drop(frontmatter::permission_in(&text)),
        "git" => drop(git_config::read_exactly(bytes)),
        "settings" => settings(bytes),
        "shell" => shell(&text),
        "event" => hook_event(bytes),
        "dns" => drop(dns::reply_to(bytes, &StandInAddresses::default())),
        "opening" => opening(bytes),
        "host" => host_pattern(&text),
        "journal" => journal(bytes),
        "keys" => typed_keys(bytes),
        "text" => terminal_text(bytes),
        unknown => panic!("there is no parser {unknown}"),
    }
});

fn places() -> Places {
    Places { cwd: HOME.clone(), config: HOME.join("c"), state: HOME.join("s"), home: HOME.clone() }
}

fn write_file(name: &str, bytes: &[u8]) -> RealPath {
    let path = HOME.child(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

fn path_pattern(text: &str) {
    let _ = pattern::parse(text, &|name| (name.len() == 1).then(|| vec!["/a".into(), "b".into()]));
    let _ = pattern::parse_pi(text, OsStr::new("/h"));
    let (glob, name) = text.split_once('\n').unwrap_or_default();
    pattern::matches_name(glob, name.as_ref());
}

fn policy_file(name: &str, bytes: &[u8]) {
    let files = vec![write_file(name, bytes).to_path_buf()];
    let options = PolicyOptions { files, bare: true, ..PolicyOptions::default() };
    let sources = PolicySources::gather(places(), HOME.clone(), options);
    if let Ok(policy) = sources.and_then(|sources| policy::load(&sources)) {
        let _ = policy.judge(Kind::Write, &HOME.child("a/.env"), false);
        let _ = policy::lint::shadowed(&policy);
    }
}

/// The settings of agents, of package managers and of ssh.
fn settings(bytes: &[u8]) {
    credentials::may_be_in(&write_file("settings", bytes));
    // With no slash, an `Include` cannot search the rest of the machine.
    let without_slashes: Vec<u8> = bytes.iter().copied().filter(|byte| *byte != b'/').collect();
    includes::of_ssh(&write_file("ssh", &without_slashes), &places());
    keys::is_unfinished_json(bytes);
    if let Some(value) = keys::json(bytes).or_else(|| keys::toml(bytes)) {
        assert!(keys::are_unchanged(&["hooks".into(), "*.env.*".into(), "a.b=true".into()], &value, &value));
    }
}

fn calls_of(report: HookReport) -> Vec<pathward::access::Call> {
    let programs = Programs::default();
    typed::calls(report, &CommandContext { programs: &programs, agent: RealPath::root(), git_configs: Vec::new() })
}

fn shell(text: &str) {
    secrets::mask(text);
    let pattern = CommandPattern::parse(text.lines().next().unwrap_or_default(), true);
    for call in calls_of(HookReport::of_command(text)) {
        let _ = CommandPrefix::of_call_in_pi(&call);
        if let Ok(pattern) = &pattern {
            pattern.matches(&call.words);
        }
    }
}

fn hook_event(bytes: &[u8]) {
    if let Some(event) = keys::json(bytes) {
        calls_of(HookReport::of_event(&event, &ShellTools::default()).limited_to(200));
    }
}

fn opening(bytes: &[u8]) {
    if let Opening::Http(request) = Opening::of(bytes) {
        let rewritten = request.rewritten("", b"");
        assert_eq!(rewritten.windows(4).position(|end| end == b"\r\n\r\n"), Some(rewritten.len() - 4));
    }
}

fn host_pattern(url: &str) {
    if let Ok(pattern) = HostPattern::of_url(url) {
        assert!(!pattern.to_string().contains(text::is_unsafe_to_print));
        assert_eq!(pattern.to_string().parse(), Ok(pattern));
    }
}

/// Reads a history whose journal is `bytes`, and shows it in each format. Nothing is undone.
fn journal(bytes: &[u8]) {
    let store = Store::of(&places());
    let folder = store.history("fuzzed");
    std::fs::create_dir_all(folder.journal().parent().unwrap()).unwrap();
    std::fs::write(folder.journal().with_file_name("label"), include_str!("../tests/data/history-v1/label")).unwrap();
    std::fs::write(folder.journal(), bytes).unwrap();
    folder.session().unwrap();
    let Ok(mut changes) = Changes::read(&store, &folder, false, None, &HOME) else { return };
    for form in [ChangesFormat::Summary, ChangesFormat::Steps, ChangesFormat::Diff, ChangesFormat::Json] {
        let request = ChangesRequest { form, paths: Vec::new(), from: None, is_for_terminal: true, has_colour: false };
        let _ = view::write(&mut changes, &request, &|_| true, &mut std::io::sink());
    }
}

fn typed_keys(bytes: &[u8]) {
    let mut parser = InputParser::default();
    for chunk in bytes.chunks(7) {
        parser.split(chunk, Instant::now());
    }
    paste::readings(bytes);
}

fn terminal_text(bytes: &[u8]) {
    let line = text::inert(Process::command_line(bytes.split(|&byte| byte == 0).map(OsStr::from_bytes)));
    assert!(!line.contains(text::is_unsafe_to_print));
    let mut screen = Screen::new((6, 20));
    let passed: Vec<u8> = bytes.chunks(7).flat_map(|chunk| screen.feed(chunk)).collect();
    assert_eq!([passed, screen.take_rest()].concat(), bytes);
    let _ = screen.cover(&layout::wrap(&line, 18, 3));
    let _ = screen.uncover();
}
