//! The guarded network: a namespace with no way out, whose connections the guard judges and then makes itself.
//!
//! [`NamespaceSetup`] prepares the namespace, in the keeper. [`NetworkGuard`] serves it, on one thread of the guard's.

mod dial;
pub mod dns;
mod inbound;
mod layout;
pub mod names;
mod netlink;
mod network_guard;
pub mod opening;
mod origins;
mod outbound;
mod owner;
mod permit;
mod plain_http;
mod ports;
mod proxy;
mod relay;
mod setup;
mod shared;
mod sockets;

pub use layout::{PROXY_VARIABLES, proxy_environment, resolver_files};
pub use network_guard::NetworkGuard;
pub use setup::{NamespaceSetup, NamespaceSockets};
