//! The options that programs take before their subcommand, and so where the subcommand is.

/// The most ways in which one command line is read. With more, nothing can be said of it.
const MOST_READINGS: usize = 64;
/// The most words that all readings may have together.
pub(super) const MOST_WORDS: usize = 1 << 20;

/// Each list is words between spaces. An option in neither list may or may not take the next word.
struct Globals {
    program: &'static str,
    with_value: &'static str,
    without_value: &'static str,
    /// The subcommands that have subcommands of their own, before which options may stand too.
    groups: &'static str,
}

static KNOWN: [Globals; 7] = [
    Globals {
        program: "git",
        with_value: "-C -c --git-dir --work-tree --namespace --config-env --super-prefix --attr-source --shallow-file",
        without_value: "-p -P --paginate --no-pager --bare --no-replace-objects --no-lazy-fetch --no-optional-locks \
            --no-advice --literal-pathspecs --no-literal-pathspecs --glob-pathspecs --noglob-pathspecs \
            --icase-pathspecs",
        groups: "",
    },
    Globals {
        program: "npm",
        with_value: "-C -w --prefix --workspace --registry --userconfig --globalconfig --cache --loglevel --tag --otp \
            --access --scope --location --omit --include --script-shell",
        without_value: "-g -s -q -d -y -f -ws --global --silent --quiet --verbose --yes --force --json --workspaces \
            --dry-run --if-present --ignore-scripts --offline --prefer-offline --include-workspace-root",
        groups: "run dist-tag owner access",
    },
    Globals {
        program: "pnpm",
        with_value: "-C -F --dir --filter --filter-prod --registry --reporter --loglevel --store-dir --tag --otp \
            --access --workspace-concurrency",
        without_value: "recursive multi m -r -w -g -s --recursive --workspace-root --global --silent --stream \
            --parallel --if-present --offline",
        groups: "run",
    },
    Globals {
        program: "cargo",
        with_value: "-C -Z --color --config --explain",
        without_value: "-v -vv -q --verbose --quiet --locked --offline --frozen",
        groups: "",
    },
    Globals {
        program: "docker",
        with_value: "-c -H -l --config --context --host --log-level --tlscacert --tlscert --tlskey -f --file -p \
            --project-name --project-directory --profile --env-file --builder",
        without_value: "-D --debug --tls --tlsverify",
        groups: "buildx compose container image manifest network system volume",
    },
    Globals {
        program: "kubectl",
        with_value: "-n -s -v --namespace --server --v --context --cluster --user --kubeconfig --token --as --as-group \
            --as-uid --cache-dir --certificate-authority --client-certificate --client-key --request-timeout \
            --tls-server-name --username --password --profile --profile-output --kuberc",
        without_value: "--insecure-skip-tls-verify --match-server-version --warnings-as-errors --disable-compression",
        groups: "auth config rollout",
    },
    Globals {
        program: "gh",
        with_value: "-R --repo --hostname",
        without_value: "",
        groups: "alias auth cache codespace config extension gist gpg-key issue label org pr project release repo \
            ruleset run search secret ssh-key variable workflow",
    },
];

/// npm takes any start of a subcommand that no other has. Those that a rule is likely to name are listed, each
/// after its shortest start.
const NPM_STARTS: [(&str, &str); 9] = [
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
const NPM_ALIASES: [(&str, &str); 7] = [
    ("install", "add"),
    ("uninstall", "rm r un remove unlink"),
    ("run", "run-script rum urn"),
    ("test", "t tst"),
    ("exec", "x"),
    ("dist-tag", "dist-tags"),
    ("owner", "author"),
];

pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn globals_of(program: &str) -> Option<&'static Globals> {
    KNOWN.iter().find(|globals| globals.program == program)
}

/// How many words the name and the subcommands of a known program take.
pub(super) fn length_of_subcommand(words: &[String]) -> Option<usize> {
    let globals = globals_of(words.first()?)?;
    Some(if words.get(1).is_some_and(|word| is_listed(globals.groups, word)) { 3 } else { 2 })
}

/// Gives a subcommand of npm its full name.
pub(super) fn spell_out(words: &mut [String]) {
    let [program, word, ..] = words else { return };
    if program != "npm" || word == "diff" {
        return;
    }
    if let Some((_, whole)) =
        NPM_STARTS.iter().find(|(start, whole)| word.starts_with(start) && whole.starts_with(&**word))
    {
        *word = (*whole).into();
    }
    if let Some((name, _)) = NPM_ALIASES.iter().find(|(_, aliases)| is_listed(aliases, word)) {
        *word = (*name).into();
    }
}

/// The positions at or after `start` at which the first word that is no option may stand.
fn past_options(globals: Option<&Globals>, argv: &[String], start: usize) -> Vec<usize> {
    let (with_value, without_value) = globals.map_or(("", ""), |known| (known.with_value, known.without_value));
    let (mut reached, mut found) = (vec![false; argv.len() + 2], Vec::new());
    reached[start] = true;
    for (at, word) in argv.iter().enumerate().skip(start) {
        if !reached[at] {
            continue;
        }
        let is_toolchain = argv[0] == "cargo" && word.starts_with('+');
        let is_option = word.starts_with('-') && word != "-";
        // npm reads `--force true` as one option.
        let has_truth = argv.get(at + 1).is_some_and(|next| next == "true" || next == "false");
        if is_listed(with_value, word) {
            reached[at + 2] = true;
        } else if is_listed(without_value, word) || is_toolchain || word == "--" || (is_option && word.contains('=')) {
            reached[at + 1] = true;
            reached[at + 2] |= has_truth;
        } else if is_option {
            (reached[at + 1], reached[at + 2]) = (true, true);
        } else {
            found.push(at);
        }
    }
    found
}

/// The same for a program whose options are not known.
pub(super) fn first_operands(argv: &[String]) -> Vec<usize> {
    past_options(None, argv, 1)
}

/// Each way to read a command line with its global options left out. An unknown option gives two, since it may take
/// the next word as its value. `None` if there are too many.
pub fn readings(argv: &[String]) -> Option<Vec<Vec<String>>> {
    let globals = globals_of(argv.first()?);
    // The options of an unknown program may be all that it is about, as in `rm -r`.
    let mut found = if globals.is_none() { vec![argv.to_vec()] } else { Vec::new() };
    let starts = past_options(globals, argv, 1);
    if globals.is_some() && starts.len() > MOST_READINGS {
        return None;
    }
    // A compiler's command line has hundreds of options and no subcommand.
    for at in starts.into_iter().take(MOST_READINGS) {
        let mut head = vec![argv[0].clone(), argv[at].clone()];
        spell_out(&mut head);
        let is_group = globals.is_some_and(|known| is_listed(known.groups, &head[1]));
        let inner = if is_group { past_options(globals, argv, at + 1) } else { Vec::new() };
        let count = found.len() + inner.len();
        if count > MOST_READINGS + 1 || count * argv.len() > MOST_WORDS {
            return None;
        }
        for rest in if inner.is_empty() { vec![at + 1] } else { inner } {
            found.push([&head[..], &argv[rest..]].concat());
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
