//! Masks obvious secrets in a command line before it is shown or stored.

use serde_json::Value;

pub const MASK: &str = "***";
/// How well-known tokens begin.
const PREFIXES: [&str; 16] = [
    "sk-",
    "sk_live_",
    "sk_test_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "AIza",
    "npm_",
    "pypi-",
    "hf_",
    "eyJ",
];
/// How the names of options, variables and headers that carry a secret end.
const LABELS: [&str; 9] =
    ["token", "secret", "password", "passwd", "apikey", "api-key", "api_key", "access_key", "secret_key"];

pub fn mask(line: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || "'\"&;?".contains(c);
    let mut masked = String::with_capacity(line.len());
    let mut secret_follows = false;
    for piece in line.split_inclusive(is_gap) {
        let word = piece.trim_end_matches(is_gap);
        if !word.is_empty() {
            masked += &if secret_follows { MASK.into() } else { mask_word(word) };
            secret_follows = announces_secret(word);
        }
        masked += &piece[word.len()..];
    }
    masked
}

/// Masks the words of a command one by one.
pub fn mask_words(words: &[String]) -> impl Iterator<Item = String> {
    let mut secret_follows = false;
    words.iter().map(move |word| {
        let is_secret = std::mem::replace(&mut secret_follows, announces_secret(word));
        if is_secret { MASK.into() } else { mask(word) }
    })
}

/// Masks each string in a tool's input, and each value whose key names a secret.
pub fn mask_json(value: &Value) -> Value {
    let member =
        |(key, value): (&String, &Value)| (key.clone(), if is_label(key) { MASK.into() } else { mask_json(value) });
    match value {
        Value::String(text) => mask(text).into(),
        Value::Array(items) => items.iter().map(mask_json).collect(),
        Value::Object(members) => Value::Object(members.iter().map(member).collect()),
        other => other.clone(),
    }
}

fn is_label(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    LABELS.iter().any(|label| word.ends_with(label))
}

fn announces_secret(word: &str) -> bool {
    matches!(word, "Bearer" | "bearer" | "Basic")
        || (word.starts_with('-') && !word.contains('=') && is_label(word))
        || word.strip_suffix([':', '=']).is_some_and(is_label)
}

fn is_token(text: &str) -> bool {
    text.len() >= 16
        && PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        && text.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

/// Whether a word of the text begins like a well-known token.
pub fn has_token(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).any(is_token)
}

fn mask_word(word: &str) -> String {
    let label = word.match_indices(['=', ':']).find(|&(at, _)| is_label(&word[..at]) && at + 1 < word.len());
    if let Some((at, _)) = label {
        return format!("{}{MASK}", &word[..=at]);
    }
    if let Some((scheme, rest)) = word.split_once("://")
        && let Some((login, host)) = rest.split_once('@')
        && let Some((user, _)) = login.split_once(':')
        && !user.contains('/')
    {
        return format!("{scheme}://{}:{MASK}@{host}", mask_word(user));
    }
    let separators = ['=', ':', '/', '@', ','];
    let mask_piece = |piece: &str| match piece.trim_end_matches(separators) {
        text if is_token(text) => format!("{MASK}{}", &piece[text.len()..]),
        _ => piece.into(),
    };
    word.split_inclusive(separators).map(mask_piece).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn secrets_go_and_the_rest_stays() {
        for (line, expected) in [
            ("curl -H 'Authorization: Bearer abc' x", "curl -H 'Authorization: Bearer ***' x"),
            ("tool --api-key abc --name b", "tool --api-key *** --name b"),
            ("env MY_TOKEN=abc run --password=x", "env MY_TOKEN=*** run --password=***"),
            ("git clone https://me:pw@example.com/r", "git clone https://me:***@example.com/r"),
            ("x ghp_0123456789abcdef0123 y", "x *** y"),
            ("curl example.com/?token=abc&page=2", "curl example.com/?token=***&page=2"),
            ("grep token src/secret npm_modules_are_here", "grep token src/secret npm_modules_are_here"),
        ] {
            assert_eq!(super::mask(line), expected);
        }
    }
}
