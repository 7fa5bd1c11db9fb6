//! Closes removed files on a thread of its own. The last close is what frees a file on the host,
//! and takes longer than the removal did.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// How many files are worth a wake-up, and how long fewer wait for company.
const BATCH: usize = 16;
const PATIENCE: Duration = Duration::from_millis(2);
/// Past this many, the workers close their own.
const MOST_FILES: usize = 4 * BATCH;

#[derive(Default)]
struct Shared {
    files: Mutex<Vec<OwnedFd>>,
    stir: Condvar,
    /// Held while files are being closed. It is locked before `files`.
    closing: Mutex<()>,
    has_work: AtomicBool,
}

pub struct Reaper {
    shared: Arc<Shared>,
    started: Once,
}

impl Reaper {
    pub fn new() -> Self {
        Self { shared: Arc::default(), started: Once::new() }
    }

    pub fn close(&self, file: OwnedFd) {
        // Without the thread, `finish` and the limit still see to the files.
        self.started.call_once(|| {
            let shared = self.shared.clone();
            let _ = std::thread::Builder::new().name("reaper".into()).spawn(move || shared.serve());
        });
        let mut files = self.shared.files.lock();
        if files.len() < MOST_FILES {
            files.push(file);
            self.shared.has_work.store(true, Ordering::Relaxed);
            if [1, BATCH].contains(&files.len()) {
                self.shared.stir.notify_one();
            }
        }
    }

    /// Returns once the space of all files given so far is free.
    pub fn finish(&self) {
        if self.shared.has_work.load(Ordering::Relaxed) {
            self.shared.close_all();
        }
    }
}

impl Shared {
    fn serve(&self) {
        loop {
            let mut files = self.files.lock();
            self.stir.wait_while(&mut files, |files| files.is_empty());
            self.stir.wait_while_for(&mut files, |files| files.len() < BATCH, PATIENCE);
            drop(files);
            self.close_all();
        }
    }

    fn close_all(&self) {
        let _closing = self.closing.lock();
        let batch = std::mem::take(&mut *self.files.lock());
        drop(batch);
        let files = self.files.lock();
        self.has_work.store(!files.is_empty(), Ordering::Relaxed);
    }
}
