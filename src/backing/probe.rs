//! Tries out whether a directory can be watched, in the way that a session would watch it.

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::coherence::{HostEvent, HostWatcher};
use super::halt::Result;
use super::host::HostTree;
use super::ids::NodeId;
use super::nodes::{Name, Nodes, Watch};
use super::stat::Stat;
use crate::access::RealPath;
use crate::sys::features::Feature;
use crate::sys::filesystem::Filesystem;

/// Gives the way in which `workspace` can be watched, or [`Watch::Failed`].
///
/// Each directory from the root down is watched, since earlier watches can rule out later ones. A file with no name is
/// then written in the workspace, and its event must arrive. If no file can be written, the watch counts as working.
pub fn watch(workspace: &RealPath) -> Result<Watch> {
    let root = fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let nodes = Nodes::new(HostTree::new(root, RealPath::root()), workspace)?;
    let watcher = HostWatcher::new()?;
    let mut node = nodes.get(NodeId::ROOT)?;
    let mut watch = Watch::Failed;
    let paths: Vec<RealPath> = workspace.with_ancestors().collect();
    for path in paths.into_iter().rev() {
        let file = nodes.host.open(&path, OFlags::PATH)?;
        let stat = Stat::of(&file)?;
        if let Some(name) = path.file_name() {
            (node, _) = nodes.record_lookup(Name::new(&node, name), &stat, false, &|_| false);
        }
        let may_watch = Feature::Watch.is_wanted() && nodes.host.filesystem(&file, &stat) == Filesystem::Local;
        watch = if may_watch { watcher.watch(&node, &file) } else { Watch::Failed };
    }
    let Ok(file) = fs::open(&**workspace, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR) else {
        return Ok(watch);
    };
    // The write also closes the file, which raises an event even on a full disk.
    match rustix::io::write(file, b"probe") {
        Ok(_) | Err(Errno::NOSPC) => {}
        Err(_) => return Ok(watch),
    }
    let events = watcher.read(true);
    let is_in_workspace = |event: &HostEvent| matches!(event, HostEvent::At { name, .. } if name.parent.id == node.id);
    Ok(if events.iter().any(is_in_workspace) { watch } else { Watch::Failed })
}
