//! Paths as the disk has them: following links, and looking at what is there.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::path::{Component, Path, PathBuf};

use super::disk;
use crate::access::RealPath;

/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// The methods of a path that look at the disk. They are a trait because `access`, where the path's type lives, does no
/// I/O.
pub trait OnDisk {
    /// Follows `path` from this directory as the kernel would, and appends whatever is missing.
    fn resolve(&self, path: impl AsRef<Path>) -> io::Result<RealPath> {
        self.resolve_noting_links(path.as_ref(), &mut Vec::new())
    }

    /// As [`Self::resolve`], and notes each symlink that was followed.
    fn resolve_noting_links(&self, path: &Path, links: &mut Vec<RealPath>) -> io::Result<RealPath>;

    /// What is there now, without following a final link.
    fn lstat(&self) -> io::Result<Metadata>;

    fn is_directory(&self) -> bool {
        self.lstat().is_ok_and(|metadata| metadata.is_dir())
    }
}

impl OnDisk for RealPath {
    fn resolve_noting_links(&self, path: &Path, links: &mut Vec<Self>) -> io::Result<Self> {
        let mut here = self.to_path_buf();
        for component in path.components() {
            match component {
                Component::RootDir => here = "/".into(),
                Component::ParentDir => {
                    here.pop();
                }
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    here.push(name);
                    let Ok(target) = std::fs::read_link(disk::bypassing_mount(&here)) else {
                        continue;
                    };
                    if links.len() == MAX_LINKS {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    links.push(Self::new_unchecked(here.clone()));
                    here.pop();
                    here = Self::new_unchecked(here).resolve_noting_links(&target, links)?.to_path_buf();
                }
            }
        }
        Ok(Self::new_unchecked(here))
    }

    fn lstat(&self) -> io::Result<Metadata> {
        std::fs::symlink_metadata(disk::bypassing_mount(self))
    }
}

/// A path as someone typed it, with the form that is judged.
#[derive(Clone, Debug)]
pub struct AccessPath {
    typed: PathBuf,
    boundary: RealPath,
}

impl AccessPath {
    /// The path as `open` would follow it.
    pub fn followed(typed: &Path, cwd: &RealPath) -> io::Result<Self> {
        Ok(Self { typed: typed.into(), boundary: cwd.resolve(typed)? })
    }

    /// The path as `unlink` would take it: a final symlink stands for itself.
    pub fn unfollowed(typed: &Path, cwd: &RealPath) -> io::Result<Self> {
        match (typed.parent(), typed.file_name()) {
            (Some(parent), Some(name)) => Ok(Self { typed: typed.into(), boundary: cwd.resolve(parent)?.child(name) }),
            _ => Self::followed(typed, cwd),
        }
    }

    pub fn typed(&self) -> &OsStr {
        self.typed.as_os_str()
    }

    pub fn boundary(&self) -> &RealPath {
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
        let top = RealPath::root().resolve(scratch.path()).unwrap();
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
}
