//! The two loopbacks of a guarded network: the sandbox's and the host's.

use crate::support::lab::Lab;
use crate::support::*;

const PYTHON: Python = Python(include_str!("../programs/loopback.py"));

#[test]
fn a_server_inside_is_reached_from_the_hosts_loopback_and_from_nowhere_else() {
    let lab = Lab::new().with(PYTHON);
    let mut session = lab.session("--no-ask --guard-network").with(PYTHON);
    for (address, port) in [("127.0.0.1", 3000), ("::1", 3001), ("0.0.0.0", 3002), ("::", 3003)] {
        session.py(&format!("server = Greeter('inside', '{address}', {port})"));
        assert_eq!(session.value(&format!("greeting('localhost', {port})")), "inside");
        for host in ["127.0.0.1", "::1"] {
            lab.py(&format!("await_greeting('{host}', {port}, 'inside')"));
        }
        assert_eq!(lab.py(&format!("print(greeting('203.0.113.1', {port}))")), "ECONNREFUSED");
        session.py("server.stop()");
        lab.py(&format!("await_greeting('localhost', {port}, 'ECONNREFUSED')"));
        session.py(&format!("await_greeting('localhost', {port}, 'ECONNREFUSED')"));
    }
    // A server on another loopback address takes no port of the host's.
    session.py("server = Greeter('apart', '127.0.0.2', 3004)");
    session.py("server = Greeter('inside', '127.0.0.1', 3005)");
    lab.py("await_greeting('localhost', 3005, 'inside')");
    assert_eq!(lab.py("print(greeting('localhost', 3004))"), "ECONNREFUSED");
    assert_eq!(lab.log().len(), 0);
}

#[test]
fn a_server_on_the_hosts_loopback_is_judged_as_localhost() {
    let lab = Lab::new().with(PYTHON);
    lab.py("server = Greeter('database', '127.0.0.1', 5432)");
    lab.py("server = Greeter('cache', '::1', 6379)");
    let mut session = lab.session(&format!("--host localhost:5432 --host '*' {}", lab.answering("deny"))).with(PYTHON);
    for host in ["localhost", "127.0.0.1", "::1", "0.0.0.0", "db.localhost"] {
        assert_eq!(session.value(&format!("greeting('{host}', 5432)")), "database", "{host}");
        assert_eq!(session.value(&format!("greeting('{host}', 6379)")), "ECONNRESET", "{host}");
    }
    // A port on which nothing listens raises no question.
    assert_eq!(session.value("greeting('localhost', 8080)"), "ECONNREFUSED");
    assert_eq!(lab.hosts_asked(), ["localhost:6379"]);
    lab.host("pathward allow --host localhost:8080").ok();
    lab.py("server = Greeter('late', '127.0.0.1', 8080)");
    session.py("await_greeting('localhost', 8080, 'late')");
}

#[test]
fn two_sessions_listen_on_one_port_and_each_reaches_its_own_server() {
    let lab = Lab::new().with(PYTHON);
    let [mut first, mut second] = [(); 2].map(|()| lab.session("--no-ask --guard-network").with(PYTHON));
    first.py("server = Greeter('first', '127.0.0.1', 3000)");
    lab.py("await_greeting('localhost', 3000, 'first')");
    second.py("await_greeting('localhost', 3000, 'ECONNRESET')");
    second.py("server = Greeter('second', '127.0.0.1', 3000)");
    assert_eq!(second.value("greeting('localhost', 3000)"), "second");
    assert_eq!(first.value("greeting('localhost', 3000)"), "first");
    until("the user is told", || second.stderr().contains("port 3000 can be reached only from inside"));
    drop(first);
    lab.py("await_greeting('localhost', 3000, 'second')");
}

#[test]
fn a_name_for_the_loopback_in_the_hosts_file_leads_to_a_server_inside() {
    let lab = Lab::new().with(PYTHON);
    let mut session = lab.session("--no-ask --host app.test").with(PYTHON);
    session.py("server = Greeter('inside', '127.0.0.1', 3000)");
    assert_eq!(session.value("greeting('app.test', 3000)"), "inside");
    assert_eq!(session.value("receive_all(connect(socket.gethostname(), 3000))"), "b'inside'");
}

#[test]
fn a_client_is_still_found_when_its_port_has_just_served_for_another_port_of_the_host() {
    let lab = Lab::new().with(PYTHON);
    let mut session = lab.session(&format!("--guard-network {}", lab.answering("once"))).with(PYTHON);
    for (host, ports) in [("127.0.0.1", [5000, 5001]), ("::1", [5002, 5003])] {
        for port in ports {
            lab.py(&format!("server = Greeter('{port}', '{host}', {port})"));
            let greeting = format!("greeting_from_port(40000, '{host}', {port})");
            // The guard takes a moment to notice a new server.
            let mut said = String::new();
            until("the server is reached", || {
                said = session.value(&greeting);
                said != "ECONNREFUSED"
            });
            assert_eq!(said, port.to_string());
        }
    }
}
