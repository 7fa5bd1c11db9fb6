//! The thread that serves the guarded network.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::net::netlink::SOCK_DIAG;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{Semaphore, oneshot, watch};

use super::inbound::LoopbackServers;
use super::names::{MAX_NAMES, StandInAddresses};
use super::owner::SocketOwners;
use super::ports::{Ports, SocketMaker};
use super::proxy::Proxies;
use super::shared::{MAX_LOOKUPS, MAX_WAITING, SharedState, max_connections};
use super::sockets::SocketTable;
use super::{dns, netlink, outbound};
use crate::access::Problem;
use crate::session::Session;
use crate::sys::panic::contain;
use crate::sys::schedule;

/// How long what the sandbox has sent may take to leave, once the sandbox has ended.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);

/// The handle of the thread that serves the guarded network.
pub struct NetworkGuard {
    end: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl NetworkGuard {
    /// Starts the thread. `sockets` are those that the process `keeper` has opened while it set the namespace up.
    pub fn start(
        session: Arc<Session>,
        sockets: Vec<OwnedFd>,
        keeper: u32,
        maker: SocketMaker,
    ) -> Result<Self, Problem> {
        let mut sockets = sockets.into_iter();
        let (Some(listener), Some(resolver), Some(inside)) = (sockets.next(), sockets.next(), sockets.next()) else {
            return Err(Problem::new("the network's sockets did not arrive", "raise `ulimit -n`"));
        };
        let shared = Arc::new(SharedState {
            session,
            names: StandInAddresses::default(),
            inside: SocketTable::new(inside),
            owners: SocketOwners::new(keeper),
            ports: Ports::new(sockets.next().map(Into::into), maker),
            proxies: Proxies::from_environment()?,
            connections: Semaphore::new(max_connections()).into(),
            waiting: Semaphore::new(MAX_WAITING),
            kept_questions: Default::default(),
            lookups: Semaphore::new(MAX_LOOKUPS).into(),
            changes: watch::Sender::new(()),
            closing: watch::Sender::new(false),
        });
        let changes = shared.changes.clone();
        shared.session.answers.on_change(move || changes.send_replace(()));

        // Some threads are left for other work while all lookups hang.
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MAX_LOOKUPS + 4).build()?;
        let entered = runtime.enter();
        rustix::io::ioctl_fionbio(&listener, true)?;
        rustix::io::ioctl_fionbio(&resolver, true)?;
        let mut servers = LoopbackServers::new(shared.clone(), SocketTable::new(netlink::open(Some(SOCK_DIAG))?));
        servers.update().map_err(|cause| Problem::plain("cannot list the servers on the loopback").because(cause))?;
        runtime.spawn(servers.follow());
        runtime.spawn(accept_all(shared.clone(), TcpListener::from_std(listener.into())?));
        runtime.spawn(answer_lookups(shared.clone(), UdpSocket::from_std(resolver.into())?));
        drop(entered);

        let (end, ended) = oneshot::channel();
        let thread = schedule::spawn("network", move || {
            runtime.block_on(async {
                if ended.await.is_ok() {
                    finish_sending(&shared).await;
                }
            });
            runtime.shutdown_background();
        })?;
        Ok(Self { end, thread })
    }

    /// Delivers what is left to send, and ends the thread. The sandbox must have ended.
    pub fn finish(self) {
        let _ = self.end.send(());
        let _ = self.thread.join();
    }
}

async fn accept_all(shared: Arc<SharedState>, listener: TcpListener) {
    loop {
        let (client, slot) = shared.accept(&listener).await;
        let shared = shared.clone();
        tokio::spawn(async move {
            outbound::serve(shared, client).await;
            drop(slot);
        });
    }
}

async fn answer_lookups(shared: Arc<SharedState>, resolver: UdpSocket) {
    let mut query = [0; dns::MAX_QUERY_BYTES];
    loop {
        let Ok((length, client)) = resolver.recv_from(&mut query).await else { continue };
        if let Some(Some(reply)) = contain(|| dns::reply_to(&query[..length], &shared.names)) {
            let _ = resolver.send_to(&reply, client).await;
        }
        if shared.names.is_full() {
            let warning = format_args!("{MAX_NAMES} names have been looked up, so this session can find no new one");
            shared.session.recorder.warn(warning);
        }
    }
}

/// Waits for the open connections to pass on what the sandbox has sent. A program may write and exit at once, and trust
/// the kernel to deliver.
async fn finish_sending(shared: &SharedState) {
    shared.session.questions.stop();
    shared.closing.send_replace(true);
    // A connection that has only just arrived is taken in first.
    tokio::task::yield_now().await;
    if tokio::time::timeout(DELIVERY_TIMEOUT, shared.closing.closed()).await.is_err() {
        shared.session.recorder.warn("some of what the command sent could not be delivered after it had ended");
    }
}
