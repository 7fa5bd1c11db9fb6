//! The two forms of a path: as typed, and as judged.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::disk;

/// As many links as the kernel follows in one path.
const MOST_LINKS: usize = 40;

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

    /// Follows `path` from this directory as the kernel would, and appends whatever is missing.
    pub fn resolve(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.trace(path.as_ref(), &mut Vec::new())
    }

    /// As [`Self::resolve`], and notes each symlink that was followed.
    pub fn trace(&self, path: &Path, links: &mut Vec<Self>) -> io::Result<Self> {
        let mut here = self.0.clone();
        for component in path.components() {
            match component {
                Component::RootDir => here = "/".into(),
                Component::ParentDir => drop(here.pop()),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    here.push(name);
                    let Ok(target) = std::fs::read_link(disk::reach(&here)) else {
                        continue;
                    };
                    if links.len() == MOST_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    links.push(Self(here.clone()));
                    here.pop();
                    here = Self(here).trace(&target, links)?.0;
                }
            }
        }
        Ok(Self(here))
    }

    /// What is there now, without following a final link.
    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        std::fs::symlink_metadata(disk::reach(self))
    }

    pub fn is_directory(&self) -> bool {
        self.metadata().is_ok_and(|metadata| metadata.is_dir())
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

/// A path as someone typed it, with the form that is judged.
#[derive(Clone, Debug)]
pub struct AccessPath {
    typed: PathBuf,
    boundary: Boundary,
}

impl AccessPath {
    /// The path as `open` would follow it.
    pub fn followed(typed: &Path, cwd: &Boundary) -> io::Result<Self> {
        Ok(Self { typed: typed.into(), boundary: cwd.resolve(typed)? })
    }

    /// The path as `unlink` would take it: a final symlink stands for itself.
    pub fn unfollowed(typed: &Path, cwd: &Boundary) -> io::Result<Self> {
        match (typed.parent(), typed.file_name()) {
            (Some(parent), Some(name)) => Ok(Self { typed: typed.into(), boundary: cwd.resolve(parent)?.child(name) }),
            _ => Self::followed(typed, cwd),
        }
    }

    pub fn typed(&self) -> &OsStr {
        self.typed.as_os_str()
    }

    pub fn boundary(&self) -> &Boundary {
        &self.boundary
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_resolve_as_in_the_kernel_even_when_dangling() {
        let scratch = tempfile::tempdir().unwrap();
        let top = Boundary::root().resolve(scratch.path()).unwrap();
        std::fs::create_dir_all(top.join("a/b")).unwrap();
        symlink("a/b", top.join("link")).unwrap();
        symlink("a/missing", top.join("dangling")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        assert_eq!(top.resolve("link/../x").unwrap(), top.child("a/x"));
        assert_eq!(top.resolve("./dangling//y").unwrap(), top.child("a/missing/y"));
        assert_eq!(top.resolve("loop").unwrap_err().raw_os_error(), Some(libc::ELOOP));
        let link = AccessPath::unfollowed(Path::new("link"), &top).unwrap();
        assert_eq!(link.boundary(), &top.child("link"));
    }

    #[test]
    fn json_keeps_bytes_that_are_not_utf8() {
        let path = Boundary::root().child(OsStr::from_bytes(b"a\xff"));
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(json, "[47,97,255]");
        assert_eq!(serde_json::from_str::<Boundary>(&json).unwrap(), path);
        assert!(serde_json::from_str::<Boundary>(r#""/a/../b""#).is_err());
    }
}
