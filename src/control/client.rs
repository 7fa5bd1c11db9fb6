//! The other end of either socket.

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

/// This fits into a line even if each byte has to be escaped.
const PART_BYTES: usize = 10_000;

pub struct Client {
    stream: UnixStream,
    unread: Vec<u8>,
    replies: VecDeque<Value>,
    notices: Vec<Notice>,
}

impl Client {
    pub fn connect(socket: &Path) -> io::Result<Self> {
        let stream = wire::by_short_name(socket, |short| UnixStream::connect(short))?;
        // A guard that was stopped with Ctrl-Z accepts, and then says nothing.
        stream.set_read_timeout(Some(Duration::from_secs(3)))?;
        Ok(Self { stream, unread: Vec::new(), replies: VecDeque::new(), notices: Vec::new() })
    }

    /// The control sockets of all sessions, oldest first. Some may be dead.
    pub fn sockets(places: &Places) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(crate::host::disk::reach(&places.sockets())).into_iter().flatten().flatten();
        let mut sockets: Vec<PathBuf> = entries.map(|entry| places.sockets().join(entry.file_name())).collect();
        sockets.sort();
        sockets
    }

    /// Waits longer for the first reply, which may take work.
    pub fn be_patient(&self) -> io::Result<()> {
        self.stream.set_read_timeout(Some(Duration::from_secs(120)))
    }

    /// Sends a request without waiting for the reply.
    pub fn post(&self, request: &impl Serialize) -> io::Result<()> {
        wire::send(&self.stream, request)
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> io::Result<T> {
        self.replies.clear();
        self.post(request)?;
        loop {
            match self.replies.pop_front() {
                Some(mut reply) if reply["ok"] == true => {
                    // It is running, and a later request may have thousands of waiters to release.
                    self.stream.set_read_timeout(Some(Duration::from_secs(60)))?;
                    return Ok(serde_json::from_value(reply["result"].take())?);
                }
                Some(reply) => return Err(io::Error::other(reply["error"].as_str().unwrap_or("the guard refused"))),
                None => self.receive()?,
            }
        }
    }

    /// Sends a query of any length, and waits for as long as the user may take to answer it.
    pub fn call_at_length<T: DeserializeOwned>(&mut self, query: &Query) -> io::Result<T> {
        let json = serde_json::to_string(query)?;
        let mut rest = json.as_str();
        while rest.len() > PART_BYTES {
            let text;
            (text, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            self.call::<()>(&Query::Part { text: text.into(), is_last: false })?;
        }
        self.stream.set_read_timeout(None)?;
        self.call(&Query::Part { text: rest.into(), is_last: true })
    }

    /// Reads once. Fails when the session has ended.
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
        self.unread.extend(&buffer[..length]);
        let whole = self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        for message in serde_json::Deserializer::from_slice(&self.unread[..whole]).into_iter::<Value>() {
            match message? {
                reply if reply.get("ok").is_some() => self.replies.push_back(reply),
                // A newer guard may send notices of other sorts.
                notice => self.notices.extend(serde_json::from_value(notice).ok()),
            }
        }
        self.unread.drain(..whole);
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
