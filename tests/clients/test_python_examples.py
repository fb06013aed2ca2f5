"""The examples of the Python docs, from the checkout and on Debian's PyTorch."""

import os
import subprocess

from helpers import SANITIZED, CommandTest
from python_jobs import run_documented_examples


def sanitizer_settings():
    """What Python needs to load a library that was built with ASan. Python itself does not free all its memory."""
    if not SANITIZED:
        return {}
    names = ["libasan.so", "libstdc++.so"]
    paths = [subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip() for name in names]
    return {"LD_PRELOAD": ":".join(paths), "ASAN_OPTIONS": "detect_leaks=0"}


class PythonExamples(CommandTest):
    def test_the_python_examples_run_as_written(self):
        for name, command in {"python": "", "torchrun": "-m torch.distributed.run"}.items():
            os.chmod(self.file(f'#!/bin/sh\nexec /usr/bin/python3 {command} "$@"\n', name), 0o755)
        run_documented_examples(self, commands=self.folder, **sanitizer_settings())
