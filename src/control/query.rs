//! The query socket: what the guarded program may ask about itself.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::calls::ReportedCalls;
use super::wire::{self, Response, value, value_or_error};
use crate::access::{Connection, Endpoint, Kind, Party, Problem, RealPath, Subject};
use crate::command::tools::HookReport;
use crate::history::keeping::StepCall;
use crate::history::store::Store;
use crate::history::view::{self, Changes, ChangesFormat, ChangesRequest};
use crate::journal::LogRecord;
use crate::present;
use crate::session::{Session, explain};

/// The most output of `pathward changes` that is sent through the socket.
const MAX_CHANGES_BYTES: usize = 32 << 20;
/// The most that the parts of one query may have together.
pub const MAX_QUERY_BYTES: usize = 4 << 20;

/// A request on the query socket.
#[derive(Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Query {
    /// The sentences of `pathward why`.
    Why {
        /// Only the refusals that no earlier query of this sort has got.
        #[serde(default)]
        new: bool,
    },
    /// The policy in a few lines, for a system prompt.
    Brief,
    /// What fails in this sandbox with no refusal, in words.
    Limits,
    /// What `check` says of a file.
    Check {
        kind: Kind,
        path: RealPath,
        #[serde(default)]
        directory: bool,
        #[serde(default)]
        by: Party,
    },
    /// What `check` says of a connection.
    Host(Endpoint),
    /// A tool call begins, whose changes are one step.
    Call(StepCall),
    /// The tool call with this id has ended.
    Returned {
        #[serde(default)]
        id: String,
    },
    /// The further shell tools that the policy names, or `null` if it has no rule on commands or tools.
    Gates,
    /// Judges a tool call, and waits for an answer if it takes one. Gives the sentences of a refusal, or none.
    Judge(HookReport),
    /// Like `Judge`, for a call that the agent has turned down because the tool was withheld. Nobody is asked.
    Missed(HookReport),
    /// What `check` says of a command or a tool call.
    Explain(HookReport),
    /// Which of these tools, and of these `skill:NAME`, must not be offered to the model.
    Withheld { names: Vec<String>, agent: Option<String> },
    /// A part of the JSON of a query that is too long for one line. The reply to the last part is that query's.
    Part { text: String, is_last: bool },
    /// What `pathward changes` prints, in hexadecimal.
    Changes(ChangesRequest),
    /// Asks for the mark that puts the caller under an agent's rules as well.
    Agent { name: String },
}

/// Starts serving the query socket, on threads of its own.
pub fn serve_queries(session: Arc<Session>, listener: UnixListener) -> io::Result<()> {
    let handler = QueryHandler { session, refusals_reported: Mutex::new(0), reading_history: Mutex::new(()) };
    wire::listen(listener, move |stream, pid| {
        let _ = stream.set_read_timeout(Some(Duration::from_secs(5)));
        let mut parts = String::new();
        wire::serve_requests(
            stream,
            |reply| wire::send(stream, reply),
            |query| match query {
                Query::Part { text, .. } if parts.len() + text.len() > MAX_QUERY_BYTES => {
                    Err(format!("a query may have at most {MAX_QUERY_BYTES} bytes"))
                }
                Query::Part { text, is_last: false } => {
                    parts += &text;
                    Ok(Value::Null)
                }
                Query::Part { text, is_last: true } => {
                    let whole = serde_json::from_str(&(std::mem::take(&mut parts) + &text));
                    handler.reply(whole.map_err(|error| error.to_string())?, stream, pid)
                }
                query => handler.reply(query, stream, pid),
            },
        );
    })
}

/// Answers the queries of all connections.
struct QueryHandler {
    session: Arc<Session>,
    /// How many refusals the hooks have been told of. This lock is taken before the log's.
    refusals_reported: Mutex<u64>,
    /// This lock is held while a history is read. One is read at a time, so that the guard's memory stays bounded.
    /// It is taken before any lock of the session or the history.
    reading_history: Mutex<()>,
}

