"""weft's own format, and converting and generating plans."""

import json
import os
import random
import re
import subprocess
import unittest

from executor import execute
from helpers import (
    PAIR_SUM,
    PULL_SUM,
    RING,
    RING_TEXT,
    ROOT,
    SAMPLE,
    WEFT,
    CommandTest,
    json_plan,
    move,
    npy,
    weft_plan,
)

SUM = {"from": ["0:i[0]", "1:i[0]"], "to": ["0:o[0]", "1:o[0]"]}
FORMATS = ["weft", "msccl-xml", "mscclpp-json"]
OWN_PLANS = sorted([*ROOT.glob("plans/moves/*"), *ROOT.glob("plans/lanes/*")])


def lanes(*steps, **header):
    """Two ranks with the same steps, in which PEER is the other."""
    return weft_plan(
        lanes=[{"rank": r, "steps": json.loads(json.dumps(steps).replace("PEER", str(1 - r)))} for r in range(2)],
        **header,
    )


SEND, ADD = {"from": "i[0]", "to": "rank PEER"}, {"from": ["i[0]", "rank PEER"], "to": "o[0]"}


class Moves(CommandTest):
    def test_moves_mean_what_they_would_one_after_another(self):
        swap = [("0:i[0]", "1:s[7]"), ("1:i[0]", "0:i[0]"), ("1:s[7]", "1:i[0]")]
        plan = weft_plan(moves=[{"from": a, "to": b} for a, b in swap], collective="sendrecv", placement="in-place")
        self.runs(plan)
        for flags in [[], ["--as-written"], ["--ranks-as", "processes", "--transport", "tcp"]]:
            self.assertEqual(self.output_of(self.file(plan), npy([[1, 2], [3, 4]]), *flags), [[3, 4], [1, 2]])

    def test_on_decides_which_data_crosses(self):
        for rank, row in [(0, r"0 +\. +1 +\.\n +1 +1 +\. +\."), (2, r"2 +1 +1 +\.")]:
            plan = weft_plan(moves=[SUM | {"on": rank}], collective="custom", ranks=3)
            self.assertRegex(self.weft("show", self.file(plan)), row)

    def test_a_stated_result_is_proved(self):
        plan = (ROOT / "plans/moves/halo_exchange.4.json").read_text()
        self.runs(plan)
        wrong = plan.replace(
            '{"from": "2:i[3]", "to": "3:o[0]"}, {"from": "2', '{"from": "2:i[2]", "to": "3:o[0]"}, {"from": "2'
        )
        found = self.verdict(wrong, "invalid:postcondition", "holding i[2] of rank 2, but should hold i[3] of rank 2")
        self.assertEqual(found["line"], 13)
        self.verdict(weft_plan(moves=[], collective="custom", result=[SUM]), "invalid:postcondition", "rank 0 + i[0]")
        self.assertIn('"result"', self.weft("convert", self.file(plan), "--to", "weft"))

    def test_faults_of_the_text_name_their_cause_and_line(self):
        for change, kind, says in [
            ({"form": 1}, "syntax", "did you mean from?"),
            ({"from": "i[0]"}, "syntax", "not a chunk"),
            ({"from": "0:p[0]"}, "syntax", "not a chunk"),
            ({"to": []}, "syntax", "empty"),
            ({"to": "2:o[0]"}, "bounds", "2 ranks"),
            ({"to": "1:o[1]"}, "bounds", "past the 1 chunks"),
            ({"to": "1:o[0].1"}, "bounds", "cells"),
            ({"count": 0}, "bounds", "at least 1"),
            ({"on": 2}, "bounds", "ranks"),
            ({"to": "1:s[99999999999]"}, "limit", "limit"),
            ({"to": ["1:s[0]"] * 499}, "limit", "operands"),
            ({"from": "1:s[3]"}, "uninitialized", "s[3]"),
        ]:
            self.assertEqual(self.verdict(weft_plan(moves=[SUM, SUM | change]), f"invalid:{kind}", says)["line"], 3)
        for header, kind, says in [
            ({"weft": 2}, "syntax", "version 1"),
            ({"collective": "alreduce"}, "syntax", "did you mean allreduce?"),
            ({"result": []}, "syntax", "only a custom plan"),
            ({"protocol": "bulk"}, "syntax", "only a plan of lanes"),
            ({"lanes": []}, "syntax", "either"),
            ({"cells": [0, 0.7, 0.2]}, "syntax", "never fall"),
            ({"min_bytes": 9, "max_bytes": 8}, "syntax", "min_bytes"),
            ({"collective": "custom", "inputs": [1]}, "bounds", "each of the 2 ranks"),
            ({"collective": "custom", "result": [SUM, SUM]}, "syntax", "already stated"),
            ({"ranks": 2**31}, "limit", "limit"),
            ({"chunks": 2**31}, "limit", "limit"),
        ]:
            self.verdict(weft_plan(moves=[SUM], **header), f"invalid:{kind}", says)
        plan = weft_plan(moves=[SUM, SUM])
        for old, new in [("},\n", "}\n"), ("}\n]", "},\n]"), ("\n]", ""), ('"to"', "to"), ("]}", "]} x")]:
            self.verdict(plan.replace(old, new), "invalid:syntax", "malformed JSON")
        self.verdict(plan.replace('"weft": 1, ', ""), "invalid:syntax", '"weft" is missing')

    def test_a_file_reads_the_same_however_it_was_saved(self):
        plan = weft_plan(moves=[SUM], name='"moves": [ "lanes"')
        for text in [
            plan.replace("\n", "\r\n").encode("utf-8-sig"),
            plan.encode("utf-16"),
            plan.replace("allreduce", "AllReduce").replace("1:i[0]", " 1 : I[ 0 ] "),
            plan.replace(', "moves"', ', "mo\\u0076es"'),
            json.dumps(json.loads(plan), indent="\t", sort_keys=True),
        ]:
            self.verdict(text, "valid")


