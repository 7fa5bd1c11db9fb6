"""Programs for tests/user/loopback.rs."""

import contextlib
import socket
import threading

from prelude import attempt, connect, receive_all, until


class Greeter:
    """A server that says its name to each client."""

    def __init__(self, name, address, port):
        self.name = name
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.listener = socket.create_server((address, port), family=family)
        threading.Thread(target=self.greet_all, daemon=True).start()

    def greet_all(self):
        with contextlib.suppress(OSError):
            while True:
                with self.listener.accept()[0] as client:
                    client.sendall(self.name.encode())

    def stop(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def greeting(host, port):
    """The name of the server there, or of the error."""
    return attempt(lambda: receive_all(connect(host, port)).decode())


def await_greeting(host, port, expected):
    until(lambda: greeting(host, port) == expected)


def greeting_from_port(own_port, host, port):
    """As `greeting`, from a chosen port. The kernel may choose the same one for connections to different servers."""
    client = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    client.bind(("", own_port))
    client.connect((host, port))
    return receive_all(client).decode()
