"""The verbs transport, inside tools/soft-roce-run. Even ranks use one end of its cable, and odd ranks the other."""

import subprocess
import time
from pathlib import Path

from helpers import RING, CommandTest
from ranks import job, outcomes, sample_calls

COMMON = {"WEFT_IB_TIMEOUT": "16", "WEFT_SCRATCH_BYTES": "256K", "WEFT_LOG": "transport"}
# The ranks ask for different numbers of queue pairs, of which each link takes the lower.
SETTINGS = [COMMON | {"WEFT_IB_HCA": f"rxe{rank % 2}", "WEFT_IB_QUEUE_PAIRS": str(1 + rank)} for rank in range(4)]


def packets_sent():
    return int(Path("/sys/class/net/veth0/statistics/tx_packets").read_text())


class Verbs(CommandTest):
    def start(self, *arguments):
        return job(self.folder, [*arguments, "--transport", "verbs", "--timeout", 120], SETTINGS)

    def run_sample(self):
        for call in sample_calls():
            before = packets_sent()
            with self.start(*call, "--count", 10007) as ranks:
                results = outcomes(ranks)
            self.assertEqual([status for _, status in results], [0] * 4, (call, results))
            self.assertGreater(packets_sent(), before)

    def await_traffic(self, ranks):
        start = packets_sent()
        while packets_sent() < start + 100:
            self.assertIsNone(ranks[0].poll())
            time.sleep(0.05)

    def test_a_sample_is_right(self):
        self.run_sample()

    def test_a_sample_is_right_with_packet_loss(self):
        subprocess.check_call("tc qdisc add dev veth0 root netem loss 2%", shell=True)
        self.addCleanup(subprocess.check_call, "tc qdisc del dev veth0 root", shell=True)
        self.run_sample()

    def test_a_killed_peer_is_named(self):
        with self.start(RING, "--count", 10007, "--repeat", "1G") as ranks:
            self.await_traffic(ranks)
            ranks[1].kill()
            for said, _ in outcomes([ranks[0], *ranks[2:]]):
                self.assertIn("rank 1 has died", said)

    def test_when_a_link_goes_down_all_ranks_are_told(self):
        self.addCleanup(subprocess.check_call, "ip link set veth1 up", shell=True)
        with self.start(RING, "--count", 10007, "--repeat", "1G") as ranks:
            self.await_traffic(ranks)
            subprocess.check_call("ip link set veth1 down", shell=True)
            reports = [said for said, _ in outcomes(ranks)]
        for said in reports:
            self.assertRegex(said, r"rank \d has died or lost its link")
            self.assertRegex(said, r"the link from rank \d to rank \d (broke|could not be made): ")
            self.assertRegex(said, r"rxe\d:1, GID 1, uses host memory")
        self.assertIn("reports: port error", "".join(reports))
