//! What the guarded network carries, and what it never lets out.

use rustix::process::Signal;

use crate::support::lab::Lab;
use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/network.py"));
const SHELL: Shell = Shell(include_str!("../programs/network.sh"));

const NOTHING: [&str; 0] = [];

/// The command that prints a page with node, and trusts the lab's certificate. The URL follows it.
pub fn node_fetch() -> String {
    format!("NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt {}", node(include_str!("../programs/fetch.js")))
}

#[test]
fn an_allowed_host_is_reached_by_curl_and_node_and_no_other_is_even_looked_up() {
    let lab = Lab::new();
    let mut session = lab.session("--no-ask --host www.example.test");
    for scheme in ["http", "https"] {
        for client in ["curl -s", &node_fetch()] {
            let reply = session.sh(&format!("{client} {scheme}://www.example.test"));
            assert_eq!(reply, "www.example.test at 203.0.113.10");
            assert!(!session.sh(&format!("{client} {scheme}://secret-data.other.test")).contains(" at "));
        }
    }
    session.sh("getent hosts more-data.other.test; getent ahosts short; getent hosts 203.0.113.11");
    assert_eq!(lab.take("lookups"), ["www.example.test"]);
    assert_eq!(lab.take("requests"), ["GET www.example.test/"]);
    assert_eq!(session.sh("env | grep -ic proxy=."), "0");
}

#[test]
fn lookups_work_under_systemd_resolved_and_its_socket_is_no_way_out() {
    let lab = Lab::new();
    lab.py("start_systemd_resolved()");
    until("it resolves", || {
        lab.host("LD_LIBRARY_PATH=$PWD getent hosts probe.example.test");
        lab.take("lookups");
        !lab.take("lookups_by_resolved").is_empty()
    });
    let mut session = lab.peer("LD_LIBRARY_PATH=$PWD exec pathward run --no-ask --host a.example.test --");
    assert_eq!(session.sh("curl -s a.example.test; getent hosts b.other.test >&-"), "a.example.test at 203.0.113.10");
    assert_eq!(lab.take("lookups_by_resolved"), ["a.example.test"]);
    assert_eq!(lab.log().len() + lab.take("lookups").len(), 0);
}

#[test]
fn git_pushes_and_clones_over_ssh() {
    let lab = Lab::new();
    lab.py("start_ssh()");
    lab.host("git init -q --bare $OUT/remote.git; git init -q; git commit -qm one --allow-empty").ok();
    let script = &SHELL.call("push_and_clone_over_ssh");
    lab.run("--no-ask --host git.example.test:443", script).fails("Could not read from remote");
    assert_eq!(lab.take("arrivals"), NOTHING);
    assert_eq!(lab.run("--no-ask --host git.example.test:22", script).ok(), "one");
}

#[test]
fn a_server_may_speak_first_and_either_side_may_close_its_half() {
    let lab = Lab::new();
    let mut session = lab.session("--host '*.example.test'").with(PYTHON);
    session.py("mail = connect('mail.example.test', 25)");
    assert_eq!(session.value("mail.makefile('rb').read()"), r"b'220 ready\r\n'");
    session.py("send_and_close(mail, b'QUIT')");
    lab.py("until(lambda: received == [4])");
    for data in ["b''", "b'GET'", r"b'\x16'", "b'line\\n' * 1000"] {
        assert_eq!(session.value(&format!("arrives_whole({data})")), "True", "{data}");
    }
}

#[test]
fn a_long_stream_arrives_whole_in_both_directions_though_its_reader_lags() {
    let lab = Lab::new();
    let script = PYTHON.call("echo_a_long_stream_with_a_late_reader()");
    assert_eq!(lab.run("--host a.example.test", &script).quiet(), "True True");
}

#[test]
fn what_a_command_sends_just_before_it_ends_is_delivered() {
    let lab = Lab::new();
    let script = PYTHON.call("send_and_exit_at_once(100_000)");
    for _ in 0..5 {
        lab.run("--host a.example.test", &script).quiet();
    }
    lab.py("until(lambda: received == [100_000] * 5)");
    lab.py("received.clear()");
    lab.run("--host a.example.test", "bash -c 'head -c 1000000 /dev/zero > /dev/tcp/a.example.test/10'").quiet();
    assert_eq!(lab.take_received(), "1000000");
}

#[test]
fn a_reset_never_becomes_a_clean_end_and_never_leaves_the_other_side_waiting() {
    let lab = Lab::new();
    let mut session = lab.session("--host a.example.test").with(PYTHON);
    for _ in 0..5 {
        session.py("upload = connect('a.example.test', 11)");
        assert_eq!(session.value("upload.sendall(bytes(200 << 20))"), "ECONNRESET");
        assert_eq!(session.value("upload.recv(9)"), "b'partial'");
        session.py("close_with_unread_data()");
        assert_eq!(lab.take_received(), "reset");
    }
}

