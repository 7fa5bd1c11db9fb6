//! pathward: a file access guard for coding agents. `docs/architecture.md` is the map of this crate.

mod access;
mod backing;
mod cli;
mod control;
mod fuse;
mod guard;
mod journal;
mod policy;
mod present;
mod prompt;
mod review;
mod sandbox;
mod session;
mod sys;
mod terminal;

fn main() {
    std::process::exit(cli::main())
}
