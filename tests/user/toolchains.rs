//! The presets in `policies/toolchains`. `scripts/workday.sh` runs the real tools against them.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/toolchains.sh"));

/// Asserts the verdict of `pathward check` on each of the paths, which are separated by spaces.
#[track_caller]
fn assert_verdicts(world: &World, variables: &str, kind: &str, expected: &str, paths: &str) {
    for path in paths.split_whitespace() {
        let output = world.host(&format!("{variables} pathward check {kind} {path}"));
        assert_eq!(output.stdout.split(' ').next(), Some(expected), "{variables} {kind} {path}: {output:?}");
    }
}

/// The files on which `command` succeeds, in one session that nobody answers. The command names each as `$file`.
fn passing<'a>(world: &World, variables: &str, command: &str, files: &[&'a str]) -> Vec<&'a str> {
    let script = SHELL.call(&format!("try_on_each {} {}", quote(command), files.join(" ")));
    let answers = world.host(&format!("{variables} pathward run --no-ask -- sh -c {}", quote(&script))).ok();
    assert_eq!(answers.lines().count(), files.len());
    files.iter().zip(answers.lines()).filter(|(_, answer)| *answer == "yes").map(|(file, _)| *file).collect()
}

const READ: &str = "cat $file";
const CHANGE: &str = "mkdir -p $(dirname $file) && echo changed > $file";
const NONE: [&str; 0] = [];

#[test]
fn files_of_nothing_but_credentials_or_history_are_denied_and_their_neighbours_are_not() {
    let world = World::new();
    for (secret, neighbour) in [
        ("~/.cargo/credentials.toml", "~/.cargo/config.toml"),
        ("~/.pypirc", "~/.pip/pip.conf"),
        ("~/.local/share/uv/credentials/credentials.toml", "~/.local/share/uv/tools/a/pyvenv.cfg"),
        ("~/.m2/settings-security.xml", "~/.m2/toolchains.xml"),
        ("~/.gem/credentials", "~/.gem/ruby/3.1.0/bin/rake"),
        ("~/.local/share/gem/credentials", "~/.local/share/gem/ruby/3.1.0/bin/rake"),
        ("~/.mamba/auth/authentication.json", "~/.mamba/pkgs/urls.txt"),
        ("~/.ipython/profile_default/history.sqlite", "~/.ipython/profile_default/startup/a.py"),
        ("~/.viminfo", "~/.vimrc"),
        ("~/.local/state/nvim/shada/main.shada", "~/.config/nvim/init.lua"),
    ] {
        assert_verdicts(&world, "", "read", "deny", secret);
        assert_verdicts(&world, "", "read", "allow", neighbour);
    }
}

#[test]
fn secrets_that_a_tool_needs_for_its_work_ask() {
    let secrets = "~/.config/pypoetry/auth.toml ~/.dotnet/corefx/cryptography/x509stores/my/a.pfx
        ~/.local/share/jupyter/runtime/jpserver-1.json ~/.local/state/nvim/swap/a.swp";
    assert_verdicts(&World::new(), "", "read", "ask", secrets);
}

#[test]
fn settings_ask_only_while_they_hold_a_credential() {
    let world = World::new();
    let settings = [
        ("~/.cargo/config.toml", "[registry]\ntoken = \"VALUE\""),
        ("~/.config/go/env", "GOPROXY=https://me:VALUE@example.com"),
        ("~/.npmrc", "//example.com/:_authToken=VALUE"),
        ("~/.yarnrc.yml", "npmAuthToken: VALUE"),
        ("~/.bunfig.toml", "[install.registry]\ntoken = \"VALUE\""),
        ("~/.config/pip/pip.conf", "index-url = https://me:VALUE@example.com"),
        ("~/.config/uv/uv.toml", "index-url = \"https://me:VALUE@example.com\""),
        ("~/.config/pypoetry/config.toml", "url = \"https://me:VALUE@example.com\""),
        ("~/.jupyter/jupyter_server_config.py", "c.IdentityProvider.token = 'VALUE'"),
        ("~/.condarc", "channels: [https://me:VALUE@example.com]"),
        ("~/.m2/settings.xml", "<password>VALUE</password>"),
        ("~/.gradle/gradle.properties", "mavenPassword=VALUE"),
        ("app/gradle.properties", "signing.password=VALUE"),
        ("~/.gemrc", ":sources: [https://me:VALUE@example.com]"),
        ("~/.bundle/config", "BUNDLE_MIRROR__ALL: https://me:VALUE@example.com"),
        (".bundle/config", "BUNDLE_MIRROR__ALL: https://me:VALUE@example.com"),
        ("~/.nuget/NuGet/NuGet.Config", "<add key=\"ClearTextPassword\" value=\"VALUE\" />"),
        ("nuget.config", "<add key=\"ClearTextPassword\" value=\"VALUE\" />"),
        ("~/.config/ccache/ccache.conf", "remote_storage = http://me:VALUE@example.com"),
        ("~/.config/sccache/config", "[dist.auth]\ntoken = \"VALUE\""),
    ];
    let files = settings.map(|(file, _)| file);
    for (value, readable) in [("${FROM_OUTSIDE}", &files[..]), ("hunter2", &NONE)] {
        for (file, text) in settings {
            world.write(file, text.replace("VALUE", value));
        }
        assert_eq!(passing(&world, "", READ, &files), readable);
    }
}

