//! Finds the subcommand in a command line, behind the global options that programs take before it.
//!
//! A "reading" of a command line is that line with its global options left out. A line has several readings if it has
//! an unknown option, which may or may not take the next word as its value.

/// The most readings of one command line. A line with more counts as unreadable.
const MAX_READINGS: usize = 64;
/// The most words that all readings may have together.
pub(super) const MAX_WORDS: usize = 1 << 20;

/// The global options of one program. Each list is words between spaces. An option that is in neither list may or may
/// not take the next word.
struct ProgramSyntax {
    program: &'static str,
    with_value: &'static str,
    without_value: &'static str,
    /// The subcommands that have subcommands of their own, before which options may stand too.
    groups: &'static str,
}

static KNOWN_PROGRAMS: [ProgramSyntax; 7] = [
    ProgramSyntax {
        program: "git",
        with_value: "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source --shallow-file",
        without_value: "-p -P --paginate --no-pager --bare --no-replace-objects --no-lazy-fetch --no-optional-locks \
            --no-advice --literal-pathspecs --no-literal-pathspecs --glob-pathspecs --noglob-pathspecs \
            --icase-pathspecs",
        groups: "",
    },
    ProgramSyntax {
        program: "npm",
        with_value: "-C -w --prefix --workspace --registry --userconfig --globalconfig --cache --loglevel --tag --otp \
            --access --scope --location --omit --include --script-shell",
        without_value: "-g -s -q -d -y -f -ws --global --silent --quiet --verbose --yes --force --json --workspaces \
            --dry-run --if-present --ignore-scripts --offline --prefer-offline --include-workspace-root",
        groups: "run dist-tag owner access",
    },
    ProgramSyntax {
        program: "pnpm",
        with_value: "-C -F --dir --filter --filter-prod --registry --reporter --loglevel --store-dir --tag --otp \
            --access --workspace-concurrency",
        without_value: "recursive multi m -r -w -g -s --recursive --workspace-root --global --silent --stream \
            --parallel --if-present --offline",
        groups: "run",
    },
    ProgramSyntax {
        program: "cargo",
        with_value: "-C -Z --color --config --explain",
        without_value: "-v -vv -q --verbose --quiet --locked --offline --frozen",
        groups: "",
    },
    ProgramSyntax {
        program: "docker",
        with_value: "-c -H -l --config --context --host --log-level --tlscacert --tlscert --tlskey -f --file -p \
            --project-name --project-directory --profile --env-file --builder",
        without_value: "-D --debug --tls --tlsverify",
        groups: "buildx compose container image manifest network system volume",
    },
    ProgramSyntax {
        program: "kubectl",
        with_value: "-n -s -v --namespace --server --v --context --cluster --user --kubeconfig --token --as --as-group \
            --as-uid --cache-dir --certificate-authority --client-certificate --client-key --request-timeout \
            --tls-server-name --username --password --profile --profile-output --kuberc",
        without_value: "--insecure-skip-tls-verify --match-server-version --warnings-as-errors --disable-compression",
        groups: "auth config rollout",
    },
    ProgramSyntax {
        program: "gh",
        with_value: "-R --repo --hostname",
        without_value: "",
        groups: "alias auth cache codespace config extension gist gpg-key issue label org pr project release repo \
            ruleset run search secret ssh-key variable workflow",
    },
];

/// npm accepts any unambiguous prefix of a subcommand. These pairs are the shortest such prefix and the full name, for
/// the subcommands that a rule is likely to name.
const NPM_ABBREVIATIONS: [(&str, &str); 9] = [
    ("pu", "publish"),
    ("unp", "unpublish"),
    ("dep", "deprecate"),
    ("di", "dist-tag"),
    ("ow", "owner"),
    ("ac", "access"),
    ("i", "install"),
    ("uni", "uninstall"),
    ("run", "run-script"),
];
/// Subcommands of npm, each with its aliases.
const NPM_ALIASES: [(&str, &str); 7] = [
    ("install", "add"),
    ("uninstall", "rm r un remove unlink"),
    ("run", "run-script rum urn"),
    ("test", "t tst"),
    ("exec", "x"),
    ("dist-tag", "dist-tags"),
    ("owner", "author"),
];

/// Whether `word` is one of the words in `list`, which are separated by spaces.
pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn syntax_of(program: &str) -> Option<&'static ProgramSyntax> {
    KNOWN_PROGRAMS.iter().find(|syntax| syntax.program == program)
}

/// How many words the program's name and its subcommands take, or `None` if the program is not known.
pub(super) fn words_through_subcommand(words: &[String]) -> Option<usize> {
    let syntax = syntax_of(words.first()?)?;
    Some(if words.get(1).is_some_and(|word| is_listed(syntax.groups, word)) { 3 } else { 2 })
}

