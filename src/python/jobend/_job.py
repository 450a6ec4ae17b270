"""The `job` block and its steps."""

import collections
import contextlib
import inspect
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._connections import Connection, load
from ._errors import JobEnded, from_reply, is_interactive, translate
from ._native import bound_library, request

_BROKEN_TRANSACTION = "2D000"
_CLOSED_CURSOR = re.compile("closed cursor|cursor has been closed")


class Job:
    """A run in progress. See `job`."""

    def __init__(self, connection: Connection | None, key: str | None) -> None:
        self._connection: Any = connection
        #: The unit of work. For `key="scheduled"` it is the time of the slot.
        self.key = key

    @property
    def ending(self) -> bool:
        """Whether an end is pending. Once this is true, the block can only end in `JobEnded`."""
        return bool(_ask("is_ending"))

    def cleanup(self) -> bool:
        """Lets the connection write again until the deadline. False if no end is pending."""
        return bool(_ask("cleanup"))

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
        if not isinstance(work, str) and (parameters is not None or not callable(work)):
            raise TypeError("a step is SQL, SQL with parameters, or a function of the connection")
        raised: list[BaseException] = []

        def call() -> bool:
            try:
                if isinstance(work, str):
                    self._connection.execute(work, parameters).fetchall()
                else:
                    _see_through(work(self._connection), self._connection)
            except BaseException as error:
                raised.append(translate(error))
            return not raised

        version = work if isinstance(work, str) else ""
        sql = work if isinstance(work, str) and parameters is None else None
        reply = request("step", call, name=name, version=version, sql=sql)
        if "ok" in reply:
            return bool(reply["ok"])
        error = from_reply(reply["error"])
        if raised and reply["error"]["sqlstate"] == _BROKEN_TRANSACTION:
            error.__cause__ = raised[0]
        elif raised:
            error = raised[0]
        if isinstance(error, JobEnded):
            error.step = name
        raise error


def _see_through(result: object, connection: Connection) -> None:
    """What a step's function has only begun must not be recorded as done."""
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(
            f"a step must do its work when called, not return a {type(result).__name__}"
        )
    if getattr(result, "connection", None) is connection and isinstance(result, Iterator):
        # A cursor's statement may have rows left to check.
        try:
            collections.deque(result, maxlen=0)
        except Exception as error:
            if not _CLOSED_CURSOR.search(str(error)):
                raise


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
    finishes it however old it is, and `restart` abandons it. The key `"scheduled"` stands for the
    slot that `jobend exec --key scheduled` or `jobend catch-up` has launched the program for.
    """
    if connection is None:
        bound_library()
    else:
        # This leaves the connection as the thread's last, which is how the library finds it.
        load(connection).execute("SELECT 1").fetchall()
    with _patient_interrupts() as hears_interrupts:
        run_key = _ask(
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
            yield Job(connection, run_key)
        except BaseException as raised:
            error = translate(raised)
            _ask("finish", failure=_describe(error))
            if error is raised:
                raise
            raise error from raised
        _ask("finish", failure=None)


def _ask(kind: str, /, **fields: object) -> Any:
    reply = request(kind, **fields)
    if "error" in reply:
        raise from_reply(reply["error"])
    return reply["ok"]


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

    interrupted = False

    def restore(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, restore)
    try:
        yield True
    except JobEnded as ended:
        # A SystemExit would close the prompt.
        if interrupted and is_interactive():
            raise KeyboardInterrupt from ended
        raise
    finally:
        if signal.getsignal(signal.SIGINT) is restore:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    # It came too late to stop the block, but is still meant for the program.
    if interrupted:
        raise KeyboardInterrupt
