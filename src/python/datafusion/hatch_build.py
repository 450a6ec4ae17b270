"""Builds the package's library with cargo, as the wheel `jobend` builds its own."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        shared = runpy.run_path(str(root.parent / "hatch_build.py"))
        library = shared["cargo_build"](root / "Cargo.toml", "cdylib")
        build_data["force_include"][str(library)] = f"jobend_datafusion/{library.name}"
        build_data.update(pure_python=False, tag=shared["wheel_tag"]())