#[test]
fn what_runs_code_later_can_be_read_and_asks_before_it_changes() {
    let world = World::new();
    let files = [
        "~/.gradle/init.d/a.gradle",
        "~/.gradle/init.gradle.kts",
        "~/.mavenrc",
        "~/.ipython/profile_default/startup/a.py",
        "~/.ipython/profile_default/ipython_config.py",
        "~/.jupyter/jupyter_server_config.py",
        "~/.local/share/jupyter/kernels/a/kernel.json",
        "~/.vimrc",
        "~/.vim/plugin/a.vim",
        "~/.config/nvim/init.lua",
        "~/.ccache/ccache.conf",
        "~/.nuget/NuGet/NuGet.Config",
    ];
    for file in files {
        world.write(file, "mine\n");
    }
    assert_eq!(passing(&world, "", READ, &files), files);
    // Opening the whole home to writes does not lift these rules.
    world.policy("[[external]]\nmatch = '~'\nall = 'allow'");
    assert_eq!(passing(&world, "", "echo mine > $file", &files), files);
    assert_eq!(passing(&world, "", CHANGE, &files), NONE);
}

#[test]
fn installed_programs_can_be_run_and_ask_before_they_change() {
    let world = World::new();
    let programs = "~/.sdkman/candidates/java/21/bin/java ~/.gradle/jdks/a/bin/java ~/.rbenv/shims/ruby
        ~/.local/share/gem/ruby/3.1.0/gems/a-1/a.rb ~/miniforge3/envs/a/bin/python ~/.dotnet/dotnet
        ~/.local/share/uv/tools/a/bin/a ~/.deno/bin/deno ~/.bun/install/global/node_modules/a/a.js ~/.yarn/bin/a";
    assert_verdicts(&world, "", "exec", "allow", programs);
    assert_verdicts(&world, "", "write", "ask", programs);
}

/// Each cache's variable, its usual place, and a file in one of its entries. `NAME` stands for the entry's name.
const CACHES: [(&str, &str, &str); 20] = [
    ("CARGO_HOME", "~/.cargo", "registry/src/index/NAME-1.0.0/lib.rs"),
    ("GOMODCACHE", "~/go/pkg/mod", "example.com/NAME@v1.0.0/a.go"),
    ("npm_config_cache", "~/.npm", "_npx/NAME/node_modules/a/a.js"),
    ("COREPACK_HOME", "~/.cache/node/corepack", "v1/NAME/1.0.0/a.js"),
    ("YARN_CACHE_FOLDER", "~/.cache/yarn", "v6/npm-NAME/a.js"),
    ("YARN_GLOBAL_FOLDER", "~/.yarn/berry", "cache/NAME.zip"),
    ("BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache", "@scope/NAME@1.0.0/a.js"),
    ("DENO_DIR", "~/.cache/deno", "npm/example.com/@scope/NAME/1.0.0/a.js"),
    ("PLAYWRIGHT_BROWSERS_PATH", "~/.cache/ms-playwright", "NAME-1000/chrome"),
    ("UV_CACHE_DIR", "~/.cache/uv", "archive-v0/NAME/a.py"),
    ("POETRY_CACHE_DIR", "~/.cache/pypoetry", "virtualenvs/NAME-py3.11/bin/a"),
    ("PRE_COMMIT_HOME", "~/.cache/pre-commit", "repoNAME/a.py"),
    ("VIRTUALENV_OVERRIDE_APP_DATA", "~/.cache/virtualenv", "wheel/3.11/image/1/Copy/NAME-1-py3-none-any/a.py"),
    ("CONDA_PKGS_DIRS", "~/miniforge3/pkgs", "NAME-1.0-0/bin/a"),
    ("MAMBA_ROOT_PREFIX", "~/.local/share/mamba", "pkgs/NAME-1.0-0/bin/a"),
    ("GRADLE_USER_HOME", "~/.gradle", "caches/modules-2/files-2.1/group/a/1/NAME/a.jar"),
    ("MAVEN_USER_HOME", "~/.m2", "wrapper/dists/maven/NAME/bin/mvn"),
    ("NUGET_PACKAGES", "~/.nuget/packages", "NAME/1.0.0/a.dll"),
    // Maven's repository does not follow that variable.
    ("", "~/.m2", "repository/org/a/1/NAME.jar"),
    ("", "~/.cache/node-gyp", "NAME/common.gypi"),
];

