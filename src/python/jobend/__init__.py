"""Graceful shutdown for SQL: stop SQLite jobs in milliseconds, clean up, and resume."""

from ._connections import connect, load
from ._errors import Error, JobEnded, Refused, translate
from ._job import Job, job
from ._native import loadable_path

__all__ = [
    "Error",
    "Job",
    "JobEnded",
    "Refused",
    "connect",
    "job",
    "load",
    "loadable_path",
    "translate",
]
