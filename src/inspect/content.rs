//! What a file holds, and what an operation would do to it.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use crate::access::Boundary;
use crate::host::{OnDisk, disk};

/// The largest content that is inspected.
pub const MOST_BYTES: usize = 16 << 20;

pub type Digest = [u8; 32];

pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Executable,
    /// The bytes are the text of a symlink.
    Symlink,
}

impl Form {
    pub fn of_mode(mode: u32) -> Self {
        if mode & 0o111 == 0 { Self::Plain } else { Self::Executable }
    }

    /// Whether content in this form can do nothing that it could not do in the form `known`.
    pub fn is_within(self, known: Self) -> bool {
        self == known || (self, known) == (Self::Plain, Self::Executable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub bytes: Arc<[u8]>,
    pub form: Form,
}

impl Content {
    pub fn new(bytes: impl Into<Arc<[u8]>>, form: Form) -> Self {
        Self { bytes: bytes.into(), form }
    }

    /// The content of the regular file or symlink at `path`. All else has none, and neither has a file that is too large.
    pub fn at(path: &Boundary) -> Option<Self> {
        let (found, reached) = (path.lstat().ok()?, disk::reach(path));
        if found.is_symlink() {
            return Some(Self::new(std::fs::read_link(reached).ok()?.into_os_string().into_vec(), Form::Symlink));
        }
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        found.is_file().then(|| Self::of(File::options().read(true).custom_flags(flags).open(reached)?))?.ok()
    }

    pub fn of(file: File) -> io::Result<Self> {
        let (found, mut bytes) = (file.metadata()?, Vec::new());
        if found.len() > MOST_BYTES as u64 || file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)? > MOST_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(Self::new(bytes, Form::of_mode(found.mode())))
    }

    pub fn is_within(&self, known: &Self) -> bool {
        self.bytes == known.bytes && self.form.is_within(known.form)
    }
}

/// What an operation would do to a file that a rule inspects.
#[derive(Clone, Debug)]
pub enum Change {
    /// It opens the file for writing. Each write will be a change of its own.
    Open,
    /// It makes an empty file, and opens that for writing.
    NewFile,
    /// It makes an empty directory or file, or changes what runs nothing, such as times.
    Harmless,
    Content(Content),
    /// It moves the file at this path here, with this content.
    Moved(Boundary, Content),
    /// It sets these permissions, or an ACL.
    Mode(Option<u32>),
    /// What it does cannot be looked at. The text tells it from other such changes.
    Unknown(String),
}

impl Change {
    /// The change of putting a file here whose content cannot be looked at.
    pub fn to_unknown_file(found: &Metadata) -> Self {
        Self::Unknown(format!("file {} {} {} {}", found.ino(), found.size(), found.ctime(), found.ctime_nsec()))
    }
}
