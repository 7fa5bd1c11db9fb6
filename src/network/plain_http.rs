//! Carries one plain HTTP request through a proxy, and its reply back.
//!
//! The proxy gets that request alone, since a second one on the same connection could name any host.

use std::io;

use httparse::Status;
use tokio::net::TcpStream;

use super::opening::{Body, MAX_HEAD_BYTES};
use super::relay::{Broken, copy_to_end, discard, read_more, write_all};

/// Bytes that have been read and not yet passed on, and the connection that has more.
struct BufferedSource<'a> {
    from: &'a TcpStream,
    bytes: Vec<u8>,
}

impl BufferedSource<'_> {
    async fn read_more(&mut self) -> Result<(), Broken> {
        match read_more(self.from, &mut self.bytes).await {
            Ok(1..) if self.bytes.len() < 2 * MAX_HEAD_BYTES => Ok(()),
            _ => Err(Broken::Source),
        }
    }

    /// Passes on exactly `length` bytes.
    async fn pass_on(&mut self, to: &TcpStream, mut length: u64) -> Result<(), Broken> {
        while length > 0 {
            if self.bytes.is_empty() {
                self.read_more().await?;
            }
            let piece = length.min(self.bytes.len() as u64);
            write_all(to, &self.bytes[..piece as usize]).await.map_err(Broken::sink)?;
            self.bytes.drain(..piece as usize);
            length -= piece;
        }
        Ok(())
    }

    /// Passes on a chunked body, without its trailers.
    async fn pass_on_chunks(&mut self, to: &TcpStream) -> Result<(), Broken> {
        loop {
            match httparse::parse_chunk_size(&self.bytes).map_err(|_| Broken::Source)? {
                Status::Partial => self.read_more().await?,
                Status::Complete((_, 0)) => return write_all(to, b"0\r\n\r\n").await.map_err(Broken::sink),
                // A chunk is its size line, its data and a CRLF.
                Status::Complete((head, size)) => self.pass_on(to, size.saturating_add(head as u64 + 2)).await?,
            }
        }
    }
}

/// Sends the body, of which `bytes` have been read already, and then waits for the client to end.
pub async fn send_body(client: &TcpStream, bytes: Vec<u8>, body: Body, proxy: &TcpStream) -> Result<(), Broken> {
    let mut source = BufferedSource { from: client, bytes };
    match body {
        Body::Bytes(length) => source.pass_on(proxy, length).await?,
        Body::Chunks => source.pass_on_chunks(proxy).await?,
    }
    discard(client).await.map_err(|_| Broken::Source)
}

/// Passes the reply on, and tells the client in its head that the connection serves no further request.
pub async fn send_reply(proxy: &TcpStream, client: &TcpStream) -> Result<(), Broken> {
    let mut source = BufferedSource { from: proxy, bytes: Vec::new() };
    loop {
        match parse_reply_head(&source.bytes).map_err(|_| Broken::Source)? {
            None => source.read_more().await?,
            // An interim reply, such as `100 Continue`, is followed by another.
            Some(ReplyHead { length, status: 100..200 }) => source.pass_on(client, length as u64).await?,
            Some(_) => break,
        }
    }
    let status_line = source.bytes.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    source.bytes.splice(status_line..status_line, *b"Connection: close\r\n");
    write_all(client, &source.bytes).await.map_err(Broken::sink)?;
    copy_to_end(proxy, client).await
}

/// The head of an HTTP reply.
pub struct ReplyHead {
    /// How many bytes the head has.
    length: usize,
    pub status: u16,
}

/// Gives `None` if the head is not complete yet.
pub fn parse_reply_head(bytes: &[u8]) -> io::Result<Option<ReplyHead>> {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut reply = httparse::Response::new(&mut headers);
    Ok(match reply.parse(bytes).map_err(io::Error::other)? {
        Status::Complete(length) => Some(ReplyHead { length, status: reply.code.unwrap_or_default() }),
        Status::Partial => None,
    })
}
