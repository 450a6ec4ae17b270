"""Until an end comes, a guarded session is the session that the user made."""

import datetime
import decimal
import re
import time
from pathlib import Path

import jobend_datafusion
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion.object_store import LocalFileSystem
from session import guarded, rows, stock

import datafusion
from datafusion import RuntimeEnvBuilder, SessionContext, udf


def test_the_memory_limit_still_binds() -> None:
    sql = "SELECT count(*) FROM range(2000000) a JOIN range(2000000) b ON a.value = b.value"
    assert rows(guarded(), sql) == [(2_000_000,)]
    with pytest.raises(Exception, match=r"error: FFI error: Resources exhausted.*4\.0 MB"):
        rows(guarded(runtime=RuntimeEnvBuilder().with_greedy_memory_pool(4 << 20)), sql)


def test_a_sort_still_spills_to_the_folder_that_was_named(tmp_path: Path) -> None:
    spills = []

    def look(values: pa.Array) -> pa.Array:
        spills.extend(tmp_path.glob("*/*"))
        return values

    runtime = RuntimeEnvBuilder().with_fair_spill_pool(24 << 20).with_temp_file_path(tmp_path)
    context = guarded(1, runtime)
    context.register_udf(udf(look, [pa.int64()], pa.int64(), "volatile", "look"))
    sql = "SELECT look(value) AS x FROM range(4000000) ORDER BY x DESC OFFSET 3999999"
    assert rows(context, sql) == [(0,)]
    assert spills


@pytest.mark.parametrize("store_first", [True, False])
def test_object_stores_are_still_read_and_written(tmp_path: Path, store_first: bool) -> None:
    context = stock() if store_first else guarded()
    context.register_object_store("lake://", LocalFileSystem(str(tmp_path)), "bucket")
    if store_first:
        jobend_datafusion.register(context)
    rows(context, "COPY (SELECT * FROM range(5000)) TO 'lake://bucket/t.parquet'")
    assert pq.read_table(tmp_path / "t.parquet").num_rows == 5000
    context.register_parquet("t", "lake://bucket/t.parquet")
    assert rows(context, "SELECT sum(value) FROM t") == [(sum(range(5000)),)]


def table_of_many_types(size: int) -> pa.Table:
    def column(of: pa.DataType, value: object) -> pa.Array:
        return pa.array([None if i % 7 == 3 else value(i) for i in range(size)], of)

    inner = pa.struct([("n", pa.int32()), ("flag", pa.bool_())])
    columns = {
        "id": pa.array(range(size)),
        "k": column(pa.int64(), lambda i: i % 50),
        "flag": column(pa.bool_(), lambda i: i % 3 == 0),
        "text": column(pa.string(), lambda i: "é" * (i % 20)),
        "view": column(pa.string_view(), lambda i: f"a text too long to be inlined {i}"),
        "bytes": column(pa.large_binary(), lambda i: bytes([i % 256])),
        "money": column(pa.decimal128(12, 2), decimal.Decimal),
        "at": column(pa.timestamp("us", "+02:00"), lambda i: i),
        "day": column(pa.date32(), lambda i: datetime.date.fromordinal(730_000 + i)),
        "word": column(pa.dictionary(pa.int8(), pa.string()), lambda i: f"w{i % 5}"),
        "items": column(pa.list_(pa.string()), lambda i: [str(i)] * (i % 3)),
        "pair": column(pa.list_(pa.int16(), 2), lambda i: [i % 9, 1]),
        "nested": column(pa.struct([("inner", inner)]), lambda i: {"inner": (i, i % 2 == 0)}),
        "lookup": column(pa.map_(pa.string(), pa.int64()), lambda i: [("a", i)]),
        "nothing": pa.nulls(size),
    }
    table = pa.table(columns, metadata={"made by": "a test"})
    return table.cast(table.schema.set(0, table.field(0).with_metadata({"unit": "rows"})))


