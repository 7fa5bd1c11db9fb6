//! A connection between two of pathward's processes, for messages and descriptors.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, Shutdown, SocketFlags, SocketType, recvmsg, sendmsg, shutdown, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One end of a socket pair. Each message is a JSON value, with up to four descriptors.
pub struct MessageSocket(OwnedFd);

impl MessageSocket {
    pub fn pair() -> rustix::io::Result<(Self, Self)> {
        let (one, other) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(one), Self(other)))
    }

    /// Sends one message. Failures are not reported, since a peer that is gone shows at the next `receive`.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let json = serde_json::to_vec(message).unwrap_or_default();
        let _ = sendmsg(&self.0, &[IoSlice::new(&json)], &mut control, SendFlags::NOSIGNAL);
    }

    /// Waits for one message, and gives it with its descriptors. `None` means that the peer is gone, or has sent
    /// something other than a `T`.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Vec<OwnedFd>)> {
        let mut json = [0; 1 << 16];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut read = || recvmsg(&self.0, &mut [IoSliceMut::new(&mut json)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let length = rustix::io::retry_on_intr(&mut read).ok()?.bytes;
        let message = serde_json::from_slice(&json[..length]).ok()?;
        let mut descriptors = Vec::new();
        for ancillary in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = ancillary {
                descriptors.extend(rights);
            }
        }
        Some((message, descriptors))
    }

    /// Tells the peer that no more messages will come. Its own can still be received.
    pub fn hang_up(&self) {
        let _ = shutdown(&self.0, Shutdown::Write);
    }
}

impl AsFd for MessageSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for MessageSocket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl From<MessageSocket> for OwnedFd {
    fn from(socket: MessageSocket) -> Self {
        socket.0
    }
}

/// Has the kernel close a descriptor in the background, once this process has ended. The descriptor is sent into a
/// socket along with that socket itself, so only the kernel's collector of such cycles can free it.
pub fn close_after_exit(descriptor: OwnedFd) {
    if let Ok((near, far)) = MessageSocket::pair() {
        near.send(&(), &[descriptor.as_fd(), far.as_fd()]);
        std::mem::forget(far);
    }
}
