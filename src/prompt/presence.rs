//! Lets a new session know that a `pathward approve` is running, before that has found the session's socket.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::disk;
use crate::host::places::Places;
use crate::session::{Channel, ChannelEvent, Session};
use crate::sys::lock::RangeLock;

/// How long a new session keeps its questions open for an `approve` that has not connected.
const GRACE: Duration = Duration::from_secs(2);

/// Announces an `approve` by a shared lock on the directory of sockets. The lock lasts while the file is open.
pub fn announce(places: &Places) -> Option<File> {
    disk::make_private_dir(&places.sockets()).ok()?;
    let directory = File::open(disk::bypassing_mount(&places.sockets())).ok()?;
    RangeLock::whole(libc::F_RDLCK).apply(&directory).ok()?;
    Some(directory)
}

/// A channel that stands in for an `approve` until that has had time to connect.
struct ExpectedApprover {
    since: Instant,
}

impl Channel for ExpectedApprover {
    fn is_attended(&self) -> bool {
        self.since.elapsed() < GRACE
    }

    fn notify(&self, _: ChannelEvent) {}
}

/// If an `approve` has announced itself, keeps the session's first questions open until it can have connected.
pub fn expect_approvers(session: &Session) {
    let Ok(directory) = File::open(disk::bypassing_mount(&session.places.sockets())) else { return };
    let is_announced = matches!(RangeLock::whole(libc::F_WRLCK).conflict(directory), Ok(Some(_)));
    if is_announced {
        session.questions.channels.attach(Arc::new(ExpectedApprover { since: Instant::now() }));
    }
}
