//! The sockets of a live session, and their protocol of JSON lines.
//!
//! The control socket is on the host, for its owner. The query socket is inside the sandbox, and
//! nothing can be answered or loosened through it.

mod calls;
mod client;
mod owner;
mod query;
mod wire;

pub use client::Client;
pub use owner::{ControlRequest, MountBypass, Notice, Status, serve_control};
pub use query::{MAX_QUERY_BYTES, Query, serve_queries};
pub use wire::{bind, socket_of};
