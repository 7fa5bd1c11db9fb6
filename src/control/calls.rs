//! Judges the tool calls that the agents' hooks report.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::io::Errno;

use crate::access::call::ToolTarget;
use crate::access::{Kind, RealPath, Subject};
use crate::command::tools::HookReport;
use crate::command::typed::{self, CommandContext};
use crate::policy::Action;
use crate::present::Explanation;
use crate::session::{ApprovalRequest, Judge, Lease, Need, NotAllowed, Session, explain_calls};
use crate::sys::wait::is_readable;

/// How often to check whether a hook that waits for an answer is still there.
const HANGUP_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The calls that one hook has reported: a tool call, and the commands in its text.
pub struct ReportedCalls<'a> {
    session: &'a Session,
    pid: u32,
    /// The name of the agent on whose behalf the call is made.
    agent: Option<String>,
    calls: Vec<Subject>,
}

impl<'a> ReportedCalls<'a> {
    pub fn new(session: &'a Session, pid: u32, report: HookReport) -> Self {
        let agent = report.tool.as_ref().and_then(|tool| tool.agent.clone());
        let mut reported = Self { session, pid, agent, calls: Vec::new() };
        let judge = reported.judge();
        let programs = session.rulebook.programs();
        let agent = RealPath::new_unchecked(RealPath::root().join(&judge.actor().process.exe));
        let surroundings =
            CommandContext { programs: &programs, agent, git_configs: judge.session_policy().sources().git_configs() };
        reported.calls = typed::calls(report, &surroundings).into_iter().map(Into::into).collect();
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

    /// Judges the calls, and asks if need be. The wait for an answer ends when the hook at the other end of `stream`
    /// leaves.
    pub fn enforce(&self, stream: &UnixStream) -> Result<(), Errno> {
        // The leases keep `once` answers alive until the calls have been judged again.
        let mut leases = Vec::new();
        loop {
            let judge = self.judge();
            let mut needs = judge.needs_of_named(&self.calls)?;
            needs.retain(|need| !is_asked_again_at_open(&judge, need));
            let request = match judge.decide(needs, &[]) {
                Ok(_) => return Ok(()),
                Err(NotAllowed::Fail(errno)) => return Err(errno),
                Err(NotAllowed::Ask(request)) => request,
            };
            drop(judge);
            let new_leases = self.wait_for_answer(request, stream)?;
            leases.extend(new_leases);
        }
    }

    fn wait_for_answer(&self, request: Box<ApprovalRequest>, stream: &UnixStream) -> Result<Vec<Lease>, Errno> {
        let id = self.session.questions.new_id();
        let (sender, answer) = mpsc::channel();
        self.session.questions.park(id, request, Box::new(move |result| drop(sender.send(result))));
        loop {
            match answer.recv_timeout(HANGUP_CHECK_INTERVAL) {
                Ok(result) => return result,
                // A waiting hook sends nothing, so a readable stream means that the hook has left.
                Err(RecvTimeoutError::Timeout) if is_readable(stream) => self.session.questions.cancel(id),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(Errno::ACCESS),
            }
        }
    }
}

/// Whether only a pi-permission-system config asks, about a tool's file. That config asks again when the file is
/// opened, so the call itself need not ask.
fn is_asked_again_at_open(judge: &Judge, need: &Need) -> bool {
    let Some(tool) = need.subject.call().and_then(|call| call.tool.as_ref()) else { return false };
    let ToolTarget::File(path) = &tool.target else { return false };
    let kind = if tool.common_name == "read" { Kind::Read } else { Kind::Write };
    let asks_too = |path: RealPath| judge.verdict(kind, &path, false).action != Action::Allow;
    need.verdict.asking.iter().all(|rule| rule.gate.is_from_pi_config())
        && judge.session_policy().sources().places.resolve(path.as_ref()).is_ok_and(asks_too)
}
