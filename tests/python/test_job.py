import signal
import sys
from pathlib import Path

import pytest
from conftest import Sandbox

THREE_STEPS = """
    db = connect()
    try:
        with jobend.job("nightly", db, key=sys.argv[1]) as job:
            job.step("one", "INSERT INTO t VALUES (1); INSERT INTO t VALUES (job_param('key'))")
            def two(db):
                db.execute("INSERT INTO t VALUES (2)")
                if "slow" in sys.argv:
                    db.execute(endless())
            job.step("two", two)
            job.step("three", "INSERT INTO t VALUES (?)", (3,))
    except jobend.JobEnded as ended:
        print(ended.sqlstate, ended.reason, ended.step)
        raise
"""


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_job_exits_75_and_resumes(sandbox: Sandbox, by: signal.Signals) -> None:
    assert sandbox.stop(THREE_STEPS, "monday", "slow", by=by) == (
        f"38E00 signal two\njobend: SQLSTATE 38E00: controlled end requested ({by.name})\n"
    )
    assert sandbox.column() == [1, "monday"]
    for _ in range(2):
        sandbox.run(THREE_STEPS, "monday")
        assert sandbox.column() == [1, "monday", 2, 3]
    assert [(run["key"], run["state"], run["rows"]) for run in sandbox.runs()] == [
        ("monday", "completed", 0),
        ("monday", "completed", 2),
        ("monday", "stopped", 2),
    ]


def test_a_killed_job_resumes_and_no_other_day_jumps_the_queue(sandbox: Sandbox) -> None:
    sandbox.stop(THREE_STEPS, "monday", "slow", by=signal.SIGKILL, exits=-signal.SIGKILL)
    refusal = sandbox.run(THREE_STEPS, "tuesday", exits=2)
    assert "Refused" in refusal
    assert "resume=True" in refusal
    sandbox.run(THREE_STEPS, "monday")
    sandbox.run(THREE_STEPS, "tuesday")
    assert sandbox.column() == [1, "monday", 2, 3, 1, "tuesday", 2, 3]


def test_an_operator_ends_it_and_a_second_run_is_refused(sandbox: Sandbox) -> None:
    child = sandbox.start_until_running(THREE_STEPS, "monday", "slow")
    rival = """
        db = jobend.connect("test.db")
        try:
            with jobend.job("nightly", db, key="monday"): pass
        except jobend.Refused as refusal:
            print(refusal.exit_code, db.execute("SELECT is_job_ending()").fetchone())
    """
    assert sandbox.run(rival) == "69 (0,)\n"
    assert "already running" in sandbox.run(THREE_STEPS, "monday", exits=69)
    sandbox.jobend("end", "nightly")
    assert sandbox.finish(child, 75).startswith("38E00 operator two\n")


def test_a_block_that_cleans_up_still_counts_as_stopped(sandbox: Sandbox) -> None:
    sandbox.stop("""
        db = connect()
        with jobend.job("nightly", db) as job:
            try:
                job.step("fill", "INSERT INTO t " + endless())
            except jobend.JobEnded:
                assert job.cleanup()
                with db:
                    db.execute("INSERT INTO t VALUES ('saved')")
    """)
    assert sandbox.column() == ["saved"]
    assert sandbox.runs()[0]["state"] == "stopped"


@pytest.mark.parametrize("call", ["job.step('poll', poll)", "poll(db)"])
def test_work_that_has_seen_the_end_is_not_taken_for_whole(sandbox: Sandbox, call: str) -> None:
    sandbox.stop(f"""
        db = connect()
        db.execute("SELECT job_config('signal_mode', 'quiesce')")
        with jobend.job("nightly", db) as job:
            def poll(db):
                db.execute("INSERT INTO t VALUES (1)")
                announce()
                while not job.ending: pass
            {call}
    """)
    assert sandbox.column() == []


