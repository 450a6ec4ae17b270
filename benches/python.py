"""The installed package beside plain sqlite3: `python benches/python.py`."""

import os
import random
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time

import jobend

FILL = """CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 50000)
    SELECT i, i % 1000 AS k FROM n; CREATE INDEX by_i ON t (i)"""  # noqa: E501
QUERIES = {
    "scan": "SELECT sum(i) FROM t NOT INDEXED WHERE k > 10",
    "join": "SELECT count(*) FROM t a JOIN t b ON b.i = a.k",
    "GROUP BY": "SELECT k, sum(i) FROM t GROUP BY k",
}
MOMENTS = 41


def run_query(name: str, guarded: str, times: str) -> None:
    db = (jobend.connect if guarded == "guarded" else sqlite3.connect)(":memory:")
    db.executescript(FILL)
    for _ in range(int(times)):
        db.execute(QUERIES[name]).fetchall()


def be_stopped() -> None:
    db = jobend.connect(":memory:")
    db.executescript(FILL)
    with jobend.job("bench", db) as job:
        print(flush=True)
        try:
            job.step("join", lambda db: db.execute("SELECT sum(a.i * b.k) FROM t a, t b"))
        except jobend.JobEnded:
            print(time.monotonic())


def instructions(name: str, guarded: str) -> int:
    """Those of ten runs of the query, without those of starting Python."""

    def count(times: int) -> int:
        tool = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]
        command = [*tool, sys.executable, __file__, name, guarded, str(times)]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return int(report.split("refs:")[1].split()[0].replace(",", ""))

    return count(11) - count(1)


def latency() -> float:
    command = [sys.executable, __file__, "stop"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout is not None
        child.stdout.readline()
        time.sleep(random.uniform(0.02, 0.04))
        sent = time.monotonic()
        child.send_signal(signal.SIGTERM)
        return float(child.stdout.readline()) - sent


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(JOBEND_HOME=folder, PYTHONHASHSEED="0")
        if "latency" in parts:
            times = [latency() * 1000 for _ in range(MOMENTS)]
            print(f"SIGTERM to JobEnded, ms: {statistics.median(times):.2f} / {max(times):.2f}")
        for name in QUERIES if "cost" in parts else ():
            extra = instructions(name, "guarded") / instructions(name, "plain") - 1
            print(f"{name}: {extra:+.2%} instructions")


match sys.argv[1:]:
    case ["stop"]:
        be_stopped()
    case [name, guarded, times]:
        run_query(name, guarded, times)
    case parts:
        main(parts or ["latency", "cost"])
