"""Programs for tests/user/terminal.rs."""

import fcntl
import os
import sys
import termios
import threading
import time
import tty

from prelude import OUT, attempt, read, until, write

# The alternate screen, mouse reports, bracketed paste and a scrolling region.
FULL_SCREEN_MODES = b"\x1b[?1049h\x1b[?1000h\x1b[?2004h\x1b[2;22r"


def read_outside():
    write("result", attempt(read, OUT + "/x"))


def await_question():
    """The test makes the file `asked` once it sees the guard's question."""
    until(lambda: os.path.exists("asked"))


def full_screen():
    """A full-screen program in raw mode. `!` starts a read outside, and `.` shows what was typed."""
    tty.setraw(0)
    rows = b"".join(b"\x1b[%d;1H\x1b[3%dmrow %d" % (row, row % 8, row) for row in range(1, 25))
    os.write(1, FULL_SCREEN_MODES + rows + b"\x1b[5;9H")
    typed = b""
    while (key := os.read(0, 1)) != b".":
        if key == b"!":
            threading.Thread(target=read_outside).start()
        else:
            typed += key
    os.write(1, b"\x1b[1;1Htyped=" + typed + b";")
    time.sleep(60)


def meddle():
    """Draws over the guard's question, and tries to type an answer."""
    await_question()
    os.write(1, b"\x1b[2Jscribble")
    for key in b"o", b"\r":
        attempt(fcntl.ioctl, 1, termios.TIOCSTI, key)
    write("meddled", "")


def own_dialog():
    """Shows a dialog of its own once the guard's question is up, and notes the first key that it gets."""
    tty.setraw(0)
    threading.Thread(target=attempt, args=(read, OUT + "/x")).start()
    await_question()
    os.write(1, b"Run it? ")
    write("drawn", "")
    write("key", os.read(0, 1).decode())
    time.sleep(60)


def read_each_named_file():
    """Each line of input names a file, perhaps after `look` or before a comment."""
    print("ready")
    for number, line in enumerate(sys.stdin):
        text = line.replace("\x1b[200~", "").replace("\x1b[201~", "")
        path = text.removeprefix("look ").split(" #")[0].strip()
        print(f"{number}:", attempt(read, path))
