//! The part of the filesystem that a journal speaks of: where each name was at first, where it is now, and what it
//! held.
//!
//! A node is one entry of a directory, which stays the same node when it is renamed. A file is one inode, which several
//! nodes may share. Whatever no record mentions is left out, and goes wherever its directory goes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::disk::{Disk, Walk};
use super::lines::read_records;
use super::outline::Outline;
use crate::access::RealPath;
use crate::history::record::{Before, ChangeId, ChangeOp, ChangeRecord, GUARD, HistoryRecord, Kept, Sensitivity};
use crate::history::snapshot::{InodeId, InodeStamp, Snapshot};
use crate::history::store::{HistoryDir, Store};

/// An index into `Model::nodes`.
pub type NodeIndex = usize;
/// An index into `Model::files`.
pub type FileIndex = usize;

const ROOT: NodeIndex = 0;
/// The longest chain of stand-ins that is followed, since damaged files could form a circle.
const MAX_STAND_INS: usize = 100;

/// A name in a directory.
#[derive(Clone, PartialEq)]
pub struct Slot {
    pub parent: NodeIndex,
    pub name: Arc<OsStr>,
}

/// What is known of one slot.
#[derive(Default)]
struct Occupancy {
    /// The node that is in the slot now.
    now: Option<NodeIndex>,
    /// A node was here before the first record, so any other that turns up here is not an original.
    had_original: bool,
}

/// One entry of a directory, which stays the same node when it is renamed.
pub struct ModelNode {
    /// Where the node was before the first record. This is `None` if it was made since.
    pub origin: Option<Slot>,
    /// Where the node is, or last was.
    pub place: Slot,
    pub is_removed: bool,
    /// The node's inode. A directory that is only on the way to something has none.
    pub file: Option<FileIndex>,
    children: BTreeMap<Arc<OsStr>, Occupancy>,
    /// The steps that have changed the node.
    pub steps: Vec<u32>,
    pub is_touched_by_undo: bool,
    /// Someone else has changed what is at this name between two of the session's changes.
    pub is_foreign: bool,
    /// The depth of the bulk that the node lies in, as its last change gives it, or 0 outside bulk.
    pub bulk: u16,
}

/// The change that has kept a file's content, and where.
#[derive(Clone, Copy)]
pub struct KeptContent {
    pub id: ChangeId,
    pub kept: Kept,
    pub is_bulk: bool,
    /// The file's time of modification when it was kept.
    pub modified: (i64, u32),
}

/// One inode, which several nodes may share.
#[derive(Default)]
pub struct ModelFile {
    /// The file's state before the first record. This is `None` if it was made since.
    pub before: Option<Snapshot>,
    /// Where the content of that state was kept. If this is `None`, the content is the start of what the file holds
    /// now.
    pub content: Option<KeptContent>,
    /// The last state that the journal knows.
    pub stamp: Option<InodeStamp>,
    pub is_dir: bool,
    /// The session has changed more of this directory than its entries.
    pub has_new_attributes: bool,
    /// Someone else has changed the file between two of the session's changes.
    pub is_foreign: bool,
    /// The highest sensitivity that any of the file's changes has recorded.
    pub sensitivity: Sensitivity,
    pub nodes: Vec<NodeIndex>,
}

/// The result of replaying a journal from some offset on.
pub struct Model {
    pub outline: Outline,
    pub nodes: Vec<ModelNode>,
    pub files: Vec<ModelFile>,
    by_inode: FxHashMap<InodeId, FileIndex>,
    /// The file to which each change's `Left` records refer.
    by_change: FxHashMap<ChangeId, FileIndex>,
    /// For each file that the undo of another session has put back, the state that it stands for.
    stand_ins: FxHashMap<InodeStamp, InodeStamp>,
    /// How far the journal has been replayed.
    offset: u64,
}

/// What a change says apart from its paths and files.
struct ChangeInfo {
    id: ChangeId,
    step: u32,
    sensitivity: Sensitivity,
    bulk: u16,
    /// The change names a file that was out of the history's sight, as in the store. Moving it there has changed its
    /// stamp.
    brings_back: bool,
}

