"""Seeded trials that kill or stop a rank at a random moment, set-up included."""

import os
import random
import signal
import time
from pathlib import Path

from helpers import CommandTest
from ranks import SHIPPED, job, outcomes

TRIALS = 200 if os.environ.get("WEFT_TEST_LONG") == "1" else 16


class Faults(CommandTest):
    def trial(self, seed, how, timeout):
        """Returns the victim, and what each survivor said."""
        rng = random.Random(seed)
        plan, victim = rng.choice(SHIPPED), rng.randrange(4)
        call = [plan, "--count", rng.choice([1, 100000]), "--repeat", "1G", "--timeout", timeout]
        with job(self.folder, [*call, "--transport", rng.choice(["memory", "tcp"])], [{}] * 4) as ranks:
            if timeout > 10:
                while "weft-arena" not in Path(f"/proc/{ranks[victim].pid}/maps").read_text():
                    self.assertIsNone(ranks[victim].poll())
            time.sleep(rng.choice([0.002, 0.01, 0.1]) * rng.random())
            ranks[victim].send_signal(how)
            return victim, outcomes([p for p in ranks if p is not ranks[victim]])

    def check(self, seeds, how, timeout):
        before = set(os.listdir("/dev/shm"))
        for seed in seeds:
            victim, reports = self.trial(seed, how, timeout)
            for said, status in reports:
                self.assertEqual(status, 1, (seed, said))
                self.assertRegex(said, rf"rank {victim}(, | \(| has | died| stopped)", f"seed {seed}: {reports}")
        self.assertEqual({name for name in set(os.listdir("/dev/shm")) - before if "weft" in name}, set())

    def test_a_death_is_named_without_waiting_for_the_deadline(self):
        self.check(range(TRIALS * 3 // 4), signal.SIGKILL, timeout=3600)

    def test_a_death_before_a_rank_has_joined_is_named_at_the_deadline(self):
        self.check(range(1000, 1000 + TRIALS // 8), signal.SIGKILL, timeout=2)

    def test_a_stall_is_named_at_the_deadline(self):
        self.check(range(2000, 2000 + TRIALS // 8), signal.SIGSTOP, timeout=2)
