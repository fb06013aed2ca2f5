"""Unmodified PyTorch that loses a rank. It needs a GPU, and no MPS server, which a killed client can wedge."""

from helpers import CommandTest
from ranks import torch_job


class TorchFaults(CommandTest):
    def test_a_killed_rank_raises_an_error_that_names_it_in_the_others(self):
        for said, status in torch_job(self.folder, 3, [], "nccl", "kill")[::2]:
            self.assertNotEqual(status, 0, said)
            self.assertRegex(said, r"(?s)ncclRemoteError.*rank 1 has died")
