//! What the first bytes from a client say of where it wants to go.

use http::Uri;
use rustls::server::Acceptor;

use crate::access::{Endpoint, Host};

pub const MOST_BYTES: usize = 64 << 10;
const MOST_HEADERS: usize = 256;
const MOST_METHOD_BYTES: usize = 24;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    /// No server of TLS or HTTP could act on these bytes yet.
    Incomplete,
    Malformed,
    /// With the server's name, if it gives one.
    Tls(Option<Host>),
    Http(Request),
    Other,
}

impl Opening {
    pub fn of(bytes: &[u8]) -> Self {
        let opening = match bytes {
            [] | [0x16] => Self::Incomplete,
            [0x16, 3, ..] => of_tls(bytes),
            _ => of_text(bytes),
        };
        if opening == Self::Incomplete && bytes.len() >= MOST_BYTES { Self::Malformed } else { opening }
    }

    /// Where a server on `port` may pass the client on to, going by what the client has said.
    pub fn endpoint(&self, port: u16) -> Option<Endpoint> {
        let (site, target) = match self {
            Self::Tls(name) => (name.clone(), None),
            Self::Http(request) => (request.host.clone(), request.target.clone()),
            _ => (None, None),
        };
        // Only a name chooses among the sites of a server.
        let site = site.filter(|host| matches!(host, Host::Name(_)) && !host.is_localhost());
        target.or(site.map(|host| Endpoint { host, port }))
    }
}

fn of_tls(mut bytes: &[u8]) -> Opening {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match (acceptor.read_tls(&mut bytes), acceptor.accept()) {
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

/// It is HTTP if its first line has the form of a request. Other protocols begin with a word too, as in Redis's
/// `GET key`, and a line of a log may quote a request.
fn of_text(bytes: &[u8]) -> Opening {
    let text = bytes.trim_ascii_start();
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let words: Vec<&[u8]> = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    let [method, target, version] = [0, 1, 2].map(|at| words.get(at).copied().unwrap_or_default());
    if method.len() > MOST_METHOD_BYTES || (!method.is_empty() && http::Method::from_bytes(method).is_err()) {
        return Opening::Other;
    }
    let is_version = |word: &[u8]| word.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"HTTP/"));
    let has_path = target.is_empty() || target.starts_with(b"/") || target.windows(3).any(|mark| mark == b"://");
    if line.len() == text.len() {
        if bytes.len() < MOST_BYTES || has_path { Opening::Incomplete } else { Opening::Other }
    } else if method != b"PRI" && (is_version(version) || words.last().is_some_and(|last| is_version(last))) {
        of_http(bytes)
    } else {
        Opening::Other
    }
}

fn of_http(bytes: &[u8]) -> Opening {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    match parsed.parse(bytes) {
        Ok(httparse::Status::Partial) => Opening::Incomplete,
        Ok(httparse::Status::Complete(length)) => {
            Request::new(&parsed, length).map_or(Opening::Malformed, Opening::Http)
        }
        Err(_) => Opening::Malformed,
    }
}

/// The head of an HTTP request.
#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    method: String,
    path: String,
    version: u8,
    headers: Vec<(String, Vec<u8>)>,
    /// What its `Host` header names.
    host: Option<Host>,
    /// Where it asks a proxy to go, if it does.
    pub target: Option<Endpoint>,
    /// How many bytes the head has.
    pub length: usize,
}

/// What belongs to a request after its head.
#[derive(Clone, Copy)]
pub enum Body {
    Bytes(u64),
    Chunks,
}

fn endpoint_of(uri: &Uri) -> Option<Endpoint> {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    Some(Endpoint { host: Host::parse(uri.host()?).ok()?, port })
}

impl Request {
    fn new(parsed: &httparse::Request, length: usize) -> Option<Self> {
        let headers = parsed.headers.iter().map(|header| (header.name.into(), header.value.into())).collect();
        let (method, path, version) = (parsed.method?.into(), parsed.path?.into(), parsed.version?);
        let mut request = Self { method, path, version, headers, host: None, target: None, length };
        request.host = match request.values("host")[..] {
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

    fn values(&self, wanted: &str) -> Vec<&[u8]> {
        self.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| &value[..]).collect()
    }

    pub fn is_connect(&self) -> bool {
        self.method == "CONNECT"
    }

    /// There is none if the connection goes on in another protocol, or the head is ambiguous.
    pub fn body(&self) -> Option<Body> {
        if self.is_connect() || !self.values("upgrade").is_empty() {
            return None;
        }
        match (&self.values("content-length")[..], &self.values("transfer-encoding")[..]) {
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
        let after: &[u8] = if self.values("upgrade").is_empty() { b"close" } else { b"upgrade" };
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
            (0..request.len()).for_each(|end| assert_eq!(Opening::of(&request.as_bytes()[..end]), Opening::Incomplete));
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
            &format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(MOST_BYTES)),
        ] {
            assert_eq!(Opening::of(broken.as_bytes()), Opening::Malformed, "{broken:.50}");
        }
    }
}
