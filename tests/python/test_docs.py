import re
from pathlib import Path

from conftest import Sandbox


def test_the_manuals_examples_run(sandbox: Sandbox) -> None:
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    output = sandbox.run("".join(examples) + "print(db.execute('SELECT * FROM copy').fetchall())")
    assert output == "[(1,), (2,)]\n"