class Lanes(CommandTest):
    def test_messages_packets_counters_and_queues_run(self):
        self.runs(lanes(SEND, ADD, protocol="packets"))
        self.runs(lanes({"from": "i[0]", "to": "PEER:p[0]"}, {"from": ["i[0]", "p[0]"], "to": "o[0]"}))
        queued = [
            {"rank": r, "steps": [{"from": "i[0]", "to": f"{1 - r}:s[0]", "queue": r}, {"signal": r, "queue": r}]}
            for r in range(2)
        ]
        for r, lane in enumerate(queued):
            lane["steps"] += [{"wait": 1 - r}, {"from": ["i[0]", "s[0]"], "to": "o[0]"}, {"flush": r}]
        self.runs(weft_plan(lanes=queued, counters=[{}, {}]))
        pull = [{"barrier": 0}, {"from": ["i[0]", "PEER:i[0]"], "to": "o[0]"}, {"barrier": 0}]
        self.runs(lanes(*pull, counters=[{"parties": 2}]))
        self.verdict(lanes(*pull[:2], counters=[{"parties": 2}]), "invalid:race", "end of rank")
        self.verdict(lanes(ADD, SEND), "invalid:deadlock", "cycle")

    def test_steps_that_the_ir_cannot_hold_are_refused(self):
        for step, kind, says in [
            (SEND | {"by": "cell"}, "syntax", "by lane"),
            ({"from": "i[0]", "to": "s[0]", "by": "thread"}, "syntax", "has a queue"),
            ({"from": "PEER:p[0]", "to": "s[0]"}, "syntax", "own packets"),
            ({"from": "i[0].1", "to": "s[0]"}, "bounds", "different cells"),
            ({"from": "i[0]", "to": "rank PEER"}, "bounds", "whole chunks"),
            ({"signal": 0, "wait": 0}, "syntax", "one of"),
            ({"signal": 0, "switch": "load"}, "syntax", "in the switch"),
            (SEND | {"switch": "store"}, "syntax", "in the switch"),
            ({"barrier": 0}, "syntax", "parties"),
            ({"wait": 1}, "bounds", "counters"),
            ({"flush": 0}, "bounds", "belongs to rank 0"),
            ({"after": [[0, 1]]}, "bounds", "there is none"),
            ({"after": [0]}, "syntax", "pairs"),
        ]:
            cells = {"cells": [0, 0.5]} if "chunks" in says or "cells" in says else {}
            self.verdict(lanes(step, counters=[{}], **cells), f"invalid:{kind}", says)


