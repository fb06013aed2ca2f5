"""libnccl.so.2 under programs that know nothing of weft, with a process for each rank."""

import ctypes
import json
import re
import shutil
import socket
import subprocess

from helpers import PAIR_SUM, PROGRAMS, RING, CommandTest
from ranks import clients, outcomes, reserved_port, until

LIBRARY = PROGRAMS / "lib/weft/libnccl.so.2"
WORKING = """GetVersion GetUniqueId GetErrorString GetLastError CommInitRank CommInitRankConfig CommInitRankScalable
CommInitAll CommSplit CommFinalize CommDestroy CommAbort CommGetAsyncError CommCount CommCuDevice CommUserRank
MemAlloc MemFree GroupStart GroupEnd AllReduce Reduce Broadcast Bcast AllGather ReduceScatter AlltoAll Gather Scatter
Send Recv RedOpCreatePreMulSum RedOpDestroy CommRegister CommDeregister CommWindowRegister CommWindowDeregister
ResetDebugInit ResetDebugInitInternal ParamDumpAll CommShrink CommRevoke CommGrow CommGetUniqueId GroupSimulateEnd
CommQueryProperties CommMemStats CommSuspend CommResume WinGetUserPtr PutSignal Signal WaitSignal""".split()
REFUSING = """ParamBind ParamGet ParamGetStr ParamGetParameter ParamGetAllParameterKeys DevCommCreate DevCommDestroy
LLA2ACreateRequirement LsaBarrierCreateRequirement SetEncryption GetCftDeviceLeInfo""".split()
REFUSING += [f"ParamGet{sign}{bits}" for sign in "IU" for bits in (8, 16, 32, 64)]
REFUSING += [f"Get{kind}DevicePointer" for kind in ["Lsa", "LsaMultimem", "Multimem", "Peer"]]
REFUSING += [f"Get{kind}DeviceLeInfo" for kind in ["Multimem", "Peer"]]
REFUSING += [f"Gin{kind}CreateRequirement" for kind in ["Barrier", "InboxA2A", "Outbox"]]
WORKING += [
    f"{name}Config" for name in "AllReduce Reduce Broadcast AllGather ReduceScatter AlltoAll Gather Scatter".split()
]
WITHOUT_RESULT = [f"Team{name}" for name in "World Lsa Rail RankToWorld RankToLsa Cft CftMultimem".split()] + [
    "LLA2ACalcSlots"
]


