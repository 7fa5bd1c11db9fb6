//! From files, presets and flags to a policy.

mod anchors;
mod builder;
pub mod document;
mod flags;
mod lanes;
mod layers;
mod pi;
pub mod presets;
mod protection;
mod text;

pub use lanes::check_lanes;
pub use layers::{load, load_trusting};
pub use text::read_policy;
