"""Loads the package's library and ties it to libjobend."""

from __future__ import annotations

import atexit
import ctypes
import enum
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from jobend._native import bound_library

DATAFUSION = "55"
"""The one major version whose C interface the library speaks."""


class Part(enum.Enum):
    ERROR = 0
    SCALAR = 1
    TABLE = 2
    RULE = 3


# A capsule keeps a pointer to its name.
_UDF, _RULE = b"datafusion_scalar_udf", b"datafusion_physical_optimizer_rule"

_pointer = ctypes.c_void_p
_Offer = ctypes.CFUNCTYPE(None, ctypes.c_int, _pointer, ctypes.c_size_t, _pointer)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, _pointer, ctypes.c_char_p, _pointer)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@functools.cache
def _library() -> ctypes.CDLL:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    library = ctypes.CDLL(str(Path(__file__).with_name(f"libjobend_datafusion.{suffix}")))
    atexit.register(library.jobend_datafusion_wait_for_stragglers)
    return library


def for_each_part(add: Callable[[Part, str, object], None]) -> None:
    """Gives `add` each part of a new session, in a capsule that it must not keep."""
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

    bridge = ctypes.CFUNCTYPE(_pointer)(("jobend_bridge", bound_library()))()
    ctypes.CFUNCTYPE(None, _pointer, _Offer)(("jobend_datafusion_parts", _library()))(
        bridge, _Offer(offer)
    )
    if failures:
        raise failures[0]
