//! Makes a connection from the host, to an address that has been judged.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::permit::Permit;
use super::shared::SharedState;
use super::sockets::LOOPBACKS;
use crate::access::{Connection, Endpoint, Host};
use crate::policy::Action;

/// How long one address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);

/// One of the addresses of an endpoint.
struct Candidate {
    address: IpAddr,
    connection: Connection,
    /// What would become of the connection, going by the rules and the answers before any new question.
    prediction: Action,
}

/// Looks `endpoint` up, has its addresses judged, and connects to an allowed one with no proxy. `endpoint` itself must
/// have been allowed. `original` is the address that the client has connected to.
pub async fn directly(
    shared: &SharedState,
    permit: &Permit,
    endpoint: &Endpoint,
    original: IpAddr,
) -> io::Result<TcpStream> {
    let mut candidates = Vec::new();
    for address in addresses_of(shared, endpoint, original).await? {
        let connection = Connection::resolved_to(endpoint.clone(), address, is_own_address(address));
        let prediction = permit.predict(&connection).await;
        candidates.push(Candidate { address, connection, prediction });
    }
    // One question is enough. It is about the first of the least restricted addresses.
    let best = candidates.iter().min_by_key(|candidate| candidate.prediction).ok_or(io::ErrorKind::NotFound)?;
    permit.obtain(best.connection.clone()).await?;
    let mut allowed = Vec::new();
    for candidate in &candidates {
        if permit.predict(&candidate.connection).await == Action::Allow {
            allowed.push(SocketAddr::new(candidate.address, endpoint.port));
        }
    }
    if allowed.iter().any(|address| address.ip().is_loopback())
        && let Some(server) = shared.inside.server_on(endpoint.port)
    {
        return shared.ports.connect_inside(server).await;
    }
    let (stream, reached) = first_to_answer(allowed).await?;
    let is_other_and_used =
        |candidate: &&Candidate| candidate.address == reached.ip() && candidate.connection != best.connection;
    if let Some(used) = candidates.iter().find(is_other_and_used) {
        permit.obtain(used.connection.clone()).await?;
    }
    Ok(stream)
}

/// Applies the rules against addresses to each address that this machine can find for `endpoint`, since a proxy looks
/// the name up itself and may take any of them. Without such rules nothing is looked up, since a lookup may hang where
/// all traffic goes by a proxy.
pub async fn judge_for_proxy(
    shared: &SharedState,
    permit: &Permit,
    endpoint: &Endpoint,
    original: IpAddr,
) -> io::Result<()> {
    if permit.has_rules_against_addresses() {
        for address in addresses_of(shared, endpoint, original).await.unwrap_or_default() {
            permit.obtain(Connection::resolved_to(endpoint.clone(), address, is_own_address(address))).await?;
        }
    }
    Ok(())
}

/// The addresses to try for `endpoint`. A name is looked up on the host.
async fn addresses_of(shared: &SharedState, endpoint: &Endpoint, original: IpAddr) -> io::Result<Vec<IpAddr>> {
    match endpoint.host.clone() {
        Host::Address(address) => Ok(vec![address]),
        // The client's first try has been accepted, so it will not try the other loopback address itself.
        host if host.is_localhost() => {
            let mut addresses = Vec::new();
            if original.is_loopback() {
                addresses.push(original);
            }
            addresses.extend(LOOPBACKS.into_iter().filter(|address| *address != original));
            Ok(addresses)
        }
        Host::Name(name) => {
            let slot = shared.lookups.clone().acquire_owned().await;
            let look_up = move || {
                let _slot = slot;
                Ok((name, 0).to_socket_addrs()?.map(|found| found.ip().to_canonical()).collect())
            };
            tokio::task::spawn_blocking(look_up).await?
        }
    }
}

/// Whether `address` is one of this machine's. The route to such an address starts from that address, and finding the
/// route sends nothing.
fn is_own_address(address: IpAddr) -> bool {
    const DISCARD_PORT: u16 = 9;
    let any = if address.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let Ok(probe) = UdpSocket::bind((any, 0)) else { return false };
    if probe.connect((address, DISCARD_PORT)).is_err() {
        return false;
    }
    probe.local_addr().is_ok_and(|source| source.ip() == address)
}

/// Tries the addresses, each a head start after the one before. Gives the first connection, and its address.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<(TcpStream, SocketAddr)> {
    let mut untried = interleave_families(addresses).into_iter();
    let mut attempts = JoinSet::new();
    let mut failure = io::Error::from(io::ErrorKind::NotFound);
    loop {
        if let Some(address) = untried.next() {
            attempts.spawn(async move { TcpStream::connect(address).await.map(|stream| (stream, address)) });
        }
        let Ok(finished) = tokio::time::timeout(HEAD_START, attempts.join_next()).await else { continue };
        // With no attempt running, every address has been tried.
        let Some(joined) = finished else { return Err(failure) };
        match joined {
            Ok(Ok(connected)) => return Ok(connected),
            Ok(Err(error)) => failure = error,
            Err(_task_has_panicked) => {}
        }
    }
}

/// Lets IPv4 and IPv6 take turns, so that a family which is broken costs a single head start.
fn interleave_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let rank_in_family =
        |at: usize| addresses[..at].iter().filter(|other| other.is_ipv4() == addresses[at].is_ipv4()).count();
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_by_cached_key(|&at| rank_in_family(at));
    order.into_iter().map(|at| addresses[at]).collect()
}
