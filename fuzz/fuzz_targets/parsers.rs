//! Feeds one of pathward's parsers, chosen by `PARSER`. Any panic or hang is a fault.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use pathward::host::places::Places;
use pathward::access::{Boundary, HostPattern, Kind, Process, text};
use pathward::command::tools::Report;
use pathward::command::typed::{self, Surroundings};
use pathward::command::{Pattern, Prefix, Programs};
use pathward::network::{dns, names::Names, opening::Opening};
use pathward::policy::{self, Options, Sources, pattern};
use pathward::present::layout;
use pathward::terminal::Screen;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("PARSER names a parser"));
static HOME: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir_in("/dev/shm").unwrap());

fn load(name: &str, bytes: &[u8]) {
    let home = Boundary::from_entries(HOME.path().into());
    std::fs::write(home.join(name), bytes).unwrap();
    let places = Places { cwd: home.clone(), config: home.join("c"), state: home.join("s"), home: home.clone() };
    let options = Options { files: vec![home.join(name)], bare: true, ..Options::default() };
    if let Ok(policy) = Sources::gather(places, home.clone(), options).and_then(|sources| policy::load(&sources)) {
        let _ = (policy.judge(Kind::Write, &home.child("a/.env"), false), policy::lint::shadowed(&policy));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let lossy = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "pattern" => {
            let _ = pattern::parse(&lossy, &|name| (name.len() == 1).then(|| vec!["/a".into(), "b".into()]));
            let _ = pattern::parse_pi(&lossy, OsStr::new("/h"));
            let (glob, name) = lossy.split_once('\n').unwrap_or_default();
            pattern::matches_name(glob, name.as_ref());
        }
        "policy" => load("p.toml", bytes),
        "git" => drop(pathward::host::git_config::read_exactly(bytes)),
        "pi" => load("p.json", bytes),
        "shell" => {
            let around = Surroundings { programs: &Programs::default(), agent: Boundary::root(), git_configs: Vec::new() };
            let pattern = Pattern::parse(lossy.lines().next().unwrap_or_default(), true);
            for call in typed::calls(Report::of_command(&lossy), &around) {
                let _ = (Prefix::of_call_in_pi(&call), pattern.as_ref().map(|pattern| pattern.matches(&call.words)));
            }
        }
        "dns" => drop(dns::reply_to(bytes, &Names::default())),
        "opening" => {
            if let Opening::Http(request) = Opening::of(bytes) {
                let rewritten = request.rewritten("", b"");
                assert_eq!(rewritten.windows(4).position(|end| end == b"\r\n\r\n"), Some(rewritten.len() - 4));
            }
        }
        "host" => {
            if let Ok(pattern) = HostPattern::of_url(&lossy) {
                assert!(!pattern.to_string().contains(text::is_active));
                assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
        _ => {
            let line = text::inert(Process::command_line(bytes.split(|&byte| byte == 0).map(OsStr::from_bytes)));
            assert!(!line.contains(text::is_active));
            let mut screen = Screen::new((6, 20));
            let passed: Vec<u8> = bytes.chunks(7).flat_map(|chunk| screen.feed(chunk)).collect();
            assert_eq!([passed, screen.take_rest()].concat(), bytes);
            let _ = (screen.cover(&layout::wrap(&line, 18, 3)), screen.uncover());
        }
    }
});
