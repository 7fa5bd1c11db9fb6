//! The form of a path that is judged.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Whether a path lies in the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    Inside,
    External,
}

/// An absolute path with no `.`, `..` or symlink on the way: the only form that is judged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RealPath(PathBuf);

impl RealPath {
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Wraps a path without checking it. The path must have been put together from real directory entries.
    pub fn new_unchecked(path: PathBuf) -> Self {
        Self(path)
    }

    /// The entry `name` of this directory, which is not followed if it is a link.
    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    /// This path and each directory above it, nearest first.
    pub fn with_ancestors(&self) -> impl Iterator<Item = Self> {
        self.0.ancestors().map(|path| Self(path.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }

    /// The names from the root down.
    ///
    /// This method and the next three work on the bytes. That is several times as fast as `Path`'s parser, which
    /// matters for a history of a million files.
    pub fn names(&self) -> impl Iterator<Item = &OsStr> {
        self.bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
    }

    /// The parent directory and the file name, or `None` for the root.
    pub fn split_name(&self) -> Option<(&Path, &OsStr)> {
        let bytes = self.bytes();
        if bytes.len() <= 1 {
            return None;
        }
        let slash = bytes.iter().rposition(|&byte| byte == b'/')?;
        let directory = &bytes[..slash.max(1)];
        let name = &bytes[slash + 1..];
        Some((Path::new(OsStr::from_bytes(directory)), OsStr::from_bytes(name)))
    }

    /// The start of the path, with at most `depth` components. The root counts as the first component.
    pub fn prefix(&self, depth: usize) -> &OsStr {
        let mut slashes = self.bytes().iter().enumerate().filter(|(_, byte)| **byte == b'/');
        let end = slashes.nth(depth.saturating_sub(1)).map_or(self.bytes().len(), |(at, _)| at.max(1));
        OsStr::from_bytes(&self.bytes()[..end])
    }

    /// Whether this path is `top` or lies beneath it.
    pub fn is_within(&self, top: &Self) -> bool {
        let rest = self.bytes().strip_prefix(top.bytes());
        rest.is_some_and(|rest| rest.is_empty() || rest[0] == b'/' || top.bytes() == b"/")
    }

    /// Whether this path is a `.git`, or lies beneath one.
    pub fn is_in_dot_git(&self) -> bool {
        self.names().any(|name| name == ".git")
    }

    /// Whether one of the two lies at or beneath the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.starts_with(other) || other.starts_with(self)
    }
}

impl Deref for RealPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for RealPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// In JSON a path is a string or, where it is not UTF-8, an array of its bytes.
impl Serialize for RealPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.to_str() {
            Some(text) => text.serialize(serializer),
            None => self.bytes().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for RealPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = deserializer.deserialize_any(TextOrBytes)?;
        let path = PathBuf::from(OsString::from_vec(bytes));
        if !path.is_absolute() || path.iter().any(|name| name == "..") {
            return Err(de::Error::custom("a path must be absolute, without `..`"));
        }
        Ok(Self(path.components().collect()))
    }
}

/// Reads either JSON form of a path as bytes.
struct TextOrBytes;

impl<'de> Visitor<'de> for TextOrBytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path, as a string or an array of bytes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<u8>, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, bytes: A) -> Result<Vec<u8>, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_bytes_that_are_not_utf8() {
        let path = RealPath::root().child(OsStr::from_bytes(b"a\xff"));
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(json, "[47,97,255]");
        assert_eq!(serde_json::from_str::<RealPath>(&json).unwrap(), path);
        assert!(serde_json::from_str::<RealPath>(r#""/a/../b""#).is_err());
        assert_eq!(serde_json::from_str::<RealPath>(r#""//a/./b/""#).unwrap().bytes(), b"/a/b");
    }

    #[test]
    fn the_methods_that_go_by_bytes_agree_with_those_of_path() {
        let paths = ["/", "/a", "/ab", "/a/b", "/a/b/.c"].map(|text| RealPath::new_unchecked(text.into()));
        for path in &paths {
            assert!(path.names().eq(path.iter().skip(1)));
            assert_eq!(path.split_name(), path.parent().zip(path.file_name()));
            assert!((1..6).all(|depth| path.prefix(depth) == path.iter().take(depth).collect::<PathBuf>()));
            assert!(paths.iter().all(|top| path.is_within(top) == path.starts_with(top)));
        }
    }
}
