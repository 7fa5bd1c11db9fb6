"""Programs for tests/user/hosts.rs."""

from prelude import connect, libc, reaches

PR_SET_DUMPABLE = 4


def connect_to_each(hosts, port):
    return [connect(host, port) for host in hosts]


def send_and_give_up(host, port, times):
    for _ in range(times):
        with connect(host, port) as connection:
            connection.send(b"hello")


def reaches_with_hidden_descriptors(host):
    libc.prctl(PR_SET_DUMPABLE, 0)
    return reaches(host)
