"""Loads the extension into the system's SQLite, and then into the one inside apsw."""

import _sqlite3
import ctypes
import sqlite3
import sys

import apsw

extension = sys.argv[1]
ctypes.CDLL(_sqlite3.__file__).sqlite3_auto_extension(ctypes.CDLL(extension).sqlite3_jobend_init)
first = sqlite3.connect(":memory:")
second = apsw.Connection(":memory:")
second.enable_load_extension(True)
try:
    second.load_extension(extension)
except apsw.Error as error:
    print(error)
assert first.execute("SELECT is_job_ending()").fetchall() == [(0,)]
