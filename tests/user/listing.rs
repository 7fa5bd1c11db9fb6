//! Under `run`, opening a directory takes no request, and the kernel serves its cached listings to every caller.

use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/listing.py"));
const SHELL: Shell = Shell(include_str!("../programs/listing.sh"));

/// The kernel keeps no listing of a directory that has changed in the last two seconds.
fn let_settle(world: &World) {
    world.host("sleep 2.1").ok();
}

/// Lists a directory until that takes no more requests.
fn have_kept(world: &World, inside: &mut Peer, directory: &str) {
    until("a kept listing", || {
        let before = world.requests(directory);
        inside.py(&format!("list_and_pause({directory:?})"));
        world.requests(directory) == before
    });
}

#[test]
fn a_kept_listing_follows_the_host_with_no_open_and_at_once_after_one() {
    let changes = [
        ("touch d/b", "['a', 'b']"),
        ("rm d/a", "[]"),
        ("mv d/a d/b", "['b']"),
        ("chmod 0 d", "EACCES"),
        ("chmod 0 .", "EACCES"),
        ("mv d $OUT/moved$$; mkdir d", "[]"),
    ];
    let world = World::new();
    world.write("file", "");
    for number in 0..12 {
        world.write(&format!("{number}/d/a"), "");
    }
    let_settle(&world);
    let mut inside = world.traced_session("", "").with(PYTHON);
    for (number, (change, expected)) in changes.iter().cycle().take(12).enumerate() {
        have_kept(&world, &mut inside, &format!("{number}/d"));
        world.host_at(&number.to_string(), change).ok();
        let listing = format!("sorted(os.listdir('{number}/d'))");
        if number < changes.len() {
            until(change, || inside.value(&listing) == *expected);
        } else {
            assert_eq!(inside.value(&format!("read('file') or {listing}")), *expected, "{change}");
        }
    }
}

#[test]
fn a_listing_that_is_not_free_to_all_is_judged_each_time() {
    let world = World::new();
    world.host("mkdir free denied asked mine; touch free/a denied/SECRET asked/a mine/a").ok();
    world.policy(
        "[[path]]\nmatch = 'denied'\nlist = 'deny'\n[[path]]\nmatch = 'asked'\nlist = 'ask'\n\
         [[path]]\nmatch = 'mine'\nagent = 'helper'\nlist = 'deny'",
    );
    let_settle(&world);
    for features in ["", "noopendir"] {
        let mut inside = world.traced_session(features, &world.answering("once"));
        for _ in 0..3 {
            assert_eq!(inside.value("[os.listdir('free'), os.listdir('mine')]"), "[['a'], ['a']]");
            assert_eq!(inside.value("os.listdir('denied')"), "EACCES");
            let said = inside.sh("pathward run --agent helper -- ls free mine");
            assert_has(&said, &["free:\na", "Permission denied"]);
            assert!(!said.contains("mine:\na"), "{said}");
        }
        world.answering("once");
        assert_eq!(inside.sh("ls asked"), "a");
        assert_eq!(world.questions().len(), 1);
        world.answering("deny");
        until("the answer's end", || inside.sh("ls asked").contains("Permission denied"));
        world.questions();
    }
}

#[test]
fn a_kept_listing_ends_with_a_new_rule_or_a_move_beneath_one() {
    let world = World::new();
    world.host("mkdir -p a b up/c; touch a/f b/f b/g up/c/f").ok();
    let_settle(&world);
    let mut inside = world.traced_session("", "").with(PYTHON);
    for directory in ["a", "b"] {
        have_kept(&world, &mut inside, directory);
    }
    world.policy("[[path]]\nmatch = ['a', 'down/c']\nlist = 'deny'\n[[path]]\nmatch = 'b/g'\nhide = true");
    until("the new rules", || inside.value("(attempt(os.listdir, 'a'), os.listdir('b'))") == "('EACCES', ['f'])");
    have_kept(&world, &mut inside, "up/c");
    inside.py("held = os.open('up/c', 0)");
    world.host("mv up down").ok();
    inside.py("read('b/f')");
    assert_eq!(inside.value("(attempt(os.listdir, held), attempt(os.listdir, 'down/c'))"), "('EACCES', 'EACCES')");
}

#[test]
fn each_name_comes_once_while_a_large_directory_is_emptied_or_many_are_read_by_turns() {
    let world = World::new();
    world.host("mkdir big; cd big; seq -f 'a-rather-long-name-%g' 3000 | xargs touch").ok();
    let_settle(&world);
    let mut inside = world.traced_session("", "--no-history").with(PYTHON);
    for is_kept in [false, true] {
        if is_kept {
            have_kept(&world, &mut inside, "big");
        }
        assert_eq!(inside.value("count_names_by_turns('big', readers=3)"), "[3000, 3000, 3000]");
    }
    assert_eq!(inside.value("(remove_while_listing('big'), os.listdir('big'))"), "(3000, [])");
}

#[test]
fn a_refused_caller_never_gets_the_listing_that_others_are_reading() {
    let world = World::new();
    world.write("mine/SECRET", "");
    world.policy("[[path]]\nmatch = 'mine'\nagent = 'helper'\nlist = 'deny'");
    let list = PYTHON.call("print_distinct_listings('mine', seconds=6)");
    world.run("", &SHELL.call(&format!("beside_helpers {list}"))).ok();
    assert_eq!(world.host("sort -u allowed*; sort -u refused*").ok(), "['SECRET']\nEACCES");
}

#[test]
fn neither_a_move_nor_an_unfinished_listing_spares_later_ones_their_question() {
    let world = World::new();
    world.host("mkdir asked m; touch m/f asked/g").ok();
    world.policy("[[path]]\nmatch = 'asked'\nlist = 'ask'");
    let mut inside = world.session(&world.answering("once")).with(PYTHON);
    inside.py("list_one_entry('asked')");
    world.answering("deny");
    inside.py("time.sleep(2.5)");
    inside.py("os.listdir('m')");
    assert_eq!(inside.value("os.listdir('asked')"), "EACCES");
    world.host("mv m asked").ok();
    inside.py("read('asked/g')");
    inside.py("attempt(os.listdir, 'asked/m')");
    assert_eq!(inside.value("os.listdir('asked/m')"), "EACCES");
}
