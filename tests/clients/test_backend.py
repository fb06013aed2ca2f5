"""The PyTorch back end. backend_job.py has the cases in which all ranks stay well."""

import os
import re

from helpers import ROOT, CommandTest
from python_jobs import HAS_CURRENT_TORCH, ON_GPU, launched, torch_python

# Rank 1 joins the allreduce only once rank 0 has its callback in place, so that runs on the worker.
EXITING = """
import threading, time, torch, torch.distributed as dist, weft.torch

def linger(_future):
    running.set()
    time.sleep(0.5)
    print("called back", flush=True)

dist.init_process_group("weft")
other, running = dist.new_group(), threading.Event()
if dist.get_rank() == 0:
    dist.irecv(torch.ones(1), 1)
    dist.all_reduce(torch.ones(1), async_op=True).get_future().then(linger)
    dist.barrier(other)
    running.wait()
else:
    dist.barrier(other)
    dist.all_reduce(torch.ones(1))
"""


class Backend(CommandTest):
    def launch(self, ranks, script, *arguments, **settings):
        return launched(torch_python(), ranks, [ROOT / script, *arguments], self.folder, **settings)

    def job_passes(self, *classes, **settings):
        done = self.launch(3, "tests/clients/backend_job.py", os.environ["WEFT_BACKEND"], *classes, **settings)
        self.assertEqual((done.stdout.count("has passed"), done.returncode), (3, 0), done.stdout)

    def test_collectives_sends_asynchronous_work_subgroups_and_ddp(self):
        self.job_passes("Collectives", "Sends", "Asynchronous", "Subgroups", "DataParallel")

    def test_fsdp2_and_tensor_parallelism(self):
        if not (HAS_CURRENT_TORCH or ON_GPU):
            self.skipTest("Debian's PyTorch has neither")
        self.job_passes("Sharding")

    def test_a_rank_that_is_late_or_dies_is_named_and_a_users_plan_serves(self):
        done = self.launch(2, "tests/clients/backend_faults.py", self.folder)
        self.assertIn("rank 0 has passed", done.stdout)
        self.assertIn("rank 1 ended by signal 9", done.stdout)

    def test_a_program_may_exit_with_a_callback_running_and_a_receive_open(self):
        done = self.launch(2, self.file(EXITING, "exiting.py"))
        self.assertEqual((done.stdout.count("called back"), done.returncode), (1, 0), done.stdout)

    def test_the_ddp_example_matches_the_losses_of_gloo(self):
        done = self.launch(3, "examples/train_ddp.py")
        self.assertEqual(done.returncode, 0, done.stdout)
        losses = [tuple(map(float, pair)) for pair in re.findall(r"loss (\S+) on weft, (\S+) on Gloo", done.stdout)]
        self.assertLess(losses[-1][0], losses[0][0] / 2)
        for on_weft, on_gloo in losses:
            self.assertAlmostEqual(on_weft, on_gloo, delta=1e-4)
