"""`weft synthesize` and the bound, on machines whose optimum is known."""

import json
from pathlib import Path

from helpers import SAMPLE
from machines import COLLECTIVES, GIGABYTE, MACHINES, MIRRORS, SynthesisTest, link, machine


def read_json(path):
    return json.loads(path.read_text())


class Synthesis(SynthesisTest):
    def test_plans_reach_the_optimum_and_run_rightly(self):
        for name, (ranks, text, optima) in MACHINES.items():
            topology = self.file(text, "topology")
            for collective in COLLECTIVES[:2] if SAMPLE else COLLECTIVES:
                with self.subTest(machine=name, collective=collective):
                    optimum_us = GIGABYTE / 1e3 / optima[MIRRORS.get(collective, collective)]
                    link_ratio, time_ratio = self.ratios(collective, topology, ranks, optimum_us)
                    self.assertLessEqual(link_ratio, 1.10)
                    self.assertLessEqual(time_ratio, 1.35)
                    self.weft("run", self.folder / f"{collective}.1G", "--count", 1001, says=": ok")

    def test_no_size_gets_a_plan_that_is_slower_than_a_built_in_one(self):
        ranks, text, _ = MACHINES["cube"]
        topology = self.file(text, "topology")
        for size, least_gain in [("1K", 1), ("1M", 1.5)]:
            plan, report = self.synthesize("allgather", topology, ranks, size)
            best = min(
                row["us"] for row in self.simulate(topology, size, "--collective", "allgather", "--ranks", ranks)
            )
            self.assertGreaterEqual(best / self.simulate(topology, size, plan)[0]["us"], least_gain)
            self.assertEqual(report["best_built_in"]["us"], best)

    def test_a_root_and_a_last_host_that_is_part_full_are_served(self):
        topology = self.file(MACHINES["hosts with two NICs"][1], "topology")
        for collective in COLLECTIVES:
            plan, report = self.synthesize(collective, topology, 7, "64M", "--root", 5)
            self.assertLessEqual(report["busiest_link"]["busy_us"], 1.1 * report["lower_bound_us"], collective)
            self.weft("run", plan, "--count", 37, "--dtype", "i32", says=": ok")
        self.assertIn('"from": "5:i[0]"', (self.folder / "broadcast.64M").read_text())

    def test_exactly_the_ranks_that_are_asked_for_are_served_and_spare_ones_carry_nothing(self):
        cube = self.file(MACHINES["cube"][1], "topology")
        # The second of two hosts has 4 NICs in use, and the fifth corner of a cube has one neighbour.
        for topology, ranks, gb_per_s in [("a100", 5, 300 + 25), ("h100", 12, 4 * 50), (cube, 5, 10)]:
            link_ratio, _ = self.ratios("broadcast", topology, ranks, GIGABYTE / 1e3 / gb_per_s)
            self.assertLessEqual(link_ratio, 1.10)
            self.weft("check", self.folder / "broadcast.1G", says=f"broadcast on {ranks} ranks")
            self.weft("show", "--topology", topology, "--ranks", ranks, says=f"{ranks} ranks on")

    def test_a_plan_is_timed_alike_alone_and_beside_one_of_more_ranks(self):
        small, large = (self.folder / str(ranks) for ranks in [4, 16])
        for plan in [small, large]:
            self.weft("generate", "allreduce", "--algorithm", "two-shot", "--ranks", plan.name, "-o", plan)
        self.assertEqual(self.simulate("h100", "1K", small)[0], self.simulate("h100", "1K", small, large)[0])

    def test_spare_ranks_forward_where_there_is_no_other_way(self):
        star = self.file(machine(3, [link([0, 1], 2, 10)]), "topology")
        [row] = self.simulate(star, "1G", "--collective", "broadcast", "--algorithm", "ring", "--ranks", 2)
        self.assertIn("spare rank 2", row["busiest_link"]["name"])

    def test_links_that_lead_one_way_are_used_so(self):
        ring = self.file(machine(5, [link(rank, (rank + 1) % 5, 10, one_way=True) for rank in range(5)]), "topology")
        for collective in COLLECTIVES:
            plan, report = self.synthesize(collective, ring, 5, "1G")
            self.assertLessEqual(report["lower_bound_us"], report["busiest_link"]["busy_us"] * 1.0001, collective)
            self.weft("run", plan, "--count", 37, says=": ok")

    def test_every_run_gives_the_same_plan_and_says_what_it_gains(self):
        arguments = ["synthesize", "allreduce", "--topology", self.file(MACHINES["cube"][1]), "--size", "1G"]
        self.assertEqual(self.weft(*arguments), self.weft(*arguments, "-o", "-"))
        said = self.weft(*arguments, "-o", self.folder / "plan")
        self.assertRegex(
            said, r"(?s)synthesised allreduce takes .* bound of .* binds is rank .* times as fast as the best"
        )

    def test_a_folder_of_plans_serves_every_size_and_can_be_tuned(self):
        plans, topology = self.folder / "plans", self.file(MACHINES["pairs behind a slow bridge"][1], "topology")
        said = self.weft(
            "synthesize", "allgather", "--topology", topology, "--sizes", "1G,64,1M", "-o", plans, "--json"
        )
        call = ["--collective", "allgather", "--ranks", 4]
        for report in map(json.loads, said.splitlines()):
            said = self.weft("explain", *call, "--size", report["bytes"], WEFT_PLANS=str(plans))
            self.assertEqual(read_json(Path(said.splitlines()[0].split(": ")[1]))["name"], report["plan"])

        ranges = sorted((plan.get("min_bytes", 0), plan.get("max_bytes")) for plan in map(read_json, plans.iterdir()))
        self.assertGreater(len(ranges), 1)
        self.assertEqual([least - 1 for least, _ in ranges] + [None], [-1] + [most for _, most in ranges])
        self.weft(
            "tune", *call, "--sizes", "1M", "-o", self.folder / "table", says="synthesised", WEFT_PLANS=str(plans)
        )

    def test_bad_arguments_are_named_and_nothing_is_written(self):
        plan, parted = self.folder / "written", self.file(machine(4, [link(0, 1, 10), link(2, 3, 10)]))
        for arguments, says in [
            (["allreduce", "--topology", parted], "no way from rank 0 to rank 2"),
            (["gather", "--topology", "h100"], "plans are synthesised for allreduce"),
            (["allreduce"], "give --topology"),
            (["allreduce", "--topology", "h100", "--ranks", 2000], "1024"),
            (["allreduce", "--topology", "h100", "--size", "1M", "--sizes", "1M"], "not both"),
        ]:
            self.weft("synthesize", *arguments, "-o", plan, status=2, says=says)
            self.assertFalse(plan.exists())
        self.weft("synthesize", "allreduce", "--topology", "h100", "--sizes", "1M", status=2, says="name it with -o")

    def test_check_warns_of_a_plan_that_is_far_from_the_bound(self):
        topology = self.file(MACHINES["cube"][1], "topology")
        ring = json.loads(self.weft("generate", "allgather", "--algorithm", "ring", "--ranks", 8))
        made, _ = self.synthesize("allgather", topology, 8, "1G")
        for plan, is_far in [(ring, True), (ring | {"max_bytes": 1024}, False), (read_json(made), False)]:
            said = self.weft("check", self.file(json.dumps(plan)), "--topology", topology, "--json")
            self.assertEqual("far-from-bound" in said, is_far, said)
