"""The list of test runs that tests/rules.bzl writes, and the tally of their results."""

import json
import re
import threading
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

# Each level includes those before it.
LEVELS = ["quick", "all", "long"]


@dataclass(frozen=True)
class Run:
    """One test file in one variant. Its program prints a line in TAP's form for each case."""

    name: str
    label: str  # its Bazel test, or nothing if it needs more of the machine than Bazel supplies
    level: str
    config: str
    needs: list[str]
    program: str  # the target that builds its program, unless that is Python
    command: list[str]
    env: dict[str, str]


def read_runs(path: Path) -> list[Run]:
    return [Run(**json.loads(line)) for line in path.read_text().splitlines()]


def choose(runs: list[Run], level: str, only_gpu: bool, pattern: str) -> list[Run]:
    chosen = [run for run in runs if LEVELS.index(run.level) <= LEVELS.index(level) and re.search(pattern, run.name)]
    if only_gpu:
        # A machine with a GPU often has vector instructions that others lack.
        return [run for run in chosen if "gpu" in run.needs or "vector-path" in run.needs]
    return chosen


def summary(counts: Counter[str]) -> str:
    return f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"


def outcome(tap_line: str) -> str:
    if "# SKIP" in tap_line:
        return "skipped"
    return "passed" if tap_line.startswith("ok") else "failed"


class Tally:
    """Prints each run's result, adds them up, and keeps every case in a file. Any thread may call it."""

    def __init__(self, record: Path) -> None:
        self.total: Counter[str] = Counter()
        self.record = record
        self.lock = threading.Lock()
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text("")

    def add(self, name: str, output: str, succeeded: bool, seconds: float) -> None:
        """A run that ends badly or reports no case counts as a failure, whatever it printed."""
        lines = output.splitlines()
        cases = [line for line in lines if re.match(r"(not )?ok \d", line)]
        if not (succeeded and cases) and "failed" not in map(outcome, cases):
            cases.append("not ok 0 - the run as a whole")
        counts = Counter(map(outcome, cases))

        if counts["failed"]:
            shown = [line for line in lines if not line.startswith("ok ")]
        else:
            shown = [line for line in lines if re.match(r"# (?!ok )", line)]
        verdict = f"{summary(counts)} in {seconds:.0f} s"
        whole_skip = re.match(r"ok 1 - every case # SKIP (.*)", cases[0])
        if whole_skip and len(cases) == 1:
            verdict = f"skipped, since {whole_skip[1]}"

        self._note([(name, case) for case in cases], "\n".join([*shown, f"{name}: {verdict}"]))

    def skip(self, runs: list[Run], what: str, reason: str) -> None:
        cases = [(run.name, f"ok 1 - every case # SKIP {reason}") for run in runs]
        self._note(cases, f"{len(runs)} {what}: skipped, since {reason}")

    def fail(self, name: str, reason: str) -> None:
        self._note([(name, f"not ok 0 - {reason}")], f"{name}: failed, since {reason}")

    def _note(self, cases: list[tuple[str, str]], message: str) -> None:
        with self.lock, self.record.open("a") as record:
            record.writelines(f"{name}\t{case}\n" for name, case in cases)
            self.total.update(outcome(case) for _, case in cases)
            print(message, flush=True)
