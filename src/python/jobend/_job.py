"""The `job` block and its steps."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._connections import Connection, load
from ._errors import JobEnded, from_reply, translate
from ._native import bound_library, request


class Job:
    """A run in progress. See `job`."""

    def __init__(self, connection: Connection | None) -> None:
        self._connection: Any = connection

    @property
    def ending(self) -> bool:
        """Whether an end is pending. Once this is true, the block can only end in `JobEnded`."""
        return _ask("is_ending")

    def cleanup(self) -> bool:
        """Lets the connection write again until the deadline. False if no end is pending."""
        return _ask("cleanup")

    def step(
        self,
        name: str,
        work: str | Callable[[Any], object],
        parameters: Sequence[object] | Mapping[str, object] | None = None,
    ) -> bool:
        """Does `work` in one transaction with its checkpoint, unless it is done. True if it ran.

        `work` is SQL of any length, one statement with `parameters`, or a function that takes the
        connection and neither commits nor rolls back.
        """
        raised: list[BaseException] = []

        def call() -> bool:
            try:
                if isinstance(work, str):
                    self._connection.execute(work, parameters).fetchall()
                else:
                    work(self._connection)
            except BaseException as error:
                raised.append(translate(error))
            return not raised

        version = work if isinstance(work, str) else ""
        sql = work if isinstance(work, str) and parameters is None else None
        reply = request("step", call, name=name, version=version, sql=sql)
        if "ok" in reply:
            return bool(reply["ok"])
        error = raised[0] if raised else from_reply(reply["error"])
        if isinstance(error, JobEnded):
            error.step = name
        raise error


@contextlib.contextmanager
def job(
    name: str,
    connection: Connection | None = None,
    *,
    key: object = None,
    params: Mapping[str, object] | None = None,
    subsystem: str | None = None,
    resume: bool = False,
    restart: bool = False,
) -> Iterator[Job]:
    """Runs a block as the job `name`, which SIGTERM, Ctrl-C and `jobend end` stop with `JobEnded`.

    `key` names the unit of work, such as a date; a key that has finished skips all its steps. An
    unfinished run is resumed if its key and `params` are the same, and refused otherwise. `resume`
    finishes it however old it is, and `restart` abandons it.
    """
    if connection is None:
        bound_library()
    else:
        # This leaves the connection as the thread's last, which is how the library finds it.
        load(connection).execute("SELECT 1").fetchall()
    with _patient_interrupts() as hears_interrupts:
        _ask(
            "begin",
            name=name,
            key=None if key is None else str(key),
            params={name: str(value) for name, value in (params or {}).items()},
            subsystem=subsystem,
            resume=resume,
            restart=restart,
            has_connection=connection is not None,
            hears_interrupts=hears_interrupts,
        )
        try:
            yield Job(connection)
        except BaseException as raised:
            error = translate(raised)
            _ask("finish", failure=_describe(error))
            if error is raised:
                raise
            raise error from raised
        _ask("finish", failure=None)


def _ask(kind: str, /, **fields: object) -> bool:
    reply = request(kind, **fields)
    if "error" in reply:
        raise from_reply(reply["error"])
    return bool(reply["ok"])


def _describe(error: BaseException) -> dict[str, object] | None:
    """None for `sys.exit(0)`, with which a program says that it has finished."""
    code = error.code if isinstance(error, SystemExit) else getattr(error, "exit_code", 1)
    if code in (0, None):
        return None
    return {
        "exit_code": code if isinstance(code, int) and 0 < code < 256 else 1,
        "sqlstate": getattr(error, "sqlstate", None),
        "text": str(error) or type(error).__name__,
    }


@contextlib.contextmanager
def _patient_interrupts() -> Iterator[bool]:
    """Keeps the first Ctrl-C, which ends the job, from also raising in the middle of its rollback.

    Yields false where the program has a handler of its own, or no say in the matter.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield False
        return

    def restore(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, restore)
    try:
        yield True
    finally:
        if signal.getsignal(signal.SIGINT) is restore:
            signal.signal(signal.SIGINT, signal.default_int_handler)
