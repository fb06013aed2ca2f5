"""Python programs make their communicators under each launcher, without PyTorch."""

import os
import sys

from helpers import CommandTest
from python_jobs import PACKAGE, finished, launched
from ranks import MPIRUN_PAIR, outcomes, started

# Several communicators follow each other, and each rank writes its line at once.
PROGRAM = """
import os, sys
import weft
from dlpack_arrays import Array, Stream

for _ in range(3):
    with weft.Communicator.from_launcher(timeout=120) as comm:
        total = comm.allreduce(Array(Stream(), [comm.rank + 1])).read()[0]
assert "torch" not in sys.modules
os.write(1, f"rank {comm.rank} of {comm.ranks} has {total}\\n".encode())
"""

FAILING = """
import os, sys, time
sys.exit(int(sys.argv[1])) if os.environ["RANK"] == "1" else time.sleep(1000)
"""


def lines_of(ranks):
    return [f"rank {rank} of {ranks} has {ranks * (ranks + 1) // 2}" for rank in range(ranks)]


class Launchers(CommandTest):
    def setUp(self):
        super().setUp()
        self.program = self.file(PROGRAM, "program.py")

    def test_weft_starts_ranks_itself(self):
        for ranks in [1, 3]:
            done = launched(sys.executable, ranks, [self.program], self.folder)
            self.assertEqual((sorted(done.stdout.splitlines()), done.returncode), (lines_of(ranks), 0))
        self.assertEqual(list(self.folder.glob("*.id")), [])

    def test_a_rank_that_fails_ends_the_others_and_gives_its_status(self):
        done = launched(sys.executable, 2, [self.file(FAILING, "failing.py"), 7], self.folder)
        self.assertEqual((done.stdout, done.returncode), ("weft.launch: rank 1 ended with status 7\n", 7))

    def test_mpirun_starts_ranks(self):
        done = finished([*MPIRUN_PAIR, sys.executable, self.program], self.folder)
        self.assertEqual(done.returncode, 0, done.stdout)
        self.assertLessEqual(set(lines_of(2)), set(done.stdout.splitlines()))

    def test_the_variables_of_srun_and_of_pmi_place_ranks(self):
        shared = os.environ | PACKAGE | {"TMPDIR": str(self.folder), "SLURM_JOB_ID": "5", "SLURM_STEP_ID": "0"}
        for rank, ranks in [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("PMI_RANK", "PMI_SIZE")]:
            with started(([sys.executable, self.program], shared | {rank: own, ranks: "2"}) for own in "01") as job:
                self.assertEqual(outcomes(job), [(line + "\n", 0) for line in lines_of(2)])

    def test_a_missing_launcher_and_a_wrong_variable_are_named(self):
        self.assertIn("Error: no launcher has started", finished([sys.executable, self.program], self.folder).stdout)
        self.assertIn("Error: RANK", finished([sys.executable, self.program], self.folder, RANK=2, WORLD_SIZE=2).stdout)
