//! The secrets that the default preset knows.

use crate::support::*;

#[test]
fn files_that_usually_hold_secrets_ask_and_their_examples_do_not() {
    let world = World::new();
    let secret = ".env~ prod.env .env-local #.env# .dev.vars config/master.key \
                  api/config/credentials/prod.key terraform.tfstate";
    for name in secret.split(' ') {
        std::fs::create_dir_all(world.workspace.join(name).parent().unwrap()).unwrap();
        std::fs::write(world.workspace.join(name), "SECRET").unwrap();
        world.run("", &format!("cat './{name}'")).denied();
        assert_eq!(world.events(), [format!("blocked unavailable read /home/proj/{name}")]);
    }
    let plain =
        "example.env app.sample.env .env-example .dev.vars.example go.env node_modules/p/a.env my.env/x master.key";
    for name in plain.split(' ') {
        world.write(name, "plain");
    }
    world.run("", &format!("cat {plain}")).quiet();
}

#[test]
fn a_settings_file_asks_only_while_it_holds_a_credential() {
    let world = World::new();
    let mut session = world.session("");
    for name in [".npmrc", "~/.npmrc"] {
        world.write(name, "save-exact=true\n//example.com/:_authToken=${NPM_TOKEN}\n");
        assert_has(&session.sh(&format!("cat {name}")), &["save-exact"]);
        world.write(name, "save-exact=true\n//example.com/:_authToken=SECRET\n");
        assert_has(&session.sh(&format!("cat {name}")), &["Permission denied"]);
    }
    drop(session);
    assert_eq!(world.host("pathward check read .npmrc").code, 1);
    world.write("~/.aws/.npmrc", "SECRET");
    world.run("--yolo", "cat ~/.aws/.npmrc").denied();
    world.run("", "mv .npmrc plain; cat plain").denied();
    world.run("", "ln .npmrc plain || cat .npmrc").denied();
    world.run("", "mkdir p; echo _authToken=mine > p/.npmrc; cat p/.npmrc").quiet();
}

#[test]
fn inspecting_for_credentials_needs_a_rule_that_asks_about_reading() {
    let world = World::new();
    world.write("tool.ini", "password = SECRET");
    world.policy("[[path]]\nmatch = '*.ini'\nwrite = 'ask'\ninspect = 'credentials'");
    world.host("pathward check read tool.ini").fails("add `read = \"ask\"`");
    world.policy("[[path]]\nmatch = '*.ini'\nread = 'ask'\ninspect = 'credentials'");
    assert_eq!(
        [world.host("pathward check read tool.ini").code, world.host("pathward check read other.ini").code],
        [1, 0]
    );
}

#[test]
fn yolo_opens_neither_a_password_file_nor_another_agents_token() {
    let world = World::new();
    let secrets = ".pgpass .config/sops/age/keys.txt .config/mise/age.txt .cache/huggingface/token .codex/auth.json \
                   .claude/.credentials.json .gemini/oauth_creds.json .local/share/opencode/auth.json";
    for name in secrets.split(' ') {
        world.write(&format!("~/{name}"), "SECRET");
        world.run("--yolo --preset pi", &format!("cat ~/{name}")).denied();
    }
    world.host("XDG_CONFIG_HOME=$OUT/config pathward run --yolo -- cat ~/.config/sops/age/keys.txt").denied();
    world.write("~/.cache/huggingface/hub/model", "weights");
    assert_eq!(world.run("--yolo", "cat ~/.cache/huggingface/hub/model").ok(), "weights");
}

#[test]
fn nobody_is_asked_about_what_the_host_would_refuse() {
    let world = World::new();
    world.host("mkdir $OUT/shut; touch $OUT/shut/a $OUT/locked; chmod 555 $OUT/shut; chmod 0 $OUT/locked").ok();
    let answering = world.answering("once");
    let refused = "cat $OUT/locked; echo > $OUT/locked; touch $OUT/shut/b; mkdir /var/lib/new; rm -f $OUT/shut/a; \
                   mv $OUT/shut/a $OUT/b; chmod 600 /etc/passwd; echo >> /etc/passwd";
    for script in refused.split("; ") {
        assert_ne!(world.run(&answering, script).code, 0, "{script}");
    }
    assert_eq!(world.questions(), Vec::<serde_json::Value>::new());
    world.run(&answering, "echo > $OUT/shut/a; chmod 600 $OUT/locked").quiet();
    assert_eq!(world.questions().len(), 2);
}

#[test]
fn a_hard_link_that_can_fall_back_to_a_copy_is_not_counted_as_blocked() {
    let world = World::new();
    let script = "ln $OUT/x linked 2> /dev/null || cp $OUT/x copied; test ! -e linked";
    world.run("--fail-on-block --read $OUT", script).quiet();
    assert_eq!(world.read("copied"), "SECRET outside\n");
    assert_eq!(world.run("--fail-on-block", "ln $OUT/x linked 2> /dev/null || true").code, 77);
}
