import sqlite3

import jobend
import pytest
from session import end, guarded, rows, stock


def test_the_functions_are_those_of_the_extension() -> None:
    def added(sql: str) -> set[str]:
        ours, plain = jobend.connect(":memory:"), sqlite3.connect(":memory:")
        return {name for (name,) in set(ours.execute(sql)) - set(plain.execute(sql))}

    context, db = guarded(), jobend.connect(":memory:")
    assert set(context.udfs()) - set(stock().udfs()) == added(
        "SELECT name FROM pragma_function_list"
    )
    tables = added("SELECT name FROM pragma_module_list")
    assert "job_runs" in tables
    for table in tables:
        columns = [name for name, *_ in db.execute(f"SELECT * FROM {table} LIMIT 0").description]
        assert context.sql(f"SELECT * FROM {table}()").schema().names == columns


def test_the_functions_tell_of_an_end() -> None:
    context = guarded()
    sql = (
        "SELECT is_job_ending(), IsJobEnd(), job_end_reason(), job_seconds_left() > 9, job_sleep(0)"
    )
    assert rows(context, sql) == [(False, "0", None, None, True)]
    end()
    assert rows(context, sql) == [(True, "1", "program", True, False)]


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("raise_error('é')", "SQLSTATE P0001: é"),
        ("raise_error('75001', 1.5)", "SQLSTATE 75001: 1.5"),
        ("raise_error('75001', NULL)", "SQLSTATE 75001: (no message)"),
        ("raise_error(arrow_cast('75001', 'Dictionary(Int8, Utf8)'), 7)", "SQLSTATE 75001: 7"),
        ("raise_error('00000', 'x')", "SQLSTATE 428B3: '00000' is not"),
        ("raise_error_if(value > 6, '75001', 'row ' || value)", "SQLSTATE 75001: row 7"),
        ("job_sleep('soon')", "SQLSTATE 22023"),
    ],
)
def test_errors_carry_their_state(call: str, text: str) -> None:
    with pytest.raises(Exception, match="SQLSTATE") as raised:
        rows(guarded(), f"SELECT {call} FROM range(10)")
    assert f"DataFusion error: FFI error: {text}" in str(raised.value)
    assert jobend.translate(raised.value).sqlstate == text.split()[1].rstrip(":")


@pytest.mark.parametrize("sql", ["SELECT is_job_ending(1)", "SELECT * FROM job_info('a', 'b')"])
def test_a_wrong_number_of_arguments_is_named(sql: str) -> None:
    with pytest.raises(Exception, match="wrong number of arguments to function") as raised:
        rows(guarded(), sql)
    assert "Traceback" not in str(raised.value)


@pytest.mark.parametrize(
    "condition",
    [
        "CASE WHEN value < 0 THEN raise_error('x') ELSE value END >= 0",
        "CASE WHEN nullif(value, 3) < 0 THEN raise_error('x') ELSE true END",
        "CASE value > 5 WHEN true THEN raise_error_if(value < 3, '75001', 'x') ELSE true END",
        "raise_error_if(value > 5 AND value < 3, '75001', 'x')",
        "CASE WHEN value >= 0 THEN true ELSE raise_error('row ' || value) END",
        "raise_error_if(value < 0, '75001', 'x') AND raise_error_if(value > 9, '75001', 'y')",
        "value >= 0 AND CASE WHEN IsJobEnd()='1' THEN raise_error('x') ELSE 'OK' END='OK'",
        "value >= 0 AND raise_error_if(value >= 0 AND value < 0 - value, '75001', 'x')",
        """CASE WHEN value < 0 THEN raise_error('x') ELSE true END
            AND CASE WHEN value > 9 THEN raise_error('y') ELSE true END""",
        "value >= 0 AND value || '' <> 'raise_error_if(value@0)'",
        "check_job_end(value, named_struct('a', 1))",
    ],
)
def test_nothing_is_raised_for_a_row_that_does_not_qualify(condition: str) -> None:
    assert rows(guarded(), f"SELECT count(*) FROM range(10) WHERE {condition}") == [(10,)]


@pytest.mark.parametrize(
    "condition",
    [
        "CASE WHEN value > 5 THEN raise_error_if(value < 3, '75001', 'x') ELSE true END",
        "CASE WHEN value < 5 THEN true ELSE raise_error_if(value < 3, '75001', 'x') END",
        "value > 5 AND raise_error_if(value < 3, '75001', 'x')",
        "CASE WHEN value > 5 THEN CASE WHEN value < 3 THEN raise_error('x') ELSE true END END",
        "value < 5 OR raise_error_if(value < 3, '75001', 'x')",
        "value > 5 AND CASE WHEN value < 3 THEN raise_error('x') ELSE 1 END = 1",
    ],
)
def test_a_check_that_would_be_made_on_other_rows_is_refused(condition: str) -> None:
    with pytest.raises(Exception, match="SQLSTATE 0A000: DataFusion would make this check"):
        rows(guarded(), f"SELECT count(*) FROM range(10) WHERE {condition}")


def test_a_check_in_the_select_list_sees_only_the_rows_that_a_join_keeps() -> None:
    sql = """SELECT raise_error_if(a.value > 6, '75001', 'x')
        FROM range(10) a JOIN range(2) b ON a.value = b.value"""
    assert rows(guarded(), sql) == [(True,), (True,)]


def test_a_call_has_its_effect_once_for_each_row_and_sqlite_sees_it() -> None:
    context = guarded()
    rows(context, "SELECT job_log('info', 'row ' || value) FROM range(3)")
    rows(context, "SELECT job_log('info', 'row x') FROM range(3) WHERE value % 2 = 5")
    sql = "SELECT message_text FROM joblog_info('*') WHERE message_text LIKE 'row%'"
    expected = [("row 0",), ("row 1",), ("row 2",)]
    assert rows(context, sql) == jobend.connect(":memory:").execute(sql).fetchall() == expected


def test_a_view_of_a_table_function_stays_current_and_is_read_under_an_end() -> None:
    context = guarded()
    rows(context, "CREATE VIEW log AS SELECT * FROM joblog_info(lower('*'))")
    sql = "SELECT count(*) FROM log WHERE message_id = 'CPC1126'"
    assert rows(context, sql) == [(0,)]
    end()
    assert rows(context, sql) == [(1,)]
