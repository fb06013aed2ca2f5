"""How the PyTorch back end orders a GPU's calls, on the simulated GPU."""

from helpers import ROOT, CommandTest
from python_jobs import DEBIAN_PYTHON, launched


class BackendStreams(CommandTest):
    def test_calls_follow_and_hold_up_the_right_streams(self):
        done = launched(DEBIAN_PYTHON, 2, [ROOT / "tests/clients/backend_simulated.py"], self.folder)
        self.assertEqual((done.stdout.count("has passed"), done.returncode), (2, 0), done.stdout)
