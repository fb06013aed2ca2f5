"""The programs of docs/python.md, which use PyTorch."""

import os
import re
import subprocess

from helpers import PROGRAMS, ROOT, SANITIZED, CommandTest


def sanitizer_settings():
    """What Python needs to load a library that was built with ASan. Python itself does not free all its memory."""
    if not SANITIZED:
        return {}
    names = ["libasan.so", "libstdc++.so"]
    paths = [subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip() for name in names]
    return {"LD_PRELOAD": ":".join(paths), "ASAN_OPTIONS": "detect_leaks=0"}


class PythonExamples(CommandTest):
    def test_the_python_examples_run(self):
        environment = (
            os.environ
            | sanitizer_settings()
            | {
                "PYTHONPATH": str(ROOT / "runtime/python"),
                "WEFT_LIBRARY": str(PROGRAMS / "lib/libweft.so"),
                "GLOO_SOCKET_IFNAME": "lo",
            }
        )
        # PyTorch 1.13 has no default back end.
        local = f'init_process_group("gloo", "file://{self.folder}/store", world_size=1, rank=0)'
        for program in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S):
            command = ["/usr/bin/python3", "-B", "-c", program.replace("init_process_group()", local)]
            subprocess.run(command, cwd=self.folder, env=environment, check=True)
        self.weft("run", self.folder / "two_shot.xml", says="allreduce on 4 ranks")
