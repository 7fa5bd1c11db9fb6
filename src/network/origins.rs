//! Finds the two addresses that a connection had before it was diverted to the guard.

use std::io;
use std::net::SocketAddr;

use netlink_packet_netfilter::conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use rustix::net::sockopt;
use tokio::net::TcpStream;

use super::netlink::Netlink;
use super::sockets::Ends;

/// `netfilter` speaks for the sandbox's namespace. Without nftables there is none, and nothing is diverted.
pub fn ends_of(accepted: &TcpStream, netfilter: Option<&Netlink>) -> io::Result<Ends> {
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let reached = canonical(accepted.local_addr()?);
    let original = match reached {
        SocketAddr::V4(_) => sockopt::ip_original_dst(accepted).map(SocketAddr::from),
        SocketAddr::V6(_) => sockopt::ipv6_original_dst(accepted).map(SocketAddr::from),
    };
    let mut client = canonical(accepted.peer_addr()?);
    if let Some(port) = netfilter.and_then(|netfilter| own_port_of(client, reached, netfilter)) {
        client.set_port(port);
    }
    Ok(Ends { client, server: original.map_or(reached, canonical) })
}

/// The port that the client itself uses, from the kernel's record of the connection.
///
/// Two connections from one port to different ports of a host would look the same once both lead to the guard's port.
/// The kernel therefore shows the second with another port, under which its socket cannot be found.
fn own_port_of(client: SocketAddr, reached: SocketAddr, netfilter: &Netlink) -> Option<u16> {
    let reply_direction = vec![
        Tuple::Ip(vec![IPTuple::SourceAddress(reached.ip()), IPTuple::DestinationAddress(client.ip())]),
        Tuple::Proto(vec![
            ProtoTuple::Protocol(Protocol::Tcp),
            ProtoTuple::SourcePort(reached.port()),
            ProtoTuple::DestinationPort(client.port()),
        ]),
    ];
    let family = if reached.is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
    let get = ConntrackMessage::Get(vec![ConntrackAttribute::CtaTupleReply(reply_direction)]);
    let reply =
        netfilter.exchange([(NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), get), 0)]).ok()?.pop()?;
    let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = reply.inner else { return None };
    for attribute in attributes {
        if let ConntrackAttribute::CtaTupleOrig(original_direction) = attribute {
            return source_port_in(&original_direction);
        }
    }
    None
}

fn source_port_in(direction: &[Tuple]) -> Option<u16> {
    for part in direction {
        let Tuple::Proto(fields) = part else { continue };
        for field in fields {
            if let ProtoTuple::SourcePort(port) = field {
                return Some(*port);
            }
        }
    }
    None
}
