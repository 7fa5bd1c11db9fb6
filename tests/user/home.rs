//! The user's real home: included settings, symlinks, gh, ssh and GPG.

use crate::support::*;

const SHELL: Shell = Shell(include_str!("../programs/home.sh"));

#[test]
fn gh_works_and_only_its_token_is_out_of_reach() {
    let world = World::new();
    world.write("~/.config/gh/config.yml", "version: 1\ngit_protocol: ssh\n");
    world.write("~/.config/gh/hosts.yml", "example.com:\n  oauth_token: SECRET\n");
    let script = "gh --version; gh config get git_protocol; GH_TOKEN=given gh auth token; pathward why";
    assert_has(&world.run("--no-network", script).ok(), &["gh version", "\nssh\ngiven\n", "the one in GH_TOKEN"]);
    assert_eq!(world.events(), ["blocked policy read /home/.config/gh/hosts.yml"]);
    world.run("--yolo", "cat ~/.config/gh/hosts.yml").fails("No such file");
    world.run("--yolo", "mv ~/.config/gh gh; cat gh/hosts.yml").fails("");
    assert_has(&world.host("gh auth token -h example.com").ok(), &["SECRET"]);
}

#[test]
fn the_files_that_ssh_includes_are_readable_and_a_key_among_them_is_not() {
    let world = World::new();
    world
        .write("~/.ssh/config", "Include ~/.ssh/work\r\n  include=\"~/.ssh/more hosts/*\" # all\nINCLUDE ~/team/ssh\n");
    world.write("~/.ssh/work", "Host a\nPort 1\nInclude ~/.ssh/nested\n");
    world.write("~/.ssh/nested", "User nested\n");
    world.write("~/.ssh/more hosts/b", "Host b\nPort 2\n");
    world.write("~/team/ssh", "Host c\nPort 3\n");
    world.write("~/.ssh/unnamed", "SECRET");
    let ask = &SHELL.call("print_ssh_settings a b c");
    assert_eq!(world.run("", ask).quiet(), "user nested\nport 1\nport 2\nport 3");
    world.run("", "cat ~/.ssh/unnamed").denied();
    world.run("", "/bin/echo 'ProxyCommand x' >> ~/.ssh/work").denied();

    world.write("~/.ssh/config", "Include *\n");
    world.host("ssh-keygen -q -N '' -f ~/.ssh/id").ok();
    world.run("", "cat ~/.ssh/work").quiet();
    world.run("", "cat ~/.ssh/id").denied();
}

#[test]
fn two_stars_in_an_include_of_ssh_match_one_name_as_they_do_for_ssh() {
    let world = World::new();
    world.write("~/.ssh/config", "Include hosts/**/conf\n");
    world.write("~/.ssh/hosts/a/conf", "Host a\nPort 1\n");
    world.write("~/.ssh/hosts/a/deeper/conf", "SECRET");
    world.run("", "cat ~/.ssh/hosts/a/conf").quiet();
    world.run("", "cat ~/.ssh/hosts/a/deeper/conf").denied();
}

#[test]
fn the_files_that_gits_settings_name_are_readable() {
    let world = World::new();
    world.write("~/.gitconfig", "[include]\npath = ~/.gitconfig.local\n[includeIf \"gitdir:~/\"]\npath = dots/work\n");
    world.write("~/.gitconfig.local", "[user]\nname = Local\n[core]\nexcludesFile = ~/dots/ignored\n");
    world.write("~/dots/work", "[user]\nemail = work@example.com\n");
    world.write("~/dots/ignored", "junk\n");
    world.write("~/dots/other", "SECRET");
    world.host("git init -q; touch junk").ok();
    let script = "git status --short; git commit -q --allow-empty -m x; git log --format='%an %ae'";
    assert_eq!(world.run("", script).quiet(), "Local work@example.com");
    world.run("", "cat ~/dots/other").denied();
    world.run("", "/bin/echo '[core]' >> ~/.gitconfig.local").denied();
}

#[test]
fn gpg_signs_through_its_agent_and_the_private_keys_stay_denied() {
    let world = World::new();
    let output = world.host(&SHELL.call("sign_and_reach_for_the_key"));
    assert_eq!(output.stdout, "G\n0\n", "{output:?}");
    output.denied();
}

#[test]
fn a_session_starts_inside_a_submodule() {
    let world = World::new();
    let setup = "git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m lib; git init -q; echo SECRET > top
        git -c protocol.file.allow=always submodule -q add ~/lib sub";
    world.host(setup).ok();
    let guarded = |script: &str| world.host_at("sub", &format!("pathward run -- sh -ec {}", quote(script)));
    assert_eq!(
        guarded("touch a; git add a; git commit -qm a; git status --short; git log --format=%s").quiet(),
        "a\nlib"
    );
    guarded("cat ../top").denied();
    guarded("/bin/echo evil > ../.git/modules/sub/hooks/pre-commit").denied();

    // The agent can write a `.git` file, so it opens a git directory only if that points back at the work tree.
    world.write("~/other/.git", format!("gitdir: {}\n", world.path(".git/modules/sub").display()));
    world.host_at("~/other", "pathward run --workspace . -- cat ../proj/.git/modules/sub/HEAD").denied();
}

fn stowed() -> World {
    let world = World::new();
    world.write("~/dotfiles/all/.ssh/id_x", "SECRET key");
    world.write("~/dotfiles/all/.ssh/id_x.pub", "public");
    world.write("~/dotfiles/all/.aws/sso/cache/token", "SECRET token");
    world.write("~/dotfiles/all/.claude/settings.json", "{}");
    world.write("~/dotfiles/all/.local/bin/tool", "#!/bin/sh\necho ran\n");
    world.write("~/dotfiles/notes", "notes");
    world.host("cd ~/dotfiles; git init -q; chmod +x all/.local/bin/tool; stow --no-folding all").ok();
    world
}

