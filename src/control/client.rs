//! The client for both sockets.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Notice, Query, wire};
use crate::access::Problem;
use crate::host::places::Places;

/// The size of the parts of a long query. A part fits into a line even if each byte has to be escaped.
const PART_BYTES: usize = 10_000;

/// A connection to a session's control socket or query socket.
pub struct Client {
    stream: UnixStream,
    /// The start of a line whose end has not arrived yet.
    partial_line: Vec<u8>,
    replies: VecDeque<Value>,
    notices: Vec<Notice>,
}

impl Client {
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let stream = wire::with_short_path(socket, |short| UnixStream::connect(short))?;
        // A guard that was stopped with Ctrl-Z accepts, and then says nothing.
        stream.set_read_timeout(Some(Duration::from_secs(3)))?;
        Ok(Self { stream, partial_line: Vec::new(), replies: VecDeque::new(), notices: Vec::new() })
    }

    /// The control sockets of all sessions, oldest first. Some may be dead.
    pub fn sockets(places: &Places) -> Vec<PathBuf> {
        let entries =
            std::fs::read_dir(crate::host::disk::bypassing_mount(&places.sockets())).into_iter().flatten().flatten();
        let mut sockets: Vec<PathBuf> = entries.map(|entry| places.sockets().join(entry.file_name())).collect();
        sockets.sort();
        sockets
    }

    /// Allows two minutes for the first reply, for a request that takes the guard a while.
    pub fn extend_timeout(&self) -> io::Result<()> {
        self.stream.set_read_timeout(Some(Duration::from_secs(120)))
    }

    /// Sends a request without waiting for the reply.
    pub fn post(&self, request: &impl Serialize) -> io::Result<()> {
        wire::send(&self.stream, request)
    }

    /// Sends a request and waits for its result. Notices that arrive meanwhile are kept for [`Self::take_notices`].
    pub fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<T> {
        self.replies.clear();
        self.post(request)?;
        loop {
            match self.replies.pop_front() {
                Some(mut reply) if reply["ok"] == true => {
                    // The guard has proved to be running, and a later request may have thousands of waiters to release.
                    self.stream.set_read_timeout(Some(Duration::from_secs(60)))?;
                    return Ok(serde_json::from_value(reply["result"].take())?);
                }
                Some(reply) => return Err(io::Error::other(reply["error"].as_str().unwrap_or("the guard refused"))),
                None => self.receive()?,
            }
        }
    }

    /// Sends a query of any length, and waits for as long as the user may take to answer it.
    pub fn call_in_parts<T: DeserializeOwned>(&mut self, query: &Query) -> io::Result<T> {
        let json = serde_json::to_string(query)?;
        let mut rest = json.as_str();
        while rest.len() > PART_BYTES {
            let (text, after) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            self.call::<()>(&Query::Part { text: text.into(), is_last: false })?;
            rest = after;
        }
        self.stream.set_read_timeout(None)?;
        self.call(&Query::Part { text: rest.into(), is_last: true })
    }

    /// Reads from the socket once, and queues the replies and notices that are complete. Fails if the session has
    /// ended.
    pub fn receive(&mut self) -> io::Result<()> {
        let mut buffer = [0; 1 << 16];
        let length = self.stream.read(&mut buffer).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other(Problem::new(
                "the session does not answer",
                "if it was stopped, continue it with `fg`",
            )),
            _ => error,
        })?;
        if length == 0 {
            return Err(io::Error::other(Problem::new(
                "the session has ended",
                "`pathward status` lists those that run",
            )));
        }
        self.partial_line.extend(&buffer[..length]);
        let complete = self.partial_line.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for message in serde_json::Deserializer::from_slice(&self.partial_line[..complete]).into_iter::<Value>() {
            let message = message?;
            // Anything that is neither a reply nor a known notice is skipped, since a newer guard may send more.
            if message.get("ok").is_some() {
                self.replies.push_back(message);
            } else if let Ok(notice) = serde_json::from_value(message) {
                self.notices.push(notice);
            }
        }
        self.partial_line.drain(..complete);
        Ok(())
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
