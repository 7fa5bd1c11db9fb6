//! Tries out whether a directory can be watched, in the way that a session would watch it.

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::coherence::{Event, Watcher};
use super::halt::Result;
use super::host::Host;
use super::ids::NodeId;
use super::nodes::{Name, Nodes, Watch};
use super::stat::Stat;
use crate::access::Boundary;
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;

/// Watches each directory from the root down to `workspace`, since earlier watches can rule out later ones.
/// It then writes a file with no name there, and looks for the event.
pub fn watch(workspace: &Boundary) -> Result<Watch> {
    let root = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let (nodes, watcher) = (Nodes::new(Host::new(root, Boundary::root()), workspace)?, Watcher::new()?);
    let (mut node, mut watch) = (nodes.get(NodeId::ROOT)?, Watch::Failed);
    let mut paths: Vec<Boundary> = workspace.and_above().collect();
    while let Some(path) = paths.pop() {
        let file = nodes.host.open(&path, OFlags::PATH)?;
        let stat = Stat::of(&file)?;
        if let Some(name) = path.file_name() {
            node = nodes.enter(Name::new(&node, name), &stat, false, &|_| false).0;
        }
        let may_watch = Feature::Watch.is_wanted() && nodes.host.filesystem(&file, &stat) == Filesystem::Local;
        watch = if may_watch { watcher.watch(&node, &file) } else { Watch::Failed };
    }
    let Ok(file) = fs::open(&**workspace, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR) else {
        return Ok(watch);
    };
    if rustix::io::write(file, b"probe").is_err_and(|errno| errno != Errno::NOSPC) {
        return Ok(watch);
    }
    let is_here = |event: &Event| matches!(event, Event::At { name, .. } if name.parent.id == node.id);
    Ok(if watcher.read(true).iter().any(is_here) { watch } else { Watch::Failed })
}
