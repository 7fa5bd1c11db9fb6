//! The control socket: questions, answers and grants.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wire::{self, Response, value, value_or_error};
use crate::access::{Level, RealPath};
use crate::host::disk;
use crate::journal::{LogRecord, LogTotals, SessionInfo};
use crate::present;
use crate::session::{Answer, Channel, ChannelEvent, Grant, Lifetime, NamedTarget, Question, Revocation, Session};

/// A request on the control socket. docs/socket.md lists the fields and results.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum ControlRequest {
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
        scope: RealPath,
        level: Level,
        lifetime: Lifetime,
    },
    Revoke {
        scope: RealPath,
    },
    /// Like `Allow`, for a tool, for some hosts, or for the commands that begin with some words.
    #[serde(rename = "allow-call")]
    AllowCall {
        #[serde(flatten)]
        call: NamedTarget,
        lifetime: Lifetime,
    },
    /// Like `Revoke`, for a tool, for some hosts, or for the commands that begin with some words.
    #[serde(rename = "revoke-call")]
    RevokeCall(NamedTarget),
    /// Has the guard leave its own mount alone for a few seconds.
    Unmounting,
    /// Has the guard write out its history in full. With `ends_step`, the current step ends, so each file is kept anew
    /// from then on.
    History {
        #[serde(default)]
        ends_step: bool,
    },
}

/// The descriptor through which a mount's guard reaches the files beneath its mount point.
#[derive(Serialize, Deserialize)]
pub struct MountBypass {
    pub mountpoint: RealPath,
    pub descriptor: i32,
}

/// An event that is sent to a connection after `watch`.
#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Notice {
    Question(Box<Question>),
    Closed {
        id: u64,
    },
    Refusal(Box<LogRecord>),
    /// A question timed out, and this channel gets no more until it says `watch` again.
    Away,
}

/// What `pathward status` shows of one session.
#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub info: SessionInfo,
    pub mountpoint: Option<RealPath>,
    pub tmp: Option<RealPath>,
    pub log: RealPath,
    pub presets: Vec<String>,
    pub lanes: Vec<RealPath>,
    /// How many questions are open.
    pub waiting: usize,
    /// How many FUSE requests the guard has served.
    pub requests: u64,
    #[serde(flatten)]
    pub totals: LogTotals,
    pub warnings: Vec<String>,
}

/// A connection that has sent `watch`, as a channel for questions.
struct SocketChannel {
    /// Whether a question has timed out since the last `watch`.
    away: AtomicBool,
    /// Wakes the thread that sends the notices.
    wake: SyncSender<()>,
}

impl Channel for SocketChannel {
    fn is_attended(&self) -> bool {
        !self.away.load(Ordering::Relaxed)
    }

    fn notify(&self, event: ChannelEvent) {
        if event == ChannelEvent::TimedOut {
            self.away.store(true, Ordering::Relaxed);
        }
        let _ = self.wake.try_send(());
    }
}

/// Starts serving the control socket, on threads of its own. `mountpoint` and `tmp` are only passed on to `status`.
pub fn serve_control(
    session: Arc<Session>,
    listener: UnixListener,
    mountpoint: Option<RealPath>,
    tmp: Option<RealPath>,
    prepare_unmount: impl Fn() + Send + Sync + 'static,
) -> io::Result<()> {
    let server = ControlServer { session, mountpoint, tmp, prepare_unmount: Box::new(prepare_unmount) };
    wire::listen(listener, move |stream, _| server.serve_connection(stream))
}

/// Serves all connections to the control socket.
struct ControlServer {
    session: Arc<Session>,
    mountpoint: Option<RealPath>,
    tmp: Option<RealPath>,
    prepare_unmount: Box<dyn Fn() + Send + Sync>,
}

impl ControlServer {
    /// Answers requests until the peer leaves. The first `watch` starts a second thread, which sends the notices.
    fn serve_connection(&self, stream: &UnixStream) {
        let session = &*self.session;
        // This lock keeps the lines of the two threads apart. No other lock is taken under it.
        let writing = Mutex::new(());
        let send = |message: &Value| {
            let _writing = writing.lock();
            wire::send(stream, message)
        };
        let (wake, woken) = sync_channel(1);
        let watcher = Arc::new(SocketChannel { away: AtomicBool::new(false), wake });
        let ended = AtomicBool::new(false);
        let channel: Arc<dyn Channel> = watcher.clone();
        std::thread::scope(|threads| {
            let mut woken = Some(woken);
            let mut watch = || {
                watcher.away.store(false, Ordering::Relaxed);
                if let Some(woken) = woken.take() {
                    let notify_peer = || {
                        let _ = send_notices(session, &watcher, woken, &ended, send);
                        // A peer that does not read its notices must not count as a channel.
                        stream.shutdown(std::net::Shutdown::Both)
                    };
                    std::thread::Builder::new()
                        .spawn_scoped(threads, notify_peer)
                        .map_err(|error| error.to_string())?;
                    session.questions.channels.attach(channel.clone());
                }
                Ok(Value::Null)
            };
            wire::serve_requests(stream, send, |command| self.respond(command, &mut watch));
            session.questions.channels.detach(&channel);
            ended.store(true, Ordering::Relaxed);
            watcher.notify(ChannelEvent::Changed);
        });
    }

