"""A small internet for the tests of the guarded network. Nothing in it has a way to the real one.

It must be imported in new user, mount and network namespaces, which then stand for the user's machine. A second
network namespace, at the other end of a cable, holds the servers.
"""

import contextlib
import ctypes
import fnmatch
import hashlib
import http.server
import os
import resource
import socket
import ssl
import struct
import subprocess
import threading
import time

CLONE_NEWNET = 0x40000000
HOME = os.environ["HOME"]
TOP = os.path.join(os.path.dirname(HOME), "lab")
ECHO, DIGEST, SLOW, ABORT, CHATTER, SSH, BANNER, PROXY = 7, 9, 10, 11, 12, 22, 25, 3128

# The addresses of each name. The first pattern that matches counts.
addresses = {
    "own.example.test": ["203.0.113.1"],
    "loopback.example.test": ["127.0.0.1"],
    "intranet.example.test": ["10.9.0.10"],
    "six.example.test": ["2001:db8::10"],
    "unknown.*": [],
    "*.beyond.*": [],
    "*.example.test": ["203.0.113.10"],
    "*.other.test": ["203.0.113.11"],
    "proxy.company.test": ["10.9.0.10"],
}
# Only the proxy can find these.
BEYOND_THE_PROXY = {"*.beyond.test": ["203.0.113.11"]}
# What has left the user's machine: the names that were looked up, the ports that were reached, and HTTP requests.
lookups, lookups_by_resolved, arrivals, requests = [], [], [], []
# What the servers that count have got from each client: a length, or the word "reset".
received = []

libc = ctypes.CDLL(None, use_errno=True)


def print_and_clear(entries):
    """Prints the distinct entries of one of the lists above, in order, and empties it."""
    print(*sorted(set(entries)), sep="\n")
    entries.clear()


def run(script):
    environment = dict(os.environ, PATH=os.environ["PATH"] + ":/usr/sbin:/sbin")
    subprocess.run(["sh", "-ec", script], check=True, cwd=TOP, env=environment, stdin=subprocess.DEVNULL, stdout=2)


def spawn(*command):
    """Starts a server that ends with this process."""
    subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], cwd=TOP, stdin=subprocess.DEVNULL, stdout=2)


def background(action, *arguments):
    threading.Thread(target=action, args=arguments, daemon=True).start()


