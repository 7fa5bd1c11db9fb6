//! Closes removed files on a thread of its own. The last close is what frees a file on the host, and takes longer than
//! the removal did, so a worker that did it would hold up `rm -r`.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

use super::halt::Result;
use crate::sys::schedule;

/// How many files are worth waking the thread for.
const BATCH: usize = 16;
/// How long the thread waits for a batch to fill.
const BATCH_TIMEOUT: Duration = Duration::from_millis(2);
/// While this many files are queued, the workers close further ones themselves.
const MAX_FILES: usize = 4 * BATCH;
/// The pause before a call on a full disk is retried. It gives the kernel time to report that it has forgotten a
/// removed file, and the thread time to close that.
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const MAX_RETRIES: usize = 10;

#[derive(Default)]
struct CloseQueue {
    /// No other lock is taken, and no file is closed, while this is held.
    files: Mutex<Vec<OwnedFd>>,
    filled: Condvar,
}

/// Frees removed files in the background, and retries calls that may lack space only because of that delay.
#[derive(Default)]
pub struct Reaper {
    /// Set when the first file is to be closed. It then holds `None` if the thread could not be started.
    queue: OnceLock<Option<Arc<CloseQueue>>>,
    /// A file was removed since the disk was last found full.
    has_removed: AtomicBool,
}

impl Reaper {
    pub fn note_removal(&self) {
        self.has_removed.store(true, Ordering::Relaxed);
    }

    /// Closes `file` on the reaper's thread or, if that is behind or missing, on this one.
    pub fn close(&self, file: OwnedFd) {
        let Some(queue) = self.queue.get_or_init(CloseQueue::start) else { return };
        let mut files = queue.files.lock();
        if files.len() < MAX_FILES {
            files.push(file);
            // The thread waits for a first file, and then for a full batch.
            if files.len() == 1 || files.len() == BATCH {
                queue.filled.notify_one();
            }
        }
    }

    /// Runs `action`, and retries it for a while if the disk is full after a removal. A removed file gives its space
    /// back only a moment after the removal has returned.
    pub fn retry_if_full<T>(&self, mut action: impl FnMut() -> Result<T>) -> Result<T> {
        let is_full = |result: &Result<T>| matches!(result, Err(Errno::NOSPC | Errno::DQUOT));
        let mut result = action();
        if is_full(&result) && self.has_removed.load(Ordering::Relaxed) {
            for _ in 0..MAX_RETRIES {
                std::thread::sleep(RETRY_PAUSE);
                result = action();
                if !is_full(&result) {
                    return result;
                }
            }
            self.has_removed.store(false, Ordering::Relaxed);
        }
        result
    }
}

impl CloseQueue {
    fn start() -> Option<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let served = queue.clone();
        schedule::spawn("reaper", move || served.serve()).ok()?;
        Some(queue)
    }

    fn serve(&self) {
        loop {
            let mut files = self.files.lock();
            self.filled.wait_while(&mut files, |files| files.is_empty());
            self.filled.wait_while_for(&mut files, |files| files.len() < BATCH, BATCH_TIMEOUT);
            let batch = std::mem::take(&mut *files);
            drop(files);
            drop(batch);
        }
    }
}
