//! The hosts and ports that a `[[host]]` rule or a grant speaks of.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::endpoint::{Connection, Endpoint, Host, Zone};
use super::problem::Problem;

/// The hosts that a pattern matches.
#[derive(Clone, Debug, PartialEq, Eq)]
enum HostSet {
    /// `*`
    All,
    /// `*.example.org`
    Subdomains(String),
    /// `.example.org`, which matches `example.org` too.
    Domain(String),
    /// `10.0.0.0/8`
    Network(IpNet),
    One(Host),
}

impl HostSet {
    fn parse(text: &str) -> Result<Self, Problem> {
        let domain = |text: &str| match Host::parse(text)? {
            Host::Name(name) => Ok(name),
            Host::Address(_) => Err(Problem::new("only a name has subdomains", "for addresses, write `10.0.0.0/8`")),
        };
        if text == "*" {
            Ok(Self::All)
        } else if text.trim_start_matches("*.").contains(['*', '?', '{']) {
            let advice = "write `*.example.org`, a list of names, or a range such as `10.0.0.0/8`";
            Err(Problem::new("a wildcard can only stand for all the names beneath a domain", advice))
        } else if text.contains([',', ' ']) {
            Err(Problem::new("a pattern is one host", r#"for several, write a list, as in `["a", "b"]`"#))
        } else if let Ok(network) = text.trim_matches(['[', ']']).parse::<IpNet>() {
            let is_one = network.prefix_len() == network.max_prefix_len();
            Ok(if is_one { Self::One(network.addr().into()) } else { Self::Network(network.trunc()) })
        } else if text.contains('/') {
            Err(Problem::new("the guard sees only hosts and ports, and no paths", "leave out the path"))
        } else if let Some(rest) = text.strip_prefix("*.") {
            domain(rest).map(Self::Subdomains)
        } else if let Some(rest) = text.strip_prefix('.') {
            domain(rest).map(Self::Domain)
        } else {
            Host::parse(text).map(Self::One)
        }
    }

    fn contains(&self, host: &Host) -> bool {
        let is_subdomain = |name: &str, domain: &str| name.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
        match (self, host) {
            (Self::All, _) => true,
            (Self::Subdomains(domain), Host::Name(name)) => is_subdomain(name, domain),
            (Self::Domain(domain), Host::Name(name)) => name == domain || is_subdomain(name, domain),
            (Self::Network(network), Host::Address(address)) => network.contains(address),
            (Self::Network(network), Host::Name(_)) => host.is_localhost() && network.addr().is_loopback(),
            (Self::One(one), _) => one == host,
            _ => false,
        }
    }
}

/// Some hosts, with one port or with all. A pattern is stored as its text, which is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: HostSet,
    /// The port, or `None` for every port.
    port: Option<u16>,
}

impl HostPattern {
    pub fn exactly(Endpoint { host, port }: Endpoint) -> Self {
        Self { hosts: HostSet::One(host), port: Some(port) }
    }

    /// What an answer about `endpoint` can cover, the narrowest first: itself, any port, and its whole domain.
    pub fn widening_from(endpoint: &Endpoint) -> Vec<Self> {
        let any_port = Self { hosts: HostSet::One(endpoint.host.clone()), port: None };
        let mut patterns = vec![Self::exactly(endpoint.clone()), any_port];
        if let Some(domain) = endpoint.host.registrable_domain() {
            patterns.push(Self { hosts: HostSet::Domain(domain.into()), port: None });
        }
        patterns
    }

    /// The host and port of a URL, whatever its path.
    pub fn of_url(text: &str) -> Result<Self, Problem> {
        let start = text.find("://").map_or(0, |at| at + 3);
        let end = text[start..].find(['/', '?', '#']).map_or(text.len(), |at| start + at);
        text[..end].parse()
    }

    /// The one endpoint that the pattern names, if it names a single host. `port` is used if the pattern has none.
    pub fn endpoint(&self, port: u16) -> Option<Endpoint> {
        let HostSet::One(host) = &self.hosts else { return None };
        Some(Endpoint { host: host.clone(), port: self.port.unwrap_or(port) })
    }

    /// Whether the pattern is an address or a range of addresses, as opposed to names.
    pub fn is_of_addresses(&self) -> bool {
        matches!(self.hosts, HostSet::Network(_) | HostSet::One(Host::Address(_)))
    }

    /// Some endpoint that the pattern matches.
    pub fn example(&self) -> Endpoint {
        let host = match &self.hosts {
            HostSet::All => Host::Name("any.example".into()),
            HostSet::Subdomains(domain) | HostSet::Domain(domain) => Host::Name(format!("any.{domain}")),
            HostSet::Network(network) => network.broadcast().into(),
            HostSet::One(host) => host.clone(),
        };
        Endpoint { host, port: self.port.unwrap_or(443) }
    }

    /// Whether the pattern matches the connection's endpoint, or the address that its name was resolved to.
    pub fn matches(&self, Connection { endpoint, resolved, .. }: &Connection) -> bool {
        self.port.is_none_or(|port| port == endpoint.port)
            && (self.hosts.contains(&endpoint.host)
                || resolved.is_some_and(|address| self.hosts.contains(&address.into())))
    }

