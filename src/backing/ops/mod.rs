//! What each request does on the host, once it has been judged.

pub mod attributes;
pub mod entries;
pub mod entry;
pub mod files;
pub mod io;
pub mod listing;
pub mod locking;
pub mod removal;
pub mod replayed;
mod sqlite_index;