class Nccl(CommandTest):
    def said(self, steps, *flags, **settings):
        with clients(self.folder, steps, *flags, **settings) as ranks:
            return [text for text, _ in outcomes(ranks)]

    def test_it_exports_the_interface_and_nothing_else(self):
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True).split()[2::3]
        names = WORKING + REFUSING + WITHOUT_RESULT
        self.assertEqual(set(symbols), {f"{prefix}nccl{name}" for name in names for prefix in ["", "p"]})
        section = subprocess.check_output(["readelf", "-d", LIBRARY], text=True)
        self.assertIn("soname: [libnccl.so.2]", section)
        self.assertNotRegex(section, r"NEEDED.*(nccl|cuda|weft)")

    def test_what_it_lacks_refuses_by_name(self):
        library, version = ctypes.CDLL(str(LIBRARY)), ctypes.c_int()
        library.ncclGetLastError.restype = library.ncclGetErrorString.restype = ctypes.c_char_p
        for name in REFUSING + WITHOUT_RESULT:
            result = getattr(library, f"nccl{name}")(None, None, None, None)
            self.assertTrue(result == 5 or name in WITHOUT_RESULT, name)
            self.assertIn(f"nccl{name}: weft does not provide", library.ncclGetLastError(None).decode())
        self.assertEqual((library.pncclGetVersion(ctypes.byref(version)), version.value), (0, 23003))
        self.assertEqual(len({library.ncclGetErrorString(code) for code in range(10)}), 10)

    def test_the_log_shows_that_a_users_plan_served_the_calls(self):
        said = self.said(["allreduce:4000 allreduce:8000 broadcast:5:2"] * 4, "--plans", RING)
        for text in said:
            self.assertEqual(re.findall(r"^\w+ (\d+)$", text, re.M), ["10", "10", "3"])
        self.assertRegex(said[0], r"weft: version \S+ serves communicator \w+: 4 ranks")
        self.assertIn('allreduce of 4000 elements runs plan "allreduce_ring"', said[0])
        self.assertIn('plan "allreduce_ring" served 2 calls', said[0])
        self.assertNotIn("weft:", said[1])

    def test_exec_passes_on_flags_and_status_and_refuses_a_wrong_plan_first(self):
        self.weft("exec", "sh", "-c", 'echo "$LD_PRELOAD $0"; exit 7', "--help", status=7, says="/libnccl.so.2 --help")
        self.weft("exec", "--plans", self.file(PAIR_SUM.replace("rrc", "r")), "true", status=1, says="postcondition")
        self.weft("exec", "--", "./absent", status=2, says="cannot run ./absent")
        self.weft("exec", status=2, says="name a command")

    def test_exec_works_from_a_moved_folder_with_a_blank_in_its_name(self):
        for part in ["bin", "lib"]:
            shutil.copytree(PROGRAMS / part, self.folder / "my weft" / part)
        maps = subprocess.check_output([self.folder / "my weft/bin/weft", "exec", "cat", "/proc/self/maps"], text=True)
        self.assertIn("my weft/lib/weft/libnccl.so.2", maps)

    def test_the_settings_of_nccl_are_honoured(self):
        self.assertNotIn("weft:", self.said(["allreduce:1"], NCCL_DEBUG="WARN")[0].split("allreduce")[0])
        self.assertIn("weft: ncclBcast: root 7", self.said(["broadcast:1:7"], NCCL_DEBUG="WARN")[0])
        self.assertIn("by tcp", self.said(["allreduce:1"] * 2, NCCL_DEBUG="info", WEFT_TRANSPORT="tcp")[1])
        for names in ["absent,l", "=lo"]:
            self.assertIn("allreduce 3", self.said(["allreduce:1"] * 2, NCCL_SOCKET_IFNAME=names)[1])
        for names in ["=l", "absent"]:
            self.assertIn(
                "4 weft: ncclGetUniqueId: NCCL_SOCKET_IFNAME is", self.said([""], NCCL_SOCKET_IFNAME=names)[0]
            )
        for name, value in [
            ("IB_GID_INDEX", 999),
            ("IB_TIMEOUT", 99),
            ("IB_RETRY_CNT", 8),
            ("IB_SL", 16),
            ("IB_TC", 256),
        ]:
            self.assertIn(f"NCCL_{name}", self.said([""], WEFT_TRANSPORT="verbs", **{f"NCCL_{name}": str(value)})[0])
        self.assertIn("that NCCL_IB_HCA names", self.said([""], WEFT_TRANSPORT="verbs", NCCL_IB_HCA="absent:1")[0])

    def test_a_file_of_settings_is_read_however_it_was_saved_and_the_environment_outranks_it(self):
        text = "# NCCL_ALGO=Ring\n\n NCCL_DEBUG = INFO \nNCCL_SOCKET_IFNAME=absent\nNCCL_PROTO=LL\nNCCL_DEBUG=WARN"
        for encoding, end in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]:
            path = self.file(text.replace("\n", end).encode(encoding), ".nccl.conf")
            for place in [{"NCCL_CONF_FILE": path}, {"HOME": str(self.folder)}]:
                said = self.said(["allreduce:1"], **place)[0]
                self.assertEqual(re.findall(r"(NCCL_\w+=\w+) has no effect", said).count("NCCL_PROTO=LL"), 1, said)
                self.assertNotIn("NCCL_ALGO", said)
                self.assertIn("allreduce 1", said)
        said = self.said(["allreduce:1"], NCCL_CONF_FILE="absent.conf")[0]
        self.assertIn("settings have been read: cannot open absent.conf", said)
        self.assertIn("allreduce 1", said)

    def test_variables_without_effect_are_named_once_and_only_when_asked(self):
        settings = {"NCCL_ALGO": "Tree", "NCCL_IB_TC": "0x60", "NCCL_COMM_BLOCKING": "1"}
        said = self.said(["second allreduce:1"], NCCL_DEBUG="INFO", **settings)[0]
        named = re.findall(r"(NCCL_\w+)=\S+ has no effect", said)
        self.assertEqual([name for name in named if name in settings], ["NCCL_ALGO"])
        self.assertNotIn("NCCL_ALGO", self.said(["allreduce:1"], **settings)[0])
        self.assertIn('NCCL_DEBUG="INFO" has no effect', self.said([""], NCCL_DEBUG='"INFO"')[0])

    def test_variables_for_tuning_are_named_once(self):
        tuning = {"ALGO": "Ring", "PROTO": "LL", "BUFFSIZE": "8388608", "MIN_NCHANNELS": "4", "NVLS_ENABLE": "0"}
        settings = {f"NCCL_{name}": value for name, value in tuning.items()}
        for level, expected in [("INFO", list(tuning)), ("WARN", [])]:
            said = self.said(["second allreduce:1"], NCCL_DEBUG=level, **settings)[0]
            named = re.findall(r"NCCL_(\w+)=\S+ has no effect", said)
            self.assertCountEqual([name for name in named if name in tuning], expected)

    def test_variables_for_rails_and_the_sync_domain_become_settings(self):
        settings = {"NCCL_CROSS_NIC": "0", "NCCL_PXN_DISABLE": "1", "NCCL_MEM_SYNC_DOMAIN": "0"}
        said = self.said(["allreduce:1"], NCCL_DEBUG="INFO", **settings)[0]
        self.assertIn("NCCL_CROSS_NIC is taken as WEFT_KEEP_TO_RAILS=1", said)
        self.assertIn("NCCL_PXN_DISABLE is taken as WEFT_NO_FORWARDING=1", said)
        self.assertIn("NCCL_MEM_SYNC_DOMAIN is taken as WEFT_SYNC_DOMAIN=0", said)
        self.assertNotIn("CROSS_NIC", self.said(["allreduce:1"], NCCL_DEBUG="INFO", NCCL_CROSS_NIC="1")[0])

    def test_a_value_that_nccl_passes_over_is_named_and_the_job_runs(self):
        settings = {"NCCL_TOPO_FILE": "absent.xml", "NCCL_P2P_LEVEL": "NVLINK", "NCCL_IB_ADDR_RANGE": "10.1.0.0"}
        said = self.said(["allreduce:1"], **settings)[0]
        self.assertCountEqual(re.findall(r"(NCCL_\w+)\S* has no effect", said), settings)
        self.assertIn("allreduce 1", said)

    def test_ranks_take_the_network_if_any_may_not_share_memory(self):
        own = [{}, {"NCCL_SHM_DISABLE": "1"}]
        for said in self.said(["allreduce:1"] * 2, own_settings=own, NCCL_DEBUG="INFO"):
            self.assertRegex(said, r"(?s)may not share host memory.*by tcp.*allreduce 3")
        said = self.said(["allreduce:1"] * 2, NCCL_SHM_DISABLE="1", WEFT_TRANSPORT="memory")[0]
        self.assertRegex(said, r"(?s)in spite of NCCL_SHM_DISABLE.*allreduce 3")
        for ranks, name in [(1, "NCCL_SHM_DISABLE"), (2, "NCCL_P2P_DISABLE")]:
            self.assertNotIn("by tcp", self.said(["allreduce:1"] * ranks, NCCL_DEBUG="INFO", **{name: "1"})[0])

    def said_on_two_hosts(self, **settings):
        hosts = [{"NCCL_HOSTID": name} for name in "aab"]
        return self.said(["allreduce:1"] * 3, own_settings=hosts, NCCL_DEBUG="INFO", NCCL_IB_HCA="absent", **settings)

    def test_ranks_pose_as_hosts_and_a_named_network_is_used_or_refused(self):
        for said in self.said_on_two_hosts():
            self.assertRegex(said, r"(?s)all ranks use tcp, since rank \d cannot use verbs: .*by tcp.*allreduce 6")
        for said in self.said_on_two_hosts(NCCL_NET="Socket"):
            self.assertRegex(said, r"(?s)by tcp.*allreduce 6")
            self.assertNotIn("verbs", said)
        self.assertIn("NCCL_NET asks for verbs, which rank", self.said_on_two_hosts(NCCL_NET="IB")[0])
        self.assertIn('NCCL_NET is "AWS Libfabric"', self.said_on_two_hosts(NCCL_NET="AWS Libfabric")[0])
        self.assertIn("allreduce 3", self.said(["allreduce:1"] * 2, NCCL_NET="IB", NCCL_IB_HCA="absent")[0])

    def test_ranks_meet_at_a_fixed_address_again_and_again_whoever_comes_first(self):
        for host in ["127.0.0.1", "localhost"]:
            with reserved_port() as port:
                settings = {"NCCL_COMM_ID": f"{host}:{port}", "NCCL_SOCKET_FAMILY": "AF_INET"}
                with socket.create_server((host, port)):
                    [refused] = self.said([""], **settings)
                self.assertRegex(refused, r"cannot listen at 127.0.0.1:\d+: Address already")

                steps = ["allreduce:1 second switch allreduce:1"] * 3
                for said in self.said(steps, FIRST_RANK_DELAY="0.3", **settings):
                    self.assertEqual(said.count("allreduce 6"), 2, said)
        for text, reason in [("5000", "use HOST:PORT"), ("127.0.0.1:0", "the port of NCCL_COMM_ID is 0")]:
            self.assertIn(reason, self.said([""], NCCL_COMM_ID=text)[0])

    def test_a_block_limit_is_honoured_unless_wefts_own_is_set(self):
        for settings, blocks in [({"NCCL_MAX_CTAS": "3"}, 3), ({"NCCL_MAX_NCHANNELS": "3", "WEFT_BLOCKS": "2"}, 2)]:
            self.said(["allreduce:100000"] * 2, "--trace", self.folder / "t.json", WEFT_SLICE_BYTES="64K", **settings)
            events = json.loads((self.folder / "t.json").read_text())["traceEvents"]
            self.assertEqual(len({event["tid"] for event in events if event.get("cat") == "step"}), blocks)

    def test_the_deadline_only_logs_and_dumps(self):
        with clients(self.folder, ["allreduce:8", "await:1 allreduce:8"], WEFT_TIMEOUT="3") as ranks:
            until(lambda: len(list(self.folder.glob("weft-dumps-*/*.json"))) == 2)
            self.weft("diagnose", says="rank 1 never entered allreduce 1", TMPDIR=str(self.folder))
            next(self.folder.glob("*/first")).with_name("mark1").touch()
            said = outcomes(ranks)
        self.assertRegex(said[0][0], r"after 3 s, rank 0.* was waiting for rank 1 .* run: weft diagnose ")
        self.assertEqual([("allreduce 3" in text, status) for text, status in said], [(True, 0)] * 2)

    def test_a_put_ends_well_although_its_target_exits_as_soon_as_it_has_the_signal(self):
        for transport in ["memory", "tcp"]:
            said = self.said(["window put:90000:1", "window wait:0:0 exit:0"], WEFT_TRANSPORT=transport)
            self.assertIn("put 1\n", said[0])
            self.assertIn("wait 1\n", said[1])

    def test_a_wait_or_a_put_fails_if_its_peer_has_gone(self):
        for step, end, words in [
            ("wait:0:1", "signal:9", "rank 1 has died"),
            ("wait:0:1", "exit:0", "rank 1 has left.*waiting for a signal from rank 1"),
            (
                "await:2 put:9:1",
                "destroy mark:2 exit:0",
                "rank 1 has left.*waiting for a put or signal to reach rank 1",
            ),
        ]:
            said = self.said([f"second window mark:1 {step}", f"second window await:1 {end}"])
            self.assertRegex(said[0], f"failed 6 .*{words}")

    def test_a_missing_signal_is_diagnosed(self):
        with clients(self.folder, ["window wait:0:1", "window await:1 put:1:0"], WEFT_TIMEOUT="3") as ranks:
            until(lambda: len(list(self.folder.glob("weft-dumps-*/*.json"))) == 2)
            self.weft("diagnose", says="rank 1 has not given a signal that rank 0 waits for", TMPDIR=str(self.folder))
            next(self.folder.glob("*/first")).with_name("mark1").touch()
            self.assertIn("wait 2\n", outcomes(ranks)[0][0])

    def test_an_ordinary_end_leaves_no_dump(self):
        self.said(["allreduce:8 await:1 abort", "allreduce:8 mark:1"])
        self.assertEqual(list(self.folder.glob("weft-dumps-*")), [])

    def test_a_dead_peer_is_an_error_and_the_others_shrink(self):
        for victim in [0, 2]:
            steps = [f"allreduce:8 mark:{rank + 10} allreduce:8 shrink:{victim} allreduce:8" for rank in range(4)]
            steps[victim] = " ".join(["allreduce:8", *[f"await:{r + 10}" for r in range(4) if r != victim], "signal:9"])
            for rank, text in enumerate(self.said(steps)):
                if rank != victim:
                    self.assertRegex(text, rf"allreduce failed 6 weft: nccl\w+: rank {victim} has died")
                    self.assertIn(f"allreduce {9 - victim}\n", text)

    def test_registering_deregistering_and_aborting_wait_for_no_stopped_peer(self):
        with clients(
            self.folder, ["register:4096 await:1 deregister register:8192 deregister abort", "mark:1 signal:19"]
        ) as ranks:
            self.assertEqual(outcomes(ranks[:1])[0][0].count("failed"), 0)

    def test_a_plugin_sees_the_calls_and_chooses_their_plans(self):
        said = self.said(
            ["allreduce:9 broadcast:9 allreduce:1"] * 3, WEFT_HOOKS=str(PROGRAMS / "tests/hooks_plugin.so")
        )
        self.assertIn("rank 2 made 3 calls, 3 of them on a ring", said[2])
        self.assertIn("allreduce 6", said[2])
        self.assertIn("lacks weft_hooks_open", self.said([""], WEFT_HOOKS=str(PROGRAMS / "tests/gpu_direct.so"))[0])
