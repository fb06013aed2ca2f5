"""Several GPUs, which only the simulated ones provide."""

from helpers import RING, CommandTest
from ranks import job, outcomes

QUICK = ["selftest", "--ranks", 3, "--size", "50K"]


class Gpus(CommandTest):
    def test_ranks_are_dealt_out_to_the_gpus(self):
        for arrangement in ["threads", "processes"]:
            said = self.weft(*QUICK, "--ranks-as", arrangement, WEFT_TEST_GPUS="2")
            self.assertIn("rank 1 of 3 is on simulated GPU ffff:01:00.0", said)
            self.assertEqual(said.count("calls ok"), 18)

    def test_without_peer_access_data_goes_through_host_memory(self):
        settings = {"WEFT_TEST_GPUS": "2", "WEFT_TEST_NO_PEERS": "1"}
        for arrangement in ["threads", "processes"]:
            self.weft(*QUICK, "--ranks-as", arrangement, says="will go through host memory", **settings)
            self.weft("run", RING, "--buffers", "registered", "--ranks-as", arrangement, says=": ok", **settings)

    def test_a_rank_starts_the_driver_only_once_all_have_met(self):
        """The others could not name a rank that died in the driver before it had reached them."""
        loads = {"LD_DEBUG": "files"}
        with job(self.folder, [RING, "--timeout", 1], [loads | {"WORLD_SIZE": "4"}]) as ranks:
            [(alone, status)] = outcomes(ranks)
        self.assertEqual(status, 1)
        self.assertNotRegex(alone, "calling init: .*libcuda")

        with job(self.folder, [RING, "--count", 1], [loads] * 4) as ranks:
            for said, status in outcomes(ranks):
                self.assertEqual(status, 0)
                self.assertRegex(said, "calling init: .*libcuda")