    /// Whether the pattern matches, and is exact enough to allow a connection into that connection's zone.
    pub fn can_allow(&self, connection: &Connection) -> bool {
        let is_exact_enough = match connection.zone {
            Zone::Public => true,
            Zone::Private => matches!(self.hosts, HostSet::One(_) | HostSet::Network(_)),
            Zone::LinkLocal => matches!(self.hosts, HostSet::One(Host::Address(_))),
        };
        is_exact_enough && self.matches(connection)
    }

    /// Whether this pattern matches all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        let has_hosts = match (&self.hosts, &other.hosts) {
            (HostSet::All, _) => true,
            (own, HostSet::One(host)) => own.contains(host),
            (HostSet::Network(own), HostSet::Network(theirs)) => own.contains(theirs),
            // Whoever takes back `*.example.org` means the grant for that domain too.
            (
                HostSet::Subdomains(own) | HostSet::Domain(own),
                HostSet::Subdomains(theirs) | HostSet::Domain(theirs),
            ) => HostSet::Domain(own.clone()).contains(&Host::Name(theirs.clone())),
            _ => false,
        };
        has_hosts && (self.port.is_none() || self.port == other.port)
    }

    /// The pattern in words, as in "example.org and its subdomains, on any port".
    pub fn describe(&self) -> String {
        match (&self.hosts, self.port) {
            (_, Some(_)) => self.to_string(),
            (HostSet::Domain(domain), None) => format!("{domain} and its subdomains, on any port"),
            (_, None) => format!("{self}, on any port"),
        }
    }
}

/// Parses a pattern. A URL with no path is accepted too, since people paste those.
impl FromStr for HostPattern {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("", text.trim()));
        let rest = rest.rsplit('@').next().unwrap_or_default().trim_end_matches('/');
        // In an IPv6 address without brackets, no colon starts a port.
        let hosts_and_port = rest.rsplit_once(':').filter(|(hosts, _)| !hosts.contains(':') || hosts.ends_with(']'));
        let port = match (hosts_and_port, &*scheme.to_lowercase()) {
            (Some((_, "*")), _) => None,
            (Some((_, port)), _) => Some(port.parse().ok().filter(|port| *port > 0).ok_or_else(|| {
                Problem::new("what follows the colon is no port", "write one number up to 65535, or none for any")
            })?),
            (None, "https" | "wss") => Some(443),
            (None, "http" | "ws") => Some(80),
            (None, "ssh") => Some(22),
            (None, _) => None,
        };
        Ok(Self { hosts: HostSet::parse(hosts_and_port.map_or(rest, |(hosts, _)| hosts))?, port })
    }
}

impl TryFrom<String> for HostPattern {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hosts = match &self.hosts {
            HostSet::All => "*".into(),
            HostSet::Subdomains(domain) => format!("*.{domain}"),
            HostSet::Domain(domain) => format!(".{domain}"),
            HostSet::Network(network) => network.to_string(),
            HostSet::One(host) => host.to_string(),
        };
        match self.port {
            None => f.write_str(&hosts),
            Some(port) if hosts.contains(':') => write!(f, "[{hosts}]:{port}"),
            Some(port) => write!(f, "{hosts}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    fn connection(endpoint: &str) -> Connection {
        Connection::to(pattern(endpoint).endpoint(443).unwrap())
    }

    #[test]
    fn a_pattern_is_read_as_people_type_it_and_reads_back_the_same() {
        for (typed, spelling) in [
            (" Example.org. ", "example.org"),
            ("https://me:secret@example.org/", "example.org:443"),
            ("git@example.org:22", "example.org:22"),
            ("*.Example.org:*", "*.example.org"),
            ("127.0.0.1:5432", "localhost:5432"),
            ("10.1.2.3/8:80", "10.0.0.0/8:80"),
            ("10.1.2.3/32", "10.1.2.3"),
            ("fd00::1", "fd00::1"),
            ("[fd00::/8]:80", "[fd00::/8]:80"),
        ] {
            assert_eq!(pattern(typed).to_string(), spelling);
            assert_eq!(pattern(spelling), pattern(typed));
        }
    }

    #[test]
    fn a_wildcard_stays_beneath_its_domain_and_out_of_private_networks() {
        for (text, endpoint, allows) in [
            ("*.example.org", "a.b.example.org", true),
            ("*.example.org", "example.org", false),
            (".example.org", "example.org:22", true),
            (".example.org", "badexample.org", false),
            ("example.org:22", "example.org:23", false),
            ("*", "203.0.113.1", true),
            ("*", "10.0.0.1", false),
            ("*", "localhost", false),
            ("10.0.0.0/8", "10.0.0.1", true),
            ("169.254.0.0/16", "169.254.169.254", false),
            ("169.254.169.254", "169.254.169.254", true),
        ] {
            assert_eq!(pattern(text).can_allow(&connection(endpoint)), allows, "{text} on {endpoint}");
        }
    }

    #[test]
    fn an_answer_widens_no_further_than_what_somebody_has_registered() {
        let widest =
            |endpoint: &str| HostPattern::widening_from(&connection(endpoint).endpoint).pop().unwrap().to_string();
        assert_eq!(widest("a.b.example.co.uk"), ".example.co.uk");
        assert_eq!(widest("docs.someone.github.io"), ".someone.github.io");
        assert_eq!([widest("localhost"), widest("10.0.0.1")], ["localhost", "10.0.0.1"]);
    }
}
