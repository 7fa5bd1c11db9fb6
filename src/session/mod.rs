//! The session: the policy in force, the answers so far, the open questions and the log.
//!
//! [`Session`] only holds the parts together. Each part has its own locks. Where two are held at once, the order is:
//!
//! - `Questions::gateway`, and then the list of `Channels`, `Answers::grants`, or whatever the answers' observer takes;
//! - `Answers::grants`, and then the time of a `once` answer's last use;
//! - `Rulebook::update_lock`, and then whatever the rulebook's callbacks take.

mod alarm;
mod answers;
mod approvals;
mod channel;
mod edits;
mod explain;
mod gateway;
mod grant;
mod grants;
mod judge;
mod need;
mod own;
mod question;
mod questions;
mod recorder;
mod rules;
pub mod saved;
pub mod scope;
mod subagent;
#[cfg(test)]
mod tests;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use answers::Answers;
pub use channel::{Channel, ChannelEvent};
pub use edits::EditDetector;
pub use explain::{explain, explain_calls};
pub use grant::{Grant, GrantOrRefusal, Lifetime, NamedTarget, Revocation};
pub use grants::Lease;
pub use judge::{Judge, NotAllowed, Pass};
pub use need::{ApprovalRequest, Need};
pub use own::{OwnFile, OwnFiles};
pub use question::{Answer, Question};
pub use subagent::SubagentMark;
pub use upkeep::Upkeep;

use crate::access::{Actor, Problem};
use crate::history::keeping::History;
use crate::host::Agent;
use crate::host::places::Places;
use crate::journal::{SandboxLimits, SessionLog};
use crate::policy::{Lane, Network, Policy};
use alarm::Alarm;
use questions::Questions;
use recorder::Recorder;
use rules::Rulebook;

/// The state of one `run` or `mount` that the guard, the network and the sockets share.
pub struct Session {
    pub places: Places,
    pub rulebook: Arc<Rulebook>,
    pub answers: Arc<Answers>,
    pub questions: Questions,
    pub recorder: Arc<Recorder>,
    /// How many requests the kernel has sent.
    pub requests: Arc<AtomicU64>,
    pub history: Option<History>,
    pub agent: Agent,
    alarm: Arc<Alarm>,
}

impl Session {
    /// Starts a session. If `may_ask` is false, no channel is ever used, and whatever would ask is refused.
    pub fn new(
        policy: Arc<Policy>,
        journal: SessionLog,
        lanes: Vec<Lane>,
        agent: Agent,
        may_ask: bool,
    ) -> Result<Arc<Self>, Problem> {
        let places = policy.sources().places.clone();
        let alarm = Arc::new(Alarm::new()?);
        let answers = Arc::new(Answers::load(&places, policy.workspace())?);
        let recorder = Arc::new(Recorder::new(journal, alarm.clone()));
        let info = recorder.journal.info();
        let history = if info.history == Some(true) {
            let recorder = recorder.clone();
            Some(History::new(&policy, info, move |problem| recorder.warn(problem)))
        } else {
            None
        };
        let rulebook = Arc::new(Rulebook::new(policy, lanes));
        let questions = Questions::new(may_ask, rulebook.clone(), answers.clone(), recorder.clone(), alarm.clone());
        Ok(Arc::new(Self {
            places,
            rulebook,
            answers,
            questions,
            recorder,
            requests: Arc::default(),
            history,
            agent,
            alarm,
        }))
    }

    /// The judge for the thread `tid`, under the rules that are in force now.
    pub fn judge_for(&self, tid: u32) -> Judge<'_> {
        Judge::new(&self.rulebook, &self.answers, &self.recorder, &self.agent, tid)
    }

    /// The judge for a process that may have ended by now.
    pub fn judge_as(&self, actor: Actor) -> Judge<'_> {
        self.judge_for(actor.tid).for_actor(actor)
    }

    /// The network mode that the sandbox was started with. A later edit to the policy does not change it.
    pub fn network(&self) -> Network {
        match self.recorder.journal.info().limits {
            Some(SandboxLimits { network: false, .. }) => Network::Off,
            Some(SandboxLimits { guarded_network: true, .. }) => Network::Guarded,
            _ => Network::Open,
        }
    }

    /// Adds a grant, and lets the questions that it covers go on.
    pub fn grant(&self, grant: Grant, lifetime: Lifetime) -> Result<(), Problem> {
        match lifetime {
            Lifetime::Always | Lifetime::Everywhere => self.answers.save(grant, lifetime)?,
            Lifetime::Session => self.answers.change(|grants| grants.add(grant)),
        }
        self.questions.release_settled();
        Ok(())
    }

    /// Refuses the requests that still wait, writes out the history, and closes the log.
    pub fn finish(&self, status: Option<i32>) {
        self.questions.stop();
        if let Some(history) = &self.history {
            history.recorder.writer.flush_all();
        }
        self.recorder.warn_if_failed(self.recorder.journal.finish(status));
    }
}
