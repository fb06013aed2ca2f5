"""What a site's settings and an old driver do to simulated GPUs."""

import os
import subprocess

from helpers import PROGRAMS, RING, WEFT, CommandTest

# GPUs 0 and 1 are behind one switch, and 2 and 3 behind another.
SWITCHES = [
    f'<pci busid="ffff:f{n}:00.0"><pci busid="ffff:0{2 * n}:00.0"/><pci busid="ffff:0{2 * n + 1}:00.0"/></pci>'
    for n in range(2)
]
TREE = f'<system><cpu numaid="0">{"".join(SWITCHES)}</cpu></system>'


def run(*arguments, **settings):
    environment = os.environ | {"WEFT_TIMEOUT": "60", "WEFT_SCRATCH_BYTES": "1M"} | settings
    command = [WEFT, *map(str, arguments)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


class Paths(CommandTest):
    def said(self, *flags, gpus=4, **settings):
        host = {"WEFT_TEST_GPUS": str(gpus), "WEFT_TOPO_FILE": self.file(TREE), "WEFT_LOG": "transport"}
        said = run("run", RING, "--count", 1001, *flags, **host, **settings)
        self.assertIn(": ok", said)
        return said

    def test_ranks_on_several_hosts_take_the_rate_of_their_nic_from_the_description(self):
        gpus = "".join(f'<pci busid="ffff:0{n}:00.0" class="0x030200"><gpu dev="{n}" sm="90"/></pci>' for n in range(4))
        nic = '<pci busid="ffff:10:00.0" class="0x020700"><nic><net name="mlx5_0" speed="400000"/></nic></pci>'
        host = self.file(f'<system><cpu numaid="0">{gpus}{nic}</cpu></system>', "nic.xml")
        said = run("run", RING, "--transport", "tcp", WEFT_TEST_GPUS="4", WEFT_TOPO_FILE=host, WEFT_LOG="transport")
        self.assertRegex(said, r"(?s)and 50 GB/s of a NIC.*: ok")

    def test_gpus_beyond_the_level_go_through_host_memory(self):
        for arrangement in ["threads", "processes"]:
            said = self.said("--ranks-as", arrangement, WEFT_P2P_LEVEL="PXB")
            self.assertIn("rank 1 may not use the GPU memory of rank 2, since WEFT_P2P_LEVEL stops at PXB", said)
            self.assertIn("will go through host memory", said)
        for gpus, level in [(4, "PHB"), (2, "PIX"), (1, "LOC")]:
            self.assertNotIn("host memory", self.said(gpus=gpus, WEFT_P2P_LEVEL=level))

    def test_a_forbidden_path_is_not_even_tried(self):
        self.assertNotIn("cannot map", self.said(WEFT_P2P_LEVEL="LOC", WEFT_TEST_NO_PEERS="1"))

    def test_without_shared_memory_only_distant_gpus_take_the_network(self):
        self.assertIn("reaches other hosts by", self.said(WEFT_P2P_LEVEL="LOC", WEFT_SHARED_MEMORY="0"))
        self.assertNotIn("reaches other hosts by", self.said("--ranks-as", "processes", WEFT_SHARED_MEMORY="0"))
        self.assertIn("in spite of WEFT_SHARED_MEMORY", self.said(WEFT_TEST_NO_PEERS="1", WEFT_SHARED_MEMORY="0"))


class OldDrivers(CommandTest):
    def driver_without(self, *symbols):
        """A copy of the simulated driver, in which those symbols have other names."""
        image = (PROGRAMS / "tests/simulated/libcuda.so.1").read_bytes()
        for symbol in symbols:
            self.assertIn(f"{symbol}\0".encode(), image)
            image = image.replace(f"{symbol}\0".encode(), f"{symbol[:-1]}X\0".encode())
        self.file(image, "libcuda.so.1")
        return {"LD_LIBRARY_PATH": str(self.folder), "WEFT_BACKEND": "auto"}

    def test_a_driver_from_before_cuda_12_3_captures_and_times_calls(self):
        driver = self.driver_without("cuEventElapsedTime_v2", "cuStreamGetCaptureInfo_v3")
        # A graph must keep the proxy awake, for which weft asks the driver about the capture.
        call = ["--collective", "allreduce", "--ranks", 2, "--transport", "tcp"]
        said = run("bench", *call, "--sizes", "1K", "--json", **driver)
        self.assertIn('"backend": "cuda"', said)

    def test_kernels_run_in_the_default_sync_domain_only_when_asked(self):
        call = ("run", RING, "--backend", "cuda")
        self.assertIn(": ok", run(*call, WEFT_TEST_DEFAULT_SYNC_DOMAIN="1", WEFT_SYNC_DOMAIN="0"))
        self.assertIn("cuLaunchKernelEx", run(*call, WEFT_TEST_DEFAULT_SYNC_DOMAIN="1"))

    def test_a_driver_without_green_contexts_or_sync_domains_runs_calls(self):
        driver = self.driver_without("cuStreamGetGreenCtx", "cuGreenCtxGetDevResource")
        said = run("run", RING, "--backend", "cuda", WEFT_TEST_NO_SYNC_DOMAINS="1", **driver)
        self.assertIn(": ok", said)

    def test_too_old_a_driver_is_logged_and_is_an_error_to_a_program_that_uses_it(self):
        driver = self.driver_without("cuMemGetHandleForAddressRange")
        said = run("run", RING, WEFT_LOG="errors", **driver)
        self.assertRegex(said, r"(?s)the GPUs cannot be used: .* lacks cuMemGetHandleForAddressRange.*: ok")
        said = run("run", RING, LD_PRELOAD=str(self.folder / "libcuda.so.1"), **driver)
        self.assertRegex(said, "the cuda back end is missing: .* lacks cuMemGetHandleForAddressRange")
