"""Processes pose as hosts, and the proxies' traces count the bytes on each link between them."""

import json
from collections import Counter

from helpers import CommandTest
from ranks import job, outcomes

ALONG_TREES = ["allreduce", "allgather", "reducescatter", "broadcast", "reduce"]
# It cuts into whole vectors on all the hosts below, so that no chunk is short.
SIZE = 9 * 7 * 16 * 256


class Rails(CommandTest):
    def links(self, hosts, collective, *flags, size=SIZE):
        """The bytes of one checked call, by sender and receiver. Each letter of `hosts` is a rank's host."""
        trace = self.folder / "trace.json"
        call = ["--collective", collective, "--root", 1, "--size", size, "--placement", "in-place", "--trace", trace]
        settings = [{"WEFT_HOST_ID": host, "WEFT_SOCKET_IFNAME": "lo"} for host in hosts]
        with job(self.folder, [*call, *flags, "--timeout", 120], settings) as ranks:
            results = outcomes(ranks)
        self.assertEqual([status for _, status in results], [0] * len(hosts), results)
        self.assertRegex(results[0][0], rf"^hierarchical {collective}.*: ok")

        sent = Counter()
        for event in json.loads(trace.read_text())["traceEvents"]:
            if (event.get("cat"), event["name"]) == ("proxy", "send"):
                sent[event["pid"], event["args"]["to"]] += event["args"]["bytes"]
        return sent

    def assert_on_rails(self, hosts, links):
        rail = [hosts[:rank].count(host) for rank, host in enumerate(hosts)]
        for sender, receiver in links:
            self.assertEqual(rail[sender], rail[receiver], links)

    def test_a_large_call_loads_every_link_of_every_rail_alike(self):
        hosts, size = "abcbacccaabb", 3 << 19
        for collective, crossings in [("allreduce", 2), ("allgather", 1), ("reducescatter", 1)]:
            links = self.links(hosts, collective, size=size)
            self.assert_on_rails(hosts, links)
            # Each rank has a link to two other hosts.
            self.assertEqual(list(links.values()), [crossings * size // len(hosts)] * 2 * len(hosts), collective)

    def test_no_rank_carries_more_than_its_rails_share_of_a_rooted_call(self):
        hosts = "abcdeedcba"
        for collective in ["broadcast", "reduce"]:
            # Small calls go along two trees on each rail, and large ones along a chain.
            for size, links_of_a_rail in [(1 << 10, 8), (2 << 20, 4)]:
                links = self.links(hosts, collective, "--algorithm", "hierarchical", size=size)
                self.assert_on_rails(hosts, links)
                self.assertEqual((len(links), sum(links.values())), (2 * links_of_a_rail, 4 * size))
                for end in range(2):
                    loads = Counter()
                    for link, count in links.items():
                        loads[link[end]] += count
                    self.assertEqual(max(loads.values()), size // 2)

    def test_an_alltoall_stays_on_its_rails(self):
        hosts = "abccbaabc"
        links = self.links(hosts, "alltoall", "--algorithm", "hierarchical")
        self.assert_on_rails(hosts, links)
        self.assertEqual(list(links.values()), [SIZE // 3] * 2 * len(hosts))

    def test_each_byte_crosses_once_between_uneven_hosts(self):
        hosts = "abacbab"
        far_pairs = sum(first != second for first in hosts for second in hosts)
        crossing = dict.fromkeys(ALONG_TREES, 2 * SIZE) | {"allreduce": 4 * SIZE, "alltoall": far_pairs * SIZE // 7}
        for collective, expected in crossing.items():
            for form in [[], ["--as-written"]]:
                links = self.links(hosts, collective, "--algorithm", "hierarchical", *form)
                self.assertEqual(sum(links.values()), expected, collective)
