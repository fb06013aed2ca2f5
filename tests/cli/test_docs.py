"""The commands in the docs do what the docs say. tests/clients has those of install.md, python.md and pytorch.md."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import PROGRAMS, ROOT, SAMPLE, WEFT, CommandTest, links_in

# Stands in for the launcher and the training script, which need GPUs.
TORCHRUN = f"""#!/bin/sh
for rank in $(seq 0 $(($2 - 1))); do
  {sys.executable} -B {ROOT}/tests/support/nccl_client.py . $rank $2 allreduce:64 broadcast:8 allgather:16 >/dev/null &
done
wait
"""


class Docs(CommandTest):
    def run_page(self, page, blocks=None):
        """Runs its blocks of shell in a folder like a checkout, and compares what follows one as text."""
        environment = os.environ | {
            "PATH": f"{Path(WEFT).parent}:{self.folder}:{os.environ['PATH']}",
            "NCCL_SOCKET_IFNAME": "lo",
        }
        environment |= {
            f"OMPI_{name}": "1"
            for name in ["ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"]
        }
        os.chmod(self.file(TORCHRUN, "torchrun"), 0o755)
        parts = re.findall(r"```sh\n(.*?)```\n(?:```text\n(.*?)```)?", page.read_text(), re.S)
        for commands, printed in parts[:blocks]:
            done = subprocess.run(
                ["bash", "-e", "-c", f"exec 2>&1\n{commands}"],
                cwd=self.folder,
                env=environment,
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.returncode, 0, commands + done.stdout)
            pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", printed or "...")))
            self.assertRegex(done.stdout, f"(?s)\\A{pattern}\\Z")
        return len(parts)

    def test_the_tutorial_runs_as_printed(self):
        # Its last block preloads the library into Python, which a sanitizer does not allow.
        self.assertEqual(self.run_page(ROOT / "docs/tutorial.md", -1 if SAMPLE else None), 8)
        self.assertLess(len((self.folder / "ring.json").read_text().splitlines()), 40)
        self.assertIn("<canvas", (self.folder / "ring.html").read_text())

    def test_the_other_pages_run_as_printed(self):
        if SAMPLE:
            self.skipTest("they use the whole of out/")
        for name in ["plans", "examples"]:
            (self.folder / name).symlink_to(ROOT / name)
        (self.folder / "out").symlink_to(PROGRAMS)
        shutil.copytree(ROOT / "tests/compat/dumps", self.folder / "dumps")
        pages = [page for page in ROOT.glob("docs/*.md") if page.name != "tutorial.md"]
        self.assertGreaterEqual(sum(map(self.run_page, pages)), 10)

    def test_every_link_leads_to_a_file_and_a_heading(self):
        # A link may lead to any file, so this looks in the checkout itself, and not in Bazel's copy of a part of it.
        checkout = (ROOT / "README.md").resolve().parent
        for page in [*checkout.glob("*.md"), checkout / "plans/README.md", *checkout.glob("docs/*.md")]:
            for target, heading in links_in(page):
                self.assertTrue(target.exists(), (page.name, target))
                if heading:
                    titles = re.findall(r"(?m)^#+ (.*)$", target.read_text().lower().replace("'", ""))
                    self.assertIn(heading, [title.replace(" ", "-") for title in titles], (page.name, target))

    def test_the_readme_lists_every_page_and_command(self):
        readme = (ROOT / "README.md").read_text()
        for page in ROOT.glob("docs/*.md"):
            self.assertIn(f"](docs/{page.name})", readme)
        for command in re.findall(r"(?m)^  (\w+) ", self.weft("--help")):
            self.assertIn(f"`weft {command}", readme)
