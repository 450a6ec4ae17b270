"""The Python and Node.js packages beside their plain drivers: `python benches/python.py`.

It measures the `jobend` that this Python has installed, and gives Node that one's extension.
NODE_PATH must lead to better-sqlite3, unless `.ci/hosts install` has put it in the cache.
"""

import os
import random
import shutil
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import jobend

HERE = Path(__file__).resolve()
FILL = """CREATE TABLE t AS
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
    SELECT i, i % 1000 AS k FROM n; CREATE INDEX by_i ON t (i)"""
QUERIES = {
    "scan": "SELECT sum(i) FROM t NOT INDEXED WHERE k > 10",
    "join": "SELECT count(*) FROM t a JOIN t b ON b.i = a.k",
    "GROUP BY": "SELECT max(s) FROM (SELECT sum(i) AS s FROM t GROUP BY k)",
}
ENDLESS = "SELECT sum(a.i * b.k + c.k) FROM t a, t b, t c"
SIZES = 5_000, 50_000, 500_000
MOMENTS = 15
HOSTS = {"Python": [sys.executable, str(HERE)], "Node.js": ["node", str(HERE.with_name("node.js"))]}


def be_counted(database: str, *queries: str) -> None:
    """Runs each query without the guard and with it. callgrind writes a count at each `getppid`."""
    connections = sqlite3.connect(database), jobend.connect(database)
    for sql in queries:
        for db in connections:
            db.execute(sql).fetchall()
            os.getppid()
            db.execute(sql).fetchall()
            os.getppid()


def be_stopped(database: str, sql: str) -> None:
    db = jobend.connect(database)
    with jobend.job("bench", db) as job:
        try:
            job.step("join", lambda db: print(flush=True) or db.execute(sql))
        except jobend.JobEnded:
            print(time.monotonic_ns())


def be_interrupted(database: str, sql: str) -> None:
    """What a program can do by itself: a thread that waits for the signal and interrupts."""
    db = sqlite3.connect(database, check_same_thread=False)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    ThreadPoolExecutor().submit(lambda: signal.sigwait([signal.SIGTERM]) and db.interrupt())
    print(flush=True)
    with suppress(sqlite3.OperationalError):
        db.execute(sql)
    print(time.monotonic_ns())


def latency(command: list[str]) -> float:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout is not None
        child.stdout.readline()
        time.sleep(random.uniform(0.02, 0.04))
        sent = time.monotonic_ns()
        child.send_signal(signal.SIGTERM)
        return (int(child.stdout.readline()) - sent) / 1e6


def measure_stops() -> None:
    ways = {
        "Python, jobend": [*HOSTS["Python"], "stop"],
        "Python, a thread that calls `interrupt()`": [*HOSTS["Python"], "interrupt"],
        "Node.js, jobend": [*HOSTS["Node.js"], "stop"],
    }
    print(f"Milliseconds from SIGTERM to the error in a join, as median / worst of {MOMENTS}.")
    print("Plain better-sqlite3 has no way to stop a statement.\n")
    print_header("host")
    for name, command in ways.items():
        times = [
            [latency([*command, f"{rows}.db", ENDLESS]) for _ in range(MOMENTS)] for rows in SIZES
        ]
        print_row(name, [f"{statistics.median(it):.2f} / {max(it):.2f}" for it in times])


def extra_instructions(host: str, rows: int) -> list[float]:
    """For each query."""
    out = f"counts-{host[0]}{rows}"
    tool = ["valgrind", "-q", "--tool=callgrind", "--dump-before=getppid"]
    child = [*HOSTS[host], "count", f"{rows}.db", *QUERIES.values()]
    subprocess.run([*tool, f"--callgrind-out-file={out}", *child], check=True)
    dumps = sorted(Path().glob(f"{out}.*"), key=lambda dump: int(dump.suffix[1:]))
    counts = [int(it.read_text().rpartition("totals:")[2]) for it in dumps[-4 * len(QUERIES) :]]
    return [guarded / plain - 1 for plain, guarded in zip(counts[1::4], counts[3::4], strict=True)]


def measure_cost() -> None:
    with ThreadPoolExecutor(2) as pool:
        runs = {
            (host, rows): pool.submit(extra_instructions, host, rows)
            for rows in reversed(SIZES)
            for host in HOSTS
        }
    print("\nThe guard's extra instructions, beside the same driver without it.\n")
    print_header("host, query")
    for host in HOSTS:
        for index, name in enumerate(QUERIES):
            print_row(f"{host}, {name}", [f"{runs[host, it].result()[index]:+.2%}" for it in SIZES])


def measure_steps() -> None:
    def timed(count: int, way: str) -> float:
        with closing(jobend.connect(f"steps{count}.db")) as db:
            db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (x)")
            started = time.perf_counter()
            if way == "plain":
                for _ in range(count):
                    with db:
                        db.execute("INSERT INTO t VALUES (1)")
            else:
                with suppress(InterruptedError), jobend.job("bench", db) as job:
                    for step in range(count):
                        job.step(str(step), "INSERT INTO t VALUES (1)")
                    if way == "steps":
                        raise InterruptedError
            return (time.perf_counter() - started) * 1e3

    print("\nMilliseconds for a block of one-row steps.\n")
    print("| steps | as plain transactions | as a job | resumed with all done |\n|---|---|---|---|")
    for count in 10, 1000, 10_000:
        print_row(f"{count:,}", [f"{timed(count, it):.1f}" for it in ("plain", "steps", "resume")])


def print_header(first: str) -> None:
    print_row(first, [f"{rows:,} rows" for rows in SIZES])
    print("|---" * (len(SIZES) + 1) + "|")


def print_row(first: str, cells: list[str]) -> None:
    print(f"| {' | '.join([first, *cells])} |", flush=True)


def install_node_package(modules: Path) -> None:
    package = shutil.copytree(HERE.parents[1] / "src/node", modules / "jobend")
    platform = subprocess.check_output(["node", "-p", "`${process.platform}-${process.arch}`"])
    (folder := package / "lib" / platform.decode().strip()).mkdir(parents=True)
    shutil.copy(jobend.loadable_path(), folder)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    drivers = os.environ.get("NODE_PATH") or cache / "jobend/node/node_modules"
    os.environ["NODE_PATH"] = f"{modules}{os.pathsep}{drivers}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(JOBEND_HOME=folder, PYTHONHASHSEED="0")
        install_node_package(Path(folder, "modules"))
        for rows in SIZES:
            with closing(sqlite3.connect(f"{rows}.db")) as db:
                db.executescript(FILL.format(rows=rows))
        measure_stops()
        measure_steps()
        measure_cost()


if __name__ == "__main__":
    children = {"count": be_counted, "stop": be_stopped, "interrupt": be_interrupted}
    children[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
