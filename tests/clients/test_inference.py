"""The fused norm and the exchange with experts in Python. torch_inference.py has the cases."""

import json
import re

from helpers import ROOT, CommandTest
from python_jobs import HAS_CURRENT_TORCH, ON_GPU, finished, launched, torch_python
from ranks import reserved_port


class Inference(CommandTest):
    def job_passes(self, *classes):
        done = launched(torch_python(), 3, [ROOT / "tests/clients/torch_inference.py", *classes], self.folder)
        self.assertEqual((done.stdout.count("all is right"), done.returncode), (3, 0), done.stdout)

    def test_the_operators_and_their_adapters_match_plain_pytorch(self):
        self.job_passes("Norm", "Experts", "Adapters", *["Graphs"] * ON_GPU)

    def test_torch_compile_traces_the_operators(self):
        if not (HAS_CURRENT_TORCH or ON_GPU):
            self.skipTest("Debian's PyTorch has no torch.compile")
        self.job_passes("Compiled")

    def test_the_benchmark_compares_each_operator_with_its_baseline(self):
        if not HAS_CURRENT_TORCH:
            self.skipTest("it needs a current PyTorch, and on a GPU a current NCCL")
        with reserved_port() as port:
            torchrun = [torch_python(), "-m", "torch.distributed.run", "--nproc_per_node=2", f"--master_port={port}"]
            flags = ["--cases=2", "--hidden=64", "--experts=8", "--top-k=2", "--batches=1"]
            done = finished([*torchrun, ROOT / "tools/bench_inference.py", *flags], self.folder)
        self.assertEqual(done.returncode, 0, done.stdout)

        # torchrun puts the name of its rank before each line.
        lines = [json.loads(line) for line in re.findall(r'\{"device".*\}', done.stdout)]
        for operator in ["norm", "experts"]:
            *cases, whole = (line for line in lines if line["operator"] == operator)
            self.assertEqual((len(cases), whole["slowest"]), (2, min(case["speedup"] for case in cases)))
