//! Where a connection goes: a host and a port.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::problem::Problem;
use super::text::excerpt;

const LOCALHOST: &str = "localhost";
const MAX_NAME_BYTES: usize = 253;

/// A name or an address, in its one spelling: lower case, ASCII, and with no final dot. A host is safe to print. All
/// loopback addresses are the name `localhost`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn localhost() -> Self {
        Self::Name(LOCALHOST.into())
    }

    pub fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name == LOCALHOST)
    }

    /// Reads a host as a URL would have it, so that `0x7f.1` is an address here as it is to a resolver.
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let unusable = || Problem::new(format!("`{}` is no host", excerpt(text, 80)), "write it as in `example.org`");
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(address.into());
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len()) && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
        };
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).map_err(|_| unusable())? {
            url::Host::Ipv4(address) => Ok(IpAddr::from(address).into()),
            url::Host::Ipv6(address) => Ok(IpAddr::from(address).into()),
            url::Host::Domain(name) if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) => Err(unusable()),
            url::Host::Domain(name) if name.ends_with(".localhost") => Ok(Self::localhost()),
            url::Host::Domain(name) => Ok(Self::Name(name)),
        }
    }

    /// The domain that somebody has registered, such as `example.co.uk` or `someone.github.io`.
    pub fn registrable_domain(&self) -> Option<&str> {
        match self {
            Self::Name(name) => psl::domain_str(name),
            Self::Address(_) => None,
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            address if address.is_loopback() || address.is_unspecified() => Self::localhost(),
            address => Self::Address(address),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        Self::parse(&text)
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    /// The endpoint in the two fields that a question or a record has if it is about a connection.
    pub fn of(host: &Option<Host>, port: Option<u16>) -> Option<Self> {
        Some(Self { host: host.clone()?, port: port? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.host {
            Host::Address(address) => SocketAddr::new(address, self.port).fmt(f),
            Host::Name(_) => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// How near to the user an address is. The nearer, the more exactly a rule must name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Public,
    /// This machine, or a network that the internet cannot reach.
    Private,
    /// Where clouds hand out a machine's credentials.
    LinkLocal,
}

impl Zone {
    /// The addresses that serve the purpose of 169.254.169.254 on AWS and on Alibaba's cloud.
    const OTHER_METADATA: [IpAddr; 2] =
        [IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)), IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200))];

    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            address if Self::OTHER_METADATA.contains(&address) => Self::LinkLocal,
            IpAddr::V4(address) => match address.octets() {
                [169, 254, ..] => Self::LinkLocal,
                [0 | 10 | 127 | 224.., ..] | [100, 64..128, ..] | [172, 16..32, ..] | [192, 168, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                // A NAT64 gateway passes this on to the IPv4 address in its last four bytes.
                [0x64, 0xff9b, 0, 0, 0, 0, ..] => Self::of(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
                [0x2000..0x4000, ..] => Self::Public,
                _ if address.is_unicast_link_local() => Self::LinkLocal,
                _ => Self::Private,
            },
        }
    }
}

/// What is judged of a connection: first its endpoint alone, and then each address that its name has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub endpoint: Endpoint,
    /// The address that the endpoint's name was resolved to, once it has been.
    pub resolved: Option<IpAddr>,
    pub zone: Zone,
}

impl Connection {
    /// A connection whose name has not been resolved yet.
    pub fn to(endpoint: Endpoint) -> Self {
        let zone = match &endpoint.host {
            Host::Address(address) => Zone::of(*address),
            name if name.is_localhost() => Zone::Private,
            Host::Name(_) => Zone::Public,
        };
        Self { endpoint, resolved: None, zone }
    }

    /// A connection whose name has been resolved to `address`. If `is_own`, the address is one of this machine's, and
    /// so is private whatever it looks like.
    pub fn resolved_to(endpoint: Endpoint, address: IpAddr, is_own: bool) -> Self {
        let zone = match Zone::of(address) {
            Zone::Public if is_own => Zone::Private,
            zone => zone,
        };
        Self { endpoint, resolved: Some(address), zone }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        for (typed, spelling) in [
            ("Example.ORG.", "example.org"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("_srv.a-b.example", "_srv.a-b.example"),
            ("0x7f.1", "localhost"),
            ("0.0.0.0", "localhost"),
            ("[::1]", "localhost"),
            ("app.localhost", "localhost"),
            ("2852039166", "169.254.169.254"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("[2001:DB8:0::1]", "2001:db8::1"),
        ] {
            assert_eq!(Host::parse(typed).unwrap().to_string(), spelling);
        }
        for typed in ["", ".", "a..b", "a b", "a,b", "a\x1b", "*.a", "a..", &"a".repeat(64), &"a.".repeat(130)] {
            assert!(Host::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn an_address_is_in_its_zone_however_it_is_wrapped() {
        for (addresses, zone) in [
            ("203.0.113.1 172.32.0.1 2001:db8::1 64:ff9b::203.0.113.1", Zone::Public),
            ("10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 127.0.0.2 ::1 fd00::1 ::ffff:10.0.0.1", Zone::Private),
            ("169.254.169.254 ::ffff:169.254.0.1 64:ff9b::169.254.0.1 fe80::1 fd00:ec2::254", Zone::LinkLocal),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(Zone::of(address.parse().unwrap()), zone, "{address}");
            }
        }
    }
}
