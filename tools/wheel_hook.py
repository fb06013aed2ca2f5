"""Puts the library into the Python wheel: the one that WEFT_LIBRARY names, or else a fresh build."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        library = os.environ.get("WEFT_LIBRARY")
        if not library:
            subprocess.run([root / "dev", "build"], check=True)
        build_data["force_include"][library or str(root / "out/lib/libweft.so.0")] = "weft/libweft.so.0"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{platform.machine()}"
