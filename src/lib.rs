//! pathward: a file access guard for coding agents. `docs/architecture.md` is the map of this crate.
//!
//! The library exists for the binary, the tests and the fuzzers. It is not a stable interface.

pub mod access;
mod backing;
pub mod cli;
pub mod command;
mod control;
mod fuse;
mod guard;
mod helper;
pub mod history;
pub mod host;
pub mod inspect;
mod journal;
pub mod network;
pub mod policy;
pub mod present;
pub mod prompt;
mod review;
mod sandbox;
mod session;
mod sys;
pub mod terminal;
#[cfg(test)]
mod testing;