@pytest.mark.parametrize("partitions", [1, 3])
def test_results_and_operators_are_the_same(partitions: int) -> None:
    table = table_of_many_types(3000)
    contexts = stock(partitions), guarded(partitions)
    # DataFusion cannot import a slice of nested structs, so each batch is a copy.
    batches = [pa.concat_batches([batch]) for batch in table.to_batches(701)]
    for context in contexts:
        context.register_record_batches("t", [batches])
    kinds = "INNER", "LEFT", "RIGHT", "FULL"
    for sql in (
        "SELECT * FROM t ORDER BY id DESC LIMIT 1000 OFFSET 3",
        "SELECT * FROM t WHERE id < 0",
        "SELECT count(*) FROM t WHERE flag",
        "SELECT max(replace(text, '\0', '')) AS m FROM t",
        "SELECT word, sum(money), max(view), count(DISTINCT k) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT k, first_value(text ORDER BY id DESC) FROM t GROUP BY ROLLUP (k) ORDER BY 1, 2",
        "SELECT id, sum(id) OVER (PARTITION BY k ORDER BY id), lag(text) OVER (ORDER BY id)"
        " FROM t ORDER BY id",
        "SELECT id, unnest(items) FROM t ORDER BY id",
        "SELECT id FROM t WHERE id > (SELECT avg(k) FROM t) UNION SELECT id FROM t ORDER BY 1",
        "SELECT * FROM t WHERE id NOT IN (SELECT k FROM t WHERE k > 9) ORDER BY id",
        "SELECT count(*) FROM t a, t b WHERE a.id < b.k",
        """WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL
            SELECT value FROM r JOIN range(40) ON value = n + 1) SELECT * FROM r ORDER BY 1""",
        *(
            f"""SELECT b.*, a.value FROM range(60) a {kind} JOIN t b
                ON a.value = b.k AND a.value + b.id > 99 ORDER BY b.id, a.value"""
            for kind in kinds
        ),
    ):
        expected, actual = (context.sql(sql).to_arrow_table() for context in contexts)
        assert actual.schema.equals(expected.schema, check_metadata=True), sql
        assert actual.to_pylist() == expected.to_pylist(), sql
        assert operators(contexts[1], sql) == operators(contexts[0], sql)


def operators(context: SessionContext, sql: str) -> list[tuple[str, str]]:
    return rows(context, f"EXPLAIN {sql}")


JOIN = "SELECT a.value, count(*) FROM range(9000) a JOIN range(9000) b USING (value) GROUP BY 1"


def test_a_frame_explains_itself_as_it_did(capfd: pytest.CaptureFixture[str]) -> None:
    printed = []
    for context in stock(), guarded():
        context.sql(JOIN).explain()
        printed.append(capfd.readouterr().out)
    assert "HashJoinExec" in printed[0]
    assert printed[0] == printed[1]


def test_a_frame_that_has_run_has_its_metrics() -> None:
    frame = guarded().sql(JOIN)
    frame.collect()
    metrics = frame.execution_plan().collect_metrics()
    assert [it.output_rows for name, it in metrics if name.startswith("HashJoin")] == [9000]


@pytest.mark.parametrize("way", ["collect", "stream", "execute"])
def test_those_who_ask_for_partitions_get_them(way: str) -> None:
    context, parts = guarded(3), [list(range(start, start + 2000)) for start in (0, 5000, 9000)]
    context.register_record_batches("t", [[pa.record_batch({"x": part})] for part in parts])
    frame = context.sql("SELECT x FROM t WHERE md5(x || '') <> ''")
    if way == "collect":
        batches = frame.collect_partitioned()
    else:
        plan = frame.execution_plan()
        streams = [context.execute(plan, index) for index in range(plan.partition_count)]
        streams = streams if way == "execute" else frame.execute_stream_partitioned()
        batches = [[batch.to_pyarrow() for batch in stream] for stream in streams]
    assert [pa.Table.from_batches(part)["x"].to_pylist() for part in batches] == parts


@pytest.mark.parametrize("way", ["frame", "cache", "create"])
@pytest.mark.parametrize("check", ["true", "md5(x || '') <> ''"])
def test_those_who_read_partitions_in_turn_get_the_rows_in_order(way: str, check: str) -> None:
    context, batches = guarded(3), pa.table({"x": range(90_000)}).to_batches(1000)
    context.register_record_batches("t", [batches[:30], batches[30:60], batches[60:]])
    sql = f"SELECT x FROM t WHERE {check}"
    frame = context.sql(sql).cache() if way == "cache" else context.sql(sql)
    if way == "create":
        context.sql(f"CREATE TABLE u AS {sql}")
        frame = context.table("u")
    assert pa.table(frame)["x"].to_pylist() == list(range(90_000))
    for _ in range(20):
        assert "| 0 |" in repr(frame)
        assert not re.search(r"\b[36]0001\b", frame._repr_html_())


def test_files_are_exported_in_their_order(tmp_path: Path) -> None:
    for at in range(4):
        pq.write_table(
            pa.table({"x": range(at * 30_000, (at + 1) * 30_000)}), tmp_path / f"{at}.pq"
        )
    expected, actual = (
        pa.table(context.read_parquet(tmp_path, file_extension=".pq"))
        for context in (stock(4), guarded(4))
    )
    assert actual.equals(expected)


