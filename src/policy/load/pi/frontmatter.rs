//! Reads the `permission` block at the top of an agent's Markdown file.
//!
//! No YAML parser will do: pi-permission-system reads the block by its indentation, and takes keys such as a bare `*`.

use serde_json::{Map, Value};

/// How deeply blocks are nested at most. A deeper block would mean nothing.
const MAX_DEPTH: usize = 4;

/// One `key: value` line. The value is empty if a block follows.
struct KeyLine<'a> {
    indent: usize,
    key: &'a str,
    value: &'a str,
}

/// The value of `permission` in the frontmatter of `text`, if there is one.
pub fn permission_in(text: &str) -> Option<Value> {
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines().map(str::trim_end);
    if lines.next()? != "---" {
        return None;
    }
    let lines: Vec<KeyLine> = lines.take_while(|line| *line != "---").filter_map(parse_line).collect();
    map_of(&lines, 0).remove("permission")
}

/// Parses one line, or returns `None` if it has no key.
fn parse_line(line: &str) -> Option<KeyLine<'_>> {
    let content = line.trim_start();
    let (key, rest) = match quoted(content) {
        Some((key, rest)) => (key, rest.trim_start().strip_prefix(':')?),
        None => split_at_bare_key(without_comment(content))?,
    };
    let value = match quoted(rest.trim()) {
        Some((value, _)) => value,
        None => without_comment(rest.trim()),
    };
    Some(KeyLine { indent: line.len() - content.len(), key: key.trim_end(), value })
}

/// Splits a line into its key and the rest. The key may hold colons itself, as `exa:*` does.
fn split_at_bare_key(line: &str) -> Option<(&str, &str)> {
    if let Some(key) = line.strip_suffix(':') {
        return Some((key, ""));
    }
    line.split_once(": ").or_else(|| line.rsplit_once(':'))
}

/// What stands between the quotes with which `text` begins, and the rest.
fn quoted(text: &str) -> Option<(&str, &str)> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote))
}

fn without_comment(text: &str) -> &str {
    if text.starts_with('#') { "" } else { text.split(" #").next().unwrap_or_default().trim_end() }
}

/// Turns a block into a map. The lines that are indented further than a key belong to it.
fn map_of(mut lines: &[KeyLine], depth: usize) -> Map<String, Value> {
    let mut map = Map::new();
    while let [line, rest @ ..] = lines {
        let nested_count = rest.iter().take_while(|next| next.indent > line.indent).count();
        let (nested, after) = rest.split_at(nested_count);
        let value = if line.value.is_empty() && depth < MAX_DEPTH {
            map_of(nested, depth + 1).into()
        } else {
            serde_json::from_str(line.value).unwrap_or_else(|_| Value::from(line.value))
        };
        map.insert(line.key.into(), value);
        lines = after;
    }
    map
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_may_be_bare_or_quoted_and_comments_are_left_out() {
        let text = "\u{feff}---\r\nname: a\r\npermission:\r\n  *: ask # all\r\n\r\n  # bash: deny\r\n  \
            mcp:\r\n    exa:*: allow\r\n    'a: #b': \"deny\"\r\ntools: x\r\n---\r\npermission: deny";
        let expected = serde_json::json!({"*": "ask", "mcp": {"exa:*": "allow", "a: #b": "deny"}});
        assert_eq!(super::permission_in(text), Some(expected));
        assert_eq!(super::permission_in("permission:\n  bash: deny"), None);
    }
}
