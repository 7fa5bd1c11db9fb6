//! What a file holds, and what an operation would do to it.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use sha2::{Digest as _, Sha256};

use crate::access::RealPath;
use crate::host::{OnDisk, disk};

/// The largest content that is inspected.
pub const MAX_INSPECTED_BYTES: usize = 16 << 20;

pub type Digest = [u8; 32];

pub fn digest(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

/// The part of a file's mode that decides what its content can do. git tells the same three apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentForm {
    Plain,
    Executable,
    /// The bytes are the text of a symlink.
    Symlink,
}

impl ContentForm {
    /// The form of a regular file with these permissions.
    pub fn of_mode(mode: u32) -> Self {
        if mode & 0o111 == 0 { Self::Plain } else { Self::Executable }
    }

    /// Whether content in this form can do nothing that it could not do in the form `known`.
    pub fn is_covered_by(self, known: Self) -> bool {
        self == known || (self, known) == (Self::Plain, Self::Executable)
    }
}

/// What a regular file or a symlink holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub bytes: Arc<[u8]>,
    pub form: ContentForm,
}

impl Content {
    pub fn new(bytes: impl Into<Arc<[u8]>>, form: ContentForm) -> Self {
        Self { bytes: bytes.into(), form }
    }

    /// The content of the regular file or symlink at `path`. Gives `None` for any other type of file, and for one that
    /// is missing, unreadable or too large.
    pub fn at(path: &RealPath) -> Option<Self> {
        let metadata = path.lstat().ok()?;
        let reached = disk::bypassing_mount(path);
        if metadata.is_symlink() {
            let text = std::fs::read_link(reached).ok()?;
            return Some(Self::new(text.into_os_string().into_vec(), ContentForm::Symlink));
        }
        if !metadata.is_file() {
            return None;
        }
        // The flags guard against a FIFO or a symlink that has taken the file's place since the `lstat`.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(reached).ok()?;
        Self::of(file).ok()
    }

    /// Reads an open regular file. One of more than `MAX_INSPECTED_BYTES` is an error.
    pub fn of(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.len() > MAX_INSPECTED_BYTES as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // The file may have grown meanwhile.
        let mut bytes = Vec::new();
        file.take(MAX_INSPECTED_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_INSPECTED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(Self::new(bytes, ContentForm::of_mode(metadata.mode())))
    }

    /// Whether this has the same bytes as `known`, in a form that can do no more.
    pub fn is_covered_by(&self, known: &Self) -> bool {
        self.bytes == known.bytes && self.form.is_covered_by(known.form)
    }
}

/// What an operation would do to a file that a rule inspects.
#[derive(Clone, Debug)]
pub enum ProposedChange {
    /// The file is opened for writing. Each write will be a change of its own.
    Open,
    /// An empty file is made, and opened for writing.
    NewFile,
    /// An empty directory or file is made, or something changes that runs nothing, such as times.
    Harmless,
    /// The file gets this content.
    Content(Content),
    /// The file at this path, which has this content, is moved here.
    Moved(RealPath, Content),
    /// The file gets these permissions or, with `None`, an ACL.
    Mode(Option<u32>),
    /// What the operation does cannot be inspected. The text tells it from other such changes.
    Unknown(String),
}

impl ProposedChange {
    /// The change of putting a file here whose content cannot be looked at.
    pub fn to_unknown_file(metadata: &Metadata) -> Self {
        Self::Unknown(format!(
            "file {} {} {} {}",
            metadata.ino(),
            metadata.size(),
            metadata.ctime(),
            metadata.ctime_nsec()
        ))
    }
}
