"""Two network namespaces with two ranks each: shared memory within them, and TCP between."""

import re
import subprocess

from helpers import RING, CommandTest
from ranks import job, outcomes, sample_calls, until

# In each call of the ring, a host receives less than twice this.
CALL_BYTES = 1 << 20


def inside(holder):
    return ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(holder.pid)]


class Hosts(CommandTest):
    def hold(self, command):
        holder = subprocess.Popen(
            [*command, "sh", "-c", "echo && exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.addCleanup(holder.communicate)
        if not holder.stdout.readline():
            self.skipTest("network namespaces cannot be made here")
        return holder

    def setUp(self):
        super().setUp()
        first = self.hold(["unshare", "-rn"])
        second = self.hold([*inside(first), "unshare", "-n"])
        cable = f"ip link add wire type veth peer name wire netns {second.pid}"
        if subprocess.run([*inside(first), *cable.split()], capture_output=True).returncode:
            self.skipTest("veth devices cannot be made here")
        for number, holder in enumerate([first, second], 1):
            script = f"ip addr add 192.0.2.{number}/24 dev wire && ip link set wire up && ip link set lo up"
            subprocess.check_call([*inside(holder), "sh", "-c", script])
        self.prefixes = [inside(first)] * 2 + [inside(second)] * 2
        # The kernel may take a second to notice the carrier.
        for prefix in self.prefixes[::2]:
            until(lambda prefix=prefix: b"state UP" in subprocess.check_output([*prefix, "ip", "link", "show", "wire"]))

    def start(self, *arguments, **settings):
        return job(self.folder, arguments, [{"WEFT_SOCKET_IFNAME": "wire"} | settings] * 4, self.prefixes)

    def on_each_host(self, script):
        for number, prefix in enumerate(self.prefixes[::2], 1):
            subprocess.check_call([*prefix, "sh", "-ec", script.format(number)])

    def said_by_first(self, **settings):
        with self.start(RING, "--timeout", 20, **settings) as ranks:
            return outcomes(ranks[:1])[0][0]

    def test_hosts_meet_over_ipv6_where_that_is_asked_for_or_all_that_there_is(self):
        self.assertIn("no running interface with an IPv6 address", self.said_by_first(WEFT_SOCKET_FAMILY="AF_INET6"))
        self.on_each_host("ip addr add fd00::{0}/64 dev wire nodad; ip route flush 192.0.2.0/24")
        self.assertIn(": ok", self.said_by_first(WEFT_SOCKET_FAMILY="AF_INET6"))
        self.on_each_host("ip -4 addr flush dev wire")
        self.assertIn(": ok", self.said_by_first(WEFT_SOCKET_IFNAME="*"))
        self.assertIn("no running interface with an IPv4 address", self.said_by_first(WEFT_SOCKET_FAMILY="AF_INET"))

    def test_an_interface_without_a_carrier_is_passed_over(self):
        self.on_each_host(
            "ip link add ib0 type veth peer name far; ip addr add 10.9.0.{0}/24 dev ib0; ip link set ib0 up"
        )
        self.assertIn(": ok", self.said_by_first(WEFT_SOCKET_IFNAME="ib*,wire"))
        self.assertIn('"ib0", which is no running interface', self.said_by_first(WEFT_SOCKET_IFNAME="ib0"))

    def test_plans_and_built_in_collectives_run_over_a_mix_of_transports(self):
        for call in sample_calls():
            with self.start(*call, "--count", 70001, "--repeat", 3, "--timeout", 60) as ranks:
                results = outcomes(ranks)
            self.assertEqual([status for _, status in results], [0] * 4, (call, results))

    def test_an_allreduce_across_hosts_has_two_levels(self):
        with self.start("--collective", "allreduce") as ranks:
            self.assertRegex(outcomes(ranks)[0][0], r"^two-level allreduce.*: ok")

    def test_the_memory_transport_refuses_another_host(self):
        with self.start(RING, "--transport", "memory") as ranks:
            self.assertIn("cannot reach rank 2", outcomes(ranks)[0][0])

    def received_bytes(self):
        """What has reached the second host."""
        table = subprocess.check_output([*self.prefixes[2], "cat", "/proc/net/dev"], text=True)
        return int(re.search(r"wire: *(\d+)", table)[1])

    def outcomes_after_cut(self, timeout):
        """Gives None if the job has ended before all its ranks were making calls."""
        past_first_call = self.received_bytes() + 2 * CALL_BYTES
        with self.start(RING, "--size", CALL_BYTES, "--repeat", "1G", "--timeout", timeout) as ranks:

            def has_ended():
                return any(rank.poll() is not None for rank in ranks)

            until(lambda: has_ended() or self.received_bytes() > past_first_call)
            if has_ended():
                return None
            subprocess.check_call([*self.prefixes[2], "ip", "link", "set", "wire", "down"])
            return outcomes(ranks)

    def test_a_link_that_goes_down_gives_every_rank_an_error(self):
        # The timeout also bounds set-up and the first call, so a busy or emulated machine needs a longer one.
        results = self.outcomes_after_cut(3) or self.outcomes_after_cut(30)
        self.assertIsNotNone(results, "the job ends by itself")
        for said, status in results:
            self.assertEqual(status, 1)
            self.assertRegex(said, r"rank \d has stopped responding")
