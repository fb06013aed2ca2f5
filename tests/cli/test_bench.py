"""What weft bench reports, plots and sweeps. No time is judged."""

import json
import re
import shutil
import statistics
import subprocess
from xml.etree import ElementTree

from helpers import SANITIZED, WEFT, CommandTest
from ranks import COLLECTIVES, MPIRUN_PAIR

SVG = "{http://www.w3.org/2000/svg}"
# Ranks that outnumber the cores take turns, which makes each timing long.
SWEEP = ["bench", "--ranks", 2, "--runs", 1, "--sizes", "16,512", "--backend", "cpu", "--sweep"]


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


class Sizes(CommandTest):
    def test_the_bandwidths_are_those_of_nccl_tests(self):
        shares = dict.fromkeys(COLLECTIVES, 2 / 3) | {"allreduce": 4 / 3, "broadcast": 1, "reduce": 1}
        for collective, share in shares.items():
            (row,) = objects(self.weft("bench", "--collective", collective, "--ranks", 3, "--sizes", 96, "--json"))
            self.assertAlmostEqual(row["algbw"] * row["us"] * 1e3 / 96, 1, 3)
            self.assertAlmostEqual(row["busbw"] / row["algbw"], share, 3)

    def test_the_table_of_bandwidths_leaves_that_of_times_as_it_was(self):
        command = [WEFT, "bench", "--collective", "gather", "--ranks", "2", "--sizes", "64K"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        _, heading, row = done.stdout.splitlines()
        self.assertEqual(heading.split(), ["bytes", "us", "GB/s", "blocks", "plan"])
        algbw, busbw = re.search(r"algbw GB/s +busbw GB/s.*\n +64K +(\S+) +(\S+)  weft, plain\n", done.stderr).groups()
        self.assertEqual(algbw, row.split()[2])
        self.assertAlmostEqual(float(busbw), float(algbw) / 2, delta=0.01)

    def test_the_plot_has_a_line_through_the_sizes_from_left_to_right(self):
        path = self.folder / "speed.svg"
        call = ["bench", "--collective", "allreduce", "--ranks", 2, "--sizes", "4K,64,512", "--json"]
        rates = [row["algbw"] for row in sorted(objects(self.weft(*call, "-o", path)), key=lambda row: row["bytes"])]
        (line,) = ElementTree.parse(path).iter(f"{SVG}polyline")
        xs, ys = zip(*(map(float, point.split(",")) for point in line.get("points").split()), strict=True)
        self.assertAlmostEqual(xs[1] - xs[0], xs[2] - xs[1], delta=0.2)
        self.assertGreater(xs[1], xs[0])
        self.assertEqual(ys[rates.index(max(rates))], min(ys))

    def test_a_plot_on_standard_output_is_all_that_goes_there(self):
        call = ["bench", "--collective", "allreduce", "--ranks", 2, "--sizes", 64, "-o", "-"]
        drawn = self.weft(*call, "--ranks-as", "processes", says="busbw")
        self.assertEqual(ElementTree.fromstring(drawn).tag, f"{SVG}svg")
        self.weft(*call, "--json", status=2, says="cannot both")

    def test_nothing_is_timed_for_a_plot_that_cannot_be_written(self):
        self.assertEqual(self.weft(*SWEEP, 1, "-o", self.folder / "absent/x.svg", status=2, says="cannot write"), "")


class Sweep(CommandTest):
    def calls(self, seed, *flags):
        return [row["call"] for row in objects(self.weft(*SWEEP, seed, "--json", *flags))]

    def test_it_draws_every_collective_and_each_kind_of_cliff(self):
        rows = objects(self.weft(*SWEEP, 1, "--json"))
        self.assertEqual([row["case"] for row in rows], list(range(100)))
        self.assertEqual({row["collective"] for row in rows}, {*COLLECTIVES, "sendrecv"})
        self.assertEqual({row["alignment"] for row in rows}, {"aligned", "off by one", "unalike"})
        self.assertEqual({row["placement"] for row in rows}, {"in-place", "out-of-place"})
        self.assertLessEqual({"sum", "avg", "max"}, {row["op"] for row in rows})
        self.assertGreater(len({row["dtype"] for row in rows}), 8)
        self.assertGreater(max(row["calls"] for row in rows), 32)
        for row in rows:
            self.assertAlmostEqual(row["ratio"] * row["us"] / row["simplest_us"], 1, 3)

    def test_the_seed_alone_decides_the_calls(self):
        first = self.calls(7, "--cases", 6)
        self.assertEqual(self.calls(7, "--cases", 4, "--ranks-as", "processes", "--buffers", "registered"), first[:4])
        self.assertNotEqual(self.calls(8, "--cases", 4), first[:4])

    def test_the_flags_of_a_call_fix_that_part_of_every_case(self):
        flags = ["--collective", "reduce", "--dtype", "f16", "--op", "min", "--root", 1, "--placement", "in-place"]
        for call in self.calls(3, "--cases", 5, *flags):
            self.assertRegex(call, r"reduce of (about )?\d+ f16, min, root 1, in-place")

    def test_the_last_line_has_the_mean_and_the_slowest_case_and_the_plot_every_case(self):
        path = self.folder / "sweep.svg"
        _, _, *rows, last = self.weft(*SWEEP, 5, "--cases", 8, "-o", path).splitlines()
        cases = [re.fullmatch(r" *(\d+) .* ([\d.]+)x  (.*)", row).groups() for row in rows]
        mean, least, number, call = re.fullmatch(r"mean (.*)x; slowest (.*)x, case (\d+): (.*)", last).groups()
        self.assertEqual(cases[int(number)], (number, least, call))
        self.assertEqual(float(least), min(float(ratio) for _, ratio, _ in cases))
        # Each printed ratio is rounded.
        bounds = [statistics.geometric_mean(max(float(case[1]) + off, 1e-9) for case in cases) for off in (-0.01, 0.01)]
        self.assertTrue(bounds[0] <= float(mean) <= bounds[1], (bounds, mean))
        notes = {note.text for note in ElementTree.parse(path).iter(f"{SVG}title")}
        self.assertEqual(notes, {f"case {number}: {call}" for number, _, call in cases})

    def test_wrong_usage_is_refused(self):
        self.weft("bench", "--sweep", 1, status=2, says="give --ranks")
        self.weft("bench", "--ranks", 2, "--collective", "gather", "--cases", 3, status=2, says="goes with --sweep")
        self.weft(*SWEEP, "soon", status=2, says="--sweep")
        self.weft(*SWEEP, 1, "--cases", 0, status=2, says="--cases")
        self.weft(*SWEEP, 1, "plans/allreduce_ring.4.xml", status=2, says="takes no plan")
        for sizes in ["1M,1K", "1,2,3"]:
            self.weft(*SWEEP, 1, "--sizes", sizes, status=2, says="the least size and then the greatest")

    def test_open_mpi_gets_only_calls_that_it_has_and_its_results_are_checked(self):
        if not shutil.which("mpirun") or SANITIZED:
            self.skipTest("it needs Open MPI, which leaks")
        command = [*MPIRUN_PAIR, WEFT, *map(str, SWEEP), "1", "--json", "--against", "libmpi.so.40"]
        rows = objects(subprocess.check_output(command, text=True))
        self.assertEqual([row["library"] for row in rows], ["weft", "open mpi"] * 100)
        self.assertEqual({row["collective"] for row in rows}, {*COLLECTIVES, "sendrecv"})
        for own, other in zip(rows[::2], rows[1::2], strict=True):
            self.assertAlmostEqual(own["ratio"] * own["us"] / other["us"], 1, 3)

        done = subprocess.run([*command, "--dtype", "bf16"], capture_output=True, text=True)
        self.assertEqual(done.returncode, 2)
        self.assertIn("has no call with this", done.stderr)
