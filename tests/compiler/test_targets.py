"""check --target: the limits, buffering and defects of the other runtimes."""

import json
import re
import unittest

from helpers import (
    NOP,
    PULL_SUM,
    RING,
    RING_TEXT,
    ROOT,
    SAMPLE,
    CommandTest,
    control,
    corpus_plans,
    handshake,
    json_plan,
    move,
    pair,
    step,
    unpacked,
    xml_plan,
)

XML_TARGETS = ["msccl", "msccl-azure", "rccl"]
STEPS = [step("s"), step("r", target="s0"), step("re", "s0", "i0")]


def complete(plan, most=1024):
    return plan.replace("inplace", f'outofplace="0" minBytes="0" maxBytes="{most}" inplace')


FITTING = complete(pair(*STEPS))


class Targets(CommandTest):
    def errors(self, plan, target):
        report = json.loads(self.weft("check", "--json", "--target", target, self.file(plan), status=None))
        self.assertNotIn("invalid", report["verdict"], report)
        said = "\n".join(each["message"] for each in report["diagnostics"] if each["severity"] == "error")
        self.assertEqual((report["fits"], report["valid"]), (not said, not said))
        return said

    def test_each_runtime_has_its_own_limits_and_dialect(self):
        copy = step("cpy", "i0", "s1")

        def blocks(count, last=()):
            return complete(
                xml_plan([[(1 - r, 1 - r, STEPS), *[(-1, -1, [])] * (count - 2), (-1, -1, last)] for r in range(2)])
            )

        everyone = " ".join(XML_TARGETS)
        for plan, refusers, says in [
            (FITTING, "", ""),
            (complete(pair(*[copy] * 61, *STEPS)), "", ""),
            (complete(pair(*[copy] * 62, *STEPS)), "msccl-azure rccl", "64 steps"),
            (complete(pair(*[copy] * 254, *STEPS)), everyone, "steps"),
            (blocks(64), "", ""),
            (blocks(65), "rccl", "64 tbs"),
            (blocks(217), "msccl rccl", "tbs"),
            (FITTING.replace('nchannels="1"', 'nchannels="33"'), "msccl msccl-azure", "32 channels"),
            (complete(pair(step("s"), step("rrc"))), "rccl", "type rrc"),
            (pair(*STEPS), "msccl-azure rccl", "outofplace minBytes maxBytes"),
            (FITTING.replace('name="test"', ""), "msccl", "name"),
            (FITTING.replace("allreduce", "custom"), "msccl-azure rccl", "custom"),
            (FITTING.replace('o_chunks="1"', 'o_chunks="2"'), "msccl", "o_chunks"),
            (complete(pair(step("s", cnt=72), step("r", cnt=72), coll="alltoallv", chunks=72)), everyone, "cnt"),
            (complete(pair(step("cpy", "i0", "s32768"), *STEPS, sizes=(1, 1, 40000))), everyone, "wraps"),
            (complete(pair(step("nop"), *STEPS)), everyone, "nop"),
            (FITTING.replace("<tb ", "<tb " + "".join(f'a{k}="" ' for k in range(13))), everyone, "attributes"),
            ('<?xml version="1.0"?>' + FITTING, everyone, "<?xml?>"),
            ("<!-- it's\t&\n -->" + FITTING, "", ""),
            (FITTING.replace('"', "'"), everyone, "double quotes"),
            (FITTING.replace("<tb", "\t<tb"), everyone, "tabs"),
            (FITTING.replace(" cnt", "\ncnt"), everyone, "line break"),
            (FITTING.replace("test", "a&amp;b"), everyone, "entities"),
            (FITTING.encode("utf-8-sig"), everyone, "byte-order mark"),
            (FITTING.replace('"re"', '"RE"'), everyone, "lower case"),
        ]:
            for target in XML_TARGETS:
                said = self.errors(plan, target)
                self.assertEqual(bool(said) and says in said, target in refusers.split(), (target, says, said))

    def test_a_plan_that_outgrows_the_slots_hangs_from_a_stated_size(self):
        plan = pair(step("s", cnt=4), step("r", target="s0", cnt=4), step("re", "s0", "i0", 4), chunks=4)
        self.assertEqual(self.errors(complete(plan, 4 << 20), "rccl"), "")
        self.assertIn(f"wait for ever in calls above {4 << 20} bytes", self.errors(complete(plan, 5 << 20), "rccl"))
        self.assertEqual(self.errors(complete(plan, 0).replace("Simple", "LL"), "rccl"), "")
        thrice = pair(*[step("s")] * 3, *[step("r", target="s0")] * 3, step("re", "s0", "i0"))
        self.assertIn("at any size", self.errors(complete(thrice), "msccl"))

    def test_the_limits_and_defects_of_mscclpp_are_found(self):
        def staged(*ops, **header):
            return json_plan([[*handshake(), *ops, *handshake(), move("re", "i0 s0", "o0"), *handshake()]], **header)

        put, pull = move("put", "i0", "S0"), [move("get", "I0", "s1"), move("copy", "s1", "s0")]
        port = [move("pws", "i0", "S0", "port"), control("wait", "port")]
        for plan, says in [
            (staged(put), ""),
            (staged(put, *[NOP] * 50), ""),
            (staged(put, *[NOP] * 51), "64 ops"),
            (staged(move("get", "I0", "s0")), ""),
            (staged(*pull), "offsets of a get"),
            (staged(put, use_double_scratch_buffer=True), "double scratch"),
            (staged(move("copy", "i0", "o0"), move("put", "i0 o0", "S0 S1")), "buffer of the first"),
            (staged(move("re", "i0 " * 11, "s1"), put), "10 sources"),
            (staged(*port), ""),
            (json_plan([[*handshake(), *port, control("flush", "port"), NOP, move("re", "i0 s0", "o0")]]), "flush"),
            (json_plan([[*PULL_SUM[:4], move("rre", "i0 I0", "o0", reduce_op="max"), *PULL_SUM[5:]]]), "reduce_op"),
            (json_plan([PULL_SUM], min_message_size=2**32), "4 GiB"),
            (json_plan([PULL_SUM]).replace('"memory"', '"Memory"'), 'lower case, unlike "Memory"'),
            (json_plan([PULL_SUM]).replace('"type": "o"', '"type": "O"'), 'lower case, unlike "O"'),
            (json_plan([PULL_SUM]).encode("utf-16"), "UTF-16"),
        ]:
            said = self.errors(plan, "mscclpp")
            self.assertTrue(says in said and bool(says) == bool(said), (says, said))

    def test_a_word_in_the_wrong_case_hides_no_other_finding_and_adds_none(self):
        put = move("put", "i0", "S0")
        plan = json_plan([[*handshake(), put, *handshake(), move("re", "i0 s0", "o0")]], use_double_scratch_buffer=True)
        [other] = self.errors(plan, "mscclpp").splitlines()
        for right, wrong, says in [
            ('"memory"', '"Memory"', 'unlike "Memory"'),
            ('["memory", "port"]', '["memory", "PORT"]', 'unlike "PORT"'),
            ('"type": "s"', '"type": "S"', 'unlike "S"'),
            ('"put"', '"Put"', "names of ops only in lower case"),
        ]:
            spelling, *others = self.errors(plan.replace(right, wrong), "mscclpp").splitlines()
            self.assertIn(says, spelling)
            self.assertEqual(others, [other])

    def test_another_format_does_not_fit_but_converts_to_one_that_does(self):
        own = (ROOT / "plans/moves/allreduce_two_shot.8.json").read_text()
        for target in [*XML_TARGETS, "mscclpp"]:
            self.assertIn("reads only", self.errors(own, target))
            for plan in [own, RING_TEXT, (ROOT / "plans/reducescatter_direct.4.xml").read_text()]:
                self.assertEqual(self.errors(self.weft("convert", self.file(plan), "--target", target), target), "")
        self.weft("check", RING, "--target", "rccl", status=1, says="does not fit rccl")
        self.weft(
            "generate",
            "allreduce",
            "--algorithm",
            "ring",
            "--ranks",
            32,
            "--target",
            "mscclpp",
            status=1,
            says="64 ops",
        )

    @unittest.skipIf(SAMPLE, "too large")
    def test_the_corpus_is_judged_as_its_notes_say(self):
        plans = [(path, row) for path, row in corpus_plans() if row["verdict"].startswith(("valid", "debatable"))]
        if not plans:
            self.skipTest("there is no corpus")
        slots = {path: int(row["chunk_slots"]) for path, row in corpus_plans("SLOTS.tsv")}
        beyond_mscclpp = 0
        for path, row in plans:
            text, name = unpacked(path), f"{path.parent.name}/{path.name}"
            if ".json" in name:
                said = self.errors(text, "mscclpp")
                beyond_mscclpp += "takes" in said
                if re.search(r"/(allreduce_pipeline|alltoall_pull)\.", name):
                    self.assertTrue(said, name)
                elif row["ranks"] != "16" and '"flush"' not in text:
                    self.assertEqual(said, "", name)
                continue
            said = {target: self.errors(text, target) for target in XML_TARGETS}
            fused = bool(re.search(r'type="(rcs|rr\w+)"', text))
            self.assertEqual("at launch" in said["rccl"], fused, name)
            if name.startswith("shipped/azure"):
                self.assertEqual(said["msccl"] + said["msccl-azure"], "", name)
            elif name.startswith("shipped/rccl"):
                self.assertEqual(bool(said["rccl"]), fused, name)
            else:
                room = 2 if 'proto="Simple"' in text else 8
                self.assertEqual("for ever" in said["rccl"], slots[path] > room, name)
        self.assertGreater(beyond_mscclpp, 1)
