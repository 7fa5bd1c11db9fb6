//! What a panic does: it ends the whole guard, and with it every guarded process.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};

thread_local! {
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

/// Runs cosmetic work on untrusted input. A panic in it gives `None` and spares the guard.
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    CONTAINED.set(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    CONTAINED.set(false);
    result.ok()
}
