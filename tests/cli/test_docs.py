"""The commands in the docs do what the docs say."""

import os
import re
import subprocess
from pathlib import Path

from helpers import ROOT, WEFT, CommandTest


class Docs(CommandTest):
    def test_the_tutorial_runs_as_printed(self):
        environment = os.environ | {"PATH": f"{Path(WEFT).parent}:{os.environ['PATH']}"}
        parts = re.findall(r"```sh\n(.*?)```\n```text\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
        self.assertEqual(len(parts), 6)
        for commands, printed in parts:
            done = subprocess.run(
                ["bash", "-e", "-c", f"exec 2>&1\n{commands}"],
                cwd=self.folder,
                env=environment,
                capture_output=True,
                text=True,
            )
            self.assertEqual(done.returncode, 0, done.stdout)
            self.assertRegex(
                done.stdout, "(?s)\\A" + ".*".join(map(re.escape, re.split(r"\.\.\.\n?", printed))) + "\\Z"
            )
        self.assertLess(len((self.folder / "ring.json").read_text().splitlines()), 40)
        self.assertIn("<canvas", (self.folder / "ring.html").read_text())

    def test_every_link_leads_to_a_file(self):
        for page in [ROOT / "README.md", ROOT / "plans/README.md", *ROOT.glob("docs/*.md")]:
            for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), (page.name, target))
