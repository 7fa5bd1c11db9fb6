//! Which step a change belongs to. This is a state machine: it reads no disk, and is told the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::access::{ProcessId, TopCommand};

/// The agent's own changes are one step until it has made none for this long.
const BURST_GAP: Duration = Duration::from_secs(2);
/// Calls that begin within this time of each other, with no end between, run at once.
const OVERLAP: Duration = Duration::from_secs(2);
/// For this long, a thread's id is taken to mean the same process.
const THREAD_CACHE_TIME: Duration = Duration::from_secs(1);
/// The most threads, and the most commands, that are remembered.
const MAX_REMEMBERED: usize = 4096;

/// A tool call, as an agent's hook reports it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepCall {
    pub text: String,
    /// The call runs a command, whose later changes are still the call's.
    #[serde(default)]
    pub is_shell: bool,
}

/// The latest of the calls that have begun, while any of them is running.
struct OpenCall {
    call: StepCall,
    since: Instant,
    /// The call's step, which begins only with its first change.
    step: Option<u32>,
    /// How many calls are running.
    running: u32,
    /// More than one call has been running, so a command cannot be told to be this call's.
    has_overlapped: bool,
}

/// The step that a change belongs to.
#[derive(Debug, PartialEq)]
pub enum Assignment {
    /// The change belongs to a step that has begun before.
    Known(u32),
    /// The change begins the step with this number and command.
    New(u32, String),
    /// The change belongs to a step whose process has replaced its program, and now has this command.
    Renamed(u32, String),
}

/// The step to which a top-level command's changes belong.
struct CommandStep {
    step: u32,
    /// The step's text, if that is the command's own line. This is `None` if the step is a call's.
    line: Option<String>,
}

/// A run of the agent's own changes, with no long pause between them.
#[derive(Clone, Copy)]
struct Burst {
    step: u32,
    last_change: Instant,
}

/// The top-level command that a thread was found to belong to.
struct CachedCommand {
    command: Option<Arc<TopCommand>>,
    since: Instant,
}

/// Divides a session's changes into steps.
#[derive(Default)]
pub struct Steps {
    /// The number of the latest step. The first is 1.
    latest: u32,
    open_call: Option<OpenCall>,
    commands: FxHashMap<ProcessId, CommandStep>,
    burst: Option<Burst>,
    /// Each thread's command, by the thread's id. This saves a walk through `/proc` for each change.
    threads: FxHashMap<u32, CachedCommand>,
}

impl Steps {
    pub fn begin_call(&mut self, call: StepCall, now: Instant) {
        // The end of a call that was interrupted is never reported, so only recent calls count as running.
        let others = match &self.open_call {
            Some(open) if now < open.since + OVERLAP => open.running,
            _ => 0,
        };
        self.open_call =
            Some(OpenCall { call, since: now, step: None, running: others + 1, has_overlapped: others > 0 });
        self.burst = None;
    }

    pub fn end_call(&mut self) {
        if let Some(open) = &mut self.open_call {
            open.running -= 1;
            if open.running == 0 {
                self.open_call = None;
            }
        }
        self.burst = None;
    }

    /// Has the next change begin a step, whoever makes it.
    pub fn end_step(&mut self) {
        self.commands.clear();
        self.burst = None;
        if let Some(open) = &mut self.open_call {
            open.step = None;
        }
    }

    /// The top-level command of a thread. Gives `None` if that has to be found out again, and `Some(None)` if the
    /// thread was found to have none.
    pub fn cached_command(&self, tid: u32, now: Instant) -> Option<Option<Arc<TopCommand>>> {
        let cached = self.threads.get(&tid).filter(|cached| now < cached.since + THREAD_CACHE_TIME)?;
        Some(cached.command.clone())
    }

    pub fn cache_command(&mut self, tid: u32, command: Option<Arc<TopCommand>>, now: Instant) {
        if self.threads.len() >= MAX_REMEMBERED {
            self.threads.clear();
        }
        // A shell opens a command's output before it calls `execve`, so a process's first change does not show what
        // the command is. That entry is stored as expired, and the second change looks again.
        let may_call_exec = command.as_ref().is_some_and(|top| top.id.pid == tid && !top.is_agent);
        let is_provisional = may_call_exec && !self.threads.contains_key(&tid);
        let since = if is_provisional { now.checked_sub(THREAD_CACHE_TIME).unwrap_or(now) } else { now };
        self.threads.insert(tid, CachedCommand { command, since });
    }

    /// Finds the step of a change that `command` makes. Mapped pages, and a process that has ended, have no command.
    pub fn assign(&mut self, command: Option<&TopCommand>, now: Instant) -> Assignment {
        let child = command.filter(|top| !top.is_agent);
        if let Some(child) = child
            && let Some(assignment) = self.assign_to_known_command(child)
        {
            return assignment;
        }
        if let Some(assignment) = self.assign_to_open_call(child) {
            return assignment;
        }
        match command {
            Some(agent) if agent.is_agent => self.assign_to_burst(&agent.line, now),
            Some(child) => {
                let assignment = self.begin_step(child.line.clone());
                self.add_command(child.id, CommandStep { step: self.latest, line: Some(child.line.clone()) });
                assignment
            }
            // A change with no command joins the step that is under way, if there is one.
            None if self.burst.is_some() || !self.commands.is_empty() => Assignment::Known(self.latest),
            None => self.assign_to_burst("", now),
        }
    }

