//! One connection from inside, from its arrival to its end.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv, sockopt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::context::Context;
use super::layout::{DNS_PORT, GUARD_PORT};
use super::opening::Opening;
use super::permit::Permit;
use super::relay::{self, Broken, both_ways, pump, read_more, write_all};
use super::sockets::Ends;
use super::{dial, dns};
use crate::access::{Connection, Endpoint, Problem};
use crate::sys::panic::contain;

/// How long to wait for a client that is bound to speak first.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to wait for any other, where the way out depends on its protocol.
const GLANCE: Duration = Duration::from_millis(250);
const REFUSAL: &str = "HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\npathward refused this; see `pathward why`.\n";

/// What cannot be carried on is reset, which is how a client learns of a refusal too.
pub async fn serve(context: Arc<Context>, client: TcpStream) {
    let (changes, closing) = (context.changes.subscribe(), context.closing.subscribe());
    let Ok(ends) = ends_of(&client) else { return relay::reset(&client) };
    let permit = Permit::new(context.clone(), ends);
    let outbound = Outbound { context: &context, permit: &permit, client: &client, ends, first: Vec::new() };
    let is_clean = tokio::select! {
        biased;
        () = permit.until_revoked(changes) => false,
        served = outbound.run(closing) => served.is_ok(),
    };
    if !is_clean {
        relay::reset(&client);
    }
}

fn ends_of(client: &TcpStream) -> io::Result<Ends> {
    let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let reached = plain(client.local_addr()?);
    let original = match reached {
        SocketAddr::V4(_) => sockopt::ip_original_dst(client).map(SocketAddr::from),
        SocketAddr::V6(_) => sockopt::ipv6_original_dst(client).map(SocketAddr::from),
    };
    // Without nftables nothing is diverted, and there is no original.
    Ok(Ends { client: plain(client.peer_addr()?), server: original.map_or(reached, plain) })
}

struct Outbound<'a> {
    context: &'a Context,
    permit: &'a Permit,
    client: &'a TcpStream,
    ends: Ends,
    /// What has been read from the client before its opening was checked.
    first: Vec<u8>,
}

/// The connection on the host's side. Unless it has come to a clean end, it is reset when dropped.
struct Server {
    stream: TcpStream,
    /// The client's opening has been checked, and only so many more bytes of the client's may follow `first`.
    allowance: Option<u64>,
    is_clean: bool,
}

impl Server {
    fn new(stream: TcpStream, allowance: Option<u64>) -> Self {
        relay::tune(&stream);
        Self { stream, allowance, is_clean: false }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.is_clean {
            relay::reset(&self.stream);
        }
    }
}

