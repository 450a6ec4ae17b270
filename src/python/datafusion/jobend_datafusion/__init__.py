"""jobend for datafusion-python: the SQL functions, and the guard that stops unmodified queries."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

import datafusion
from datafusion import DataFrame, Expr, ScalarUDF, SessionContext, TableFunction, col

from . import _frames, _native, _statements

__all__ = ["register"]

# The guard knows a table function by this name.
_ROWS = "__jobend_rows"

_preparing = threading.Lock()


def register(context: SessionContext) -> SessionContext:
    """Adds the SQL functions and the guard to `context` itself, and returns it.

    Once this process is asked to end, the context's queries fail with SQLSTATE 38E00. DataFrames
    made before the call are not guarded. It installs no signal handler: `jobend.job()` and
    `SELECT job_listen()` do. A second call does no harm.
    """
    if not isinstance(context, SessionContext):
        raise TypeError(f"expected a datafusion.SessionContext, not {type(context).__name__}")
    if datafusion.__version__.partition(".")[0] != _native.DATAFUSION:
        raise RuntimeError(
            f"jobend-datafusion needs datafusion {_native.DATAFUSION}, not {datafusion.__version__}"
        )
    with _preparing:
        _prepare_process()
    # A table function that held the user's context would keep it alive for ever.
    no_columns = SessionContext().empty_table()

    def add(part: _native.Part, name: str, capsule: Any) -> None:
        if part is _native.Part.RULE:
            context.add_physical_optimizer_rule(capsule)
        elif part is _native.Part.SCALAR:
            context.register_udf(ScalarUDF.from_pycapsule(capsule))
        else:
            rows = _unnested(ScalarUDF.from_pycapsule(capsule), no_columns)
            context.register_udtf(TableFunction(name, rows))

    _native.add_parts(context.session_id(), add)
    return context


@functools.cache
def _prepare_process() -> None:
    _frames.adapt()
    _statements.adapt()


def _unnested(list_rows: ScalarUDF, no_columns: DataFrame) -> Callable[..., DataFrame]:
    def call(*arguments: Any) -> DataFrame:
        listed = no_columns.select(list_rows(*map(Expr, arguments)).alias(_ROWS))
        rows = listed.unnest_columns(_ROWS, preserve_nulls=False)
        return rows.select(*(col(_ROWS)[it.name].alias(it.name) for it in rows.schema()[0].type))

    return call