impl ModelFile {
    /// Whether the file itself is the only source of its old content. That includes a file that was moved into the
    /// store, since an undo may have moved it out again.
    pub(super) fn has_no_copy(&self) -> bool {
        self.content.is_none_or(|content| content.kept == Kept::Moved)
    }

    /// Whether `stamp` is of the inode that the journal last knows this file as.
    pub fn is_inode_of(&self, stamp: InodeStamp) -> bool {
        self.stamp.is_some_and(|last| last.inode() == stamp.inode())
    }

    /// Whether this is a directory of which the session has changed nothing but the entries.
    pub fn has_only_new_entries(&self) -> bool {
        self.is_dir && !self.has_new_attributes
    }

    /// Takes from a later snapshot what the first one has left out.
    fn complete_before(&mut self, later: Snapshot) {
        let has_only_new_entries = self.has_only_new_entries();
        let Some(before) = self.before.as_mut().filter(|before| before.xattrs.is_none()) else { return };
        before.xattrs = later.xattrs;
        // Until the session changes more than a directory's entries, its mode and owner are the user's to change.
        if has_only_new_entries {
            before.mode = later.mode;
            before.owner = later.owner;
        }
    }
}

impl ModelNode {
    fn new(place: Slot, is_original: bool) -> Self {
        Self {
            origin: is_original.then(|| place.clone()),
            place,
            is_removed: false,
            file: None,
            children: BTreeMap::new(),
            steps: Vec::new(),
            is_touched_by_undo: false,
            is_foreign: false,
            bulk: 0,
        }
    }

    /// Whether the node was there before the first record.
    pub fn is_original(&self) -> bool {
        self.origin.is_some()
    }
}

impl Model {
    /// Replays the journal from `offset` on.
    pub fn read(outline: Outline, offset: u64, store: &Store) -> io::Result<Self> {
        let stand_ins = read_stand_ins_of_others(store, &outline.folder);
        let root = ModelNode::new(Slot { parent: ROOT, name: OsStr::new("").into() }, true);
        let mut model = Self {
            outline,
            nodes: vec![root],
            files: Vec::new(),
            by_inode: FxHashMap::default(),
            by_change: FxHashMap::default(),
            stand_ins,
            offset,
        };
        model.replay()?;
        Ok(model)
    }

    /// Replays the records that have been written since the last reading.
    pub fn catch_up(&mut self) -> io::Result<()> {
        self.outline.catch_up()?;
        self.replay()
    }

    fn replay(&mut self) -> io::Result<()> {
        let folder = self.outline.folder.clone();
        let range = self.offset..self.outline.length;
        self.offset = read_records(&folder, range, |record| match record {
            HistoryRecord::Change(change) if !self.outline.failed.contains(&change.id) => self.apply(change),
            HistoryRecord::Left(id, stamp) => self.note_left(id, stamp),
            _ => {}
        })?;
        Ok(())
    }

    // Where things are

    pub fn file_of(&self, node: NodeIndex) -> Option<&ModelFile> {
        self.nodes[node].file.map(|file| &self.files[file])
    }

    /// The node's file and its state before the first record, if the file was there then.
    pub fn original_file_of(&self, node: NodeIndex) -> Option<(FileIndex, &Snapshot)> {
        let file = self.nodes[node].file?;
        Some((file, self.files[file].before.as_ref()?))
    }

    /// Whether the node is a directory. One with no file is, since something lies beneath it.
    pub fn is_dir(&self, node: NodeIndex) -> bool {
        self.file_of(node).is_none_or(|file| file.is_dir)
    }

