//! The user's own proxy, through which allowed connections leave.

use std::io;
use std::time::Duration;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_socks::tcp::Socks5Stream;

use super::layout::PROXY_VARIABLES;
use super::opening::{MAX_HEAD_BYTES, RequestHead};
use super::plain_http::parse_reply_head;
use super::relay::write_all;
use crate::access::{Connection, Endpoint, Host, HostPattern, Problem};

const PROXY_TIMEOUT: Duration = Duration::from_secs(30);

/// The proxies that the guard's environment names.
pub struct Proxies {
    matcher: Matcher,
    /// What `NO_PROXY` names.
    direct: Vec<HostPattern>,
}

/// Parses `NO_PROXY`. A name there stands for its whole domain. An entry that is no host, such as `<local>`, matches
/// nothing.
fn patterns_in(no_proxy: &str) -> Vec<HostPattern> {
    let pattern = |entry: &str| format!(".{}", entry.trim_start_matches(['*', '.'])).parse().or_else(|_| entry.parse());
    no_proxy.split([',', ';', ' ']).filter_map(|entry| pattern(entry).ok()).collect()
}

/// The value of a proxy variable, or an empty string. The name in lower case goes before the one in upper case.
fn read_variable(name: &str) -> String {
    let values = [name.to_lowercase(), name.into()].into_iter().filter_map(|name| std::env::var(name).ok());
    values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty()).unwrap_or_default()
}

/// One HTTP or SOCKS5 proxy.
pub struct Proxy {
    pub endpoint: Endpoint,
    settings: Intercept,
}

impl Proxies {
    /// A proxy that cannot be used is an error, since going around it may be against the user's rules.
    pub fn from_environment() -> Result<Self, Problem> {
        let [http, https, all, no] = PROXY_VARIABLES.map(read_variable);
        let advice = "in HTTP_PROXY, HTTPS_PROXY and ALL_PROXY, give an http:// or a socks5:// URL";
        let unusable = || Problem::new("the guarded network cannot use your proxy", advice);
        let [http, https] = [http, https].map(|url| if url.is_empty() { all.clone() } else { url });
        // GNOME writes `socks://`.
        let [http, https] = [http, https].map(|url| url.replace("socks://", "socks5://"));
        let matcher = Matcher::builder().http(http).https(https).build_strict();
        let matcher = matcher.map_err(|cause| unusable().because(Problem::plain(cause)))?;
        let proxies = Self { matcher, direct: patterns_in(&no) };
        let is_usable = |settings: Intercept| {
            matches!(settings.uri().scheme_str(), Some("http" | "socks5" | "socks5h")) && Proxy::new(settings).is_some()
        };
        if proxies.all().all(is_usable) { Ok(proxies) } else { Err(unusable()) }
    }

    /// The settings of the proxies for HTTP and for HTTPS, which the matcher gives only for a URL.
    fn all(&self) -> impl Iterator<Item = Intercept> {
        let probes = ["http://any.invalid", "https://any.invalid"].map(http::Uri::from_static);
        probes.into_iter().filter_map(|probe| self.matcher.intercept(&probe))
    }

    pub fn has_proxy_at(&self, endpoint: &Endpoint) -> bool {
        self.all().filter_map(Proxy::new).any(|proxy| proxy.endpoint == *endpoint)
    }

    /// The proxy for URLs with that scheme. This machine is never reached through one.
    pub fn for_url(&self, scheme: &str, endpoint: &Endpoint) -> Option<Proxy> {
        let connection = Connection::to(endpoint.clone());
        if endpoint.host.is_localhost() || self.direct.iter().any(|pattern| pattern.matches(&connection)) {
            return None;
        }
        let url = format!("{scheme}://{endpoint}").parse().ok()?;
        Proxy::new(self.matcher.intercept(&url)?)
    }
}

impl Proxy {
    fn new(settings: Intercept) -> Option<Self> {
        let uri = settings.uri();
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 1080 });
        Some(Self { endpoint: Endpoint { host: Host::parse(uri.host()?).ok()?, port }, settings })
    }

    pub fn speaks_http(&self) -> bool {
        self.settings.uri().scheme_str() == Some("http")
    }

    pub async fn connect(&self) -> io::Result<TcpStream> {
        let host = self.settings.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        tokio::time::timeout(PROXY_TIMEOUT, TcpStream::connect((host, self.endpoint.port))).await?
    }

    fn credentials(&self) -> Vec<u8> {
        let header = |value: &http::HeaderValue| [b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat();
        self.settings.basic_auth().map(header).unwrap_or_default()
    }

    /// The head that has this proxy pass one plain request on to `target`.
    pub fn head_for(&self, request: &RequestHead, target: &Endpoint) -> Vec<u8> {
        let origin = format!("http://{target}");
        request.rewritten(origin.strip_suffix(":80").unwrap_or(&origin), &self.credentials())
    }

    /// A connection to `target`, whose name the proxy looks up.
    pub async fn tunnel(&self, target: &Endpoint) -> io::Result<TcpStream> {
        let mut stream = self.connect().await?;
        let host = target.host.to_string();
        let address = (host.as_str(), target.port);
        let negotiate = async {
            if self.speaks_http() {
                return self.send_connect(&mut stream, target).await;
            }
            let through_socks = match self.settings.raw_auth() {
                Some((user, password)) => {
                    Socks5Stream::connect_with_password_and_socket(&mut stream, address, user, password).await
                }
                None => Socks5Stream::connect_with_socket(&mut stream, address).await,
            };
            through_socks.map(drop).map_err(io::Error::other)
        };
        tokio::time::timeout(PROXY_TIMEOUT, negotiate).await??;
        Ok(stream)
    }

    async fn send_connect(&self, stream: &mut TcpStream, target: &Endpoint) -> io::Result<()> {
        let start = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        write_all(stream, &[start.as_bytes(), &self.credentials(), b"\r\n"].concat()).await?;
        // The head is read one byte at a time, since a server that speaks first may follow at once.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_HEAD_BYTES {
            head.push(stream.read_u8().await?);
        }
        match parse_reply_head(&head)?.map_or(0, |head| head.status) {
            200..300 => Ok(()),
            code => Err(io::Error::other(format!("it answered with the status {code}"))),
        }
    }
}
