"""Loads the package's library and ties it to libjobend."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import enum
import functools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jobend._native import bound_library

DATAFUSION = "55"
"""The one major version whose C interface the library speaks."""


class Part(enum.Enum):
    ERROR = 0
    SCALAR = 1
    TABLE = 2
    RULE = 3


class Purpose(enum.Enum):
    """What a plan is made for, if not just for its rows."""

    PARTITIONS = 1
    INSPECT = 2
    EXPLAIN = 3
    SEQUENCE = 4


# A capsule keeps a pointer to its name.
_UDF, _RULE = b"datafusion_scalar_udf", b"datafusion_physical_optimizer_rule"

_pointer = ctypes.c_void_p
_Offer = ctypes.CFUNCTYPE(None, ctypes.c_int, _pointer, ctypes.c_size_t, _pointer)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, _pointer, ctypes.c_char_p, _pointer)(
    ("PyCapsule_New", ctypes.pythonapi)
)

Add = Callable[[Part, str, Any], None]
"""Takes a part, its name, and a capsule that it must not keep."""


@functools.cache
def _library() -> ctypes.CDLL:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    library = ctypes.CDLL(str(Path(__file__).with_name(f"libjobend_datafusion.{suffix}")))
    library.jobend_datafusion_is_guarded.restype = ctypes.c_bool
    library.jobend_datafusion_refuses_writes.restype = ctypes.c_bool
    atexit.register(library.jobend_datafusion_wait_for_stragglers)
    return library


def add_workshop_rule(add: Add) -> None:
    _take_offers(_library().jobend_datafusion_workshop, add)


def add_parts(session_id: str, add: Add) -> None:
    """Gives `add` each function and the rule."""
    bridge = _pointer(ctypes.CFUNCTYPE(_pointer)(("jobend_bridge", bound_library()))())
    _take_offers(_library().jobend_datafusion_parts, add, bridge, session_id.encode())


def is_guarded(session_id: str) -> bool:
    return bool(_library().jobend_datafusion_is_guarded(session_id.encode()))


def refuses_writes(session_id: str) -> bool:
    return bool(_library().jobend_datafusion_refuses_writes(session_id.encode()))


def admit_write(session_id: str) -> None:
    """Raises the error with which the session refuses to write, if it does."""
    _take_offers(_library().jobend_datafusion_admit, lambda *_: None, session_id.encode())


@contextlib.contextmanager
def planning_for(purpose: Purpose) -> Iterator[None]:
    before = _library().jobend_datafusion_plan_for(purpose.value)
    try:
        yield
    finally:
        _library().jobend_datafusion_plan_for(before)


def _take_offers(function: Callable[..., object], add: Add, *arguments: object) -> None:
    failures: list[BaseException] = []

    def offer(number: int, text: int, length: int, value: int) -> None:
        # ctypes would print an exception and carry on.
        try:
            part, name = Part(number), ctypes.string_at(text, length).decode()
            if part is Part.ERROR:
                raise RuntimeError(name)
            if not failures:
                add(part, name, _new_capsule(value, _RULE if part is Part.RULE else _UDF, None))
        except BaseException as failure:
            failures.append(failure)

    function(*arguments, _Offer(offer))
    if failures:
        raise failures[0]
