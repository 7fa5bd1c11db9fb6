//! Requests to the kernel's network stack. A socket speaks for the namespace in which it was opened.

use std::io;
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use parking_lot::Mutex;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

/// The kernel sends no more at once.
const MAX_REPLY_BYTES: usize = 32 << 10;

/// A netlink socket. Its lock keeps a request together with its replies, and no other is taken while it is held.
pub struct Netlink(Mutex<OwnedFd>);

/// Opens a netlink socket. `None` stands for the protocol of addresses and routes.
pub fn open(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?)
}

impl From<OwnedFd> for Netlink {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl Netlink {
    /// Sends some messages as one, each with its flags, and gives the replies.
    pub fn exchange<M>(&self, requests: impl IntoIterator<Item = (M, u16)>) -> io::Result<Vec<M>>
    where
        M: NetlinkSerializable + NetlinkDeserializable,
    {
        let mut bytes = Vec::new();
        for (request, flags) in requests {
            let mut message = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(request));
            message.header.flags = NLM_F_REQUEST | flags;
            message.finalize();
            let start = bytes.len();
            bytes.resize(start + message.buffer_len(), 0);
            message.serialize(&mut bytes[start..]);
        }
        let received = self.transfer(&bytes)?;
        let mut replies = Vec::new();
        let mut rest = &received[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::<M>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(reply) => replies.push(reply),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                _ => {}
            }
        }
        Ok(replies)
    }

    /// Sends a request and gives the bytes of all replies. The kernel has replied by the time that each system call
    /// returns, so an empty socket means that it is done.
    fn transfer(&self, request: &[u8]) -> io::Result<Vec<u8>> {
        let socket = self.0.lock();
        let mut received = Vec::new();
        send(&*socket, request, SendFlags::empty())?;
        loop {
            received.reserve(MAX_REPLY_BYTES);
            match recv(&*socket, spare_capacity(&mut received), RecvFlags::DONTWAIT) {
                Ok(_) => {}
                Err(Errno::AGAIN) => return Ok(received),
                Err(errno) => return Err(errno.into()),
            }
        }
    }
}
