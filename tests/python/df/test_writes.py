import threading
from pathlib import Path

import jobend
import pyarrow.parquet as pq
import pytest
from session import ENDED, ENDLESS, end, guarded, rows, stop, wait_until_idle

THINLY = f"SELECT value, value % 2 AS part FROM {ENDLESS} WHERE value % 1000 < 2"


def files(folder: Path) -> dict[str, bytes]:
    return {str(it): it.read_bytes() for it in folder.rglob("*") if it.is_file()}


@pytest.mark.parametrize(
    "target",
    [
        "t.parquet'",
        "t.csv'",
        "t.json'",
        "t.arrow'",
        "t/' STORED AS PARQUET",
        "t/' STORED AS CSV PARTITIONED BY (part)",
    ],
)
def test_a_stopped_copy_leaves_yesterdays_output(tmp_path: Path, target: str) -> None:
    context = guarded()
    rows(context, f"COPY (SELECT 1 AS value, 0 AS part) TO '{tmp_path}/{target}")
    yesterdays = files(tmp_path)
    stop(context.sql(f"COPY ({THINLY}) TO '{tmp_path}/{target}").collect)
    assert files(tmp_path) == yesterdays


def test_a_stopped_upload_in_parts_leaves_nothing(tmp_path: Path) -> None:
    frame = guarded().sql(f"SELECT * FROM {ENDLESS}")
    stop(lambda: frame.write_csv(tmp_path / "t.csv"), lambda: list(tmp_path.iterdir()))
    assert files(tmp_path) == {}


def test_a_copy_whose_input_raises_leaves_yesterdays_output(tmp_path: Path) -> None:
    context, file = guarded(1), tmp_path / "t.csv"
    file.write_text("yesterday's")
    checked = "SELECT * FROM range(100000) WHERE raise_error_if(value = 90000, '75001', 'bad row')"
    with pytest.raises(Exception, match="SQLSTATE 75001: bad row"):
        rows(context, f"COPY ({checked}) TO '{file}'")
    wait_until_idle()
    assert file.read_text() == "yesterday's"


def test_stopped_writes_to_memory_change_nothing() -> None:
    context = guarded()
    rows(context, "CREATE TABLE t AS SELECT 1 AS value, 0 AS part")
    stop(context.sql(f"INSERT INTO t {THINLY}").collect)
    for write in ("INSERT INTO t VALUES (2, 0)", f"CREATE TABLE u AS {THINLY}"):
        with pytest.raises(Exception, match=ENDED):
            rows(context, write)
    assert rows(context, "SELECT * FROM t") == [(1, 0)]
    assert not context.table_exist("u")


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("CREATE OR REPLACE TABLE T", "t"),
        ('-- nightly\ncreate /* or */ or replace\ttable public . "A ""b"""', '"A ""b"""'),
        ("CREATE OR REPLACE TABLE $name", "t"),
        ("; /* a /* b */ c */ CREATE OR REPLACE TABLE 'My t'", '"My t"'),
        ("CREATE OR REPLACE TABLE #t", '"#t"'),
    ],
)
def test_a_stopped_replacement_keeps_the_old_table(head: str, name: str) -> None:
    context, names = guarded(), {"name": name} if "$" in head else {}
    rows(context, f"CREATE TABLE {name} AS SELECT 1 AS value, 0 AS part")
    stop(lambda: context.sql(f"{head} AS {THINLY}", **names))
    assert rows(context, f"SELECT * FROM {name}") == [(1, 0)]
    rows(context, "SELECT job_cleanup()")
    assert rows(context, f"INSERT INTO {name} VALUES (2, 0)") == [(1,)]


@pytest.mark.parametrize(
    "sql",
    ["DROP TABLE t", "DELETE FROM t", "UPDATE t SET x = 2", "CREATE OR REPLACE VIEW t AS SELECT 2"],
)
def test_what_needs_no_plan_is_refused_too(sql: str) -> None:
    context = guarded()
    rows(context, "CREATE TABLE t AS SELECT 1 AS x")
    end()
    for handle in context, context.enable_url_table():
        with pytest.raises(Exception, match=ENDED):
            rows(handle, sql)
    assert rows(context, "SELECT * FROM t") == [(1,)]
    rows(context, "SELECT job_cleanup()")
    rows(context, sql)


def test_what_is_reported_matches_the_file_wherever_the_end_falls(tmp_path: Path) -> None:
    frame, db = guarded().sql("SELECT * FROM range(100000)"), jobend.connect(":memory:")
    # The end closes in on the moment from which the write can no longer be stopped.
    delay, done = 0.001, set()
    for trial in range(60):
        file, timer = tmp_path / f"{trial}.parquet", threading.Timer(delay, end)
        timer.start()
        try:
            frame.write_parquet(file)
            done.add(file)
        except Exception as error:
            if ENDED not in str(error):
                raise
        timer.join()
        db.executescript("SELECT job_finish(); SELECT job_begin('test')")
        delay *= 0.7 if file in done else 1.5
    wait_until_idle()
    assert 0 < len(done) < 60
    assert set(tmp_path.iterdir()) == done
    assert {pq.read_metadata(file).num_rows for file in done} == {100_000}


def test_a_clean_up_may_write(tmp_path: Path) -> None:
    context, copy = guarded(), f"COPY (SELECT job_end_reason()) TO '{tmp_path}/state.csv'"
    end()
    with pytest.raises(Exception, match=ENDED):
        rows(context, copy)
    rows(context, "SELECT job_cleanup()")
    assert rows(context, copy) == [(1,)]
    assert (tmp_path / "state.csv").read_text().split() == ["job_end_reason()", "program"]
