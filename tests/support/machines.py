"""Small topologies whose optimum is known, and synthesising plans for them."""

import json

from helpers import CommandTest

COLLECTIVES = ["allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce"]
GIGABYTE = 1 << 30
COSTS = {"start_us": 1.5, "step_us": 0.2, "fence_us": 0.5}


def link(start, end, gb_per_s, **keys):
    return {"from": start, "to": end, "us": 1, "gb_per_s": gb_per_s} | keys


def machine(ranks, links, **keys):
    return json.dumps({"weft_topology": 1, "ranks": ranks, "links": links} | COSTS | keys)


# Each has its ranks, its text, and the optimum in GB/s of each collective, worked out from its tightest cut.
MACHINES = {
    "cube": (
        8,
        machine(8, [link(rank, rank | bit, 10) for rank in range(8) for bit in [1, 2, 4] if not rank & bit]),
        {"allreduce": 120 / 7, "allgather": 240 / 7, "alltoall": 20, "broadcast": 30},
    ),
    "pairs behind a slow bridge": (
        4,
        machine(
            4, [link(0, 1, 100), link(2, 3, 100), link([0, 1], "a", 40), link([2, 3], "b", 40), link("a", "b", 10)]
        ),
        {"allreduce": 10, "allgather": 20, "alltoall": 10, "broadcast": 10},
    ),
    "hosts with two NICs": (
        12,
        machine(4, [link("*", "switch", 300), link([0, 2], "fabric", 10)], network=["fabric"]),
        {"allreduce": 15, "allgather": 30, "alltoall": 7.5, "broadcast": 20},
    ),
}
MIRRORS = {"reducescatter": "allgather", "reduce": "broadcast"}


class SynthesisTest(CommandTest):
    def synthesize(self, collective, topology, ranks, size, *flags):
        """Returns the plan's file and the report."""
        plan = self.folder / f"{collective}.{size}"
        arguments = [collective, "--topology", topology, "--ranks", ranks, "--size", size, *flags]
        report = json.loads(self.weft("synthesize", *arguments, "-o", plan, "--json"))
        self.assertEqual(report["ranks"], int(ranks))
        return plan, report

    def simulate(self, topology, size, *arguments):
        said = self.weft("simulate", *arguments, "--topology", topology, "--sizes", size, "--json")
        return [row for row in map(json.loads, said.splitlines()) if "us" in row]

    def ratios(self, collective, topology, ranks, optimum_us):
        """Checks the bound and the report, and returns the busiest link's time and the whole over the optimum."""
        plan, report = self.synthesize(collective, topology, ranks, "1G")
        [row] = self.simulate(topology, "1G", plan)
        self.assertTrue(0.95 <= row["lower_bound_us"] / optimum_us <= 1.0005, row["lower_bound_us"] / optimum_us)
        self.assertEqual(report["us"], row["us"])
        self.assertEqual(report["lower_bound_us"], row["lower_bound_us"])
        return row["busiest_link"]["busy_us"] / optimum_us, row["us"] / optimum_us
