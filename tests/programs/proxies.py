"""Programs for tests/user/proxies.rs."""

import http.client
import ssl
import time


class Poster:
    """One HTTP client, which reuses its connection unless it is told not to."""

    def __init__(self, host):
        self.client = http.client.HTTPConnection(host)

    def post(self, body):
        self.client.request("POST", "/", body)
        return self.client.getresponse().read()


def handshake_after_a_pause(raw, name):
    time.sleep(0.6)
    return ssl.create_default_context().wrap_socket(raw, server_hostname=name).version()
