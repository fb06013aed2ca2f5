"""Asking for multicast, and what the command says where there is none. multicast_test.c has the calls themselves."""

import json
import os
import subprocess

from helpers import NOP, ROOT, WEFT, CommandTest, handshake, json_plan, move, weft_plan
from ranks import job, outcomes

PLAN = ROOT / "plans/allreduce_switch.4.json"
ON = {"WEFT_NVLS": "1", "WEFT_TEST_GPUS": "4", "WEFT_SCRATCH_BYTES": "4M"}
LOWERED = "switch steps do not run as multicast, since "


def in_switch(name, buffer, index, source=None):
    """A switch op of one chunk. Its source is that chunk too, unless it is given a local one."""
    chunk = [{"switch_channel_id": "io".index(buffer), "index": index, "size": 1}]
    return move(name, source or "", "", "switch") | ({} if source else {"src_buff": chunk}) | {"dst_buff": chunk}


def switch_plan(ops, group=lambda rank: [0, 1]):
    """An allreduce of two chunks on two ranks, whose scratch differs in size."""
    plan = json.loads(json_plan(lambda rank: [ops(rank)], sizes=(2, 2, 2), protocol="Simple"))
    for rank, gpu in enumerate(plan["gpus"]):
        groups = [{"size": len(group(rank)), "ranks": group(rank)}]
        gpu["scratch_chunks"] += rank
        gpu["channels"] += [{"channel_type": "switch", "buffer_type": name, "rank_groups": groups} for name in "io"]
        gpu["threadblocks"][0]["channels"].append({"channel_type": "switch", "channel_ids": [0, 1]})
    return json.dumps(plan)