#[test]
fn a_stowed_tool_runs_and_a_stowed_key_stays_denied() {
    let world = stowed();
    let answering = world.answering("session");
    let script = "~/.local/bin/tool; cat ~/.ssh/id_x.pub ~/.claude/settings.json";
    assert_eq!(world.run(&format!("--preset claude {answering}"), script).quiet(), "ran\npublic{}");
    assert_eq!(world.questions().len(), 0);
    for key in [".ssh/id_x", "dotfiles/all/.ssh/id_x", ".aws/sso/cache/token"] {
        world.run(&answering, &format!("cat ~/dotfiles/notes; cat ~/{key}")).denied();
        assert_eq!(world.questions().len(), 1);
    }
    world.run("", "echo x >> ~/.local/bin/tool").denied();

    let in_dotfiles = |script: &str| world.host_at("~/dotfiles", &format!("pathward run -- sh -ec {}", quote(script)));
    in_dotfiles("cat notes; echo more >> notes").quiet();
    in_dotfiles("cat all/.ssh/id_x").denied();
    in_dotfiles("mv all/.ssh elsewhere; cat elsewhere/id_x").denied();
}

#[test]
fn a_link_that_an_agent_could_have_made_opens_nothing() {
    let world = stowed();
    // The agent may write its caches, and the repository of dotfiles may have been its workspace.
    world.host("mkdir ~/.npm; ln -s $OUT/x ~/.npm/x; ln -sf $OUT/x ~/dotfiles/all/.local/bin/tool").ok();
    world
        .host("mkdir -p ~/other/venv; git init -q ~/other; ln -s $OUT/x ~/other/venv/x; ln -s ~ ~/.local/bin/home")
        .ok();
    for path in ["~/.npm/x", "~/.local/bin/tool", "~/other/venv/x", "~/dotfiles/notes"] {
        world.host(&format!("VIRTUAL_ENV=~/other/venv pathward run -- cat {path}")).denied();
    }
    world.host("ln -s $OUT/x ~/.local/bin/mine").ok();
    world.run("", "cat ~/.local/bin/mine").quiet();
}

#[test]
fn a_link_from_a_guarded_place_to_the_system_takes_nothing_away() {
    let world = World::new();
    world.host("mkdir -p ~/.pki/db; ln -s /usr/bin/cat /etc/passwd ~ ~/proj ~/.pki/db/; echo fine > a").ok();
    assert_has(&world.run("", "cat a /etc/passwd").quiet(), &["fine\nroot:"]);
}

#[test]
fn a_guarded_link_deep_in_the_workspace_guards_its_target() {
    let world = World::new();
    world.write("shared/values", "SECRET");
    world.write("shared/editor/tasks.json", "{}\n");
    world.write("shared/editor/notes", "");
    world
        .host("mkdir -p apps/web; cd apps/web; ln -s ../../shared/values .env; ln -s ../../shared/editor .vscode")
        .ok();
    world.run("", "cat apps/web/.env").denied();
    world.run("", "/bin/echo evil >> apps/web/.vscode/tasks.json").denied();
    world.run("", "echo fine >> apps/web/.vscode/notes; cat apps/web/.vscode/tasks.json").quiet();
    assert_eq!(world.run(&world.answering("once"), "cat apps/web/.env").quiet(), "SECRET");
    assert_eq!(world.questions().len(), 1);
}

#[test]
fn an_include_that_a_session_can_write_opens_nothing_for_the_next() {
    let world = World::new();
    world.write("~/.ssh/config", "Include ~/proj/ssh/*.conf ~/proj/later ~/.aws/credentials\n");
    world.write("~/.aws/credentials", "SECRET");
    world.run("", "mkdir ssh; echo Include $OUT/x > ssh/a.conf; ln -s $OUT/x ssh/b.conf").quiet();
    world.run("", "/bin/echo Include $OUT/x > later").denied();
    world.run("", "cat $OUT/x").denied();
    world.run("", "cat ~/.aws/credentials").denied();
}

#[test]
fn odd_paths_in_the_home_neither_stop_a_session_nor_open_the_home() {
    let world = World::new();
    world.write("~/.gitconfig", "[core]\nhooksPath = ~/proj/..\n[includeIf \"gitdir:/none/\"]\npath = loop\n");
    world.host("cd; ln -s loop loop; ln -s .pgpass .pgpass; echo SECRET > notes").ok();
    world.run("", "true").quiet();
    world.run("", "cat ~/notes").denied();
}

#[test]
fn a_stowed_token_of_gh_is_not_taken_for_deleted_in_its_repository() {
    let world = World::new();
    world.write("hosts.yml", "SECRET");
    world
        .host("mkdir -p ~/.config/gh; ln -s $PWD/hosts.yml ~/.config/gh/; git init -q; git add .; git commit -qm a")
        .ok();
    assert_eq!(world.run("", "git ls-files --deleted").ok(), "");
    world.run("", "cat hosts.yml").denied();
}

#[test]
fn a_secrets_name_guards_its_target_and_so_does_a_key_when_the_home_is_the_workspace() {
    let world = stowed();
    world.write("vault/values", "SECRET");
    world.host("ln -s vault/values prod.env").ok();
    world.run("", "cat prod.env").denied();
    world.run("--workspace ~", "cat ~/dotfiles/all/.ssh/id_x").denied();
    world.run("--workspace ~", "cat ~/dotfiles/notes").quiet();
}
