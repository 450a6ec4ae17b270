"""What the tests that run in pytest's own process share."""

import threading
import time
from collections.abc import Callable
from typing import Any

import jobend
import jobend_datafusion
import pytest

from datafusion import RuntimeEnvBuilder, SessionConfig, SessionContext

ENDED = "SQLSTATE 38E00: controlled end requested"
ENDLESS = "range(9000000000000000000)"


def stock(partitions: int = 2, runtime: RuntimeEnvBuilder | None = None) -> SessionContext:
    return SessionContext(SessionConfig().with_target_partitions(partitions), runtime)


def guarded(partitions: int = 2, runtime: RuntimeEnvBuilder | None = None) -> SessionContext:
    return jobend_datafusion.register(stock(partitions, runtime))


def rows(context: SessionContext, sql: str) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in context.sql(sql).to_pylist()]


def end(mode: str = "controlled") -> None:
    """Asks on a SQLite connection, whose job must be that of every context."""
    jobend.connect(":memory:").execute("SELECT end_job(?, 3600)", [mode]).fetchall()


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.005)


def wait_until_idle() -> None:
    """Until the process has used next to no CPU for a while, in which this thread got some."""
    calm = 0
    while calm < 10:
        before = time.process_time()
        time.sleep(0.02)
        calm = calm + 1 if time.process_time() - before < 0.001 else 0


def stop(work: Callable[[], object], under_way: Callable[[], object] | None = None) -> float:
    """Ends the job in the middle of `work`. Gives the CPU seconds that were used after that."""
    started, asked = time.process_time(), []

    def ask() -> None:
        wait_until(under_way or (lambda: time.process_time() > started + 0.3))
        asked.append(time.process_time())
        end()

    threading.Thread(target=ask, daemon=True).start()
    with pytest.raises(Exception, match=ENDED):
        work()
    wait_until_idle()
    return time.process_time() - asked[0]
