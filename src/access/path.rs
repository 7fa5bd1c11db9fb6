//! The form of a path that is judged.

use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    Inside,
    External,
}

/// An absolute path with no `.`, `..` or symlink on the way: the only form that is judged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Boundary(PathBuf);

impl Boundary {
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Takes a path on trust. It must have been put together from real directory entries.
    pub fn from_entries(path: PathBuf) -> Self {
        Self(path)
    }

    /// The entry `name` of this directory, which is not followed if it is a link.
    pub fn child(&self, name: impl AsRef<Path>) -> Self {
        let mut path = PathBuf::with_capacity(self.bytes().len() + 1 + name.as_ref().as_os_str().len());
        path.extend([&self.0, name.as_ref()]);
        Self(path)
    }

    /// This path and each directory above it, nearest first.
    pub fn and_above(&self) -> impl Iterator<Item = Self> {
        self.0.ancestors().map(|path| Self(path.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_os_str().as_bytes()
    }

    /// Whether one of the two lies at or beneath the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.starts_with(other) || other.starts_with(self)
    }
}

impl Deref for Boundary {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for Boundary {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

/// In JSON a path is a string or, where it is not UTF-8, an array of its bytes.
impl Serialize for Boundary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.to_str() {
            Some(text) => text.serialize(serializer),
            None => self.bytes().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Boundary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Text(String),
            Bytes(Vec<u8>),
        }
        let path = PathBuf::from(match Stored::deserialize(deserializer)? {
            Stored::Text(text) => OsString::from(text),
            Stored::Bytes(bytes) => OsString::from_vec(bytes),
        });
        if !path.is_absolute() || path.iter().any(|name| name == "..") {
            return Err(serde::de::Error::custom("a path must be absolute, without `..`"));
        }
        Ok(Self(path.components().collect()))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn json_keeps_bytes_that_are_not_utf8() {
        let path = Boundary::root().child(OsStr::from_bytes(b"a\xff"));
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(json, "[47,97,255]");
        assert_eq!(serde_json::from_str::<Boundary>(&json).unwrap(), path);
        assert!(serde_json::from_str::<Boundary>(r#""/a/../b""#).is_err());
    }
}
