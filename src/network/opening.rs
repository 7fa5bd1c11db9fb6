//! What the first bytes from a client say of where it wants to go.

use http::Uri;
use rustls::server::Acceptor;

use crate::access::{Endpoint, Host};

/// The longest opening, and the longest head of an HTTP reply.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// The first two bytes of a TLS connection: the type of a handshake record, and the major version.
pub const TLS_HANDSHAKE: u8 = 0x16;
pub const TLS_MAJOR_VERSION: u8 = 3;
const MAX_HEADERS: usize = 256;
const MAX_METHOD_BYTES: usize = 24;

/// What a client's first bytes are.
#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// No server of TLS or HTTP could act on these bytes yet.
    Incomplete,
    /// The bytes begin as TLS or HTTP, and break its rules or are too long.
    Malformed,
    /// A TLS client hello, with the server's name if the client gives one.
    Tls(Option<Host>),
    Http(RequestHead),
    /// Some other protocol, which names no site.
    Other,
}

impl Opening {
    pub fn of(bytes: &[u8]) -> Self {
        let opening = match bytes {
            [] | [TLS_HANDSHAKE] => Self::Incomplete,
            [TLS_HANDSHAKE, TLS_MAJOR_VERSION, ..] => parse_tls(bytes),
            _ => parse_text(bytes),
        };
        if opening == Self::Incomplete && bytes.len() >= MAX_HEAD_BYTES { Self::Malformed } else { opening }
    }

    /// Where a server on `port` may pass the client on to, going by what the client has said.
    pub fn endpoint(&self, port: u16) -> Option<Endpoint> {
        let site = match self {
            Self::Http(RequestHead { target: Some(target), .. }) => return Some(target.clone()),
            Self::Http(request) => request.host.as_ref()?,
            Self::Tls(name) => name.as_ref()?,
            _ => return None,
        };
        // Only a name chooses among the sites of a server.
        let is_name = matches!(site, Host::Name(_)) && !site.is_localhost();
        is_name.then(|| Endpoint { host: site.clone(), port })
    }
}

fn parse_tls(mut bytes: &[u8]) -> Opening {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        let read = acceptor.read_tls(&mut bytes);
        match (read, acceptor.accept()) {
            (Ok(1..), Ok(None)) => {}
            (Ok(_), Ok(Some(accepted))) => {
                let name = accepted.client_hello().server_name().map(Host::parse);
                return name.transpose().map_or(Opening::Malformed, Opening::Tls);
            }
            _ => return Opening::Malformed,
        }
    }
    Opening::Incomplete
}

/// Takes the bytes for HTTP if their first line has the form of a request. A first word is not enough: other protocols
/// begin with one too, as in Redis's `GET key`, and a line of a log may quote a request.
fn parse_text(bytes: &[u8]) -> Opening {
    let text = bytes.trim_ascii_start();
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let words: Vec<&[u8]> = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    let [method, target, version] = [0, 1, 2].map(|at| words.get(at).copied().unwrap_or_default());
    if method.len() > MAX_METHOD_BYTES || (!method.is_empty() && http::Method::from_bytes(method).is_err()) {
        return Opening::Other;
    }
    let is_version = |word: &[u8]| word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"));
    let has_path = target.is_empty() || target.starts_with(b"/") || target.windows(3).any(|mark| mark == b"://");
    let is_line_complete = line.len() < text.len();
    if !is_line_complete {
        return if bytes.len() < MAX_HEAD_BYTES || has_path { Opening::Incomplete } else { Opening::Other };
    }
    let has_version = is_version(version) || words.last().is_some_and(|last| is_version(last));
    // `PRI` begins the preface of HTTP/2.
    if has_version && method != b"PRI" { parse_http(bytes) } else { Opening::Other }
}

fn parse_http(bytes: &[u8]) -> Opening {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(bytes) {
        Ok(httparse::Status::Partial) => Opening::Incomplete,
        Ok(httparse::Status::Complete(length)) => {
            RequestHead::new(&parsed, length).map_or(Opening::Malformed, Opening::Http)
        }
        Err(_) => Opening::Malformed,
    }
}

/// The head of an HTTP request.
#[derive(Debug, PartialEq, Eq)]
pub struct RequestHead {
    method: String,
    path: String,
    version: u8,
    headers: Vec<(String, Vec<u8>)>,
    /// What the `Host` header names.
    host: Option<Host>,
    /// Where the request asks a proxy to go, if it does.
    pub target: Option<Endpoint>,
    /// How many bytes the head has.
    pub length: usize,
}

