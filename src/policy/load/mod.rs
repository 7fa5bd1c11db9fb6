//! From files, presets and flags to a policy.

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
mod pi;
pub mod presets;
mod protection;
mod text;

pub use lanes::check_lanes;
pub use layers::{load, load_trusting};
pub use text::read_policy;