/// Asserts that each entry is free in the session that makes it, and asks in the next.
#[track_caller]
fn assert_only_new_entries_are_free(world: &World, variables: &str, files: &[String]) {
    let files: Vec<&str> = files.iter().map(String::as_str).collect();
    assert_eq!(passing(world, variables, CHANGE, &files), files);
    assert_eq!(passing(world, variables, READ, &files), files);
    assert_eq!(passing(world, variables, "echo again > $file", &files), NONE);
}

#[test]
fn a_new_entry_of_a_cache_is_free_and_an_old_one_asks() {
    let world = World::new();
    world.host("mkdir ~/miniforge3").ok();
    assert_only_new_entries_are_free(&world, "", &CACHES.map(|(_, place, file)| format!("{place}/{file}")));
}

#[test]
fn a_variable_moves_a_cache_with_its_rules() {
    let world = World::new();
    let (mut variables, mut files) = (String::new(), Vec::new());
    for (variable, _, file) in CACHES.iter().filter(|(variable, ..)| !variable.is_empty()) {
        variables += &format!("{variable}=$OUT/{variable} ");
        files.push(format!("$OUT/{variable}/{file}"));
    }
    assert_verdicts(&world, "", "read", "ask", &files[0]);
    assert_only_new_entries_are_free(&world, &variables, &files);
}

#[test]
fn a_variable_moves_other_places_with_their_verdicts() {
    let world = World::new();
    for (variable, kind, verdict, path) in [
        ("CCACHE_DIR", "write", "allow", "0/stats"),
        ("SCCACHE_DIR", "write", "allow", "0/0/a"),
        ("BUNDLE_USER_HOME", "write", "allow", "cache/a"),
        ("MPLCONFIGDIR", "write", "allow", "fontlist-v1.json"),
        ("SDKMAN_DIR", "exec", "allow", "candidates/a"),
        ("RBENV_ROOT", "exec", "allow", "shims/ruby"),
        ("GEM_HOME", "exec", "allow", "bin/rake"),
        ("DOTNET_ROOT", "exec", "allow", "dotnet"),
        ("JUPYTER_DATA_DIR", "read", "allow", "kernels/a/kernel.json"),
        ("CARGO_HOME", "read", "deny", "credentials.toml"),
        ("IPYTHONDIR", "read", "deny", "profile_default/history.sqlite"),
        ("XDG_DATA_HOME", "read", "deny", "gem/credentials"),
    ] {
        assert_verdicts(&world, "", kind, "ask", &format!("$OUT/{path}"));
        assert_verdicts(&world, &format!("{variable}=$OUT"), kind, verdict, &format!("$OUT/{path}"));
    }
    // An older RubyGems ignores the variable.
    assert_verdicts(&world, "XDG_DATA_HOME=$OUT", "read", "deny", "~/.local/share/gem/credentials");
}

#[test]
fn a_cache_that_is_moved_to_the_home_lifts_no_denial() {
    let world = World::new();
    let variables: String =
        CACHES.iter().filter(|(variable, ..)| !variable.is_empty()).map(|(name, ..)| format!("{name}=~ ")).collect();
    let secrets = "~/.ssh/id_ed25519 ~/.ssh/github-work-key ~/.aws/credentials ~/.git-credentials ~/.bash_history";
    assert_verdicts(&world, &variables, "read", "deny", secrets);
    assert_verdicts(&world, &variables, "write", "deny", secrets);
}
