#!/usr/bin/env python3
"""Measures what the guarded network costs, against the same client with no guard, in the same run.

usage: scripts/bench.sh network

It runs in a network namespace of its own, in which NAME leads to the loopback. With an argument, it is the client.
"""

import json
import resource
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

NAME = "server.test"
ECHO, SINK, SOURCE = 7001, 7002, 7003
STREAM_BYTES = 2 << 30
ROUNDS = 7
WRAPPERS = {
    "no guard": "",
    "by a rule": f"pathward run --host {NAME} --host localhost --",
    "by a grant": "pathward run --guard-network --",
}


def send_stream(connection: socket.socket) -> None:
    piece = bytes(1 << 20)
    for _ in range(STREAM_BYTES // len(piece)):
        connection.sendall(piece)
    connection.shutdown(socket.SHUT_WR)


def receive_stream(connection: socket.socket) -> None:
    buffer, total = bytearray(1 << 20), 0
    while length := connection.recv_into(buffer):
        total += length
    assert total == STREAM_BYTES


def serve(listener: socket.socket) -> None:
    held = []
    while True:
        connection, _ = listener.accept()
        port = listener.getsockname()[1]
        if port == SINK:
            receive_stream(connection)
        elif port == SOURCE:
            send_stream(connection)
        elif connection.send(word := connection.recv(1)) and word == b"\1":
            held.append(connection)
            continue
        connection.close()


def greet(host: str, word: bytes) -> socket.socket:
    connection = socket.create_connection((host, ECHO))
    connection.send(word)
    assert connection.recv(1) == word
    return connection


def connecting(host: str) -> float:
    """The median milliseconds for a lookup, a connection, one byte each way and the close."""
    times = []
    for _ in range(500):
        start = time.perf_counter()
        greet(host, b"\0").close()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def streaming(port: int) -> float:
    """In MB/s."""
    start = time.perf_counter()
    with socket.create_connection((NAME, port)) as connection:
        if port == SINK:
            send_stream(connection)
            connection.recv(1)
        else:
            receive_stream(connection)
    return STREAM_BYTES / 1e6 / (time.perf_counter() - start)


def client(work: str) -> None:
    if work == "hold":
        held = [greet(NAME, b"\1") for _ in range(1000)]
        print(len(held), flush=True)
        sys.stdin.read()
    else:
        print(streaming(int(work)) if work.isdigit() else connecting(work))


def client_command(wrapper: str, work: str) -> list[str]:
    return [*wrapper.split(), sys.executable, "client.py", work]


def spread(figures: list[float], digits: int) -> str:
    return "{:.{digits}f} ({:.{digits}f} to {:.{digits}f})".format(statistics.median(figures), min(figures), max(figures), digits=digits)


def compare(name: str, work: str, digits: int) -> None:
    rounds = [[float(subprocess.check_output(client_command(wrapper, work))) for wrapper in WRAPPERS.values()] for _ in range(ROUNDS)]
    print(f"| {name} | " + " | ".join(spread(list(figures), digits) for figures in zip(*rounds)) + " |", flush=True)


def memory() -> None:
    with subprocess.Popen(client_command(WRAPPERS["by a rule"], "hold"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout and int(holder.stdout.readline()) == 1000
        guard = json.loads(subprocess.check_output(["pathward", "status", "--json"]))["sessions"][0]["pid"]
        peak = int(Path(f"/proc/{guard}/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"1,000 open connections: the whole guard peaks at {peak / 1000:.0f} MB")


def startup() -> None:
    def milliseconds(flags: list[str]) -> float:
        start = time.perf_counter()
        subprocess.run(["pathward", "run", *flags, "--", "true"], check=True)
        return (time.perf_counter() - start) * 1000

    plain, guarded = map(statistics.median, zip(*[(milliseconds([]), milliseconds(["--guard-network"])) for _ in range(100)]))
    print(f"start and exit: {guarded:.1f} ms, against {plain:.1f} ms with an open network")


def main() -> None:
    Path("client.py").write_text(Path(__file__).read_text())
    for port in ECHO, SINK, SOURCE:
        threading.Thread(target=serve, args=[socket.create_server(("127.0.0.1", port))], daemon=True).start()
    for host in NAME, "localhost":
        subprocess.run(["pathward", "allow", "--always", "--host", host], check=True, stdout=subprocess.DEVNULL)
    print("| work | " + " | ".join(WRAPPERS) + " |\n|---|---|---|---|")
    compare("a connection to a name, in ms", NAME, 2)
    compare("a connection to the host's loopback, in ms", "127.0.0.1", 2)
    compare("sending, in MB/s", str(SINK), 0)
    compare("receiving, in MB/s", str(SOURCE), 0)
    memory()
    startup()


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if sys.argv[1:]:
        client(sys.argv[1])
    else:
        main()
