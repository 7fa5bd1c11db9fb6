//! Makes a connection from the host, to an address that has been judged.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::context::Context;
use super::permit::Permit;
use super::sockets::LOOPBACKS;
use crate::access::{Connection, Endpoint, Host};
use crate::policy::Action;

/// How long one address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// `endpoint` must have been allowed. `typed` is the address that the client has connected to.
pub async fn directly(context: &Context, permit: &Permit, endpoint: &Endpoint, typed: IpAddr) -> io::Result<TcpStream> {
    let mut candidates = Vec::new();
    for address in addresses_of(context, endpoint, typed).await? {
        let connection = Connection::resolved_to(endpoint.clone(), address, is_own(address));
        candidates.push((permit.outlook(&connection).await, address, connection));
    }
    // One question is enough. It is about the first address that has the best outlook.
    let (.., best) = candidates.iter().min_by_key(|(outlook, ..)| *outlook).ok_or(io::ErrorKind::NotFound)?;
    permit.obtain(best.clone()).await?;
    let mut allowed = Vec::new();
    for (_, address, connection) in &candidates {
        if permit.outlook(connection).await == Action::Allow {
            allowed.push(SocketAddr::new(*address, endpoint.port));
        }
    }
    if allowed.iter().any(|address| address.ip().is_loopback())
        && let Some(server) = context.inside.server_on(endpoint.port)
    {
        return context.ports.connect_inside(server).await;
    }
    let (stream, reached) = first_to_answer(allowed).await?;
    if let Some((.., used)) = candidates.iter().find(|(_, address, used)| *address == reached.ip() && used != best) {
        permit.obtain(used.clone()).await?;
    }
    Ok(stream)
}

/// A proxy looks the name up itself, and may take any of its addresses. So the rules against addresses are applied to
/// all that this machine can find. Without such rules it does not look, since that may hang where all goes by a proxy.
pub async fn judge_for_proxy(context: &Context, permit: &Permit, endpoint: &Endpoint, typed: IpAddr) -> io::Result<()> {
    if permit.has_rules_against_addresses() {
        for address in addresses_of(context, endpoint, typed).await.unwrap_or_default() {
            permit.obtain(Connection::resolved_to(endpoint.clone(), address, is_own(address))).await?;
        }
    }
    Ok(())
}

async fn addresses_of(context: &Context, endpoint: &Endpoint, typed: IpAddr) -> io::Result<Vec<IpAddr>> {
    match endpoint.host.clone() {
        Host::Address(address) => Ok(vec![address]),
        // The client's first try has been accepted, so it will not try the other loopback address itself.
        host if host.is_localhost() => {
            let others = LOOPBACKS.into_iter().filter(|address| *address != typed);
            Ok(Some(typed).filter(IpAddr::is_loopback).into_iter().chain(others).collect())
        }
        Host::Name(name) => {
            let turn = context.lookups.clone().acquire_owned().await;
            let look_up = move || {
                let _turn = turn;
                Ok((name, 0).to_socket_addrs()?.map(|found| found.ip().to_canonical()).collect())
            };
            tokio::task::spawn_blocking(look_up).await?
        }
    }
}

/// The route to one of this machine's addresses starts from that address. Finding the route sends nothing.
fn is_own(address: IpAddr) -> bool {
    let any = if address.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = UdpSocket::bind((any, 0)).and_then(|probe| probe.connect((address, 9)).and(probe.local_addr()));
    source.is_ok_and(|source| source.ip() == address)
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<(TcpStream, SocketAddr)> {
    let (mut untried, mut attempts) = (alternating(addresses).into_iter(), JoinSet::new());
    let mut failure = io::Error::from(io::ErrorKind::NotFound);
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(async move { TcpStream::connect(address).await.map(|stream| (stream, address)) });
        }
        match tokio::time::timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(Ok(Ok(connected)))) => return Ok(connected),
            Ok(Some(Ok(Err(error)))) => failure = error,
            Ok(None) => return Err(failure),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

/// Lets the two families take turns, so that one which is broken costs a single head start.
fn alternating(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let turn_of = |at: usize| addresses[..at].iter().filter(|other| other.is_ipv4() == addresses[at].is_ipv4()).count();
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_by_cached_key(|&at| turn_of(at));
    order.into_iter().map(|at| addresses[at]).collect()
}