#[test]
fn a_line_that_only_mentions_http_is_passed_on() {
    let lab = Lab::new();
    let mut session = lab.session("--host a.example.test");
    for data in
        [r#"b'{"log": "GET / HTTP/1.1"}\n'"#, r"b'10.0.0.1 - - GET / HTTP/1.1 200\n'", "b'SET key ' + b'a' * 70_000"]
    {
        assert_eq!(session.value(&format!("exchange('a.example.test', 7, {data}) == {data}")), "True", "{data}");
    }
}

#[test]
fn the_site_that_a_client_names_is_judged_even_if_it_comes_in_pieces() {
    let lab = Lab::new();
    let mut session = lab.session("--no-ask --host a.example.test --host b.example.test").with(PYTHON);
    let handshakes = ["a", "b", "c"].map(|name| session.value(&format!("handshake_in_pieces('{name}.example.test')")));
    assert_eq!(handshakes, ["TLSv1.3", "TLSv1.3", "ECONNRESET"]);
    assert_eq!(session.sh("curl -s -H 'Host: b.example.test' a.example.test"), "b.example.test at 203.0.113.10");
    assert_eq!(session.sh("curl -s -H 'Host: d.example.test' a.example.test"), "");
    assert_eq!(lab.take("requests"), ["GET b.example.test/"]);
    assert_has(&session.sh("pathward why"), &["`c.example.test:443`", "`d.example.test:80`"]);
}

#[test]
fn a_name_is_judged_as_typed_and_then_resolved_as_it_would_be_outside() {
    let lab = Lab::new();
    let flags = "--no-ask --host Listed.Test. --host '*.example.test' --host short --host 2001:db8::10";
    let mut session = lab.session(flags);
    for (url, address) in [
        ("listed.test", "203.0.113.11"),
        ("WWW.Example.TEST.", "203.0.113.10"),
        ("short", "203.0.113.10"),
        ("six.example.test", "2001:db8::10"),
        ("[2001:db8::10]", "2001:db8::10"),
    ] {
        assert_eq!(session.sh(&format!("curl -sg {url} | cut -d ' ' -f 3")), address, "{url}");
    }
    lab.py("addresses['*.example.test'] = ['203.0.113.99', '203.0.113.11']");
    assert_eq!(session.sh("curl -s www.example.test"), "www.example.test at 203.0.113.11");
    assert_eq!(session.value("reaches('unknown.example.test')"), "False");
    assert_eq!(lab.log().len(), 0);
    // A rule on a name says nothing of its address.
    assert_eq!(session.py("print(reaches('203.0.113.11'), reaches('::ffff:203.0.113.11'))"), "False False");
}

#[test]
fn a_name_that_leads_to_a_private_address_needs_a_rule_without_a_wildcard() {
    let lab = Lab::new();
    lab.py("listen(7, echo)");
    let names = ["intranet", "loopback", "own", "www"].map(|name| format!("reaches('{name}.example.test')")).join(", ");
    let mut session = lab.session("--no-ask --host '*'");
    assert_eq!(session.py(&format!("print({names})")), "False False False True");
    assert_has(&session.sh("pathward why"), &["the private address 10.9.0.10"]);
    lab.py("addresses['*.example.test'] = ['10.9.0.10']");
    lab.py("arrivals.clear()");
    assert_eq!(session.py("print(reaches('www.example.test'), reaches('10.9.0.10'))"), "False False");
    assert_eq!(lab.take("arrivals"), NOTHING);
    let flags = "--host 10.9.0.0/16 --host loopback.example.test:7 --host own.example.test --host '*'";
    assert_eq!(lab.run(flags, &python(&format!("print({names})"))).quiet(), "True True True True");
}

#[test]
fn nothing_but_tcp_leaves_and_the_rest_fails_at_once() {
    let lab = Lab::new();
    let mut session = lab.session("--host '*'").with(PYTHON);
    for (target, result) in [
        ("'a.example.test'", "EPERM"),
        ("'203.0.113.10'", "EPERM"),
        ("'2001:db8::10', socket.AF_INET6", "EPERM"),
        ("'127.0.0.1'", "1"),
    ] {
        assert_eq!(session.value(&format!("send_datagram({target})")), result, "{target}");
    }
    assert_has(&session.sh("/usr/sbin/nft flush ruleset; ip link set lo down"), &["Operation not permitted"]);
    assert_eq!(session.value("reaches('a.example.test')"), "True");
}

#[test]
fn a_program_with_a_resolver_of_its_own_is_answered_inside() {
    let lab = Lab::new();
    let mut session = lab.session("--host a.example.test");
    let usual = session.value("socket.gethostbyname('a.example.test')");
    let resolve = node(include_str!("../programs/resolve.js"));
    assert_eq!(session.sh(&format!("{resolve} 203.0.113.10 a.example.test")), usual);
    assert_eq!(session.sh("RES_OPTIONS=use-vc getent ahostsv4 a.example.test | cut -d ' ' -f 1 | uniq"), usual);
    assert_eq!(lab.take("lookups"), NOTHING);
}

#[test]
fn malformed_dns_tls_and_http_get_a_closed_connection_and_the_session_goes_on() {
    let lab = Lab::new();
    let mut session = lab.session("--host a.example.test").with(PYTHON);
    for (host, port, data) in [
        ("127.0.0.1", 53, r"b'\0\5junk!'"),
        ("127.0.0.1", 53, r"b'\xff\xff' + bytes(5000)"),
        ("127.0.0.1", 880, r"b'\0\1\2'"),
        ("a.example.test", 9, r"b'\x16\3\1\0\5\2\0\0\1\0'"),
        ("a.example.test", 9, r"b'GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n'"),
        ("a.example.test", 9, r"b'GET / HTTP/1.1\r\nHost: \x1b[2J\r\n\r\n'"),
        ("a.example.test", 9, r"b'GET / HTTP/1.1\r\nA: ' + b'a' * 70_000"),
        ("a.example.test", 9, r"b'GET /' + b'a' * 70_000 + b' HTTP/1.1\r\nHost: b.other.test\r\n\r\n'"),
    ] {
        assert_eq!(session.value(&format!("exchange('{host}', {port}, {data})")), "ECONNRESET", "{data}");
    }
    session.py("send_broken_queries(3000)");
    session.py("stalled = stall_handshakes(20)");
    assert_eq!(session.value("reaches('a.example.test')"), "True");
    assert_has(&session.stderr(), &["a connection to a.example.test:9 was reset", "malformed"]);
    assert!(!session.stderr().contains("panic"), "{}", session.stderr());
}

#[test]
fn connections_past_the_limit_are_refused_until_others_end() {
    let lab = Lab::new();
    let mut session = lab.peer("ulimit -n 400; exec pathward run --host a.example.test --").with(PYTHON);
    session.py("held = connect_many('a.example.test', 7, 100)");
    assert_eq!(session.py("print(all(map(echoes, held)), reaches('a.example.test'))"), "True False");
    assert_eq!(session.sh("echo files work > a; cat a"), "files work");
    assert_has(&session.stderr(), &["100 connections are open"]);
    session.py("held.pop().close()");
    session.py("until(lambda: reaches('a.example.test'))");
}

#[test]
fn names_past_the_limit_fail_at_once_and_the_known_ones_stay() {
    let lab = Lab::new();
    let mut session = lab.session("--host '*.example.test'").with(PYTHON);
    session.py("look_up_names(16_384)");
    assert_eq!(session.sh("getent hosts new.example.test; echo $?"), "2");
    assert_eq!(session.value("reaches('n7.example.test')"), "True");
    assert_has(&session.stderr(), &["16384 names"]);
}

#[test]
fn nothing_gets_out_while_the_guard_is_stopped_and_its_death_ends_the_connections() {
    let lab = Lab::new();
    let mut session = lab.session("--host 203.0.113.10").with(PYTHON);
    session.py(r"held = connect_and_send('203.0.113.10', 10, b'\0')");
    lab.py("until(lambda: arrivals == [10])");
    let guard = rustix::process::Pid::from_raw(lab.status()["pid"].as_i64().unwrap() as i32).unwrap();
    rustix::process::kill_process(guard, Signal::STOP).unwrap();
    session.py(r"late = connect_and_send('203.0.113.10', 7, b'\0')");
    session.py("held.sendall(b'more')");
    assert_eq!(session.value("select.select([late], [], [], 0.5)[0]"), "[]");
    rustix::process::kill_process(guard, Signal::KILL).unwrap();
    until("the session ends", || session.child.try_wait().unwrap().is_some());
    assert_eq!(lab.take_received(), "reset");
    assert_eq!(lab.take("arrivals"), ["10"]);
}

#[test]
fn the_command_does_not_start_if_the_network_cannot_be_guarded() {
    let lab = Lab::new();
    lab.host("HTTPS_PROXY=ftp://proxy.company.test pathward run --guard-network -- touch ran").fails("your proxy");
    lab.py("write('/proc/sys/user/max_net_namespaces', '0')");
    let refused = lab.run("--guard-network", "touch ran").fails("max_net_namespaces");
    assert!(refused.code == 125 && !lab.path("ran").exists(), "{refused:?}");
    lab.run("", "touch ran").ok();
}

#[test]
fn without_nftables_proxy_variables_lead_to_the_same_rules_and_nothing_else_gets_out() {
    let lab = Lab::new();
    let mut session = lab.peer("PATHWARD_DISABLE=nftables exec pathward run --no-ask --host a.example.test --");
    assert_has(&session.stderr(), &["only programs that honour proxy variables", "`nftables`"]);
    for scheme in ["http", "https"] {
        assert_eq!(session.sh(&format!("curl -s {scheme}://a.example.test")), "a.example.test at 203.0.113.10");
        assert_has(&session.sh(&format!("curl -fsS {scheme}://b.example.test")), &["403"]);
    }
    assert!(!session.sh("curl -s a.example.test b.example.test").contains("b.example.test at"));
    assert_eq!(session.value("connect('a.example.test', 7)"), "ENETUNREACH");
    assert_eq!(lab.take("lookups"), ["a.example.test"]);
    assert_has(&lab.host("PATHWARD_DISABLE=nftables pathward doctor").stdout, &["a guarded network is limited"]);
    assert_has(&lab.host("pathward doctor").stdout, &["nftables works"]);
}
