"""How ./dev test chooses runs and counts their results, and how a run is launched."""

import contextlib
import io
import os
import subprocess
import sys

from helpers import ROOT, CommandTest

sys.path.insert(0, str(ROOT / "tools"))
from runs import Run, Tally, choose, summary  # noqa: E402


class Counting(CommandTest):
    def counted(self, output, succeeded):
        tally = Tally(self.folder / "record")
        with contextlib.redirect_stdout(io.StringIO()):
            tally.add("a run", output, succeeded, 0)
        return summary(tally.total)

    def test_each_line_of_tap_counts_once_and_is_recorded(self):
        cases = ["ok 1 - a", "not ok 2 - b", "not ok 3 # SKIP c", "ok 4 - d # SKIP why"]
        self.assertEqual(
            self.counted("\n".join(["1..4", *cases, "# ok - all"]), False), "1 passed, 1 failed, 2 skipped"
        )
        self.assertEqual((self.folder / "record").read_text().splitlines(), [f"a run\t{case}" for case in cases])

    def test_a_crash_after_cases_that_passed_is_a_failure(self):
        self.assertEqual(self.counted("ok 1 - a", False), "1 passed, 1 failed, 0 skipped")

    def test_a_run_without_cases_is_a_failure(self):
        self.assertEqual(self.counted("", True), "0 passed, 1 failed, 0 skipped")


class Choosing(CommandTest):
    def test_a_level_includes_those_before_it_and_flags_narrow_it(self):
        kinds = [("a", "quick", []), ("b", "all", []), ("c", "long", []), ("d", "quick", ["gpu"])]
        runs = [
            Run(name=name, label="", level=level, config="", needs=needs, program="", command=[], env={})
            for name, level, needs in kinds
        ]
        for level, only_gpu, pattern, names in [
            ("quick", False, "", "ad"),
            ("all", False, "", "abd"),
            ("long", False, "", "abcd"),
            ("long", True, "", "d"),
            ("all", False, "b|c", "b"),
        ]:
            self.assertEqual("".join(run.name for run in choose(runs, level, only_gpu, pattern)), names)


class Launching(CommandTest):
    def launched(self, script, **settings):
        command = [sys.executable, ROOT / "tools/launch_test.py", "sh", "-c", script]
        environment = os.environ | {"WEFT_CORPUS": str(self.folder)} | settings
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout

    def test_a_program_that_fails_or_is_killed_fails_its_run(self):
        self.assertEqual(self.launched("exit 125"), (125, ""))
        self.assertEqual(self.launched("kill -KILL $$"), (1, "# signal 9 ended the program\n"))

    def test_a_run_on_the_corpus_says_that_it_is_skipped_where_there_is_none(self):
        status, said = self.launched("exit 1", WEFT_TEST_SAMPLE_OF_CORPUS="--stride=1")
        self.assertEqual(status, 0)
        self.assertIn("# SKIP there is no corpus", said)

    def test_each_rank_count_gets_a_job_of_its_own_plans(self):
        (self.folder / "set").mkdir()
        self.file(
            "file\tverdict\tranks\na\tvalid\t4\nb\tinvalid:race\t4\nc\tvalid\t2\nd\tvalid\t9\n", "set/MANIFEST.tsv"
        )
        sample = "--max-ranks=8 --runnable --job-for-each-rank-count"
        script = 'echo $WEFT_TEST_PROCESSES $(sed "s,.*/,," $WEFT_TEST_CORPUS)'
        self.assertEqual(self.launched(script, WEFT_TEST_SAMPLE_OF_CORPUS=sample), (0, "2 c\n4 a\n"))
