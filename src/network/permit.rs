//! Judges one connection, before it is made and for as long as it lasts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::sync::oneshot;

use super::context::{Context, MOST_WAITING};
use super::sockets::Ends;
use crate::access::{Actor, Connection, Endpoint, Subject};
use crate::policy::Action;
use crate::session::{Judge, Lease, Request, Stop};

/// How often to look whether a client that waits for an answer is still there.
const CHECK: Duration = Duration::from_millis(500);

pub struct Permit {
    context: Arc<Context>,
    ends: Ends,
    state: Mutex<State>,
}

struct State {
    /// Until the client has been looked for, it is a stranger. Most connections never need more.
    actor: Actor,
    is_identified: bool,
    /// They keep `once` answers alive.
    leases: Vec<Lease>,
    passed: Vec<Subject>,
    /// The endpoints about which the log has a record for this connection.
    logged: Vec<Endpoint>,
}

impl Permit {
    pub fn new(context: Arc<Context>, ends: Ends) -> Self {
        let actor = context.session.judge_for(0).for_stranger().actor().clone();
        let state = State { actor, is_identified: false, leases: Vec::new(), passed: Vec::new(), logged: Vec::new() };
        Self { context, ends, state: state.into() }
    }

    fn judge(&self) -> Judge<'_> {
        self.context.session.judge_as(self.state.lock().actor.clone())
    }

    pub fn has_rules_against_addresses(&self) -> bool {
        self.judge().policies().any(|policy| policy.hosts.restricts_addresses())
    }

    /// What the policy says, and then the answers so far. Nothing is logged.
    pub async fn outlook(&self, connection: &Connection) -> Action {
        let subject = Subject::from(connection.clone());
        if self.judge().need(subject.clone()).verdict.action != Action::Allow {
            self.identify().await;
        }
        let judge = self.judge();
        if judge.would_pass(subject.clone()) { Action::Allow } else { judge.need(subject).verdict.action }
    }

    async fn identify(&self) {
        if std::mem::replace(&mut self.state.lock().is_identified, true) {
            return;
        }
        let (context, ends) = (self.context.clone(), self.ends);
        let find = move || {
            let pid = context.owners.holder_of(context.inside.inode_of_client(ends)?)?;
            let actor = context.session.judge_for(pid).actor().clone();
            // A process that has ended meanwhile has no command, and no mark that says whose it is.
            actor.command.is_some().then_some(actor)
        };
        if let Ok(Some(actor)) = tokio::task::spawn_blocking(find).await {
            self.state.lock().actor = actor;
        }
    }

    /// Waits for an answer if it takes one, and logs what it must.
    pub async fn obtain(&self, connection: Connection) -> io::Result<()> {
        let (endpoint, subject) = (connection.endpoint.clone(), Subject::from(connection.clone()));
        let is_logged =
            self.outlook(&connection).await == Action::Allow && self.state.lock().logged.contains(&endpoint);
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
        self.state.lock().passed.push(subject);
        Ok(())
    }

    /// Gives the request that has to be asked about, if any.
    fn decide(&self, subject: &Subject, endpoint: &Endpoint) -> Result<Option<Box<Request>>, Errno> {
        let judge = self.judge();
        let needs = judge.needs_of_named(std::slice::from_ref(subject))?;
        let asks = !needs.is_empty();
        match judge.decide(needs, &[]) {
            Ok(pass) => {
                let mut state = self.state.lock();
                state.leases.extend(pass.leases);
                state.logged.extend(asks.then(|| endpoint.clone()));
                Ok(None)
            }
            Err(Stop::Ask(request)) => Ok(Some(request)),
            Err(Stop::Fail(errno)) => Err(errno),
        }
    }

    fn has_client_left(&self) -> bool {
        self.context.inside.inode_of_client(self.ends).is_none()
    }

    /// Of the clients that give up meanwhile, one keeps the question open, for the sake of a retry.
    async fn wait_for_answer(&self, request: Box<Request>, endpoint: &Endpoint) -> Result<Vec<Lease>, Errno> {
        let Context { session, waiting, deserted, .. } = &*self.context;
        let Ok(_slot) = waiting.try_acquire() else {
            let reason = format!("{MOST_WAITING} connections are waiting for an answer already.");
            return Err(session.questions.turn_away(&request, reason));
        };
        let (id, (sender, mut answer)) = (session.questions.new_id(), oneshot::channel());
        session.questions.park(id, request, Box::new(move |result| drop(sender.send(result))));
        while !self.has_client_left() {
            if let Ok(answer) = tokio::time::timeout(CHECK, &mut answer).await {
                return answer.unwrap_or(Err(Errno::ACCESS));
            }
        }
        let keeps_it_open = deserted.lock().insert(endpoint.clone());
        if !keeps_it_open {
            session.questions.cancel(id);
        }
        let answer = answer.await.unwrap_or(Err(Errno::ACCESS));
        if keeps_it_open {
            deserted.lock().remove(endpoint);
        }
        answer
    }

    /// Returns once a change to the rules or the answers has taken back something that was obtained.
    pub async fn until_revoked(&self, mut changes: tokio::sync::watch::Receiver<()>) {
        while changes.changed().await.is_ok() {
            let (judge, passed) = (self.judge(), self.state.lock().passed.clone());
            if !passed.into_iter().all(|subject| judge.would_pass(subject)) {
                return;
            }
        }
    }
}