    /// Carries out one request. `watch` makes the connection a channel.
    fn respond(&self, command: ControlRequest, watch: impl FnOnce() -> Response) -> Response {
        let session = &*self.session;
        match command {
            ControlRequest::Watch => watch(),
            ControlRequest::Status => value(self.status()),
            ControlRequest::Questions => {
                let ids = session.questions.ids();
                value(ids.into_iter().filter_map(|id| session.questions.get(id)).collect::<Vec<_>>())
            }
            ControlRequest::Answer { id, answer } => value_or_error(session.questions.answer(id, answer)),
            ControlRequest::Unmounting => {
                (self.prepare_unmount)();
                Ok(Value::Null)
            }
            ControlRequest::History { ends_step } => {
                if let Some(history) = &session.history {
                    if ends_step {
                        history.end_step();
                    } else {
                        history.recorder.writer.flush_all();
                    }
                }
                value(disk::mount_bypass().map(|(mountpoint, descriptor)| MountBypass { mountpoint, descriptor }))
            }
            ControlRequest::Why => value(present::why(&session.recorder.journal.recent_refusals())),
            ControlRequest::Grants => value(session.answers.grants_and_refusals()),
            ControlRequest::Allow { scope, level, lifetime } => {
                let grant = Grant::for_tree(&session.rulebook.policy(), scope, level);
                value_or_error(session.grant(grant, lifetime))
            }
            ControlRequest::Revoke { scope } => value_or_error(session.answers.revoke(&Revocation::Beneath(scope))),
            ControlRequest::AllowCall { call, .. } if call.parts() != 1 => {
                Err("give either `argv`, `tool` or `host`".into())
            }
            ControlRequest::AllowCall { call, lifetime } => {
                let grant = Grant::for_named(&session.rulebook.policy(), call);
                value_or_error(session.grant(grant, lifetime))
            }
            ControlRequest::RevokeCall(call) => value_or_error(session.answers.revoke(&Revocation::Named(call))),
        }
    }

    fn status(&self) -> Status {
        let session = &*self.session;
        let info = session.recorder.journal.info().clone();
        Status {
            log: RealPath::new_unchecked(info.log_path(&session.places.logs())),
            info,
            mountpoint: self.mountpoint.clone(),
            tmp: self.tmp.clone(),
            presets: session.rulebook.policy().presets.iter().map(|&name| name.into()).collect(),
            lanes: session.rulebook.lanes.iter().map(|lane| lane.path.clone()).collect(),
            waiting: session.questions.ids().len(),
            requests: session.requests.load(Ordering::Relaxed),
            totals: session.recorder.journal.totals(),
            warnings: session.recorder.warnings(),
        }
    }
}

/// Sends a notice for each question that opens or closes and for each refusal, until `ended` is set or sending fails.
fn send_notices(
    session: &Session,
    watcher: &SocketChannel,
    woken: Receiver<()>,
    ended: &AtomicBool,
    send: impl Fn(&Value) -> io::Result<()>,
) -> io::Result<()> {
    let send = |notice: Notice| send(&serde_json::to_value(notice)?);
    let mut announced = BTreeSet::new();
    let mut refusals_seen = 0;
    let mut was_away = false;
    while !ended.load(Ordering::Relaxed) {
        let open = BTreeSet::from_iter(session.questions.ids());
        for &id in announced.difference(&open) {
            send(Notice::Closed { id })?;
        }
        for &id in open.difference(&announced) {
            if let Some(question) = session.questions.get(id) {
                send(Notice::Question(question.into()))?;
            }
        }
        announced = open;
        for record in session.recorder.journal.refusals_since(&mut refusals_seen) {
            send(Notice::Refusal(record.into()))?;
        }
        let is_away = !watcher.is_attended();
        if is_away && !was_away {
            send(Notice::Away)?;
        }
        was_away = is_away;
        // A denial by a rule wakes no channel, so the log is checked twice a second.
        if woken.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Disconnected) {
            break;
        }
    }
    Ok(())
}
