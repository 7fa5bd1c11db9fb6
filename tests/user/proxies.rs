//! The guarded network behind a proxy of the user's. Only the proxy can find the names beneath `beyond.test`.

use crate::network::node_fetch;
use crate::support::lab::Lab;
use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/proxies.py"));

const PROXY: &str = "http://me:secret@proxy.company.test:3128";

fn behind_proxy(lab: &Lab, variables: &str, flags: &str) -> Peer {
    lab.peer(&format!("{variables} exec pathward run --no-ask {flags} --"))
}

#[test]
fn allowed_hosts_are_reached_through_the_proxy_unless_no_proxy_names_them() {
    let lab = Lab::new();
    lab.py("start_http_proxy()");
    let variables = format!("HTTPS_PROXY={PROXY} http_proxy={PROXY} NO_PROXY=localhost,.example.test");
    let mut session = behind_proxy(&lab, &variables, "--host a.beyond.test --host a.example.test --host a.other.test");
    for client in ["curl -s", &node_fetch()] {
        for scheme in ["http", "https"] {
            assert_eq!(session.sh(&format!("{client} {scheme}://a.beyond.test")), "a.beyond.test at 203.0.113.11");
        }
    }
    session.sh("curl -s -d posted a.beyond.test/form");
    assert_eq!(lab.take("requests"), ["GET a.beyond.test/", "POST a.beyond.test/form posted"]);
    assert_eq!(session.sh("curl -s https://a.example.test"), "a.example.test at 203.0.113.10");
    assert_eq!(lab.take("lookups"), ["a.example.test", "proxy.company.test"]);
    // Other protocols go around an HTTP proxy, as they do without the guard.
    assert_eq!(session.value("connect('a.other.test', 25).recv(9)"), "b'220 ready'");
    assert_eq!(session.sh("env | grep -c secret"), "0");
}

#[test]
fn the_proxy_is_no_way_around_the_rules() {
    let lab = Lab::new();
    lab.py("start_http_proxy()");
    let flags = "--host a.beyond.test --host proxy.company.test --host 10.9.0.10";
    let mut session = behind_proxy(&lab, &format!("ALL_PROXY={PROXY}"), flags);
    for proxy in [PROXY, &PROXY.replace("proxy.company.test", "10.9.0.10")] {
        for scheme in ["http", "https"] {
            session.sh(&format!("curl -s -x {proxy} {scheme}://b.beyond.test/"));
        }
    }
    let two = r"b'GET / HTTP/1.1\r\nHost: a.beyond.test\r\n\r\nGET http://b.beyond.test/ HTTP/1.1\r\n\r\n'";
    session.value(&format!("exchange('a.beyond.test', 80, {two})"));
    assert_eq!(session.sh(&format!("curl -s -x {PROXY} https://a.beyond.test")), "a.beyond.test at 203.0.113.11");
    assert_eq!(lab.take("requests"), ["GET a.beyond.test/"]);
}

#[test]
fn a_proxy_that_refuses_is_reported_without_its_password_and_not_gone_around() {
    let lab = Lab::new();
    lab.py("start_http_proxy()");
    let mut session = behind_proxy(&lab, &format!("HTTPS_PROXY={}", PROXY.replace("secret", "wrong")), "--host '*'");
    assert_eq!(session.sh("curl -s https://a.example.test"), "");
    assert_has(&session.stderr(), &["the proxy proxy.company.test:3128 did not connect to a.example.test:443", "40"]);
    assert!(!session.stderr().contains("wrong"));
    assert_eq!(session.sh("curl -s http://a.example.test"), "a.example.test at 203.0.113.10");
}

#[test]
fn a_socks_proxy_on_the_hosts_loopback_carries_any_protocol_and_is_itself_closed() {
    let lab = Lab::new();
    lab.py("start_socks_proxy()");
    let mut session = behind_proxy(&lab, "ALL_PROXY=socks5h://localhost:1080", "--host a.beyond.test --host localhost");
    assert_eq!(session.sh("curl -s https://a.beyond.test"), "a.beyond.test at 203.0.113.11");
    assert_eq!(session.value("connect('a.beyond.test', 25).recv(9)"), "b'220 ready'");
    assert_eq!(session.sh("curl -s -x socks5h://127.0.0.1:1080 b.beyond.test"), "");
    assert_eq!(lab.take("requests"), ["GET a.beyond.test/"]);
}

#[test]
fn a_plain_request_may_have_chunks_and_its_client_is_told_not_to_reuse_the_connection() {
    let lab = Lab::new();
    lab.py("start_http_proxy()");
    let mut session = behind_proxy(&lab, &format!("http_proxy={PROXY}"), "--host a.beyond.test").with(PYTHON);
    session.py("client = Poster('a.beyond.test')");
    for body in ["iter([b'one', b'two' * 50_000])", "b'three'"] {
        assert_eq!(session.py(&format!("print(client.post({body})[:13])")), "b'a.beyond.test'");
    }
    let expected = [format!("one{}", "two".repeat(50_000)), "three".into()];
    assert!(lab.take("requests") == expected.map(|body| format!("POST a.beyond.test/ {body}")));
}

#[test]
fn a_rule_against_an_address_holds_behind_the_proxy() {
    let lab = Lab::new();
    lab.py("start_http_proxy()");
    lab.policy("host = [{match = '*.test', connect = 'allow'}, {match = '203.0.113.10', connect = 'deny'}]");
    let mut session = behind_proxy(&lab, &format!("ALL_PROXY={PROXY}"), "--guard-network");
    session.sh("curl -s https://a.example.test https://a.other.test https://a.beyond.test");
    assert_eq!(lab.take("requests"), ["GET a.beyond.test/", "GET a.other.test/"]);
}

#[test]
fn a_tls_client_that_is_slow_to_speak_does_not_get_around_the_proxys_refusal() {
    let lab = Lab::new();
    lab.py("start_http_proxy()");
    for (variables, expected) in [("", "TLSv1.3"), (&format!("HTTPS_PROXY={PROXY}"), "ECONNRESET")] {
        let mut session = behind_proxy(&lab, variables, "--host a.example.test").with(PYTHON);
        session.py("raw = connect('a.example.test', 8443)");
        assert_eq!(session.value("handshake_after_a_pause(raw, 'a.example.test')"), expected);
    }
}

#[test]
fn the_proxy_variables_are_read_as_people_and_desktops_write_them() {
    let lab = Lab::new();
    let variables = format!("http_proxy={PROXY} https_proxy={PROXY} all_proxy=socks://localhost:1080/");
    for (list, reply) in [
        ("'localhost *.example.test'", "a.example.test at 203.0.113.10"),
        ("'<local>, a.example.test:443'", "a.example.test at 203.0.113.10"),
        ("EXAMPLE.test", "a.example.test at 203.0.113.10"),
        ("ample.test,a.example.test:80", ""),
    ] {
        let mut session = behind_proxy(&lab, &format!("{variables} no_proxy={list}"), "--host a.example.test");
        assert_eq!(session.sh("curl -s https://a.example.test"), reply, "{list}");
    }
}
