//! Writes rules, into a new policy or after those of an existing one.

use std::path::Path;

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, Value, value};

use super::gate::Gate;
use super::origin::Origin;
use super::{pattern, read_policy};
use crate::access::text::is_unsafe_to_print;
use crate::access::{Level, Problem, RealPath};
use crate::host::file;

/// A rule to be written.
pub struct NewRule {
    /// Whether the rule allows or denies. Allowing a change also allows reading, and denying a read also denies
    /// changes.
    pub allow: bool,
    /// One of the shared gates.
    pub gate: Gate,
    pub level: Level,
    pub patterns: Vec<String>,
    /// Whether the rule covers only the directory itself, and nothing in it.
    pub directory_only: bool,
    /// A comment for the line above the rule.
    pub comment: Option<&'static str>,
}

impl NewRule {
    /// The rule as a TOML table.
    fn to_table(&self) -> Table {
        let mut rule = Table::new();
        rule["match"] = match &self.patterns[..] {
            [only] => value(quoted(only)),
            many => value(multiline_array(many)),
        };
        if self.directory_only {
            rule["only"] = value("directory");
        }
        rule[self.verdict_key()] = value(if self.allow { "allow" } else { "deny" });
        rule
    }

    /// The key under which the rule's verdict is written.
    fn verdict_key(&self) -> &'static str {
        if self.gate == Gate::command() {
            "run"
        } else if self.gate == Gate::tool() {
            "use"
        } else if self.gate == Gate::host() {
            "connect"
        } else {
            match (self.level, self.allow) {
                (Level::Read, true) => "read",
                (Level::Change, false) => "write",
                _ => "all",
            }
        }
    }
}

/// The pattern for exactly `path`, starting with `~` where it can.
pub fn pattern_for(path: &RealPath, home: &RealPath) -> String {
    match path.strip_prefix(home) {
        Ok(rest) if rest.as_os_str().is_empty() => "~".into(),
        Ok(rest) => format!("~{}", pattern::escape(Path::new("/").join(rest).as_os_str())),
        Err(_) => pattern::escape(path.as_os_str()),
    }
}

/// Adds rules to the text of a policy, and keeps its comments and order.
pub fn append(text: &str, drafts: &[NewRule]) -> Result<String, toml_edit::TomlError> {
    let existing = if text.trim().is_empty() { "version = 1\n" } else { text };
    let mut document: DocumentMut = existing.parse()?;
    // Comments at the end stay where they are, before the new rules.
    let mut trailing_comments = document.trailing().as_str().unwrap_or_default().to_owned();
    if !drafts.is_empty() {
        document.set_trailing("");
    }
    // Tables are printed in the order of their positions, and no existing table has one as high as this.
    let first_position = text.len() + 100;
    for (index, draft) in drafts.iter().enumerate() {
        let mut rule = draft.to_table();
        match document.entry(&draft.gate.to_string()).or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
            Item::ArrayOfTables(rules) => {
                let comment = draft.comment.map(|comment| format!("# {comment}\n")).unwrap_or_default();
                rule.decor_mut().set_prefix(std::mem::take(&mut trailing_comments) + "\n" + &comment);
                rule.set_position(Some((first_position + index) as isize));
                rules.push(rule);
            }
            Item::Value(Value::Array(rules)) => rules.push(rule.into_inline_table()),
            _ => {}
        }
    }
    if !trailing_comments.is_empty() {
        document.set_trailing(trailing_comments);
    }
    Ok(document.to_string())
}

/// A TOML string that stays on one line, and in which nothing can act on a terminal.
fn quoted(text: &str) -> Value {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if is_unsafe_to_print(c) => format!("\\U{:08X}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>()).parse().unwrap_or_else(|_| text.into())
}

/// A TOML array with each pattern on a line of its own.
fn multiline_array(patterns: &[String]) -> Array {
    let mut array: Array = patterns.iter().map(|pattern| quoted(pattern)).collect();
    for item in array.iter_mut() {
        item.decor_mut().set_prefix("\n  ");
    }
    array.set_trailing("\n");
    array.set_trailing_comma(true);
    array
}

/// Adds rules to a policy file, which is made if it is missing.
pub fn save(file: &Path, drafts: &[NewRule]) -> Result<(), Problem> {
    let failed = |cause: Problem| Origin::file(file).fault(Problem::plain("cannot add the rule").because(cause));
    let existing = read_policy(file)?.unwrap_or_default();
    let text = append(&existing, drafts).map_err(|cause| failed(Problem::plain(cause)))?;
    file::replace(file, text.as_bytes()).map_err(|cause| failed(cause.into()))
}
