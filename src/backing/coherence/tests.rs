use std::ffi::OsStr;
use std::fs;

use super::*;
use crate::backing::halt::Halt;
use crate::backing::ids::RequestId;
use crate::backing::nodes::tests::Tree;

const WORKER: Context = Context { request: RequestId(0), tid: 1, may_wait: false };
const PATIENT: Context = Context { request: RequestId(0), tid: 1, may_wait: true };

/// Notes what the kernel is told, and can keep one directory locked.
#[derive(Default)]
struct Recorder {
    told: Mutex<Vec<String>>,
    directory_lock: Mutex<()>,
}

impl Kernel for Recorder {
    fn drop_attributes(&self, node: NodeId) {
        self.told.lock().push(format!("attributes {}", node.0));
    }

    fn drop_pages(&self, _: NodeId, offset: u64) {
        self.told.lock().push(format!("pages from {offset}"));
    }

    fn store(&self, _: NodeId, offset: u64, bytes: &[u8]) {
        self.told.lock().push(format!("store {} at {offset}", bytes.escape_ascii()));
    }

    fn drop_name(&self, _: NodeId, name: &OsStr) {
        let _locked = self.directory_lock.lock();
        self.told.lock().push(format!("drop {}", name.display()));
    }

    fn expire_name(&self, _: NodeId, name: &OsStr) {
        self.told.lock().push(format!("expire {}", name.display()));
    }

    fn can_expire(&self) -> bool {
        true
    }
}

/// A watched tree with the file `f`, which the kernel has looked up and read. No thread follows the host.
struct Stage {
    tree: Tree,
    coherence: Coherence,
    kernel: Arc<Recorder>,
    file: Arc<Node>,
}

impl Stage {
    fn new() -> Self {
        let (tree, kernel) = (Tree::with(&["f", "d/", "d/g"]), Arc::new(Recorder::default()));
        let coherence = Coherence::new(tree.nodes.clone(), tree.nodes.host.top.clone(), Vec::new()).unwrap();
        coherence.kernel.get_or_init(|| kernel.clone());
        assert!(coherence.watch(&tree.nodes.target(tree.nodes.get(NodeId::ROOT).unwrap())).is_active());
        let (file, stat) = (tree.look_up("f"), Stat::of(fs::File::open(tree.path("f")).unwrap()).unwrap());
        assert_eq!(coherence.report(&file, &stat, true), LONG);
        file.cache().open_cached(stat.version());
        kernel.told.lock().clear();
        Self { tree, coherence, kernel, file }
    }

    /// Another process has to make the change, or it would count as the guard's own.
    fn host(&self, script: &str) {
        let status = std::process::Command::new("sh").args(["-ec", script]).current_dir(self.tree.path("")).status();
        assert!(status.unwrap().success());
    }

    fn lock(&self, context: Context) -> Step<()> {
        self.coherence.catch_up(context, true)?;
        self.coherence.prepare_lock(context, &self.file, &fs::File::open(self.tree.path("f")).unwrap().into())
    }

    fn told(&self) -> Vec<String> {
        std::mem::take(&mut self.kernel.told.lock())
    }
}

#[test]
fn a_lock_after_the_hosts_append_drops_the_pages_before_it_raises_the_size_and_does_so_once() {
    let stage = Stage::new();
    stage.host("printf 123 >> f");
    assert_eq!(stage.lock(WORKER), Err(Halt::MustWait));
    assert_eq!(stage.told(), [format!("attributes {}", stage.file.id.0)]);
    assert_eq!(stage.lock(PATIENT), Ok(()));
    assert_eq!(stage.told(), ["pages from 0", "store 3 at 6", "pages from 6"]);
    assert_eq!((stage.lock(WORKER), stage.told()), (Ok(()), Vec::new()));
}

#[test]
fn an_open_waits_until_a_name_that_the_host_has_removed_is_dropped() {
    let stage = Stage::new();
    let locked = stage.kernel.directory_lock.lock();
    stage.host("rm f; touch never-seen");
    assert_eq!(stage.coherence.catch_up(WORKER, true), Err(Halt::MustWait));
    drop(locked);
    assert_eq!(stage.coherence.catch_up(PATIENT, true), Ok(()));
    assert_eq!(Vec::from_iter(stage.told().into_iter().filter(|told| told.starts_with("drop"))), ["drop f"]);
}

#[test]
fn an_open_does_not_wait_for_a_directory_that_a_question_keeps_locked() {
    let stage = Stage::new();
    stage.coherence.note_parked(NodeId::ROOT, true);
    stage.host("rm f");
    assert_eq!(stage.coherence.catch_up(PATIENT, true), Ok(()));
    assert_eq!(stage.told(), [format!("attributes {}", stage.file.id.0)]);
    stage.coherence.note_parked(NodeId::ROOT, false);
    assert_eq!((stage.coherence.catch_up(PATIENT, true), stage.told()), (Ok(()), vec!["drop f".into()]));
}

#[test]
fn a_write_is_noticed_although_its_directory_has_moved_since() {
    let stage = Stage::new();
    let inner = stage.tree.look_up("d/g");
    assert!(stage.coherence.watch_new(&inner.name().unwrap().parent));
    stage.coherence.report(
        &inner,
        &stage.tree.nodes.host.identify(&inner.path(&stage.tree.nodes.host.top)).unwrap(),
        true,
    );
    stage.host("echo more >> d/g; mv d e");
    stage.coherence.catch_up(PATIENT, true).unwrap();
    assert!(stage.told().contains(&format!("attributes {}", inner.id.0)));
    assert_eq!(stage.tree.path_of(&inner), stage.tree.path("e/g"));
    assert!(stage.coherence.is_beneath_recent_move(&inner) && !stage.coherence.is_beneath_recent_move(&stage.file));
}

#[test]
fn only_the_names_that_tree_walkers_probe_are_remembered_as_missing() {
    let stage = Stage::new();
    let root = stage.tree.nodes.get(NodeId::ROOT).unwrap();
    let lasts = |name: &str| stage.coherence.absence_lasts(&Name::new(&root, name.as_ref()), 0);
    assert_eq!([lasts(".gitignore"), lasts("main.rs")], [LONG, Duration::ZERO]);
}