impl QueryHandler {
    fn reply(&self, query: Query, stream: &UnixStream, pid: u32) -> Response {
        let session = &*self.session;
        match query {
            Query::Why { new: false } => value(present::why(&session.recorder.journal.recent_refusals())),
            Query::Why { new: true } => value(present::why(&self.unreported_refusals())),
            Query::Limits => value(session.recorder.journal.info().limits.map(present::limits)),
            Query::Brief => value(session.judge_for(pid).policies().last().map(present::brief)),
            Query::Check { kind, .. } if !kind.is_file() => {
                Err("`check` takes a file, `explain` a call, and `host` a connection".into())
            }
            Query::Host(endpoint) => {
                let judge = session.judge_for(pid);
                let need = judge.need(Connection::to(endpoint).into());
                let network = session.network();
                value(explain(&need, judge.settle(&need), "a grant", &[]).with_network(network))
            }
            Query::Check { kind, path, directory, by } => {
                let judge = session.judge_for(pid);
                let need = judge.need_as(by, Subject::file(kind, &path, directory));
                let mut explanation = explain(&need, judge.settle(&need), "a grant", &session.rulebook.lanes);
                // The rule that hides a path is not shown to the guarded program.
                if explanation.hidden {
                    explanation.hidden = false;
                    explanation.rule = None;
                    explanation.matched = None;
                    explanation.reason = None;
                    explanation.line = None;
                }
                value(explanation)
            }
            Query::Call(call) => {
                if let Some(history) = &session.history {
                    history.begin_call(call);
                }
                Ok(Value::Null)
            }
            Query::Returned { id } => {
                session.answers.end_tool_call(&id);
                if let Some(history) = &session.history {
                    history.end_call();
                }
                Ok(Value::Null)
            }
            Query::Gates => {
                let calls = &session.rulebook.policy().calls;
                value((!calls.is_empty()).then_some(&calls.shell_tools))
            }
            Query::Judge(report) => {
                value(self.refusal_sentences(ReportedCalls::new(session, pid, report).enforce(stream), pid))
            }
            Query::Missed(report) => {
                value(self.refusal_sentences(ReportedCalls::new(session, pid, report).note_missed(), pid))
            }
            Query::Explain(report) => value(ReportedCalls::new(session, pid, report).explain()),
            Query::Withheld { mut names, agent } => {
                let judge = session.judge_for(pid);
                names.retain(|name| {
                    let tool = HookReport::tool_call_named(name, agent.as_deref());
                    judge.policies().any(|policy| policy.calls.withholds(&tool, policy.sources()))
                });
                value(names)
            }
            Query::Changes(request) => {
                let _reading = self.reading_history.lock();
                value_or_error(changes(session, pid, &request))
            }
            Query::Agent { name } if name.is_empty() || name.len() > 64 => {
                Err("an agent's name has 1 to 64 bytes".into())
            }
            Query::Agent { name } => value_or_error(session.rulebook.start_subagent(pid, &name)),
            Query::Part { .. } => Err("a query in parts cannot itself be a part".into()),
        }
    }

    /// The refusals that no hook has been told of. They count as told from now on.
    fn unreported_refusals(&self) -> Vec<LogRecord> {
        let mut reported = self.refusals_reported.lock();
        self.session.recorder.journal.refusals_since(&mut reported)
    }

    /// The sentences for the hook `pid`: none if its call may run, and at least one if the call is refused.
    fn refusal_sentences(&self, judged: Result<(), Errno>, pid: u32) -> Vec<String> {
        if judged.is_ok() {
            return Vec::new();
        }
        let is_own = |record: &LogRecord| record.process.pid == pid;
        let mut refusals = self.unreported_refusals();
        if !refusals.iter().any(is_own) {
            // The hook of another call has been told of this refusal first.
            refusals.extend(self.session.recorder.journal.recent_refusals().into_iter().rfind(is_own));
        }
        let sentences = present::why(&refusals);
        if sentences.is_empty() { vec!["pathward did not let this call run.".into()] } else { sentences }
    }
}

/// The output of `pathward changes`, in hexadecimal. The caller learns of no path that is hidden from it, and of no
/// content that it may not read.
fn changes(session: &Session, pid: u32, request: &ChangesRequest) -> Result<String, Problem> {
    let history = session
        .history
        .as_ref()
        .ok_or_else(|| Problem::new("this session keeps no history", "leave out --no-history"))?;
    history.recorder.writer.flush_all();
    if !history.recorder.writer.folder().exists() {
        return Ok(hex::encode(if request.form == ChangesFormat::Summary {
            "This session has changed nothing.\n"
        } else {
            ""
        }));
    }
    let mut changes = Changes::read(
        &Store::of(&session.places),
        history.recorder.writer.folder(),
        true,
        request.from,
        &session.places.home,
    )?;
    let judge = session.judge_for(pid);
    changes.differences.retain(|one| !judge.policies().any(|policy| policy.engine.is_hidden(&one.path, one.is_dir)));
    // Writing into a slice fails once the slice is full, which bounds the output.
    let mut output = vec![0; MAX_CHANGES_BYTES];
    let mut unused = &mut output[..];
    let may_read = |path: &RealPath| judge.would_pass(Subject::file(Kind::Read, path, false));
    view::write(&mut changes, request, &may_read, &mut unused)
        .map_err(|_| Problem::new("the changes are too many to show here", "name a path"))?;
    let length = MAX_CHANGES_BYTES - unused.len();
    Ok(hex::encode(&output[..length]))
}