def enter(namespace):
    assert libc.setns(namespace, CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


@contextlib.contextmanager
def on_internet():
    """Sockets, threads and processes that are made meanwhile stay at the far end of the cable."""
    enter(internet)
    yield
    enter(machine)


def make_etc():
    """Names are resolved as under systemd-resolved: through a link into /run, and a stub on the loopback."""
    run("""
        cp -RP /etc etc 2> /dev/null || true
        mount --bind etc /etc
        mount -t tmpfs -o mode=755 tmpfs /run
        mkdir -p /run/systemd/resolve
        printf 'nameserver 127.0.0.53\\noptions edns0 trust-ad\\nsearch example.test\\n' \\
            > /run/systemd/resolve/stub-resolv.conf
        ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
        printf 'passwd: files\\nhosts: files resolve [!UNAVAIL=return] dns\\n' > /etc/nsswitch.conf
        printf '127.0.0.1 localhost\\n::1 localhost\\n203.0.113.11 listed.test\\n127.0.0.1 app.test\\n' > /etc/hosts
        echo "tester:x:$(id -u):$(id -g)::$HOME:/bin/sh" > /etc/passwd
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab \\
            -keyout key -out certificate \\
            -addext 'subjectAltName=DNS:*.example.test,DNS:*.other.test,DNS:*.beyond.test' 2> /dev/null
        cp certificate /etc/ssl/certs/ca-certificates.crt
    """)


def lay_cable():
    global machine, internet
    machine = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
    internet = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    run(f"ip link add far type veth peer name near netns /proc/{os.getpid()}/fd/{machine}")
    bring_up("far", ["203.0.113.10/24", "203.0.113.11/24", "10.9.0.10/24", "2001:db8::10/64 nodad"])
    enter(machine)
    bring_up("near", ["203.0.113.1/24", "10.9.0.1/24", "2001:db8::1/64 nodad"])


def bring_up(device, own_addresses):
    steps = [f"address add {address} dev {device}" for address in own_addresses]
    # Without an address of its own for the link, IPv6 has nothing to wait for.
    steps += [f"link set {device} addrgenmode none", f"link set {device} up", "link set lo up"]
    run("ip -batch - << END\n" + "\n".join(steps) + "\nEND")


def resolve(resolver, tables, log):
    while True:
        query, client = resolver.recvfrom(2000)
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name, kind = ".".join(labels), query[at + 2]
        log.append(name)
        found = [listed for table in tables for pattern, listed in table.items() if fnmatch.fnmatch(name, pattern)]
        family = socket.AF_INET if kind == 1 else socket.AF_INET6
        packed = [socket.inet_pton(family, one) for one in (found or [[]])[0] if (":" in one) == (kind != 1)]
        answers = [struct.pack(">HHHIH", 0xC00C, kind, 1, 0, len(one)) + one for one in packed]
        header = query[:2] + struct.pack(">5H", 0x8180 if found and found[0] else 0x8183, 1, len(answers), 0, 0)
        resolver.sendto(header + query[12 : at + 5] + b"".join(answers), client)


def start_resolver(tables, log, address="127.0.0.53"):
    resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    resolver.bind((address, 53))
    background(resolve, resolver, tables, log)


def listen(port, handle, address="::"):
    """Serves each connection to the port on a thread of its own."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::", backlog=4096)

    def serve(connection):
        with connection, contextlib.suppress(OSError):
            handle(connection)

    def accept():
        while True:
            connection, _ = listener.accept()
            arrivals.append(port)
            background(serve, connection)

    background(accept)


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def digest(connection):
    """Replies only when the client has closed its half."""
    hashed, length = hashlib.sha256(), 0
    while data := connection.recv(1 << 20):
        hashed.update(data)
        length += len(data)
    received.append(length)
    connection.sendall(hashed.hexdigest().encode())


def banner(connection):
    """Speaks first, closes its half, and then still listens."""
    connection.sendall(b"220 ready\r\n")
    connection.shutdown(socket.SHUT_WR)
    received.append(len(connection.makefile("rb").read()))


def count(connection, pause=0):
    length = 0
    try:
        while data := connection.recv(1 << 14):
            length += len(data)
            time.sleep(pause)
    except ConnectionResetError:
        length = "reset"
    received.append(length)


def slow(connection):
    count(connection, 0.008)


def abort(connection):
    """Says something, reads nothing, and then resets the connection."""
    connection.sendall(b"partial")
    time.sleep(0.2)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def chatter(connection):
    """Sends without a pause. Only the first call after a reset fails with that error, so both report it."""
    connection.setblocking(False)
    try:
        while True:
            with contextlib.suppress(BlockingIOError):
                connection.send(bytes(1 << 16))
            with contextlib.suppress(BlockingIOError):
                if not connection.recv(1 << 16):
                    return received.append("end")
    except ConnectionResetError:
        received.append("reset")


class Web(http.server.BaseHTTPRequestHandler):
    """Serves the files in `www`. The path / gives the site's name and the server's address."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        requests.append(f"{self.command} {self.headers['Host']}{self.path} {body.decode()}".strip())
        own = self.connection.getsockname()[0].removeprefix("::ffff:")
        path = f"{TOP}/www{self.path}"
        status, kind, content = 404, "text/plain", b""
        if self.path == "/":
            status, content = 200, f"{self.headers['Host']} at {own}\n".encode()
        elif os.path.exists(path):
            with open(path + "index.html" * path.endswith("/"), "rb") as file:
                status, kind, content = 200, "text/html", file.read()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def web(connection):
    Web(connection, connection.getpeername(), None)


def secure_web(connection):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{TOP}/certificate", f"{TOP}/key")
    with context.wrap_socket(connection, server_side=True) as wrapped:
        web(wrapped)


def sshd(connection):
    options = [f"HostKey={TOP}/host", f"AuthorizedKeysFile={HOME}/proj/deploy.pub", "StrictModes=no"]
    command = ["/usr/sbin/sshd", "-i", "-f", "/dev/null", *(f"-o{option}" for option in options)]
    subprocess.run(command, stdin=connection, stdout=connection, check=False)


def await_port(address, port):
    for _ in range(3000):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection((address, port)):
            return
        time.sleep(0.01)
    raise TimeoutError(f"nothing came to listen on port {port}")


def start_ssh():
    """Lets in the key `deploy` in the workspace."""
    run("""
        ssh-keygen -q -t ed25519 -N '' -f host
        ssh-keygen -q -t ed25519 -N '' -f ~/proj/deploy
        echo "*.test $(cat host.pub)" > /etc/ssh/ssh_known_hosts
    """)
    with on_internet():
        listen(SSH, sshd)


def start_systemd_resolved():
    """Puts the real thing, and its module for the C library, in front of the machine's resolver."""
    unpacked = "/var/tmp/pathward-packages/resolved"
    run(f"""
        cp $(find {unpacked} -name systemd-resolved -type f -executable) \\
            $(find {unpacked} -name 'lib*.so' -o -name '*.so.2') ~/proj
        mkdir -p /etc/systemd
        printf '[Resolve]\\nDNS=203.0.113.10\\nFallbackDNS=\\nDNSStubListener=no\\nLLMNR=no\\nDNSSEC=no\\n' \\
            > /etc/systemd/resolved.conf
    """)
    with on_internet():
        start_resolver([addresses], lookups_by_resolved, "203.0.113.10")
    spawn("env", f"LD_LIBRARY_PATH={HOME}/proj", f"{HOME}/proj/systemd-resolved")


def start_socks_proxy():
    """It listens on the machine's port 1080."""
    start_ssh()
    spawn("ssh", "-i", f"{HOME}/proj/deploy", "-N", "-D", "1080", "proxy.company.test")
    await_port("127.0.0.1", 1080)


def start_http_proxy():
    """It wants the user `me` with the password `secret`, and tunnels only to port 443."""
    with open(f"{TOP}/tinyproxy.conf", "w") as settings:
        settings.write(f"Port {PROXY}\nConnectPort 443\nBasicAuth me secret\nLogLevel Critical\n")
    with on_internet():
        spawn("tinyproxy", "-d", "-c", "tinyproxy.conf")
    await_port("10.9.0.10", PROXY)


# The servers hold more connections at once than the usual soft limit on descriptors allows.
_, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
os.makedirs(f"{TOP}/www")
make_etc()
lay_cable()
start_resolver([addresses], lookups)
with on_internet():
    start_resolver([BEYOND_THE_PROXY, addresses], [])
    plain = {ECHO: echo, DIGEST: digest, SLOW: slow, ABORT: abort, CHATTER: chatter, BANNER: banner}
    for port, handler in {**plain, 80: web, 443: secure_web, 8443: secure_web}.items():
        listen(port, handler)
