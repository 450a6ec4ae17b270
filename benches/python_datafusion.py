"""The installed jobend-datafusion beside plain datafusion-python and its own Ctrl-C."""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jobend
import jobend_datafusion

from datafusion import SessionContext

# Each gives few rows, so that no transfer of results is measured.
QUERIES = {
    "cross_join": """SELECT count(*) FROM orders, customer
        WHERE (o_orderkey + c_custkey) % 1000003 = 1000002 - c_nationkey""",
    "fanout_join": """SELECT count(*) FROM lineitem a JOIN lineitem b
        ON a.l_shipdate = b.l_shipdate AND a.l_partkey + b.l_suppkey < 20""",
    "group_by": """SELECT count(*), max(n), max(c) FROM (
        SELECT l_comment AS c, l_partkey, count(*) AS n FROM lineitem GROUP BY 1, 2) t""",
    "order_by": """SELECT l_comment, l_shipinstruct, l_orderkey, l_partkey, l_extendedprice
        FROM lineitem ORDER BY l_comment, l_orderkey OFFSET 6001200""",
    "window": """SELECT max(r), max(s) FROM (
        SELECT rank() OVER w AS r, sum(l_partkey) OVER w AS s FROM lineitem
        WINDOW w AS (PARTITION BY l_returnflag ORDER BY l_comment)) t""",
    "recursive_cte": """WITH RECURSIVE r(n) AS (
        SELECT CAST(1 AS BIGINT) AS n UNION ALL SELECT n + 1 FROM r WHERE n < 10000000000)
        SELECT max(n) FROM r""",
    "tpch_q18": """SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, sum(l_quantity)
        FROM customer, orders, lineitem
        WHERE o_orderkey IN (
            SELECT l_orderkey FROM lineitem GROUP BY l_orderkey HAVING sum(l_quantity) > 300)
        AND c_custkey = o_custkey AND o_orderkey = l_orderkey
        GROUP BY 1, 2, 3, 4, 5 ORDER BY o_totalprice DESC, o_orderdate LIMIT 100""",
    "tpch_q21": """SELECT s_name, count(*) AS numwait FROM supplier, lineitem l1, orders, nation
        WHERE s_suppkey = l1.l_suppkey AND o_orderkey = l1.l_orderkey AND o_orderstatus = 'F'
        AND l1.l_receiptdate > l1.l_commitdate
        AND EXISTS (SELECT * FROM lineitem l2
            WHERE l2.l_orderkey = l1.l_orderkey AND l2.l_suppkey <> l1.l_suppkey)
        AND NOT EXISTS (SELECT * FROM lineitem l3
            WHERE l3.l_orderkey = l1.l_orderkey AND l3.l_suppkey <> l1.l_suppkey
            AND l3.l_receiptdate > l3.l_commitdate)
        AND s_nationkey = n_nationkey AND n_name = 'SAUDI ARABIA'
        GROUP BY s_name ORDER BY numwait DESC, s_name LIMIT 100""",
}
ENDLESS = "cross_join", "fanout_join", "recursive_cte"
# The edits that make the long queries short enough for callgrind.
CUTS = {
    "cross_join": ("WHERE", "WHERE o_orderkey < 50000 AND c_custkey < 1500 AND"),
    "fanout_join": ("ON", "ON a.l_orderkey < 150000 AND b.l_orderkey < 150000 AND"),
    "order_by": ("FROM lineitem", "FROM lineitem WHERE l_orderkey < 250000"),
    "window": ("FROM lineitem", "FROM lineitem WHERE l_orderkey < 100000"),
    "recursive_cte": ("10000000000", "3000"),
}
# The cheapest work that there is for a batch, and so the guard's worst case.
BARE_SCAN = "SELECT sum(value) FROM range(20000000)"

# Seconds. Ctrl-C is polled once a second, so an endless query is sampled over a whole number.
ENDLESS_SPAN = 1.0
LONGEST_SPAN = 1.5
CAPS = {"jobend": 4.0, "stock": 1.2}
CALM = 0.03


