"""Guards what `SessionContext.sql` carries out by itself, with no plan that a rule could see.

The method is wrapped on the class, since several contexts can share a session. It does as before
for a session that is not guarded.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from datafusion import DataFrame, SessionContext, SQLOptions

from . import _native
from ._native import Purpose

# A comment may hold others.
_GAP = r"(?:[\s;]|--[^\n]*+|/\*(?:/\*.*?\*/|(?!\*/).)*+\*/)*+"
_WORD = r""""(?:[^"]|"")*+"|`[^`]*+`|'[^']*+'|[\w$#@]++"""
_REPLACES = re.compile(
    _GAP.join(
        ["", "CREATE", "OR", "REPLACE", "(?:UNBOUNDED)?", "(?:EXTERNAL)?", r"(?:TABLE|VIEW)\b", ""]
    )
    + rf"((?:{_WORD})(?:\s*\.\s*(?:{_WORD}))*)",
    re.IGNORECASE | re.DOTALL,
)
_EXPLAINS = re.compile(rf"{_GAP}EXPLAIN\b", re.IGNORECASE | re.DOTALL)
_IS_A_WRITE = re.compile(r"D[DM]L not supported")


def adapt() -> None:
    session: Any = SessionContext
    sql = session.sql

    @functools.wraps(sql)
    def guarded_sql(
        self: SessionContext,
        query: str,
        options: SQLOptions | None = None,
        param_values: dict[str, Any] | None = None,
        **named_params: Any,
    ) -> DataFrame:
        def run(options: SQLOptions | None) -> DataFrame:
            frame: DataFrame = sql(self, query, options, param_values, **named_params)
            return frame

        if not _native.is_guarded(self.session_id()):
            return run(options)
        replaced = _replaced_table(self, query, named_params)
        # CREATE TABLE AS stores its rows partition by partition.
        with _restoring(self, replaced), _native.planning_for(Purpose.SEQUENCE):
            frame = _unless_refused(self, run, options)
        return _explained(frame) if _EXPLAINS.match(query) else frame

    session.sql = guarded_sql


def _unless_refused(
    context: SessionContext,
    run: Callable[[SQLOptions | None], DataFrame],
    options: SQLOptions | None,
) -> DataFrame:
    if not _native.refuses_writes(context.session_id()):
        return run(options)
    reads = copy.copy(options or SQLOptions()).with_allow_ddl(False).with_allow_dml(False)
    try:
        return run(reads)
    except Exception as error:
        if not _IS_A_WRITE.search(str(error)):
            raise
    _native.admit_write(context.session_id())
    # The end has lapsed in the meantime.
    return run(options)


def _replaced_table(context: SessionContext, query: str, names: Mapping[str, object]) -> str | None:
    found = _REPLACES.match(query)
    if found is None:
        return None
    name = re.sub(r"\$(\w+)", lambda it: str(names.get(it[1], it[0])), found[1])

    def quoted(word: str) -> str:
        if word[0] == '"':
            return word
        if word[0] in "`'":
            return f'"{word[1:-1]}"'
        return word if context.enable_ident_normalization() else f'"{word}"'

    return ".".join(map(quoted, re.findall(_WORD, name)))


@contextlib.contextmanager
def _restoring(context: SessionContext, name: str | None) -> Iterator[None]:
    """CREATE OR REPLACE drops the old table before it has the new one."""
    old = None
    if name is not None:
        # With no such table or schema, there is nothing to lose.
        with contextlib.suppress(Exception):
            old = context.table_provider(name)
    try:
        yield
    except BaseException:
        if name is not None and old is not None and not context.table_exist(name):
            context.register_table(name, old)
        raise


def _explained(frame: DataFrame) -> DataFrame:
    """Explains at once, while it is known that this is what the plan is for."""
    runs = frame.logical_plan().display().startswith("Analyze")
    with _native.planning_for(Purpose.INSPECT if runs else Purpose.EXPLAIN):
        # The frame's own `cache` would name another purpose.
        return DataFrame(frame.df.cache())
