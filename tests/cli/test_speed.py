"""The commands around speed: the optimiser's flags, comparisons with other libraries, and tuning tables."""

import json
import re
import shutil
import subprocess

from helpers import PAIR_SUM, RING, ROOT, SANITIZED, WEFT, CommandTest
from ranks import COLLECTIVES, MPIRUN_PAIR

PAIR = ["--collective", "allreduce", "--ranks", 2]


def table(**changes):
    entry = {"device": "CPU", "collective": "allreduce", "ranks": 2, "min_bytes": 100, "max_bytes": 200}
    entry |= {"algorithm": "tree", "protocol": "bulk"} | changes
    entry = {key: value for key, value in entry.items() if value is not None}
    return json.dumps({"format": "weft tuning table", "version": 1, "entries": [entry]}, indent=1)


class Optimiser(CommandTest):
    def passes(self, *flags):
        said = subprocess.run(
            [WEFT, "run", RING, "--count", "64", "--print-ir", *flags], capture_output=True, text=True
        )
        self.assertEqual(said.returncode, 0, said.stderr)
        parts = re.split(r"^after (\w+):\n", said.stderr, flags=re.MULTILINE)
        return dict(zip(parts[1::2], parts[2::2], strict=True))

    def test_the_plan_is_printed_after_each_pass(self):
        passes = self.passes("--protocol", "packets")
        self.assertEqual(
            list(passes)[:7], ["reading", "trace", "coarsen", "fuse", "route", "deal_lanes", "gather_waits"]
        )
        self.assertRegex(passes["fuse"], r"rank 0: v\d+ = v\d+ \+ v\d+")
        self.assertRegex(passes["add_credits"], r"rank 0 lane \d+: move i\[0\] -> packet s\[\d\]@1")

    def test_as_written_runs_no_pass_of_the_optimiser(self):
        passes = self.passes("--as-written")
        self.assertNotIn("fuse", passes)
        self.assertNotIn("packet", passes["add_credits"])

    def test_a_wrong_protocol_is_refused(self):
        self.weft("run", RING, "--protocol", "fast", status=2, says="as-written")
        self.weft("run", RING, "--protocol", "bulk", "--as-written", status=2, says="not both")


class Rivals(CommandTest):
    def test_what_cannot_be_compared_is_refused(self):
        self.weft("bench", *PAIR, "--against", "absent.so", status=2, says="cannot load absent.so")
        self.weft("bench", *PAIR, "--against", "libm.so.6", status=2, says="neither NCCL nor Open MPI")

    def test_open_mpi_is_checked_and_timed_beside_weft(self):
        if not shutil.which("mpirun") or SANITIZED:
            self.skipTest("it needs Open MPI, which leaks")
        self.weft("bench", *PAIR, "--against", "libmpi.so.40", status=2, says="start weft by mpirun")
        for collective in COLLECTIVES:
            command = [*MPIRUN_PAIR, WEFT, "bench", "--collective", collective, "--sizes", "64", "--json"]
            output = subprocess.check_output([*command, "--against", "libmpi.so.40"])
            rows = [json.loads(line) for line in output.splitlines()]
            wanted = [(library, kind) for kind in ["plain", "registered"] for library in ["weft", "open mpi"]]
            self.assertEqual([(row["library"], row["buffers"]) for row in rows], wanted)
            self.assertAlmostEqual(rows[0]["ratio"], rows[1]["us"] / rows[0]["us"], delta=rows[0]["ratio"] / 50)
            self.assertIn("floor_us", rows[0])