def open_data(data: Path, guarded: bool) -> SessionContext:
    context = jobend_datafusion.register(SessionContext()) if guarded else SessionContext()
    for table in ("lineitem", "orders", "customer", "supplier", "nation"):
        context.register_parquet(table, data / f"{table}.parquet")
    return context


def idle_moment(give_up: float) -> float:
    """From when this process uses next to no CPU."""
    since, used = time.monotonic(), time.process_time()
    while (now := time.monotonic()) < since + CALM:
        if now > give_up:
            return math.inf
        time.sleep(0.002)
        if time.process_time() - used > CALM / 20:
            since, used = time.monotonic(), time.process_time()
    return since


def be_stopped(data: Path, name: str, way: str, moment: float) -> None:
    """Prints the seconds that it ran, and those from the signal to its return and to idle."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    context, asked = open_data(data, way == "jobend"), []
    context.sql("SELECT job_listen()" if way == "jobend" else "SELECT 1").collect()

    def ask() -> None:
        asked.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGTERM if way == "jobend" else signal.SIGINT)
        time.sleep(CAPS[way] + 0.3)
        print(json.dumps([moment, math.inf, math.inf]), flush=True)
        os._exit(0)

    timer, started = threading.Timer(moment, ask), time.monotonic()
    timer.start()
    try:
        context.sql(QUERIES[name]).collect()
    except (Exception, KeyboardInterrupt) as error:
        if not isinstance(jobend.translate(error), jobend.JobEnded | KeyboardInterrupt):
            raise
    returned = time.monotonic()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    times = [returned - started]
    if asked and asked[0] < returned:
        # The cores of a stock query may stay busy for minutes.
        idle = idle_moment(max(returned + 0.2, asked[0] + CAPS[way]))
        times += [returned - asked[0], idle - asked[0]]
    print(json.dumps(times), flush=True)
    os._exit(0)


def trial(data: Path, name: str, way: str, moment: float) -> list[float]:
    command = [sys.executable, __file__, "--data", str(data), "--child", name, way, str(moment)]
    # Each stop writes its reason to stderr.
    child = subprocess.run(command, capture_output=True, text=True)
    if child.returncode != 0:
        sys.exit(child.stderr)
    times: list[float] = json.loads(child.stdout)
    return times


def summary(seconds: list[float], cap: float) -> str:
    figures = statistics.median(seconds), max(seconds)
    over = f"over {cap * 1e3:,.0f}"
    return " / ".join(over if math.isinf(it) else f"{it * 1e3:,.1f}" for it in figures)


def measure_stops(data: Path, names: list[str], moments: dict[str, int]) -> None:
    print(f"Milliseconds at TPC-H scale 1, as median / worst of {moments['jobend']} SIGTERMs")
    print(f"and, for the plain context, of {moments['stock']} SIGINTs.\n")
    print("| query | jobend: return | jobend: idle | Ctrl-C: return | Ctrl-C: idle |")
    print("|---|---|---|---|---|")
    returns: dict[str, list[float]] = {way: [] for way in moments}
    for name in names:
        span = ENDLESS_SPAN
        if name not in ENDLESS:
            span = min(trial(data, name, "jobend", LONGEST_SPAN)[0], LONGEST_SPAN)
        cells = []
        for way, count in moments.items():
            stops: list[list[float]] = []
            while len(stops) < count:
                ran, *stop = trial(data, name, way, span * (len(stops) + 0.5) / count)
                if stop:
                    stops.append(stop)
                else:
                    span = ran
            returns[way] += [stop[0] for stop in stops]
            cells += [summary([stop[column] for stop in stops], CAPS[way]) for column in (0, 1)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    ours, theirs = (statistics.median(returns[way]) for way in ("jobend", "stock"))
    print(
        f"\nmedian return: {ours * 1e3:.2f} ms and {theirs * 1e3:.0f} ms, {theirs / ours:.0f} times"
    )


def be_counted(data: Path, names: list[str]) -> None:
    """Runs each query without the guard and with it. callgrind writes a count at each `getppid`."""
    contexts = open_data(data, False), open_data(data, True)
    for name in names:
        sql = QUERIES[name].replace(*CUTS.get(name, ("", ""))) if name in QUERIES else BARE_SCAN
        for context in contexts:
            # Planning reads the files' footers, once.
            context.sql(sql).execution_plan()
            os.getppid()
            context.sql(sql).collect()
            os.getppid()


def count_instructions(data: Path, names: list[str], out: Path) -> dict[str, tuple[int, int]]:
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--dump-before=getppid"]
    child = [sys.executable, __file__, "--data", str(data), "--count", *names]
    subprocess.run([*callgrind, f"--callgrind-out-file={out}", *child], check=True)
    dumps = sorted(out.parent.glob(f"{out.name}.*"), key=lambda dump: int(dump.suffix[1:]))
    counts = [int(dump.read_text().rpartition("totals:")[2]) for dump in dumps[-4 * len(names) :]]
    return dict(zip(names, zip(counts[1::4], counts[3::4], strict=True), strict=True))


def measure_cost(data: Path, names: list[str], scratch: Path) -> None:
    def half(index: int) -> dict[str, tuple[int, int]]:
        return count_instructions(data, names[index::2], scratch / f"counts{index}")

    with ThreadPoolExecutor() as pool:
        counts = dict(item for part in pool.map(half, (0, 1)) for item in part.items())
    print("\nInstructions at scale 0.1, planning included, with the long queries cut short.\n")
    print("| query | plain | with the guard |\n|---|---|---|")
    for name in names:
        plain, guarded = counts[name]
        print(f"| {name} | {plain / 1e6:,.0f} M | {guarded / plain - 1:+.1%} |", flush=True)


def measure_time(small: Path, large: Path) -> None:
    print("\nMilliseconds for a whole call, as the best of several.\n")
    print("| query | plain | with the guard |\n|---|---|---|")
    cases = [("`SELECT 1`", small, "SELECT 1", 300)]
    for scale, data, rounds in (0.1, small, 10), (1, large, 4):
        cases += [
            (f"{it}, scale {scale}", data, QUERIES[it], rounds) for it in QUERIES if "tpch" in it
        ]
        cases += [(f"all of orders, scale {scale}", data, "SELECT * FROM orders", rounds)]
    for name, data, sql, rounds in cases:
        contexts, best = [open_data(data, guarded) for guarded in (False, True)], [math.inf] * 2
        for turn in range(2 * rounds):
            started = time.perf_counter()
            contexts[turn % 2].sql(sql).collect()
            best[turn % 2] = min(best[turn % 2], time.perf_counter() - started)
        print(f"| {name} | {best[0] * 1e3:.2f} | {best[1] * 1e3:.2f} |", flush=True)


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["stop", "time", "cost"], help="all by default")
    parser.add_argument("--data", type=Path, default=cache / "jobend/tpch-parquet-1")
    parser.add_argument("--small-data", type=Path, default=cache / "jobend/tpch-parquet-0.1")
    parser.add_argument("--queries", nargs="+", choices=QUERIES, default=list(QUERIES))
    parser.add_argument("--moments", type=int, default=6, help="for jobend; Ctrl-C gets half")
    parser.add_argument("--count", nargs="+", help=argparse.SUPPRESS)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, way, moment = options.child
        be_stopped(options.data, name, way, float(moment))
    if options.count:
        return be_counted(options.data, options.count)
    for data in options.data, options.small_data:
        if not (data / "lineitem.parquet").exists():
            parser.error(f"{data} has no TPC-H Parquet files; tpchgen-cli writes them")
    with tempfile.TemporaryDirectory() as home:
        os.environ["JOBEND_HOME"] = home
        if options.part in (None, "stop"):
            moments = {"jobend": options.moments, "stock": (options.moments + 1) // 2}
            measure_stops(options.data, options.queries, moments)
        if options.part in (None, "time"):
            measure_time(options.small_data, options.data)
        if options.part in (None, "cost"):
            measure_cost(options.small_data, [*options.queries, "bare_scan"], Path(home))


if __name__ == "__main__":
    main()
