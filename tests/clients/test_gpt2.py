"""A pretrained model on the PyTorch back end. The example downloads it."""

from helpers import ROOT, CommandTest
from python_jobs import launched, torch_python


class Gpt2(CommandTest):
    def test_split_over_two_and_four_ranks_it_gives_the_tokens_of_the_whole_model(self):
        for ranks in [2, 4]:
            done = launched(torch_python(), ranks, [ROOT / "examples/decode_gpt2.py"], self.folder)
            self.assertEqual(done.returncode, 0, done.stdout)
            self.assertIn(f"{ranks} ranks give the 32 tokens of the whole model", done.stdout)
