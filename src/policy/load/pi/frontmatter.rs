//! The `permission` block at the top of an agent's Markdown file.
//!
//! pi-permission-system reads it by its indentation, and takes keys such as a bare `*`, which are not YAML.

use serde_json::{Map, Value};

/// A deeper block would mean nothing.
const MOST_DEPTH: usize = 4;

/// The indentation, the key and the value of a line.
type Line<'a> = (usize, &'a str, &'a str);

pub fn permission_in(text: &str) -> Option<Value> {
    let mut lines = text.trim_start_matches('\u{feff}').trim_start().lines().map(str::trim_end);
    lines.next().filter(|first| *first == "---")?;
    let lines: Vec<Line> = lines.take_while(|line| *line != "---").filter_map(split).collect();
    map_of(&lines, 0).remove("permission")
}

fn split(line: &str) -> Option<Line<'_>> {
    let content = line.trim_start();
    let (key, rest) = match quoted(content) {
        Some((key, rest)) => (key, rest.trim_start().strip_prefix(':')?),
        None => {
            let code = without_comment(content);
            code.strip_suffix(':')
                .map(|key| (key, ""))
                .or_else(|| code.split_once(": "))
                .or_else(|| code.rsplit_once(':'))?
        }
    };
    let value = quoted(rest.trim()).map_or_else(|| without_comment(rest.trim()), |(value, _)| value);
    Some((line.len() - content.len(), key.trim_end(), value))
}

/// What stands between the quotes with which `text` begins, and the rest.
fn quoted(text: &str) -> Option<(&str, &str)> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote))
}

fn without_comment(text: &str) -> &str {
    if text.starts_with('#') { "" } else { text.split(" #").next().unwrap_or_default().trim_end() }
}

fn map_of(mut lines: &[Line], depth: usize) -> Map<String, Value> {
    let mut map = Map::new();
    while let [(indent, key, value), rest @ ..] = lines {
        let (inner, after) = rest.split_at(rest.iter().take_while(|(deeper, ..)| deeper > indent).count());
        let value = match value.is_empty() && depth < MOST_DEPTH {
            true => map_of(inner, depth + 1).into(),
            false => serde_json::from_str(value).unwrap_or_else(|_| Value::from(*value)),
        };
        map.insert((*key).into(), value);
        lines = after;
    }
    map
}

#[cfg(test)]
mod tests {
    #[test]
    fn keys_may_be_bare_or_quoted_and_comments_are_left_out() {
        let text = "\u{feff}---\r\nname: a\r\npermission:\r\n  *: ask # all\r\n\r\n  # bash: deny\r\n  mcp:\r\n    exa:*: allow\r\n    \
            'a: #b': \"deny\"\r\ntools: x\r\n---\r\npermission: deny";
        let expected = serde_json::json!({"*": "ask", "mcp": {"exa:*": "allow", "a: #b": "deny"}});
        assert_eq!(super::permission_in(text), Some(expected));
        assert_eq!(super::permission_in("permission:\n  bash: deny"), None);
    }
}
