"""Ranks in PID namespaces of their own, where each is process 1, as the containers of one pod are."""

import subprocess

from helpers import RING, CommandTest
from ranks import job, outcomes

CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITH_OWN_SHM = [*CONTAINER, "sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "sh"]


class Containers(CommandTest):
    def setUp(self):
        super().setUp()
        if subprocess.run([*WITH_OWN_SHM, "true"], capture_output=True).returncode:
            self.skipTest("PID and mount namespaces cannot be made here")

    def said(self, prefixes, *arguments, hosts=None):
        settings = [{"WEFT_SCRATCH_BYTES": "1M", "WEFT_HOST_ID": host} for host in hosts or "a" * len(prefixes)]
        with job(self.folder, [*arguments, "--count", 1001, "--timeout", 60], settings, prefixes) as ranks:
            return outcomes(ranks)

    def expect_right(self, results):
        self.assertEqual([status for _, status in results], [0] * len(results), results)
        self.assertIn(": ok", results[0][0])

    def test_containers_that_share_dev_shm_are_one_host(self):
        for buffers in ["plain", "registered"]:
            self.expect_right(self.said([CONTAINER] * 4, RING, "--transport", "memory", "--buffers", buffers))

    def test_more_containers_than_a_mailbox_holds_letters_are_one_host(self):
        self.expect_right(self.said([CONTAINER] * 14, "--collective", "allgather", "--transport", "memory"))

    def test_containers_share_memory_within_each_of_several_hosts(self):
        self.expect_right(self.said([CONTAINER] * 4, RING, hosts="aabb"))

    def test_a_container_with_its_own_dev_shm_is_another_host(self):
        prefixes = [CONTAINER] * 3 + [WITH_OWN_SHM]
        self.assertIn("cannot reach rank 3", self.said(prefixes, RING, "--transport", "memory")[0][0])
        self.expect_right(self.said(prefixes, RING))
