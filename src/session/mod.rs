//! The session: the policy in force, the answers so far, the open questions and the log.
//!
//! [`Session`] only holds the parts together.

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
pub use channel::{Channel, Event};
pub use edits::Edits;
pub use explain::{explain, explain_calls};
pub use grant::{Extent, Grant, Lifetime, Named, Standing};
pub use grants::Lease;
pub use judge::{Judge, Pass, Stop};
pub use need::{Need, Request};
pub use own::{OwnFile, OwnFiles};
pub use question::{Answer, Question};
pub use subagent::Mark;
pub use upkeep::Upkeep;

use crate::access::{Actor, Problem};
use crate::history::keeping::History;
use crate::host::Agent;
use crate::host::places::Places;
use crate::journal::{Journal, Limits};
use crate::policy::{Lane, Network, Policy};
use alarm::Alarm;
use questions::Questions;
use recorder::Recorder;
use rules::Rulebook;

pub struct Session {
    pub places: Places,
    pub rulebook: Arc<Rulebook>,
    pub answers: Arc<Answers>,
    pub questions: Questions,
    pub recorder: Arc<Recorder>,
    /// Counts the kernel's requests.
    pub requests: Arc<AtomicU64>,
    pub history: Option<History>,
    pub agent: Agent,
    alarm: Arc<Alarm>,
}

impl Session {
    /// With `may_ask` false, no channel is ever used.
    pub fn new(
        policy: Arc<Policy>,
        journal: Journal,
        lanes: Vec<Lane>,
        agent: Agent,
        may_ask: bool,
    ) -> Result<Arc<Self>, Problem> {
        let (places, alarm) = (policy.sources().places.clone(), Arc::new(Alarm::new()?));
        let answers = Arc::new(Answers::load(&places, policy.workspace())?);
        let recorder = Arc::new(Recorder::new(journal, alarm.clone()));
        let (info, warned) = (recorder.journal.info(), recorder.clone());
        let history =
            (info.history == Some(true)).then(|| History::new(&policy, info, move |problem| warned.warn(problem)));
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

    pub fn judge_for(&self, tid: u32) -> Judge<'_> {
        Judge::new(&self.rulebook, &self.answers, &self.recorder, &self.agent, tid)
    }

    /// The judge for a process that may have ended by now.
    pub fn judge_as(&self, actor: Actor) -> Judge<'_> {
        self.judge_for(actor.tid).for_actor(actor)
    }

    /// What the sandbox was started with, whatever the policy says by now.
    pub fn network(&self) -> Network {
        match self.recorder.journal.info().limits {
            Some(Limits { network: false, .. }) => Network::Off,
            Some(Limits { guarded_network: true, .. }) => Network::Guarded,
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

    /// Refuses what still waits, and closes the log.
    pub fn finish(&self, status: Option<i32>) {
        self.questions.stop();
        self.history.iter().for_each(|history| history.keeper.scribe.rest());
        self.recorder.check(self.recorder.journal.finish(status));
    }
}
