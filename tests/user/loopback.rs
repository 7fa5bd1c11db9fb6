//! The two loopbacks of a guarded network: the sandbox's and the host's.

use crate::support::lab::Lab;

/// Starts a server that says `name` to each client.
fn serve(name: &str, address: &str, port: u16) -> String {
    format!(
        "
server = socket.create_server(('{address}', {port}), family=socket.AF_INET6 if ':' in '{address}' else socket.AF_INET)
def greet(server):
    with contextlib.suppress(OSError):
        while True:
            with server.accept()[0] as client:
                client.sendall(b'{name}')
threading.Thread(target=greet, args=[server], daemon=True).start()"
    )
}

const STOP: &str = "server.shutdown(socket.SHUT_RDWR); server.close()";

fn greeting(host: &str, port: u16) -> String {
    format!("attempt(lambda: receive_all(connect('{host}', {port})).decode())")
}

fn awaiting(host: &str, port: u16, expected: &str) -> String {
    format!("until(lambda: {} == '{expected}')", greeting(host, port))
}

#[test]
fn a_server_inside_is_reached_from_the_hosts_loopback_and_from_nowhere_else() {
    let lab = Lab::new();
    let mut session = lab.session("--no-ask --guard-network");
    for (address, port) in [("127.0.0.1", 3000), ("::1", 3001), ("0.0.0.0", 3002), ("::", 3003)] {
        session.py(&serve("inside", address, port));
        assert_eq!(session.value(&greeting("localhost", port)), "inside");
        for host in ["127.0.0.1", "::1"] {
            lab.py(&awaiting(host, port, "inside"));
        }
        assert_eq!(lab.py(&format!("print({})", greeting("203.0.113.1", port))), "ECONNREFUSED");
        session.py(STOP);
        lab.py(&awaiting("localhost", port, "ECONNREFUSED"));
        session.py(&awaiting("localhost", port, "ECONNREFUSED"));
    }
    // A server on another loopback address takes no port of the host's.
    session.py(&[serve("apart", "127.0.0.2", 3004), serve("inside", "127.0.0.1", 3005)].concat());
    lab.py(&awaiting("localhost", 3005, "inside"));
    assert_eq!(lab.py(&format!("print({})", greeting("localhost", 3004))), "ECONNREFUSED");
    assert_eq!(lab.log().len(), 0);
}

#[test]
fn a_server_on_the_hosts_loopback_is_judged_as_localhost() {
    let lab = Lab::new();
    lab.py(&[serve("database", "127.0.0.1", 5432), serve("cache", "::1", 6379)].concat());
    let mut session = lab.session(&format!("--host localhost:5432 --host '*' {}", lab.answering("deny")));
    for host in ["localhost", "127.0.0.1", "::1", "0.0.0.0", "db.localhost"] {
        assert_eq!(session.value(&greeting(host, 5432)), "database", "{host}");
        assert_eq!(session.value(&greeting(host, 6379)), "ECONNRESET", "{host}");
    }
    // A port on which nothing listens raises no question.
    assert_eq!(session.value(&greeting("localhost", 8080)), "ECONNREFUSED");
    assert_eq!(lab.hosts_asked(), ["localhost:6379"]);
    lab.host("pathward allow --host localhost:8080").ok();
    lab.py(&serve("late", "127.0.0.1", 8080));
    session.py(&awaiting("localhost", 8080, "late"));
}

#[test]
fn two_sessions_listen_on_one_port_and_each_reaches_its_own_server() {
    let lab = Lab::new();
    let [mut first, mut second] = [(); 2].map(|()| lab.session("--no-ask --guard-network"));
    first.py(&serve("first", "127.0.0.1", 3000));
    lab.py(&awaiting("localhost", 3000, "first"));
    second.py(&awaiting("localhost", 3000, "ECONNRESET"));
    second.py(&serve("second", "127.0.0.1", 3000));
    assert_eq!(second.value(&greeting("localhost", 3000)), "second");
    assert_eq!(first.value(&greeting("localhost", 3000)), "first");
    crate::support::until("the user is told", || second.stderr().contains("port 3000 can be reached only from inside"));
    drop(first);
    lab.py(&awaiting("localhost", 3000, "second"));
}

#[test]
fn a_name_for_the_loopback_in_the_hosts_file_leads_to_a_server_inside() {
    let lab = Lab::new();
    let mut session = lab.session("--no-ask --host app.test");
    session.py(&serve("inside", "127.0.0.1", 3000));
    assert_eq!(session.value(&greeting("app.test", 3000)), "inside");
    assert_eq!(session.value("receive_all(connect(socket.gethostname(), 3000))"), "b'inside'");
}
