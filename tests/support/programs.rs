//! The programs in `tests/programs`, and ways to run them.
//!
//! A guarded session cannot read the checkout, and a copy in the world would show up in listings and logs. So the
//! source of a program travels in the command line, or through a [`Peer`](super::Peer)'s stdin.

use serde_json::Value;

use super::{python, quote};

/// The source of a Python module, which may import from `prelude`.
#[derive(Clone, Copy)]
pub struct Python(pub &'static str);

impl Python {
    /// A shell command that runs one call, such as `print(count_links('f'))`, with the module's names in scope.
    pub fn call(self, call: &str) -> String {
        python(&format!("{}\n{call}", self.loader()))
    }

    /// The Python statement that defines the module's names.
    pub(super) fn loader(self) -> String {
        format!("load({})", Value::from(self.0))
    }
}

/// The source of a file of shell functions.
#[derive(Clone, Copy)]
pub struct Shell(pub &'static str);

impl Shell {
    /// A script that runs one line, such as `make_files 40`, with the file's functions defined.
    pub fn call(self, line: &str) -> String {
        format!("{}{line}", self.0)
    }

    /// The content of an executable file that passes its arguments to one function.
    pub fn executable(self, function: &str) -> String {
        format!("#!/bin/sh\n{}{function} \"$@\"\n", self.0)
    }
}

/// A shell command that runs a JavaScript program. Its arguments may follow.
pub fn node(source: &str) -> String {
    format!("node --no-warnings -e {}", quote(source))
}
