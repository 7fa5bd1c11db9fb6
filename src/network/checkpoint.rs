//! The thread that serves the guarded network.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::net::netlink::SOCK_DIAG;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::{Semaphore, oneshot, watch};

use super::context::{Context, MOST_LOOKUPS, MOST_WAITING, most_connections};
use super::inbound::Servers;
use super::names::{MOST_NAMES, Names};
use super::owner::Owners;
use super::ports::{Ports, SocketMaker};
use super::proxy::Proxies;
use super::sockets::Sockets;
use super::{dns, netlink, outbound};
use crate::access::Problem;
use crate::session::Session;
use crate::sys::panic::contain;
use crate::sys::schedule;

/// How long what the sandbox has sent may take to leave, once the sandbox has ended.
const LAST_CALL: Duration = Duration::from_secs(3);

pub struct Checkpoint {
    end: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Checkpoint {
    /// `sockets` are those that the wiring has given, in the process `keeper`.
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
        let context = Arc::new(Context {
            session,
            names: Names::default(),
            inside: Sockets(inside.into()),
            owners: Owners::new(keeper),
            ports: Ports::new(sockets.next().map(Into::into), maker),
            proxies: Proxies::from_environment()?,
            connections: Semaphore::new(most_connections()).into(),
            waiting: Semaphore::new(MOST_WAITING),
            deserted: Default::default(),
            lookups: Semaphore::new(MOST_LOOKUPS).into(),
            changes: watch::Sender::new(()),
            closing: watch::Sender::new(false),
        });
        let changes = context.changes.clone();
        context.session.answers.on_change(move || changes.send_replace(()));

        // Some threads are left for other work while all lookups hang.
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MOST_LOOKUPS + 4)
            .build()?;
        let entered = runtime.enter();
        [&listener, &resolver].into_iter().try_for_each(|socket| rustix::io::ioctl_fionbio(socket, true))?;
        let mut servers = Servers::new(context.clone(), Sockets(netlink::open(Some(SOCK_DIAG))?.into()));
        servers.update().map_err(|cause| Problem::plain("cannot list the servers on the loopback").because(cause))?;
        runtime.spawn(servers.follow());
        runtime.spawn(accept_all(context.clone(), TcpListener::from_std(listener.into())?));
        runtime.spawn(answer_lookups(context.clone(), UdpSocket::from_std(resolver.into())?));
        drop(entered);

        let (end, ended) = oneshot::channel();
        let thread = schedule::spawn("network", move || {
            runtime.block_on(async {
                if ended.await.is_ok() {
                    deliver_the_rest(&context).await;
                }
            });
            runtime.shutdown_background();
        })?;
        Ok(Self { end, thread })
    }

    /// Must be called once the sandbox has ended.
    pub fn finish(self) {
        let _ = self.end.send(());
        let _ = self.thread.join();
    }
}

async fn accept_all(context: Arc<Context>, listener: TcpListener) {
    loop {
        let ((client, slot), context) = (context.accept(&listener).await, context.clone());
        tokio::spawn(async move {
            outbound::serve(context, client).await;
            drop(slot);
        });
    }
}

async fn answer_lookups(context: Arc<Context>, resolver: UdpSocket) {
    let mut query = [0; dns::MOST_QUERY_BYTES];
    loop {
        let Ok((length, client)) = resolver.recv_from(&mut query).await else { continue };
        if let Some(reply) = contain(|| dns::reply_to(&query[..length], &context.names)).flatten() {
            let _ = resolver.send_to(&reply, client).await;
        }
        if context.names.is_full() {
            let warning = format_args!("{MOST_NAMES} names have been looked up, so this session can find no new one");
            context.session.recorder.warn(warning);
        }
    }
}

/// A program may write and exit at once, and trust the kernel to deliver.
async fn deliver_the_rest(context: &Context) {
    context.session.questions.stop();
    context.closing.send_replace(true);
    // A connection that has only just arrived is taken in first.
    tokio::task::yield_now().await;
    if tokio::time::timeout(LAST_CALL, context.closing.closed()).await.is_err() {
        context.session.recorder.warn("some of what the command sent could not be delivered after it had ended");
    }
}
