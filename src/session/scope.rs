//! How far an answer reaches unless the user says otherwise.

use crate::access::Boundary;
use crate::host::OnDisk;

/// Whether a directory is too much to open up by default: the home directory or one above it, a
/// top-level directory, or an ancestor of the workspace.
pub fn is_too_wide(directory: &Boundary, home: &Boundary, workspace: &Boundary) -> bool {
    directory.components().count() <= 2 || home.starts_with(directory) || workspace.starts_with(directory)
}

pub fn is_repository(directory: &Boundary) -> bool {
    let has = |name| directory.child(name).lstat().is_ok();
    has(".git") || (!directory.ends_with(".git") && has("HEAD") && has("objects") && has("refs"))
}

/// The enclosing repository, else the directory, else the path alone.
pub fn propose(path: &Boundary, is_dir: bool, home: &Boundary, workspace: &Boundary) -> Boundary {
    let directories = || path.and_above().skip(usize::from(!is_dir));
    let scope = directories().find(is_repository).or_else(|| directories().next());
    scope.filter(|scope| !is_too_wide(scope, home, workspace)).unwrap_or_else(|| path.clone())
}
