//! What each sort of operation does on the disk, as plain data.

use std::ffi::OsStr;
use std::sync::Arc;

use rustix::fs::{self, FileType, OFlags, RenameFlags, XattrFlags};

use crate::access::Boundary;
use crate::backing::ops::attributes::NewAttributes;
use crate::backing::ops::entries::Making;
use crate::backing::ops::removal::Removal;
use crate::backing::{Child, Handle, Target};

pub struct Open {
    pub target: Target,
    pub flags: OFlags,
}

pub struct Create<'a> {
    pub child: Child<'a>,
    pub flags: OFlags,
    /// The mode and the umask.
    pub mode: (u32, u32),
}

pub struct Make<'a> {
    pub child: Child<'a>,
    pub what: Making<'a>,
}

pub struct Remove<'a> {
    pub child: &'a Child<'a>,
    pub removal: Removal<'a>,
    pub is_dir: bool,
}

pub struct SetAttributes {
    pub target: Target,
    pub handle: Option<Arc<Handle>>,
    pub changes: NewAttributes,
}

pub struct SetXattr<'a> {
    pub target: Target,
    pub name: &'a OsStr,
    /// With none, the attribute is removed.
    pub value: Option<(&'a [u8], XattrFlags)>,
}

pub struct Link<'a> {
    pub source: Target,
    pub child: Child<'a>,
}

pub struct Rename<'a> {
    pub from: Child<'a>,
    pub to: Child<'a>,
    pub flags: RenameFlags,
    /// What the two names stood for when they were judged.
    pub sorts: (FileType, Option<FileType>),
}

pub enum Renaming<'a> {
    Move(Rename<'a>),
    /// The destination has the same content already, so the source is removed instead.
    Discard(Rename<'a>),
}

/// Gives an inspected file the content of its draft.
pub struct Save {
    pub bytes: Arc<[u8]>,
    /// Where the file was when this was planned.
    pub path: Boundary,
}

/// Tells the caller what has been read already: a link's text, or an attribute's value.
pub struct Reveal(pub Vec<u8>);

/// Asks the host whether its permissions allow something.
pub struct Probe {
    pub target: Target,
    pub mode: fs::Access,
}
