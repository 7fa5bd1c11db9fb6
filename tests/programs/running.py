"""Programs for tests/user/running.rs."""

import signal
import socket
import time

from prelude import attempt, until


class Signals:
    """Notes each arrival of some signals."""

    def __init__(self, *numbers):
        self.arrived = []
        for number in numbers:
            signal.signal(number, lambda number, _: self.arrived.append(number))

    def await_all(self, count):
        until(lambda: len(self.arrived) == count)
        return sorted(self.arrived)

    def count_after_more_than(self, count):
        """Waits for another signal, and then long enough for a duplicate."""
        until(lambda: len(self.arrived) > count)
        time.sleep(0.5)
        return len(self.arrived)


def try_to_connect(port):
    print(attempt(lambda: socket.create_connection(("127.0.0.1", port)) and "connected"))
