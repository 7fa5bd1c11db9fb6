//! Serves one connection from inside, from its arrival to its end.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::layout::{DNS_PORT, GUARD_PORT};
use super::opening::{Body, Opening, TLS_HANDSHAKE, TLS_MAJOR_VERSION};
use super::permit::Permit;
use super::proxy::Proxy;
use super::relay::{self, Broken, copy_to_end, read_more, run_both_ways, write_all};
use super::shared::SharedState;
use super::sockets::Ends;
use super::{dial, dns, origins, plain_http};
use crate::access::{Connection, Endpoint, Problem};
use crate::sys::panic::contain;

/// How long to wait for a client that is bound to speak first.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for any other client, where the way out depends on its protocol.
const BRIEF_OPENING_TIMEOUT: Duration = Duration::from_millis(250);
const REFUSAL: &str = "HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\npathward refused this; see `pathward why`.\n";

/// Judges and carries a connection. One that cannot be carried on is reset, which is also how a client learns of a
/// refusal.
pub async fn serve(shared: Arc<SharedState>, client: TcpStream) {
    let changes = shared.changes.subscribe();
    let closing = shared.closing.subscribe();
    let Ok(ends) = origins::ends_of(&client, shared.ports.netfilter()) else { return };
    let permit = Permit::new(shared.clone(), ends);
    let outbound = Outbound { shared: &shared, permit: &permit, client: &client, ends, first_bytes: Vec::new() };
    tokio::select! {
        biased;
        () = permit.until_revoked(changes) => relay::reset(&client),
        _ = outbound.run(closing) => {}
    }
}

/// A connection from inside that is being served.
struct Outbound<'a> {
    shared: &'a SharedState,
    permit: &'a Permit,
    client: &'a TcpStream,
    ends: Ends,
    /// What has been read from the client before its opening was checked.
    first_bytes: Vec<u8>,
}

/// What the connection on the host's side is for.
#[derive(Clone, Copy)]
enum Route {
    /// The connection leads back inside, so nothing is checked.
    Inside,
    /// The connection leads to the server, directly or through a tunnel.
    Through,
    /// The connection leads directly to the server although there is a proxy, which only protocols other than TLS and
    /// HTTP may do.
    AroundProxy,
    /// The connection takes one plain HTTP request to the proxy. The head has been sent, and this body is to follow.
    Request(Body),
}

