"""Traces: each step once, in an order that agrees with the plan."""

import fcntl
import itertools
import json
import os
import struct
import subprocess
import time
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from helpers import PAIR_SUM, PROGRAMS, RING, ROOT, WEFT, CommandTest, corpus_plans, unpacked
from ranks import SHIPPED

SENDS, RECEIVES = {"s", "rcs", "rrs", "rrcs"}, {"r", "rcs", "rrs", "rrc", "rrcs"}


def steps_and_orders(text):
    """The data steps of an XML plan, and the pairs that its lanes, dependencies and messages order."""
    steps, orders, links = set(), [], defaultdict(lambda: ([], []))
    for gpu in ElementTree.fromstring(text).iter("gpu"):
        rank = int(gpu.get("id"))
        for block in gpu.iter("tb"):
            earlier = []
            for step in block.iter("step"):
                own, kind = (rank, int(block.get("id")), int(step.get("s"))), step.get("type")
                if int(step.get("depid")) >= 0:
                    earlier.append((rank, int(step.get("depid")), int(step.get("deps"))))
                if kind == "nop":
                    continue
                steps.add(own)
                orders += [(before, own) for before in earlier]
                earlier = [own]
                if kind in SENDS:
                    links[rank, int(block.get("send")), block.get("chan")][0].append(own)
                if kind in RECEIVES:
                    links[int(block.get("recv")), rank, block.get("chan")][1].append(own)
    return steps, orders + [pair for ends in links.values() for pair in zip(*ends, strict=True)]


def lock_for_writing(file):
    """Takes the lock that a rank holds while it adds to a trace, which is on the file's second byte."""
    fcntl.fcntl(file, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 1, 1, 0))


