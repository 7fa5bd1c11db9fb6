//! Which files belong to an installed program.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::file;
use crate::access::RealPath;
use crate::access::program::is_interpreter;

/// The files and directories that make up a program's installation. For a program in an npm package, these are that
/// package and the packages that hold its native parts. Any other program stands alone, and an interpreter has no
/// installation.
pub fn installation_of(program: &RealPath) -> Vec<RealPath> {
    if is_interpreter(program) {
        return Vec::new();
    }
    let Some(NpmPackage { directory, node_modules }) = program.with_ancestors().filter_map(NpmPackage::at).last()
    else {
        return vec![program.clone()];
    };
    let manifest = file::read_small(&directory.child("package.json"), 1 << 20).unwrap_or_default();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let optional = manifest["optionalDependencies"].as_object().into_iter().flat_map(|packages| packages.keys());
    let native = optional.filter(|name| name.contains("linux") && !name.contains("..") && !name.starts_with('/'));
    [directory].into_iter().chain(native.map(|name| node_modules.child(name))).collect()
}

/// A package that npm has installed.
struct NpmPackage {
    directory: RealPath,
    /// The `node_modules` that holds the package, directly or within a `@scope`.
    node_modules: RealPath,
}

impl NpmPackage {
    /// The package whose top directory is `directory`, if there is one.
    fn at(directory: RealPath) -> Option<Self> {
        let is_scope = |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"@"));
        let node_modules = directory.with_ancestors().skip(1).find(|above| !is_scope(above))?;
        (!is_scope(&directory) && node_modules.ends_with("node_modules")).then_some(Self { directory, node_modules })
    }
}
