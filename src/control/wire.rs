//! Sockets, lines and limits: what both sockets share.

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

const MOST_BYTES: u64 = 64 << 10;
const MOST_CONNECTIONS: usize = 64;
/// How long a peer may leave a reply unread.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn socket_of(places: &Places, session: &str) -> PathBuf {
    places.sockets().join(format!("{session}.sock"))
}

/// Uses a socket by a short name, since an address has room for only 107 bytes.
pub fn by_short_name<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let directory = File::open(disk::reach(directory))?;
    action(&crate::sys::fd_path(&directory).join(name))
}

/// Makes a socket that only the user can reach.
pub fn bind(path: &Path) -> io::Result<UnixListener> {
    path.parent().map(disk::make_private_dir).transpose()?;
    by_short_name(path, |short| {
        let listener = UnixListener::bind(short)?;
        std::fs::set_permissions(short, std::fs::Permissions::from_mode(0o600))?;
        Ok(listener)
    })
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((to_json(message) + "\n").as_bytes())
}

pub fn reply(result: Result<Value, String>) -> Value {
    match result {
        Ok(result) => json!({"v": 1, "ok": true, "result": result}),
        Err(error) => json!({"v": 1, "ok": false, "error": error}),
    }
}

pub fn value(result: impl Serialize) -> Result<Value, String> {
    serde_json::to_value(result).map_err(|error| error.to_string())
}

/// Serves each connection of the user's own on a thread, and gives `serve` the peer's process id.
pub fn listen(listener: UnixListener, serve: impl Fn(&UnixStream, u32) + Send + Sync + 'static) -> io::Result<()> {
    let serve = Arc::new(serve);
    let accept = move || {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                std::thread::sleep(Duration::from_millis(50));
                continue;
            };
            let _ = stream.set_write_timeout(Some(PATIENCE));
            match crate::sys::process::peer_of(&stream) {
                Ok((_, uid)) if uid != rustix::process::geteuid().as_raw() => {
                    drop(send(&stream, &reply(Err("only the session's owner may use this socket".into()))))
                }
                Ok(_) if Arc::strong_count(&serve) > MOST_CONNECTIONS => {
                    drop(send(&stream, &reply(Err(format!("the limit of {MOST_CONNECTIONS} connections is reached")))))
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
pub fn converse<T: DeserializeOwned>(
    stream: &UnixStream,
    send: impl Fn(&Value) -> io::Result<()>,
    mut handle: impl FnMut(T) -> Result<Value, String>,
) {
    let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
    while let Ok(length @ 1..) = reader.by_ref().take(MOST_BYTES + 1).read_until(b'\n', &mut line) {
        if length as u64 > MOST_BYTES {
            let _ = send(&reply(Err(format!("a message may have at most {MOST_BYTES} bytes"))));
            return;
        }
        let request = serde_json::from_slice(&line)
            .map_err(|error| format!("this is not a request that this socket takes: {error}"));
        if send(&reply(request.and_then(&mut handle))).is_err() {
            return;
        }
        line.clear();
    }
}
