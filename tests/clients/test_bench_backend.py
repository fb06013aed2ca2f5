"""The tool that times the PyTorch back end beside Gloo."""

import json
import statistics

from helpers import ROOT, CommandTest
from python_jobs import launched, torch_python


class BenchBackend(CommandTest):
    def lines(self, *flags):
        done = launched(torch_python(), 2, [ROOT / "tools/bench_backend.py", "--sizes", 2, *flags], self.folder)
        self.assertEqual(done.returncode, 0, done.stdout)
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    def test_it_reports_the_mean_and_the_slowest_of_cases_that_its_seed_repeats(self):
        *lines, whole = self.lines()
        cases = [line for line in lines if "bytes" in line]
        self.assertEqual((len(cases), whole["cases"]), (10, 10))
        self.assertTrue(all(1 << 10 <= case["bytes"] <= 16 << 20 for case in cases))
        speedups = [case["speedup"] for case in cases]
        self.assertAlmostEqual(whole["geometric_mean"], statistics.geometric_mean(speedups), delta=0.01)
        self.assertEqual(whole["slowest"]["speedup"], min(speedups))

        again = self.lines("--seed", whole["seed"], "--collectives", "allreduce")
        self.assertEqual([case["bytes"] for case in again[:2]], [case["bytes"] for case in cases[:2]])
