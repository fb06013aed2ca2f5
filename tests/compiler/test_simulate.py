"""The simulator, against closed forms and against itself."""

import json
import math
import unittest

from helpers import RING, ROOT, SAMPLE, CommandTest, weft_plan

ALPHA, BETA = 3.0, 25e3


def star(ranks, **keys):
    links = [{"from": "*", "to": "switch", "us": ALPHA / 2, "gb_per_s": BETA / 1e3}]
    return json.dumps({"weft_topology": 1, "ranks": ranks, "links": links} | keys)


class Simulate(CommandTest):
    def rows(self, *arguments, on=None):
        topology = ["--topology", self.file(on, "topology")] if on else []
        return [json.loads(line) for line in self.weft("simulate", "--json", *arguments, *topology).splitlines()]

    def test_ring_tree_and_halving_doubling_take_their_closed_form_times(self):
        for algorithm, counts, time in [
            ("ring", [2, 5, 16], lambda n, s: 2 * (n - 1) * (ALPHA + s / n / BETA)),
            ("tree", [3, 7, 31], lambda n, s: 2 * int(math.log2(n)) * (ALPHA + 2 * s / BETA)),
            ("halving-doubling", [2, 8, 32], lambda n, s: 2 * ALPHA * math.log2(n) + 2 * (n - 1) * s / n / BETA),
        ]:
            for ranks in counts:
                flags = ["allreduce", "--algorithm", algorithm, "--ranks", ranks]
                rows = self.rows("--collective", *flags, "--as-written", on=star(ranks))
                rows += self.rows(self.file(self.weft("generate", *flags)), "--as-written", on=star(ranks))
                self.assertEqual(len(rows), 14)
                for row in rows:
                    self.assertAlmostEqual(
                        row["us"] / time(ranks, row["bytes"]), 1, 4, (algorithm, ranks, row["bytes"])
                    )

    def test_no_algorithm_beats_the_lower_bound_and_a_ring_reaches_it(self):
        topologies = ["h100", "a100", "h100-2nic", ROOT / "plans/topologies/pcie_pairs.json"]
        for collective in dict(line.split() for line in self.weft("generate", "--list").splitlines()):
            for topology, ranks in zip(topologies, [16, 5, 24, 8], strict=True):
                rows = self.rows("--collective", collective, "--ranks", ranks, "--root", 3, "--topology", topology)
                for row in filter(lambda row: "us" in row, rows):
                    self.assertGreaterEqual(row["us"] * 1.00001, row["lower_bound_us"], row["plan"])
        for collective in ["allreduce", "allgather", "reducescatter"]:
            [row] = self.rows(
                "--collective", collective, "--algorithm", "ring", "--ranks", 8, "--sizes", "8G", on=star(8)
            )
            self.assertAlmostEqual(row["us"] / row["lower_bound_us"], 1, 3)

    def test_slices_and_replicas_let_a_chain_overlap_its_links(self):
        flags = ["--collective", "broadcast", "--algorithm", "ring", "--ranks", 8, "--sizes", "1G"]
        one_link = 2**30 / BETA
        for more, links in [(["--as-written"], 7), ([], 1), (["--backend", "cpu", "--transport", "tcp"], 1)]:
            [row] = self.rows(*flags, *more, on=star(8))
            self.assertAlmostEqual(row["us"] / one_link / links, 1.1, delta=0.1, msg=more)
            self.assertAlmostEqual(row["busiest_link"]["bytes"] / 2**30, 1, 4)

    def test_packets_count_twice_and_lanes_share_the_moves(self):
        flags = ["--collective", "alltoall", "--ranks", 16, "--sizes", "16K", "--protocol"]
        [packets], [bulk] = (self.rows(*flags, protocol, on=star(16)) for protocol in ["packets", "bulk"])
        self.assertEqual((packets["busiest_link"]["bytes"], bulk["busiest_link"]["bytes"]), (30 << 10, 15 << 10))
        [one], [many] = (self.rows(*flags, "packets", "--blocks", n, on=star(16, step_us=10)) for n in [1, 32])
        self.assertGreater(one["us"], 4 * many["us"])

    def test_passes_that_are_not_simulated_take_as_long_as_those_that_are(self):
        flags = ["--collective", "allreduce", "--algorithm", "ring", "--ranks", 4, "--blocks", 1, "--transport", "tcp"]
        topology = ["--topology", self.file(star(4, step_us=1), "topology")]
        said = self.weft("simulate", "--json", *flags, *topology, "--sizes", "80K,8000K", WEFT_SLICE_BYTES="1K")
        few, many = (json.loads(line)["us"] for line in said.splitlines())
        self.assertAlmostEqual(many / few, 100, delta=3)

    def test_a_shared_nic_is_the_busiest_link_and_slows_the_plan(self):
        flags = ["--collective", "alltoall", "--ranks", 16, "--sizes", "16M", "--as-written", "--topology"]
        [own], [shared] = self.rows(*flags, "h100"), self.rows(*flags, "h100-2nic")
        self.assertRegex(shared["busiest_link"]["name"], r"fabric -> nic\d of host|nic\d of host \d -> fabric")
        self.assertEqual((shared["busiest_link"]["bytes"], shared["busiest_link"]["transfers"]), (3.35544e7, 32))
        self.assertGreater(shared["us"], 2 * own["us"])

    def test_the_critical_path_follows_the_slow_link(self):
        moves = [{"from": f"{a}:i[0]", "to": f"{b}:i[0]"} for a, b in [(0, 1), (0, 2), (1, 3), (2, 4)]]
        plan = self.file(weft_plan(moves=moves, collective="broadcast", ranks=5, placement="in-place"))
        for slow, lines in [(3, [2, 4]), (4, [3, 5])]:
            links = [{"from": r, "to": "switch", "us": 50 if r == slow else 1, "gb_per_s": 100} for r in range(5)]
            [row] = self.rows(plan, "--sizes", "1K", on=star(5, links=links))
            self.assertEqual(row["critical_path"][-1]["line"], lines[-1])
        self.weft("simulate", plan, says="critical path at 1G, of")

    def test_data_passes_through_a_rank_only_where_it_must(self):
        links = [{"from": r, "to": (r + 1) % 4, "us": 1, "gb_per_s": 1e6, "one_way": True} for r in range(4)]
        plan = self.file(weft_plan(moves=[{"from": "1:i[0]", "to": "0:s[0]"}], collective="custom"))
        self.assertAlmostEqual(self.rows(plan, "--sizes", "1", "--as-written", on=star(4, links=links))[0]["us"], 3)
        links.append({"from": "*", "to": "slow", "us": 10, "gb_per_s": 1e6})
        self.assertAlmostEqual(self.rows(plan, "--sizes", "1", "--as-written", on=star(4, links=links))[0]["us"], 20)

    def test_plans_cross_over_where_their_closed_forms_do(self):
        flags = ["allreduce", "--ranks", 4, "--algorithm"]
        plans = [self.file(self.weft("generate", *flags, name), name) for name in ["ring", "one-shot"]]
        winners = [row for row in self.rows(*plans, "--as-written", on=star(4)) if "fastest" in row]
        self.assertEqual([row["fastest"] for row in winners], plans[::-1])
        self.assertAlmostEqual(winners[1]["from_bytes"] / (5 * ALPHA * BETA / 1.5), 1, delta=0.01)

    def test_ranks_that_share_a_gpu_take_turns_at_each_hand_over(self):
        host = {"ranks": 8, "links": json.loads(star(8))["links"]}
        shared = json.dumps({"weft_topology": 2, "hosts": [host], "fence_us": 2, "take_turns": True})
        for ranks in [2, 5]:
            ring = ["--collective", "allreduce", "--algorithm", "ring", "--ranks", ranks, "--sizes", "1M"]
            [row] = self.rows(*ring, "--as-written", on=shared)
            self.assertAlmostEqual(row["us"] / (2 * (ranks - 1) * (ranks * (ALPHA + 2) + 2**20 / ranks / BETA)), 1, 4)

    def test_a_plans_preferred_lanes_count_in_a_call_of_several_passes_and_survive_conversion(self):
        plan = json.loads(self.weft("generate", "allreduce", "--algorithm", "two-shot", "--ranks", 16))

        def transfers(lanes, size):
            [row] = self.rows(self.file(json.dumps(plan | {"preferred_lanes": lanes})), "--sizes", size)
            return row["busiest_link"]["transfers"]

        # The 32 blocks hold four times as many replicas of 4 lanes as of 16.
        self.assertEqual(transfers(4, "1G"), 4 * transfers(16, "1G"))
        self.assertEqual(transfers(16, "1G"), transfers(99, "1G"))
        self.assertEqual(transfers(4, "1K"), transfers(16, "1K"))

        stated = self.file(json.dumps(plan | {"preferred_lanes": 3}))
        self.assertEqual(json.loads(self.weft("convert", stated, "--to", "weft"))["preferred_lanes"], 3)
        self.weft("run", stated, "--size", "1M", "--blocks", 4, says=": ok", WEFT_SCRATCH_BYTES="1M")
        self.weft("check", self.file(json.dumps(plan | {"preferred_lanes": 0})), status=1, says="at least 1")

    def test_more_than_16_gpus_on_several_hosts_get_twice_the_scratch_unless_it_is_named(self):
        def time(ranks, *flags, **scratch):
            call = ["--collective", "allreduce", "--algorithm", "hierarchical", "--ranks", ranks, "--sizes", "1G"]
            return json.loads(self.weft("simulate", "--json", "--topology", "h100", *call, *flags, **scratch))["us"]

        self.assertEqual(time(24), time(24, WEFT_SCRATCH_BYTES="128M"))
        self.assertNotEqual(time(24), time(24, WEFT_SCRATCH_BYTES="64M"))
        self.assertEqual(time(16), time(16, WEFT_SCRATCH_BYTES="64M"))
        self.assertEqual(time(24, "--backend", "cpu"), time(24, "--backend", "cpu", WEFT_SCRATCH_BYTES="64M"))

    def test_packets_go_within_the_hosts_of_a_cluster_and_not_between_them(self):
        host = [
            {"from": "*", "to": "switch", "us": 1, "gb_per_s": 1},
            {"from": "*", "to": "net", "us": 99, "gb_per_s": 9},
        ]
        gather = ["--collective", "allgather", "--algorithm", "one-shot", "--ranks", 4, "--sizes", "4K"]
        for host_ranks, protocol, sent in [(2, "bulk", 1024), (2, "packets", 2048), (1, "packets", 3072)]:
            cluster = star(host_ranks, links=host, network=["net"])
            [row] = self.rows(*gather, "--protocol", protocol, on=cluster)
            self.assertEqual(row["busiest_link"]["bytes"], sent)

    def test_calibrated_on_some_plans_it_predicts_others(self):
        truth = star(8, start_us=4, step_us=0.7, memory_gb_per_s=60).replace("1.5", "0.8").replace("25.0", "40")
        known = ["--collective", "allreduce", "--ranks", 4]
        times = self.file("".join(json.dumps(row) + "\r\n" for row in self.rows(*known, on=truth)), "times")
        fitted = self.weft(
            "simulate", *known, "--topology", self.file(star(8)), "--calibrate", times, says="fitted to 42"
        )
        for collective in ["allgather", "alltoall"]:
            others = ["--collective", collective, "--ranks", 8]
            for real, predicted in zip(self.rows(*others, on=truth), self.rows(*others, on=fitted), strict=False):
                self.assertAlmostEqual(predicted.get("us", 1) / real.get("us", 1), 1, delta=0.1)
        self.weft("simulate", RING, "--calibrate", times, status=2, says="has 0 times")
        self.weft("simulate", RING, "--calibrate", self.file("{}\n{", "cut"), status=2, says="cut:2: malformed")

    def test_times_from_bench_calibrate_it(self):
        plan = ROOT / "plans/lanes/allreduce_pair.2.json"
        times = self.file(self.weft("bench", plan, "--as-written", "--json", "--sizes", "64,1K,8K,64K"), "times")
        start = ["--topology", ROOT / "plans/topologies/one_device.json"]
        self.weft("simulate", plan, *start, "--calibrate", times, "-o", self.folder / "own", says="fitted to 4 times")
        self.weft("simulate", plan, "--topology", self.folder / "own", says="on ranks that share one device")

    def test_a_faulty_topology_names_its_cause(self):
        for text, status, says in [
            (star(4, step_ms=1), 1, "did you mean step_us?"),
            (star(4).replace("25.0", "0"), 1, "topology:1:/links/0/gb_per_s: error: bounds"),
            (star(4).replace('"*"', "4"), 1, "4 ranks of a host"),
            (star(4, weft_topology=2), 1, "version 1"),
            (star(4).replace('"*"', "[0, 1]"), 2, "no way from rank 0 to rank 2"),
            (star(2), 2, 'no "network"'),
            (star(2**31), 1, "limit"),
        ]:
            self.weft("simulate", RING, "--topology", self.file(text, "topology"), status=status, says=says)
        self.weft("simulate", RING, "--topology", "h1000", status=2, says="nor is it a preset")
        self.assertTrue(self.rows(RING, on=star(4).encode("utf-16")))

    @unittest.skipIf(SAMPLE, "too large")
    def test_two_levels_on_thousands_of_ranks_follow_the_hosts(self):
        [row] = self.rows("--collective", "allreduce", "--algorithm", "two-level", "--ranks", 4096, "--sizes", "1M")
        self.assertEqual(row["busiest_link"]["transfers"], 511)
