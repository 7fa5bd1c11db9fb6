//! The directories that the host has moved lately, through whose old names a call may still be on its way.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::notifier::Notifier;
use crate::backing::ids::NodeId;
use crate::backing::nodes::Node;

/// For how long after a directory's move a call may still be on its way through the old name.
const RECENT_FOR: Duration = Duration::from_secs(2);

struct RecentMove {
    directory: NodeId,
    old_parent: NodeId,
    at: Instant,
}

/// The moves that may still lead a call astray.
#[derive(Default)]
pub struct RecentMoves {
    /// This is locked before the notifier's state and before any lock of a node.
    moves: Mutex<Vec<RecentMove>>,
    /// Whether `moves` has an entry. Reading this spares each open the lock.
    has_any: AtomicBool,
}

impl RecentMoves {
    pub fn add(&self, directory: NodeId, old_parent: NodeId) {
        let mut moves = self.moves.lock();
        moves.push(RecentMove { directory, old_parent, at: Instant::now() });
        self.has_any.store(true, SeqCst);
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(SeqCst)
    }

    pub fn contains(&self, directory: NodeId) -> bool {
        self.has_any() && self.moves.lock().iter().any(|recent| recent.directory == directory)
    }

    /// Whether `node`, or a directory above it, has moved lately. Old moves are forgotten first, except where the
    /// kernel may not have been told to drop the old name yet.
    pub fn contains_at_or_above(&self, node: &Node, notifier: &Notifier) -> bool {
        let mut moves = self.moves.lock();
        moves.retain(|recent| recent.at.elapsed() < RECENT_FOR || notifier.has_pending_for(recent.old_parent));
        self.has_any.store(!moves.is_empty(), SeqCst);
        let has_moved = |id: NodeId| moves.iter().any(|recent| recent.directory == id);
        has_moved(node.id) || node.ancestors().any(|above| has_moved(above.id))
    }
}
