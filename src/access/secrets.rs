//! Masks obvious secrets in a command line before it is shown or stored.

use serde::Deserialize;
use serde_json::Value;

pub const MASK: &str = "***";
/// How well-known tokens begin.
const TOKEN_PREFIXES: [&str; 16] = [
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
const SECRET_LABELS: [&str; 12] = [
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "apikey",
    "api-key",
    "api_key",
    "access_key",
    "secret_key",
    "private_key",
    "authorization",
];
/// The first word of an `Authorization` header, which is no secret itself.
const AUTH_SCHEMES: [&str; 3] = ["bearer", "basic", "token"];
/// Options that take a secret only after one of these words, as in `docker login -p`.
const SECRET_OPTIONS_AFTER: [(&str, &[&str]); 3] =
    [("login", &["-p"]), ("secret", &["-b", "--body"]), ("sshpass", &["-p"])];

/// Goes through the words of a command, and knows from the earlier ones whether the next is a secret.
#[derive(Default)]
struct SecretTracker {
    /// The word before, which may announce a secret.
    last: String,
    /// The options that take a secret in this command.
    secret_options: &'static [&'static str],
}

impl SecretTracker {
    /// Takes the next word. Returns its masked form if the words before have made it a secret, and else `None`.
    fn mask_next(&mut self, word: &str) -> Option<String> {
        let last = std::mem::replace(&mut self.last, word.into());
        if let Some((_, options)) = SECRET_OPTIONS_AFTER.iter().find(|(before, _)| *before == word) {
            self.secret_options = options;
        }
        if word == ":" && is_label(&last) {
            // This colon stands between the quoted parts of `"password": "…"`.
            self.last = last + ":";
            None
        } else if AUTH_SCHEMES.contains(&&*word.to_lowercase()) && last.to_lowercase().ends_with("authorization:") {
            self.last = last;
            None
        } else if announces_secret(&last) || self.secret_options.contains(&&*last) {
            Some(MASK.into())
        } else if last == "-u" || last == "--user" {
            let (user, password) = word.split_once(':')?;
            // `docker run -u 1000:1000` names a group.
            (password != user && password.parse::<u32>().is_err()).then(|| format!("{user}:{MASK}"))
        } else {
            None
        }
    }
}

/// Masks the obvious secrets in a command line, and leaves all else as it is.
pub fn mask(line: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || "'\"&;?".contains(c);
    let mut masked = String::with_capacity(line.len());
    let mut tracker = SecretTracker::default();
    let mut rest = line;
    while let Some(start) = rest.find(|c| !is_gap(c)) {
        let (gap, text) = rest.split_at(start);
        let word = &text[..text.find(is_gap).unwrap_or(text.len())];
        masked += gap;
        // A backslash at the end of a line only joins it to the next.
        let secret = if word == "\\" { None } else { tracker.mask_next(word) };
        if let Some(secret) = secret {
            masked += &secret;
            // A quoted secret may be several words.
            rest = &text[quoted_length(gap, text).max(word.len())..];
        } else {
            masked += &mask_word(word);
            rest = &text[word.len()..];
        }
    }
    masked + rest
}

/// How many bytes of `text` stand in the quotes that the end of `gap` opens. The result is 0 if there are no quotes, or
/// if masking them could hide a command from the user.
fn quoted_length(gap: &str, text: &str) -> usize {
    let Some(quote) = gap.chars().next_back().filter(|last| "'\"".contains(*last)) else { return 0 };
    let end = text.find([quote, '$', '`', '\n', ';', '&', '|']);
    end.filter(|&end| text[end..].starts_with(quote)).unwrap_or(0)
}

/// Masks the words of a command one by one.
pub fn mask_words(words: &[String]) -> impl Iterator<Item = String> {
    let mut tracker = SecretTracker::default();
    words.iter().map(move |word| match (tracker.mask_next(word), word.split_once('=')) {
        (Some(secret), _) => secret,
        (_, Some((name, _))) if name.starts_with('-') && is_label(name) => format!("{name}={MASK}"),
        _ => mask(word),
    })
}

/// Masks each string in a tool's input, and each value whose key names a secret.
pub fn mask_json(value: &Value) -> Value {
    let member =
        |(key, value): (&String, &Value)| (key.clone(), if is_label(key) { MASK.into() } else { mask_json(value) });
    match value {
        Value::String(text) => mask(text).into(),
        Value::Array(items) => match Vec::<String>::deserialize(value) {
            Ok(words) => mask_words(&words).collect(),
            Err(_) => items.iter().map(mask_json).collect(),
        },
        Value::Object(members) => Value::Object(members.iter().map(member).collect()),
        other => other.clone(),
    }
}

/// Whether `word` names an option, a variable or a header that carries a secret.
fn is_label(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    SECRET_LABELS.iter().any(|label| word.ends_with(label))
}

/// Whether the word that follows `word` is a secret.
fn announces_secret(word: &str) -> bool {
    matches!(word, "Bearer" | "bearer" | "Basic")
        || (word.starts_with('-') && !word.contains('=') && is_label(word))
        || word.strip_suffix([':', '=']).is_some_and(is_label)
}

fn is_token(text: &str) -> bool {
    text.len() >= 16
        && TOKEN_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        && text.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
}

/// Whether a word of the text begins like a well-known token.
pub fn has_token(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).any(is_token)
}

/// Masks the secrets that one word shows by itself: `LABEL=VALUE`, a password in a URL, or a well-known token.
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
            ("gh x --token \\\n abc y", "gh x --token \\\n *** y"),
            (r#"A_TOKEN="a b" x --password 'c d' y"#, r#"A_TOKEN="***" x --password '***' y"#),
            (r#"x --password "a $(rm b)""#, r#"x --password "*** $(rm b)""#),
            (r#"curl -H "Authorization: token abc" -u me:pw x"#, r#"curl -H "Authorization: token ***" -u me:*** x"#),
            (r#"-d '{"password":"a b","c":"d"}'"#, r#"-d '{"password":"***","c":"d"}'"#),
            ("docker login -u me -p abc x", "docker login -u me -p *** x"),
            ("gh secret set A --body abc", "gh secret set A --body ***"),
            ("docker run -u 1:2 -p 80:80 x", "docker run -u 1:2 -p 80:80 x"),
            ("grep token src/secret npm_modules_are_here", "grep token src/secret npm_modules_are_here"),
        ] {
            assert_eq!(super::mask(line), expected);
        }
        let input = serde_json::json!({"args": ["--token", "a", "--password=b c", "d"], "private_key": "e"});
        let expected = serde_json::json!({"args": ["--token", "***", "--password=***", "d"], "private_key": "***"});
        assert_eq!(super::mask_json(&input), expected);
    }
}
