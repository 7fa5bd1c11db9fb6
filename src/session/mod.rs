//! The session: the one owner of the policy in force, the grants and the open questions.

mod edits;
mod gateway;
mod grants;
mod judge;
mod own;
mod question;
pub mod saved;
pub mod scope;
mod subagent;
mod upkeep;

use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use edits::Edits;
pub use gateway::{Channel, Event};
pub use grants::{Grant, Lease, Lifetime, Standing};
pub use judge::{Judge, Request, Stop};
pub use question::{Answer, Question};
pub use subagent::Mark;

use crate::access::Boundary;
use crate::access::text::inert;
use crate::host::places::Places;
use crate::journal::Journal;
use crate::policy::{Lane, Policy};
use crate::sys::wait::Bell;

/// How many warnings `status` can show.
const MOST_WARNINGS: usize = 20;

/// The policy, and the tighter ones of the subagents that have started.
struct Rules {
    edition: u32,
    base: Arc<Policy>,
    subagents: Vec<subagent::Subagent>,
}

impl Rules {
    /// A copy, to be changed and then put in force.
    fn next_edition(&self) -> Self {
        Self { edition: self.edition.wrapping_add(1), base: self.base.clone(), subagents: self.subagents.clone() }
    }
}

pub struct Session {
    places: Places,
    workspace: Boundary,
    rules: ArcSwap<Rules>,
    /// Held while `rules` is being replaced.
    reloading: Mutex<()>,
    /// The lanes that are mounted, with which no later policy may conflict.
    lanes: Vec<Lane>,
    journal: Journal,
    grants: Mutex<grants::Grants>,
    own_files: own::OwnFiles,
    /// Where both are held, this is locked before `grants`.
    gateway: Mutex<gateway::Gateway>,
    /// Wakes the upkeep thread.
    bell: Bell,
    dozing: AtomicBool,
    warnings: Mutex<Vec<String>>,
    on_reload: OnceLock<Box<dyn Fn() + Send + Sync>>,
    requests: Arc<AtomicU64>,
}

impl Session {
    /// With `may_ask` false, no channel is ever used.
    pub fn new(policy: Arc<Policy>, journal: Journal, lanes: Vec<Lane>, may_ask: bool) -> std::io::Result<Arc<Self>> {
        let (places, workspace) = (policy.sources().places.clone(), policy.workspace().clone());
        Ok(Arc::new(Self {
            grants: Mutex::new(grants::Grants::new(saved::load(&places, &workspace).map_err(std::io::Error::other)?)),
            places,
            workspace,
            rules: ArcSwap::from_pointee(Rules { edition: 0, base: policy, subagents: Vec::new() }),
            reloading: Mutex::default(),
            own_files: own::OwnFiles::default(),
            lanes,
            journal,
            gateway: Mutex::new(gateway::Gateway::new(may_ask)),
            bell: Bell::new()?,
            dozing: false.into(),
            warnings: Mutex::default(),
            on_reload: OnceLock::new(),
            requests: Arc::default(),
        }))
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.rules.load().base.clone()
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn own_files(&self) -> &own::OwnFiles {
        &self.own_files
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    pub fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// Counts the kernel's requests.
    pub fn request_counter(&self) -> Arc<AtomicU64> {
        self.requests.clone()
    }

    /// Sets what to do once a new policy is in force.
    pub fn on_reload(&self, action: impl Fn() + Send + Sync + 'static) {
        self.on_reload.get_or_init(|| Box::new(action));
    }

    /// Tells the user something, unless it is what they were told last.
    pub fn warn(&self, message: impl std::fmt::Display) {
        let message = inert(message.to_string());
        let mut warnings = self.warnings.lock();
        if warnings.last() == Some(&message) {
            return;
        }
        let stale = warnings.len().saturating_sub(MOST_WARNINGS - 1);
        warnings.drain(..stale);
        warnings.push(message.clone());
        drop(warnings);
        // The terminal may be in raw mode.
        let end = if rustix::termios::isatty(std::io::stderr()) { "\r\n" } else { "\n" };
        let _ = std::io::stderr().write_all(format!("pathward: {message}{end}").as_bytes());
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    /// Refuses what still waits, and closes the log.
    pub fn finish(&self, status: Option<i32>) {
        self.stop_asking();
        if let Err(error) = self.journal.finish(status) {
            self.warn_of_log(&error);
        }
    }

    fn warn_of_log(&self, error: &std::io::Error) {
        self.warn(format_args!("the log cannot be written: {error}; until it can, all that needs approval is refused"));
    }
}
