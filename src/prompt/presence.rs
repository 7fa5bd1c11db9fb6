//! Lets a new session know that an `approve` is running, which has yet to find it.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::disk;
use crate::host::places::Places;
use crate::session::{Channel, Event, Session};
use crate::sys::lock::RangeLock;

/// How long a new session keeps its questions open for an `approve` that has not connected.
const GRACE: Duration = Duration::from_secs(2);

/// Holds a lock on the directory of sockets, for as long as the file is open.
pub fn announce(places: &Places) -> Option<File> {
    disk::make_private_dir(&places.sockets()).ok()?;
    let directory = File::open(disk::reach(&places.sockets())).ok()?;
    RangeLock::whole(libc::F_RDLCK).apply(&directory).ok().map(|()| directory)
}

struct Expected(Instant);

impl Channel for Expected {
    fn is_attended(&self) -> bool {
        self.0.elapsed() < GRACE
    }

    fn notify(&self, _: Event) {}
}

pub fn expect_approvers(session: &Session) {
    let directory = File::open(disk::reach(&session.places.sockets()));
    if directory.is_ok_and(|directory| matches!(RangeLock::whole(libc::F_WRLCK).conflict(directory), Ok(Some(_)))) {
        session.questions.channels.attach(Arc::new(Expected(Instant::now())));
    }
}