    /// The node and the directories that hold it now, without the root.
    pub fn with_ancestors(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node].place.parent)).take_while(|&node| node != ROOT)
    }

    /// Whether neither the node nor any directory above it has been removed.
    pub fn is_present(&self, node: NodeIndex) -> bool {
        self.with_ancestors(node).all(|node| !self.nodes[node].is_removed)
    }

    /// The path of `directory`, followed by `names`, which begin with the deepest.
    fn path_beneath<'a>(&'a self, directory: NodeIndex, mut names: Vec<&'a OsStr>) -> RealPath {
        names.extend(self.with_ancestors(directory).map(|node| &*self.nodes[node].place.name));
        let mut path = OsString::with_capacity(names.iter().map(|name| name.len() + 1).sum());
        for name in names.iter().rev() {
            path.extend([OsStr::new("/"), name]);
        }
        if path.is_empty() { RealPath::root() } else { RealPath::new_unchecked(path.into()) }
    }

    /// Where a node is, or last was.
    pub fn path_of(&self, node: NodeIndex) -> RealPath {
        self.path_beneath(node, Vec::new())
    }

    /// A path that ends with the node's original name. Each directory above goes by its own origin too for as long as
    /// `uses_origin` holds for it, and the remaining ones go by where they are now.
    fn path_by_origin(&self, mut node: NodeIndex, uses_origin: impl Fn(NodeIndex) -> bool) -> RealPath {
        let mut names = Vec::new();
        while node != ROOT && (names.is_empty() || uses_origin(node)) {
            let Some(origin) = &self.nodes[node].origin else { break };
            names.push(&*origin.name);
            node = origin.parent;
        }
        self.path_beneath(node, names)
    }

    /// Where a node was before the first record.
    pub fn original_path_of(&self, node: NodeIndex) -> RealPath {
        self.path_by_origin(node, |_| true)
    }

    /// Where an undo has to put a node, as long as the directories that have been renamed stay where they are.
    pub fn undo_path_of(&self, node: NodeIndex) -> RealPath {
        self.path_by_origin(node, |above| !self.is_present(above))
    }

    /// The node that is at `path` now, if the journal knows of one.
    pub fn node_at(&self, path: &Path) -> Option<NodeIndex> {
        path.iter().skip(1).try_fold(ROOT, |node, name| self.nodes[node].children.get(name)?.now)
    }

    /// The first of `paths` at which nothing is, has last been, or has come from.
    pub fn first_unknown<'a>(&self, paths: &[&'a RealPath]) -> Option<&'a RealPath> {
        let mut unknown: FxHashSet<&RealPath> = paths.iter().copied().collect();
        for node in 1..self.nodes.len() {
            if unknown.is_empty() {
                break;
            }
            for known in [self.path_of(node), self.original_path_of(node), self.undo_path_of(node)] {
                unknown.remove(&known);
            }
        }
        paths.iter().copied().find(|path| unknown.contains(path))
    }

    /// The file that has this stamp because the session, or an undo, has left it so.
    pub fn recognise(&self, stamp: InodeStamp) -> Option<FileIndex> {
        self.with_earlier_stamps(stamp).find_map(|stamp| {
            let index = *self.by_inode.get(&stamp.inode())?;
            let file = &self.files[index];
            let is_recorded = file.is_dir || file.stamp.is_some_and(|last| last.ctime() >= stamp.ctime());
            (is_recorded || self.outline.may_be_unrecorded(stamp)).then_some(index)
        })
    }

    /// A stamp, and the earlier ones that it stands for because the undo of another session has put their file back.
    pub fn with_earlier_stamps(&self, stamp: InodeStamp) -> impl Iterator<Item = InodeStamp> {
        let stands_for =
            |stamp: &InodeStamp| self.stand_ins.get(stamp).or(self.stand_ins.get(&stamp.without_ctime())).copied();
        std::iter::successors(Some(stamp), stands_for).take(MAX_STAND_INS)
    }

    /// Whether the session has left `node` in this state. After a kill, a file that was just made has no stamp.
    pub fn is_as_left(&self, node: NodeIndex, stamp: InodeStamp) -> bool {
        match self.file_of(node) {
            Some(ModelFile { stamp: None, .. }) => self.outline.may_be_unrecorded(stamp),
            _ => self.recognise(stamp).is_some_and(|file| Some(file) == self.nodes[node].file),
        }
    }

    // Replaying

    /// The node of something that is known to be at `path`. It is added if the model does not have it, and so are its
    /// directories.
    fn find_or_add(&mut self, path: &RealPath) -> NodeIndex {
        path.names().fold(ROOT, |parent, name| self.find_or_add_in(parent, name))
    }

    fn find_or_add_in(&mut self, parent: NodeIndex, name: &OsStr) -> NodeIndex {
        let had_original = match self.nodes[parent].children.get(name) {
            Some(Occupancy { now: Some(node), .. }) => return *node,
            Some(vacant) => vacant.had_original,
            None => false,
        };
        // If the original has left this slot, someone else must have put something in its place.
        let node = self.add_node(Slot { parent, name: name.into() }, !had_original);
        self.nodes[node].is_foreign = had_original;
        node
    }

    /// The slot that `path` names. The directories on the way are added if the model does not have them.
    fn slot_of(&mut self, path: &RealPath) -> Slot {
        let mut names = path.names();
        let mut parent = ROOT;
        let mut last = names.next().unwrap_or_default();
        for name in names {
            parent = self.find_or_add_in(parent, last);
            last = name;
        }
        Slot { parent, name: last.into() }
    }

    fn add_node(&mut self, slot: Slot, is_original: bool) -> NodeIndex {
        let node = self.nodes.len();
        self.nodes.push(ModelNode::new(slot.clone(), is_original));
        let occupancy = self.put(node, slot);
        occupancy.had_original |= is_original;
        node
    }

    /// Puts a node into a slot. If the model still has another node there, someone else must have removed that one.
    fn put(&mut self, node: NodeIndex, slot: Slot) -> &mut Occupancy {
        if let Some(other) = self.nodes[slot.parent].children.get(&slot.name).and_then(|occupancy| occupancy.now) {
            self.nodes[other].is_removed = true;
            self.nodes[other].is_foreign = true;
        }
        self.nodes[node].place = slot.clone();
        self.nodes[node].is_removed = false;
        let occupancy = self.nodes[slot.parent].children.entry(slot.name).or_default();
        occupancy.now = Some(node);
        occupancy
    }

    fn take_out(&mut self, node: NodeIndex) {
        let Slot { parent, name } = self.nodes[node].place.clone();
        self.nodes[node].is_removed = true;
        self.nodes[parent].children.entry(name).or_default().now = None;
    }

    fn give_file(&mut self, node: NodeIndex, file: FileIndex) {
        self.nodes[node].file = Some(file);
        self.files[file].nodes.push(node);
    }

    fn add_file(&mut self, file: ModelFile) -> FileIndex {
        self.files.push(file);
        self.files.len() - 1
    }

    /// Makes `stamp` the file's last known state, unless a later one of the same inode is known.
    fn note_stamp(&mut self, index: FileIndex, stamp: InodeStamp) {
        if self.files[index].stamp.is_none_or(|last| last.inode() != stamp.inode() || last.ctime() < stamp.ctime()) {
            self.files[index].stamp = Some(stamp);
            self.by_inode.insert(stamp.inode(), index);
        }
    }

    fn note_left(&mut self, id: ChangeId, stamp: InodeStamp) {
        let file = match self.by_change.get(&id).copied() {
            // A new file may have the inode of one that has just gone, so here the change decides.
            Some(new) if self.files[new].stamp.is_none() => Some(new),
            of_change => self.by_inode.get(&stamp.inode()).copied().or(of_change),
        };
        if let Some(file) = file {
            self.note_stamp(file, stamp);
        }
    }

    /// Finds or adds the file that a change describes. What an earlier record has said of its old state stands.
    fn observe_file(&mut self, change: &ChangeInfo, Before { was, kept, is_in_flux }: Before) -> FileIndex {
        let stamp = was.stamp;
        let modified = was.modified;
        let content = |kept| KeptContent { id: change.id, kept, is_bulk: change.bulk > 0, modified };
        let recognised = self.recognise(stamp);
        let index = match recognised.or(self.by_inode.get(&stamp.inode()).copied()) {
            Some(index) => {
                let file = &mut self.files[index];
                if recognised.is_none() && !is_in_flux && !change.brings_back {
                    file.is_foreign = true;
                    let is_written = file.before.as_ref().is_some_and(|old| !old.has_content_like(&was));
                    if is_written && file.has_no_copy() {
                        file.content = Some(content(Kept::Lost));
                    }
                }
                file.complete_before(was);
                index
            }
            None => self.add_file(ModelFile { is_dir: was.is_dir(), before: Some(was), ..ModelFile::default() }),
        };
        self.note_stamp(index, stamp);
        let file = &mut self.files[index];
        if let Some(kept) = kept
            && file.has_no_copy()
        {
            file.content = Some(content(kept));
        }
        index
    }

    /// Finds or adds the node at `path`, whose file `before` describes. Gives the node and its file.
    fn observe(&mut self, change: &ChangeInfo, path: &RealPath, before: Before) -> (NodeIndex, FileIndex) {
        let mut node = self.find_or_add(path);
        if let Some(known) = self.nodes[node].file
            && self.files[known].stamp.is_none()
        {
            self.note_stamp(known, before.was.stamp);
        }
        let file = self.observe_file(change, before);
        let are_both_dirs = self.is_dir(node) && self.files[file].is_dir;
        if self.nodes[node].file.is_some_and(|known| known != file) && !are_both_dirs {
            // Someone else has replaced the file at this name.
            self.take_out(node);
            self.nodes[node].is_foreign = true;
            node = self.find_or_add(path);
        }
        if self.nodes[node].file.is_none() {
            self.give_file(node, file);
            if self.files[file].before.is_none() {
                // Someone else has brought a file of the session's here.
                self.nodes[node].origin = None;
                self.nodes[node].is_foreign = true;
            }
        }
        (node, self.nodes[node].file.unwrap_or(file))
    }

    fn apply(&mut self, ChangeRecord { id, step, path, care, bulk, what }: ChangeRecord) {
        let brings_back = matches!(what, ChangeOp::Linked { from: None, .. });
        let change = ChangeInfo { id, step, sensitivity: care, bulk, brings_back };
        if path.split_name().is_none() {
            // The root has no slot.
            return;
        }
        match what {
            ChangeOp::Made { is_dir } => {
                let file = self.add_file(ModelFile { is_dir, ..ModelFile::default() });
                self.add_name(&change, &path, file);
            }
            ChangeOp::Linked { from: Some(from), file: before } => {
                let (_, file) = self.observe(&change, &from, before);
                self.add_name(&change, &path, file);
            }
            ChangeOp::Linked { from: None, file: before } => {
                let file = self.observe_file(&change, before);
                self.add_name(&change, &path, file);
            }
            ChangeOp::Entered(before) => {
                let (node, _) = self.observe(&change, &path, before);
                self.nodes[node].is_touched_by_undo |= id.writer() != GUARD;
            }
            ChangeOp::Nameless(before) => {
                let file = self.observe_file(&change, before);
                self.by_change.insert(id, file);
            }
            ChangeOp::Altered(before) => {
                let (node, file) = self.observe(&change, &path, before);
                self.files[file].has_new_attributes = true;
                self.note_change(node, &change);
            }
            ChangeOp::Removed(before) => {
                let (node, file) = self.observe(&change, &path, before);
                self.files[file].has_new_attributes = true;
                self.take_out(node);
                self.note_change(node, &change);
            }
            ChangeOp::Renamed { to, moved, other } => {
                let (node, _) = self.observe(&change, &path, moved);
                let mut moves = vec![(node, self.slot_of(&to))];
                if let Some(other) = other {
                    let (exchanged, _) = self.observe(&change, &to, *other);
                    moves.push((exchanged, self.slot_of(&path)));
                }
                self.move_nodes(&change, moves);
            }
        }
    }

    /// Adds a node for a name that a change has given to `file`.
    fn add_name(&mut self, change: &ChangeInfo, path: &RealPath, file: FileIndex) {
        let slot = self.slot_of(path);
        let node = self.add_node(slot, false);
        self.give_file(node, file);
        self.note_change(node, change);
    }

    /// Moves each node to its slot, all at once, so that two can be exchanged.
    fn move_nodes(&mut self, change: &ChangeInfo, mut moves: Vec<(NodeIndex, Slot)>) {
        // The kernel moves no directory into itself, whatever a damaged journal says.
        moves.retain(|(node, slot)| self.with_ancestors(slot.parent).all(|above| above != *node));
        for (node, _) in &moves {
            self.take_out(*node);
        }
        for (node, slot) in moves {
            self.put(node, slot);
            self.note_change(node, change);
        }
    }

    /// Notes on a node and on its file that `change` has touched them.
    fn note_change(&mut self, index: NodeIndex, change: &ChangeInfo) {
        let node = &mut self.nodes[index];
        if change.id.writer() != GUARD {
            node.is_touched_by_undo = true;
        } else if !node.steps.contains(&change.step) {
            node.steps.push(change.step);
        }
        node.bulk = change.bulk;
        if let Some(file) = node.file {
            self.files[file].sensitivity = self.files[file].sensitivity.max(change.sensitivity);
            if !node.is_removed {
                self.by_change.insert(change.id, file);
            }
        }
    }

    /// Searches the workspace for the other names of each hard-linked file, since the journal has only the names
    /// through which it was changed. Build tools link all the time, so their files count only `with_bulk`.
    pub fn find_other_names(&mut self, workspace: &RealPath, with_bulk: bool) {
        let mut sought_by_inode_number = FxHashMap::default();
        for (index, file) in self.files.iter().enumerate() {
            if self.has_unknown_names(file)
                && (with_bulk || !self.is_bulk(file))
                && let Some(stamp) = file.stamp
            {
                sought_by_inode_number.insert(stamp.inode().number(), index);
            }
        }
        if sought_by_inode_number.is_empty() {
            return;
        }
        let mut disk = Disk::default();
        Disk::walk(workspace, |entry| {
            if let Some(&file) = sought_by_inode_number.get(&entry.inode_number)
                && let Ok(Some(stat)) = disk.stat(&entry.path)
                && self.files[file].is_inode_of(InodeStamp::of(&stat))
                && self.node_at(&entry.path).is_none()
            {
                self.add_other_name(&entry.path, file);
            }
            Walk::Descend
        });
    }

    /// Whether the file had more names before the first record than the model has for it.
    fn has_unknown_names(&self, file: &ModelFile) -> bool {
        let originals = file.nodes.iter().filter(|&&node| self.nodes[node].is_original()).count();
        !file.is_dir && file.before.as_ref().is_some_and(|before| before.links > 1 && before.links as usize > originals)
    }

    /// Whether none of the file's known names lies outside bulk.
    fn is_bulk(&self, file: &ModelFile) -> bool {
        file.nodes.iter().all(|&node| self.nodes[node].bulk > 0)
    }

    /// Adds a name that the journal does not mention. It counts as changed by whatever has changed the first name.
    fn add_other_name(&mut self, path: &RealPath, file: FileIndex) {
        let first = self.files[file].nodes[0];
        let node = self.find_or_add(path);
        self.nodes[node].steps = self.nodes[first].steps.clone();
        self.nodes[node].is_touched_by_undo = self.nodes[first].is_touched_by_undo;
        self.give_file(node, file);
    }
}

/// The stamps of the files that the undos of other sessions have put back, each with the stamp that it stands for.
fn read_stand_ins_of_others(store: &Store, own: &HistoryDir) -> FxHashMap<InodeStamp, InodeStamp> {
    let mut stand_ins = FxHashMap::default();
    for other in store.all().iter().filter(|other| *other != own) {
        let text = std::fs::read(other.stand_ins()).unwrap_or_default();
        for line in text.split(|&byte| byte == b'\n') {
            if let Ok((restored, original)) = serde_json::from_slice(line) {
                stand_ins.insert(restored, original);
            }
        }
    }
    stand_ins
}
