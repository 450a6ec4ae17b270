"""The extension as a shared library. All logic is on its side."""

import ctypes
import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

_WORK = ctypes.CFUNCTYPE(ctypes.c_int)


def loadable_path() -> str:
    """The path of the SQLite extension."""
    name = "libjobend.dylib" if sys.platform == "darwin" else "libjobend.so"
    return str(Path(__file__).with_name(name))


@functools.cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(loadable_path())
    native.jobend_request.argtypes = [ctypes.c_char_p, _WORK]
    native.jobend_request.restype = ctypes.c_char_p
    return native


def bound_library() -> ctypes.CDLL:
    """The library, once it has a SQLite through which to reach the registry of runs."""
    if not library().jobend_has_host():
        from ._connections import connect

        connect(":memory:").close()
    return library()


def request(kind: str, work: Callable[[], bool] = bool, /, **fields: object) -> dict[str, Any]:
    """Gives `{"ok": ...}` or `{"error": ...}`."""
    text = json.dumps({kind: fields}, ensure_ascii=False).encode(errors="replace")
    reply = library().jobend_request(text, _WORK(work))
    if reply is None:
        raise SystemError("jobend has panicked")
    answer: dict[str, Any] = json.loads(reply)
    return answer
