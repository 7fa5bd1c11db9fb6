//! Whether a change to a JSON or TOML file leaves some keys alone.

use std::collections::BTreeMap;

use serde_json::Value;

/// Parses JSON. An empty file counts as one with no keys.
pub fn json(bytes: &[u8]) -> Option<Value> {
    if bytes.trim_ascii().is_empty() { Some(Value::Null) } else { serde_json::from_slice(bytes).ok() }
}

/// Parses TOML into the same tree as JSON.
pub fn toml(bytes: &[u8]) -> Option<Value> {
    serde_json::to_value(toml::from_slice::<toml::Table>(bytes).ok()?).ok()
}

/// Whether the text is JSON that breaks off, so that more of it is probably to come.
pub fn is_unfinished_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(bytes).is_err_and(|error| error.is_eof())
}

/// Whether a value is null, or an empty list or table, which says the same as a missing key.
fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(|map| map.is_empty())
}

/// The values that one key selects, by the names on the way to each. In `a.*.b=true`, the `*` stands for any
/// name or position, and only the value `true` counts.
fn select<'a>(document: &'a Value, key: &str) -> BTreeMap<Vec<String>, &'a Value> {
    let (names, required_value) = match key.split_once('=') {
        Some((names, value)) => (names, Some(value)),
        None => (key, None),
    };
    let mut selected = BTreeMap::from([(Vec::new(), document)]);
    for wanted in names.split('.') {
        for (names_so_far, value) in std::mem::take(&mut selected) {
            for (name, child) in children_of(value) {
                if wanted == "*" || name == wanted {
                    selected.insert([&names_so_far[..], &[name]].concat(), child);
                }
            }
        }
    }
    selected.retain(|_, value| !is_empty(value) && required_value.is_none_or(|required| counts_as(value, required)));
    selected
}

/// The members of a table by their names, or the items of a list by their positions.
fn children_of(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    let members = value.as_object().into_iter().flatten().map(|(name, member)| (name.clone(), member));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    members.chain(items)
}

/// Whether `value` is what a key's `=VALUE` names, either as a string or as JSON.
fn counts_as(value: &Value, required: &str) -> bool {
    if required == "true" {
        // A program may take any value but `false` for true.
        return *value != Value::Bool(false);
    }
    *value == required || required.parse::<Value>().is_ok_and(|required| *value == required)
}

/// Whether each of `keys` selects the same values in both documents.
pub fn are_unchanged(keys: &[String], old: &Value, new: &Value) -> bool {
    keys.iter().all(|key| select(old, key) == select(new, key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_keys_count() {
        let keys = ["servers", "projects.*.servers", "projects.*.trusted=true"].map(String::from);
        let old = json(br#"{"count": 1, "servers": {"a": 1, "b": 2}}"#).unwrap();
        for (new, passes) in [
            (r#"{"servers": {"b": 2, "a": 1}, "count": 2}"#, true),
            (r#"{"servers": {"a": 1, "b": 2}, "projects": {"/p.q": {"servers": {}, "trusted": false}}}"#, true),
            (r#"{"servers": {"a": 1, "b": 2}, "projects": {"/p.q": {"servers": {"c": 3}}}}"#, false),
            (r#"{"servers": {"a": 1, "b": 2}, "projects": [{"trusted": "yes"}]}"#, false),
            (r#"{"servers": {"a": 1, "b": 2}, "\u0073ervers": {"a": 9}}"#, false),
            ("", false),
        ] {
            assert_eq!(are_unchanged(&keys, &old, &json(new.as_bytes()).unwrap()), passes, "{new}");
        }
        assert!(are_unchanged(&keys, &old, &toml(b"servers.a = 1\nservers.b = 2\nat = 2026-01-01").unwrap()));
        assert!(is_unfinished_json(b"{\"a\": [1,") && !is_unfinished_json(b"{a") && !is_unfinished_json(b"{}"));
    }
}
