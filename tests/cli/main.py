"""Runs the command-line tests of the named modules, and prints a line in TAP's form for each."""

import sys
import unittest
from pathlib import Path


class TapResult(unittest.TestResult):
    def addSuccess(self, test):
        print(f"ok {self.testsRun} - {test.id()}", flush=True)

    def addSkip(self, test, reason):
        print(f"ok {self.testsRun} - {test.id()} # SKIP {reason}", flush=True)


def main():
    suite = unittest.TestSuite()
    for module in sys.argv[1:]:
        suite.addTests(unittest.TestLoader().discover(str(Path(__file__).parent), f"test_{module}.py"))
    result = TapResult()
    suite.run(result)
    for number, (test, trace) in enumerate(result.errors + result.failures, result.testsRun + 1):
        print(f"not ok {number} - {test.id()}\n{trace}")
    return not result.wasSuccessful()


if __name__ == "__main__":
    sys.exit(main())
