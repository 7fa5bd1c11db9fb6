//! The real binary on real mounts, as an ordinary user.

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod boundary;
mod coherence;
mod docs;
mod files;
mod git;
mod guard;
mod layers;
mod locks;
mod mount;
mod properties;
mod review;
mod running;
mod telling;
mod terminal;
mod ways_around;
