//! Tests of nodes, on real files with no mount.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::host::OnDisk;

/// A scratch directory on the real disk, with a table of nodes for it.
pub struct Tree {
    _scratch: tempfile::TempDir,
    pub nodes: Arc<Nodes>,
}

impl Tree {
    /// Makes each path, as a directory if it ends in a slash and else as a file.
    pub fn with(paths: &[&str]) -> Self {
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let top = RealPath::root().resolve(scratch.path()).unwrap();
        for path in paths {
            if path.ends_with('/') {
                fs::create_dir(top.join(path)).unwrap();
            } else {
                fs::write(top.join(path), "text").unwrap();
            }
        }
        let host = HostTree::new(fs::File::open(&top).unwrap().into(), top.clone());
        Self { _scratch: scratch, nodes: Arc::new(Nodes::new(host, &top).unwrap()) }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.nodes.host.top.join(path)
    }

    /// Looks a path up as the kernel would. A path with `secret` in it counts as restricted.
    pub fn look_up(&self, path: &str) -> Arc<Node> {
        let mut node = self.nodes.get(NodeId::ROOT).unwrap();
        for name in path.split('/') {
            let name = Name::new(&node, name.as_ref());
            let stat = self.nodes.host.cached_stat(&self.nodes.path(&name)).unwrap();
            node = self.nodes.record_lookup(name, &stat, false, &|path| !path.ends_with("secret")).0;
        }
        node
    }

    pub fn path_of(&self, node: &Arc<Node>) -> PathBuf {
        self.nodes.target(node.clone()).path.to_path_buf()
    }
}

#[test]
fn names_of_one_file_share_a_node_only_if_all_are_free() {
    let tree = Tree::with(&["a"]);
    for name in ["b", "secret"] {
        fs::hard_link(tree.path("a"), tree.path(name)).unwrap();
    }
    let [a, b, secret] = ["a", "b", "secret"].map(|name| tree.look_up(name));
    assert!(a.id == b.id && a.id != secret.id);
    fs::remove_file(tree.path("b")).unwrap();
    assert_eq!(tree.path_of(&a), tree.path("a"));
}

#[test]
fn a_node_is_suspect_for_a_while_after_the_host_has_taken_any_of_its_names() {
    let minute = Duration::from_secs(60);
    for taken in ["a", "b"] {
        let tree = Tree::with(&["a"]);
        fs::hard_link(tree.path("a"), tree.path("b")).unwrap();
        let [node, _] = ["a", "b"].map(|name| tree.look_up(name));
        assert!(!tree.nodes.may_have_stale_name(&node, minute));
        fs::remove_file(tree.path(taken)).unwrap();
        assert!(tree.nodes.may_have_stale_name(&node, minute) && tree.nodes.may_have_stale_name(&node, minute));
        assert!(!tree.nodes.may_have_stale_name(&node, Duration::ZERO));
    }
}

#[test]
fn a_replaced_file_is_never_reached_through_its_old_node() {
    let tree = Tree::with(&["a", "b"]);
    let target = tree.nodes.target(tree.look_up("a"));
    assert!(tree.nodes.open_verified(&target, OFlags::RDONLY).is_ok());
    fs::rename(tree.path("b"), tree.path("a")).unwrap();
    assert_eq!(tree.nodes.open_verified(&target, OFlags::RDONLY).err(), Some(Errno::STALE));
}

#[test]
fn an_entered_directory_is_found_again_in_a_place_that_was_unknown() {
    let tree = Tree::with(&["a/", "a/b/", "a/b/f", "far/"]);
    let b = tree.look_up("a/b");
    let file = tree.look_up("a/b/f");
    tree.nodes.note_working_directory(&b, &fs::File::open(tree.path("a/b")).unwrap().into());
    fs::rename(tree.path("a"), tree.path("far/moved")).unwrap();
    assert_eq!(tree.nodes.relocate(&file).len(), 1);
    assert_eq!(tree.path_of(&file), tree.path("far/moved/b/f"));
}

#[test]
fn a_directory_is_never_put_beneath_itself() {
    let tree = Tree::with(&["a/", "a/b/"]);
    let a = tree.look_up("a");
    let b = tree.look_up("a/b");
    assert!(!tree.nodes.rename(&a, None, Name::new(&b, "a".as_ref())));
    assert_eq!(tree.path_of(&b), tree.path("a/b"));
}

#[test]
fn a_directory_stays_known_for_as_long_as_a_file_in_it_does() {
    let tree = Tree::with(&["d/", "d/f"]);
    let file = tree.look_up("d/f");
    assert!(tree.nodes.forget(file.name().unwrap().parent.id, 1).is_empty());
    assert_eq!(tree.nodes.forget(file.id, 1).len(), 2);
    assert_eq!(tree.nodes.table.len(), 1);
}
