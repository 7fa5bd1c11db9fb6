//! What all connections of one session share, and the limits on them.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::names::Names;
use super::owner::Owners;
use super::ports::Ports;
use super::proxy::Proxies;
use super::relay;
use super::sockets::Sockets;
use crate::access::Endpoint;
use crate::session::Session;

const MOST_CONNECTIONS: u64 = 4096;
/// How many may wait for an answer. Requests for files must still find room.
pub const MOST_WAITING: usize = 1024;
/// How many names are looked up outside at once. Further ones queue.
pub const MOST_LOOKUPS: usize = 32;

pub struct Context {
    pub session: Arc<Session>,
    pub names: Names,
    pub inside: Sockets,
    pub owners: Owners,
    pub ports: Ports,
    pub proxies: Proxies,
    pub connections: Arc<Semaphore>,
    pub waiting: Semaphore,
    /// The endpoints whose question is kept open for a client that has given up.
    pub deserted: Mutex<HashSet<Endpoint>>,
    pub lookups: Arc<Semaphore>,
    /// Tells of each change to the rules or the answers.
    pub changes: watch::Sender<()>,
    /// Becomes true when the sandbox has ended. Each connection holds a receiver while it may have more to send.
    pub closing: watch::Sender<bool>,
}

/// Each connection takes two descriptors, and half of all are left for files.
pub fn most_connections() -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).min(MOST_CONNECTIONS) as usize
}

impl Context {
    /// The next connection for which there is room. It counts as open until its slot is dropped.
    pub async fn accept(&self, listener: &TcpListener) -> (TcpStream, OwnedSemaphorePermit) {
        loop {
            match (listener.accept().await, self.connections.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(slot)) => {
                    relay::prepare(&stream);
                    return (stream, slot);
                }
                (Ok((stream, _)), Err(_)) => {
                    relay::reset(&stream);
                    let most = most_connections();
                    self.session
                        .recorder
                        .warn(format_args!("{most} connections are open, so further ones are refused"));
                }
                // There is no descriptor to spare, and one may come free.
                (Err(_), _) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    }
}
