"""Races between the host and a guarded session. Each prints how many of its rounds went wrong.

usage: races.py RACE ROUNDS SEED [WRAPPER...]

It runs in an empty workspace, and starts `pathward run` behind the wrapper, such as `nice`. The file must
be readable inside, where it is started again for the parts that run there.
"""

import fcntl
import mmap
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time

RECORD = 16
WRAPPER = []


def start(part, *arguments, guarded=True, stderr=None):
    guard = [*WRAPPER, "pathward", "run", "--no-ask", "--"] if guarded else []
    command = [*guard, sys.executable, os.path.abspath(__file__), "part", part.__name__, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, text=True, bufsize=1)


def ask(process, line):
    print(line, file=process.stdin)
    return process.stdout.readline().strip() or "the session has ended"


def finish(process):
    """The faults that a part has printed."""
    printed = process.communicate()[0].splitlines()
    return printed + ([f"exit status {process.returncode}"] if process.returncode else [])


def in_background(work):
    """Repeats `work` in another process until the session ends."""
    if os.fork() == 0:
        while True:
            try:
                work()
            except OSError:
                pass


def follow(path):
    """Reads a growing file in another process, and reports each NUL byte."""
    file = os.open(path, os.O_RDONLY)

    def read_on():
        if b"\0" in os.read(file, 1 << 16):
            print("a follower read NUL bytes", flush=True)

    in_background(read_on)


def save(path, data, mode="wb"):
    with open(path, mode) as file:
        file.write(data)