class Converting(CommandTest):
    def convert(self, text, form, *flags):
        return self.weft("convert", self.file(text, "source"), "--to", form, *flags)

    def test_every_plan_goes_to_each_format_that_can_hold_it_and_runs(self):
        for path in [*sorted(ROOT.glob("plans/*.*.*")), *OWN_PLANS]:
            for form in FORMATS[: 2 if "broadcast" in path.name else 3]:
                text = self.convert(path.read_text(), form)
                self.weft("run", self.file(text), "--count", 1031, says=": ok")
                if form != "weft" and "halo" not in path.name:
                    execute(text, random.Random(1))
            self.weft("run", self.file(self.convert(path.read_text(), "weft", "--moves")), "--count", 99, says=": ok")

    def test_wefts_format_loses_nothing(self):
        for path in sorted(ROOT.glob("plans/*.*.*")):
            own = self.convert(path.read_text(), "weft")
            listings = [re.sub(r"  # line \d+", "", self.convert(text, "listing")) for text in [path.read_text(), own]]
            self.assertEqual(*listings)
            self.assertEqual(self.convert(own, "weft"), own)
        back = self.convert(self.convert(RING_TEXT, "weft"), "msccl-xml")
        self.assertEqual(re.findall(r'type="(\w+)"', back), re.findall(r'type="(\w+)"', RING_TEXT))
        self.assertIn("1: move i[0] + message[0] -> o[0]; after 2  # line 5", self.convert(PAIR_SUM, "listing"))

    def test_what_a_format_cannot_express_is_refused_and_nothing_is_written(self):
        least = json_plan([[*PULL_SUM[:4], move("rre", "i0 I0", "o0", reduce_op="min"), *PULL_SUM[5:]]])
        self.assertIn('"reduce_op": "min"', self.convert(self.convert(least, "weft"), "mscclpp-json"))
        target = self.file("as it was", "target")
        for text, form, says in [
            (least, "msccl-xml", "names its operator"),
            ((ROOT / "plans/broadcast_chain.4.xml").read_text(), "mscclpp-json", "has no broadcast"),
            (PAIR_SUM.replace("rrc", "r"), "weft", "cannot run"),
        ]:
            self.weft("convert", self.file(text), "--to", form, "-o", target, status=1, says=says)
        self.assertEqual((self.folder / "target").read_text(), "as it was")
        self.weft("convert", RING, status=2, says="--to")
        self.weft("convert", RING, "--to", "weft", "--target", "rccl", status=2, says="reads only msccl-xml")

    def test_a_range_of_sizes_never_widens(self):
        def sizes(text):
            own = json.loads(self.convert(text, "weft"))
            return own.get("min_bytes", 0), own.get("max_bytes")

        for form in FORMATS:
            for least, most in [(0, 1), (8, 8), (8, 4096), (8, None)]:
                plan = weft_plan(moves=[SUM], min_bytes=least, max_bytes=most)
                self.assertEqual(sizes(self.convert(plan, form)), (least, most))
        self.assertEqual(sizes(PAIR_SUM.replace("inplace", 'maxBytes="0" inplace')), (0, None))

        for only_empty in [weft_plan(moves=[SUM], max_bytes=0), json_plan([PULL_SUM], max_message_size=0)]:
            for form in ["weft", "mscclpp-json"]:
                self.assertEqual(sizes(self.convert(only_empty, form)), (0, 0))
            for flags in [["--to", "msccl-xml"], ["--target", "msccl-azure"], ["--target", "rccl"]]:
                self.assertEqual(self.weft("convert", self.file(only_empty), *flags, status=1, says="end at 0"), "")
            self.assertIn('maxBytes="1"', self.convert(only_empty, "msccl-xml", "--target", "msccl"))

    def test_a_long_name_of_a_counter_stays_whole(self):
        def plan(name, *steps):
            return lanes(SEND, ADD, *steps, counters=[{"name": name}])

        name = "".join(f"part {number} é " for number in range(500))
        matched = plan(name, {"signal": 0}, {"wait": 0})
        self.runs(matched)
        self.assertEqual(json.loads(self.convert(matched, "weft"))["counters"], [{"name": name}])
        self.assertIn(f"wait on {name}", self.convert(matched, "listing"))
        self.verdict(plan(name[:600], {"signal": 0}), "invalid:unmatched", f"{name[:600]} gets 2 signals but 0 waits")
        self.verdict(plan(name, {"signal": 0}), "invalid:unmatched", name[:600])

    def test_a_placement_can_be_chosen(self):
        for name, flag in [("in-place", "true"), ("out-of-place", "false")]:
            self.assertIn(f'"inplace": {flag}', self.convert(RING_TEXT, "mscclpp-json", "--placement", name))

    def test_all_that_is_written_fits_the_schema(self):
        texts = [self.convert(path.read_text(), "weft") for path in [*ROOT.glob("plans/*.*.*"), *OWN_PLANS]]
        texts += [path.read_text() for path in OWN_PLANS]
        wrong = [weft_plan(moves=[SUM | {"form": 1}]), weft_plan(moves=[SUM], lanes=[]), lanes({"from": "x[0]"})]
        program = "import json, sys, jsonschema; s = jsonschema.Draft202012Validator(json.load(open(sys.argv[1])));"
        program += "s.check_schema(s.schema); print([s.is_valid(json.loads(text)) for text in json.load(sys.stdin)])"
        command = ["/usr/bin/python3", "-c", program, ROOT / "plans/schema/weft-1.schema.json"]
        found = subprocess.check_output(command, input=json.dumps(texts + wrong), text=True)
        self.assertEqual(found.strip(), str([True] * len(texts) + [False] * len(wrong)))


