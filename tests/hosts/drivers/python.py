"""Python's sqlite3 or apsw as a host. `../host.rs` describes the commands."""

import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

driver = importlib.import_module(sys.argv[1])
IS_APSW = driver.__name__ == "apsw"
calls: set[bool] = set()


def note(*_: object) -> bool:
    calls.add(True)
    return False


def connect() -> Any:
    database, extension = os.environ["DATABASE"], os.environ["EXTENSION"]
    if IS_APSW:
        db = driver.Connection(database)
        db.set_busy_timeout(60_000)
    else:
        db = driver.connect(database, timeout=60, isolation_level=None)
    db.enable_load_extension(True)
    db.load_extension(extension)
    return db


def atomically(db: Any, statements: str) -> None:
    if not IS_APSW:
        db.isolation_level = "DEFERRED"
    try:
        with db:
            for sql in statements.split(";"):
                db.execute(sql).fetchall()
    finally:
        if not IS_APSW:
            db.isolation_level = None


def repeat(db: Any, sql: str, *, cached: bool) -> None:
    done = 0
    try:
        while True:
            db.execute(sql if cached else f"/* {done} */ {sql}")
            done += 1
    finally:
        print(done)


def hook(db: Any, name: str) -> None:
    if name == "signal":
        signal.signal(signal.SIGTERM, note)
    elif name == "progress":
        db.set_progress_handler(note, 100)
    elif name == "commit":
        # apsw removes a commit hook that is not its own, and raises to say so.
        with contextlib.suppress(Exception):
            db.set_commit_hook(note)
        db.set_commit_hook(note)
    elif IS_APSW:
        db.trace_v2(driver.SQLITE_TRACE_STMT, note)
    else:
        db.set_trace_callback(note)


def in_threads(sql: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(lambda: connect().execute(sql).fetchall()) for _ in range(4)]
    for run in runs:
        if error := run.exception():
            print(f"Error: {error}")


def signal_that_ends_a_child() -> int:
    child = os.fork()
    if child == 0:
        signal.raise_signal(signal.SIGTERM)
        os._exit(0)
    return os.WTERMSIG(os.waitpid(child, 0)[1])


def main() -> None:
    db = connect()
    outer: Iterator[Any] = iter(())
    for line in sys.stdin:
        command, _, rest = line.strip().partition(" ")
        try:
            match command:
                case "":
                    pass
                case ".print":
                    print(rest)
                case ".load":
                    db.load_extension(rest)
                case ".atomically":
                    atomically(db, rest)
                case ".cached" | ".fresh":
                    repeat(db, rest, cached=command == ".cached")
                case ".cursor":
                    outer = db.execute(rest)
                    print(next(outer)[0])
                case ".next":
                    print(next(outer)[0])
                case ".each":
                    for _row in outer:
                        db.execute(rest).fetchall()
                case ".hook":
                    hook(db, rest)
                case ".calls":
                    print(len(calls))
                    calls.clear()
                case ".threads":
                    in_threads(rest)
                case ".fork":
                    print(signal_that_ends_a_child())
                case ".close":
                    db.close()
                case _:
                    for row in db.execute(line):
                        print("" if row[0] is None else row[0])
        except driver.Error as error:
            print(f"Error: {error}")


main()
