//! The `permission` key of one file, and what several of them come to.

use serde_json::{Map, Value};

use crate::access::Problem;
use crate::policy::load::document::Word;
use crate::policy::origin::Origin;
use crate::policy::rule::Action;

/// Each of these also has a key for reading and one for writing.
const TWO_WAY: [&str; 2] = ["path", "external_directory"];

#[derive(Clone, PartialEq)]
pub struct Entry {
    pub pattern: String,
    pub action: Action,
    pub reason: Option<String>,
    pub origin: Origin,
}

#[derive(Clone, PartialEq)]
pub struct Surface {
    pub name: String,
    pub entries: Vec<Entry>,
    /// It was written as a map, and not as one verdict.
    pub is_map: bool,
}

impl Surface {
    /// Whether it speaks of paths alone, and of no tool.
    pub fn is_of_paths(&self) -> bool {
        TWO_WAY.contains(&self.name.trim_end_matches("_read").trim_end_matches("_write"))
    }

    /// Whether it bears on the gates for files.
    pub fn is_of_files(&self) -> bool {
        self.is_of_paths() || ["*", "read", "write", "edit"].contains(&&*self.name)
    }
}

/// A file's text, in which to look for the lines of its keys. JSON values carry no position of their own.
pub struct Text<'a> {
    pub text: &'a str,
    pub origin: &'a Origin,
}

impl Text<'_> {
    /// Where `keys` stand, each after the one before.
    pub fn at(&self, keys: &[&str]) -> Origin {
        let find = |from: usize, key: &&str| {
            let rest = &self.text[from..];
            Some(from + rest.find(&Value::from(*key).to_string()).or_else(|| rest.find(&format!("{key}:")))?)
        };
        let offset = keys.iter().try_fold(0, find);
        offset.map_or(self.origin.clone(), |offset| self.origin.at(self.text[..offset].split('\n').count()))
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Permission(pub Vec<Surface>);

impl Permission {
    /// What is no verdict is an error for files. For a tool it asks, and adds to `warnings`.
    pub fn read(map: &Map<String, Value>, text: &Text, warnings: &mut Vec<String>) -> Result<Self, Problem> {
        let mut surfaces = Vec::new();
        for (name, value) in map {
            let patterns = value.as_object().filter(|map| name != "*" || !map.contains_key("action"));
            let mut surface = Surface { name: name.clone(), entries: Vec::new(), is_map: patterns.is_some() };
            let values = match patterns {
                Some(map) => map.iter().map(|(pattern, value)| (vec![&**name, pattern], value)).collect(),
                None => vec![(vec![&**name], value)],
            };
            for (keys, value) in values {
                let (origin, word) = (text.at(&keys), value.get("action").unwrap_or(value));
                let action = match Word::parse(word.as_str().unwrap_or(&word.to_string())) {
                    Ok(word) => word.0,
                    Err(cause) if surface.is_of_files() => return Err(origin.fault(cause)),
                    Err(cause) => {
                        warnings.push(format!("{}; until then it asks", origin.fault(cause)));
                        Action::Ask
                    }
                };
                let reason = value.get("reason").and_then(Value::as_str).map(Into::into);
                surface.entries.push(Entry {
                    pattern: keys.get(1).unwrap_or(&"*").to_string(),
                    action,
                    reason,
                    origin,
                });
            }
            surfaces.push(surface);
        }
        Ok(Self(surfaces))
    }

    pub fn surface(&self, name: &str) -> Option<&Surface> {
        self.0.iter().find(|surface| surface.name == name)
    }

    /// Puts a later file on top. Maps merge, a repeated key keeps its position, and anything else replaces.
    pub fn merge(&mut self, mut later: Self) {
        for bare in TWO_WAY {
            let is_directed = |surface: &Surface| surface.name != bare && surface.name.starts_with(bare);
            if !self.0.is_empty() && self.0.iter().chain(&later.0).any(is_directed) {
                self.part_directions(bare);
                later.part_directions(bare);
            }
        }
        for surface in later.0 {
            match self.0.iter_mut().find(|known| known.name == surface.name) {
                Some(known) if known.is_map && surface.is_map => {
                    for entry in surface.entries {
                        match known.entries.iter_mut().find(|old| old.pattern == entry.pattern) {
                            Some(old) => *old = entry,
                            None => known.entries.push(entry),
                        }
                    }
                }
                Some(known) => *known = surface,
                None => self.0.push(surface),
            }
        }
    }

    /// Replaces a bare key by the keys for its two directions, whose own entries follow it.
    fn part_directions(&mut self, bare: &str) {
        let Some(both) = self.0.extract_if(.., |surface| surface.name == bare).next() else { return };
        for name in ["read", "write"].map(|direction| format!("{bare}_{direction}")) {
            let mut surface = both.clone();
            if let Some(own) = self.0.extract_if(.., |surface| surface.name == name).next() {
                surface.entries.retain(|entry| own.entries.iter().all(|later| later.pattern != entry.pattern));
                surface.entries.extend(own.entries);
                surface.is_map = true;
            }
            self.0.push(Surface { name, ..surface });
        }
    }
}
