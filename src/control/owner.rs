//! The control socket: questions, answers and grants.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wire::{self, value};
use crate::access::{Boundary, Level};
use crate::host::disk;
use crate::journal::{Record, SessionInfo, Totals};
use crate::present;
use crate::session::{Answer, Channel, Event, Extent, Grant, Lifetime, Named, Question, Session};

#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Command {
    Status,
    Questions,
    /// Makes this connection a channel, to which notices are sent. Sent again, it says that the
    /// person is back after a timeout.
    Watch,
    Answer {
        id: u64,
        #[serde(flatten)]
        answer: Answer,
    },
    Grants,
    /// The latest refusals, which the log may lack.
    Why,
    Allow {
        scope: Boundary,
        level: Level,
        lifetime: Lifetime,
    },
    Revoke {
        scope: Boundary,
    },
    /// The same two, for a tool, for some hosts, or for the commands that begin with some words.
    #[serde(rename = "allow-call")]
    AllowCall {
        #[serde(flatten)]
        call: Named,
        lifetime: Lifetime,
    },
    #[serde(rename = "revoke-call")]
    RevokeCall(Named),
    /// Has the guard leave its own mount alone for a few seconds.
    Unmounting,
    /// Has the guard write all that its history lacks. With `ends_step`, it keeps each file anew from then on.
    History {
        #[serde(default)]
        ends_step: bool,
    },
}

/// Where a mount's guard has the workspace open.
#[derive(Serialize, Deserialize)]
pub struct Served {
    pub mountpoint: Boundary,
    pub descriptor: i32,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Notice {
    Question(Box<Question>),
    Closed {
        id: u64,
    },
    Refusal(Box<Record>),
    /// A question timed out, and this channel gets no more until it says `watch` again.
    Away,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub info: SessionInfo,
    pub mountpoint: Option<Boundary>,
    pub tmp: Option<Boundary>,
    pub log: Boundary,
    pub presets: Vec<String>,
    pub lanes: Vec<Boundary>,
    pub waiting: usize,
    /// How many FUSE requests it has served.
    pub requests: u64,
    #[serde(flatten)]
    pub totals: Totals,
    pub warnings: Vec<String>,
}

struct Watcher {
    away: AtomicBool,
    bell: SyncSender<()>,
}

impl Channel for Watcher {
    fn is_attended(&self) -> bool {
        !self.away.load(Ordering::Relaxed)
    }