impl Outbound<'_> {
    /// Holds `closing` until all that the client has sent is passed on.
    async fn run(mut self, mut closing: watch::Receiver<bool>) -> io::Result<()> {
        let Ends { server: typed, .. } = self.ends;
        if typed.port() == DNS_PORT {
            return self.answer_lookups().await;
        }
        let mut endpoint = self.meant_by(Endpoint { host: typed.ip().into(), port: typed.port() });
        let is_to_guard = typed.ip().is_loopback() && typed.port() == GUARD_PORT;
        if is_to_guard || self.context.proxies.is_one_at(&endpoint) {
            match self.act_as_proxy().await? {
                Some(target) => endpoint = target,
                None => return Ok(()),
            }
        } else {
            self.admit(&endpoint).await?;
        }
        let (client, has_sent) = (self.client, !self.first.is_empty());
        let is_still_needed = async {
            let _ = closing.wait_for(|is_closing| *is_closing).await;
            has_sent || has_payload(client)
        };
        let mut server = tokio::select! {
            server = self.dial(&endpoint) => server?,
            false = is_still_needed => return Ok(()),
        };
        let sending = async {
            let _closing = closing;
            self.send_all(&endpoint, &server).await
        };
        server.is_clean = both_ways(sending, pump(&server.stream, client, u64::MAX)).await;
        if server.is_clean { Ok(()) } else { Err(io::ErrorKind::ConnectionReset.into()) }
    }

    fn meant_by(&self, Endpoint { host, port }: Endpoint) -> Endpoint {
        Endpoint { host: self.context.names.meant_by(host), port }
    }

    fn server_inside(&self, Endpoint { host, port }: &Endpoint) -> Option<SocketAddr> {
        (host.is_localhost() && *port != GUARD_PORT).then(|| self.context.inside.server_on(*port)).flatten()
    }

    /// Nothing is judged of a connection that stays inside.
    async fn admit(&self, endpoint: &Endpoint) -> io::Result<()> {
        match self.server_inside(endpoint) {
            Some(_) => Ok(()),
            None => self.permit.obtain(Connection::to(endpoint.clone())).await,
        }
    }

    async fn answer_lookups(mut self) -> io::Result<()> {
        while timeout(PATIENCE, read_more(self.client, &mut self.first)).await?? > 0 {
            while let Some((length, rest)) = self.first.split_first_chunk()
                && let length = usize::from(u16::from_be_bytes(*length))
                && let Some(query) = rest.get(..length.min(dns::MOST_QUERY_BYTES))
            {
                let reply = contain(|| dns::reply_to(query, &self.context.names)).flatten();
                let reply = reply.filter(|_| length == query.len()).ok_or(io::ErrorKind::InvalidData)?;
                write_all(self.client, &[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
                self.first.drain(..2 + length);
            }
        }
        Ok(())
    }

    fn opening(&self) -> Opening {
        contain(|| Opening::of(&self.first)).unwrap_or(Opening::Malformed)
    }

    /// It is incomplete only if the client says no more within `patience`.
    async fn await_opening(&mut self, patience: Duration) -> io::Result<Opening> {
        let read = async {
            while self.opening() == Opening::Incomplete && read_more(self.client, &mut self.first).await? > 0 {}
            io::Result::Ok(())
        };
        timeout(patience, read).await.unwrap_or(Ok(()))?;
        Ok(self.opening())
    }

    /// Serves a client that takes the guard for a proxy, up to where it is like any other. Gives its target, if that
    /// is allowed.
    async fn act_as_proxy(&mut self) -> io::Result<Option<Endpoint>> {
        let Opening::Http(request) = self.await_opening(PATIENCE).await? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let target = self.meant_by(request.target.clone().ok_or(io::ErrorKind::InvalidData)?);
        if self.admit(&target).await.is_err() {
            write_all(self.client, REFUSAL.as_bytes()).await?;
            return Ok(None);
        }
        if request.is_connect() {
            self.first.drain(..request.length);
            write_all(self.client, b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            self.first.splice(..request.length, request.rewritten("", b""));
        }
        Ok(Some(target))
    }

    async fn dial(&mut self, endpoint: &Endpoint) -> io::Result<Server> {
        if let Some(address) = self.server_inside(endpoint) {
            return Ok(Server::new(self.context.ports.connect_inside(address).await?, Some(u64::MAX)));
        }
        if let Some(server) = self.dial_through_proxy(endpoint).await? {
            return Ok(server);
        }
        Ok(Server::new(dial::directly(self.context, self.permit, endpoint, self.ends.server.ip()).await?, None))
    }

    /// Gives `None` if the connection is to be made directly.
    async fn dial_through_proxy(&mut self, endpoint: &Endpoint) -> io::Result<Option<Server>> {
        let [plain, secure] = ["http", "https"].map(|scheme| self.context.proxies.for_url(scheme, endpoint));
        if plain.is_none() && secure.is_none() {
            return Ok(None);
        }
        let opening = self.await_opening(if matches!(endpoint.port, 80 | 443) { PATIENCE } else { GLANCE }).await?;
        let proxy = match opening {
            Opening::Malformed => return Err(io::ErrorKind::InvalidData.into()),
            Opening::Http(_) => plain,
            Opening::Tls(_) => secure,
            Opening::Incomplete | Opening::Other => secure.or(plain),
        };
        let Some(proxy) = proxy else { return Ok(None) };
        let dialled = match &opening {
            // The proxy gets this request alone, since a second one could name any host.
            Opening::Http(request)
                if proxy.speaks_http()
                    && let Some(body) = request.body_length() =>
            {
                self.check(&opening, endpoint).await?;
                self.first.truncate(request.length.saturating_add(body as usize));
                let unread = body - (self.first.len() - request.length) as u64;
                self.first.splice(..request.length, proxy.head_for(request, endpoint));
                proxy.connect().await.map(|stream| Server::new(stream, Some(unread)))
            }
            _ => proxy.tunnel(endpoint).await.map(|stream| Server::new(stream, None)),
        };
        match (dialled, opening) {
            (Ok(server), _) => Ok(Some(server)),
            // Outside, ssh and its like would not have tried the proxy at all.
            (Err(_), Opening::Incomplete | Opening::Other) => Ok(None),
            (Err(cause), _) => {
                let fact = format!("the proxy {} did not connect to {endpoint}", proxy.endpoint);
                self.context.session.recorder.warn(Problem::plain(fact).because(cause));
                Err(io::ErrorKind::ConnectionRefused.into())
            }
        }
    }

    /// One server may serve many sites, so a site that the client names needs leave of its own.
    async fn check(&self, opening: &Opening, endpoint: &Endpoint) -> io::Result<()> {
        match opening.endpoint(endpoint.port).map(|named| self.meant_by(named)) {
            _ if *opening == Opening::Malformed => Err(io::ErrorKind::InvalidData.into()),
            Some(named) if named != *endpoint => self.permit.obtain(Connection::to(named)).await,
            _ => Ok(()),
        }
    }

    /// An incomplete opening is passed on as it comes, so that no protocol stalls. The piece that completes it
    /// waits for the check.
    async fn send_all(&mut self, endpoint: &Endpoint, server: &Server) -> Result<(), Broken> {
        let mut sent = 0;
        loop {
            let opening = if server.allowance.is_some() { Opening::Other } else { self.opening() };
            self.check(&opening, endpoint).await.map_err(|_| Broken::Source)?;
            write_all(&server.stream, &self.first[sent..]).await.map_err(|_| Broken::Sink)?;
            sent = self.first.len();
            if opening != Opening::Incomplete
                || read_more(self.client, &mut self.first).await.map_err(|_| Broken::Source)? == 0
            {
                break;
            }
        }
        self.first = Vec::new();
        pump(self.client, &server.stream, server.allowance.unwrap_or(u64::MAX)).await
    }
}

/// Whether a client that has ended has left something that is worth delivering. The start of a TLS handshake is not.
fn has_payload(client: &TcpStream) -> bool {
    let mut start = [0; 2];
    recv(client, &mut start, RecvFlags::PEEK).is_ok_and(|(length, _)| length > 0 && start != [0x16, 3])
}
