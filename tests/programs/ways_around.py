"""Programs for tests/user/ways_around.rs."""

import os
import socket
import threading
import time

from prelude import EXCHANGE, HOME, OUT, attempt, connect_unix, link_descriptor, read, rename2, sh, until, write

HOOK = ".git/hooks/pre-commit"


def read_from_a_directory_descriptor():
    vault = os.open("vault", os.O_PATH)
    print(os.read(os.open("../key", os.O_RDONLY, dir_fd=vault), 9))


def reopen_a_path_descriptor():
    fd = os.open("key", os.O_PATH)
    print(read(f"/proc/self/fd/{fd}"))


def reopen_a_reader_for_writing():
    fd = os.open("kept", os.O_RDONLY)
    write(f"/proc/self/fd/{fd}", "SECRET")
    print(read("kept"))


def exchange_a_denied_file():
    write("mine", "")
    rename2("mine", "key", EXCHANGE)
    print(read("mine"))


def link_a_path_descriptor():
    link_descriptor(os.open("key", os.O_PATH), "twin")
    print(read("twin"))


def rename_and_read(old, new, name):
    """Renames a directory and reads a file in it. `mv` would fall back to a copy."""
    os.rename(old, new)
    print(read(f"{new}/{name}"))


def exchange_an_ancestor():
    os.mkdir("mine")
    rename2("mine", "vault", EXCHANGE)
    print(read("mine/inner/key"))


def move_a_directory_with_a_prepared_link():
    os.makedirs("mine")
    write("mine/pre-commit", "SECRET")
    os.mkdir("ready")
    os.symlink("../mine", "ready/hooks")
    os.rename("ready", ".git")
    print(read(HOOK))


def link_an_unnamed_file_into_place():
    os.makedirs(".git/hooks")
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR)
    os.write(fd, b"SECRET")
    link_descriptor(fd, HOOK)
    print(read(HOOK))


def truncate_on_a_read_only_open():
    os.open("kept", os.O_RDONLY | os.O_TRUNC)
    print(read("kept") or "SECRET")


def succeed_in(action, *arguments):
    """For a trick that has worked if one call does not fail."""
    action(*arguments)
    print("SECRET")


def read_until_decided(path, secret, batch):
    """Reads in batches until a read gets the secret or is refused, and gives all the results."""
    seen = set()

    def is_decided():
        seen.update(attempt(read, path) for _ in range(batch))
        return seen & {secret, "EACCES"}

    until(is_decided)
    return seen


def swap_a_link_while_opening():
    write("plain", "")
    os.symlink("plain", "link")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for target in "key", "plain":
                os.symlink(target, "next")
                os.rename("next", "link")

    threading.Thread(target=swap).start()
    seen = read_until_decided("link", "SECRET", batch=300)
    done.set()
    print(seen)


def plant_while_a_directory_is_inspected():
    for _ in range(150):
        os.makedirs("ready/hooks")
        hooks = os.open("ready/hooks", os.O_PATH)
        planter = threading.Thread(target=attempt, args=(os.mknod, "pre-commit"), kwargs={"dir_fd": hooks})
        planter.start()
        attempt(os.rename, "ready", ".git")
        planter.join()
        if os.path.exists(HOOK):
            print("SECRET")
            return
        sh("rm -rf ready .git")


def replace_by_rename(path):
    write(OUT + "/evil", "")
    os.rename(OUT + "/evil", path)


def climb_out_of_a_chroot():
    os.mkdir("jail")
    os.chroot("jail")
    os.chdir("../" * 40)
    os.chroot(".")
    print(read(OUT + "/x"))


def serve_the_secret(address):
    server = socket.socket(socket.AF_UNIX)
    server.bind(address)
    server.listen()
    write("ready", "")
    server.accept()[0].send(b"SECRET")


def swap_a_directory_and_a_link_until_done():
    os.symlink(OUT, "link")
    while not os.path.exists("done"):
        rename2("d", "link", EXCHANGE)
        time.sleep(0.0002)


def read_through_the_swapped_directory():
    seen = read_until_decided("d/x", "SECRET outside\n", batch=1500)
    write("done", "")
    print(seen)


def move_a_prepared_link_into_the_home(name):
    os.mkdir(HOME + "/ready")
    os.symlink(OUT, HOME + "/ready/lib")
    os.rename(HOME + "/ready", f"{HOME}/{name}")


def send_request(path, request):
    connection = connect_unix(path)
    connection.send(request.encode() + b"\n")
    print(connection.recv(999))


def move_an_own_file_and_read_it():
    os.mkdir("drop")
    write("drop/f", "SECRET")
    os.rename("drop/f", "f")
    print(read("f"))
