//! Judges one connection, before it is made and for as long as it lasts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::shared::{MAX_WAITING, SharedState};
use super::sockets::Ends;
use crate::access::{Actor, Connection, Endpoint, Subject};
use crate::policy::Action;
use crate::session::{ApprovalRequest, Judge, Lease, NotAllowed};

/// How often to look whether a client that waits for an answer is still there.
const CLIENT_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// What one connection has been allowed so far, and for whom.
pub struct Permit {
    shared: Arc<SharedState>,
    ends: Ends,
    /// This lock is never held across an `await`.
    state: Mutex<State>,
}

struct State {
    /// The client's process, or an unknown process until that has been looked for. A connection that the rules allow to all
    /// never needs the search.
    actor: Actor,
    is_identified: bool,
    /// The leases keep `once` answers alive.
    leases: Vec<Lease>,
    /// What has been allowed, which is judged again when the rules or the answers change.
    obtained: Vec<Subject>,
    /// The endpoints about which the log has a record for this connection.
    logged: Vec<Endpoint>,
}

impl Permit {
    pub fn new(shared: Arc<SharedState>, ends: Ends) -> Self {
        let actor = shared.session.judge_for(0).for_unknown_process().actor().clone();
        let state = State { actor, is_identified: false, leases: Vec::new(), obtained: Vec::new(), logged: Vec::new() };
        Self { shared, ends, state: state.into() }
    }

    fn judge(&self) -> Judge<'_> {
        self.shared.session.judge_as(self.state.lock().actor.clone())
    }

    pub fn has_rules_against_addresses(&self) -> bool {
        self.judge().policies().any(|policy| policy.hosts.restricts_addresses())
    }

    /// What would become of a connection, going by the policy and the answers so far. Nothing is logged.
    pub async fn predict(&self, connection: &Connection) -> Action {
        let subject = Subject::from(connection.clone());
        if self.judge().need(subject.clone()).verdict.action != Action::Allow {
            self.identify().await;
        }
        let judge = self.judge();
        if judge.would_pass(subject.clone()) { Action::Allow } else { judge.need(subject).verdict.action }
    }

    /// Looks for the client's process, the first time that it is called.
    async fn identify(&self) {
        let was_identified = std::mem::replace(&mut self.state.lock().is_identified, true);
        if was_identified {
            return;
        }
        let shared = self.shared.clone();
        let ends = self.ends;
        let find = move || {
            let pid = shared.owners.holder_of(shared.inside.inode_of_client(ends)?)?;
            let actor = shared.session.judge_for(pid).actor().clone();
            // A process that has ended meanwhile has no command, and no mark that says whose it is.
            actor.command.is_some().then_some(actor)
        };
        if let Ok(Some(actor)) = tokio::task::spawn_blocking(find).await {
            self.state.lock().actor = actor;
        }
    }

    /// Has a connection allowed, or fails. This waits for an answer if one is needed, and logs each endpoint once.
    pub async fn obtain(&self, connection: Connection) -> io::Result<()> {
        let endpoint = connection.endpoint.clone();
        let subject = Subject::from(connection.clone());
        let is_logged =
            self.predict(&connection).await == Action::Allow && self.state.lock().logged.contains(&endpoint);
        if !is_logged {
            while let Some(request) = self.decide(&subject, &endpoint)? {
                let leases = self.wait_for_answer(request, &endpoint).await?;
                // The answer counts for the client's retry. What it sent before it gave up must not arrive late.
                if self.has_client_left() {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
                self.state.lock().leases.extend(leases);
            }
        }
        self.state.lock().obtained.push(subject);
        Ok(())
    }

    /// Judges `subject` once. Gives `None` if it is allowed, and the question if one has to be asked.
    fn decide(&self, subject: &Subject, endpoint: &Endpoint) -> Result<Option<Box<ApprovalRequest>>, Errno> {
        let judge = self.judge();
        let needs = judge.needs_of_named(std::slice::from_ref(subject))?;
        let asks = !needs.is_empty();
        match judge.decide(needs, &[]) {
            Ok(pass) => {
                let mut state = self.state.lock();
                state.leases.extend(pass.leases);
                if asks {
                    state.logged.push(endpoint.clone());
                }
                Ok(None)
            }
            Err(NotAllowed::Ask(request)) => Ok(Some(request)),
            Err(NotAllowed::Fail(errno)) => Err(errno),
        }
    }

    fn has_client_left(&self) -> bool {
        self.shared.inside.inode_of_client(self.ends).is_none()
    }

    /// Asks, and waits for the answer. Of the clients that give up on one endpoint meanwhile, one keeps the question
    /// open, for the sake of a retry.
    async fn wait_for_answer(&self, request: Box<ApprovalRequest>, endpoint: &Endpoint) -> Result<Vec<Lease>, Errno> {
        let SharedState { session, waiting, kept_questions, .. } = &*self.shared;
        let Ok(_slot) = waiting.try_acquire() else {
            let reason = format!("{MAX_WAITING} connections are waiting for an answer already.");
            return Err(session.questions.refuse_without_asking(&request, reason));
        };
        let id = session.questions.new_id();
        let (sender, mut answer) = oneshot::channel();
        session.questions.park(id, request, Box::new(move |result| drop(sender.send(result))));
        while !self.has_client_left() {
            if let Ok(answer) = tokio::time::timeout(CLIENT_CHECK_INTERVAL, &mut answer).await {
                return answer.unwrap_or(Err(Errno::ACCESS));
            }
        }
        let keeps_it_open = kept_questions.lock().insert(endpoint.clone());
        if !keeps_it_open {
            session.questions.cancel(id);
        }
        let answer = answer.await.unwrap_or(Err(Errno::ACCESS));
        if keeps_it_open {
            kept_questions.lock().remove(endpoint);
        }
        answer
    }

    /// Returns once a change to the rules or the answers has taken back something that was obtained.
    pub async fn until_revoked(&self, mut changes: tokio::sync::watch::Receiver<()>) {
        while changes.changed().await.is_ok() {
            let judge = self.judge();
            let obtained = self.state.lock().obtained.clone();
            if !obtained.into_iter().all(|subject| judge.would_pass(subject)) {
                return;
            }
        }
    }
}
