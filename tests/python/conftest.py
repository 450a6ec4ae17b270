"""Programs that use the installed package, each in a process and a folder of its own."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

PRELUDE = """
import os, signal, sqlite3, sys
import jobend

def endless(select="SELECT max(i) FROM n"):
    "SQL that never ends, and says when it is under way."
    return f'''WITH RECURSIVE n(i) AS (
        SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i <> 5000 OR announce()) {select}'''

def announce():
    print("running", flush=True)
    return 1

def connect(**options):
    db = jobend.connect("test.db", **options)
    db.create_function("announce", 0, announce)
    db.executescript("CREATE TABLE IF NOT EXISTS t (x)")
    return db
"""


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.command = str(Path(sys.executable).with_name("jobend"))
        self.children: list[subprocess.Popen[str]] = []
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("JOBEND_")
        } | {"JOBEND_HOME": str(folder / "home")}

    def spawn(self, *command: str | Path) -> subprocess.Popen[str]:
        child = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A test runner in the background would pass on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.children.append(child)
        return child

    def start(self, program: str, *args: str) -> subprocess.Popen[str]:
        return self.spawn(sys.executable, "-c", PRELUDE + textwrap.dedent(program), *args)

    def start_until_running(self, program: str, *args: str) -> subprocess.Popen[str]:
        child = self.start(program, *args)
        assert child.stdout is not None
        assert child.stdout.readline() == "running\n", child.communicate()
        return child

    def run(self, program: str, *args: str, exits: int = 0) -> str:
        return self.finish(self.start(program, *args), exits)

    def stop(
        self, program: str, *args: str, by: signal.Signals = signal.SIGTERM, exits: int = 75
    ) -> str:
        child = self.start_until_running(program, *args)
        child.send_signal(by)
        return self.finish(child, exits)

    def finish(self, child: subprocess.Popen[str], exits: int) -> str:
        """Gives stdout, and then stderr."""
        output = "".join(child.communicate(timeout=120))
        assert child.returncode == exits, output
        return output

    def jobend(self, *args: str) -> str:
        return self.finish(self.spawn(self.command, *args), 0)

    def runs(self) -> list[dict[str, Any]]:
        runs: list[dict[str, Any]] = json.loads(self.jobend("status", "nightly", "--json"))
        return runs

    def column(self, sql: str = "SELECT x FROM t") -> list[Any]:
        with closing(sqlite3.connect(self.folder / "test.db", timeout=60)) as db:
            return [row[0] for row in db.execute(sql)]

    def wait_for_step(self, name: str) -> None:
        give_up = time.monotonic() + 120
        sql = "SELECT name FROM job_steps('nightly')"
        program = f"""
            try: print(jobend.connect(":memory:").execute({sql!r}).fetchall())
            except sqlite3.Error: pass
        """
        while repr(name) not in self.run(program):
            assert time.monotonic() < give_up


@pytest.fixture
def sandbox(tmp_path: Path) -> Iterator[Sandbox]:
    sandbox = Sandbox(tmp_path)
    yield sandbox
    for child in sandbox.children:
        child.kill()
        child.wait()
