//! Joins the two loopbacks. A port is the sandbox's own if a server inside listens on it, and else the host's.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_netfilter::nftables::{
    DataAttribute, ListAttribute, NfTablesMessage, SetElementAttribute, SetElementList, SetElementMessage,
};
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterProtoFamily};
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};

use super::layout::{HOST_PORTS, TABLE};
use super::netlink::Netlink;

/// Makes a TCP socket in the sandbox's namespace, for IPv6 if its argument is true and else for IPv4. A call may block.
pub type SocketMaker = Arc<dyn Fn(bool) -> io::Result<OwnedFd> + Send + Sync>;

/// How many ports one message can name.
const MAX_PORTS_PER_MESSAGE: usize = 1000;

/// Diverts the ports of the host's servers to the guard, and connects to the servers inside.
pub struct Ports {
    /// The socket for changing the set, or `None` where nftables is missing.
    netfilter: Option<Netlink>,
    /// The ports in the kernel's set. This lock comes before that of `netfilter`.
    diverted: Mutex<BTreeSet<u16>>,
    make_socket: SocketMaker,
}

impl Ports {
    pub fn new(netfilter: Option<Netlink>, make_socket: SocketMaker) -> Self {
        Self { netfilter, diverted: Mutex::default(), make_socket }
    }

    /// The socket for requests to the namespace's netfilter, unless nftables is missing.
    pub fn netfilter(&self) -> Option<&Netlink> {
        self.netfilter.as_ref()
    }

    /// Diverts just these loopback ports to the guard. On any other port, the kernel answers as it would
    /// outside, so that a program which waits for a server to start is not misled.
    pub fn divert(&self, wanted: &BTreeSet<u16>) -> io::Result<()> {
        let mut diverted = self.diverted.lock();
        let gone: Vec<u16> = diverted.difference(wanted).copied().collect();
        for ports in gone.chunks(MAX_PORTS_PER_MESSAGE) {
            self.commit(NfTablesMessage::DeleteSetElement(elements(ports)))?;
            diverted.retain(|port| !ports.contains(port));
        }
        let new: Vec<u16> = wanted.difference(&diverted).copied().collect();
        for ports in new.chunks(MAX_PORTS_PER_MESSAGE) {
            self.commit(NfTablesMessage::NewSetElement(elements(ports)))?;
            diverted.extend(ports);
        }
        Ok(())
    }

    /// Makes one change to nftables, as a batch of its own.
    fn commit(&self, change: NfTablesMessage) -> io::Result<()> {
        let Some(netfilter) = &self.netfilter else { return Ok(()) };
        let batch_header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
        let batch = [
            (NetfilterMessage::new(batch_header.clone(), ControlMessage::BatchBegin), 0),
            (NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0), change), NLM_F_CREATE),
            (NetfilterMessage::new(batch_header, ControlMessage::BatchEnd), 0),
        ];
        netfilter.exchange(batch).map(drop)
    }

    /// Connects to a server inside. Its port is no longer diverted then, in case it was the host's until just now.
    pub async fn connect_inside(&self, server: SocketAddr) -> io::Result<TcpStream> {
        let make_socket = self.make_socket.clone();
        let socket = tokio::task::spawn_blocking(move || make_socket(server.is_ipv6())).await??;
        let mut others = self.diverted.lock().clone();
        others.remove(&server.port());
        self.divert(&others)?;
        TcpSocket::from_std_stream(socket.into()).connect(server).await
    }
}

fn elements(ports: &[u16]) -> SetElementMessage {
    let element = |port: &u16| {
        ListAttribute::Element(vec![SetElementAttribute::Key(DataAttribute::Value(port.to_be_bytes().into()))])
    };
    let attributes = vec![
        SetElementList::Table(TABLE.into()),
        SetElementList::Set(HOST_PORTS.into()),
        SetElementList::Elements(ports.iter().map(element).collect()),
    ];
    SetElementMessage { attributes }
}
