//! Writes rules, into a new policy or after those of an existing one.

use std::path::Path;

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, Value, value};

use super::gate::Gate;
use super::origin::Origin;
use super::{pattern, read_policy};
use crate::access::text::is_active;
use crate::access::{Boundary, Level, Problem};
use crate::host::file;

/// A rule to be written.
pub struct Draft {
    /// Allowing a change also allows reading, and denying a read also denies changes.
    pub allow: bool,
    /// One of the shared gates.
    pub gate: Gate,
    pub level: Level,
    pub patterns: Vec<String>,
    /// Only the directory itself, and nothing in it.
    pub directory_only: bool,
    pub comment: Option<&'static str>,
}

/// The pattern for exactly `path`, starting with `~` where it can.
pub fn pattern_for(path: &Boundary, home: &Boundary) -> String {
    match path.strip_prefix(home) {
        Ok(rest) if rest.as_os_str().is_empty() => "~".into(),
        Ok(rest) => format!("~{}", pattern::escape(Path::new("/").join(rest).as_os_str())),
        Err(_) => pattern::escape(path.as_os_str()),
    }
}

/// Adds rules to the text of a policy, and keeps its comments and order.
pub fn append(text: &str, drafts: &[Draft]) -> Result<String, toml_edit::TomlError> {
    let mut document: DocumentMut = if text.trim().is_empty() { "version = 1\n" } else { text }.parse()?;
    // Comments at the end stay where they are, before the new rules.
    let mut ending = document.trailing().as_str().unwrap_or_default().to_owned();
    if !drafts.is_empty() {
        document.set_trailing("");
    }
    for (count, draft) in drafts.iter().enumerate() {
        let mut rule = Table::new();
        rule["match"] = match &draft.patterns[..] {
            [only] => value(quoted(only)),
            many => value(one_a_line(many)),
        };
        if draft.directory_only {
            rule["only"] = value("directory");
        }
        let key = match (draft.level, draft.allow) {
            _ if draft.gate == Gate::command() => "run",
            _ if draft.gate == Gate::tool() => "use",
            _ if draft.gate == Gate::host() => "connect",
            (Level::Read, true) => "read",
            (Level::Change, false) => "write",
            _ => "all",
        };
        rule[key] = value(if draft.allow { "allow" } else { "deny" });
        let gate = document.entry(&draft.gate.to_string());
        match gate.or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
            Item::ArrayOfTables(rules) => {
                let comment = draft.comment.map(|comment| format!("# {comment}\n")).unwrap_or_default();
                rule.decor_mut().set_prefix(std::mem::take(&mut ending) + "\n" + &comment);
                rule.set_position(Some((text.len() + 100 + count) as isize));
                rules.push(rule);
            }
            inline => inline.as_array_mut().into_iter().for_each(|rules| rules.push(rule.clone().into_inline_table())),
        }
    }
    if !ending.is_empty() {
        document.set_trailing(ending);
    }
    Ok(document.to_string())
}

/// A string that stays on one line, and in which nothing can act on a terminal.
fn quoted(text: &str) -> Value {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if is_active(c) => format!("\\U{:08X}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>()).parse().unwrap_or_else(|_| text.into())
}

fn one_a_line(patterns: &[String]) -> Array {
    let mut array: Array = patterns.iter().map(|pattern| quoted(pattern)).collect();
    array.iter_mut().for_each(|item| item.decor_mut().set_prefix("\n  "));
    array.set_trailing("\n");
    array.set_trailing_comma(true);
    array
}

/// Adds rules to a policy file, which is made if it is missing.
pub fn save(file: &Path, drafts: &[Draft]) -> Result<(), Problem> {
    let failed = |cause: Problem| Origin::file(file).fault(Problem::plain("cannot add the rule").because(cause));
    let text =
        append(&read_policy(file)?.unwrap_or_default(), drafts).map_err(|cause| failed(Problem::plain(cause)))?;
    file::replace(file, text.as_bytes()).map_err(|cause| failed(cause.into()))
}
