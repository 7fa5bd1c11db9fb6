//! The guarded network: a namespace with no way out, whose connections the guard judges and then makes itself.
//!
//! [`Wiring`] prepares the namespace, in the keeper. [`Checkpoint`] serves it, on one thread of the guard's.

mod checkpoint;
mod context;
mod dial;
pub mod dns;
mod inbound;
mod layout;
pub mod names;
mod netlink;
pub mod opening;
mod outbound;
mod owner;
mod permit;
mod plain;
mod ports;
mod proxy;
mod relay;
mod sockets;
mod wiring;

pub use checkpoint::Checkpoint;
pub use layout::{PROXY_VARIABLES, proxy_environment, resolver_files};
pub use wiring::{Wired, Wiring};
