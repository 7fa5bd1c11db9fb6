"""Programs for tests/user/network.rs."""

import contextlib
import hashlib
import os
import random
import socket
import ssl
import struct
import threading
import time

from prelude import connect, exchange, reaches, receive_all

# The servers of lab.py.
ECHO, DIGEST, CHATTER = 7, 9, 12


def connect_and_send(host, port, data):
    connection = connect(host, port)
    connection.sendall(data)
    return connection


def connect_many(host, port, count):
    return [connect(host, port) for _ in range(count)]


def send_and_close(connection, data):
    with connection:
        connection.sendall(data)


def arrives_whole(data):
    return exchange("a.example.test", DIGEST, data) == hashlib.sha256(data).hexdigest().encode()


def echo_a_long_stream_with_a_late_reader():
    """Prints whether another connection works meanwhile, and whether all the data has come back."""
    data = b"\0" + os.urandom(64 << 20)
    connection = connect("a.example.test", ECHO)

    def send():
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send).start()
    time.sleep(0.5)
    print(reaches("a.example.test"), receive_all(connection) == data)


def send_and_exit_at_once(length):
    connect("a.example.test", DIGEST).sendall(bytes(length))
    os._exit(0)


def close_with_unread_data():
    with connect("a.example.test", CHATTER) as download:
        download.send(bytes(1000))
        download.recv(1)


def handshake_in_pieces(name):
    """Connects to a.example.test, and sends a ClientHello for `name` in two records, a byte at a time."""
    raw = connect("a.example.test", 443)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = ssl.create_default_context().wrap_bio(incoming, outgoing, server_hostname=name)
    with contextlib.suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    hello = outgoing.read()[5:]
    records = [b"\x16\3\1" + struct.pack(">H", len(part)) + part for part in (hello[:100], hello[100:])]
    for byte in b"".join(records):
        raw.sendall(bytes([byte]))
        time.sleep(0.001)
    while True:
        incoming.write(raw.recv(1 << 16))
        with contextlib.suppress(ssl.SSLWantReadError):
            tls.do_handshake()
            return tls.version()


def send_datagram(host, family=socket.AF_INET):
    return socket.socket(family, socket.SOCK_DGRAM).sendto(b"a", (host, 443))


def send_broken_queries(count):
    """Each is a query for a.example.test that is cut short and has one byte changed."""
    random.seed(1)
    query = b"\0\1\1\0\0\1" + bytes(6) + b"\1a\7example\4test\0\0\1\0\1"
    resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    for _ in range(count):
        broken = bytearray(query[: random.randrange(1, 60)])
        broken[random.randrange(len(broken))] = random.choice([0, 63, 0xC0, 0xFF])
        resolver.sendto(broken, ("127.0.0.1", 53))


def stall_handshakes(count):
    connections = connect_many("a.example.test", 443, count)
    for connection in connections:
        connection.sendall(b"\x16\3")
    return connections


def look_up_names(count):
    for number in range(count):
        socket.gethostbyname(f"n{number}.example.test")
