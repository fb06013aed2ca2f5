"""Tests that leave something out under a sanitizer learn of it from the build."""

import os
import subprocess
import sys

from helpers import PROGRAMS, ROOT, SANITIZED, WEFT, CommandTest


class BuildFacts(CommandTest):
    def test_the_build_says_truly_whether_it_is_sanitized(self):
        symbols = subprocess.check_output(["nm", "-D", WEFT], text=True)
        self.assertEqual(SANITIZED, "__asan_init" in symbols or "__tsan_init" in symbols)

    def test_only_the_build_decides_whether_open_mpi_is_timed(self):
        programs = self.folder / "asan-sandbox"
        programs.symlink_to(PROGRAMS)
        command = [sys.executable, "-B", ROOT / "tests/support/run_module.py", "tests/cli/test_speed.py", "open_mpi"]
        said = subprocess.check_output(command, env=os.environ | {"WEFT_TEST_PROGRAMS": str(programs)}, text=True)
        self.assertRegex(said, r"^ok 1 - \S+open_mpi")
        self.assertEqual("# SKIP" in said, SANITIZED, said)
