"""How NCCL's net plugins are found, and what is said of those that cannot be used. The ranks are threads."""

import os
import subprocess

from helpers import PROGRAMS, RING, WEFT, CommandTest
from ranks import clients, outcomes

FOLDER = PROGRAMS / "tests/net"
NEWEST = str(FOLDER / "libnccl-net-v12.so")


class NetPlugins(CommandTest):
    def run_ring(self, *arguments, **settings):
        environment = os.environ | {"WEFT_LOG": "errors,transport", "LD_LIBRARY_PATH": str(FOLDER)} | settings
        command = [WEFT, "run", RING, "--transport", "nccl-plugin", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stderr + done.stdout

    def test_a_value_is_a_path_a_file_or_a_suffix(self):
        for value, version in [(NEWEST, 12), ("libnccl-net-v10.so", 10), ("v8", 8)]:
            said = self.run_ring(NCCL_NET_PLUGIN=value)
            self.assertIn(f"Unruly starts in version {version}", said)
            self.assertRegex(said, rf"(?s)the plugin Unruly, of version {version}, uses fast.*: ok")

    def test_the_default_file_is_taken_unless_plugins_are_turned_off(self):
        (self.folder / "libnccl-net.so").symlink_to(NEWEST)
        self.assertIn(": ok", self.run_ring(LD_LIBRARY_PATH=str(self.folder)))
        said = self.run_ring(LD_LIBRARY_PATH=str(self.folder), NCCL_NET_PLUGIN="none")
        self.assertIn("the nccl-plugin transport is missing: NCCL_NET_PLUGIN is none", said)

    def test_a_list_goes_on_past_plugins_that_are_missing_or_too_old(self):
        said = self.run_ring(NCCL_NET_PLUGIN="absent,,v7,v9")
        self.assertIn("absent is passed over: libnccl-net-absent.so: cannot open", said)
        self.assertIn("v7 is passed over: v7 has no ncclNetPlugin of versions 8 to 12", said)
        self.assertRegex(said, r"(?s)of version 9.*: ok")

    def said_on_two_hosts(self, **settings):
        hosts = [{"NCCL_HOSTID": name} for name in "ab"]
        with clients(self.folder, ["allreduce:1"] * 2, own_settings=hosts, NCCL_IB_DISABLE="0", **settings) as ranks:
            return outcomes(ranks)[0][0]

    def test_a_plugin_that_cannot_serve_is_logged_and_is_an_error_if_it_is_named(self):
        causes = {"init": "fails to start, with a system error", "devices": "has no device", "offload": "own kernels"}
        for fault, cause in causes.items():
            settings = {"NCCL_NET_PLUGIN": NEWEST, "WEFT_TEST_NET_FAULT": fault, "NCCL_IB_HCA": "absent"}
            self.assertRegex(self.said_on_two_hosts(**settings), f"(?s)passed over: .*{cause}.*allreduce 3")
            said = self.said_on_two_hosts(NCCL_NET="unruly", **settings)
            self.assertRegex(said, f'NCCL_NET is "unruly".*which rank 0 cannot use: .*{cause}')
            self.assertNotIn("allreduce 3", said)
        self.assertIn('is called "Unruly"', self.said_on_two_hosts(NCCL_NET_PLUGIN=NEWEST, NCCL_NET="other"))

    def test_a_plugin_that_is_missing_or_too_old_is_an_error_if_its_network_is_named(self):
        for value, cause in {"absent": "cannot open", "v7": "has no ncclNetPlugin of versions 8 to 12"}.items():
            said = self.said_on_two_hosts(NCCL_NET="Unruly", NCCL_NET_PLUGIN=value, LD_LIBRARY_PATH=str(FOLDER))
            self.assertRegex(said, f'NCCL_NET is "Unruly".*which rank 0 cannot use: .*{cause}')
            self.assertNotIn("allreduce 3", said)

    def test_auto_takes_a_plugin_before_all_else(self):
        hosts = [{"NCCL_HOSTID": name} for name in "ab"]
        with clients(self.folder, [""] * 2, own_settings=hosts, NCCL_NET_PLUGIN=NEWEST, NCCL_DEBUG="INFO") as ranks:
            for said, status in outcomes(ranks):
                self.assertIn("reaches other hosts by nccl-plugin", said)
                self.assertEqual(status, 0)

    def test_a_plugin_that_goes_silent_ends_at_the_deadline(self):
        for version in range(8, 13):
            settings = {"NCCL_NET_PLUGIN": f"v{version}", "WEFT_TEST_NET_FAULT": "silence"}
            self.assertIn("timed out", self.run_ring("--repeat", "1000", "--timeout", "0.5", **settings))
