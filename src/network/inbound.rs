//! Follows the servers on both loopbacks, and lets the host reach those inside.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::layout::GUARD_PORT;
use super::relay::{self, copy_to_end, run_both_ways};
use super::shared::SharedState;
use super::sockets::{LOOPBACKS, SocketTable};
use crate::access::Problem;

/// How often to look for servers, since the kernel tells nobody of a new listener.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_FORWARDED: usize = 256;

/// Keeps the diverted and the forwarded ports in line with the servers on both loopbacks.
pub struct LoopbackServers {
    shared: Arc<SharedState>,
    /// The sockets of the host's namespace.
    host: SocketTable,
    /// The tasks that accept on the host's loopback, which end when they are dropped.
    forwarded: BTreeMap<u16, JoinSet<()>>,
    /// The ports that are not forwarded, of which the user has been told.
    reported: BTreeSet<u16>,
}

impl LoopbackServers {
    pub fn new(shared: Arc<SharedState>, host: SocketTable) -> Self {
        Self { shared, host, forwarded: BTreeMap::new(), reported: BTreeSet::new() }
    }

    pub async fn follow(mut self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Err(error) = self.update() {
                let problem = Problem::plain("cannot follow the servers on the loopback").because(error);
                self.shared.session.recorder.warn(problem);
            }
        }
    }

    /// Diverts the ports of the host's servers to the guard, and forwards those of the servers inside from the host.
    pub fn update(&mut self) -> io::Result<()> {
        let mut inside = self.shared.inside.loopback_ports()?;
        let on_host = self.host.loopback_ports()?;
        inside.remove(&GUARD_PORT);
        let is_served_by_host = |port: &u16| !inside.contains(port) && !self.forwarded.contains_key(port);
        self.shared.ports.divert(&on_host.iter().copied().filter(is_served_by_host).collect())?;
        self.forwarded.retain(|port, _| inside.contains(port));
        for port in inside {
            if self.forwarded.contains_key(&port) || self.shared.inside.server_on(port).is_none() {
                continue;
            }
            let Err(cause) = self.forward(port, on_host.contains(&port)) else { continue };
            let is_first_failure = self.reported.insert(port);
            if is_first_failure {
                let fact = format!("the server on port {port} can be reached only from inside");
                self.shared.session.recorder.warn(Problem::plain(fact).because(cause));
            }
        }
        Ok(())
    }

    /// Listens on the host's loopback for a server inside. A port that `is_taken` on one of the host's two loopback
    /// addresses is not used on the other either.
    fn forward(&mut self, port: u16, is_taken: bool) -> Result<(), Problem> {
        if is_taken {
            return Err(Problem::plain("the host uses that port already"));
        }
        if self.forwarded.len() == MAX_FORWARDED {
            return Err(Problem::plain(format_args!("{MAX_FORWARDED} ports are forwarded already")));
        }
        let [v4, v6] = LOOPBACKS.map(|address| std::net::TcpListener::bind((address, port)));
        let mut listeners = vec![v4?];
        // The host may have no IPv6.
        if let Ok(v6) = v6 {
            listeners.push(v6);
        }
        let mut tasks = JoinSet::new();
        for listener in listeners {
            listener.set_nonblocking(true)?;
            tasks.spawn(accept_all(self.shared.clone(), TcpListener::from_std(listener)?, port));
        }
        self.forwarded.insert(port, tasks);
        Ok(())
    }
}

async fn accept_all(shared: Arc<SharedState>, listener: TcpListener, port: u16) {
    loop {
        let (client, slot) = shared.accept(&listener).await;
        let shared = shared.clone();
        tokio::spawn(async move {
            forward_connection(&shared, &client, port).await;
            drop(slot);
        });
    }
}

/// Joins a client on the host to the server on `port` inside.
async fn forward_connection(shared: &SharedState, client: &TcpStream, port: u16) {
    let Some(address) = shared.inside.server_on(port) else { return };
    let Ok(server) = shared.ports.connect_inside(address).await else { return };
    relay::prepare(&server);
    let replies = async {
        let _sending = shared.closing.subscribe();
        copy_to_end(&server, client).await
    };
    run_both_ways((client, copy_to_end(client, &server)), (&server, replies)).await;
}
