//! Why a policy cannot be used.

use super::origin::Origin;

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct PolicyError {
    origin: Origin,
    message: String,
}

impl PolicyError {
    pub fn new(origin: Origin, message: impl Into<String>) -> Self {
        Self { origin, message: message.into() }
    }

    pub fn pattern(origin: &Origin, pattern: &str, cause: impl std::fmt::Display) -> Self {
        Self::new(origin.clone(), format!("cannot use `{pattern}`: {cause}"))
    }
}

/// A clause that suggests the candidate closest to `typed`, or nothing if none is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(typed, candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, best)) if score > 0.75 => format!("; did you mean `{best}`?"),
        _ => String::new(),
    }
}
