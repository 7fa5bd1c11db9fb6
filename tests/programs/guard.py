"""Programs for tests/user/guard.rs."""

import multiprocessing

from prelude import attempt, connect_unix, read, until


def reply_to_the_last_of_many_connections(count):
    connections = [connect_unix("/dev/pathward/query") for _ in range(count)]
    return connections[-1].recv(999)


def hoard(pipe):
    """Opens a file many times, reports whether descriptors ran out, and holds them until it is told to end."""
    files = [attempt(open, "f") for _ in range(150)]
    pipe.send("EMFILE" in files)
    pipe.recv()


def exhaust_the_guards_descriptors():
    """Two hoarders each stay within their own limit. Prints who ran out, once reading works again."""
    pipes = [multiprocessing.Pipe() for _ in range(2)]
    ran_out = []
    for near, far in pipes:
        multiprocessing.Process(target=hoard, args=[far]).start()
        ran_out.append(near.recv())
    for near, _ in pipes:
        near.send(None)
    until(lambda: attempt(read, "f") == "fine")
    print(ran_out)
