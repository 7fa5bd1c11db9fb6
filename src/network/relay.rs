//! Copies bytes between two connections.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;

/// After so long a silence, the kernel checks that the other end is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

thread_local! {
    /// Bytes stay with the kernel until they have been passed on, so one buffer serves all connections.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; 256 << 10].into());
}

/// Which end has failed, in one direction.
#[derive(PartialEq, Eq)]
pub enum Broken {
    Source,
    Sink,
}

/// Sends each piece at once, since its writer has chosen the pieces.
pub fn tune(stream: &TcpStream) {
    let _ = stream.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(stream, true).and_then(|()| sockopt::set_tcp_keepidle(stream, KEEPALIVE));
}

/// Has the connection reset when it is closed, so that its peer does not take it for complete.
pub fn reset(stream: &TcpStream) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Appends what has arrived, and says how much that was. None is the end of the stream.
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
        bytes = &bytes[to.async_io(Interest::WRITABLE, || Ok(send(to, bytes, SendFlags::NOSIGNAL)?)).await?..];
    }
    Ok(())
}

/// Copies until `from` ends or has more than `most` bytes, and then ends that direction of `to`.
pub async fn pump(from: &TcpStream, to: &TcpStream, mut most: u64) -> Result<(), Broken> {
    loop {
        from.readable().await.map_err(|_| Broken::Source)?;
        to.writable().await.map_err(|_| Broken::Sink)?;
        match BUFFER.with_borrow_mut(|buffer| pass_on(from, to, buffer, most))? {
            Some(0) => return rustix::net::shutdown(to, Shutdown::Write).map_err(|_| Broken::Sink),
            Some(length) => most -= length as u64,
            None => {}
        }
        // A stream that never pauses must not hold up the others.
        tokio::task::coop::consume_budget().await;
    }
}

/// Says how many bytes it has moved, or `None` if an end was not ready after all.
fn pass_on(from: &TcpStream, to: &TcpStream, buffer: &mut [u8], most: u64) -> Result<Option<usize>, Broken> {
    let unless_blocked = |result: io::Result<usize>, broken| match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some).map_err(|_| broken),
    };
    let peeked = from.try_io(Interest::READABLE, || Ok(recv(from, &mut *buffer, RecvFlags::PEEK)?.0));
    let length = match unless_blocked(peeked, Broken::Source)?.map(|length| (length as u64).min(most) as usize) {
        Some(length @ 1..) => length,
        ended_or_blocked => return Ok(ended_or_blocked),
    };
    let sent = unless_blocked(to.try_write(&buffer[..length]), Broken::Sink)?;
    if let Some(length) = sent {
        recv(from, &mut buffer[..length], RecvFlags::TRUNC).map_err(|_| Broken::Source)?;
    }
    Ok(sent)
}

/// Runs both directions to their ends, and says whether both were clean.
///
/// An end that takes nothing more may still have sent something, so the other direction then goes on.
pub async fn both_ways(
    one: impl Future<Output = Result<(), Broken>>,
    other: impl Future<Output = Result<(), Broken>>,
) -> bool {
    async fn is_clean(direction: impl Future<Output = Result<(), Broken>>) -> Result<bool, Broken> {
        match direction.await {
            Err(Broken::Source) => Err(Broken::Source),
            result => Ok(result.is_ok()),
        }
    }
    tokio::try_join!(is_clean(one), is_clean(other)) == Ok((true, true))
}
