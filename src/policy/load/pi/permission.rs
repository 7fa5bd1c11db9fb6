//! The `permission` key of one pi config, and how those of several configs merge.

use serde_json::{Map, Value};

use crate::access::Problem;
use crate::policy::load::values::Word;
use crate::policy::origin::Origin;
use crate::policy::rule::Action;

/// The surfaces that are only about paths. Each also has a key for reading and one for writing, such as `path_read`.
const PATH_SURFACES: [&str; 2] = ["path", "external_directory"];

/// One pattern of a surface, with its verdict.
#[derive(Clone, PartialEq)]
pub struct SurfaceEntry {
    pub pattern: String,
    pub action: Action,
    pub reason: Option<String>,
    pub origin: Origin,
}

/// One key under `permission`, which pi-permission-system calls a surface.
#[derive(Clone, PartialEq)]
pub struct Surface {
    pub name: String,
    pub entries: Vec<SurfaceEntry>,
    /// Whether the surface was written as a map of patterns, and not as one verdict.
    pub is_map: bool,
}

impl Surface {
    /// Whether the surface is about paths alone, and names no tool.
    pub fn is_only_for_paths(&self) -> bool {
        PATH_SURFACES.contains(&self.name.trim_end_matches("_read").trim_end_matches("_write"))
    }

    /// Whether the surface bears on the gates for files.
    pub fn affects_file_gates(&self) -> bool {
        self.is_only_for_paths() || ["*", "read", "write", "edit"].contains(&&*self.name)
    }

    /// Adds the entry for `pattern`. Its `value` is a verdict, or a map with an `action` and a `reason`.
    fn add_entry(
        &mut self,
        pattern: &str,
        value: &Value,
        origin: Origin,
        warnings: &mut Vec<String>,
    ) -> Result<(), Problem> {
        let verdict = value.get("action").unwrap_or(value);
        let action = match Word::parse(verdict.as_str().unwrap_or(&verdict.to_string())) {
            Ok(Word(action)) => action,
            Err(cause) if self.affects_file_gates() => return Err(origin.fault(cause)),
            Err(cause) => {
                warnings.push(format!("{}; until then it asks", origin.fault(cause)));
                Action::Ask
            }
        };
        let reason = value.get("reason").and_then(Value::as_str).map(Into::into);
        self.entries.push(SurfaceEntry { pattern: pattern.into(), action, reason, origin });
        Ok(())
    }

    /// Puts the same surface of a later file on top.
    fn merge(&mut self, later: Self) {
        if !self.is_map || !later.is_map {
            *self = later;
            return;
        }
        for entry in later.entries {
            match self.entries.iter_mut().find(|old| old.pattern == entry.pattern) {
                Some(old) => *old = entry,
                None => self.entries.push(entry),
            }
        }
    }
}

/// A file's text, in which to look for the lines of its keys. JSON values carry no position of their own.
pub struct ConfigText<'a> {
    pub text: &'a str,
    pub origin: &'a Origin,
}

impl ConfigText<'_> {
    /// The line of the last of `keys`, each of which is looked for after the one before. If one is not found, the
    /// origin has no line.
    pub fn at(&self, keys: &[&str]) -> Origin {
        let mut offset = 0;
        for key in keys {
            let rest = &self.text[offset..];
            let as_json = Value::from(*key).to_string();
            let Some(found) = rest.find(&as_json).or_else(|| rest.find(&format!("{key}:"))) else {
                return self.origin.clone();
            };
            offset += found;
        }
        self.origin.at(self.text[..offset].split('\n').count())
    }
}

/// The value of `permission`: its surfaces, in their order.
#[derive(Clone, Default, PartialEq)]
pub struct Surfaces(pub Vec<Surface>);

impl Surfaces {
    /// Reads the map under `permission`. A mistyped verdict is an error if it bears on files. For a tool it asks, and
    /// adds to `warnings`.
    pub fn read(map: &Map<String, Value>, text: &ConfigText, warnings: &mut Vec<String>) -> Result<Self, Problem> {
        let mut surfaces = Vec::new();
        for (name, value) in map {
            // Under `*`, a map with an `action` is one verdict with its reason.
            let patterns = value.as_object().filter(|map| name != "*" || !map.contains_key("action"));
            let mut surface = Surface { name: name.clone(), entries: Vec::new(), is_map: patterns.is_some() };
            match patterns {
                Some(patterns) => {
                    for (pattern, value) in patterns {
                        surface.add_entry(pattern, value, text.at(&[name, pattern]), warnings)?;
                    }
                }
                None => surface.add_entry("*", value, text.at(&[name]), warnings)?,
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
        // If either side has a key such as `path_read`, the two are merged direction by direction.
        for bare in PATH_SURFACES {
            let is_directed = |surface: &Surface| surface.name != bare && surface.name.starts_with(bare);
            if !self.0.is_empty() && self.0.iter().chain(&later.0).any(is_directed) {
                self.split_by_direction(bare);
                later.split_by_direction(bare);
            }
        }
        for surface in later.0 {
            match self.0.iter_mut().find(|known| known.name == surface.name) {
                Some(known) => known.merge(surface),
                None => self.0.push(surface),
            }
        }
    }

    fn remove(&mut self, name: &str) -> Option<Surface> {
        let index = self.0.iter().position(|surface| surface.name == name)?;
        Some(self.0.remove(index))
    }

    /// Replaces a bare key, such as `path`, with the keys for its two directions. In each, the entries of the bare key
    /// come first.
    fn split_by_direction(&mut self, bare: &str) {
        let Some(both) = self.remove(bare) else { return };
        for name in ["read", "write"].map(|direction| format!("{bare}_{direction}")) {
            let mut surface = both.clone();
            if let Some(own) = self.remove(&name) {
                surface.entries.retain(|entry| own.entries.iter().all(|later| later.pattern != entry.pattern));
                surface.entries.extend(own.entries);
                surface.is_map = true;
            }
            self.0.push(Surface { name, ..surface });
        }
    }
}
