//! What git will run, and which changes to its files are harmless.

mod finder;
pub mod harmless;
pub mod layout;
mod scan;
#[cfg(test)]
mod tests;

pub use finder::GitFileFinder;
pub use scan::{CONFIG_CAUSE, HOOK_CAUSE};
