//! Loads a policy from its files, presets and flags.

mod anchors;
mod builder;
mod calls;
mod devices;
pub mod document;
mod flags;
mod hosts;
mod lanes;
mod layers;
pub mod links;
pub(super) mod parsed;
pub mod pi;
pub mod presets;
mod protection;
mod text;
mod values;

pub use lanes::check_lanes;
pub use layers::{load, load_trusting};
pub use text::read_policy;
