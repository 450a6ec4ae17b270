"""DuckDB over a folder of Parquet files, speaking the protocol of worker.rs."""

import contextlib
import math
import sys
import threading
import time
from pathlib import Path

import duckdb


def run(connection: duckdb.DuckDBPyConnection, sql: str, delay: float) -> str:
    asked = math.nan

    def ask() -> None:
        nonlocal asked
        asked = time.monotonic()
        connection.interrupt()

    timer = threading.Timer(delay, ask)
    timer.start()
    started = time.monotonic()
    with contextlib.suppress(duckdb.InterruptException):
        connection.execute(sql).fetchall()
    returned = time.monotonic()
    timer.cancel()
    timer.join()
    return f"{started} {asked} {returned}"


def main() -> None:
    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    for file in Path(sys.argv[1]).glob("*.parquet"):
        connection.read_parquet(str(file)).create_view(file.stem)
    print("ready", flush=True)
    for line in sys.stdin:
        seconds, sql = line.split(" ", 1)
        print(run(connection, sql, float(seconds)), flush=True)


if __name__ == "__main__":
    main()
