"""Version 2 of the topology format: unequal hosts, racks, one bad link and parallel ways."""

import json
import re

from helpers import RING, ROOT, CommandTest, weft_plan


def link(near, far, rate=10, **keys):
    return {"from": near, "to": far, "us": 1, "gb_per_s": rate} | keys


def host(ranks=2, uplink="fabric", **keys):
    return {"ranks": ranks, "links": [link("*", "nic", 100), link("nic", uplink)]} | keys


def cluster(*hosts, **keys):
    return {"weft_topology": 2, "network": ["fabric"], "hosts": hosts or [host()]} | keys


def override(near, far, rate):
    return [{"from": near, "to": far, "gb_per_s": rate}]


RACKS = cluster(
    host(1, "leaf"),
    network=["spine0", "spine1"],
    racks={"hosts": 2, "switches": ["leaf"]},
    links=[link("leaf", ["spine0", "spine1"], 2)],
)
SPINES = {"parallel": [["spine0", "spine1"]]}


class Version2(CommandTest):
    def saved(self, topology):
        return self.file(json.dumps(topology), "topology")

    def rates(self, topology, *flags):
        listed = self.weft("show", self.saved(topology), *flags)
        return {ends: float(rate) for ends, rate in re.findall(r"(?m)^  (.*): (\S+) GB/s", listed)}

    def rate(self, topology, sender, receiver):
        """The GB/s of the slowest link on the route between two ranks."""
        move = {"from": f"{sender}:i[0]", "to": f"{receiver}:o[0]"}
        plan = self.file(weft_plan(moves=[move], collective="custom", ranks=max(sender, receiver) + 1))
        loads = self.weft("show", plan, "--topology", self.saved(topology), "--size", "16M")
        return round(2**24 / float(re.search(r"carries .*, in (\S+) us", loads)[1]) / 1e3, 1)

    def test_hosts_may_differ_and_the_last_kind_repeats(self):
        topology = cluster(host(1, count=2), {"ranks": 3, "links": [link("*", "eth", 100), link("eth", "fabric", 4)]})
        rates = self.rates(topology, "--ranks", 7)
        self.assertEqual(
            [ends for ends in rates if ends.startswith("rank")],
            [f"rank {rank} to nic of host {rank}" for rank in range(2)]
            + [f"rank {rank} to eth of host {2 + (rank > 4)}" for rank in range(2, 7)],
        )
        self.assertEqual([self.rate(topology, *pair) for pair in [(0, 1), (1, 2), (2, 4), (4, 5)]], [10, 4, 100, 4])

    def test_hosts_may_be_joined_with_no_network(self):
        topology = cluster(host(uplink=[], count=2), network=[], links=[link("nic of host 0", "nic of host 1", 7)])
        self.assertEqual(self.rate(topology, 0, 3), 7)
        self.assertEqual(self.rate(topology | {"links": [link(1, 2, 3)]}, 1, 2), 3)

    def test_one_link_may_be_slow_or_down(self):
        slow = cluster(overrides=override("nic of host 2", "fabric", 1))
        self.assertEqual([self.rate(slow, *pair) for pair in [(0, 2), (0, 4), (5, 0), (0, 6)]], [10, 1, 1, 10])

        slow["overrides"][0]["one_way"] = True
        self.assertEqual([self.rate(slow, 0, 4), self.rate(slow, 4, 0)], [10, 1])

        down = self.saved(cluster(overrides=override("nic of host 1", "fabric", 0)))
        self.weft("simulate", RING, "--topology", down, status=2, says="no way from rank 0 to rank 2")

    def test_each_rack_has_its_own_switches(self):
        self.assertEqual([self.rate(RACKS, *pair) for pair in [(0, 1), (1, 2), (4, 5)]], [10, 2, 10])

    def test_parallel_ways_add_up(self):
        self.assertEqual(self.rate(RACKS | SPINES, 0, 2), 4)
        slow = RACKS | SPINES | {"overrides": override("leaf of rack 1", "spine1", 0.5)}
        self.assertEqual([self.rate(slow, 0, 2), self.rate(slow, 0, 4)], [2.5, 4])

        two_nics = {"ranks": 1, "links": [link(0, ["a", "b"], 100), link(["a", "b"], "fabric")]}
        self.assertEqual(self.rate(cluster(two_nics, parallel=[["a", "b"]]), 0, 1), 20)

    def test_a_fault_names_its_cause(self):
        apart = {"ranks": 2, "links": [link(0, "a"), link(1, "b"), link(["a", "b"], "fabric")]}
        for topology, status, says in [
            (cluster(weft_topology=3), 1, "version 1 and version 2"),
            (cluster(hosts=[]), 1, "at least one host"),
            (cluster(host(rank=2)), 1, "/hosts/0/rank: error: syntax"),
            (cluster(host(count=1)), 2, "has 2 ranks, and the plan has 4"),
            (cluster(links=[link("nci of host 1", 0)]), 1, 'there is no switch "nci of host 1"'),
            (cluster(links=[link("nic", 0)]), 1, 'there is no switch "nic"'),
            (cluster(host(count=2), links=[link("nic of host 2", 0)]), 1, 'there is no switch "nic of host 2"'),
            (cluster(host(count=2), links=[link(4, 0)]), 1, "/links/0/from: error: bounds"),
            (cluster(links=[link("nic of host 1", "fabric", 3)]), 1, 'change a link in "overrides"'),
            (cluster(overrides=override(0, 1, 3)), 1, "override 0 changes nothing, since no link joins rank 0"),
            (cluster(overrides=[{"from": 0, "to": "nic of host 0"}]), 1, 'needs "gb_per_s", "us" or both'),
            (cluster(racks={"hosts": 2, "switches": ["fabric"]}), 1, "a switch of the network already"),
            (cluster(parallel=[["nic", "fabric"]]), 1, "are not of one host, one rack or the network"),
            (cluster(parallel=[["nic", "nic1"]]), 1, 'there is no switch "nic1"'),
            (RACKS | {"parallel": [["spine0", "spine1"], ["spine1", "spine0"]]}, 1, "named twice"),
            (cluster(apart, parallel=[["a", "b"]]), 1, "a of host 0 is joined to rank 0, but a switch"),
        ]:
            self.weft("simulate", RING, "--topology", self.saved(topology), status=status, says=says)

    def test_a_fitted_file_is_of_version_1_where_that_can_say_it(self):
        def fitted(topology):
            flags = [RING, "--topology", self.saved(topology)]
            rows = self.weft("simulate", *flags, "--json", "--sizes", "1K,64K,1M,16M").splitlines()
            slower = [row | {"plan": "allreduce_ring", "us": 2 * row["us"]} for row in map(json.loads, rows)]
            times = self.file("\n".join(map(json.dumps, slower)), "times")
            return json.loads(self.weft("simulate", *flags, "--calibrate", times))

        plain = fitted(cluster())
        self.assertEqual((plain["weft_topology"], plain["ranks"]), (1, 2))
        self.assertLess(self.rate(plain, 0, 2), 10)

        unequal = fitted(cluster(overrides=override("nic of host 1", "fabric", 5)))
        self.assertEqual(unequal["weft_topology"], 2)
        self.assertLess(self.rate(unequal, 0, 4), 10)
        self.assertAlmostEqual(self.rate(unequal, 0, 4), 2 * self.rate(unequal, 0, 2), delta=0.2)

    def test_the_example_has_all_that_it_names(self):
        rates = self.rates(json.loads((ROOT / "plans/topologies/two_racks.json").read_text()))
        self.assertEqual(rates["spine0+spine1 to leaf of rack 1"], 25)
        self.assertEqual(rates["rank 12 to rank 13"], 300)
