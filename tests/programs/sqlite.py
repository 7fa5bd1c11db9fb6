"""Programs for tests/user/sqlite.rs."""

import contextlib
import os
import shutil
import sqlite3

from prelude import read, until


def create(journal_mode):
    db = sqlite3.connect("db")
    db.executescript(f"pragma journal_mode = {journal_mode}; create table t (who, data); create index i on t (data)")


def count_rows(db):
    return db.execute("select count(*) from t").fetchone()[0]


def print_integrity_and_rows():
    db = sqlite3.connect("db")
    print(*db.execute("pragma integrity_check").fetchone(), count_rows(db))


def insert_rows(rounds, timeout):
    """Inserts ten rows through each of `rounds` connections, and prints how many were not locked out."""
    inserted = 0
    for _ in range(rounds):
        try:
            with contextlib.closing(sqlite3.connect("db", timeout=timeout, isolation_level=None)) as db:
                db.execute("pragma synchronous = off")
                for _ in range(10):
                    db.execute("insert into t values (?, randomblob(900))", ["a"])
                    inserted += 1
        except sqlite3.OperationalError as error:
            assert "locked" in str(error), error
    print(inserted)


def open_and_insert():
    """Prints the number of rows and gives the open database. After an error it prints that, and closes it."""
    db = sqlite3.connect("db", timeout=0.05, isolation_level=None)
    try:
        db.execute("insert into t values (1, 1)")
        print(count_rows(db))
    except sqlite3.Error as error:
        print(error)
        db.close()
    return db


def insert_and_checkpoint(db):
    db.execute("insert into t values (1, randomblob(3000))")
    db.execute("pragma wal_checkpoint")


def move_and_remove_databases():
    """Prints what is left, which should be only the database `alone`."""
    for number in range(20):
        os.mkdir("d")
        db = sqlite3.connect("d/db")
        db.executescript("pragma journal_mode = wal; create table t (x)")
        until(lambda: "db-shm" not in read("/proc/self/mountinfo"))
        if number % 2:
            db.close()
            assert os.listdir("d") == ["db"]
        else:
            os.rename("d/db-shm", "d/other")
        os.rename("d", "e")
        shutil.rmtree("e")
        db.close()
    db = sqlite3.connect("alone")
    db.executescript("pragma locking_mode = exclusive; pragma journal_mode = wal; create table t (x)")
    db.close()
    print(os.listdir())
