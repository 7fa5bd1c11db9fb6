//! Looks up the TCP sockets of one network namespace, through `sock_diag`.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use netlink_packet_core::NLM_F_DUMP;
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::constants::{AF_INET, AF_INET6, IPPROTO_TCP, TCP_LISTEN};
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};

use super::netlink::Netlink;

pub const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The two addresses of a connection, as its client sees them.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

/// The kernel's table of the TCP sockets in one namespace.
pub struct SocketTable {
    netlink: Netlink,
}

impl SocketTable {
    /// `sock_diag` must have been opened in the namespace.
    pub fn new(sock_diag: OwnedFd) -> Self {
        Self { netlink: sock_diag.into() }
    }

    /// Gives the sockets that match `socket_id` and are in one of `states`.
    fn query(&self, socket_id: SocketId, states: StateFlags, flags: u16) -> io::Result<Vec<InetResponseHeader>> {
        let family = if socket_id.source_address.is_ipv4() { AF_INET } else { AF_INET6 };
        let request =
            InetRequest { family, protocol: IPPROTO_TCP, extensions: ExtensionFlags::empty(), states, socket_id };
        let replies = self.netlink.exchange([(SockDiagMessage::InetRequest(request), flags)])?;
        let header = |reply| if let SockDiagMessage::InetResponse(found) = reply { Some(found.header) } else { None };
        Ok(replies.into_iter().filter_map(header).collect())
    }

    /// The socket that would get a packet from `remote` to `local`.
    fn find(&self, local: SocketAddr, remote: SocketAddr) -> Option<InetResponseHeader> {
        let id = SocketId {
            source_address: local.ip(),
            source_port: local.port(),
            destination_address: remote.ip(),
            destination_port: remote.port(),
            interface_id: 0,
            // This cookie stands for any socket.
            cookie: [0xff; 8],
        };
        self.query(id, StateFlags::all(), 0).ok()?.pop()
    }

    /// The ports on which a connection to the loopback would be accepted.
    pub fn loopback_ports(&self) -> io::Result<BTreeSet<u16>> {
        let mut listeners = self.query(SocketId::new_v4(), StateFlags::LISTEN, NLM_F_DUMP)?;
        listeners.extend(self.query(SocketId::new_v6(), StateFlags::LISTEN, NLM_F_DUMP).unwrap_or_default());
        let is_reached = |id: &SocketId| {
            let address = id.source_address.to_canonical();
            address.is_loopback() || address.is_unspecified()
        };
        Ok(listeners.into_iter().map(|found| found.socket_id).filter(is_reached).map(|id| id.source_port).collect())
    }

    /// The loopback address at which a server on `port` is reached, if there is one.
    pub fn server_on(&self, port: u16) -> Option<SocketAddr> {
        let is_served = |local: &SocketAddr| {
            self.find(*local, SocketAddr::new(local.ip(), 0)).is_some_and(|found| found.state == TCP_LISTEN)
        };
        LOOPBACKS.into_iter().map(|address| SocketAddr::new(address, port)).find(is_served)
    }

    /// The inode of a client's socket, unless the client has closed it.
    pub fn inode_of_client(&self, ends: Ends) -> Option<u32> {
        let found = self.find(ends.client, ends.server)?;
        (found.state != TCP_LISTEN && found.inode != 0).then_some(found.inode)
    }
}
