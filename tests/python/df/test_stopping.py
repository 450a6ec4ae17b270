import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest
from session import ENDED, ENDLESS, end, guarded, rows, stock, stop, wait_until_idle

from datafusion import RuntimeEnvBuilder, udf

# In CPU seconds. Each query would take minutes, and most would take tens of seconds for one batch.
PROMPTLY = 1.5

SAME_KEY = "(SELECT value % 2 AS k, value AS v FROM range({}))"
BUILD, PROBE = SAME_KEY.format(400_000) + " a", SAME_KEY.format(10**10) + " b"
QUERIES = {
    "scan": f"SELECT max(value) FROM {ENDLESS}",
    "filter that nothing passes": f"SELECT * FROM {ENDLESS} WHERE value % 7 = 8",
    "slow function": f"SELECT max(sha512(sha512(value || ''))) FROM {ENDLESS}",
    "grouping": f"SELECT value % 1000, count(*) FROM {ENDLESS} GROUP BY 1",
    "top ten": f"SELECT * FROM {ENDLESS} ORDER BY value % 1001 LIMIT 10",
    "window": f"SELECT max(r) FROM (SELECT rank() OVER (ORDER BY value) AS r FROM {ENDLESS})",
    "unnest": f"SELECT max(x) FROM (SELECT unnest(range(value % 1000)) AS x FROM {ENDLESS})",
    "cross join": "SELECT max(a.value + b.value) FROM range(1000000) a, range(1000000) b",
    "nested loops": f"SELECT count(*) FROM range(3000) a, {ENDLESS} b WHERE a.value + b.value < 0",
    "exists": f"""SELECT count(*) FROM {BUILD} LEFT SEMI JOIN {PROBE} ON a.k = b.k""",
    "plain hash join": f"SELECT max(a.v + b.v) FROM {BUILD} JOIN {PROBE} ON a.k = b.k",
    "subquery": f"SELECT (SELECT max(value) FROM {ENDLESS})",
    "recursion": """WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)
        SELECT max(n) FROM r""",
    "one long round": f"""WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL
        SELECT b.value FROM r, {ENDLESS} b WHERE n + b.value < 0) SELECT max(n) FROM r""",
    "explain analyze": f"EXPLAIN ANALYZE SELECT max(value) FROM {ENDLESS}",
} | {
    f"{kind.lower()} hash join": f"""SELECT count(*) FROM {BUILD} {kind} JOIN {PROBE}
        ON a.k = b.k AND a.v + b.v < 0"""
    for kind in ("INNER", "FULL", "LEFT SEMI", "RIGHT ANTI")
}


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("name", QUERIES)
def test_the_work_stops(name: str, partitions: int) -> None:
    context, frames = guarded(partitions), []

    def work() -> None:
        # A frame that is kept must not keep its work going.
        frames.append(context.sql(QUERIES[name]))
        frames[0].collect()

    assert stop(work) < PROMPTLY


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT slow(x) FROM t",
        "SELECT max(slow(x)) FROM t",
        "SELECT x FROM t WHERE slow(x) < 0",
        "SELECT max(slow(n)) FROM (SELECT count(*) + x AS n FROM t GROUP BY x)",
    ],
)
def test_a_python_function_gets_few_batches_after_a_stop(sql: str, partitions: int) -> None:
    calls = []

    def slow(values: pa.Array) -> pa.Array:
        calls.append(len(values))
        if len(calls) == 3:
            end()
        time.sleep(0.01)
        return values

    context, batches = guarded(partitions), pa.table({"x": range(3_000_000)}).to_batches(8192)
    context.register_udf(udf(slow, [pa.int64()], pa.int64(), "volatile", "slow"))
    context.register_record_batches("t", [batches[at::partitions] for at in range(partitions)])
    with pytest.raises(Exception, match=ENDED):
        rows(context, sql)
    wait_until_idle()
    assert len(calls) <= 3 + 16 * partitions


@pytest.mark.parametrize("method", ["count", "cache", "collect_partitioned", "show", "to_pylist"])
def test_every_way_to_run_a_frame_stops(method: str) -> None:
    frame = guarded().sql(QUERIES["filter that nothing passes"])
    assert stop(getattr(frame, method)) < PROMPTLY


def test_a_stream_fails_and_does_not_just_end() -> None:
    stream = iter(guarded().sql(f"SELECT * FROM {ENDLESS}"))
    next(stream)
    end()
    with pytest.raises(Exception, match=ENDED):
        list(stream)