/// How a request's body is delimited.
#[derive(Clone, Copy)]
pub enum Body {
    Bytes(u64),
    Chunks,
}

fn endpoint_of(uri: &Uri) -> Option<Endpoint> {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    Some(Endpoint { host: Host::parse(uri.host()?).ok()?, port })
}

impl RequestHead {
    /// Gives `None` if the host or the target is malformed, or there are several hosts.
    fn new(parsed: &httparse::Request, length: usize) -> Option<Self> {
        let mut request = Self {
            method: parsed.method?.into(),
            path: parsed.path?.into(),
            version: parsed.version?,
            headers: parsed.headers.iter().map(|header| (header.name.into(), header.value.into())).collect(),
            host: None,
            target: None,
            length,
        };
        request.host = match request.header_values("host")[..] {
            [] | [b""] => None,
            [only] => Some(endpoint_of(&only.try_into().ok()?)?.host),
            _ => return None,
        };
        if !request.path.starts_with(['/', '*']) {
            let uri: Uri = request.path.parse().ok()?;
            request.target = Some(endpoint_of(&uri)?);
            request.path = uri.path().to_owned() + &uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        }
        Some(request)
    }

    fn header_values(&self, wanted: &str) -> Vec<&[u8]> {
        self.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| &value[..]).collect()
    }

    pub fn is_connect(&self) -> bool {
        self.method == "CONNECT"
    }

    /// Gives `None` if the connection goes on in another protocol, or the head is ambiguous.
    pub fn body(&self) -> Option<Body> {
        if self.is_connect() || !self.header_values("upgrade").is_empty() {
            return None;
        }
        match (&self.header_values("content-length")[..], &self.header_values("transfer-encoding")[..]) {
            ([], []) => Some(Body::Bytes(0)),
            ([length], []) => str::from_utf8(length).ok()?.parse().ok().map(Body::Bytes),
            ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") => Some(Body::Chunks),
            _ => None,
        }
    }

    /// The head as the only request of a connection, with `origin` before its path and `extra` among its headers.
    pub fn rewritten(&self, origin: &str, extra: &[u8]) -> Vec<u8> {
        let mut head = format!("{} {origin}{} HTTP/1.{}\r\n", self.method, self.path, self.version).into_bytes();
        for (name, value) in &self.headers {
            if !matches!(&*name.to_ascii_lowercase(), "connection" | "proxy-connection" | "proxy-authorization") {
                head.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
            }
        }
        let after: &[u8] = if self.header_values("upgrade").is_empty() { b"close" } else { b"upgrade" };
        [&head[..], extra, b"Connection: ", after, b"\r\n\r\n"].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_incomplete_until_its_last_byte_and_then_names_its_site() {
        for (request, named) in [
            ("\r\nGET / HTTP/1.1\r\nhOsT: Example.org.:81\r\n\r\n", "example.org:8080"),
            ("PROPFIND http://a.example/x HTTP/1.0\nHost: b.example\n\n", "a.example:80"),
            ("CONNECT [2001:db8::1]:22 HTTP/1.1\r\n\r\n", "[2001:db8::1]:22"),
        ] {
            for end in 0..request.len() {
                assert_eq!(Opening::of(&request.as_bytes()[..end]), Opening::Incomplete);
            }
            assert_eq!(Opening::of(request.as_bytes()).endpoint(8080).unwrap().to_string(), named);
        }
    }

    #[test]
    fn other_protocols_are_not_taken_for_broken_http() {
        for other in ["SSH-2.0-OpenSSH_9.2\r\n", "GET key\r\n", "PRI * HTTP/2.0\r\n", "\0\0\0\x08", &"a".repeat(25)] {
            assert_eq!(Opening::of(other.as_bytes()), Opening::Other, "{other:?}");
        }
        for broken in [
            "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
            "GET / HTTP/1.1\r\nHost : a\r\n\r\n",
            "GET\t/ http/1.1\r\n",
            "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
            "\x16\x03\x01\0\x05\x02\0\0\x01\0",
            &format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(MAX_HEAD_BYTES)),
        ] {
            assert_eq!(Opening::of(broken.as_bytes()), Opening::Malformed, "{broken:.50}");
        }
    }
}
