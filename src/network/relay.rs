//! Copies bytes between two connections, and passes on how each has ended.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Notify;

/// After so long a silence, the kernel checks that the other end is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// How much a peer may send to nobody before it is reset, even if it has yet to read what came for it.
const MAX_DISCARDED: usize = 1 << 20;

thread_local! {
    /// Bytes stay with the kernel until they have been passed on, so one buffer serves all connections.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; 256 << 10].into());
}

/// Which end has failed, in one direction.
pub enum Broken {
    Source,
    /// With `had_finished`, the receiving end had sent all that it meant to before it went.
    Sink {
        had_finished: bool,
    },
}

impl Broken {
    pub fn sink(error: io::Error) -> Self {
        Self::Sink { had_finished: error.kind() == io::ErrorKind::BrokenPipe }
    }
}

/// Sets a connection up for relaying. Each piece is sent at once, since its writer has chosen the pieces. Until
/// [`finish`], closing the connection resets it, even if that is because the guard has died.
pub fn prepare(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(stream, true).and_then(|()| sockopt::set_tcp_keepidle(stream, KEEPALIVE));
    reset(stream);
}

/// Has the connection reset when it is closed, so that its peer does not take it for complete.
pub fn reset(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Tells the peer that it has got everything. The kernel delivers the rest even after the guard has ended.
pub fn finish(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, None);
    let _ = rustix::net::shutdown(stream, Shutdown::Write);
}

/// Appends what has arrived, and says how much that was. Zero is the end of the stream.
pub async fn read_more(from: &TcpStream, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let read = || {
        BUFFER.with_borrow_mut(|buffer| {
            let length = rustix::io::read(from, &mut buffer[..16 << 10])?;
            bytes.extend(&buffer[..length]);
            Ok(length)
        })
    };
    from.async_io(Interest::READABLE, read).await
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let sent = to.async_io(Interest::WRITABLE, || Ok(send(to, bytes, SendFlags::NOSIGNAL)?)).await?;
        bytes = &bytes[sent..];
    }
    Ok(())
}

/// Reads and drops the rest of the stream. Fails if that is more than [`MAX_DISCARDED`].
pub async fn discard(from: &TcpStream) -> io::Result<()> {
    let mut total = 0;
    while total < MAX_DISCARDED {
        match read_more(from, &mut Vec::new()).await? {
            0 => return Ok(()),
            length => total += length,
        }
    }
    Err(io::ErrorKind::FileTooLarge.into())
}

/// Copies until `from` ends.
pub async fn copy_to_end(from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
    loop {
        tokio::select! {
            biased;
            ready = from.readable() => ready.map_err(|_| Broken::Source)?,
            _ = to.ready(Interest::ERROR) => {
                let error = to.take_error().ok().flatten();
                return Err(Broken::sink(error.unwrap_or_else(|| io::ErrorKind::ConnectionReset.into())));
            }
        }
        to.writable().await.map_err(Broken::sink)?;
        let moved = BUFFER.with_borrow_mut(|buffer| pass_on(from, to, buffer))?;
        if moved == Some(0) {
            return Ok(());
        }
        // A stream that never pauses must not hold up the others.
        tokio::task::coop::consume_budget().await;
    }
}

/// Peeks at `from`, writes to `to`, and takes from `from` only what `to` has accepted. Gives the number of bytes moved,
/// which is zero at the end of the stream, or `None` if an end was not ready after all.
fn pass_on(from: &TcpStream, to: &TcpStream, buffer: &mut [u8]) -> Result<Option<usize>, Broken> {
    let unless_blocked = |result: io::Result<usize>| match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    };
    let peeked = from.try_io(Interest::READABLE, || Ok(recv(from, &mut *buffer, RecvFlags::PEEK)?.0));
    let length = match unless_blocked(peeked).map_err(|_| Broken::Source)? {
        Some(length @ 1..) => length,
        ended_or_blocked => return Ok(ended_or_blocked),
    };
    let sent = unless_blocked(to.try_write(&buffer[..length])).map_err(Broken::sink)?;
    if let Some(length) = sent {
        recv(from, &mut buffer[..length], RecvFlags::TRUNC).map_err(|_| Broken::Source)?;
    }
    Ok(sent)
}

/// Waits until the peer has all that was written to it, or has gone. A reset would throw the rest away.
async fn until_delivered(stream: &TcpStream) {
    while stream.peer_addr().is_ok() && crate::sys::socket::undelivered_bytes(stream).is_ok_and(|bytes| bytes > 0) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// One of the two connections of a relay.
struct Side<'a> {
    stream: &'a TcpStream,
    /// A write has found the connection reset. The kernel reports that once, so a read would then find a clean end.
    was_reset: AtomicBool,
    /// Notified once all that this side has sent is passed on.
    all_passed_on: Notify,
}

impl<'a> Side<'a> {
    fn new(stream: &'a TcpStream) -> Self {
        Self { stream, was_reset: false.into(), all_passed_on: Notify::new() }
    }

    /// Runs `copying`, from this side to the other. An error means that both connections are to be reset now.
    async fn send_to(&self, other: &Self, copying: impl Future<Output = Result<(), Broken>>) -> Result<(), ()> {
        match copying.await {
            Ok(()) if !self.was_reset.load(Ordering::Relaxed) => {
                finish(other.stream);
                self.all_passed_on.notify_one();
                return Ok(());
            }
            Ok(()) | Err(Broken::Source) => until_delivered(other.stream).await,
            // The other side takes nothing more, but may have sent something that this one should get.
            Err(Broken::Sink { had_finished }) => {
                other.was_reset.store(!had_finished, Ordering::Relaxed);
                let until_replies_delivered = async {
                    other.all_passed_on.notified().await;
                    until_delivered(self.stream).await;
                };
                tokio::select! {
                    () = until_replies_delivered => {}
                    Err(_) = discard(self.stream) => {}
                }
            }
        }
        Err(())
    }
}

/// Runs both directions to their ends. Each argument is a connection, and the future that copies what it sends.
pub async fn run_both_ways(
    (one, from_one): (&TcpStream, impl Future<Output = Result<(), Broken>>),
    (other, from_other): (&TcpStream, impl Future<Output = Result<(), Broken>>),
) {
    let one = Side::new(one);
    let other = Side::new(other);
    if tokio::try_join!(one.send_to(&other, from_one), other.send_to(&one, from_other)).is_err() {
        reset(one.stream);
        reset(other.stream);
    }
}