class Generating(CommandTest):
    def test_every_algorithm_exports_as_a_plan_that_another_executor_finds_right(self):
        algorithms = [line.split() for line in self.weft("generate", "--list").splitlines()]
        self.assertEqual(len({collective for collective, _ in algorithms}), 8)
        for collective, algorithm in algorithms:
            for ranks in [3] if SAMPLE else [2, 3, 4, 8, 16]:
                for form in FORMATS[: 3 if collective.startswith(("all", "reduces")) else 2]:
                    flags = ["--algorithm", algorithm, "--ranks", ranks, "--root", 1, "--to", form]
                    text = self.weft("generate", collective, *flags)
                    self.verdict(text, "valid")
                    execute(text, random.Random(ranks))

    def test_parameters_reach_the_plan(self):
        def plan(*flags):
            return self.weft("generate", "allreduce", "--ranks", 6, "--algorithm", *flags)

        self.assertIn(
            'proto="LL" nchannels="3"', plan("ring", "--lanes", 3, "--protocol", "packets", "--to", "msccl-xml")
        )
        for form in FORMATS[1:]:
            execute(plan("two-shot", "--lanes", 2, "--to", form), random.Random(1))
        self.assertEqual(
            len(json.loads(plan("tree", "--lanes", 2, "--to", "mscclpp-json"))["gpus"][0]["threadblocks"]), 2
        )
        self.assertEqual(json.loads(plan("two-level", "--host-ranks", 2))["chunks"], 2)
        self.weft("generate", "gather", "--algorithm", "ring", "--ranks", 2, status=2, says="no ring gather")

    def test_a_sum_wider_than_a_step_goes_in_parts(self):
        self.verdict(self.weft("generate", "reduce", "--algorithm", "one-shot", "--ranks", 760), "valid")
        self.verdict(self.weft("generate", "broadcast", "--algorithm", "one-shot", "--ranks", 760), "valid")

    @unittest.skipIf(SAMPLE, "too large")
    def test_a_large_plan_shows_progress_on_a_terminal_and_only_there(self):
        ranks = 1024 if os.environ.get("WEFT_TEST_LONG") == "1" else 600
        path = self.folder / "ring.json"
        self.weft("generate", "allreduce", "--algorithm", "ring", "--ranks", ranks, "-o", path)
        ours, theirs = os.openpty()
        with subprocess.Popen([WEFT, "check", path], stdout=subprocess.PIPE, stderr=theirs, text=True) as process:
            os.close(theirs)
            self.assertRegex(os.read(ours, 100), rb"\r\x1b\[K\w+ing: \d+%")
            self.assertIn(f"valid: allreduce on {ranks} ranks", process.stdout.read())
        os.close(ours)
        self.assertEqual(subprocess.run([WEFT, "check", path], capture_output=True).stderr, b"")
