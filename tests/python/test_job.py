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
    assert [(run["key"], run["state"]) for run in sandbox.runs()] == [
        ("monday", "completed"),
        ("monday", "completed"),
        ("monday", "stopped"),
    ]


def test_a_killed_job_resumes_and_no_other_day_jumps_the_queue(sandbox: Sandbox) -> None:
    sandbox.stop(THREE_STEPS, "monday", "slow", by=signal.SIGKILL, exits=-signal.SIGKILL)
    refusal = sandbox.run(THREE_STEPS, "tuesday", exits=1)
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
    assert "step 'one' is done, and has changed" in sandbox.run(program, "2", exits=1)
    sandbox.run(program, "2", "restart", exits=3)
    assert sandbox.column() == [1, 2]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        ("job.step('a', lambda db: job.step('b', ''))", "a step cannot begin inside another"),
        ("job.step('a', lambda db: db.commit())", "step 'a' has ended its own transaction"),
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
    assert message in sandbox.run(program, exits=1)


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
