"""Runs the unittest cases of one file, and prints a line in TAP's form for each.

usage: run_module.py FILE [PATTERN]
"""

import importlib
import os
import sys
import unittest
from pathlib import Path


class TapResult(unittest.TestResult):
    def addSuccess(self, test):
        print(f"ok {self.testsRun} - {test.id()}", flush=True)

    def addSkip(self, test, reason):
        print(f"ok {self.testsRun} - {test.id()} # SKIP {reason}", flush=True)


def main():
    path = Path(sys.argv[1]).absolute()
    sys.path.insert(0, str(path.parent))

    # Bazel passes its --test_filter in this variable.
    pattern = sys.argv[2] if len(sys.argv) > 2 else os.environ.get("TESTBRIDGE_TEST_ONLY")
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{pattern}*"] if pattern else None

    result = TapResult()
    loader.loadTestsFromModule(importlib.import_module(path.stem)).run(result)
    for number, (test, trace) in enumerate(result.errors + result.failures, result.testsRun + 1):
        print(f"not ok {number} - {test.id()}\n{trace}")
    return 0 if result.wasSuccessful() and result.testsRun else 1


if __name__ == "__main__":
    sys.exit(main())
