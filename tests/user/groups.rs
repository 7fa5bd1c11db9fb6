//! Groups and ACLs cannot be seen inside, and still no copy gives anyone more access than its original.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/groups.py"));

/// A group of the user's, other than the first.
fn other_group() -> u32 {
    let groups = rustix::process::getgroups().unwrap().into_iter();
    let other = groups.map(|group| group.as_raw()).find(|&group| group != rustix::process::getegid().as_raw());
    other.expect("this test needs a user with a supplementary group; run scripts/test.sh as root")
}

/// Runs `work` on the plain disk and under the guard, and gives the groups and ACLs of `names` after each.
fn access_after(setup: &str, work: &str, names: &str) -> [String; 2] {
    [false, true].map(|is_guarded| {
        let world = World::new();
        world.host(&format!("set -e; {setup}")).ok();
        if is_guarded { world.run("", work) } else { world.host(work) }.ok();
        world.host(&format!("getfacl -n {names}")).ok()
    })
}

#[test]
fn a_file_that_is_replaced_or_copied_keeps_its_group_and_its_acl() {
    let of_team = format!("echo a > f; mkdir d; chgrp {} f d; chmod 660 f; chmod 770 d", other_group());
    let with_acl = "echo a > f; mkdir d; chmod 600 f; chmod 700 d; setfacl -m u:1:rw f; setfacl -m u:1:rwx d";
    for setup in [&*of_team, with_acl] {
        for (work, names) in [("sed -i s/a/b/ f", "f"), ("cp -a f g; cp -a d e", "g e"), ("chmod 600 f", "f")] {
            let [plain, guarded] = access_after(setup, work, names);
            assert_eq!(guarded, plain, "{setup}; {work}");
        }
    }
}

#[test]
fn a_save_by_rename_keeps_the_group_unless_that_would_let_it_in() {
    for (old, new, is_kept) in [("640", "644", true), ("660", "660", true), ("600", "640", false)] {
        let world = World::new();
        world.host(&format!("echo a > f; chgrp {} f; chmod {old} f", other_group())).ok();
        world.run("", &format!("echo b > tmp; chmod {new} tmp; mv tmp f")).ok();
        assert_eq!(world.host("stat -c %g f").ok() == other_group().to_string(), is_kept, "{old} to {new}");
    }
}

#[test]
fn an_archive_of_a_file_with_an_acl_gives_its_group_nothing() {
    let world = World::new();
    world.host("echo a > f; chmod 600 f; setfacl -m u:1:rw f; echo b > shared; chmod 660 shared; mkdir copy").ok();
    world.run("", "tar c f shared | tar xp -C copy").ok();
    assert_eq!(world.host("stat -c %a copy/f copy/shared").ok(), "600\n660");
}

#[test]
fn an_unrelated_file_gets_nothing_from_one_that_was_read_before_it() {
    let code = PYTHON.call("make_unrelated_file_with_the_mode_of('f', 'key')");
    for setup in ["chmod 600 f; setfacl -m u:1:rw f".into(), format!("chmod 640 f; chgrp {} f", other_group())] {
        let world = World::new();
        world.host(&format!("set -e; echo a > f; touch -d yesterday f; {setup}")).ok();
        world.run("", &code).ok();
        assert_eq!(world.host("getfacl -s key; test $(stat -c %g key) = $(id -g)").ok(), "", "{setup}");
    }
}
