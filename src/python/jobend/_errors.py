"""Errors with a SQLSTATE."""

import functools
import re
import sys
from collections.abc import Iterator
from types import TracebackType
from typing import Any

from ._native import request

_ENDED = 75
_FAILED = 1
_DEEPEST_CAUSE = 16


class Error(Exception):
    """A step or a job failed. `sqlstate` is set if the error has one."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class Refused(Error):
    """The job did not start or resume, and nothing has changed.

    `exit_code` is that of `jobend run`: 69 if it is running or held already, and otherwise 2.
    Uncaught, it makes the process exit with that.
    """

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class JobEnded(SystemExit):
    """An end stopped the work. Uncaught, it makes the process exit with 75.

    As with KeyboardInterrupt, `except Exception` lets it pass.
    """

    sqlstate = "38E00"

    def __init__(self, message: str, reason: str | None = None, step: str | None = None) -> None:
        super().__init__(message)
        self.code = _ENDED
        #: The end's source, as `job_end_reason()` names it.
        self.reason = reason
        #: The step that was stopped, if the stop came in one.
        self.step = step


def from_reply(error: dict[str, Any], step: str | None = None) -> BaseException:
    if error["exit_code"] == _ENDED:
        return JobEnded(error["text"], error["reason"], step)
    if error["exit_code"] == _FAILED:
        return Error(error["text"], error["sqlstate"])
    _exit_as_refusals_say()
    # The advice is worded for the command line.
    text = re.sub(r"--(resume|restart)\b", r"\1=True", error["text"])
    return Refused(text.replace("no --key", "no key").replace("--key ", "key="), error["exit_code"])


@functools.cache
def _exit_as_refusals_say() -> None:
    """Python would exit with 1, which tells a supervisor that the job has failed."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report(kind, error, trace)
        if isinstance(error, Refused) and not is_interactive():
            sys.exit(error.exit_code)

    sys.excepthook = hook


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.interactive)


def translate(error: BaseException) -> BaseException:
    """Gives `JobEnded` for a driver's error that an end caused, and otherwise `error` itself.

    That then has `sqlstate` set, if jobend raised it. Job blocks do this by themselves.
    """
    if not isinstance(error, Exception) or isinstance(error, Refused):
        return error
    found = next(filter(None, map(_explain, _causes(error))), None)
    if found is None:
        return error
    if found["exit_code"] == _ENDED:
        ended = from_reply(found)
        ended.__cause__ = error
        return ended
    if getattr(error, "sqlstate", None) is None:
        vars(error)["sqlstate"] = found["sqlstate"]
    return error


def _causes(error: BaseException) -> Iterator[BaseException]:
    """SQLAlchemy and pandas raise errors of their own from the driver's."""
    cause: BaseException | None = error
    # A chain can be made to loop.
    for _ in range(_DEEPEST_CAUSE):
        if isinstance(cause, Exception):
            yield cause
            cause = cause.__cause__


def _explain(error: BaseException) -> Any:
    code = getattr(error, "sqlite_errorcode", None) or getattr(error, "extendedresult", None)
    return request("explain", code=code, text=str(error)).get("error")