class Tuning(CommandTest):
    def explain(self, size, text, **more):
        path = self.file(text, "table.json")
        return self.weft("explain", *PAIR, "--placement", "in-place", "--size", size, WEFT_TUNING=path, **more)

    def test_the_fastest_of_all_candidates_is_written_and_then_chosen(self):
        path, plan = self.folder / "tuned.json", self.file(PAIR_SUM, "own.xml")
        said = self.weft("tune", *PAIR, "--sizes", "64,4K", "-o", path, WEFT_PLANS=plan)
        entries = json.loads(path.read_text())["entries"]
        self.assertEqual([(entry["min_bytes"], entry["max_bytes"]) for entry in entries], [(0, 512), (513, 8192)])
        for number, (entry, size) in enumerate(zip(entries, [64, 4096], strict=True), 1):
            tried = re.findall(rf"\[{number}/2\] +\S+ +([\d.]+) us +(\S+) +(\S+)", said)
            self.assertEqual(
                {name for _, _, name in tried}, {"test", "one-shot", "two-shot", "ring", "tree", "halving-doubling"}
            )
            self.assertAlmostEqual(entry["us"], min(float(us) for us, _, _ in tried), delta=0.01 + entry["us"] / 500)
            chosen = f"built-in {entry['algorithm']}" if "algorithm" in entry else "own.xml"
            self.assertIn(
                f"{chosen}, {entry['protocol']}, by the tuning table",
                self.explain(size, path.read_text(), WEFT_PLANS=plan),
            )
        self.weft("tune", "--collective", "gather", "--ranks", 2, "--sizes", "64", "-o", path)
        self.weft("tune", *PAIR, "--sizes", "64", "-o", path)
        self.assertEqual(
            [entry["collective"] for entry in json.loads(path.read_text())["entries"]], ["gather", "allreduce"]
        )

    def test_a_table_on_standard_output_is_all_that_goes_there(self):
        tune = [WEFT, "tune", "--collective", "gather", "--ranks", "2", "--sizes", "64", "-o"]
        for name, flags in [("-", []), ("-", ["--ranks-as", "processes"]), ("/dev/stdout", [])]:
            done = subprocess.run([*tune, name, *flags], cwd=self.folder, capture_output=True, text=True, timeout=120)
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertEqual([entry["collective"] for entry in json.loads(done.stdout)["entries"]], ["gather"])
            self.assertIn("one-shot gather", done.stderr)
            self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_plan_for_one_placement_is_timed_or_named(self):
        flags = ["tune", "--collective", "allreduce", "--ranks", 4, "--sizes", "1K", "-o", self.folder / "t.json"]
        plans = {"WEFT_PLANS": str(ROOT / "plans/allreduce_packets.4.json")}
        self.assertRegex(self.weft(*flags, **plans), r"us +packets +allreduce_packets")
        self.weft(*flags, "--placement", "in-place", says="not timed, since it serves only out-of-place", **plans)

    def test_nothing_is_timed_in_vain_and_no_table_is_emptied(self):
        self.assertEqual(self.weft("tune", *PAIR, "-o", self.folder / "absent/t", status=2, says="cannot write"), "")
        path = self.file(table(), "table.json")
        self.weft("tune", *PAIR, "--sizes", 64, "-o", path, status=1, says="no plan fits", WEFT_STRICT="1")
        self.assertEqual((self.folder / "table.json").read_text(), table())

    def test_a_named_protocol_comes_before_the_tables(self):
        self.assertIn("tree, packets, by the tuning table", self.explain(128, table(), WEFT_PROTOCOL="packets"))

    def test_an_entry_holds_from_its_least_size_to_its_greatest(self):
        for size, tuned in [(96, False), (100, True), (200, True), (204, False)]:
            self.assertEqual("built-in tree, bulk, by the tuning table" in self.explain(size, table()), tuned)
        self.weft("run", *PAIR, "--size", 128, says="tree allreduce", WEFT_TUNING=self.file(table(), "table.json"))

    def test_an_entry_for_another_device_or_a_missing_plan_is_passed_over(self):
        for changes in [{"device": "GPU"}, {"ranks": 3}, {"algorithm": None, "plan": "12ab"}]:
            self.assertIn("the tuning table has nothing for it", self.explain(128, table(**changes)))
            self.assertEqual("is not loaded" in self.explain(128, table(**changes)), "plan" in changes)

    def test_a_table_reads_the_same_however_it_was_saved(self):
        for encoding in ["utf-8-sig", "utf-16"]:
            path = self.folder / "saved.json"
            path.write_bytes(table().replace("\n", "\r\n").encode(encoding))
            self.weft("explain", *PAIR, "--size", 128, says="by the tuning table", WEFT_TUNING=str(path))

    def test_a_wrong_table_is_refused_and_never_overwritten(self):
        for text, reason in [
            (table().replace('"version": 1', '"version": 2'), "of version 2"),
            (table(algorithm="pairwise"), "entry 1: there is no pairwise allreduce"),
            (table(protocol=None), "protocol"),
            (table(max_bytes=1), "sizes cannot be"),
            (table()[:-9], "table.json:"),
            ("{}", "not a weft tuning table"),
        ]:
            path = self.file(text, "table.json")
            self.weft("explain", *PAIR, status=2, says=reason, WEFT_TUNING=path)
            self.weft("tune", *PAIR, "-o", path, status=2, says=reason)
            self.assertEqual((self.folder / "table.json").read_text(), text)
