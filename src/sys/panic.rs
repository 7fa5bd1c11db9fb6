//! What a panic does: it ends the whole guard, and with it every guarded process.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};

thread_local! {
    /// Whether this thread is inside [`contain`].
    static CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Makes a panic on any thread end the process with `status`, so that no half-dead guard serves on.
pub fn exit_on_panic(status: i32) {
    let report = take_hook();
    set_hook(Box::new(move |info| {
        if !CONTAINED.get() {
            report(info);
            super::process::exit_now(status);
        }
    }));
}

/// Runs `work` on untrusted input, for a caller that can do without the result. A panic in `work` gives `None`, and
/// does not end the guard.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    CONTAINED.set(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(false);
    result.ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_on_any_thread_ends_the_process_unless_it_is_contained() {
        if std::env::var_os("PANIC_HERE").is_some() {
            super::exit_on_panic(125);
            assert_eq!(super::contain(|| panic!("cosmetic")), None::<()>);
            let _ = std::thread::spawn(|| panic!("fatal")).join();
            return;
        }
        let mut this_test = std::process::Command::new(std::env::current_exe().unwrap());
        let output = this_test.args(["a_panic_on_any_thread", "--nocapture"]).env("PANIC_HERE", "1").output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(String::from_utf8_lossy(&output.stderr).contains("fatal"));
    }
}
