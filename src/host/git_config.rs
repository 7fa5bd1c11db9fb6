//! Reads a git config file into the entries that `git config --list` would give.

use gix_config::parse::{EventRef, Events};

/// One `key = value` of a git config file, with its section.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GitConfigEntry {
    /// The section's name. It is in lower case, and so is `key`.
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub key: String,
    /// The value, or `None` for a key that stands alone.
    pub value: Option<Vec<u8>>,
}

impl GitConfigEntry {
    /// Whether one of `names` is this entry's. In `a.*.b` the `*` is any subsection, and in `a.*` any key.
    pub fn is_among(&self, names: &[&str]) -> bool {
        names.iter().any(|name| {
            let Some((section, rest)) = name.split_once('.') else { return false };
            let (has_subsection, key) = match rest.strip_prefix("*.") {
                Some(key) => (true, key),
                None => (false, rest),
            };
            section == self.section && has_subsection == self.subsection.is_some() && (key == "*" || key == self.key)
        })
    }

    /// The value, which is empty for a key that stands alone.
    pub fn text(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }
}

/// The entries as well as they can be read, or `None` if the file cannot be parsed. That is good enough for finding
/// what a user's file refers to.
pub fn read(bytes: &[u8]) -> Option<Vec<GitConfigEntry>> {
    // git takes a carriage return that stands alone for a space.
    let is_alone = |at: usize| bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
    let spaced: Vec<u8> = (0..bytes.len()).map(|at| if is_alone(at) { b' ' } else { bytes[at] }).collect();
    let events = Events::from_bytes(&spaced, None).ok()?;
    let mut entries = Vec::new();
    let mut entry = GitConfigEntry::default();
    for event in events.iter() {
        match event {
            EventRef::SectionHeader { name, separator, subsection_name } => {
                // git joins the two with a dot, so `[a.b "c"]` is the subsection `b.c` of `a`.
                let mut whole = name.to_ascii_lowercase();
                if let Some(subsection) = subsection_name {
                    whole.push(b'.');
                    whole.extend_from_slice(subsection);
                }
                if separator.is_some_and(|separator| separator == ".") {
                    whole.make_ascii_lowercase();
                }
                let mut parts = whole.splitn(2, |&byte| byte == b'.');
                entry.section = String::from_utf8_lossy(parts.next()?).into();
                entry.subsection = parts.next().map(Vec::from);
            }
            EventRef::SectionValueName(key) => {
                entry.key = key.to_string().to_lowercase();
                entry.value = None;
            }
            EventRef::KeyValueSeparator => entry.value = Some(Vec::new()),
            EventRef::ValueNotDone(part) => entry.value.as_mut()?.extend_from_slice(part),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                let whole = entry.value.take().map(|start| [&start[..], part].concat());
                let value = whole.map(|whole| gix_config::value::normalize(&whole[..]).to_vec());
                entries.push(GitConfigEntry { value, ..entry.clone() });
            }
            EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    Some(entries)
}

/// The entries, unless the file has something that git and this reader might take differently.
pub fn read_exactly(bytes: &[u8]) -> Option<Vec<GitConfigEntry>> {
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    // Anything else at the start could be the byte order mark of another encoding.
    let starts_plainly = text.first().is_none_or(|first| b"[#; \t\r\n".contains(first));
    let is_odd = |at: usize| match text[at] {
        b'\t' | b'\n' => false,
        b'\r' => text.get(at + 1) != Some(&b'\n'),
        byte => byte.is_ascii_control(),
    };
    if !starts_plainly || (0..text.len()).any(is_odd) {
        return None;
    }
    let entries = read(bytes)?;
    entries.iter().all(|entry| !entry.section.is_empty()).then_some(entries)
}
