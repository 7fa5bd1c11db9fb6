//! Follows the servers on both loopbacks, and lets the host reach those inside.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::context::Context;
use super::layout::GUARD_PORT;
use super::relay::{self, both_ways, pump};
use super::sockets::{LOOPBACKS, Sockets};
use crate::access::Problem;

/// The kernel tells nobody of a new listener.
const TICK: Duration = Duration::from_millis(200);
const MOST_FORWARDED: usize = 256;

pub struct Servers {
    context: Arc<Context>,
    host: Sockets,
    /// The tasks that accept on the host's loopback, which end when they are dropped.
    forwarded: BTreeMap<u16, JoinSet<()>>,
    /// The ports that are not forwarded, of which the user has been told.
    reported: BTreeSet<u16>,
}

impl Servers {
    pub fn new(context: Arc<Context>, host: Sockets) -> Self {
        Self { context, host, forwarded: BTreeMap::new(), reported: BTreeSet::new() }
    }

    pub async fn follow(mut self) {
        loop {
            tokio::time::sleep(TICK).await;
            if let Err(error) = self.update() {
                let problem = Problem::plain("cannot follow the servers on the loopback").because(error);
                self.context.session.recorder.warn(problem);
            }
        }
    }

    pub fn update(&mut self) -> io::Result<()> {
        let (mut inside, on_host) = (self.context.inside.loopback_ports()?, self.host.loopback_ports()?);
        inside.remove(&GUARD_PORT);
        let is_hosts = |port: &u16| !inside.contains(port) && !self.forwarded.contains_key(port);
        self.context.ports.divert(&on_host.iter().copied().filter(is_hosts).collect())?;
        self.forwarded.retain(|port, _| inside.contains(port));
        for port in inside {
            if !self.forwarded.contains_key(&port)
                && self.context.inside.server_on(port).is_some()
                && let Err(cause) = self.forward(port, on_host.contains(&port))
                && self.reported.insert(port)
            {
                let fact = format!("the server on port {port} can be reached only from inside");
                self.context.session.recorder.warn(Problem::plain(fact).because(cause));
            }
        }
        Ok(())
    }

    /// A port that the host uses on one of its two loopback addresses is not taken on the other.
    fn forward(&mut self, port: u16, is_taken: bool) -> Result<(), Problem> {
        if is_taken {
            return Err(Problem::plain("the host uses that port already"));
        } else if self.forwarded.len() == MOST_FORWARDED {
            return Err(Problem::plain(format_args!("{MOST_FORWARDED} ports are forwarded already")));
        }
        let [v4, v6] = LOOPBACKS.map(|address| std::net::TcpListener::bind((address, port)));
        let mut tasks = JoinSet::new();
        for listener in [v4?].into_iter().chain(v6) {
            listener.set_nonblocking(true)?;
            tasks.spawn(accept_all(self.context.clone(), TcpListener::from_std(listener)?, port));
        }
        self.forwarded.insert(port, tasks);
        Ok(())
    }
}

async fn accept_all(context: Arc<Context>, listener: TcpListener, port: u16) {
    loop {
        let ((client, slot), context) = (context.accept(&listener).await, context.clone());
        tokio::spawn(async move {
            carry_in(&context, &client, port).await;
            drop(slot);
        });
    }
}

async fn carry_in(context: &Context, client: &TcpStream, port: u16) {
    let Some(address) = context.inside.server_on(port) else { return };
    let Ok(server) = context.ports.connect_inside(address).await else { return };
    relay::prepare(&server);
    let replies = async {
        let _sending = context.closing.subscribe();
        pump(&server, client).await
    };
    both_ways((client, pump(client, &server)), (&server, replies)).await;
}