def test_an_end_after_the_last_step_leaves_the_job_complete(sandbox: Sandbox) -> None:
    sandbox.run("""
        with jobend.job("nightly", connect()) as job:
            job.step("only", "INSERT INTO t VALUES (1)")
            signal.raise_signal(signal.SIGTERM)
    """)
    assert sandbox.runs()[0]["state"] == "completed"


def test_other_states_arrive_with_their_sqlstate(sandbox: Sandbox) -> None:
    output = sandbox.run("""
        check = "SELECT raise_error_if(column1 > 1, '75001', 'too many') FROM (VALUES (1), (2))"
        for work in [check, lambda db: db.execute(check).fetchall(),
                     "SELECT raise_error('38E00', 'no end is pending')", "SELECT nothing"]:
            try:
                with jobend.job("nightly", connect()) as job:
                    job.step("check", work)
            except Exception as error:
                print(type(error).__name__, error.sqlstate)
    """)
    assert output == "Error 75001\nOperationalError 75001\nError 38E00\nError None\n"
    assert {run["state"] for run in sandbox.runs()} == {"failed"}


def test_a_changed_step_refuses_the_resume(sandbox: Sandbox) -> None:
    program = """
        with jobend.job("nightly", connect(), restart="restart" in sys.argv) as job:
            job.step("one", f"INSERT INTO t VALUES ({sys.argv[1]})")
            sys.exit(3)
    """
    sandbox.run(program, "1", exits=3)
    assert "step 'one' is done, and has changed" in sandbox.run(program, "2", exits=2)
    sandbox.run(program, "2", "restart", exits=3)
    assert sandbox.column() == [1, 2]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("job.step('a', lambda db: job.step('b', ''))", "a step cannot begin inside another"),
        ("job.step('a', lambda db: (yield))", "not return a generator"),
        ("job.step('a', print, [1])", "a step is SQL, SQL with parameters, or a function"),
        ("job.step('a', lambda db: db.close())", "the connection was closed"),
        ("job.step('a', ''); db.close(); job.step('b', '')", "the connection was closed"),
        ("jobend.job('inner', db).__enter__()", "a job cannot begin inside another"),
    ],
)
def test_misuse_is_named(sandbox: Sandbox, misuse: str, message: str) -> None:
    program = f"""
        db = connect()
        with jobend.job("nightly", db) as job:
            {misuse}
    """
    assert message in sandbox.run(program, exits=2 if "inside another" in message else 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("db.commit()", "tried to commit"),
        ("db.executescript('INSERT INTO t VALUES (2)')", "tried to commit"),
        ("with contextlib.suppress(Exception): db.commit()", "tried to commit"),
        ("db.rollback()", "went on after its transaction was rolled back"),
    ],
)
def test_a_step_cannot_commit_a_part(sandbox: Sandbox, call: str, message: str) -> None:
    program = f"""
        import contextlib
        def work(db):
            db.execute("INSERT INTO t VALUES (1)")
            {call}
            db.execute("INSERT INTO t VALUES (3)")
        with jobend.job("nightly", connect()) as job:
            job.step("a", work)
    """
    assert f"Error: SQLSTATE 2D000: step 'a' {message}" in sandbox.run(program, exits=1)
    assert sandbox.column() == []


def test_a_cursor_that_a_step_returns_is_read_to_its_end(sandbox: Sandbox) -> None:
    program = """
        check = "SELECT raise_error_if(column1 > 2, '75001', 'third') FROM (VALUES (1), (2), (3))"
        def closed(db):
            cursor = db.execute("SELECT 1")
            cursor.close()
            return cursor
        with jobend.job("nightly", connect()) as job:
            job.step("closed", closed)
            job.step("check", lambda db: db.execute(check))
    """
    assert "SQLSTATE 75001: third" in sandbox.run(program, exits=1)


@pytest.mark.parametrize("handling", ["pass", "raise RuntimeError('as pandas does') from error"])
def test_a_stop_counts_on_any_connection_and_in_any_wrapping(
    sandbox: Sandbox, handling: str
) -> None:
    sandbox.stop(f"""
        with jobend.job("nightly"):
            try:
                connect().execute(endless())
            except Exception as error:
                {handling}
    """)
    assert sandbox.runs()[0]["state"] == "stopped"


