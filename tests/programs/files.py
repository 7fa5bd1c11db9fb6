"""Programs for tests/user/files.rs."""

import fcntl
import mmap
import os
import socket
import subprocess
import time

from prelude import EXCHANGE, NOREPLACE, attempt, connect_unix, link_descriptor, read, rename2, sh, write


def after_watching_starts(case):
    time.sleep(0.05)
    case()


def a_read_only_file_can_be_written_by_its_creator():
    fd = os.open("f", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o444)
    os.write(fd, b"hello")
    os.ftruncate(fd, 4)
    fcntl.lockf(fd, fcntl.LOCK_EX)
    print(read("f"), attempt(write, "f", "x"))


def hard_links_are_one_file():
    write("a", "one")
    os.link("a", "b")
    write("b", "three")
    print(read("a"), os.stat("a").st_nlink, os.path.samefile("a", "b"))
    os.rename("a", "b")
    os.unlink("b")
    time.sleep(0.2)
    print(read("a"), os.stat("a").st_nlink)


def renames_take_their_flags():
    write("a", "A")
    write("b", "B")
    os.mkdir("d")
    write("d/f", "F")
    print(attempt(rename2, "a", "b", NOREPLACE))
    rename2("a", "b", EXCHANGE)
    rename2("a", "d", EXCHANGE)
    print(read("b"), read("d"), read("a/f"))


def open_files_outlive_their_names():
    removed, replaced = open("f", "w+"), open("g", "w+")
    os.unlink("f")
    write("h", "new")
    os.rename("h", "g")
    for file in removed, replaced:
        file.write("old")
        file.flush()
        os.fchmod(file.fileno(), 0o600)
        print(read(f"/proc/self/fd/{file.fileno()}"), os.fstat(file.fileno()).st_nlink)
    os.mkdir("d")
    os.chdir("d")
    os.rmdir("../d")
    print(os.stat(".").st_nlink, os.listdir("."))


def an_unnamed_file_can_be_linked():
    fd = os.open(".", os.O_TMPFILE | os.O_RDWR, 0o640)
    os.write(fd, b"x")
    print(os.listdir())
    link_descriptor(fd, "f")
    os.write(fd, b"y")
    print(read("f"), os.stat("f").st_ino == os.fstat(fd).st_ino)


def append_lines(line):
    """Runs in a child process, which it ends."""
    try:
        for _ in range(200):
            write("log", line, "a")
    finally:
        os._exit(0)


def appends_from_many_processes_all_arrive():
    for number in 1, 2, 3, 4:
        if os.fork() == 0:
            append_lines(f"line{number}\n")
    for _ in range(4):
        os.wait()
    sh("sort log | uniq -c | xargs")


def shared_mappings_reach_the_file():
    write("f", "a" * 8192)
    file = open("f", "r+b")
    one = mmap.mmap(file.fileno(), 0)
    two = mmap.mmap(os.open("f", os.O_RDWR | os.O_APPEND), 0)
    one[4095:4097] = b"XY"
    two[0:1] = b"Z"
    print(two[4095:4097])
    one.close()
    two.close()
    os.fsync(file.fileno())
    os.fsync(os.open(".", os.O_RDONLY))
    text = read("f")
    print(len(text), text[0], text[4095:4097])


