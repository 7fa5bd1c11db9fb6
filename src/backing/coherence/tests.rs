//! Tests of what the kernel is told after the host's changes, with real files and a fake kernel.

use std::ffi::OsStr;
use std::fs;

use super::*;
use crate::backing::halt::Halt;
use crate::backing::ids::RequestId;
use crate::backing::nodes::tests::Tree;

const WORKER: RequestContext = RequestContext { request: RequestId(0), tid: 1, may_wait: false };
const MAY_WAIT: RequestContext = RequestContext { request: RequestId(0), tid: 1, may_wait: true };

/// Notes what the kernel is told, and can keep one directory locked.
#[derive(Default)]
struct FakeKernel {
    told: Mutex<Vec<String>>,
    directory_lock: Mutex<()>,
}

impl Kernel for FakeKernel {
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
struct Fixture {
    tree: Tree,
    coherence: Coherence,
    kernel: Arc<FakeKernel>,
    file: Arc<Node>,
}

impl Fixture {
    fn new() -> Self {
        let tree = Tree::with(&["f", "d/", "d/g"]);
        let kernel = Arc::new(FakeKernel::default());
        let coherence = Coherence::new(tree.nodes.clone(), tree.nodes.host.top.clone(), Vec::new()).unwrap();
        coherence.kernel.get_or_init(|| kernel.clone());
        assert!(coherence.watch(&tree.nodes.target(tree.nodes.get(NodeId::ROOT).unwrap())).is_active());
        let file = tree.look_up("f");
        let stat = Stat::of(fs::File::open(tree.path("f")).unwrap()).unwrap();
        assert_eq!(coherence.report_attributes(&file, &stat, true), WATCHED_TIMEOUT);
        file.cache().open_cached(stat.version());
        kernel.told.lock().clear();
        Self { tree, coherence, kernel, file }
    }

    /// Runs a shell script in the tree. Another process has to make a change, or it would count as the guard's own.
    fn run_on_host(&self, script: &str) {
        let status = std::process::Command::new("sh").args(["-ec", script]).current_dir(self.tree.path("")).status();
        assert!(status.unwrap().success());
    }

    fn lock(&self, context: RequestContext) -> HaltResult<()> {
        self.coherence.catch_up(context, true)?;
        self.coherence.prepare_lock(context, &self.file, &fs::File::open(self.tree.path("f")).unwrap().into())
    }

    /// Takes what the kernel has been told since the last call.
    fn told(&self) -> Vec<String> {
        std::mem::take(&mut self.kernel.told.lock())
    }
}

#[test]
fn a_lock_after_the_hosts_append_drops_the_pages_before_it_raises_the_size_and_does_so_once() {
    let fixture = Fixture::new();
    fixture.run_on_host("printf 123 >> f");
    assert_eq!(fixture.lock(WORKER), Err(Halt::MustWait));
    assert_eq!(fixture.told(), [format!("attributes {}", fixture.file.id.0)]);
    assert_eq!(fixture.lock(MAY_WAIT), Ok(()));
    assert_eq!(fixture.told(), ["pages from 0", "store 3 at 6", "pages from 6"]);
    assert_eq!((fixture.lock(WORKER), fixture.told()), (Ok(()), Vec::new()));
}

#[test]
fn an_open_waits_until_a_name_that_the_host_has_removed_is_dropped() {
    let fixture = Fixture::new();
    let locked = fixture.kernel.directory_lock.lock();
    fixture.run_on_host("rm f; touch never-seen");
    assert_eq!(fixture.coherence.catch_up(WORKER, true), Err(Halt::MustWait));
    drop(locked);
    assert_eq!(fixture.coherence.catch_up(MAY_WAIT, true), Ok(()));
    assert_eq!(Vec::from_iter(fixture.told().into_iter().filter(|told| told.starts_with("drop"))), ["drop f"]);
}

#[test]
fn an_open_does_not_wait_for_a_directory_that_a_question_keeps_locked() {
    let fixture = Fixture::new();
    fixture.coherence.note_parked(NodeId::ROOT, true);
    fixture.run_on_host("rm f");
    assert_eq!(fixture.coherence.catch_up(MAY_WAIT, true), Ok(()));
    assert_eq!(fixture.told(), [format!("attributes {}", fixture.file.id.0)]);
    fixture.coherence.note_parked(NodeId::ROOT, false);
    assert_eq!((fixture.coherence.catch_up(MAY_WAIT, true), fixture.told()), (Ok(()), vec!["drop f".into()]));
}

#[test]
fn a_write_is_noticed_although_its_directory_has_moved_since() {
    let fixture = Fixture::new();
    let inner = fixture.tree.look_up("d/g");
    assert!(fixture.coherence.watch_new(&inner.name().unwrap().parent));
    let host_tree = &fixture.tree.nodes.host;
    let stat = host_tree.cached_stat(&inner.path(&host_tree.top)).unwrap();
    fixture.coherence.report_attributes(&inner, &stat, true);
    fixture.run_on_host("echo more >> d/g; mv d e");
    fixture.coherence.catch_up(MAY_WAIT, true).unwrap();
    assert!(fixture.told().contains(&format!("attributes {}", inner.id.0)));
    assert_eq!(fixture.tree.path_of(&inner), fixture.tree.path("e/g"));
    assert!(
        fixture.coherence.is_beneath_recent_move(&inner) && !fixture.coherence.is_beneath_recent_move(&fixture.file)
    );
}

#[test]
fn only_the_names_that_tree_walkers_probe_are_remembered_as_missing() {
    let fixture = Fixture::new();
    let root = fixture.tree.nodes.get(NodeId::ROOT).unwrap();
    let timeout = |name: &str| fixture.coherence.negative_entry_timeout(&Name::new(&root, name.as_ref()), 0);
    assert_eq!([timeout(".gitignore"), timeout("main.rs")], [WATCHED_TIMEOUT, Duration::ZERO]);
}
