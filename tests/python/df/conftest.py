import faulthandler
import os
import sys
from collections.abc import Iterator

import jobend
import pytest


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory: pytest.TempPathFactory) -> None:
    os.environ["JOBEND_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def run() -> Iterator[None]:
    """Each test is a run of its own, so that its end lapses with it."""
    # A query that does not stop would hold the test for ever.
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    db = jobend.connect(":memory:")
    db.execute("SELECT job_begin('test')").fetchall()
    yield
    db.execute("SELECT job_finish()").fetchall()
    faulthandler.cancel_dump_traceback_later()
