//! `--ask-command`: a program of the user's answers, one question at a time.

use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::access::Problem;
use crate::journal::to_json;
use crate::session::{Answer, Channel, Event, Question, Session};
use crate::sys::schedule;
use crate::sys::signal;
use crate::sys::wait::wait;

const MOST_OUTPUT: usize = 8192;

struct Bell(SyncSender<()>);

impl Channel for Bell {
    fn is_attended(&self) -> bool {
        true
    }

    fn notify(&self, _: Event) {
        let _ = self.0.try_send(());
    }
}

/// Dropping this ends the asking, and waits until a command that still runs has been killed.
pub struct AskCommand {
    session: Arc<Session>,
    running: Arc<Mutex<()>>,
}

impl Drop for AskCommand {
    fn drop(&mut self) {
        self.session.questions.stop();
        drop(self.running.lock());
    }
}

pub fn attach_command(session: &Arc<Session>, command: String) -> io::Result<AskCommand> {
    let (bell, rung) = sync_channel(1);
    session.questions.channels.attach(Arc::new(Bell(bell)));
    let attached = AskCommand { session: session.clone(), running: Arc::default() };
    let (session, running) = (session.clone(), attached.running.clone());
    let serve = move || {
        while rung.recv().is_ok() {
            let _running = running.lock();
            while let Some(question) = session.questions.ids().first().and_then(|&id| session.questions.get(id)) {
                let answered = ask(&session, &command, &question).and_then(|line| {
                    let Some(line) = line else { return Ok(()) };
                    let answer = Answer::parse(&line, &session.places).ok_or_else(|| {
                        io::Error::other(format!(
                            "its answer was `{line}`, not once, session, always, command, deny or deny-command"
                        ))
                    })?;
                    session.questions.answer(question.id, answer).map_err(io::Error::other)
                });
                if let Err(error) = answered
                    && session.questions.decline(question.id, "The ask command failed.")
                {
                    session.recorder.warn(format_args!("--ask-command failed, which denies: {error}"));
                }
            }
        }
    };
    schedule::spawn("ask-command", serve).map(|_| attached)
}

/// The first line that the command prints, or `None` if the question was settled meanwhile.
fn ask(session: &Session, command: &str, question: &Question) -> io::Result<Option<String>> {
    // From a file, the command can read as little as it likes without holding up the guard.
    let mut input = std::fs::File::from(memfd_create("question", MemfdFlags::CLOEXEC)?);
    input.write_all((to_json(question) + "\n").as_bytes())?;
    input.rewind()?;
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(command).current_dir("/").stdin(input).stdout(Stdio::piped()).process_group(0);
    let mut child = signal::unblock_in(signal::end_with_this_thread(&mut shell)).spawn()?;
    let (pid, mut output) = (Pid::from_child(&child), Vec::new());
    let ended = pidfd_open(pid, PidfdFlags::empty())?;
    let mut stdout = child.stdout.take();
    loop {
        let mut sources = vec![PollFd::new(&ended, PollFlags::IN)];
        sources.extend(stdout.as_ref().map(|stdout| PollFd::new(stdout, PollFlags::IN)));
        wait(&mut sources, Some(Duration::from_millis(100)));
        let ready: Vec<bool> = sources.iter().map(|source| !source.revents().is_empty()).collect();
        if session.questions.get(question.id).is_none() {
            let _ = kill_process_group(pid, Signal::KILL);
            return child.wait().map(|_| None);
        } else if let (Some(pipe), Some(true)) = (&mut stdout, ready.get(1)) {
            let mut buffer = [0; 4096];
            let length = pipe.read(&mut buffer)?;
            output.extend(buffer[..length].iter().take(MOST_OUTPUT - output.len()));
            stdout.take_if(|_| length == 0);
        } else if ready[0] {
            break;
        }
    }
    match child.wait()? {
        status if status.success() => {
            Ok(Some(String::from_utf8_lossy(&output).lines().next().unwrap_or_default().into()))
        }
        status if status.code() == Some(127) => {
            Err(io::Error::other(Problem::new("it was not found", "it runs from /, so give an absolute path")))
        }
        status => Err(io::Error::other(Problem::new(format!("{status}"), "try it with a question on its stdin"))),
    }
}
