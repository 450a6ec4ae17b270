"""Tells the guard what a DataFrame's plan is for, which no optimizer rule is told.

The methods are wrapped on the class, since each operation makes a new frame. They do as before for
the frames of a context that is not guarded.
"""

from __future__ import annotations

import functools
from typing import Any

from datafusion import DataFrame, ExecutionPlan, SessionConfig, SessionContext

from ._native import Purpose, add_workshop_rule, planning_for

_SEALED = "FFI_ExecutionPlan: JobEndSeal,"

_WORKSHOP_SETTINGS = {
    "datafusion.execution.batch_size": "1",
    "datafusion.execution.hash_join_buffering_capacity": "1",
    "datafusion.execution.target_partitions": "2",
}
# With a DELETE, it has an operator of each kind that the guard uses.
_SAMPLE = """SELECT (SELECT 1 FROM t), count(*)
    FROM range(9) a JOIN range(9) b ON a.value + 1 = b.value + 1"""


def adapt() -> None:
    frame: Any = DataFrame
    blank = _open_workshop()
    explain, execution_plan = frame.explain, frame.execution_plan

    @functools.wraps(explain)
    def explain_as_written(
        self: DataFrame, verbose: bool = False, analyze: bool = False, *more: Any, **named: Any
    ) -> Any:
        with planning_for(Purpose.INSPECT if analyze else Purpose.EXPLAIN):
            return explain(self, verbose, analyze, *more, **named)

    @functools.wraps(execution_plan)
    def open_execution_plan(self: DataFrame) -> ExecutionPlan:
        with planning_for(Purpose.INSPECT):
            plan: ExecutionPlan = execution_plan(self)
            if plan.display().startswith(_SEALED):
                # The frame has run. This makes the seal leave what it holds in the workshop.
                plan.metrics()
                plan = execution_plan(blank)
                if not plan.children():
                    # A seal that has failed holds nothing, so a copy of the frame is planned.
                    plan = execution_plan(self.drop())
        return plan

    frame.explain, frame.execution_plan = explain_as_written, open_execution_plan
    for name in ("collect_partitioned", "execute_stream_partitioned"):
        setattr(frame, name, planning_for(Purpose.PARTITIONS)(getattr(frame, name)))
    for name in ("__arrow_c_stream__", "__repr__", "_repr_html_", "cache"):
        setattr(frame, name, planning_for(Purpose.SEQUENCE)(getattr(frame, name)))


def _open_workshop() -> DataFrame:
    """Stocks the workshop, and gives a frame of its context that never runs."""
    context = SessionContext(SessionConfig(_WORKSHOP_SETTINGS))
    context.sql("CREATE TABLE t (x INT)")
    add_workshop_rule(lambda _, __, rule: context.add_physical_optimizer_rule(rule))
    context.sql(_SAMPLE).execution_plan()
    context.sql("DELETE FROM t").collect()
    return context.empty_table()
