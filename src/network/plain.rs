//! One plain HTTP request on its way through a proxy, and its reply.
//!
//! The proxy gets that request alone, since a second one on the same connection could name any host.

use std::io;

use httparse::Status;
use tokio::net::TcpStream;

use super::opening::{Body, MOST_BYTES};
use super::relay::{Broken, discard, pump, read_more, write_all};

/// Bytes that have been read and not yet passed on, and the connection that has more.
struct Incoming<'a> {
    from: &'a TcpStream,
    bytes: Vec<u8>,
}

impl Incoming<'_> {
    async fn read_more(&mut self) -> Result<(), Broken> {
        match read_more(self.from, &mut self.bytes).await {
            Ok(1..) if self.bytes.len() < 2 * MOST_BYTES => Ok(()),
            _ => Err(Broken::Source),
        }
    }

    async fn pass_on(&mut self, to: &TcpStream, mut length: u64) -> Result<(), Broken> {
        while length > 0 {
            if self.bytes.is_empty() {
                self.read_more().await?;
            }
            let piece = length.min(self.bytes.len() as u64);
            write_all(to, &self.bytes[..piece as usize]).await.map_err(Broken::of_sink)?;
            self.bytes.drain(..piece as usize);
            length -= piece;
        }
        Ok(())
    }

    /// Trailers are left out.
    async fn pass_on_chunks(&mut self, to: &TcpStream) -> Result<(), Broken> {
        loop {
            match httparse::parse_chunk_size(&self.bytes).map_err(|_| Broken::Source)? {
                Status::Partial => self.read_more().await?,
                Status::Complete((_, 0)) => return write_all(to, b"0\r\n\r\n").await.map_err(Broken::of_sink),
                Status::Complete((head, size)) => self.pass_on(to, size.saturating_add(head as u64 + 2)).await?,
            }
        }
    }
}

/// Sends the body, of which `bytes` have been read already, and then waits for the client to end.
pub async fn send_body(client: &TcpStream, bytes: Vec<u8>, body: Body, proxy: &TcpStream) -> Result<(), Broken> {
    let mut incoming = Incoming { from: client, bytes };
    match body {
        Body::Bytes(length) => incoming.pass_on(proxy, length).await?,
        Body::Chunks => incoming.pass_on_chunks(proxy).await?,
    }
    discard(client).await.map_err(|_| Broken::Source)
}

/// Passes the reply on, and tells the client in its head that the connection serves no further request.
pub async fn send_reply(proxy: &TcpStream, client: &TcpStream) -> Result<(), Broken> {
    let mut incoming = Incoming { from: proxy, bytes: Vec::new() };
    loop {
        match head_of(&incoming.bytes).map_err(|_| Broken::Source)? {
            None => incoming.read_more().await?,
            Some((length, 100..200)) => incoming.pass_on(client, length as u64).await?,
            Some(_) => break,
        }
    }
    let status_line = incoming.bytes.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    incoming.bytes.splice(status_line..status_line, *b"Connection: close\r\n");
    write_all(client, &incoming.bytes).await.map_err(Broken::of_sink)?;
    pump(proxy, client).await
}

/// The length and the status of a reply's head, once that is complete.
pub fn head_of(bytes: &[u8]) -> io::Result<Option<(usize, u16)>> {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut reply = httparse::Response::new(&mut headers);
    Ok(match reply.parse(bytes).map_err(io::Error::other)? {
        Status::Complete(length) => Some((length, reply.code.unwrap_or_default())),
        Status::Partial => None,
    })
}
