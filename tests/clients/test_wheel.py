"""The wheel, installed outside the checkout."""

from pathlib import Path

from helpers import PROGRAMS, ROOT, CommandTest
from python_jobs import finished, run_documented_examples, torch_python


class Wheel(CommandTest):
    def pip(self, *arguments):
        done = finished([torch_python(), "-m", "pip", *arguments], self.folder, PYTHONPATH="")
        self.assertEqual(done.returncode, 0, done.stdout)

    def test_the_examples_of_the_docs_run_as_written_with_no_compiler(self):
        self.pip("wheel", "--no-deps", "--no-build-isolation", ROOT)
        [wheel] = self.folder.glob("weft-*-py3-none-*.whl")
        self.pip("install", "--no-index", "--target", "site", wheel)

        # The path has Python's commands alone.
        commands = Path(torch_python()).parent
        installed = {"PYTHONPATH": self.folder / "site", "WEFT_LIBRARY": "", "PATH": commands}
        program = "import weft; weft.version(); print(open('/proc/self/maps').read())"
        loaded = finished([torch_python(), "-c", program], self.folder, **installed).stdout
        self.assertIn(f"{self.folder}/site/weft/libweft.so.0", loaded)
        self.assertNotIn(str(PROGRAMS), loaded)
        run_documented_examples(self, commands, **installed)
