//! Retries a call that finds the disk full just after a removal. On a plain disk the removal would have made room, but
//! the guard holds a removed file until the kernel reports that it has forgotten it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::io::Errno;

use super::halt::Result;

const RETRY_PAUSE: Duration = Duration::from_millis(10);
const MAX_RETRIES: usize = 10;

#[derive(Default)]
pub struct Space {
    /// A file was removed since the disk was last found full.
    has_removed: AtomicBool,
}

impl Space {
    pub fn note_removal(&self) {
        self.has_removed.store(true, Ordering::Relaxed);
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
