//! Tests of the two state machines, `Grants` and `Gateway`, with no mount and no waiting.

use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::select;

use super::gateway::{Gateway, MAX_WAITING, ParkOutcome, Waiter};
use super::grants::{AskContext, CommandDecision, Grants, Ownership, Settlement};
use super::need::{ApprovalRequest, Need};
use super::question::{Answer, Question};
use super::scope;
use crate::access::{Actor, Kind, Level, Location, ProcessId, RealPath, Subject, TopCommand};
use crate::host::places::Places;
use crate::journal::SessionInfo;
use crate::policy::{Action, Gate, Rule, Verdict};
use crate::testing::seeded;

const SECOND: Duration = Duration::from_secs(1);

fn path(text: &str) -> RealPath {
    RealPath::root().child(text)
}

/// Outside `/h/w` the external gate asks, and the path gate asks at and beneath each `.env` and `.husky`.
fn need(kind: Kind, text: &str, is_dir: bool) -> Need {
    let path = path(text);
    let mut verdict = Verdict::allow(Location::External);
    let mut ask = |gate, pattern: &str| {
        verdict.add(Action::Ask, &Arc::new(Rule { gate, pattern: pattern.into(), ..Rule::default() }))
    };
    if let Some(name) = text.split('/').rfind(|name| [".env", ".husky"].contains(name)) {
        ask(Gate::path(), name);
    }
    if !path.starts_with("/h/w") {
        ask(Gate::external(), "*");
    }
    Need::new(verdict, Subject::file(kind, &path, is_dir))
}

/// The process `pid`, within the top-level command whose pid is `command`.
fn actor(pid: u32, command: u32) -> Actor {
    let command = TopCommand { id: ProcessId { pid: command, started: 0 }, line: String::new(), is_agent: false };
    let mut actor = Actor { command: Some(command), ..Actor::default() };
    actor.process.pid = pid;
    actor
}

fn settle(grants: &Grants, need: &Need, actor: &Actor, now: Instant) -> Settlement {
    grants.settle(need, AskContext { actor, ownership: Ownership::Foreign, ancestry: Vec::new(), yolo: false }, now)
}

/// The question about one need, with its request. The home is `/h`, and the workspace `/h/w`.
fn question(need: Need) -> (Question, Arc<ApprovalRequest>) {
    let request = ApprovalRequest { needs: vec![need], actor: actor(1, 1), epoch: 0 };
    let places = Places { home: path("/h"), cwd: path("/h/w"), config: "/h/c".into(), state: "/h/s".into() };
    let offer = scope::offer(&request, &places, &places.cwd);
    (Question::new(&request, offer, &SessionInfo::begin(places.cwd, String::new()), SECOND), request.into())
}

#[test]
fn once_is_for_one_process_and_level_until_two_seconds_after_its_last_use() {
    let mut grants = Grants::default();
    let start = Instant::now() + 1000 * SECOND;
    let read = need(Kind::Read, "/o/x", false);
    let lease = grants.allow_once(1, &read, start);
    let later = start + 60 * SECOND;
    assert!(settle(&grants, &read, &actor(1, 1), later).allows());
    assert!(!settle(&grants, &read, &actor(2, 1), later).allows());
    assert!(!settle(&grants, &need(Kind::Write, "/o/x", false), &actor(1, 1), later).allows());
    drop(lease);
    assert!(settle(&grants, &read, &actor(1, 1), later + SECOND).allows());
    assert!(!settle(&grants, &read, &actor(1, 1), later + 4 * SECOND).allows());
}

#[test]
fn an_answer_for_a_command_keeps_to_its_rule_level_and_command() {
    let mut grants = Grants::default();
    let now = Instant::now();
    let id = ProcessId { pid: 1, started: 0 };
    grants.answer_command(id, &need(Kind::Read, "/o/x", false), &CommandDecision::Allow(Level::Read));
    let passes = |grants: &Grants, kind, text, command| {
        settle(grants, &need(kind, text, false), &actor(7, command), now).allows()
    };
    assert!(passes(&grants, Kind::Read, "/p/y", 1));
    assert!(!passes(&grants, Kind::Read, "/p/y", 2) && !passes(&grants, Kind::Write, "/p/y", 1));
    assert!(!passes(&grants, Kind::Read, "/p/.env", 1));
    grants.drop_expired(&[id], now);
    assert!(!passes(&grants, Kind::Read, "/p/y", 1));
}

#[test]
fn an_answer_for_a_command_holds_only_where_the_cited_rule_asks() {
    for decision in [CommandDecision::Allow(Level::Read), CommandDecision::Refuse(None)] {
        let mut grants = Grants::default();
        grants.answer_command(ProcessId { pid: 1, started: 0 }, &need(Kind::Read, "/o/.env", false), &decision);
        let is_open = |text| {
            matches!(settle(&grants, &need(Kind::Read, text, false), &actor(7, 1), Instant::now()), Settlement::Open)
        };
        assert_eq!(["/p/.env", "/h/w/.env", "/o/x", "/o/.husky"].map(is_open), [false, false, true, true]);
    }
}

