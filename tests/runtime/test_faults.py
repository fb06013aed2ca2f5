"""Seeded trials that kill or stop a rank at a random moment, set-up included. Times are printed, and not judged."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

from helpers import RING, CommandTest
from ranks import SHIPPED, job, outcomes

ON_GPU = os.environ.get("WEFT_BACKEND") == "cuda"
TRIALS = 200 if os.environ.get("WEFT_TEST_LONG") == "1" and not ON_GPU else 16


def has_joined(process):
    """A rank makes its first event descriptor once all have met."""
    with contextlib.suppress(FileNotFoundError):
        return any("eventfd" in os.readlink(path) for path in Path(f"/proc/{process.pid}/fd").iterdir())
    return False


class Faults(CommandTest):
    def trial(self, seed, how, timeout):
        """Returns the victim, what each survivor said, and the seconds until the last had left."""
        rng = random.Random(seed)
        plan, victim = rng.choice(SHIPPED), rng.randrange(4)
        call = [plan, "--count", rng.choice([1, 100000]), "--repeat", "1G", "--timeout", timeout]
        call += ["--transport", rng.choice(["memory", "tcp"]), "--buffers", rng.choice(["plain", "registered"])]
        with job(self.folder, call, [{}] * 4) as ranks:
            while timeout > 10 and not has_joined(ranks[victim]):
                self.assertIsNone(ranks[victim].poll())
            pause = rng.choice([0.002, 0.01, 0.1]) * rng.random()
            time.sleep(pause + (rng.choice([0, 1, 2, 2.5]) if ON_GPU else 0))
            ranks[victim].send_signal(how)
            start = time.monotonic()
            reports = outcomes([p for p in ranks if p is not ranks[victim]])
            return victim, reports, time.monotonic() - start

    def check(self, seeds, how, timeout):
        before, times = set(os.listdir("/dev/shm")), []
        for seed in seeds:
            victim, reports, seconds = self.trial(seed, how, timeout)
            times.append(seconds)
            for said, status in reports:
                self.assertEqual(status, 1, (seed, said))
                self.assertRegex(said, rf"rank {victim}(, | \(| has | died| stopped)", f"seed {seed}: {reports}")
            if how == signal.SIGKILL:
                self.assertEqual(list(self.folder.iterdir()), [], seed)
        self.assertEqual({name for name in set(os.listdir("/dev/shm")) - before if "weft" in name}, set())
        print(f"# {len(times)} x {how.name}, timeout {timeout} s: all had left after {max(times):.2f} s at most")
        with job(self.folder, [RING], [{}] * 4) as ranks:
            self.assertEqual([status for _, status in outcomes(ranks)], [0] * 4)

    def test_a_death_is_named_without_waiting_for_the_deadline(self):
        self.check(range(TRIALS * 3 // 4), signal.SIGKILL, timeout=3600)

    def test_a_death_before_a_rank_has_joined_is_named_at_the_deadline(self):
        self.check(range(1000, 1000 + TRIALS // 8), signal.SIGKILL, timeout=4 if ON_GPU else 2)

    def test_a_stall_is_named_at_the_deadline(self):
        self.check(range(2000, 2000 + TRIALS // 8), signal.SIGSTOP, timeout=4 if ON_GPU else 2)
