//! The real binary on real mounts, as an ordinary user.

#[path = "../support/mod.rs"]
mod support;

mod asking;
mod boundary;
mod changes;
mod coherence;
mod commands;
mod docs;
mod files;
mod git;
mod groups;
mod guard;
mod home;
mod hosts;
mod inspecting;
mod judging;
mod keeping;
mod layers;
mod limits;
mod listing;
mod locks;
mod loopback;
mod mount;
mod network;
mod parties;
mod pi_tools;
mod planting;
mod properties;
mod proxies;
mod questions;
mod races;
mod review;
mod running;
mod secrets;
mod sqlite;
mod stuck;
mod telling;
mod terminal;
mod toolchains;
mod tools;
mod trips;
mod undoing;
mod undoing_at_random;
mod watching;
mod ways_around;
