//! The file operations that the property tests choose from. `tests/programs/operations.py` carries them out.

use proptest::prelude::*;
use proptest::sample::select;
use serde::Serialize;
use serde_json::Value;

use crate::support::*;

pub const PROGRAM: Python = Python(include_str!("../programs/operations.py"));
/// How many descriptors a process holds.
const SLOTS: Slot = 3;

type Slot = u8;
type Names = &'static [&'static str];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Op {
    Read(String),
    /// The numbers of this operation and the next are lengths.
    Write(String, u32),
    Append(String, u32),
    CreateNew(String),
    MakeDirectory(String),
    MakeDirectories(String),
    RemoveDirectory(String),
    Unlink(String),
    Rename(String, String),
    RenameNoReplace(String, String),
    Exchange(String, String),
    Link(String, String),
    Symlink(String, String),
    Truncate(String, u32),
    OpenTruncating(String),
    Chmod(String, u32),
    List(String),
    SetXattr(String, u8),
    GetXattr(String),
    /// Opens or creates a file, and keeps the descriptor in a slot.
    Hold(Slot, String),
    /// Keeps a descriptor that was opened with `O_PATH`.
    HoldPath(Slot, String),
    WriteHeld(Slot, u32),
    ReadHeld(Slot),
    TruncateHeld(Slot, u32),
    LinkHeld(Slot, String),
    /// Opens the file anew through `/proc/self/fd`, and reads it.
    ReopenHeld(Slot),
}

impl Op {
    /// The operation as an argument for the Python program.
    pub fn to_python(&self) -> String {
        Value::from(serde_json::to_string(self).unwrap()).to_string()
    }

    /// What the operation reads, or the name of its error.
    #[track_caller]
    pub fn perform(&self, peer: &mut Peer) -> String {
        peer.value(&format!("perform({})", self.to_python()))
    }
}

/// Makes a peer ready for any operation.
pub fn prepared(peer: Peer) -> Peer {
    let mut peer = peer.with(PROGRAM);
    peer.py(&format!("fill_slots({SLOTS})"));
    peer
}

/// A path of up to three names. Short ones are likelier, since they exist more often.
pub fn path(names: Names) -> impl Strategy<Value = String> {
    let depth = prop_oneof![5 => Just(1), 3 => Just(2), 1 => Just(3)];
    (depth, prop::collection::vec(select(names), 3)).prop_map(|(depth, names)| names[..depth].join("/"))
}

fn size() -> impl Strategy<Value = u32> {
    0..6000u32
}

/// An operation that names its files by their paths.
pub fn by_path(names: Names) -> impl Strategy<Value = Op> {
    let one = || path(names);
    prop_oneof![
        1 => one().prop_map(Op::Read),
        1 => (one(), size()).prop_map(|(path, length)| Op::Write(path, length)),
        1 => (one(), size()).prop_map(|(path, length)| Op::Append(path, length)),
        1 => one().prop_map(Op::CreateNew),
        1 => one().prop_map(Op::MakeDirectory),
        1 => one().prop_map(Op::MakeDirectories),
        1 => one().prop_map(Op::RemoveDirectory),
        1 => one().prop_map(Op::Unlink),
        2 => (one(), one()).prop_map(|(old, new)| Op::Rename(old, new)),
        1 => (one(), one()).prop_map(|(old, new)| Op::RenameNoReplace(old, new)),
        1 => (one(), one()).prop_map(|(first, second)| Op::Exchange(first, second)),
        1 => (one(), one()).prop_map(|(old, new)| Op::Link(old, new)),
        1 => (one(), one()).prop_map(|(target, path)| Op::Symlink(target, path)),
        1 => (one(), size()).prop_map(|(path, length)| Op::Truncate(path, length)),
        1 => one().prop_map(Op::OpenTruncating),
        1 => (one(), 0o700..=0o777u32).prop_map(|(path, mode)| Op::Chmod(path, mode)),
        1 => one().prop_map(Op::List),
        1 => (one(), any::<u8>()).prop_map(|(path, value)| Op::SetXattr(path, value)),
        1 => one().prop_map(Op::GetXattr),
    ]
}

/// An operation on an open file.
pub fn by_descriptor(names: Names) -> impl Strategy<Value = Op> {
    prop_oneof![
        (0..SLOTS, path(names)).prop_map(|(slot, path)| Op::Hold(slot, path)),
        (0..SLOTS, size()).prop_map(|(slot, offset)| Op::WriteHeld(slot, offset)),
        (0..SLOTS).prop_map(Op::ReadHeld),
        (0..SLOTS, size()).prop_map(|(slot, length)| Op::TruncateHeld(slot, length)),
        (0..SLOTS).prop_map(Op::ReopenHeld),
    ]
}

/// An operation for which the guard must find a descriptor's file by its name.
pub fn by_name_of_descriptor(names: Names) -> impl Strategy<Value = Op> {
    prop_oneof![
        (0..SLOTS, path(names)).prop_map(|(slot, path)| Op::HoldPath(slot, path)),
        (0..SLOTS, path(names)).prop_map(|(slot, path)| Op::LinkHeld(slot, path)),
    ]
}