def test_an_export_needs_no_memory_beside_a_sort_that_spills() -> None:
    context = guarded(3, RuntimeEnvBuilder().with_greedy_memory_pool(24 << 20))
    ranks = "SELECT row_number() OVER (ORDER BY value DESC) AS r FROM range(4000000)"
    assert len(pa.table(context.sql(f"SELECT r + 1 FROM ({ranks}) WHERE r % 3 = 0"))) == 1_333_333


def test_a_frame_that_has_failed_still_has_its_plan() -> None:
    frame = guarded().sql("SELECT 1 / (value - 5) FROM range(10)")
    before = frame.execution_plan().display_indent()
    with pytest.raises(Exception, match="Divide by zero"):
        frame.collect()
    assert frame.execution_plan().display_indent() == before


def test_slow_operators_share_a_scan_of_several_partitions_and_lose_no_row() -> None:
    context = guarded(3)
    batches = pa.table({"x": range(90_000)}).to_batches(1000)
    context.register_record_batches("t", [batches[:80], batches[80:], batches[:1]])
    sql = "SELECT count(md5(x || '')), sum(x) FROM t"
    assert "JobEndGuard" in rows(context, f"EXPLAIN ANALYZE {sql}")[0][1]
    for _ in range(20):
        assert rows(context, sql) == [(91_000, sum(range(90_000)) + sum(range(1000)))]


def test_the_guard_takes_nothing_from_the_memory_limit() -> None:
    runtime = RuntimeEnvBuilder().with_greedy_memory_pool(1).with_disk_manager_disabled()
    assert len(rows(guarded(1, runtime), "SELECT md5(value || '') FROM range(20000)")) == 20_000


def test_a_long_chain_of_joins_still_makes_progress() -> None:
    joins = " ".join(f"CROSS JOIN range(1) t{index}" for index in range(140))
    assert rows(guarded(1), f"SELECT sum(a.value) FROM range(2000) a {joins}") == [(1_999_000,)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM (VALUES (5), (7)) JOIN t ON column1 = x",
        "SELECT x, x + 1 FROM t WHERE x % 2 = 0 ORDER BY x DESC LIMIT 1",
    ],
)
def test_dynamic_filters_still_reach_the_scan(tmp_path: Path, sql: str) -> None:
    pq.write_table(pa.table({"x": range(100_000)}), tmp_path / "t.parquet", row_group_size=1000)

    def scan(context: SessionContext) -> str:
        context.register_parquet("t", tmp_path / "t.parquet")
        plan = rows(context, f"EXPLAIN ANALYZE {sql}")[0][1]
        return re.findall(r"parquet.*DynamicFilter \[ (x@0 .*?) \]", plan)[0]

    assert scan(guarded(1)) == scan(stock(1))


def test_a_function_with_a_dear_call_is_not_fed_row_by_row() -> None:
    calls = []

    def dear(values: pa.Array) -> pa.Array:
        calls.append(len(values))
        time.sleep(0.015)
        return values

    context = guarded(1)
    context.register_udf(udf(dear, [pa.int64()], pa.int64(), "volatile", "dear"))
    sql = """SELECT count(*) FROM range(40000) a JOIN range(40000) b
        ON a.value = b.value AND dear(a.value + b.value) >= 0"""
    assert rows(context, sql) == [(40_000,)]
    assert len(calls) < 20


def test_registering_again_leaves_one_guard() -> None:
    sql, once = "SELECT max(value) FROM range(5000)", guarded()
    twice = jobend_datafusion.register(guarded())
    plans = (it.sql(sql).execution_plan().display_indent() for it in (once, twice))
    assert next(plans) == next(plans)


def test_a_frame_outlives_its_context() -> None:
    frame = guarded().sql("SELECT count(*), max(isjobend()) FROM range(5000)")
    assert [tuple(row.values()) for row in frame.to_pylist()] == [(5000, "0")]


def test_what_is_no_context_of_the_right_version_is_refused(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    with pytest.raises(TypeError, match=r"expected a datafusion\.SessionContext, not DataFrame"):
        jobend_datafusion.register(stock().empty_table())
    monkeypatch.setattr(datafusion, "__version__", "56.0.0")
    with pytest.raises(RuntimeError, match=r"needs datafusion 55, not 56\.0\.0"):
        guarded()