    fn notify(&self, event: Event) {
        self.away.fetch_or(event == Event::TimedOut, Ordering::Relaxed);
        let _ = self.bell.try_send(());
    }
}

/// `mountpoint` and `tmp` are what `status` says of where the session's files show.
pub fn serve_owner(
    session: Arc<Session>,
    listener: UnixListener,
    mountpoint: Option<Boundary>,
    tmp: Option<Boundary>,
    prepare_unmount: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    wire::listen(listener, move |stream, _| {
        let writing = Mutex::new(());
        let send = |message: &Value| {
            let _writing = writing.lock();
            wire::send(stream, message)
        };
        let (bell, rung) = sync_channel(1);
        let (watcher, ended) = (Arc::new(Watcher { away: AtomicBool::new(false), bell }), AtomicBool::new(false));
        let channel: Arc<dyn Channel> = watcher.clone();
        std::thread::scope(|threads| {
            let mut rung = Some(rung);
            wire::converse(stream, send, |command| match command {
                Command::Watch => {
                    watcher.away.store(false, Ordering::Relaxed);
                    if let Some(rung) = rung.take() {
                        let tell = || {
                            let _ = send_notices(&session, &watcher, rung, &ended, send);
                            // A watcher that does not read is no channel.
                            stream.shutdown(std::net::Shutdown::Both)
                        };
                        std::thread::Builder::new().spawn_scoped(threads, tell).map_err(|error| error.to_string())?;
                        session.questions.channels.attach(channel.clone());
                    }
                    Ok(Value::Null)
                }
                Command::Status => value(status(&session, mountpoint.clone(), tmp.clone())),
                Command::Questions => value(
                    session.questions.ids().into_iter().filter_map(|id| session.questions.get(id)).collect::<Vec<_>>(),
                ),
                Command::Answer { id, answer } => {
                    session.questions.answer(id, answer).map_err(|error| error.to_string()).and_then(value)
                }
                Command::Unmounting => {
                    prepare_unmount();
                    Ok(Value::Null)
                }
                Command::History { ends_step } => {
                    session
                        .history
                        .iter()
                        .for_each(|history| if ends_step { history.break_off() } else { history.keeper.scribe.rest() });
                    value(disk::detour().map(|(mountpoint, descriptor)| Served { mountpoint, descriptor }))
                }
                Command::Why => value(present::why(&session.recorder.journal.refusals_after(0).0)),
                Command::Grants => value(session.answers.standings()),
                Command::Allow { scope, level, lifetime } => {
                    let grant = Grant::for_tree(&session.rulebook.policy(), scope, level);
                    session.grant(grant, lifetime).map_err(|error| error.to_string()).and_then(value)
                }
                Command::Revoke { scope } => {
                    session.answers.revoke(&Extent::Beneath(scope)).map_err(|error| error.to_string()).and_then(value)
                }
                Command::AllowCall { call, .. } if call.parts() != 1 => {
                    Err("give either `argv`, `tool` or `host`".into())
                }
                Command::AllowCall { call, lifetime } => {
                    let grant = Grant::for_named(&session.rulebook.policy(), call);
                    session.grant(grant, lifetime).map_err(|error| error.to_string()).and_then(value)
                }
                Command::RevokeCall(call) => {
                    session.answers.revoke(&Extent::Named(call)).map_err(|error| error.to_string()).and_then(value)
                }
            });
            session.questions.channels.detach(&channel);
            ended.store(true, Ordering::Relaxed);
            watcher.notify(Event::Changed);
        });
    })
}

fn status(session: &Session, mountpoint: Option<Boundary>, tmp: Option<Boundary>) -> Status {
    let info = session.recorder.journal.info().clone();
    Status {
        log: Boundary::from_entries(info.log_in(&session.places.logs())),
        info,
        mountpoint,
        tmp,
        presets: session.rulebook.policy().presets.iter().map(|&name| name.into()).collect(),
        lanes: session.rulebook.lanes.iter().map(|lane| lane.path.clone()).collect(),
        waiting: session.questions.ids().len(),
        requests: session.requests.load(Ordering::Relaxed),
        totals: session.recorder.journal.totals(),
        warnings: session.recorder.warnings(),
    }
}

fn send_notices(
    session: &Session,
    watcher: &Watcher,
    rung: Receiver<()>,
    ended: &AtomicBool,
    send: impl Fn(&Value) -> io::Result<()>,
) -> io::Result<()> {
    let send = |notice: Notice| send(&serde_json::to_value(notice)?);
    let (mut known, mut refusals_seen, mut was_away) = (BTreeSet::new(), 0, false);
    while !ended.load(Ordering::Relaxed) {
        let open = BTreeSet::from_iter(session.questions.ids());
        known.difference(&open).try_for_each(|&id| send(Notice::Closed { id }))?;
        open.difference(&known)
            .filter_map(|&id| session.questions.get(id))
            .try_for_each(|question| send(Notice::Question(question.into())))?;
        known = open;
        let refusals;
        (refusals, refusals_seen) = session.recorder.journal.refusals_after(refusals_seen);
        refusals.into_iter().try_for_each(|record| send(Notice::Refusal(record.into())))?;
        if !std::mem::replace(&mut was_away, !watcher.is_attended()) && was_away {
            send(Notice::Away)?;
        }
        if rung.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Disconnected) {
            break;
        }
    }
    Ok(())
}
