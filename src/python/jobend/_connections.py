"""Loading the extension into connections."""

import ctypes
import os
import sqlite3
import threading
from typing import Any, Protocol, TypeVar

from ._errors import Error
from ._native import library, loadable_path


class Connection(Protocol):
    """A connection of sqlite3's or apsw's."""

    def execute(self, sql: str, parameters: Any = ..., /) -> Any: ...


AnyConnection = TypeVar("AnyConnection", bound=Connection)


def load(connection: AnyConnection) -> AnyConnection:
    """Adds the SQL functions and the guard to a connection of sqlite3's or apsw's."""
    if has_jobend(connection):
        return connection
    host: Any = connection
    if not hasattr(host, "enable_load_extension"):
        raise Error("this Python cannot load into an open connection: use jobend.connect()")
    try:
        host.load_extension(loadable_path())
        # The program has switched loading on for itself, and it stays so.
        return connection
    except Exception as error:
        if "not authorized" not in str(error):
            raise
    host.enable_load_extension(True)
    try:
        host.load_extension(loadable_path())
    finally:
        host.enable_load_extension(False)
    return connection


def has_jobend(connection: Connection) -> bool:
    try:
        connection.execute("SELECT job_sqlstate()").fetchall()
    except Exception as error:
        if "no such function" in str(error):
            return False
        raise
    return True


def connect(database: str | os.PathLike[str], **options: Any) -> sqlite3.Connection:
    """As `sqlite3.connect`, with jobend loaded. It needs no `enable_load_extension`."""
    if hasattr(sqlite3.Connection, "enable_load_extension"):
        connection: sqlite3.Connection = sqlite3.connect(database, **options)
        return load(connection)
    return _connect_with_auto_extension(database, options)


_ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_opening = threading.local()
_one_at_a_time = threading.Lock()


def _load_if_asked(*arguments: int) -> int:
    """SQLite calls this for what any thread opens, and only `connect` wants jobend."""
    if not vars(_opening).pop("is_asked", False):
        return sqlite3.SQLITE_OK
    return int(_ENTRY_POINT(("sqlite3_jobend_init", library()))(*arguments))


_AUTO_EXTENSION = _ENTRY_POINT(_load_if_asked)


def _connect_with_auto_extension(
    database: str | os.PathLike[str], options: dict[str, Any]
) -> sqlite3.Connection:
    import _sqlite3

    # The module's own handle finds the very copy of SQLite that it uses.
    sqlite = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    library()
    with _one_at_a_time:
        sqlite.sqlite3_auto_extension(_AUTO_EXTENSION)
        _opening.is_asked = True
        try:
            connection: sqlite3.Connection = sqlite3.connect(database, **options)
        finally:
            _opening.is_asked = False
            sqlite.sqlite3_cancel_auto_extension(_AUTO_EXTENSION)
    if not has_jobend(connection):
        raise Error("this Python's SQLite takes no extensions: use apsw")
    return connection
