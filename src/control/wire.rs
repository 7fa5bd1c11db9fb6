//! What both sockets share: binding, accepting connections, and exchanging JSON lines within limits.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::host::disk;
use crate::host::places::Places;
use crate::journal::to_json;
use crate::sys::schedule;

/// The result of a request as JSON, or the message of its error.
pub type Response = Result<Value, String>;

const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 64;
/// How long a peer may leave a reply unread.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// The path of a session's control socket.
pub fn socket_of(places: &Places, session: &str) -> PathBuf {
    places.sockets().join(format!("{session}.sock"))
}

/// Calls `action` with a short path to the socket `path`, since a socket's address has room for only 107 bytes.
pub fn with_short_path<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let directory = File::open(disk::bypassing_mount(directory))?;
    action(&crate::sys::fd_path(&directory).join(name))
}

/// Makes a socket that only the user can reach.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    if let Some(directory) = path.parent() {
        disk::make_private_dir(directory)?;
    }
    with_short_path(path, |short| {
        let listener = UnixListener::bind(short)?;
        std::fs::set_permissions(short, std::fs::Permissions::from_mode(0o600))?;
        Ok(listener)
    })
}

/// Sends a message as one line.
pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((to_json(message) + "\n").as_bytes())
}

/// Wraps a result in the protocol's reply object.
pub fn reply(result: Response) -> Value {
    match result {
        Ok(result) => json!({"v": 1, "ok": true, "result": result}),
        Err(error) => json!({"v": 1, "ok": false, "error": error}),
    }
}

/// The successful response that holds `result`.
pub fn value(result: impl Serialize) -> Response {
    serde_json::to_value(result).map_err(|error| error.to_string())
}

/// The response for something that may have failed.
pub fn value_or_error(result: Result<impl Serialize, impl ToString>) -> Response {
    value(result.map_err(|error| error.to_string())?)
}

fn send_error(stream: &UnixStream, error: String) {
    let _ = send(stream, &reply(Err(error)));
}

/// Starts a thread that accepts connections. Each connection from the same user gets a thread of its own, which calls
/// `serve` with the stream and the peer's pid.
pub fn listen(listener: UnixListener, serve: impl Fn(&UnixStream, u32) + Send + Sync + 'static) -> io::Result<()> {
    let serve = Arc::new(serve);
    let accept = move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                // The process may be out of descriptors, and the loop must not spin meanwhile.
                std::thread::sleep(Duration::from_millis(50));
                continue;
            };
            let _ = stream.set_write_timeout(Some(WRITE_TIMEOUT));
            match crate::sys::process::peer_of(&stream) {
                Ok((_, uid)) if uid != rustix::process::geteuid().as_raw() => {
                    send_error(&stream, "only the session's owner may use this socket".into());
                }
                // Each connection's thread holds one reference to `serve`.
                Ok(_) if Arc::strong_count(&serve) > MAX_CONNECTIONS => {
                    send_error(&stream, format!("the limit of {MAX_CONNECTIONS} connections is reached"));
                }
                Ok((pid, _)) => {
                    let serve = serve.clone();
                    let _ = schedule::spawn("socket", move || serve(&stream, pid));
                }
                Err(_) => {}
            }
        }
    };
    schedule::spawn("listen", accept).map(drop)
}

/// Gives each line to `handle` and its reply to `send`, until the peer leaves or sends too much.
pub fn serve_requests<T: DeserializeOwned>(
    stream: &UnixStream,
    send: impl Fn(&Value) -> io::Result<()>,
    mut handle: impl FnMut(T) -> Response,
) {
    let mut reader = BufReader::new(stream);
    let mut line = Vec::new();
    while let Ok(length @ 1..) = reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line) {
        if length as u64 > MAX_LINE_BYTES {
            let _ = send(&reply(Err(format!("a message may have at most {MAX_LINE_BYTES} bytes"))));
            return;
        }
        let request = serde_json::from_slice(&line)
            .map_err(|error| format!("this is not a request that this socket takes: {error}"));
        let response = request.and_then(&mut handle);
        if send(&reply(response)).is_err() {
            return;
        }
        line.clear();
    }
}
