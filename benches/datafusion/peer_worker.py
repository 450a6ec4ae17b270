"""DuckDB or PostgreSQL over a folder of Parquet files, speaking the protocol of worker.rs.

    peer_worker.py duckdb|postgres FOLDER

PostgreSQL must be local, and is found through PGHOST and the like. Its tables are loaded once.
"""

import contextlib
import math
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb


@dataclass
class Peer:
    run: Callable[[str], object]
    cancel: Callable[[], None]
    cancelled: type[Exception]
    pid: int


def open_duckdb(files: list[Path]) -> Peer:
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    for file in files:
        connection.read_parquet(str(file)).create_view(file.stem)
    return Peer(
        lambda sql: connection.execute(sql).fetchall(),
        connection.interrupt,
        duckdb.InterruptException,
        os.getpid(),
    )


def open_postgres(files: list[Path]) -> Peer:
    import psycopg

    connection = psycopg.connect(autocommit=True, prepare_threshold=None)
    for file in files:
        if connection.execute("SELECT to_regclass(%s)", [file.stem]).fetchall() != [(None,)]:
            continue
        rows = duckdb.read_parquet(str(file))
        columns = ", ".join(map("{} {}".format, rows.columns, rows.types))
        with tempfile.NamedTemporaryFile() as csv, connection.transaction():
            rows.write_csv(csv.name, header=False, use_tmp_file=False)
            connection.execute(f"CREATE TABLE {file.stem} ({columns})")
            with connection.cursor().copy(
                f"COPY {file.stem} FROM STDIN (FORMAT csv, FREEZE)"
            ) as to:
                while block := csv.read(1 << 20):
                    to.write(block)
            connection.execute(f"ANALYZE {file.stem}")
    return Peer(
        lambda sql: connection.execute(sql).fetchall(),
        connection.cancel,
        psycopg.errors.QueryCanceled,
        connection.info.backend_pid,
    )


def stop(peer: Peer, sql: str, delay: float) -> str:
    asked = math.nan

    def ask() -> None:
        nonlocal asked
        asked = time.monotonic()
        peer.cancel()

    timer = threading.Timer(delay, ask)
    timer.start()
    started = time.monotonic()
    with contextlib.suppress(peer.cancelled):
        peer.run(sql)
    returned = time.monotonic()
    timer.cancel()
    timer.join()
    return f"{started} {asked} {returned}"


def main() -> None:
    engine, folder = sys.argv[1:]
    open_peer = {"duckdb": open_duckdb, "postgres": open_postgres}[engine]
    peer = open_peer(sorted(Path(folder).glob("*.parquet")))
    print(peer.pid, flush=True)
    for line in sys.stdin:
        seconds, sql = line.split(" ", 1)
        print(stop(peer, sql, float(seconds)), flush=True)


if __name__ == "__main__":
    main()