    /// The step of a command that has made changes before, if this change belongs there too.
    fn assign_to_known_command(&mut self, child: &TopCommand) -> Option<Assignment> {
        let known = self.commands.get_mut(&child.id)?;
        let Some(line) = &mut known.line else { return Some(Assignment::Known(known.step)) };
        // A server that the agent has started by itself works for the open call, unless that call runs a command.
        if self.open_call.as_ref().is_some_and(|open| !open.call.is_shell) {
            return None;
        }
        if *line == child.line {
            return Some(Assignment::Known(known.step));
        }
        line.clone_from(&child.line);
        Some(Assignment::Renamed(known.step, child.line.clone()))
    }

    /// The step of the open call, if the change can be told to be that call's. `child` is the command that makes the
    /// change, unless that is the agent itself.
    fn assign_to_open_call(&mut self, child: Option<&TopCommand>) -> Option<Assignment> {
        let open = self.open_call.as_ref()?;
        if child.is_some() && open.has_overlapped {
            return None;
        }
        let is_shell = open.call.is_shell;
        let assignment = match open.step {
            Some(step) => Assignment::Known(step),
            None => self.begin_step(open.call.text.clone()),
        };
        let step = assignment.step();
        if let Some(open) = &mut self.open_call {
            open.step = Some(step);
        }
        if is_shell && let Some(child) = child {
            self.add_command(child.id, CommandStep { step, line: None });
        }
        Some(assignment)
    }

    fn assign_to_burst(&mut self, line: &str, now: Instant) -> Assignment {
        let assignment = match self.burst {
            Some(Burst { step, last_change }) if step == self.latest && now < last_change + BURST_GAP => {
                Assignment::Known(step)
            }
            _ => self.begin_step(line.into()),
        };
        self.burst = Some(Burst { step: self.latest, last_change: now });
        assignment
    }

    fn begin_step(&mut self, command: String) -> Assignment {
        self.latest += 1;
        Assignment::New(self.latest, command)
    }

    /// Remembers a command's step. If there are too many commands, those of old steps and of this same step go first.
    fn add_command(&mut self, id: ProcessId, command: CommandStep) {
        if self.commands.len() >= MAX_REMEMBERED {
            let newest_dropped = self.latest.saturating_sub(MAX_REMEMBERED as u32 / 2);
            self.commands.retain(|_, known| known.step > newest_dropped && known.step != command.step);
        }
        self.commands.insert(id, command);
    }
}

impl Assignment {
    pub fn step(&self) -> u32 {
        match self {
            Self::Known(step) | Self::New(step, _) | Self::Renamed(step, _) => *step,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Assignment::*;
    use super::*;

    fn process(pid: u32, line: &str) -> TopCommand {
        TopCommand { id: ProcessId { pid, started: 0 }, line: line.into(), is_agent: line == "agent" }
    }

    fn call(text: &str, is_shell: bool) -> StepCall {
        StepCall { text: text.into(), is_shell }
    }

    #[test]
    fn with_no_hook_a_step_is_a_command_or_a_burst() {
        let mut steps = Steps::default();
        let start = Instant::now();
        let agent = process(1, "agent");
        let mut at = |seconds, top: &TopCommand| steps.assign(Some(top), start + Duration::from_secs(seconds));
        assert_eq!(
            [at(0, &agent), at(1, &agent), at(5, &agent)],
            [New(1, "agent".into()), Known(1), New(2, "agent".into())]
        );
        assert_eq!(
            [at(5, &process(2, "sh")), at(5, &process(2, "cat"))],
            [New(3, "sh".into()), Renamed(3, "cat".into())]
        );
        assert_eq!([at(5, &agent), at(5, &process(2, "cat"))], [New(4, "agent".into()), Known(3)]);
    }

    #[test]
    fn a_call_is_one_step_and_keeps_the_job_that_it_leaves_running() {
        let mut steps = Steps::default();
        let now = Instant::now();
        let agent = process(1, "agent");
        let server = process(2, "server");
        let job = process(3, "bash");
        assert_eq!(steps.assign(Some(&server), now), New(1, "server".into()));
        steps.begin_call(call("Read a", false), now);
        steps.end_call();
        steps.begin_call(call("make &", true), now);
        assert_eq!(
            [steps.assign(Some(&job), now), steps.assign(Some(&agent), now)],
            [New(2, "make &".into()), Known(2)]
        );
        steps.end_call();
        steps.begin_call(call("write_file b", false), now);
        assert_eq!(
            [steps.assign(Some(&job), now), steps.assign(Some(&server), now)],
            [Known(2), New(3, "write_file b".into())]
        );
    }

    #[test]
    fn commands_of_calls_that_overlap_go_by_their_own_lines() {
        let mut steps = Steps::default();
        let now = Instant::now();
        steps.begin_call(call("rm a", true), now);
        steps.begin_call(call("rm b", true), now);
        steps.end_call();
        assert_eq!(steps.assign(Some(&process(2, "rm a")), now), New(1, "rm a".into()));
    }
}