class Switch(CommandTest):
    def log_of_run(self, *flags, plan=PLAN, ranks_as="processes", **settings):
        """With processes, rank 0 is sure to compile the plan, and so to list its bytecode."""
        environment = os.environ | ON | {"WEFT_LOG": "errors,transport,bytecode"} | settings
        command = [WEFT, "run", plan, "--count", "1009", "--ranks-as", ranks_as, *flags]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(": ok", done.stdout)
        return done.stderr

    def assert_lowered_away(self, cause, *flags, **settings):
        log = self.log_of_run(*flags, **settings)
        self.assertEqual(log.count(LOWERED), 1, log)
        self.assertRegex(log, LOWERED + cause)
        self.assertNotIn("switch_load", log)

    def explain(self, *flags, **settings):
        call = ["--collective", "allreduce", "--ranks", 4, "--placement", "in-place", "--size", "64M"]
        return self.weft("explain", *call, *flags, **ON | settings)

    def test_it_is_off_unless_asked_for(self):
        self.assertIn("switch_load, switch_store", self.log_of_run())
        self.assertNotRegex(self.log_of_run(WEFT_NVLS=""), "switch_load|multicast")
        self.assertNotIn("switch", self.explain(WEFT_NVLS=""))
        self.weft("run", PLAN, status=2, says="WEFT_NVLS", WEFT_NVLS="yes")

    def test_ranks_must_agree_on_the_setting(self):
        with job(self.folder, [PLAN], [ON, ON, ON | {"WEFT_NVLS": "0"}, ON]) as ranks:
            for said, status in outcomes(ranks):
                self.assertNotEqual(status, 0)
                self.assertRegex(said, r"rank 2 differs from rank \d in its WEFT_NVLS")

    def test_a_failed_step_on_one_gpu_is_lowered_away_on_all_and_logged_once(self):
        causes = {
            "support 2": r"GPU 2 has no multicast \(found by rank 2\)",
            "create 0": "cuMulticastCreate failed",
            "add 3": r"cuMulticastAddDevice failed.*rank 3",
            "bind 1": r"cuMulticastBindMem failed.*rank 1",
        }
        for arrangement in ["threads", "processes"]:
            for fault, cause in causes.items():
                self.assert_lowered_away(cause, ranks_as=arrangement, WEFT_TEST_MULTICAST_FAULT=fault)

    def test_ranks_that_no_switch_joins_are_told_why(self):
        self.assert_lowered_away("several ranks share a GPU", WEFT_TEST_GPUS="2")
        self.assert_lowered_away("the ranks are not on GPUs", "--backend", "cpu")
        self.assert_lowered_away("some ranks reach each other by the network", "--transport", "tcp")
        self.assert_lowered_away("the arenas are in host memory", WEFT_TEST_NO_PEERS="1")

    def test_a_binding_keeps_to_the_granularity(self):
        coarse = {"WEFT_TEST_MULTICAST_GRANULARITY": str(16 << 20)}
        self.assert_lowered_away("multicast binds multiples of 16777216 bytes", **coarse)
        self.assertIn("switch_load", self.log_of_run(WEFT_SCRATCH_BYTES="32M", **coarse))

    def test_staging_keeps_its_place_among_other_steps_on_the_same_chunks(self):
        def between_copies(rank):
            there_and_back = [move("copy", "o0:2", "s0:2"), NOP, move("copy", "s0:2", "o0:2")]
            summed = [*handshake(), in_switch("glres", "o", rank), *handshake()]
            return [move("copy", "i0:2", "o0:2"), *summed, *there_and_back]

        def on_the_input(rank):
            return [*handshake(), in_switch("glres", "i", rank), *handshake(), move("copy", "i0:2", "o0:2")]

        for ops in [between_copies, on_the_input]:
            self.assertIn("switch_load, switch_store", self.log_of_run(plan=self.file(switch_plan(ops))))

    def test_a_group_that_leaves_out_a_rank_is_lowered_away(self):
        def ops(rank):
            sums = [move("rre", f"i{chunk} I{chunk}", f"s{chunk}") for chunk in range(2)]
            stores = [in_switch("gstore", "o", chunk, f"s{chunk}") for chunk in range(2)]
            return [*handshake(), *sums, *handshake(), *stores]

        plan = self.file(switch_plan(ops, group=lambda rank: [rank]))
        self.assertNotIn("switch_store", self.log_of_run(plan=plan))
        call = ["--collective", "allreduce", "--ranks", 2]
        self.weft("explain", plan, *call, says="since none of the plan's switch steps spans all ranks", **ON)

    def test_wefts_format_keeps_switch_steps(self):
        converted = self.file(self.weft("convert", PLAN, "--to", "weft"))
        self.assertIn("switch_load, switch_store", self.log_of_run(plan=converted))

    def test_a_sum_in_the_switch_may_go_to_one_rank(self):
        def lane(rank):
            total = {"from": [f"0:i[{rank}]", f"1:i[{rank}]"], "to": "o[0]", "switch": "load"}
            return {"rank": rank, "steps": [{}, total | {"after": [[1 - rank, 0]]}, {"after": [[1 - rank, 1]]}]}

        plan = self.file(weft_plan(collective="reducescatter", lanes=[lane(0), lane(1)]))
        log = self.log_of_run(plan=plan)
        self.assertIn("switch_load", log)
        self.assertNotIn("switch_store", log)

    def test_a_trace_of_its_steps_can_be_taken(self):
        trace = self.folder / "trace.json"
        self.assertIn("switch_load", self.log_of_run(WEFT_TRACE=str(trace), WEFT_TRACE_DETAIL="steps"))
        self.assertIn('"move"', trace.read_text())

    def test_explain_says_whether_a_call_uses_the_switch_and_why_not(self):
        self.assertIn("built-in two-shot, in the switch", self.explain())
        self.assertIn(f"{PLAN.name}, in the switch", self.explain(PLAN))
        for flags, settings, reason in [
            ([], {"WEFT_TEST_MULTICAST_FAULT": "support 0"}, "GPU 0 has no multicast"),
            ([PLAN], {"WEFT_TEST_MULTICAST_FAULT": "support 0"}, "GPU 0 has no multicast"),
            (["--host-ranks", 2], {}, "some ranks reach each other by the network"),
            ([], {"WEFT_BATCH_INVARIANT": "1"}, "its order of sums is not batch-invariant"),
            (["--dtype", "bf16"], {"WEFT_ACCUMULATE_F32": "1"}, "the call accumulates in f32"),
            (["--op", "prod"], {}, "it lacks this operator for this type"),
            (["--dtype", "i32", "--op", "avg"], {}, "it cannot divide a sum of integers"),
            ([], {"WEFT_PROTOCOL": "bulk"}, "another protocol has been named"),
        ]:
            self.assertIn(f"without the switch, since {reason}", self.explain(*flags, **settings))

    def test_selftest_checks_multicast_or_says_why_it_cannot(self):
        quick = ["selftest", "--ranks", 2, "--size", 100]
        said = self.weft(*quick, "--ranks-as", "processes", **ON)
        for collective in ["allreduce", "allgather", "reducescatter"]:
            self.assertRegex(said, rf"{collective} +multicast +24 calls ok")

        said = self.weft(*quick, "--backend", "cpu", **ON)
        self.assertEqual(said.count("not checked, since the ranks are not on GPUs"), 3)
