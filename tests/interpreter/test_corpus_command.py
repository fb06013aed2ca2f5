"""Runs each plan that WEFT_TEST_CORPUS lists through weft run, with a process for each rank."""

import os
import unittest
from pathlib import Path

from helpers import CommandTest


class CorpusPlan(CommandTest):
    def __init__(self, name="runTest", path=None):
        super().__init__(name)
        self.path = path

    def id(self):
        return self.path.name

    def runTest(self):
        command = ["run", self.path, "--ranks-as", "processes", "--timeout", 60]
        self.weft(*command, "--count", 1009, "--dtype", "i8", says=": ok")
        registered = ["--count", 20011, "--blocks", 2, "--buffers", "registered"]
        self.weft(*command, *registered, says=": ok", WEFT_SLICE_BYTES="1K")


def load_tests(loader, found, pattern):
    """Makes a case for each plan. unittest calls this in place of its own search."""
    lines = Path(os.environ["WEFT_TEST_CORPUS"]).read_text().splitlines()
    return unittest.TestSuite(CorpusPlan(path=Path(line.split(" ", 1)[1])) for line in lines)
