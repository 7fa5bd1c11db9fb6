//! What each operation does on the disk, as plain data. The planner wraps these in plans, and the performer carries
//! them out.

use std::ffi::OsStr;
use std::sync::Arc;

use rustix::fs::{self, FileType, OFlags, RenameFlags, XattrFlags};

use crate::access::RealPath;
use crate::backing::ops::attributes::NewAttributes;
use crate::backing::ops::entries::NewEntry;
use crate::backing::ops::removal::Removal;
use crate::backing::{Child, Handle, Target};

/// Opens a file or a directory that exists.
pub struct OpenNode {
    pub target: Target,
    pub flags: OFlags,
}

/// Creates a regular file and opens it.
pub struct Create<'a> {
    pub child: Child<'a>,
    pub flags: OFlags,
    pub mode: u32,
    pub umask: u32,
}

/// Makes a directory, a symlink, or whatever `mknod` can.
pub struct Make<'a> {
    pub child: Child<'a>,
    pub what: NewEntry<'a>,
}

/// Does an `unlink` or an `rmdir`.
pub struct Remove<'a> {
    pub child: &'a Child<'a>,
    pub removal: Removal<'a>,
    pub is_dir: bool,
}

/// Changes a file's mode, owner, size or times.
pub struct SetAttributes {
    pub target: Target,
    pub handle: Option<Arc<Handle>>,
    pub changes: NewAttributes,
}

/// Sets or removes an extended attribute.
pub struct SetXattr<'a> {
    pub target: Target,
    pub name: &'a OsStr,
    /// With no value, the attribute is removed.
    pub value: Option<(&'a [u8], XattrFlags)>,
}

/// Gives `source` the further name `child`.
pub struct HardLink<'a> {
    pub source: Target,
    pub child: Child<'a>,
}

/// A rename as the caller has asked for it.
pub struct Rename<'a> {
    pub from: Child<'a>,
    pub to: Child<'a>,
    pub flags: RenameFlags,
    /// What `from` stood for when the rename was judged.
    pub from_type: FileType,
    /// What `to` stood for then, if it existed.
    pub to_type: Option<FileType>,
}

/// How a rename is carried out.
pub enum Renaming<'a> {
    Move(Rename<'a>),
    /// The destination has the same content already, so the source is removed instead.
    Discard(Rename<'a>),
}

/// Gives an inspected file the content of its draft.
pub struct Save {
    pub bytes: Arc<[u8]>,
    /// Where the file was when the save was planned.
    pub path: RealPath,
}

/// Tells the caller what has been read already: a link's text, or an attribute's value.
pub struct Reveal(pub Vec<u8>);

/// Asks the host whether its permissions allow something, for `access(2)`.
pub struct CheckAccess {
    pub target: Target,
    pub mode: fs::Access,
}
