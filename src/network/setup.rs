//! Prepares the guarded namespace. All of this runs in the keeper, before anything is inside.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::net::netlink::{NETFILTER, SOCK_DIAG};
use rustix::thread::CapabilitySet;

use super::layout::{DNS_PORT, GUARD_PORT, OWN_V4, OWN_V6, nft_rules};
use super::netlink::{self, Netlink};
use crate::access::Problem;
use crate::access::text::excerpt;
use crate::sys::features::Feature;

/// `nft` runs unguarded, so it is never looked for in a place that an agent may have written.
const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr/sbin", "/sbin", "/usr/bin", "/bin", "/run/current-system/sw/bin"];
const LOOPBACK_INDEX: u32 = 1;

/// A namespace whose rules are being loaded. That goes on while the mounts are made, which shortens the start.
pub struct NamespaceSetup {
    /// The running `nft`, or why it could not be started.
    nft: Result<Child, Problem>,
}

/// What the guard needs to serve the namespace.
pub struct NamespaceSockets {
    /// The listener, the resolver, a socket to look at other sockets with, and one for nftables if that works.
    pub sockets: Vec<OwnedFd>,
    /// Why programs have to be sent to the guard by proxy variables, if they do.
    pub fallback: Option<Problem>,
}

impl NamespaceSetup {
    /// Starts `nft`. The caller must be in the new network namespace, and must not have made the new PID namespace yet,
    /// which would take in the child.
    pub fn begin() -> Self {
        Self { nft: start_nft() }
    }

    /// Opens the guard's sockets, waits for the rules, and adds the routes.
    pub fn finish(self) -> io::Result<NamespaceSockets> {
        // Without IPv6 in the kernel, there is only IPv4 to listen for.
        let listener = listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))?;
        let resolver = UdpSocket::bind((Ipv4Addr::LOCALHOST, DNS_PORT))?;
        let mut sockets = vec![listener.into(), resolver.into(), netlink::open(Some(SOCK_DIAG))?];
        let fallback = self.nft.and_then(wait_for_rules).err();
        if fallback.is_none() {
            let routes = Netlink::from(netlink::open(None)?);
            make_all_local(&routes, OWN_V4.into())?;
            // Where IPv6 is switched off, its connections fail at once, as they do outside.
            let _ = make_all_local(&routes, OWN_V6.into());
            sockets.push(netlink::open(Some(NETFILTER))?);
        }
        Ok(NamespaceSockets { sockets, fallback })
    }
}

fn start_nft() -> Result<Child, Problem> {
    let found = SYSTEM_DIRECTORIES.iter().map(|directory| Path::new(directory).join("nft")).find(|nft| nft.exists());
    let nft = match found {
        Some(nft) if Feature::Nftables.is_wanted() => nft,
        _ => return Err(Problem::new("the program `nft` is missing", "install the package `nftables`")),
    };
    let mut command = Command::new(nft);
    command.arg(nft_rules()).env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let spawned = match crate::sys::thread::with_ambient(CapabilitySet::NET_ADMIN, || command.spawn()) {
        Ok(spawned) => spawned,
        Err(errno) => Err(io::Error::from(errno)),
    };
    spawned.map_err(|cause| Problem::plain("cannot run `nft`").because(cause))
}

/// Listens on the guard's port, with the longest backlog that the kernel allows.
fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((address, GUARD_PORT))?;
    rustix::net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

fn wait_for_rules(nft: Child) -> Result<(), Problem> {
    let output = nft.wait_with_output()?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = excerpt(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default(), 200);
    let advice = "the kernel needs the modules nf_tables, nft_chain_nat and nft_nat";
    Err(Problem::new(format!("`nft` could not load the rules ({complaint})"), advice))
}

/// Gives the loopback interface the address `own`, and routes all others of its family there.
fn make_all_local(routes: &Netlink, own: IpAddr) -> io::Result<()> {
    let (family, bits) = if own.is_ipv4() { (AddressFamily::Inet, 32) } else { (AddressFamily::Inet6, 128) };
    let mut address = AddressMessage::default();
    address.header.family = family;
    address.header.prefix_len = bits;
    address.header.index = LOOPBACK_INDEX;
    address.header.flags = AddressHeaderFlags::Nodad;
    address.attributes = vec![AddressAttribute::Local(own)];
    let mut route = RouteMessage::default();
    route.header = RouteHeader {
        address_family: family,
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Static,
        scope: RouteScope::Host,
        kind: RouteType::Local,
        ..RouteHeader::default()
    };
    route.attributes = vec![RouteAttribute::Oif(LOOPBACK_INDEX), RouteAttribute::PrefSource(own.into())];
    let requests = [RouteNetlinkMessage::NewAddress(address), RouteNetlinkMessage::NewRoute(route)];
    routes.exchange(requests.map(|request| (request, NLM_F_CREATE))).map(drop)
}
