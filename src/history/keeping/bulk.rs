//! Tells bulk, which is build output and dependencies and can be made again, from work.

use std::ffi::OsStr;

use ignore::gitignore::GitignoreBuilder;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::access::RealPath;
use crate::host::file;

/// A directory with one of these names holds nothing but bulk.
const ALWAYS_BULK: [&str; 12] = [
    "node_modules",
    "__pycache__",
    ".venv",
    ".tox",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".gradle",
    ".next",
    ".nuxt",
    ".turbo",
    ".parcel-cache",
];
/// A directory with one of these names is bulk only where git ignores it.
const BULK_IF_IGNORED: [&str; 9] = ["target", "build", "_build", "dist", "out", "obj", "vendor", "venv", "coverage"];
/// For this many directories, the detector remembers whether git ignores them.
const MAX_REMEMBERED: usize = 10_000;
const MAX_GITIGNORE_BYTES: usize = 1 << 20;

/// Finds the bulk that a path lies in.
#[derive(Default)]
pub struct BulkDetector {
    /// Whether git ignores each directory. This saves reading `.gitignore` files for each file that a build writes.
    /// No other lock is taken under this one.
    ignored: Mutex<FxHashMap<RealPath, bool>>,
}

impl BulkDetector {
    /// The number of components of `path` that lead to the top directory of its bulk, or 0 outside bulk.
    /// A directory may be that top itself.
    pub fn depth_of(&self, path: &RealPath, is_dir: bool, workspace: &RealPath) -> u16 {
        let Some(rest) = path.bytes().strip_prefix(workspace.bytes()).and_then(|rest| rest.strip_prefix(b"/")) else {
            return 0;
        };
        let mut directory_names = rest.split(|&byte| byte == b'/');
        if !is_dir {
            directory_names.next_back();
        }
        for (index, name) in directory_names.take_while(|name| *name != b".git").enumerate() {
            let is_among = |names: &[&str]| names.iter().any(|known| known.as_bytes() == name);
            let is_always_bulk = is_among(&ALWAYS_BULK);
            if !is_always_bulk && !is_among(&BULK_IF_IGNORED) {
                continue;
            }
            let depth = workspace.iter().count() + index + 1;
            let directory = || RealPath::new_unchecked(path.iter().take(depth).collect());
            if is_always_bulk || self.is_ignored(directory(), workspace) {
                return depth.try_into().unwrap_or(0);
            }
        }
        0
    }

    fn is_ignored(&self, directory: RealPath, workspace: &RealPath) -> bool {
        if let Some(&known) = self.ignored.lock().get(&directory) {
            return known;
        }
        // The nearest `.gitignore` that has a rule for the directory decides.
        let is_ignored = directory
            .with_ancestors()
            .skip(1)
            .take_while(|above| above.starts_with(workspace))
            .find_map(|above| gitignore_verdict(&above, &directory))
            .unwrap_or(false);
        let mut ignored = self.ignored.lock();
        if ignored.len() < MAX_REMEMBERED {
            ignored.insert(directory, is_ignored);
        }
        is_ignored
    }
}

/// Whether the `.gitignore` in `above` ignores `directory`. Gives `None` if it has no rule that matches.
fn gitignore_verdict(above: &RealPath, directory: &RealPath) -> Option<bool> {
    let bytes = file::read_small(&above.child(".gitignore"), MAX_GITIGNORE_BYTES).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let name = directory.file_name().and_then(OsStr::to_str)?;
    let mut rules = GitignoreBuilder::new(above);
    // Compiling a long file takes milliseconds, and the lines that spell the name out are enough.
    for line in text.trim_start_matches('\u{feff}').lines().filter(|line| line.contains(name)) {
        let _ = rules.add_line(None, line);
    }
    let rules = rules.build().ok()?;
    let matched = rules.matched(directory, true);
    if matched.is_none() { None } else { Some(matched.is_ignore()) }
}
