"""Whole programs, with real signals."""

import re
import signal
from pathlib import Path
from typing import Any

import jobend
import jobend_datafusion
import pytest

CONTEXT = """
import datafusion, jobend_datafusion, pyarrow

def announcing(values):
    if values[0].as_py() == 0:
        announce()
    return values

ctx = jobend_datafusion.register(datafusion.SessionContext())
ctx.register_udf(datafusion.udf(announcing, [pyarrow.int64()], pyarrow.int64(), "volatile"))
query = ctx.sql("SELECT max(announcing(value)) FROM range(9000000000000000000)")
"""

NIGHTLY = """
with jobend.job("nightly"):
    try:
        query.collect()
    except Exception as error:
        print(error)
        raise
"""


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_a_job(sandbox: Any, by: signal.Signals) -> None:
    output = sandbox.stop(CONTEXT + NIGHTLY, by=by)
    assert f"SQLSTATE 38E00: controlled end requested ({by.name})" in output
    assert "Traceback" not in output
    assert [(run["state"], run["sqlstate"]) for run in sandbox.runs()] == [("stopped", "38E00")]


def test_the_exit_waits_for_a_python_function_that_is_still_running(sandbox: Any) -> None:
    program = """
import threading, time

def slow(values):
    if len(values):
        announce()
        threading.main_thread().join()
        time.sleep(1)
        print("returning", flush=True)
    return values

ctx.register_udf(datafusion.udf(slow, [pyarrow.int64()], pyarrow.int64(), "volatile"))
batch = pyarrow.record_batch({"x": range(5000)})
ctx.register_record_batches("t", [[batch], [batch[:0]]])
query = ctx.sql("SELECT sum(slow(x)) FROM t")
"""
    assert "\nreturning\n" in sandbox.stop(CONTEXT + program + NIGHTLY)


PANICS = {
    "while it reads": "SELECT lpad('x', value + 9223372036854770000) AS x FROM range(5000)",
    "as it starts": """SELECT max(value) AS x FROM range(5000) GROUP BY value % 9
        ORDER BY x DESC LIMIT 900000000000000000""",
}


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("when", PANICS)
def test_a_panic_in_an_operator_is_an_exception(sandbox: Any, when: str, partitions: int) -> None:
    program = f"""
import datafusion, jobend_datafusion, pytest
sql = {PANICS[when]!r}
ctx = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions({partitions}))
with pytest.raises(BaseException, match="capacity overflow") as stock:
    ctx.sql(sql).collect()
assert stock.typename == "PanicException"
jobend_datafusion.register(ctx)
on = "value = length(x || '') AND concat(value, x) > ''"
probe = f"SELECT 1 FROM range(9) JOIN ({{sql}}) ON {{on}}"
for work in (
    ctx.sql(sql).collect,
    ctx.sql(sql).collect_partitioned,
    ctx.sql(probe).collect,
    ctx.sql(f"SELECT max(md5(x || '')) FROM ({{sql}})").collect,
    lambda: list(ctx.sql(sql)),
    lambda: ctx.sql(sql).write_csv("out.csv"),
    lambda: ctx.sql("EXPLAIN ANALYZE " + sql).collect(),
):
    with pytest.raises(Exception, match="capacity overflow"):
        work()
print(ctx.sql("SELECT count(*) AS n FROM range(5000)").to_pylist())
"""
    sandbox.environment["RUST_BACKTRACE"] = "0"
    assert sandbox.run(program).startswith("[{'n': 5000}]")
    assert not (sandbox.folder / "out.csv").exists()


def test_a_block_that_swallows_its_stop_is_not_complete(sandbox: Any) -> None:
    sandbox.stop(CONTEXT + NIGHTLY.replace("raise", "pass"))
    assert sandbox.runs()[0]["state"] == "stopped"


def test_a_forked_child_still_answers_what_needs_no_threads(sandbox: Any) -> None:
    program = """
if os.fork() == 0:
    print(ctx.sql("SELECT 1 AS x").to_pylist(), flush=True)
    os._exit(0)
os.wait()
"""
    assert sandbox.run(CONTEXT + program).startswith("[{'x': 1}]")


def test_an_operator_stops_a_job(sandbox: Any) -> None:
    child = sandbox.start_until_running(CONTEXT + NIGHTLY)
    sandbox.jobend("end", "nightly")
    assert "SQLSTATE 38E00" in sandbox.finish(child, 75)


def test_registering_changes_nothing_about_signals(sandbox: Any) -> None:
    sandbox.stop(CONTEXT + "query.collect()", exits=-signal.SIGTERM)


def test_one_signal_stops_both_engines_and_one_sqlite_serves_them(sandbox: Any) -> None:
    program = """
import concurrent.futures, threading
under_way = threading.Event()

def on_sqlite():
    db = connect()
    db.create_function("announce", 0, lambda: under_way.set() or 1)
    try:
        db.execute(endless()).fetchall()
    except sqlite3.Error as error:
        return jobend.translate(error)

ctx.sql("SELECT job_begin('nightly')").collect()
other = concurrent.futures.ThreadPoolExecutor().submit(on_sqlite)
under_way.wait()
try:
    query.collect()
except Exception as error:
    print(jobend.translate(error).reason, other.result().reason)
"""
    assert sandbox.stop(CONTEXT + program, exits=0).startswith("signal signal\n")
    assert len(sandbox.runs()) == 1


def test_neither_library_holds_a_sqlite() -> None:
    [ours] = Path(jobend_datafusion.__file__).parent.glob("lib*")
    for library in ours, Path(jobend.loadable_path()):
        assert b"SQLite format 3" not in library.read_bytes()


def test_the_manuals_examples_run(sandbox: Any) -> None:
    manual = (Path(__file__).parents[3] / "docs/python-datafusion.md").read_text()
    examples = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    (sandbox.folder / "orders.csv").write_text("region,amount\neast,1\neast,2\n")
    sandbox.run(examples)
    assert (sandbox.folder / "totals.csv").read_text() == "region,total\neast,3\n"
