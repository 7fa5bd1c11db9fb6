//! Closes removed files on a thread of its own. The last close is what frees a file on the host,
//! and takes longer than the removal did.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

use super::halt::Result;
use crate::sys::schedule;

/// How many files are worth a wake-up, and how long fewer wait for company.
const BATCH: usize = 16;
const PATIENCE: Duration = Duration::from_millis(2);
/// Past this many, the workers close their own.
const MOST_FILES: usize = 4 * BATCH;
/// Time for the kernel to report that it has forgotten a removed file, and for the close.
const LAG: Duration = Duration::from_millis(10);
const MOST_RETRIES: usize = 10;

#[derive(Default)]
struct Queue {
    files: Mutex<Vec<OwnedFd>>,
    filled: Condvar,
}

#[derive(Default)]
pub struct Reaper {
    /// `None` inside if the thread could not be started.
    queue: OnceLock<Option<Arc<Queue>>>,
    /// A file was removed since the disk was last found full.
    has_removed: AtomicBool,
}

impl Reaper {
    pub fn note_removal(&self) {
        self.has_removed.store(true, Ordering::Relaxed);
    }

    pub fn close(&self, file: OwnedFd) {
        let Some(queue) = self.queue.get_or_init(Queue::start) else { return };
        let mut files = queue.files.lock();
        if files.len() < MOST_FILES {
            files.push(file);
            if [1, BATCH].contains(&files.len()) {
                queue.filled.notify_one();
            }
        }
    }

    /// Runs something that needs space. A removed file gives its space back a moment after the removal
    /// has returned, so a full disk is not believed at once.
    pub fn with_space<T>(&self, mut action: impl FnMut() -> Result<T>) -> Result<T> {
        let is_full = |result: &Result<T>| matches!(result, Err(Errno::NOSPC | Errno::DQUOT));
        let mut result = action();
        if is_full(&result) && self.has_removed.load(Ordering::Relaxed) {
            for _ in 0..MOST_RETRIES {
                std::thread::sleep(LAG);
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

impl Queue {
    fn start() -> Option<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let served = queue.clone();
        schedule::spawn("reaper", move || served.serve()).ok().map(|_| queue)
    }

    fn serve(&self) {
        loop {
            let mut files = self.files.lock();
            self.filled.wait_while(&mut files, |files| files.is_empty());
            self.filled.wait_while_for(&mut files, |files| files.len() < BATCH, PATIENCE);
            let batch = std::mem::take(&mut *files);
            drop(files);
            drop(batch);
        }
    }
}