#[test]
fn refusing_a_read_refuses_a_change_until_it_is_revoked() {
    let mut grants = Grants::default();
    let now = Instant::now();
    let write = need(Kind::Write, "/o/x", false);
    grants.refuse(&[need(Kind::Read, "/o/x", false)], Some("no".into()));
    assert!(matches!(settle(&grants, &write, &actor(1, 1), now), Settlement::Refused(Some(_))));
    assert_eq!(grants.revoke(&super::Revocation::Beneath(path("/o"))), 1);
    assert!(matches!(settle(&grants, &write, &actor(1, 1), now), Settlement::Open));
}

fn park(gateway: &mut Gateway<()>, id: u64, text: &str, deadline: Instant) -> ParkOutcome<()> {
    let (question, request) = question(need(Kind::Read, text, false));
    gateway.park(Waiter { id, request, resume: (), is_interrupted: false }, question, deadline)
}

#[test]
fn like_requests_share_a_question_until_the_last_has_left_or_its_time_is_up() {
    let mut gateway = Gateway::new();
    let start = Instant::now();
    assert!(matches!(park(&mut gateway, 1, "/o/x", start + SECOND), ParkOutcome::Asked));
    assert!(matches!(park(&mut gateway, 2, "/o/x", start + 9 * SECOND), ParkOutcome::Joined));
    assert!(matches!(park(&mut gateway, 3, "/o/y", start + 9 * SECOND), ParkOutcome::Asked));
    assert!(gateway.interrupt(1) && !gateway.interrupt(4));
    assert_eq!((gateway.release(|waiter| waiter.is_interrupted).len(), gateway.ids()), (1, vec![1, 2]));
    assert!(gateway.expire(start).is_empty());
    assert_eq!((gateway.expire(start + SECOND)[0].id, gateway.ids()), (2, vec![2]));
    assert_eq!((gateway.close(2).len(), gateway.close(2).len()), (1, 0));
}

#[test]
fn past_the_limit_a_request_is_handed_back() {
    let mut gateway = Gateway::new();
    let now = Instant::now();
    let (question, request) = question(need(Kind::Read, "/o/x", false));
    for id in 0..=MAX_WAITING as u64 {
        let waiter = Waiter { id, request: request.clone(), resume: (), is_interrupted: false };
        assert_eq!(
            matches!(gateway.park(waiter, question.clone(), now), ParkOutcome::TooMany(_)),
            id == MAX_WAITING as u64
        );
    }
}

fn any_need() -> impl Strategy<Value = Need> {
    let names = prop::collection::vec(select(&["a", ".env", ".husky"][..]), 1..3);
    (select(&Kind::FILE_KINDS[..]), select(&["/h/w", "/h", "/h/.cache", "/o/a"][..]), names, any::<bool>())
        .prop_map(|(kind, top, names, is_dir)| need(kind, &format!("{top}/{}", names.join("/")), is_dir))
        .prop_filter("it must ask", |need| need.verdict.action == Action::Ask)
}

proptest! {
    #![proptest_config(seeded(1000))]

    /// The expectation is read from the prompt's words, and not from the grant. A gate that did not ask is not answered.
    #[test]
    fn a_grant_allows_exactly_what_its_prompt_displayed(asked in any_need(), step in 0..4usize, others in prop::collection::vec(any_need(), 20)) {
        let question = question(asked.clone()).0;
        let chosen = if step < 3 { question.scopes.get(step).cloned() } else { None };
        let shown = question.grant_for(chosen.as_ref().unwrap_or(&question.scope)).unwrap();
        let words = shown.describe(&path("/none"));
        let is_cautioned = shown.caution().is_some();
        let mut grants = Grants::default();
        grants.add(question.grant_of(&Answer::Session { scope: chosen, host: None }).unwrap().unwrap());

        let (verbs, place) = words.split_at(words.find('/').unwrap());
        for other in others.iter().chain([&asked]) {
            let at = other.subject.path();
            let by_name = other.gates().iter().any(|gate| !gate.is_external);
            let is_displayed = (other.subject.level() == Level::Read || verbs.contains("change"))
                && (**at == *path(place) || (verbs.contains("all in") && at.starts_with(place)))
                && (!by_name || is_cautioned || at == asked.subject.path())
                && other.gates().iter().all(|gate| asked.gates().contains(gate));
            prop_assert_eq!(settle(&grants, other, &actor(9, 9), Instant::now()).allows(), is_displayed, "{}", words);
        }
        prop_assert!(settle(&grants, &asked, &actor(9, 9), Instant::now()).allows());
    }
}
