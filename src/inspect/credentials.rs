//! Whether a tool's settings file holds a credential.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::access::RealPath;
use crate::access::secrets::has_token;
use crate::host::{OnDisk, file};

/// A larger file is not read, and so reading it asks.
const MAX_BYTES: usize = 256 << 10;

/// Each pattern captures the value of one way of writing a credential.
const PATTERNS: [&str; 7] = [
    // `_authToken=x`, `password: x`, `"apiKey": "x"` and Yarn's `"_authToken" "x"`. YAML may indent the value below.
    r#"(?i)(?:token|secret|passw(?:or)?d|passphrase|[._-]pass|(?-i:Pass)|_auth|auth_?ident|credentials?|(?:api|access|secret|signing|license|gpr|publish)[._-]?key)["']?(?:[ \t]*[=:][ \t]*(?:\r?\n[ \t]+)?|[ \t]+")(\S*)"#,
    // The login in an address, which may be a token alone.
    r"(?i)https?://(?:[^/\s@:]*:)?([^/\s@]+)@",
    r"(?:://|[=\s])[^/\s@:=]+:([^/\s@]+)@",
    // conda's token is a part of its channel's address.
    r"://[^/\s]+/t/([^/\s]+)/",
    // Maven's and NuGet's XML.
    r#"(?i)<(?:password|passphrase|token|[\w.-]*[._-](?:password|token|secret))>\s*([^<]*)"#,
    r"(?i)token</name>\s*<value>([^<]*)",
    r#"(?i)key="[^"]*(?:password|apikey)"\s+value="([^"]*)"#,
];

/// Whether the file at `path` may hold a credential. That is true too if the file cannot be read.
pub fn may_be_in(path: &RealPath) -> bool {
    match path.lstat() {
        Ok(metadata) if metadata.is_file() => match file::read_small(path, MAX_BYTES) {
            Ok(bytes) => has_credential(&String::from_utf8_lossy(&bytes)),
            Err(_) => true,
        },
        Ok(_) => false,
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

fn has_credential(text: &str) -> bool {
    // The patterns are compiled once, and not at each open of a settings file.
    static COMPILED: LazyLock<Vec<Regex>> =
        LazyLock::new(|| PATTERNS.iter().flat_map(|pattern| Regex::new(pattern)).collect());
    let settings: String = text.split_inclusive('\n').filter(|line| !is_prose(line)).collect();
    let mut values =
        COMPILED.iter().flat_map(|pattern| pattern.captures_iter(&settings)).filter_map(|found| found.get(1));
    // A NUL means another encoding, in which no pattern would match.
    text.contains('\0')
        || text.contains("PRIVATE KEY-----")
        || text.contains("<apikeys>")
        || has_token(text)
        || text.lines().any(is_bundler_login)
        || values.any(|value| !is_placeholder(value.as_str()))
}

/// Whether a line is a comment in words, as opposed to a setting that has been commented out.
fn is_prose(line: &str) -> bool {
    let comment = line.trim_start().strip_prefix(['#', ';']).unwrap_or_default();
    !comment.contains(['=', '@']) && comment.split(':').next().is_some_and(|start| start.split_whitespace().count() > 1)
}

/// Whether a line is a login in Bundler's config. Bundler keeps one under the name of its host, with `__` for each dot,
/// and few of its other keys have a dot.
fn is_bundler_login(line: &str) -> bool {
    let key = line.strip_prefix("BUNDLE_").and_then(|rest| rest.split(": ").next()).unwrap_or_default();
    key.split_once("__").is_some_and(|(group, _)| !["BUILD", "GEM", "LOCAL", "MIRROR"].contains(&group))
}

/// Whether a value is empty, a switch, a sample in angle brackets, or the name of a variable that holds the real one.
fn is_placeholder(value: &str) -> bool {
    let value = value.trim().trim_end_matches(',').trim_matches(['"', '\'']);
    let name = value.strip_prefix('$').map(|rest| rest.trim_start_matches('{').trim_end_matches(['}', '-', ':', '?']));
    let name = name.or_else(|| value.strip_prefix('%')?.strip_suffix('%'));
    let is_variable = name.is_some_and(|name| {
        // Without braces, a word in lower case is more likely a password that begins with `$`.
        let is_marked = value.starts_with("${") || name == name.to_uppercase();
        is_marked && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
    });
    is_variable || (value.starts_with('<') && value.ends_with('>')) || ["", "true", "false"].contains(&value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_writing_a_credential_is_found() {
        for text in [
            "//registry.example.com/:_authToken=abc123\n",
            "\u{feff}save-exact=true\r\n_auth = dXNlcjpwdw==\r\n",
            "# //registry.example.com/:_authToken=old\n",
            "//a.example/:_authToken=${NPM_TOKEN}\n//b.example/:_password=\"cHc=\"\n",
            "npmAuthToken:\n  abc\n",
            "npmAuthIdent: me:pw",
            "npmAuthToken: \"${NPM_TOKEN:-abc}\"",
            "[global]\nindex-url = https://me:pw@example.com/simple\n",
            "[[index]]\nurl = \"https://abc123@example.com/simple\"\n",
            "<server><password>\n pw\n</password></server>",
            "<add key=\"ClearTextPassword\" value=\"pw\" />",
            "signing.password=$ecret",
            "BUNDLE_GEMS__EXAMPLE__COM: \"me:pw\"",
            "\"//example.com/:_authToken\" \"abc\"",
            "proxy = me:pw@proxy:8080",
            "proxy=socks5://me:pw@proxy",
            "gpr.key=abc",
            "nexusPass=pw",
            "channels:\n  - https://example.com/t/abc/private",
            "<name>Private-Token</name> <value>abc</value>",
            "anything ghp_0123456789abcdef0123",
            "_\0a\0u\0t\0h\0",
        ] {
            assert!(has_credential(text), "{text}");
        }
    }

    #[test]
    fn plain_settings_and_references_to_variables_are_not() {
        for text in [
            "",
            "save-exact=true\nalways-auth=true\n@me:registry=https://example.com/@me/\n",
            "//registry.example.com/:_authToken=${NPM_TOKEN}\r\n",
            "npmAuthToken: \"${NPM_TOKEN-}\"\nnpmAlwaysAuth: true",
            "index-url = https://__token__:${PIP_TOKEN}@example.com/simple",
            "<password>${env.MAVEN_PASSWORD}</password>",
            "<add key=\"ClearTextPassword\" value=\"%NUGET_TOKEN%\" />",
            "BUNDLE_PATH: \"vendor\"\nBUNDLE_BUILD__PG: \"--with-pg\"\nBUNDLE_GEM__CI: \"github\"",
            "_authToken=${npm_token}\n_password=${PW} # from CI\n_auth=\nsave-exact=true",
            "me = { token = \"$NPM_TOKEN\", url = \"https://example.com\" }",
            "# c.ServerApp.token = '<generated>'",
            "# To get a token: see the wiki",
            "url = ssh://git@example.com/r\norg.gradle.jvmargs=-Xmx2g",
        ] {
            assert!(!has_credential(text), "{text}");
        }
    }
}