def a_new_file_that_is_opened_without_following_links_can_be_mapped():
    fd = os.open("f", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    os.ftruncate(fd, 2)
    with mmap.mmap(fd, 0) as mapping:
        mapping[:] = b"hi"
    print(read("f"))


def holes_and_ranges():
    fd = os.open("f", os.O_RDWR | os.O_CREAT)
    os.pwrite(fd, b"data", 1 << 20)
    print(os.lseek(fd, 0, os.SEEK_DATA), os.lseek(fd, 0, os.SEEK_HOLE), attempt(os.lseek, fd, 1 << 21, os.SEEK_DATA))
    copy = os.open("g", os.O_RDWR | os.O_CREAT)
    print(os.copy_file_range(fd, copy, 10, 1 << 20, 0), read("g"))
    os.posix_fallocate(copy, 0, 8192)
    print(os.stat("g").st_size)


def extended_attributes():
    write("f", "")
    os.setxattr("f", "user.a", b"1")
    sh("getfattr -d f | grep a=")
    print(os.listxattr("f"), os.getxattr("f", "user.a"), attempt(os.setxattr, "f", "user.a", b"2", os.XATTR_CREATE))
    os.removexattr("f", "user.a")
    print(attempt(os.getxattr, "f", "user.a"))


def modes_follow_the_umask_and_bind_the_owner():
    os.umask(0o027)
    write("f", "")
    os.mkdir("d")
    os.mkfifo("p")
    os.umask(0)
    write("g", "")
    print([oct(os.stat(name).st_mode & 0o777) for name in "fdpg"])
    write("d/in", "")
    os.chmod("d", 0o400)
    os.chmod("f", 0o4755)
    write("f", "x", "a")
    print(os.listdir("d"), attempt(read, "d/in"), attempt(os.chdir, "d"), oct(os.stat("f").st_mode & 0o7777))


def times_keep_their_nanoseconds():
    write("f", "")
    os.symlink("f", "l")
    os.utime("f", ns=(1, 1234567890123456789))
    os.utime("l", ns=(5, -1500000000), follow_symlinks=False)
    print(os.stat("f").st_atime_ns, os.stat("f").st_mtime_ns, os.lstat("l").st_mtime_ns, os.statvfs(".").f_namemax)


def fifos_and_sockets_made_inside_work():
    os.mkfifo("p")
    with subprocess.Popen("echo through > p", shell=True):
        sh("cat p")
    server = socket.socket(socket.AF_UNIX)
    server.bind("s")
    server.listen()
    time.sleep(0.2)
    client = connect_unix("s")
    client.send(b"hi")
    print(server.accept()[0].recv(2))


def names_are_bytes():
    for name in b"\xff\xfe", b"a\nb", b" ", b"x" * 255:
        write(name, "v")
    print(sorted(map(len, os.listdir(b"."))), read(b"\xff\xfe"), attempt(write, "x" * 256, ""))


def paths_can_be_longer_than_path_max():
    for _ in range(100):
        os.mkdir("d" * 200)
        os.chdir("d" * 200)
    write("f", "deep")
    os.rename("f", "g")
    print(read("g"), os.listdir())


def a_directory_that_changes_while_listed_loses_no_entry():
    for number in range(3000):
        write(f"old{number}", "")
    seen = []
    for entry in os.scandir():
        if entry.name.startswith("old"):
            seen.append(entry.name)
            os.unlink(entry.name)
            write("new" + entry.name, "")
    print(len(seen), len(set(seen)), len(os.listdir()))


def a_program_can_be_run_as_soon_as_it_is_written():
    with open("/bin/true", "rb") as file:
        program = file.read()
    write("p", "")
    os.chmod("p", 0o755)
    for _ in range(1000):
        write("p", program, "wb")
        subprocess.run("./p", check=True)
    print("ran")


def make_tree(directories, files_in_each):
    for directory in range(directories):
        os.mkdir(str(directory))
        for file in range(files_in_each):
            write(f"{directory}/{file}", "")


def make_and_remove(rounds):
    for _ in range(rounds):
        os.mkdir("d")
        write("d/f", "x")
        read("d/f")
        os.unlink("d/f")
        os.rmdir("d")


def sync_open_directories_without_permission():
    os.makedirs("up/d")
    time.sleep(0.1)
    for name in ["up", "up/d"] * 20:
        time.sleep(0.03)
        os.listdir("up/d")
        time.sleep(0.02)
        fd = os.open("up/d", os.O_RDONLY)
        os.chmod(name, 0)
        os.fsync(fd)
        os.close(fd)
        os.chmod(name, 0o700)
    print("kept")
