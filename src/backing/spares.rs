//! What one open leaves behind for the next, so that opening and closing a file allocates nothing.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::LocalKey;

use super::Handle;
use super::node::Rare;

/// Enough for the directories that a walk through a tree keeps open.
const MOST_KEPT: usize = 32;

type Shelf<T> = LocalKey<RefCell<Vec<T>>>;

thread_local! {
    static PATHS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
    static HANDLES: RefCell<Vec<Arc<Handle>>> = const { RefCell::new(Vec::new()) };
    #[allow(clippy::vec_box, reason = "the boxes are what is kept")]
    static RARE_PARTS: RefCell<Vec<Box<Rare>>> = const { RefCell::new(Vec::new()) };
}

/// A value that is empty, but for the memory that it holds.
pub(super) trait Spare: Default + 'static {
    const SHELF: &'static Shelf<Self>;

    fn spare() -> Self {
        Self::SHELF.with_borrow_mut(Vec::pop).unwrap_or_default()
    }

    fn shelve(self) {
        let _ = Self::SHELF.try_with(|shelf| {
            let mut shelf = shelf.borrow_mut();
            if shelf.len() < MOST_KEPT {
                shelf.push(self);
            }
        });
    }
}

impl Spare for Vec<u8> {
    const SHELF: &'static Shelf<Self> = &PATHS;
}

impl Spare for Arc<Handle> {
    const SHELF: &'static Shelf<Self> = &HANDLES;
}

impl Spare for Box<Rare> {
    const SHELF: &'static Shelf<Self> = &RARE_PARTS;
}
