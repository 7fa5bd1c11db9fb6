//! What all connections of one session share, and the limits on them.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::names::StandInAddresses;
use super::owner::SocketOwners;
use super::ports::Ports;
use super::proxy::Proxies;
use super::relay;
use super::sockets::SocketTable;
use crate::access::Endpoint;
use crate::session::Session;

const MAX_CONNECTIONS: u64 = 4096;
/// How many connections may wait for an answer. Requests for files must still find room.
pub const MAX_WAITING: usize = 1024;
/// How many names are looked up outside at once. Further ones queue.
pub const MAX_LOOKUPS: usize = 32;

/// The state of one session's guarded network.
pub struct SharedState {
    pub session: Arc<Session>,
    pub names: StandInAddresses,
    /// The sockets of the sandbox's namespace.
    pub inside: SocketTable,
    pub owners: SocketOwners,
    pub ports: Ports,
    pub proxies: Proxies,
    /// Each open connection holds one slot.
    pub connections: Arc<Semaphore>,
    /// Each connection that waits for an answer holds one slot.
    pub waiting: Semaphore,
    /// The endpoints whose question is kept open for a client that has given up.
    /// No other lock is taken while this one is held.
    pub kept_questions: Mutex<HashSet<Endpoint>>,
    /// Each lookup outside holds one slot.
    pub lookups: Arc<Semaphore>,
    /// Tells of each change to the rules or the answers.
    pub changes: watch::Sender<()>,
    /// Becomes true when the sandbox has ended. Each connection holds a receiver while it may have more to send.
    pub closing: watch::Sender<bool>,
}

/// How many connections may be open at once. Each takes two descriptors, and half of all are left for files.
pub fn max_connections() -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).min(MAX_CONNECTIONS) as usize
}

impl SharedState {
    /// Gives the next connection for which there is room, and its slot. It counts as open until the slot is dropped.
    pub async fn accept(&self, listener: &TcpListener) -> (TcpStream, OwnedSemaphorePermit) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // There is no descriptor to spare, and one may come free.
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                continue;
            };
            if let Ok(slot) = self.connections.clone().try_acquire_owned() {
                relay::prepare(&stream);
                return (stream, slot);
            }
            relay::reset(&stream);
            let count = max_connections();
            self.session.recorder.warn(format_args!("{count} connections are open, so further ones are refused"));
        }
    }
}
