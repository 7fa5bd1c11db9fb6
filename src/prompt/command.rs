//! `--ask-command`: a program that the user has named answers the questions, one at a time.

use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::access::Problem;
use crate::journal::to_json;
use crate::session::{Answer, Channel, ChannelEvent, Question, Session};
use crate::sys::schedule;
use crate::sys::signal;
use crate::sys::wait::wait;

/// How many bytes of the command's output are kept.
const MAX_OUTPUT_BYTES: usize = 8192;
/// How often a running command's question is checked for having been settled elsewhere.
const RECHECK: Duration = Duration::from_millis(100);
/// The status with which a shell says that it has not found the program.
const NOT_FOUND: i32 = 127;

/// Wakes the thread that runs the command whenever the open questions change.
struct CommandChannel(SyncSender<()>);

impl Channel for CommandChannel {
    fn is_attended(&self) -> bool {
        true
    }

    fn notify(&self, _: ChannelEvent) {
        let _ = self.0.try_send(());
    }
}

/// An attached ask command. Dropping it ends the asking, and waits until a command that still runs has been killed.
pub struct AskCommand {
    session: Arc<Session>,
    /// Held by the thread while it works through the open questions. It comes before all of the session's locks.
    running: Arc<Mutex<()>>,
}

impl Drop for AskCommand {
    fn drop(&mut self) {
        self.session.questions.stop();
        drop(self.running.lock());
    }
}

/// Starts the thread that runs the shell command `command` for each of the session's questions.
pub fn attach_command(session: &Arc<Session>, command: String) -> io::Result<AskCommand> {
    let (wake, wakeups) = sync_channel(1);
    session.questions.channels.attach(Arc::new(CommandChannel(wake)));
    let attached = AskCommand { session: session.clone(), running: Arc::default() };
    let session = session.clone();
    let running = attached.running.clone();
    schedule::spawn("ask-command", move || {
        while wakeups.recv().is_ok() {
            let _running = running.lock();
            answer_open_questions(&session, &command);
        }
    })?;
    Ok(attached)
}

/// Asks the command about the oldest question until none is open. A failure refuses that question.
fn answer_open_questions(session: &Session, command: &str) {
    while let Some(question) = session.questions.ids().first().and_then(|&id| session.questions.get(id)) {
        if let Err(error) = answer_question(session, command, &question) {
            let was_open = session.questions.decline(question.id, "The ask command failed.");
            if was_open {
                session.recorder.warn(format_args!("--ask-command failed, which denies: {error}"));
            }
        }
    }
}

fn answer_question(session: &Session, command: &str, question: &Question) -> io::Result<()> {
    let Some(line) = run_command(session, command, question)? else { return Ok(()) };
    let answer = Answer::parse(&line, &session.places).ok_or_else(|| {
        io::Error::other(format!("its answer was `{line}`, not once, session, always, command, deny or deny-command"))
    })?;
    session.questions.answer(question.id, answer).map_err(io::Error::other)
}

/// Gives the first line that the command prints, or `None` if the question was settled elsewhere meanwhile.
fn run_command(session: &Session, command: &str, question: &Question) -> io::Result<Option<String>> {
    // The question comes from a file, so the command can read as little as it likes without holding up the guard.
    let mut input = std::fs::File::from(memfd_create("question", MemfdFlags::CLOEXEC)?);
    input.write_all((to_json(question) + "\n").as_bytes())?;
    input.rewind()?;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).current_dir("/").stdin(input).stdout(Stdio::piped()).process_group(0);
    let mut child = signal::unblock_in(signal::end_with_this_thread(&mut shell)).spawn()?;
    let output = match read_until_exit(session, question, &mut child) {
        Ok(Some(output)) => output,
        unfinished => {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            child.wait()?;
            return unfinished.map(|_| None);
        }
    };
    let status = child.wait()?;
    if status.success() {
        Ok(Some(String::from_utf8_lossy(&output).lines().next().unwrap_or_default().into()))
    } else if status.code() == Some(NOT_FOUND) {
        Err(io::Error::other(Problem::new("it was not found", "it runs from /, so give an absolute path")))
    } else {
        Err(io::Error::other(Problem::new(format!("{status}"), "try it with a question on its stdin")))
    }
}

/// Gives what the command has printed, or `None` as soon as its question is settled elsewhere.
fn read_until_exit(session: &Session, question: &Question, child: &mut Child) -> io::Result<Option<Vec<u8>>> {
    let pidfd = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    let mut stdout = child.stdout.take();
    let mut output = Vec::new();
    loop {
        let mut sources = vec![PollFd::new(&pidfd, PollFlags::IN)];
        if let Some(pipe) = &stdout {
            sources.push(PollFd::new(pipe, PollFlags::IN));
        }
        wait(&mut sources, Some(RECHECK));
        let has_exited = !sources[0].revents().is_empty();
        let has_output = sources.get(1).is_some_and(|source| !source.revents().is_empty());

        if session.questions.get(question.id).is_none() {
            return Ok(None);
        }
        if has_output && let Some(pipe) = &mut stdout {
            let mut buffer = [0; 4096];
            let length = pipe.read(&mut buffer)?;
            output.extend(buffer[..length].iter().take(MAX_OUTPUT_BYTES - output.len()));
            if length == 0 {
                stdout = None;
            }
        } else if has_exited {
            return Ok(Some(output));
        }
    }
}
