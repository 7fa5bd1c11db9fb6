//! Judges the tool calls that the agents' hooks report.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::io::Errno;

use crate::access::call::Target;
use crate::access::{Boundary, Kind, Subject};
use crate::command::tools::Report;
use crate::command::typed::{self, Surroundings};
use crate::policy::Action;
use crate::present::Explanation;
use crate::session::{Judge, Lease, Need, Request, Session, Stop, explain_calls};
use crate::sys::wait::is_readable;

/// How often to look whether a hook that waits for an answer is still there.
const CHECK: Duration = Duration::from_millis(200);

/// What one hook has reported.
pub struct Reported<'a> {
    session: &'a Session,
    pid: u32,
    agent: Option<String>,
    calls: Vec<Subject>,
}

impl<'a> Reported<'a> {
    pub fn new(session: &'a Session, pid: u32, report: Report) -> Self {
        let agent = report.tool.as_ref().and_then(|tool| tool.agent.clone());
        let mut reported = Self { session, pid, agent, calls: Vec::new() };
        let (judge, programs) = (reported.judge(), session.rulebook.programs());
        let agent = Boundary::from_entries(Boundary::root().join(&judge.actor().process.exe));
        let around = Surroundings { programs: &programs, agent, git_configs: judge.base().sources().git_configs() };
        reported.calls = typed::calls(report, &around).into_iter().map(Into::into).collect();
        reported
    }

    fn judge(&self) -> Judge<'a> {
        self.session.judge_for(self.pid).for_hook(self.agent.as_deref())
    }

    pub fn explain(&self) -> Option<Explanation> {
        let judge = self.judge();
        explain_calls(self.calls.iter().map(|call| judge.need(call.clone())), |need| judge.settle(need), "a grant")
    }

    /// Logs a call that the agent has turned down itself, if a rule denies it. Nobody is asked.
    pub fn note_missed(&self) -> Result<(), Errno> {
        self.judge().needs_of_named(&self.calls).map(drop)
    }

    /// Waits for an answer if it takes one, but no longer than the hook stays at the other end of `stream`.
    pub fn enforce(&self, stream: &UnixStream) -> Result<(), Errno> {
        // They keep a `once` alive for the next round.
        let mut leases = Vec::new();
        loop {
            let judge = self.judge();
            let mut needs = judge.needs_of_named(&self.calls)?;
            needs.retain(|need| !is_left_to_files(&judge, need));
            let request = match judge.decide(needs, &[]) {
                Ok(_) => return Ok(()),
                Err(Stop::Fail(errno)) => return Err(errno),
                Err(Stop::Ask(request)) => request,
            };
            drop(judge);
            leases.extend(self.wait_for_answer(request, stream)?);
        }
    }

    fn wait_for_answer(&self, request: Box<Request>, stream: &UnixStream) -> Result<Vec<Lease>, Errno> {
        let (id, (sender, answer)) = (self.session.questions.new_id(), mpsc::channel());
        self.session.questions.park(id, request, Box::new(move |result| drop(sender.send(result))));
        loop {
            match answer.recv_timeout(CHECK) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if is_readable(stream) => self.session.questions.cancel(id),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Errno::ACCESS),
            }
        }
    }
}

/// Whether a pi-permission-system config asks about a tool's file, which it does again when that is opened.
fn is_left_to_files(judge: &Judge, need: &Need) -> bool {
    let Some(tool) = need.subject.call().and_then(|call| call.tool.as_ref()) else { return false };
    let Target::File(path) = &tool.target else { return false };
    let kind = if tool.common_name == "read" { Kind::Read } else { Kind::Write };
    let asks_too = |path: Boundary| judge.verdict(kind, &path, false).action != Action::Allow;
    need.verdict.asking.iter().all(|rule| rule.gate.is_of_pi())
        && judge.base().sources().places.resolve(path.as_ref()).is_ok_and(asks_too)
}
