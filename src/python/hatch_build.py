"""Builds the extension and the command with cargo, and puts them in the wheel.

JOBEND_CARGO_PROFILE picks another profile than `release`.
"""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


def cargo_build(manifest: Path, kind: str) -> Path:
    """Builds a package, and returns its `bin` or its `cdylib`."""
    profile = os.environ.get("JOBEND_CARGO_PROFILE", "release")
    command = ["cargo", "build", "--locked", "--profile", profile, "--manifest-path", str(manifest)]
    try:
        output = subprocess.check_output([*command, "--message-format=json-render-diagnostics"])
    except FileNotFoundError:
        raise SystemExit("building jobend from source needs Rust's cargo") from None
    artifacts = (json.loads(line) for line in output.splitlines())
    built = [each for each in artifacts if kind in each.get("target", {}).get("kind", ())]
    return Path(built[-1]["filenames"][0])


def wheel_tag() -> str:
    """Any Python 3, on this system or a later one."""
    return "py3-none-" + next(tag for tag in platform_tags() if not tag.startswith("linux_"))


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        library = cargo_build(root / "src/loadable/Cargo.toml", "cdylib")
        command = cargo_build(root / "Cargo.toml", "bin")
        build_data["force_include"][str(library)] = f"jobend/{library.name}"
        build_data["shared_scripts"][str(command)] = command.name
        build_data.update(pure_python=False, tag=wheel_tag())
