//! The addresses and ports of the guarded namespace, and what the programs in it are told of them.

use std::net::{Ipv4Addr, Ipv6Addr};

/// Names get their stand-in addresses from this block of 2^24. The block is assigned but serves nobody. A reserved one
/// would not do, since some agents refuse a name that resolves into one.
pub const STAND_INS: Ipv4Addr = Ipv4Addr::new(28, 0, 0, 0);
/// The namespace's own addresses.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(28, 0, 0, 1);
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd70, 0x6174, 0x6877, 0, 0, 0, 0, 1);
/// Where all outgoing connections arrive. No process inside may bind so low a port.
pub const GUARD_PORT: u16 = 880;
pub const DNS_PORT: u16 = 53;

/// The name of the nftables table.
pub const TABLE: &str = "pathward";
/// The name of the nftables set of the ports on which the host's loopback has a server, and the sandbox's has none.
pub const HOST_PORTS: &str = "host_ports";

/// The guard honours these variables, in upper or lower case, so the programs inside do not get them.
pub const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

/// The rules that divert connections to the guard, and drop whatever else would leave. All addresses are local in the
/// namespace, so changing the port alone brings a connection to the guard.
pub fn nft_rules() -> String {
    format!(
        "table inet {TABLE} {{
            set {HOST_PORTS} {{ type inet_service; }}
            chain divert {{
                type nat hook output priority -100;
                meta nfproto ipv4 udp dport {DNS_PORT} dnat ip to 127.0.0.1
                tcp dport {DNS_PORT} dnat to :{GUARD_PORT}
                ip daddr 127.0.0.0/8 tcp dport @{HOST_PORTS} dnat to :{GUARD_PORT}
                ip6 daddr ::1 tcp dport @{HOST_PORTS} dnat to :{GUARD_PORT}
                ip daddr {{ 127.0.0.0/8, {OWN_V4} }} accept
                ip6 daddr {{ ::1, {OWN_V6} }} accept
                meta l4proto tcp dnat to :{GUARD_PORT}
            }}
            chain refuse {{
                type filter hook output priority 0; policy drop;
                meta l4proto tcp accept
                ip daddr {{ 127.0.0.0/8, {OWN_V4} }} accept
                ip6 daddr {{ ::1, {OWN_V6} }} accept
            }}
        }}"
    )
}

/// The variables that send programs to the guard where nftables cannot.
pub fn proxy_environment() -> Vec<(&'static str, String)> {
    let names = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];
    let proxies = names.map(|name| (name, format!("http://127.0.0.1:{GUARD_PORT}")));
    proxies.into_iter().chain([("NODE_USE_ENV_PROXY", "1".into())]).collect()
}

/// The names and contents of the files that replace those in `/etc`, so that each name reaches the guard as it was
/// typed.
pub fn resolver_files() -> [(&'static str, String); 2] {
    let machine = rustix::system::uname();
    let hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.0.1 {}\n", machine.nodename().to_string_lossy());
    [("hosts", hosts), ("resolv.conf", "nameserver 127.0.0.1\n".into())]
}
