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
use super::opening::{Body, Opening};
use super::permit::Permit;
use super::proxy::Proxy;
use super::relay::{self, Broken, both_ways, pump, read_more, write_all};
use super::sockets::Ends;
use super::{dial, dns, plain};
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
    let Ok(ends) = ends_of(&client) else { return };
    let permit = Permit::new(context.clone(), ends);
    let outbound = Outbound { context: &context, permit: &permit, client: &client, ends, first: Vec::new() };
    tokio::select! {
        biased;
        () = permit.until_revoked(changes) => relay::reset(&client),
        _ = outbound.run(closing) => {}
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

/// What the connection on the host's side is for.
#[derive(Clone, Copy)]
enum Route {
    /// It leads back inside, so nothing is checked.
    Inside,
    /// It leads to the server, directly or through a tunnel.
    Through,
    /// It leads directly to the server although there is a proxy, which only protocols other than TLS and HTTP may do.
    AroundProxy,
    /// It takes one request to the proxy, and has had its head.
    Request(Body),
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
        let (server, route) = tokio::select! {
            server = self.dial(&endpoint) => server?,
            false = is_still_needed => return Ok(()),
        };
        relay::prepare(&server);
        let sending = async {
            let _closing = closing;
            match route {
                Route::Request(body) => plain::send_body(client, std::mem::take(&mut self.first), body, &server).await,
                _ => self.send_all(&endpoint, &server, route).await,
            }
        };
        let replying = async {
            match route {
                Route::Request(_) => plain::send_reply(&server, client).await,
                _ => pump(&server, client).await,
            }
        };
        both_ways((client, sending), (&server, replying)).await;
        Ok(())
    }

    fn warn(&self, endpoint: &Endpoint, what: &str) {
        self.context.session.recorder.warn(format_args!("a connection to {endpoint} {what}"));
    }

    fn meant_by(&self, Endpoint { host, port }: Endpoint) -> Endpoint {
        Endpoint { host: self.context.names.meant_by(host), port }
    }

    fn server_inside(&self, Endpoint { host, port }: &Endpoint) -> Option<SocketAddr> {
        (host.is_localhost() && *port != GUARD_PORT).then(|| self.context.inside.server_on(*port)).flatten()
    }

    /// Nothing is judged of a connection that stays inside.
    async fn admit(&self, endpoint: &Endpoint) -> io::Result<()> {
        if self.server_inside(endpoint).is_some() {
            return Ok(());
        }
        self.permit.obtain(Connection::to(endpoint.clone())).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::ConnectionAborted && has_payload(self.client) {
                self.warn(endpoint, "was closed before the answer, so what it held was not sent");
            }
        })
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
        relay::finish(self.client);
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
            relay::finish(self.client);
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

    async fn dial(&mut self, endpoint: &Endpoint) -> io::Result<(TcpStream, Route)> {
        if let Some(address) = self.server_inside(endpoint) {
            return Ok((self.context.ports.connect_inside(address).await?, Route::Inside));
        }
        let (mut route, typed) = (Route::Through, self.ends.server.ip());
        if let Some((proxy, opening)) = self.choose_proxy(endpoint).await? {
            dial::judge_for_proxy(self.context, self.permit, endpoint, typed).await?;
            self.check(&opening, endpoint).await?;
            match self.dial_through(&proxy, &opening, endpoint).await {
                Ok(server) => return Ok(server),
                // Outside, ssh and its like would not have tried the proxy at all.
                Err(_) if matches!(opening, Opening::Incomplete | Opening::Other) => route = Route::AroundProxy,
                Err(cause) => {
                    let fact = format!("the proxy {} did not connect to {endpoint}", proxy.endpoint);
                    self.context.session.recorder.warn(Problem::plain(fact).because(cause));
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
            }
        }
        Ok((dial::directly(self.context, self.permit, endpoint, typed).await?, route))
    }

    /// The proxy for this connection, if there is one, and the opening on which that choice rests.
    async fn choose_proxy(&mut self, endpoint: &Endpoint) -> io::Result<Option<(Proxy, Opening)>> {
        let [plain, secure] = ["http", "https"].map(|scheme| self.context.proxies.for_url(scheme, endpoint));
        if plain.is_none() && secure.is_none() {
            return Ok(None);
        }
        let opening = self.await_opening(if matches!(endpoint.port, 80 | 443) { PATIENCE } else { GLANCE }).await?;
        let proxy = match opening {
            Opening::Http(_) => plain,
            Opening::Tls(_) => secure,
            _ => secure.or(plain),
        };
        Ok(proxy.map(|proxy| (proxy, opening)))
    }

    async fn dial_through(
        &mut self,
        proxy: &Proxy,
        opening: &Opening,
        endpoint: &Endpoint,
    ) -> io::Result<(TcpStream, Route)> {
        if let Opening::Http(request) = opening
            && let Some(body) = request.body().filter(|_| proxy.speaks_http())
        {
            let stream = proxy.connect().await?;
            write_all(&stream, &proxy.head_for(request, endpoint)).await?;
            self.first.drain(..request.length);
            return Ok((stream, Route::Request(body)));
        }
        Ok((proxy.tunnel(endpoint).await?, Route::Through))
    }

    /// One server may serve many sites, so a site that the client names needs leave of its own.
    async fn check(&self, opening: &Opening, endpoint: &Endpoint) -> io::Result<()> {
        if *opening == Opening::Malformed {
            self.warn(
                endpoint,
                "was reset, since it began with malformed HTTP, or with TLS that is malformed or older than 1.2",
            );
            return Err(io::ErrorKind::InvalidData.into());
        }
        match opening.endpoint(endpoint.port).map(|named| self.meant_by(named)) {
            Some(named) if named != *endpoint => self.permit.obtain(Connection::to(named)).await,
            _ => Ok(()),
        }
    }

    /// An incomplete opening is passed on as it comes, so that no protocol stalls. The piece that completes it
    /// waits for the check.
    async fn send_all(&mut self, endpoint: &Endpoint, server: &TcpStream, route: Route) -> Result<(), Broken> {
        let mut sent = 0;
        loop {
            let opening = if matches!(route, Route::Inside) { Opening::Other } else { self.opening() };
            if matches!((route, &opening), (Route::AroundProxy, Opening::Tls(_) | Opening::Http(_))) {
                self.warn(endpoint, "was reset, since the proxy would not carry it");
                return Err(Broken::Source);
            }
            self.check(&opening, endpoint).await.map_err(|_| Broken::Source)?;
            write_all(server, &self.first[sent..]).await.map_err(Broken::of_sink)?;
            sent = self.first.len();
            if opening != Opening::Incomplete
                || read_more(self.client, &mut self.first).await.map_err(|_| Broken::Source)? == 0
            {
                break;
            }
        }
        self.first = Vec::new();
        pump(self.client, server).await
    }
}

/// Whether a client that has ended has left something that is worth delivering. The start of a TLS handshake is not.
fn has_payload(client: &TcpStream) -> bool {
    let mut start = [0; 2];
    recv(client, &mut start, RecvFlags::PEEK).is_ok_and(|(length, _)| length > 0 && start != [0x16, 3])
}
