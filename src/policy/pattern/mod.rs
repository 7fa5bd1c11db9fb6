//! Patterns on paths: parsing them, and matching a path against many at once.

pub(super) mod case;
mod error;
mod form;
pub(super) mod glob;
pub(super) mod matcher;
mod parse;

pub use error::PatternError;
pub use form::{Component, PatternForm, ResolvedForm};
pub use parse::{escape, matches_name, parse, parse_pi};
