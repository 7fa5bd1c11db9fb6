//! What a parsed pattern consists of.
//!
//! Braces, variables and wildcards that cross slashes give a pattern several "forms". Each form is a plain sequence of
//! components, and the pattern matches whatever one of its forms matches.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::glob::{Glob, Token};
use crate::access::RealPath;

/// One component of a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Component {
    Name(OsString),
    Glob(Glob),
    /// Any number of components, none included.
    AnyDepth,
}

impl Component {
    /// Whether the component is a lone `*`.
    pub fn matches_any_name(&self) -> bool {
        matches!(self, Self::Glob(Glob(tokens)) if tokens[..] == [Token::Star])
    }
}

/// One form of a pattern, as it comes from the parser.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatternForm {
    /// The literal prefix, absolute or relative to the workspace. A floating pattern has none.
    pub anchor: Option<PathBuf>,
    /// The components after the anchor.
    pub rest: Vec<Component>,
    /// This form alone as it would be written, if the pattern has braces.
    pub text: Option<Arc<str>>,
}

impl PatternForm {
    pub fn exactly(path: impl Into<PathBuf>) -> Self {
        Self { anchor: Some(path.into()), rest: Vec::new(), text: None }
    }
}

/// A form whose anchor has been resolved on this machine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResolvedForm {
    /// The absolute path at which the form starts. A floating pattern has none.
    pub anchor: Option<RealPath>,
    pub rest: Vec<Component>,
    /// As in [`PatternForm`].
    pub text: Option<Arc<str>>,
}

impl ResolvedForm {
    pub fn exactly(path: RealPath) -> Self {
        Self { anchor: Some(path), rest: Vec::new(), text: None }
    }

    /// Where matching starts.
    pub fn start(&self) -> &Path {
        self.anchor.as_deref().unwrap_or(Path::new("/"))
    }

    /// A path that the form matches, as unremarkable as can be. A floating pattern is put in `base`.
    pub fn example(&self, base: &RealPath) -> RealPath {
        let mut path = self.anchor.as_ref().unwrap_or(base).clone();
        for component in &self.rest {
            path = match component {
                Component::Name(name) => path.child(name),
                Component::Glob(glob) => path.child(OsStr::from_bytes(&glob.example())),
                Component::AnyDepth => path.child("**"),
            };
        }
        path
    }
}