/// Replaces an abbreviation or an alias of a subcommand of npm with the full name.
pub(super) fn expand_npm_subcommand(words: &mut [String]) {
    let [program, word, ..] = words else { return };
    if program != "npm" || word == "diff" {
        return;
    }
    let abbreviated =
        NPM_ABBREVIATIONS.iter().find(|(shortest, full)| word.starts_with(shortest) && full.starts_with(&**word));
    if let Some((_, full)) = abbreviated {
        *word = (*full).into();
    }
    if let Some((name, _)) = NPM_ALIASES.iter().find(|(_, aliases)| is_listed(aliases, word)) {
        *word = (*name).into();
    }
}

/// Each position, at or after `start`, at which the first word that is not an option may stand.
fn first_operand_positions(syntax: Option<&ProgramSyntax>, argv: &[String], start: usize) -> Vec<usize> {
    let with_value = syntax.map_or("", |known| known.with_value);
    let without_value = syntax.map_or("", |known| known.without_value);
    let mut found = Vec::new();
    // A position is reached if all words from `start` up to it can be read as options and their values.
    let mut reached = vec![false; argv.len() + 2];
    reached[start] = true;
    for (at, word) in argv.iter().enumerate().skip(start) {
        if !reached[at] {
            continue;
        }
        let is_toolchain = argv[0] == "cargo" && word.starts_with('+');
        let is_option = word.starts_with('-') && word != "-";
        // npm reads `--force true` as one option.
        let is_before_boolean = argv.get(at + 1).is_some_and(|next| next == "true" || next == "false");
        if is_listed(with_value, word) {
            reached[at + 2] = true;
        } else if is_listed(without_value, word) || is_toolchain || word == "--" || (is_option && word.contains('=')) {
            reached[at + 1] = true;
            reached[at + 2] |= is_before_boolean;
        } else if is_option {
            reached[at + 1] = true;
            reached[at + 2] = true;
        } else {
            found.push(at);
        }
    }
    found
}

/// Each position at which the first operand may stand, for a program whose options are not known.
pub(super) fn first_operands(argv: &[String]) -> Vec<usize> {
    first_operand_positions(None, argv, 1)
}

/// Each way to read a command line with its global options left out. An unknown option gives two readings, since it may
/// take the next word as its value. Returns `None` if `argv` is empty or has too many readings.
pub fn readings(argv: &[String]) -> Option<Vec<Vec<String>>> {
    let syntax = syntax_of(argv.first()?);
    // An unknown program is also read with its options, since a rule may be about just those, as in `rm -r`.
    let mut found = if syntax.is_none() { vec![argv.to_vec()] } else { Vec::new() };
    let starts = first_operand_positions(syntax, argv, 1);
    if syntax.is_some() && starts.len() > MAX_READINGS {
        return None;
    }
    // An unknown program is not refused for too many options: a compiler has hundreds, and no subcommand.
    for at in starts.into_iter().take(MAX_READINGS) {
        let mut head = vec![argv[0].clone(), argv[at].clone()];
        expand_npm_subcommand(&mut head);
        let is_group = syntax.is_some_and(|known| is_listed(known.groups, &head[1]));
        let inner_subcommands = if is_group { first_operand_positions(syntax, argv, at + 1) } else { Vec::new() };
        let count = found.len() + inner_subcommands.len();
        if count > MAX_READINGS + 1 || count * argv.len() > MAX_WORDS {
            return None;
        }
        let tail_starts = if inner_subcommands.is_empty() { vec![at + 1] } else { inner_subcommands };
        for tail_start in tail_starts {
            found.push([&head[..], &argv[tail_start..]].concat());
        }
    }
    if found.is_empty() {
        found.push(argv.to_vec());
    }
    found.dedup();
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn global_options_are_left_out_and_an_unknown_one_is_read_both_ways() {
        for (line, expected) in [
            ("git -C push -c a=b --no-pager status -s", &["git status -s"][..]),
            ("git --git-dir=x --work-tree y push", &["git push"]),
            ("git --version", &["git --version"]),
            ("git --new log push", &["git log push", "git push"]),
            ("npm -w app --silent pu --tag next", &["npm publish --tag next"]),
            ("npm --force true publish", &["npm true publish", "npm publish"]),
            ("npm run-script -s build", &["npm run build"]),
            ("npm init", &["npm init"]),
            ("pnpm -r --filter app publish", &["pnpm publish"]),
            ("cargo +nightly -Z x --locked publish", &["cargo publish"]),
            ("docker -H h compose -f a.yml up -d", &["docker compose up -d"]),
            ("kubectl -n prod --context=c delete pod x", &["kubectl delete pod x"]),
            ("gh -R a/b pr --repo a/b merge 1", &["gh pr merge 1"]),
            ("terraform -chdir=x apply", &["terraform -chdir=x apply", "terraform apply"]),
            ("rm a", &["rm a"]),
        ] {
            let found = readings(&shlex::split(line).unwrap()).unwrap();
            assert_eq!(found.iter().map(|words| words.join(" ")).collect::<Vec<_>>(), expected, "{line}");
        }
    }
}