@pytest.mark.parametrize("size", [1, 5000], ids=["short read", "long read"])
def test_the_call_returns_while_an_operator_is_stuck(size: int) -> None:
    entered, released = threading.Event(), threading.Event()

    def hang(values: pa.Array) -> pa.Array:
        entered.set()
        released.wait()
        return values

    context, batch = guarded(), pa.record_batch({"x": range(size)})
    context.register_udf(udf(hang, [pa.int64()], pa.int64(), "volatile", "hang"))
    context.register_record_batches("t", [[batch], [batch[:0]]])
    try:
        stop(context.sql("SELECT sum(hang(x)) FROM t").collect, entered.is_set)
    finally:
        released.set()


def test_new_work_is_refused_again_and_again_until_clean_up() -> None:
    context, other, long_read = guarded(), guarded(), "SELECT max(value) FROM range(5000)"
    end()
    for _ in range(3):
        with pytest.raises(Exception, match=ENDED):
            rows(context, long_read)
    assert rows(context, "SELECT is_job_ending(), job_sqlstate()") == [(True, "38E00")]
    assert rows(context, "SELECT sum(column1) FROM (VALUES (1), (2))") == [(3,)]
    assert rows(context, "SELECT job_cleanup()") == [(True,)]
    assert rows(context, long_read) == [(4999,)]
    with pytest.raises(Exception, match=ENDED):
        rows(other, long_read)


def test_a_quiesce_lets_the_query_in_hand_finish() -> None:
    frame = guarded().sql("SELECT * FROM range(1000000)")
    stream = iter(frame)
    first = next(stream).to_pyarrow().num_rows
    end("quiesce")
    assert first + sum(batch.to_pyarrow().num_rows for batch in stream) == 1_000_000
    with pytest.raises(Exception, match="SQLSTATE 38E00: quiesce end requested"):
        frame.collect()


def test_a_result_that_an_end_has_cut_short_is_not_given() -> None:
    sql = """SELECT count(*) FROM range(5000)
        WHERE CASE WHEN value = 0 THEN end_job() || '' ELSE '' END = 'x' OR NOT is_job_ending()"""
    with pytest.raises(Exception, match=ENDED):
        rows(guarded(), sql)


def test_with_the_guard_off_only_sql_that_asks_is_stopped() -> None:
    context = guarded()
    rows(context, "SELECT job_config('guard', 'off')")
    end()
    assert rows(context, "SELECT count(*) FROM range(5000) WHERE value > 0") == [(4999,)]
    idiom = """CASE WHEN IsJobEnd()='1' THEN RAISE_ERROR('38E00', 'Controlled Shutdown')
        ELSE 'OK' END='OK'"""
    for sql in (
        f"SELECT * FROM {ENDLESS} WHERE {idiom}",
        f"SELECT * FROM range(9) a JOIN {ENDLESS} b ON a.value = b.value AND {idiom}",
    ):
        with pytest.raises(Exception, match="SQLSTATE 38E00: Controlled Shutdown"):
            rows(context, sql)


def test_a_context_that_was_not_registered_is_left_alone() -> None:
    guarded()
    end()
    assert rows(stock(), "SELECT max(value) FROM range(5000)") == [(4999,)]


def test_a_stop_gives_back_the_memory_and_the_spill_files(tmp_path: Path) -> None:
    runtime = RuntimeEnvBuilder().with_fair_spill_pool(32 << 20).with_temp_file_path(tmp_path)
    context = guarded(1, runtime)

    def spill_files() -> list[Path]:
        return list(tmp_path.glob("*/*"))

    stop(context.sql(f"SELECT * FROM {ENDLESS} ORDER BY value % 1001").collect, spill_files)
    assert spill_files() == []
    rows(context, "SELECT job_cleanup()")
    # A hash join cannot spill, and this one needs most of the pool.
    sql = "SELECT count(*) FROM range(600000) a JOIN range(600000) b ON a.value * 9999 = b.value"
    assert rows(context, sql) == [(61,)]


@pytest.mark.parametrize("name", ["filter that nothing passes", "grouping", "inner hash join"])
def test_an_export_to_arrow_stops(name: str) -> None:
    frame = guarded(3).sql(QUERIES[name])
    assert stop(lambda: pa.table(frame)) < PROMPTLY