impl Outbound<'_> {
    /// Judges the connection, makes its other side, and relays. `closing` is held until all that the client has sent is
    /// passed on.
    async fn run(mut self, mut closing: watch::Receiver<bool>) -> io::Result<()> {
        let original = self.ends.server;
        if original.port() == DNS_PORT {
            return self.answer_lookups().await;
        }
        let mut endpoint = self.meant_by(Endpoint { host: original.ip().into(), port: original.port() });
        let is_to_guard = original.ip().is_loopback() && original.port() == GUARD_PORT;
        if is_to_guard || self.shared.proxies.has_proxy_at(&endpoint) {
            match self.act_as_proxy().await? {
                Some(target) => endpoint = target,
                None => return Ok(()),
            }
        } else {
            self.authorize(&endpoint).await?;
        }
        let client = self.client;
        let has_sent = !self.first_bytes.is_empty();
        // If the sandbox ends before the server is reached, dialling goes on only if there is something to deliver.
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
                Route::Request(body) => {
                    plain_http::send_body(client, std::mem::take(&mut self.first_bytes), body, &server).await
                }
                _ => self.send_all(&endpoint, &server, route).await,
            }
        };
        let replying = async {
            match route {
                Route::Request(_) => plain_http::send_reply(&server, client).await,
                _ => copy_to_end(&server, client).await,
            }
        };
        run_both_ways((client, sending), (&server, replying)).await;
        Ok(())
    }

    fn warn(&self, endpoint: &Endpoint, what: &str) {
        self.shared.session.recorder.warn(format_args!("a connection to {endpoint} {what}"));
    }

    /// Replaces a stand-in address by its name.
    fn meant_by(&self, Endpoint { host, port }: Endpoint) -> Endpoint {
        Endpoint { host: self.shared.names.meant_by(host), port }
    }

    /// The address of the server inside the sandbox that an endpoint stands for, if there is one.
    fn server_inside(&self, Endpoint { host, port }: &Endpoint) -> Option<SocketAddr> {
        if !host.is_localhost() || *port == GUARD_PORT {
            return None;
        }
        self.shared.inside.server_on(*port)
    }

    /// Has the endpoint judged, unless the connection stays inside.
    async fn authorize(&self, endpoint: &Endpoint) -> io::Result<()> {
        if self.server_inside(endpoint).is_some() {
            return Ok(());
        }
        let obtained = self.permit.obtain(Connection::to(endpoint.clone())).await;
        if let Err(error) = &obtained
            && error.kind() == io::ErrorKind::ConnectionAborted
            && has_payload(self.client)
        {
            self.warn(endpoint, "was closed before the answer, so what it held was not sent");
        }
        obtained
    }

    /// Serves DNS over TCP.
    async fn answer_lookups(mut self) -> io::Result<()> {
        loop {
            let read = timeout(OPENING_TIMEOUT, read_more(self.client, &mut self.first_bytes)).await??;
            if read == 0 {
                break;
            }
            self.answer_complete_queries().await?;
        }
        relay::finish(self.client);
        Ok(())
    }

    /// Answers the DNS queries that have arrived whole. Each follows its length, which takes two bytes.
    async fn answer_complete_queries(&mut self) -> io::Result<()> {
        while let Some((length, rest)) = self.first_bytes.split_first_chunk() {
            let length = usize::from(u16::from_be_bytes(*length));
            // A query that is too long is refused without waiting for all of it.
            let Some(query) = rest.get(..length.min(dns::MAX_QUERY_BYTES)) else { break };
            let reply = match contain(|| dns::reply_to(query, &self.shared.names)) {
                Some(Some(reply)) if query.len() == length => reply,
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            write_all(self.client, &[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
            self.first_bytes.drain(..2 + length);
        }
        Ok(())
    }

    fn opening(&self) -> Opening {
        contain(|| Opening::of(&self.first_bytes)).unwrap_or(Opening::Malformed)
    }

    /// Reads the client's opening. That is incomplete only if the client ends, or says no more within `limit`.
    async fn await_opening(&mut self, limit: Duration) -> io::Result<Opening> {
        let read = async {
            while self.opening() == Opening::Incomplete {
                if read_more(self.client, &mut self.first_bytes).await? == 0 {
                    break;
                }
            }
            io::Result::Ok(())
        };
        timeout(limit, read).await.unwrap_or(Ok(()))?;
        Ok(self.opening())
    }

    /// Serves a client that takes the guard for a proxy, up to where it is like any other. Gives the client's target,
    /// or `None` if that was refused and the client has been told so.
    async fn act_as_proxy(&mut self) -> io::Result<Option<Endpoint>> {
        let Opening::Http(request) = self.await_opening(OPENING_TIMEOUT).await? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let target = self.meant_by(request.target.clone().ok_or(io::ErrorKind::InvalidData)?);
        if self.authorize(&target).await.is_err() {
            write_all(self.client, REFUSAL.as_bytes()).await?;
            relay::finish(self.client);
            return Ok(None);
        }
        if request.is_connect() {
            self.first_bytes.drain(..request.length);
            write_all(self.client, b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            self.first_bytes.splice(..request.length, request.rewritten("", b""));
        }
        Ok(Some(target))
    }

    /// Makes the connection on the other side: to a server inside, through a proxy, or directly.
    async fn dial(&mut self, endpoint: &Endpoint) -> io::Result<(TcpStream, Route)> {
        if let Some(address) = self.server_inside(endpoint) {
            return Ok((self.shared.ports.connect_inside(address).await?, Route::Inside));
        }
        let mut route = Route::Through;
        let original = self.ends.server.ip();
        if let Some((proxy, opening)) = self.choose_proxy(endpoint).await? {
            dial::judge_for_proxy(self.shared, self.permit, endpoint, original).await?;
            self.authorize_opening(&opening, endpoint).await?;
            match self.dial_through(&proxy, &opening, endpoint).await {
                Ok(server) => return Ok(server),
                // Outside, ssh and its like would not have tried the proxy at all.
                Err(_) if matches!(opening, Opening::Incomplete | Opening::Other) => route = Route::AroundProxy,
                Err(cause) => {
                    let fact = format!("the proxy {} did not connect to {endpoint}", proxy.endpoint);
                    self.shared.session.recorder.warn(Problem::plain(fact).because(cause));
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
            }
        }
        Ok((dial::directly(self.shared, self.permit, endpoint, original).await?, route))
    }

    /// The proxy for this connection, if there is one, and the opening on which that choice rests.
    async fn choose_proxy(&mut self, endpoint: &Endpoint) -> io::Result<Option<(Proxy, Opening)>> {
        let [plain, secure] = ["http", "https"].map(|scheme| self.shared.proxies.for_url(scheme, endpoint));
        if plain.is_none() && secure.is_none() {
            return Ok(None);
        }
        let limit = if matches!(endpoint.port, 80 | 443) { OPENING_TIMEOUT } else { BRIEF_OPENING_TIMEOUT };
        let opening = self.await_opening(limit).await?;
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
            && proxy.speaks_http()
            && let Some(body) = request.body()
        {
            let stream = proxy.connect().await?;
            write_all(&stream, &proxy.head_for(request, endpoint)).await?;
            self.first_bytes.drain(..request.length);
            return Ok((stream, Route::Request(body)));
        }
        Ok((proxy.tunnel(endpoint).await?, Route::Through))
    }

    /// Refuses a malformed opening, and has the site that the client names judged too, since one server may serve many.
    async fn authorize_opening(&self, opening: &Opening, endpoint: &Endpoint) -> io::Result<()> {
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

    /// Passes on all that the client sends. An incomplete opening goes as it comes, so that no protocol stalls. The
    /// piece that completes it waits until the opening is authorized.
    async fn send_all(&mut self, endpoint: &Endpoint, server: &TcpStream, route: Route) -> Result<(), Broken> {
        let mut sent = 0;
        loop {
            let opening = if matches!(route, Route::Inside) { Opening::Other } else { self.opening() };
            if matches!((route, &opening), (Route::AroundProxy, Opening::Tls(_) | Opening::Http(_))) {
                self.warn(endpoint, "was reset, since the proxy would not carry it");
                return Err(Broken::Source);
            }
            self.authorize_opening(&opening, endpoint).await.map_err(|_| Broken::Source)?;
            write_all(server, &self.first_bytes[sent..]).await.map_err(Broken::sink)?;
            sent = self.first_bytes.len();
            if opening != Opening::Incomplete {
                break;
            }
            let read = read_more(self.client, &mut self.first_bytes).await.map_err(|_| Broken::Source)?;
            if read == 0 {
                break;
            }
        }
        self.first_bytes = Vec::new();
        copy_to_end(self.client, server).await
    }
}

/// Whether a client that has ended has left something that is worth delivering. The start of a TLS handshake is not.
fn has_payload(client: &TcpStream) -> bool {
    let mut start = [0; 2];
    recv(client, &mut start, RecvFlags::PEEK)
        .is_ok_and(|(length, _)| length > 0 && start != [TLS_HANDSHAKE, TLS_MAJOR_VERSION])
}