class Trace(CommandTest):
    def trace(self, *arguments, category="step", **settings):
        self.weft("run", *arguments, "--trace", self.folder / "trace.json", **settings)
        self.events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        return [event for event in self.events if event.get("cat") == category]

    def check_as_written(self, text, *flags):
        steps, orders = steps_and_orders(text)
        passes = defaultdict(dict)
        for event in self.trace(self.file(text), "--as-written", "--count", 999, "--repeat", 2, *flags):
            own = (event["pid"], event["args"].get("lane"), event["args"].get("step"))
            if event["name"] == "move" and own in steps:
                self.assertNotIn(own, passes[event["args"]["pass"]])
                passes[event["args"]["pass"]][own] = event
        self.assertGreaterEqual(len(passes), 2)
        for moves in passes.values():
            self.assertEqual(set(moves), steps)
            for first, second in orders:
                if first in moves:
                    # A move of packets begins by waiting for them.
                    start, end = moves[first]["ts"], moves[second]["ts"] + moves[second]["dur"]
                    bulk = 'proto="Simple"' in text
                    self.assertLessEqual(
                        start + bulk * moves[first]["dur"],
                        (moves[second]["ts"] if bulk else end) + 1e-4,
                        (first, second),
                    )

    def test_each_step_of_a_plan_stands_once_in_each_pass_and_in_order(self):
        for path in ROOT.glob("plans/*.xml"):
            for flags in [[], ["--ranks-as", "processes"], ["--blocks", 2]]:
                with self.subTest(path=path.name, flags=flags):
                    self.check_as_written(path.read_text(), *flags)
        self.check_as_written(Path(RING).read_text().replace('proto="Simple"', 'proto="LL"'))

    def test_so_does_each_step_of_a_sample_of_the_corpus(self):
        small = [
            path
            for path, row in corpus_plans()
            if ".xml" in path.name and row["verdict"] == "valid" and int(row["ranks"]) <= 8
        ]
        if not small:
            self.skipTest("there is no corpus")
        for path in small[:: max(1, len(small) // 12)]:
            with self.subTest(path=path.name):
                self.check_as_written(unpacked(path), "--blocks", 2)

    def test_optimised_plans_repeat_their_steps_in_each_call_and_no_two_overlap_on_a_block(self):
        for plan in SHIPPED:
            events = self.trace(plan, "--repeat", 3, "--blocks", 2)
            counts = Counter(
                (e["pid"], e["tid"], e["name"], e["args"]["compiled_step"], e["args"]["pass"]) for e in events
            )
            self.assertEqual(set(counts.values()), {1}, plan)
            self.assertEqual({count % 3 for count in Counter(key[:4] for key in counts).values()}, {0}, plan)
            ends = defaultdict(float)
            for event in events:
                self.assertGreaterEqual(event["ts"] + 1e-4, ends[event["pid"], event["tid"]])
                ends[event["pid"], event["tid"]] = event["ts"] + event["dur"]
            self.assertEqual({pid for pid, _ in ends}, {0, 1, 2, 3})

    def test_no_step_is_lost_when_the_rings_fill(self):
        events = self.trace(self.file(PAIR_SUM), "--as-written", "--count", 8000, WEFT_SLICE_BYTES="16")
        self.assertEqual(sum(event["name"] == "move" for event in events), 2 * 2 * 2000)

    def test_a_proxy_carries_out_what_the_lanes_ask_of_it(self):
        steps = self.trace(RING, "--transport", "tcp", "--ranks-as", "processes", "--count", 4096)
        asked = Counter((e["pid"], e["args"]["bytes"]) for e in steps if e["name"] == "send")
        done = Counter(
            (e["pid"], e["args"]["bytes"]) for e in self.events if (e.get("cat"), e["name"]) == ("proxy", "send")
        )
        self.assertEqual((asked, len({rank for rank, _ in asked})), (done, 4))

    def test_names_stay_text_and_a_second_run_replaces_the_first(self):
        name = '"}],\\ <b>\u00e9'
        plan = self.file(PAIR_SUM.replace('"test"', "'" + name.replace("<", "&lt;") + "'"))
        for _ in range(2):
            self.assertEqual([e["args"]["plan"] for e in self.trace(plan, category="call")], [name] * 2)

    def test_a_trace_that_cannot_be_written_is_an_error(self):
        self.weft("run", RING, "--trace", self.folder / "absent/t.json", status=2, says="cannot write the trace")

    def test_steps_lie_within_the_run_by_the_hosts_clock(self):
        before = time.time_ns()
        self.trace(RING, "--ranks-as", "processes")
        after = time.time_ns()
        base = json.loads((self.folder / "trace.json").read_text())["baseTimeNanoseconds"]
        self.assertLessEqual(before, base)
        timed = [event for event in self.events if event["ph"] == "X"]
        self.assertEqual({event["cat"] for event in timed}, {"call", "step"})
        for event in timed:
            self.assertGreaterEqual(event["ts"], 0)
            self.assertLessEqual(base + 1000 * (event["ts"] + event["dur"]), after)

    def test_a_trace_of_phases_leaves_the_kernel_as_it_is_and_one_of_steps_takes_the_general_one(self):
        on_gpu = os.environ["WEFT_BACKEND"] == "cuda"
        for size, kernel in [("1K", "packet"), ("4M", "direct")]:
            call = ["--collective", "allreduce", "--ranks", 2, "--size", size, "--repeat", 2, "--placement", "in-place"]
            calls = self.trace(*call, category="call")
            self.assertEqual([event["args"]["kernel"] for event in calls], ["general" if on_gpu else "cpu"] * 4)

            calls = self.trace(*call, category="call", WEFT_TRACE_DETAIL="phases")
            self.assertEqual([event["args"]["kernel"] for event in calls], [kernel if on_gpu else "cpu"] * 4)
            self.assertEqual({event["cat"] for event in self.events if event["ph"] == "X"}, {"call", "phase"})
            blocks = defaultdict(list)
            for event in self.events:
                if event.get("cat") == "phase":
                    self.assertEqual(event["args"]["plan"], calls[0]["args"]["plan"])
                    blocks[event["pid"], event["tid"]].append(event)
            self.assertEqual({rank for rank, _ in blocks}, {0, 1})
            for phases in blocks.values():
                self.assertEqual([event["name"] for event in phases], ["entry", "moves", "exit"] * 2)
                for earlier, later in itertools.pairwise(phases):
                    self.assertLessEqual(earlier["ts"] + earlier["dur"], later["ts"] + 1e-4)

    def test_an_unknown_detail_is_an_error(self):
        self.weft("run", RING, status=2, says="WEFT_TRACE_DETAIL", WEFT_TRACE_DETAIL="everything")

    def test_a_stopped_holder_of_the_lock_fails_set_up_in_time(self):
        path = self.folder / "trace.json"
        with path.open("w") as file:
            lock_for_writing(file)
            self.weft("run", RING, "--trace", path, status=2, says="has held its lock for 0.5 s", WEFT_TIMEOUT="2")

    def test_a_holder_that_stops_later_fails_the_trace_and_the_calls_go_on(self):
        path = self.folder / "trace.json"
        # Many times as many steps as the rings hold.
        arguments = ["run", self.file(PAIR_SUM), "--as-written", "--count", "400000", "--trace", path]
        settings = os.environ | {"WEFT_SLICE_BYTES": "64", "WEFT_TIMEOUT": "20"}
        with subprocess.Popen([WEFT, *arguments], env=settings, stderr=subprocess.PIPE, text=True) as job:
            while job.poll() is None and not (path.exists() and '"step"' in path.read_text()):
                time.sleep(0.001)
            with path.open("r+") as file:
                lock_for_writing(file)
                errors = job.communicate(timeout=300)[1]
        self.assertEqual(job.returncode, 2, errors)
        self.assertIn("has held its lock for 5 s", errors)
        self.assertNotIn("timed out", errors)
        self.assertIn("traceEvents", json.loads(path.read_text()))

    def test_calls_have_nvtx_ranges(self):
        if "without the CUDA toolkit" in self.weft("info"):
            self.skipTest("this build has no NVTX")
        profiler = str(PROGRAMS / "tests/profiler.so")
        self.weft(
            "run",
            "--collective",
            "gather",
            "--ranks",
            1,
            says="range weft gather\nend of range",
            NVTX_INJECTION64_PATH=profiler,
        )
