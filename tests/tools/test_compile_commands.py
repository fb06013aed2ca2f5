"""./dev compile-commands."""

import json
import shutil
import subprocess
import unittest

from helpers import ROOT


@unittest.skipUnless(shutil.which("bazel"), "Bazel is not installed")
class CompileCommands(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        path = ROOT / "compile_commands.json"
        path.unlink(missing_ok=True)
        subprocess.run([ROOT / "dev", "compile-commands"], check=True)
        cls.entries = {entry["file"]: entry for entry in json.loads(path.read_text())}

    def test_every_source_of_the_compiler_the_command_and_the_suites_has_an_entry(self):
        for pattern in ["compiler-tools/**/*.c", "cli/**/*.c", "tests/*/*_test.c"]:
            sources = {str(path.relative_to(ROOT)) for path in ROOT.glob(pattern)}
            self.assertTrue(sources, pattern)
            self.assertEqual(sources - set(self.entries), set())

    def test_the_entries_compile_their_files(self):
        """Between them, these include libxml2, the public header, cmocka and a generated header."""
        for name in [
            "compiler-tools/formats/xml.c",
            "examples/hooks_plugin.c",
            "tests/runtime/api_test.c",
            "interpreter/cpu/instructions.c",
        ]:
            entry = self.entries[name]
            command = [*entry["arguments"], "-fsyntax-only"]
            done = subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, done.stderr)