def content(round_, size):
    return (b"%07d " % round_ * (size // 8 + 1))[:size]


def append_locked(side, rounds):
    file = os.open("log", os.O_RDWR)
    for number in range(int(rounds)):
        fcntl.lockf(file, fcntl.LOCK_EX)
        os.lseek(file, 0, os.SEEK_END)
        os.write(file, b"%s %13d\n" % (side.encode(), number))
        fcntl.lockf(file, fcntl.LOCK_UN)
        # The host is far quicker, and would be done before the other side has begun.
        while side == "h" and number < int(rounds) - 1 and os.fstat(file).st_size < 2 * number * RECORD:
            time.sleep(0.0001)
            if os.path.exists("done"):
                break


def append_locked_inside(rounds):
    follow("log")
    in_background(lambda: os.stat("log"))
    append_locked("i", rounds)
    save("done", b"")


def locked_appends(rounds, _):
    """Both sides lock a file, seek to its end and write, while others inside read and poll it."""
    save("log", b"")
    inside = start(append_locked_inside, rounds)
    append_locked("h", rounds)
    faults = finish(inside)
    with open("log", "rb") as log:
        found = set(log.read().splitlines())
    expected = (b"%s %13d" % (side, number) for side in (b"h", b"i") for number in range(rounds))
    return faults + [f"lost the record {record}" for record in expected if record not in found]


def read_whole(path, how, size):
    """Reads with no `fstat` first, which would hide an old size."""
    file = os.open(path, os.O_RDONLY)
    try:
        if how == "read":
            return os.read(file, 1 << 20)
        if how == "seek":
            return os.pread(file, os.lseek(file, 0, os.SEEK_END) + 1, 0)[: os.lseek(file, 0, os.SEEK_CUR)]
        if how == "mmap":
            with mmap.mmap(file, 0, prot=mmap.PROT_READ) as mapping:
                return mapping[:]
        sink = os.memfd_create("sink")
        while os.sendfile(sink, file, None, 1 << 20):
            pass
        with open(sink, "rb") as copy:
            return os.pread(copy.fileno(), size + 4096, 0)
    finally:
        os.close(file)


def check_opens():
    in_background(lambda: os.stat("d/f"))
    in_background(lambda: [entry.stat() for entry in os.scandir("d")])
    for line in sys.stdin:
        path, how, round_, size = line.split()
        round_, size = int(round_), int(size)
        try:
            right = read_whole(path, how, size) == content(round_, size)
            sizes = os.stat(path).st_size, os.stat("d/other").st_size
            verdict = "right" if right and sizes == (size, round_ % 999) else f"wrong content, or the sizes {sizes}"
        except OSError as error:
            verdict = str(error)
        # The kernel may remember that these are missing, or where the link leads.
        for name in "d/new", "d/link":
            os.path.exists(name)
        print(verdict, flush=True)


def opens(rounds, choices):
    """The host changes a file, and a process inside then opens it while others poll it."""
    os.mkdir("d")
    save("d/f", b"start")
    inside, faults = start(check_opens), []
    for round_ in range(rounds):
        size = choices.choice([1, 100, 100, 4096, 5000, 40_000, 300_000 if round_ % 50 == 0 else 9])
        change = choices.choice(["write"] * 5 + ["overwrite", "rename", "new", "link"])
        path, how = "d/f", choices.choice(["read", "seek", "mmap", "sendfile"])
        if change == "overwrite":
            size = os.stat(path).st_size
        if change in ("new", "link"):
            path = "d/new" if change == "new" else f"d/target{round_ % 2}"
        save("next" if change == "rename" else path, content(round_, size), "r+b" if change == "overwrite" else "wb")
        if change == "link":
            os.symlink(os.path.basename(path), "next")
            path = "d/link"
        if change in ("rename", "link"):
            os.rename("next", path)
        save("d/other", bytes(round_ % 999))
        verdict = ask(inside, f"{path} {how} {round_} {size}")
        if verdict != "right":
            faults.append(f"{change}, then {how}: {verdict}")
        if inside.poll() is not None:
            break
        if change == "new":
            os.unlink(path)
    return faults + finish(inside)


def stage_files():
    for _ in sys.stdin:
        subprocess.run(["git", "add", "f"], check=False)
        # Reading the file has made the kernel forget its attributes. This has it remember the old size again.
        os.stat("f")
        print("added", flush=True)


def git_add(rounds, choices):
    """The host saves a file of another length, and `git add` then runs inside."""
    subprocess.run(["git", "init", "-q"], check=True)
    inside, faults = start(stage_files), []
    for round_ in range(rounds):
        saved = content(round_, (round_ % 20 + 1) * 3000 + choices.randrange(3000))
        save("f", saved)
        ask(inside, "add")
        staged = subprocess.run(["git", "cat-file", "blob", ":f"], capture_output=True, check=False).stdout
        if staged != saved:
            faults.append(f"staged {len(staged)} bytes of {len(saved)}")
    return faults + finish(inside)


def append_and_read(rounds):
    writer, reader = os.open("log", os.O_WRONLY | os.O_APPEND), os.open("log", os.O_RDONLY)
    follow("log")
    for number in range(int(rounds)):
        record = b"%15d\n" % number
        os.write(writer, record)
        if os.read(reader, 100) != record:
            print("the appended bytes were not read back")


def own_appends(rounds, _):
    """A process inside appends through a write-only descriptor, and reads through one that was open already."""
    save("log", b"")
    return finish(start(append_and_read, rounds))


def append_beside_followers(rounds):
    writer = os.open("log", os.O_RDWR | os.O_APPEND)
    for _ in range(3):
        follow("log")
    in_background(lambda: os.stat("log"))
    for number in range(int(rounds)):
        os.write(writer, b"%15d\n" % number)


def cached_appends(rounds, _):
    """A process inside appends through a descriptor that can also read, while others follow and poll the file."""
    save("log", b"")
    return finish(start(append_beside_followers, rounds))


def follow_host():
    follow("log")
    follow("log")
    for line in sys.stdin:
        file = os.open("log", os.O_RDONLY)
        record = os.pread(file, RECORD, int(line) * RECORD)
        os.close(file)
        print("right" if record == b"%15d\n" % int(line) else f"read {record}", flush=True)


def host_appends(rounds, _):
    """The host appends to a file that two processes inside follow, and goes on while a third opens it."""
    writer = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    inside, faults = start(follow_host), []
    for number in range(0, 2 * rounds, 2):
        os.write(writer, b"%15d\n" % number)
        print(number, file=inside.stdin)
        os.write(writer, b"%15d\n" % (number + 1))
        while (verdict := inside.stdout.readline().strip()) != "right":
            faults.append(verdict or "the session has ended")
            if "follower" not in verdict:
                break
    return faults + finish(inside)


def commit(side, rounds):
    """Prints the number of each commit once it has returned."""
    database = None
    for number in range(int(rounds)):
        if number % 200 == 0:
            if database:
                database.close()
            database = sqlite3.connect("db", timeout=45, isolation_level=None)
            database.executescript("pragma synchronous = off; pragma mmap_size = 100000000; pragma cache_size = 5")
        database.execute("begin immediate")
        database.execute("insert into t values (?, ?, randomblob(40))", (side, number))
        database.execute("update total set n = n + 1")
        database.execute("commit")
        print(number, flush=True)
        # SQLite does not queue its writers, so each leaves the others a turn.
        if number % 10 == 0:
            time.sleep(0.002)


def wal(rounds, choices):
    """Two sessions and the host commit to one WAL database, while a third session keeps being killed."""
    with sqlite3.connect("db") as database:
        database.executescript(
            "pragma journal_mode = wal; create table t (side, number, data); create index i on t (data);"
            "create table total (n); insert into total values (0); create index s on t (side)"
        )
    share = rounds // 3 + 1
    sides = {side: start(commit, side, share, guarded=side != "host") for side in ("one", "two", "host")}
    readers = {
        side: subprocess.Popen(["wc", "-l"], stdin=process.stdout, stdout=subprocess.PIPE)
        for side, process in sides.items()
    }
    confirmed = {}
    while not confirmed or any(process.poll() is None for process in sides.values()):
        side = f"killed{len(confirmed)}"
        victim = start(commit, side, 10**9, stderr=subprocess.DEVNULL)
        first = victim.stdout.readline()
        time.sleep(choices.random() / 20)
        victim.send_signal(signal.SIGKILL)
        confirmed[side] = len((first + victim.stdout.read()).split())
        victim.communicate()
        # The first victim had to get in beside this connection. From now on, any side may be the last to close.
        database.close()
        time.sleep(choices.random() / 2)
    confirmed.update({side: int(reader.communicate()[0]) for side, reader in readers.items()})
    faults = [f"{side} made {confirmed[side]} commits of {share}" for side in sides if confirmed[side] != share]
    faults += [f"{side} could not commit" for side, count in confirmed.items() if count == 0]
    database = sqlite3.connect("db")
    stored = dict(database.execute("select side, count(*) from t group by side"))
    faults += [f"{side} lost commits" for side, count in confirmed.items() if stored.get(side, 0) < count]
    if database.execute("select n from total").fetchone()[0] != sum(stored.values()):
        faults.append("an update was lost")
    return faults + [row for (row,) in database.execute("pragma integrity_check") if row != "ok"]


def make_databases(side, rounds):
    for number in range(int(rounds)):
        database = sqlite3.connect(f"{side}-{number}", isolation_level=None)
        database.executescript("pragma synchronous = off; pragma journal_mode = wal; create table t (x)")
        with open("/proc/self/maps") as maps:
            device = os.stat(".").st_dev
            if any(f" {os.major(device):02x}:{os.minor(device):02x} " in line and "-shm" in line for line in maps):
                print("the index was not handed over")
        database.close()
        os.unlink(f"{side}-{number}")


def handovers(rounds, _):
    """Several sessions keep opening new WAL databases, each of which must get the host's own index."""
    sides = [start(make_databases, side, rounds // 6) for side in range(6)]
    return [fault for side in sides for fault in finish(side)]


def work_in_directory():
    top = os.getcwd()
    os.chdir("a")
    print("entered", flush=True)
    for line in sys.stdin:
        old, new = line.split()
        try:
            save("f", new.encode())
            right = read_whole(f"{top}/{new}/f", "read", 0) == new.encode() and not os.path.exists(f"{top}/{old}/f")
            print("right" if right else "the old name still leads there", flush=True)
        except OSError as error:
            print(error, flush=True)


def moves(rounds, _):
    """The host keeps renaming the working directory of a process inside."""
    os.mkdir("a")
    inside, faults = start(work_in_directory), []
    inside.stdout.readline()
    for round_ in range(rounds):
        old, new = "abc"[round_ % 3], "abc"[(round_ + 1) % 3]
        os.rename(old, new)
        if (verdict := ask(inside, f"{old} {new}")) != "right":
            faults.append(verdict)
    return faults + finish(inside)


RACES = [locked_appends, opens, git_add, own_appends, cached_appends, host_appends, wal, handovers, moves]


def main(name, *arguments):
    if name == "part":
        globals()[arguments[0]](*arguments[1:])
        return 0
    rounds, seed, *WRAPPER[:] = arguments
    race = next(race for race in RACES if race.__name__ == name)
    faults = race(int(rounds), random.Random(int(seed)))
    print(f"{name}: {len(faults)} wrong in {rounds} rounds", *sorted(set(faults))[:5], sep="\n  ")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
