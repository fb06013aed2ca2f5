"""The Python communicator on the arrays of PyTorch and NumPy."""

from helpers import RING, ROOT, CommandTest
from python_jobs import finished, torch_python
from ranks import reserved_port


class Tensors(CommandTest):
    def test_calls_on_tensors_are_right_under_torchrun(self):
        with reserved_port() as port:
            torchrun = [torch_python(), "-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={port}"]
            done = finished([*torchrun, ROOT / "tests/clients/torch_tensors.py", RING], self.folder)
        self.assertEqual((done.stdout.count("all is right"), done.returncode), (2, 0), done.stdout)