INTERRUPTED_AND_AGAIN = """
    db = connect()
    for signals in (sys.argv[1:], []):
        try:
            with jobend.job("nightly", db) as job:
                job.step("one", "INSERT INTO t VALUES (1)")
                for name in signals:
                    signal.raise_signal(signal.Signals[name])
                job.step("two", "INSERT INTO t VALUES (2)")
        except BaseException as error:
            print(type(error).__name__)
"""


@pytest.mark.parametrize(
    ("set_up", "raised"), [("", "JobEnded"), ("    sys.ps1 = '>>> '", "KeyboardInterrupt")]
)
def test_ctrl_c_ends_only_its_block(sandbox: Sandbox, set_up: str, raised: str) -> None:
    assert sandbox.run(set_up + INTERRUPTED_AND_AGAIN, "SIGINT").startswith(f"{raised}\njobend:")
    assert sandbox.column() == [1, 2]
    assert [run["state"] for run in sandbox.runs()] == ["completed", "stopped"]


def test_sigterm_outlasts_the_block_even_beside_ctrl_c(sandbox: Sandbox) -> None:
    assert sandbox.run(INTERRUPTED_AND_AGAIN, "SIGTERM", "SIGINT").startswith("JobEnded\n" * 2)
    assert sandbox.column() == [1]


def test_a_ctrl_c_that_stops_nothing_is_not_swallowed(sandbox: Sandbox) -> None:
    program = """
        with jobend.job("nightly", connect()):
            signal.raise_signal(signal.SIGINT)
    """
    assert "KeyboardInterrupt" in sandbox.run(program, exits=-signal.SIGINT)
    assert sandbox.runs()[0]["state"] == "completed"


def test_a_scheduled_job_takes_each_slot_as_its_key(sandbox: Sandbox) -> None:
    program = """
import jobend
with jobend.job("nightly", jobend.connect("test.db"), key="scheduled") as job:
    job.step("schema", "CREATE TABLE IF NOT EXISTS t (x)")
    job.step("day", "INSERT INTO t VALUES (?)", [job.key])
"""
    assert "jobend exec --name nightly --key=scheduled" in sandbox.run(program, exits=2)
    launch = [
        "exec",
        "--name",
        "nightly",
        "--key",
        "scheduled",
        "--",
        sys.executable,
        "-c",
        program,
    ]
    schedule = ["--cron", "0 0 1 1 *", "--tz", "UTC", "--since", "2024-06-01"]
    sandbox.jobend("schedule", "add", "nightly", *schedule, "--", sandbox.command, *launch)
    sandbox.jobend("catch-up")
    sandbox.jobend(*launch)
    days = sandbox.column()
    assert days == [f"{2025 + year}-01-01T00:00:00+00:00" for year in range(max(len(days), 1))]


def test_ctrl_c_is_pythons_again_after_the_block(sandbox: Sandbox) -> None:
    output = sandbox.run("""
        db = connect()
        with jobend.job("nightly", db): pass
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print(db.execute("SELECT is_job_ending()").fetchone())
    """)
    assert output == "(0,)\n"


def test_a_job_needs_no_connection(sandbox: Sandbox) -> None:
    sandbox.stop("""
        with jobend.job("nightly") as job:
            announce()
            while not job.ending: pass
    """)
    assert sandbox.runs()[0]["state"] == "stopped"


def test_the_example_resumes_with_every_row_once(sandbox: Sandbox) -> None:
    example = Path(__file__).parents[2] / "sql/nightly.py"
    command = (sys.executable, example, "test.db", "2026-03-01")
    child = sandbox.spawn(*command, str(10**12))
    sandbox.wait_for_step("load")
    child.terminate()
    assert "SQLSTATE 38E00" in sandbox.finish(child, 75)
    sandbox.finish(sandbox.spawn(*command, "700"), 0)
    assert sandbox.column("SELECT sum(amount) FROM total") == [2100]
